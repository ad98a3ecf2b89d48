//! The one test binary. Each test starts the real `skep` on a warehouse of its own.

#![expect(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

mod agreement;
mod batches;
mod boundaries;
mod catalog;
mod cluster;
mod copy;
mod first_rows;
mod formats;
mod functions;
mod fuzz;
mod joins;
mod language;
mod load;
mod operation;
mod panics;
mod protocol;
mod recovery;
mod reducers;
mod script;
mod shortcuts;
mod site;
mod sql;
mod support;
mod text;
mod trash;
mod users;
mod values;
