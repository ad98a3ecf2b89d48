//! Accounts, and what each may touch.

mod scram;
mod store;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use self::scram::Verifier;
pub use self::store::{UserStore, generate_password, write_private};
use crate::bail;
use crate::error::Result;

/// The admin that every warehouse has.
pub const FIRST_USER: &str = "skep";

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// Runs queries, and makes temporary tables
    ReadOnly,
    /// Also changes tables and databases
    ReadWrite,
    /// Also runs TRANSFORM, and sees and ends other users' statements
    Admin,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    pub role: Role,
    /// The only databases that the user may touch, if there is such a limit.
    pub databases: Option<BTreeSet<String>>,
    /// Settings that each of the user's connections starts with.
    pub settings: BTreeMap<String, String>,
    pub verifier: Option<Verifier>,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::ReadOnly => "read-only",
            Self::ReadWrite => "read-write",
            Self::Admin => "admin",
        }
    }
}

impl User {
    pub fn admin(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            role: Role::Admin,
            databases: None,
            settings: BTreeMap::new(),
            verifier: None,
        }
    }

    pub fn is_admin(&self) -> bool {
        self.role == Role::Admin
    }

    pub fn can_read(&self, database: &str) -> bool {
        self.databases.as_ref().is_none_or(|allowed| allowed.contains(database))
    }

    pub fn check_read(&self, database: &str) -> Result<()> {
        if !self.can_read(database) {
            bail!(
                InsufficientPrivilege,
                "permission denied for database {database}: user {} is limited to others",
                self.name
            );
        }
        Ok(())
    }

    /// Whether the user may write anything at all.
    pub fn check_writer(&self) -> Result<()> {
        if self.role == Role::ReadOnly {
            bail!(InsufficientPrivilege, "permission denied: user {} is read-only", self.name);
        }
        Ok(())
    }

    pub fn check_write(&self, database: &str) -> Result<()> {
        self.check_writer().and_then(|()| self.check_read(database))
    }
}
