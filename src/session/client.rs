//! Where a statement's output goes.

use std::fs::File;
use std::sync::Arc;

use arrow::array::RecordBatch;

use super::CopyStyle;
use crate::bail;
use crate::error::Result;
use crate::plan::Progress;
use crate::settings::Settings;
use crate::types::Column;

/// A connection, or a script's terminal.
pub trait Client {
    fn notice(&mut self, notice: Notice) -> Result<()>;

    /// Comes before the rows of a result, and again each time that a suspended one goes on.
    fn start_rows(&mut self, shape: &Shape) -> Result<()>;

    fn send_rows(&mut self, batch: &RecordBatch) -> Result<()>;

    /// Called about 20 times a second while a statement works. An error ends the statement.
    fn keep_waiting(&mut self) -> Result<()>;

    /// Follows [`Client::keep_waiting`] while a query reads.
    fn show_progress(&mut self, _progress: Progress) {}

    /// The rows that follow, up to [`Client::finish_copy_out`], are COPY data.
    fn start_copy_out(&mut self, _transfer: Transfer) -> Result<()> {
        bail!(
            FeatureNotSupported,
            "COPY needs a connection; a script has INSERT OVERWRITE DIRECTORY"
        )
    }

    fn finish_copy_out(&mut self) -> Result<()> {
        Ok(())
    }

    fn start_copy_in(&mut self, _transfer: Transfer) -> Result<()> {
        bail!(FeatureNotSupported, "COPY needs a connection; a script has LOAD DATA")
    }

    fn next_copy_in(&mut self) -> Result<Option<RecordBatch>> {
        Ok(None)
    }
}

/// A result's columns, and how they are to be sent.
#[derive(Clone, Debug)]
pub struct Shape {
    pub columns: Vec<Column>,
    pub settings: Arc<Settings>,
    /// The protocol's format codes: none, one for all, or one for each column.
    pub formats: Vec<i16>,
}

/// One COPY.
#[derive(Debug)]
pub struct Transfer {
    pub shape: Shape,
    pub style: CopyStyle,
    /// Takes the place of the connection.
    pub file: Option<File>,
}

#[derive(Clone, Debug)]
pub struct Notice {
    pub severity: Severity,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Notice,
    Warning,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Notice => "NOTICE",
            Self::Warning => "WARNING",
        }
    }
}
