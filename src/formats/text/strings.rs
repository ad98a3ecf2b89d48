//! The decoder of STRING, VARCHAR and CHAR.

use std::sync::Arc;

use arrow::array::ArrayRef;

use super::decode::{Decoder, Fields, unescape};
use crate::error::Result;
use crate::types::{Type, ViewBuilder, limit_length, raw_bytes};

pub struct Strings {
    ty: Type,
    escape: Option<u8>,
    values: ViewBuilder,
}

impl Strings {
    pub fn new(ty: &Type, escape: Option<u8>) -> Self {
        Self { ty: ty.clone(), escape, values: ViewBuilder::new(0) }
    }
}

impl Decoder for Strings {
    fn push(&mut self, text: Option<&[u8]>) -> bool {
        match text.map(|text| unescape(text, self.escape)) {
            Some(text) if self.ty != Type::String => {
                self.values.push(limit_length(&raw_bytes::decode(&text), &self.ty))
            }
            text => self.values.push_option(text),
        }
        true
    }

    fn extend(&mut self, fields: &Fields<'_>, _: &mut Vec<usize>) {
        // Text of no more bytes than this needs no cutting. A CHAR may need trimming.
        let (fits, trims) = match self.ty {
            Type::Varchar(length) => (length as usize, false),
            Type::Char(length) => (length as usize, true),
            _ => (usize::MAX, false),
        };
        let verbatim =
            self.escape.is_none_or(|escape| memchr::memchr(escape, fields.block).is_none());
        let is_as_stored =
            |text: &[u8]| verbatim && text.len() <= fits && !(trims && text.ends_with(b" "));
        for &row in fields.rows {
            match fields.range(row) {
                Some(range) if is_as_stored(&fields.block[range.clone()]) => {
                    self.values.push_range(fields.block, range)
                }
                range => _ = self.push(range.map(|range| &fields.block[range])),
            }
        }
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        let next = self.values.successor();
        Ok(Arc::new(std::mem::replace(&mut self.values, next).into_text()?))
    }
}
