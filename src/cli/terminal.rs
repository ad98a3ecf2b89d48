//! A script's output: rows on stdout as Hive prints them, and everything else on stderr.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};

use arrow::array::RecordBatch;
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use itertools::Itertools;

use crate::error::{Error, Result};
use crate::plan::Progress;
use crate::session::{Client, Notice, Severity, Shape};
use crate::types::{Printer, raw_bytes};

pub struct Terminal {
    out: BufWriter<Stdout>,
    /// `-S`: only warnings and errors go to stderr.
    is_silent: bool,
    bar: Option<ProgressBar>,
    shape: Option<Shape>,
}

/// A line on stderr. If that is closed there is nobody to tell.
pub fn say(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

impl Terminal {
    pub fn new(is_silent: bool) -> Self {
        Self {
            out: BufWriter::with_capacity(64 << 10, io::stdout()),
            is_silent,
            bar: None,
            shape: None,
        }
    }

    pub fn print_row<'a>(
        &mut self,
        fields: impl IntoIterator<Item = Option<&'a str>>,
    ) -> Result<()> {
        let line = fields.into_iter().map(|field| field.unwrap_or("NULL")).join("\t");
        writeln!(self.out, "{line}").map_err(cannot_print)
    }

    /// Brings stdout up to date, and takes the progress bar away.
    pub fn settle(&mut self) -> Result<()> {
        self.bar.take().inspect(ProgressBar::finish_and_clear);
        self.out.flush().map_err(cannot_print)
    }
}

impl Client for Terminal {
    fn notice(&mut self, notice: Notice) -> Result<()> {
        self.settle()?;
        match notice.severity {
            Severity::Warning => say(format_args!("WARNING: {}", notice.message)),
            Severity::Notice if self.is_silent => {}
            Severity::Notice => say(notice.message),
        }
        Ok(())
    }

    fn start_rows(&mut self, shape: &Shape) -> Result<()> {
        self.shape = Some(shape.clone());
        if shape.settings.flag("hive.cli.print.header", false) {
            self.print_row(shape.columns.iter().map(|column| Some(column.name.as_str())))?;
        }
        Ok(())
    }

    fn send_rows(&mut self, batch: &RecordBatch) -> Result<()> {
        let Some(shape) = &self.shape else { return Ok(()) };
        let zone = shape.settings.time_zone();
        let columns = batch.columns().iter().zip(&shape.columns);
        let printers: Vec<_> =
            columns.map(|(array, column)| Printer::new(array, &column.ty, zone)).collect();
        let mut text = Vec::new();
        for row in 0..batch.num_rows() {
            for (index, printer) in printers.iter().enumerate() {
                text.extend((index > 0).then_some(b'\t'));
                if printer.is_null(row) {
                    text.extend_from_slice(b"NULL")
                } else {
                    printer.write(row, &mut text)
                }
            }
            text.push(b'\n');
        }
        if self.bar.is_some() && io::stdout().is_terminal() {
            self.settle()?;
        }
        if memchr::memchr(raw_bytes::LEAD_BYTE, &text).is_some() {
            text = raw_bytes::encode(&raw_bytes::decode(&text)).into_owned();
        }
        self.out.write_all(&text).map_err(cannot_print)
    }

    fn keep_waiting(&mut self) -> Result<()> {
        self.out.flush().map_err(cannot_print)
    }

    fn show_progress(&mut self, progress: Progress) {
        if !self.is_silent && io::stderr().is_terminal() {
            let bar = self.bar.get_or_insert_with(|| {
                let style = ProgressStyle::with_template(
                    "{bar:30} {percent:>3}%  {bytes} of {total_bytes}  {msg}  {elapsed}",
                );
                ProgressBar::new(0)
                    .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            });
            bar.set_length(progress.bytes_total);
            bar.set_position(progress.bytes_read);
            bar.set_message(format!("{} rows", HumanCount(progress.rows_read)));
        }
    }
}

fn cannot_print(cause: io::Error) -> Error {
    Error::from(cause).within("cannot write to stdout")
}
