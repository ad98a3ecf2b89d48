//! The streams of one column in one stripe, as arrays.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, Int8Array, ListArray, PrimitiveArray, StructArray, UInt32Array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::take;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type,
    Int16Type, Int32Type, Int64Type,
};
use chrono_tz::Tz;
use itertools::Itertools;
use orc_rust::proto::column_encoding::Kind as Encoding;
use orc_rust::proto::stream::Kind;
use orc_rust::proto::{ColumnEncoding, StripeFooter};

use super::TIMESTAMP_BASE;
use super::compression::{Compression, Stream};
use super::run_decode::{Bits, Runs, varints};
use super::schema::Node;
use crate::error::Result;
use crate::formats::OpenFile;
use crate::formats::cursor::length;
use crate::formats::damage::damaged;
use crate::formats::sieve::set_bits;
use crate::types::calendar::{NANOS_PER_SECOND, Zone};
use crate::types::{self, Type, ViewBuilder, decimal};

/// Where a stripe's streams lie, and how its columns are encoded.
pub struct Stripe<'a> {
    file: &'a OpenFile,
    compression: Compression,
    streams: HashMap<(usize, i32), Range<u64>>,
    encodings: Vec<ColumnEncoding>,
    zone: Zone,
}

/// Gives the next values of a column. The second argument marks those that are NULL, and the first
/// counts the others.
type Values = Box<dyn FnMut(usize, Option<NullBuffer>) -> Result<ArrayRef> + Send>;

pub struct Decoder {
    present: Option<Bits>,
    values: Values,
}

impl Decoder {
    pub fn next(&mut self, rows: usize) -> Result<ArrayRef> {
        let present = self.present.as_mut().map(|bits| bits.take(rows)).transpose()?;
        let nulls = present.map(NullBuffer::new).filter(|nulls| nulls.null_count() > 0);
        (self.values)(rows - nulls.as_ref().map_or(0, NullBuffer::null_count), nulls)
    }
}

/// Leaves a gap in `dense` for each NULL.
fn spread<T: Copy + Default>(dense: impl Iterator<Item = T>, nulls: Option<&NullBuffer>) -> Vec<T> {
    let Some(nulls) = nulls else { return dense.collect() };
    let mut values = vec![T::default(); nulls.len()];
    set_bits(nulls.inner())
        .into_iter()
        .zip(dense)
        .for_each(|(row, value)| values[row as usize] = value);
    values
}

fn primitives<T: ArrowPrimitiveType>(
    dense: impl Iterator<Item = T::Native>,
    nulls: Option<NullBuffer>,
) -> PrimitiveArray<T> {
    PrimitiveArray::new(spread(dense, nulls.as_ref()).into(), nulls)
}

/// Lays the values of `dense` out over the rows that are not NULL.
fn spread_array(dense: ArrayRef, nulls: Option<&NullBuffer>) -> Result<ArrayRef> {
    match nulls {
        None => Ok(dense),
        Some(_) => {
            Ok(take(&dense, &UInt32Array::new(spread(0.., nulls).into(), nulls.cloned()), None)?)
        }
    }
}

fn total(lengths: &[i64]) -> Result<usize> {
    let (bits, sum) =
        lengths.iter().fold((0, 0_i64), |(bits, sum), next| (bits | next, sum.wrapping_add(*next)));
    length(bits).and_then(|_| length(sum))
}

impl<'a> Stripe<'a> {
    /// `zone` serves if the writer did not name its own.
    pub fn new(
        file: &'a OpenFile,
        compression: Compression,
        mut offset: u64,
        footer: StripeFooter,
        zone: Tz,
    ) -> Result<Self> {
        let mut streams = HashMap::new();
        for stream in &footer.streams {
            let end = offset.saturating_add(stream.length());
            streams.insert(
                (stream.column() as usize, stream.kind.unwrap_or(0)),
                std::mem::replace(&mut offset, end)..end,
            );
        }
        let zone = match footer.writer_timezone() {
            "" => zone.into(),
            name => Zone::parse(name).ok_or_else(|| damaged("it names an unknown time zone"))?,
        };
        Ok(Self { file, compression, streams, encodings: footer.columns, zone })
    }

