//! Joins, as `plan::joins` has chosen them.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::{JoinSide, JoinType};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter, build_join_schema};
use itertools::Itertools;

use super::{Builder, Compiler, Step, only, physical, with};
use crate::cluster::{OwnShareExec, Route};
use crate::error::Result;
use crate::exec::{InterruptExec, JoinExec, JoinMethod, KeySet, Matcher, Operator};
use crate::plan::explain;
use crate::plan::tree::{Join, Meeting, Name, Names, Node, Op, referenced};

impl Builder<'_> {
    pub(super) fn join(
        &mut self,
        join: &Join,
        held: &Node,
        streamed: &Node,
        needed: &Names,
    ) -> Result<Step> {
        let method = match join.method {
            _ if join.on.is_empty() => format!("Nested loop join, holding {}", tables(held)),
            JoinMethod::Map => format!("Map join, holding {}", tables(held)),
            JoinMethod::ByBucket => {
                format!("Bucket map join, holding a bucket of {} at a time", tables(held))
            }
            JoinMethod::MergeByBucket => {
                "Sort-merge bucket join, with no shuffle or sort".to_owned()
            }
        };
        let held_rows = held.measured_rows().map_or(0, |rows| rows as usize / self.tasks.count);
        let conditions = join.on.iter().flat_map(|(left, right)| [left, right]).chain(&join.filter);
        let below = with(needed, referenced(conditions));
        let (held, streamed) = (self.exactly(held, &below)?, self.exactly(streamed, &below)?);
        let key_sets =
            join.key_sets.iter().map(|&(key, id)| (key, self.key_sets.get(id))).collect();
        let Sides { mut held, streamed, key_sets } =
            self.meet(join, Sides { held, streamed, key_sets })?;
        let spread_keys = spread_keys(join.kind, &held, &streamed);

        let mut interrupt = InterruptExec::default();
        let filter = join
            .filter
            .as_ref()
            .map(|filter| join_filter(filter, &held, &streamed, &mut interrupt))
            .transpose()?;
        let (all, sides) = build_join_schema(&held.schema(), &streamed.schema(), &join.kind);
        let kept = (0..sides.len())
            .filter(|&at| needed.contains(all.field(at).name()) || sides[at].side == JoinSide::None)
            .collect_vec();
        let exec: Arc<dyn ExecutionPlan> = if join.on.is_empty() {
            held = held.gathered();
            Arc::new(NestedLoopJoinExec::try_new(
                held.exec.clone(),
                streamed.exec.clone(),
                filter,
                &join.kind,
                Some(kept),
            )?)
        } else {
            let key = |key, side: &Step| Compiler::new(&side.schema())?.compile_key(key);
            let on =
                join.on.iter().map(|(left, right)| Ok((key(left, &held)?, key(right, &streamed)?)));
            let schema = Arc::new(all.project(&kept)?);
            let matcher = Matcher {
                kind: join.kind,
                on: on.collect::<Result<_>>()?,
                filter,
                nulls: join.nulls,
                kept,
            };
            let partitions = if join.method == JoinMethod::Map {
                streamed.partitions()
            } else {
                streamed.partitions().min(self.threads)
            };
            JoinExec::new(held.exec.clone(), matcher, join.method, key_sets, held_rows).plan(
                Some(streamed.exec.clone()),
                schema,
                partitions,
            )
        };
        let last = exec.schema().fields().len().saturating_sub(1);
        let step = Step::over(vec![held, streamed], exec)
            .spread_by(spread_keys)
            .saying(format!("{method}: {}", describe(join)));
        let exec = interrupt.plan(Some(step.exec.clone()), step.schema(), step.partitions());
        let step = step.then(exec);
        match &join.mark {
            Some(mark) => step.with_name_at(last, mark),
            None => Ok(step),
        }
    }

    /// Brings the rows that may match to the same worker.
    fn meet(&self, join: &Join, sides: Sides) -> Result<Sides> {
        if join.method != JoinMethod::Map {
            return Ok(sides);
        }
        let Sides { held, streamed, key_sets } = sides;
        let (held_keys, streamed_keys): (Vec<_>, Vec<_>) = join.on.iter().cloned().unzip();
        let held = match join.meeting {
            way if way == Meeting::OnOneWorker || !streamed.is_spread() => {
                let (held, streamed) = (self.collected(held), self.collected(streamed));
                return Ok(Sides { held, streamed, key_sets });
            }
            Meeting::Broadcast => {
                return Ok(Sides {
                    held: self.sent(held, Route::All, "every row")?,
                    streamed,
                    key_sets,
                });
            }
            Meeting::FilteredShuffle => {
                let held = self.sent(held, Route::All, "every row")?;
                let keeper = OwnShareExec::new(compiled(&held_keys, &held)?, key_sets, self.tasks);
                let exec = keeper.plan(Some(held.exec.clone()), held.schema(), held.partitions());
                let text = "Give the keys to the scans, and keep this worker's share";
                held.then(exec).saying(text).spread_by(names_of(&held_keys).into_iter().collect())
            }
            Meeting::Shuffle | Meeting::OnOneWorker => self.divided(held, &held_keys)?,
        };
        // The join sees only some of the held keys, which must not filter any scan.
        Ok(Sides { held, streamed: self.divided(streamed, &streamed_keys)?, key_sets: Vec::new() })
    }

    /// The rows on all workers, divided by exactly these keys.
    fn divided(&self, step: Step, keys: &[Expr]) -> Result<Step> {
        let names = names_of(keys);
        if names.as_ref().is_some_and(|names| step.spread_keys().contains(names)) {
            return Ok(step);
        }
        let how = format!("by {}", keys.iter().map(explain::abridged).join(", "));
        let route = Route::Keys(compiled(keys, &step)?);
        Ok(self.sent(step, route, &how)?.spread_by(names.into_iter().collect()))
    }
}

