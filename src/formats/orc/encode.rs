//! The arrays of one column, as the streams of a stripe.

use std::hash::BuildHasher;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray, BooleanBufferBuilder};
use arrow::compute::{self, cast, filter};
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, Int8Type, Int64Type};
use hashbrown::HashTable;
use orc_rust::proto::ColumnEncoding;
use orc_rust::proto::column_encoding::Kind as Encoding;
use orc_rust::proto::stream::Kind;

use super::schema::{Node, digits};
use super::statistics::{Bound, Summary};
use super::{TIMESTAMP_BASE, run_encode};
use crate::error::Result;
use crate::formats::cursor::write_varint;
use crate::types::calendar::split_seconds;
use crate::types::nested::used_entries;
use crate::types::{Type, print, raw_bytes};

/// A dictionary is given up once this many values have shown that too few of them repeat.
const DICTIONARY_TRIAL: usize = 8000;
const MOST_DISTINCT_PERCENT: usize = 80;

/// Collects one column until its stripe ends.
pub struct Encoder {
    ty: Type,
    children: Vec<Encoder>,
    present: BooleanBufferBuilder,
    booleans: BooleanBufferBuilder,
    data: Vec<u8>,
    /// Lengths, scales or nanoseconds.
    secondary: Vec<u8>,
    /// Timestamps wait here, because the whole stripe decides the zone that they are written in.
    seconds: Vec<(i64, u32)>,
    dictionary: Option<Dictionary>,
    summary: Summary,
}

/// A column of a finished stripe.
pub struct Encoded {
    pub encoding: ColumnEncoding,
    pub streams: Vec<(Kind, Vec<u8>)>,
    pub summary: Summary,
    pub ty: Type,
}

#[derive(Default)]
struct Dictionary {
    bytes: Vec<u8>,
    /// Where each entry ends in `bytes`.
    ends: Vec<usize>,
    /// Each entry's hash and number.
    table: HashTable<(u32, u32)>,
    hasher: foldhash::fast::RandomState,
    keys: Vec<u32>,
}

impl Dictionary {
    fn entry(&self, key: u32) -> &[u8] {
        let key = key as usize;
        &self.bytes[key.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[key]]
    }

    fn push(&mut self, value: &[u8]) {
        let spread = |hash: u32| u64::from(hash).wrapping_mul(0x1_0000_0001);
        let hash = self.hasher.hash_one(value) as u32;
        let known = self
            .table
            .find(spread(hash), |entry| entry.0 == hash && self.entry(entry.1) == value)
            .map(|entry| entry.1);
        let key = known.unwrap_or(self.ends.len() as u32);
        if known.is_none() {
            self.bytes.extend_from_slice(value);
            self.ends.push(self.bytes.len());
            self.table.insert_unique(spread(hash), (hash, key), |entry| spread(entry.0));
        }
        self.keys.push(key);
    }

    fn is_wasteful(&self) -> bool {
        self.ends.len() * 100 > self.keys.len() * MOST_DISTINCT_PERCENT
    }
}

fn range<T: Copy + Ord + Into<i128>>(values: &[T]) -> Option<(Bound, Bound)> {
    let bound = |value: Option<T>| Some(Bound::Integer(value?.into()));
    bound(values.iter().copied().min()).zip(bound(values.iter().copied().max()))
}

impl Encoder {
    pub fn new(node: &Node) -> Self {
        Self {
            ty: node.ty.clone(),
            children: node.children.iter().map(Self::new).collect(),
            present: BooleanBufferBuilder::new(0),
            booleans: BooleanBufferBuilder::new(0),
            data: Vec::new(),
            secondary: Vec::new(),
            seconds: Vec::new(),
            dictionary: node.ty.is_text().then(Dictionary::default),
            summary: Summary::default(),
        }
    }

    /// Bytes held.
    pub fn size(&self) -> usize {
        let dictionary = self
            .dictionary
            .as_ref()
            .map_or(0, |it| it.bytes.len() + it.ends.len() * 24 + it.keys.len() * 4);
        let own = self.data.len()
            + self.secondary.len()
            + size_of_val(self.seconds.as_slice())
            + self.present.len() / 4;
        own + dictionary + self.children.iter().map(Self::size).sum::<usize>()
    }

    /// Whether a timestamp has a fraction in the second before `midnight`, which is how 1970 begins
    /// in some zone. Readers take such a time for one in the second after.
    pub fn has_time_just_before(&self, midnight: i64) -> bool {
        let is_lost = |(seconds, nanos): &(i64, u32)| *seconds == midnight - 1 && *nanos > 999_999;
        (self.ty == Type::Timestamp && self.seconds.iter().any(is_lost))
            || self.children.iter().any(|child| child.has_time_just_before(midnight))
    }

