//! JsonSerDe: a JSON object for each row, whose keys name the columns in any case.
//!
//! Every scalar is gathered as text, and a whole column of them is then cast to its type.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StructArray};
use chrono_tz::Tz;

use super::{Faults, RowReader, Serde};
use crate::error;
use crate::error::{Error, Result};
use crate::formats::builder::Builder;
use crate::formats::{Properties, ReadRequest, WriteRequest, is_set};
use crate::types::json::{Scanner, unescape};
use crate::types::{Column, Printer, Type, cast, parse, raw_bytes};

#[derive(Debug)]
pub struct Json {
    skips_malformed: bool,
}

impl Json {
    pub fn new(properties: &Properties) -> Self {
        Self { skips_malformed: is_set(properties, "ignore.malformed.json") }
    }
}

/// The same shape, with STRING for each scalar.
fn as_text(ty: &Type) -> Type {
    ty.rewrite(&|ty| if ty.is_nested() { ty } else { Type::String })
}

/// One JSON value as an array of one `ty`.
pub fn value(json: &str, ty: &Type) -> Result<ArrayRef> {
    let mut builder = Builder::new(&as_text(ty));
    append(json.as_bytes(), ty, &mut builder)?;
    cast(&builder.finish()?, builder.ty(), ty, Tz::UTC)
}

fn malformed() -> Error {
    error!(InvalidTextRepresentation, "it is not a JSON object")
        .hint("JsonSerDe needs one object on each line. Set ignore.malformed.json to read others as NULL.")
}

fn append_string(json: &[u8], builder: &mut Builder) -> Result<()> {
    if json.contains(&b'\\') {
        let mut text = Vec::new();
        unescape(json, &mut text).ok_or_else(malformed)?;
        builder.bytes(&text);
    } else {
        builder.bytes(&json[1..json.len() - 1]);
    }
    Ok(())
}

/// Visits the keys and values of an object until `visit` fails.
fn members<'a>(
    json: &'a [u8],
    mut visit: impl FnMut(&'a [u8], &'a [u8]) -> Result<()>,
) -> Result<()> {
    let mut outcome = Ok(());
    let mut scanner = Scanner::new(json);
    scanner
        .members(|key, value| {
            outcome = std::mem::replace(&mut outcome, Ok(())).and_then(|()| visit(key, value))
        })
        .ok_or_else(malformed)?;
    if scanner.is_done() { outcome } else { Err(malformed()) }
}

/// The field that a quoted key names. Keys mostly come in order, so the search starts at `guess`.
fn find_field(fields: &[Column], key: &[u8], guess: usize) -> Option<usize> {
    let mut plain = Vec::new();
    let name = if key.contains(&b'\\') {
        unescape(key, &mut plain).map(|()| &plain[..])?
    } else {
        &key[1..key.len() - 1]
    };
    (guess..fields.len())
        .chain(0..guess)
        .find(|at| fields[*at].name.as_bytes().eq_ignore_ascii_case(name))
}

fn append(json: &[u8], ty: &Type, builder: &mut Builder) -> Result<()> {
    match (ty, json.first()) {
        (_, None | Some(b'n')) => builder.null(),
        (Type::Array(element), Some(b'[')) => builder.list(|elements| {
            let mut values = Vec::new();
            Scanner::new(json).elements(|value| values.push(value)).ok_or_else(malformed)?;
            values.iter().try_for_each(|value| append(value, element, elements))
        })?,
        (Type::Map(_, ty), Some(b'{')) => builder.list(|entries| {
            members(json, |key, value| {
                entries.record(|sides| {
                    append_string(key, &mut sides[0])
                        .and_then(|()| append(value, ty, &mut sides[1]))
                })
            })
        })?,
        (Type::Struct(fields), Some(b'{')) => {
            let (before, mut next) = (builder.len(), 0);
            builder.record(|children| {
                members(json, |key, value| {
                    match find_field(fields, key, next).filter(|at| children[*at].len() == before) {
                        Some(at) => {
                            next = at + 1;
                            append(value, &fields[at].ty, &mut children[at])
                        }
                        None => Ok(()),
                    }
                })
            })?;
        }
        (Type::Union(types), Some(b'{')) => {
            let mut chosen = None;
            members(json, |key, value| {
                let tag = parse::integer(&key[1..key.len() - 1])
                    .and_then(|tag| usize::try_from(tag).ok());
                chosen = tag.filter(|tag| *tag < types.len()).map(|tag| (tag, value));
                Ok(())
            })?;
            let (tag, value) = chosen.ok_or_else(|| mismatch(json, ty))?;
            builder.member(tag, |member| append(value, &types[tag], member))?;
        }
        _ if ty.is_nested() => return Err(mismatch(json, ty)),
        (_, Some(b'"')) => append_string(json, builder)?,
        _ => builder.bytes(json),
    }
    Ok(())
}

