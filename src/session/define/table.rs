//! CREATE TABLE in its three forms, DROP, TRUNCATE and ANALYZE.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use sqlparser::tokenizer::Span;

use super::column::{bucketing, check_columns, skew};
use super::{Define, check_name, find_column, find_table, look_up, matching_partitions};
use crate::bind::{self, BoundQuery};
use crate::error::Result;
use crate::formats::Storage;
use crate::plan::Audience;
use crate::session::load::scan_directory;
use crate::session::rows::Rows;
use crate::session::write::{Destination, TableDestination, Write, row_count};
use crate::sql::command::{CreateTable, PartitionSpec};
use crate::sql::{Ident, Name};
use crate::storage::Location;
use crate::types::Column;
use crate::warehouse::{
    Claim, Database, Disposal, Properties, STATISTICS, Search, Table, TableKind,
};
use crate::{bail, error};

impl Define<'_, '_> {
    /// A managed text table with no columns.
    pub fn blank_table(&self, database: &Database, name: &Name) -> Result<Table> {
        check_name("table", &name.name).map_err(|error| error.at(name.span))?;
        Ok(Table {
            id: 0,
            database: database.name.clone(),
            name: name.name.clone(),
            kind: TableKind::Managed,
            temporary: false,
            columns: Vec::new(),
            partition_keys: Vec::new(),
            storage: Storage::default(),
            properties: Properties::new(),
            bucketing: None,
            skew: None,
            comments: BTreeMap::new(),
            constraints: Vec::new(),
            location: Location::default(),
            owner: self.run.user.name.clone(),
            created: self.run.now.timestamp(),
        })
    }

    pub fn create_table(&mut self, create: &CreateTable) -> Result<String> {
        let database = self.database_for(&create.name)?;
        if !create.temporary {
            self.run.check_write_in(&database.name)?;
        }
        let existing = match create.temporary {
            true => self
                .editor
                .table(&database.name, &create.name.name)?
                .filter(|table| table.temporary),
            false => self.editor.permanent_table(&database.name, &create.name.name)?,
        };
        if existing.is_some() {
            self.refuse_duplicate(&create.name, create.if_not_exists)?;
            return Ok("CREATE TABLE".to_owned());
        }

        let query =
            create.query.as_ref().map(|query| bind::query(&self.environment, query)).transpose()?;
        self.run.check_strictly(query.iter().map(|query| &query.plan), &create.query)?;
        let mut table = self.blank_table(&database, &create.name)?;
        table.temporary = create.temporary;
        self.describe_storage(&mut table, create)?;
        self.fetch_avro_schema(&mut table)?;
        self.describe_columns(&mut table, create, query.as_ref())?;
        table.location = match &create.location {
            Some(written) => self.run.location(&self.editor, written)?,
            None if create.temporary => Location::default(),
            None => self.run.default_location(&self.editor, &database, &table.name)?,
        };
        if create.location.is_none() && !create.temporary && table.kind == TableKind::Managed {
            self.refuse_owned(&table.location)?;
        }
        let table = self.editor.create_table(table)?;
        if table.kind == TableKind::Managed {
            self.run.check_write(&table)?;
        }
        match query {
            Some(query) => self.fill(table, query).map(|count| format!("SELECT {count}")),
            None => Ok("CREATE TABLE".to_owned()),
        }
    }

    /// A renamed table may have kept its directory, where a new table of the old name would overwrite it.
    fn refuse_owned(&self, directory: &Location) -> Result<()> {
        if directory.check_scheme().is_err() || directory.status()?.is_none() {
            return Ok(());
        }
        let owns = |claim: &&Claim| {
            claim.table.kind == TableKind::Managed
                && !claim.is_alias
                && claim.location.starts_with(directory)
        };
        match self.editor.claims(directory, Search::UnlessEmpty)?.iter().find(owns) {
            Some(Claim { table, .. }) => Err(error!(
                DuplicateFile,
                "the new table would lie in {directory}, which holds the data of table {}",
                table.qualified_name()
            )
            .hint("Give it a LOCATION.")),
            None => Ok(()),
        }
    }

    pub fn refuse_duplicate(&mut self, name: &Name, if_not_exists: bool) -> Result<()> {
        let message = format!("table {name} already exists");
        if if_not_exists {
            self.run.notice(message)
        } else {
            Err(error!(DuplicateTable, "{message}").at(name.span))
        }
    }

