//! The tables that describe the server: its users, settings, sessions and workers.

use std::time::Duration;

use chrono::{DateTime, Utc};
use itertools::Itertools;

use super::{Catalog, Contents};
use crate::bail;
use crate::error::Result;
use crate::settings::{PARAMETERS, Settings, Values};
use crate::users::{Role, User};

/// What the catalogs ask of the session.
pub trait Server: Send + Sync {
    /// The number of the session that asks.
    fn pid(&self) -> i32;

    fn users(&self) -> Result<Vec<User>>;

    fn activity(&self) -> Vec<Activity>;

    fn workers(&self) -> Vec<Worker>;

    /// Ends a session's running statement, or with `terminate` the session.
    fn interrupt(&self, pid: i32, terminate: bool);

    /// Changes a setting of the session that asks, once its statement has run.
    fn assign(&self, name: &str, value: &str, local: bool);

    /// Makes the session that asks wait before it takes the next rows. The caller does not wait,
    /// since its thread serves other sessions too.
    fn pause(&self, time: Duration);
}

/// What one session is doing.
pub struct Activity {
    pub pid: i32,
    pub user: String,
    pub database: String,
    pub application: String,
    pub started: DateTime<Utc>,
    pub state: &'static str,
    /// The statement that is running, or else the last one, and when it started.
    pub query: Option<(String, DateTime<Utc>)>,
    /// The bytes read, the bytes to read and the rows read, while a query runs.
    pub progress: Option<[u64; 3]>,
}

/// One of a cluster's workers.
pub struct Worker {
    pub address: String,
    pub state: &'static str,
    /// Why it takes no work.
    pub reason: Option<String>,
    /// What it last said of itself, if it has ever answered.
    pub version: Option<String>,
    pub threads: Option<usize>,
    pub memory_limit: Option<usize>,
    pub memory_used: Option<usize>,
    pub running: Option<usize>,
    pub statements: Option<usize>,
}

impl Catalog {
    /// Every account. The person who runs a script needs none, and is listed too.
    pub(super) fn users(&self) -> Result<Vec<User>> {
        let all =
            std::iter::once(User::clone(&self.viewer.user)).chain(self.viewer.server.users()?);
        Ok(all.unique_by(|user| user.name.clone()).collect())
    }

    fn may_watch(&self, session: &Activity) -> bool {
        self.viewer.user.is_admin() || session.user == self.viewer.user.name
    }

    /// False if there is no such session.
    pub(super) fn interrupt(&self, pid: i32, terminate: bool) -> Result<bool> {
        let server = &self.viewer.server;
        let Some(session) = server.activity().into_iter().find(|it| it.pid == pid) else {
            return Ok(false);
        };
        if !self.may_watch(&session) {
            bail!(InsufficientPrivilege, "only an admin may stop another user's session");
        }
        server.interrupt(pid, terminate);
        Ok(true)
    }
}

pub(super) fn roles(catalog: &Catalog) -> Result<Contents> {
    let objects = catalog.objects()?;
    Ok(Contents::of(&catalog.users()?)
        .maybe("oid usesysid", |it| objects.role_named(&it.name))
        .with("rolname usename", |it| &it.name)
        .with("rolsuper usesuper", User::is_admin)
        .with("rolcreatedb usecreatedb", |it| it.role != Role::ReadOnly && it.databases.is_none())
        .finish())
}

pub(super) fn settings(settings: &Settings) -> Contents {
    Contents::of(PARAMETERS)
        .with("name", |it| it.name)
        .maybe("setting", |it| settings.effective(it.name))
        .with("short_desc", |it| it.description)
        .with("context", |it| if matches!(it.values, Values::Fixed) { "internal" } else { "user" })
        .with("vartype", |it| match it.values {
            Values::Switch => "bool",
            Values::Integer => "integer",
            Values::OneOf(_) => "enum",
            _ => "string",
        })
        .with("source", |it| match settings.effective(it.name) == Some(it.default) {
            true => "default",
            false => "session",
        })
        .maybe("enumvals", |it| match it.values {
            Values::OneOf(choices) => Some(choices.iter().map(ToString::to_string).collect_vec()),
            _ => None,
        })
        .with("boot_val reset_val", |it| it.default)
        .finish()
}

pub(super) fn activity(catalog: &Catalog) -> Result<Contents> {
    let (objects, mut sessions) = (catalog.objects()?, catalog.viewer.server.activity());
    sessions.retain(|session| catalog.may_watch(session));
    let progress = |at: usize| move |it: &Activity| Some(it.progress?[at].cast_signed());
    Ok(Contents::of(&sessions)
        .maybe("datid", |it| objects.namespace_named(&it.database))
        .with("datname", |it| &it.database)
        .with("pid", |it| i64::from(it.pid))
        .maybe("usesysid", |it| objects.role_named(&it.user))
        .with("usename", |it| &it.user)
        .with("application_name", |it| &it.application)
        .with("backend_start", |it| it.started)
        .maybe("query_start", |it| Some(it.query.as_ref()?.1))
        .with("state", |it| it.state)
        .with("query", |it| it.query.as_ref().map_or("", |(text, _)| text))
        .maybe("bytes_read", progress(0))
        .maybe("bytes_total", progress(1))
        .maybe("rows_read", progress(2))
        .finish())
}

/// What a worker is doing is known only while it answers.
pub(super) fn workers(catalog: &Catalog) -> Contents {
    let number = |count: Option<usize>| Some(count? as i64);
    let live = |it: &Worker, count| number(count).filter(|_| it.reason.is_none());
    Contents::of(&catalog.viewer.server.workers())
        .with("address", |it| &it.address)
        .with("state", |it| it.state)
        .maybe("reason", |it| it.reason.as_ref())
        .maybe("version", |it| it.version.as_ref())
        .maybe("threads", |it| number(it.threads))
        .maybe("memory_limit", |it| number(it.memory_limit))
        .maybe("memory_used", |it| live(it, it.memory_used))
        .maybe("running", |it| live(it, it.running))
        .maybe("statements", |it| number(it.statements))
        .finish()
}
