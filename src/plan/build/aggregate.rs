//! GROUP BY: in one go on one partition, and otherwise map-side first.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::LoweredAggregateBuilder;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use itertools::Itertools;

use super::{Boundary, Builder, Compiler, Step, only, wanted};
use crate::error::Result;
use crate::exec::{GroupExec, MapSideExec, Operator};
use crate::plan::tree::{Aggregate, Names, Node, referenced};
use datafusion::physical_plan::ExecutionPlan;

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
        let mut step = self.build(input, &only(referenced(exprs)))?;
        let schema = step.schema();
        let compiler = Compiler::new(&schema)?;
        let (mut functions, mut filters) = (Vec::new(), Vec::new());
        for (name, call) in &calls {
            let builder = LoweredAggregateBuilder::new(
                call,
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
        let run = |mode, groups: &PhysicalGroupBy, step: Step| {
            stage(mode, groups, &step).map(|exec| step.then(Arc::new(exec)))
        };
        if step.partitions() > 1
            && !groups.is_empty()
            && aggregate.sets.is_none()
            && self.environment.rules_are_on()
        {
            let schema = stage(AggregateMode::Single, &groups, &step)?.schema();
            let partial = stage(AggregateMode::Partial, &groups, &step)?;
            let map_side = MapSideExec { partial: partial.clone() };
            let exec = map_side.plan(Some(step.exec.clone()), partial.schema(), step.partitions());
            let step = step.then(exec);
            let exec = GroupExec::new(partial).plan(Some(step.exec.clone()), schema, self.threads);
            return Ok(step
                .then(exec)
                .saying(format!("{text}, map side first"))
                .starting(Boundary::Reducers));
        }
        let mut mode = AggregateMode::Single;
        if step.partitions() > 1 || aggregate.sets.is_some() {
            step = run(AggregateMode::Partial, &groups, step)?.saying(format!("{text} (map side)"));
            groups = groups.as_final();
            step = step.grouped_by(
                &groups.expr().iter().map(|(_, name)| name.clone()).collect_vec(),
                self.threads,
            )?;
            mode = if step.partitions() > 1 {
                AggregateMode::FinalPartitioned
            } else {
                AggregateMode::Final
            };
        }
        step = run(mode, &groups, step)?.saying(text);
        match &aggregate.sets {
            Some((_, id)) => step.with_name_at(aggregate.groups.len(), id),
            None => Ok(step),
        }
    }
}

fn grouping(aggregate: &Aggregate, compiler: &Compiler) -> Result<PhysicalGroupBy> {
    let groups =
        aggregate.groups.iter().map(|(name, expr)| Ok((compiler.compile(expr)?, name.clone())));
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
