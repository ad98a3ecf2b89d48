//! The likely cause of a line that does not read as a row of its table.

use crate::types::Column;

/// What people separate fields with.
const COMMON_SEPARATORS: [u8; 5] = [1, b'\t', b',', b';', b'|'];

/// The separator that the line seems to use, if it is not the table's.
pub fn other_separator(line: &[u8], separator: u8, columns: usize) -> Option<u8> {
    let count = |byte: u8| memchr::memchr_iter(byte, line).count();
    let likeliest = COMMON_SEPARATORS.into_iter().max_by_key(|&byte| count(byte))?;
    (count(separator) == 0 && columns > 1 && count(likeliest) > 0).then_some(likeliest)
}

/// Whether the line is the names of the table's columns.
pub fn is_header(line: &[u8], separator: u8, columns: &[Column]) -> bool {
    let mut fields = line.split(|&byte| byte == separator);
    columns.iter().all(|column| {
        fields
            .next()
            .is_some_and(|field| field.trim_ascii().eq_ignore_ascii_case(column.name.as_bytes()))
    })
}

/// `field` is the first one that did not parse, if there is one.
pub fn cause(
    line: &[u8],
    is_first: bool,
    field: Option<(&Column, &[u8])>,
    separator: u8,
    columns: &[Column],
) -> String {
    const SKIP: &str = "set the table property skip.header.line.count";
    if line.is_empty() {
        return "it is a blank line, which Hive reads as a row".to_owned();
    }
    if let Some(other) = other_separator(line, separator, columns.len()) {
        let [other, separator] = [other, separator].map(spell);
        return format!(
            "its fields seem to be separated by {other}, and the table's separator is {separator}"
        );
    }
    if is_header(line, separator, columns) {
        return format!("it is a header row; {SKIP}");
    }
    let Some((column, text)) = field else {
        return format!("it has one field, and may be a title row; {SKIP}");
    };
    let shown: String = String::from_utf8_lossy(text).chars().take(40).collect();
    let guess = if text.trim_ascii() != text {
        "; it has spaces around it".to_owned()
    } else if text.starts_with(b"\"") {
        "; it is in quotes, which only OpenCSVSerde removes".to_owned()
    } else if is_first {
        format!("; if the line is a header or title row, {SKIP}")
    } else {
        String::new()
    };
    format!("{shown:?} is not a valid {} for column {}{guess}", column.ty, column.name)
}

/// As FIELDS TERMINATED BY would have it.
fn spell(separator: u8) -> String {
    match separator {
        b'\t' => "'\\t'".to_owned(),
        b' '..=b'~' => format!("'{}'", char::from(separator)),
        _ => format!("'\\{separator:03o}'"),
    }
}
