//! Files on this machine, on HDFS and on S3.
//!
//! Everything here blocks. A remote store takes its addresses and credentials from the process's
//! environment, so any process can open a [`Location`] with no catalog at hand.

mod allowance;
mod aws;
pub mod bins;
mod download;
mod files;
mod hadoop;
mod hdfs;
mod location;
mod s3;
mod sequential;
mod store;
mod upload;

pub use self::allowance::limit_read_ahead;
pub use self::download::{Access, Download};
pub use self::files::{Entry, local_identity};
pub use self::hadoop::site_name_node;
pub use self::location::{Location, spells_credentials};
pub use self::sequential::Sequential;
pub use self::store::{Backoff, TIMEOUT, TRAFFIC, in_parallel};
pub use self::upload::Upload;
