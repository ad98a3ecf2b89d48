//! The settings of one session, as the layers below the session read them.

use std::collections::BTreeMap;
use std::str::FromStr;

use chrono_tz::Tz;

use crate::error;
use crate::error::Result;

/// How `"x"` and backslashes are read (`skep.quoting`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Quoting {
    #[default]
    Auto,
    Hive,
    Postgres,
}

/// Setting names and their values as the user wrote them. Readers supply the default.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    values: BTreeMap<String, String>,
}

impl Settings {
    pub fn set(&mut self, name: &str, value: &str) {
        self.values.insert(name.to_lowercase(), value.to_owned());
    }

    /// `name` is in lower case.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    pub fn flag(&self, name: &str, default: bool) -> bool {
        self.get(name).map_or(default, |value| {
            ["true", "on"].iter().any(|word| value.eq_ignore_ascii_case(word))
        })
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let parse = |value: &str| {
            value.parse().map_err(|_| {
                error!(InvalidParameterValue, "{name} must be a number, not \"{value}\"")
            })
        };
        self.get(name).map(parse).transpose()
    }

    pub fn time_zone(&self) -> Tz {
        self.get("timezone").and_then(|name| name.parse().ok()).unwrap_or(Tz::UTC)
    }
}
