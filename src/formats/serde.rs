//! How the catalog describes a format: by the Java classes that Hive would use.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Hive's description of the files of a table or partition.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Storage {
    pub serde: String,
    pub input_format: String,
    pub output_format: String,
    /// SERDEPROPERTIES. ROW FORMAT DELIMITED sets `field.delim`, `collection.delim`,
    /// `mapkey.delim`, `line.delim`, `escape.delim` and `serialization.null.format`.
    pub properties: BTreeMap<String, String>,
}

const LAZY_SIMPLE: &str = "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe";
const TEXT_INPUT: &str = "org.apache.hadoop.mapred.TextInputFormat";
const TEXT_OUTPUT: &str = "org.apache.hadoop.hive.ql.io.HiveIgnoreKeyTextOutputFormat";

impl Storage {
    /// What `STORED AS name` stands for.
    pub fn stored_as(name: &str) -> Option<Self> {
        Some(match name.to_lowercase().as_str() {
            "textfile" => Self::default(),
            "jsonfile" => {
                Self::new("org.apache.hadoop.hive.serde2.JsonSerDe", TEXT_INPUT, TEXT_OUTPUT)
            }
            "sequencefile" => Self::new(
                LAZY_SIMPLE,
                "org.apache.hadoop.mapred.SequenceFileInputFormat",
                "org.apache.hadoop.hive.ql.io.HiveSequenceFileOutputFormat",
            ),
            "rcfile" => Self::new(
                "org.apache.hadoop.hive.serde2.columnar.LazyBinaryColumnarSerDe",
                "org.apache.hadoop.hive.ql.io.RCFileInputFormat",
                "org.apache.hadoop.hive.ql.io.RCFileOutputFormat",
            ),
            "orc" | "orcfile" => Self::new(
                "org.apache.hadoop.hive.ql.io.orc.OrcSerde",
                "org.apache.hadoop.hive.ql.io.orc.OrcInputFormat",
                "org.apache.hadoop.hive.ql.io.orc.OrcOutputFormat",
            ),
            "parquet" | "parquetfile" => Self::new(
                "org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe",
                "org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat",
                "org.apache.hadoop.hive.ql.io.parquet.MapredParquetOutputFormat",
            ),
            "avro" | "avrofile" => Self::new(
                "org.apache.hadoop.hive.serde2.avro.AvroSerDe",
                "org.apache.hadoop.hive.ql.io.avro.AvroContainerInputFormat",
                "org.apache.hadoop.hive.ql.io.avro.AvroContainerOutputFormat",
            ),
            _ => return None,
        })
    }

    /// Text as TRANSFORM exchanges it with a program.
    pub fn tab_separated() -> Self {
        Self { properties: [("field.delim".to_owned(), "\t".to_owned())].into(), ..Self::default() }
    }

    /// What a SerDe sees: its own properties, overridden by the table's.
    pub fn properties_under(&self, table: &BTreeMap<String, String>) -> BTreeMap<String, String> {
        self.properties
            .iter()
            .chain(table)
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect()
    }

    fn new(serde: &str, input_format: &str, output_format: &str) -> Self {
        Self {
            serde: serde.to_owned(),
            input_format: input_format.to_owned(),
            output_format: output_format.to_owned(),
            properties: BTreeMap::new(),
        }
    }
}

/// Text with Hive's default delimiters.
impl Default for Storage {
    fn default() -> Self {
        Self::new(LAZY_SIMPLE, TEXT_INPUT, TEXT_OUTPUT)
    }
}
