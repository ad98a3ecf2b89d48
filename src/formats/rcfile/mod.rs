//! RCFile, which skep only reads: groups of rows, stored column by column.

mod lazy_binary;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};

use super::builder::Builder;
use super::cursor::{Cursor, length};
use super::damage::{check_signature, guarded};
use super::synced::{SyncedFile, read_codec, unpack};
use super::text::{Delimiters, decoder};
use super::{
    Batches, Codec, DataFile, FileFormat, FileWriter, OpenFile, Output, ReadRequest, WriteRequest,
};
use crate::error;
use crate::error::Result;
use crate::types::Type;

/// The second is that of files from before Hive 0.9.
const SIGNATURES: [&[u8]; 2] = [b"RCF\x01", b"SEQ\x06"];

/// How a cell is encoded.
#[derive(Clone, Debug)]
pub enum RcFile {
    /// LazyBinaryColumnarSerDe.
    Binary,
    /// ColumnarSerDe.
    Text(Arc<Delimiters>),
}

impl FileFormat for RcFile {
    fn name(&self) -> &'static str {
        "RCFile"
    }

    fn is_splittable(&self, _: &DataFile) -> bool {
        true
    }

    fn read(&self, file: OpenFile, request: ReadRequest) -> Result<Batches> {
        guarded(file, |file| {
            check_signature(&file, self.name(), &SIGNATURES)?;
            let (mut file, codec) = SyncedFile::open(file, &request.range, |bytes| {
                let is_old = bytes.take(4)? == SIGNATURES[1];
                if is_old {
                    let _classes = (bytes.text()?, bytes.text()?);
                }
                let flags = bytes.take(1 + usize::from(is_old))?;
                read_codec(bytes, flags[0] != 0)
            })?;
            let format = self.clone();
            Ok(move || {
                file.has_record()?
                    .then(|| format.read_group(&mut file, codec, &request))
                    .transpose()
            })
        })
    }

    fn writer(&self, _: Output, _: &WriteRequest) -> Result<Box<dyn FileWriter>> {
        Err(error!(FeatureNotSupported, "skep reads RCFile but cannot write it")
            .hint("Store the table as ORC."))
    }

    fn check(&self, file: &DataFile) -> Result<()> {
        check_signature(&file.open()?, self.name(), &SIGNATURES)
    }
}

impl RcFile {
    fn read_group(
        &self,
        file: &mut SyncedFile,
        codec: Option<Codec>,
        request: &ReadRequest,
    ) -> Result<RecordBatch> {
        let (_record_size, _key_size, packed_key_size) =
            (file.length()?, file.length()?, file.length()?);
        let (mut key, mut values) = (Vec::new(), Vec::new());
        unpack(codec, file.take(packed_key_size)?, &mut key)?;
        let mut key = Cursor(&key);
        let rows = length(key.vlong()?)?;
        let mut arrays = vec![None; request.projection.len()];
        for column in 0.. {
            if key.0.is_empty() {
                break;
            }
            let (packed_size, _size, lengths) = (length(key.vlong()?)?, key.vlong()?, key.text()?);
            let packed = file.take(packed_size)?;
            if let Some(place) = request.projection.iter().position(|wanted| *wanted == column) {
                unpack(codec, packed, &mut values)?;
                let cells = cells(Cursor(lengths), Cursor(&values)).take(rows);
                arrays[place] = Some(self.decode(cells, &request.columns[column].ty, request)?);
            }
        }
        let or_null = |(array, column): (Option<ArrayRef>, &usize)| {
            array.unwrap_or_else(|| {
                arrow::array::new_null_array(&request.columns[*column].ty.storage(), rows)
            })
        };
        request.batch(arrays.into_iter().zip(&request.projection).map(or_null).collect(), rows)
    }

    fn decode<'a>(
        &self,
        cells: impl Iterator<Item = Result<&'a [u8]>>,
        ty: &Type,
        request: &ReadRequest,
    ) -> Result<ArrayRef> {
        let Self::Text(delimiters) = self else {
            let mut builder = Builder::new(ty);
            for cell in cells {
                lazy_binary::append_cell(cell?, ty, &mut builder)?;
            }
            return builder.finish();
        };
        let mut decoder = decoder(ty, delimiters, 1, request.zone)?;
        for cell in cells {
            decoder.push(Some(cell?).filter(|text| *text != delimiters.null));
        }
        decoder.finish()
    }
}

/// Cuts a column into its cells. A negative length says how often the one before it repeats.
fn cells<'a>(
    mut lengths: Cursor<'a>,
    mut values: Cursor<'a>,
) -> impl Iterator<Item = Result<&'a [u8]>> {
    let (mut size, mut repeats) = (0, 0);
    std::iter::repeat_with(move || {
        while repeats == 0 {
            match lengths.vlong()? {
                new @ 0.. => (size, repeats) = (length(new)?, 1),
                run => repeats = !run,
            }
        }
        repeats -= 1;
        values.take(size)
    })
}
