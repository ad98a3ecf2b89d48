//! What all sessions of a process share.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use tokio::runtime::Runtime;

use super::Registry;
use super::admission::Admission;
use crate::cluster::Cluster;
use crate::error::Result;
use crate::plan::Engine;
use crate::settings::{Settings, local_zone};
use crate::users::UserStore;
use crate::warehouse::{Boundary, Janitor, Staging, Warehouse};

/// The stack of any thread that parses, plans or runs a query, all of which recurse. Only the
/// part that is used takes memory.
pub const STACK_BYTES: usize = 128 << 20;

/// The threads that run queries.
pub fn query_runtime(threads: usize) -> Result<Runtime> {
    Ok(tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .thread_name("worker")
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()?)
}

pub struct ServiceOptions {
    pub warehouse: PathBuf,
    /// The address of a Hive Metastore, to take the place of the embedded catalog.
    pub metastore: Option<String>,
    pub threads: usize,
    pub memory_limit: usize,
    pub cluster: Option<Arc<Cluster>>,
    pub caller: Caller,
    /// What every session starts with.
    pub settings: Settings,
}

/// Whose statements a process runs.
#[derive(Clone, Debug)]
pub enum Caller {
    /// The person who started it, with all of that person's rights.
    Script,
    Connections {
        allow_local_files: Vec<PathBuf>,
        allow_urls: Vec<String>,
        allow_transform: bool,
    },
}

/// Totals since the start.
#[derive(Debug, Default)]
pub struct Metrics {
    pub statements: AtomicU64,
    pub failures: AtomicU64,
    pub microseconds: AtomicU64,
    pub bytes_read: AtomicU64,
    pub rows_sent: AtomicU64,
}

pub struct Service {
    pub warehouse: Arc<Warehouse>,
    pub users: UserStore,
    pub registry: Arc<Registry>,
    pub metrics: Metrics,
    pub(super) caller: Caller,
    pub(super) settings: Settings,
    pub(super) boundary: Arc<Boundary>,
    pub(super) engine: Engine,
    pub(super) workers: Runtime,
    pub(super) admission: Admission,
    _spills: Arc<Staging>,
    /// Last, so that its final sweep comes after everything else has let go.
    pub(super) janitor: Janitor,
}

impl Service {
    pub fn start(options: ServiceOptions) -> Result<Arc<Self>> {
        let ServiceOptions {
            warehouse,
            metastore,
            threads,
            memory_limit,
            cluster,
            caller,
            mut settings,
        } = options;
        let warehouse = Warehouse::open_on(&warehouse, metastore.as_deref())?;
        let boundary = match &caller {
            Caller::Script => Boundary::open(&warehouse),
            Caller::Connections { allow_local_files, allow_urls, .. } => {
                Boundary::confined(&warehouse, allow_local_files, allow_urls)?
            }
        };
        if settings.get("timezone").is_none() {
            settings.assign("timezone", local_zone().name())?;
        }
        let boundary = Arc::new(boundary);
        let home =
            warehouse.snapshot(Arc::default(), Arc::clone(&boundary))?.home_of_databases()?;
        settings.set("hive.metastore.warehouse.dir", &home.to_string());
        let spills = warehouse.scratch()?;
        Ok(Arc::new(Self {
            users: UserStore::new(warehouse.state_directory()),
            registry: Arc::default(),
            metrics: Metrics::default(),
            caller,
            settings,
            boundary,
            engine: Engine::new(threads, memory_limit, spills.location().path().to_owned())?
                .coordinating(cluster),
            workers: query_runtime(threads)?,
            admission: Admission::new(memory_limit, threads),
            _spills: spills,
            janitor: Janitor::start(Arc::clone(&warehouse))?,
            warehouse,
        }))
    }

    pub(super) fn is_script(&self) -> bool {
        matches!(self.caller, Caller::Script)
    }
}
