//! INSERT: its targets, and the rows made to fit them.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;

use super::relation::Relation;
use super::relation::SharedRelation;
use super::scope::Frame;
use super::{Binder, BoundQuery, Environment, literal, storage};
use crate::error::{Code, Error, Result};
use crate::formats::Storage;
use crate::functions::require;

use crate::settings::Quoting;
use crate::sql::ast::{self, Body, Destination, Ident, Insert, InsertBranch, Name, Query};
use crate::sql::{Parser, parse_with};
use crate::types::{Column, Printer, Type, Typed, is_castable};
use crate::warehouse::{ConstraintKind, DEFAULT_PARTITION, Table};
use crate::{bail, error, functions};

pub struct BoundInserts {
    pub branches: Vec<BoundInsert>,
    pub parameter_types: Vec<Type>,
}

pub struct BoundInsert {
    pub target: Target,
    pub overwrite: bool,
    /// For a table: its data columns, then its dynamic partition keys, in its types.
    pub plan: LogicalPlan,
    pub columns: Vec<Column>,
}

pub enum Target {
    Table {
        table: Arc<Table>,
        /// For each key: None if it is dynamic, and `Some(None)` for the default partition.
        partition: Vec<Option<Option<String>>>,
        if_not_exists: bool,
    },
    Directory {
        local: bool,
        path: String,
        storage: Storage,
    },
}

pub fn insert(environment: &Environment, insert: &Insert) -> Result<BoundInserts> {
    Binder::run(environment, |binder| {
        let branches = binder.with(&insert.with, |binder| binder.branches(insert))?;
        Ok(BoundInserts { branches, parameter_types: binder.parameter_types() })
    })
}

/// Makes rows that hold the `named` columns of `table`, or else all of them, fit to be written
/// to it: its data columns and partition keys, with defaults filled in and constraints checked.
pub fn conform(
    environment: &Environment,
    rows: &BoundQuery,
    table: &Table,
    named: &[Ident],
) -> Result<LogicalPlan> {
    Binder::run(environment, |binder| {
        let ids = rows.plan.schema().fields().iter().map(|field| field.name());
        let values = ids
            .zip(&rows.columns)
            .map(|(id, column)| Column::new(id, column.ty.clone()).reference());
        let columns = table.all_columns().cloned().collect_vec();
        let values =
            binder.complete(table, &columns, &supplied(&columns, named)?, values.collect())?;
        Ok(binder.checked(table, rows.plan.clone(), values, Vec::new())?.plan)
    })
}

/// The text of a partition key's value in a PARTITION clause. None is the default partition.
pub fn partition_value(
    environment: &Environment,
    value: &ast::Expr,
    key: &Column,
) -> Result<Option<String>> {
    Binder::run(environment, |binder| binder.partition_value(value, key))
}

/// The columns that a statement gives values for.
pub(super) fn supplied(columns: &[Column], named: &[Ident]) -> Result<Vec<Column>> {
    if let Some(name) = named.iter().duplicates_by(|name| &name.name).next() {
        return Err(error!(DuplicateColumn, "column {} is named twice", name.name).at(name.span));
    }
    let find = |name: &Ident| {
        columns.iter().find(|column| column.name == name.name).cloned().ok_or_else(|| {
            let error =
                error!(UndefinedColumn, "there is no column {} to write", name.name).at(name.span);
            error.suggest(&name.name, columns.iter().map(|column| &column.name))
        })
    };
    if named.is_empty() { Ok(columns.to_vec()) } else { named.iter().map(find).collect() }
}

fn check_count(table: &Table, wanted: &[Column], given: usize) -> Result<()> {
    if wanted.len() == given {
        return Ok(());
    }
    let (name, count) = (table.qualified_name(), wanted.len());
    Err(error!(SyntaxError, "table {name} takes {count} columns here, but {given} are given")
        .hint(format!("It takes {}.", wanted.iter().map(|column| &column.name).join(", "))))
}

fn check_fit(column: &Column, ty: &Type) -> Result<()> {
    if !is_castable(ty, &column.ty) {
        bail!(DatatypeMismatch, "column {} is {}, and cannot take {ty}", column.name, column.ty);
    }
    Ok(())
}

