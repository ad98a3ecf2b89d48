//! Plans that know about distribution and order.
//!
//! The binder builds a DataFusion `LogicalPlan`, using `nodes` for what DataFusion lacks. Then:
//!
//! 1. `optimize` has DataFusion simplify expressions and push filters down;
//! 2. `lower` lists the files, and decides which ORDER BY, SORT BY and DISTRIBUTE BY anything can
//!    observe. It yields a `tree` in which every column has one name from scan to result;
//! 3. `joins` orders the joins and chooses their methods;
//! 4. `build` makes operators for just the columns that are needed, and places the exchanges.
//!
//! For a statement that goes to workers, `spread` comes before `build`, and each worker is sent the
//! tree and builds it too.

mod apply;
mod assignment;
mod build;
mod dispatch;
mod engine;
mod estimate;
mod explain;
mod job;
mod joins;
mod listing;
mod lower;
mod nodes;
mod optimize;
mod push_down;
mod shape;
mod spread;
mod strict;
mod tree;

pub use dispatch::WorkerHost;
pub use engine::Engine;
pub use job::{Audience, Job};
pub use nodes::{Runs, Sample, ScanColumn, Shared, SortKey, WriteSpec};
pub use nodes::{
    apply, broadcast, counter, distribute, has_outer_references, order_by, rows, scan, transform,
    write,
};
pub use strict::{STRICT_CHECKS, check_strictly};

pub use crate::exec::{Batches, Progress, TRANSFORM_DIRECTORY, read_ahead};
