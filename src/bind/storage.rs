//! ROW FORMAT and STORED AS, as the classes and properties that they stand for.

use crate::error;
use crate::error::Result;
use crate::formats::Storage;
use crate::sql::{FileFormat, RowFormat};

/// `default` is the storage where the statement names no file format.
pub fn storage(
    rows: Option<&RowFormat>,
    files: Option<&FileFormat>,
    default: Storage,
) -> Result<Storage> {
    let mut storage = match files {
        None => default,
        Some(FileFormat::Named(name)) => Storage::stored_as(&name.name).ok_or_else(|| {
            error!(FeatureNotSupported, "the file format {} is not supported", name.name)
                .at(name.span)
        })?,
        Some(FileFormat::Classes { input, output }) => Storage {
            input_format: input.clone(),
            output_format: output.clone(),
            ..Storage::default()
        },
    };
    if let Some(rows) = rows {
        storage.serde = rows.serde.clone().unwrap_or(storage.serde);
        storage.properties.extend(rows.properties.clone());
    }
    Ok(storage)
}
