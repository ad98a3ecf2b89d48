//! Whether a statement goes to the workers, and what each side builds if it does.

use std::net::SocketAddr;
use std::sync::Arc;

use datafusion::execution::runtime_env::RuntimeEnv;

use super::assignment::Common;
use super::build::{Step, build, stages};
use super::engine::{Engine, Environment};
use super::explain::{self, Stages};
use super::lower::Statement;
use super::spread::Spreader;
use super::tree::{Node, Op};
use crate::cluster::{Attempt, Description, Host, Tasks, Work};
use crate::error::Result;
use crate::exec::TRANSFORM_DIRECTORY;
use crate::settings::Settings;
use crate::{bail, error};

/// The operators of one attempt at a statement.
pub struct Built {
    /// The shared plans, then the statement. If workers run it, these are only for EXPLAIN.
    pub steps: Vec<Step>,
    pub environment: Environment,
    pub place: Place,
}

pub enum Place {
    Workers(Arc<Attempt>),
    /// With the reason, if there are workers that might have run it.
    Here(Option<String>),
}

impl Built {
    pub fn new(statement: &Statement, environment: &Environment) -> Result<Self> {
        let mode = environment.settings.get("skep.distribute");
        let Some(cluster) = environment.cluster.as_ref().filter(|_| mode != Some("never")) else {
            return Self::here(statement, environment, None);
        };
        let is_forced = mode == Some("always");
        if let Some(reason) = why_not_worth_it(statement, &environment.settings, is_forced) {
            return Self::here(statement, environment, Some(reason));
        }
        let crew = cluster.crew();
        if is_forced && crew.is_empty() {
            return Err(error!(ObjectNotInPrerequisiteState, "no worker is up").hint(
                "pg_stat_workers says why. SET skep.distribute=auto runs it on the server.",
            ));
        }
        let (common, assignments) = match assign(statement, &environment.settings, &crew, is_forced)
        {
            Ok(assigned) => assigned,
            Err(reason) => {
                tracing::info!("a statement runs on the coordinator: {reason}");
                return Self::here(statement, environment, Some(reason.to_string()));
            }
        };
        let environment = Environment { threads: common.threads, ..environment.untracked() };
        let steps = build(&common.statement, &environment, Tasks { count: crew.len(), own: 0 })?;
        let posts = crew.iter().map(|(address, _)| *address).zip(assignments).collect();
        let attempt = Attempt::new(cluster, stages(&steps, crew.len()), posts);
        Ok(Self { steps, environment, place: Place::Workers(attempt) })
    }

    fn here(
        statement: &Statement,
        environment: &Environment,
        reason: Option<String>,
    ) -> Result<Self> {
        let environment = environment.on_this_machine();
        let steps = build(statement, &environment, Tasks::ALONE)?;
        Ok(Self { steps, environment, place: Place::Here(reason) })
    }
}

fn why_not_worth_it(statement: &Statement, settings: &Settings, is_forced: bool) -> Option<String> {
    let bytes: u64 = statement.roots().map(divisible_bytes).sum();
    let least = settings.effective("skep.distribute.bytes").and_then(|it| it.parse().ok());
    if !statement.has(|op| matches!(op, Op::Scan(_))) {
        Some("it reads no table's files".to_owned())
    } else if is_forced {
        None
    } else if bytes == 0 && statement.has(|op| matches!(op, Op::Sequential)) {
        Some("it takes rows in the order of their files".to_owned())
    } else {
        let least = least.filter(|&least| bytes < least)?;
        Some(format!("it reads less than {}", explain::bytes(least)))
    }
}

/// The statement as the workers of `crew` will build it, and the text for each. The error says why
/// they cannot run it.
fn assign(
    statement: &Statement,
    settings: &Arc<Settings>,
    crew: &[(SocketAddr, Description)],
    divides_all: bool,
) -> Result<(Common, Vec<String>)> {
    let Some(threads) = crew.iter().map(|(_, worker)| worker.threads).max() else {
        bail!(FeatureNotSupported, "no worker is up")
    };
    if statement.has(|op| matches!(op, Op::Apply(_))) {
        bail!(FeatureNotSupported, "it runs a subquery for each value");
    }
    if statement.has(is_transform) && !crew.iter().all(|(_, worker)| worker.allows_transform) {
        bail!(FeatureNotSupported, "it has a TRANSFORM, and a worker lacks --allow-transform");
    }
    if statement.has(is_transform) && settings.get(TRANSFORM_DIRECTORY).is_some() {
        bail!(FeatureNotSupported, "its TRANSFORM may need the files of ADD FILE");
    }
    let mut common =
        Common { statement: statement.clone(), settings: Arc::clone(settings), threads };
    Spreader { workers: crew.len(), divides_all }.spread(&mut common.statement);
    let assignments = common.assignments(crew.len())?;
    Ok((common, assignments))
}

fn is_transform(op: &Op) -> bool {
    matches!(op, Op::Script { .. })
}

/// The bytes of the files that several workers could read at once.
#[recursive::recursive]
fn divisible_bytes(node: &Node) -> u64 {
    match &node.op {
        Op::Scan(scan) => scan.listing.bytes,
        Op::Sequential => 0,
        _ => node.inputs.iter().map(divisible_bytes).sum(),
    }
}

/// Builds the statements that a worker is sent.
pub struct WorkerHost {
    pub engine: Engine,
    pub allows_transform: bool,
}

impl Host for WorkerHost {
    fn prepare(&self, assignment: &str) -> Result<Work> {
        let (Common { statement, settings, threads }, tasks) = Common::assigned(assignment)?;
        if !self.allows_transform && statement.has(is_transform) {
            bail!(InsufficientPrivilege, "TRANSFORM needs a worker started with --allow-transform");
        }
        let environment = Environment { threads, ..self.engine.environment(settings) };
        let steps = build(&statement, &environment, tasks)?;
        let (context, ending) = environment.context_of_one_run();
        Ok(Work {
            stages: stages(&steps, tasks.count),
            tasks,
            context,
            ending,
            tracker: environment.tracker,
            measure: Box::new(move || Stages::new(&steps, Some(tasks.count)).measure()),
        })
    }

    fn runtime(&self) -> Arc<RuntimeEnv> {
        self.engine.runtime()
    }
}
