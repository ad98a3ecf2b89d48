//! PostgreSQL's array functions and operators.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{SortOptions, interleave};
use arrow::datatypes::Int32Type;

use crate::error::Result;
use crate::functions::call::Call;
use crate::functions::kernel::{Batch, Row};
use crate::functions::registry::family;
use crate::functions::{self, constant};
use crate::types::nested::list;
use crate::types::{Type, Typed, nan};

const TEXT: Type = Type::String;

family!("PostgreSQL's arrays", Scalar {
    "array_to_string", "array_to_string(array, separator)", "The elements that are not NULL, joined."
        => |call| call.takes(&[Type::array(TEXT), TEXT])?.kernel(TEXT, |batch| batch.texts(&mut |row, out| {
            let texts = batch.entries(0).as_string_view();
            let present = row.list(0).filter(|at| texts.is_valid(*at)).map(|at| texts.value(at));
            out.extend(present.flat_map(|text| [row.text(1), text]).skip(1));
            Ok(Some(()))
        }));
    "array_length" | "array_upper", "array_length(array, 1)", "The number of elements; NULL if there are none." => |call| {
        let call = call.require(|call| matches!(call.ty(0), Type::Array(_)))?.arity(2..=2)?.convert(1, &Type::Int)?;
        call.int(|row| Some(row.list(0).len() as i32).filter(|length| *length > 0 && row.int(1) == 1))
    };
    "array_lower", "array_lower(array, 1)", "1, where PostgreSQL's arrays start; NULL if there are no elements."
        => |call| call.apply("least", [functions::call("array_length", call.args.clone(), call.context)?, constant::int(1)]);
    "array_cat" | "array_append" | "array_prepend", "a || b", "The elements of both. Either may be one element, and a NULL array has none."
        => concatenate;
    "array_remove", "array_remove(array, x)", "The elements other than x." => remove;
    "array_position", "array_position(array, x)", "Where x first is, from 1; NULL if it is nowhere."
        => |call| two_arrays(call)?.kernel(Type::Int, |batch| {
            let equal = equality(batch)?;
            batch.map::<Int32Type>(|row| {
                let place = row.list(0).position(|at| row.list(1).any(|other| equal(at, other)));
                Ok(place.map(|place| place as i32 + 1))
            })
        });
    "array_contains_all", "a @> b, b <@ a", "Whether array a has every element of array b." => |call| compare(call, true);
    "arrays_overlap", "a && b", "Whether the arrays have an element in common." => |call| compare(call, false);
});

/// Makes both arguments arrays of one type. One that is not an array becomes an array of itself.
fn two_arrays(call: Call) -> Result<Call> {
    let is_array = |ty: &Type| matches!(ty, Type::Array(_));
    let mut call =
        call.arity(2..=2)?.require(|call| is_array(call.ty(0)) || is_array(call.ty(1)))?;
    for arg in 0..2 {
        if !is_array(call.ty(arg)) {
            let Type::Array(element) = call.ty(1 - arg) else { return Err(call.mismatch()) };
            let value = match call.ty(arg) {
                Type::Void => constant::null(Type::clone(element))?,
                _ => call.arg(arg),
            };
            call.args[arg] = call.apply("array", [value])?;
        }
    }
    Ok(call.unify(0..2)?.0)
}

fn entries(row: Row, arg: usize) -> Range<usize> {
    if row.is_null(arg) { 0..0 } else { row.list(arg) }
}

/// Compares an entry of the first argument with one of the second. NULL equals NULL.
fn equality(batch: &Batch) -> Result<impl Fn(usize, usize) -> bool + use<>> {
    let compare = nan::comparator(batch.entries(0), batch.entries(1), SortOptions::default())?;
    Ok(move |a, b| compare(a, b).is_eq())
}

fn concatenate(call: Call) -> Result<Typed> {
    let call = two_arrays(call)?.seeing_nulls();
    let ty = call.ty(0).clone();
    call.kernel(ty, |batch| {
        let of = |row, arg| entries(row, arg).map(move |at| (arg, at));
        gather(batch, |row| of(row, 0).chain(of(row, 1)))
    })
}

fn remove(call: Call) -> Result<Typed> {
    let call = two_arrays(call)?;
    let ty = call.ty(0).clone();
    call.kernel(ty, |batch| {
        let equal = &equality(batch)?;
        gather(batch, |row| {
            let is_kept = move |at: &usize| !row.list(1).any(|other| equal(*at, other));
            row.list(0).filter(is_kept).map(|at| (0, at))
        })
    })
}

/// For each row, an array of the entries that `choose` names by their argument and place.
fn gather<'a, Places: Iterator<Item = (usize, usize)>>(
    batch: &'a Batch,
    choose: impl Fn(Row<'a>) -> Places,
) -> Result<ArrayRef> {
    let (mut places, mut lengths) = (Vec::new(), Vec::new());
    for row in batch.iter() {
        let before = places.len();
        places.extend(row.into_iter().flat_map(&choose));
        lengths.push(places.len() - before);
    }
    let elements = interleave(&[batch.entries(0).as_ref(), batch.entries(1).as_ref()], &places)?;
    list(batch.ty, lengths, elements, batch.nulls.clone())
}

/// Whether the first array has `all` elements of the second, or else any. NULL equals nothing.
fn compare(call: Call, all: bool) -> Result<Typed> {
    let call = call.require(|call| call.args.iter().all(|arg| matches!(arg.ty, Type::Array(_))))?;
    two_arrays(call)?.kernel(Type::Boolean, move |batch| {
        let (equal, wanted) = (equality(batch)?, batch.entries(1));
        batch.booleans(&mut |row| {
            let is_held = |other| wanted.is_valid(other) && row.list(0).any(|at| equal(at, other));
            Ok(Some(if all { row.list(1).all(is_held) } else { row.list(1).any(is_held) }))
        })
    })
}
