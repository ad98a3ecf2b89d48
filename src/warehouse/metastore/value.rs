//! Thrift values of any shape. Fields that skep does not know, as newer versions of Hive add,
//! are kept and written back.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use thrift::protocol::{
    TFieldIdentifier, TInputProtocol, TListIdentifier, TMapIdentifier, TOutputProtocol,
    TSetIdentifier, TStructIdentifier, TType,
};
use thrift::{ProtocolErrorKind, new_protocol_error};

use crate::warehouse::Properties;

/// Deeper than any of Hive's structures.
const MAX_DEPTH: usize = 32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Value {
    Bool(bool),
    I8(i8),
    I16(i16),
    I32(i32),
    I64(i64),
    Double(f64),
    Text(String),
    /// A string that is not UTF-8.
    Bytes(Vec<u8>),
    Record(Record),
    List(Vec<Value>),
    Set(Vec<Value>),
    Map(Vec<(Value, Value)>),
}

/// A struct, by the numbers of its fields. One that is absent reads as empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record(pub BTreeMap<i16, Value>);

static EMPTY: Record = Record(BTreeMap::new());

impl Record {
    /// With its fields numbered from 1.
    pub fn of<const N: usize>(values: [Value; N]) -> Self {
        Self((1..).zip(values).collect())
    }

    pub fn set(&mut self, field: i16, value: impl Into<Value>) {
        self.0.insert(field, value.into());
    }

    pub fn text(&self, field: i16) -> &str {
        self.0.get(&field).map_or("", Value::text)
    }

    pub fn number(&self, field: i16) -> i32 {
        if let Some(Value::I32(number)) = self.0.get(&field) { *number } else { 0 }
    }

    pub fn flag(&self, field: i16) -> bool {
        self.0.get(&field) == Some(&Value::Bool(true))
    }

    pub fn record(&self, field: i16) -> &Self {
        self.0.get(&field).map_or(&EMPTY, Value::record)
    }

    pub fn list(&self, field: i16) -> &[Value] {
        self.0.get(&field).map_or(&[], Value::list)
    }

    pub fn texts(&self, field: i16) -> Vec<String> {
        self.0.get(&field).map(Value::texts).unwrap_or_default()
    }

    pub fn properties(&self, field: i16) -> Properties {
        let Some(Value::Map(pairs)) = self.0.get(&field) else { return Properties::new() };
        pairs
            .iter()
            .map(|(name, value)| (name.text().to_owned(), value.text().to_owned()))
            .collect()
    }

    pub fn read(input: &mut dyn TInputProtocol, depth: usize) -> thrift::Result<Self> {
        let mut record = Self::default();
        input.read_struct_begin()?;
        loop {
            let TFieldIdentifier { field_type, id, .. } = input.read_field_begin()?;
            if field_type == TType::Stop {
                return input.read_struct_end().map(|()| record);
            }
            record.set(id.unwrap_or_default(), Value::read(input, field_type, depth + 1)?);
            input.read_field_end()?;
        }
    }

    pub fn write(&self, output: &mut dyn TOutputProtocol) -> thrift::Result<()> {
        output.write_struct_begin(&TStructIdentifier::new(""))?;
        for (&id, value) in &self.0 {
            output.write_field_begin(&TFieldIdentifier {
                name: None,
                field_type: value.kind(),
                id: Some(id),
            })?;
            value.write(output)?;
            output.write_field_end()?;
        }
        output.write_field_stop()?;
        output.write_struct_end()
    }
}

impl Value {
    pub fn text(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }

    pub fn record(&self) -> &Record {
        if let Self::Record(record) = self { record } else { &EMPTY }
    }

