//! Bytes to Arrow and back, a module per format.

mod bucketing;
mod file;
mod serde;

pub use self::bucketing::Bucketing;
pub use self::file::{DataFile, OpenFile};
pub use self::serde::Storage;