    /// Fills in the format and the properties, and what LIKE copies.
    fn describe_storage(&self, table: &mut Table, create: &CreateTable) -> Result<()> {
        let like = create
            .like
            .as_ref()
            .map(|name| find_table(self.run, &self.editor, name))
            .transpose()?;
        table.storage = self.default_storage(create.external)?;
        if let Some(like) = like {
            (table.columns, table.partition_keys) =
                (like.columns.clone(), like.partition_keys.clone());
            table.comments = like.comments.clone();
            if like.view().is_none() {
                (table.storage, table.bucketing, table.skew) =
                    (like.storage.clone(), like.bucketing.clone(), like.skew.clone());
                // Hive copies only the properties that the SerDe reads.
                let is_for_serde = |name: &str| {
                    ["avro.", "orc.", "parquet.", "serialization.", "bucketing_version"]
                        .iter()
                        .any(|prefix| name.starts_with(prefix))
                };
                table.properties = like
                    .properties
                    .iter()
                    .filter(|(name, _)| is_for_serde(name))
                    .map(|(name, value)| (name.clone(), value.clone()))
                    .collect();
            }
        }
        if create.row_format.is_some() || create.file_format.is_some() {
            table.storage = bind::storage(
                create.row_format.as_ref(),
                create.file_format.as_ref(),
                table.storage.clone(),
            )?;
        }
        table.properties.extend(create.properties.clone());
        if create.external || table.flag("EXTERNAL") {
            table.kind = TableKind::External;
            table.properties.insert("EXTERNAL".to_owned(), "TRUE".to_owned());
        }
        Ok(())
    }

    /// Copies the file that `avro.schema.url` names into the catalog, so that no query reads a path
    /// that its user could not name.
    pub fn fetch_avro_schema(&mut self, table: &mut Table) -> Result<()> {
        let urls = [&mut table.properties, &mut table.storage.properties]
            .map(|properties| properties.remove("avro.schema.url"));
        let Some(url) = urls.into_iter().flatten().find(|url| url != "none") else { return Ok(()) };
        let path = self.run.readable(&self.editor, self.run.named(&self.editor, &url)?)?;
        table.properties.insert(
            "avro.schema.literal".to_owned(),
            String::from_utf8_lossy(&path.read()?).into_owned(),
        );
        self.run.notice(format!("the schema in {url} is copied to avro.schema.literal; if the file changes, set avro.schema.url again"))
    }

    fn default_storage(&self, external: bool) -> Result<Storage> {
        let settings = &self.run.state.settings;
        let managed = settings
            .get("hive.default.fileformat.managed")
            .filter(|name| !external && !name.eq_ignore_ascii_case("none"));
        let name = managed.or(settings.get("hive.default.fileformat")).unwrap_or("textfile");
        Storage::stored_as(name).ok_or_else(|| {
            error!(InvalidParameterValue, "hive.default.fileformat names no format: {name}")
        })
    }

    fn describe_columns(
        &mut self,
        table: &mut Table,
        create: &CreateTable,
        query: Option<&BoundQuery>,
    ) -> Result<()> {
        let declared = &create.columns.columns;
        if create.like.is_some() && (query.is_some() || !create.partition_keys.is_empty()) {
            bail!(
                InvalidTableDefinition,
                "CREATE TABLE LIKE takes its columns and partition keys from the other table"
            );
        }
        if let Some(query) = query {
            if !declared.is_empty() || !create.partition_keys.is_empty() {
                return Err(error!(InvalidTableDefinition, "CREATE TABLE AS takes its columns from the query")
                    .hint("To partition the table, list columns of the query without types: PARTITIONED BY (day)."));
            }
            table.columns = query
                .columns
                .iter()
                .map(|column| Column::new(column.name.to_lowercase(), column.ty.clone()))
                .collect();
        }
        table.columns.extend(super::column::declare(declared, &mut table.comments));
        table
            .partition_keys
            .extend(super::column::declare(&create.partition_keys, &mut table.comments));
        for name in &create.partition_names {
            let key = table.columns.remove(find_column(&table.columns, name)?);
            table.partition_keys.push(key);
        }
        table.adopt_declared_columns()?;
        check_columns(table)?;
        if let Some(buckets) = &create.buckets {
            table.bucketing = Some(bucketing(table, buckets)?);
        }
        if let Some(written) = &create.skew {
            table.skew = Some(skew(table, written)?);
        }
        create
            .columns
            .constraints
            .iter()
            .try_for_each(|constraint| self.add_constraint(table, constraint))
    }

    fn fill(&mut self, table: Arc<Table>, query: BoundQuery) -> Result<u64> {
        self.run.check_write(&table)?;
        if !self.editor.files_under(&table.location)?.is_empty() {
            bail!(
                DuplicateFile,
                "CREATE TABLE AS needs an empty directory, and {} has files",
                table.location
            );
        }
        // The partition keys may stand anywhere among the query's columns.
        let name = |column: &Column| Ident {
            name: column.name.to_lowercase(),
            written: column.name.clone(),
            quote: None,
            span: Span::empty(),
        };
        let names = query.columns.iter().filter(|_| table.is_partitioned()).map(name).collect_vec();
        let plan = bind::conform(&self.environment, &query, &table, &names)?;
        let write = Write {
            destination: Destination::Table(TableDestination::whole(table)),
            overwrite: true,
            plan,
        };
        self.run.write(&mut self.editor, vec![write]).map(|files| row_count(&files))
    }

