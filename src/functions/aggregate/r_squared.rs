//! `regr_r2`. A level line fits perfectly, which DataFusion's own function leaves undefined.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::logical_expr::AggregateUDF;

use super::groups::{Groups, udaf};
use crate::error::Result;
use crate::types::Type;

pub fn function() -> Arc<AggregateUDF> {
    udaf("regr_r2", Type::Double, vec![DataType::Float64; 6], 0, || Box::<Moments>::default())
}

/// For each group: the count, the means of y and x, and the sums of products of deviations
/// yy, xx and xy.
#[derive(Default)]
struct Moments(Vec<[f64; 6]>);

impl Moments {
    fn add(&mut self, group: usize, [count, y, x, yy, xx, xy]: [f64; 6]) {
        let [old_count, old_y, old_x, old_yy, old_xx, old_xy] = self.0[group];
        let (dy, dx, share) = (y - old_y, x - old_x, count / (old_count + count).max(1.0));
        let weight = old_count * share;
        self.0[group] = [
            old_count + count,
            old_y + dy * share,
            old_x + dx * share,
            old_yy + yy + dy * dy * weight,
            old_xx + xx + dx * dx * weight,
            old_xy + xy + dx * dy * weight,
        ];
    }
}

impl Groups for Moments {
    fn resize(&mut self, count: usize) {
        self.0.resize(count, [0.0; 6]);
    }

    fn update(&mut self, values: &[ArrayRef], groups: &[usize]) -> Result<()> {
        let [y, x] = [0, 1].map(|side| values[side].as_primitive::<Float64Type>());
        for ((y, x), group) in y.iter().zip(x).zip(groups) {
            if let (Some(y), Some(x)) = (y, x) {
                self.add(*group, [1.0, y, x, 0.0, 0.0, 0.0]);
            }
        }
        Ok(())
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &[usize]) -> Result<()> {
        for (row, group) in groups.iter().enumerate() {
            self.add(
                *group,
                std::array::from_fn(|part| states[part].as_primitive::<Float64Type>().value(row)),
            );
        }
        Ok(())
    }

    fn state(&self, count: usize) -> Result<Vec<ArrayRef>> {
        let column = |part: usize| {
            Float64Array::from_iter_values(self.0[..count].iter().map(|state| state[part]))
        };
        Ok((0..6).map(|part| Arc::new(column(part)) as ArrayRef).collect())
    }

    fn result(&self, count: usize) -> Result<ArrayRef> {
        let fit = |&[.., yy, xx, xy]: &[f64; 6]| {
            (xx != 0.0).then(|| if yy == 0.0 { 1.0 } else { xy * xy / yy / xx })
        };
        Ok(Arc::new(self.0[..count].iter().map(fit).collect::<Float64Array>()))
    }

    fn forget(&mut self, count: usize) -> Result<()> {
        self.0.drain(..count);
        Ok(())
    }

    fn size(&self) -> usize {
        size_of_val(self.0.as_slice())
    }
}
