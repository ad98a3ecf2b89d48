//! HDFS, through its own protocol.

use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use hdfs_native::client::FileStatus;
use hdfs_native::file::FileWriter;
use hdfs_native::{Client, ClientBuilder, HdfsError, WriteOptions};

use super::store::{Backoff, Store, TIMEOUT, request, runtime, text_of};
use super::upload::Parts;
use super::{Entry, Location, hadoop};
use crate::error::{Code, Error, Result};
use crate::{bail, error};

pub const DEFAULT_PORT: &str = ":8020";

pub struct Hdfs {
    client: Client,
    umask: u32,
}

impl Hdfs {
    pub fn connect(authority: &str) -> Result<Self> {
        let has_port = authority.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
        let url =
            if has_port || hadoop::setting(&format!("dfs.ha.namenodes.{authority}"))?.is_some() {
                format!("hdfs://{authority}")
            } else {
                format!("hdfs://{authority}{DEFAULT_PORT}")
            };
        let umask = hadoop::setting("fs.permissions.umask-mode")?.unwrap_or("022");
        let Ok(umask) = u32::from_str_radix(umask, 8) else {
            bail!(ConfigFileError, "fs.permissions.umask-mode must be octal, such as 022");
        };
        let client =
            ClientBuilder::new().with_url(&url).with_io_runtime(runtime()?.clone()).build();
        Ok(Self { client: client.map_err(|cause| explain(&cause).within(url))?, umask })
    }

    async fn create(&self, path: &str, overwrite: bool) -> Result<FileWriter, HdfsError> {
        let options = WriteOptions::default().permission(0o666 & !self.umask).overwrite(overwrite);
        self.client.create(path, options).await
    }

    async fn delete(&self, location: &Location, recursive: bool) -> Result<()> {
        let path = text_of(location)?;
        retrying(|| self.client.delete(path, recursive)).await.map(drop)
    }
}

#[async_trait]
impl Store for Hdfs {
    async fn list(&self, directory: &Location) -> Result<Vec<Entry>> {
        let path = text_of(directory)?;
        let found = retrying(|| if_found(self.client.list_status(path, false))).await?;
        let found: Vec<_> =
            found.into_iter().flatten().map(|status| entry(directory, status)).collect();
        if found.iter().any(|entry| entry.location == *directory) {
            bail!(WrongObjectType, "it is a file");
        }
        Ok(found)
    }

    async fn status(&self, location: &Location) -> Result<Option<Entry>> {
        let path = text_of(location)?;
        let found = retrying(|| if_found(self.client.get_file_info(path))).await?;
        Ok(found.map(|status| entry(location, status)))
    }

    async fn read(
        &self,
        file: &Location,
        identity: &str,
        range: Range<u64>,
    ) -> Result<Option<Bytes>> {
        let (path, start, end) = (text_of(file)?, range.start as usize, range.end as usize);
        let read = || async {
            let reader = self.client.read(path).await?;
            // Asked second: if the file is still the one that was listed, so are those blocks.
            let status = self.client.get_file_info(path).await?;
            if identity_of(&status) != identity || reader.file_length() < end {
                return Ok(None);
            }
            reader.read_range(start, end - start).await.map(Some)
        };
        Ok(retrying(|| if_found(read())).await?.flatten())
    }

    /// A file of one part is tried again whole. For a longer one, the client replaces data nodes
    /// that fail.
    async fn write(&self, file: &Location, mut parts: Parts) -> Result<()> {
        let (path, first) = (text_of(file)?, parts.next().await?);
        let mut is_retry = false;
        let start = || {
            let (overwrite, first) = (std::mem::replace(&mut is_retry, true), &first);
            async move {
                let mut writer = self.create(path, overwrite).await?;
                writer.write(first.bytes.clone()).await?;
                if first.is_last {
                    writer.close().await?;
                }
                Ok(writer)
            }
        };
        let mut writer = retrying(start).await?;
        let mut is_done = first.is_last;
        drop(first);
        while !is_done {
            let part = parts.next().await?;
            is_done = part.is_last;
            let send = async {
                writer.write(part.bytes.clone()).await?;
                if is_done { writer.close().await } else { Ok(()) }
            };
            request(TIMEOUT, send).await?.map_err(|cause| explain(&cause))?;
        }
        Ok(())
    }

    fn has_rename(&self) -> bool {
        true
    }

