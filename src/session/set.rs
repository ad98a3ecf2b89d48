//! SET, RESET, USE, DISCARD, and `${...}` variables.

use std::borrow::Cow;
use std::sync::Arc;

use super::run::{Outcome, Run};
use super::{Resources, Session, TransactionStatus};
use crate::bail;
use crate::error::Result;
use crate::plan::STRICT_CHECKS;
use crate::settings::{self, Settings};
use crate::sql;
use crate::sql::command::SessionCommand;
use crate::warehouse::{DEFAULT_DATABASE, Disposal, Editor};

/// Hive's settings that must be numbers.
const NUMERIC: &[&str] =
    &["mapred.reduce.tasks", "mapreduce.job.reduces", "hive.exec.reducers.max"];
/// The settings that last for one transaction, and have a `default_` twin.
const MODES: [&str; 2] = ["transaction_isolation", "transaction_read_only"];

impl Session {
    /// Sets a setting or a variable. Without a value it goes back to what it was at the start.
    pub(super) fn set(&mut self, name: &str, value: Option<&str>) -> Result<()> {
        let (space, bare) = name.split_once(':').unwrap_or(("hiveconf", name));
        match space {
            "env" => bail!(InsufficientPrivilege, "env: variables cannot be set"),
            "hivevar" | "system" => self.set_variable(name.to_owned(), value),
            "hiveconf" | "metaconf" => self.set_setting(bare, value)?,
            _ => self.set_setting(name, value)?,
        }
        Ok(())
    }

    fn set_variable(&mut self, name: String, value: Option<&str>) {
        let variables = Arc::make_mut(&mut self.state.variables);
        match value {
            Some(value) => variables.insert(name, value.to_owned()),
            None => variables.remove(&name),
        };
    }

    fn set_setting(&mut self, name: &str, value: Option<&str>) -> Result<()> {
        let (lower, is_known) = (name.to_lowercase(), settings::parameter(name).is_some());
        if name.is_empty() || name.contains(char::is_whitespace) {
            bail!(SyntaxError, "\"{name}\" is not the name of a setting");
        }
        let before = Arc::clone(&self.state.settings);
        let settings = Arc::make_mut(&mut self.state.settings);
        match value {
            Some(value) => settings.assign(name, value)?,
            None => settings.restore(name, &self.initial),
        }
        if NUMERIC.contains(&lower.as_str()) {
            settings.number::<i64>(&lower)?;
        }
        if MODES.contains(&lower.as_str()) {
            self.check_mode_change(&before)?;
        }
        if lower == "search_path" {
            self.follow_search_path()?;
        }
        if self.transaction_status() == TransactionStatus::Idle && lower.starts_with("default_") {
            self.apply_default_modes();
        }
        // Scripts use plain names as variables, and Hive tells `${hiveconf:A}` from `${hiveconf:a}`.
        if !is_known && !name.contains('.') {
            self.set_variable(format!("hiveconf:{name}"), value);
        }
        Ok(())
    }

    pub(super) fn end_local_settings(&mut self) {
        for (name, before) in std::mem::take(&mut self.state.local).into_iter().rev() {
            Arc::make_mut(&mut self.state.settings).restore(&name, &before);
            if name == "search_path" {
                let first = search_path(&before).next();
                self.state.database = first.unwrap_or_else(|| DEFAULT_DATABASE.to_owned());
            }
        }
        self.apply_default_modes();
    }

    pub(super) fn apply_default_modes(&mut self) {
        for (mode, default) in MODES
            .into_iter()
            .zip(["default_transaction_isolation", "default_transaction_read_only"])
        {
            let settings = &self.state.settings;
            if let Some(value) =
                settings.effective(default).filter(|value| settings.effective(mode) != Some(value))
            {
                let value = value.to_owned();
                Arc::make_mut(&mut self.state.settings).set(mode, &value);
            }
        }
    }

    /// The first database of `search_path` that exists becomes the current one.
    fn follow_search_path(&mut self) -> Result<()> {
        let snapshot = self.snapshot()?;
        for name in search_path(&Arc::clone(&self.state.settings)) {
            let name = if name == "public" && snapshot.database(&name)?.is_none() {
                DEFAULT_DATABASE.to_owned()
            } else {
                name
            };
            if self.user.can_read(&name) && snapshot.database(&name)?.is_some() {
                self.state.database = name;
                break;
            }
        }
        Ok(())
    }

    pub(super) fn use_database(&mut self, name: &str) -> Result<()> {
        self.user.check_read(name)?;
        super::define::find_database(&self.snapshot()?, name)?;
        self.enter_database(name);
        Ok(())
    }

