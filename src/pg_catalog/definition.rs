//! The names, columns and fixed values of the system tables, read from `tables.txt`.

use std::sync::LazyLock;

use super::{Oid, PG_CATALOG};
use crate::types::{Column, SystemType, Type};

pub struct Definition {
    pub schema: &'static str,
    pub name: &'static str,
    pub oid: Oid,
    pub columns: Vec<SystemColumn>,
}

pub struct SystemColumn {
    pub column: Column,
    /// The text of its value in every row, unless the table's contents have this column.
    pub fixed: Option<&'static str>,
}

/// The first oid of the tables that have no fixed one in PostgreSQL either.
const FIRST_UNFIXED: Oid = 12_000;

pub(super) static DEFINITIONS: LazyLock<Vec<Definition>> = LazyLock::new(|| {
    let paragraphs = include_str!("tables.txt").split("\n\n");
    let tables = paragraphs.filter(|text| !text.starts_with('#')).zip(FIRST_UNFIXED..);
    tables.filter_map(|(text, oid)| table(text, oid)).collect()
});

/// A name without a schema is looked for in `pg_catalog`.
pub fn definition(schema: Option<&str>, name: &str) -> Option<&'static Definition> {
    let may_be_one = schema.map_or(name.starts_with("pg_"), is_system_schema);
    let is_meant =
        |table: &&Definition| table.name == name && table.schema == schema.unwrap_or(PG_CATALOG);
    may_be_one.then(|| DEFINITIONS.iter().find(is_meant))?
}

pub(super) fn is_system_schema(name: &str) -> bool {
    matches!(name, PG_CATALOG | super::INFORMATION_SCHEMA)
}

fn table(text: &'static str, next_oid: Oid) -> Option<Definition> {
    let (head, columns) = text.split_once('\n')?;
    let (name, oid) = head.split_once(' ').unwrap_or((head, ""));
    let (schema, name) = name.split_once('.').unwrap_or((PG_CATALOG, name));
    let columns = columns.split(';').map(column).collect();
    Some(Definition { schema, name, oid: oid.parse().unwrap_or(next_oid), columns })
}

fn column(text: &'static str) -> SystemColumn {
    let mut halves = text.trim().splitn(2, '=');
    let head = halves.next().unwrap_or_default();
    let (name, ty) = head.split_once(' ').unwrap_or((head, "text"));
    SystemColumn { column: Column::new(name, column_type(ty)), fixed: halves.next() }
}

fn column_type(name: &str) -> Type {
    match name {
        _ if let Some(element) = name.strip_suffix("[]") => Type::array(column_type(element)),
        "bool" => Type::Boolean,
        "int2" => Type::SmallInt,
        "int4" => Type::Int,
        "int8" => Type::BigInt,
        "float4" => Type::Float,
        "timestamptz" => Type::TimestampLocalTz,
        "char" => Type::System(SystemType::Letter),
        _ => SystemType::named(name).map_or(Type::String, Type::System),
    }
}
