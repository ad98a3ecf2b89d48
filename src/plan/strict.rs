//! Hive's strict checks (`HiveConf.StrictChecks`), which refuse queries that look costly.
//!
//! Hive makes them after its optimizer has moved filters, inferred more and reordered the joins. So
//! that nothing which passes there is refused here, a condition counts wherever it stands.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::{merge_schema, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, FetchType, Join, LogicalPlan, Operator};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use itertools::Itertools;

use super::nodes::{HiveNode, Kind, ScanColumn};
use crate::error;
use crate::error::Result;
use crate::settings::Settings;
use crate::warehouse::Table;

const MODE: &str = "hive.mapred.mode";
const PARTITION_FILTER: &str = "hive.strict.checks.no.partition.filter";
const ORDER_BY: &str = "hive.strict.checks.orderby.no.limit";
const CARTESIAN: &str = "hive.strict.checks.cartesian.product";
pub const STRICT_CHECKS: [&str; 3] = [PARTITION_FILTER, ORDER_BY, CARTESIAN];

/// Checks the `plans` of one statement, as the binder made them. `sorts_all` tells whether one of
/// its outermost queries has ORDER BY and no LIMIT: in a subquery, Hive drops that before it looks.
pub fn check_strictly<'a>(
    plans: impl IntoIterator<Item = &'a LogicalPlan>,
    sorts_all: bool,
    settings: &Settings,
) -> Result<()> {
    // Once the mode is set, whatever to, it overrules the three.
    let mode = settings.get(MODE);
    let is_on = |check| mode.map_or(settings.flag(check, false), |mode| mode == "strict");
    if !STRICT_CHECKS.into_iter().any(is_on) {
        return Ok(());
    }
    let refusal = |check, what: &str, remedy: &str| {
        let (name, on, off) =
            mode.map_or((check, "true", "false"), |_| (MODE, "strict", "nonstrict"));
        Err(error!(AccessRuleViolation, "{name}={on} forbids {what}")
            .hint(format!("{remedy}, or SET {name}={off}.")))
    };
    let mut survey = Survey::default();
    plans.into_iter().try_for_each(|plan| survey.visit(plan))?;
    // Clients must still be able to read the catalogs.
    if survey.sources.iter().all(|source| source.table.is_none()) {
        return Ok(());
    }
    if is_on(ORDER_BY) && sorts_all {
        return refusal(ORDER_BY, "ORDER BY without LIMIT", "Add a LIMIT, use SORT BY");
    }
    if is_on(CARTESIAN) && survey.has_product() {
        return refusal(CARTESIAN, "a cartesian product", "Join the two sides on an equality");
    }
    match survey.unfiltered_table().filter(|_| is_on(PARTITION_FILTER)) {
        Some(table) => refusal(
            PARTITION_FILTER,
            &format!("reading {} without a partition filter", table.qualified_name()),
            &format!(
                "Add a condition on {}",
                table.partition_keys.iter().map(|key| &key.name).join(" or ")
            ),
        ),
        None => Ok(()),
    }
}

/// What a statement reads, and what its conditions say of that.
#[derive(Default)]
struct Survey<'a> {
    sources: Vec<Source<'a>>,
    /// By a column's id.
    origins: HashMap<String, BTreeSet<Origin>>,
    /// The sources of the two sides of each join that can multiply rows.
    joins: Vec<[Range<usize>; 2]>,
    shared: HashSet<*const LogicalPlan>,
}

/// A leaf of the plan.
struct Source<'a> {
    table: Option<&'a Table>,
    is_filtered: bool,
    /// The same for all sources that equalities connect.
    group: usize,
}

/// What a column is computed from.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    Source(usize),
    /// A partition key or a virtual column of that source. A condition on either can prune files.
    Key(usize),
}

impl<'a> Survey<'a> {
    #[recursive::recursive]
    fn visit(&mut self, plan: &'a LogicalPlan) -> Result<()> {
        let kind = HiveNode::of(plan).map(|node| &*node.kind);
        if let Some(Kind::Replay(shared)) = kind
            && self.shared.insert(Arc::as_ptr(&shared.0))
        {
            self.visit(&shared.0)?;
        }
        let (first, mut sides) = (self.sources.len(), Vec::new());
        for input in plan.inputs() {
            let start = self.sources.len();
            self.visit(input)?;
            sides.push(start..self.sources.len());
        }
        if sides.is_empty() {
            self.add_source(plan, kind);
        }
        let below = first..self.sources.len();
        match plan {
            LogicalPlan::Projection(projection) => self.define(&projection.expr)?,
            LogicalPlan::Aggregate(aggregate) => self.define(&aggregate.group_expr)?,
            LogicalPlan::Filter(filter) => self.note(&filter.predicate, plan, below.clone())?,
            LogicalPlan::Join(join) => {
                let keys = join.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
                for condition in keys.chain(join.filter.clone()) {
                    self.note(&condition, plan, below.clone())?;
                }
                self.joins.extend(sides.try_into().ok().filter(|_| multiplies(join)));
            }
            LogicalPlan::Limit(limit)
                if matches!(limit.get_fetch_type()?, FetchType::Literal(Some(0))) =>
            {
                self.excuse(below.clone());
            }
            _ => {}
        }
        for field in plan.schema().fields() {
            let origins = self.origins.entry(field.name().clone()).or_default();
            if origins.is_empty() {
                origins.extend(below.clone().map(Origin::Source));
            }
        }
        match kind {
            Some(Kind::Apply { subquery, .. }) => self.visit(subquery),
            _ => Ok(()),
        }
    }

