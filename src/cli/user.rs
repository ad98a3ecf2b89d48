//! `skep user`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process;

use clap::{Args, Subcommand};
use itertools::Itertools;

use super::terminal::say;
use super::{DEFAULT_WAREHOUSE, assignment};
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::users::{FIRST_USER, Role, User, UserStore, Verifier};
use crate::warehouse::Warehouse;
use crate::{bail, error};

#[derive(Args)]
#[command(
    after_help = "A password is read from the first line of stdin, or asked for on a terminal. A change applies from the user's next login."
)]
pub struct UserArguments {
    /// The directory of the tables
    #[arg(long, value_name = "DIR", default_value = DEFAULT_WAREHOUSE, global = true)]
    warehouse: PathBuf,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Add a user, with the password on stdin
    Add {
        name: String,
        #[arg(long, value_enum, default_value = "read-only")]
        role: Role,
        /// Limit the user to these databases (repeatable)
        #[arg(long = "database", value_name = "DB", value_delimiter = ',')]
        databases: Vec<String>,
        /// A setting that the user's connections start with (repeatable)
        #[arg(long = "set", value_name = "NAME=VALUE", value_parser = assignment)]
        settings: Vec<(String, String)>,
    },
    /// Set a user's password from stdin
    Password { name: String },
    /// Print each user's name, role, databases and settings
    List,
    /// Remove a user
    Remove { name: String },
}

pub fn run(arguments: UserArguments) -> Result<()> {
    let store = UserStore::new(Warehouse::open(&arguments.warehouse)?.state_directory());
    match arguments.action {
        Action::Add { name, role, databases, settings } => {
            if name.is_empty() || name.contains(char::is_control) {
                bail!(InvalidName, "a user's name cannot be empty or hold a control character");
            }
            if role == Role::Admin && !databases.is_empty() {
                bail!(
                    InvalidParameterValue,
                    "an admin cannot be limited to some databases; use --role read-write"
                );
            }
            settings
                .iter()
                .try_for_each(|(name, value)| Settings::default().assign(name, value))?;
            let databases = (!databases.is_empty())
                .then(|| databases.iter().map(|name| name.to_lowercase()).collect());
            let user = User {
                name: name.clone(),
                role,
                databases,
                settings: settings.into_iter().collect(),
                verifier: Some(read_password()?),
            };
            store.update(|users| match users.insert(name.clone(), user) {
                Some(_) => Err(error!(DuplicateObject, "user {name} already exists")),
                None => Ok(()),
            })
        }
        Action::Password { name } => {
            let verifier = Some(read_password()?);
            store.update(|users| {
                users
                    .get_mut(&name)
                    .map(|user| user.verifier = verifier)
                    .ok_or_else(|| no_user(&name))
            })
        }
        Action::Remove { name } if name == FIRST_USER => {
            bail!(InsufficientPrivilege, "user {FIRST_USER} cannot be removed")
        }
        Action::Remove { name } => {
            store.update(|users| users.remove(&name).map(drop).ok_or_else(|| no_user(&name)))
        }
        Action::List => store.users()?.values().try_for_each(|user| {
            let databases = user
                .databases
                .as_ref()
                .map_or_else(|| "*".to_owned(), |names| names.iter().join(","));
            let settings =
                user.settings.iter().map(|(name, value)| format!("{name}={value}")).join(" ");
            Ok(writeln!(
                io::stdout(),
                "{}\t{}\t{databases}\t{settings}",
                user.name,
                user.role.name()
            )?)
        }),
    }
}

fn no_user(name: &str) -> Error {
    error!(UndefinedObject, "user {name} does not exist")
}

/// Never from an argument, which other users of the machine could see.
fn read_password() -> Result<Verifier> {
    let is_typed = io::stdin().is_terminal();
    let echo = |mode| process::Command::new("stty").arg(mode).status();
    if is_typed {
        echo("-echo")?;
        say("Password:");
    }
    let line = io::stdin().lines().next().transpose();
    if is_typed {
        echo("echo")?;
    }
    Verifier::new(&line?.unwrap_or_default())
        .map_err(|error| error.hint("Give it on the first line of stdin."))
}
