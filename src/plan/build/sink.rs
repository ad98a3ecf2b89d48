//! Where rows leave the plan: files, and TRANSFORM's programs.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};

use super::{Builder, Step, only, with};
use crate::cluster::Route;
use crate::error::Result;
use crate::exec::{EncodeExec, Operator, Placement, Role, Rows, Script, ScriptExec, WriteExec};
use crate::formats::text::{Encoder, LineRequest};
use crate::plan::explain::count;
use crate::plan::tree::{Files, Key, Name, Names, Node, Write};
use crate::types::storage_schema;

impl Builder<'_> {
    pub(super) fn encode(
        &mut self,
        columns: &[Name],
        encoder: &Encoder,
        line: &Name,
        input: &Node,
        needed: &Names,
    ) -> Result<Step> {
        let step = self.build(input, &with(needed, columns))?;
        let request = LineRequest { columns: step.indices(columns)?, encoder: encoder.clone() };
        let exec = EncodeExec(request).plan_adding(step.exec.clone(), line, DataType::LargeBinary);
        Ok(step.then(exec))
    }

    pub(super) fn script(
        &mut self,
        script: &Script,
        columns: &[Name],
        reducer: Option<&Name>,
        sort: &[Key],
        input: &Node,
    ) -> Result<Step> {
        let step = match sort {
            [] => self.build(input, &only(columns))?,
            _ => self.sorted(
                input,
                &only(columns.iter().chain(reducer)),
                reducer.cloned().as_slice(),
                sort,
            )?,
        };
        let reducer = reducer.map(|name| step.index(name)).transpose()?;
        let operator = ScriptExec::new(
            script.clone(),
            step.indices(columns)?,
            reducer,
            &self.environment.settings,
        )?;
        let exec = operator.plan(
            Some(step.exec.clone()),
            storage_schema(&script.output),
            step.partitions(),
        );
        Ok(step.then(exec).saying(format!("Transform with {:?}", script.command)))
    }

    pub(super) fn write(&mut self, write: &Write, input: &Node) -> Result<Step> {
        let mut needed =
            only(write.columns.iter().chain(write.dynamic_keys.iter().map(|key| &key.name)));
        if let Files::Reducers(name, _) | Files::Buckets(name, _) = &write.files {
            needed.insert(name.clone());
        }
        let step = match &write.files {
            Files::Reducers(name, _) | Files::Buckets(name, _) => {
                self.placed(input, &needed, |builder, step| {
                    let route = Route::Number(step.index(name)?);
                    if step.is_spread() {
                        builder.sent(step, route, &format!("by {name}"))
                    } else {
                        Ok(step)
                    }
                })?
            }
            // A file has one writer, so these are too few to go round.
            Files::Dealt(files) if (*files as usize) < self.tasks.count => {
                let step = self.exactly(input, &needed)?;
                self.collected(step)
            }
            Files::Free | Files::Dealt(_) => self.placed(input, &needed, |_, step| Ok(step))?,
        };
        let (placement, files) = match write.files {
            Files::Free if !write.dynamic_keys.is_empty() && !step.is_spread() => {
                (Placement::Free, "a file for each partition".to_owned())
            }
            Files::Free => (Placement::Free, "a file for each task with rows".to_owned()),
            Files::Dealt(reducers) => (
                Placement::Dealt(reducers),
                format!("the files of {}", count(reducers as usize, "reducer")),
            ),
            Files::Reducers(ref name, count) => (
                Placement::Reducer { column: step.index(name)?, count },
                format!("the files of {count} reducers, by {name}"),
            ),
            Files::Buckets(ref name, count) => (
                Placement::Bucket { column: step.index(name)?, count },
                format!("{count} buckets, by {name}"),
            ),
        };
        let columns = step.indices(&write.columns)?;
        let rows = if write.is_encoded { Rows::Lines(columns[0]) } else { Rows::Columns(columns) };
        let keys =
            write.dynamic_keys.iter().map(|key| Ok((step.index(&key.name)?, key.ty.clone())));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let schema = Arc::new(Schema::new(vec![Field::new(&write.result, DataType::Utf8, true)]));
        let writing = |step: Step, role| {
            let writer =
                WriteExec::new(write.target.clone(), rows.clone(), keys.clone(), placement, role);
            let exec = writer.plan(Some(step.exec.clone()), schema.clone(), 1);
            step.then(exec)
        };
        let text = format!("Write {} as {}: {files}", write.label, write.target.format.name());
        if !step.is_spread() {
            return Ok(writing(step, Role::Whole).saying(text));
        }
        let share = Role::Share { worker: self.tasks.own as u32, workers: self.tasks.count as u32 };
        let shares = self.collected(writing(step, share).saying(text));
        Ok(writing(shares, Role::Rest).saying("Name the files, and add any empty ones"))
    }
}
