//! `has_table_privilege` and its kin, answered from a user's role and databases.

use std::sync::Arc;

use super::{Catalog, Oid};
use crate::error::Result;
use crate::functions::{self, Call};
use crate::types::{Referent, Type, Typed};
use crate::users::User;
use crate::{bail, error};

const READING: &[&str] = &["select", "usage", "connect", "execute", "temp", "temporary"];
const WRITING: &[&str] =
    &["insert", "update", "delete", "truncate", "references", "trigger", "create", "maintain"];

/// The arguments are a user, who may be left out, the object, `extra` others, and the privileges.
pub fn has_privilege(
    catalog: Arc<Catalog>,
    mut call: Call,
    referent: Referent,
    extra: usize,
) -> Result<Typed> {
    if call.args.len() == 2 + extra {
        call.args.insert(0, functions::text(&catalog.viewer.user.name));
    }
    let mut call = call.arity(3 + extra..=3 + extra)?;
    call.args.drain(2..2 + extra);
    if call.ty(1).is_text() {
        call.args[1] = catalog.reference(call.arg(1), referent)?.plain();
    }
    let users = catalog.users()?;
    call.takes(&[Type::String, Type::BigInt, Type::String])?.boolean(move |row| -> Result<_> {
        let user = catalog.user_among(&users, row.text(0))?;
        let Some((database, is_writable)) = catalog.home_of(referent, row.bigint(1))? else {
            return Ok(None);
        };
        let mut is_held = false;
        for privilege in row.text(2).to_lowercase().split(',').map(str::trim) {
            is_held |= match privilege {
                // Nobody passes a privilege on: `skep user` gives them all.
                _ if privilege.ends_with("with grant option") => false,
                _ if READING.contains(&privilege) => database.is_none_or(|it| user.can_read(it)),
                _ if WRITING.contains(&privilege) => {
                    is_writable && database.is_some_and(|it| user.check_write(it).is_ok())
                }
                _ => bail!(InvalidParameterValue, "unrecognized privilege type: \"{privilege}\""),
            };
        }
        Ok(Some(is_held))
    })
}

/// An admin has every role, and anyone else only their own.
pub fn has_role(catalog: Arc<Catalog>, mut call: Call) -> Result<Typed> {
    if call.args.len() == 2 {
        call.args.insert(0, functions::text(&catalog.viewer.user.name));
    }
    let users = catalog.users()?;
    call.takes(&[Type::String, Type::String, Type::String])?.boolean(move |row| -> Result<_> {
        let (user, role) = (catalog.user_among(&users, row.text(0))?, row.text(1));
        Ok(Some(user.is_admin() || catalog.role_name(role)? == user.name))
    })
}

impl Catalog {
    fn role_name<'a>(&'a self, name_or_oid: &'a str) -> Result<&'a str> {
        let objects = self.objects()?;
        Ok(name_or_oid.parse().ok().and_then(|oid| objects.role(oid)).unwrap_or(name_or_oid))
    }

    fn user_among<'a>(&self, users: &'a [User], name_or_oid: &str) -> Result<&'a User> {
        let name = self.role_name(name_or_oid)?;
        let found = users.iter().find(|user| user.name == name);
        found.ok_or_else(|| error!(UndefinedObject, "user {name} does not exist"))
    }

    /// The database that holds an object, unless it is the system's, and whether it takes writes.
    fn home_of(&self, referent: Referent, oid: Oid) -> Result<Option<(Option<&str>, bool)>> {
        let objects = self.objects()?;
        Ok(match referent {
            Referent::Class => {
                objects.relation(oid).map(|it| (it.table().map(|_| it.schema()), it.is_stored()))
            }
            Referent::Namespace => {
                objects.namespace(oid).map(|it| (it.database.as_ref().map(|_| &*it.name), true))
            }
            Referent::Type | Referent::Procedure | Referent::Role => Some((None, false)),
        })
    }
}
