//! Aggregates over a frame that rows leave.
//!
//! DataFusion subtracts a row that leaves, which cannot undo adding a double that was NaN, infinite
//! or far larger than the rest. Here the frame's older rows are kept as states instead, each of one
//! row and the later ones among them. When they are used up, the newer rows take their place.

mod sums;

use std::fmt;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result as EngineResult;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, Signature,
};

use super::factory::Factory;
use super::groups::is_own;

/// What must take the place of `function`, whose result is `output`, if anything.
pub fn for_sliding_frame(
    function: &Arc<AggregateUDF>,
    output: &DataType,
) -> Option<Arc<AggregateUDF>> {
    match function.name() {
        _ if is_own(function) => None,
        name @ ("sum" | "avg") if *output == DataType::Float64 => Some(sums::function(name)),
        "sum" | "count" | "min" | "max" => None,
        _ => Some(Arc::new(Sliding(Arc::clone(function)).into())),
    }
}

/// One of DataFusion's functions, which slides by merging states.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Sliding(Arc<AggregateUDF>);

impl AggregateUDFImpl for Sliding {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> EngineResult<DataType> {
        self.0.return_type(arguments)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> EngineResult<Vec<FieldRef>> {
        self.0.state_fields(args)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> EngineResult<Box<dyn Accumulator>> {
        self.0.accumulator(args)
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        self.0.groups_accumulator_supported(args)
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> EngineResult<Box<dyn GroupsAccumulator>> {
        self.0.create_groups_accumulator(args)
    }

    fn create_sliding_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> EngineResult<Box<dyn Accumulator>> {
        let factory = Factory::new(self.0.clone(), args.expr_fields.into(), args.return_field);
        Ok(Box::new(Frame {
            total: factory.make()?,
            factory,
            newer: Vec::new(),
            older: Vec::new(),
        }))
    }
}

struct Frame {
    factory: Factory,
    /// Of the rows in `newer`.
    total: Box<dyn Accumulator>,
    newer: Vec<Vec<ArrayRef>>,
    /// A state for each older row, the oldest last.
    older: Vec<Vec<ArrayRef>>,
}

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Frame").finish_non_exhaustive()
    }
}

fn state_of(total: &mut dyn Accumulator) -> EngineResult<Vec<ArrayRef>> {
    total.state()?.iter().map(ScalarValue::to_array).collect()
}

impl Frame {
    fn whole(&mut self) -> EngineResult<Box<dyn Accumulator>> {
        let mut whole = self.factory.make()?;
        self.older.last().map_or(Ok(()), |older| whole.merge_batch(older))?;
        if !self.newer.is_empty() {
            whole.merge_batch(&state_of(&mut *self.total)?)?;
        }
        Ok(whole)
    }

    fn age(&mut self) -> EngineResult<()> {
        let mut later = self.factory.make()?;
        for columns in self.newer.drain(..).rev() {
            for row in (0..columns[0].len()).rev() {
                let row: Vec<_> = columns.iter().map(|column| column.slice(row, 1)).collect();
                later.update_batch(&row)?;
                self.older.push(state_of(&mut *later)?);
            }
        }
        self.total = self.factory.make()?;
        Ok(())
    }
}

impl Accumulator for Frame {
    fn update_batch(&mut self, values: &[ArrayRef]) -> EngineResult<()> {
        self.newer.push(values.to_vec());
        self.total.update_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> EngineResult<()> {
        for _ in 0..values[0].len() {
            if self.older.is_empty() {
                self.age()?;
            }
            self.older.pop();
        }
        Ok(())
    }

    fn evaluate(&mut self) -> EngineResult<ScalarValue> {
        self.whole()?.evaluate()
    }

    fn state(&mut self) -> EngineResult<Vec<ScalarValue>> {
        self.whole()?.state()
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> EngineResult<()> {
        datafusion::common::not_impl_err!("a window frame takes rows, and not states")
    }

    fn size(&self) -> usize {
        self.total.size() * (1 + self.older.len()) + size_of_val(self.newer.as_slice())
    }
}
