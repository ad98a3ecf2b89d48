//! The catalog, the directory layout, snapshots, commit and recovery.
//!
//! Each commit makes a new version. The catalog keeps old rows, and the journal keeps the file
//! moves, for as long as any process has a lease on an older version. A reader therefore takes no
//! lock: it lists a directory and undoes, on paper, the moves that came after its version.
//!
//! ```text
//! .skep/catalog.db    definitions, the journal, and the current version
//! .skep/commit.lock   held while files are swapped
//! .skep/leases/       a locked file per process, holding the oldest version that it reads
//! .skep/work/         a directory per process: staged files, temporary tables, spills
//! .skep/retired/      links by which running queries follow files that have moved
//! .skep/trash/        a directory per commit, with the files that it replaced
//! .skep/remote/       a note for each staging directory on HDFS or S3
//! .skep/metastore/    all of the above once more, for the commits to a Hive Metastore
//! ```

mod backup;
mod boundary;
mod catalog;
mod changes;
mod claim;
mod commit;
mod edit;
mod embedded;
mod janitor;
mod journal;
mod lease;
mod ledger;
mod listing;
mod metastore;
pub mod names;
mod recovery;
mod snapshot;
mod staging;
mod table;
mod unsynced;

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Instant;
use std::{fmt, io};

use parking_lot::Mutex;

pub use self::boundary::{Boundary, is_state_directory, without_links};
pub use self::catalog::value_texts;
use self::catalog::{Catalog, Moment};
pub use self::changes::{Changes, Disposal};
pub use self::claim::{Claim, Search};
pub use self::edit::Editor;
use self::embedded::EmbeddedCatalog;
pub use self::janitor::{Janitor, TrashPolicy};
use self::lease::Lease;
use self::ledger::Ledger;
use self::metastore::MetastoreCatalog;
pub use self::names::{DEFAULT_PARTITION, partition_name};
pub use self::snapshot::{Snapshot, has_one_spelling};
pub use self::staging::Staging;
pub use self::table::{
    Constraint, ConstraintKind, Database, Layout, Partition, PartitionValues, Properties,
    STATISTICS, Skew, Table, TableId, TableKind, View,
};
use crate::error;
use crate::error::{OnPath, Result};
use crate::storage::Location;

pub const DEFAULT_DATABASE: &str = "default";

/// The directory, inside a warehouse, of skep's own state.
pub const STATE_DIRECTORY: &str = ".skep";

/// Counts commits.
type Version = i64;

/// Runs before each step of commit and recovery, so that a test can fail or stop there.
pub type Checkpoint = Box<dyn Fn() -> io::Result<()> + Send + Sync>;

/// One process's handle on a warehouse directory.
pub struct Warehouse {
    root: PathBuf,
    /// `.skep/`.
    home: PathBuf,
    /// The part of `home` that belongs to this catalog.
    state: PathBuf,
    /// What stands in for `state` on another file system.
    outpost_name: String,
    retired: Arc<[PathBuf]>,
    ledger: Arc<Ledger>,
    catalog: Arc<dyn Catalog>,
    lease: Arc<Lease>,
    staging_count: AtomicU64,
    /// When clean-up last failed to reach each remote store, by its root.
    outages: Mutex<HashMap<Location, Instant>>,
    checkpoint: Checkpoint,
}

impl Warehouse {
    /// Opens the warehouse, making it if need be, and undoes any commit that a crash cut short.
    pub fn open(directory: &Path) -> Result<Arc<Self>> {
        Self::open_on(directory, None)
    }

    /// The same, with the metastore at this address as its catalog if there is one.
    pub fn open_on(directory: &Path, metastore: Option<&str>) -> Result<Arc<Self>> {
        Self::open_with(directory, metastore, Box::new(|| Ok(())))
    }

    pub fn open_with(
        directory: &Path,
        metastore: Option<&str>,
        checkpoint: Checkpoint,
    ) -> Result<Arc<Self>> {
        if Location::is_url(&directory.to_string_lossy()) {
            return Err(error!(
                InvalidParameterValue,
                "--warehouse takes a local directory, for skep's own state, and no URL"
            )
            .hint(
                "To keep tables on HDFS or S3, give a database a LOCATION, or use --metastore.",
            ));
        }
        fs::create_dir_all(directory).on_path("create", directory)?;
        let root = directory.canonicalize().on_path("open", directory)?;
        let home = root.join(STATE_DIRECTORY);
        let state = if metastore.is_some() { home.join("metastore") } else { home.clone() };
        // Named for its owner, because another warehouse may have a table in the same place.
        let owner = if metastore.is_some() { &state } else { &root };
        let mark = crc32fast::hash(owner.as_os_str().as_encoded_bytes());
        let retired = state.join("retired");
        fs::create_dir_all(&retired).on_path("create", &retired)?;
        let ledger = Arc::new(Ledger::open(&root, &state)?);
        let warehouse = Self {
            catalog: match metastore {
                None => Arc::new(EmbeddedCatalog::new(Arc::clone(&ledger))),
                Some(address) => {
                    Arc::new(MetastoreCatalog::open(address, Arc::clone(&ledger), &state)?)
                }
            },
            ledger,
            outpost_name: format!("{STATE_DIRECTORY}-{mark:08x}"),
            home,
            lease: Arc::new(Lease::take(&state)?),
            retired: Arc::new([retired]),
            staging_count: AtomicU64::new(0),
            outages: Mutex::default(),
            root,
            state,
            checkpoint,
        };
        if warehouse.has_unfinished_commit()? {
            // Queries can run meanwhile, on the old data, and a commit tries again first.
            if let Err(cause) = warehouse.recover(&CommitLock::take(&warehouse.state)?) {
                tracing::warn!(%cause, "recovery failed, and will be tried again");
            }
        }
        Ok(Arc::new(warehouse))
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The directory of skep's own state.
    pub fn state_directory(&self) -> &Path {
        &self.home
    }

    pub fn has_metastore(&self) -> bool {
        self.state != self.home
    }

    /// Fails if the catalog cannot be read.
    pub fn check_health(&self) -> Result<()> {
        fs::metadata(&self.state).on_path("open", &self.state)?;
        self.catalog.clone().at(self.ledger.version()?).database(DEFAULT_DATABASE).map(drop)
    }

    /// The latest committed state, with `changes` laid over it.
    pub fn snapshot(
        self: &Arc<Self>,
        changes: Arc<Changes>,
        boundary: Arc<Boundary>,
    ) -> Result<Snapshot> {
        let pin = self.lease.pin(|| self.ledger.version())?;
        let moment = Arc::new(Moment { definitions: self.catalog.clone().at(pin.version), pin });
        Ok(Snapshot { warehouse: Arc::clone(self), moment, changes, boundary })
    }
}

impl fmt::Debug for Warehouse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Warehouse").field(&self.root).finish()
    }
}

/// Proof that no other thread or process is changing the catalog or swapping files.
struct CommitLock {
    _file: File,
}

impl CommitLock {
    fn take(state: &Path) -> Result<Self> {
        let path = state.join("commit.lock");
        let file = File::options().create(true).append(true).open(&path).on_path("open", &path)?;
        file.lock().on_path("lock", &path)?;
        Ok(Self { _file: file })
    }
}

/// Turns "no such file" into `None`.
fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// The entries of a directory; none if it does not exist.
fn entries(directory: &Path) -> Result<Vec<fs::DirEntry>> {
    let entries = if_present(fs::read_dir(directory)).on_path("list", directory)?;
    entries.into_iter().flatten().collect::<io::Result<_>>().on_path("list", directory)
}
