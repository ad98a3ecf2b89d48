//! The types of PostgreSQL's system catalogs. Each is a label on BIGINT or STRING.

use serde::{Deserialize, Serialize};

use super::{Type, Typed};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub enum SystemType {
    Oid,
    Name,
    /// `"char"`: one letter, or none.
    Letter,
    /// An oid that is read and printed as the name of what it stands for.
    Reference(Referent),
}

/// What `regclass` and its kin stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub enum Referent {
    Class,
    Type,
    Procedure,
    Namespace,
    Role,
}

const NAMES: &[(&str, SystemType)] = &[
    ("oid", SystemType::Oid),
    ("name", SystemType::Name),
    ("\"char\"", SystemType::Letter),
    ("regclass", SystemType::Reference(Referent::Class)),
    ("regtype", SystemType::Reference(Referent::Type)),
    ("regproc", SystemType::Reference(Referent::Procedure)),
    ("regprocedure", SystemType::Reference(Referent::Procedure)),
    ("regnamespace", SystemType::Reference(Referent::Namespace)),
    ("regrole", SystemType::Reference(Referent::Role)),
];

impl SystemType {
    pub fn named(name: &str) -> Option<Self> {
        NAMES.iter().find(|(own, _)| *own == name).map(|(_, ty)| *ty)
    }

    pub fn name(self) -> &'static str {
        NAMES.iter().find(|(_, ty)| *ty == self).map_or("oid", |(name, _)| name)
    }

    /// The Hive type that holds its values.
    pub fn base(self) -> Type {
        match self {
            Self::Oid | Self::Reference(_) => Type::BigInt,
            Self::Name | Self::Letter => Type::String,
        }
    }
}

impl Type {
    pub const OID: Self = Self::System(SystemType::Oid);

    /// This type in Hive's types alone. It has the same storage.
    #[must_use]
    pub fn plain(&self) -> Self {
        self.rewrite(&|ty| if let Self::System(system) = ty { system.base() } else { ty })
    }
}

impl Typed {
    #[must_use]
    pub fn plain(self) -> Self {
        Self::new(self.expr, self.ty.plain())
    }
}
