//! The names that Hive gives to partition directories and files.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringViewArray};
use chrono_tz::Tz;
use itertools::Itertools;
use percent_encoding::percent_decode_str;

use crate::error::Result;

use crate::types::{self, Column, Printer, Type};

/// Stands for NULL and the empty string in a directory name.
pub const DEFAULT_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// `ds=2008-04-08/hr=11`, for as many keys as there are values.
pub fn partition_name(keys: &[Column], values: &[Option<String>]) -> String {
    let pairs = keys.iter().zip(values);
    pairs.map(|(key, value)| partition_segment(&key.name, value.as_deref())).join("/")
}

/// `hr=11`. It holds no `/`, so no value can leave its table's directory.
pub fn partition_segment(key: &str, value: Option<&str>) -> String {
    let value = value.filter(|value| !value.is_empty()).unwrap_or(DEFAULT_PARTITION);
    format!("{}={}", escape(key), escape(value))
}

/// The reverse of [`partition_segment`].
pub fn parse_partition_segment(segment: &str) -> Option<(String, Option<String>)> {
    let (key, value) = segment.split_once('=').filter(|(_, value)| !value.is_empty())?;
    let unescape = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((unescape(key).to_lowercase(), (value != DEFAULT_PARTITION).then(|| unescape(value))))
}

/// The reverse of [`partition_name`].
pub fn parse_partition_name(name: &str) -> Vec<Option<String>> {
    name.split('/').map(|segment| parse_partition_segment(segment)?.1).collect()
}

/// A value as skep spells it in the catalog, `7` for `07`; `None` if it is not of the type.
pub fn canonical_value(value: &str, ty: &Type) -> Result<Option<String>> {
    if *ty == Type::String {
        return Ok(Some(value.to_owned()));
    }
    let text: ArrayRef = Arc::new(StringViewArray::from_iter_values([value]));
    let array = types::cast(&text, &Type::String, ty, Tz::UTC)?;
    let mut text = Vec::new();
    Ok(array.is_valid(0).then(|| {
        Printer::new(&array, ty, Tz::UTC).write(0, &mut text);
        String::from_utf8_lossy(&text).into_owned()
    }))
}

/// Escapes the characters of Hive's `FileUtils.escapePathName`, which has `{` but not `}`.
fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(character) {
            escaped.push_str(&format!("%{:02X}", u32::from(character)));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Hadoop's readers skip these: `_SUCCESS`, `_temporary`, `.hive-staging` and the like.
pub fn is_hidden(name: &std::ffi::OsStr) -> bool {
    matches!(name.as_encoded_bytes().first(), Some(b'.' | b'_'))
}

/// The name of the `copy`th file that wants to be called `name`: `000000_0_copy_1.gz`.
pub fn copy_name(name: &str, copy: usize) -> String {
    match (copy, name.rsplit_once('.')) {
        (0, _) => name.to_owned(),
        (_, Some((stem, extension))) => format!("{stem}_copy_{copy}.{extension}"),
        (_, None) => format!("{name}_copy_{copy}"),
    }
}
