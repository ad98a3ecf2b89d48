//! Hive's files come with no statistics, so one batch of each joined table is read to get some.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::UInt64Type;
use arrow::row::{RowConverter, SortField};
use datafusion::logical_expr::utils::conjunction;
use itertools::Itertools;

use crate::error::Result;
use crate::exec::{ScanOutput, Split};
use crate::plan::build::{KeySets, physical, scan_of};
use crate::plan::engine::Environment;
use crate::plan::tree::{Names, Node, Op, Statistics, TableScan, referenced};

pub fn sample_joined_tables(root: &mut Node, environment: &Environment) -> Result<()> {
    sample_under(root, &Names::new(), &environment.untracked())
}

/// `keys` are the columns that joins and groupings above `node` use.
#[recursive::recursive]
fn sample_under(node: &mut Node, keys: &Names, environment: &Environment) -> Result<()> {
    let mut keys = keys.clone();
    match &mut node.op {
        Op::Join(join) => {
            keys.extend(referenced(join.on.iter().flat_map(|(left, right)| [left, right])))
        }
        Op::Aggregate(aggregate) if !keys.is_empty() => {
            keys.extend(referenced(aggregate.groups.iter().map(|(_, key)| key)))
        }
        // A fault in the sample is left for the real scan to meet and report.
        Op::Scan(scan) if !keys.is_empty() => {
            scan.statistics = sample(scan, &keys, environment).ok().flatten().map(Arc::new)
        }
        _ => {}
    }
    node.inputs.iter_mut().try_for_each(|input| sample_under(input, &keys, environment))
}

fn sample(
    table: &TableScan,
    keys: &Names,
    environment: &Environment,
) -> Result<Option<Statistics>> {
    let splits = &table.listing.splits;
    let position = table.columns.iter().find(|(_, output)| matches!(output, ScanOutput::Position));
    let Some((position, _)) = position.filter(|_| !splits.is_empty()) else { return Ok(None) };
    let needed = keys
        .iter()
        .cloned()
        .chain(referenced(&table.conditions))
        .chain([position.clone()])
        .collect();
    let scan = Arc::new(scan_of(
        &TableScan { conditions: Vec::new(), ..table.clone() },
        &needed,
        environment,
        &mut KeySets::default(),
    )?);
    // The middle is more typical of a sorted table, but no row group need start there.
    let first_batch = |split: usize| Some((split, scan.read(split, None).ok()?.next()?.ok()?));
    let Some((split, batch)) = first_batch(splits.len() / 2).or_else(|| first_batch(0)) else {
        return Ok(None);
    };

    let sampled = batch.num_rows() as f64;
    let Some(bytes_per_row) = bytes_per_row(&splits[split], &batch, position) else {
        return Ok(None);
    };
    let rows = (table.listing.bytes as f64 / bytes_per_row).max(sampled);
    let mut passing = 1.0;
    if let Some(condition) = conjunction(table.conditions.iter().cloned()) {
        let passes = physical(&condition, &batch.schema())?
            .evaluate(&batch)?
            .into_array(batch.num_rows())?;
        passing = (passes.as_boolean_opt().map_or(0, |passes| passes.true_count()) as f64).max(0.5)
            / sampled;
    }
    let columns = keys.iter().filter_map(|name| Some((name, batch.column_by_name(name)?)));
    let distinct = columns
        .map(|(name, values)| distinct_values(values, rows).map(|count| (name.clone(), count)));
    Ok(Some(Statistics { rows, passing, distinct: distinct.try_collect()? }))
}

fn bytes_per_row(split: &Split, batch: &RecordBatch, position: &str) -> Option<f64> {
    if split.part.format.as_text().is_none() {
        return Some(
            split.file.size as f64 / split.part.format.count_rows(&split.file)?.max(1) as f64,
        );
    }
    let offsets = batch.column_by_name(position)?.as_primitive::<UInt64Type>().values();
    let line =
        (offsets.last()? - offsets.first()?).max(1) as f64 / (offsets.len() - 1).max(1) as f64;
    // Text shrinks to about a quarter when it is compressed.
    Some(if split.part.format.is_splittable(&split.file) { line } else { line / 4.0 })
}

/// How many values a column of `rows` rows has, judging by consecutive `values` of it.
fn distinct_values(values: &ArrayRef, rows: f64) -> Result<f64> {
    let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
    let values = converter.convert_columns(std::slice::from_ref(values))?;
    // A run of one value is one draw, as in a table that is clustered by the column.
    let draws = values.iter().dedup().count() as f64;
    let seen = values.iter().collect::<HashSet<_, foldhash::fast::RandomState>>().len() as f64;
    // So many draws from `n` values give `n * (1 - exp(-draws / n))` different ones.
    let most = rows * draws / values.num_rows() as f64;
    let candidates = std::iter::successors(Some(seen), |n| Some(n * 1.1));
    Ok(candidates
        .take_while(|&n| n < most)
        .find(|&n| n * (1.0 - (-draws / n).exp()) >= seen - 0.5)
        .unwrap_or(most))
}
