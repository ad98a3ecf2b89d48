//! A statement as a worker is sent it: the whole tree, and only that worker's splits.

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::lower::Statement;
use super::tree::{Node, Op, TableScan};
use crate::cluster::Tasks;
use crate::error;
use crate::error::{Error, Result};
use crate::exec::{Part, Split};
use crate::formats::DataFile;
use crate::settings::Settings;

/// What every worker gets. Its scans travel without their splits.
#[derive(Serialize, Deserialize)]
pub struct Common {
    pub statement: Statement,
    pub settings: Arc<Settings>,
    /// How many partitions a task has, on every worker alike.
    pub threads: usize,
}

#[derive(Serialize, Deserialize)]
struct Assignment<'a> {
    #[serde(borrow)]
    common: &'a RawValue,
    tasks: Tasks,
    /// For each scan, the splits of each of its partitions.
    splits: Vec<Vec<PartSplits>>,
}

#[derive(Serialize, Deserialize)]
struct PartSplits(Arc<Part>, Vec<(usize, DataFile, Range<u64>)>);

impl Common {
    /// The text for each worker. It fails, with the reason, if the statement cannot be sent.
    pub fn assignments(&mut self, workers: usize) -> Result<Vec<String>> {
        let common = serde_json::value::to_raw_value(self).map_err(unsendable)?;
        read::<Self>(&common)?;
        let shares = self.scans().into_iter().map(|scan| shares(scan, workers)).collect_vec();
        let assignment = |own: usize| {
            let splits = shares.iter().map(|shares| by_part(&shares[own])).collect();
            let tasks = Tasks { count: workers, own };
            serde_json::to_string(&Assignment { common: &common, tasks, splits })
        };
        (0..workers).map(assignment).try_collect().map_err(unsendable)
    }

    /// Reads one of the `assignments`.
    pub fn assigned(text: &str) -> Result<(Self, Tasks)> {
        let assignment: Assignment<'_> = serde_json::from_str(text).map_err(unsendable)?;
        let mut common: Self = read(assignment.common)?;
        for (scan, parts) in common.scans().into_iter().zip(assignment.splits) {
            let splits = parts.into_iter().flat_map(|PartSplits(part, splits)| {
                let split =
                    move |(number, file, range)| Split { number, file, range, part: part.clone() };
                splits.into_iter().map(split)
            });
            Arc::make_mut(&mut scan.listing).splits = splits.collect();
        }
        Ok((common, assignment.tasks))
    }

    fn scans(&mut self) -> Vec<&mut TableScan> {
        let Statement { root, shared, .. } = &mut self.statement;
        let (mut left, mut scans) = (shared.iter_mut().chain([root]).collect_vec(), Vec::new());
        while let Some(Node { op, inputs }) = left.pop() {
            left.extend(inputs);
            if let Op::Scan(scan) = op {
                scans.push(scan);
            }
        }
        scans
    }
}

/// Each worker's splits. `Route::Split` counts on their being dealt out by number.
fn shares(scan: &TableScan, workers: usize) -> Vec<Vec<Split>> {
    let mut shares = vec![Vec::new(); workers];
    for split in scan.listing.splits.iter() {
        let turn =
            if scan.by_bucket { super::listing::bucket_of_split(split) } else { split.number };
        shares[if scan.is_spread { turn % workers } else { 0 }].push(split.clone());
    }
    shares
}

fn by_part(splits: &[Split]) -> Vec<PartSplits> {
    let runs = splits.chunk_by(|one, other| Arc::ptr_eq(&one.part, &other.part));
    let piece = |split: &Split| (split.number, split.file.clone(), split.range.clone());
    runs.map(|run| PartSplits(run[0].part.clone(), run.iter().map(piece).collect())).collect()
}

fn read<T: DeserializeOwned>(json: &RawValue) -> Result<T> {
    serde_json::from_str(json.get()).map_err(unsendable)
}

fn unsendable(cause: serde_json::Error) -> Error {
    error!(FeatureNotSupported, "{cause}")
}

/// A tree as a list of each operation and the number of its inputs, which come before it. JSON may
/// be nested only so deep.
#[derive(Serialize, Deserialize)]
pub struct FlatTree(Vec<(Op, usize)>);

impl From<Node> for FlatTree {
    fn from(root: Node) -> Self {
        let (mut left, mut ops) = (vec![root], Vec::new());
        while let Some(Node { op, inputs }) = left.pop() {
            ops.push((op, inputs.len()));
            left.extend(inputs);
        }
        ops.reverse();
        Self(ops)
    }
}

impl TryFrom<FlatTree> for Node {
    type Error = &'static str;

    fn try_from(FlatTree(ops): FlatTree) -> Result<Self, Self::Error> {
        let mut nodes = Vec::new();
        for (op, inputs) in ops {
            let first = nodes.len().checked_sub(inputs).ok_or("a node lacks its inputs")?;
            let inputs = nodes.split_off(first);
            nodes.push(Self { op, inputs });
        }
        nodes.pop().ok_or("a tree has no root")
    }
}
