//! The script form, which takes the place of the `hive` command.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, process, thread};

use clap::{ArgGroup, Args};

use super::remote::Remote;
use super::terminal::Terminal;
use super::{EngineArguments, assignment, environment, small_runtime, stop_signal};
use crate::error::{Error, OnPath, Result};
use crate::session::{
    Backend, Caller, Interrupt, Service, Session, TransactionStatus, line_of, offset_of,
};
use crate::settings::{Quoting, Settings};
use crate::types::raw_bytes;
use crate::users::{FIRST_USER, User};
use crate::{error, sql};

#[derive(Args)]
#[command(group = ArgGroup::new("script").required(true).args(["execute", "file"]))]
pub struct ScriptArguments {
    /// Statements to run
    #[arg(short = 'e', value_name = "SQL", allow_hyphen_values = true)]
    execute: Option<String>,
    /// A file of statements to run; - is stdin
    #[arg(short = 'f', value_name = "FILE")]
    file: Option<PathBuf>,
    /// A file of statements to run first (repeatable)
    #[arg(short = 'i', value_name = "FILE")]
    init: Vec<PathBuf>,
    /// A variable, for ${NAME} and ${hivevar:NAME} (repeatable)
    #[arg(short = 'd', long, visible_alias = "define", value_name = "NAME=VALUE", value_parser = assignment)]
    hivevar: Vec<(String, String)>,
    /// A setting, also ${hiveconf:NAME} (repeatable)
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    hiveconf: Vec<(String, String)>,
    /// The database to start in
    #[arg(long, value_name = "DB")]
    database: Option<String>,
    /// Print only rows, warnings and errors
    #[arg(short = 'S', long)]
    silent: bool,
    /// Run on a server, postgresql://USER@HOST:PORT/DB, with the password in PGPASSWORD or SKEP_PASSWORD
    #[arg(long, conflicts_with_all = ["warehouse", "metastore",  "memory_limit", "threads"])]
    url: Option<String>,
    #[command(flatten)]
    engine: EngineArguments,
}

/// Runs one statement at a time, here or on a server.
pub trait Runner {
    /// An error's location is in `statement`.
    fn run(&mut self, statement: &str, terminal: &mut Terminal) -> Result<()>;

    fn quoting(&self) -> Quoting;
}

pub struct Script {
    /// Its file, for errors.
    pub name: Option<String>,
    pub text: String,
}

pub fn run(arguments: ScriptArguments) -> Result<()> {
    if let Some(url) = &arguments.url {
        super::remote::hide_password(url)?;
    }
    let files = arguments.init.iter().chain(&arguments.file);
    let mut scripts = files.map(|path| Script::read(path)).collect::<Result<Vec<_>>>()?;
    scripts.extend(arguments.execute.map(|text| Script { name: None, text }));

    let mut options = script_options(!arguments.silent);
    options.extend(arguments.hiveconf);
    options.extend(
        arguments.hivevar.into_iter().map(|(name, value)| (format!("hivevar:{name}"), value)),
    );
    let mut terminal = Terminal::new(arguments.silent);
    let outcome = match &arguments.url {
        Some(url) => {
            let mut remote = Remote::connect(
                super::remote::configure(url, arguments.database.as_deref())?,
                &options,
            )?;
            scripts
                .iter()
                .try_for_each(|script| script.run(&mut remote, &mut terminal))
                .and_then(|()| remote.finish())
        }
        None => {
            let service = Service::start(
                arguments.engine.into_options(Caller::Script, Settings::default())?,
            )?;
            let user = User::admin(&environment("USER").unwrap_or_else(|| FIRST_USER.to_owned()));
            let mut session = Session::open(
                &service,
                user,
                arguments.database.as_deref().unwrap_or_default(),
                &options,
            )?;
            stop_on_signal(Arc::clone(session.backend()))?;
            let outcome =
                scripts.iter().try_for_each(|script| script.run(&mut session, &mut terminal));
            outcome.and_then(|()| {
                if session.transaction_status() == TransactionStatus::Idle {
                    Ok(())
                } else {
                    Err(never_committed())
                }
            })
        }
    };
    let settled = terminal.settle();
    outcome.and(settled)
}

/// The settings that make a session behave as the `hive` command does.
pub fn script_options(shows_progress: bool) -> Vec<(String, String)> {
    let options = [
        ("skep.quoting", "hive"),
        ("skep.output", "hive"),
        ("skep.progress", crate::settings::on_off(shows_progress)),
    ];
    options.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
}

pub fn never_committed() -> Error {
    error!(ActiveSqlTransaction, "the script ended inside a transaction, which is rolled back")
        .hint("End it with COMMIT.")
}

impl Script {
    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        let read = if path == "-" {
            std::io::stdin().read_to_end(&mut bytes)
        } else {
            fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes))
        };
        read.on_path("read", path)?;
        Ok(Self {
            name: Some(path.display().to_string()),
            text: raw_bytes::decode(&bytes).into_owned(),
        })
    }

    pub fn run(&self, runner: &mut impl Runner, terminal: &mut Terminal) -> Result<()> {
        let is_exit = |piece: &sql::Piece| {
            ["exit", "quit"].iter().any(|word| piece.text.eq_ignore_ascii_case(word))
        };
        for piece in sql::split(&self.text, runner.quoting())?
            .into_iter()
            .take_while(|piece| !is_exit(piece))
        {
            runner.run(piece.text, terminal).map_err(|error| self.locate(error, piece))?;
            terminal.settle()?;
        }
        Ok(())
    }

    /// Adds the file and the line, and shows the place if the error has one.
    fn locate(&self, error: Error, piece: sql::Piece) -> Error {
        let within = offset_of(piece.text, &error);
        let offset = piece.offset + within.unwrap_or(0);
        let line = line_of(&self.text, offset);
        let place = self
            .name
            .as_ref()
            .map_or_else(|| format!("line {line}"), |name| format!("{name}, line {line}"));
        if within.is_none() || crate::storage::spells_credentials(piece.text) {
            return error.within(place).relocate(None);
        }
        let before: Vec<char> =
            self.text[..offset].chars().rev().take_while(|character| *character != '\n').collect();
        let shown = before
            .iter()
            .take(60)
            .rev()
            .map(|character| if *character == '\t' { ' ' } else { *character })
            .collect::<String>();
        let after = self.text[offset..]
            .chars()
            .take_while(|character| !['\r', '\n'].contains(character))
            .take(40)
            .collect::<String>();
        let message = format!(
            "{place}, column {}: {error}\n  {shown}{after}\n  {}^",
            before.len() + 1,
            " ".repeat(shown.chars().count())
        );
        error.remedy().into_iter().fold(Error::new(error.code(), message), Error::hint)
    }
}

impl Runner for Session {
    fn run(&mut self, statement: &str, terminal: &mut Terminal) -> Result<()> {
        Session::run(self, statement, true, terminal).map(drop)
    }

    fn quoting(&self) -> Quoting {
        self.settings().quoting()
    }
}

/// The first signal ends the statement, and lets a commit finish. The second ends the process.
fn stop_on_signal(backend: Arc<Backend>) -> Result<()> {
    let runtime = small_runtime()?;
    let first = runtime.block_on(async { stop_signal() })?;
    let watch = async move {
        first.await;
        backend.interrupt(Interrupt::Terminate);
        if let Ok(second) = stop_signal() {
            second.await;
        }
        process::exit(130)
    };
    thread::Builder::new().name("signals".to_owned()).spawn(move || runtime.block_on(watch))?;
    Ok(())
}
