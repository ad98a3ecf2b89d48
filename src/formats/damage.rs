//! Turns whatever goes wrong inside a binary file into an error that names the file.

use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::RecordBatch;

use super::{Batches, DataFile, OpenFile};
use crate::error::{Code, Error, Result};
use crate::storage::Location;
use crate::{bail, error};

/// The error for bytes that break a format's rules. [`guard`] adds the file's name.
#[cold]
pub fn damaged(what: &str) -> Error {
    Error::new(Code::DataCorrupted, what)
}

/// Runs `read`. The libraries behind some formats panic on damage, so that is caught too.
pub fn guard<T>(path: &Location, read: impl FnOnce() -> Result<T>) -> Result<T> {
    let result = catch_unwind(AssertUnwindSafe(read));
    let path = path.to_string();
    result.unwrap_or_else(|_| Err(damaged("its contents cannot be decoded"))).map_err(|error| {
        match error.code() {
            _ if error.message().contains(&path) => error,
            Code::DataCorrupted | Code::Internal | Code::IoError => {
                error!(DataCorrupted, "{path} is damaged: {}", error.message())
            }
            _ => error.within(path),
        }
    })
}

/// The batches of the reader that `open` makes, under [`guard`]. An empty file has no rows,
/// whatever its format.
pub fn guarded<R>(file: OpenFile, open: impl FnOnce(OpenFile) -> Result<R>) -> Result<Batches>
where
    R: FnMut() -> Result<Option<RecordBatch>> + Send + 'static,
{
    let path = file.path().to_owned();
    let mut reader = (file.size() > 0).then(|| guard(&path, || open(file))).transpose()?;
    Ok(Box::new(std::iter::from_fn(move || {
        let batch = guard(&path, reader.as_mut()?).transpose();
        reader.take_if(|_| !matches!(batch, Some(Ok(_))));
        batch
    })))
}

/// Requires a file that is empty or starts with one of a format's `signatures`.
pub fn check_signature(file: &OpenFile, format: &str, signatures: &[&[u8]]) -> Result<()> {
    let mut head = vec![0; file.size().min(8) as usize];
    file.read_exact_at(&mut head, 0)?;
    if !head.is_empty() && !signatures.iter().any(|signature| head.starts_with(signature)) {
        bail!(WrongObjectType, "the table is stored as {format}, and {} is not", file.path());
    }
    Ok(())
}

/// The number that `count` reads from a file's footer, if all goes well.
pub fn footer_rows(file: &DataFile, count: impl FnOnce(&OpenFile) -> Result<u64>) -> Option<u64> {
    if file.size == 0 { Some(0) } else { guard(&file.path, || count(&file.open()?)).ok() }
}
