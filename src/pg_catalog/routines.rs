//! The functions that look into the catalogs or act on the server.

use std::sync::Arc;
use std::time::Duration;

use super::objects::{PG_CATALOG_OID, Relation};
use super::privileges::{has_privilege, has_role};
use super::procedures::Procedure;
use super::{Catalog, Oid, PG_CATALOG, data_types};
use crate::error::Result;
use crate::functions::{self, Call, Function, Kind};
use crate::settings::{self, Settings};
use crate::types::Referent::{self, Class, Namespace};
use crate::types::{SystemType, Type, Typed};

const TEXT: Type = Type::String;
const OID: Type = Type::BigInt;
/// PostgreSQL's number for the one encoding that skep speaks.
const UTF8: i32 = 6;

pub struct Routine {
    pub function: Function,
    build: fn(Arc<Catalog>, Call) -> Result<Typed>,
}

macro_rules! routines {
    ($($($name:literal)|+, $usage:literal, $description:literal => $build:expr;)*) => {
        static ROUTINES: &[&[Routine]] = &[$({
            const BUILD: fn(Arc<Catalog>, Call) -> Result<Typed> = $build;
            const TEXTS: (&str, &str) = ($usage, $description);
            &[$(Routine { function: Function::described($name, TEXTS.0, TEXTS.1), build: BUILD }),+]
        }),*];
    };
}

