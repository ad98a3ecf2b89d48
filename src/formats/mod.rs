//! Bytes to Arrow and back, a module per format.

mod bucketing;
mod codec;
mod file;
mod format;
mod lines;
mod output;
mod report;
mod serde;
pub mod text;

pub use self::bucketing::Bucketing;
pub use self::codec::Codec;
pub use self::file::{DataFile, OpenFile};
pub use self::format::{
    BATCH_ROWS, Batches, FileFormat, FileWriter, Format, Properties, ReadRequest, WriteRequest,
};
pub use self::lines::{Block, LineOptions, LineReader, LineWriter};
pub use self::output::Output;
pub use self::report::{Example, ReadReport};
pub use self::serde::Storage;
pub use self::text::TextFormat;
