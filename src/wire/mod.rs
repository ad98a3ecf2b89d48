//! The PostgreSQL protocol: login, TLS, portals, COPY, cancel and row encoding.
//!
//! Each connection has a thread that reads and writes its socket and waits for its queries. A
//! short query therefore never queues behind a long one, and a client that stops reading stops
//! only its own query. pgwire supplies the messages and SCRAM.

mod channel;
mod connection;
mod copy;
mod decode;
mod encode;
mod extended;
mod health;
mod interval;
mod login;
mod numeric;
mod peer;
mod server;
mod tls;

pub use self::server::{Server, ServerOptions};
pub use self::tls::crypto_provider;

/// PostgreSQL counts binary dates and times from 2000-01-01.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_NANOS: i128 = EPOCH_DAYS as i128 * crate::types::calendar::NANOS_PER_DAY;