    pub fn write(&mut self, array: &ArrayRef) -> Result<()> {
        let array = &match array.logical_nulls().filter(|nulls| nulls.null_count() > 0) {
            Some(nulls) => {
                self.present.append_buffer(nulls.inner());
                self.summary.has_null = true;
                filter(array, &BooleanArray::from(nulls.into_inner()))?
            }
            None => {
                self.present.append_n(array.len(), true);
                array.clone()
            }
        };
        self.summary.values += array.len() as u64;
        match self.ty {
            Type::Void | Type::System(_) => {}
            Type::Boolean => {
                self.booleans.append_buffer(array.as_boolean().values());
                self.summary.sum += array.as_boolean().true_count() as u64;
            }
            Type::TinyInt => {
                let values = array.as_primitive::<Int8Type>().values();
                self.summary.include(range(values));
                run_encode::bytes(values.inner(), &mut self.data);
            }
            Type::SmallInt | Type::Int | Type::BigInt | Type::Date | Type::IntervalYearMonth => {
                let wide = cast(array, &DataType::Int64)?;
                let values = wide.as_primitive::<Int64Type>().values();
                self.summary.include(range(values));
                run_encode::integers(values, true, &mut self.data);
            }
            Type::Float | Type::Double => self.write_floats(array)?,
            Type::Decimal(..) | Type::IntervalDayTime => {
                let values = array.as_primitive::<Decimal128Type>().values();
                self.summary.include(range(values));
                values.iter().for_each(|value| {
                    write_varint((value << 1 ^ value >> 127).cast_unsigned(), &mut self.data)
                });
                run_encode::integers(
                    &vec![digits(&self.ty).1.into(); values.len()],
                    true,
                    &mut self.secondary,
                );
            }
            Type::Timestamp | Type::TimestampLocalTz => {
                let values = array.as_primitive::<Decimal128Type>().values();
                self.summary.include(range(values));
                self.seconds.extend(values.iter().map(|nanos| split_seconds(*nanos)));
            }
            Type::Binary => self.write_bytes(array.as_binary_view()),
            Type::String | Type::Varchar(_) => {
                self.write_bytes(&raw_bytes::encode_array(array.as_string_view()))
            }
            Type::Char(length) => {
                let pad = |text: &str| {
                    let mut padded = Vec::new();
                    print::fixed_char(text, length, &mut padded);
                    raw_bytes::encode(&raw_bytes::decode(&padded)).into_owned()
                };
                self.write_bytes(&BinaryViewArray::from_iter_values(
                    array.as_string_view().iter().flatten().map(pad),
                ));
            }
            Type::Array(_) | Type::Map(..) | Type::Struct(_) | Type::Union(_) => {
                self.write_nested(array)?
            }
        }
        Ok(())
    }

    fn write_floats(&mut self, array: &ArrayRef) -> Result<()> {
        let wide = cast(array, &DataType::Float64)?;
        let wide = wide.as_primitive::<Float64Type>();
        let range = compute::min(wide).zip(compute::max(wide));
        self.summary.has_nan |= range.is_some_and(|(min, max)| min.is_nan() || max.is_nan());
        self.summary.include(range.map(|(min, max)| (Bound::Double(min), Bound::Double(max))));
        match array.as_primitive_opt::<Float32Type>() {
            Some(floats) => {
                self.data.extend(floats.values().iter().flat_map(|value| value.to_le_bytes()))
            }
            None => self.data.extend(wide.values().iter().flat_map(|value| value.to_le_bytes())),
        }
        Ok(())
    }

    fn write_bytes(&mut self, values: &BinaryViewArray) {
        self.summary.sum += values.lengths().map(u64::from).sum::<u64>();
        if let Some(dictionary) = &mut self.dictionary {
            values.bytes_iter().for_each(|value| dictionary.push(value));
            if dictionary.keys.len() >= DICTIONARY_TRIAL {
                self.drop_wasteful_dictionary();
            }
            return;
        }
        if self.ty != Type::Binary {
            let bound = |bytes: Option<&[u8]>| Some(Bound::Bytes(bytes?.to_vec()));
            self.summary.include(
                bound(compute::min_binary_view(values))
                    .zip(bound(compute::max_binary_view(values))),
            );
        }
        self.write_direct(values.bytes_iter());
    }

