//! The hash table in which the map side sums up rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{Field, Schema};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use itertools::Itertools;

use super::short_keys;
use crate::error::Result;

/// A table of more groups than this misses the cache.
const CACHED_GROUPS: usize = 100_000;
/// It may still grow while one row in this many finds an old group, as that saves scattering them.
const WORTHWHILE_HITS: usize = 32;

/// What each call has for some rows.
pub enum Values {
    /// Its arguments, and the results of its FILTER.
    Arguments(Vec<(Vec<ArrayRef>, Option<ArrayRef>)>),
    States(Vec<Vec<ArrayRef>>),
}

pub struct Table {
    keys: Box<dyn GroupValues>,
    has_short_keys: bool,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
    /// The group of each of the latest rows.
    groups: Vec<usize>,
    /// How many groups there were before those rows.
    older: usize,
    /// How many rows it has summed up.
    rows: usize,
}

impl Table {
    /// A table for keys like these.
    pub fn new(keys: &[ArrayRef], calls: &[Arc<AggregateFunctionExpr>]) -> Result<Self> {
        let accumulator = |call: &Arc<AggregateFunctionExpr>| {
            if call.groups_accumulator_supported() {
                return call.create_groups_accumulator();
            }
            let call = call.clone();
            Ok(Box::new(GroupsAccumulatorAdapter::new(move || call.create_accumulator())))
        };
        let field = |key: &ArrayRef| Field::new("key", key.data_type().clone(), true);
        let schema = Arc::new(Schema::new(keys.iter().map(field).collect_vec()));
        let short = short_keys::table_for(keys);
        Ok(Self {
            has_short_keys: short.is_some(),
            keys: short.map_or_else(|| new_group_values(schema, &GroupOrdering::None), Ok)?,
            accumulators: calls.iter().map(accumulator).try_collect()?,
            groups: Vec::new(),
            older: 0,
            rows: 0,
        })
    }

    pub fn takes(&self, keys: &[ArrayRef]) -> bool {
        !self.has_short_keys || short_keys::are_fixed(keys)
    }

    pub fn add(&mut self, keys: &[ArrayRef], values: &Values) -> Result<()> {
        self.older = self.keys.len();
        self.keys.intern(keys, &mut self.groups)?;
        self.rows += self.groups.len();
        self.accumulate(values, self.keys.len())
    }

    /// Each call's states, if each of the `rows` is a group of its own. The table must be empty.
    pub fn states_apart(&mut self, values: &Values, rows: usize) -> Result<Vec<Vec<ArrayRef>>> {
        self.groups = (0..rows).collect();
        self.accumulate(values, rows)?;
        self.take_states()
    }

    fn take_states(&mut self) -> Result<Vec<Vec<ArrayRef>>> {
        Ok(self.accumulators.iter_mut().map(|sums| sums.state(EmitTo::All)).try_collect()?)
    }

    fn accumulate(&mut self, values: &Values, count: usize) -> Result<()> {
        let groups = &self.groups;
        for (call, accumulator) in self.accumulators.iter_mut().enumerate() {
            match values {
                Values::Arguments(all) => {
                    let (arguments, filter) = &all[call];
                    let filter = filter.as_ref().map(AsArray::as_boolean);
                    accumulator.update_batch(arguments, groups, filter, count)?;
                }
                Values::States(all) => accumulator.merge_batch(&all[call], groups, count)?,
            }
        }
        Ok(())
    }

    /// Whether it has outgrown the cache, and the latest rows gained too little from it.
    pub fn is_spent(&self) -> bool {
        let hits = || self.groups.iter().filter(|&&group| group < self.older).count();
        self.older > CACHED_GROUPS && hits() * WORTHWHILE_HITS < self.groups.len()
    }

    /// Whether hardly any two of its rows were in one group.
    pub fn is_futile(&self) -> bool {
        (self.rows - self.keys.len()) * WORTHWHILE_HITS < self.rows
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.keys.size() + self.accumulators.iter().map(|sums| sums.size()).sum::<usize>()
    }

    /// Takes out the groups' keys, and each call's states.
    pub fn drain(&mut self) -> Result<(Vec<ArrayRef>, Vec<Vec<ArrayRef>>)> {
        let groups = self.keys.len();
        self.rows = 0;
        let keys = self.keys.emit(EmitTo::All)?;
        self.keys.clear_shrink(groups.min(2 * CACHED_GROUPS));
        Ok((keys, self.take_states()?))
    }
}
