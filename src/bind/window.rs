//! OVER: windows and their frames.

use std::mem;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::{
    Expr, LogicalPlan, SortExpr, Window, WindowFrame, WindowFrameBound, WindowFrameUnits, cast,
};
use itertools::Itertools;

use super::call::{Callee, refuse_modifiers};
use super::relation::read;
use super::step::Step;
use super::{Binder, literal};
use crate::error::Result;
use crate::plan::SortKey;
use crate::sql::ast::{self, Call, FrameBound};
use crate::types::{Column, Type, Typed};
use crate::{bail, error, functions};

pub(super) struct WindowCall {
    function: WindowFunction,
    column: Column,
}

pub(super) fn plan(input: LogicalPlan, calls: Vec<WindowCall>) -> Result<LogicalPlan> {
    let calls = calls.into_iter().map(|call| Expr::from(call.function).alias(call.column.name));
    Ok(LogicalPlan::Window(Window::try_new(calls.collect(), input.into())?))
}

/// The rows that a call sees.
struct Over {
    partition_by: Vec<Typed>,
    order_by: Vec<SortKey>,
    frame: WindowFrame,
}

impl Binder<'_> {
    pub fn window_call(
        &mut self,
        callee: Callee,
        call: &Call,
        window: &ast::Window,
    ) -> Result<Typed> {
        if !self.frame.allows_windows {
            bail!(WindowingError, "a window function cannot stand here");
        }
        let window = self.inherited(window, 0)?;
        let over = self.over(&window)?;
        let enclosing = self.frame.enclosing_window.replace(window);
        let value = self.windowed(callee, call, over);
        self.frame.enclosing_window = enclosing;
        value
    }

    fn windowed(&mut self, callee: Callee, call: &Call, over: Over) -> Result<Typed> {
        match callee {
            Callee::Aggregate(name) => {
                if !call.order_by.is_empty() || call.ignore_nulls {
                    bail!(
                        FeatureNotSupported,
                        "{name} with OVER takes no ORDER BY or IGNORE NULLS of its own"
                    );
                }
                let (aggregate, filter) = self.aggregate_function(name, call)?;
                let mut function =
                    WindowFunction::new(aggregate.function.clone(), aggregate.args.clone());
                (function.params.distinct, function.params.filter) =
                    (aggregate.distinct, filter.map(Box::new));
                let column = self.add_window(name, aggregate.ty.clone(), function, over);
                aggregate.result(read(&column))
            }
            Callee::Window(name) => {
                refuse_modifiers(call)?;
                let arguments = self.arguments(call)?;
                self.window_function(name, arguments, call.ignore_nulls, over)
            }
            _ => bail!(WrongObjectType, "{} is not a window function", call.name),
        }
    }

    fn window_function(
        &mut self,
        name: &str,
        arguments: Vec<Typed>,
        ignore_nulls: bool,
        over: Over,
    ) -> Result<Typed> {
        let window = functions::window(name, self.for_function(name, arguments)?, self.context())?;
        let mut function = WindowFunction::new(window.function.clone(), window.args.clone());
        function.params.null_treatment =
            (ignore_nulls || window.ignore_nulls).then_some(NullTreatment::IgnoreNulls);
        let column = self.add_window(name, window.ty.clone(), function, over);
        window.result(read(&column))
    }

    /// `row_number() OVER (PARTITION BY ... ORDER BY ...)`.
    pub fn row_number(
        &mut self,
        partition_by: Vec<Typed>,
        order_by: Vec<SortKey>,
    ) -> Result<Typed> {
        let over = Over { partition_by, order_by, frame: WindowFrame::new(None) };
        self.window_function("row_number", Vec::new(), false, over)
    }

    fn add_window(
        &mut self,
        name: &str,
        ty: Type,
        mut function: WindowFunction,
        over: Over,
    ) -> Column {
        let sort = |key: SortKey| SortExpr::new(key.value.expr, key.ascending, key.nulls_first);
        function.params.partition_by =
            over.partition_by.into_iter().map(|key| key.expr).unique().collect();
        function.params.order_by = over.order_by.into_iter().map(sort).collect();
        function.params.window_frame = over.frame;
        if let Some(column) = self.same_window(&function) {
            return column;
        }
        let column = self.new_column(name, ty);
        let call = WindowCall { function, column: column.clone() };
        match self.window_step_for(&call.function.params) {
            Some(calls) => calls.push(call),
            None => self.frame.steps.push(Step::Window(vec![call])),
        }
        column
    }

    /// The column of an earlier, equal call, as when QUALIFY repeats an item of the select list.
    fn same_window(&self, function: &WindowFunction) -> Option<Column> {
        let steps =
            self.frame.steps.iter().rev().take_while(|step| !matches!(step, Step::Distinct(_)));
        let mut calls = steps
            .flat_map(|step| if let Step::Window(calls) = step { calls.as_slice() } else { &[] });
        calls.find(|call| call.function == *function).map(|call| call.column.clone())
    }

    /// An earlier step that sorts the same way, and that a call can join because it reads nothing
    /// that is computed from there on.
    fn window_step_for(&mut self, new: &WindowFunctionParams) -> Option<&mut Vec<WindowCall>> {
        let inputs = new
            .args
            .iter()
            .chain(&new.partition_by)
            .chain(new.order_by.iter().map(|key| &key.expr));
        let inputs = inputs.chain(new.filter.as_deref()).flat_map(Expr::column_refs).collect_vec();
        for step in self.frame.steps.iter_mut().rev() {
            let Step::Window(calls) = step else { return None };
            if calls.iter().any(|call| inputs.iter().any(|input| input.name == call.column.name)) {
                return None;
            }
            let known = &calls.first()?.function.params;
            if (&known.partition_by, &known.order_by) == (&new.partition_by, &new.order_by) {
                return Some(calls);
            }
        }
        None
    }

    /// Fills in what `window` takes from the named window that it builds on.
    fn inherited(&self, window: &ast::Window, depth: usize) -> Result<ast::Window> {
        let Some(name) = &window.base else { return Ok(window.clone()) };
        let base = self.frame.windows.iter().find(|(own, _)| own.name == name.name);
        let Some((_, base)) = base.filter(|_| depth <= self.frame.windows.len()) else {
            return Err(error!(
                UndefinedObject,
                "window {} does not exist, or refers to itself", name.name
            )
            .at(name.span));
        };
        let (mut window, base) = (window.clone(), self.inherited(base, depth + 1)?);
        if window.partition_by.is_empty() {
            window.partition_by = base.partition_by;
        }
        if window.order_by.is_empty() {
            window.order_by = base.order_by;
        }
        Ok(ast::Window { base: None, frame: window.frame.or(base.frame), ..window })
    }

    fn over(&mut self, window: &ast::Window) -> Result<Over> {
        let varies = |value: &Typed| !matches!(value.expr, Expr::Literal(..));
        let mut partition_by = self.exprs(&window.partition_by)?;
        let mut order_by = self.sort_keys(&window.order_by)?;
        partition_by.retain(varies);
        order_by.retain(|key| varies(&key.value));
        let frame = match &window.frame {
            Some(frame) if frame.rows || !order_by.is_empty() => {
                self.window_frame(frame, &mut order_by)?
            }
            // Without an order, every row is a peer of every other.
            _ => WindowFrame::new((!order_by.is_empty()).then_some(false)),
        };
        Ok(Over { partition_by, order_by, frame })
    }

    fn window_frame(
        &mut self,
        frame: &ast::Frame,
        order_by: &mut [SortKey],
    ) -> Result<WindowFrame> {
        use FrameBound::{CurrentRow, Following, Preceding};
        if matches!(
            (&frame.start, &frame.end),
            (Following(None), _)
                | (_, Preceding(None))
                | (Following(_), CurrentRow | Preceding(_))
                | (CurrentRow, Preceding(_))
        ) {
            bail!(WindowingError, "the window frame ends before it starts");
        }
        // `StringValueBoundaryScanner` finds any two different strings too far apart.
        let has_no_distance = !frame.rows
            && order_by.iter().all(|key| key.value.ty.is_text() || key.value.ty == Type::Boolean);
        let has_offset =
            |bound: &FrameBound| matches!(bound, Preceding(Some(_)) | Following(Some(_)));
        let distance = match order_by {
            _ if frame.rows
                || has_no_distance
                || !(has_offset(&frame.start) || has_offset(&frame.end)) =>
            {
                None
            }
            [key] => Some(self.measurable(&mut key.value)?),
            _ => bail!(WindowingError, "RANGE with an offset needs exactly one ORDER BY key"),
        };
        let mut offset = |offset: &Option<ast::Expr>| match (offset, &distance) {
            (Some(offset), _) => self.frame_offset(offset, distance.as_ref()),
            (None, Some((ty, _))) => Ok(ScalarValue::try_new_null(&ty.storage())?),
            (None, None) => Ok(ScalarValue::UInt64(None)),
        };
        let mut bound = |bound: &FrameBound| match bound {
            Preceding(Some(_)) | Following(Some(_)) if has_no_distance => {
                Ok(WindowFrameBound::CurrentRow)
            }
            Preceding(rows) => offset(rows).map(WindowFrameBound::Preceding),
            CurrentRow => Ok(WindowFrameBound::CurrentRow),
            Following(rows) => offset(rows).map(WindowFrameBound::Following),
        };
        let units = if frame.rows { WindowFrameUnits::Rows } else { WindowFrameUnits::Range };
        Ok(WindowFrame::new_bounds(units, bound(&frame.start)?, bound(&frame.end)?))
    }

    /// Turns a RANGE key into a number that leaves room for the offset. As in Hive's
    /// `ValueBoundaryScanner`, dates count in days and timestamps in seconds.
    /// Gives that number's type and, for a time, the seconds in one of its units.
    fn measurable(&self, key: &mut Typed) -> Result<(Type, Option<i32>)> {
        let ty = match key.ty {
            Type::Date => {
                *key = Typed::new(
                    cast(cast(mem::take(&mut key.expr), DataType::Int32), DataType::Int64),
                    Type::BigInt,
                );
                return Ok((Type::BigInt, Some(86400)));
            }
            Type::Timestamp | Type::TimestampLocalTz => return Ok((Type::Decimal(38, 9), Some(1))),
            Type::Float | Type::Double => Type::Double,
            Type::Decimal(_, scale) => Type::Decimal(38, scale),
            _ if key.ty.is_integer() => Type::BigInt,
            _ => bail!(
                WindowingError,
                "RANGE with an offset needs a number, date or timestamp to order by, not {}",
                key.ty
            ),
        };
        *key = self.convert(key.clone(), &ty)?;
        Ok((ty, None))
    }

    fn frame_offset(
        &mut self,
        offset: &ast::Expr,
        distance: Option<&(Type, Option<i32>)>,
    ) -> Result<ScalarValue> {
        let (ty, seconds) = distance.cloned().unwrap_or((Type::BigInt, None));
        let mut value = self.expr_like(offset, &ty)?;
        match (&value.ty, seconds) {
            (Type::IntervalDayTime, Some(seconds)) => {
                value.ty = Type::Decimal(38, 9);
                value = self.function("/", vec![value, literal::int(seconds)])?;
            }
            (ty, _) if ty.is_interval() => {
                bail!(FeatureNotSupported, "this {ty} is not supported as the offset of a frame")
            }
            _ => {}
        }
        let zero = ScalarValue::new_zero(&ty.storage())?;
        let value = match functions::constant(&self.convert(value, &ty)?)? {
            Some(value) if value >= zero => value,
            // A parameter is NULL while its statement is only being described.
            Some(_) if matches!(offset.kind, ast::ExprKind::Parameter(index) if !matches!(self.parameters[index], super::Parameter::Value(_))) => {
                zero
            }
            _ => {
                return Err(error!(
                    WindowingError,
                    "the offset of a frame must be a constant, and not negative"
                )
                .at(offset.span));
            }
        };
        Ok(if distance.is_some() { value } else { value.cast_to(&DataType::UInt64)? })
    }
}
