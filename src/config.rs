//! The server's configuration file, and the sizes and times that flags share with it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;

use crate::error;
use crate::error::{OnPath, Result};
use crate::settings::{Settings, parse_duration};

/// `conf/skep.toml` describes each key. A flag takes the place of the key of the same name.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub warehouse: Option<PathBuf>,
    pub metastore: Option<String>,
    pub listen: Option<String>,
    pub metrics_listen: Option<String>,
    pub threads: Option<std::num::NonZeroUsize>,
    pub memory_limit: Option<Size>,
    pub allow_local_files: Vec<PathBuf>,
    pub allow_url: Vec<String>,
    pub allow_transform: bool,
    pub workers: Vec<String>,
    pub worker_timeout: Option<Time>,
    pub max_connections: Option<usize>,
    pub login_timeout: Option<Time>,
    pub shutdown_timeout: Option<Time>,
    pub log_format: LogFormat,
    pub tls: Option<CertificateFiles>,
    pub trash: Trash,
    settings: BTreeMap<String, toml::Value>,
}

/// PEM files.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CertificateFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Trash {
    pub retention: Option<Time>,
    pub max_size: Option<Size>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path).on_path("read", path)?;
        toml::from_str(&text).map_err(|cause| {
            let line = cause.span().map_or(1, |span| text[..span.start].matches('\n').count() + 1);
            error!(ConfigFileError, "{}, line {line}: {}", path.display(), cause.message())
        })
    }

    /// What every session starts with.
    pub fn settings(&self) -> Result<Settings> {
        fn assign(settings: &mut Settings, name: &str, value: &toml::Value) -> Result<()> {
            match value {
                toml::Value::String(text) => settings.assign(name, text),
                toml::Value::Integer(number) => settings.assign(name, &number.to_string()),
                toml::Value::Boolean(flag) => settings.assign(name, &flag.to_string()),
                // TOML reads `a.b = 1` as a table `a`.
                toml::Value::Table(table) => table
                    .iter()
                    .try_for_each(|(key, value)| assign(settings, &format!("{name}.{key}"), value)),
                _ => Err(error!(
                    ConfigFileError,
                    "{name} must be a string, a whole number, true or false"
                )),
            }
        }
        let mut settings = Settings::default();
        for (name, value) in &self.settings {
            if !name.contains('.')
                && !value.is_table()
                && crate::settings::parameter(name).is_none()
            {
                return Err(crate::settings::unknown(name).within("[settings]"));
            }
            assign(&mut settings, name, value).map_err(|error| error.within("[settings]"))?;
        }
        Ok(settings)
    }
}

/// Bytes, written as `4GB` or `512MB`. The units are powers of 1024.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Size(pub usize);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = unit.to_lowercase();
        let power = ["", "k", "m", "g", "t"].iter().position(|prefix| {
            ["", "b", "ib"].iter().any(|suffix| format!("{prefix}{suffix}") == unit)
        });
        match (number.trim().parse::<f64>(), power) {
            (Ok(number), Some(power)) if number >= 0.0 => {
                Ok(Self((number * 1024_f64.powi(power as i32)) as usize))
            }
            _ => Err(format!("\"{text}\" is not a size such as 512MB or 4GB")),
        }
    }
}

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// A length of time, written as `30s`, `10min`, `12h` or `3d`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Time(pub Duration);

impl TryFrom<String> for Time {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse_duration(&text)
            .map(Self)
            .ok_or_else(|| format!("\"{text}\" is not a time such as 30s, 10min, 12h or 3d"))
    }
}

/// Half of the memory of the machine, or of the container if it has less.
pub fn default_memory_limit() -> usize {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let machine = read("/proc/meminfo")
        .split_whitespace()
        .nth(1)
        .and_then(|kilobytes| kilobytes.parse::<usize>().ok());
    let limits = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let container = limits.into_iter().filter_map(|path| read(path).trim().parse().ok());
    container.fold(machine.map_or(8 << 30, |kilobytes| kilobytes * 1024), usize::min) / 2
}
