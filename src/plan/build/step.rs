//! An operator with what EXPLAIN says about it, and the exchanges between operators.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{Partitioning, PhysicalExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use itertools::Itertools;

use super::Compiler;
use crate::cluster::Exchange;
use crate::error::Result;
use crate::exec::{ConcatExec, Operator};
use crate::plan::tree::{Definition, Key, Name, Names};

#[derive(Clone, Debug)]
pub struct Step {
    pub exec: Arc<dyn ExecutionPlan>,
    /// What EXPLAIN says, unless the step is mere plumbing.
    pub text: Option<String>,
    pub boundary: Boundary,
    pub spread: Spread,
    pub link: Link,
    pub inputs: Vec<Step>,
}

/// Which workers have a step's rows.
#[derive(Clone, Debug)]
pub enum Spread {
    /// The first, or the one process that there is.
    One,
    /// All of them, as `Route::Keys` of any one of these lists of columns would divide the rows.
    All(Vec<Vec<Name>>),
}

impl Spread {
    pub const ANYHOW: Self = Self::All(Vec::new());
}

/// What ties a step to others than its inputs.
#[derive(Clone, Debug)]
pub enum Link {
    None,
    /// It sends its rows through this.
    Exchange(Arc<Exchange>),
    /// It reads the shared plan of this number.
    Shared(usize),
}

/// Whether a step starts a stage, and what Hive would call that stage's tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boundary {
    None,
    Mappers,
    Reducers,
}

impl Step {
    pub fn source(exec: Arc<dyn ExecutionPlan>, is_spread: bool) -> Self {
        let spread = if is_spread { Spread::ANYHOW } else { Spread::One };
        Self { spread, ..Self::over(Vec::new(), exec).starting(Boundary::Mappers) }
    }

    /// Its rows are where those of its last input are.
    pub fn over(inputs: Vec<Self>, exec: Arc<dyn ExecutionPlan>) -> Self {
        let spread = inputs.last().map_or(Spread::One, |input| input.spread.clone());
        Self { exec, text: None, boundary: Boundary::None, spread, link: Link::None, inputs }
    }

    pub fn then(self, exec: Arc<dyn ExecutionPlan>) -> Self {
        Self::over(vec![self], exec)
    }

    pub fn saying(self, text: impl Into<String>) -> Self {
        let exec = self.exec.clone();
        let step = if self.text.is_some() { self.then(exec) } else { self };
        Self { text: Some(text.into()), ..step }
    }

    pub fn starting(self, boundary: Boundary) -> Self {
        Self { boundary, ..self }
    }

    pub fn is_spread(&self) -> bool {
        matches!(self.spread, Spread::All(_))
    }

    /// On how many of the `workers` it runs.
    pub fn tasks(&self, workers: usize) -> usize {
        if self.is_spread() { workers } else { 1 }
    }

    /// The lists of columns by which its rows are divided among the workers.
    pub fn spread_keys(&self) -> &[Vec<Name>] {
        match &self.spread {
            Spread::All(lists) => lists,
            Spread::One => &[],
        }
    }

    /// Says by which `lists` of columns the rows are divided, if they are spread.
    pub fn spread_by(self, lists: Vec<Vec<Name>>) -> Self {
        if self.is_spread() { Self { spread: Spread::All(lists), ..self } } else { self }
    }

    /// Whether all rows with equal `keys` are on one worker.
    pub fn keeps_together(&self, keys: &[Name]) -> bool {
        let is_among_keys = |list: &Vec<Name>| list.iter().all(|name| keys.contains(name));
        !self.is_spread() || self.spread_keys().iter().any(is_among_keys)
    }

    /// This step and all below it.
    pub fn all(&self) -> impl Iterator<Item = &Self> {
        let mut left = vec![self];
        std::iter::from_fn(move || left.pop().inspect(|step| left.extend(&step.inputs)))
    }

    pub fn schema(&self) -> SchemaRef {
        self.exec.schema()
    }

    pub fn partitions(&self) -> usize {
        self.exec.output_partitioning().partition_count()
    }

