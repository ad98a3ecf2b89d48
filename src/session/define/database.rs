//! Databases, and their permanent functions.

use super::{Define, check_name, find_database};
use crate::error::Result;
use crate::session::routine::{FUNCTION_PROPERTY, builtin_for};
use crate::sql::command::{CreateDatabase, DatabaseChange};
use crate::sql::{Ident, Name};
use crate::warehouse::{DEFAULT_DATABASE, Database, Disposal};
use crate::{bail, error};

const SYSTEM_SCHEMAS: &[&str] = &["pg_catalog", "information_schema", "pg_temp"];

impl Define<'_, '_> {
    pub fn create_database(&mut self, create: &CreateDatabase) -> Result<()> {
        let name = &create.name.name;
        self.run.check_write_in(name)?;
        check_name("database", name)?;
        if self.editor.database(name)?.is_some() || SYSTEM_SCHEMAS.contains(&name.as_str()) {
            if create.if_not_exists {
                return self.run.notice(format!("database {name} already exists"));
            }
            return Err(
                error!(DuplicateSchema, "database {name} already exists").at(create.name.span)
            );
        }
        let location = match &create.location {
            Some(written) => self.run.location(&self.editor, written)?,
            None => self.editor.home_of_databases()?.join(format!("{name}.db")),
        };
        let (comment, properties) = (create.comment.clone(), create.properties.clone());
        self.editor.put_database(Database {
            name: name.clone(),
            comment,
            owner: self.run.user.name.clone(),
            location,
            properties,
        });
        Ok(())
    }

    fn writable_database(&self, name: &str) -> Result<Database> {
        self.run.check_write_in(name)?;
        find_database(&self.editor, name).map(|database| Database::clone(&database))
    }

    pub fn alter_database(&mut self, name: &Ident, change: &DatabaseChange) -> Result<()> {
        let mut database = self.writable_database(&name.name)?;
        match change {
            DatabaseChange::Properties(properties) => {
                database.properties.extend(properties.clone())
            }
            DatabaseChange::Owner(owner) => database.owner.clone_from(owner),
            DatabaseChange::Comment(comment) => database.comment.clone_from(comment),
            DatabaseChange::Location(written) => {
                database.location = self.run.location(&self.editor, written)?
            }
        }
        self.editor.put_database(database);
        Ok(())
    }

    pub fn drop_database(&mut self, name: &Ident, if_exists: bool, cascade: bool) -> Result<()> {
        self.run.check_write_in(&name.name)?;
        if if_exists && self.editor.database(&name.name)?.is_none() {
            return self.run.notice(format!("database {} does not exist", name.name));
        }
        let database = self.writable_database(&name.name)?;
        if database.name == DEFAULT_DATABASE {
            bail!(ObjectNotInPrerequisiteState, "the default database cannot be dropped");
        }
        let tables = self.editor.table_names(&database.name)?;
        if !tables.is_empty() && !cascade {
            return Err(error!(
                DependentObjectsStillExist,
                "database {} is not empty: it has table {}", database.name, tables[0]
            )
            .hint("DROP DATABASE ... CASCADE drops its tables too."));
        }
        for name in tables {
            // Twice, where a temporary table hides a permanent one.
            while let Some(table) = self.editor.table(&database.name, &name)? {
                self.drop_table(&table, Disposal::Trash)?;
            }
        }
        self.editor.drop_database(&database);
        Ok(())
    }

    pub fn create_function(&mut self, name: &Name, class: &str) -> Result<()> {
        builtin_for(&name.name, class)?;
        if self.editor.warehouse().has_metastore() {
            return Err(error!(
                FeatureNotSupported,
                "skep keeps no permanent functions in a metastore"
            )
            .hint("Use CREATE TEMPORARY FUNCTION."));
        }
        let mut database = self.writable_database(&self.database_for(name)?.name)?;
        if database
            .properties
            .insert(format!("{FUNCTION_PROPERTY}{}", name.name), class.to_owned())
            .is_some()
        {
            bail!(DuplicateObject, "function {name} already exists");
        }
        self.editor.put_database(database);
        Ok(())
    }

    pub fn drop_function(&mut self, name: &Name, if_exists: bool) -> Result<()> {
        let mut database = self.writable_database(&self.database_for(name)?.name)?;
        if database.properties.remove(&format!("{FUNCTION_PROPERTY}{}", name.name)).is_some() {
            self.editor.put_database(database);
        } else if !if_exists && !self.run.ignores_missing() {
            bail!(UndefinedFunction, "function {name} does not exist");
        }
        Ok(())
    }
}
