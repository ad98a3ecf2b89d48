//! ROW FORMAT and STORED AS, which tables, directories and TRANSFORM share.

use super::Parser;
use super::ast::{FileFormat, RowFormat};
use crate::error::Result;

const DELIMITED_OPTIONS: &[(&str, &str)] = &[
    ("FIELDS TERMINATED BY", "field.delim"),
    ("ESCAPED BY", "escape.delim"),
    ("COLLECTION ITEMS TERMINATED BY", "collection.delim"),
    ("MAP KEYS TERMINATED BY", "mapkey.delim"),
    ("LINES TERMINATED BY", "line.delim"),
    ("NULL DEFINED AS", "serialization.null.format"),
];

impl Parser<'_> {
    pub fn row_format(&mut self) -> Result<Option<RowFormat>> {
        self.after("ROW FORMAT", |parser| {
            let mut format =
                RowFormat { serde: parser.after("SERDE", Self::string)?, ..RowFormat::default() };
            if format.serde.is_some() {
                format.properties =
                    parser.after("WITH SERDEPROPERTIES", Self::properties)?.unwrap_or_default();
                return Ok(format);
            }
            parser.expect("DELIMITED")?;
            while let Some(property) = parser.choose(DELIMITED_OPTIONS) {
                format.properties.insert(property.to_owned(), parser.string()?);
            }
            Ok(format)
        })
    }

    pub fn file_format(&mut self) -> Result<Option<FileFormat>> {
        self.after("STORED AS", |parser| {
            let Some(input) = parser.after("INPUTFORMAT", Self::string)? else {
                return parser.identifier().map(FileFormat::Named);
            };
            parser.expect("OUTPUTFORMAT")?;
            Ok(FileFormat::Classes { input, output: parser.string()? })
        })
    }
}
