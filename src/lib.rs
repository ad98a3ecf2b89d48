//! skep runs HiveQL over Hive warehouse files and serves it over the PostgreSQL protocol.
//!
//! The modules are listed in the order in which a query meets them, and each imports only from
//! those below it. `docs/development.md` has the full table.

pub mod cli;

pub mod wire;

pub mod session;

pub mod bind;

pub mod pg_catalog;
pub mod plan;

pub mod cluster;
pub mod warehouse;

pub mod exec;

pub mod formats;
pub mod functions;
pub mod sql;
pub mod storage;
pub mod users;

pub mod config;
pub mod error;
pub mod settings;
pub mod types;
