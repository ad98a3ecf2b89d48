//! The little languages of Java's library that Hive's functions expose.

pub mod date_pattern;
pub mod regex;
