//! `pg_proc`: the built-in functions, those that users have declared, and those of `pg_type`.

use std::sync::LazyLock;

use super::data_types::transfer_functions;
use super::objects::{Numbering, PG_CATALOG_OID};
use super::routines::all_routines;
use super::{Catalog, Contents, Oid};
use crate::error::Result;
use crate::functions::{self, Kind};

const FIRST_BUILT_IN: Oid = 5000;

/// A macro, or a function of CREATE FUNCTION.
pub struct Declared {
    /// None for one that is the session's own.
    pub database: Option<String>,
    pub name: String,
    pub arguments: String,
}

#[derive(Clone)]
pub(super) struct Procedure {
    pub oid: Oid,
    pub namespace: Oid,
    pub name: String,
    pub arguments: String,
    pub description: Option<&'static str>,
    pub kind: Kind,
}

static BUILT_IN: LazyLock<Vec<Procedure>> = LazyLock::new(|| {
    let transfers = transfer_functions().map(|name| (name, None));
    let named = functions::names().filter(|name| name.starts_with(char::is_alphabetic));
    let named = named.map(|name| (name.to_owned(), functions::lookup(name)));
    let routines = all_routines().map(|it| (it.function.name.to_owned(), Some(&it.function)));
    let procedure =
        |((name, function), oid): ((String, Option<&'static functions::Function>), _)| {
            let arguments = function.and_then(|it| it.usage.split_once('(')?.1.strip_suffix(')'));
            Procedure {
                oid,
                namespace: PG_CATALOG_OID,
                name,
                arguments: arguments.unwrap_or_default().to_owned(),
                description: function.map(|it| it.description),
                kind: function.map_or(Kind::Scalar, functions::Function::kind),
            }
        };
    transfers.chain(named).chain(routines).zip(FIRST_BUILT_IN..).map(procedure).collect()
});

pub(super) fn built_in_oid(name: &str) -> Option<Oid> {
    BUILT_IN.iter().find(|procedure| procedure.name == name).map(|found| found.oid)
}

impl Catalog {
    fn declared(&self) -> Result<Vec<Procedure>> {
        let (objects, mut numbering) = (self.objects()?, Numbering::default());
        let procedure = |declared: &Declared| {
            let database = declared.database.as_ref().unwrap_or(&self.viewer.context.database);
            Some(Procedure {
                namespace: objects.namespace_named(database)?,
                oid: numbering.next(format!("function {database}.{}", declared.name)),
                name: declared.name.clone(),
                arguments: declared.arguments.clone(),
                description: None,
                kind: Kind::Scalar,
            })
        };
        Ok(self.viewer.declared.iter().filter_map(procedure).collect())
    }

    pub(super) fn procedure(
        &self,
        is_meant: impl Fn(&Procedure) -> bool,
    ) -> Result<Option<Procedure>> {
        match BUILT_IN.iter().find(|procedure| is_meant(procedure)) {
            Some(found) => Ok(Some(found.clone())),
            None => Ok(self.declared()?.into_iter().find(is_meant)),
        }
    }
}

pub(super) fn procedures(catalog: &Catalog) -> Result<Contents> {
    Ok(Contents::of(&[BUILT_IN.clone(), catalog.declared()?].concat())
        .with("oid", |it| it.oid)
        .with("proname prosrc", |it| &it.name)
        .with("pronamespace", |it| it.namespace)
        .with("prokind", |it| match it.kind {
            Kind::Scalar | Kind::Table => "f",
            Kind::Aggregate => "a",
            Kind::Window => "w",
        })
        .with("proretset", |it| it.kind == Kind::Table)
        .finish())
}
