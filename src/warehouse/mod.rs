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
//! ```

mod backup;
mod boundary;
mod catalog;
mod changes;
mod commit;
mod edit;
mod janitor;
mod journal;
mod lease;
mod listing;
pub mod names;
mod snapshot;
mod staging;
mod table;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::{fmt, io};

pub use self::boundary::Boundary;
use self::catalog::Catalog;
pub use self::changes::{Changes, Disposal};
pub use self::edit::{Editor, disposal_for};
pub use self::janitor::{Janitor, TrashPolicy};
use self::lease::Lease;
pub use self::names::{DEFAULT_PARTITION, partition_name};
pub use self::snapshot::{Claim, Snapshot, has_one_spelling};
pub use self::staging::Staging;
pub use self::table::{
    Constraint, ConstraintKind, Database, Layout, Partition, PartitionValues, Properties,
    STATISTICS, Skew, Table, TableId, TableKind, View,
};
use crate::error::{OnPath, Result};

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
    state: PathBuf,
    retired: Arc<[PathBuf]>,
    catalog: Catalog,
    lease: Arc<Lease>,
    staging_count: AtomicU64,
    checkpoint: Checkpoint,
}

impl Warehouse {
    /// Opens the warehouse, making it if need be, and undoes any commit that a crash cut short.
    pub fn open(directory: &Path) -> Result<Arc<Self>> {
        Self::open_with(directory, Box::new(|| Ok(())))
    }

    pub fn open_with(directory: &Path, checkpoint: Checkpoint) -> Result<Arc<Self>> {
        fs::create_dir_all(directory).on_path("create", directory)?;
        let root = directory.canonicalize().on_path("open", directory)?;
        let state = root.join(STATE_DIRECTORY);
        let retired = state.join("retired");
        fs::create_dir_all(&retired).on_path("create", &retired)?;
        let warehouse = Self {
            catalog: Catalog::open(&root, &state)?,
            lease: Arc::new(Lease::take(&state)?),
            retired: Arc::new([retired]),
            staging_count: AtomicU64::new(0),
            root,
            state,
            checkpoint,
        };
        if warehouse.has_unfinished_commit()? {
            warehouse.recover(&CommitLock::take(&warehouse.state)?)?;
        }
        Ok(Arc::new(warehouse))
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The directory of skep's own state.
    pub fn state_directory(&self) -> &Path {
        &self.state
    }

    /// Fails if the catalog cannot be read.
    pub fn check_health(&self) -> Result<()> {
        fs::metadata(&self.state).on_path("open", &self.state)?;
        self.catalog.version().map(drop)
    }

    /// The latest committed state, with `changes` laid over it.
    pub fn snapshot(
        self: &Arc<Self>,
        changes: Arc<Changes>,
        boundary: Arc<Boundary>,
    ) -> Result<Snapshot> {
        let pin = self.lease.pin(|| self.catalog.version())?;
        Ok(Snapshot { warehouse: Arc::clone(self), pin: Arc::new(pin), changes, boundary })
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
pub fn entries(directory: &Path) -> Result<Vec<fs::DirEntry>> {
    let entries = if_present(fs::read_dir(directory)).on_path("list", directory)?;
    entries.into_iter().flatten().collect::<io::Result<_>>().on_path("list", directory)
}
