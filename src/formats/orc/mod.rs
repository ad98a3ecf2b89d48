//! ORC. The `orc-rust` crate supplies the metadata messages. Its column readers and writers lack
//! several of Hive's types and timestamps outside the years 1677 to 2262, so those are here.

mod compression;
mod decode;
mod encode;
mod read;
mod run_decode;
mod run_encode;
mod schema;
mod statistics;
mod write;

use super::damage::{check_signature, footer_rows, guarded};
use super::{
    Batches, DataFile, FileFormat, FileWriter, OpenFile, Output, Properties, ReadRequest,
    WriteRequest,
};
use crate::error::Result;
use crate::types::Type;

const MAGIC: &str = "ORC";
/// Timestamps count seconds from 2015-01-01 00:00:00 in the writer's zone.
const TIMESTAMP_BASE: i64 = 1_420_070_400;

#[derive(Debug)]
pub struct Orc(pub Properties);

impl FileFormat for Orc {
    fn name(&self) -> &'static str {
        MAGIC
    }

    fn is_splittable(&self, _: &DataFile) -> bool {
        true
    }

    fn is_self_describing(&self) -> bool {
        true
    }

    fn read(&self, file: OpenFile, request: ReadRequest) -> Result<Batches> {
        guarded(file, |file| {
            check_signature(&file, MAGIC, &[MAGIC.as_bytes()])?;
            let mut reader = read::Reader::new(file, request, &self.0)?;
            Ok(move || reader.next_batch())
        })
    }

    fn count_rows(&self, file: &DataFile) -> Option<u64> {
        footer_rows(file, |file| Ok(read::Tail::read(file)?.footer.number_of_rows()))
    }

    fn writer(&self, output: Output, request: &WriteRequest) -> Result<Box<dyn FileWriter>> {
        Ok(Box::new(write::Writer::new(output, request, &self.0)?))
    }

    fn stored_type(&self, ty: &Type) -> Result<Type> {
        Ok(ty.clone())
    }

    fn check(&self, file: &DataFile) -> Result<()> {
        check_signature(&file.open()?, MAGIC, &[MAGIC.as_bytes()])
    }
}
