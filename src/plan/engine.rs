//! The engine that all statements share.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::execution::config::SessionConfig;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::logical_expr::LogicalPlan;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio_util::sync::CancellationToken;

use super::Job;
use super::lower::lower;
use crate::cluster::{Cluster, Member};
use crate::error::Result;
use crate::exec::Tracker;
use crate::settings::Settings;
use crate::storage::limit_read_ahead;

/// DataFusion's sort opens every spill file at once unless it is given a limit.
const SPILL_MERGE_FAN_IN: usize = 16;

#[derive(Clone, Debug)]
pub struct Engine {
    threads: usize,
    context: Arc<TaskContext>,
    cluster: Option<Arc<Cluster>>,
}

/// What planning one statement needs to know.
#[derive(Clone, Debug)]
pub(super) struct Environment {
    pub threads: usize,
    pub settings: Arc<Settings>,
    pub tracker: Arc<Tracker>,
    pub cluster: Option<Arc<Cluster>>,
    pub context: Arc<TaskContext>,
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
        limit_read_ahead(memory_limit);
        let pool = Arc::new(FairSpillPool::new(memory_limit));
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(pool)
            .with_disk_manager_builder(disks)
            .build_arc()?;
        let mut config = SessionConfig::new().with_target_partitions(threads);
        let reserved = &mut config.options_mut().execution.sort_spill_reservation_bytes;
        *reserved = (*reserved).min(memory_limit / threads / 16);
        Ok(Self { threads, context: task_context(config, runtime), cluster: None })
    }

    /// Sends large statements to the workers of `cluster`.
    #[must_use]
    pub fn coordinating(self, cluster: Option<Arc<Cluster>>) -> Self {
        Self { cluster, ..self }
    }

    /// Optimises `plan` and lists its files, so it may block.
    pub fn plan(&self, plan: LogicalPlan, settings: &Arc<Settings>) -> Result<Job> {
        self.environment(Arc::clone(settings)).plan(plan)
    }

    pub fn workers(&self) -> Vec<Member> {
        self.cluster.as_deref().map(Cluster::members).unwrap_or_default()
    }

    pub(super) fn environment(&self, settings: Arc<Settings>) -> Environment {
        let Self { threads, context, cluster } = self.clone();
        Environment { threads, settings, tracker: Arc::default(), cluster, context }
    }

    pub(super) fn runtime(&self) -> Arc<RuntimeEnv> {
        self.context.runtime_env()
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
        Job::new(lower(plan, self)?, self.clone())
    }

    /// For a statement that runs here, whose subqueries must too.
    pub fn on_this_machine(&self) -> Self {
        Self { cluster: None, ..self.clone() }
    }

    /// What a statement's operators run in, and the token that stops them.
    pub fn context_of_one_run(&self) -> (Arc<TaskContext>, CancellationToken) {
        let ending = CancellationToken::new();
        let config = self.context.session_config().clone().with_extension(Arc::new(ending.clone()));
        (task_context(config, self.context.runtime_env()), ending)
    }

    pub fn untracked(&self) -> Self {
        Self { tracker: Arc::default(), ..self.clone() }
    }

    /// `SET skep.rules=off` makes every statement take the plain way, to compare results with.
    pub fn rules_are_on(&self) -> bool {
        self.settings.flag("skep.rules", true)
    }
}
