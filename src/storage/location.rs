//! Where a file or directory is: a path on this machine, or on a remote store.

use std::cmp::Ordering;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::hdfs::DEFAULT_PORT;
use crate::error::{Error, Result};
use crate::{bail, error};

/// A local path, or a URL such as `hdfs://namenode:8020/logs` or `s3a://bucket/logs`.
///
/// As in Hadoop's `Path`, nothing in a URL is percent-decoded: `a%2Fb` is one name. Locations sort
/// so that a directory is followed by everything inside it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "Spelling", try_from = "Spelling")]
pub struct Location {
    host: Option<Arc<Host>>,
    path: PathBuf,
}

/// A remote store. `s3`, `s3a` and `s3n` name the same one, as do `hdfs://host` and
/// `hdfs://host:8020`, and each keeps its spelling.
#[derive(Debug)]
pub struct Host {
    scheme: String,
    /// The name node, name service or bucket.
    pub authority: String,
}

impl Host {
    pub fn protocol(&self) -> &str {
        if matches!(self.scheme.as_str(), "s3a" | "s3n") { "s3" } else { &self.scheme }
    }

    /// The authority, without a port that goes without saying.
    pub(super) fn name(&self) -> &str {
        let usual = self.authority.strip_suffix(DEFAULT_PORT).filter(|_| self.scheme == "hdfs");
        usual.unwrap_or(&self.authority)
    }

    /// Nothing tells which names, addresses and name services lead to one HDFS, so any two may.
    fn may_be(&self, other: &Self) -> bool {
        let is_hadoop =
            |host: &Self| matches!(host.protocol(), "hdfs" | "webhdfs" | "swebhdfs" | "viewfs");
        (is_hadoop(self) && is_hadoop(other))
            || (self.protocol() == other.protocol()
                && self.name().eq_ignore_ascii_case(other.name()))
    }

    fn key(&self) -> (&str, &str) {
        (self.protocol(), self.name())
    }
}

impl Location {
    /// Reads a URL, or a path on this machine.
    pub fn parse(written: &str) -> Result<Self> {
        let Some((scheme, rest)) = split_scheme(written) else { return Self::of_path(written) };
        let scheme = scheme.to_ascii_lowercase();
        if matches!(scheme.as_str(), "file" | "pfile") {
            let path = rest.strip_prefix("//localhost").or(rest.strip_prefix("//"));
            return Self::of_path(path.unwrap_or(rest));
        }
        if spells_credentials(written) {
            return Err(error!(InvalidParameterValue, "a URL cannot hold a user or a password")
                .hint("Give skep its credentials in the environment."));
        }
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) => rest.split_once('/').unwrap_or((rest, "")),
            None => ("", rest),
        };
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:[]@".contains(&byte);
        let authority = match authority {
            "" if scheme == "hdfs" => super::hadoop::default_name_node()?,
            _ if authority.bytes().all(is_plain) && authority.contains(char::is_alphanumeric) => {
                authority.to_owned()
            }
            _ => bail!(InvalidParameterValue, "{written} names no host or bucket"),
        };
        let mut location =
            Self { host: Some(Arc::new(Host { scheme, authority })), path: "/".into() };
        for name in path.split('/').filter(|name| !matches!(*name, "" | ".")) {
            if name == ".." || name.contains(|c: char| c.is_ascii_control()) {
                bail!(InvalidParameterValue, "the URL {written:?} holds .. or a control character");
            }
            location.path.push(name);
        }
        Ok(location)
    }

    fn of_path(path: &str) -> Result<Self> {
        if path.is_empty() || path.contains('\0') {
            bail!(InvalidParameterValue, "a path cannot be empty or hold a NUL character");
        }
        Ok(Path::new(path).into())
    }

    /// Whether `written` starts with a scheme, be it `file:`.
    pub fn is_url(written: &str) -> bool {
        split_scheme(written).is_some()
    }

    /// The reverse of [`Self::to_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let is_remote =
            |text: &&str| split_scheme(text).is_some_and(|(_, rest)| rest.starts_with("//"));
        match str::from_utf8(bytes).ok().filter(is_remote) {
            Some(url) => Self::parse(url),
            None => Ok(Path::new(OsStr::from_bytes(bytes)).into()),
        }
    }

    /// The same bytes for equal locations.
    pub fn to_bytes(&self) -> Vec<u8> {
        let host = self.host().map(|host| format!("{}://{}", host.protocol(), host.name()));
        [host.unwrap_or_default().as_bytes(), self.path.as_os_str().as_bytes()].concat()
    }

    pub fn host(&self) -> Option<&Host> {
        self.host.as_deref()
    }

    /// The path within the store.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The path, if it is on this machine.
    pub fn local(&self) -> Option<&Path> {
        self.host.is_none().then_some(&self.path)
    }

    pub fn is_remote(&self) -> bool {
        self.host.is_some()
    }

    /// Refuses a URL of a kind of store that skep lacks.
    pub fn check_scheme(&self) -> Result<()> {
        match self.host().map(Host::protocol) {
            None | Some("hdfs" | "s3") => Ok(()),
            Some(scheme) => bail!(
                FeatureNotSupported,
                "skep cannot reach {self}: it has hdfs://, s3:// and local files, and no {scheme}://"
            ),
        }
    }

    /// With `file://` in front of a local path.
    pub fn url(&self) -> String {
        if self.is_remote() { self.to_string() } else { format!("file://{self}") }
    }

    /// As Hadoop prints it.
    pub fn hadoop_url(&self) -> String {
        if self.is_remote() { self.to_string() } else { format!("file:{self}") }
    }

    /// Another path on the same store.
    #[must_use]
    pub fn with_path(&self, path: impl Into<PathBuf>) -> Self {
        Self { host: self.host.clone(), path: path.into() }
    }

    #[must_use]
    pub fn join(&self, inside: impl AsRef<Path>) -> Self {
        let inside = inside.as_ref();
        if inside.as_os_str().is_empty() {
            self.clone()
        } else {
            self.with_path(self.path.join(inside))
        }
    }

    /// The directory that holds this. The root is its own.
    #[must_use]
    pub fn parent(&self) -> Self {
        self.with_path(self.path.parent().unwrap_or(&self.path))
    }

    /// This, and each directory above it.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> {
        self.path.ancestors().map(|path| self.with_path(path))
    }

    /// The last part of the path; empty for the root.
    pub fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    /// Whether this is `directory` or lies inside it, by whole names.
    pub fn starts_with(&self, directory: &Self) -> bool {
        self.host == directory.host && self.path.starts_with(&directory.path)
    }

    /// Whether the two are on one store, or on what may be two names for one.
    pub fn may_share_store(&self, other: &Self) -> bool {
        match (self.host(), other.host()) {
            (Some(own), Some(other)) => own.may_be(other),
            (own, other) => own == other,
        }
    }

    /// Like [`Self::starts_with`], however the store is named.
    pub fn may_start_with(&self, directory: &Self) -> bool {
        self.may_share_store(directory) && self.path.starts_with(&directory.path)
    }

    /// Whether either may hold the other.
    pub fn may_overlap(&self, other: &Self) -> bool {
        self.may_start_with(other) || other.may_start_with(self)
    }

    /// Whether this is one of HDFS's second paths to a file: by inode, raw, or in a snapshot.
    pub fn is_indirect(&self) -> bool {
        self.host().is_some_and(|host| host.protocol() == "hdfs")
            && self.path.iter().any(|name| name == ".reserved" || name == ".snapshot")
    }

    pub fn strip_prefix(&self, directory: &Self) -> Option<&Path> {
        self.path.strip_prefix(&directory.path).ok().filter(|_| self.host == directory.host)
    }
}

