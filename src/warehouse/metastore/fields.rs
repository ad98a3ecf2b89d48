//! The numbers of the fields that skep uses, from `hive_metastore.thrift`. They are the same in
//! Hive 2, 3 and 4.

pub mod database {
    pub const NAME: i16 = 1;
    pub const DESCRIPTION: i16 = 2;
    pub const LOCATION: i16 = 3;
    pub const PARAMETERS: i16 = 4;
    pub const OWNER: i16 = 6;
    pub const OWNER_TYPE: i16 = 7;
    /// Hive 2 has none.
    pub const CATALOG: i16 = 8;
    /// Only Hive 4 has one.
    pub const MANAGED_LOCATION: i16 = 10;
}

pub mod table {
    pub const NAME: i16 = 1;
    pub const DATABASE: i16 = 2;
    pub const OWNER: i16 = 3;
    pub const CREATED: i16 = 4;
    pub const DESCRIPTOR: i16 = 7;
    pub const PARTITION_KEYS: i16 = 8;
    pub const PARAMETERS: i16 = 9;
    pub const ORIGINAL_TEXT: i16 = 10;
    pub const EXPANDED_TEXT: i16 = 11;
    pub const KIND: i16 = 12;
    pub const CATALOG: i16 = 17;
    /// Hive 4 refuses to create a table that has one.
    pub const ID: i16 = 25;
}

pub mod partition {
    pub const VALUES: i16 = 1;
    pub const DATABASE: i16 = 2;
    pub const TABLE: i16 = 3;
    pub const DESCRIPTOR: i16 = 6;
    pub const PARAMETERS: i16 = 7;
    pub const CATALOG: i16 = 9;
}

/// `StorageDescriptor`.
pub mod descriptor {
    pub const COLUMNS: i16 = 1;
    pub const LOCATION: i16 = 2;
    pub const INPUT_FORMAT: i16 = 3;
    pub const OUTPUT_FORMAT: i16 = 4;
    pub const BUCKET_COUNT: i16 = 6;
    pub const SERDE: i16 = 7;
    pub const BUCKET_COLUMNS: i16 = 8;
    pub const SORT_COLUMNS: i16 = 9;
    pub const PARAMETERS: i16 = 10;
    pub const SKEW: i16 = 11;
    pub const SKEW_HAS_DIRECTORIES: i16 = 12;
}

/// `SerDeInfo`.
pub mod serde {
    pub const CLASS: i16 = 2;
    pub const PARAMETERS: i16 = 3;
}

/// `FieldSchema`.
pub mod column {
    pub const NAME: i16 = 1;
    pub const TYPE: i16 = 2;
    pub const COMMENT: i16 = 3;
}

pub mod order {
    pub const COLUMN: i16 = 1;
    pub const ASCENDS: i16 = 2;
}

/// `SkewedInfo`.
pub mod skew {
    pub const COLUMNS: i16 = 1;
    pub const VALUES: i16 = 2;
}
