//! The standard's views of schemas, tables and columns.

use itertools::Itertools;

use super::data_types::{format, is_array, oid_of};
use super::objects::{Attribute, Relation};
use super::{Catalog, Contents};
use crate::error::Result;
use crate::types::Type;

pub fn contents(catalog: &Catalog, name: &str) -> Result<Contents> {
    let (objects, database) = (catalog.objects()?, &catalog.viewer.context.database);
    let is_writable =
        |it: &Relation| it.is_stored() && catalog.viewer.user.check_write(it.schema()).is_ok();
    Ok(match name {
        "character_sets" | "information_schema_catalog_name" => Contents::of(&[database])
            .with("catalog_name default_collate_catalog", |it| *it)
            .finish(),
        "schemata" => Contents::of(&objects.namespaces)
            .with("catalog_name", |_| database)
            .with("schema_name", |it| &it.name)
            .with("schema_owner", |it| it.owner())
            .finish(),
        "tables" | "views" => {
            let listed = objects.relations.iter().filter(|it| name == "tables" || it.is_view());
            Contents::of(&listed.collect_vec())
                .with("table_catalog", |_| database)
                .with("table_schema", |it| it.schema())
                .with("table_name", |it| it.name())
                .with("table_type", |it| table_type(it))
                .with("is_insertable_into", |it| yes_or_no(is_writable(it)))
                .maybe("view_definition", |it| it.view_text())
                .finish()
        }
        "columns" => Contents::of(&objects.attributes())
            .with("table_catalog udt_catalog", |_| database)
            .with("table_schema", |it| it.relation.schema())
            .with("table_name", |it| it.relation.name())
            .with("column_name", |it| &it.column.name)
            .with("ordinal_position", |it| it.number)
            .maybe("column_default", Attribute::default)
            .with("is_nullable", |it| yes_or_no(!it.is_required()))
            .maybe("data_type", |it| data_type(&it.column.ty))
            .maybe("character_maximum_length", |it| length(&it.column.ty))
            .maybe("character_octet_length", |it| Some(4 * length(&it.column.ty)?))
            .maybe("numeric_precision", |it| Some(digits(&it.column.ty)?.0))
            .maybe("numeric_precision_radix", |it| Some(digits(&it.column.ty)?.1))
            .maybe("numeric_scale", |it| Some(i64::from(it.column.ty.exact_digits()?.1)))
            .maybe("datetime_precision", |it| second_digits(&it.column.ty))
            .with("udt_name", |it| it.column.ty.postgres().name().to_owned())
            .with("is_updatable", |it| yes_or_no(it.relation.is_stored()))
            .finish(),
        "table_constraints" | "check_constraints" => Contents::of(&objects.checks)
            .with("constraint_catalog table_catalog", |_| database)
            .maybe("constraint_schema table_schema", |it| {
                Some(objects.relation(it.relation)?.schema())
            })
            .with("constraint_name", |it| &it.name)
            .maybe("table_name", |it| Some(objects.relation(it.relation)?.name()))
            .with("check_clause", |it| &it.condition)
            .finish(),
        _ => Contents::default(),
    })
}

fn yes_or_no(answer: bool) -> &'static str {
    if answer { "YES" } else { "NO" }
}

fn table_type(relation: &Relation) -> &'static str {
    match (relation.is_view(), relation.is_temporary()) {
        (true, _) => "VIEW",
        (_, true) => "LOCAL TEMPORARY",
        _ => "BASE TABLE",
    }
}

fn data_type(ty: &Type) -> Option<String> {
    if is_array(ty) { Some("ARRAY".to_owned()) } else { format(oid_of(ty), -1) }
}

fn length(ty: &Type) -> Option<i64> {
    match ty {
        Type::Char(length) | Type::Varchar(length) => Some((*length).into()),
        _ => None,
    }
}

/// A number's precision, and the base in which that counts.
fn digits(ty: &Type) -> Option<(i64, i64)> {
    match ty {
        Type::Decimal(precision, _) => Some(((*precision).into(), 10)),
        Type::Float => Some((24, 2)),
        Type::Double => Some((53, 2)),
        _ => ty.is_integer().then(|| (8 * i64::from(ty.postgres_size()), 2)),
    }
}

fn second_digits(ty: &Type) -> Option<i64> {
    match ty {
        Type::Date => Some(0),
        _ => (ty.is_time() || ty.is_interval()).then_some(6),
    }
}
