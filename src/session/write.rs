//! INSERT: rows go to a staging directory, and their files join the transaction.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;

use super::buffer::Source;
use super::rows::Rows;
use super::run::{Outcome, Run};
use crate::bind::{self, BoundInsert, Environment, Target};
use crate::error::Result;
use crate::exec::WrittenFile;
use crate::formats::{Format, Storage};
use crate::plan::{Audience, WriteSpec};
use crate::sql::ast::Insert;
use crate::storage::Location;
use crate::types::Column;
use crate::warehouse::{
    DEFAULT_PARTITION, Editor, Layout, Partition, PartitionValues, Search, Snapshot, Staging,
    Table, TableKind,
};
use crate::{bail, error, plan};

/// Rows, and where they go. The plan yields the data columns, then the dynamic partition keys.
pub(super) struct Write {
    pub destination: Destination,
    pub overwrite: bool,
    pub plan: LogicalPlan,
}

#[derive(Clone)]
pub(super) enum Destination {
    Table(TableDestination),
    Directory { path: Location, columns: Vec<Column>, storage: Storage },
}

#[derive(Clone, PartialEq)]
pub(super) struct TableDestination {
    pub table: Arc<Table>,
    /// For each key its value, or `None` if the rows supply it.
    pub partition: Vec<Option<Option<String>>>,
    /// Where new files wait.
    pub area: Location,
}

/// A write whose files have a place to wait.
pub(super) struct Staged {
    destination: Destination,
    overwrite: bool,
    layout: Layout,
    /// What `staging` was made for.
    area: Location,
    staging: Arc<Staging>,
}

impl TableDestination {
    /// All partition keys come from the rows.
    pub fn whole(table: Arc<Table>) -> Self {
        Self {
            partition: vec![None; table.partition_keys.len()],
            area: table.location.clone(),
            table,
        }
    }

    pub fn static_values(&self) -> Option<PartitionValues> {
        self.partition.iter().cloned().collect()
    }

    pub fn dynamic_keys(&self) -> Vec<Column> {
        let keys = self.table.partition_keys.iter().zip(&self.partition);
        keys.filter(|(_, value)| value.is_none()).map(|(key, _)| key.clone()).collect()
    }

    /// `for_null` is `hive.exec.default.partition.name`.
    fn values_with(&self, dynamic: &[Option<String>], for_null: Option<&str>) -> PartitionValues {
        let mut dynamic = dynamic.iter().map(|value| {
            value.as_deref().filter(|value| !value.is_empty()).or(for_null).map(str::to_owned)
        });
        let values = self
            .partition
            .iter()
            .map(|value| value.clone().unwrap_or_else(|| dynamic.next().flatten()));
        values
            .map(|value| value.filter(|value| !value.is_empty() && value != DEFAULT_PARTITION))
            .collect()
    }
}

