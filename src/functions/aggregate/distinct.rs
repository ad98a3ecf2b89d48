//! DISTINCT inside an aggregate call.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, new_empty_array};
use arrow::buffer::NullBuffer;
use arrow::row::{RowConverter, SortField};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{AggregateUDF, Expr};

use super::collect::{Keep, collect};
use super::factory::Factory;
use super::{Aggregate, depends_on_order};
use crate::error::Result;
use crate::functions::kernel::{Batch, Kernel};
use crate::functions::recipe::Origin;
use crate::functions::scalar::collection::structure;
use crate::types::{Column, Type, Typed, nan};

impl Aggregate {
    pub(in crate::functions) fn over_distinct_values(self, origin: &Arc<Origin>) -> Result<Self> {
        let typed = |(expr, ty): (&Expr, &Type)| Typed::new(expr.clone(), ty.clone());
        let args: Vec<_> = self.args.iter().zip(&self.arg_types).map(typed).collect();
        let name = self.function.name();
        match (name, args.as_slice()) {
            ("min" | "max" | "collect_set", _) => Ok(self),
            ("count", [value]) if value.ty.storage().is_floating() => Ok(self.counting(
                Kernel::new("float_key", Type::BigInt, Arc::new(float_keys)),
                args,
                origin,
            )),
            ("count", [value]) if !value.ty.is_nested() => Ok(Self { distinct: true, ..self }),
            ("count", _) => Ok(self.counting(
                Kernel::new("row_key", Type::Binary, Arc::new(row_keys)),
                args,
                origin,
            )),
            // Any other function runs afterwards, over each group's distinct rows.
            _ => {
                let name = if depends_on_order(name) {
                    name.to_owned()
                } else {
                    format!("distinct_{name}")
                };
                let rows = structure((0..args.len()).map(|index| index.to_string()), args);
                collect(&name, rows, Keep::Distinct, false).then(|rows| {
                    let function = self.function.clone();
                    let body = Arc::new(move |batch: &Batch| aggregate_lists(&function, batch));
                    let output = Kernel::new(format!("finish_{name}"), self.output.clone(), body)
                        .made_by(origin.next_kernel())
                        .call(vec![rows]);
                    self.result(output.expr)
                })
            }
        }
    }

    /// Counts the distinct values that `key` makes of `args`.
    fn counting(self, key: Kernel, args: Vec<Typed>, origin: &Arc<Origin>) -> Self {
        let key = key.made_by(origin.next_kernel()).call(args);
        Self { distinct: true, ..Self::new(self.function, vec![key], self.ty) }
    }
}

/// Integers that are equal for the floats that GROUP BY puts together: all NaNs, and both zeros.
fn float_keys(batch: &Batch) -> Result<ArrayRef> {
    nan::comparable(&batch.array(0)?)
}

/// Bytes that are equal for equal rows, and NULL if any argument is.
fn row_keys(batch: &Batch) -> Result<ArrayRef> {
    let columns = batch.arrays()?.iter().map(nan::unified).collect::<Result<Vec<_>>>()?;
    let fields = columns.iter().map(|column| SortField::new(column.data_type().clone()));
    let rows = RowConverter::new(fields.collect())?.convert_columns(&columns)?;
    let is_valid = |row| batch.nulls.as_ref().is_none_or(|nulls: &NullBuffer| nulls.is_valid(row));
    let keys = rows.iter().enumerate().map(|(row, key)| is_valid(row).then(|| key.data()));
    Ok(Arc::new(keys.collect::<BinaryViewArray>()))
}

/// Runs `function` over each array of argument rows.
fn aggregate_lists(function: &Arc<AggregateUDF>, batch: &Batch) -> Result<ArrayRef> {
    if batch.rows == 0 {
        return Ok(new_empty_array(&batch.ty.storage()));
    }
    let rows = batch.entries(0).as_struct();
    let result = Arc::new(Column::new(function.name(), batch.ty.clone()).field());
    let factory = Factory::new(function.clone(), rows.fields().clone(), result);
    let results = batch.iter().map(|row| {
        let range = row.map_or(0..0, |row| row.list(0));
        let mut accumulator = factory.make()?;
        accumulator.update_batch(rows.slice(range.start, range.len()).columns())?;
        accumulator.evaluate()
    });
    Ok(ScalarValue::iter_to_array(results.collect::<Result<Vec<_>, _>>()?)?)
}