struct Sides {
    held: Step,
    streamed: Step,
    /// Those that the join is to fill.
    key_sets: Vec<(usize, Arc<KeySet>)>,
}

fn compiled(keys: &[Expr], step: &Step) -> Result<Vec<Arc<dyn PhysicalExpr>>> {
    keys.iter().map(|key| physical(key, &step.schema())).collect()
}

/// The columns that `keys` are, if each is one.
fn names_of(keys: &[Expr]) -> Option<Vec<Name>> {
    keys.iter().map(|key| Some(key.try_as_col()?.name.clone())).collect()
}

/// What a join's rows are divided by. A side that is filled up with NULLs tells nothing.
fn spread_keys(kind: JoinType, held: &Step, streamed: &Step) -> Vec<Vec<Name>> {
    let whole = [
        (held, !matches!(kind, JoinType::Right | JoinType::Full)),
        (streamed, !matches!(kind, JoinType::Left | JoinType::Full)),
    ];
    let sides = whole.into_iter().filter(|(_, is_whole)| *is_whole);
    sides.flat_map(|(side, _)| side.spread_keys().to_vec()).collect()
}

fn join_filter(
    condition: &Expr,
    left: &Step,
    right: &Step,
    interrupt: &mut InterruptExec,
) -> Result<JoinFilter> {
    let names = only(referenced([condition]));
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for (step, side) in [(left, JoinSide::Left), (right, JoinSide::Right)] {
        for index in step.indices_among(&names) {
            fields.push(step.schema().field(index).clone().with_nullable(true));
            columns.push(ColumnIndex { index, side });
        }
    }
    let schema = Arc::new(Schema::new(fields));
    Ok(JoinFilter::new(interrupt.watch(physical(condition, &schema)?), columns, schema))
}

/// The tables that `node` reads, for EXPLAIN.
fn tables(node: &Node) -> String {
    match &node.op {
        Op::Scan(scan) => scan.listing.table_name.clone(),
        _ if node.inputs.is_empty() => "values".to_owned(),
        _ => node.inputs.iter().map(tables).unique().join(" with "),
    }
}

fn describe(join: &Join) -> String {
    let kind = match join.kind {
        JoinType::Inner => "inner",
        JoinType::Left => "outer, keeping the held rows",
        JoinType::Right => "outer, keeping the streamed rows",
        JoinType::Full => "full outer",
        JoinType::LeftSemi | JoinType::RightSemi | JoinType::LeftMark | JoinType::RightMark => {
            "semi"
        }
        JoinType::LeftAnti | JoinType::RightAnti => "anti",
    };
    let equalities = join
        .on
        .iter()
        .map(|(left, right)| format!("{} = {}", explain::abridged(left), explain::abridged(right)));
    match equalities.chain(join.filter.iter().map(explain::abridged)).join(" AND ") {
        condition if condition.is_empty() => format!("{kind}, every pair"),
        condition => format!("{kind}, on {condition}"),
    }
}
