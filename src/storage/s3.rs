//! S3, and the stores that speak its protocol.

use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::multipart::MultipartStore;
use object_store::path::Path as Key;
use object_store::{
    BackoffConfig, ClientConfigKey, Error as S3Error, GetOptions, ListResult, MultipartId,
    ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig,
};

use super::store::{Backoff, Store, TIMEOUT, request, text_of};
use super::upload::{Part, Parts};
use super::{Entry, Location, aws};
use crate::error;
use crate::error::{Code, Error, Result};

/// The largest object that S3 copies in one request.
pub const MAX_COPY_BYTES: u64 = 5 << 30;
/// A copy gets this much more time than another request, for its size.
const COPIED_BYTES_PER_SECOND: u64 = 5 << 20;
const PARTS_AT_ONCE: usize = 4;

pub struct S3(AmazonS3);

impl S3 {
    pub fn connect(bucket: &str) -> Result<Self> {
        let backoff = BackoffConfig {
            init_backoff: Backoff::FIRST_PAUSE,
            max_backoff: Backoff::LONGEST_PAUSE,
            base: 2.0,
        };
        let retry = RetryConfig { backoff, max_retries: 1000, retry_timeout: Backoff::patience()? };
        let builder = AmazonS3Builder::from_env()
            .with_bucket_name(bucket)
            .with_retry(retry)
            // Each request has a limit of its own.
            .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "1h");
        let built = aws::configure(builder, bucket)?.build();
        built.map(Self).map_err(|cause| error!(ConfigFileError, "cannot use S3: {cause}"))
    }

    /// The keys inside `directory`, a page at a time, until `take` has had enough.
    async fn pages(
        &self,
        directory: &Location,
        mut options: PaginatedListOptions,
        mut take: impl FnMut(ListResult) -> bool + Send,
    ) -> Result<()> {
        let key = key_of(directory)?;
        let prefix = (!key.as_ref().is_empty()).then(|| format!("{key}/"));
        loop {
            let page = call(self.0.list_paginated(prefix.as_deref(), options.clone())).await?;
            options.page_token = page.page_token;
            if !take(page.result) || options.page_token.is_none() {
                return Ok(());
            }
        }
    }

    async fn send_parts(
        &self,
        key: &Key,
        id: &MultipartId,
        first: Part,
        rest: Parts,
    ) -> Result<()> {
        let parts = stream::try_unfold(Some(rest), |rest| async {
            let Some(mut rest) = rest else { return Ok(None) };
            let part = rest.next().await?;
            let rest = (!part.is_last).then_some(rest);
            Ok(Some((part, rest)))
        });
        let sent = stream::iter([Ok(first)]).chain(parts).enumerate().map(
            |(number, part): (usize, Result<Part>)| async move {
                let part = part?;
                call(self.0.put_part(key, id, number, part.bytes.clone().into())).await
            },
        );
        let parts = sent.buffered(PARTS_AT_ONCE).boxed().try_collect().await?;
        call(self.0.complete_multipart(key, id, parts)).await.map(drop)
    }
}

#[async_trait]
impl Store for S3 {
    async fn list(&self, directory: &Location) -> Result<Vec<Entry>> {
        let options = PaginatedListOptions { delimiter: Some("/".into()), ..Default::default() };
        let mut entries = Vec::new();
        self.pages(directory, options, |page| {
            let at = |key: &Key| directory.with_path(format!("/{key}"));
            entries.extend(page.common_prefixes.iter().map(|key| folder(at(key))));
            entries.extend(page.objects.iter().map(|found| object(at(&found.location), found)));
            true
        })
        .await?;
        // Hadoop marks a directory with an empty object under the directory's own key.
        entries.retain(|entry| entry.location != *directory);
        Ok(entries)
    }

    async fn status(&self, location: &Location) -> Result<Option<Entry>> {
        let key = key_of(location)?;
        if key.as_ref().is_empty() {
            return Ok(Some(folder(location.clone())));
        }
        let found = call(if_found(self.0.head(&key))).await?;
        let mut is_directory = false;
        if found.as_ref().is_none_or(|found| found.size == 0) {
            let options = PaginatedListOptions { max_keys: Some(1), ..Default::default() };
            self.pages(location, options, |page| {
                is_directory = !page.objects.is_empty();
                !is_directory
            })
            .await?;
        }
        let file = found.map(|found| object(location.clone(), &found));
        Ok(if is_directory { Some(folder(location.clone())) } else { file })
    }