routines! {
    "format_type", "(type, modifier)", "The name of a type." => |_, call| {
        call.takes(&[OID, Type::Int])?.seeing_nulls().text(|row, out| {
            let modifier = if row.is_null(1) { -1 } else { row.int(1) };
            *out = data_types::format(row.bigint(0), modifier).unwrap_or_else(|| "???".to_owned());
            (!row.is_null(0)).then_some(())
        })
    };
    "pg_typeof", "(value)", "The type that a client gets a value as." => |_, call| {
        let oid = data_types::oid_of(call.arity(1..=1)?.ty(0));
        Ok(Typed::new(datafusion::logical_expr::lit(oid), Type::System(SystemType::Reference(Referent::Type))))
    };
    "to_regclass", "(name)", "A table's oid, or NULL." => |catalog, call| find(catalog, call, Class);
    "to_regtype", "(name)", "A type's oid, or NULL." => |catalog, call| find(catalog, call, Referent::Type);
    "to_regproc", "(name)", "A function's oid, or NULL." => |catalog, call| find(catalog, call, Referent::Procedure);
    "to_regnamespace", "(name)", "A schema's oid, or NULL." => |catalog, call| find(catalog, call, Namespace);
    "to_regrole", "(name)", "A user's oid, or NULL." => |catalog, call| find(catalog, call, Referent::Role);

    "pg_table_is_visible", "(table)", "Whether a table's bare name means it." => |catalog, call| {
        call.takes(&[OID])?.boolean(move |row| -> Result<_> {
            Ok(catalog.objects()?.relation(row.bigint(0)).map(|relation| relation.is_visible))
        })
    };
    "pg_function_is_visible", "(function)", "Whether a function's bare name means it." => |catalog, call| {
        call.takes(&[OID])?.boolean(move |row| -> Result<_> {
            let current = catalog.objects()?.namespace_named(&catalog.viewer.context.database);
            let found = catalog.procedure(|it| it.oid == row.bigint(0))?;
            Ok(found.map(|it| it.namespace == PG_CATALOG_OID || Some(it.namespace) == current))
        })
    };
    "pg_type_is_visible" | "pg_collation_is_visible" | "pg_opclass_is_visible" | "pg_operator_is_visible"
        | "pg_opfamily_is_visible" | "pg_conversion_is_visible" | "pg_statistics_obj_is_visible", "(oid)",
        "True: all are in pg_catalog." => |_, call| call.takes(&[OID])?.boolean(|_| true);
    "current_schemas", "(with_system)", "The schemas in which a bare name is looked for." => |catalog, call| {
        let mut schemas = vec![functions::text(PG_CATALOG)];
        schemas.extend(catalog.objects()?.search_path.iter().map(|name| functions::text(name)));
        let list = |schemas: &[Typed]| functions::call("array", schemas.to_vec(), call.context);
        let (all, own) = (list(&schemas)?, list(&schemas[1..])?);
        let call = call.takes(&[Type::Boolean])?;
        call.apply("if", [call.arg(0), all, own])
    };
    "pg_my_temp_schema", "()", "0: a temporary table is in the schema that it was made in."
        => |_, call| call.takes(&[])?.bigint(|_| 0);
    "pg_is_other_temp_schema" | "pg_relation_is_publishable", "(oid)", "False: skep has no such thing."
        => |_, call| call.takes(&[OID])?.boolean(|_| false);

    "obj_description" | "shobj_description", "(object[, catalog])", "The comment on a table, schema or function." => |catalog, call| {
        describe(catalog, call, |catalog, oid| {
            let objects = catalog.objects()?;
            Ok(match (objects.relation(oid), objects.namespace(oid)) {
                (Some(relation), _) => relation.comment(),
                (_, Some(namespace)) => namespace.comment(),
                _ => catalog.procedure(|it| it.oid == oid)?.and_then(|it| it.description),
            }.map(str::to_owned))
        })
    };
    "col_description", "(table, number)", "The comment on a column." => |catalog, call| {
        by_name(&catalog, call)?.takes(&[OID, OID])?.text(move |row, out| -> Result<_> {
            let relation = catalog.objects()?.relation(row.bigint(0));
            let column = relation.and_then(|it| it.attributes().find(|it| it.number == row.bigint(1)));
            Ok(column.and_then(|it| it.comment()).map(|comment| out.push_str(comment)))
        })
    };
    "pg_get_userbyid", "(user)", "A user's name." => |catalog, call| describe(catalog, call, |catalog, oid| {
        Ok(Some(catalog.objects()?.role(oid).map_or_else(|| format!("unknown (OID={oid})"), str::to_owned)))
    });
    "pg_get_expr", "(expression, table[, pretty])", "The text of a default or a check."
        => |_, call| Ok(call.arity(2..=3)?.convert(0, &TEXT)?.arg(0));
    "pg_get_viewdef", "(view[, pretty])", "A view's query." => |catalog, call| {
        let call = by_name(&catalog, call)?;
        describe(catalog, call, |catalog, oid| {
            Ok(catalog.objects()?.relation(oid).and_then(Relation::view_text).map(str::to_owned))
        })
    };
    "pg_get_constraintdef", "(constraint[, pretty])", "A CHECK constraint's definition." => |catalog, call| {
        describe(catalog, call, |catalog, oid| {
            let check = catalog.objects()?.checks.iter().find(|check| check.oid == oid);
            Ok(check.map(|check| format!("CHECK ({})", check.condition)))
        })
    };
    "pg_get_function_arguments" | "pg_get_function_identity_arguments", "(function)", "A function's arguments."
        => |catalog, call| describe(catalog, call, |catalog, oid| Ok(catalog.procedure(|it| it.oid == oid)?.map(|it| it.arguments)));
    "pg_get_function_result", "(function)", "Whether a function gives a value or rows." => |catalog, call| {
        describe(catalog, call, |catalog, oid| {
            let result = |it: Procedure| if it.kind == Kind::Table { "SETOF record" } else { "\"any\"" };
            Ok(catalog.procedure(|it| it.oid == oid)?.map(result).map(str::to_owned))
        })
    };
    "pg_get_indexdef" | "pg_get_ruledef" | "pg_get_triggerdef" | "pg_get_partkeydef" | "pg_get_serial_sequence"
        | "pg_get_statisticsobjdef" | "pg_get_statisticsobjdef_columns" | "pg_get_functiondef"
        | "pg_get_function_sqlbody" | "pg_tablespace_location" | "pg_stat_get_numscans", "(object, ...)", "NULL: skep has no such thing."
        => |_, call| call.arity(1..=3)?.slice(|_| None);

    "pg_table_size" | "pg_relation_size" | "pg_total_relation_size", "(table)", "The bytes in a table's files." => |catalog, call| {
        by_name(&catalog, call)?.takes(&[OID])?.bigint(move |row| -> Result<_> {
            Ok(catalog.objects()?.relation(row.bigint(0)).and_then(|relation| catalog.size(relation)))
        })
    };
    "pg_indexes_size", "(table)", "0: skep has no indexes."
        => |catalog, call| by_name(&catalog, call)?.takes(&[OID])?.bigint(|_| 0);
    "pg_database_size", "(database)", "The bytes in the files of a database's tables." => |catalog, call| {
        call.takes(&[TEXT])?.bigint(move |row| -> Result<_> {
            let namespace = catalog.require(Namespace, row.text(0))?;
            let own = catalog.objects()?.relations.iter().filter(|it| it.namespace == namespace);
            Ok(Some(own.filter_map(|relation| catalog.size(relation)).sum::<i64>()))
        })
    };
    "pg_size_pretty", "(bytes)", "A size with its unit."
        => |_, call| call.takes(&[Type::BigInt])?.text(|row, out| *out = pretty_size(row.bigint(0)));

    "has_table_privilege" | "has_any_column_privilege" | "has_sequence_privilege", "([user, ]table, privileges)", "Whether a user may read or write a table."
        => |catalog, call| has_privilege(catalog, call, Class, 0);
    "has_column_privilege", "([user, ]table, column, privileges)", "Whether a user may read or write a column's table."
        => |catalog, call| has_privilege(catalog, call, Class, 1);
    "has_schema_privilege" | "has_database_privilege", "([user, ]database, privileges)", "Whether a user may read or write a database."
        => |catalog, call| has_privilege(catalog, call, Namespace, 0);
    "has_function_privilege", "([user, ]function, privileges)", "Whether a user may call a function."
        => |catalog, call| has_privilege(catalog, call, Referent::Procedure, 0);
    "pg_has_role", "([user, ]role, privileges)", "Whether a user is that one, or an admin." => has_role;

    "current_setting", "(name[, missing_ok])", "The value of a setting." => |catalog, call| {
        let missing_ok = call.literal(1).is_some_and(|flag| *flag == true.into());
        call.arity(1..=2)?.convert(0, &TEXT)?.text(move |row, out| {
            match catalog.viewer.context.settings.effective(row.text(0)) {
                None if !missing_ok => Err(settings::unknown(row.text(0))),
                value => Ok(value.map(|value| out.push_str(value))),
            }
        })
    };
    "set_config", "(name, value, local)", "Does what SET or SET LOCAL does, when the statement ends." => |catalog, call| {
        call.takes(&[TEXT, TEXT, Type::Boolean])?.convert(2, &TEXT)?.volatile().text(move |row, out| -> Result<_> {
            let mut settings = Settings::clone(&catalog.viewer.context.settings);
            settings.assign(row.text(0), row.text(1))?;
            catalog.viewer.server.assign(row.text(0), row.text(1), row.text(2) == "TRUE");
            Ok(settings.effective(row.text(0)).map(|value| out.push_str(value)))
        })
    };
    "pg_encoding_to_char", "(encoding)", "The name of an encoding."
        => |_, call| call.takes(&[Type::Int])?.slice(|row| Some(if row.int(0) == UTF8 { "UTF8" } else { "" }));
    "pg_client_encoding" | "getdatabaseencoding", "()", "UTF8." => |_, call| call.takes(&[])?.slice(|_| Some("UTF8"));
    "pg_is_in_recovery", "()", "False: skep has no standby servers." => |_, call| call.takes(&[])?.boolean(|_| false);
    "pg_advisory_unlock_all", "()", "Nothing: skep has no advisory locks." => |_, call| call.takes(&[])?.slice(|_| Some(""));
    "pg_sleep", "(seconds)", "Makes the statement wait before it goes on." => |catalog, call| {
        call.takes(&[Type::Double])?.volatile().text(move |row, _| {
            let time = Duration::try_from_secs_f64(row.double(0).max(0.0));
            catalog.viewer.server.pause(time.unwrap_or(Duration::MAX));
        })
    };
    "pg_backend_pid", "()", "This session's number." => |catalog, call| call.takes(&[])?.int(move |_| catalog.viewer.server.pid());
    "pg_cancel_backend", "(pid)", "Ends a session's running statement." => |catalog, call| interrupt(catalog, call, false);
    "pg_terminate_backend", "(pid)", "Ends a session." => |catalog, call| interrupt(catalog, call, true);
}