    pub(super) fn enter_database(&mut self, name: &str) {
        name.clone_into(&mut self.state.database);
        Arc::make_mut(&mut self.state.settings).set("search_path", name);
    }

    /// Expands `${...}`.
    pub(super) fn expand<'a>(&self, text: &'a str) -> Result<Cow<'a, str>> {
        if !self.state.settings.flag("hive.variable.substitute", true) {
            return Ok(Cow::Borrowed(text));
        }
        sql::substitute(text, self.state.settings.quoting(), |name| self.variable(name))
    }

    /// Only a script can read its environment.
    pub(super) fn variable(&self, name: &str) -> Option<String> {
        let (space, bare) = name.split_once(':').unwrap_or(("hivevar", name));
        if let Some(value) = self.state.variables.get(&format!("{space}:{bare}")) {
            return Some(value.clone());
        }
        match space {
            "hiveconf" => self.state.settings.get(&bare.to_lowercase()).map(str::to_owned),
            _ if self.service.is_script() => super::script::process_variable(space, bare),
            _ => None,
        }
    }

    /// Like Hive's RESET, this leaves variables and the current database alone.
    fn reset_settings(&mut self) {
        let mut settings = Settings::clone(&self.initial);
        MODES.iter().for_each(|mode| settings.restore(mode, &self.state.settings));
        self.state.settings = Arc::new(settings);
        Arc::make_mut(&mut self.state.variables).retain(|name, _| !name.starts_with("hiveconf:"));
    }
}

fn asks_for_missing_check(name: &str, value: &str) -> bool {
    let name = name.to_lowercase();
    let name = name.trim_start_matches("hiveconf:");
    name.starts_with("hive.strict.checks.")
        && !STRICT_CHECKS.contains(&name)
        && value.eq_ignore_ascii_case("true")
}

impl Run<'_> {
    pub fn session_command(&mut self, command: &SessionCommand) -> Result<Outcome> {
        let tag = match command {
            SessionCommand::Set { name, value, local } => {
                if *local {
                    let before = Arc::clone(&self.state.settings);
                    self.state.local.push((name.to_lowercase(), before));
                } else {
                    self.state.local.retain(|(local, _)| !local.eq_ignore_ascii_case(name));
                }
                self.set(name, value.as_deref())?;
                if value.as_deref().is_some_and(|value| asks_for_missing_check(name, value)) {
                    self.warn(format!(
                        "{name} has no effect: skep has only {}",
                        STRICT_CHECKS.join(", ")
                    ))?;
                }
                "SET"
            }
            SessionCommand::Reset { names, all } => {
                names.iter().try_for_each(|name| self.set(name, None))?;
                if names.is_empty() {
                    self.reset_settings();
                    if *all {
                        self.follow_search_path()?;
                    } else {
                        let database = self.state.database.clone();
                        self.enter_database(&database);
                    }
                }
                "RESET"
            }
            SessionCommand::Use(name) => self
                .use_database(&name.name)
                .map(|()| "USE")
                .map_err(|error| error.at(name.span))?,
            SessionCommand::DiscardTemporary => {
                self.drop_temporary_tables().map(|()| "DISCARD TEMP")?
            }
            SessionCommand::DiscardAll => self.discard_all().map(|()| "DISCARD ALL")?,
            SessionCommand::Satisfied(tag) => tag,
            SessionCommand::Routine(command) => self.routine_command(command)?,
        };
        Ok(tag.into())
    }

    fn discard_all(&mut self) -> Result<()> {
        if self.transaction_status() != TransactionStatus::Idle {
            bail!(ActiveSqlTransaction, "DISCARD ALL cannot run inside a transaction block");
        }
        self.drop_temporary_tables()?;
        self.reset_settings();
        self.state.variables = Arc::default();
        self.routines = Arc::default();
        self.resources = Resources::default();
        self.statements.clear();
        self.portals.clear();
        self.follow_search_path()
    }

    fn drop_temporary_tables(&mut self) -> Result<()> {
        self.seal_buffers()?;
        let mut editor = Editor::new(&self.snapshot()?);
        for table in editor.temporary_tables() {
            editor.drop_table(&table, Disposal::Purge)?;
        }
        self.state.changes = editor.finish();
        Ok(())
    }
}

pub(super) fn search_path(settings: &Settings) -> impl Iterator<Item = String> {
    let names = settings.effective("search_path").unwrap_or_default().split(',');
    names.map(|name| name.trim().trim_matches('"').to_lowercase()).filter(|name| !name.is_empty())
}