    async fn read(
        &self,
        file: &Location,
        identity: &str,
        range: Range<u64>,
    ) -> Result<Option<Bytes>> {
        let key = key_of(file)?;
        let if_match = (!identity.is_empty()).then(|| format!("\"{identity}\""));
        let options = GetOptions { if_match, range: Some(range.into()), ..Default::default() };
        call(if_found(async { self.0.get_opts(&key, options).await?.bytes().await })).await
    }

    async fn write(&self, file: &Location, mut parts: Parts) -> Result<()> {
        let (key, first) = (key_of(file)?, parts.next().await?);
        if first.is_last {
            return call(self.0.put(&key, first.bytes.clone().into())).await.map(drop);
        }
        let id = call(self.0.create_multipart(&key)).await?;
        let outcome = self.send_parts(&key, &id, first, parts).await;
        if outcome.is_err() {
            // The error that matters is the first, and it should not wait for this.
            let store = self.0.clone();
            tokio::spawn(async move { call(store.abort_multipart(&key, &id)).await });
        }
        outcome
    }

    fn has_rename(&self) -> bool {
        false
    }

    async fn place(&self, from: &Location, size: u64, to: &Location) -> Result<()> {
        let limit = TIMEOUT + Duration::from_secs(size / COPIED_BYTES_PER_SECOND);
        request(limit, self.0.copy(&key_of(from)?, &key_of(to)?)).await?.map_err(explain)
    }

    async fn make_directory(&self, _: &Location, _: bool) -> Result<()> {
        Ok(())
    }

    async fn remove(&self, location: &Location) -> Result<()> {
        call(if_found(self.0.delete(&key_of(location)?))).await.map(drop)
    }

    async fn remove_tree(&self, directory: &Location) -> Result<()> {
        let mut pages = Vec::new();
        self.pages(directory, PaginatedListOptions::default(), |page| {
            pages.push(page.objects);
            true
        })
        .await?;
        for page in pages.into_iter().filter(|page| !page.is_empty()) {
            let keys = stream::iter(page).map(|found| Ok(found.location)).boxed();
            call(self.0.delete_stream(keys).try_collect::<Vec<_>>()).await?;
        }
        Ok(())
    }
}

fn key_of(location: &Location) -> Result<Key> {
    Key::parse(text_of(location)?).map_err(|cause| error!(InvalidName, "{cause}"))
}

fn folder(location: Location) -> Entry {
    Entry {
        location,
        is_directory: true,
        is_file: false,
        size: 0,
        identity: String::new(),
        modified: 0,
        mode: 0o777,
        owners: ["-", "-"].map(str::to_owned),
    }
}

fn object(location: Location, found: &ObjectMeta) -> Entry {
    Entry {
        is_directory: false,
        is_file: true,
        size: found.size,
        identity: found.e_tag.as_deref().unwrap_or_default().trim_matches('"').to_owned(),
        modified: found.last_modified.timestamp(),
        mode: 0o666,
        ..folder(location)
    }
}

async fn call<T>(call: impl Future<Output = Result<T, S3Error>>) -> Result<T> {
    request(TIMEOUT, call).await?.map_err(explain)
}

async fn if_found<T>(call: impl Future<Output = Result<T, S3Error>>) -> Result<Option<T>, S3Error> {
    match call.await {
        Err(S3Error::NotFound { .. } | S3Error::Precondition { .. }) => Ok(None),
        answer => answer.map(Some),
    }
}

/// Of a reply, only the code is told: the rest can repeat the request, with its key and token.
fn explain(cause: S3Error) -> Error {
    let chain = std::iter::successors(Some(&cause as &dyn std::error::Error), |each| each.source());
    let root = chain.last().map(ToString::to_string).unwrap_or_default();
    let (start, reply) = root.split_once('<').unwrap_or((&root, ""));
    let name = reply.split_once("Code>").and_then(|(_, rest)| rest.split('<').next());
    let start = start.trim_end_matches([':', ' ']);
    let code = match &cause {
        S3Error::PermissionDenied { .. } | S3Error::Unauthenticated { .. } => {
            Code::InsufficientPrivilege
        }
        _ if start.contains("403 Forbidden") => Code::InsufficientPrivilege,
        _ if start.contains("404 Not Found") => Code::UndefinedFile,
        _ => Code::IoError,
    };
    Error::new(code, format!("S3: {}", name.unwrap_or(start)))
}
