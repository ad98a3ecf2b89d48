//! Passes rows on as they are, and promises nothing about their order or their constant columns.

use std::sync::Arc;

use super::{Batches, Operator, Run};
use crate::error::Result;

#[derive(Debug)]
pub struct UnorderedExec;

impl Operator for UnorderedExec {
    fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        run.read()
    }
}
