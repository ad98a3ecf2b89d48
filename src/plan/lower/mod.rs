//! From a `LogicalPlan` to the tree, in one pass from the leaves up.
//!
//! An ORDER BY, SORT BY or DISTRIBUTE BY makes no node of its own. It travels up beside the rows as
//! an [`Arrangement`], until some consumer asks for as much of it as it can observe.

mod aggregate;
mod distinct;
mod order;
mod ranks;
mod shared;
mod sources;
mod union;
mod write;

use std::collections::HashMap;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, JoinType};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{self as logical, Expr, FetchType, LogicalPlan, SkipType};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use self::order::Arrangement;
use self::shared::SharedPlan;
use super::engine::Environment;
use super::joins::plan_joins;
use super::nodes::{HiveNode, Kind};
use super::optimize::optimize;
use super::tree::{Apply, Definition, Join, Key, Name, Node, Op};
use crate::bail;
use crate::error::Result;

/// A lowered statement.
#[derive(Clone, Serialize, Deserialize)]
pub struct Statement {
    pub root: Node,
    /// Each column of the result, and the name that it is given there.
    pub columns: Vec<(Name, String)>,
    /// The plans that `Op::Replay` refers to by number.
    pub shared: Vec<Node>,
    /// For EXPLAIN: the sorts and shuffles that were avoided, and why.
    pub avoided: Vec<String>,
}

impl Statement {
    pub fn roots(&self) -> impl Iterator<Item = &Node> {
        self.shared.iter().chain([&self.root])
    }

    pub fn has(&self, test: impl Fn(&Op) -> bool) -> bool {
        self.roots().any(|root| root.any(&test))
    }
}

pub fn lower(plan: LogicalPlan, environment: &Environment) -> Result<Statement> {
    let mut lowering = Lowering { environment, names: 0, shared: Vec::new(), avoided: Vec::new() };
    let names = plan.schema().fields().iter().map(|field| field.name().clone()).collect_vec();
    let mut result = lowering.statement(plan)?;
    lowering.sort_for_reader(&mut result, None)?;
    plan_joins(&mut result.node, environment)?;
    let shared = lowering.shared.into_iter().map(|shared| shared.lowered.node).collect();
    let columns = result.columns.into_iter().zip(names).collect();
    Ok(Statement { root: result.node, columns, shared, avoided: lowering.avoided })
}

struct Lowering<'a> {
    environment: &'a Environment,
    /// How many names have been made.
    names: usize,
    shared: Vec<SharedPlan>,
    avoided: Vec<String>,
}

struct Lowered {
    node: Node,
    /// The tree's name for each column of the logical plan.
    columns: Vec<Name>,
    /// Columns that tell the rows apart, and order them as their input was, on any number of threads.
    position: Vec<Name>,
    arrangement: Option<Arrangement>,
}

/// Translates a logical plan's column names to the tree's.
struct Scope<'a>(HashMap<&'a str, Name>);

impl<'a> Scope<'a> {
    fn new(inputs: impl IntoIterator<Item = (&'a LogicalPlan, &'a [Name])>) -> Self {
        let pairs =
            inputs.into_iter().flat_map(|(plan, names)| plan.schema().fields().iter().zip(names));
        Self(pairs.map(|(field, name)| (field.name().as_str(), name.clone())).collect())
    }

    fn rewrite(&self, expr: &Expr) -> Result<Expr> {
        let renamed = expr.clone().transform_up(|part| match part {
            Expr::Alias(alias) => Ok(Transformed::yes(*alias.expr)),
            Expr::Column(column) => match self.0.get(column.name.as_str()) {
                Some(name) => Ok(Transformed::yes(super::nodes::column(name))),
                None => bail!(Internal, "the plan has no column {}", column.name),
            },
            other => Ok(Transformed::no(other)),
        });
        Ok(renamed?.data)
    }

    fn rewrite_all<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<Expr>> {
        exprs.into_iter().map(|expr| self.rewrite(expr)).collect()
    }
}

