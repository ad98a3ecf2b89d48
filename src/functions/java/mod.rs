//! The little languages of Java's library that Hive's functions expose.

pub mod digits;
pub mod number_pattern;
pub mod printf;
