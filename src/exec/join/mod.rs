//! Joins on equal keys, in any amount of memory.
//!
//! DataFusion's joins match the rows. This operator decides what they are given:
//!
//! - A map join holds one side and streams the other past it, on whichever threads that side
//!   arrives, so a hot key idles none. The held keys are offered to the other side's scans first.
//! - If the held side does not fit, both sides are scattered by key, mostly to disk, and joined
//!   part by part.
//! - Tables that are bucketed alike are joined bucket by bucket, by merging if they are sorted.
//!
//! Only the last needs any partitioning: a partition of each input for each bucket. None promises
//! an order.

mod hold;
mod matcher;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use self::hold::{Held, hold};
pub use self::matcher::Matcher;
use super::feed::{counted, feed};
use super::operator::Barrier;
use super::scatter::{Scatter, Scattered};
use super::{Batches, KeySet, Operator, Run};
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JoinMethod {
    Map,
    ByBucket,
    MergeByBucket,
}

#[derive(Debug)]
pub struct JoinExec {
    held: Arc<dyn ExecutionPlan>,
    matcher: Arc<Matcher>,
    method: JoinMethod,
    /// The sets to fill, each with the number of its key.
    key_sets: Vec<(usize, Arc<KeySet>)>,
    /// About how many rows the held side has, or 0 if that is only a guess.
    held_rows: usize,
    prepared: Barrier<Prepared>,
    next_bucket: AtomicUsize,
}

/// A join whose held side has been read.
enum Prepared {
    InMemory { join: Arc<dyn ExecutionPlan>, _held: Vec<Held> },
    InParts { held: Scattered, streamed: Scattered, depth: u64 },
}

impl JoinExec {
    pub fn new(
        held: Arc<dyn ExecutionPlan>,
        matcher: Matcher,
        method: JoinMethod,
        key_sets: Vec<(usize, Arc<KeySet>)>,
        held_rows: usize,
    ) -> Self {
        Self {
            held,
            matcher: Arc::new(matcher),
            method,
            key_sets,
            held_rows,
            prepared: Barrier::default(),
            next_bucket: AtomicUsize::new(0),
        }
    }

    fn join_bucket(&self, bucket: usize, run: &Run) -> Result<Batches> {
        let side =
            |run: Run| Ok(feed(run.input()?.schema(), Run { partition: bucket, ..run }.read()?));
        let sides: Result<_> = side(run.over(self.held.clone()));
        let (held, streamed) = (sides?, side(run.clone())?);
        match self.method {
            JoinMethod::MergeByBucket => self.matcher.merge(held, streamed, run),
            _ => Ok(join_alone(self.matcher.clone(), held, streamed, run.clone(), 0)),
        }
    }
}

impl Operator for JoinExec {
    fn holds_rows(&self) -> bool {
        true
    }

    fn side_input(&self) -> Option<&Arc<dyn ExecutionPlan>> {
        Some(&self.held)
    }

    fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        if self.method != JoinMethod::Map {
            let buckets = self.held.output_partitioning().partition_count();
            let joins = std::iter::from_fn(move || {
                let bucket = self.next_bucket.fetch_add(1, Ordering::Relaxed);
                (bucket < buckets).then(|| self.join_bucket(bucket, &run))
            });
            return Ok(stream::iter(joins).try_flatten().boxed());
        }
        let (matcher, key_sets) = (self.matcher.clone(), self.key_sets.clone());
        let work = prepare(
            matcher.clone(),
            run.over(self.held.clone()),
            run.clone(),
            key_sets,
            self.held_rows,
            0,
        );
        Ok(self.prepared.then(run.ending(), work, move |prepared| output(prepared, matcher, run)))
    }
}

/// Reads the held side, and the streamed side too if they must be scattered. `depth` counts how
/// often these rows have been scattered before.
fn prepare(
    matcher: Arc<Matcher>,
    held: Run,
    streamed: Run,
    key_sets: Vec<(usize, Arc<KeySet>)>,
    held_rows: usize,
    depth: u64,
) -> BoxFuture<'static, Result<Prepared>> {
    async move {
        let parts = held
            .consume_all(|run, batches| hold(run, batches, matcher.held_keys(), depth, held_rows))
            .await?;
        if parts.iter().all(Held::is_in_memory) {
            let batches: Vec<_> = parts.iter().flat_map(Held::batches).cloned().collect();
            for (key, set) in key_sets {
                set.fill(&matcher.held_key_values(key, &batches)?)?;
            }
            let join = matcher.hash(held.input()?.schema(), batches, counted(&streamed)?)?;
            return Ok(Prepared::InMemory { join, _held: parts });
        }
        let held =
            Scattered::new(parts.into_iter().map(Held::into_scatter).collect::<Result<_>>()?)?;
        let schema = streamed.input()?.schema();
        let scatter = |run: Run, batches: Batches| {
            let scatter = Scatter::new(&run, schema.clone(), matcher.streamed_keys(), depth)
                .map(Scatter::sparingly);
            async move {
                batches
                    .try_fold(scatter?, async |mut scatter, batch| {
                        scatter.add(&batch).map(|()| scatter)
                    })
                    .await
            }
        };
        let streamed = Scattered::new(streamed.consume_all(scatter).await?)?;
        Ok(Prepared::InParts { held, streamed, depth })
    }
    .boxed()
}

/// One partition of the result.
fn output(prepared: Arc<Prepared>, matcher: Arc<Matcher>, run: Run) -> Batches {
    let mut started = false;
    let pieces = std::iter::from_fn(move || match &*prepared {
        Prepared::InMemory { join, .. } => (!std::mem::replace(&mut started, true))
            .then(|| matcher::read(join, run.partition, &run)),
        Prepared::InParts { held, streamed, depth } => held.next_parts().map(|parts| {
            Ok(join_alone(
                matcher.clone(),
                held.take(parts.clone()),
                streamed.take(parts),
                run.clone(),
                depth + 1,
            ))
        }),
    });
    stream::iter(pieces).try_flatten().boxed()
}

/// Joins two inputs of one partition each.
fn join_alone(
    matcher: Arc<Matcher>,
    held: Arc<dyn ExecutionPlan>,
    streamed: Arc<dyn ExecutionPlan>,
    run: Run,
    depth: u64,
) -> Batches {
    let run = Run { partition: 0, ..run };
    let prepared =
        prepare(matcher.clone(), run.over(held), run.over(streamed), Vec::new(), 0, depth);
    prepared
        .map_ok(|prepared| output(Arc::new(prepared), matcher, run))
        .try_flatten_stream()
        .boxed()
}
