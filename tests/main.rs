//! The one test binary. Each test starts the real `skep` on a warehouse of its own.

#![expect(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

mod first_rows;
mod language;
mod sql;
mod support;
