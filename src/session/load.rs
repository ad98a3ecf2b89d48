//! LOAD DATA: files join a table as they are, or, if they must be divided, by way of their rows.

use std::path::{Path, PathBuf};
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
use crate::warehouse::{Disposal, Editor, Layout, Snapshot, Staging, Table};
use crate::{bail, error};

impl Run<'_> {
    pub fn load(&mut self, load: &Load) -> Result<Outcome> {
        self.seal_buffers()?;
        let environment = self.environment_as_is()?;
        let table = find_stored_table(self, &environment.snapshot, &load.table)?;
        self.check_write(&table)?;
        let target = TableDestination {
            partition: spec_values(&environment, &table, &load.partition)?,
            table,
        };

        let mut editor = Editor::new(&environment.snapshot);
        let files = self.take_files(&mut editor, load)?;
        let is_bucket = |file: &DataFile| {
            is_task_output(&file.path.file_name().unwrap_or_default().to_string_lossy())
        };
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
        for path in self.matching_paths(editor, &load.path)? {
            let metadata = path.metadata().on_path("open", &path)?;
            let (directory, files) = if metadata.is_dir() {
                (path.as_path(), editor.files_under(&path)?)
            } else if metadata.is_file() {
                (
                    path.parent().unwrap_or(&path),
                    vec![DataFile::new(path.clone(), &metadata, Arc::default())],
                )
            } else {
                bail!(WrongObjectType, "{} is not a regular file", path.display());
            };
            if !load.local {
                self.check_writer()?;
                editor.retire(directory, files.iter().cloned(), Disposal::Purge);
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
        let staging = editor.warehouse().staging(&partition.location)?;
        for file in files {
            self.check()?;
            let name = file.path.file_name().unwrap_or_default();
            if crate::warehouse::names::is_hidden(name) {
                return Err(error!(
                    InvalidName,
                    "a table's readers skip a file named {}",
                    name.display()
                )
                .hint("Rename it so that it does not start with a dot or an underscore."));
            }
            // A link to a file that stays would let its owner's later edits reach the table.
            let staged = if load.local {
                staging.copy(&file.path)?
            } else {
                link_synced(&staging, &file.path)?
            };
            editor.add_file(&partition.location, name, &staged, &staging, None)?;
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
            staging.path().to_owned(),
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
fn link_synced(staging: &Staging, source: &Path) -> Result<PathBuf> {
    let staged = staging.link(source)?;
    std::fs::File::open(&staged).and_then(|file| file.sync_all()).on_path("sync", source)?;
    Ok(staged)
}

/// A table without partitions over one directory, with the properties of `like`.
pub(super) fn directory_table(like: &Table, location: PathBuf, layout: Layout) -> Table {
    let Layout { columns, storage, bucketing } = layout;
    Table { partition_keys: Vec::new(), columns, storage, bucketing, location, ..like.clone() }
}

/// Every column of the files in a directory.
pub(super) fn scan_directory(
    snapshot: &Arc<Snapshot>,
    like: &Table,
    location: PathBuf,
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