    pub fn index(&self, name: &str) -> Result<usize> {
        Ok(self.schema().index_of(name)?)
    }

    pub fn indices<'a>(&self, names: impl IntoIterator<Item = &'a Name>) -> Result<Vec<usize>> {
        names.into_iter().map(|name| self.index(name)).collect()
    }

    pub fn sort_columns(&self, keys: &[Key]) -> Result<Vec<(usize, SortOptions)>> {
        keys.iter().map(|key| Ok((self.index(&key.name)?, key.options))).collect()
    }

    /// The columns that are among `names`.
    pub fn indices_among(&self, names: &Names) -> Vec<usize> {
        self.schema().fields().iter().positions(|field| names.contains(field.name())).collect()
    }

    pub fn column(&self, name: &str) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(Arc::new(Column::new(name, self.index(name)?)))
    }

    /// Keeps the `needed` columns, and adds `definitions`.
    pub fn extended(self, needed: &Names, definitions: &[&Definition]) -> Result<Self> {
        let (schema, kept) = (self.schema(), self.indices_among(needed));
        if definitions.is_empty() && kept.len() == schema.fields().len() {
            return Ok(self);
        }
        let keep = |index| {
            (
                Arc::new(Column::new(schema.field(index).name(), index)) as _,
                schema.field(index).name().clone(),
            )
        };
        let mut columns: Vec<(Arc<dyn PhysicalExpr>, Name)> = kept.into_iter().map(keep).collect();
        let compiler = Compiler::new(&schema)?;
        for (name, expr) in definitions {
            columns.push((compiler.compile(expr)?, name.clone()));
        }
        self.projected(columns)
    }

    /// Gives just these columns, each under a new name.
    pub fn renamed<'a>(self, pairs: impl IntoIterator<Item = (&'a Name, Name)>) -> Result<Self> {
        let columns = pairs
            .into_iter()
            .map(|(source, name)| Ok((self.column(source)?, name)))
            .collect::<Result<_>>()?;
        self.projected(columns)
    }

    /// Renames a column that DataFusion names itself.
    pub fn with_name_at(self, index: usize, name: &str) -> Result<Self> {
        let mut names =
            self.schema().fields().iter().map(|field| field.name().clone()).collect_vec();
        let sources = names.clone();
        name.clone_into(&mut names[index]);
        self.renamed(sources.iter().zip(names))
    }

    fn projected(self, columns: Vec<(Arc<dyn PhysicalExpr>, Name)>) -> Result<Self> {
        let exec = ProjectionExec::try_new(columns, self.exec.clone())?;
        Ok(self.then(Arc::new(exec)))
    }

    /// One partition on each worker, with rows in whatever order they arrive.
    pub fn gathered(self) -> Self {
        if self.partitions() == 1 {
            return self;
        }
        let exec = Arc::new(CoalescePartitionsExec::new(self.exec.clone()));
        self.then(exec).starting(Boundary::Reducers)
    }

    /// One partition, made of these one after another.
    pub fn concatenated(self) -> Self {
        let exec = ConcatExec.plan(Some(self.exec.clone()), self.schema(), 1);
        self.then(exec)
    }

    /// `partitions` partitions, with equal `keys` in the same one. `label` names the keys.
    pub fn shuffled(
        self,
        keys: Vec<Arc<dyn PhysicalExpr>>,
        label: &str,
        partitions: usize,
    ) -> Result<Self> {
        if partitions == 1 {
            return Ok(self.gathered());
        }
        let exec =
            RepartitionExec::try_new(self.exec.clone(), Partitioning::Hash(keys, partitions))?;
        Ok(self
            .then(Arc::new(exec))
            .saying(format!("Shuffle by {label}"))
            .starting(Boundary::Reducers))
    }

    /// Brings equal `keys` together, unless one partition has them all already.
    pub fn grouped_by(self, keys: &[Name], threads: usize) -> Result<Self> {
        let partitions = if self.partitions() == 1 || keys.is_empty() { 1 } else { threads };
        let columns = keys.iter().map(|key| self.column(key)).collect::<Result<_>>()?;
        self.shuffled(columns, &keys.join(", "), partitions)
    }
}
