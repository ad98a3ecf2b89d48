//! The tables of `pg_catalog` that describe databases, tables and columns.

use itertools::Itertools;

use super::data_types::{self, collation_of};
use super::objects::{Attribute, Numbering, Objects, Relation};
use super::{Contents, Oid};
use crate::warehouse::{Table, TableKind};

pub const PG_CLASS: Oid = 1259;
pub const PG_DATABASE: Oid = 1262;
pub const PG_NAMESPACE: Oid = 2615;

/// The access method of every table.
const HIVE_FILES: Oid = 2;

pub fn access_methods() -> Contents {
    Contents::of(&[HIVE_FILES]).with("oid", |oid| *oid).finish()
}

pub fn namespaces(objects: &Objects) -> Contents {
    Contents::of(&objects.namespaces)
        .with("oid", |it| it.oid)
        .with("nspname", |it| &it.name)
        .maybe("nspowner", |it| objects.role_named(it.owner()))
        .finish()
}

/// A client may connect to any Hive database, and sees them all as schemas.
pub fn databases(objects: &Objects) -> Contents {
    Contents::of(&objects.namespaces.iter().filter(|it| it.database.is_some()).collect_vec())
        .with("oid", |it| it.oid)
        .with("datname", |it| &it.name)
        .maybe("datdba", |it| objects.role_named(it.owner()))
        .finish()
}

/// A partitioned table is an ordinary one, because tools that list tables skip the other kind.
pub fn classes(objects: &Objects) -> Contents {
    let checks = objects.checks.iter().counts_by(|check| check.relation);
    Contents::of(&objects.relations)
        .with("oid relfilenode", |it| it.oid)
        .with("relname", Relation::name)
        .with("relnamespace", |it| it.namespace)
        .maybe("relowner", |it| objects.role_named(it.owner()))
        .with("relam", |it| if it.is_stored() { HIVE_FILES } else { 0 })
        .with("reltuples", |it| it.statistic("numRows").unwrap_or(-1))
        .with("relpersistence", |it| if it.is_temporary() { "t" } else { "p" })
        .with("relkind", |it| if it.is_view() { "v" } else { "r" })
        .with("relnatts", |it| it.attributes().count() as i64)
        .with("relchecks", |it| checks.get(&it.oid).map_or(0, |count| *count as i64))
        .maybe("reloptions", |it| it.table().map(options).filter(|options| !options.is_empty()))
        .finish()
}

/// What Hive knows of a table and PostgreSQL has no place for.
fn options(table: &Table) -> Vec<String> {
    let mut options = Vec::new();
    if table.is_partitioned() {
        let keys = table.partition_keys.iter().map(|key| &key.name);
        options.push(format!("partition_keys={}", keys.format(",")));
    }
    if let Some(bucketing) = &table.bucketing {
        let keys = bucketing.columns.iter().filter_map(|at| Some(&table.columns.get(*at)?.name));
        options.push(format!("bucket_keys={}", keys.format(",")));
        options.push(format!("buckets={}", bucketing.count));
    }
    if table.kind == TableKind::External {
        options.push("external=true".to_owned());
    }
    options
}

pub fn attributes(objects: &Objects) -> Contents {
    Contents::of(&objects.attributes())
        .with("attrelid", |it| it.relation.oid)
        .with("attname", |it| &it.column.name)
        .with("atttypid", |it| data_types::oid_of(&it.column.ty))
        .with("attlen", |it| i64::from(it.column.ty.postgres_size()))
        .with("attnum", |it| it.number)
        .with("attndims", |it| i64::from(data_types::is_array(&it.column.ty)))
        .with("atttypmod", |it| i64::from(it.column.ty.postgres_modifier()))
        .with("attnotnull", Attribute::is_required)
        .with("atthasdef", |it| it.default().is_some())
        .with("attcollation", |it| collation_of(&it.column.ty.postgres()))
        .finish()
}

pub fn defaults(objects: &Objects) -> Contents {
    let mut numbering = Numbering::default();
    let constrained = |it: &&Relation| it.table().is_some_and(|it| !it.constraints.is_empty());
    let attributes = objects.relations.iter().filter(constrained).flat_map(Relation::attributes);
    let defaults = attributes
        .filter(|it| it.default().is_some())
        .map(|it| (numbering.next(format!("{}.{}", it.relation.oid, it.number)), it));
    Contents::of(&defaults.collect_vec())
        .with("oid", |(oid, _)| *oid)
        .with("adrelid", |(_, it)| it.relation.oid)
        .with("adnum", |(_, it)| it.number)
        .maybe("adbin", |(_, it)| it.default())
        .finish()
}

/// Keys are left out. Nothing enforces Hive's, and a client would rely on them.
pub fn constraints(objects: &Objects) -> Contents {
    Contents::of(&objects.checks)
        .with("oid", |it| it.oid)
        .with("conname", |it| &it.name)
        .with("connamespace", |it| it.namespace)
        .with("conrelid", |it| it.relation)
        .with("conbin", |it| &it.condition)
        .finish()
}

/// The object, the system table that lists it, the column's number or 0, and the text.
type Comment<'a> = (Oid, Oid, i64, &'a str);

pub fn descriptions(objects: &Objects) -> Contents {
    let mut comments = database_comments(objects, PG_NAMESPACE);
    for relation in &objects.relations {
        comments.extend(relation.comment().map(|text| (relation.oid, PG_CLASS, 0, text)));
        let columns = relation.attributes();
        comments.extend(
            columns.filter_map(|it| Some((relation.oid, PG_CLASS, it.number, it.comment()?))),
        );
    }
    comment_rows(&comments)
}

pub fn database_descriptions(objects: &Objects) -> Contents {
    comment_rows(&database_comments(objects, PG_DATABASE))
}

fn database_comments(objects: &Objects, class: Oid) -> Vec<Comment<'_>> {
    objects.namespaces.iter().filter_map(|it| Some((it.oid, class, 0, it.comment()?))).collect()
}

fn comment_rows(comments: &[Comment]) -> Contents {
    Contents::of(comments)
        .with("objoid", |it| it.0)
        .with("classoid", |it| it.1)
        .with("objsubid", |it| it.2)
        .with("description", |it| it.3)
        .finish()
}

/// `pg_views`, or else `pg_tables`.
pub fn listing(objects: &Objects, of_views: bool) -> Contents {
    Contents::of(&objects.relations.iter().filter(|it| it.is_view() == of_views).collect_vec())
        .with("schemaname", |it| it.schema())
        .with("tablename viewname", |it| it.name())
        .with("tableowner viewowner", |it| it.owner())
        .maybe("definition", |it| it.view_text())
        .finish()
}

pub fn statistics(objects: &Objects) -> Contents {
    Contents::of(&objects.relations.iter().filter(|it| it.is_stored()).collect_vec())
        .with("relid", |it| it.oid)
        .with("schemaname", |it| it.schema())
        .with("relname", |it| it.name())
        .maybe("n_live_tup", |it| it.statistic("numRows"))
        .finish()
}