pub(super) fn all_routines() -> impl Iterator<Item = &'static Routine> {
    ROUTINES.iter().copied().flatten()
}

pub fn routine(name: &str) -> Option<&'static Routine> {
    all_routines().find(|routine| routine.function.name == name)
}

impl Routine {
    pub fn call(&'static self, catalog: &Arc<Catalog>, args: Vec<Typed>) -> Result<Typed> {
        (self.build)(Arc::clone(catalog), Call::new(&self.function, args, &catalog.viewer.context))
    }
}

impl Catalog {
    /// None if its files cannot be listed, which must not fail a listing of all tables.
    fn size(&self, relation: &Relation) -> Option<i64> {
        let Some(table) = relation.table().filter(|_| relation.is_stored()) else { return Some(0) };
        let snapshot = &self.viewer.snapshot;
        let files = snapshot.files(table, &snapshot.partitions(table, &[]).ok()?).ok()?;
        Some(files.iter().flatten().map(|file| file.size).sum::<u64>().cast_signed())
    }
}

/// Lets the first argument be a table's name in place of its oid.
fn by_name<'a>(catalog: &Arc<Catalog>, mut call: Call<'a>) -> Result<Call<'a>> {
    if call.ty(0).is_text() {
        call.args[0] = catalog.reference(call.arg(0), Class)?.plain();
    }
    Ok(call)
}

/// Text about the object whose oid is the first argument. A second one changes nothing.
fn describe(
    catalog: Arc<Catalog>,
    call: Call,
    text: fn(&Catalog, Oid) -> Result<Option<String>>,
) -> Result<Typed> {
    call.arity(1..=2)?.convert(0, &OID)?.text(move |row, out| -> Result<_> {
        Ok(text(&catalog, row.bigint(0))?.map(|text| *out = text))
    })
}

fn find(catalog: Arc<Catalog>, call: Call, referent: Referent) -> Result<Typed> {
    let oid = call.takes(&[TEXT])?.bigint(move |row| catalog.oid_of(referent, row.text(0)))?;
    Ok(Typed::new(oid.expr, Type::System(SystemType::Reference(referent))))
}

fn interrupt(catalog: Arc<Catalog>, call: Call, terminate: bool) -> Result<Typed> {
    let call = call.takes(&[Type::Int])?.volatile();
    call.boolean(move |row| catalog.interrupt(row.int(0), terminate).map(Some))
}

/// As in PostgreSQL, a unit serves until its number reaches 10,240.
fn pretty_size(bytes: i64) -> String {
    let (mut size, mut unit) = (bytes as f64, "bytes");
    for larger in ["kB", "MB", "GB", "TB", "PB"] {
        if size.abs().round() >= 10_240.0 {
            (size, unit) = (size / 1024.0, larger);
        }
    }
    format!("{} {unit}", size.round())
}
