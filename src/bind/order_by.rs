//! ORDER BY, DISTRIBUTE BY, SORT BY, CLUSTER BY and LIMIT.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan};
use itertools::Itertools;

use super::Binder;
use super::group_by::item_at;
use super::relation::{Field, Relation, limit};
use super::scope::Frame;
use crate::error;
use crate::error::Result;
use crate::plan::{self, SortKey};
use crate::sql::ast::{self, OrderKey, Query};
use crate::types::{Type, Typed};

#[derive(Default)]
pub(super) struct Ordering {
    pub order_by: Vec<SortKey>,
    distribute_by: Vec<Typed>,
    sort_by: Vec<SortKey>,
    offset: Option<i64>,
    limit: Option<i64>,
}

impl Ordering {
    pub fn apply(self, mut plan: LogicalPlan) -> LogicalPlan {
        let is_limited = self.limit.is_some() || self.offset.is_some();
        if is_limited && !self.sort_by.is_empty() {
            // Hive sends the first rows of every reducer through one more sort.
            plan = plan::order_by(plan, self.sort_by);
        } else if !self.distribute_by.is_empty() || !self.sort_by.is_empty() {
            plan = plan::distribute(plan, self.distribute_by, self.sort_by);
        } else if !self.order_by.is_empty() {
            plan = plan::order_by(plan, self.order_by);
        }
        if is_limited { limit(plan, self.offset, self.limit) } else { plan }
    }
}

impl Binder<'_> {
    /// Orders a finished relation, such as a union.
    pub fn ordered(&mut self, input: Relation, query: &Query) -> Result<Relation> {
        self.in_frame(Frame::over(input.fields.clone()), |binder| {
            let ordering = binder.ordering(query, &input.fields)?;
            Relation { plan: ordering.apply(binder.run_steps(input.plan)?), fields: input.fields }
                .trimmed()
        })
    }

    pub fn ordering(&mut self, query: &Query, outputs: &[Field]) -> Result<Ordering> {
        if let (Some(key), false) =
            (query.order_by.first(), query.distribute_by.is_empty() && query.sort_by.is_empty())
        {
            return Err(error!(
                SyntaxError,
                "ORDER BY cannot go with DISTRIBUTE, SORT or CLUSTER BY"
            )
            .at(key.expr.span));
        }
        let positions = self.settings().flag("hive.orderby.position.alias", true)
            || self.settings().flag("hive.groupby.orderby.position.alias", false);
        let mut keys = |keys: &[OrderKey], positions: bool| -> Result<Vec<SortKey>> {
            let mut bound = Vec::new();
            for key in keys {
                let value =
                    match positions.then(|| item_at(&key.expr, outputs)).transpose()?.flatten() {
                        Some(output) => output.column.reference(),
                        None => self.key_column(&key.expr)?,
                    };
                bound.push(self.sort_key(value, key));
            }
            Ok(bound.into_iter().unique_by(|key| key.value.expr.clone()).collect())
        };
        Ok(Ordering {
            order_by: keys(&query.order_by, positions)?,
            sort_by: keys(&query.sort_by, false)?,
            distribute_by: query
                .distribute_by
                .iter()
                .map(|key| self.key_column(key))
                .try_collect()?,
            offset: self.row_count(query.offset.as_ref())?,
            limit: self.row_count(query.limit.as_ref())?,
        })
    }

    fn key_column(&mut self, key: &ast::Expr) -> Result<Typed> {
        let value = self.expr(key)?;
        Ok(self.materialize_one("key", value).reference())
    }

    /// The keys of an ORDER BY inside a call or a window.
    pub fn sort_keys(&mut self, keys: &[OrderKey]) -> Result<Vec<SortKey>> {
        keys.iter().map(|key| self.expr(&key.expr).map(|value| self.sort_key(value, key))).collect()
    }

    /// NULL is the smallest value, or with `hive.default.nulls.last` or on the catalogs the largest.
    fn sort_key(&self, value: Typed, key: &OrderKey) -> SortKey {
        let is_largest =
            self.reads_catalog || self.settings().flag("hive.default.nulls.last", false);
        let nulls_first = key.nulls_first.unwrap_or(key.ascending != is_largest);
        SortKey { value: value.plain(), ascending: key.ascending, nulls_first }
    }

    fn row_count(&mut self, count: Option<&ast::Expr>) -> Result<Option<i64>> {
        let Some(count) = count else { return Ok(None) };
        match self.constant(count, &Type::BigInt)? {
            ScalarValue::Int64(Some(rows @ 0..)) => Ok(Some(rows)),
            _ if matches!(self.expr(count)?.expr, Expr::Literal(value, _) if value.is_null()) => {
                Ok(None)
            }
            _ => Err(error!(
                InvalidParameterValue,
                "LIMIT and OFFSET take a number that is not negative"
            )
            .at(count.span)),
        }
    }
}
