//! Queries on the system catalogs: their tables, their types, and PostgreSQL's rules for them.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{EmptyRelation, LogicalPlan, lit};
use itertools::Itertools;

use super::relation::{Field, Relation, Visibility, extend, project, read};
use super::{Binder, literal};
use crate::error::Result;
use crate::pg_catalog::{self, Contents, SystemColumn};
use crate::plan;
use crate::sql::ast::Name;
use crate::types::{Column, SystemType, Type, Typed, storage_schema};

/// Functions that give back what they are given, so that a system type passes through them.
const TYPE_KEEPING: &[&str] = &[
    "when",
    "if",
    "coalesce",
    "array",
    "index",
    "struct",
    "unnest",
    "explode",
    "array_agg",
    "pg_typeof",
];
/// Functions that take a `regclass` for its name.
const NAME_TAKING: &[&str] = &["concat", "concat_ws", "format", "string_agg", "like", "rlike"];

impl Binder<'_> {
    /// A user's own table hides a system table, as it would in Hive.
    pub fn system_table(&mut self, name: &Name) -> Result<Option<Relation>> {
        let definition = pg_catalog::definition(name.database.as_deref(), &name.name);
        let Some(table) = definition.filter(|_| self.table(name).is_err()) else { return Ok(None) };
        self.reads_catalog = true;
        let field =
            |it: &SystemColumn| self.table_field(Some(table.schema), table.name, &it.column);
        let mut fields = table.columns.iter().map(field).collect_vec();
        let own_oid = Column::new("tableoid", Type::OID);
        let own_oid = self.table_field(Some(table.schema), table.name, &own_oid);
        let its_value = lit(table.oid).alias(&own_oid.column.name);
        fields.push(Field { visibility: Visibility::Virtual, ..own_oid });
        let ids = fields.iter().map(|field| field.column.clone()).collect_vec();
        let contents = self.environment.catalog.contents(table)?;
        let plan = match contents.rows {
            0 => LogicalPlan::EmptyRelation(EmptyRelation {
                produce_one_row: false,
                schema: Arc::new(DFSchema::try_from(storage_schema(&ids))?),
            }),
            _ => extend(self.system_rows(&contents, &table.columns, &ids)?, [its_value])?,
        };
        Ok(Some(Relation { plan, fields }))
    }

    /// A column that never varies is a literal, which costs nothing and can end a search early.
    fn system_rows(
        &self,
        contents: &Contents,
        columns: &[SystemColumn],
        ids: &[Column],
    ) -> Result<LogicalPlan> {
        let (mut stored, mut arrays, mut outputs) = (Vec::new(), Vec::new(), Vec::new());
        for (SystemColumn { column, fixed }, id) in columns.iter().zip(ids) {
            outputs.push(match (contents.column(&column.name), fixed) {
                (Some(array), _) => {
                    arrays.push(cast(array, &id.ty.storage())?);
                    stored.push(id.clone());
                    read(id)
                }
                (None, Some(text)) => {
                    self.postgres_cast(literal::string(text), &id.ty.plain())?.expr.alias(&id.name)
                }
                (None, None) => literal::null(&id.ty)?.expr.alias(&id.name),
            });
        }
        if stored.is_empty() {
            return project(Relation::one_row().plan, outputs);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(contents.rows));
        let rows = RecordBatch::try_new_with_options(storage_schema(&stored), arrays, &options)?;
        project(plan::rows(rows)?, outputs)
    }

    /// The arguments as `function` takes them: mostly in Hive's types alone.
    pub fn for_function(&self, function: &str, arguments: Vec<Typed>) -> Result<Vec<Typed>> {
        let adapt = |value: Typed| match function {
            _ if TYPE_KEEPING.contains(&function) => Ok(value),
            _ if NAME_TAKING.contains(&function) => Ok(self.by_name(value)?.plain()),
            _ => Ok(value.plain()),
        };
        self.with_intervals(function, arguments)?.into_iter().map(adapt).collect()
    }

    /// A `regclass` or one of its kin as its name. Any other value stays as it is.
    pub fn by_name(&self, value: Typed) -> Result<Typed> {
        match value.ty {
            Type::System(SystemType::Reference(referent)) => {
                self.environment.catalog.referent_name(value, referent)
            }
            _ => Ok(value),
        }
    }

    pub fn system_cast(&self, value: Typed, to: SystemType) -> Result<Typed> {
        match to {
            SystemType::Reference(referent) if value.ty.plain().is_text() => {
                self.environment.catalog.reference(value, referent)
            }
            _ => Ok(Typed::new(self.postgres_cast(value, &to.base())?.expr, Type::System(to))),
        }
    }

    /// In PostgreSQL a string literal takes the type of what it is compared with: `flag = 'f'`.
    pub fn with_typed_literals(&self, operands: Vec<Typed>) -> Result<Vec<Typed>> {
        let is_special = |ty: &&Type| {
            matches!(ty, Type::Boolean | Type::Array(_) | Type::System(SystemType::Reference(_)))
        };
        let Some(ty) = operands.iter().map(|operand| &operand.ty).find(is_special).cloned() else {
            return Ok(operands);
        };
        let typed =
            |value: Typed| match value.ty == Type::String && value.expr.as_literal().is_some() {
                true => self.postgres_cast(value, &ty),
                false => Ok(value),
            };
        operands.into_iter().map(typed).collect()
    }

    /// Makes a result fit to leave the binder. Only a client is told of system types.
    pub fn published(&mut self, relation: Relation, keeps_system_types: bool) -> Result<Relation> {
        if relation.fields.iter().all(|field| field.column.ty == field.column.ty.plain()) {
            return Ok(relation);
        }
        let value = |Field { name, column, .. }| {
            let value = self.by_name(column.reference())?;
            Ok((name, if keeps_system_types { value } else { value.plain() }))
        };
        let values = relation.fields.into_iter().map(value).collect::<Result<_>>()?;
        self.projection(relation.plan, values)
    }
}
