//! Runs a correlated subquery once for each distinct outer value.
//!
//! This is the fallback for subqueries that no join can express. Needs nothing, and keeps the
//! partitions and their order.
//!
//! ```text
//! outer   subquery             output
//! 1       rows for 1: a, b     1  [a, b]
//! 2       rows for 2: none     2  []
//! 1       (remembered)         1  [a, b]
//! ```

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ListArray, RecordBatch, StructArray, new_empty_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::concat;
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use super::engine::Environment;
use super::nodes::{HiveNode, Kind, Runs};
use super::tree::Apply;
use crate::bail;
use crate::error::Result;
use crate::exec::{Batches, Operator, Run, with_column};

#[derive(Debug)]
pub struct ApplyExec {
    pub apply: Apply,
    /// The input column of each parameter.
    pub columns: Vec<usize>,
    pub environment: Environment,
}

/// The value of each outer reference.
type Bindings<'a> = HashMap<&'a str, ScalarValue>;

/// The subquery's rows for the outer values seen lately.
struct Answers {
    known: HashMap<Vec<ScalarValue>, ArrayRef>,
    memory: MemoryReservation,
}

impl Operator for ApplyExec {
    fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let answers =
            Answers { known: HashMap::new(), memory: run.reserve("subquery results", true) };
        let batches =
            futures::stream::try_unfold((run.read()?, answers), move |(mut input, mut answers)| {
                let (this, schema) = (self.clone(), run.schema.clone());
                async move {
                    let Some(batch) = input.try_next().await? else { return Ok(None) };
                    let lists = this.answer_all(&batch, &mut answers).await?;
                    Ok(Some((with_column(&schema, &batch, lists)?, (input, answers))))
                }
            });
        Ok(batches.boxed())
    }
}

impl ApplyExec {
    async fn answer_all(&self, batch: &RecordBatch, answers: &mut Answers) -> Result<ArrayRef> {
        let DataType::List(item) = &self.apply.result.1 else {
            bail!(Internal, "a subquery's result is not a list")
        };
        let mut lists = Vec::with_capacity(batch.num_rows());
        for row in 0..batch.num_rows() {
            let values: Vec<_> = self
                .columns
                .iter()
                .map(|&column| ScalarValue::try_from_array(batch.column(column), row))
                .try_collect()?;
            if let Some(rows) = answers.known.get(&values) {
                lists.push(rows.clone());
                continue;
            }
            let rows = self.answer(&values, item, answers.memory.new_empty()).await?;
            if answers
                .memory
                .try_grow(rows.get_array_memory_size() + size_of_val(&*values))
                .is_err()
            {
                answers.known.clear();
                answers.memory.free();
            }
            answers.known.insert(values, rows.clone());
            lists.push(rows);
            tokio::task::yield_now().await;
        }
        let offsets = OffsetBuffer::from_lengths(lists.iter().map(|rows| rows.len()));
        Ok(Arc::new(ListArray::try_new(
            item.clone(),
            offsets,
            joined(&lists, item.data_type())?,
            None,
        )?))
    }

    async fn answer(
        &self,
        values: &[ScalarValue],
        item: &FieldRef,
        memory: MemoryReservation,
    ) -> Result<ArrayRef> {
        let names = self.apply.parameters.iter().map(|(name, _)| name.as_str());
        let mut bindings: Bindings = names.zip(values.iter().cloned()).collect();
        let (last, all) = match &self.apply.runs {
            Runs::Once(limit) => {
                return self.run(&bindings, *limit, item.data_type(), &memory).await;
            }
            Runs::UntilEmpty { last, all } => (last, all),
        };
        let list = |rows: ArrayRef| -> Result<ScalarValue> {
            let offsets = OffsetBuffer::from_lengths([rows.len()]);
            Ok(ScalarValue::List(ListArray::try_new(item.clone(), offsets, rows, None)?.into()))
        };
        let mut runs = Vec::new();
        bindings.insert(last, ScalarValue::List(ListArray::new_null(item.clone(), 1).into()));
        loop {
            if let Some(all) = all {
                bindings.insert(all, list(joined(&runs, item.data_type())?)?);
            }
            let rows = self.run(&bindings, None, item.data_type(), &memory).await?;
            if rows.is_empty() {
                return joined(&runs, item.data_type());
            }
            bindings.insert(last, list(rows.clone())?);
            runs.push(rows);
            tokio::task::yield_now().await;
        }
    }

    async fn run(
        &self,
        bindings: &Bindings<'_>,
        limit: Option<usize>,
        row_type: &DataType,
        memory: &MemoryReservation,
    ) -> Result<ArrayRef> {
        let DataType::Struct(fields) = row_type else {
            bail!(Internal, "a subquery's row is not a struct")
        };
        let plan = LogicalPlanBuilder::from(substitute(self.apply.subquery.clone(), bindings)?)
            .limit(0, limit)?
            .build()?;
        let mut batches = self.environment.plan(plan)?.stream()?;
        let mut parts: Vec<ArrayRef> = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            memory.try_grow(batch.get_array_memory_size())?;
            parts.push(Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                batch.columns().to_vec(),
                None,
                batch.num_rows(),
            )?));
        }
        joined(&parts, row_type)
    }
}

fn joined(parts: &[ArrayRef], data_type: &DataType) -> Result<ArrayRef> {
    match parts {
        [] => Ok(new_empty_array(data_type)),
        _ => Ok(concat(&parts.iter().map(AsRef::as_ref).collect_vec())?),
    }
}

/// Puts values in the place of outer references, in nested subqueries too.
fn substitute(plan: LogicalPlan, bindings: &Bindings) -> Result<LogicalPlan> {
    let substituted = plan.transform_up(|mut node| {
        if let Some(hive) = HiveNode::of(&node)
            && let Kind::Apply { subquery, parameters, runs } = &*hive.kind
        {
            let mut hive = hive.clone();
            hive.kind = Arc::new(Kind::Apply {
                subquery: substitute(subquery.clone(), bindings)?,
                parameters: parameters.clone(),
                runs: runs.clone(),
            });
            node = hive.into_plan();
        }
        let names = NamePreserver::new(&node);
        let node = node.map_expressions(|expr| {
            let name = names.save(&expr);
            let replaced = expr.transform_up(|part| match &part {
                Expr::OuterReferenceColumn(_, column)
                    if let Some(value) = bindings.get(column.name.as_str()) =>
                {
                    Ok(Transformed::yes(lit(value.clone())))
                }
                _ => Ok(Transformed::no(part)),
            });
            Ok(replaced?.update_data(|expr| name.restore(expr)))
        });
        Ok(Transformed::yes(node?.data))
    });
    Ok(substituted?.data)
}
