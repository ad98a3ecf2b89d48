//! Adds each row's line of text, so that a sort above moves one column and not all of them.
//!
//! Needs nothing, and keeps the partitions and their order.

use std::sync::Arc;

use futures::StreamExt;

use super::operator::columns_at;
use super::{Batches, Operator, Run, with_column};
use crate::error::Result;
use crate::formats::text::LineRequest;

#[derive(Debug)]
pub struct EncodeExec(pub LineRequest);

impl Operator for EncodeExec {
    fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let encoded = run.read()?.map(move |batch| {
            let batch = batch?;
            let lines =
                self.0.encoder.encode(&columns_at(&batch, &self.0.columns), batch.num_rows())?;
            with_column(&run.schema, &batch, Arc::new(lines))
        });
        Ok(encoded.boxed())
    }
}
