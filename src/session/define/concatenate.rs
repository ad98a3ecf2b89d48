//! ALTER TABLE ... CONCATENATE: rewrites each partition's files as few.

use std::sync::Arc;

use super::Define;
use crate::error::Result;
use crate::formats::Format;
use crate::session::load::{directory_table, scan_directory};
use crate::session::write::{Destination, TableDestination, Write};
use crate::sql::command::PartitionSpec;
use crate::types::{Column, Type};
use crate::warehouse::{Layout, Partition, Table};
use crate::{bail, plan};

impl Define<'_, '_> {
    pub fn concatenate(&mut self, table: &Table, spec: &PartitionSpec) -> Result<()> {
        for partition in self.existing_partitions(table, spec)? {
            let files = self.editor.files_under(&partition.location)?;
            if files.len()
                <= partition.bucketing.as_ref().map_or(1, |bucketing| bucketing.count as usize)
            {
                continue;
            }
            let (like, layout) = lossless_description(table, &partition)?;
            let rows = scan_directory(
                &self.environment.snapshot,
                &like,
                partition.location.clone(),
                layout.clone(),
            )?;
            let rows =
                if layout.bucketing.is_some() { rows } else { plan::order_by(rows, Vec::new()) };
            let directory = Arc::new(directory_table(&like, partition.location.clone(), layout));
            let area = table.area_for(&partition.location).clone();
            let target = TableDestination { area, ..TableDestination::whole(directory) };
            self.run.write(
                &mut self.editor,
                vec![Write {
                    destination: Destination::Table(target),
                    overwrite: false,
                    plan: rows,
                }],
            )?;
            // A file that another program added meanwhile may or may not have been read.
            if self.environment.snapshot.files_under(&partition.location)? != files {
                bail!(
                    SerializationFailure,
                    "another program changed {} during CONCATENATE",
                    partition.location
                );
            }
            self.editor.note_write(table, &partition.values);
            self.editor.retire_from(table, &partition, files);
        }
        Ok(())
    }
}

/// Delimited text is merged as whole lines, which keeps fields that do not parse or have no column.
fn lossless_description(table: &Table, partition: &Partition) -> Result<(Table, Layout)> {
    let (mut table, mut layout) = (table.clone(), Layout::clone(partition));
    let format = Format::of(&layout.storage, &table.properties)?;
    if format.is_self_describing() && layout.columns != table.columns {
        (layout.columns, layout.bucketing) = (table.columns.clone(), table.bucketing.clone());
    }
    let mut properties = table.properties.keys().chain(layout.storage.properties.keys());
    if format.as_text().is_some()
        && layout.bucketing.is_none()
        && !properties.any(|name| name.starts_with("skip."))
    {
        layout.columns = vec![Column::new("line", Type::String)];
        layout.storage.properties = [("field.delim".to_owned(), "\n".to_owned())].into();
        table.properties.clear();
    }
    Ok((table, layout))
}
