//! The calls that skep makes. Hive 2.3, 3 and 4 have them all. Earlier versions lack the two that
//! end in `_req` and read tables, and Hive 4 lacks the calls that those replaced.

use super::connection::Pool;
use super::fields::{database, descriptor, partition, table};
use super::value::{Record, Value};
use crate::error::{Code, Error, Result};
use crate::warehouse::changes::conflict;
use crate::warehouse::table::TableKey;

/// How many tables or partitions one call carries, as in Hive's own client.
pub const PAGE: usize = 300;
const NO_LIMIT: Value = Value::I16(-1);
/// skep moves the files to its trash itself.
const KEEP_DATA: Value = Value::Bool(false);
/// Without this capability, Hive 3 will not even describe such a table, nor any asked for with it.
const INSERT_ONLY_TABLES: Value = Value::I32(2);

/// What an exception that a call declares stands for.
#[derive(Clone, Copy)]
enum Thrown {
    /// `MetaException`: anything from a lack of rights to a failed database.
    Meta,
    Missing,
    Exists,
    Invalid,
}

use Thrown::{Exists, Invalid, Meta, Missing};

#[derive(Debug)]
pub struct Client {
    pool: Pool,
    /// Where a location lies that names no store. Hive keeps such a one as `SET LOCATION` gave it.
    pub name_node: Option<String>,
}

impl Client {
    pub fn new(address: &str) -> Result<Self> {
        Ok(Self { pool: Pool::new(address)?, name_node: None })
    }

    pub fn address(&self) -> &str {
        &self.pool.address
    }

    /// `throws` are the call's exceptions, in the order of their field numbers.
    fn call<const N: usize>(
        &self,
        method: &str,
        arguments: [Value; N],
        throws: &[Thrown],
    ) -> Result<Value> {
        let mut reply =
            self.pool.call(method, &Record::of(arguments), method.starts_with("get_"))?;
        let (field, value) = match reply.0.pop_first() {
            Some((0, result)) => return Ok(result),
            Some(thrown) => thrown,
            None => return Ok(Record::default().into()),
        };
        let message = value.record().text(1).lines().next().unwrap_or_default();
        let code = match (1..)
            .zip(throws)
            .find(|(number, _)| *number == field)
            .map(|(_, thrown)| thrown)
        {
            Some(Missing) => Code::UndefinedObject,
            Some(Exists) => return Err(conflict(format_args!("the metastore ({message})"))),
            Some(Invalid) => Code::ObjectNotInPrerequisiteState,
            _ if ["AccessControlException", "Permission denied"]
                .iter()
                .any(|sign| message.contains(sign)) =>
            {
                Code::InsufficientPrivilege
            }
            _ => Code::IoError,
        };
        Err(Error::new(code, format!("the metastore refused {method}: {message}")))
    }

    /// Puts the name node into the location in `field`, if that lacks it.
    fn qualified(&self, mut record: Record, field: i16) -> Record {
        let written = record.text(field);
        let path =
            written.strip_prefix("hdfs://").or(written.strip_prefix("hdfs:")).unwrap_or(written);
        if let Some(name_node) = self.name_node.as_ref().filter(|_| path.starts_with('/')) {
            record.set(field, &format!("hdfs://{name_node}{path}"));
        }
        record
    }

    /// The same for a table or a partition, whose storage descriptor is in `field`.
    fn with_qualified(&self, mut record: Record, field: i16) -> Record {
        if let Some(Value::Record(stored)) = record.0.remove(&field) {
            record.set(field, self.qualified(stored, descriptor::LOCATION));
        }
        record
    }