    /// Has a remote file fetch the values of these columns.
    pub fn expect<'n>(&self, columns: impl Iterator<Item = &'n Node>) {
        let mut nodes = columns.collect_vec();
        let mut ranges = Vec::new();
        while let Some(node) = nodes.pop() {
            nodes.extend(&node.children);
            let kinds =
                [Kind::Present, Kind::Data, Kind::Length, Kind::DictionaryData, Kind::Secondary];
            ranges
                .extend(kinds.iter().filter_map(|kind| self.streams.get(&(node.id, *kind as i32))));
        }
        self.file.expect(ranges.into_iter().cloned());
    }

    /// A stream that was left out is empty.
    fn stream(&self, node: &Node, kind: Kind) -> Stream {
        Stream::new(
            self.file,
            self.compression,
            self.streams.get(&(node.id, kind as i32)).cloned().unwrap_or_default(),
        )
    }

    fn encoding(&self, node: &Node) -> ColumnEncoding {
        self.encodings.get(node.id).cloned().unwrap_or_default()
    }

    fn integers(&self, node: &Node, kind: Kind, is_signed: bool) -> Runs<i64> {
        let is_version_2 =
            matches!(self.encoding(node).kind(), Encoding::DirectV2 | Encoding::DictionaryV2);
        Runs::integers(self.stream(node, kind), is_version_2, is_signed)
    }

    pub fn decoder(&self, node: &Node) -> Result<Decoder> {
        let has_nulls = self
            .streams
            .get(&(node.id, Kind::Present as i32))
            .is_some_and(|range| !range.is_empty());
        let values: Values = match node.ty {
            Type::Void | Type::System(_) | Type::Boolean => {
                let mut bits = Bits::new(self.stream(node, Kind::Data));
                Box::new(move |count, nulls| {
                    spread_array(Arc::new(BooleanArray::from(bits.take(count)?)), nulls.as_ref())
                })
            }
            Type::TinyInt => {
                let mut bytes = Runs::bytes(self.stream(node, Kind::Data));
                Box::new(move |count, nulls| {
                    Ok(Arc::new(primitives::<Int8Type>(
                        bytes.take(count)?.into_iter().map(u8::cast_signed),
                        nulls,
                    )))
                })
            }
            Type::SmallInt => self.whole_numbers::<Int16Type>(node, |value| value as i16),
            Type::Int | Type::IntervalYearMonth => {
                self.whole_numbers::<Int32Type>(node, |value| value as i32)
            }
            Type::Date => self.whole_numbers::<Date32Type>(node, |value| value as i32),
            Type::BigInt => self.whole_numbers::<Int64Type>(node, |value| value),
            Type::Float => self.floats::<Float32Type, 4>(node, f32::from_le_bytes),
            Type::Double => self.floats::<Float64Type, 8>(node, f64::from_le_bytes),
            Type::Decimal(..) | Type::IntervalDayTime => self.decimals(node),
            Type::String | Type::Varchar(_) | Type::Char(_) | Type::Binary => self.strings(node)?,
            Type::Timestamp => self.timestamps(node, self.zone),
            Type::TimestampLocalTz => self.timestamps(node, Zone::UTC),
            Type::Array(_) | Type::Map(..) | Type::Struct(_) | Type::Union(_) => {
                self.nested(node)?
            }
        };
        Ok(Decoder {
            present: has_nulls.then(|| Bits::new(self.stream(node, Kind::Present))),
            values,
        })
    }

    fn whole_numbers<T: ArrowPrimitiveType>(
        &self,
        node: &Node,
        narrow: impl Fn(i64) -> T::Native + Send + 'static,
    ) -> Values {
        let mut values = self.integers(node, Kind::Data, true);
        Box::new(move |count, nulls| {
            Ok(Arc::new(primitives::<T>(values.take(count)?.into_iter().map(&narrow), nulls)))
        })
    }

    fn floats<T: ArrowPrimitiveType, const N: usize>(
        &self,
        node: &Node,
        read: impl Fn([u8; N]) -> T::Native + Send + 'static,
    ) -> Values {
        let mut data = self.stream(node, Kind::Data);
        Box::new(move |count, nulls| {
            data.read(count * N, |bytes| {
                let values = bytes.take(count * N)?.as_chunks().0.iter().map(|bytes| read(*bytes));
                Ok(Arc::new(primitives::<T>(values, nulls)) as ArrayRef)
            })
        })
    }

    fn decimals(&self, node: &Node) -> Values {
        const MAX_BYTES: usize = 19;
        let (mut data, mut scales) =
            (self.stream(node, Kind::Data), self.integers(node, Kind::Secondary, true));
        let (storage, (_, wanted)) = (node.ty.storage(), super::schema::digits(&node.ty));
        Box::new(move |count, nulls| {
            let scales = scales.take(count)?;
            let mut values = data.read(count * MAX_BYTES, |bytes| varints(bytes, count))?;
            if scales.iter().fold(0, |all, scale| all | scale ^ i64::from(wanted)) != 0 {
                for (value, scale) in values.iter_mut().zip(scales) {
                    let scale =
                        u8::try_from(scale).ok().filter(|scale| *scale <= decimal::MAX_PRECISION);
                    let rescaled = scale.and_then(|scale| decimal::rescale(*value, scale, wanted));
                    *value = rescaled.ok_or_else(|| damaged("a decimal does not fit its type"))?;
                }
            }
            Ok(Arc::new(
                primitives::<Decimal128Type>(values.into_iter(), nulls)
                    .with_data_type(storage.clone()),
            ))
        })
    }

    fn timestamps(&self, node: &Node, zone: Zone) -> Values {
        let (mut seconds, mut nanos) =
            (self.integers(node, Kind::Data, true), self.integers(node, Kind::Secondary, false));
        let base = zone.to_instant(i128::from(TIMESTAMP_BASE) * NANOS_PER_SECOND);
        Box::new(move |count, nulls| {
            let times = seconds.take(count)?.into_iter().zip(nanos.take(count)?).map(
                |(seconds, packed)| {
                    // The low bits count trailing zeros that were dropped.
                    let zeros = (packed & 7) as u8;
                    let fraction =
                        i128::from(packed >> 3) * decimal::power(zeros + u8::from(zeros > 0));
                    let whole = base + i128::from(seconds) * NANOS_PER_SECOND;
                    // Java's writer rounds the seconds of a time before 1970 towards zero.
                    let excess = if whole < 0 && fraction > 999_999 { NANOS_PER_SECOND } else { 0 };
                    zone.to_local(whole - excess + fraction)
                },
            );
            Ok(Arc::new(primitives::<Decimal128Type>(times, nulls).with_data_type(types::NANOS)))
        })
    }

    fn strings(&self, node: &Node) -> Result<Values> {
        let encoding = self.encoding(node);
        let has_dictionary =
            matches!(encoding.kind(), Encoding::Dictionary | Encoding::DictionaryV2);
        let mut data =
            self.stream(node, if has_dictionary { Kind::DictionaryData } else { Kind::Data });
        let (mut lengths, ty) = (self.integers(node, Kind::Length, false), node.ty.clone());
        let mut direct = move |count, nulls: Option<NullBuffer>| -> Result<ArrayRef> {
            let lengths = lengths.take(count)?;
            let total = total(&lengths)?;
            let lengths = spread(lengths.into_iter(), nulls.as_ref());
            let builder = data.read(total, |bytes| {
                ViewBuilder::packed(bytes.take(total)?, &lengths, 0, nulls.as_ref())
            })?;
            if ty == Type::Binary {
                return Ok(Arc::new(builder.into_binary()?));
            }
            types::cast(&(Arc::new(builder.into_text()?) as ArrayRef), &Type::String, &ty, Tz::UTC)
        };
        if !has_dictionary {
            return Ok(Box::new(direct));
        }
        let dictionary = direct(encoding.dictionary_size() as usize, None)?;
        let (mut keys, size) = (self.integers(node, Kind::Data, false), dictionary.len() as u64);
        Ok(Box::new(move |count, nulls| {
            let keys = keys.take(count)?;
            if keys.iter().fold(false, |is_outside, key| is_outside | (key.cast_unsigned() >= size))
            {
                return Err(damaged("a key lies outside its dictionary"));
            }
            Ok(take(&dictionary, &primitives::<Int64Type>(keys.into_iter(), nulls), None)?)
        }))
    }

    /// A child has values only for the rows in which its parent has one for it.
    fn nested(&self, node: &Node) -> Result<Values> {
        let mut children: Vec<_> =
            node.children.iter().map(|child| self.decoder(child)).try_collect()?;
        Ok(match (&node.ty, node.ty.storage()) {
            (Type::Union(_), DataType::Struct(fields)) => {
                let mut tags = Runs::bytes(self.stream(node, Kind::Data));
                Box::new(move |count, nulls| {
                    let tags: Int8Array = primitives(
                        tags.take(count)?.into_iter().map(u8::cast_signed),
                        nulls.clone(),
                    );
                    let mut columns = vec![Arc::new(tags.clone()) as ArrayRef];
                    for (tag, child) in children.iter_mut().enumerate() {
                        let chosen: NullBuffer =
                            tags.iter().map(|chosen| chosen == Some(tag as i8)).collect();
                        columns.push(spread_array(
                            child.next(chosen.len() - chosen.null_count())?,
                            Some(&chosen),
                        )?);
                    }
                    Ok(Arc::new(StructArray::try_new(fields.clone(), columns, nulls)?))
                })
            }
            (_, DataType::Struct(fields)) => Box::new(move |count, nulls| {
                let columns = children.iter_mut().map(|child| child.next(count)).try_collect()?;
                spread_array(
                    Arc::new(StructArray::try_new_with_length(
                        fields.clone(),
                        columns,
                        None,
                        count,
                    )?),
                    nulls.as_ref(),
                )
            }),
            (ty, DataType::List(item)) => {
                let (mut lengths, is_map) =
                    (self.integers(node, Kind::Length, false), matches!(ty, Type::Map(..)));
                Box::new(move |count, nulls| {
                    let lengths = lengths.take(count)?;
                    let total = total(&lengths)?;
                    let mut columns: Vec<_> =
                        children.iter_mut().map(|child| child.next(total)).try_collect()?;
                    let values = match item.data_type() {
                        DataType::Struct(sides) if is_map => {
                            Arc::new(StructArray::try_new(sides.clone(), columns, None)?)
                        }
                        _ => columns.remove(0),
                    };
                    let offsets = OffsetBuffer::from_lengths(spread(
                        lengths.iter().map(|length| *length as usize),
                        nulls.as_ref(),
                    ));
                    Ok(Arc::new(ListArray::try_new(item.clone(), offsets, values, nulls)?))
                })
            }
            _ => return Err(damaged("its types are invalid")),
        })
    }
}
