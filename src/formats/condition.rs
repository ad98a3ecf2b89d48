//! A test that a scan's rows must pass, applied before their other columns are built.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::buffer::BooleanBuffer;

use crate::error::Result;

#[derive(Clone, Debug)]
pub struct Condition {
    /// The table's columns that the test looks at.
    pub columns: Vec<usize>,
    pub test: Arc<dyn RowTest>,
}

pub trait RowTest: Debug + Send + Sync {
    /// `arrays` hold the condition's columns, in its order.
    fn evaluate(&self, arrays: Vec<ArrayRef>, rows: usize) -> Result<BooleanArray>;
}

impl Condition {
    /// A bit for each row that passes. A row for which the test is NULL does not.
    pub fn passing(&self, arrays: Vec<ArrayRef>, rows: usize) -> Result<BooleanBuffer> {
        let (passes, nulls) = self.test.evaluate(arrays, rows)?.into_parts();
        Ok(nulls.map_or(passes.clone(), |nulls| &passes & nulls.inner()))
    }
}
