//! RegexSerDe: each group of a pattern is a column. It only reads.

use std::sync::Arc;

use arrow::array::RecordBatch;

use super::fields::{FieldReader, Ranges, Splitter};
use super::{RowReader, Serde};
use crate::bail;
use crate::error::Result;
use crate::formats::text::Delimiters;
use crate::formats::{Properties, ReadRequest, WriteRequest, is_set};
use crate::types::java_regex::{Groups, JavaRegex};
use crate::types::raw_bytes;

#[derive(Debug)]
pub struct Regex(Arc<JavaRegex>);

impl Regex {
    pub fn new(properties: &Properties) -> Result<Self> {
        let Some(pattern) = properties.get("input.regex") else {
            bail!(InvalidParameterValue, "RegexSerDe needs the SerDe property input.regex");
        };
        let flags =
            if is_set(properties, "input.regex.case.insensitive") { "(?si)" } else { "(?s)" };
        Ok(Self(Arc::new(JavaRegex::whole(&format!("{flags}{pattern}"))?)))
    }
}

struct GroupSplitter {
    regex: Arc<JavaRegex>,
    groups: Groups,
    text: String,
}

impl Splitter for GroupSplitter {
    fn split<'a>(
        &'a mut self,
        row: &'a [u8],
        fields: &mut Ranges,
    ) -> Result<Result<&'a [u8], &'static str>> {
        self.text.replace_range(.., &raw_bytes::decode(row));
        if self.regex.capture(&self.text, 0, &mut self.groups)?.is_none() {
            return Ok(Err("it does not match input.regex"));
        }
        fields.extend((1..=self.regex.group_count()).map(|group| self.groups.range(group)));
        Ok(Ok(self.text.as_bytes()))
    }
}

impl Serde for Regex {
    fn name(&self) -> &'static str {
        "regex text"
    }

    fn reader(&self, request: &ReadRequest) -> Result<Box<dyn RowReader>> {
        let (groups, columns) = (self.0.group_count(), request.columns.len());
        if groups != columns {
            bail!(
                InvalidTableDefinition,
                "input.regex has {groups} groups, and the table has {columns} columns"
            );
        }
        let splitter =
            GroupSplitter { regex: self.0.clone(), groups: Groups::default(), text: String::new() };
        FieldReader::boxed(splitter, &Arc::new(Delimiters::new(&Properties::new())?), request)
    }

    fn write(
        &self,
        _: &WriteRequest,
        _: &RecordBatch,
        _: bool,
        _: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        bail!(FeatureNotSupported, "a table with RegexSerDe cannot be written")
    }
}
