//! Sums and means of decimals. The total has 256 bits, so an overflow is seen and gives NULL.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Decimal256Array, Int64Array};
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Int64Type, i256};

use super::Aggregate;
use super::groups::{Groups, udaf};
use crate::error::Result;
use crate::types::decimal::{self, MAX_PRECISION};
use crate::types::{Type, Typed};

const TOTAL: DataType = DataType::Decimal256(76, 0);

const FEW_GROUPS: usize = 64;
const LANES: usize = 4;

pub fn sum(value: Typed) -> Aggregate {
    let ty = match value.ty {
        Type::Decimal(precision, scale) => {
            Type::Decimal((precision + 10).min(MAX_PRECISION), scale)
        }
        ref interval => interval.clone(),
    };
    aggregate("sum", value, ty, None)
}

pub fn mean(value: Typed) -> Aggregate {
    let (ty, more) = match value.ty {
        Type::Decimal(precision, scale) => {
            let more = (MAX_PRECISION - precision).min(4);
            (Type::Decimal(precision + more, scale + more), more)
        }
        ref interval => (interval.clone(), 0),
    };
    aggregate("avg", value, ty, Some(more))
}

fn aggregate(name: &str, value: Typed, ty: Type, mean_digits: Option<u8>) -> Aggregate {
    let empty = Totals { totals: Vec::new(), ty: ty.clone(), mean_digits };
    let parameter = mean_digits.map_or(0, usize::from);
    let function = udaf(name, ty.clone(), vec![TOTAL, DataType::Int64], parameter, move || {
        Box::new(empty.clone())
    });
    Aggregate::new(function, vec![value], ty)
}

#[derive(Clone)]
struct Totals {
    /// Each group's sum and count.
    totals: Vec<(i256, i64)>,
    ty: Type,
    /// For a mean, how many more digits of scale it has than the values.
    mean_digits: Option<u8>,
}

impl Totals {
    #[inline]
    fn add(&mut self, group: usize, sum: i256, count: i64) {
        let total = &mut self.totals[group];
        *total = (total.0.wrapping_add(sum), total.1 + count);
    }

    /// Adds a batch to a few groups, unless its values are too large for that.
    ///
    /// Each row would wait for the one before it in its group, so the rows take turns among several
    /// subtotals. A subtotal counts its rows in its lowest bits, which makes a row one addition.
    fn add_to_few(&mut self, values: &[i128], groups: &[usize]) -> bool {
        const COUNT_BITS: u32 = 32;
        let mut subtotals = [[0_i128; LANES]; FEW_GROUPS];
        let mut high_bits = 0;
        let mut add = |lane: usize, value: i128, group: usize| {
            high_bits |= (value >> 64) as i64 ^ (value as i64) >> 63;
            let subtotal = &mut subtotals[group % FEW_GROUPS][lane];
            *subtotal = subtotal.wrapping_add(i128::from(value as i64) << COUNT_BITS | 1);
        };
        let ((values, last_values), (groups, last_groups)) =
            (values.as_chunks::<LANES>(), groups.as_chunks::<LANES>());
        for (values, groups) in values.iter().zip(groups) {
            (0..LANES).for_each(|lane| add(lane, values[lane], groups[lane]));
        }
        last_values.iter().zip(last_groups).for_each(|(value, group)| add(0, *value, *group));
        if high_bits == 0 {
            for (group, lanes) in subtotals.iter().enumerate().take(self.totals.len()) {
                let subtotal: i128 = lanes.iter().sum();
                self.add(
                    group,
                    i256::from_i128(subtotal >> COUNT_BITS),
                    i64::from(subtotal as u32),
                );
            }
        }
        high_bits == 0
    }
}

impl Groups for Totals {
    fn resize(&mut self, count: usize) {
        self.totals.resize(count, (i256::ZERO, 0));
    }

    fn update(&mut self, values: &[ArrayRef], groups: &[usize]) -> Result<()> {
        let values = values[0].as_primitive::<Decimal128Type>();
        let suits_few = self.totals.len() <= FEW_GROUPS && (256..1 << 30).contains(&values.len());
        if suits_few && values.null_count() == 0 && self.add_to_few(values.values(), groups) {
            return Ok(());
        }
        let mut add = |group: usize, value: i128| self.add(group, i256::from_i128(value), 1);
        match values.nulls() {
            None => {
                groups.iter().zip(values.values()).for_each(|(group, value)| add(*group, *value))
            }
            Some(nulls) => {
                nulls.valid_indices().for_each(|row| add(groups[row], values.value(row)))
            }
        }
        Ok(())
    }

    fn retract(&mut self, values: &[ArrayRef]) -> bool {
        for value in values[0].as_primitive::<Decimal128Type>().iter().flatten() {
            self.add(0, i256::from_i128(-value), -1);
        }
        true
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &[usize]) -> Result<()> {
        let sums = states[0].as_primitive::<Decimal256Type>().values();
        let counts = states[1].as_primitive::<Int64Type>().values();
        for ((group, sum), count) in groups.iter().zip(sums).zip(counts) {
            self.add(*group, *sum, *count);
        }
        Ok(())
    }

    fn state(&self, count: usize) -> Result<Vec<ArrayRef>> {
        let (sums, counts): (Vec<_>, Vec<_>) = self.totals[..count].iter().copied().unzip();
        Ok(vec![
            Arc::new(Decimal256Array::from(sums).with_data_type(TOTAL)),
            Arc::new(Int64Array::from(counts)),
        ])
    }

    fn result(&self, count: usize) -> Result<ArrayRef> {
        let precision = self.ty.exact_digits().map_or(MAX_PRECISION, |(precision, _)| precision);
        let result = |&(sum, count): &(i256, i64)| {
            let value = match self.mean_digits {
                _ if count == 0 => None,
                None => sum.to_i128(),
                Some(more) => {
                    decimal::divide_wide(sum * decimal::wide_power(more), i256::from(count))
                }
            };
            decimal::fit(value?, precision)
        };
        let results: Decimal128Array = self.totals[..count].iter().map(result).collect();
        Ok(Arc::new(results.with_data_type(self.ty.storage())))
    }

    fn forget(&mut self, count: usize) -> Result<()> {
        self.totals.drain(..count);
        Ok(())
    }

    fn size(&self) -> usize {
        self.totals.capacity() * size_of::<(i256, i64)>()
    }
}
