//! The least or greatest float or nested value, which DataFusion's functions do not always find.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, new_null_array};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use arrow::row::{OwnedRow, RowConverter, SortField};
use datafusion::logical_expr::AggregateUDF;

use super::Aggregate;
use super::groups::{Groups, udaf};
use crate::error::Result;
use crate::functions::call::Call;
use crate::types::{Type, Typed, nan, ordered_bits};

/// Runs `function` over integers that are in the floats' order. Over the floats themselves it would
/// miss infinities, and keep or drop a NaN by its place among the rows.
pub fn float(call: Call, function: Arc<AggregateUDF>) -> Result<Aggregate> {
    let ordered = call.step(vec![call.arg(0)]).kernel(Type::BigInt, |batch| {
        let values = cast(&batch.array(0)?, &DataType::Float64)?;
        let ordered: Int64Array = values.as_primitive::<Float64Type>().unary(ordered_bits::of);
        Ok(Arc::new(ordered))
    })?;
    Aggregate::new(function, vec![ordered], Type::BigInt).then(|best| {
        call.step(vec![best]).kernel(call.ty(0).clone(), |batch| {
            let values: Float64Array =
                batch.array(0)?.as_primitive::<Int64Type>().unary(ordered_bits::value);
            Ok(cast(&values, &batch.ty.storage())?)
        })
    })
}

pub fn nested(value: Typed, greatest: bool) -> Aggregate {
    let ty = value.ty.clone();
    let empty = Extremes { ty: ty.clone(), greatest, best: Vec::new(), bytes: 0 };
    let name = if greatest { "max_nested" } else { "min_nested" };
    Aggregate::new(
        udaf(name, ty.clone(), vec![ty.storage()], 0, move || Box::new(empty.clone())),
        vec![value],
        ty,
    )
}

#[derive(Clone)]
struct Extremes {
    ty: Type,
    greatest: bool,
    /// Each group's value so far, encoded so that the better one has the smaller bytes.
    best: Vec<Option<OwnedRow>>,
    bytes: usize,
}

impl Extremes {
    fn converter(&self) -> Result<RowConverter> {
        // A NULL inside a value loses both ways (`GenericUDAFMin` and `GenericUDAFMax`).
        let options = SortOptions { descending: self.greatest, nulls_first: false };
        Ok(RowConverter::new(vec![SortField::new_with_options(self.ty.storage(), options)])?)
    }
}

impl Groups for Extremes {
    fn resize(&mut self, count: usize) {
        self.best.resize(count, None);
    }

    fn update(&mut self, values: &[ArrayRef], groups: &[usize]) -> Result<()> {
        let rows = self.converter()?.convert_columns(&[nan::unified(&values[0])?])?;
        for (at, group) in groups.iter().enumerate().filter(|(at, _)| values[0].is_valid(*at)) {
            let (row, best) = (rows.row(at), &mut self.best[*group]);
            if best.as_ref().is_none_or(|best| row < best.row()) {
                self.bytes += row.data().len();
                self.bytes -= best.replace(row.owned()).map_or(0, |old| old.row().data().len());
            }
        }
        Ok(())
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &[usize]) -> Result<()> {
        self.update(states, groups)
    }

    fn state(&self, count: usize) -> Result<Vec<ArrayRef>> {
        let converter = self.converter()?;
        let null = converter.convert_columns(&[new_null_array(&self.ty.storage(), 1)])?;
        let parser = converter.parser();
        let rows = self.best[..count]
            .iter()
            .map(|best| parser.parse(best.as_ref().map_or(null.row(0), OwnedRow::row).data()));
        Ok(converter.convert_rows(rows)?)
    }

    fn result(&self, count: usize) -> Result<ArrayRef> {
        Ok(self.state(count)?.remove(0))
    }

    fn forget(&mut self, count: usize) -> Result<()> {
        self.bytes -=
            self.best.drain(..count).flatten().map(|old| old.row().data().len()).sum::<usize>();
        Ok(())
    }

    fn size(&self) -> usize {
        size_of_val(self.best.as_slice()) + self.bytes
    }
}
