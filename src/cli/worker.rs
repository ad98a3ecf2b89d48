//! `skep worker`.

use std::net::ToSocketAddrs;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use tracing::Level;

use super::log::Log;
use super::{Capacity, environment, small_runtime, stop_signal};
use crate::cluster::{Description, Identity, SpillDirectory, VERSION, Worker};
use crate::config::LogFormat;
use crate::error;
use crate::error::Result;
use crate::plan::{Engine, WorkerHost};
use crate::session::query_runtime;

const SECRET_VARIABLE: &str = "SKEP_CLUSTER_SECRET";
/// Anyone who can reach a worker can test guesses at the secret, so off loopback it must be long.
const LEAST_SECRET_CHARACTERS: usize = 16;
/// After SIGTERM, how long running statements may go on before they are left to other workers.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Args)]
#[command(
    after_help = "SKEP_CLUSTER_SECRET must be the same as the server's. Whoever holds it can read and write whatever this process can."
)]
pub struct WorkerArguments {
    /// The address to listen on; port 0 picks a free one
    #[arg(long, value_name = "ADDR")]
    listen: String,
    #[command(flatten)]
    capacity: Capacity,
    /// Where queries spill [default: the temporary directory]
    #[arg(long, value_name = "DIR")]
    spill_directory: Option<PathBuf>,
    /// Run TRANSFORM's programs on this machine
    #[arg(long)]
    allow_transform: bool,
    /// The form of the log, which goes to stderr
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

pub fn run(arguments: WorkerArguments) -> Result<()> {
    let WorkerArguments { listen, capacity, spill_directory, allow_transform, log_format } =
        arguments;
    let secret = secret()?;
    let is_exposed =
        listen.to_socket_addrs().into_iter().flatten().any(|it| !it.ip().is_loopback());
    if is_exposed && secret.chars().count() < LEAST_SECRET_CHARACTERS {
        return Err(error!(
            InvalidParameterValue,
            "off loopback, {SECRET_VARIABLE} must have at least {LEAST_SECRET_CHARACTERS} characters"
        )
        .hint("`openssl rand -hex 32` makes one."));
    }
    let (threads, memory_limit) = (capacity.threads(), capacity.memory_limit()?);
    let signals = small_runtime()?;
    let stop = signals.block_on(async { stop_signal() })?;
    let _log = Log::start(log_format, Level::INFO)?;

    let spills = SpillDirectory::create_in(&spill_directory.unwrap_or_else(std::env::temp_dir))?;
    let for_operators = memory_limit - Worker::exchange_bytes(memory_limit);
    let engine = Engine::new(threads, for_operators, spills.path().to_owned())?;
    let description = Description {
        version: VERSION.to_owned(),
        architecture: std::env::consts::ARCH.to_owned(),
        threads,
        memory_limit,
        allows_transform: allow_transform,
        ..Description::default()
    };
    let (host, compute) =
        (WorkerHost { engine, allows_transform: allow_transform }, query_runtime(threads)?);
    let worker = Worker::start(
        &listen,
        Identity::of(&secret)?,
        description,
        host,
        compute.handle().clone(),
    )?;
    tracing::info!(threads, memory_limit, "listening on {}", worker.address);
    signals.block_on(async {
        stop.await;
        tracing::info!("shutting down");
        worker.leave(SHUTDOWN_TIMEOUT).await;
    });
    // Were the tasks stopped while their connections live, their rows would seem to have ended.
    worker.stop();
    compute.shutdown_timeout(Duration::from_secs(1));
    Ok(())
}

pub fn secret() -> Result<String> {
    environment(SECRET_VARIABLE).ok_or_else(|| {
        error!(InvalidAuthorization, "a cluster needs {SECRET_VARIABLE}").hint(
            "Give the server and every worker the same one. `openssl rand -hex 32` makes one.",
        )
    })
}
