//! One try at a statement on one set of workers, as the coordinator makes it.

use std::future::ready;
use std::net::SocketAddr;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion_distributed::{
    DistributedExec, DistributedExt, RouteTasksEvent, RouteTasksEventResponse,
};
use futures::future::try_join_all;
use futures::{FutureExt, StreamExt, TryFutureExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;
use tonic::Streaming;
use uuid::Uuid;

use super::members::Roster;
use super::network::url_of;
use super::protocol::{Order, RUN, call, from_exchange, from_status, is_lost, lost};
use super::task::{TaskCodec, boundary};
use super::{Cluster, Report, Stage, VERSION};
use crate::error::{Error, Result};
use crate::exec::Batches;
use crate::{bail, error};

pub struct Attempt {
    id: Uuid,
    roster: Arc<Roster>,
    /// The last is the root.
    stages: Vec<Stage>,
    posts: Vec<Post>,
}

/// One worker's part.
struct Post {
    address: SocketAddr,
    /// Empty once it has been sent.
    statement: Mutex<String>,
    latest: Mutex<Report>,
}

/// An attempt whose rows are being read. Dropping it stops the workers.
struct Reading {
    rows: SendableRecordBatchStream,
    /// Ends at the first failure, or with the last of the last reports.
    watch: AbortOnDropHandle<Result<()>>,
    calls: DropGuard,
}

impl Attempt {
    /// `statements` has each worker's address, and what its [`super::Host`] is to be given.
    pub fn new(
        cluster: &Cluster,
        stages: Vec<Stage>,
        statements: Vec<(SocketAddr, String)>,
    ) -> Arc<Self> {
        let post = |(address, statement)| Post {
            address,
            statement: Mutex::new(statement),
            latest: Mutex::default(),
        };
        let posts = statements.into_iter().map(post).collect();
        Arc::new(Self { id: Uuid::new_v4(), roster: Arc::clone(&cluster.roster), stages, posts })
    }

    pub fn workers(&self) -> usize {
        self.posts.len()
    }

    /// The latest report of each worker.
    pub fn reports(&self) -> Vec<Report> {
        self.posts.iter().map(|post| post.latest.lock().clone()).collect()
    }

    /// The rows. They end only when every worker has made its last report.
    pub fn run(self: Arc<Self>, context: Arc<TaskContext>) -> Batches {
        let batches = |reading| stream::try_unfold(reading, Reading::next);
        self.start(context).map_ok(batches).try_flatten_stream().boxed()
    }

    async fn start(self: Arc<Self>, context: Arc<TaskContext>) -> Result<Reading> {
        let (runtime, closing) = (&self.roster.network.runtime, CancellationToken::new());
        let (this, calls) = (Arc::clone(&self), closing.clone().drop_guard());
        let opening = AbortOnDropHandle::new(runtime.spawn(async move {
            try_join_all(this.posts.iter().map(|post| this.open(post, closing.clone()))).await
        }));
        let reports = opening.await.map_err(|cause| lost(&cause))??;
        let this = Arc::clone(&self);
        let watch = AbortOnDropHandle::new(runtime.spawn(async move {
            let posts = this.posts.iter().zip(reports);
            try_join_all(posts.map(|(post, reports)| this.watch(post, reports))).await.map(drop)
        }));
        Ok(Reading { rows: self.start_tasks(&context)?, watch, calls })
    }

    /// Returns once the worker has built its stages. The call stays open until `closing`.
    async fn open(&self, post: &Post, closing: CancellationToken) -> Result<Streaming<Report>> {
        let statement = std::mem::take(&mut *post.statement.lock());
        let order = Order { version: VERSION.to_owned(), id: self.id.as_u128(), statement };
        let rest = closing.cancelled_owned().into_stream().filter_map(|()| ready(None));
        let channel = self.roster.network.channel(&url_of(post.address)?)?;
        let opened = self.roster.in_time(call(channel, RUN, stream::iter([order]).chain(rest)));
        opened.await.map_err(|error| self.blame(post, error))
    }

    async fn watch(&self, post: &Post, mut reports: Streaming<Report>) -> Result<()> {
        while post.latest.lock().steps.is_none() {
            let next = reports.message().map(|report| {
                report.map_err(from_status)?.ok_or_else(|| error!(SystemError, "it hung up"))
            });
            let report = self.roster.in_time(next).await.map_err(|it| self.blame(post, it))?;
            *post.latest.lock() = report;
        }
        Ok(())
    }

    fn blame(&self, post: &Post, error: Error) -> Error {
        if is_lost(&error) {
            self.roster.record(post.address, Err(error.clone()));
        }
        error.within(format_args!("worker {}", post.address))
    }

    fn start_tasks(&self, context: &TaskContext) -> Result<SendableRecordBatchStream> {
        let urls: Vec<_> = self.posts.iter().map(|post| url_of(post.address)).try_collect()?;
        let place = move |event: RouteTasksEvent<'_>| {
            Some(Ok(RouteTasksEventResponse::new(urls[..event.task_count].to_vec())))
        };
        let config = context
            .session_config()
            .clone()
            .with_distributed_channel_resolver(self.roster.network.clone())
            .with_distributed_user_codec(TaskCodec::default())
            .with_distributed_route_tasks_handler(place)
            .with_distributed_metrics_collection(false)?;
        let context =
            TaskContext::default().with_session_config(config).with_runtime(context.runtime_env());
        let root = boundary(self.id, &self.stages, self.stages.len() - 1)?;
        let plan = DistributedExec::new(Arc::new(CoalescePartitionsExec::new(root)));
        Ok(plan.execute(0, Arc::new(context))?)
    }
}

impl Reading {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        let batch = tokio::select! {
            biased;
            watched = &mut self.watch => {
                watched.map_err(|cause| lost(&cause))??;
                bail!(SystemError, "the workers ended the statement early")
            }
            batch = self.rows.next() => batch.transpose().map_err(from_exchange)?,
        };
        if let Some(batch) = batch {
            return Ok(Some((batch, self)));
        }
        drop(self.calls);
        self.watch.await.map_err(|cause| lost(&cause))?.map(|()| None)
    }
}
