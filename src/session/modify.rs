//! UPDATE, DELETE and MERGE: the files that hold a changed row are written anew.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;

use super::rows::Rows;
use super::run::{Outcome, Run};
use super::write::{Destination, TableDestination, Write};
use crate::bind::{self, BoundModify, Environment};
use crate::error;
use crate::error::Result;
use crate::plan::Audience;
use crate::sql::ast::Modify;
use crate::warehouse::{Editor, Table};

impl Run<'_> {
    pub fn modify(&mut self, modify: &Modify) -> Result<Outcome> {
        self.seal_buffers()?;
        let environment = self.environment_as_is()?;
        let BoundModify { table, changes, .. } = self.bind_modify(&environment, modify)?;

        let (mut touched, mut count) = (BTreeSet::new(), 0);
        let job = self.plan(changes)?.for_audience(Audience::Server);
        let mut rows = Rows::of_job(Vec::new(), job, Arc::clone(&environment.snapshot));
        self.drain(&mut rows, None, |_, batch| {
            touched.extend(batch.column(0).as_string_view().iter().flatten().map(str::to_owned));
            count += batch
                .column(1)
                .as_primitive::<Int64Type>()
                .iter()
                .flatten()
                .sum::<i64>()
                .cast_unsigned();
            Ok(())
        })?;

        if count > 0 {
            let mut editor = Editor::new(&environment.snapshot);
            retire(&mut editor, &table, &touched)?;
            let plan = bind::replacement(&environment, modify, &touched)?;
            let destination = Destination::Table(TableDestination::whole(Arc::clone(&table)));
            self.write(&mut editor, vec![Write { destination, overwrite: false, plan }])?;
            self.refuse_lossy_rewrite(&table)?;
            self.state.changes = editor.finish();
        }
        self.row_count = Some(count);
        Ok(Outcome::Done(format!("{} {count}", modify.verb)))
    }

    /// Gives only the search for the files to rewrite, since the rest depends on what it finds.
    pub fn bind_modify(&self, environment: &Environment, modify: &Modify) -> Result<BoundModify> {
        let bound = bind::modify(environment, modify)?;
        self.check_write(&bound.table)?;
        self.check_strictly([&bound.changes], []).map(|()| bound)
    }

    /// A field that was read as NULL because it does not parse would be written back as NULL.
    fn refuse_lossy_rewrite(&self, table: &Table) -> Result<()> {
        let name = table.qualified_name();
        match self.job.iter().flat_map(|job| job.warnings()).next() {
            Some(warning) => Err(error!(DataException, "rewriting the files of {name} would lose data: {warning}")
                .hint("Correct the files or the table's definition, or use INSERT OVERWRITE to accept the loss.")),
            None => Ok(()),
        }
    }
}

fn retire(editor: &mut Editor, table: &Table, touched: &BTreeSet<String>) -> Result<()> {
    editor.rely_on(table);
    let partitions = editor.partitions(table, &[])?;
    for (partition, mut files) in partitions.iter().zip(editor.files(table, &partitions)?) {
        files.retain(|file| touched.contains(&file.url()));
        if !files.is_empty() {
            editor.note_write(table, &partition.values);
            editor.retire_from(table, partition, files);
        }
    }
    Ok(())
}
