//! Blocks of delimited lines to the arrays of some of their columns.

use std::sync::Arc;

use arrow::array::ArrayRef;
use chrono_tz::Tz;

use super::Delimiters;
use super::decode::{Decoder, Fields, decoder};
use super::index::{FieldIndex, Row};
use crate::error::Result;
use crate::types::Column;

/// A field that did not parse.
#[derive(Clone, Copy)]
pub(super) struct Unparsed {
    pub row: Row,
    pub column: usize,
}

pub struct RowDecoder {
    delimiters: Arc<Delimiters>,
    column_count: usize,
    decoders: Vec<(usize, Box<dyn Decoder>)>,
    /// For `decode_block`. A reader that shares one index among decoders brings its own.
    index: FieldIndex,
}

impl RowDecoder {
    pub fn new(
        columns: &[Column],
        projection: &[usize],
        delimiters: &Arc<Delimiters>,
        zone: Tz,
    ) -> Result<Self> {
        let decoders = projection
            .iter()
            .map(|&column| Ok((column, decoder(&columns[column].ty, delimiters, 1, zone)?)));
        Ok(Self {
            delimiters: delimiters.clone(),
            column_count: columns.len(),
            decoders: decoders.collect::<Result<_>>()?,
            index: FieldIndex::default(),
        })
    }

    /// Appends the rows of `block`, which is whole lines with their line ends. Returns their number.
    pub fn decode_block(&mut self, block: &[u8]) -> usize {
        let mut index = std::mem::take(&mut self.index);
        index.build(block, &self.delimiters, self.column_count);
        self.decode(block, &index, &index.rows, &mut Vec::new());
        self.index = index;
        self.index.rows.len()
    }

    pub(super) fn decode(
        &mut self,
        block: &[u8],
        index: &FieldIndex,
        rows: &[Row],
        unparsed: &mut Vec<Unparsed>,
    ) {
        let mut numbers = Vec::new();
        for (column, decoder) in &mut self.decoders {
            let column = *column;
            decoder.extend(
                &Fields { block, index, rows, column, null: &self.delimiters.null },
                &mut numbers,
            );
            unparsed.extend(numbers.drain(..).map(|number| Unparsed { row: rows[number], column }));
        }
    }

    /// Takes the rows so far.
    pub fn finish(&mut self) -> Result<Vec<ArrayRef>> {
        self.decoders.iter_mut().map(|(_, decoder)| decoder.finish()).collect()
    }
}
