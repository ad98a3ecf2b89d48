//! What can be told of a node's rows without building it.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{self as logical, Expr, ExprSchemable};
use itertools::Itertools;

use super::tree::{Definition, Name, Node, Op, referenced};
use crate::error;
use crate::error::Result;

/// The type of each column.
#[derive(Default)]
pub struct Types(HashMap<Name, DataType>);

impl Types {
    pub fn of(&self, name: &str) -> Result<DataType> {
        self.0.get(name).cloned().ok_or_else(|| error!(Internal, "the plan has no column {name}"))
    }

    fn of_expr(&self, expr: &Expr) -> Result<DataType> {
        let field = |name: Name| self.of(&name).map(|data_type| Field::new(name, data_type, true));
        let fields: Vec<_> = referenced([expr]).map(field).try_collect()?;
        Ok(expr.get_type(&DFSchema::try_from(Schema::new(fields))?)?)
    }

    fn define(&mut self, definitions: &[Definition]) -> Result<()> {
        for (name, expr) in definitions {
            self.add(name, self.of_expr(expr)?);
        }
        Ok(())
    }

    fn add(&mut self, name: &str, data_type: DataType) {
        self.0.insert(name.to_owned(), data_type);
    }

    /// Adds the columns that `node` and those below it make.
    #[recursive::recursive]
    fn learn(&mut self, node: &Node) -> Result<()> {
        node.inputs.iter().try_for_each(|input| self.learn(input))?;
        match &node.op {
            Op::Scan(scan) => {
                scan.columns.iter().for_each(|(name, it)| self.add(name, scan.storage_of(it)));
            }
            Op::Rows(batch) => {
                let fields = batch.schema_ref().fields();
                fields.iter().for_each(|it| self.add(it.name(), it.data_type().clone()));
            }
            Op::Replay(replay) => {
                replay.columns.iter().for_each(|it| self.add(&it.name, it.data_type.clone()));
            }
            Op::Compute(calls) | Op::Window { calls, .. } => self.define(calls)?,
            Op::Aggregate(aggregate) => {
                self.define(&aggregate.groups)?;
                self.define(&aggregate.calls)?;
                if let Some((_, id)) = &aggregate.sets {
                    self.add(id, logical::Aggregate::grouping_id_type(aggregate.groups.len(), 0));
                }
            }
            Op::FirstRows(first_rows) => self.add(&first_rows.rank, DataType::UInt64),
            Op::Counter { count: name, .. } | Op::Number(name) => self.add(name, DataType::UInt64),
            Op::Join(join) => join.mark.iter().for_each(|mark| self.add(mark, DataType::Boolean)),
            Op::Union { columns, branches } => {
                for (name, source) in columns.iter().zip(branches.iter().take(1).flatten()) {
                    self.add(name, self.of(source)?);
                }
            }
            Op::Unnest { lists, structs, .. } => {
                for name in lists {
                    if let DataType::List(item) = self.of(name)? {
                        self.add(name, item.data_type().clone());
                    }
                }
                for (name, names) in structs {
                    if let DataType::Struct(fields) = self.of(name)? {
                        let pairs = names.iter().zip(&fields);
                        pairs.for_each(|(name, field)| self.add(name, field.data_type().clone()));
                    }
                }
            }
            Op::Encode { line, .. } => self.add(line, DataType::LargeBinary),
            Op::Script { script, .. } => {
                script.output.iter().for_each(|column| self.add(&column.name, column.ty.storage()));
            }
            Op::Apply(apply) => self.add(&apply.result.0, apply.result.1.clone()),
            Op::Write(write) => self.add(&write.result, DataType::Utf8),
            Op::Filter(_) | Op::Sort { .. } | Op::Limit { .. } | Op::Sequential | Op::Broadcast => {
            }
        }
        Ok(())
    }
}

impl Node {
    pub fn types(&self) -> Result<Types> {
        let mut types = Types::default();
        types.learn(self).map(|()| types)
    }

    /// Whether the rows come in several streams, given which of the leaves' do.
    #[recursive::recursive]
    pub fn is_divided(&self, leaf_is: &impl Fn(&Op) -> bool) -> bool {
        match &self.op {
            Op::Scan(_) | Op::Rows(_) | Op::Replay(_) => leaf_is(&self.op),
            Op::Sort { .. } | Op::Limit { .. } | Op::Counter { .. } | Op::Sequential => false,
            Op::Aggregate(aggregate) if aggregate.groups.is_empty() => false,
            Op::Window { frame, .. } if frame.partition.is_empty() => false,
            Op::Script { reducer: None, sort, .. } if !sort.is_empty() => false,
            Op::Join(_) => self.inputs[1].is_divided(leaf_is),
            _ => self.inputs.iter().any(|input| input.is_divided(leaf_is)),
        }
    }
}
