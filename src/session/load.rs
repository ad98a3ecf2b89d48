//! LOAD DATA: files join a table as they are, or, if they must be divided, by way of their rows.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;

use super::define::{find_stored_table, spec_values};
use super::run::{Outcome, Run};
use super::write::{Destination, TableDestination, Write, is_task_output, layout_for};
use crate::bind::Environment;
use crate::error::{OnPath, Result};
use crate::formats::{DataFile, Format};
use crate::plan::{self, ScanColumn};
use crate::sql::command::Load;
use crate::storage::Location;
use crate::warehouse::{Disposal, Editor, Layout, Snapshot, Table};
use crate::{bail, error};

impl Run<'_> {
    pub fn load(&mut self, load: &Load) -> Result<Outcome> {
        self.seal_buffers()?;
        let environment = self.environment_as_is()?;
        let table = find_stored_table(self, &environment.snapshot, &load.table)?;
        self.check_write(&table)?;
        let target = TableDestination {
            partition: spec_values(&environment, &table, &load.partition)?,
            ..TableDestination::whole(table)
        };

        let mut editor = Editor::new(&environment.snapshot);
        let files = self.take_files(&mut editor, load)?;
        let is_bucket = |file: &DataFile| is_task_output(&file.path.name().to_string_lossy());
        let fits = load.read_as.is_none()
            && (target.table.bucketing.is_none() || files.iter().all(is_bucket));
        match target.static_values().filter(|_| fits) {
            Some(values) => self.load_files(&mut editor, load, &target, &values, &files)?,
            None => self.load_rows(&environment, &mut editor, load, target, &files)?,
        }
        self.state.changes = editor.finish();
        Ok("LOAD DATA".into())
    }

    /// Finds the files. Without LOCAL, they leave their place when the statement commits.
    fn take_files(&mut self, editor: &mut Editor, load: &Load) -> Result<Vec<DataFile>> {
        let mut all = Vec::new();
        let pattern = if load.local {
            super::paths::local(&load.path, "LOAD DATA LOCAL")?
        } else {
            self.named(editor, &load.path)?
        };
        for path in self.matching_paths(editor, &pattern)? {
            let (directory, files) = match path.existing()? {
                found if found.is_directory => (found.location, editor.files_under(&path)?),
                found if found.is_file => (path.parent(), vec![found.into()]),
                _ => bail!(WrongObjectType, "{path} is not a regular file"),
            };
            if !load.local {
                self.check_writer()?;
                editor.retire(&directory, &directory, files.iter().cloned(), Disposal::Purge);
            }
            all.extend(files);
        }
        if all.is_empty() {
            bail!(UndefinedFile, "there are no files in {}", load.path);
        }
        Ok(all)
    }

    fn load_files(
        &mut self,
        editor: &mut Editor,
        load: &Load,
        target: &TableDestination,
        values: &[Option<String>],
        files: &[DataFile],
    ) -> Result<()> {
        let table = &target.table;
        let mut layout = layout_for(editor, target, load.overwrite)?;
        // As in Hive's `Hive.loadPartition`, a partition takes the table's format and keeps its columns.
        if let Some(old) =
            editor.partition(table, values)?.filter(|old| old.columns != table.columns)
        {
            (layout.columns, layout.bucketing) = (old.columns.clone(), old.bucketing.clone());
        }
        if self.state.settings.flag("hive.fileformat.check", true) {
            let format = Format::of(&layout.storage, &table.properties)?;
            files.iter().try_for_each(|file| format.check(file))?;
        }
        let partition =
            self.open_partition(editor, table, values, load.overwrite.then_some(&layout))?;
        let staging = editor.warehouse().staging(table.area_for(&partition.location))?;
        for file in files {
            self.check()?;
            let name = file.path.name();
            if crate::warehouse::names::is_hidden(name) {
                return Err(error!(
                    InvalidName,
                    "a table's readers skip a file named {}",
                    name.display()
                )
                .hint("Rename it so that it does not start with a dot or an underscore."));
            }
            // A link to a file that stays would let its owner's later edits reach the table.
            if load.local {
                editor.add_file(
                    &partition.location,
                    name,
                    &staging.copy(&file.path)?,
                    &staging,
                    None,
                )?;
            } else {
                sync(file)?;
                editor.add_moved_file(&partition.location, name, file, &staging)?;
            }
        }
        Ok(())
    }

    /// As in Hive 3, the dynamic partition keys are the last fields of each row.
    fn load_rows(
        &mut self,
        environment: &Environment,
        editor: &mut Editor,
        load: &Load,
        target: TableDestination,
        files: &[DataFile],
    ) -> Result<()> {
        let staging = editor.warehouse().staging(&target.table.location)?;
        for file in files {
            staging.link(&file.path)?;
        }
        let mut layout = target.table.layout();
        layout.columns.extend(target.dynamic_keys());
        if let Some((input_format, serde)) = &load.read_as {
            layout.storage.input_format.clone_from(input_format);
            layout.storage.serde.clone_from(serde);
        }
        let plan = scan_directory(
            &environment.snapshot,
            &target.table,
            staging.location().clone(),
            layout,
        )?;
        self.write(
            editor,
            vec![Write {
                destination: Destination::Table(target),
                overwrite: load.overwrite,
                plan,
            }],
        )
        .map(drop)
    }
}

/// Another program may have written the file a moment ago.
fn sync(file: &DataFile) -> Result<()> {
    let Some(path) = file.path.local() else { return Ok(()) };
    std::fs::File::open(path).and_then(|file| file.sync_all()).on_path("sync", path)
}

/// A table without partitions over one directory, with the properties of `like`.
pub(super) fn directory_table(like: &Table, location: Location, layout: Layout) -> Table {
    let Layout { columns, storage, bucketing } = layout;
    Table { partition_keys: Vec::new(), columns, storage, bucketing, location, ..like.clone() }
}

/// Every column of the files in a directory.
pub(super) fn scan_directory(
    snapshot: &Arc<Snapshot>,
    like: &Table,
    location: Location,
    layout: Layout,
) -> Result<LogicalPlan> {
    let table = Arc::new(directory_table(like, location, Layout { bucketing: None, ..layout }));
    let columns = table
        .columns
        .iter()
        .enumerate()
        .map(|(at, column)| (format!("{}#{at}", column.name), ScanColumn::Table(at)));
    plan::scan(snapshot, &table, columns.collect(), None)
}
