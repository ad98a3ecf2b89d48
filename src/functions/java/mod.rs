//! The little languages of Java's library that Hive's functions expose.

pub mod date_pattern;
pub mod digits;
pub mod number_pattern;
pub mod printf;
pub mod regex;