    fn add_source(&mut self, plan: &LogicalPlan, kind: Option<&'a Kind>) {
        let (number, mut table) = (self.sources.len(), None);
        for (at, field) in plan.schema().fields().iter().enumerate() {
            let mut origins = BTreeSet::from([Origin::Source(number)]);
            match kind {
                Some(Kind::Scan(read)) => {
                    table = Some(&*read.table);
                    let data = read.table.columns.len();
                    if !matches!(read.columns[at], ScanColumn::Table(index) if index < data) {
                        origins.insert(Origin::Key(number));
                    }
                }
                Some(Kind::Replay(shared)) => {
                    let inner = self.origins.get(shared.0.schema().field(at).name());
                    origins.extend(
                        inner.into_iter().flatten().filter(|it| matches!(it, Origin::Key(_))),
                    );
                }
                _ => {}
            }
            self.origins.insert(field.name().clone(), origins);
        }
        self.sources.push(Source { table, is_filtered: false, group: number });
    }

    fn origins_of(&self, expr: &Expr) -> Result<BTreeSet<Origin>> {
        let mut origins = BTreeSet::new();
        expr.apply(|part| {
            if let Expr::Column(column) | Expr::OuterReferenceColumn(_, column) = part {
                origins.extend(self.origins.get(&column.name).into_iter().flatten());
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(origins)
    }

    /// The branches of a union define the same ids.
    fn define(&mut self, exprs: &[Expr]) -> Result<()> {
        for expr in exprs {
            if let Expr::Alias(alias) = expr {
                let origins = self.origins_of(expr)?;
                self.origins.entry(alias.name.clone()).or_default().extend(origins);
            }
        }
        Ok(())
    }

    /// Learns from the `condition` of `plan`, which has the sources `below`.
    fn note(&mut self, condition: &Expr, plan: &LogicalPlan, below: Range<usize>) -> Result<()> {
        for origin in self.origins_of(condition)? {
            if let Origin::Key(source) = origin {
                self.sources[source].is_filtered = true;
            }
        }
        // This takes an equality out of an OR whose every part has it.
        let context = SimplifyContext::builder().with_schema(merge_schema(&plan.inputs()).into());
        let simple = ExprSimplifier::new(context.build()).simplify(condition.clone())?;
        if simple.as_literal().is_some_and(|value| *value != true.into()) {
            self.excuse(below);
        }
        for part in [condition, &simple].into_iter().flat_map(split_conjunction) {
            if let Expr::BinaryExpr(BinaryExpr { left, op, right }) = part
                && matches!(op, Operator::Eq | Operator::IsNotDistinctFrom)
            {
                let (left, right) = (self.origins_of(left)?, self.origins_of(right)?);
                if !left.is_empty() && !right.is_empty() {
                    self.connect(left.union(&right).filter_map(|origin| match origin {
                        Origin::Source(source) => Some(*source),
                        Origin::Key(_) => None,
                    }));
                }
            }
        }
        Ok(())
    }

    /// For sources whose rows are not wanted, as when a client asks only for the columns.
    fn excuse(&mut self, sources: Range<usize>) {
        self.sources[sources].iter_mut().for_each(|source| source.is_filtered = true);
    }

    fn groups_of(&self, sources: impl Iterator<Item = usize>) -> BTreeSet<usize> {
        sources.map(|source| self.sources[source].group).collect()
    }

    fn connect(&mut self, sources: impl Iterator<Item = usize>) {
        let groups = self.groups_of(sources);
        let Some(&first) = groups.first() else { return };
        let members = self.sources.iter_mut().filter(|source| groups.contains(&source.group));
        members.for_each(|source| source.group = first);
    }

    fn has_product(&self) -> bool {
        self.joins
            .iter()
            .cloned()
            .any(|[left, right]| self.groups_of(left).is_disjoint(&self.groups_of(right)))
    }

    fn unfiltered_table(&self) -> Option<&'a Table> {
        let unfiltered = self.sources.iter().filter(|source| !source.is_filtered);
        unfiltered.filter_map(|source| source.table).find(|table| table.is_partitioned())
    }
}

/// Whether it can give a row for each pair. The joins that stand for subqueries cannot, unless they
/// have keys.
fn multiplies(join: &Join) -> bool {
    matches!(join.join_type, JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full)
        && [&join.left, &join.right].iter().all(|side| side.max_rows().is_none_or(|rows| rows > 1))
}
