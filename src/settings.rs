//! The settings of one session, as the layers below the session read them.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use chrono_tz::{TZ_VARIANTS, Tz};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::{bail, error};

/// The PostgreSQL release that skep answers as.
pub const SERVER_VERSION: &str = "15.0";

/// How `"x"` and backslashes are read (`skep.quoting`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Quoting {
    #[default]
    Auto,
    Hive,
    Postgres,
}

/// A setting of PostgreSQL's or of skep's own. Any other name with a dot in it is Hive's.
#[derive(Debug)]
pub struct Parameter {
    pub name: &'static str,
    pub default: &'static str,
    pub values: Values,
    pub description: &'static str,
}

/// What a [`Parameter`] may be set to.
#[derive(Debug)]
pub enum Values {
    Fixed,
    Text,
    Switch,
    Integer,
    Duration,
    Zone,
    OneOf(&'static [&'static str]),
    /// Only the default is supported, which may be spelled starting with any of these.
    Only(&'static [&'static str]),
}

const ISOLATION: Values =
    Values::OneOf(&["read uncommitted", "read committed", "repeatable read", "serializable"]);
const LEVELS: Values = Values::OneOf(&[
    "debug", "debug5", "debug4", "debug3", "debug2", "debug1", "log", "info", "notice", "warning",
    "error",
]);

macro_rules! parameters {
    ($($name:literal = $default:expr, $values:expr, $description:literal;)*) => {
        pub const PARAMETERS: &[Parameter] = &[
            $(Parameter { name: $name, default: $default, values: $values, description: $description },)*
        ];
    };
}

parameters! {
    "application_name" = "", Values::Text, "The name that the client gives itself.";
    "backslash_quote" = "safe_encoding", Values::Fixed, "Whether \\' may stand for a quote.";
    "bytea_output" = "hex", Values::Only(&["hex"]), "How BINARY is printed.";
    "client_encoding" = "UTF8", Values::Only(&["utf8", "utf-8", "unicode", "sql_ascii"]), "The encoding of the client's text.";
    "client_min_messages" = "notice", LEVELS, "The lowest level of message that is sent.";
    "DateStyle" = "ISO, MDY", Values::Only(&["iso"]), "How dates are printed.";
    "default_table_access_method" = "hive", Values::Fixed, "Clients ask for this; every table is Hive's files.";
    "default_transaction_deferrable" = "off", Values::Switch, "Has no effect, as no reader waits.";
    "default_transaction_isolation" = "read committed", ISOLATION, "The isolation level of new transactions.";
    "default_transaction_read_only" = "off", Values::Switch, "Whether new transactions are read-only.";
    "escape_string_warning" = "off", Values::Switch, "Has no effect, as skep never gives this warning.";
    "extra_float_digits" = "1", Values::Integer, "Has no effect, as every digit that matters is printed.";
    "idle_in_transaction_session_timeout" = "0", Values::Duration, "Ends a connection that is idle in a transaction for this long.";
    "in_hot_standby" = "off", Values::Fixed, "Whether this is a standby server.";
    "integer_datetimes" = "on", Values::Fixed, "Whether binary timestamps are integers.";
    "IntervalStyle" = "postgres", Values::OneOf(&["postgres", "iso_8601"]), "How intervals are printed.";
    "is_superuser" = "off", Values::Fixed, "Whether the user is an admin.";
    "jit" = "off", Values::Switch, "Has no effect, as skep compiles nothing at run time.";
    "lc_collate" = "C", Values::Fixed, "The order of strings.";
    "lc_ctype" = "C", Values::Fixed, "The classes of characters.";
    "lock_timeout" = "0", Values::Duration, "Has no effect, as no statement waits for another transaction.";
    "max_identifier_length" = "255", Values::Fixed, "The longest name of a table or database.";
    "max_index_keys" = "32", Values::Fixed, "Clients ask for this; skep has no indexes.";
    "role" = "none", Values::Only(&["none"]), "The role in use, which is always the user's own.";
    "search_path" = "default", Values::Text, "The databases in which tables are looked for; the first is the current one.";
    "server_encoding" = "UTF8", Values::Fixed, "The encoding of the server's text.";
    "server_version" = SERVER_VERSION, Values::Fixed, "The PostgreSQL release that skep answers as.";
    "server_version_num" = "150000", Values::Fixed, "The same, as a number.";
    "session_authorization" = "", Values::Fixed, "The user.";
    "skep.distribute" = "auto", Values::OneOf(&["auto", "always", "never"]), "Which statements go to the workers, if the server has any.";
    "skep.distribute.bytes" = "32000000", Values::Integer, "How much a statement must read to go to the workers.";
    "skep.output" = "postgres", Values::OneOf(&["postgres", "hive"]), "Whether values are sent with PostgreSQL's types or as Hive prints them.";
    "skep.progress" = "off", Values::Switch, "Whether progress and a closing line are sent as notices.";
    "skep.quoting" = "auto", Values::OneOf(&["auto", "hive", "postgres"]), "How double quotes and backslashes are read.";
    "skep.rules" = "on", Values::Switch, "Whether the planner may take shortcuts, such as finding first rows without a sort.";
    "skep.split.bytes" = "0", Values::Integer, "How much of a file one task reads at a time. 0 lets skep choose.";
    "standard_conforming_strings" = "off", Values::Switch, "On exactly when skep.quoting is postgres.";
    "statement_timeout" = "0", Values::Duration, "Cancels a statement that runs for longer than this.";
    "synchronous_commit" = "on", Values::Text, "Has no effect, as every commit is synced.";
    "TimeZone" = "UTC", Values::Zone, "The session's time zone, also called hive.local.time.zone.";
    "transaction_isolation" = "read committed", ISOLATION, "The isolation level of this transaction.";
    "transaction_read_only" = "off", Values::Switch, "Whether this transaction is read-only.";
}