impl Lowering<'_> {
    fn statement(&mut self, plan: LogicalPlan) -> Result<Lowered> {
        let plan = optimize(shared::inline_unshared(plan)?)?;
        self.lower_shared(&plan)?;
        self.lower(&plan)
    }

    /// A new name that EXPLAIN shows as `like`.
    fn name(&mut self, like: &str) -> Name {
        self.names += 1;
        format!("{}#{}", super::explain::readable(like), self.names)
    }

    fn names_like(&mut self, schema: &DFSchema) -> Vec<Name> {
        schema.fields().iter().map(|field| self.name(field.name())).collect()
    }

    /// Lowers `input`, and rewrites `exprs` to use its columns.
    fn lower_with<'e>(
        &mut self,
        input: &LogicalPlan,
        exprs: impl IntoIterator<Item = &'e Expr>,
    ) -> Result<(Lowered, Vec<Expr>)> {
        let lowered = self.lower(input)?;
        let exprs = Scope::new([(input, lowered.columns.as_slice())]).rewrite_all(exprs)?;
        Ok((lowered, exprs))
    }

    /// Gives each expression a column, computing those that are not columns already.
    fn compute(&mut self, node: &mut Node, exprs: impl IntoIterator<Item = Expr>) -> Vec<Name> {
        let mut definitions: Vec<Definition> = Vec::new();
        let names = exprs.into_iter().map(|expr| match expr {
            Expr::Column(column) => column.name,
            _ => {
                let name = self.name(&super::explain::abridged(&expr));
                definitions.push((name.clone(), expr));
                name
            }
        });
        let names = names.collect();
        if !definitions.is_empty() {
            node.push(Op::Compute(definitions));
        }
        names
    }

    /// Rows whose position is the order in which `node` happens to give them.
    fn numbered(&mut self, mut node: Node, columns: Vec<Name>) -> Lowered {
        let position = self.name("position");
        node.push(Op::Number(position.clone()));
        Lowered { node, columns, position: vec![position], arrangement: None }
    }

    #[recursive::recursive]
    fn lower(&mut self, plan: &LogicalPlan) -> Result<Lowered> {
        match plan {
            LogicalPlan::Projection(projection) => {
                let (mut lowered, exprs) = self.lower_with(&projection.input, &projection.expr)?;
                lowered.columns = self.with_windows(&mut lowered, exprs);
                Ok(lowered)
            }
            LogicalPlan::Filter(filter) => self.filter(filter),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            LogicalPlan::Window(window) => self.window(window),
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Union(union) => self.union(union),
            LogicalPlan::Limit(limit) => self.limit(limit),
            LogicalPlan::Unnest(unnest) => self.unnest(unnest),
            LogicalPlan::Values(values) => self.values(values),
            LogicalPlan::EmptyRelation(empty) => self.empty(empty),
            _ => match HiveNode::of(plan) {
                Some(node) => self.hive_node(node, plan),
                None => bail!(Internal, "the planner has no rule for {}", plan.display()),
            },
        }
    }

    fn hive_node(&mut self, node: &HiveNode, plan: &LogicalPlan) -> Result<Lowered> {
        match &*node.kind {
            Kind::Scan(read) => self.scan(read, plan, &[]),
            Kind::Rows(batch) => {
                self.rows(plan.schema(), batch.columns().to_vec(), batch.num_rows())
            }
            Kind::Replay(shared) => self.replay(shared),
            Kind::Arrange { distribute, sort, global } => {
                self.arrange(node, distribute, sort, *global)
            }
            Kind::Counter => self.counter(node),
            Kind::Transform(script) => self.transform(&node.inputs[0], script),
            Kind::Write(specs) => self.write(&node.inputs, specs),
            Kind::Broadcast => {
                let mut lowered = self.lower(&node.inputs[0])?;
                lowered.node.push(Op::Broadcast);
                Ok(lowered)
            }
            Kind::Apply { subquery, parameters, runs } => {
                let (mut lowered, values) = self.lower_with(&node.inputs[0], &node.expressions)?;
                let parameters = parameters
                    .iter()
                    .cloned()
                    .zip(self.compute(&mut lowered.node, values))
                    .collect();
                let result = (
                    self.name("subquery"),
                    plan.schema().field(lowered.columns.len()).data_type().clone(),
                );
                lowered.columns.push(result.0.clone());
                lowered.node.push(Op::Apply(Apply {
                    subquery: subquery.clone(),
                    parameters,
                    runs: runs.clone(),
                    result,
                }));
                Ok(lowered)
            }
        }
    }

    fn filter(&mut self, filter: &logical::Filter) -> Result<Lowered> {
        let conditions = split_conjunction(&filter.predicate);
        if let Some(Kind::Scan(read)) = HiveNode::of(&filter.input).map(|node| &*node.kind) {
            return self.scan(read, &filter.input, &conditions);
        }
        let (mut lowered, mut conditions) = self.lower_with(&filter.input, conditions)?;
        self.limit_ranks(&mut lowered, &mut conditions)?;
        if let Some(condition) = conjunction(conditions) {
            lowered.node.push(Op::Filter(condition));
        }
        Ok(lowered)
    }

    fn join(&mut self, join: &logical::Join) -> Result<Lowered> {
        let (mut left, mut right) = (self.lower(&join.left)?, self.lower(&join.right)?);
        let scope = Scope::new([
            (&*join.left, left.columns.as_slice()),
            (&*join.right, right.columns.as_slice()),
        ]);
        let mut on: Vec<_> = join
            .on
            .iter()
            .map(|(left, right)| Ok((scope.rewrite(left)?, scope.rewrite(right)?)))
            .collect::<Result<_>>()?;
        let filter = join.filter.as_ref().map(|filter| scope.rewrite(filter)).transpose()?;
        // A key is looked at more than once, so a random one is drawn beforehand.
        for (left_key, right_key) in &mut on {
            for (key, side) in [(left_key, &mut left.node), (right_key, &mut right.node)] {
                if key.is_volatile() {
                    *key = super::nodes::column(&self.compute(side, [key.clone()])[0]);
                }
            }
        }
        let kind = join.join_type;
        let mark =
            matches!(kind, JoinType::LeftMark | JoinType::RightMark).then(|| self.name("mark"));
        let visible = match kind {
            JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => vec![&left],
            JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => vec![&right],
            JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full => {
                vec![&left, &right]
            }
        };
        let columns = visible.iter().flat_map(|side| &side.columns).chain(&mark).cloned().collect();
        let position = visible.iter().flat_map(|side| &side.position).cloned().collect();
        let sort = visible.iter().flat_map(|side| side.sort_keys()).cloned().collect();
        // A subquery in WHERE becomes a semi join, or a join with one row, and only filters.
        let only_filters =
            matches!(kind, JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark)
                || right.position.is_empty();
        let arrangement = match left.arrangement.take_if(|_| only_filters) {
            Some(mut arrangement) => {
                arrangement.is_sorted = false;
                Some(arrangement)
            }
            None => Arrangement::inherited(sort),
        };
        for side in [&mut left, &mut right] {
            self.forget_order(side, "a join needs no order");
        }
        let op = Op::Join(Join { nulls: join.null_equality, mark, ..Join::new(kind, on, filter) });
        let node = Node { op, inputs: vec![left.node, right.node] };
        Ok(Lowered { node, columns, position, arrangement })
    }

    fn limit(&mut self, limit: &logical::Limit) -> Result<Lowered> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            bail!(FeatureNotSupported, "LIMIT and OFFSET must be constants");
        };
        let mut lowered = self.lower(&limit.input)?;
        if skip > 0 || fetch.is_some() {
            // DataFusion's sort cannot keep no rows.
            let kept = fetch.map(|fetch| fetch.saturating_add(skip).max(1));
            self.sort_for_reader(&mut lowered, kept)?;
            lowered.node.push(Op::Limit { skip, fetch });
            // In Hive, the rows of a LIMIT pass through one reducer.
            lowered.arrangement = lowered.arrangement.map(Arrangement::on_one_reducer);
        }
        Ok(lowered)
    }

    fn unnest(&mut self, unnest: &logical::Unnest) -> Result<Lowered> {
        let mut lowered = self.lower(&unnest.input)?;
        let (mut copies, mut lists, mut structs, mut columns) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (index, (name, field)) in
            lowered.columns.iter().zip(unnest.input.schema().fields()).enumerate()
        {
            let is_list = unnest.list_type_columns.iter().any(|(at, _)| *at == index);
            if !is_list && !unnest.struct_type_columns.contains(&index) {
                columns.push(name.clone());
                continue;
            }
            // The column is replaced, and others may still want it whole.
            let copy = self.name(name);
            copies.push((copy.clone(), super::nodes::column(name)));
            if let arrow::datatypes::DataType::Struct(fields) = field.data_type() {
                let fields = fields.iter().map(|field| self.name(field.name())).collect_vec();
                columns.extend(fields.iter().cloned());
                structs.push((copy, fields));
            } else {
                columns.push(copy.clone());
                lists.push(copy);
            }
        }
        let multiplies = !lists.is_empty();
        lowered.node.push(Op::Compute(copies));
        lowered.node.push(Op::Unnest { lists, structs, nulls: unnest.options.null_handling });
        if multiplies {
            let element = self.name("element");
            lowered.node.push(Op::Number(element.clone()));
            // A sort that is still to come must keep each row's elements in their order.
            if let Some(arrangement) = &mut lowered.arrangement {
                arrangement.is_stable = true;
            }
            lowered.position.push(element);
        }
        Ok(Lowered { columns, ..lowered })
    }
}

impl Lowered {
    /// The order that the rows are in, as far as a user can tell.
    fn visible_order(&self) -> Vec<Key> {
        self.sort_keys()
            .iter()
            .cloned()
            .chain(self.position_keys())
            .unique_by(|key| key.name.clone())
            .collect()
    }

    fn sort_keys(&self) -> &[Key] {
        self.arrangement.as_ref().map_or(&[], |arrangement| &arrangement.sort)
    }

    fn position_keys(&self) -> impl Iterator<Item = Key> {
        self.position.iter().cloned().map(Key::ascending)
    }
}
