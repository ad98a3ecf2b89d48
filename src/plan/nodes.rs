//! The logical nodes that skep adds to DataFusion's, and the functions that make them.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::hash::{Hash, Hasher};

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::logical_expr::{
    Expr, Extension, Limit, LogicalPlan, UserDefinedLogicalNodeCore, cast,
};

use crate::error::Result;
use crate::exec::{Script, WrittenFile};
use crate::formats::{Bucketing, Properties, Storage};
use crate::storage::Location;
use crate::types::{Column, Type, Typed};
use crate::warehouse::{Snapshot, Table};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SortKey {
    pub value: Typed,
    pub ascending: bool,
    pub nulls_first: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScanColumn {
    /// Counts the data columns, then the partition keys.
    Table(usize),
    /// As `DataFile::url` gives it. A filter on it prunes files.
    FileName,
    BlockOffset,
}

/// TABLESAMPLE by size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sample {
    /// The first rows of each file.
    Rows(u64),
    Percent(f64),
    Bytes(u64),
}

/// One target of an INSERT. Its plan yields `columns`, then `dynamic_keys`.
#[derive(Clone, Debug)]
pub struct WriteSpec {
    /// What EXPLAIN calls the target.
    pub label: String,
    /// The staging directory.
    pub directory: Location,
    pub storage: Storage,
    /// The table's properties.
    pub properties: Properties,
    pub columns: Vec<Column>,
    pub dynamic_keys: Vec<Column>,
    pub bucketing: Option<Bucketing>,
    /// Whether no rows leave an empty `000000_0`.
    pub keep_empty: bool,
}

/// How often [`apply`] runs its subquery for one outer value.
#[derive(Clone, Debug)]
pub enum Runs {
    /// Once, for up to this many rows.
    Once(Option<usize>),
    /// WITH RECURSIVE: until a run gives no rows. Two outer references hold the rows of the last
    /// run (NULL at first) and, where they are wanted, those of all runs so far.
    UntilEmpty { last: String, all: Option<String> },
}

#[derive(Debug)]
pub(super) struct TableRead {
    pub snapshot: Arc<Snapshot>,
    pub table: Arc<Table>,
    pub columns: Vec<ScanColumn>,
    pub sample: Option<Sample>,
}

#[derive(Debug)]
pub(super) enum Kind {
    Scan(TableRead),
    Rows(RecordBatch),
    Replay(Shared),
    /// Its expressions are the DISTRIBUTE BY keys, then the sort keys.
    Arrange {
        distribute: Vec<Type>,
        sort: Vec<SortOptions>,
        global: bool,
    },
    /// Its expressions are the keys.
    Counter,
    Broadcast,
    Transform(Script),
    /// Its expressions are the values of `parameters`.
    Apply {
        subquery: LogicalPlan,
        parameters: Vec<String>,
        runs: Runs,
    },
    /// It has an input for each target.
    Write(Vec<WriteSpec>),
}

#[derive(Clone, Debug)]
pub(super) struct HiveNode {
    pub kind: Arc<Kind>,
    pub inputs: Vec<LogicalPlan>,
    pub expressions: Vec<Expr>,
    /// The columns that the node makes. They follow its input's, if it passes those on.
    added: Vec<FieldRef>,
    schema: DFSchemaRef,
}

pub fn scan(
    snapshot: &Arc<Snapshot>,
    table: &Arc<Table>,
    columns: Vec<(String, ScanColumn)>,
    sample: Option<Sample>,
) -> Result<LogicalPlan> {
    let types: Vec<_> = table.all_columns().map(|column| &column.ty).collect();
    let field = |(id, column): &(String, ScanColumn)| match column {
        ScanColumn::Table(index) => new_field(id, types[*index].storage()),
        ScanColumn::FileName => new_field(id, Type::String.storage()),
        ScanColumn::BlockOffset => new_field(id, Type::BigInt.storage()),
    };
    let fields = columns.iter().map(field).collect();
    let columns = columns.into_iter().map(|(_, column)| column).collect();
    let read = TableRead { snapshot: snapshot.clone(), table: table.clone(), columns, sample };
    HiveNode::plan(Kind::Scan(read), Vec::new(), Vec::new(), fields)
}

