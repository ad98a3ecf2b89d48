//! `regclass` and its kin: from a name to an oid, and back.

use std::sync::Arc;

use super::objects::Objects;
use super::{Catalog, Oid, data_types};
use crate::error::{Code, Error, Result};
use crate::functions::{self, Call, Function, name_parts, quote_name};
use crate::types::{Referent, SystemType, Type, Typed};

/// Kernels with equal names and arguments are taken to be equal, so a last argument of these two
/// names the referent.
static OID_OF: Function = Function::described("oid_of", "name::regclass", "");
static NAME_OF: Function = Function::described("name_of", "oid::regclass::text", "");

impl Catalog {
    /// Reads text as the name of a `referent`, or as its oid if it is digits.
    pub fn reference(self: &Arc<Self>, name: Typed, referent: Referent) -> Result<Typed> {
        let catalog = Arc::clone(self);
        let oid = self
            .call(&OID_OF, name, referent)
            .bigint(move |row| catalog.require(referent, row.text(0)).map(Some))?;
        let ty = Type::System(SystemType::Reference(referent));
        Ok(match functions::constant(&oid)? {
            Some(oid) => Typed::literal(oid.to_array()?, ty)?,
            None => Typed::new(oid.expr, ty),
        })
    }

    /// The name of what `oid` stands for, or its digits if there is no such thing.
    pub fn referent_name(self: &Arc<Self>, oid: Typed, referent: Referent) -> Result<Typed> {
        let catalog = Arc::clone(self);
        self.call(&NAME_OF, oid, referent).text(move |row, out| -> Result<_> {
            *out = match row.bigint(0) {
                0 => "-".to_owned(),
                oid => catalog.name_of(referent, oid)?.unwrap_or_else(|| oid.to_string()),
            };
            Ok(Some(()))
        })
    }

    fn call(&self, function: &'static Function, value: Typed, referent: Referent) -> Call<'_> {
        let kind = functions::text(SystemType::Reference(referent).name());
        Call::new(function, vec![value.plain(), kind], &self.viewer.context)
    }

    pub(super) fn require(&self, referent: Referent, name: &str) -> Result<Oid> {
        let (code, noun) = match referent {
            Referent::Class => (Code::UndefinedTable, "table"),
            Referent::Type => (Code::UndefinedObject, "type"),
            Referent::Procedure => (Code::UndefinedFunction, "function"),
            Referent::Namespace => (Code::InvalidSchemaName, "schema"),
            Referent::Role => (Code::UndefinedObject, "user"),
        };
        match name.parse::<u32>() {
            Ok(oid) => Ok(oid.into()),
            Err(_) => self
                .oid_of(referent, name)?
                .ok_or_else(|| Error::new(code, format!("{noun} {name} does not exist"))),
        }
    }

    pub(super) fn oid_of(&self, referent: Referent, written: &str) -> Result<Option<Oid>> {
        let mut parts = name_parts(written).unwrap_or_default();
        let (name, schema) = (parts.pop().unwrap_or_default(), parts.pop());
        let lower = name.to_lowercase();
        Ok(match referent {
            Referent::Class => relation_named(self.objects()?, schema, &lower),
            Referent::Type => data_types::named(written),
            Referent::Procedure => self.procedure(|it| it.name == lower)?.map(|it| it.oid),
            Referent::Namespace => self.objects()?.namespace_named(&lower),
            Referent::Role => self.objects()?.role_named(&name),
        })
    }

    fn name_of(&self, referent: Referent, oid: Oid) -> Result<Option<String>> {
        Ok(match referent {
            Referent::Class => self.objects()?.relation(oid).map(|it| match it.is_visible {
                true => quote_name(it.name()),
                false => format!("{}.{}", quote_name(it.schema()), quote_name(it.name())),
            }),
            Referent::Type => data_types::format(oid, -1),
            Referent::Procedure => self.procedure(|it| it.oid == oid)?.map(|it| it.name),
            Referent::Namespace => self.objects()?.namespace(oid).map(|it| quote_name(&it.name)),
            Referent::Role => self.objects()?.role(oid).map(quote_name),
        })
    }
}

fn relation_named(objects: &Objects, schema: Option<String>, name: &str) -> Option<Oid> {
    let schema = schema.map(|schema| schema.to_lowercase());
    let mut named = objects.relations_named(name);
    let found = named.find(|it| schema.as_ref().map_or(it.is_visible, |own| own == it.schema()));
    found.map(|relation| relation.oid)
}