    pub fn list(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    /// The records in a list.
    pub fn into_records(self) -> impl Iterator<Item = Record> {
        let items = if let Self::List(items) = self { items } else { Vec::new() };
        items
            .into_iter()
            .filter_map(|item| if let Self::Record(record) = item { Some(record) } else { None })
    }

    pub fn texts(&self) -> Vec<String> {
        self.list().iter().map(|item| item.text().to_owned()).collect()
    }

    fn kind(&self) -> TType {
        match self {
            Self::Bool(_) => TType::Bool,
            Self::I8(_) => TType::I08,
            Self::I16(_) => TType::I16,
            Self::I32(_) => TType::I32,
            Self::I64(_) => TType::I64,
            Self::Double(_) => TType::Double,
            Self::Text(_) | Self::Bytes(_) => TType::String,
            Self::Record(_) => TType::Struct,
            Self::List(_) => TType::List,
            Self::Set(_) => TType::Set,
            Self::Map(_) => TType::Map,
        }
    }

    fn read(input: &mut dyn TInputProtocol, kind: TType, depth: usize) -> thrift::Result<Self> {
        let inner = |input: &mut dyn TInputProtocol, kind| Self::read(input, kind, depth + 1);
        let items = |input: &mut dyn TInputProtocol, kind, size: i32| {
            (0..size).map(|_| inner(input, kind)).collect::<thrift::Result<Vec<_>>>()
        };
        Ok(match kind {
            _ if depth > MAX_DEPTH => {
                return Err(new_protocol_error(ProtocolErrorKind::DepthLimit, "nested too deeply"));
            }
            TType::Bool => Self::Bool(input.read_bool()?),
            TType::I08 => Self::I8(input.read_i8()?),
            TType::I16 => Self::I16(input.read_i16()?),
            TType::I32 => Self::I32(input.read_i32()?),
            TType::I64 => Self::I64(input.read_i64()?),
            TType::Double => Self::Double(input.read_double()?),
            TType::String => String::from_utf8(input.read_bytes()?)
                .map_or_else(|error| Self::Bytes(error.into_bytes()), Self::Text),
            TType::Struct => Self::Record(Record::read(input, depth)?),
            TType::List => {
                let TListIdentifier { element_type, size } = input.read_list_begin()?;
                let list = items(input, element_type, size)?;
                input.read_list_end().map(|()| Self::List(list))?
            }
            TType::Set => {
                let TSetIdentifier { element_type, size } = input.read_set_begin()?;
                let set = items(input, element_type, size)?;
                input.read_set_end().map(|()| Self::Set(set))?
            }
            TType::Map => {
                let TMapIdentifier { key_type, value_type, size } = input.read_map_begin()?;
                let [key, value] = [key_type, value_type].map(|kind| kind.unwrap_or(TType::Void));
                let pairs = (0..size).map(|_| Ok((inner(input, key)?, inner(input, value)?)));
                let pairs = pairs.collect::<thrift::Result<_>>()?;
                input.read_map_end().map(|()| Self::Map(pairs))?
            }
            _ => return Err(new_protocol_error(ProtocolErrorKind::InvalidData, "unknown type")),
        })
    }

    /// Hive does not look at the element type of an empty container.
    fn write(&self, output: &mut dyn TOutputProtocol) -> thrift::Result<()> {
        let kind_of = |first: Option<&Self>| first.map_or(TType::String, Self::kind);
        match self {
            Self::Bool(value) => output.write_bool(*value),
            Self::I8(value) => output.write_i8(*value),
            Self::I16(value) => output.write_i16(*value),
            Self::I32(value) => output.write_i32(*value),
            Self::I64(value) => output.write_i64(*value),
            Self::Double(value) => output.write_double(*value),
            Self::Text(text) => output.write_string(text),
            Self::Bytes(bytes) => output.write_bytes(bytes),
            Self::Record(record) => record.write(output),
            Self::List(items) => {
                output.write_list_begin(&TListIdentifier::new(
                    kind_of(items.first()),
                    items.len() as i32,
                ))?;
                items.iter().try_for_each(|item| item.write(output))?;
                output.write_list_end()
            }
            Self::Set(items) => {
                output.write_set_begin(&TSetIdentifier::new(
                    kind_of(items.first()),
                    items.len() as i32,
                ))?;
                items.iter().try_for_each(|item| item.write(output))?;
                output.write_set_end()
            }
            Self::Map(pairs) => {
                let (key, value) = pairs.first().map(|(key, value)| (key, value)).unzip();
                output.write_map_begin(&TMapIdentifier::new(
                    kind_of(key),
                    kind_of(value),
                    pairs.len() as i32,
                ))?;
                pairs.iter().try_for_each(|(key, value)| {
                    key.write(output).and_then(|()| value.write(output))
                })?;
                output.write_map_end()
            }
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<&String> for Value {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<Record> for Value {
    fn from(record: Record) -> Self {
        Self::Record(record)
    }
}

impl From<&Properties> for Value {
    fn from(properties: &Properties) -> Self {
        Self::Map(properties.iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

impl<T: Into<Self>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}
