//! GROUP BY: in one go on one partition, and otherwise map-side first.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::LoweredAggregateBuilder;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode};
use itertools::Itertools;

use super::{Boundary, Builder, Compiler, Step, only, wanted};
use crate::error::Result;
use crate::exec::{GroupExec, MapSideExec, Operator, UnorderedExec};
use crate::functions::ignores_repeats;
use crate::plan::nodes::column;
use crate::plan::tree::{Aggregate, Name, Names, Node, Op, referenced};

impl Builder<'_> {
    pub(super) fn aggregate(
        &mut self,
        aggregate: &Aggregate,
        input: &Node,
        needed: &Names,
    ) -> Result<Step> {
        let mut calls = wanted(&aggregate.calls, needed);
        if calls.is_empty() && aggregate.groups.is_empty() {
            calls.extend(aggregate.calls.first());
        }
        let exprs = aggregate.groups.iter().chain(calls.iter().copied()).map(|(_, expr)| expr);
        let (below, columns) = (only(referenced(exprs)), key_columns(aggregate));
        self.ignores_repeats = self.environment.rules_are_on()
            && input.plain_scan().is_some()
            && !input.any(&Op::is_volatile)
            && calls.iter().all(|(_, call)| ignores_repeats(call) && !call.is_volatile())
            && !aggregate.groups.iter().any(|(_, key)| key.is_volatile());
        let mut step = match input.op {
            // A function of order needs each group's rows on one worker before they are sorted.
            Op::Sort { .. } if !columns.is_empty() => {
                self.placed(input, &below, |builder, step| builder.keyed(step, &columns))?
            }
            _ => self.build(input, &below)?,
        };
        // Whether a group's rows may be on several workers.
        let is_apart = !step.keeps_together(&columns);
        let spread_keys = renamed_keys(&step, aggregate);
        let schema = step.schema();
        let compiler = Compiler::new(&schema)?;
        let (mut functions, mut filters) = (Vec::new(), Vec::new());
        for (name, call) in &calls {
            let call = compiler.prepared(call)?;
            let builder = LoweredAggregateBuilder::new(
                &call,
                &compiler.schema,
                &schema,
                &compiler.properties,
                &compiler.context,
            );
            let lowered = builder.with_name(name).build()?;
            functions.push(lowered.aggregate);
            filters.push(lowered.filter);
        }
        let mut groups = grouping(aggregate, &compiler)?;

        let keys = aggregate.groups.iter().map(|(name, _)| name).join(", ");
        let results = calls.iter().map(|(name, _)| name).join(", ");
        let text = match (keys.is_empty(), results.is_empty()) {
            (true, _) => format!("Aggregate: {results}"),
            (_, true) => format!("Group by {keys}"),
            _ => format!("Group by {keys}: {results}"),
        };
        let stage = |mode, groups: &PhysicalGroupBy, step: &Step| {
            AggregateExec::try_new(
                mode,
                groups.clone(),
                functions.clone(),
                filters.clone(),
                step.exec.clone(),
                schema.clone(),
            )
        };
        let run = |mode, groups: &PhysicalGroupBy, mut step: Step| -> Result<Step> {
            let mut exec = stage(mode, groups, &step)?;
            // With only some keys in order, DataFusion compares those, and fails on a map.
            if let InputOrderMode::PartiallySorted(keys) = exec.input_order_mode()
                && keys.iter().any(|&key| exec.schema().field(key).data_type().is_nested())
            {
                let hidden =
                    UnorderedExec.plan(Some(step.exec.clone()), step.schema(), step.partitions());
                step = step.then(hidden);
                exec = stage(mode, groups, &step)?;
            }
            Ok(step.then(Arc::new(exec)))
        };
        let brought_together = |step: Step, groups: &PhysicalGroupBy| match is_apart {
            true => self.keyed(step, &names(groups)),
            false => Ok(step.spread_by(spread_keys.clone())),
        };
        let with_id = |step: Step| match &aggregate.sets {
            Some((_, id)) => step.with_name_at(aggregate.groups.len(), id),
            None => Ok(step),
        };
        if (step.partitions() > 1 || is_apart)
            && !groups.is_empty()
            && self.environment.rules_are_on()
        {
            let schema = stage(AggregateMode::Single, &groups, &step)?.schema();
            let partial = stage(AggregateMode::Partial, &groups, &step)?;
            let map_side = MapSideExec { partial: partial.clone() };
            let exec = map_side.plan(Some(step.exec.clone()), partial.schema(), step.partitions());
            let (step, text) = match is_apart {
                true => (step.then(exec).saying(format!("{text} (map side)")), text),
                false => (step.then(exec), format!("{text}, map side first")),
            };
            let step = brought_together(step, &groups.as_final())?;
            let exec = GroupExec::new(partial).plan(Some(step.exec.clone()), schema, self.threads);
            return with_id(step.then(exec).saying(text).starting(Boundary::Reducers));
        }
        let mut mode = AggregateMode::Single;
        if step.partitions() > 1 || is_apart || aggregate.sets.is_some() {
            step = run(AggregateMode::Partial, &groups, step)?.saying(format!("{text} (map side)"));
            groups = groups.as_final();
            step = brought_together(step, &groups)?.grouped_by(&names(&groups), self.threads)?;
            mode = if step.partitions() > 1 {
                AggregateMode::FinalPartitioned
            } else {
                AggregateMode::Final
            };
        } else {
            step = brought_together(step, &groups)?;
        }
        with_id(run(mode, &groups, step)?.saying(text))
    }
}

fn names(groups: &PhysicalGroupBy) -> Vec<Name> {
    groups.expr().iter().map(|(_, name)| name.clone()).collect()
}

/// The input columns that are keys of every group.
fn key_columns(aggregate: &Aggregate) -> Vec<Name> {
    let keys = aggregate.groups.iter().filter(|_| aggregate.sets.is_none());
    keys.filter_map(|(_, key)| Some(key.try_as_col()?.name.clone())).collect()
}

/// The lists of columns by which `input` is spread, under the names that they have as groups.
fn renamed_keys(input: &Step, aggregate: &Aggregate) -> Vec<Vec<Name>> {
    let renamed = |name: &Name| {
        let group = aggregate.groups.iter().find(|(_, key)| *key == column(name));
        group.map(|(group, _)| group.clone())
    };
    input.spread_keys().iter().filter_map(|list| list.iter().map(renamed).collect()).collect()
}

fn grouping(aggregate: &Aggregate, compiler: &Compiler) -> Result<PhysicalGroupBy> {
    let groups =
        aggregate.groups.iter().map(|(name, expr)| Ok((compiler.compile_key(expr)?, name.clone())));
    let groups = groups.collect::<Result<Vec<_>>>()?;
    let Some((sets, _)) = &aggregate.sets else { return Ok(PhysicalGroupBy::new_single(groups)) };
    let null = |(group, name): &(Arc<dyn PhysicalExpr>, String)| {
        Ok((
            lit(ScalarValue::try_from(group.data_type(compiler.schema.as_arrow())?)?),
            name.clone(),
        ))
    };
    let nulls = groups.iter().map(null).collect::<Result<_>>()?;
    Ok(PhysicalGroupBy::new(groups, nulls, sets.clone(), true))
}
