//! The plan between `lower` and `build`.
//!
//! A column has one name, unique in the statement, and a node that does not group or replace rows
//! passes on every column of its inputs. So a sort key or a row's position is there for any node
//! above that wants it, and costs nothing if none does.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion::common::{JoinType, NullEquality, NullHandling};
use datafusion::logical_expr::{Expr, LogicalPlan};
use serde::{Deserialize, Serialize};

use super::assignment::FlatTree;
use super::listing::Listing;
use super::nodes::Runs;
use crate::exec::{FileTarget, JoinMethod, Ranking, ScanOutput, Script};
use crate::formats::text::Encoder;
use crate::types::{Column, Type, portable};

pub type Name = String;
pub type Names = BTreeSet<Name>;
pub type Definition = (Name, Expr);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    pub name: Name,
    #[serde(with = "portable")]
    pub options: SortOptions,
}

impl Key {
    pub fn ascending(name: Name) -> Self {
        Self { name, options: SortOptions::default() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "FlatTree", try_from = "FlatTree")]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<Node>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Op {
    Scan(TableScan),
    Rows(#[serde(with = "portable")] RecordBatch),
    Replay(Replay),
    Compute(#[serde(with = "portable")] Vec<Definition>),
    Filter(#[serde(with = "portable")] Expr),
    Aggregate(Aggregate),
    Window {
        frame: Frame,
        #[serde(with = "portable")]
        calls: Vec<Definition>,
    },
    FirstRows(FirstRows),
    /// Sorts by `sort`, then counts. `frame` is there if `row_number()` over it is the same.
    Counter {
        sort: Vec<Key>,
        keys: Vec<Name>,
        count: Name,
        frame: Option<Frame>,
    },
    Join(Join),
    /// `branches` has each input's name for each of `columns`.
    Union {
        columns: Vec<Name>,
        branches: Vec<Vec<Name>>,
    },
    /// One order over all rows.
    Sort {
        keys: Vec<Key>,
        limit: Option<usize>,
    },
    Limit {
        skip: usize,
        fetch: Option<usize>,
    },
    /// Everything below runs on one thread, so that rows keep the order of their files.
    Sequential,
    Broadcast,
    /// Each list or struct column is replaced by its elements or fields.
    Unnest {
        lists: Vec<Name>,
        structs: Vec<(Name, Vec<Name>)>,
        #[serde(with = "NullsOfUnnest")]
        nulls: NullHandling,
    },
    /// Adds a position to rows that have none.
    Number(Name),
    Encode {
        columns: Vec<Name>,
        encoder: Encoder,
        line: Name,
    },
    Script {
        script: Script,
        columns: Vec<Name>,
        reducer: Option<Name>,
        sort: Vec<Key>,
    },
    #[serde(skip)]
    Apply(Apply),
    Write(Write),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableScan {
    pub listing: Arc<Listing>,
    pub columns: Vec<(Name, ScanOutput)>,
    /// Conditions on data columns, which the scan applies.
    #[serde(with = "portable")]
    pub conditions: Vec<Expr>,
    /// For some columns, the values that a join above can match.
    pub key_sets: Vec<(Name, KeySetId)>,
    /// Whether each bucket is a partition of its own.
    pub by_bucket: bool,
    /// Whether the workers each read some of the splits. Otherwise one reads all.
    pub is_spread: bool,
    #[serde(skip)]
    pub statistics: Option<Arc<Statistics>>,
}

/// What a sample says of a table.
#[derive(Debug)]
pub struct Statistics {
    pub rows: f64,
    /// The share of them that pass the scan's conditions.
    pub passing: f64,
    pub distinct: HashMap<Name, f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replay {
    pub shared: usize,
    pub columns: Vec<ReplayedColumn>,
    /// Whether that plan runs on several threads.
    pub is_parallel: bool,
    /// Whether each worker holds some of its rows. Otherwise one holds all.
    pub is_spread: bool,
    #[serde(skip)]
    pub rows: f64,
    pub bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReplayedColumn {
    pub name: Name,
    #[serde(with = "portable")]
    pub data_type: DataType,
    /// Its name in the shared plan.
    pub source: Name,
}

/// Names the set that a join fills and scans read. Each process has a set of its own for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KeySetId(u64);

impl KeySetId {
    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Aggregate {
    #[serde(with = "portable")]
    pub groups: Vec<Definition>,
    /// For each grouping set, which groups it leaves out; and the name of the set's id.
    pub sets: Option<(Vec<Vec<bool>>, Name)>,
    #[serde(with = "portable")]
    pub calls: Vec<Definition>,
}

/// PARTITION BY and ORDER BY.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Frame {
    pub partition: Vec<Name>,
    pub order: Vec<Key>,
    /// Orders the rows that are equal in `order`.
    pub ties: Vec<Key>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FirstRows {
    pub frame: Frame,
    pub ranking: Ranking,
    pub limit: u64,
    pub rank: Name,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Join {
    #[serde(with = "portable")]
    pub kind: JoinType,
    #[serde(with = "portable")]
    pub on: Vec<(Expr, Expr)>,
    #[serde(with = "portable")]
    pub filter: Option<Expr>,
    #[serde(with = "NullsOfJoin")]
    pub nulls: NullEquality,
    pub method: JoinMethod,
    pub meeting: Meeting,
    /// The sets that the held side fills, each with the number of its key.
    pub key_sets: Vec<(usize, KeySetId)>,
    /// The column that a mark join adds.
    pub mark: Option<Name>,
}

/// How rows that match come to be on one worker, if the streamed side is spread over them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Meeting {
    /// Every worker holds all of the held side.
    Broadcast,
    /// Both sides are divided by the keys.
    Shuffle,
    /// The same, but every worker first sees all held keys, and so sends only rows that can match.
    FilteredShuffle,
    OnOneWorker,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "NullEquality")]
enum NullsOfJoin {
    NullEqualsNothing,
    NullEqualsNull,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "NullHandling")]
enum NullsOfUnnest {
    Drop,
    Preserve,
    PreserveAndExpandEmpty,
}

#[derive(Clone, Debug)]
pub struct Apply {
    pub subquery: LogicalPlan,
    /// Each outer reference, and the column that has its value.
    pub parameters: Vec<(String, Name)>,
    pub runs: Runs,
    pub result: (Name, DataType),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Write {
    pub label: String,
    pub target: FileTarget,
    /// The data columns, or else the one column of their lines.
    pub columns: Vec<Name>,
    pub is_encoded: bool,
    pub dynamic_keys: Vec<Column>,
    pub files: Files,
    pub result: Name,
}

/// How rows are divided among a partition's files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Files {
    Free,
    Dealt(u32),
    Reducers(Name, u32),
    Buckets(Name, u32),
}

impl Node {
    pub fn leaf(op: Op) -> Self {
        Self { op, inputs: Vec::new() }
    }

    /// Puts `op` on top of this node.
    pub fn push(&mut self, op: Op) {
        let below = std::mem::replace(self, Self::leaf(op));
        self.inputs.push(below);
    }

    /// The scan whose rows these are, if they are only filtered and extended on the way.
    pub fn plain_scan(&self) -> Option<&TableScan> {
        match &self.op {
            Op::Scan(scan) => Some(scan),
            Op::Filter(_) | Op::Compute(_) | Op::Broadcast => self.inputs[0].plain_scan(),
            _ => None,
        }
    }

    /// The names of the columns that this node and those below it make.
    #[recursive::recursive]
    pub fn names(&self) -> Names {
        let defined =
            |definitions: &[Definition]| definitions.iter().map(|(name, _)| name.clone()).collect();
        let own: Vec<Name> = match &self.op {
            Op::Scan(scan) => scan.columns.iter().map(|(name, _)| name.clone()).collect(),
            Op::Rows(batch) => {
                batch.schema_ref().fields().iter().map(|field| field.name().clone()).collect()
            }
            Op::Replay(replay) => replay.columns.iter().map(|column| column.name.clone()).collect(),
            Op::Compute(calls) | Op::Window { calls, .. } => defined(calls),
            Op::Aggregate(Aggregate { groups, sets, calls }) => {
                [defined(groups), defined(calls), sets.iter().map(|(_, id)| id.clone()).collect()]
                    .concat()
            }
            Op::FirstRows(FirstRows { rank: name, .. })
            | Op::Counter { count: name, .. }
            | Op::Number(name)
            | Op::Encode { line: name, .. }
            | Op::Apply(Apply { result: (name, _), .. })
            | Op::Write(Write { result: name, .. }) => vec![name.clone()],
            Op::Join(join) => join.mark.iter().cloned().collect(),
            Op::Union { columns, .. } => columns.clone(),
            Op::Unnest { structs, .. } => {
                structs.iter().flat_map(|(_, fields)| fields.clone()).collect()
            }
            Op::Script { script, .. } => {
                script.output.iter().map(|column| column.name.clone()).collect()
            }
            Op::Filter(_) | Op::Sort { .. } | Op::Limit { .. } | Op::Sequential | Op::Broadcast => {
                Vec::new()
            }
        };
        self.inputs.iter().flat_map(Self::names).chain(own).collect()
    }

    pub fn any(&self, test: &impl Fn(&Op) -> bool) -> bool {
        test(&self.op) || self.inputs.iter().any(|input| input.any(test))
    }
}

impl Op {
    /// Whether it computes or filters by something that is drawn anew for each row.
    pub fn is_volatile(&self) -> bool {
        match self {
            Self::Compute(definitions) => definitions.iter().any(|(_, expr)| expr.is_volatile()),
            Self::Filter(condition) => condition.is_volatile(),
            Self::Join(join) => join.filter.as_ref().is_some_and(Expr::is_volatile),
            _ => false,
        }
    }
}

impl TableScan {
    pub fn output(&self, name: &str) -> Option<&ScanOutput> {
        self.columns.iter().find(|(other, _)| other == name).map(|(_, output)| output)
    }

    pub fn storage_of(&self, output: &ScanOutput) -> DataType {
        match output {
            ScanOutput::Data(column) => self.listing.columns[*column].ty.storage(),
            ScanOutput::PartitionKey(key) => self.listing.partition_keys[*key].ty.storage(),
            ScanOutput::FileName => Type::String.storage(),
            ScanOutput::BlockOffset => Type::BigInt.storage(),
            ScanOutput::Position => DataType::UInt64,
            ScanOutput::Line(_) => DataType::LargeBinary,
        }
    }

    /// Which of the table's data columns `name` is.
    pub fn data_column(&self, name: &str) -> Option<usize> {
        match self.output(name)? {
            ScanOutput::Data(column) => Some(*column),
            _ => None,
        }
    }
}

impl Join {
    pub fn new(kind: JoinType, on: Vec<(Expr, Expr)>, filter: Option<Expr>) -> Self {
        Self {
            kind,
            on,
            filter,
            nulls: NullEquality::NullEqualsNothing,
            method: JoinMethod::Map,
            meeting: Meeting::Shuffle,
            key_sets: Vec::new(),
            mark: None,
        }
    }
}

impl Frame {
    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.partition.iter().chain(self.order.iter().chain(&self.ties).map(|key| &key.name))
    }
}

/// The columns that `expressions` read.
pub fn referenced<'a>(
    expressions: impl IntoIterator<Item = &'a Expr>,
) -> impl Iterator<Item = Name> {
    expressions.into_iter().flat_map(Expr::column_refs).map(|column| column.name.clone())
}