    pub fn drop_named(
        &mut self,
        name: &Name,
        is_view: bool,
        if_exists: bool,
        purge: bool,
    ) -> Result<()> {
        if look_up(self.run, &self.editor, name)?.is_none()
            && (if_exists || self.run.ignores_missing())
        {
            return self.run.notice(format!(
                "{} {name} does not exist",
                if is_view { "view" } else { "table" }
            ));
        }
        let table = find_table(self.run, &self.editor, name)?;
        if !(table.temporary && table.kind == TableKind::External) {
            self.run.check_write(&table)?;
        }
        if table.view().is_some() != is_view {
            let (kind, statement) =
                if is_view { ("table", "DROP TABLE") } else { ("view", "DROP VIEW") };
            let message = format!("{name} is a {kind}, which only {statement} drops");
            // Hive's IF EXISTS passes over an object of the other kind.
            return if if_exists {
                self.run.warn(message)
            } else {
                Err(error!(WrongObjectType, "{message}").at(name.span))
            };
        }
        self.drop_table(&table, if purge { Disposal::Purge } else { Disposal::Trash })
    }

    pub fn drop_table(&mut self, table: &Table, disposal: Disposal) -> Result<()> {
        let sharers = self.editor.drop_table(table, disposal)?;
        self.report_kept_files(table, &sharers)
    }

    pub fn report_kept_files(&mut self, table: &Table, sharers: &BTreeSet<String>) -> Result<()> {
        if sharers.is_empty() {
            return Ok(());
        }
        self.run.warn(format!(
            "files of {} are kept, because {} reads them",
            table.qualified_name(),
            sharers.iter().join(" and ")
        ))
    }

    pub fn truncate(&mut self, name: &Name, spec: &PartitionSpec) -> Result<()> {
        let table = self.writable_table(name)?;
        if table.kind == TableKind::External {
            bail!(
                WrongObjectType,
                "{name} is an external table, whose files TRUNCATE does not remove"
            );
        }
        self.editor.rely_on(&table);
        for partition in self.existing_partitions(&table, spec)? {
            self.editor.note_write(&table, &partition.values);
            self.editor.clear_partition(&table, &partition)?;
        }
        Ok(())
    }

    pub fn analyze(
        &mut self,
        name: &Name,
        spec: &PartitionSpec,
        columns: &[Ident],
        no_scan: bool,
    ) -> Result<()> {
        let table = self.writable_table(name)?;
        let all: Vec<Column> = table.all_columns().cloned().collect();
        columns.iter().try_for_each(|column| find_column(&all, column).map(drop))?;
        let partitions = matching_partitions(&self.environment, &table, spec)?;
        let files = self.editor.files(&table, &partitions)?.concat();
        let mut figures = vec![
            self.run.now.timestamp().cast_unsigned(),
            files.len() as u64,
            files.iter().map(|file| file.size).sum(),
        ];
        if !no_scan {
            let mut count = 0;
            for partition in &partitions {
                let mut layout = crate::warehouse::Layout::clone(partition);
                layout.columns.truncate(1);
                let plan = scan_directory(
                    &self.environment.snapshot,
                    &table,
                    partition.location.clone(),
                    layout,
                )?;
                let mut rows = Rows::of_job(
                    Vec::new(),
                    self.run.plan(plan)?.for_audience(Audience::Nobody),
                    Arc::clone(&self.environment.snapshot),
                );
                count += self.run.drain(&mut rows, None, |_, _| Ok(()))?;
            }
            self.run.row_count = Some(count);
            figures.push(count);
        }
        let statistics = || {
            STATISTICS
                .iter()
                .zip(&figures)
                .map(|(name, figure)| ((*name).to_owned(), figure.to_string()))
        };
        if spec.iter().all(|(_, value)| value.is_none()) {
            let mut properties = table.properties.clone();
            properties.retain(|name, _| !STATISTICS.contains(&name.as_str()));
            properties.extend(statistics());
            self.editor.alter_table(&table, Table { properties, ..Table::clone(&table) })?;
        }
        let summary =
            statistics().skip(1).map(|(name, figure)| format!("{name}={figure}")).join(", ");
        self.run.notice(format!("{} stats: [{summary}]", table.qualified_name()))
    }
}
