//! SHOW and DESCRIBE, in Hive's layout.

mod create;
mod describe;

use itertools::Itertools;
use regex::RegexBuilder;

use super::define::{find_database, find_table, matching_partitions};
use super::rows::Rows;
use super::run::Run;
use crate::bind::Environment;
use crate::error::Result;
use crate::settings::{PARAMETERS, parameter};
use crate::sql::command::{PartitionSpec, Show};
use crate::sql::{Ident, Name};
use crate::{error, functions};

impl Run<'_> {
    pub fn show(&mut self, show: &Show) -> Result<Rows> {
        let environment = self.environment()?;
        let snapshot = &environment.snapshot;
        let table = |name| find_table(self, snapshot, name);
        match show {
            Show::Databases { pattern } => {
                let names = snapshot.databases()?.into_iter().map(|database| database.name.clone());
                matching(
                    "database_name",
                    names.filter(|name| self.user.can_read(name)),
                    pattern.as_deref(),
                )
            }
            Show::Tables { database, pattern, views_only } => {
                self.show_tables(&environment, database.as_ref(), pattern.as_deref(), *views_only)
            }
            Show::Partitions { table, partition } => {
                self.show_partitions(&environment, table, partition)
            }
            Show::Columns { table: name, pattern } => matching(
                "field",
                table(name)?.all_columns().map(|column| column.name.clone()),
                pattern.as_deref(),
            ),
            Show::Properties { table: name, name: None } => Rows::of_text(
                &["prpt_name", "prpt_value"],
                table(name)?.properties.clone().into_iter().map(<[String; 2]>::from),
            ),
            Show::Properties { table: name, name: Some(property) } => {
                let table = table(name)?;
                let missing = || {
                    format!("Table {} does not have property: {property}", table.qualified_name())
                };
                Rows::of_lines(
                    "prpt_value",
                    [table.properties.get(property).cloned().unwrap_or_else(missing)],
                )
            }
            Show::CreateTable(name) => Rows::of_lines(
                "createtab_stmt",
                create::table(&*table(name)?).lines().map(str::to_owned),
            ),
            Show::CreateDatabase(name) => {
                self.user.check_read(&name.name)?;
                Rows::of_lines(
                    "createdb_stmt",
                    create::database(&*find_database(snapshot, &name.name)?)
                        .lines()
                        .map(str::to_owned),
                )
            }
            Show::Functions { pattern } => {
                let own = environment
                    .routines
                    .macros
                    .keys()
                    .chain(environment.routines.aliases.keys())
                    .cloned();
                matching(
                    "tab_name",
                    functions::names().map(str::to_owned).chain(own).sorted().dedup(),
                    pattern.as_deref(),
                )
            }
            Show::Resources { is_jar: true } => {
                Rows::of_lines("resource", self.resources.jars.clone())
            }
            Show::Resources { is_jar: false } => Rows::of_lines(
                "resource",
                self.resources.files.iter().map(|file| file.display().to_string()),
            ),
            Show::Table { name, detail, partition, column } => {
                self.describe_table(&environment, name, *detail, partition, column)
            }
            Show::Database { name, extended } => {
                self.user.check_read(&name.name)?;
                describe::database(&*find_database(snapshot, &name.name)?, *extended)
            }
            Show::Function { name, extended } => describe::function(&environment, name, *extended),
            Show::Setting(name) => self.show_setting(name.as_deref()),
            Show::Assignment(name) => Rows::of_lines("set", self.assignments(name.as_deref())),
        }
    }

    fn show_tables(
        &self,
        environment: &Environment,
        database: Option<&Ident>,
        pattern: Option<&str>,
        views_only: bool,
    ) -> Result<Rows> {
        let (snapshot, database) = (
            &environment.snapshot,
            database.map_or(&self.state.database, |database| &database.name),
        );
        self.user.check_read(database)?;
        find_database(snapshot, database)?;
        let mut names = Vec::new();
        for name in snapshot.table_names(database)? {
            if !views_only
                || snapshot.table(database, &name)?.is_some_and(|table| table.view().is_some())
            {
                names.push(name);
            }
        }
        matching("tab_name", names.into_iter(), pattern)
    }

    fn show_partitions(
        &self,
        environment: &Environment,
        name: &Name,
        spec: &PartitionSpec,
    ) -> Result<Rows> {
        let table = find_table(self, &environment.snapshot, name)?;
        if !table.is_partitioned() {
            return Err(error!(WrongObjectType, "table {name} has no partition keys").at(name.span));
        }
        let partitions = matching_partitions(environment, &table, spec)?;
        Rows::of_lines(
            "partition",
            partitions.iter().map(|partition| table.partition_name(&partition.values)),
        )
    }

    fn show_setting(&self, name: Option<&str>) -> Result<Rows> {
        let settings = &self.state.settings;
        let mut rows = match name {
            Some(name) => {
                let value =
                    settings.effective(name).ok_or_else(|| crate::settings::unknown(name))?;
                Rows::of_lines(
                    parameter(name).map_or(name, |parameter| parameter.name),
                    [value.to_owned()],
                )?
            }
            None => {
                let row = |parameter: &crate::settings::Parameter| {
                    [
                        parameter.name,
                        settings.effective(parameter.name).unwrap_or_default(),
                        parameter.description,
                    ]
                    .map(str::to_owned)
                };
                Rows::of_text(&["name", "setting", "description"], PARAMETERS.iter().map(row))?
            }
        };
        rows.verb = "SHOW";
        Ok(rows)
    }

    /// What Hive's SET prints.
    fn assignments(&self, name: Option<&str>) -> Vec<String> {
        let Some(name) = name else {
            let variables =
                self.state.variables.iter().filter(|(name, _)| !name.starts_with("hiveconf:"));
            let all = self
                .state
                .settings
                .iter()
                .chain(variables.map(|(name, value)| (name.as_str(), value.as_str())));
            return all.map(|(name, value)| format!("{name}={value}")).collect();
        };
        let setting = || {
            self.variable(&format!("hiveconf:{name}"))
                .or_else(|| self.state.settings.effective(name).map(str::to_owned))
        };
        let value = self.variable(name).or_else(setting);
        vec![
            value.map_or_else(|| format!("{name} is undefined"), |value| format!("{name}={value}")),
        ]
    }
}

/// Keeps the names that fit a pattern of Hive's, where `*` is any text, `.` any character and `|`
/// parts alternatives. SQL's `%` is any text too.
fn matching(
    column: &str,
    names: impl Iterator<Item = String>,
    pattern: Option<&str>,
) -> Result<Rows> {
    let Some(pattern) = pattern else { return Rows::of_lines(column, names) };
    let alternatives = pattern
        .split('|')
        .map(|alternative| alternative.trim().replace(".*", "*").replace(['*', '%'], ".*"));
    let regex = RegexBuilder::new(&format!("^(?:{})$", alternatives.format("|")))
        .case_insensitive(true)
        .build();
    let regex = regex
        .map_err(|_| error!(InvalidRegularExpression, "\"{pattern}\" is not a valid pattern"))?;
    Rows::of_lines(column, names.filter(|name| regex.is_match(name)))
}
