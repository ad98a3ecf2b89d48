//! The server in a worker process.

use std::convert::Infallible;
use std::fmt;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use datafusion::execution::memory_pool::GreedyMemoryPool;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SessionStateBuilder, TaskContext};
use datafusion_distributed::{
    self as distributed, DistributedExt, ExecuteTaskRequest, MaybeEncoded, ProducerHead, TaskKey,
    WorkerQueryContext,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::body::Body;
use tonic::server::Grpc;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};
use tower::{ServiceExt, service_fn};
use uuid::Uuid;

use super::exchange::Delivery;
use super::network::{Network, Threads};
use super::protocol::{DESCRIBE, Json, Order, RUN, from_status, lost, to_status};
use super::task::{Running, TaskCodec};
use super::{Description, Identity, Measurement, Report, Stage, Tasks};
use crate::bail;
use crate::error::{Error, Result};
use crate::exec::Tracker;

const REPORT_INTERVAL: Duration = Duration::from_millis(200);
/// The library forgets a task that nobody has asked for in ten minutes, and the streamed side of a
/// join may wait longer than that.
const REMINDER_INTERVAL: Duration = Duration::from_secs(60);
/// How many threads that run queries one that serves sockets can keep up with.
const THREADS_PER_NETWORK_THREAD: usize = 4;
/// The most that is read from one sender ahead of its consumer.
const READ_AHEAD_BYTES: usize = 4 << 20;

/// What turns a statement into stages.
pub trait Host: Send + Sync + 'static {
    fn prepare(&self, statement: &str) -> Result<Work>;

    /// The memory and the spill directory of all statements.
    fn runtime(&self) -> Arc<RuntimeEnv>;
}

/// One worker's part of a statement.
pub struct Work {
    pub stages: Vec<Stage>,
    pub tasks: Tasks,
    pub context: Arc<TaskContext>,
    /// Stops the operators that run in `context`.
    pub ending: CancellationToken,
    pub tracker: Arc<Tracker>,
    pub measure: Box<dyn Fn() -> Vec<Measurement> + Send + Sync>,
}

impl fmt::Debug for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stages.fmt(f)
    }
}

/// A worker that answers calls until it is dropped.
pub struct Worker {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    threads: Threads,
}

struct Shared {
    description: Description,
    host: Box<dyn Host>,
    /// Where statements run.
    compute: Handle,
    tasks: distributed::Worker,
    running: Running,
    statements: AtomicUsize,
    is_leaving: AtomicBool,
}

impl Worker {
    /// The part of a worker's memory limit that is kept for rows on their way out. They have a
    /// pool of their own, since the operators' pool gives an even share to every partition.
    pub fn exchange_bytes(memory_limit: usize) -> usize {
        memory_limit / 8
    }

    pub fn start(
        listen: &str,
        identity: Identity,
        description: Description,
        host: impl Host,
        compute: Handle,
    ) -> Result<Self> {
        let listener = TcpListener::bind(listen).map_err(|cause| {
            Error::from(cause).within(format_args!("cannot listen on {listen}"))
        })?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let (network, threads) =
            Network::start(identity, description.threads.div_ceil(THREADS_PER_NETWORK_THREAD))?;
        let running = Running::default();
        let shared = Arc::new(Shared {
            tasks: task_runner(&network, &running, &host.runtime(), description.memory_limit)?,
            description: Description { instance: rand::random(), ..description },
            host: Box::new(host),
            compute,
            running,
            statements: AtomicUsize::new(0),
            is_leaving: AtomicBool::new(false),
        });
        let _runtime = network.runtime.enter();
        let incoming = TcpIncoming::from(tokio::net::TcpListener::from_std(listener)?);
        let answering = Arc::clone(&shared);
        let service = service_fn(move |request| Arc::clone(&answering).answer(request));
        let server = network.server()?;
        tokio::spawn(server.serve_with_incoming(service, incoming.with_nodelay(Some(true))));
        Ok(Self { address, shared, threads })
    }

    /// Returns once every connection is closed.
    pub fn stop(self) {
        self.threads.stop();
    }

    /// Takes no more statements, and waits up to `patience` for those that it has.
    pub async fn leave(&self, patience: Duration) {
        self.shared.is_leaving.store(true, Ordering::Relaxed);
        let started = Instant::now();
        loop {
            // The last report of the last statement needs a moment too.
            let is_idle = self.shared.running.lock().is_empty();
            tokio::time::sleep(REPORT_INTERVAL).await;
            if is_idle || started.elapsed() > patience {
                return;
            }
        }
    }
}

fn task_runner(
    network: &Network,
    running: &Running,
    runtime: &RuntimeEnv,
    memory_limit: usize,
) -> Result<distributed::Worker> {
    let (network, running) = (network.clone(), Arc::clone(running));
    let pool = Arc::new(GreedyMemoryPool::new(Worker::exchange_bytes(memory_limit)));
    let runtime =
        RuntimeEnvBuilder::from_runtime_env(runtime).with_memory_pool(pool).build_arc()?;
    let session = move |mut task: WorkerQueryContext| {
        let config = task.builder.config().take().unwrap_or_default();
        // Batches come to the shuffle at the right size, so it is to copy none into another.
        let config = config
            .with_batch_size(1)
            .with_distributed_channel_resolver(network.clone())
            .with_distributed_user_codec(TaskCodec(Arc::clone(&running)));
        let runtime = Arc::clone(&runtime);
        async move {
            let read_ahead = READ_AHEAD_BYTES.min(memory_limit / 256);
            let config = config
                .with_distributed_compression(None)?
                .with_distributed_worker_connection_buffer_budget_bytes(read_ahead)?;
            Ok(SessionStateBuilder::new().with_config(config).with_runtime_env(runtime).build())
        }
    };
    Ok(distributed::Worker::from_session_builder(session))
}

