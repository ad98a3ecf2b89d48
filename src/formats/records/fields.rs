//! Rows that a SerDe cuts into one text for each column.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;

use super::{Faults, RowReader};
use crate::error::Result;
use crate::formats::ReadRequest;
use crate::formats::text::{Decoder, Delimiters, decoder};
use crate::types::Column;

/// Where each field lies, or nothing for one that is NULL.
pub type Ranges = Vec<Option<Range<usize>>>;

pub trait Splitter: Send {
    /// Fills `fields`, which is empty, with places in the text that it returns. Gives the reason
    /// instead if the row has no fields at all.
    fn split<'a>(
        &'a mut self,
        row: &'a [u8],
        fields: &mut Ranges,
    ) -> Result<Result<&'a [u8], &'static str>>;
}

pub struct FieldReader<S> {
    splitter: S,
    decoders: Vec<(usize, Column, Box<dyn Decoder>)>,
    fields: Ranges,
    rows: usize,
    faults: Faults,
}

impl<S: Splitter + 'static> FieldReader<S> {
    pub fn boxed(
        splitter: S,
        delimiters: &Arc<Delimiters>,
        request: &ReadRequest,
    ) -> Result<Box<dyn RowReader>> {
        let delimiters = &delimiters.under(&request.settings);
        let decoders = request.projection.iter().map(|&index| {
            let column = request.columns[index].clone();
            decoder(&column.ty, delimiters, 1, request.zone).map(|decoder| (index, column, decoder))
        });
        let decoders = decoders.collect::<Result<_>>()?;
        Ok(Box::new(Self {
            splitter,
            decoders,
            fields: Vec::new(),
            rows: 0,
            faults: Faults::default(),
        }))
    }
}

impl<S: Splitter> RowReader for FieldReader<S> {
    fn push(&mut self, row: &[u8]) -> Result<()> {
        self.fields.clear();
        let text = self.splitter.split(row, &mut self.fields)?.unwrap_or_else(|reason| {
            self.faults.rows += 1;
            self.faults.note(self.rows, || reason.to_owned());
            &[]
        });
        for (index, column, decoder) in &mut self.decoders {
            let field = self.fields.get(*index).cloned().flatten().map(|range| &text[range]);
            if !decoder.push(field)
                && let Some(field @ [_, ..]) = field
            {
                self.faults.field(self.rows, column, field);
            }
        }
        self.rows += 1;
        Ok(())
    }

    fn finish(&mut self) -> Result<(Vec<ArrayRef>, Faults)> {
        self.rows = 0;
        let arrays = self
            .decoders
            .iter_mut()
            .map(|(.., decoder)| decoder.finish())
            .collect::<Result<_>>()?;
        Ok((arrays, std::mem::take(&mut self.faults)))
    }
}
