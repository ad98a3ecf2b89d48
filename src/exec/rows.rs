//! Whole rows as bytes and back, for operators that hold rows and may spill them.
//!
//! Unlike a key, a packed row need not compare, so its values are copied as they are.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryViewArray, ByteView, MAX_INLINE_VIEW_LEN,
};
use arrow::array::{
    LargeBinaryArray, LargeBinaryBuilder, NullBufferBuilder, RecordBatch, make_array,
};
use arrow::buffer::{Buffer, MutableBuffer, NullBuffer};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, RowParser, Rows, SortField};

use super::batch_of;
use super::keys::{read_length, write_length};
use crate::error::Result;
use crate::types::{ViewBuilder, short};

/// A copy of `batch` that keeps none of its buffers alive, at any depth.
pub fn detached(batch: &RecordBatch) -> Result<RecordBatch> {
    let codec = RowCodec::new(batch.columns().iter().map(Array::data_type))?;
    let (packer, mut unpacker) = (codec.packer(batch.columns())?, codec.unpacker(0, 0));
    let mut packed = Vec::new();
    for row in 0..batch.num_rows() {
        packed.clear();
        packer.write(row, &mut packed);
        unpacker.push(&packed);
    }
    batch_of(batch.schema_ref(), unpacker.finish()?, batch.num_rows())
}

/// Packs and unpacks rows of given types.
#[derive(Debug)]
pub struct RowCodec(Vec<(DataType, Option<RowConverter>)>);

/// The rows of one batch, ready to be packed one by one.
pub struct Packer(Vec<(Source, Option<NullBuffer>)>);

enum Source {
    Fixed(Buffer, usize),
    View(BinaryViewArray),
    Line(LargeBinaryArray),
    Other(Rows),
}

/// Collects packed rows into arrays.
pub struct Unpacker<'a>(Vec<Target<'a>>);

enum Target<'a> {
    Fixed { data_type: &'a DataType, width: usize, values: MutableBuffer, nulls: NullBufferBuilder },
    View { is_text: bool, values: ViewBuilder },
    Line(LargeBinaryBuilder),
    Other(&'a RowConverter, RowParser, Rows),
}

impl RowCodec {
    pub fn new<'a>(types: impl IntoIterator<Item = &'a DataType>) -> Result<Self> {
        let column = |data_type: &DataType| {
            let is_simple = data_type.is_primitive()
                || matches!(
                    data_type,
                    DataType::Utf8View | DataType::BinaryView | DataType::LargeBinary
                );
            let converter =
                (!is_simple).then(|| RowConverter::new(vec![SortField::new(data_type.clone())]));
            Ok((data_type.clone(), converter.transpose()?))
        };
        types.into_iter().map(column).collect::<Result<_>>().map(Self)
    }

    pub fn packer(&self, arrays: &[ArrayRef]) -> Result<Packer> {
        let source =
            |(array, (data_type, converter)): (&ArrayRef, &(DataType, Option<RowConverter>))| {
                if let Some(converter) = converter {
                    return Ok((
                        Source::Other(converter.convert_columns(std::slice::from_ref(array))?),
                        None,
                    ));
                }
                let source = match (data_type, data_type.primitive_width()) {
                    (_, Some(width)) => {
                        let data = array.to_data();
                        Source::Fixed(data.buffers()[0].slice(data.offset() * width), width)
                    }
                    (DataType::Utf8View, _) => {
                        Source::View(array.as_string_view().clone().to_binary_view())
                    }
                    (DataType::BinaryView, _) => Source::View(array.as_binary_view().clone()),
                    _ => Source::Line(array.as_binary().clone()),
                };
                Ok((source, array.nulls().filter(|nulls| nulls.null_count() > 0).cloned()))
            };
        arrays.iter().zip(&self.0).map(source).collect::<Result<_>>().map(Packer)
    }

    /// `bytes` is a guess at the size of all packed rows.
    pub fn unpacker(&self, rows: usize, bytes: usize) -> Unpacker<'_> {
        let targets = self.0.iter().map(|(data_type, converter)| {
            match (converter, data_type.primitive_width()) {
                (Some(converter), _) => {
                    Target::Other(converter, converter.parser(), converter.empty_rows(rows, 0))
                }
                (_, Some(width)) => Target::Fixed {
                    data_type,
                    width,
                    values: MutableBuffer::new(rows * width),
                    nulls: NullBufferBuilder::new(rows),
                },
                _ if *data_type == DataType::LargeBinary => {
                    Target::Line(LargeBinaryBuilder::with_capacity(rows, bytes))
                }
                _ => Target::View {
                    is_text: *data_type == DataType::Utf8View,
                    values: ViewBuilder::new(rows),
                },
            }
        });
        Unpacker(targets.collect())
    }
}