type Answers<T> = Response<BoxStream<'static, Result<T, Status>>>;

impl Shared {
    async fn answer(
        self: Arc<Self>,
        request: http::Request<Body>,
    ) -> Result<http::Response<Body>, Infallible> {
        Ok(match request.uri().path() {
            DESCRIBE => {
                let describe = |_: Request<()>| std::future::ready(Ok(self.describe()));
                Grpc::new(Json::default()).unary(service_fn(describe), request).await
            }
            RUN => {
                let run = |orders| Arc::clone(&self).run(orders).map_err(to_status);
                let mut server = Grpc::new(Json::default()).max_decoding_message_size(usize::MAX);
                server.streaming(service_fn(run), request).await
            }
            // The library runs a task in the runtime that asks for it.
            _ => {
                let call = self.tasks.clone().into_worker_server().oneshot(request);
                match AbortOnDropHandle::new(self.compute.spawn(call)).await {
                    Ok(response) => response?,
                    Err(cause) => Status::unavailable(cause.to_string()).into_http(),
                }
            }
        })
    }

    fn describe(&self) -> Response<Description> {
        Response::new(Description {
            memory_used: self.host.runtime().memory_pool.reserved(),
            is_leaving: self.is_leaving.load(Ordering::Relaxed),
            running: self.running.lock().len(),
            statements: self.statements.load(Ordering::Relaxed),
            ..self.description.clone()
        })
    }

    async fn run(self: Arc<Self>, orders: Request<Streaming<Order>>) -> Result<Answers<Report>> {
        let mut orders = orders.into_inner();
        let Some(order) = orders.message().await.map_err(from_status)? else {
            bail!(ProtocolViolation, "a call came without its statement")
        };
        if order.version != self.description.version {
            bail!(SystemError, "it is version {}, not {}", self.description.version, order.version);
        }
        if self.is_leaving.load(Ordering::Relaxed) {
            bail!(SystemError, "it is shutting down");
        }
        let (id, this) = (order.id(), Arc::clone(&self));
        let work = self.compute.spawn_blocking(move || this.host.prepare(&order.statement));
        let work = Arc::new(work.await.map_err(|cause| lost(&cause))??);
        self.running.lock().insert(id, Arc::clone(&work));
        self.statements.fetch_add(1, Ordering::Relaxed);
        let engagement = Engagement { shared: self, id, work, orders, reminded: Instant::now() };
        let reports = stream::unfold(Some(engagement), async |it| Some(it?.next_report().await));
        Ok(Response::new(reports.boxed()))
    }
}

/// A statement, for as long as its coordinator keeps the call open.
struct Engagement {
    shared: Arc<Shared>,
    id: Uuid,
    work: Arc<Work>,
    orders: Streaming<Order>,
    reminded: Instant,
}

impl Engagement {
    async fn next_report(mut self) -> (Result<Report, Status>, Option<Self>) {
        let is_closed = tokio::time::timeout(REPORT_INTERVAL, self.orders.message()).await.is_ok();
        let mut report = Report { progress: self.work.tracker.progress(), ..Report::default() };
        if !is_closed {
            self.remind_of_tasks();
            return (Ok(report), Some(self));
        }
        report.steps = Some((self.work.measure)());
        let (tracker, compute) = (Arc::clone(&self.work.tracker), self.shared.compute.clone());
        drop(self);
        let last = compute
            .spawn_blocking(move || Report { unparsed: tracker.report.unparsed(), ..report });
        (last.await.map_err(|cause| to_status(lost(&cause))), None)
    }

    /// Asks for none of the partitions of each task, which counts as a use of it.
    fn remind_of_tasks(&mut self) {
        if self.reminded.elapsed() < REMINDER_INTERVAL {
            return;
        }
        self.reminded = Instant::now();
        let task_number = self.work.tasks.own;
        for (stage_id, Stage { output, .. }) in self.work.stages.iter().enumerate() {
            if task_number >= output.senders {
                continue;
            }
            let request = ExecuteTaskRequest {
                task_key: TaskKey { query_id: self.id, stage_id, task_number },
                target_partition_start: 0,
                target_partition_end: 0,
                producer_head: match output.delivery {
                    Delivery::Gather => ProducerHead::None,
                    Delivery::Shuffle { tasks, partitions } => ProducerHead::RepartitionExec {
                        partitioning: MaybeEncoded::Decoded(output.by_ticket(tasks * partitions)),
                    },
                },
            };
            let tasks = self.shared.tasks.clone();
            tokio::spawn(async move { tasks.execute_task(request).await.map(drop) });
        }
    }
}

impl Drop for Engagement {
    fn drop(&mut self) {
        self.work.ending.cancel();
        // Freeing a large statement's memory would hold up the reports of others.
        let work = self.shared.running.lock().remove(&self.id);
        self.shared.compute.spawn_blocking(move || drop(work));
    }
}
