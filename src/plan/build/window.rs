//! Window functions.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::{Expr, ExprSchemable, WindowFunctionDefinition};
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, SlidingAggregateWindowExpr};
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use datafusion::physical_plan::{InputOrderMode, WindowExpr};
use datafusion::physical_planner::create_window_expr_with_name;
use itertools::Itertools;

use super::{Builder, Compiler, Step, with};
use crate::error::Result;
use crate::exec::{Extent, GroupWindowExec, Operator, Ranking, SortKeyExec, WindowCall};
use crate::functions::for_sliding_frame;
use crate::plan::nodes::column;
use crate::plan::tree::{Definition, Frame, Names, Node, referenced};

impl Builder<'_> {
    pub(super) fn window(
        &mut self,
        frame: &Frame,
        calls: &[&Definition],
        input: &Node,
        needed: &Names,
    ) -> Result<Step> {
        if calls.is_empty() {
            return self.build(input, needed);
        }
        let needed = with(needed, referenced(calls.iter().map(|(_, call)| call)));
        let keys = [frame.order.as_slice(), &frame.ties].concat();
        let mut step = self.sorted(input, &needed, &frame.partition, &keys)?;
        // DataFusion finds a row's peers by comparing keys, and cannot compare nested ones as the
        // sort did. It is given the bytes that they were sorted by.
        let mut peers = None;
        let order = step.sort_columns(&frame.order)?;
        if order.iter().any(|&(at, _)| step.schema().field(at).data_type().is_nested()) {
            let name = format!("peers of {}", calls[0].0);
            peers = Some(column(&name).sort(true, false));
            let exec =
                SortKeyExec(order).plan_adding(step.exec.clone(), &name, DataType::LargeBinary);
            step = step.then(exec);
        }
        let compiler = Compiler::new(&step.schema())?;
        let Compiler { schema, properties, context } = &compiler;
        let function = |(name, call): &&Definition| {
            let mut call = without_subtraction(compiler.prepared(call)?, schema);
            if let (Expr::WindowFunction(call), Some(peers)) = (&mut call, &peers) {
                call.params.order_by = vec![peers.clone()];
            }
            create_window_expr_with_name(&call, name, schema, properties, context)
        };
        let functions: Vec<_> = calls.iter().map(function).try_collect()?;

        let rules_are_on = self.environment.rules_are_on();
        let choose = |((_, call), function): (&&Definition, &Arc<dyn WindowExpr>)| {
            let shortcut = shortcut(call, function).filter(|_| rules_are_on);
            shortcut.unwrap_or_else(|| WindowCall::Other(Arc::clone(function)))
        };
        let operator = GroupWindowExec {
            groups: step.indices(&frame.partition)?,
            order: step.indices(frame.order.iter().map(|key| &key.name))?,
            calls: calls.iter().zip(&functions).map(choose).collect(),
        };
        // Without PARTITION BY the one group is the whole input, so it had better stream.
        let exec = if frame.partition.is_empty()
            && !operator.streams()
            && functions.iter().all(|function| function.uses_bounded_memory())
        {
            let input = step.exec.clone();
            Arc::new(BoundedWindowAggExec::try_new(
                functions,
                input,
                InputOrderMode::Sorted,
                false,
            )?)
        } else {
            let added: Vec<_> = functions.iter().map(|function| function.field()).try_collect()?;
            let schema = Schema::new([schema.fields().to_vec(), added].concat());
            operator.plan(Some(step.exec.clone()), Arc::new(schema), step.partitions())
        };
        Ok(step
            .then(exec)
            .saying(format!("Window: {}", calls.iter().map(|(name, _)| name).join(", "))))
    }
}

/// `call`, with a function that stays right when rows leave its frame.
fn without_subtraction(mut call: Expr, schema: &DFSchema) -> Expr {
    if let Ok(output) = call.get_type(schema)
        && let Expr::WindowFunction(window) = &mut call
        && !window.params.window_frame.start_bound.is_unbounded()
        && let WindowFunctionDefinition::AggregateUDF(function) = &window.fun
        && let Some(function) = for_sliding_frame(function, &output)
    {
        window.fun = function.into();
    }
    call
}

/// The way to evaluate `call` over many groups at once, if there is one.
fn shortcut(call: &Expr, function: &Arc<dyn WindowExpr>) -> Option<WindowCall> {
    let Expr::WindowFunction(call) = call else { return None };
    let (name, params) = (call.fun.name(), &call.params);
    let skips_nulls = params.null_treatment == Some(NullTreatment::IgnoreNulls);
    let is_end = matches!(name, "first_value" | "last_value");
    if params.filter.is_some() || params.distinct || skips_nulls && !is_end {
        return None;
    }
    if let Some(ranking) = Ranking::named(name) {
        return Some(WindowCall::Ranking(ranking));
    }
    if let "lag" | "lead" = name {
        let ScalarValue::Int64(Some(distance)) = params.args.get(1)?.as_literal()? else {
            return None;
        };
        // The physical function has only the value among its expressions.
        let default =
            params.args.get(2).and_then(Expr::as_literal).filter(|value| !value.is_null());
        let default = default.cloned().map(datafusion::physical_expr::expressions::lit);
        return Some(WindowCall::Shift {
            value: function.expressions().first()?.clone(),
            by: if name == "lag" { -distance } else { *distance },
            default,
        });
    }
    let frame = &params.window_frame;
    let extent = Extent::of(frame)?;
    if is_end {
        let value = function.expressions().first()?.clone();
        return Some(WindowCall::End { value, extent, is_last: name == "last_value", skips_nulls });
    }
    let aggregate = match function.as_any().downcast_ref::<PlainAggregateWindowExpr>() {
        Some(growing) => growing.get_aggregate_expr(),
        None => {
            function.as_any().downcast_ref::<SlidingAggregateWindowExpr>()?.get_aggregate_expr()
        }
    };
    let aggregate =
        aggregate.groups_accumulator_supported().then(|| Arc::new(aggregate.clone()))?;
    Some(match frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded() {
        true => WindowCall::Total(aggregate),
        false => WindowCall::Moving(aggregate, extent, function.clone()),
    })
}
