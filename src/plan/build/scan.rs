//! Scans of tables.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::utils::conjunction;
use datafusion::physical_expr::PhysicalExpr;
use itertools::Itertools;

use super::{Builder, Step, only, physical};
use crate::error::Result;
use crate::exec::{KeySet, Scan, ScanOutput, batch_of};
use crate::formats::{Condition, RowTest};
use crate::plan::engine::Environment;
use crate::plan::explain;
use crate::plan::listing::Listing;
use crate::plan::nodes::column;
use crate::plan::tree::{KeySetId, Names, TableScan, referenced};
use crate::types::storage_schema;

/// The sets that the joins of one process fill.
#[derive(Default)]
pub struct KeySets(HashMap<KeySetId, Arc<KeySet>>);

impl KeySets {
    pub fn get(&mut self, id: KeySetId) -> Arc<KeySet> {
        Arc::clone(self.0.entry(id).or_default())
    }
}

impl Builder<'_> {
    pub(super) fn scan(&mut self, table: &TableScan, needed: &Names) -> Result<Step> {
        let mut scan = scan_of(table, needed, self.environment, &mut self.key_sets)?;
        let Listing { table_name, description, .. } = &*table.listing;
        let mut text = format!("Scan {table_name}: {description}; {}", columns_read(&scan.schema));
        if !table.conditions.is_empty() {
            text += &format!(
                "; where {}",
                table.conditions.iter().map(explain::abridged).join(" AND ")
            );
        }
        if !table.key_sets.is_empty() {
            text += &format!(
                "; only {} that a join can match",
                table.key_sets.iter().map(|(name, _)| name).unique().join(" and ")
            );
        }
        for (name, test) in self.cutoffs.extract_if(|name, _| table.output(name).is_some()) {
            text += &format!("; only {name} that can be among the first");
            let columns = table.data_column(&name).into_iter().collect();
            scan.conditions.push(Condition { columns, test });
        }
        let is_partition_key = |output: &ScanOutput| matches!(output, ScanOutput::PartitionKey(_));
        if std::mem::take(&mut self.ignores_repeats)
            && scan.conditions.is_empty()
            && scan.outputs.iter().all(is_partition_key)
        {
            scan.rows_per_split = Some(scan.rows_per_split.unwrap_or(1));
            text += "; one row of each split";
        }
        let exec = match table.by_bucket {
            true => scan.plan_in_groups(table.listing.splits_by_bucket()),
            false => scan.plan(self.threads.min(table.listing.threads)),
        };
        Ok(Step::source(exec, table.is_spread).saying(text))
    }
}

pub fn scan_of(
    table: &TableScan,
    needed: &Names,
    environment: &Environment,
    key_sets: &mut KeySets,
) -> Result<Scan> {
    let listing = &table.listing;
    let columns = table.columns.iter().filter(|(name, _)| needed.contains(name));
    let fields =
        columns.clone().map(|(name, output)| Field::new(name, table.storage_of(output), true));
    let (mut conditions, mut partition_key_sets) = (conditions(table)?, Vec::new());
    for (name, set) in &table.key_sets {
        match table.output(name) {
            Some(ScanOutput::Data(column)) => {
                conditions.push(Condition { columns: vec![*column], test: key_sets.get(*set) })
            }
            Some(ScanOutput::PartitionKey(key)) => {
                partition_key_sets.push((*key, key_sets.get(*set)))
            }
            _ => {}
        }
    }
    Ok(Scan {
        schema: Arc::new(Schema::new(fields.collect_vec())),
        outputs: columns.map(|(_, output)| output.clone()).collect(),
        columns: listing.columns.clone(),
        splits: listing.splits.clone(),
        filter: conjunction(table.conditions.iter().cloned())
            .map(|filter| over_table_columns(&filter, table))
            .transpose()?,
        conditions,
        partition_key_sets,
        rows_per_split: listing.rows_per_split,
        reported: Vec::new(),
        zone: environment.settings.time_zone(),
        settings: environment.settings.clone(),
        tracker: environment.tracker.clone(),
    })
}

/// Neighbours that read the same columns become one test, so that those are decoded once.
fn conditions(table: &TableScan) -> Result<Vec<Condition>> {
    let mut conditions = Vec::new();
    for (names, neighbours) in
        &table.conditions.iter().chunk_by(|&condition| only(referenced([condition])))
    {
        let columns = names.iter().filter_map(|name| table.data_column(name)).collect_vec();
        let fields = names
            .iter()
            .zip(&columns)
            .map(|(name, &column)| table.listing.columns[column].field().with_name(name));
        let schema = Arc::new(Schema::new(fields.collect_vec()));
        if let Some(all) = conjunction(neighbours.cloned()) {
            conditions.push(Condition {
                columns,
                test: Arc::new(ExpressionTest { expr: physical(&all, &schema)?, schema }),
            });
        }
    }
    Ok(conditions)
}

#[derive(Debug)]
struct ExpressionTest {
    expr: Arc<dyn PhysicalExpr>,
    schema: SchemaRef,
}

impl RowTest for ExpressionTest {
    fn evaluate(&self, arrays: Vec<ArrayRef>, rows: usize) -> Result<BooleanArray> {
        let passes =
            self.expr.evaluate(&batch_of(&self.schema, arrays, rows)?)?.into_array(rows)?;
        Ok(passes.as_boolean_opt().cloned().unwrap_or_else(|| BooleanArray::new_null(rows)))
    }
}

/// Readers know columns by the table's names and positions.
fn over_table_columns(condition: &Expr, table: &TableScan) -> Result<Arc<dyn PhysicalExpr>> {
    let renamed = condition.clone().transform_up(|part| {
        Ok(match part.try_as_col().and_then(|column| table.data_column(&column.name)) {
            Some(index) => Transformed::yes(column(&table.listing.columns[index].name)),
            None => Transformed::no(part),
        })
    });
    super::Compiler::new(&storage_schema(&table.listing.columns))?
        .compile_as_written(&renamed?.data)
}

pub(super) fn columns_read(schema: &Schema) -> String {
    match schema.fields().is_empty() {
        true => "no columns".to_owned(),
        false => format!("columns {}", schema.fields().iter().map(|field| field.name()).join(", ")),
    }
}
