//! What every format offers: reading a range of a file, and writing a file.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::{Deref, Range};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use chrono_tz::Tz;
use datafusion::physical_expr::PhysicalExpr;
use serde::{Deserialize, Serialize};

use super::avro::Avro;
use super::orc::Orc;
use super::parquet::Parquet;
use super::rcfile::RcFile;
use super::records::Records;
use super::text::Delimiters;
use super::{Codec, Condition, DataFile, OpenFile, Output, ReadReport, Storage, TextFormat};
use crate::error::Result;
use crate::settings::Settings;
use crate::types::{Column, Type, storage_schema};
use crate::{bail, error};

/// How many rows a reader aims to put in a batch.
pub const BATCH_ROWS: usize = 8192;

pub type Properties = BTreeMap<String, String>;
pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// Which part of a file to read.
#[derive(Clone, Debug)]
pub struct ReadRequest {
    /// All data columns, as the catalog declares them.
    pub columns: Arc<[Column]>,
    /// The columns to return, each in its type's storage. It may be empty: then only rows count.
    pub projection: Vec<usize>,
    /// Read the lines, row groups or blocks that start in this range of bytes.
    pub range: Range<u64>,
    /// A condition on `columns`. A reader may leave out rows that fail it, so long as it leaves
    /// out the same ones whatever the projection.
    pub filter: Option<Arc<dyn PhysicalExpr>>,
    /// Tests that rows must pass. There are none unless the format `applies_conditions`.
    pub conditions: Vec<Condition>,
    /// Likewise, the places of the only rows that are wanted, in ascending order. In text a place
    /// is a line's offset. Elsewhere it counts the rows of the range that pass the tests.
    pub only: Option<Arc<[u64]>>,
    pub zone: Tz,
    pub settings: Arc<Settings>,
    pub report: Arc<ReadReport>,
}

impl ReadRequest {
    /// Whether an option is on, as the table's property or else as the session's setting.
    pub fn is_set(&self, properties: &Properties, name: &str) -> bool {
        is_set(properties, name)
            || (!properties.contains_key(name) && self.settings.flag(name, false))
    }

    /// A batch of the projected columns.
    pub fn batch(&self, arrays: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(
            storage_schema(&self.projected_columns()),
            arrays,
            &options,
        )?)
    }

    pub fn empty_batch(&self) -> RecordBatch {
        RecordBatch::new_empty(storage_schema(&self.projected_columns()))
    }

    pub fn projected_columns(&self) -> Vec<Column> {
        self.projection.iter().map(|&index| self.columns[index].clone()).collect()
    }
}

/// What a file that is being written will hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriteRequest {
    pub columns: Arc<[Column]>,
    /// What `hive.exec.compress.output` asks for. Formats with settings of their own ignore it.
    pub codec: Option<Codec>,
    pub settings: Arc<Settings>,
}

impl WriteRequest {
    /// A format's option: the table's property, or else the session's setting of that name.
    pub fn option<'a>(&'a self, properties: &'a Properties, name: &str) -> Option<&'a str> {
        properties.get(name).map(String::as_str).or_else(|| self.settings.get(name))
    }

    /// An option that counts bytes.
    pub fn size_option(&self, properties: &Properties, name: &str) -> Result<Option<usize>> {
        let parse = |text: &str| {
            text.parse().map_err(|_| {
                error!(InvalidParameterValue, "{name} must be a number of bytes, not \"{text}\"")
            })
        };
        self.option(properties, name).map(parse).transpose()
    }
}

/// Whether a property is `true`.
pub(super) fn is_set(properties: &Properties, name: &str) -> bool {
    properties.get(name).is_some_and(|text| text.eq_ignore_ascii_case("true"))
}

pub trait FileFormat: Debug + Send + Sync {
    /// The name that EXPLAIN shows.
    fn name(&self) -> &'static str;

    /// Whether ranges of the file can be read apart, and so at little cost a second time.
    fn is_splittable(&self, file: &DataFile) -> bool;

