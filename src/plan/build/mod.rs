//! From the tree to operators, from the root down.
//!
//! Each node is told which columns are needed above it, and makes no others. Exchanges and sorts
//! are placed here, by the operator that needs them, and nothing moves them afterwards.

mod aggregate;
mod exchange;
mod first_rows;
mod join;
mod scan;
mod sink;
mod sort;
mod step;
mod top;
mod window;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{DFSchema, NullHandling, UnnestOptions};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion::physical_plan::filter::FilterExecBuilder;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::unnest::{ListUnnest, UnnestExec};
use itertools::Itertools;

pub use self::exchange::stages;
pub use self::scan::{KeySets, scan_of};
pub use self::step::{Boundary, Link, Step};
use self::top::MOST_TOP_ROWS;
use super::apply::ApplyExec;
use super::engine::Environment;
use super::explain;
use super::lower::Statement;
use super::tree::{Apply, Definition, Name, Names, Node, Op, referenced};
use crate::cluster::Tasks;
use crate::error::Result;
use crate::exec::{Cutoff, ExplodeExec, NumberExec, Operator, ReplayExec, Spool};
use crate::functions::{comparing_usual_nan, with_fast_text_equality, with_usual_nan};

/// The steps of the shared plans, and then those of the statement.
pub fn build(statement: &Statement, environment: &Environment, tasks: Tasks) -> Result<Vec<Step>> {
    let mut builder = Builder {
        environment,
        threads: environment.threads,
        tasks,
        shared: statement.shared.iter().map(|_| Default::default()).collect(),
        key_sets: KeySets::default(),
        cutoffs: HashMap::new(),
        ignores_repeats: false,
    };
    let columns = statement.columns.iter().map(|(column, name)| (column, name.clone()));
    let root = builder.build(&statement.root, &only(columns.clone().map(|(column, _)| column)))?;
    let mut steps = vec![root.renamed(columns)?];
    // A shared plan's consumers come after it, so by now they have all said what they need.
    for (number, source) in statement.shared.iter().enumerate().rev() {
        let Demand { spool, needed, is_spread } = std::mem::take(&mut builder.shared[number]);
        let step = builder.exactly(source, &needed)?;
        let step = if is_spread { builder.spread(step)? } else { builder.collected(step) };
        spool.source.get_or_init(|| step.exec.clone());
        steps.insert(0, step.saying(format!("Keep the rows as shared input {}", number + 1)));
    }
    Ok(steps)
}

/// What DataFusion needs to compile expressions over the columns of one operator.
struct Compiler {
    schema: DFSchema,
    properties: ExecutionProps,
    context: PhysicalPlanningContext,
}

impl Compiler {
    fn new(schema: &SchemaRef) -> Result<Self> {
        Ok(Self {
            schema: schema.clone().try_into()?,
            properties: ExecutionProps::new(),
            context: Default::default(),
        })
    }

    /// `expr` in the form that runs.
    fn prepared(&self, expr: &Expr) -> Result<Expr> {
        with_fast_text_equality(comparing_usual_nan(expr.clone(), &self.schema)?)
    }

    fn compile(&self, expr: &Expr) -> Result<Arc<dyn PhysicalExpr>> {
        self.compile_as_written(&self.prepared(expr)?)
    }

    /// For a key that DataFusion will group or join by.
    fn compile_key(&self, key: &Expr) -> Result<Arc<dyn PhysicalExpr>> {
        self.compile(&with_usual_nan(key.clone(), &self.schema)?)
    }

    /// For an expression that will be looked into, and not only evaluated.
    fn compile_as_written(&self, expr: &Expr) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(create_physical_expr(expr, &self.schema, &self.properties, &self.context)?)
    }
}

pub fn physical(expr: &Expr, schema: &SchemaRef) -> Result<Arc<dyn PhysicalExpr>> {
    Compiler::new(schema)?.compile(expr)
}

struct Builder<'a> {
    environment: &'a Environment,
    threads: usize,
    tasks: Tasks,
    shared: Vec<Demand>,
    key_sets: KeySets,
    /// Tests for the scans that are still to be built, by the column that each is for.
    cutoffs: HashMap<Name, Arc<Cutoff>>,
    /// Whether it makes no difference how often the next scan gives a row.
    ignores_repeats: bool,
}

/// What the consumers of a shared plan expect of it.
#[derive(Default)]
struct Demand {
    spool: Arc<Spool>,
    needed: Names,
    is_spread: bool,
}

fn with(needed: &Names, more: impl IntoIterator<Item = impl Into<Name>>) -> Names {
    needed.iter().cloned().chain(more.into_iter().map(Into::into)).collect()
}

fn only(names: impl IntoIterator<Item = impl Into<Name>>) -> Names {
    with(&Names::new(), names)
}

