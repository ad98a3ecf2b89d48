//! Parquet. The `parquet` crate handles footers, page headers, nested columns and rare encodings.
//! The values of the common columns are decoded and encoded here, for speed.
//!
//! The crate cannot write INT96, and reads it only within the years 1677 to 2262. An INT96 is
//! encoded exactly like a fixed array of 12 bytes, so the crate is told that it is one.

mod decode;
mod dictionary;
mod encode;
mod export;
mod footer;
mod hybrid;
mod import;
mod pages;
mod read;
mod write;

use parquet::errors::ParquetError;

use self::footer::Footers;
use super::damage::{check_signature, footer_rows, guarded};
use super::{
    Batches, DataFile, FileFormat, FileWriter, OpenFile, Output, Properties, ReadRequest,
    WriteRequest,
};
use crate::error::{Error, Result};
use crate::types::Type;

const SIGNATURE: &[u8] = b"PAR1";
const INT96_BYTES: i32 = 12;
/// The Julian day number of 1970-01-01, by which an INT96 counts.
const UNIX_EPOCH_DAY: i64 = 2_440_588;

#[derive(Debug)]
pub struct Parquet {
    properties: Properties,
    footers: Footers,
}

impl Parquet {
    pub fn new(properties: Properties) -> Self {
        Self { properties, footers: Footers::default() }
    }
}

impl FileFormat for Parquet {
    fn name(&self) -> &'static str {
        "Parquet"
    }

    fn is_splittable(&self, _: &DataFile) -> bool {
        true
    }

    fn is_self_describing(&self) -> bool {
        true
    }

    fn applies_conditions(&self) -> bool {
        true
    }

    fn read(&self, file: OpenFile, request: ReadRequest) -> Result<Batches> {
        guarded(file, |file| {
            let footer = self.footers.of(&file)?;
            let mut reader = read::Reader::new(file, footer, request, &self.properties)?;
            Ok(move || reader.next_batch())
        })
    }

    fn count_rows(&self, file: &DataFile) -> Option<u64> {
        footer_rows(file, |file| {
            Ok(self.footers.of(file)?.metadata().file_metadata().num_rows().max(0).cast_unsigned())
        })
    }

    fn writer(&self, output: Output, request: &WriteRequest) -> Result<Box<dyn FileWriter>> {
        Ok(Box::new(write::Writer::new(output, request, &self.properties)?))
    }

    fn stored_type(&self, ty: &Type) -> Result<Type> {
        Ok(ty.clone())
    }

    fn check(&self, file: &DataFile) -> Result<()> {
        check_signature(&file.open()?, self.name(), &[SIGNATURE])
    }
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        arrow::error::ArrowError::ExternalError(Box::new(error)).into()
    }
}