impl Packer {
    /// Each value is its length plus one, or 0 for NULL, and then its bytes.
    #[inline]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        for (source, nulls) in &self.0 {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                out.push(0);
                continue;
            }
            let mut write = |source: &[u8], value: Range<usize>| {
                write_length(value.len() + 1, out);
                short::append(out, source, value);
            };
            match source {
                Source::Fixed(values, width) => write(values, row * width..(row + 1) * width),
                Source::View(values) => {
                    let view = ByteView::from(values.views()[row]);
                    let (source, start) = match view.length {
                        ..=MAX_INLINE_VIEW_LEN => (values.views().inner(), 16 * row + 4),
                        _ => (
                            &values.data_buffers()[view.buffer_index as usize],
                            view.offset as usize,
                        ),
                    };
                    write(source, start..start + view.length as usize);
                }
                Source::Line(values) => write(values.value(row), 0..values.value(row).len()),
                Source::Other(rows) => write(rows.row(row).data(), 0..rows.row(row).data().len()),
            }
        }
    }
}

impl Unpacker<'_> {
    #[inline]
    pub fn push(&mut self, packed: &[u8]) {
        let mut at = 0;
        for target in &mut self.0 {
            let value = read_length(packed, &mut at).checked_sub(1).map(|length| {
                at += length;
                &packed[at - length..at]
            });
            match target {
                Target::Fixed { width, values, nulls, .. } => {
                    nulls.append(value.is_some());
                    // With a known size, the copy is one move.
                    match value.unwrap_or(&[0; 32][..*width]) {
                        value @ [_, _, _, _] => values.extend_from_slice(value),
                        value @ [_, _, _, _, _, _, _, _] => values.extend_from_slice(value),
                        value => values.extend_from_slice(value),
                    }
                }
                Target::View { values, .. } => values.push_option(value),
                Target::Line(values) => values.append_option(value),
                Target::Other(_, parser, rows) => {
                    rows.push(parser.parse(value.unwrap_or_default()))
                }
            }
        }
    }

    #[expect(
        unsafe_code,
        reason = "checking every string again would be a third of the cost of unpacking"
    )]
    pub fn finish(self) -> Result<Vec<ArrayRef>> {
        let array = |target| -> Result<ArrayRef> {
            Ok(match target {
                Target::Fixed { data_type, values, mut nulls, .. } => {
                    let data = ArrayData::builder(data_type.clone())
                        .len(nulls.len())
                        .add_buffer(values.into());
                    make_array(data.nulls(nulls.finish()).build()?)
                }
                // SAFETY: these bytes were packed from a string array.
                Target::View { is_text: true, values } => {
                    Arc::new(unsafe { values.into_binary()?.to_string_view_unchecked() })
                }
                Target::View { values, .. } => Arc::new(values.into_binary()?),
                Target::Line(mut values) => Arc::new(values.finish()),
                Target::Other(converter, _, rows) => converter.convert_rows(&rows)?.remove(0),
            })
        };
        self.0.into_iter().map(array).collect()
    }
}
