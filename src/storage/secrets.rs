//! Keeps credentials that a statement spells out from the log and from errors.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

/// The user and password of a URL, whose password may hold slashes, and the value that is
/// assigned to a setting such as `fs.s3a.secret.key`.
const SECRETS: &str = r#"(?ix)
    (?<before> \b [a-z0-9]+ :// ) [^\s'"/:@]+ : (?: [^\s'"@/]* | [0-9]* [^\s'"@/0-9] [^\s'"@]* ) (?<after> @ )
  | (?<name> \b fs \. [\w.-]* (?: secret | access\.?key | session\.token ) [\w.]* ['"]? \s* = \s* ) [^\s;,)]+"#;

pub fn without_secrets(text: &str) -> Cow<'_, str> {
    static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(SECRETS).ok());
    let may_hold_one = text.contains('@') || text.contains("fs.");
    match may_hold_one.then(|| PATTERN.as_ref()).flatten() {
        Some(pattern) => pattern.replace_all(text, "${before}${name}***${after}"),
        None => text.into(),
    }
}
