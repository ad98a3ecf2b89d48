//! `skep serve`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use tracing::Level;

use super::log::Log;
use super::{Capacity, EngineArguments, environment, small_runtime, stop_signal};
use crate::cluster::{Cluster, Identity};
use crate::config::Config;
use crate::error::Result;
use crate::session::{Caller, Service};
use crate::warehouse::TrashPolicy;
use crate::wire::{Server, ServerOptions};

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:5432";
pub const PASSWORD_VARIABLE: &str = "SKEP_PASSWORD";

#[derive(Args)]
#[command(
    after_help = "SKEP_PASSWORD sets the password of user skep. Without it, one is made and kept in the warehouse's .skep/password. --workers needs SKEP_CLUSTER_SECRET."
)]
pub struct ServeArguments {
    #[command(flatten)]
    pub engine: EngineArguments,
    /// The address to listen on; port 0 picks a free one [default: 127.0.0.1:5432]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<String>,
    /// A TOML file of options; flags take the place of its keys
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Let LOCATION, LOAD DATA, COPY and INSERT OVERWRITE DIRECTORY reach this directory (repeatable)
    #[arg(long, value_name = "DIR")]
    allow_local_files: Vec<PathBuf>,
    /// Let those statements reach the URLs under this hdfs:// or s3:// prefix (repeatable)
    #[arg(long, value_name = "PREFIX")]
    allow_url: Vec<String>,
    /// Let admins run programs on this machine with TRANSFORM
    #[arg(long)]
    allow_transform: bool,
    /// Run large statements on these workers; a name may have several addresses
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',')]
    workers: Vec<String>,
    /// Serve /metrics and /health over HTTP at this address
    #[arg(long, value_name = "ADDR")]
    metrics_listen: Option<String>,
}

/// A server that listens and does not yet answer.
pub struct Started {
    pub server: Server,
    pub service: Arc<Service>,
    pub log: Log,
}

pub fn run(arguments: ServeArguments) -> Result<()> {
    let runtime = small_runtime()?;
    let stop = runtime.block_on(async { stop_signal() })?;
    let Started { server, service: _service, log: _log } = start(arguments, Level::INFO)?;
    runtime.block_on(server.serve(stop))
}

pub fn start(arguments: ServeArguments, level: Level) -> Result<Started> {
    let config = arguments.config.as_deref().map(Config::read).transpose()?.unwrap_or_default();
    let settings = config.settings()?;
    let log = Log::start(config.log_format, level)?;
    let engine = EngineArguments {
        warehouse: arguments.engine.warehouse.or(config.warehouse),
        metastore: arguments.engine.metastore.or(config.metastore),
        capacity: Capacity {
            memory_limit: arguments.engine.capacity.memory_limit.or(config.memory_limit),
            threads: arguments.engine.capacity.threads.or(config.threads),
        },
    };
    let caller = Caller::Connections {
        allow_local_files: [arguments.allow_local_files, config.allow_local_files].concat(),
        allow_urls: [arguments.allow_url, config.allow_url].concat(),
        allow_transform: arguments.allow_transform || config.allow_transform,
    };
    // Before the service starts, or its first sweep would follow the old policy.
    let mut options = engine.into_options(caller, settings)?;
    if arguments.config.is_some() {
        let default = TrashPolicy::default();
        crate::warehouse::Warehouse::open_on(&options.warehouse, options.metastore.as_deref())?
            .set_trash_policy(TrashPolicy {
                retention: config.trash.retention.map_or(default.retention, |time| time.0),
                max_bytes: config.trash.max_size.map_or(default.max_bytes, |size| size.0 as u64),
            })?;
    }
    let workers = if arguments.workers.is_empty() { config.workers } else { arguments.workers };
    if !workers.is_empty() {
        let identity = Identity::of(&super::worker::secret()?)?;
        let patience = config.worker_timeout.map_or(Duration::from_secs(10), |time| time.0);
        options.cluster = Some(Cluster::join(workers, identity, patience)?);
    }
    let service = Service::start(options)?;
    let options = ServerOptions {
        listen: arguments.listen.or(config.listen).unwrap_or_else(|| DEFAULT_ADDRESS.to_owned()),
        metrics_listen: arguments.metrics_listen.or(config.metrics_listen),
        tls: config.tls,
        password: environment(PASSWORD_VARIABLE),
        max_connections: config.max_connections.unwrap_or(1000),
        login_timeout: config.login_timeout.map_or(Duration::from_secs(30), |time| time.0),
        shutdown_timeout: config.shutdown_timeout.map_or(Duration::from_secs(30), |time| time.0),
    };
    Ok(Started { server: Server::bind(Arc::clone(&service), options)?, service, log })
}
