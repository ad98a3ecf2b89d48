//! Where a commit puts the remote files that it replaces, and how a running query finds them.
//!
//! A bin is a hidden directory in some directory above the file. A file's name there starts with
//! its identity, since a store with no rename gives the copy a new one.
//!
//! ```text
//! events/day=1/000000_0   =>   events/.skep-trash-LABEL/day=1/IDENTITY-000000_0
//! ```

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::{Entry, Location};
use crate::error;
use crate::error::Result;

pub const TRASH: &str = ".skep-trash-";
pub const PURGED: &str = ".skep-purged-";
/// A file in a bin, which says where those that only passed through have been renamed to.
const ONWARD: &str = "_onward";
/// How many renames of one file are followed.
const MAX_RENAMES: usize = 8;

/// Places in a bin, and where their files go from there.
pub type Onward = BTreeMap<Location, Location>;

pub fn place_in(bin: &Location, file: &Location, identity: &str) -> Location {
    let directory = file.parent();
    let inside = directory.strip_prefix(&bin.parent()).map(PathBuf::from).unwrap_or_default();
    let identity = identity.replace(|character: char| !character.is_ascii_alphanumeric(), "");
    bin.join(inside).join(format!("{identity}-{}", file.name().display()))
}

/// Other users cannot look inside, for the files lose the protection of their own directories.
pub fn create(bin: &Location, onward: &Onward) -> Result<()> {
    bin.make_remote_directory(true)?;
    if onward.is_empty() {
        return Ok(());
    }
    let json = serde_json::to_vec(onward).map_err(|cause| error!(InvalidName, "{bin}: {cause}"))?;
    bin.join(ONWARD).create_from(json.as_slice())
}

/// The file that was listed at `file` with this identity, or its copy.
pub(super) fn follow(file: &Location, identity: &str) -> Result<Option<Entry>> {
    search(file, identity, MAX_RENAMES)
}

fn search(file: &Location, identity: &str, renames: usize) -> Result<Option<Entry>> {
    if let Some(found) = file.status()?.filter(|found| found.identity == identity) {
        return Ok(Some(found));
    }
    for directory in file.ancestors().skip(1) {
        // A directory that this user cannot list holds no bin of this user's.
        let entries = directory.entries().unwrap_or_default();
        for bin in entries.iter().rev().map(|entry| &entry.location).filter(|bin| is_bin(bin)) {
            let place = place_in(bin, file, identity);
            if let Ok(Some(found)) = place.status() {
                return Ok(Some(found));
            }
            let onward = bin.join(ONWARD).read().ok().filter(|_| renames > 0);
            let onward = onward.and_then(|json| serde_json::from_slice::<Onward>(&json).ok());
            if let Some(next) = onward.unwrap_or_default().get(&place)
                && next.host() == file.host()
                && let Some(found) = search(next, identity, renames - 1)?
            {
                return Ok(Some(found));
            }
        }
    }
    Ok(None)
}

fn is_bin(location: &Location) -> bool {
    let name = location.name().as_encoded_bytes();
    [TRASH, PURGED].iter().any(|prefix| name.starts_with(prefix.as_bytes()))
}
