//! The exchanges between workers. In one process no step is spread, so there are none.

use std::sync::Arc;

use itertools::Itertools;

use super::step::{Link, Spread};
use super::{Boundary, Builder, Step};
use crate::cluster::{Exchange, Route, Stage};
use crate::error::Result;
use crate::plan::explain::count;
use crate::plan::tree::Name;

impl Builder<'_> {
    /// All rows on one worker, in a partition for each worker that they come from.
    pub(super) fn collected(&self, step: Step) -> Step {
        if !step.is_spread() {
            return step;
        }
        let exchange = Exchange::gather(step.exec.clone(), self.tasks.count);
        across(step, exchange, "Send to one worker".to_owned(), Spread::One)
    }

    /// The rows on all workers, as `route` divides them. `how` says that for EXPLAIN.
    pub(super) fn sent(&self, step: Step, route: Route, how: &str) -> Result<Step> {
        let (senders, tasks) = (step.tasks(self.tasks.count), self.tasks.count);
        let exchange = Exchange::shuffle(step.exec.clone(), senders, route, tasks, self.threads)?;
        let text = format!("Send to {}: {how}", count(tasks, "worker"));
        Ok(across(step, exchange, text, Spread::ANYHOW))
    }

    /// The rows on all workers, unless they are already.
    pub(super) fn spread(&self, step: Step) -> Result<Step> {
        if step.is_spread() { Ok(step) } else { self.sent(step, Route::Any, "in turn") }
    }

    /// Brings the rows with equal `keys` to one worker.
    pub(super) fn keyed(&self, step: Step, keys: &[Name]) -> Result<Step> {
        if step.keeps_together(keys) {
            return Ok(step);
        }
        if keys.is_empty() {
            return Ok(self.collected(step));
        }
        let route = Route::Keys(keys.iter().map(|key| step.column(key)).try_collect()?);
        let step = self.sent(step, route, &format!("by {}", keys.join(", ")))?;
        Ok(step.spread_by(vec![keys.to_vec()]))
    }
}

fn across(step: Step, exchange: Arc<Exchange>, text: String, spread: Spread) -> Step {
    let (sender, receiver) = (step.then(exchange.sender.clone()), exchange.receiver());
    let sender = Step { link: Link::Exchange(exchange), ..sender.saying(text) };
    Step { spread, ..sender.then(receiver).starting(Boundary::Reducers) }
}

/// The stages of the shared plans and the statement, which `roots` has in that order. Each comes
/// after those that it reads, and the last gives the statement's rows to the coordinator.
pub fn stages(roots: &[Step], workers: usize) -> Vec<Stage> {
    let Some((root, shared)) = roots.split_last() else { return Vec::new() };
    let mut staging = Staging { stages: Vec::new(), shared: shared.iter().map(Some).collect() };
    let inputs = staging.inputs_of(root);
    let output = Exchange::gather(root.exec.clone(), root.tasks(workers));
    staging.stages.push(Stage { output, inputs });
    staging.stages
}

struct Staging<'a> {
    stages: Vec<Stage>,
    /// A shared plan counts as part of the first stage that reads it.
    shared: Vec<Option<&'a Step>>,
}

impl Staging<'_> {
    /// Adds the stages that end at or below `step`. Returns the numbers of the nearest.
    #[recursive::recursive]
    fn inputs_of(&mut self, step: &Step) -> Vec<usize> {
        let inputs = step.inputs.iter().flat_map(|input| self.inputs_of(input)).collect();
        match &step.link {
            Link::None => inputs,
            Link::Shared(number) => {
                self.shared[*number].take().map_or(inputs, |source| self.inputs_of(source))
            }
            Link::Exchange(output) => {
                self.stages.push(Stage { output: Arc::clone(output), inputs });
                vec![self.stages.len() - 1]
            }
        }
    }
}