/// Rows that are already in memory.
pub fn rows(batch: RecordBatch) -> Result<LogicalPlan> {
    let fields = batch.schema().fields().to_vec();
    HiveNode::plan(Kind::Rows(batch), Vec::new(), Vec::new(), fields)
}

pub fn order_by(input: LogicalPlan, keys: Vec<SortKey>) -> LogicalPlan {
    arrange(input, Vec::new(), keys, true)
}

/// DISTRIBUTE BY and SORT BY. Either may be empty.
pub fn distribute(input: LogicalPlan, by: Vec<Typed>, sort: Vec<SortKey>) -> LogicalPlan {
    arrange(input, by, sort, false)
}

fn arrange(input: LogicalPlan, by: Vec<Typed>, keys: Vec<SortKey>, global: bool) -> LogicalPlan {
    let sort = keys.iter().map(|key| SortOptions::new(!key.ascending, key.nulls_first)).collect();
    let kind =
        Kind::Arrange { distribute: by.iter().map(|key| key.ty.clone()).collect(), sort, global };
    let expressions =
        by.into_iter().chain(keys.into_iter().map(|key| key.value)).map(|key| key.expr);
    HiveNode::wrap(kind, input, expressions.collect())
}

/// Marks the side of a join that a MAPJOIN hint names.
pub fn broadcast(input: LogicalPlan) -> LogicalPlan {
    HiveNode::wrap(Kind::Broadcast, input, Vec::new())
}

/// `row_number(keys)`. Adds the BIGINT column `id`.
pub fn counter(input: LogicalPlan, keys: Vec<Typed>, id: String) -> Result<LogicalPlan> {
    let mut columns: Vec<_> = input.schema().columns().into_iter().map(Expr::Column).collect();
    // Counts are unsigned, like those of the window function that may take the counter's place.
    let count = format!("{id}#0");
    columns.push(cast(column(&count), DataType::Int64).alias(id));
    let keys = keys.into_iter().map(|key| key.expr).collect();
    let counted = HiveNode::plan(
        Kind::Counter,
        vec![input],
        keys,
        vec![new_field(&count, DataType::UInt64)],
    )?;
    Ok(LogicalPlan::Projection(datafusion::logical_expr::Projection::try_new(
        columns,
        Arc::new(fence(counted)),
    )?))
}

/// Sends every column of `input` through a program.
pub fn transform(input: LogicalPlan, script: Script) -> Result<LogicalPlan> {
    let fields = script.output.iter().map(|column| Arc::new(column.field())).collect();
    Ok(fence(HiveNode::plan(Kind::Transform(script), vec![input], Vec::new(), fields)?))
}

/// Runs `subquery` once for each distinct value of the columns of `input` that it names as outer
/// references. Adds the column `id`: a list of its rows, as structs.
pub fn apply(
    input: LogicalPlan,
    subquery: LogicalPlan,
    id: String,
    runs: Runs,
) -> Result<LogicalPlan> {
    let mut parameters = Vec::new();
    outer_references(&subquery, &mut parameters)?;
    parameters.retain(|name| input.schema().has_column_with_unqualified_name(name));
    let fields = subquery
        .schema()
        .fields()
        .iter()
        .map(|field| new_field(field.name(), field.data_type().clone()));
    let field = new_field(&id, DataType::new_list(DataType::Struct(fields.collect()), true));
    let values = parameters.iter().map(|name| column(name)).collect();
    HiveNode::plan(Kind::Apply { subquery, parameters, runs }, vec![input], values, vec![field])
}

pub fn has_outer_references(plan: &LogicalPlan) -> Result<bool> {
    let mut names = Vec::new();
    outer_references(plan, &mut names).map(|()| !names.is_empty())
}

