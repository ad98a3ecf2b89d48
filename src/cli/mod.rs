//! Commands, flags and progress bars.

mod demo;
mod log;
mod remote;
mod script;
mod serve;
mod terminal;
mod user;
mod worker;

use std::ffi::OsString;
use std::future::Future;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;

use clap::{Args, CommandFactory, Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};

use crate::bail;
use crate::config::{Size, default_memory_limit};
use crate::error::{Error, Result};
use crate::session::{Caller, STACK_BYTES, ServiceOptions};
use crate::settings::Settings;
use crate::warehouse::{STATE_DIRECTORY, Warehouse};

const DEFAULT_WAREHOUSE: &str = "warehouse";
/// Less than this cannot hold the batches of even a simple query.
const MIN_MEMORY_LIMIT: usize = 1 << 20;

/// Runs HiveQL over Hive warehouse files, as a script or as a PostgreSQL server.
#[derive(Parser)]
#[command(
    version,
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    arg_required_else_help = true
)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    script: script::ScriptArguments,
}

#[derive(Subcommand)]
enum Command {
    /// Serve a warehouse over the PostgreSQL protocol
    Serve(serve::ServeArguments),
    /// Run the large statements of a server that names this process in --workers
    Worker(worker::WorkerArguments),
    /// Make a small warehouse, run a job on it, and keep serving it
    Demo(serve::ServeArguments),
    /// Add, list and remove users, and set their passwords
    User(user::UserArguments),
    /// Copy a warehouse as of one moment, while it is in use
    Backup {
        /// The directory of the tables
        #[arg(long, value_name = "DIR", default_value = DEFAULT_WAREHOUSE)]
        warehouse: PathBuf,
        /// A new or empty directory, which becomes a warehouse
        target: PathBuf,
    },
    /// Print a script that completes skep's arguments in a shell
    Completions { shell: clap_complete::Shell },
}

/// The flags that a server and a script share.
#[derive(Args)]
struct EngineArguments {
    /// The directory of the tables [default: ./warehouse]
    #[arg(long, value_name = "DIR")]
    warehouse: Option<PathBuf>,
    /// Take the tables from this Hive Metastore; the warehouse directory then holds only skep's own state
    #[arg(long, value_name = "thrift://HOST:PORT")]
    metastore: Option<String>,
    #[command(flatten)]
    capacity: Capacity,
}

/// How much of the machine a process takes.
#[derive(Args)]
struct Capacity {
    /// Memory for all queries together, such as 4GB; past it they spill [default: half the machine's]
    #[arg(long, value_name = "SIZE")]
    memory_limit: Option<Size>,
    /// Threads that run queries [default: one per core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

impl Capacity {
    fn threads(&self) -> usize {
        self.threads.or_else(|| thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get)
    }

    fn memory_limit(&self) -> Result<usize> {
        let memory_limit = self.memory_limit.map_or_else(default_memory_limit, |size| size.0);
        if memory_limit < MIN_MEMORY_LIMIT {
            bail!(
                InvalidParameterValue,
                "a memory limit of {memory_limit} bytes is too small; give a unit, as in 4GB"
            );
        }
        Ok(memory_limit)
    }
}

impl EngineArguments {
    fn into_options(self, caller: Caller, settings: Settings) -> Result<ServiceOptions> {
        Ok(ServiceOptions {
            warehouse: self.warehouse.unwrap_or_else(|| DEFAULT_WAREHOUSE.into()),
            metastore: self.metastore,
            threads: self.capacity.threads(),
            memory_limit: self.capacity.memory_limit()?,
            cluster: None,
            caller,
            settings,
        })
    }
}

pub fn main() -> ExitCode {
    // The `hive` command also takes its long flags with one dash.
    let with_two_dashes = |argument: OsString| match argument.to_str() {
        Some(flag @ ("-hiveconf" | "-hivevar" | "-define" | "-database")) => {
            format!("-{flag}").into()
        }
        _ => argument,
    };
    let arguments = Arguments::parse_from(std::env::args_os().map(with_two_dashes));

    let started = thread::Builder::new()
        .name("skep".to_owned())
        .stack_size(STACK_BYTES)
        .spawn(|| run(arguments));
    match started.map(thread::JoinHandle::join) {
        Ok(Ok(Ok(()))) => return ExitCode::SUCCESS,
        Ok(Ok(Err(error))) => print_error(&error),
        Err(error) => print_error(&error.into()),
        // The panic has printed its own message.
        Ok(Err(_)) => {}
    }
    ExitCode::FAILURE
}

fn run(arguments: Arguments) -> Result<()> {
    match arguments.command {
        None => script::run(arguments.script),
        Some(Command::Serve(arguments)) => serve::run(arguments),
        Some(Command::Worker(arguments)) => worker::run(arguments),
        Some(Command::Demo(arguments)) => demo::run(arguments),
        Some(Command::User(arguments)) => user::run(arguments),
        Some(Command::Backup { warehouse, target }) => {
            if !warehouse.join(STATE_DIRECTORY).is_dir() {
                bail!(UndefinedFile, "{} is not a warehouse", warehouse.display());
            }
            let (files, bytes) = Warehouse::open(&warehouse)?.back_up(&target)?;
            terminal::say(format_args!("Copied {files} files, {}", indicatif::HumanBytes(bytes)));
            Ok(())
        }
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "skep", &mut script);
            Ok(std::io::Write::write_all(&mut std::io::stdout(), &script)?)
        }
    }
}

fn print_error(error: &Error) {
    terminal::say(format_args!("ERROR {}: {error}", error.code().sqlstate()));
    error.remedy().inspect(|hint| terminal::say(format_args!("HINT: {hint}")));
}

/// A runtime for sockets and signals, on the calling thread.
fn small_runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}

/// Ready at the next SIGTERM or SIGINT. It must be made inside a runtime.
fn stop_signal() -> Result<impl Future<Output = ()> + use<>> {
    // With a handler, a write past `ulimit -f` fails its statement and leaves the process alive.
    let _file_too_large = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Reads `K=V`.
fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or("expected NAME=VALUE")
}

/// A variable that is set and not empty.
fn environment(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
