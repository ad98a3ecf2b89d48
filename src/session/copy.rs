//! COPY. The client does the encoding and decoding.

use std::fs::File;
use std::sync::Arc;

use arrow::array::RecordBatch;

use super::Transfer;
use super::define::{find_column, find_stored_table};
use super::paths::local;
use super::run::{Outcome, Run};
use super::write::{Destination, TableDestination, Write};
use crate::bind::{self, BoundQuery};
use crate::error::{OnPath, Result};
use crate::sql::command::{Copy, CopyDirection, CopyOptions};
use crate::sql::{Ident, Name, Query};
use crate::types::{Column, storage_schema};
use crate::warehouse::Search;
use crate::{bail, error, plan};

/// How the rows of a COPY are spelled.
#[derive(Clone, Debug)]
pub struct CopyStyle {
    pub format: CopyFormat,
    pub delimiter: u8,
    pub null: String,
    pub header: bool,
    pub quote: u8,
    pub escape: u8,
    pub force_quote: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyFormat {
    Text,
    Csv,
    Binary,
}

impl CopyStyle {
    fn new(options: &CopyOptions) -> Result<Self> {
        let format = match &options.format {
            None => CopyFormat::Text,
            Some((name, span)) => match name.to_lowercase().as_str() {
                "text" => CopyFormat::Text,
                "csv" => CopyFormat::Csv,
                "binary" => CopyFormat::Binary,
                _ => {
                    return Err(
                        error!(InvalidParameterValue, "COPY has no format \"{name}\"").at(*span)
                    );
                }
            },
        };
        let (delimiter, null) = if format == CopyFormat::Csv { (b',', "") } else { (b'\t', "\\N") };
        let quote = options.quote.unwrap_or(b'"');
        Ok(Self {
            format,
            delimiter: options.delimiter.unwrap_or(delimiter),
            null: options.null.as_deref().unwrap_or(null).to_owned(),
            header: options.header,
            quote,
            escape: options.escape.unwrap_or(quote),
            force_quote: options.force_quote,
        })
    }
}

impl Run<'_> {
    pub fn copy(&mut self, copy: &Copy) -> Result<Outcome> {
        let style = CopyStyle::new(&copy.options)?;
        let count = match &copy.direction {
            CopyDirection::Out(query) => self.copy_out(copy, style, query)?,
            CopyDirection::In { table, columns } => self.copy_in(copy, style, table, columns)?,
        };
        self.row_count = Some(count);
        Ok(Outcome::Done(format!("COPY {count}")))
    }

    fn copy_out(&mut self, copy: &Copy, style: CopyStyle, query: &Query) -> Result<u64> {
        let mut rows = self.query(query)?;
        let file = copy.file.as_deref().map(|path| self.create_export(path)).transpose()?;
        let shape = self.shape(rows.columns.clone(), Vec::new());
        self.client.start_copy_out(Transfer { shape, style, file })?;
        let count = self.drain(&mut rows, None, |run, batch| run.client.send_rows(&batch))?;
        self.client.finish_copy_out().map(|()| count)
    }

    /// The file is written outside any transaction, so it may replace nothing and be in no table.
    fn create_export(&mut self, written: &str) -> Result<File> {
        self.check_writer()?;
        let snapshot = self.snapshot()?;
        let path = self.writable(&snapshot, local(written, "COPY")?)?;
        if let Some(claim) = snapshot.claims(&path, Search::Quick)?.first() {
            bail!(
                InsufficientPrivilege,
                "COPY cannot write {written}, which is in table {}",
                claim.table.qualified_name()
            );
        }
        File::create_new(path.path()).on_path("create", path.path())
    }

    fn copy_in(
        &mut self,
        copy: &Copy,
        style: CopyStyle,
        name: &Name,
        names: &[Ident],
    ) -> Result<u64> {
        let environment = self.environment_as_is()?;
        let table = find_stored_table(self, &environment.snapshot, name)?;
        self.check_write(&table)?;
        let all: Vec<Column> = table.all_columns().cloned().collect();
        let named = names.iter().map(|name| find_column(&all, name).map(|at| all[at].clone()));
        let columns = if names.is_empty() { all.clone() } else { named.collect::<Result<_>>()? };
        let open = |written| {
            let path = self.readable(&environment.snapshot, local(written, "COPY")?)?;
            File::open(path.path()).on_path("open", path.path())
        };
        let file = copy.file.as_deref().map(open).transpose()?;
        let shape = self.shape(columns.clone(), Vec::new());
        self.client.start_copy_in(Transfer { shape, style, file })?;

        let ids: Vec<_> = columns
            .iter()
            .map(|column| Column::new(format!("{}#copy", column.name), column.ty.clone()))
            .collect();
        let mut count = 0;
        while let Some(batch) = self.client.next_copy_in()? {
            let plan =
                plan::rows(RecordBatch::try_new(storage_schema(&ids), batch.columns().to_vec())?)?;
            let rows = BoundQuery { plan, columns: columns.clone(), parameter_types: Vec::new() };
            let destination = Destination::Table(TableDestination::whole(Arc::clone(&table)));
            let write = Write {
                destination,
                overwrite: false,
                plan: bind::conform(&environment, &rows, &table, names)?,
            };
            count += self.buffer_writes(&environment.snapshot, vec![write])?;
        }
        Ok(count)
    }
}