    /// Fetches tables or partitions, whose storage descriptors are in `field`.
    fn in_pages(
        &self,
        names: &[String],
        field: i16,
        fetch: impl Fn(Value) -> Result<Value>,
    ) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        for page in names.chunks(PAGE) {
            let found = fetch(page.iter().collect())?.into_records();
            records.extend(found.map(|record| self.with_qualified(record, field)));
        }
        Ok(records)
    }

    pub fn database_names(&self) -> Result<Vec<String>> {
        Ok(self.call("get_all_databases", [], &[Meta])?.texts())
    }

    pub fn database(&self, name: &str) -> Result<Option<Record>> {
        let found = if_found(self.call("get_database", [name.into()], &[Missing, Meta]))?;
        Ok(found.map(|found| self.qualified(found.record().clone(), database::LOCATION)))
    }

    pub fn create_database(&self, new: &Record) -> Result<()> {
        // Hive 4 will not create one whose managed directory exists, as it does when a drop is undone.
        let mut plain = new.clone();
        let managed = plain.0.remove(&database::MANAGED_LOCATION);
        self.call("create_database", [plain.into()], &[Exists, Invalid, Meta])?;
        managed.map_or(Ok(()), |_| self.alter_database(new))
    }

    pub fn alter_database(&self, new: &Record) -> Result<()> {
        let arguments = [new.text(database::NAME).into(), new.clone().into()];
        self.call("alter_database", arguments, &[Meta, Missing]).map(drop)
    }

    pub fn drop_database(&self, name: &str) -> Result<()> {
        let cascade = Value::Bool(false);
        self.call("drop_database", [name.into(), KEEP_DATA, cascade], &[Missing, Invalid, Meta])
            .map(drop)
    }

    pub fn function_names(&self, database: &str) -> Result<Vec<String>> {
        Ok(self.call("get_functions", [database.into(), "*".into()], &[Meta])?.texts())
    }

    pub fn table_names(&self, database: &str) -> Result<Vec<String>> {
        Ok(self.call("get_all_tables", [database.into()], &[Meta])?.texts())
    }

    pub fn table(&self, (database, name): &TableKey) -> Result<Option<Record>> {
        let request = Record::of([database.into(), name.into(), capabilities()]);
        let found =
            if_found(match self.call("get_table_req", [request.into()], &[Meta, Missing]) {
                Err(error) if error.code() == Code::FeatureNotSupported => {
                    let found =
                        self.call("get_table", [database.into(), name.into()], &[Meta, Missing]);
                    found.map(|found| found.record().clone())
                }
                reply => reply.map(|reply| reply.record().record(1).clone()),
            })?;
        Ok(found.map(|found| self.with_qualified(found, table::DESCRIPTOR)))
    }

    pub fn tables(&self, database: &str, names: &[String]) -> Result<Vec<Record>> {
        self.in_pages(names, table::DESCRIPTOR, |names| {
            let request = Record::of([database.into(), names.clone(), capabilities()]);
            match self.call(
                "get_table_objects_by_name_req",
                [request.into()],
                &[Meta, Invalid, Missing],
            ) {
                Err(error) if error.code() == Code::FeatureNotSupported => self.call(
                    "get_table_objects_by_name",
                    [database.into(), names],
                    &[Meta, Invalid, Missing],
                ),
                reply => reply.map(|reply| Value::List(reply.record().list(1).to_vec())),
            }
        })
    }

    pub fn create_table(&self, new: &Record) -> Result<()> {
        let mut new = new.clone();
        new.0.remove(&table::ID);
        self.call("create_table", [new.into()], &[Exists, Invalid, Meta, Missing]).map(drop)
    }

    pub fn alter_table(&self, (database, name): &TableKey, new: &Record) -> Result<()> {
        self.call(
            "alter_table",
            [database.into(), name.into(), new.clone().into()],
            &[Invalid, Meta],
        )
        .map(drop)
    }

    pub fn drop_table(&self, (database, name): &TableKey) -> Result<()> {
        self.call("drop_table", [database.into(), name.into(), KEEP_DATA], &[Missing, Meta])
            .map(drop)
    }

    /// `filter` has a value for each leading key, where the empty string is any.
    pub fn partition_names(
        &self,
        (database, name): &TableKey,
        filter: &[String],
    ) -> Result<Vec<String>> {
        let (database, name) = (database.into(), name.into());
        let names = if filter.is_empty() {
            // Hive 2 declares only MetaException, under the number that later versions give it.
            self.call("get_partition_names", [database, name, NO_LIMIT], &[Missing, Meta])
        } else {
            let arguments = [database, name, filter.iter().collect(), NO_LIMIT];
            self.call("get_partition_names_ps", arguments, &[Meta, Missing])
        };
        Ok(names?.texts())
    }

    pub fn partitions(&self, (database, name): &TableKey, names: &[String]) -> Result<Vec<Record>> {
        self.in_pages(names, partition::DESCRIPTOR, |names| {
            self.call(
                "get_partitions_by_names",
                [database.into(), name.into(), names],
                &[Meta, Missing],
            )
        })
    }

    pub fn add_partitions(&self, table: &TableKey, new: &[&Record]) -> Result<()> {
        new.chunks(PAGE).try_for_each(|page| {
            self.call("add_partitions", [partitions_of(table, page)], &[Invalid, Exists, Meta])
                .map(drop)
        })
    }

    pub fn alter_partitions(&self, table: &TableKey, new: &[&Record]) -> Result<()> {
        new.chunks(PAGE).try_for_each(|page| {
            let arguments = [(&table.0).into(), (&table.1).into(), partitions_of(table, page)];
            self.call("alter_partitions", arguments, &[Invalid, Meta]).map(drop)
        })
    }

    pub fn drop_partitions(&self, (database, name): &TableKey, names: &[&String]) -> Result<()> {
        names.chunks(PAGE).try_for_each(|page| {
            let (names, if_exists) =
                (Record::of([page.iter().copied().collect()]), Value::Bool(true));
            let request =
                Record::of([database.into(), name.into(), names.into(), KEEP_DATA, if_exists]);
            self.call("drop_partitions_req", [request.into()], &[Missing, Meta]).map(drop)
        })
    }
}

/// Turns "no such object" into `None`.
pub fn if_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.code() == Code::UndefinedObject => Ok(None),
        result => result.map(Some),
    }
}

fn capabilities() -> Value {
    Record::of([Value::List(vec![INSERT_ONLY_TABLES])]).into()
}

/// The table may have been renamed since the partitions were read.
fn partitions_of((database, name): &TableKey, partitions: &[&Record]) -> Value {
    let owned = |&each: &&Record| {
        let mut each = each.clone();
        each.set(partition::DATABASE, database);
        each.set(partition::TABLE, name);
        each
    };
    partitions.iter().map(owned).collect()
}