impl Run<'_> {
    pub fn insert(&mut self, insert: &Insert) -> Result<Outcome> {
        let source = super::buffer::source_of_append(insert);
        let environment = if source == Some(Source::Values) {
            self.environment_as_is()?
        } else {
            self.environment()?
        };
        let writes = self.writes_of(&environment, insert)?;
        let count = if self.is_small(source, &writes)? {
            self.buffer_writes(&environment.snapshot, writes)?
        } else {
            self.seal_buffers()?;
            let mut editor = Editor::new(&environment.snapshot);
            let files = self.write(&mut editor, writes)?;
            self.state.changes = editor.finish();
            row_count(&files)
        };
        self.row_count = Some(count);
        Ok(Outcome::Done(format!("INSERT 0 {count}")))
    }

    /// Checks each branch's right to write, and leaves out those that IF NOT EXISTS rules out.
    pub fn writes_of(&mut self, environment: &Environment, insert: &Insert) -> Result<Vec<Write>> {
        let branches = bind::insert(environment, insert)?.branches;
        self.check_strictly(
            branches.iter().map(|it| &it.plan),
            insert.branches.iter().map(|it| &it.query),
        )?;
        let snapshot = &environment.snapshot;
        let mut writes = Vec::new();
        for BoundInsert { target, overwrite, plan, columns } in branches {
            let destination = match target {
                Target::Table { table, partition, if_not_exists } => {
                    self.check_write(&table)?;
                    let destination =
                        TableDestination { partition, ..TableDestination::whole(table) };
                    if let Some(values) = destination
                        .static_values()
                        .filter(|values| if_not_exists && !values.is_empty())
                        && snapshot.partition(&destination.table, &values)?.is_some()
                    {
                        self.notice(format!(
                            "partition {} exists, so it is not written",
                            destination.table.partition_name(&values)
                        ))?;
                        continue;
                    }
                    Destination::Table(destination)
                }
                Target::Directory { local, path, storage } => {
                    self.check_writer()?;
                    let named = if local {
                        super::paths::local(&path, "LOCAL")?
                    } else {
                        self.named(snapshot, &path)?
                    };
                    let path = self.directory(snapshot, named)?;
                    check_output_directory(snapshot, &path)?;
                    Destination::Directory { path, columns, storage }
                }
            };
            writes.push(Write { destination, overwrite, plan });
        }
        Ok(writes)
    }

    /// Runs the writes as one job, and adds their files to `editor`.
    pub fn write(&mut self, editor: &mut Editor, writes: Vec<Write>) -> Result<Vec<WrittenFile>> {
        if writes.is_empty() {
            return Ok(Vec::new());
        }
        let (plan, staged) = self.stage(editor, writes)?;
        let job = self.plan(plan)?.for_audience(Audience::Server);
        let mut rows = Rows::of_job(Vec::new(), job, Arc::new(Snapshot::clone(editor)));
        let mut files = Vec::new();
        self.drain(&mut rows, None, |_, batch| {
            WrittenFile::from_batch(&batch).map(|written| files.extend(written))
        })?;
        files.sort_by(|left, right| left.name.cmp(&right.name));

        // Every overwrite comes before any file is added, since two branches may share a target.
        let mut placements = Vec::new();
        let mut by_target = files.into_iter().into_group_map_by(|file| file.target);
        for (index, write) in staged.iter().enumerate() {
            for (values, files) in
                self.by_partition(write, by_target.remove(&index).unwrap_or_default())?
            {
                placements.push((write, self.make_room(editor, write, &values)?, files));
            }
        }
        let mut added = Vec::new();
        for (write, directory, files) in placements {
            let area = &write.area;
            let is_beside = directory.starts_with(area)
                || (area.is_remote() && directory.host() == area.host());
            // A partition with a location of its own may be on another file system.
            let staging = if is_beside {
                Arc::clone(&write.staging)
            } else {
                editor.warehouse().staging(&directory)?
            };
            for mut file in files {
                if !is_beside {
                    file.path = staging.link(&file.path)?;
                }
                editor.add_file(
                    &directory,
                    file.name.as_ref(),
                    &file.path,
                    &staging,
                    Some(&write.layout),
                )?;
                added.push(file);
            }
        }
        self.row_count = Some(row_count(&added));
        Ok(added)
    }

    pub fn stage(
        &self,
        snapshot: &Snapshot,
        writes: Vec<Write>,
    ) -> Result<(LogicalPlan, Vec<Staged>)> {
        let (mut branches, mut staged) = (Vec::new(), Vec::new());
        for Write { destination, overwrite, plan } in writes {
            let (label, layout, properties, dynamic_keys) = match &destination {
                Destination::Table(target) => {
                    let table = &target.table;
                    let layout = layout_for(snapshot, target, overwrite)?;
                    (
                        table.qualified_name(),
                        layout,
                        table.properties.clone(),
                        target.dynamic_keys(),
                    )
                }
                Destination::Directory { path, columns, storage } => {
                    let layout = Layout {
                        columns: columns.clone(),
                        storage: storage.clone(),
                        bucketing: None,
                    };
                    (path.to_string(), layout, BTreeMap::new(), Vec::new())
                }
            };
            let area = destination.area(snapshot)?;
            let staging = snapshot.warehouse().staging(&area)?;
            let Layout { columns, storage, bucketing } = layout.clone();
            let (directory, keep_empty) =
                (staging.location().clone(), overwrite && dynamic_keys.is_empty());
            branches.push((
                plan,
                WriteSpec {
                    label,
                    directory,
                    storage,
                    properties,
                    columns,
                    dynamic_keys,
                    bucketing,
                    keep_empty,
                },
            ));
            staged.push(Staged { destination, overwrite, layout, area, staging });
        }
        Ok((plan::write(branches)?, staged))
    }

    /// A static partition is there even if it got no rows; a dynamic one is not.
    fn by_partition(
        &self,
        write: &Staged,
        files: Vec<WrittenFile>,
    ) -> Result<BTreeMap<PartitionValues, Vec<WrittenFile>>> {
        let Destination::Table(target) = &write.destination else {
            return Ok([(Vec::new(), files)].into());
        };
        let mut groups: BTreeMap<_, Vec<_>> = target
            .static_values()
            .map(|_| (target.values_with(&[], None), Vec::new()))
            .into_iter()
            .collect();
        let for_null = self.state.settings.get("hive.exec.default.partition.name");
        for file in files {
            groups.entry(target.values_with(&file.partition, for_null)).or_default().push(file);
        }
        if let Some(most) = self
            .state
            .settings
            .number::<usize>("hive.exec.max.dynamic.partitions")?
            .filter(|most| groups.len() > *most)
        {
            bail!(
                ProgramLimitExceeded,
                "the rows fall in {} partitions, and hive.exec.max.dynamic.partitions is {most}",
                groups.len()
            );
        }
        Ok(groups)
    }

    /// Makes the partition if it is new, and clears it for an overwrite. Returns its directory.
    fn make_room(
        &mut self,
        editor: &mut Editor,
        write: &Staged,
        values: &[Option<String>],
    ) -> Result<Location> {
        match &write.destination {
            Destination::Directory { path, .. } => {
                editor.clear_directory(path).map(|()| path.clone())
            }
            Destination::Table(TableDestination { table, .. }) => {
                let partition = self.open_partition(
                    editor,
                    table,
                    values,
                    write.overwrite.then_some(&write.layout),
                )?;
                if partition.storage != write.layout.storage {
                    return Err(error!(
                        ObjectNotInPrerequisiteState,
                        "partition {} is stored differently from table {}, so a dynamic INSERT INTO cannot add to it",
                        table.partition_name(values),
                        table.qualified_name()
                    )
                    .hint("Name the partition in the PARTITION clause, or overwrite it."));
                }
                Ok(partition.location.clone())
            }
        }
    }

    /// The partition that new files go to. An overwrite empties it, and gives it the new layout.
    pub fn open_partition(
        &mut self,
        editor: &mut Editor,
        table: &Table,
        values: &[Option<String>],
        overwrite: Option<&Layout>,
    ) -> Result<Arc<Partition>> {
        super::define::check_partition_name(table, values)?;
        editor.note_write(table, values);
        let mut partition = editor.ensure_partition(table, values)?;
        if overwrite.is_none()
            && table.flag("immutable")
            && !editor.files_under(&partition.location)?.is_empty()
        {
            bail!(
                ObjectNotInPrerequisiteState,
                "table {} is immutable and has data, so it can only be overwritten",
                table.qualified_name()
            );
        }
        if let Some(layout) = overwrite {
            editor.clear_partition(table, &partition)?;
            if *partition.layout != *layout {
                partition = Arc::new(Partition {
                    layout: Arc::new(layout.clone()),
                    ..Partition::clone(&partition)
                });
                editor.put_partition(table, Partition::clone(&partition));
            }
        }
        if partition.columns != table.columns
            && !Format::of(&partition.storage, &table.properties)?.is_self_describing()
        {
            self.warn(format!(
                "partition {} is read with the columns that it was made with, not those that table {} has now; \
                 ALTER TABLE ... CASCADE changes both",
                table.partition_name(values),
                table.qualified_name()
            ))?;
        }
        Ok(partition)
    }
}

