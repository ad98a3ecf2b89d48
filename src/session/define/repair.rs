//! MSCK: makes a table's partitions agree with its directories.

use std::collections::HashSet;
use std::sync::Arc;

use itertools::Itertools;

use super::Define;
use crate::error::Result;
use crate::sql::Name;
use crate::storage::{Entry, Location, in_parallel};
use crate::warehouse::names::{canonical_value, is_hidden, parse_partition_segment};
use crate::warehouse::{Partition, PartitionValues, Table};
use crate::{bail, error};

/// How many names a message lists.
const LISTED: usize = 20;

#[derive(Default)]
struct Survey {
    found: Vec<(PartitionValues, Location)>,
    /// The directories of known partitions that were met.
    seen: HashSet<Location>,
    /// What is no partition, and why.
    strays: Vec<String>,
}

impl Define<'_, '_> {
    pub fn repair(&mut self, name: &Name, add: bool, drop: bool, dry_run: bool) -> Result<()> {
        let table = if dry_run {
            super::find_stored_table(self.run, &self.editor, name)?
        } else {
            self.writable_table(name)?
        };
        if !table.is_partitioned() {
            return self.run.notice(format!(
                "table {name} has no partition keys, so there is nothing to repair"
            ));
        }
        let known = self.editor.partitions(&table, &[])?;
        let locations: HashSet<&Location> =
            known.iter().map(|partition| &partition.location).collect();
        let mut survey = Survey::default();
        self.survey(&table, &table.location, &mut Vec::new(), &locations, &mut survey)?;

        let mut taken: HashSet<_> =
            known.iter().map(|partition| partition.values.clone()).collect();
        let layout = Arc::new(table.layout());
        let mut missing = Vec::new();
        for (values, location) in survey.found {
            if taken.insert(values.clone()) {
                missing.push(Partition { values, location, layout: Arc::clone(&layout) });
            } else {
                let partition = table.partition_name(&values);
                self.run.warn(format!(
                    "{} is skipped: partition {partition} is in another directory",
                    location
                ))?;
            }
        }
        self.report_strays(&survey.strays)?;
        let exists = |partition: &Arc<Partition>| {
            Ok(survey.seen.contains(&partition.location) || partition.location.status()?.is_some())
        };
        let gone = known.iter().zip(in_parallel(&known, exists)?).filter(|(_, exists)| !exists);
        let gone: Vec<_> = gone.map(|(partition, _)| Partition::clone(partition)).collect();
        for (partitions, acts, done, undone) in [
            (&missing, add, "added", "found on disk and not in the catalog"),
            (&gone, drop, "dropped", "found in the catalog and not on disk"),
        ] {
            if !partitions.is_empty() {
                let names = listed(
                    partitions.iter().map(|partition| table.partition_name(&partition.values)),
                );
                self.run.notice(format!(
                    "partitions {}: {names}",
                    if acts && !dry_run { done } else { undone }
                ))?;
            }
        }
        if !dry_run {
            missing
                .into_iter()
                .filter(|_| add)
                .for_each(|partition| self.editor.adopt_partition(&table, partition));
            gone.iter()
                .filter(|_| drop)
                .for_each(|partition| self.editor.forget_partition(&table, partition));
        }
        Ok(())
    }

    fn survey(
        &mut self,
        table: &Table,
        directory: &Location,
        values: &mut PartitionValues,
        known: &HashSet<&Location>,
        survey: &mut Survey,
    ) -> Result<()> {
        self.run.check()?;
        let Some(key) = table.partition_keys.get(values.len()) else {
            // Some S3 servers go on listing a directory for a while after its last file has gone.
            if directory.has_rename()? || directory.status()?.is_some() {
                survey.found.push((values.clone(), directory.to_owned()));
            }
            return Ok(());
        };
        for Entry { location: path, is_directory, .. } in directory.entries()? {
            let name = path.name();
            let segment =
                name.to_str().and_then(parse_partition_segment).filter(|(own, _)| *own == key.name);
            if known.contains(&path) {
                if is_directory && path.has_rename()? {
                    survey.seen.insert(path);
                }
                continue;
            }
            if is_hidden(name) && segment.is_none() {
                continue;
            }
            let value = match segment.filter(|_| is_directory) {
                Some((_, None)) => Ok(None),
                Some((_, Some(value))) => canonical_value(&value, &key.ty)?
                    .map(Some)
                    .ok_or_else(|| format!("\"{value}\" is not of type {}", key.ty)),
                // A file beside the partitions belongs to none, and Hive goes on past it too.
                None if !is_directory => {
                    self.run.warn(format!("{} is in no partition, so no query reads it", path))?;
                    continue;
                }
                None if known.iter().any(|location| location.starts_with(&path)) => continue,
                None => Err(format!("expected {}=value", key.name)),
            };
            match value {
                Ok(value) => {
                    if path.is_symlink() {
                        self.run.readable(&self.editor, path.clone())?;
                    }
                    values.push(value);
                    self.survey(table, &path, values, known, survey)?;
                    values.pop();
                }
                Err(reason) => survey.strays.push(format!("{} ({reason})", path)),
            }
        }
        Ok(())
    }

    fn report_strays(&mut self, strays: &[String]) -> Result<()> {
        let policy = self
            .run
            .state
            .settings
            .get("hive.msck.path.validation")
            .unwrap_or("throw")
            .to_lowercase();
        let strays = listed(strays.iter().cloned());
        match policy.as_str() {
            "throw" | "skip" | "ignore" if strays.is_empty() => Ok(()),
            "skip" | "ignore" => {
                self.run.warn(format!("skipped directories that are not partitions: {strays}"))
            }
            "throw" => Err(error!(InvalidName, "these directories are not partitions: {strays}")
                .hint("Move them, or SET hive.msck.path.validation=skip.")),
            _ => bail!(
                InvalidParameterValue,
                "hive.msck.path.validation must be throw, skip or ignore"
            ),
        }
    }
}

fn listed(names: impl ExactSizeIterator<Item = String>) -> String {
    let more = names.len().saturating_sub(LISTED);
    names.take(LISTED).chain((more > 0).then(|| format!("and {more} more"))).join(", ")
}
