//! Where S3 is and who skep is there: the environment, then Hadoop's settings, then the files of
//! the AWS command line. With no key in any, the library asks for the machine's role.

use std::collections::HashMap;
use std::path::PathBuf;
use std::{env, fs};

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};

use super::hadoop;
use crate::error::Result;

/// Each setting's name in `core-site.xml` and in a profile.
const CREDENTIALS: [(Key, &str, &str); 3] = [
    (Key::AccessKeyId, "fs.s3a.access.key", "aws_access_key_id"),
    (Key::SecretAccessKey, "fs.s3a.secret.key", "aws_secret_access_key"),
    (Key::Token, "fs.s3a.session.token", "aws_session_token"),
];
const ADDRESS: [(Key, &str, &str); 2] = [
    (Key::Endpoint, "fs.s3a.endpoint", "endpoint_url"),
    (Key::Region, "fs.s3a.endpoint.region", "region"),
];

pub fn configure(mut builder: AmazonS3Builder, bucket: &str) -> Result<AmazonS3Builder> {
    let profile = profile();
    let in_hadoop = |name: &str| -> Result<Option<&str>> {
        let own = name.replacen("fs.s3a.", &format!("fs.s3a.bucket.{bucket}."), 1);
        Ok(hadoop::setting(&own)?.or(hadoop::setting(name)?))
    };
    let in_profile = |name: &str| profile.get(name).map(String::as_str);

    if let Ok(endpoint) = env::var("AWS_ENDPOINT_URL_S3") {
        builder = builder.with_endpoint(endpoint);
    }
    for (key, hadoop_name, profile_name) in ADDRESS {
        let value = in_hadoop(hadoop_name)?.or(in_profile(profile_name));
        if let Some(value) = value.filter(|_| builder.get_config_value(&key).is_none()) {
            builder = builder.with_config(key, value);
        }
    }
    // The parts of a key come from one source, never from two.
    let is_set = |key| builder.get_config_value(&key).is_some();
    if !is_set(Key::AccessKeyId) && !is_set(Key::WebIdentityTokenFile) {
        let hadoop_has_key = in_hadoop(CREDENTIALS[0].1)?.is_some();
        for (key, hadoop_name, profile_name) in CREDENTIALS {
            let value =
                if hadoop_has_key { in_hadoop(hadoop_name)? } else { in_profile(profile_name) };
            if let Some(value) = value {
                builder = builder.with_config(key, value);
            }
        }
    }
    if let Some(mut endpoint) = builder.get_config_value(&Key::Endpoint) {
        if !endpoint.contains("://") {
            let is_plain = in_hadoop("fs.s3a.connection.ssl.enabled")? == Some("false");
            endpoint.insert_str(0, if is_plain { "http://" } else { "https://" });
        }
        builder = builder.with_allow_http(endpoint.starts_with("http://")).with_endpoint(endpoint);
    }
    Ok(builder)
}

/// The settings of `AWS_PROFILE` in `~/.aws/config` and `~/.aws/credentials`.
fn profile() -> HashMap<String, String> {
    let wanted = env::var("AWS_PROFILE").unwrap_or_else(|_| "default".to_owned());
    let mut settings = HashMap::new();
    for (variable, name) in
        [("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")]
    {
        let usual = || Some(env::home_dir()?.join(".aws").join(name));
        let path = env::var_os(variable).map(PathBuf::from).or_else(usual);
        let text = path.and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default();
        let mut is_wanted = false;
        for line in text.lines().map(str::trim) {
            if let Some(section) = line.strip_prefix('[').and_then(|line| line.strip_suffix(']')) {
                is_wanted = section.trim_start_matches("profile ").trim() == wanted;
            } else if let Some((key, value)) = line.split_once('=').filter(|_| is_wanted) {
                settings.insert(key.trim().to_owned(), value.trim().to_owned());
            }
        }
    }
    settings
}
