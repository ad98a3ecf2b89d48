//! Bytes to Arrow and back, a module per format.

mod file;
mod serde;

pub use self::file::{DataFile, OpenFile};
pub use self::serde::Storage;
