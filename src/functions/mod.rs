//! Hive's functions, a table per family.