fn outer_references(plan: &LogicalPlan, names: &mut Vec<String>) -> Result<()> {
    plan.apply(|node| {
        if let Some(Kind::Apply { subquery, .. }) = HiveNode::of(node).map(|node| &*node.kind) {
            outer_references(subquery, names)?;
        }
        node.apply_expressions(|expression| {
            expression.apply(|part| {
                if let Expr::OuterReferenceColumn(_, column) = part
                    && !names.contains(&column.name)
                {
                    names.push(column.name.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(())
}

/// Writes every target. Its rows are read with [`WrittenFile::from_batch`].
pub fn write(targets: Vec<(LogicalPlan, WriteSpec)>) -> Result<LogicalPlan> {
    let (inputs, specs) = targets.into_iter().unzip();
    HiveNode::plan(Kind::Write(specs), inputs, Vec::new(), WrittenFile::schema().fields().to_vec())
}

/// A plan that runs once, however many consumers it has.
#[derive(Clone, Debug)]
pub struct Shared(pub(super) Arc<LogicalPlan>);

impl Shared {
    pub fn new(input: LogicalPlan) -> Self {
        Self(Arc::new(input))
    }

    /// The plan's rows, with `ids` as the names of its columns.
    pub fn reference(&self, ids: Vec<String>) -> Result<LogicalPlan> {
        let fields = ids
            .iter()
            .zip(self.0.schema().fields())
            .map(|(id, field)| new_field(id, field.data_type().clone()));
        HiveNode::plan(Kind::Replay(self.clone()), Vec::new(), Vec::new(), fields.collect())
    }
}

/// DataFusion pushes a filter that names no column, such as `rand() < 0.5`, below any extension
/// node, but never below a LIMIT. This one limits nothing.
fn fence(input: LogicalPlan) -> LogicalPlan {
    LogicalPlan::Limit(Limit { skip: None, fetch: None, input: Arc::new(input) })
}

fn new_field(name: &str, data_type: DataType) -> FieldRef {
    Arc::new(Field::new(name, data_type, true))
}

pub(super) fn column(name: &str) -> Expr {
    Expr::Column(datafusion::common::Column::new_unqualified(name))
}

impl Kind {
    fn passes_input(&self) -> bool {
        matches!(self, Self::Arrange { .. } | Self::Counter | Self::Broadcast | Self::Apply { .. })
    }
}

impl HiveNode {
    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        match plan {
            LogicalPlan::Extension(extension) => extension.node.as_any().downcast_ref(),
            _ => None,
        }
    }

    pub fn into_plan(self) -> LogicalPlan {
        LogicalPlan::Extension(Extension { node: Arc::new(self) })
    }

    fn new(
        kind: Arc<Kind>,
        inputs: Vec<LogicalPlan>,
        expressions: Vec<Expr>,
        added: Vec<FieldRef>,
    ) -> Result<Self> {
        let passed =
            inputs.iter().filter(|_| kind.passes_input()).flat_map(|input| input.schema().fields());
        let schema =
            DFSchema::try_from(Schema::new(passed.chain(&added).cloned().collect::<Vec<_>>()))?;
        Ok(Self { kind, inputs, expressions, added, schema: Arc::new(schema) })
    }

    fn plan(
        kind: Kind,
        inputs: Vec<LogicalPlan>,
        expressions: Vec<Expr>,
        added: Vec<FieldRef>,
    ) -> Result<LogicalPlan> {
        Self::new(Arc::new(kind), inputs, expressions, added).map(Self::into_plan)
    }

    fn wrap(kind: Kind, input: LogicalPlan, expressions: Vec<Expr>) -> LogicalPlan {
        let schema = input.schema().clone();
        Self { kind: Arc::new(kind), inputs: vec![input], expressions, added: Vec::new(), schema }
            .into_plan()
    }
}

impl UserDefinedLogicalNodeCore for HiveNode {
    fn name(&self) -> &str {
        "HiveNode"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.inputs.iter().collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.expressions.clone()
    }

    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        self.added.iter().map(|field| field.name().clone()).collect()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HiveNode: {:?}", self.expressions)
    }

    fn with_exprs_and_inputs(
        &self,
        expressions: Vec<Expr>,
        inputs: Vec<LogicalPlan>,
    ) -> datafusion::error::Result<Self> {
        Ok(Self::new(self.kind.clone(), inputs, expressions, self.added.clone())?)
    }
}

impl PartialEq for HiveNode {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.kind, &other.kind)
            && self.inputs == other.inputs
            && self.expressions == other.expressions
    }
}

impl Eq for HiveNode {}

impl Hash for HiveNode {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (Arc::as_ptr(&self.kind), &self.inputs, &self.expressions).hash(state);
    }
}

impl PartialOrd for HiveNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}
