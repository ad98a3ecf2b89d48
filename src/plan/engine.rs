//! The engine that all statements share, and one planned statement.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::execution::config::SessionConfig;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio_util::sync::CancellationToken;

use super::build::{Step, build};
use super::explain::Stages;
use super::lower::lower;
use crate::error;
use crate::error::Result;
use crate::exec::{Progress, Tracker, holds_rows};
use crate::settings::Settings;

/// DataFusion's sort opens every spill file at once unless it is given a limit.
const SPILL_MERGE_FAN_IN: usize = 16;

#[derive(Clone, Debug)]
pub struct Engine {
    threads: usize,
    context: Arc<TaskContext>,
}

/// What planning one statement needs to know.
#[derive(Clone, Debug)]
pub(super) struct Environment {
    pub threads: usize,
    pub settings: Arc<Settings>,
    pub tracker: Arc<Tracker>,
    context: Arc<TaskContext>,
}

/// A planned statement. It can run once.
#[derive(Clone, Debug)]
pub struct Job(Arc<Planned>);

#[derive(Debug)]
struct Planned {
    /// The shared plans, then the statement.
    steps: Vec<Step>,
    avoided: Vec<String>,
    environment: Environment,
}

impl Engine {
    pub fn new(threads: usize, memory_limit: usize, spill_directory: PathBuf) -> Result<Self> {
        // A dynamic-partition insert holds a file open for each partition. If the limit cannot be
        // raised, the insert that meets it says so.
        let files = getrlimit(Resource::Nofile);
        let _ = setrlimit(
            Resource::Nofile,
            rustix::process::Rlimit { current: files.maximum, ..files },
        );

        let disks = DiskManagerBuilder::default()
            .with_mode(DiskManagerMode::Directories(vec![spill_directory]))
            .with_max_temp_directory_size(u64::MAX)
            .with_max_spill_merge_fan_in(SPILL_MERGE_FAN_IN);
        let pool = Arc::new(FairSpillPool::new(memory_limit));
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(pool)
            .with_disk_manager_builder(disks)
            .build_arc()?;
        let mut config = SessionConfig::new().with_target_partitions(threads);
        let reserved = &mut config.options_mut().execution.sort_spill_reservation_bytes;
        *reserved = (*reserved).min(memory_limit / threads / 16);
        Ok(Self { threads, context: task_context(config, runtime) })
    }

    /// Optimises `plan` and lists its files, so it may block.
    pub fn plan(&self, plan: LogicalPlan, settings: &Arc<Settings>) -> Result<Job> {
        let (settings, context) = (settings.clone(), self.context.clone());
        Environment { threads: self.threads, settings, tracker: Arc::default(), context }.plan(plan)
    }
}

fn task_context(config: SessionConfig, runtime: Arc<RuntimeEnv>) -> Arc<TaskContext> {
    Arc::new(TaskContext::new(
        None,
        String::new(),
        config,
        HashMap::new(),
        HashMap::new(),
        HashMap::new(),
        HashMap::new(),
        runtime,
    ))
}

impl Environment {
    pub fn plan(&self, plan: LogicalPlan) -> Result<Job> {
        let names = plan.schema().fields().iter().map(|field| field.name().clone()).collect();
        let mut statement = lower(plan, self)?;
        let avoided = std::mem::take(&mut statement.avoided);
        Ok(Job(Arc::new(Planned {
            steps: build(statement, names, self)?,
            avoided,
            environment: self.clone(),
        })))
    }

    pub fn untracked(&self) -> Self {
        Self { tracker: Arc::default(), ..self.clone() }
    }

    /// `SET skep.rules=off` makes every statement take the plain way, to compare results with.
    pub fn rules_are_on(&self) -> bool {
        self.settings.flag("skep.rules", true)
    }
}

impl Job {
    /// Starts the statement. Dropping the stream cancels it.
    pub fn stream(&self) -> Result<SendableRecordBatchStream> {
        let root = self.0.steps.last().ok_or_else(|| error!(Internal, "a plan has no steps"))?;
        let (ending, shared) = (CancellationToken::new(), &self.0.environment.context);
        let config = shared.session_config().clone().with_extension(Arc::new(ending.clone()));
        let guard = ending.drop_guard();
        let batches =
            execute_stream(root.exec.clone(), task_context(config, shared.runtime_env()))?;
        let schema = batches.schema();
        let guarded = batches.inspect(move |_| _ = guard.token());
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, guarded)))
    }

    /// The plan in words. With `analyze`, after the stream has ended, it adds what each step did.
    pub fn explain(&self, analyze: bool) -> Vec<String> {
        Stages::new(&self.0.steps).explain(&self.0.avoided, analyze)
    }

    /// A line for each stage.
    pub fn stages(&self) -> Vec<String> {
        Stages::new(&self.0.steps).headings()
    }

    /// Whether its memory grows with its input. A plan that only passes rows along needs little.
    pub fn holds_rows(&self) -> bool {
        self.0.steps.iter().flat_map(Step::all).any(|step| holds_rows(&step.exec))
    }

    pub fn progress(&self) -> Progress {
        self.0.environment.tracker.progress()
    }

    pub fn warnings(&self) -> Vec<String> {
        self.0.environment.tracker.report.unparsed().iter().map(ToString::to_string).collect()
    }
}