impl Binder<'_> {
    fn branches(&mut self, insert: &Insert) -> Result<Vec<BoundInsert>> {
        let source = insert.from.as_ref().map(|from| self.source(from, &[])).transpose()?;
        let Some(source) = source.clone().filter(|_| insert.branches.len() > 1) else {
            self.leading = source;
            return insert.branches.iter().map(|branch| self.branch(branch)).collect();
        };
        let shared = SharedRelation::new(source)?;
        let branch = |branch| {
            self.leading = Some(self.reference(&shared)?);
            self.branch(branch)
        };
        insert.branches.iter().map(branch).collect()
    }

    fn branch(
        &mut self,
        InsertBranch { destination, overwrite, query }: &InsertBranch,
    ) -> Result<BoundInsert> {
        let (target, rows) = match destination {
            Destination::Directory { local, path, row_format, file_format } => {
                let storage =
                    storage(row_format.as_ref(), file_format.as_ref(), Storage::default())?;
                let rows = self.query(query)?;
                let rows = self.published(rows, false)?;
                (
                    Target::Directory { local: *local, path: path.clone(), storage },
                    self.with_distinct_ids(rows)?,
                )
            }
            Destination::Table { name, partition, if_not_exists, columns } => {
                let table = self.writable_table(name)?;
                let partition =
                    self.partition(&table, partition).map_err(|error| error.at(name.span))?;
                let rows = self
                    .rows_for(&table, &partition, columns, query)
                    .map_err(|error| error.at(name.span))?;
                (Target::Table { table, partition, if_not_exists: *if_not_exists }, rows)
            }
        };
        Ok(BoundInsert {
            target,
            overwrite: *overwrite,
            columns: rows.named_columns(),
            plan: rows.plan,
        })
    }

    pub fn writable_table(&self, name: &Name) -> Result<Arc<Table>> {
        let table = self.table(name)?;
        match table.view() {
            Some(_) => {
                Err(error!(WrongObjectType, "{name} is a view, and cannot be written to")
                    .at(name.span))
            }
            None => Ok(table),
        }
    }

    fn partition(
        &mut self,
        table: &Table,
        given: &[(Ident, Option<ast::Expr>)],
    ) -> Result<Vec<Option<Option<String>>>> {
        let is_key = |name: &Ident| table.partition_keys.iter().any(|key| key.name == name.name);
        if let Some((name, _)) = given.iter().find(|(name, _)| !is_key(name)) {
            let error =
                error!(UndefinedColumn, "{} is not a partition key of {}", name.name, table.name);
            return Err(Error::suggest(
                error.at(name.span),
                &name.name,
                table.partition_keys.iter().map(|key| &key.name),
            ));
        }
        supplied(&table.partition_keys, &given.iter().map(|(name, _)| name.clone()).collect_vec())?;
        let value = |key: &Column| {
            let value = given
                .iter()
                .find(|(name, _)| name.name == key.name)
                .and_then(|(_, value)| value.as_ref());
            value.map(|value| self.partition_value(value, key)).transpose()
        };
        let values: Vec<_> = table.partition_keys.iter().map(value).try_collect()?;
        let settings = self.settings();
        if values.contains(&None) && !settings.flag("hive.exec.dynamic.partition", true) {
            bail!(
                ObjectNotInPrerequisiteState,
                "a partition key has no value, and hive.exec.dynamic.partition is false"
            );
        }
        let is_strict = settings
            .get("hive.exec.dynamic.partition.mode")
            .is_some_and(|mode| mode.eq_ignore_ascii_case("strict"));
        if is_strict && table.is_partitioned() && values.iter().all(Option::is_none) {
            bail!(
                ObjectNotInPrerequisiteState,
                "no partition key has a value, and hive.exec.dynamic.partition.mode is strict"
            );
        }
        Ok(values)
    }

    fn partition_value(&mut self, value: &ast::Expr, key: &Column) -> Result<Option<String>> {
        let written = self.in_frame(Frame::default(), |binder| binder.expr_like(value, &key.ty))?;
        let Some(constant) = functions::constant(&written)? else {
            return Err(error!(
                InvalidColumnReference,
                "the value of {} must be a constant", key.name
            )
            .at(value.span));
        };
        if constant.is_null() || matches!(constant.try_as_str(), Some(Some("" | DEFAULT_PARTITION)))
        {
            return Ok(None);
        }
        let checks = self.settings().flag("hive.typecheck.on.insert", true);
        let typed = if checks {
            self.parsed(written, &key.ty).map_err(|error| error.at(value.span))?
        } else {
            written
        };
        let array = functions::constant(&typed)?.unwrap_or(constant).to_array()?;
        let mut text = Vec::new();
        Printer::new(&array, &typed.ty, self.context().zone).write(0, &mut text);
        Ok(Some(String::from_utf8_lossy(&text).into_owned()))
    }

    fn rows_for(
        &mut self,
        table: &Table,
        partition: &[Option<Option<String>>],
        named: &[Ident],
        query: &Query,
    ) -> Result<Relation> {
        let (mut columns, mut fixed) = (table.columns.clone(), Vec::new());
        for (key, value) in table.partition_keys.iter().zip(partition) {
            match value {
                None => columns.push(key.clone()),
                Some(None) => fixed.push((key.name.clone(), literal::null(&key.ty)?)),
                Some(Some(text)) => {
                    fixed.push((key.name.clone(), self.convert(literal::string(text), &key.ty)?))
                }
            }
        }
        let supplied = supplied(&columns, named)?;
        let is_bare = query.with.is_empty()
            && query.order_by.is_empty()
            && query.limit.is_none()
            && query.offset.is_none()
            && query.distribute_by.is_empty()
            && query.sort_by.is_empty();
        let rows = match &query.body {
            Body::Values(rows) if is_bare => {
                let rows = rows
                    .iter()
                    .map(|row| self.row(|binder| binder.values_for(table, &supplied, row)))
                    .try_collect()?;
                self.rows(rows, &supplied)?
            }
            _ => self.query(query)?,
        };
        let values = self.complete(table, &columns, &supplied, rows.values())?;
        self.checked(table, rows.plan, values, fixed)
    }

    /// One row of VALUES. An empty row is DEFAULT VALUES.
    pub fn values_for(
        &mut self,
        table: &Table,
        columns: &[Column],
        row: &[ast::Expr],
    ) -> Result<Vec<Typed>> {
        let Some(first) = row.first() else {
            return columns.iter().map(|column| self.default_of(table, column)).collect();
        };
        check_count(table, columns, row.len()).map_err(|error| error.at(first.span))?;
        columns
            .iter()
            .zip(row)
            .map(|(column, value)| self.value_for(table, column, value))
            .collect()
    }

    pub fn value_for(
        &mut self,
        table: &Table,
        column: &Column,
        value: &ast::Expr,
    ) -> Result<Typed> {
        if value.is_word("default") {
            return self.default_of(table, column);
        }
        let bound = self.expr_like(value, &column.ty)?;
        check_fit(column, &bound.ty).map_err(|error| error.at(value.span))?;
        Ok(bound)
    }

    fn default_of(&mut self, table: &Table, column: &Column) -> Result<Typed> {
        match table.default_of(&column.name) {
            Some(text) => self.stored_expression(text, Vec::new()),
            None => literal::null(&column.ty),
        }
    }

    fn stored_expression(&mut self, text: &str, columns: Vec<(String, Typed)>) -> Result<Typed> {
        let bound = parse_with(text, Quoting::Hive, Parser::expr)
            .and_then(|expr| self.scalar_in(Frame::with_arguments(columns), &expr));
        bound.map_err(|error| error.within(text).relocate(None))
    }

    /// A value of the right type for each of `columns`, given `values` for those `supplied`.
    pub fn complete(
        &mut self,
        table: &Table,
        columns: &[Column],
        supplied: &[Column],
        values: Vec<Typed>,
    ) -> Result<Vec<(String, Typed)>> {
        check_count(table, supplied, values.len())?;
        let mut given: foldhash::HashMap<_, _> =
            supplied.iter().map(|column| &column.name).zip(values).collect();
        let value = |column: &Column| {
            let value =
                given.remove(&column.name).map_or_else(|| self.default_of(table, column), Ok)?;
            check_fit(column, &value.ty)?;
            Ok((column.name.clone(), self.convert(value, &column.ty)?))
        };
        columns.iter().map(value).collect()
    }

    /// Projects `values`, failing on a row that breaks a constraint. `fixed` holds the static
    /// partition keys, which a CHECK may read.
    pub fn checked(
        &mut self,
        table: &Table,
        input: LogicalPlan,
        values: Vec<(String, Typed)>,
        fixed: Vec<(String, Typed)>,
    ) -> Result<Relation> {
        let rows = self.projection(input, values)?;
        let unchecked = rows
            .fields
            .iter()
            .map(|field| (field.name.clone(), field.column.reference()))
            .collect_vec();
        let readable = [unchecked.clone(), fixed].concat();
        let mut values = unchecked.clone();
        let name = table.qualified_name();
        for constraint in table.constraints.iter().filter(|constraint| constraint.enforced) {
            let mut guard = |condition, code, message| {
                values[0].1 = require(condition, values[0].1.clone(), code, message)
            };
            match &constraint.kind {
                ConstraintKind::NotNull => {
                    for (column, value) in
                        readable.iter().filter(|(column, _)| constraint.columns.contains(column))
                    {
                        let message = format!(
                            "column {column} of {name} is NOT NULL, and a row has NULL there"
                        );
                        guard(value.expr.clone().is_not_null(), Code::NotNullViolation, message);
                    }
                }
                ConstraintKind::Check(text) => {
                    let holds = self.stored_expression(text, readable.clone())?;
                    let message = format!(
                        "a row breaks the constraint {} of {name}: CHECK ({text})",
                        constraint.name
                    );
                    guard(self.convert(holds, &Type::Boolean)?.expr, Code::CheckViolation, message);
                }
                _ => {}
            }
        }
        if values == unchecked { Ok(rows) } else { self.projection(rows.plan, values) }
    }
}
