//! Scans of tables.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExpr;
use itertools::Itertools;

use super::{Builder, Step, physical};
use crate::error::Result;
use crate::exec::{Scan, ScanOutput};
use crate::plan::explain::{self, count};
use crate::plan::listing::Listing;
use crate::plan::nodes::column;
use crate::plan::tree::{Names, TableScan};
use crate::types::{Type, storage_schema};
use crate::warehouse::partition_name;

/// How many partitions EXPLAIN names.
const PARTITIONS_SHOWN: usize = 3;

impl Builder<'_> {
    pub(super) fn scan(&mut self, table: &TableScan, needed: &Names) -> Result<Step> {
        let scan = self.scan_of(table, needed)?;
        let text = format!("Scan {}; {}", describe(&table.listing), columns_read(&scan.schema));
        Ok(Step::source(scan.plan(self.threads.min(table.listing.threads))).saying(text))
    }

    pub(super) fn scan_of(&self, table: &TableScan, needed: &Names) -> Result<Scan> {
        let listing = &table.listing;
        let columns = table.columns.iter().filter(|(name, _)| needed.contains(name));
        let fields = columns
            .clone()
            .map(|(name, output)| Field::new(name, storage_of(output, listing), true));
        Ok(Scan {
            schema: Arc::new(Schema::new(fields.collect_vec())),
            outputs: columns.map(|(_, output)| output.clone()).collect(),
            columns: listing.columns.clone(),
            splits: listing.splits.clone(),
            filter: table.hint.as_ref().map(|hint| over_table_columns(hint, table)).transpose()?,
            rows_per_split: listing.rows_per_split,
            reported: Vec::new(),
            zone: self.environment.settings.time_zone(),
            settings: self.environment.settings.clone(),
            tracker: self.environment.tracker.clone(),
        })
    }
}

fn storage_of(output: &ScanOutput, listing: &Listing) -> DataType {
    match output {
        ScanOutput::Data(column) => listing.columns[*column].ty.storage(),
        ScanOutput::PartitionKey(key) => listing.table.partition_keys[*key].ty.storage(),
        ScanOutput::FileName => Type::String.storage(),
        ScanOutput::BlockOffset => Type::BigInt.storage(),
        ScanOutput::Position => DataType::UInt64,
        ScanOutput::Line(_) => DataType::LargeBinary,
    }
}

/// Readers know columns by the table's names and positions.
fn over_table_columns(condition: &Expr, table: &TableScan) -> Result<Arc<dyn PhysicalExpr>> {
    let renamed = condition.clone().transform_up(|part| {
        let named = part
            .try_as_col()
            .and_then(|column| table.columns.iter().find(|(name, _)| *name == column.name));
        Ok(match named {
            Some((_, ScanOutput::Data(index))) => {
                Transformed::yes(column(&table.listing.columns[*index].name))
            }
            _ => Transformed::no(part),
        })
    });
    physical(&renamed?.data, &storage_schema(&table.listing.columns))
}

pub(super) fn columns_read(schema: &Schema) -> String {
    match schema.fields().is_empty() {
        true => "no columns".to_owned(),
        false => format!("columns {}", schema.fields().iter().map(|field| field.name()).join(", ")),
    }
}

fn describe(listing: &Listing) -> String {
    let table = &listing.table;
    let mut facts = Vec::new();
    if table.is_partitioned() {
        let names = listing
            .partitions
            .iter()
            .map(|partition| partition_name(&table.partition_keys, &partition.values));
        let more = (listing.partitions.len() > PARTITIONS_SHOWN).then(|| "...".to_owned());
        let names = names.take(PARTITIONS_SHOWN).chain(more).join(", ");
        let names = if names.is_empty() { names } else { format!(" ({names})") };
        facts.push(format!("{}{names}", count(listing.partitions.len(), "partition")));
    }
    facts.extend(listing.pruned_buckets.then(|| "only the buckets that can match".to_owned()));
    let files = listing.splits.iter().filter(|split| split.range.start == 0).count();
    let formats =
        listing.splits.iter().map(|split| split.part.format.name()).dedup().unique().join(" and ");
    facts.push(count(files, format!("{formats} file").trim_start()));
    facts.push(explain::bytes(listing.bytes));
    format!("{}: {}", table.qualified_name(), facts.join(", "))
}
