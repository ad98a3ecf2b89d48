//! One connection's settings, variables, transaction and cursors; runs statements.
//!
//! A session lives on a thread of its own and its methods block. A query's operators run on the
//! worker runtime, and the session's thread waits for their batches and hands them to a [`Client`].

mod activity;
mod admission;
mod buffer;
mod catalog;
mod client;
mod copy;
mod cursor;
mod define;
mod dfs;
mod load;
mod modify;
mod paths;
mod query;
mod routine;
mod rows;
mod run;
mod script;
mod service;
mod set;
mod show;
mod statement;
mod transaction;
mod write;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

pub use self::activity::{Backend, Interrupt, Registry, Status};
use self::buffer::Buffers;
pub use self::client::{Client, Notice, Severity, Shape, Transfer};
pub use self::copy::{CopyFormat, CopyStyle};
pub use self::script::{MAX_SOURCE_DEPTH, line_of, location_at, offset_of, process_variable};
pub use self::service::{Caller, Metrics, STACK_BYTES, Service, ServiceOptions, query_runtime};
pub use self::statement::{Completion, Description, Portal, Prepared};
use self::transaction::Transaction;
pub use self::transaction::TransactionStatus;
use crate::bind::Routines;
use crate::error;
use crate::error::Result;
use crate::settings::{Settings, on_off};
use crate::users::User;
use crate::warehouse::{Changes, DEFAULT_DATABASE, Staging};

pub struct Session {
    service: Arc<Service>,
    user: Arc<User>,
    backend: Arc<Backend>,
    state: State,
    /// What RESET goes back to.
    initial: Arc<Settings>,
    transaction: Option<Transaction>,
    routines: Arc<Routines>,
    resources: Resources,
    /// By name. The protocol and SQL share both name spaces, as they do in PostgreSQL.
    pub statements: HashMap<String, Arc<Prepared>>,
    pub portals: HashMap<String, Portal>,
}

/// What a rollback restores.
#[derive(Clone)]
struct State {
    settings: Arc<Settings>,
    /// By their full name, such as `hivevar:day`. Unlike settings, these keep their case.
    variables: Arc<BTreeMap<String, String>>,
    database: String,
    changes: Arc<Changes>,
    buffers: Buffers,
    /// Each SET LOCAL, with the settings from before it.
    local: Vec<(String, Arc<Settings>)>,
}

/// What ADD FILE and ADD JAR have named.
#[derive(Default)]
struct Resources {
    files: Vec<PathBuf>,
    jars: Vec<String>,
    /// Holds the files, for TRANSFORM's programs to run in.
    directory: Option<Arc<Staging>>,
}

impl Session {
    /// `options` are settings and variables, applied after the user's own defaults.
    pub fn open(
        service: &Arc<Service>,
        user: User,
        database: &str,
        options: &[(String, String)],
    ) -> Result<Self> {
        let mut settings = service.settings.clone();
        settings.set("session_authorization", &user.name);
        settings.set("is_superuser", on_off(user.is_admin()));
        let settings = Arc::new(settings);
        let user = Arc::new(user);
        let mut session = Self {
            backend: service.registry.enrol(&user.name),
            service: Arc::clone(service),
            user: Arc::clone(&user),
            state: State {
                settings: Arc::clone(&settings),
                variables: Arc::default(),
                database: DEFAULT_DATABASE.to_owned(),
                changes: Arc::default(),
                buffers: Buffers::default(),
                local: Vec::new(),
            },
            initial: settings,
            transaction: None,
            routines: Arc::default(),
            resources: Resources::default(),
            statements: HashMap::new(),
            portals: HashMap::new(),
        };
        session.connect_to(&database.to_lowercase())?;
        for (name, value) in
            user.settings.iter().chain(options.iter().map(|(name, value)| (name, value)))
        {
            session.set(name, Some(value))?;
        }
        session.apply_default_modes();
        session.initial = Arc::clone(&session.state.settings);
        session.report(None);
        Ok(session)
    }

    fn connect_to(&mut self, database: &str) -> Result<()> {
        if self.snapshot()?.database(database)?.is_some() && database != DEFAULT_DATABASE {
            return self.use_database(database);
        }
        // A client that is given no database asks for one named after its user.
        if !["", "skep", "postgres", DEFAULT_DATABASE, &self.user.name.to_lowercase()]
            .contains(&database)
        {
            return Err(error!(InvalidCatalogName, "database \"{database}\" does not exist"));
        }
        let limited = self
            .user
            .databases
            .iter()
            .flatten()
            .next()
            .filter(|_| !self.user.can_read(DEFAULT_DATABASE));
        self.enter_database(&limited.map_or(DEFAULT_DATABASE.to_owned(), String::clone));
        Ok(())
    }

    pub fn settings(&self) -> &Arc<Settings> {
        &self.state.settings
    }

    pub fn backend(&self) -> &Arc<Backend> {
        &self.backend
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.service.registry.remove(self.backend.pid);
    }
}
