//! Rules out row groups and stripes by their statistics.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, UInt64Array};
use arrow::compute::nullif;
use arrow::datatypes::{Field, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{self, ScalarValue};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::pruning::{PruningPredicateBuilder, PruningStatistics};

use super::{Condition, ReadRequest};
use crate::error::Result;
use crate::types::Type;

/// What a file knows of a column, with an entry for each container. An entry may be NULL.
pub struct Bounds {
    pub min: ArrayRef,
    pub max: ArrayRef,
    /// The type of `min` and `max`.
    pub ty: Type,
    pub null_counts: UInt64Array,
}

/// Whether each container may hold a row that passes the request's filter and conditions. `bounds`
/// takes the number of a table's column.
pub fn may_match(
    request: &ReadRequest,
    row_counts: UInt64Array,
    bounds: &dyn Fn(usize) -> Option<Bounds>,
) -> Result<Vec<bool>> {
    let statistics = Statistics { request, row_counts, bounds };
    let mut verdicts = by_filter(&statistics)?;
    for Condition { columns, test } in &request.conditions {
        if let [column] = columns[..]
            && let Some(ruled_out) = test.rules_out(&|| statistics.exact(column))?
        {
            ruled_out.set_indices().for_each(|container| verdicts[container] = false);
        }
    }
    Ok(verdicts)
}

fn by_filter(statistics: &Statistics<'_>) -> Result<Vec<bool>> {
    let Statistics { request, row_counts, .. } = statistics;
    let Some(filter) = request.filter.clone().filter(|_| !row_counts.is_empty()) else {
        return Ok(vec![true; row_counts.len()]);
    };
    // Columns are named by their numbers, which is how `Statistics` finds them again.
    let filter = filter.transform_up(|expr| {
        Ok(match expr.downcast_ref::<Column>().map(Column::index) {
            Some(index) => Transformed::yes(Arc::new(Column::new(&index.to_string(), index)) as _),
            None => Transformed::no(expr),
        })
    })?;
    let fields = request.columns.iter().enumerate();
    let fields: Vec<_> = fields
        .map(|(index, column)| Field::new(index.to_string(), column.ty.storage(), true))
        .collect();
    let predicate = PruningPredicateBuilder::new()
        .with_file_schema(Arc::new(Schema::new(fields)))
        .try_build(filter.data)?;
    Ok(predicate.prune(statistics)?)
}

struct Statistics<'a> {
    request: &'a ReadRequest,
    row_counts: UInt64Array,
    bounds: &'a dyn Fn(usize) -> Option<Bounds>,
}

impl Statistics<'_> {
    /// The bounds, unless reading converts the values in a way that could reorder or drop them.
    fn usable(&self, index: usize) -> Option<Bounds> {
        let (bounds, ty) = ((self.bounds)(index)?, &self.request.columns.get(index)?.ty);
        (bounds.ty == *ty && !ty.is_nested() && !matches!(ty, Type::Char(_))).then_some(bounds)
    }

    fn of(&self, column: &common::Column) -> Option<Bounds> {
        self.usable(column.name.parse().ok()?)
    }

    /// The same, if every bound that is not NULL holds in skep's order.
    fn exact(&self, index: usize) -> Option<Bounds> {
        let bounds =
            self.usable(index).filter(|it| !matches!(it.ty, Type::Float | Type::Double))?;
        Some(Bounds { min: reliable(bounds.min)?, max: reliable(bounds.max)?, ..bounds })
    }
}

/// Files order text by its bytes, which agrees with skep's order for a bound in ASCII.
fn reliable(bound: ArrayRef) -> Option<ArrayRef> {
    match bound.as_string_view_opt() {
        Some(texts) => {
            nullif(&bound, &BooleanArray::from_unary(texts, |text| !text.is_ascii())).ok()
        }
        None => Some(bound),
    }
}

impl PruningStatistics for Statistics<'_> {
    fn min_values(&self, column: &common::Column) -> Option<ArrayRef> {
        reliable(self.of(column)?.min)
    }

    /// Writers leave NaN out of a maximum, and it is greater than every number.
    fn max_values(&self, column: &common::Column) -> Option<ArrayRef> {
        reliable(
            self.of(column).filter(|bounds| !matches!(bounds.ty, Type::Float | Type::Double))?.max,
        )
    }

    fn num_containers(&self) -> usize {
        self.row_counts.len()
    }

    fn null_counts(&self, column: &common::Column) -> Option<ArrayRef> {
        Some(Arc::new(self.of(column)?.null_counts))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(self.row_counts.clone()))
    }

    fn contained(&self, _: &common::Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
