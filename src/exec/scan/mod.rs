//! Reads a table's files.
//!
//! Needs nothing. Promises no order across partitions: each takes the next split when it is free.
//! A row's *position* is its split's number and its place in the split, so positions ascend in the
//! order of the files, whatever the number of threads.

mod reader;
mod source;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::datatypes::SchemaRef;
use chrono_tz::Tz;
use datafusion::common::ScalarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use serde::{Deserialize, Serialize};

use self::reader::SplitReader;
use super::KeySet;
use crate::error::Result;
use crate::formats::text::LineRequest;
use crate::formats::{Batches, Condition, DataFile, Format, ReadReport};
use crate::settings::Settings;
use crate::types::{Column, portable};

/// The low bits of a position: a byte offset in a text file, or else a row number in the split.
pub(super) const PLACE_BITS: u32 = 40;

/// The number of the split that a position lies in.
pub fn split_of(position: u64) -> usize {
    (position >> PLACE_BITS) as usize
}

#[derive(Debug)]
pub struct Scan {
    pub schema: SchemaRef,
    /// One for each field of `schema`.
    pub outputs: Vec<ScanOutput>,
    /// The table's data columns.
    pub columns: Arc<[Column]>,
    pub splits: Arc<[Split]>,
    /// A condition on `columns` that readers may use to skip rows.
    pub filter: Option<Arc<dyn PhysicalExpr>>,
    /// The tests that rows must pass, `filter` among them.
    pub conditions: Vec<Condition>,
    /// For some partition keys, the values that a join can match.
    pub partition_key_sets: Vec<(usize, Arc<KeySet>)>,
    pub rows_per_split: Option<usize>,
    /// Columns that an earlier pass over the same rows has read.
    pub reported: Vec<usize>,
    pub zone: Tz,
    pub settings: Arc<Settings>,
    pub tracker: Arc<Tracker>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ScanOutput {
    Data(usize),
    PartitionKey(usize),
    FileName,
    BlockOffset,
    Position,
    /// The row as a line of a text table.
    Line(LineRequest),
}

/// A range of one file.
#[derive(Clone, Debug)]
pub struct Split {
    /// Among all of the scan's splits, of which a worker has only some.
    pub number: usize,
    pub file: DataFile,
    pub range: Range<u64>,
    pub part: Arc<Part>,
}

/// What the files of one partition have in common.
#[derive(Debug, Serialize, Deserialize)]
pub struct Part {
    pub format: Format,
    /// The columns as the files have them. They match the table's by position.
    pub columns: Arc<[Column]>,
    #[serde(with = "portable")]
    pub values: Vec<ScalarValue>,
}

/// What the scans of one statement have done so far.
#[derive(Debug, Default)]
pub struct Tracker {
    pub report: Arc<ReadReport>,
    bytes_read: AtomicU64,
    bytes_total: AtomicU64,
    rows_read: AtomicU64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub bytes_read: u64,
    pub bytes_total: u64,
    pub rows_read: u64,
}

impl Tracker {
    pub fn progress(&self) -> Progress {
        let [bytes_read, bytes_total, rows_read] =
            [&self.bytes_read, &self.bytes_total, &self.rows_read]
                .map(|count| count.load(Ordering::Relaxed));
        Progress { bytes_read, bytes_total, rows_read }
    }

    pub(super) fn expect(&self, splits: &[Split]) {
        self.bytes_total.fetch_add(splits.iter().map(Split::bytes).sum(), Ordering::Relaxed);
    }

    pub(super) fn finish(&self, split: &Split) {
        self.bytes_read.fetch_add(split.bytes(), Ordering::Relaxed);
    }
}

impl Split {
    pub fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }
}

impl Scan {
    pub fn plan(self, partitions: usize) -> Arc<dyn ExecutionPlan> {
        let groups = (0..partitions)
            .map(|first| (first..self.splits.len()).step_by(partitions).collect())
            .collect();
        source::plan(self, groups, false)
    }

    /// Gives each partition the splits that `groups` lists for it, in that order.
    pub fn plan_in_groups(self, groups: Vec<Vec<usize>>) -> Arc<dyn ExecutionPlan> {
        source::plan(self, groups, true)
    }

    /// Reads one split, or only the rows at the places in `only`, which ascend.
    pub fn read(self: &Arc<Self>, index: usize, only: Option<Arc<[u64]>>) -> Result<Batches> {
        let split = &self.splits[index];
        for (key, set) in &self.partition_key_sets {
            if set.may_hold(&split.part.values[*key].to_array()?)?.true_count() == 0 {
                self.tracker.finish(split);
                return Ok(Box::new(std::iter::empty()));
            }
        }
        let first_pass = only.is_none();
        let mut reader = SplitReader::new(self.clone(), index, only)?;
        let mut left = self.rows_per_split.unwrap_or(usize::MAX);
        Ok(Box::new(std::iter::from_fn(move || {
            let tracker = reader.scan.tracker.clone();
            let Some(batch) = (left > 0).then(|| reader.next_batch().transpose()).flatten() else {
                tracker.finish(&reader.scan.splits[index]);
                return None;
            };
            Some(batch.map(|batch| {
                let rows = batch.num_rows().min(left);
                left -= rows;
                tracker
                    .rows_read
                    .fetch_add(if first_pass { rows as u64 } else { 0 }, Ordering::Relaxed);
                if rows < batch.num_rows() { batch.slice(0, rows) } else { batch }
            }))
        })))
    }
}
