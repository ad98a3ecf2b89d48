//! What a statement's readers could not parse, for the one warning at its end.

use std::fmt;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{LineOptions, LineReader, OpenFile};
use crate::error::Result;
use crate::storage::Location;

#[derive(Debug, Default)]
pub struct ReadReport(Mutex<Tally>);

#[derive(Debug, Default)]
struct Tally {
    fields: u64,
    lines: u64,
    first: Option<Example>,
}

/// One line that did not read as its table says that it should.
#[derive(Debug)]
pub struct Example {
    pub file: OpenFile,
    pub options: LineOptions,
    /// Where the line starts, as [`LineReader`] counts.
    pub offset: u64,
    /// What is wrong with the line, and its likely cause.
    pub cause: String,
}

impl ReadReport {
    /// Counts `fields` that became NULL and `lines` that are odd as a whole. The first is at
    /// `offset` in `file`; `example` is called only if none before it is known.
    pub fn add(
        &self,
        fields: u64,
        lines: u64,
        file: &OpenFile,
        offset: u64,
        example: impl FnOnce() -> Example,
    ) {
        let mut tally = self.0.lock();
        tally.fields += fields;
        tally.lines += lines;
        if tally
            .first
            .as_ref()
            .is_none_or(|first| (file.path(), offset) < (first.file.path(), first.offset))
        {
            tally.first = Some(example());
        }
    }

    pub fn unparsed(&self) -> Option<Unparsed> {
        let tally = self.0.lock();
        let first = tally.first.as_ref()?;
        let first = Place {
            file: first.file.path().to_owned(),
            offset: first.offset,
            line: first.line_number().ok(),
            cause: first.cause.clone(),
        };
        Some(Unparsed { fields: tally.fields, lines: tally.lines, first })
    }
}

/// What a report comes to. It prints as the warning.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unparsed {
    fields: u64,
    lines: u64,
    first: Place,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Place {
    file: Location,
    offset: u64,
    line: Option<usize>,
    cause: String,
}

impl Unparsed {
    /// Adds what another process found.
    #[must_use]
    pub fn merge(self, other: Self) -> Self {
        Self {
            fields: self.fields + other.fields,
            lines: self.lines + other.lines,
            first: self.first.min(other.first),
        }
    }
}

impl fmt::Display for Unparsed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields = match self.fields {
            0 => None,
            1 => Some("1 field did not parse and was read as NULL".to_owned()),
            count => Some(format!("{count} fields did not parse and were read as NULL")),
        };
        let lines = match self.lines {
            0 => None,
            1 => Some("1 line does not look like a row of its table".to_owned()),
            count => Some(format!("{count} lines do not look like rows of their table")),
        };
        let counts: Vec<_> = [fields, lines].into_iter().flatten().collect();
        let Place { file, offset, line, cause } = &self.first;
        let place = line.map_or(format!("byte {offset}"), |line| format!("line {line}"));
        write!(f, "{}; first at {place} of {}: {cause}", counts.join(", and "), file)
    }
}

impl Example {
    /// Readers start in the middle of files, so lines are counted only when there is a need.
    fn line_number(&self) -> Result<usize> {
        let options = LineOptions { header: 0, footer: 0, ..self.options };
        let mut reader = LineReader::new(self.file.clone(), &options, 0..self.offset)?;
        let mut before = 0;
        while let Some(block) = reader.next_block()?.filter(|block| block.offset < self.offset) {
            before += block.lines().take_while(|(start, _)| *start < self.offset).count();
        }
        Ok(before + 1)
    }
}
