//! Live `pg_catalog` and `information_schema`, and their functions.
//!
//! `tables.txt` declares every table. A statement that reads one gets rows made from its own
//! snapshot, and the binder and engine treat them as any others.

mod contents;
mod data_types;
mod definition;
mod information_schema;
mod objects;
mod privileges;
mod procedures;
mod reference;
mod relations;
mod routines;
mod server;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

pub use self::contents::Contents;
pub use self::definition::{Definition, SystemColumn, definition};
use self::objects::Objects;
pub use self::procedures::Declared;
pub use self::routines::{Routine, routine};
pub use self::server::{Activity, Server, Worker};
use crate::error::Result;
use crate::functions::Context;
use crate::users::User;
use crate::warehouse::Snapshot;

type Oid = i64;

const PG_CATALOG: &str = "pg_catalog";
const INFORMATION_SCHEMA: &str = "information_schema";

/// Whose view of the warehouse a [`Catalog`] gives.
pub struct Viewer {
    pub snapshot: Arc<Snapshot>,
    pub user: Arc<User>,
    pub context: Context,
    /// Databases in which to look for a table that the current one lacks.
    pub search_path: Vec<String>,
    pub declared: Vec<Declared>,
    pub server: Arc<dyn Server>,
}

/// The system catalogs as one statement sees them. Nothing is read until it is asked for.
pub struct Catalog {
    viewer: Viewer,
    objects: OnceLock<Objects>,
    contents: Mutex<HashMap<Oid, Contents>>,
}

impl Catalog {
    pub fn new(viewer: Viewer) -> Arc<Self> {
        Arc::new(Self { viewer, objects: OnceLock::new(), contents: Mutex::default() })
    }

    pub fn contents(&self, table: &Definition) -> Result<Contents> {
        if let Some(known) = self.contents.lock().get(&table.oid) {
            return Ok(known.clone());
        }
        let contents = match (table.schema, table.name) {
            (PG_CATALOG, "pg_am") => relations::access_methods(),
            (PG_CATALOG, "pg_attrdef") => relations::defaults(self.objects()?),
            (PG_CATALOG, "pg_attribute") => relations::attributes(self.objects()?),
            (PG_CATALOG, "pg_class") => relations::classes(self.objects()?),
            (PG_CATALOG, "pg_collation") => data_types::collations(),
            (PG_CATALOG, "pg_constraint") => relations::constraints(self.objects()?),
            (PG_CATALOG, "pg_database") => relations::databases(self.objects()?),
            (PG_CATALOG, "pg_description") => relations::descriptions(self.objects()?),
            (PG_CATALOG, "pg_language" | "pg_tablespace") => Contents::one_row(),
            (PG_CATALOG, "pg_namespace") => relations::namespaces(self.objects()?),
            (PG_CATALOG, "pg_proc") => procedures::procedures(self)?,
            (PG_CATALOG, "pg_roles") => server::roles(self)?,
            (PG_CATALOG, "pg_settings") => server::settings(&self.viewer.context.settings),
            (PG_CATALOG, "pg_shdescription") => relations::database_descriptions(self.objects()?),
            (PG_CATALOG, "pg_stat_activity" | "pg_stat_progress_query") => server::activity(self)?,
            (PG_CATALOG, "pg_stat_user_tables") => relations::statistics(self.objects()?),
            (PG_CATALOG, "pg_stat_workers") => server::workers(self),
            (PG_CATALOG, "pg_tables") => relations::listing(self.objects()?, false),
            (PG_CATALOG, "pg_type") => data_types::types(),
            (PG_CATALOG, "pg_user") => server::roles(self)?,
            (PG_CATALOG, "pg_views") => relations::listing(self.objects()?, true),
            (INFORMATION_SCHEMA, name) => information_schema::contents(self, name)?,
            _ => Contents::default(),
        };
        self.contents.lock().insert(table.oid, contents.clone());
        Ok(contents)
    }

    fn objects(&self) -> Result<&Objects> {
        if let Some(objects) = self.objects.get() {
            return Ok(objects);
        }
        let objects = Objects::read(&self.viewer)?;
        Ok(self.objects.get_or_init(|| objects))
    }
}