    async fn place(&self, from: &Location, _: u64, to: &Location) -> Result<()> {
        self.make_directory(&to.parent(), false).await?;
        let (from, to) = (text_of(from)?, text_of(to)?);
        retrying(|| self.client.rename(from, to, false)).await
    }

    async fn make_directory(&self, directory: &Location, is_private: bool) -> Result<()> {
        let (path, mode) = (text_of(directory)?, if is_private { 0o700 } else { 0o777 });
        retrying(|| self.client.mkdirs(path, mode & !self.umask, true)).await
    }

    async fn remove(&self, location: &Location) -> Result<()> {
        self.delete(location, false).await
    }

    async fn remove_tree(&self, directory: &Location) -> Result<()> {
        self.delete(directory, true).await
    }
}

/// A rename keeps both. The client library does not tell a file's inode number.
fn identity_of(status: &FileStatus) -> String {
    format!("{:x}x{:x}", status.modification_time, status.length)
}

fn entry(on: &Location, status: FileStatus) -> Entry {
    Entry {
        identity: identity_of(&status),
        location: on.with_path(status.path),
        is_directory: status.isdir,
        is_file: !status.isdir,
        size: status.length as u64,
        modified: (status.modification_time / 1000).cast_signed(),
        mode: status.permission.into(),
        owners: [status.owner, status.group],
    }
}

async fn if_found<T>(
    call: impl Future<Output = Result<T, HdfsError>>,
) -> Result<Option<T>, HdfsError> {
    match call.await {
        Err(cause) if code_of(&cause) == Code::UndefinedFile => Ok(None),
        answer => answer.map(Some),
    }
}

async fn retrying<T, F: Future<Output = Result<T, HdfsError>>>(
    mut call: impl FnMut() -> F,
) -> Result<T> {
    let mut backoff = Backoff::start()?;
    loop {
        match request(TIMEOUT, call()).await? {
            Ok(answer) => return Ok(answer),
            Err(cause) => match backoff.pause().filter(|_| is_passing(&cause)) {
                Some(pause) => tokio::time::sleep(pause).await,
                None => return Err(explain(&cause)),
            },
        }
    }
}

/// The last part of the name of the Java exception that the name node threw.
fn exception(cause: &HdfsError) -> Option<&str> {
    match cause {
        HdfsError::RPCError(class, _) | HdfsError::FatalRPCError(class, _) => {
            class.rsplit('.').next()
        }
        _ => None,
    }
}

fn is_passing(cause: &HdfsError) -> bool {
    use HdfsError::{BlocksNotFound, DataTransferError, IOError, OperationFailed};
    // A plain IOException is how a name node says that no data node has reported yet.
    let waits = ["StandbyException", "RetriableException", "SafeModeException", "IOException"];
    matches!(cause, IOError(_) | DataTransferError(_) | BlocksNotFound(_) | OperationFailed(_))
        || exception(cause).is_some_and(|name| waits.contains(&name))
}

fn code_of(cause: &HdfsError) -> Code {
    match (cause, exception(cause)) {
        (HdfsError::FileNotFound(_), _) | (_, Some("FileNotFoundException")) => Code::UndefinedFile,
        (HdfsError::InvalidPath(_), _)
        | (_, Some("InvalidPathException" | "ParentNotDirectoryException")) => Code::InvalidName,
        (HdfsError::AlreadyExists(_), _) => Code::DuplicateFile,
        (HdfsError::UnsupportedFeature(_), _) => Code::FeatureNotSupported,
        (HdfsError::SASLError(_) | HdfsError::GSSAPIError(..) | HdfsError::NoSASLMechanism, _)
        | (_, Some("AccessControlException")) => Code::InsufficientPrivilege,
        (_, Some(name)) if name.ends_with("QuotaExceededException") => Code::DiskFull,
        _ => Code::IoError,
    }
}

/// Without the Java stack trace.
fn explain(cause: &HdfsError) -> Error {
    let message = match cause {
        HdfsError::RPCError(_, message) | HdfsError::FatalRPCError(_, message) => message.clone(),
        HdfsError::IOError(cause) => return error!(IoError, "HDFS cannot be reached: {cause}"),
        _ => cause.to_string(),
    };
    Error::new(code_of(cause), format!("HDFS: {}", message.lines().next().unwrap_or_default()))
}
