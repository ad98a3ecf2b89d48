//! One interface for skep's own accumulators, and its adapters to DataFusion's three: for many
//! groups, for one group, and for a sliding window frame.

use std::collections::VecDeque;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, BooleanArray};
use arrow::compute::filter;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result as EngineResult;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};

use crate::error::Result;
use crate::functions::recipe::Origin;
use crate::types::Type;

/// The state of groups that are numbered from 0. `groups` gives each row's number.
pub trait Groups: Send + Sync {
    /// Makes room for `count` groups, which is never fewer than before.
    fn resize(&mut self, count: usize);
    fn update(&mut self, values: &[ArrayRef], groups: &[usize]) -> Result<()>;
    fn merge(&mut self, states: &[ArrayRef], groups: &[usize]) -> Result<()>;
    /// The state of the first `count` groups, in the form that `merge` takes.
    fn state(&self, count: usize) -> Result<Vec<ArrayRef>>;
    /// The result of the first `count` groups.
    fn result(&self, count: usize) -> Result<ArrayRef>;
    /// Drops the first `count` groups and renumbers the rest.
    fn forget(&mut self, count: usize) -> Result<()>;
    /// Bytes held.
    fn size(&self) -> usize;

    /// Takes rows out of group 0 again, if that is possible.
    fn retract(&mut self, _values: &[ArrayRef]) -> bool {
        false
    }
}

type Make = Arc<dyn Fn() -> Box<dyn Groups> + Send + Sync>;

/// An aggregate function over the accumulators that `make` gives. The other arguments must tell
/// it from every other function: `parameter` is a constant that `make` has captured.
pub fn udaf(
    name: &str,
    result: Type,
    state: Vec<DataType>,
    parameter: usize,
    make: impl Fn() -> Box<dyn Groups> + Send + Sync + 'static,
) -> Arc<AggregateUDF> {
    let identity = Identity { name: name.to_owned(), result, state, parameter };
    let signature = Signature::variadic_any(Volatility::Immutable);
    let udaf = Udaf { identity, signature, make: Arc::new(make), origin: OnceLock::new() };
    Arc::new(AggregateUDF::new_from_impl(udaf))
}

pub fn is_own(function: &AggregateUDF) -> bool {
    function.inner().downcast_ref::<Udaf>().is_some()
}

/// Notes which call made `function`, if it is one of skep's own.
pub(in crate::functions) fn record_origin(function: &AggregateUDF, origin: Arc<Origin>) {
    if let Some(udaf) = function.inner().downcast_ref::<Udaf>() {
        udaf.origin.get_or_init(|| origin);
    }
}

pub(in crate::functions) fn origin_of(function: &AggregateUDF) -> Option<&Arc<Origin>> {
    function.inner().downcast_ref::<Udaf>()?.origin.get()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Identity {
    name: String,
    result: Type,
    state: Vec<DataType>,
    parameter: usize,
}

struct Udaf {
    identity: Identity,
    signature: Signature,
    make: Make,
    origin: OnceLock<Arc<Origin>>,
}

impl fmt::Debug for Udaf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.identity.fmt(f)
    }
}

impl PartialEq for Udaf {
    fn eq(&self, other: &Self) -> bool {
        self.identity == other.identity
    }
}

impl Eq for Udaf {}

impl Hash for Udaf {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity.hash(state);
    }
}

impl AggregateUDFImpl for Udaf {
    fn name(&self) -> &str {
        &self.identity.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> EngineResult<DataType> {
        Ok(self.identity.result.storage())
    }

    fn state_fields(&self, args: StateFieldsArgs) -> EngineResult<Vec<FieldRef>> {
        let field = |(index, ty): (usize, &DataType)| {
            Field::new(format!("{}[{index}]", args.name), ty.clone(), true)
        };
        Ok(self.identity.state.iter().enumerate().map(field).map(Arc::new).collect())
    }

    fn default_value(&self, _: &DataType) -> EngineResult<ScalarValue> {
        One::new(&self.make, false).evaluate()
    }

    fn accumulator(&self, _: AccumulatorArgs) -> EngineResult<Box<dyn Accumulator>> {
        Ok(Box::new(One::new(&self.make, false)))
    }

    fn create_sliding_accumulator(&self, _: AccumulatorArgs) -> EngineResult<Box<dyn Accumulator>> {
        Ok(Box::new(One::new(&self.make, true)))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        _: AccumulatorArgs,
    ) -> EngineResult<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Many::new(&self.make)))
    }
}