/// Hive's two names for the number of reducers.
const REDUCERS: [&str; 2] = ["mapred.reduce.tasks", "mapreduce.job.reduces"];
const HIVE_TIME_ZONE: &str = "hive.local.time.zone";

pub fn parameter(name: &str) -> Option<&'static Parameter> {
    PARAMETERS.iter().find(|parameter| parameter.name.eq_ignore_ascii_case(name))
}

/// Setting names and their values. Readers supply the default of a setting of Hive's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    values: BTreeMap<String, String>,
}

impl Settings {
    /// Sets a value without a check.
    pub fn set(&mut self, name: &str, value: &str) {
        self.values.insert(name.to_lowercase(), value.to_owned());
    }

    /// Sets a value that a user gave, and the settings that go with it.
    pub fn assign(&mut self, name: &str, value: &str) -> Result<()> {
        let name = name.to_lowercase();
        let value = match parameter(&name) {
            Some(parameter) => parameter.check(value)?,
            None if name == HIVE_TIME_ZONE => java_zone(value)?.name().to_owned(),
            None if name.starts_with("skep.") => return Err(unknown(&name)),
            None => value.to_owned(),
        };
        match (name.as_str(), value.as_str()) {
            ("skep.quoting", mode) => {
                self.set("standard_conforming_strings", on_off(mode == "postgres"))
            }
            ("standard_conforming_strings", "on") => self.set("skep.quoting", "postgres"),
            ("standard_conforming_strings", _) if self.quoting() == Quoting::Postgres => {
                self.set("skep.quoting", "auto")
            }
            _ => {}
        }
        for name in synonyms(&name) {
            self.set(name, &value);
        }
        Ok(())
    }

    /// Gives a setting, and those that go with it, the value that it has in `other`.
    pub fn restore(&mut self, name: &str, other: &Self) {
        let name = name.to_lowercase();
        let quoting = ["skep.quoting", "standard_conforming_strings"];
        for name in
            if quoting.contains(&name.as_str()) { quoting.to_vec() } else { synonyms(&name) }
        {
            match other.get(name) {
                Some(value) => self.set(name, value),
                None => drop(self.values.remove(name)),
            }
        }
    }

    /// `name` is in lower case.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    /// The value, or else the default of a [`Parameter`]. `name` is in any case.
    pub fn effective(&self, name: &str) -> Option<&str> {
        self.get(&name.to_lowercase()).or_else(|| Some(parameter(name)?.default))
    }

    /// What has been set, in order of name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values.iter().map(|(name, value)| (name.as_str(), value.as_str()))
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

    /// A time limit; `None` where it is 0.
    pub fn limit(&self, name: &str) -> Option<Duration> {
        self.get(name).and_then(parse_duration).filter(|limit| !limit.is_zero())
    }

    pub fn time_zone(&self) -> Tz {
        self.get("timezone").and_then(|name| name.parse().ok()).unwrap_or(Tz::UTC)
    }

    pub fn quoting(&self) -> Quoting {
        match self.get("skep.quoting") {
            Some("hive") => Quoting::Hive,
            Some("postgres") => Quoting::Postgres,
            _ => Quoting::Auto,
        }
    }