    /// Whether files carry their own schema, so that they are read with the table's columns and
    /// not with those that their partition had when it was made.
    fn is_self_describing(&self) -> bool {
        false
    }

    /// Whether `read` leaves out every row that the request's `conditions` and `only` exclude.
    fn applies_conditions(&self) -> bool {
        false
    }

    fn read(&self, file: OpenFile, request: ReadRequest) -> Result<Batches>;

    /// The number of rows in the file, where its footer tells.
    fn count_rows(&self, _file: &DataFile) -> Option<u64> {
        None
    }

    fn writer(&self, output: Output, request: &WriteRequest) -> Result<Box<dyn FileWriter>>;

    /// What follows `000000_0` in the name of a written file.
    fn extension(&self, _request: &WriteRequest) -> &'static str {
        ""
    }

    /// Refuses a file of another format, before LOAD DATA takes it.
    fn check(&self, file: &DataFile) -> Result<()>;

    /// The columns, where the properties and not the statement declare them.
    fn declared_columns(&self) -> Result<Option<Vec<Column>>> {
        Ok(None)
    }

    /// The type that a column gets when it is declared with `ty`.
    fn stored_type(&self, ty: &Type) -> Result<Type> {
        Ok(ty.in_lower_case())
    }

    /// Delimited text can pass lines from file to file without parsing them.
    fn as_text(&self) -> Option<&TextFormat> {
        None
    }
}

pub trait FileWriter: Send {
    fn write(&mut self, batch: &RecordBatch) -> Result<()>;

    /// Bytes held in memory that [`FileWriter::flush`] would free.
    fn buffered(&self) -> usize {
        0
    }

    /// Ends the current row group or stripe early, because memory is short.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// Writes what is left, and hands the file back to be synced.
    fn finish(self: Box<Self>) -> Result<Output>;
}

/// A format with its options.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "Declaration", try_from = "Declaration")]
pub struct Format(Arc<dyn FileFormat>, Declaration);

/// The storage and table properties that a format was made from, and a worker makes it from again.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Declaration(Arc<(Storage, Properties)>);

impl From<Format> for Declaration {
    fn from(format: Format) -> Self {
        format.1
    }
}

impl TryFrom<Declaration> for Format {
    type Error = crate::error::Error;

    fn try_from(Declaration(declared): Declaration) -> Result<Self> {
        Self::of(&declared.0, &declared.1)
    }
}

impl Format {
    pub fn of(storage: &Storage, table_properties: &Properties) -> Result<Self> {
        let properties = storage.properties_under(table_properties);
        let class = |name: &str| name.rsplit('.').next().unwrap_or_default().to_owned();
        let format: Arc<dyn FileFormat> =
            match (class(&storage.serde).as_str(), class(&storage.input_format).as_str()) {
                ("LazySimpleSerDe" | "MetadataTypedColumnsetSerDe", "TextInputFormat") => {
                    Arc::new(TextFormat::new(&properties)?)
                }
                ("OrcSerde", _) | (_, "OrcInputFormat") => Arc::new(Orc(properties)),
                ("ParquetHiveSerDe", _) => Arc::new(Parquet::new(properties)),
                ("AvroSerDe", _) => Arc::new(Avro::new(properties)?),
                ("LazyBinaryColumnarSerDe", "RCFileInputFormat") => Arc::new(RcFile::Binary),
                ("ColumnarSerDe", "RCFileInputFormat") => {
                    Arc::new(RcFile::Text(Arc::new(Delimiters::new(&properties)?)))
                }
                (serde, input) if let Some(format) = Records::new(serde, input, &properties)? => {
                    Arc::new(format)
                }
                _ => bail!(
                    FeatureNotSupported,
                    "skep cannot read or write SerDe {} with input format {}",
                    storage.serde,
                    storage.input_format
                ),
            };
        Ok(Self(format, Declaration(Arc::new((storage.clone(), table_properties.clone())))))
    }
}

impl Deref for Format {
    type Target = dyn FileFormat;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}
