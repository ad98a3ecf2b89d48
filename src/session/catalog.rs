//! What the system catalogs learn of the session and the server.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;

use super::run::Run;
use super::{Backend, Interrupt, Registry, TransactionStatus};
use crate::bind::Routines;
use crate::cluster::Member;
use crate::error::Result;
use crate::functions::Context;
use crate::pg_catalog::{Activity, Catalog, Declared, Server, Viewer, Worker};
use crate::plan::Engine;
use crate::sql::command::SessionCommand;
use crate::users::{User, UserStore};
use crate::warehouse::Snapshot;

impl Run<'_> {
    pub fn catalog(
        &self,
        snapshot: &Arc<Snapshot>,
        context: &Context,
        routines: &Routines,
    ) -> Arc<Catalog> {
        Catalog::new(Viewer {
            snapshot: Arc::clone(snapshot),
            user: Arc::clone(&self.user),
            context: context.clone(),
            search_path: super::set::search_path(&context.settings).collect(),
            declared: declared(routines),
            server: Arc::new(SessionServer {
                backend: Arc::clone(&self.backend),
                registry: Arc::clone(&self.service.registry),
                users: self.service.users.clone(),
                engine: self.service.engine.clone(),
            }),
        })
    }

    /// Carries out the statement's calls of `set_config`.
    pub fn apply_assignments(&mut self) -> Result<()> {
        let assignments = std::mem::take(&mut *self.backend.assignments.lock());
        assignments.iter().try_for_each(|command| self.session_command(command).map(drop))
    }
}

fn declared(routines: &Routines) -> Vec<Declared> {
    let macros = routines.macros.iter().map(|(name, definition)| {
        let arguments = definition.parameters.iter().map(|it| format!("{} {}", it.name, it.ty));
        Declared {
            database: None,
            name: name.clone(),
            arguments: arguments.format(", ").to_string(),
        }
    });
    let functions = routines.aliases.keys().map(|full| {
        let (database, name) = full.split_once('.').unzip();
        let (database, name) = (database.map(str::to_owned), name.unwrap_or(full).to_owned());
        Declared { database, name, arguments: "...".to_owned() }
    });
    macros.chain(functions).collect()
}

struct SessionServer {
    backend: Arc<Backend>,
    registry: Arc<Registry>,
    users: UserStore,
    engine: Engine,
}

impl Server for SessionServer {
    fn pid(&self) -> i32 {
        self.backend.pid
    }

    fn users(&self) -> Result<Vec<User>> {
        Ok(self.users.users()?.into_values().collect())
    }

    fn workers(&self) -> Vec<Worker> {
        self.engine.workers().iter().map(worker_of).collect()
    }

    fn activity(&self) -> Vec<Activity> {
        self.registry.all().iter().map(|backend| activity_of(backend)).collect()
    }

    fn interrupt(&self, pid: i32, terminate: bool) {
        if let Some(backend) = self.registry.find(pid) {
            backend.interrupt(if terminate { Interrupt::Terminate } else { Interrupt::Cancel });
        }
    }

    fn assign(&self, name: &str, value: &str, local: bool) {
        let (name, value) = (name.to_owned(), Some(value.to_owned()));
        self.backend.assignments.lock().push(SessionCommand::Set { name, value, local });
    }

    fn pause(&self, time: Duration) {
        let mut pause = self.backend.pause.lock();
        *pause = pause.saturating_add(time);
    }
}

fn activity_of(backend: &Backend) -> Activity {
    let status = backend.status();
    let progress = status.job.map(|job| job.progress());
    Activity {
        pid: backend.pid,
        user: backend.user.clone(),
        database: status.database,
        application: status.application,
        started: backend.started,
        state: match status.transaction {
            _ if status.is_active => "active",
            TransactionStatus::Idle => "idle",
            TransactionStatus::Open => "idle in transaction",
            TransactionStatus::Failed => "idle in transaction (aborted)",
        },
        query: status.query.map(|(text, started)| (text.to_string(), started)),
        progress: progress.map(|it| [it.bytes_read, it.bytes_total, it.rows_read]),
    }
}

fn worker_of(member: &Member) -> Worker {
    let description = member.description.as_ref();
    Worker {
        address: member.address.to_string(),
        state: member.state.name(),
        reason: member.state.reason().map(str::to_owned),
        version: description.map(|it| it.version.clone()),
        threads: description.map(|it| it.threads),
        memory_limit: description.map(|it| it.memory_limit),
        memory_used: description.map(|it| it.memory_used),
        running: description.map(|it| it.running),
        statements: description.map(|it| it.statements),
    }
}