/// The definitions that something above needs.
fn wanted<'a>(definitions: &'a [Definition], needed: &Names) -> Vec<&'a Definition> {
    definitions.iter().filter(|(name, _)| needed.contains(name)).collect()
}

impl Builder<'_> {
    /// Gives those of `needed` that `node` has, and no other columns.
    fn exactly(&mut self, node: &Node, needed: &Names) -> Result<Step> {
        self.build(node, needed)?.extended(needed, &[])
    }

    /// Gives those of `needed` that `node` has, and perhaps more.
    #[recursive::recursive]
    fn build(&mut self, node: &Node, needed: &Names) -> Result<Step> {
        let Some(input) = node.inputs.first() else { return self.leaf(node, needed) };
        match &node.op {
            Op::Compute(definitions) => {
                let definitions = wanted(definitions, needed);
                let below = with(needed, referenced(definitions.iter().map(|(_, expr)| expr)));
                self.build(input, &below)?.extended(needed, &definitions)
            }
            Op::Filter(condition) => filter(
                self.build(input, &with(needed, referenced([condition])))?,
                condition,
                needed,
            ),
            Op::Aggregate(aggregate) => self.aggregate(aggregate, input, needed),
            Op::Window { frame, calls } => {
                self.window(frame, &wanted(calls, needed), input, needed)
            }
            Op::FirstRows(first_rows) => self.first_rows(first_rows, input, needed),
            Op::Counter { sort, keys, count, .. } => self.counter(sort, keys, count, input, needed),
            Op::Join(join) => self.join(join, input, &node.inputs[1], needed),
            Op::Union { columns, branches } => self.union(columns, branches, &node.inputs, needed),
            Op::Sort { keys, limit: Some(limit @ 1..=MOST_TOP_ROWS) } if !keys.is_empty() => {
                self.top(keys, *limit, input, needed)
            }
            Op::Sort { keys, .. } => self.sorted(input, needed, &[], keys),
            Op::Limit { skip, fetch } => self.limit(*skip, *fetch, input, needed),
            Op::Sequential => {
                let threads = std::mem::replace(&mut self.threads, 1);
                let step = self.build(input, needed);
                self.threads = threads;
                step
            }
            Op::Unnest { lists, structs, nulls } => {
                self.unnest(lists, structs, *nulls, input, needed)
            }
            Op::Number(name) if needed.contains(name) => {
                let step = self.build(input, needed)?;
                let numberer = NumberExec { worker: self.tasks.own, workers: self.tasks.count };
                let exec = numberer.plan_adding(step.exec.clone(), name, DataType::UInt64);
                Ok(step.then(exec))
            }
            Op::Encode { columns, encoder, line } => {
                self.encode(columns, encoder, line, input, needed)
            }
            Op::Script { script, columns, reducer, sort } => {
                self.script(script, columns, reducer.as_ref(), sort, input)
            }
            Op::Apply(apply) if needed.contains(&apply.result.0) => {
                self.apply(apply, input, needed)
            }
            Op::Write(write) => self.write(write, input),
            Op::Broadcast
            | Op::Number(_)
            | Op::Apply(_)
            | Op::Scan(_)
            | Op::Rows(_)
            | Op::Replay(_) => self.build(input, needed),
        }
    }

    fn leaf(&mut self, node: &Node, needed: &Names) -> Result<Step> {
        match &node.op {
            Op::Scan(scan) => self.scan(scan, needed),
            Op::Rows(batch) => {
                let exec =
                    MemorySourceConfig::try_new_exec(&[vec![batch.clone()]], batch.schema(), None)?;
                Ok(Step::source(exec, false)
                    .saying(format!("Values: {}", explain::count(batch.num_rows(), "row"))))
            }
            Op::Replay(replay) => {
                let replayed = replay.columns.iter().filter(|it| needed.contains(&it.name));
                let fields =
                    replayed.clone().map(|it| Field::new(&it.name, it.data_type.clone(), true));
                let columns = replayed.map(|it| it.source.clone()).collect_vec();
                let demand = &mut self.shared[replay.shared];
                demand.needed.extend(columns.iter().cloned());
                demand.is_spread = replay.is_spread;
                let partitions = if replay.is_parallel { self.threads } else { 1 };
                let exec = ReplayExec { spool: demand.spool.clone(), columns, partitions }.plan(
                    None,
                    Arc::new(Schema::new(fields.collect_vec())),
                    partitions,
                );
                let step = Step::source(exec, replay.is_spread)
                    .saying(format!("Read shared input {}", replay.shared + 1));
                Ok(Step { link: Link::Shared(replay.shared), ..step })
            }
            _ => crate::bail!(Internal, "a plan node lacks its input"),
        }
    }

    fn limit(
        &mut self,
        skip: usize,
        fetch: Option<usize>,
        input: &Node,
        needed: &Names,
    ) -> Result<Step> {
        let limited = |step: Step, skip, fetch| {
            let step = step.gathered();
            let exec = Arc::new(GlobalLimitExec::new(step.exec.clone(), skip, fetch));
            step.then(exec)
        };
        let mut step = self.build(input, needed)?;
        if step.is_spread() {
            let most = fetch.map(|fetch| fetch.saturating_add(skip));
            step = self.collected(limited(step.extended(needed, &[])?, 0, most));
        }
        let kept = fetch.map_or("all".to_owned(), |fetch| fetch.to_string());
        Ok(limited(step, skip, fetch).saying(format!("Limit: skip {skip}, keep {kept}")))
    }

    fn union(
        &mut self,
        columns: &[Name],
        branches: &[Vec<Name>],
        inputs: &[Node],
        needed: &Names,
    ) -> Result<Step> {
        let mut steps = Vec::new();
        for (branch, input) in branches.iter().zip(inputs) {
            let pairs = branch
                .iter()
                .zip(columns.iter().cloned())
                .filter(|(_, name)| needed.contains(name))
                .collect_vec();
            steps.push(
                self.build(input, &only(pairs.iter().map(|(source, _)| *source)))?
                    .renamed(pairs)?,
            );
        }
        let mut steps = match <[Step; 1]>::try_from(steps) {
            Ok([step]) => return Ok(step),
            Err(steps) => steps,
        };
        if steps.iter().any(Step::is_spread) {
            steps = steps.into_iter().map(|step| self.spread(step)).try_collect()?;
        }
        let exec = UnionExec::try_new(steps.iter().map(|step| step.exec.clone()).collect())?;
        let is_small = steps.iter().all(|step| step.partitions() == 1 && !step.is_spread())
            && inputs.iter().all(|input| !input.any(&|op| matches!(op, Op::Write(_))));
        let union = Step::over(steps, exec).spread_by(Vec::new()).saying("Union");
        // Small branches come one after another, as users expect of them.
        Ok(if is_small { union.concatenated() } else { union })
    }

    fn unnest(
        &mut self,
        lists: &[Name],
        structs: &[(Name, Vec<Name>)],
        nulls: NullHandling,
        input: &Node,
        needed: &Names,
    ) -> Result<Step> {
        let step = self.exactly(
            input,
            &with(needed, lists.iter().chain(structs.iter().map(|(name, _)| name))),
        )?;
        let mut fields = Vec::new();
        for field in step.schema().fields() {
            match (field.data_type(), structs.iter().find(|(name, _)| name == field.name())) {
                (DataType::Struct(parts), Some((_, names))) => {
                    fields.extend(
                        parts
                            .iter()
                            .zip(names)
                            .map(|(part, name)| Field::new(name, part.data_type().clone(), true)),
                    );
                }
                (DataType::List(item), _) if lists.contains(field.name()) => {
                    fields.push(Field::new(field.name(), item.data_type().clone(), true))
                }
                _ => fields.push(Field::clone(field)),
            }
        }
        let (input, schema) = (step.exec.clone(), Arc::new(Schema::new(fields)));
        let exec = match (step.indices(lists)?.as_slice(), structs, nulls) {
            (&[column], [], NullHandling::Drop) => {
                ExplodeExec { column }.plan(Some(input), schema, step.partitions())
            }
            (columns, ..) => {
                let list = |index: &usize| ListUnnest { index_in_input_schema: *index, depth: 1 };
                Arc::new(UnnestExec::new(
                    input,
                    columns.iter().map(list).collect(),
                    step.indices(structs.iter().map(|(name, _)| name))?,
                    schema,
                    UnnestOptions::new().with_null_handling(nulls),
                )?)
            }
        };
        let step = step.then(exec);
        Ok(if lists.is_empty() {
            step
        } else {
            step.saying(format!("Explode {}", lists.join(", ")))
        })
    }

    fn apply(&mut self, apply: &Apply, input: &Node, needed: &Names) -> Result<Step> {
        let values = apply.parameters.iter().map(|(_, name)| name).collect_vec();
        let step = self.build(input, &with(needed, values.iter().copied()))?;
        let operator = ApplyExec {
            apply: apply.clone(),
            columns: step.indices(values.iter().copied())?,
            environment: self.environment.clone(),
        };
        let exec = operator.plan_adding(step.exec.clone(), &apply.result.0, apply.result.1.clone());
        Ok(step
            .then(exec)
            .saying(format!("Run a subquery for each distinct ({})", values.iter().join(", "))))
    }
}

fn filter(step: Step, condition: &Expr, needed: &Names) -> Result<Step> {
    let builder = FilterExecBuilder::new(physical(condition, &step.schema())?, step.exec.clone());
    let exec = builder.apply_projection(Some(step.indices_among(needed)))?.build()?;
    Ok(step.then(Arc::new(exec)).saying(format!("Filter: {}", explain::abridged(condition))))
}
