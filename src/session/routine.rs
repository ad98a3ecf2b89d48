//! Macros, declared functions, and ADD FILE and ADD JAR.

use std::path::PathBuf;
use std::sync::Arc;

use super::Session;
use super::paths::local;
use super::run::Run;
use crate::bind::{self, Macro, Routines};
use crate::error::{OnPath, Result};
use crate::sql::command::RoutineCommand;
use crate::types::Column;
use crate::warehouse::Snapshot;
use crate::{bail, error, functions};

/// A permanent function is a property of its database: this, then its name. The value is its class.
pub(super) const FUNCTION_PROPERTY: &str = "skep.function.";

/// The built-in function that stands in for a Java class.
pub(super) fn builtin_for(name: &str, class: &str) -> Result<&'static str> {
    let own = || functions::lookup(name).filter(|_| matches!(name, "group_first" | "row_number"));
    let function = functions::for_class(class).or_else(own).ok_or_else(|| {
        error!(FeatureNotSupported, "skep runs no Java, so it cannot load class {class}")
            .hint("Write the function as a macro (CREATE TEMPORARY MACRO), or call a program with TRANSFORM.")
    })?;
    Ok(function.name)
}

impl Session {
    /// The session's routines, and the permanent functions of every database.
    pub(super) fn routines_at(&self, snapshot: &Snapshot) -> Result<Arc<Routines>> {
        let mut routines = Arc::clone(&self.routines);
        // A metastore holds none of skep's functions, and would be asked for each database.
        let databases =
            if snapshot.warehouse().has_metastore() { Vec::new() } else { snapshot.databases()? };
        for database in databases {
            for (property, class) in &database.properties {
                let Some(name) = property.strip_prefix(FUNCTION_PROPERTY) else { continue };
                if let Ok(builtin) = builtin_for(name, class) {
                    Arc::make_mut(&mut routines)
                        .aliases
                        .insert(format!("{}.{name}", database.name), builtin.to_owned());
                }
            }
        }
        Ok(routines)
    }
}

impl Run<'_> {
    pub fn routine_command(&mut self, command: &RoutineCommand) -> Result<&'static str> {
        let ignores_missing = self.ignores_missing();
        Ok(match command {
            RoutineCommand::CreateMacro { name, parameters, body } => {
                let parameters = parameters
                    .iter()
                    .map(|(name, ty)| Column::new(&name.name, ty.clone()))
                    .collect();
                let definition = Macro { parameters, body: body.clone() };
                bind::check_macro(&self.environment_as_is()?, &definition)?;
                Arc::make_mut(&mut self.routines).macros.insert(name.name.clone(), definition);
                "CREATE MACRO"
            }
            RoutineCommand::DropMacro { name, if_exists } => {
                if Arc::make_mut(&mut self.routines).macros.remove(&name.name).is_none()
                    && !if_exists
                    && !ignores_missing
                {
                    bail!(UndefinedFunction, "macro {} does not exist", name.name);
                }
                "DROP MACRO"
            }
            RoutineCommand::CreateFunction { name, class } => {
                let builtin = builtin_for(&name.name, class)?;
                Arc::make_mut(&mut self.routines)
                    .aliases
                    .insert(name.name.clone(), builtin.to_owned());
                "CREATE FUNCTION"
            }
            RoutineCommand::DropFunction { name, if_exists } => {
                if Arc::make_mut(&mut self.routines).aliases.remove(&name.name).is_none()
                    && !if_exists
                    && !ignores_missing
                {
                    bail!(UndefinedFunction, "function {name} does not exist");
                }
                "DROP FUNCTION"
            }
            RoutineCommand::AddJars(paths) => {
                self.warn(format!("skep runs no Java, so {} is not loaded", paths.join(", ")))?;
                self.resources.jars.extend(paths.iter().cloned());
                "ADD JAR"
            }
            RoutineCommand::DeleteJars(paths) => {
                self.resources.jars.retain(|jar| !paths.is_empty() && !paths.contains(jar));
                "DELETE JAR"
            }
            RoutineCommand::AddFiles(paths) => {
                let snapshot = self.snapshot()?;
                let added = paths
                    .iter()
                    .map(|path| {
                        Ok(self.readable(&snapshot, local(path, "ADD FILE")?)?.path().to_owned())
                    })
                    .collect::<Result<Vec<_>>>()?;
                let mut files = self.resources.files.clone();
                files.retain(|file| added.iter().all(|new| new.file_name() != file.file_name()));
                files.extend(added);
                self.provide_files(files).map(|()| "ADD FILE")?
            }
            RoutineCommand::DeleteFiles(paths) => {
                let mut files = self.resources.files.clone();
                files.retain(|file| {
                    !paths.is_empty()
                        && !paths.iter().any(|path| file.ends_with(path.trim_start_matches("./")))
                });
                self.provide_files(files).map(|()| "DELETE FILE")?
            }
        })
    }

    /// Links the files into a directory, as Hadoop does for its tasks.
    fn provide_files(&mut self, files: Vec<PathBuf>) -> Result<()> {
        let directory = self.service.warehouse.scratch()?;
        for file in &files {
            file.metadata().on_path("open", file)?;
            let link = directory.location().path().join(file.file_name().unwrap_or_default());
            std::os::unix::fs::symlink(file, &link).on_path("link", file)?;
        }
        self.resources.directory = (!files.is_empty()).then_some(directory);
        self.resources.files = files;
        Ok(())
    }

    /// Hive lets a DROP of nothing pass, unless told otherwise.
    pub fn ignores_missing(&self) -> bool {
        self.state.settings.flag("hive.exec.drop.ignorenonexistent", true)
    }
}
