//! Bytes to Arrow and back, a module per format.

mod avro;
mod bucketing;
mod builder;
mod codec;

mod cursor;
mod damage;
mod evolve;
mod file;
mod format;
mod lines;
mod orc;
mod output;
mod parquet;
mod prune;
mod rcfile;
mod records;
mod report;
mod sequence;
mod serde;
mod sieve;
mod snappy;
mod synced;
pub mod text;

pub use self::avro::AVRO_SCHEMA;
pub use self::bucketing::Bucketing;
pub use self::codec::Codec;
pub use self::file::{DataFile, OpenFile};
use self::format::is_set;
pub use self::format::{
    BATCH_ROWS, Batches, FileFormat, FileWriter, Format, Properties, ReadRequest, WriteRequest,
};
pub use self::lines::{Block, LineOptions, LineReader, LineWriter};
pub use self::output::Output;
pub use self::prune::Bounds;
pub use self::report::{Example, ReadReport, Unparsed};
pub use self::serde::Storage;
pub use self::sieve::{Condition, RowTest, Sieve, true_rows};
pub use self::text::TextFormat;
