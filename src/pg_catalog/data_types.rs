//! `pg_type` and `pg_collation`: the types that skep sends or accepts, under PostgreSQL's oids.

use itertools::Itertools;
use postgres_types::{Kind, Type as Pg};

use super::procedures::built_in_oid;
use super::{Contents, Oid};
use crate::types::Type;

const DEFAULT_COLLATION: Oid = 100;

pub struct DataType {
    scalar: Pg,
    array: Pg,
    /// The standard's name for it.
    name: &'static str,
    length: i64,
    category: &'static str,
    /// What the names of its input and output functions start with. Drivers know a type by those.
    stem: &'static str,
}

macro_rules! data_types {
    ($($scalar:ident $array:ident $name:literal $length:literal $category:literal $stem:literal;)*) => {
        static TYPES: &[DataType] = &[$(DataType {
            scalar: Pg::$scalar, array: Pg::$array, name: $name, length: $length,
            category: $category, stem: $stem,
        }),*];
    };
}

data_types! {
    BOOL BOOL_ARRAY "boolean" 1 "B" "bool";
    BYTEA BYTEA_ARRAY "bytea" -1 "U" "bytea";
    CHAR CHAR_ARRAY "\"char\"" 1 "Z" "char";
    NAME NAME_ARRAY "name" 64 "S" "name";
    INT8 INT8_ARRAY "bigint" 8 "N" "int8";
    INT2 INT2_ARRAY "smallint" 2 "N" "int2";
    INT4 INT4_ARRAY "integer" 4 "N" "int4";
    REGPROC REGPROC_ARRAY "regproc" 4 "N" "regproc";
    TEXT TEXT_ARRAY "text" -1 "S" "text";
    OID OID_ARRAY "oid" 4 "N" "oid";
    JSON JSON_ARRAY "json" -1 "U" "json_";
    FLOAT4 FLOAT4_ARRAY "real" 4 "N" "float4";
    FLOAT8 FLOAT8_ARRAY "double precision" 8 "N" "float8";
    BPCHAR BPCHAR_ARRAY "character" -1 "S" "bpchar";
    VARCHAR VARCHAR_ARRAY "character varying" -1 "S" "varchar";
    DATE DATE_ARRAY "date" 4 "D" "date_";
    TIME TIME_ARRAY "time without time zone" 8 "D" "time_";
    TIMESTAMP TIMESTAMP_ARRAY "timestamp without time zone" 8 "D" "timestamp_";
    TIMESTAMPTZ TIMESTAMPTZ_ARRAY "timestamp with time zone" 8 "D" "timestamptz_";
    INTERVAL INTERVAL_ARRAY "interval" 16 "T" "interval_";
    NUMERIC NUMERIC_ARRAY "numeric" -1 "N" "numeric_";
    REGCLASS REGCLASS_ARRAY "regclass" 4 "N" "regclass";
    REGTYPE REGTYPE_ARRAY "regtype" 4 "N" "regtype";
    RECORD RECORD_ARRAY "record" -1 "P" "record_";
    UUID UUID_ARRAY "uuid" 16 "U" "uuid_";
    JSONB JSONB_ARRAY "jsonb" -1 "U" "jsonb_";
}

const ARRAY_STEM: &str = "array_";

fn oid(ty: &Pg) -> Oid {
    ty.oid().into()
}

pub fn oid_of(ty: &Type) -> Oid {
    oid(&ty.postgres())
}

pub fn is_array(ty: &Type) -> bool {
    matches!(ty.postgres().kind(), Kind::Array(_))
}

pub fn collation_of(ty: &Pg) -> Oid {
    match ty.kind() {
        Kind::Array(element) => collation_of(element),
        _ if [Pg::TEXT, Pg::VARCHAR, Pg::BPCHAR, Pg::NAME].contains(ty) => DEFAULT_COLLATION,
        _ => 0,
    }
}

/// The names of the functions that `pg_type` refers to.
pub fn transfer_functions() -> impl Iterator<Item = String> {
    let stems = TYPES.iter().map(|ty| ty.stem).chain([ARRAY_STEM]);
    stems.flat_map(|stem| ["in", "out", "recv", "send"].map(|verb| format!("{stem}{verb}")))
}

pub fn types() -> Contents {
    let rows = [false, true].into_iter().flat_map(|is_array| {
        TYPES.iter().map(move |ty| (if is_array { &ty.array } else { &ty.scalar }, ty, is_array))
    });
    let function = |verb: &'static str| {
        move |(_, ty, is_array): &(&Pg, &DataType, bool)| {
            built_in_oid(&format!("{}{verb}", if *is_array { ARRAY_STEM } else { ty.stem }))
        }
    };
    Contents::of(&rows.collect_vec())
        .with("oid", |(own, ..)| oid(own))
        .with("typname", |(own, ..)| own.name())
        .with("typlen", |(_, ty, is_array)| if *is_array { -1 } else { ty.length })
        .with("typbyval", |(_, ty, is_array)| !is_array && (1..=8).contains(&ty.length))
        .with("typtype", |(_, ty, _)| if ty.category == "P" { "p" } else { "b" })
        .with("typcategory", |(_, ty, is_array)| if *is_array { "A" } else { ty.category })
        .with("typelem", |(_, ty, is_array)| if *is_array { oid(&ty.scalar) } else { 0 })
        .with("typarray", |(_, ty, is_array)| if *is_array { 0 } else { oid(&ty.array) })
        .maybe("typinput", function("in"))
        .maybe("typoutput", function("out"))
        .maybe("typreceive", function("recv"))
        .maybe("typsend", function("send"))
        .with("typcollation", |(own, ..)| collation_of(own))
        .finish()
}

pub fn collations() -> Contents {
    Contents::of(&[(DEFAULT_COLLATION, "default"), (950, "C"), (951, "POSIX")])
        .with("oid", |(oid, _)| *oid)
        .with("collname", |(_, name)| *name)
        .finish()
}

/// The type's name as it is declared: `numeric(10,2)[]`. A negative modifier is none.
pub fn format(type_oid: Oid, modifier: i32) -> Option<String> {
    let ty = TYPES.iter().find(|ty| oid(&ty.scalar) == type_oid || oid(&ty.array) == type_oid)?;
    let size = match (&ty.scalar, modifier.saturating_sub(4)) {
        (_, ..0) => String::new(),
        (&Pg::NUMERIC, digits) => format!("({},{})", digits >> 16, digits & 0xffff),
        (&Pg::VARCHAR | &Pg::BPCHAR, length) => format!("({length})"),
        _ => String::new(),
    };
    Some(format!("{}{size}{}", ty.name, if oid(&ty.array) == type_oid { "[]" } else { "" }))
}

/// The oid of the type with this name, be it the standard's or PostgreSQL's own.
pub fn named(name: &str) -> Option<Oid> {
    let name = name.trim().to_lowercase();
    let name = name.trim_start_matches("pg_catalog.");
    let (name, is_array) = name.strip_suffix("[]").map_or((name, false), |name| (name, true));
    let name = match name.split('(').next()?.trim_end() {
        "int" => "integer",
        "decimal" => "numeric",
        "float" => "float8",
        "char" => "character",
        name => name,
    };
    TYPES.iter().find_map(|ty| {
        let is_element = ty.name == name || ty.scalar.name() == name.trim_matches('"');
        let found = if is_element && !is_array { &ty.scalar } else { &ty.array };
        (is_element || ty.array.name() == name).then(|| oid(found))
    })
}
