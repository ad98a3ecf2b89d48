//! TRANSFORM, MAP and REDUCE.

use itertools::Itertools;

use super::relation::{Field, Relation};
use super::{Binder, storage};
use crate::error::Result;
use crate::exec::Script;
use crate::formats::Storage;
use crate::sql::ast::{RowFormat, Transform};
use crate::types::{Type, Typed};
use crate::{functions, plan};

impl Binder<'_> {
    pub fn transform(&mut self, input: Relation, transform: &Transform) -> Result<Relation> {
        self.environment.host.check_transform().map_err(|error| error.at(transform.span))?;
        // Without a ROW FORMAT, nested values go as Hive's `DelimitedJSONSerDe` writes them.
        let sent = |value: Typed| match transform.input_format {
            None if value.ty.is_nested() => functions::printed(value, self.context().zone),
            _ => value,
        };
        let names = input.fields.iter().map(|field| field.name.clone());
        let values = names.zip(input.values().into_iter().map(sent)).collect();
        let input = self.projection(input.plan, values)?;
        let columns = match &transform.output {
            Some(columns) => columns.iter().map(|(name, ty)| (name.label(), ty.clone())).collect(),
            None => vec![("key", Type::String), ("value", Type::String)],
        };
        let fields = columns
            .into_iter()
            .map(|(name, ty)| Field::new(name, self.new_column(name, ty)))
            .collect_vec();
        // A ROW FORMAT starts from the defaults of a table, not from tabs.
        let format = |format: &Option<RowFormat>| match format {
            Some(format) => storage(Some(format), None, Storage::default()),
            None => Ok(Storage::tab_separated()),
        };
        let script = Script {
            command: transform.command.clone(),
            input_types: input.fields.into_iter().map(|field| field.column.ty).collect(),
            input_storage: format(&transform.input_format)?,
            output: fields.iter().map(|field| field.column.clone()).collect(),
            output_storage: format(&transform.output_format)?,
            last_column_takes_rest: transform.output.is_none(),
        };
        Ok(Relation { plan: plan::transform(input.plan, script)?, fields })
    }
}
