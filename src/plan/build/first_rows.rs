//! The first rows of each key: by position and a second pass if the input is files that can be
//! read again, and otherwise by carrying the rows.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use itertools::Itertools;

use super::scan::{columns_read, scan_of};
use super::{Boundary, Builder, Step, only, wanted, with};
use crate::cluster::Route;
use crate::error::Result;
use crate::exec::{
    FetchExec, FirstRowsExec, Kept, MAX_FETCHED_RANK, Operator, PackExec, ScanOutput, WORKER_COLUMN,
};
use crate::plan::explain;
use crate::plan::tree::{FirstRows, Frame, Key, Name, Names, Node, Op, TableScan, referenced};

impl Builder<'_> {
    pub(super) fn first_rows(
        &mut self,
        first_rows: &FirstRows,
        input: &Node,
        needed: &Names,
    ) -> Result<Step> {
        let mut frame = first_rows.frame.clone();
        let scan = input.plain_scan();
        frame.partition.retain(|key| !scan.is_some_and(|scan| is_constant(scan, key)));
        let deciding = only(frame.names());
        let text = describe(&frame, first_rows.limit);
        let kept = |step: &Step| -> Result<Kept> {
            let (ranking, limit) = (first_rows.ranking, first_rows.limit);
            Ok(Kept {
                keys: step.indices(&frame.partition)?,
                order: step.sort_columns(&frame.order)?,
                ties: step.sort_columns(&frame.ties)?,
                ranking,
                limit,
            })
        };
        let rank = &first_rows.rank;

        let is_repeatable = !input.any(&|op| match op {
            Op::Compute(definitions) => definitions.iter().any(|(_, expr)| expr.is_volatile()),
            _ => false,
        });
        let by_position = scan.filter(|scan| {
            let is_position =
                |key: &Key| matches!(scan.output(&key.name), Some(ScanOutput::Position));
            matches!(frame.ties.as_slice(), [key] if is_position(key))
                && scan.listing.is_rereadable
                && is_repeatable
                && first_rows.limit <= MAX_FETCHED_RANK
        });
        if let Some(scan) = by_position {
            let step = self.build(input, &deciding)?;
            let first_pass = columns_scanned(&step);
            let schema = ranked([Arc::new(Field::new("position", DataType::UInt64, false))], rank);
            let operator = |step: &Step| FirstRowsExec::positions(&kept(step)?, &step.schema());
            let mut winners = self.winners(step, &frame.partition, operator, schema)?.saying(text);
            if scan.is_spread {
                winners = self.sent(winners, Route::Split(0), "positions, to their splits")?;
            }
            return self.fetch(input, &with(needed, [rank]), winners, rank, &first_pass);
        }

        let step = self.build(input, &with(needed, &deciding))?;
        let carried = step.indices_among(needed);
        let schema =
            ranked(carried.iter().map(|&index| step.schema().fields()[index].clone()), rank);
        let operator =
            |step: &Step| FirstRowsExec::carrying(&kept(step)?, &step.schema(), carried.clone());
        Ok(self.winners(step, &frame.partition, operator, schema)?.saying(text))
    }

    /// Runs the `operator` of `step`, after each key's records have been brought to one worker.
    fn winners(
        &self,
        mut step: Step,
        keys: &[Name],
        operator: impl Fn(&Step) -> Result<FirstRowsExec>,
        schema: SchemaRef,
    ) -> Result<Step> {
        let mut first_rows = operator(&step)?;
        if !step.keeps_together(keys) {
            let packer = PackExec::new(operator(&step)?, self.tasks.count, self.tasks.own);
            let exec = packer.plan(Some(step.exec.clone()), PackExec::schema(), step.partitions());
            let how = format!("blocks of records, by {}", keys.join(", "));
            step = self.sent(step.then(exec), Route::Block(WORKER_COLUMN), &how)?;
            first_rows = first_rows.taking_blocks();
        }
        let partitions = step.partitions().min(self.threads);
        let exec = first_rows.plan(Some(step.exec.clone()), schema, partitions);
        Ok(step.then(exec).starting(Boundary::Reducers))
    }

    /// Builds `node` again, over just the rows of `winners`, which have passed its filters.
    fn fetch(
        &mut self,
        node: &Node,
        needed: &Names,
        winners: Step,
        rank: &Name,
        first_pass: &Names,
    ) -> Result<Step> {
        match &node.op {
            Op::Scan(table) => {
                let mut scan = scan_of(table, needed, self.environment, &mut self.key_sets)?;
                let tested = scan.conditions.iter().flat_map(|condition| condition.columns.clone());
                scan.reported = first_pass
                    .iter()
                    .filter_map(|name| table.data_column(name))
                    .chain(tested)
                    .collect();
                let text = format!(
                    "Fetch the winning rows of {}; {}",
                    table.listing.table_name,
                    columns_read(&scan.schema)
                );
                let schema = ranked(scan.schema.fields().iter().cloned(), rank);
                let exec = FetchExec::new(scan).plan(
                    Some(winners.exec.clone()),
                    schema,
                    winners.partitions(),
                );
                Ok(winners.then(exec).saying(text).starting(Boundary::Mappers))
            }
            Op::Compute(definitions) => {
                let definitions = wanted(definitions, needed);
                let below = with(needed, referenced(definitions.iter().map(|(_, expr)| expr)));
                self.fetch(&node.inputs[0], &below, winners, rank, first_pass)?
                    .extended(needed, &definitions)
            }
            _ => self.fetch(&node.inputs[0], needed, winners, rank, first_pass),
        }
    }
}

fn ranked(fields: impl IntoIterator<Item = FieldRef>, rank: &str) -> SchemaRef {
    let rank = Arc::new(Field::new(rank, DataType::UInt64, false));
    Arc::new(Schema::new(fields.into_iter().chain([rank]).collect_vec()))
}

/// Whether the column is a partition key with one value, which need not be part of every record.
fn is_constant(scan: &TableScan, name: &str) -> bool {
    matches!(scan.output(name), Some(ScanOutput::PartitionKey(key)) if scan.listing.is_constant[*key])
}

/// The columns of the scan at the bottom of `step`.
fn columns_scanned(step: &Step) -> Names {
    step.inputs.first().map_or_else(
        || only(step.schema().fields().iter().map(|field| field.name())),
        columns_scanned,
    )
}

fn describe(frame: &Frame, limit: u64) -> String {
    let rows = if limit == 1 { "row".to_owned() } else { format!("{limit} rows") };
    let order =
        if frame.order.is_empty() { "input order".to_owned() } else { explain::keys(&frame.order) };
    format!("First {rows} per key ({}) by {order}, in a hash table", frame.partition.join(", "))
}
