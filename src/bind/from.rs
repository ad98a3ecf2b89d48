//! FROM: tables, views, system tables and TABLESAMPLE.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use itertools::Itertools;

use super::relation::{Field, Relation, Visibility, filter, limit};
use super::scope::Frame;
use super::{Binder, literal};
use crate::error::Result;
use crate::plan::{self, ScanColumn};
use crate::sql::ast::{self, Name, Sample, Source};
use crate::sql::{Parser, parse_with};
use crate::types::{Column, HashVersion, Type};
use crate::warehouse::{Table, View};
use crate::{bail, error, functions};

pub(super) const VIRTUAL_COLUMNS: [(&str, Type, ScanColumn); 2] = [
    ("input__file__name", Type::String, ScanColumn::FileName),
    ("block__offset__inside__file", Type::BigInt, ScanColumn::BlockOffset),
];

impl Binder<'_> {
    /// `broadcast` holds the tables that a MAPJOIN hint names.
    #[recursive::recursive]
    pub fn source(&mut self, source: &Source, broadcast: &[String]) -> Result<Relation> {
        let (mut relation, name) = match source {
            Source::Table { name, properties, sample } => {
                let table = self.named(name, properties, sample.as_ref());
                (table.map_err(|error| error.at(name.span))?, &name.name)
            }
            Source::Aliased(inner, alias) if !matches!(**inner, Source::Function { .. }) => {
                (self.source(inner, &[])?.aliased(alias)?, &alias.name.name)
            }
            Source::Aliased(..) | Source::Function { .. } => {
                return self.lateral(Relation::one_row(), source, false, None);
            }
            Source::Subquery { query, .. } => return self.query(query),
            Source::Join(join) => return self.join(join, broadcast),
            Source::LateralView { input, outer, call, alias } => {
                let input = self.source(input, broadcast)?;
                return self.lateral_view(input, call, *outer, alias);
            }
            Source::Leading => {
                return self.leading.take().ok_or_else(|| {
                    error!(SyntaxError, "a branch of a FROM-first INSERT is one SELECT")
                });
            }
        };
        if broadcast.contains(name) {
            relation.plan = plan::broadcast(relation.plan);
        }
        Ok(relation)
    }

    fn named(
        &mut self,
        name: &Name,
        properties: &BTreeMap<String, String>,
        sample: Option<&Sample>,
    ) -> Result<Relation> {
        let relation = if let Some(relation) = self.common_table(name)? {
            relation
        } else if let Some(relation) = self.system_table(name)? {
            relation
        } else {
            let mut table = self.table(name)?;
            if name.database.is_none() {
                self.bare_tables.insert(name.span.start, table.database.clone());
            }
            let Some(view) = table.view() else {
                if !properties.is_empty() {
                    let table = Arc::make_mut(&mut table);
                    table.properties.extend(properties.clone());
                    table.storage.properties.extend(properties.clone());
                }
                return self.sampled(&table, sample);
            };
            let context = format!("view {}", table.qualified_name());
            self.view(&table, view).map_err(|error| error.within(context).relocate(None))?
        };
        match sample {
            None if properties.is_empty() => Ok(relation),
            Some(Sample::Rows(rows)) => Ok(Relation {
                plan: limit(relation.plan, None, i64::try_from(*rows).ok()),
                ..relation
            }),
            _ => bail!(
                FeatureNotSupported,
                "{name} is not a stored table, so it takes no properties and can be sampled only by ROWS"
            ),
        }
    }

    /// The table or view that `name` means.
    pub fn table(&self, name: &Name) -> Result<Arc<Table>> {
        let environment = self.environment;
        let databases = match &name.database {
            Some(database) => vec![database],
            None => std::iter::once(&self.database).chain(&environment.search_path).collect(),
        };
        let permitted = environment.host.check_read(databases[0]);
        for database in &databases {
            if environment.host.check_read(database).is_ok()
                && let Some(table) = environment.snapshot.table(database, &name.name)?
            {
                return Ok(table);
            }
        }
        permitted.map_err(|error| error.at(name.span))?;
        let error = error!(UndefinedTable, "table {name} does not exist").at(name.span);
        let mut known = self.common_table_names().collect_vec();
        known.extend(environment.snapshot.table_names(databases[0])?);
        for other in environment.snapshot.databases()? {
            if environment.host.check_read(&other.name).is_ok()
                && environment
                    .snapshot
                    .table(&other.name, &name.name)
                    .is_ok_and(|found| found.is_some())
            {
                known.push(format!("{}.{}", other.name, name.name));
            }
        }
        Err(error.suggest(&name.name, known))
    }

    pub fn table_field(&mut self, database: Option<&str>, table: &str, column: &Column) -> Field {
        let field = Field::new(&column.name, self.new_column(&column.name, column.ty.clone()));
        Field { database: database.map(str::to_owned), table: Some(table.to_owned()), ..field }
    }

    pub fn scan(&mut self, table: &Arc<Table>, sample: Option<plan::Sample>) -> Result<Relation> {
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        let stored = table
            .all_columns()
            .enumerate()
            .map(|(at, column)| (column.clone(), ScanColumn::Table(at)));
        let wants_virtual = self.virtual_columns;
        let virtuals = VIRTUAL_COLUMNS
            .into_iter()
            .filter(|_| wants_virtual)
            .map(|(name, ty, read)| (Column::new(name, ty), read));
        for (column, read) in stored.chain(virtuals) {
            let visibility = if matches!(read, ScanColumn::Table(_)) {
                Visibility::Plain
            } else {
                Visibility::Virtual
            };
            let field = self.table_field(Some(&table.database), &table.name, &column);
            columns.push((field.column.name.clone(), read));
            fields.push(Field { visibility, ..field });
        }
        Ok(Relation {
            plan: plan::scan(&self.environment.snapshot, table, columns, sample)?,
            fields,
        })
    }

    fn sampled(&mut self, table: &Arc<Table>, sample: Option<&Sample>) -> Result<Relation> {
        match sample {
            None => self.scan(table, None),
            Some(Sample::Rows(rows)) => self.scan(table, Some(plan::Sample::Rows(*rows))),
            Some(Sample::Percent(percent)) => {
                self.scan(table, Some(plan::Sample::Percent(*percent)))
            }
            Some(Sample::Bytes(bytes)) => self.scan(table, Some(plan::Sample::Bytes(*bytes))),
            Some(Sample::Bucket { number, out_of, on }) => {
                self.bucket(table, number - 1, *out_of, on)
            }
        }
    }

    fn bucket(
        &mut self,
        table: &Arc<Table>,
        bucket: u32,
        count: u32,
        on: &[ast::Expr],
    ) -> Result<Relation> {
        let Relation { plan, fields } = self.scan(table, None)?;
        let version = match (&table.bucketing, table.properties.get("bucketing_version")) {
            (Some(bucketing), _) => bucketing.version,
            (None, Some(version)) if version == "1" => HashVersion::V1,
            (None, _) => HashVersion::V2,
        };
        self.in_frame(Frame::over(fields.clone()), |binder| {
            let keys = match (&table.bucketing, on) {
                (Some(bucketing), []) => {
                    bucketing.columns.iter().map(|&at| fields[at].column.reference()).collect()
                }
                (None, []) => bail!(
                    WrongObjectType,
                    "table {} has no buckets, so TABLESAMPLE needs ON",
                    table.name
                ),
                _ => binder.exprs(on)?,
            };
            let sides =
                vec![functions::bucket(keys, version, count), literal::int(bucket.cast_signed())];
            let is_chosen = binder.function("=", sides)?.expr;
            Ok(Relation { plan: filter(binder.run_steps(plan)?, vec![is_chosen])?, fields })
        })
    }

    fn view(&mut self, table: &Table, view: &View) -> Result<Relation> {
        let query = parse_with(&view.text, view.quoting, Parser::query)?;
        let database = mem::replace(&mut self.database, view.database.clone());
        let common_tables = mem::take(&mut self.common_tables);
        let reads_catalog = mem::take(&mut self.reads_catalog);
        let bare_tables = mem::take(&mut self.bare_tables);
        let relation = self.expand(0, |binder| binder.query(&query));
        self.bare_tables = bare_tables;
        self.reads_catalog = reads_catalog;
        (self.database, self.common_tables) = (database, common_tables);
        let Relation { plan, fields: outputs } = relation?;

        // A `*` keeps the columns that it had when the view was made.
        let is_unchanged = outputs.len() == table.all_columns().count();
        let field = |(at, column): (usize, &Column)| {
            let by_name = || {
                outputs
                    .iter()
                    .filter(|output| output.name.eq_ignore_ascii_case(&column.name))
                    .exactly_one()
                    .ok()
            };
            let output =
                if is_unchanged { outputs.get(at) } else { by_name() }.ok_or_else(|| {
                    error!(
                        InvalidTableDefinition,
                        "its query no longer gives the column {}", column.name
                    )
                    .hint("Define it again with ALTER VIEW ... AS.")
                })?;
            let (database, table) = (Some(table.database.clone()), Some(table.name.clone()));
            Ok(Field { database, table, ..Field::new(&column.name, output.column.clone()) })
        };
        Ok(Relation {
            plan,
            fields: table.all_columns().enumerate().map(field).collect::<Result<_>>()?,
        })
    }
}
