//! LazySimpleSerDe a row at a time, and MultiDelimitSerDe, whose field delimiter is a whole text.

use std::sync::Arc;

use arrow::array::RecordBatch;
use itertools::Itertools;
use memchr::memmem::Finder;

use super::fields::{FieldReader, Ranges, Splitter};
use super::{RowReader, Serde};
use crate::bail;
use crate::error::Result;
use crate::formats::text::{Delimiters, Encoder};
use crate::formats::{Properties, ReadRequest, WriteRequest};
use crate::types::Column;

#[derive(Clone, Debug)]
pub struct Delimited {
    delimiters: Arc<Delimiters>,
    between_fields: Finder<'static>,
    /// How many fields a row is cut into at most.
    most_fields: usize,
}

impl Delimited {
    pub fn simple(properties: &Properties) -> Result<Self> {
        let delimiters = Delimiters::new(properties)?;
        Ok(Self::new(&[delimiters.field()], delimiters))
    }

    pub fn multiple(properties: &Properties) -> Result<Self> {
        let Some(between_fields) = properties.get("field.delim").filter(|text| !text.is_empty())
        else {
            bail!(InvalidParameterValue, "MultiDelimitSerDe needs the SerDe property field.delim");
        };
        let mut delimiters = Delimiters::new(properties)?;
        // The encoder joins fields with this byte, which `write` then replaces.
        delimiters.separators[0] = 1;
        Ok(Self::new(between_fields.as_bytes(), delimiters))
    }

    fn new(between_fields: &[u8], delimiters: Delimiters) -> Self {
        let between_fields = Finder::new(between_fields).into_owned();
        Self { delimiters: Arc::new(delimiters), between_fields, most_fields: usize::MAX }
    }

    /// Where the delimiters of `row` start, except those that are escaped.
    fn boundaries(&self, finder: &Finder<'static>, row: &[u8]) -> impl Iterator<Item = usize> {
        let escapes = |at: usize| {
            row[..at].iter().rev().take_while(|byte| Some(**byte) == self.delimiters.escape).count()
        };
        finder.find_iter(row).filter(move |at| escapes(*at).is_multiple_of(2))
    }
}

impl Splitter for Delimited {
    fn split<'a>(
        &'a mut self,
        row: &'a [u8],
        fields: &mut Ranges,
    ) -> Result<Result<&'a [u8], &'static str>> {
        let mut start = 0;
        for end in
            self.boundaries(&self.between_fields, row).take(self.most_fields - 1).chain([row.len()])
        {
            fields.push((row[start..end] != self.delimiters.null).then_some(start..end));
            start = end + self.between_fields.needle().len();
        }
        Ok(Ok(row))
    }
}

impl Serde for Delimited {
    fn name(&self) -> &'static str {
        "text"
    }

    fn reader(&self, request: &ReadRequest) -> Result<Box<dyn RowReader>> {
        let most_fields =
            request.columns.len().max(1) + usize::from(!self.delimiters.last_column_takes_rest);
        FieldReader::boxed(Self { most_fields, ..self.clone() }, &self.delimiters, request)
    }

    fn write(
        &self,
        request: &WriteRequest,
        batch: &RecordBatch,
        is_line: bool,
        write: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let encoder = Encoder::new(
            request.columns.clone(),
            self.delimiters.clone(),
            request.settings.time_zone(),
        );
        let lines = if is_line { encoder } else { encoder.framed() }
            .encode(batch.columns(), batch.num_rows())?;
        let mut rows = lines.iter().flatten().map(|line| &line[..line.len() - 1]);
        let (short, long) =
            (Finder::new(&[self.delimiters.field()]).into_owned(), &self.between_fields);
        if short.needle() == long.needle() {
            return rows.try_for_each(write);
        }
        let (mut widened, mut places) = (Vec::new(), Vec::new());
        rows.try_for_each(|row| {
            let mut start = 0;
            widened.clear();
            places.clear();
            for end in self.boundaries(&short, row) {
                widened.extend_from_slice(&row[start..end]);
                places.push(widened.len());
                widened.extend_from_slice(long.needle());
                start = end + 1;
            }
            widened.extend_from_slice(&row[start..]);
            if let Some(stray) = self.boundaries(long, &widened).find(|at| !places.contains(at)) {
                let column = &request.columns[places.partition_point(|place| *place < stray)].name;
                bail!(
                    DataException,
                    "a value of column {column} holds the delimiter '{}'",
                    long.needle().escape_ascii()
                );
            }
            write(&widened)
        })
    }

    fn title(&self, columns: &[Column]) -> Vec<u8> {
        columns
            .iter()
            .map(|column| column.name.as_bytes())
            .collect_vec()
            .join(self.between_fields.needle())
    }
}
