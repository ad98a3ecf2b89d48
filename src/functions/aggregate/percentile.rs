//! Percentiles, from all the values or from a histogram of them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::datatypes::Float64Type;
use datafusion::common::ScalarValue;

use super::collect::{Keep, collect};
use super::{Aggregate, histogram};
use crate::bail;
use crate::error::Result;
use crate::functions::call::Call;
use crate::functions::{cast, constant};
use crate::types::nested::list;
use crate::types::{Type, Typed};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Continuous,
    Discrete,
}

pub fn exact(call: Call, method: Method) -> Result<Aggregate> {
    let call = call.arity(2..=2)?;
    let ty = call.ty(0).clone();
    let call = call.convert(0, &Type::Double)?;
    let aggregate = collect("percentile", call.arg(0), Keep::All, false).then(|values| {
        at_shares(&call, values, move |values, range, shares, out| {
            let mut values = values.as_primitive::<Float64Type>().values()[range].to_vec();
            let count = values.len() as f64;
            let mut nth =
                |place: f64| *values.select_nth_unstable_by(place as usize, f64::total_cmp).1;
            out.extend(shares.iter().map(|share| match (method, share * (count - 1.0)) {
                (Method::Discrete, _) => nth((share * count).ceil() - 1.0),
                (Method::Continuous, place) => match (nth(place.floor()), nth(place.ceil())) {
                    (low, high) if low == high => low,
                    (low, high) => (place.ceil() - place) * low + (place - place.floor()) * high,
                },
            }));
        })
    })?;
    if method == Method::Continuous || !ty.is_numeric() {
        return Ok(aggregate);
    }
    let ty = if aggregate.ty.is_nested() { Type::array(ty) } else { ty };
    aggregate.then(|result| cast(result, &ty, call.context))
}

pub fn approximate(call: Call) -> Result<Aggregate> {
    let call = call.or_default(2, constant::int(10_000)).arity(3..=3)?;
    histogram::histogram(&call, 2)?.then(|bins| {
        at_shares(&call, bins, |bins, range, shares, out| {
            let [centres, heights] = histogram::columns(bins).map(|side| &side[range.clone()]);
            let total: f64 = heights.iter().sum();
            out.extend(shares.iter().map(|share| {
                let (mut bin, mut below) = (0, 0.0);
                while bin + 1 < heights.len() && (below + heights[bin]) / total < *share {
                    below += heights[bin];
                    bin += 1;
                }
                let previous = centres[bin.saturating_sub(1)];
                previous + (share * total - below) * (centres[bin] - previous) / heights[bin]
            }));
        })
    })
}

/// Evaluates each group's array at the share, or array of shares, that is the call's second
/// argument. `evaluate` gets all entries, the range of one group that is not empty, and the shares.
fn at_shares(
    call: &Call,
    groups: Typed,
    evaluate: impl Fn(&ArrayRef, Range<usize>, &[f64], &mut Vec<f64>) + Send + Sync + 'static,
) -> Result<Typed> {
    let ty = if call.ty(1).is_nested() { Type::array(Type::Double) } else { Type::Double };
    let step = call.step(vec![groups, call.arg(1)]).convert(1, &ty)?;
    let shares: Vec<f64> = match step.literal(1) {
        Some(ScalarValue::Float64(Some(share))) => vec![*share],
        Some(ScalarValue::List(shares)) => {
            shares.values().as_primitive::<Float64Type>().iter().flatten().collect()
        }
        Some(_) => Vec::new(),
        None => return Err(call.not_constant(1, "number or array of numbers")),
    };
    if let Some(share) = shares.iter().find(|share| !(0.0..=1.0).contains(*share)) {
        bail!(InvalidParameterValue, "a percentile must be from 0 to 1, not {share}");
    }
    step.kernel(ty, move |batch| {
        let (mut results, mut valid) = (Vec::new(), Vec::new());
        for range in batch.iter().map(|row| row.map_or(0..0, |row| row.list(0))) {
            valid.push(!range.is_empty());
            if !range.is_empty() {
                evaluate(batch.entries(0), range, &shares, &mut results);
            }
        }
        if *batch.ty == Type::Double {
            let mut results = results.into_iter();
            return Ok(Arc::new(
                valid.iter().map(|valid| valid.then(|| results.next())?).collect::<Float64Array>(),
            ));
        }
        let lengths = valid.iter().map(|valid| usize::from(*valid) * shares.len());
        list(batch.ty, lengths, Arc::new(Float64Array::from(results)), Some(valid.clone().into()))
    })
}
