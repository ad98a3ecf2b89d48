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
use crate::sql::command::{Copy, CopyDirection};
use crate::sql::{Ident, Name, Query};
use crate::types::{Column, storage_schema};
use crate::{bail, plan};

impl Run<'_> {
    pub fn copy(&mut self, copy: &Copy) -> Result<Outcome> {
        let count = match &copy.direction {
            CopyDirection::Out(query) => self.copy_out(copy, query)?,
            CopyDirection::In { table, columns } => self.copy_in(copy, table, columns)?,
        };
        self.row_count = Some(count);
        Ok(Outcome::Done(format!("COPY {count}")))
    }

    fn copy_out(&mut self, copy: &Copy, query: &Query) -> Result<u64> {
        let mut rows = self.query(query)?;
        let file = copy.file.as_deref().map(|path| self.create_export(path)).transpose()?;
        let shape = self.shape(rows.columns.clone(), Vec::new());
        self.client.start_copy_out(Transfer { shape, options: copy.options.clone(), file })?;
        let count = self.drain(&mut rows, None, |run, batch| run.client.send_rows(&batch))?;
        self.client.finish_copy_out().map(|()| count)
    }

    /// The file is written outside any transaction, so it may replace nothing and be in no table.
    fn create_export(&mut self, written: &str) -> Result<File> {
        self.check_writer()?;
        let snapshot = self.snapshot()?;
        let path = self.writable(&snapshot, local(written, "COPY")?)?;
        if let Some(claim) = snapshot.claims(&path)?.first() {
            bail!(
                InsufficientPrivilege,
                "COPY cannot write {written}, which is in table {}",
                claim.table.qualified_name()
            );
        }
        File::create_new(path.path()).on_path("create", path.path())
    }

    fn copy_in(&mut self, copy: &Copy, name: &Name, names: &[Ident]) -> Result<u64> {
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
        self.client.start_copy_in(Transfer { shape, options: copy.options.clone(), file })?;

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
