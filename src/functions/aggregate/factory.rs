//! Accumulators for functions that run outside DataFusion's aggregation.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Fields, Schema};
use datafusion::error::Result as EngineResult;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;

/// Makes empty accumulators of one function, which is given an array for each argument.
pub struct Factory {
    function: Arc<AggregateUDF>,
    result: FieldRef,
    arguments: Schema,
    columns: Vec<Arc<dyn PhysicalExpr>>,
}

impl Factory {
    pub fn new(function: Arc<AggregateUDF>, arguments: Fields, result: FieldRef) -> Self {
        let columns = arguments.iter().enumerate();
        let columns = columns.map(|(at, it)| Arc::new(Column::new(it.name(), at)) as _).collect();
        Self { function, result, arguments: Schema::new(arguments), columns }
    }

    pub fn make(&self) -> EngineResult<Box<dyn Accumulator>> {
        self.function.accumulator(AccumulatorArgs {
            return_field: self.result.clone(),
            schema: &self.arguments,
            ignore_nulls: false,
            order_bys: &[],
            is_reversed: false,
            name: self.function.name(),
            is_distinct: false,
            exprs: &self.columns,
            expr_fields: self.arguments.fields(),
        })
    }
}
