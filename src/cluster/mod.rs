//! Runs statements on worker processes.
//!
//! A statement is a tree of stages, joined by [`Exchange`]s. A stage has a task on every worker of
//! the statement, or else one task, on the first. `datafusion-distributed` starts the tasks and
//! moves the rows between them. Around it:
//!
//! 1. the coordinator opens a call to each worker, and sends the statement;
//! 2. the worker builds the same stages that the coordinator did, and reports until the call ends;
//! 3. a task's plan is just the number of a stage, and the network inputs to plug into it.
//!
//! The open call is both the worker's heartbeat and the way to cancel.

mod attempt;
mod exchange;
mod identity;
mod members;
mod network;
mod protocol;
mod route;
mod spills;
mod task;
mod worker;

pub use attempt::Attempt;
pub use exchange::{Exchange, Stage, Tasks};
pub use identity::Identity;
pub use members::{Cluster, Member, State};
pub use protocol::{Description, Measurement, Report, VERSION, is_lost};
pub use route::{OwnShareExec, Route};
pub use spills::SpillDirectory;
pub use worker::{Host, Work, Worker};