fn mismatch(json: &[u8], ty: &Type) -> Error {
    error!(
        DatatypeMismatch,
        "the JSON value {:.60} is not of the type {ty}",
        String::from_utf8_lossy(json)
    )
}

struct JsonReader {
    /// A struct of the projected columns.
    ty: Type,
    builder: Builder,
    zone: Tz,
    skips_malformed: bool,
    faults: Faults,
}

impl RowReader for JsonReader {
    fn push(&mut self, row: &[u8]) -> Result<()> {
        let row = row.trim_ascii();
        let is_object =
            row.starts_with(b"{") && (!self.skips_malformed || members(row, |_, _| Ok(())).is_ok());
        if is_object {
            return append(row, &self.ty, &mut self.builder);
        }
        if !row.is_empty() && !self.skips_malformed {
            return Err(malformed());
        }
        self.faults.rows += 1;
        self.faults.note(self.builder.len(), || {
            if row.is_empty() { "the line is blank" } else { "it is not a JSON object" }.to_owned()
        });
        self.builder.null();
        Ok(())
    }

    fn finish(&mut self) -> Result<(Vec<ArrayRef>, Faults)> {
        let texts = self.builder.finish()?;
        let arrays =
            cast(&texts, self.builder.ty(), &self.ty, self.zone)?.as_struct().columns().to_vec();
        let Type::Struct(columns) = &self.ty else { return Ok(Default::default()) };
        for ((texts, array), column) in texts.as_struct().columns().iter().zip(&arrays).zip(columns)
        {
            if let Some(texts) =
                texts.as_string_view_opt().filter(|texts| texts.null_count() < array.null_count())
            {
                let lost =
                    (0..texts.len()).filter(|row| array.is_null(*row) && texts.is_valid(*row));
                lost.for_each(|row| self.faults.field(row, column, texts.value(row).as_bytes()));
            }
        }
        Ok((arrays, std::mem::take(&mut self.faults)))
    }
}

impl Serde for Json {
    fn name(&self) -> &'static str {
        "JSON"
    }

    fn reader(&self, request: &ReadRequest) -> Result<Box<dyn RowReader>> {
        let ty = Type::Struct(request.projected_columns());
        let (builder, skips_malformed) = (Builder::new(&as_text(&ty)), self.skips_malformed);
        Ok(Box::new(JsonReader {
            ty,
            builder,
            zone: request.zone,
            skips_malformed,
            faults: Faults::default(),
        }))
    }

    fn write(
        &self,
        request: &WriteRequest,
        batch: &RecordBatch,
        _: bool,
        write: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let rows: ArrayRef = Arc::new(StructArray::from(batch.clone()));
        let printer = Printer::new(
            &rows,
            &Type::Struct(request.columns.to_vec()),
            request.settings.time_zone(),
        );
        let mut line = Vec::new();
        (0..rows.len()).try_for_each(|row| {
            line.clear();
            printer.write_json(row, &mut line);
            write(&raw_bytes::encode(&raw_bytes::decode(&line)))
        })
    }
}