    fn write_direct<'a>(&mut self, values: impl Iterator<Item = &'a [u8]>) {
        let lengths = values.map(|value| {
            self.data.extend_from_slice(value);
            value.len() as i64
        });
        run_encode::integers(&lengths.collect::<Vec<_>>(), false, &mut self.secondary);
    }

    fn include_entries(&mut self, dictionary: &Dictionary) {
        let entries = (0..dictionary.ends.len() as u32).map(|key| dictionary.entry(key));
        let bound = |bytes: Option<&[u8]>| Some(Bound::Bytes(bytes?.to_vec()));
        self.summary.include(bound(entries.clone().min()).zip(bound(entries.max())));
    }

    fn drop_wasteful_dictionary(&mut self) {
        if let Some(dictionary) = self.dictionary.take_if(|dictionary| dictionary.is_wasteful()) {
            self.include_entries(&dictionary);
            self.write_direct(dictionary.keys.iter().map(|key| dictionary.entry(*key)));
        }
    }

    fn write_nested(&mut self, array: &ArrayRef) -> Result<()> {
        let columns = match (&self.ty, array.as_list_opt::<i32>()) {
            (ty, Some(lists)) => {
                let lengths: Vec<i64> =
                    lists.offsets().lengths().map(|length| length as i64).collect();
                run_encode::integers(&lengths, false, &mut self.secondary);
                let entries = used_entries(array);
                if let Type::Map(..) = ty {
                    entries.as_struct().columns().to_vec()
                } else {
                    vec![entries]
                }
            }
            (Type::Union(_), _) => {
                let columns = array.as_struct().columns();
                let tags = columns[0].as_primitive::<Int8Type>();
                run_encode::bytes(tags.values().inner(), &mut self.data);
                let chosen = |(tag, member): (usize, &ArrayRef)| {
                    filter(member, &BooleanArray::from_unary(tags, |it| it as usize == tag))
                };
                columns[1..].iter().enumerate().map(chosen).collect::<Result<_, _>>()?
            }
            _ => array.as_struct().columns().to_vec(),
        };
        self.children.iter_mut().zip(&columns).try_for_each(|(child, column)| child.write(column))
    }

    /// `offset` is that of the stripe's zone, in seconds east of UTC.
    fn encode_timestamps(&mut self, offset: i64) {
        let offset = if self.ty == Type::Timestamp { offset } else { 0 };
        let (seconds, nanos): (Vec<_>, Vec<_>) = std::mem::take(&mut self.seconds)
            .into_iter()
            .map(|(seconds, nanos)| {
                let (mut digits, mut zeros) = (i64::from(nanos), 0);
                if digits != 0 && digits % 100 == 0 {
                    (digits, zeros) = (digits / 100, 1);
                    while zeros < 7 && digits % 10 == 0 {
                        (digits, zeros) = (digits / 10, zeros + 1);
                    }
                }
                (
                    seconds - TIMESTAMP_BASE + i64::from(seconds < offset && nanos > 999_999),
                    digits << 3 | zeros,
                )
            })
            .unzip();
        run_encode::integers(&seconds, true, &mut self.data);
        run_encode::integers(&nanos, false, &mut self.secondary);
    }

    /// Appends this column and those inside it to `columns`.
    pub fn finish(mut self, zone_offset: i64, columns: &mut Vec<Encoded>) {
        let mut streams = Vec::new();
        if self.summary.has_null {
            let mut present = Vec::new();
            run_encode::bits(&self.present.finish(), &mut present);
            streams.push((Kind::Present, present));
        }
        run_encode::bits(&self.booleans.finish(), &mut self.data);
        self.encode_timestamps(zone_offset);
        self.drop_wasteful_dictionary();
        let (mut encoding, kinds): (_, &[Kind]) = match self.ty {
            Type::Struct(_) => (Encoding::Direct, &[]),
            Type::Void
            | Type::System(_)
            | Type::Boolean
            | Type::TinyInt
            | Type::Float
            | Type::Double
            | Type::Union(_) => (Encoding::Direct, &[Kind::Data]),
            Type::SmallInt | Type::Int | Type::BigInt | Type::Date | Type::IntervalYearMonth => {
                (Encoding::DirectV2, &[Kind::Data])
            }
            Type::Decimal(..)
            | Type::IntervalDayTime
            | Type::Timestamp
            | Type::TimestampLocalTz => (Encoding::DirectV2, &[Kind::Data, Kind::Secondary]),
            Type::String | Type::Varchar(_) | Type::Char(_) | Type::Binary => {
                (Encoding::DirectV2, &[Kind::Data, Kind::Length])
            }
            Type::Array(_) | Type::Map(..) => (Encoding::DirectV2, &[Kind::Length]),
        };
        let mut dictionary_size = None;
        if let Some(dictionary) =
            self.dictionary.take().filter(|dictionary| !dictionary.keys.is_empty())
        {
            self.include_entries(&dictionary);
            (encoding, dictionary_size) =
                (Encoding::DictionaryV2, Some(dictionary.ends.len() as u32));
            for keys in dictionary.keys.chunks(1 << 13) {
                run_encode::integers(
                    &keys.iter().map(|key| i64::from(*key)).collect::<Vec<_>>(),
                    false,
                    &mut self.data,
                );
            }
            let lengths: Vec<_> = (0..dictionary.ends.len() as u32)
                .map(|key| dictionary.entry(key).len() as i64)
                .collect();
            run_encode::integers(&lengths, false, &mut self.secondary);
            streams.push((Kind::DictionaryData, dictionary.bytes));
        }
        for &kind in kinds {
            streams.push((
                kind,
                std::mem::take(if kind == Kind::Data {
                    &mut self.data
                } else {
                    &mut self.secondary
                }),
            ));
        }
        let encoding =
            ColumnEncoding { kind: Some(encoding as i32), dictionary_size, bloom_encoding: None };
        columns.push(Encoded { encoding, streams, summary: self.summary, ty: self.ty });
        self.children.into_iter().for_each(|child| child.finish(zone_offset, columns));
    }
}