impl Destination {
    /// Where new files wait. A remote partition that lies outside its table's directory may be
    /// closed to those who can read that, or open to one who cannot write it.
    fn area(&self, snapshot: &Snapshot) -> Result<Location> {
        let target = match self {
            Self::Table(target) => target,
            Self::Directory { path, .. } => return Ok(path.clone()),
        };
        let values =
            target.static_values().filter(|values| target.area.is_remote() && !values.is_empty());
        let named =
            values.map(|values| snapshot.partition(&target.table, &values)).transpose()?.flatten();
        let remote =
            named.as_ref().map(|partition| &partition.location).filter(|own| own.is_remote());
        Ok(remote.map_or(&target.area, |own| target.table.area_for(own)).clone())
    }
}

pub(super) fn row_count(files: &[WrittenFile]) -> u64 {
    files.iter().map(|file| file.rows).sum()
}

/// Rows that join a partition's files must have their format, whatever the table's is by now.
pub(super) fn layout_for(
    snapshot: &Snapshot,
    target: &TableDestination,
    overwrite: bool,
) -> Result<Layout> {
    let mut layout = target.table.layout();
    if let Some(values) = target.static_values().filter(|_| !overwrite)
        && let Some(partition) = snapshot.partition(&target.table, &values)?
    {
        layout.storage = partition.storage.clone();
    }
    Ok(layout)
}

/// Hive would delete whatever the directory holds, be it someone's home.
fn check_output_directory(snapshot: &Snapshot, path: &Location) -> Result<()> {
    let refuse = |reason: String| {
        let error = error!(
            ObjectNotInPrerequisiteState,
            "INSERT OVERWRITE DIRECTORY will not replace {}: {reason}", path
        );
        Err(error.hint(
            "Choose a directory that is new, empty, or holds only the output of an earlier query.",
        ))
    };
    let claims = snapshot.claims(path, Search::UnlessEmpty)?;
    let mut owners = claims.iter().filter(|claim| claim.table.kind == TableKind::Managed);
    if let Some(claim) = owners.find(|claim| {
        claim.location.starts_with(path)
            && snapshot.files_under(&claim.location).is_ok_and(|files| !files.is_empty())
    }) {
        return refuse(format!("it holds the data of table {}", claim.table.qualified_name()));
    }
    for entry in path.entries()? {
        let name = entry.location.name();
        let is_output = is_task_output(&name.to_string_lossy()) && entry.is_file;
        if !is_output && !crate::warehouse::names::is_hidden(name) {
            return refuse(format!("it holds {}, which is not query output", name.display()));
        }
    }
    Ok(())
}

/// `000000_0`, with perhaps `_copy_1` or an extension.
pub(super) fn is_task_output(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or(name);
    let stem = stem.split("_copy_").next().unwrap_or(stem);
    let is_number = |text: &str| text.parse::<u32>().is_ok();
    stem.split_once('_').is_some_and(|(task, attempt)| {
        task.len() >= 6 && is_number(task) && is_number(attempt) && attempt.len() <= 4
    })
}
