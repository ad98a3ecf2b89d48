//! Histograms of bounded size: when there are too many bins, the closest ones merge
//! (`NumericHistogram`).

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use arrow::datatypes::Float64Type;

use super::Aggregate;
use super::groups::{Groups, udaf};
use crate::bail;
use crate::error::Result;
use crate::functions::call::Call;
use crate::functions::cast;
use crate::types::nested::{list, record};
use crate::types::{Column, Type};

/// Up to this many bins merge after every value, exactly as in Hive. More merge in bulk, because
/// each merge looks at them all.
const FEW_BINS: usize = 256;

fn bin_type() -> Type {
    Type::Struct(vec![Column::new("x", Type::Double), Column::new("y", Type::Double)])
}

/// A histogram of the first argument, whose number of bins is argument `bins`.
pub fn histogram(call: &Call, bins: usize) -> Result<Aggregate> {
    let most = match call.constant_integer(bins)? {
        most @ 2..=1_000_000_000 => most as usize,
        most => {
            bail!(InvalidParameterValue, "{} needs at least 2 bins, not {most}", call.function.name)
        }
    };
    let ty = Type::array(bin_type());
    let make =
        move || Box::new(Histograms { most, groups: Vec::new(), bins: 0 }) as Box<dyn Groups>;
    let function = udaf("histogram_numeric", ty.clone(), vec![ty.storage()], most, make);
    Ok(Aggregate::new(function, vec![cast(call.arg(0), &Type::Double, call.context)?], ty))
}

/// The centres and heights of the bins in an array of them.
pub fn columns(bins: &ArrayRef) -> [&[f64]; 2] {
    [0, 1].map(|side| &bins.as_struct().column(side).as_primitive::<Float64Type>().values()[..])
}

struct Histograms {
    most: usize,
    /// Each group's bins, as centre and height.
    groups: Vec<Vec<(f64, f64)>>,
    bins: usize,
}

/// Sorts the bins, and closes the narrowest gaps until at most `most` bins remain.
fn compress(bins: &mut Vec<(f64, f64)>, most: usize) {
    bins.sort_by(|a, b| a.0.total_cmp(&b.0));
    bins.dedup_by(|next, kept| (next.0 == kept.0).then(|| kept.1 += next.1).is_some());
    let Some(last_closed) = bins.len().checked_sub(most + 1) else { return };
    let gap = |after: &usize| bins[after + 1].0 - bins[*after].0;
    let mut gaps: Vec<usize> = (0..bins.len() - 1).collect();
    gaps.select_nth_unstable_by(last_closed, |a, b| gap(a).total_cmp(&gap(b)).then(a.cmp(b)));
    let mut closes = vec![false; gaps.len()];
    gaps[..=last_closed].iter().for_each(|gap| closes[*gap] = true);
    let mut closes = closes.into_iter();
    bins.dedup_by(|(x, y), kept| {
        let height = kept.1 + *y;
        let merge = |_| *kept = (kept.0 * (kept.1 / height) + *x / height * *y, height);
        closes.next().filter(|closes| *closes).map(merge).is_some()
    });
}

impl Histograms {
    fn add(&mut self, group: usize, bin: (f64, f64)) {
        let bins = &mut self.groups[group];
        self.bins -= bins.len();
        bins.push(bin);
        if bins.len() > if self.most <= FEW_BINS { self.most } else { self.most + self.most / 4 } {
            compress(bins, self.most);
        }
        self.bins += bins.len();
    }
}

impl Groups for Histograms {
    fn resize(&mut self, count: usize) {
        self.groups.resize(count, Vec::new());
    }

    fn update(&mut self, values: &[ArrayRef], groups: &[usize]) -> Result<()> {
        for (value, group) in values[0].as_primitive::<Float64Type>().iter().zip(groups) {
            if let Some(value) = value {
                self.add(*group, (value, 1.0));
            }
        }
        Ok(())
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &[usize]) -> Result<()> {
        let lists = states[0].as_list::<i32>();
        let [centres, heights] = columns(lists.values());
        for (ends, group) in lists.offsets().windows(2).zip(groups) {
            (ends[0] as usize..ends[1] as usize)
                .for_each(|bin| self.add(*group, (centres[bin], heights[bin])));
        }
        Ok(())
    }

    fn state(&self, count: usize) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.result(count)?])
    }

    fn result(&self, count: usize) -> Result<ArrayRef> {
        let mut groups = self.groups[..count].to_vec();
        groups.iter_mut().for_each(|bins| compress(bins, self.most));
        let (centres, heights): (Vec<_>, Vec<_>) = groups.iter().flatten().copied().unzip();
        let sides = [centres, heights].map(|side| Arc::new(Float64Array::from(side)) as ArrayRef);
        let bins = record(&bin_type(), sides.to_vec(), sides[0].len(), None)?;
        let nulls = groups.iter().map(|bins| !bins.is_empty()).collect();
        list(&Type::array(bin_type()), groups.iter().map(Vec::len), bins, Some(nulls))
    }

    fn forget(&mut self, count: usize) -> Result<()> {
        self.bins -= self.groups.drain(..count).map(|bins| bins.len()).sum::<usize>();
        Ok(())
    }

    fn size(&self) -> usize {
        size_of_val(self.groups.as_slice()) + self.bins * size_of::<(f64, f64)>()
    }
}
