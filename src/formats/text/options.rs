//! The properties of LazySimpleSerDe (Hive's `LazySerDeParameters`).

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::bail;
use crate::error::Result;
use crate::formats::{Properties, is_set};
use crate::settings::Settings;
use crate::types::Type;

const EXTENDED_BOOLEANS: &str = "hive.lazysimple.extended_boolean_literal";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delimiters {
    /// One byte for each level of nesting: fields, then items, then map keys, and so on.
    pub separators: Vec<u8>,
    pub null: Vec<u8>,
    pub escape: Option<u8>,
    pub last_column_takes_rest: bool,
    /// Whether `t`, `f`, `1` and `0` are booleans.
    pub extended_booleans: bool,
    /// Joda patterns, or `millis`, that are tried before the usual form of a timestamp.
    pub timestamp_formats: Vec<String>,
}

impl Delimiters {
    pub fn new(properties: &Properties) -> Result<Self> {
        let byte = |names: &[&str], default| {
            names
                .iter()
                .find_map(|name| properties.get(*name))
                .and_then(|text| parse_byte(text))
                .unwrap_or(default)
        };
        let flag = |name: &str| is_set(properties, name);
        if byte(&["line.delim"], b'\n') != b'\n' {
            bail!(FeatureNotSupported, "LINES TERMINATED BY supports only '\\n'");
        }
        let declared = [
            byte(&["field.delim", "serialization.format"], 1),
            // Hive 2 stored this property misspelt.
            byte(&["collection.delim", "colelction.delim"], 2),
            byte(&["mapkey.delim"], 3),
        ];
        let deeper = (4..=8).chain([11]).chain(14..=26).chain(28..=31).chain(128..=255);
        Ok(Self {
            separators: declared.into_iter().chain(deeper).collect(),
            null: properties.get("serialization.null.format").map_or("\\N", String::as_str).into(),
            escape: properties.contains_key("escape.delim").then(|| byte(&["escape.delim"], b'\\')),
            last_column_takes_rest: flag("serialization.last.column.takes.rest"),
            extended_booleans: flag(EXTENDED_BOOLEANS),
            timestamp_formats: properties.get("timestamp.formats").map_or(Vec::new(), |list| {
                list.replace("\\,", "\0")
                    .split(',')
                    .map(|format| format.replace('\0', ","))
                    .collect()
            }),
        })
    }

    /// These options as the session's settings amend them.
    pub fn under(self: &Arc<Self>, settings: &Settings) -> Arc<Self> {
        match settings.flag(EXTENDED_BOOLEANS, false) {
            true => Arc::new(Self { extended_booleans: true, ..Self::clone(self) }),
            false => self.clone(),
        }
    }

    pub fn field(&self) -> u8 {
        self.separators[0]
    }

    pub fn at_level(&self, level: usize, ty: &Type) -> Result<u8> {
        match self.separators.get(level) {
            Some(&separator) => Ok(separator),
            None => bail!(
                ProgramLimitExceeded,
                "a text table has too few delimiters to hold a nested {ty}"
            ),
        }
    }
}

/// A number names a byte; anything else stands for its first character (`LazyUtils.getByte`).
fn parse_byte(text: &str) -> Option<u8> {
    text.parse::<i8>()
        .map(i8::cast_unsigned)
        .ok()
        .or_else(|| text.chars().next().map(|first| first as u8))
}
