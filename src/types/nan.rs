//! Arithmetic gives NaNs of either sign. Arrow and DataFusion compare floats by their bits, so what
//! they compare has to pass through here first.

use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, AsArray, DynComparator, make_array, make_comparator};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int64Type};
use itertools::Itertools;

use super::ordered_bits;
use crate::error::Result;

/// Whether a value of this type can be a NaN, or have one inside.
pub fn can_be_in(ty: &DataType) -> bool {
    match ty {
        DataType::List(entry) => can_be_in(entry.data_type()),
        DataType::Struct(fields) => fields.iter().any(|field| can_be_in(field.data_type())),
        _ => ty.is_floating(),
    }
}

/// Compares a row of `one` with a row of `other`. Every NaN is the largest number.
pub fn comparator(one: &ArrayRef, other: &ArrayRef, order: SortOptions) -> Result<DynComparator> {
    Ok(make_comparator(&unified(one)?, &unified(other)?, order)?)
}

/// Values that Arrow tells apart as skep does `keys`, and orders so too unless they are nested.
pub fn comparable(keys: &ArrayRef) -> Result<ArrayRef> {
    if !keys.data_type().is_floating() {
        return unified(keys);
    }
    let doubles = cast(keys, &DataType::Float64)?;
    let doubles = doubles.as_primitive::<Float64Type>();
    Ok(Arc::new(doubles.unary::<_, Int64Type>(ordered_bits::for_sorting)))
}

/// `values`, with the usual NaN for every NaN at any depth.
pub fn unified(values: &ArrayRef) -> Result<ArrayRef> {
    Ok(match values.data_type() {
        ty if !can_be_in(ty) => Arc::clone(values),
        DataType::Float32 => {
            let usual = |value: f32| if value.is_nan() { f32::NAN } else { value };
            Arc::new(values.as_primitive::<Float32Type>().unary::<_, Float32Type>(usual))
        }
        DataType::Float64 => {
            let usual = |value: f64| if value.is_nan() { f64::NAN } else { value };
            Arc::new(values.as_primitive::<Float64Type>().unary::<_, Float64Type>(usual))
        }
        _ => {
            let data = values.to_data();
            let inner = |child: &ArrayData| unified(&make_array(child.clone()));
            let children = data.child_data().iter().map(inner).map_ok(|child| child.to_data());
            let children = children.try_collect()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
    })
}
