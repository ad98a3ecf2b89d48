//! The decoder of STRING, VARCHAR and CHAR.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, MAX_INLINE_VIEW_LEN};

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
        let (index, column) = (fields.index, fields.column);
        let ranges = fields.rows.iter().map(move |&row| index.field(row, column));
        let is_as_stored = |range: Range<usize>| {
            range.len() <= fits && !(trims && fields.block[range].ends_with(b" "))
        };
        if verbatim
            && fields.null.len() <= MAX_INLINE_VIEW_LEN as usize
            && (self.ty == Type::String || ranges.clone().flatten().all(is_as_stored))
        {
            return self.values.extend(fields.block, fields.null, ranges);
        }
        for &row in fields.rows {
            self.push(fields.range(row).map(|range| &fields.block[range]));
        }
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        let next = self.values.successor();
        Ok(Arc::new(std::mem::replace(&mut self.values, next).into_text()?))
    }
}
