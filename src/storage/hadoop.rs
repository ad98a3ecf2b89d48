//! The site's Hadoop configuration, from `HADOOP_CONF_DIR`.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs, io};

use super::Location;
use crate::error;
use crate::error::{OnPath, Result};

static SETTINGS: LazyLock<Result<HashMap<String, String>>> = LazyLock::new(read);

pub fn setting(name: &str) -> Result<Option<&'static str>> {
    Ok(SETTINGS.as_ref().map_err(Clone::clone)?.get(name).map(String::as_str))
}

/// What `hdfs:///` stands for.
pub fn default_name_node() -> Result<String> {
    let authority = setting("fs.defaultFS")?.and_then(|url| url.strip_prefix("hdfs://"));
    authority.map(|authority| authority.trim_end_matches('/').to_owned()).ok_or_else(|| {
        error!(InvalidParameterValue, "hdfs:/// names no host, and fs.defaultFS is not on HDFS")
            .hint("Write hdfs://HOST:PORT/, or set HADOOP_CONF_DIR to the folder of core-site.xml.")
    })
}

/// Where a Hadoop site has the paths that name no store, given the location of its `default` database.
pub fn site_name_node(default: Option<&Location>) -> Option<String> {
    let host = default.and_then(Location::host).filter(|host| host.protocol() == "hdfs");
    default_name_node().ok().or(host.map(|host| host.authority.clone()))
}

fn read() -> Result<HashMap<String, String>> {
    let home = || env::var_os("HADOOP_HOME").map(|home| PathBuf::from(home).join("etc/hadoop"));
    let mut settings = HashMap::new();
    let Some(directory) = env::var_os("HADOOP_CONF_DIR").map(PathBuf::from).or_else(home) else {
        return Ok(settings);
    };
    for path in ["core-site.xml", "hdfs-site.xml"].map(|name| directory.join(name)) {
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            read => read.on_path("read", &path)?,
        };
        let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
        let document =
            roxmltree::Document::parse_with_options(&text, options).map_err(|cause| {
                error!(ConfigFileError, "{} is not valid XML at {}", path.display(), cause.pos())
            })?;
        for property in document.descendants().filter(|node| node.has_tag_name("property")) {
            let part = |tag| {
                let text = property.children().find(|node| node.has_tag_name(tag))?.text();
                text.map(|text| text.trim().to_owned())
            };
            settings.extend(part("name").zip(part("value")));
        }
    }
    Ok(settings)
}