/// Whether text holds a URL with a user or password, or a setting of a key to S3.
pub fn spells_credentials(text: &str) -> bool {
    let has_user = |(at, _): (usize, &str)| {
        let url = text[at + 3..].split([' ', '\'', '"']).next().unwrap_or_default();
        let Some((user, _)) = url.split_once('@') else { return false };
        let scheme = text[..at].rsplit(|character: char| !character.is_alphanumeric()).next();
        let scheme = scheme.unwrap_or_default().to_ascii_lowercase();
        let (authority, is_whole) =
            user.split_once('/').map_or((user, true), |(start, _)| (start, false));
        // An S3 secret may hold slashes, and a bucket has no port. Azure has `container@account`.
        (is_whole && (scheme == "hdfs" || scheme.starts_with("s3")))
            || (authority.contains(':') && (is_whole || scheme.starts_with("s3")))
    };
    text.match_indices("://").any(has_user) || (text.contains("fs.s3") && text.contains(".key"))
}

/// Splits at the colon of `scheme:/`.
fn split_scheme(written: &str) -> Option<(&str, &str)> {
    written.split_once(':').filter(|(scheme, rest)| {
        rest.starts_with('/')
            && !scheme.is_empty()
            && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric())
    })
}

impl From<PathBuf> for Location {
    fn from(path: PathBuf) -> Self {
        Self { host: None, path }
    }
}

impl From<&Path> for Location {
    fn from(path: &Path) -> Self {
        path.to_owned().into()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(host) = &self.host {
            write!(f, "{}://{}", host.scheme, host.authority)?;
        }
        self.path.display().fmt(f)
    }
}

impl PartialEq for Host {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Host {}

impl PartialOrd for Host {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Host {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key().cmp(&other.key())
    }
}

impl Hash for Host {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

/// A location in JSON: text, unless it is a local path that is not UTF-8.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Spelling {
    Text(String),
    Bytes(Vec<u8>),
}

impl From<Location> for Spelling {
    fn from(location: Location) -> Self {
        match location.path.to_str() {
            Some(_) => Self::Text(location.to_string()),
            None => Self::Bytes(location.to_bytes()),
        }
    }
}

impl TryFrom<Spelling> for Location {
    type Error = Error;

    fn try_from(spelling: Spelling) -> Result<Self> {
        match spelling {
            Spelling::Text(text) => Self::from_bytes(text.as_bytes()),
            Spelling::Bytes(bytes) => Ok(PathBuf::from(OsString::from_vec(bytes)).into()),
        }
    }
}
