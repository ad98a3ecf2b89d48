//! One planned statement: where it runs, and how it is tried again if a worker is lost.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::physical_plan::execute_stream;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::build::Step;
use super::dispatch::{Built, Place};
use super::engine::Environment;
use super::explain::Stages;
use super::lower::Statement;
use crate::cluster::{Attempt, Measurement, Report, is_lost};
use crate::error;
use crate::error::{Error, Result};
use crate::exec::{Batches, Progress, holds_rows};
use crate::formats::Unparsed;

/// How often a statement is started, if each time a worker is lost.
const MOST_ATTEMPTS: usize = 4;

/// A planned statement. It can run once.
#[derive(Clone)]
pub struct Job {
    planned: Arc<Planned>,
    audience: Audience,
}

/// Who takes a job's rows. Once one has been handed on, a lost worker fails the job, so rows that
/// no client waits for are kept back until the workers have given them all.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    Client,
    /// They are few, such as the names of written files.
    Server,
    /// Only their number matters, so they may come without columns.
    Nobody,
}

struct Planned {
    statement: Statement,
    environment: Environment,
    built: Mutex<Arc<Built>>,
}

impl Built {
    fn attempt(&self) -> Option<&Arc<Attempt>> {
        match &self.place {
            Place::Workers(attempt) => Some(attempt),
            Place::Here(_) => None,
        }
    }

    fn reports(&self) -> Vec<Report> {
        self.attempt().map(|attempt| attempt.reports()).unwrap_or_default()
    }

    fn stages(&self) -> Stages<'_> {
        Stages::new(&self.steps, self.attempt().map(|attempt| attempt.workers()))
    }

    fn stream(&self) -> Result<Batches> {
        let (context, ending) = self.environment.context_of_one_run();
        if let Some(attempt) = self.attempt() {
            return Ok(Arc::clone(attempt).run(context));
        }
        let root = self.steps.last().ok_or_else(|| error!(Internal, "a plan has no steps"))?;
        let guard = ending.drop_guard();
        let batches = execute_stream(root.exec.clone(), context)?;
        Ok(batches.inspect(move |_| _ = guard.token()).err_into().boxed())
    }
}

impl Job {
    pub(super) fn new(statement: Statement, environment: Environment) -> Result<Self> {
        let built = Mutex::new(Arc::new(Built::new(&statement, &environment)?));
        let planned = Arc::new(Planned { statement, environment, built });
        Ok(Self { planned, audience: Audience::Client })
    }

    #[must_use]
    pub fn for_audience(self, audience: Audience) -> Self {
        Self { audience, ..self }
    }

    fn built(&self) -> Arc<Built> {
        Arc::clone(&self.planned.built.lock())
    }

    /// Starts the statement. Dropping the stream cancels it.
    pub fn stream(&self) -> Result<Batches> {
        if self.built().attempt().is_none() {
            return self.built().stream();
        }
        let job = self.clone();
        let batches = async move {
            let (first, rest) = job.persist().await?;
            let rest = rest.map_err(|error| match is_lost(&error) {
                true => {
                    error.hint("Rows had been sent already, so the statement was not run again.")
                }
                false => error,
            });
            Ok(stream::iter(first).map(Ok).chain(rest))
        };
        Ok(batches.try_flatten_stream().boxed())
    }

    /// Makes attempts until one has given its first rows, and returns those and the rest.
    async fn persist(&self) -> Result<(Vec<RecordBatch>, Batches)> {
        let mut attempts = 1;
        loop {
            let error = match self.first_rows().await {
                Err(error) if is_lost(&error) && self.built().attempt().is_some() => error,
                outcome => return outcome,
            };
            if attempts == MOST_ATTEMPTS {
                return Err(error.within(format_args!("the statement failed {attempts} times")));
            }
            attempts += 1;
            self.build_again(error).await?;
        }
    }

    /// The rows that are kept back, and the rest.
    async fn first_rows(&self) -> Result<(Vec<RecordBatch>, Batches)> {
        let mut batches = self.built().stream()?.fuse();
        let mut first = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            match self.audience {
                _ if batch.num_rows() == 0 => {}
                Audience::Client => return Ok((vec![batch], batches.boxed())),
                Audience::Server => first.push(batch),
                Audience::Nobody => first.push(batch.project(&[])?),
            }
        }
        Ok((first, batches.boxed()))
    }

    async fn build_again(&self, cause: Error) -> Result<()> {
        tracing::warn!(%cause, "running a statement again");
        let Planned { statement, environment, built } = &*self.planned;
        if let Some(cluster) = &environment.cluster {
            cluster.recheck().await;
        }
        let again = Built::new(statement, environment).map_err(|error| error.within(cause))?;
        *built.lock() = Arc::new(again);
        Ok(())
    }

    /// The plan in words. With `analyze`, after the stream has ended, it adds what each step did.
    pub fn explain(&self, analyze: bool) -> Vec<String> {
        let built = self.built();
        let (stages, reports) = (built.stages(), built.reports());
        let together = |all: Vec<Measurement>, one| {
            std::iter::zip(all, one).map(|(all, one)| all.beside(one)).collect()
        };
        let measured = analyze.then(|| {
            let remote = reports.into_iter().filter_map(|report| report.steps).reduce(together);
            remote.unwrap_or_else(|| stages.measure())
        });
        let mut lines = stages.explain(&self.planned.statement.avoided, measured.as_deref());
        if let Place::Here(Some(reason)) = &built.place {
            lines.push(format!("Runs on the coordinator: {reason}"));
        }
        lines
    }

    /// A line for each stage.
    pub fn stages(&self) -> Vec<String> {
        self.built().stages().headings()
    }

    /// Whether its memory grows with its input. A plan that only passes rows along needs little.
    pub fn holds_rows(&self) -> bool {
        self.built().steps.iter().flat_map(Step::all).any(|step| holds_rows(&step.exec))
    }

    pub fn progress(&self) -> Progress {
        let built = self.built();
        let mut progress = built.environment.tracker.progress();
        for report in built.reports() {
            progress.bytes_read += report.progress.bytes_read;
            progress.rows_read += report.progress.rows_read;
        }
        progress
    }

    pub fn warnings(&self) -> Vec<String> {
        let built = self.built();
        let remote = built.reports().into_iter().filter_map(|report| report.unparsed);
        let all = remote.chain(built.environment.tracker.report.unparsed());
        all.reduce(Unparsed::merge).iter().map(ToString::to_string).collect()
    }
}

impl std::fmt::Debug for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.built().steps.fmt(f)
    }
}
