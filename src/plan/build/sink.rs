//! Where rows leave the plan: files, and TRANSFORM's programs.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};

use super::{Builder, Step, only, with};
use crate::error::Result;
use crate::exec::{EncodeExec, Operator, Placement, Rows, Script, ScriptExec, WriteExec};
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
                None,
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
        let step = self.build(input, &needed)?;
        let (placement, files) = match write.files {
            Files::Free if !write.dynamic_keys.is_empty() => {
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
        let operator =
            WriteExec::new(write.target.clone(), rows, keys.collect::<Result<_>>()?, placement);
        let schema = Arc::new(Schema::new(vec![Field::new(&write.result, DataType::Utf8, true)]));
        let exec = operator.plan(Some(step.exec.clone()), schema, 1);
        Ok(step.then(exec).saying(format!(
            "Write {} as {}: {files}",
            write.label,
            write.target.format.name()
        )))
    }
}