struct Many {
    groups: Box<dyn Groups>,
    count: usize,
    make: Make,
}

impl Many {
    fn new(make: &Make) -> Self {
        Self { groups: make(), count: 0, make: make.clone() }
    }

    fn grow(&mut self, count: usize) -> &mut dyn Groups {
        self.count = count;
        self.groups.resize(count);
        self.groups.as_mut()
    }

    fn emit<T>(
        &mut self,
        emit: EmitTo,
        read: fn(&dyn Groups, usize) -> Result<T>,
    ) -> EngineResult<T> {
        let count = if let EmitTo::First(count) = emit { count } else { self.count };
        let emitted = read(self.groups.as_ref(), count)?;
        self.count -= count;
        match self.count {
            0 => self.groups = (self.make)(),
            _ => self.groups.forget(count)?,
        }
        Ok(emitted)
    }
}

impl GroupsAccumulator for Many {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        keep: Option<&BooleanArray>,
        count: usize,
    ) -> EngineResult<()> {
        let Some(keep) = keep else { return Ok(self.grow(count).update(values, groups)?) };
        let values: Vec<_> =
            values.iter().map(|column| filter(column, keep)).collect::<Result<_, _>>()?;
        let kept = groups.iter().zip(keep).filter(|(_, keep)| *keep == Some(true));
        Ok(self.grow(count).update(&values, &kept.map(|(group, _)| *group).collect::<Vec<_>>())?)
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        count: usize,
    ) -> EngineResult<()> {
        Ok(self.grow(count).merge(states, groups)?)
    }

    fn evaluate(&mut self, emit: EmitTo) -> EngineResult<ArrayRef> {
        self.emit(emit, |groups, count| groups.result(count))
    }

    fn state(&mut self, emit: EmitTo) -> EngineResult<Vec<ArrayRef>> {
        self.emit(emit, |groups, count| groups.state(count))
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        keep: Option<&BooleanArray>,
    ) -> EngineResult<Vec<ArrayRef>> {
        let (mut apart, rows) = (Self::new(&self.make), values[0].len());
        apart.update_batch(values, &(0..rows).collect::<Vec<_>>(), keep, rows)?;
        apart.state(EmitTo::All)
    }

    fn size(&self) -> usize {
        self.groups.size()
    }
}

struct One {
    group: Box<dyn Groups>,
    make: Make,
    /// The rows of a sliding frame, kept to start over when the accumulator cannot retract.
    frame: Option<VecDeque<Vec<ArrayRef>>>,
}

impl One {
    fn new(make: &Make, slides: bool) -> Self {
        let mut group = make();
        group.resize(1);
        Self { group, make: make.clone(), frame: slides.then(VecDeque::new) }
    }
}

impl fmt::Debug for One {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("One").finish_non_exhaustive()
    }
}

impl Accumulator for One {
    fn update_batch(&mut self, values: &[ArrayRef]) -> EngineResult<()> {
        if let Some(frame) = &mut self.frame {
            frame.push_back(values.to_vec());
        }
        Ok(self.group.update(values, &vec![0; values[0].len()])?)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> EngineResult<()> {
        Ok(self.group.merge(states, &vec![0; states[0].len()])?)
    }

    fn evaluate(&mut self) -> EngineResult<ScalarValue> {
        ScalarValue::try_from_array(&self.group.result(1)?, 0)
    }

    fn state(&mut self) -> EngineResult<Vec<ScalarValue>> {
        self.group.state(1)?.iter().map(|state| ScalarValue::try_from_array(state, 0)).collect()
    }

    fn supports_retract_batch(&self) -> bool {
        self.frame.is_some()
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> EngineResult<()> {
        if self.group.retract(values) {
            self.frame = Some(VecDeque::new());
            return Ok(());
        }
        let frame = std::mem::replace(self, Self::new(&self.make, true)).frame;
        let mut leaving = values[0].len();
        for columns in frame.into_iter().flatten() {
            let (length, skipped) = (columns[0].len(), leaving.min(columns[0].len()));
            leaving -= skipped;
            if skipped < length {
                let rest: Vec<_> =
                    columns.iter().map(|column| column.slice(skipped, length - skipped)).collect();
                self.update_batch(&rest)?;
            }
        }
        Ok(())
    }

    fn size(&self) -> usize {
        self.group.size()
    }
}
