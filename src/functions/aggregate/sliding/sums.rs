//! Sums and means of doubles, which are common enough to repay a form of their own.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array};
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::logical_expr::AggregateUDF;

use crate::error::Result;
use crate::functions::aggregate::groups::{Groups, udaf};
use crate::types::Type;

pub fn function(name: &str) -> Arc<AggregateUDF> {
    let (is_mean, state) = (name == "avg", vec![DataType::Float64, DataType::Int64]);
    udaf(name, Type::Double, state, 0, move || Box::new(Sums { is_mean, ..Sums::default() }))
}

/// A sum and a count.
type Total = (f64, i64);

fn plus(one: Total, other: Total) -> Total {
    (one.0 + other.0, one.1 + other.1)
}

#[derive(Default)]
struct Sums {
    is_mean: bool,
    totals: Vec<Total>,
    /// Where there is just one group, the rows that its entry in `totals` covers.
    newer: Vec<Total>,
    /// The rows before those, the oldest last, each with the later ones among them added.
    older: Vec<Total>,
}

impl Sums {
    fn add(&mut self, rows: impl Iterator<Item = Total>, groups: &[usize]) {
        for (row, &group) in rows.zip(groups) {
            self.totals[group] = plus(self.totals[group], row);
            if self.totals.len() == 1 {
                self.newer.push(row);
            }
        }
    }

    fn first_totals(&self, count: usize) -> impl Iterator<Item = Total> {
        let older = self.older.last().copied().unwrap_or_default();
        self.totals[..count].iter().map(move |total| plus(older, *total))
    }
}

impl Groups for Sums {
    fn resize(&mut self, count: usize) {
        self.totals.resize(count, Total::default());
    }

    fn update(&mut self, values: &[ArrayRef], groups: &[usize]) -> Result<()> {
        let values = values[0].as_primitive::<Float64Type>().iter();
        self.add(values.map(|value| value.map_or(Total::default(), |value| (value, 1))), groups);
        Ok(())
    }

    fn retract(&mut self, values: &[ArrayRef]) -> bool {
        for _ in 0..values[0].len() {
            if self.older.is_empty() {
                let mut total = Total::default();
                self.totals[0] = total;
                self.older.extend(self.newer.drain(..).rev().map(|row| {
                    total = plus(row, total);
                    total
                }));
            }
            self.older.pop();
        }
        true
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &[usize]) -> Result<()> {
        let sums = states[0].as_primitive::<Float64Type>().values().iter().copied();
        self.add(sums.zip(states[1].as_primitive::<Int64Type>().values().iter().copied()), groups);
        Ok(())
    }

    fn state(&self, count: usize) -> Result<Vec<ArrayRef>> {
        let (sums, counts): (Vec<_>, Vec<_>) = self.first_totals(count).unzip();
        Ok(vec![Arc::new(Float64Array::from(sums)), Arc::new(Int64Array::from(counts))])
    }

    fn result(&self, count: usize) -> Result<ArrayRef> {
        let result = |(sum, count): Total| {
            (count > 0).then(|| if self.is_mean { sum / count as f64 } else { sum })
        };
        Ok(Arc::new(self.first_totals(count).map(result).collect::<Float64Array>()))
    }

    fn forget(&mut self, count: usize) -> Result<()> {
        self.totals.drain(..count);
        Ok(())
    }

    fn size(&self) -> usize {
        size_of::<Total>()
            * (self.totals.capacity() + self.newer.capacity() + self.older.capacity())
    }
}