    pub fn prints_as_hive(&self) -> bool {
        self.get("skep.output") == Some("hive")
    }
}

impl Parameter {
    /// The value in its usual spelling.
    fn check(&self, value: &str) -> Result<String> {
        let (name, lower) = (self.name, value.trim().to_lowercase());
        let invalid = |expected: &str| {
            error!(InvalidParameterValue, "{name} must be {expected}, not \"{value}\"")
        };
        Ok(match self.values {
            Values::Fixed => bail!(CantChangeRuntimeParam, "{name} cannot be changed"),
            Values::Text => value.to_owned(),
            Values::Switch => match lower.as_str() {
                "on" | "true" | "yes" | "1" => "on".to_owned(),
                "off" | "false" | "no" | "0" => "off".to_owned(),
                _ => return Err(invalid("on or off")),
            },
            Values::Integer => {
                lower.parse::<i32>().map_err(|_| invalid("a whole number"))?.to_string()
            }
            Values::Duration => match parse_duration(&lower)
                .ok_or_else(|| invalid("a time such as 500ms or 2min"))?
                .as_millis()
            {
                0 => "0".to_owned(),
                millis if millis % 1000 == 0 => format!("{}s", millis / 1000),
                millis => format!("{millis}ms"),
            },
            Values::Zone => postgres_zone(value)?.name().to_owned(),
            Values::OneOf(choices) if choices.contains(&lower.as_str()) => lower,
            Values::OneOf(choices) => {
                return Err(invalid(&format!("one of {}", choices.join(", "))));
            }
            Values::Only(spellings)
                if spellings.iter().any(|each| lower.trim_matches('\'').starts_with(each)) =>
            {
                self.default.to_owned()
            }
            Values::Only(_) => bail!(
                FeatureNotSupported,
                "{name} = {value} is not supported; it is always {}",
                self.default
            ),
        })
    }
}

pub fn unknown(name: &str) -> Error {
    let known = PARAMETERS.iter().map(|parameter| parameter.name);
    error!(UndefinedObject, "unrecognized configuration parameter \"{name}\"").suggest(name, known)
}

pub fn on_off(value: bool) -> &'static str {
    if value { "on" } else { "off" }
}

fn synonyms(name: &str) -> Vec<&str> {
    let groups = [REDUCERS, ["timezone", HIVE_TIME_ZONE]];
    groups.into_iter().find(|group| group.contains(&name)).map_or_else(|| vec![name], Vec::from)
}

/// `250` (milliseconds), `30s`, `2min`, `12h` or `3d`.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let seconds = match unit.trim() {
        "" | "ms" => 0.001,
        "s" => 1.0,
        "min" => 60.0,
        "h" => 3600.0,
        "d" => 86_400.0,
        _ => return None,
    };
    Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? * seconds).ok()
}

/// The machine's time zone, which Hive uses too.
pub fn local_zone() -> Tz {
    let name = std::env::var("TZ").ok().or_else(|| iana_time_zone::get_timezone().ok());
    name.and_then(|name| name.trim_start_matches(':').parse().ok()).unwrap_or(Tz::UTC)
}

/// PostgreSQL follows POSIX, where `GMT+8` and `+08:00` are west of Greenwich; a bare `8` is east.
fn postgres_zone(name: &str) -> Result<Tz> {
    zone(name, if name.parse::<i32>().is_ok() { -1 } else { 1 })
}

fn java_zone(name: &str) -> Result<Tz> {
    if name.is_empty() || name.eq_ignore_ascii_case("local") {
        Ok(local_zone())
    } else {
        zone(name, -1)
    }
}

/// `west` is 1 where a positive offset is west of Greenwich, and -1 where it is east.
fn zone(name: &str, west: i32) -> Result<Tz> {
    let named = |name: &str| {
        TZ_VARIANTS.iter().find(|zone| zone.name().eq_ignore_ascii_case(name)).copied()
    };
    let offset = || {
        let hours =
            name.trim_start_matches("GMT").trim_start_matches("UTC").trim_end_matches(":00");
        named(&format!("Etc/GMT{:+}", i32::from(hours.parse::<i8>().ok()?) * west))
    };
    named(name).or_else(offset).ok_or_else(|| {
        error!(InvalidParameterValue, "unknown time zone \"{name}\"")
            .hint("Give a name such as Europe/Oslo, or an offset in whole hours.")
    })
}
