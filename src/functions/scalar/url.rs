//! Parts of a URL, as `java.net.URL` divides it.

use memchr::{memchr, memrchr};

use crate::error::Result;
use crate::functions::call::Call;
use crate::functions::registry::family;
use crate::types::{Type, Typed};

family!("URLs", Scalar {
    "parse_url", "parse_url(url, part[, key])", "The `HOST`, `PATH`, `QUERY`, `REF`, `PROTOCOL`, `FILE`, `AUTHORITY` or `USERINFO`, or one parameter of the query."
        => |call| call.arity(2..=3)?.convert_from(0, &Type::String)?.slice(|row| {
            let part = Url::parse(row.text(0))?.part(row.text(1))?;
            match row.args_from(2).next() {
                Some(key) => parameter(part, row.text(key)).filter(|_| row.text(1) == "QUERY"),
                None => Some(part),
            }
        });
});

/// A column of `parse_url_tuple`, whose part may be `QUERY:key`.
pub fn tuple_part(call: Call) -> Result<Typed> {
    call.takes(&[Type::String, Type::String])?.slice(|row| {
        let url = Url::parse(row.text(0))?;
        match row.text(1).strip_prefix("QUERY:") {
            Some(key) => parameter(url.part("QUERY")?, key),
            None => url.part(row.text(1)),
        }
    })
}

fn parameter<'a>(query: &'a str, key: &str) -> Option<&'a str> {
    let mut rest = Some(query);
    std::iter::from_fn(|| {
        let pair;
        (pair, rest) = cut(rest?, b'&');
        Some(pair)
    })
    .find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
}

/// The text before the first `mark`, and the text after it if there is one.
#[inline]
fn cut(text: &str, mark: u8) -> (&str, Option<&str>) {
    memchr(mark, text.as_bytes()).map_or((text, None), |at| (&text[..at], Some(&text[at + 1..])))
}

struct Url<'a> {
    protocol: &'static str,
    authority: Option<&'a str>,
    user: Option<&'a str>,
    host: &'a str,
    /// The path, the query and the fragment.
    rest: &'a str,
}

impl<'a> Url<'a> {
    /// Java reads only URLs whose protocol it has a handler for.
    const PROTOCOLS: [&'static str; 7] =
        ["http", "https", "ftp", "file", "mailto", "jar", "netdoc"];

    fn parse(text: &'a str) -> Option<Self> {
        let text = text.trim_ascii();
        let (protocol, rest) = text.split_at(text.bytes().position(|byte| byte == b':')?);
        let protocol =
            Self::PROTOCOLS.into_iter().find(|known| known.eq_ignore_ascii_case(protocol))?;
        let Some(rest) = rest.strip_prefix("://") else {
            return Some(Self {
                protocol,
                authority: None,
                user: None,
                host: "",
                rest: &rest[1..],
            });
        };
        let (authority, rest) =
            rest.split_at(memchr::memchr3(b'/', b'?', b'#', rest.as_bytes()).unwrap_or(rest.len()));
        let (user, place) = match cut(authority, b'@') {
            (user, Some(place)) => (Some(user), place),
            (place, None) => (None, place),
        };
        let host_end = match place.starts_with('[') {
            true => memrchr(b']', place.as_bytes())? + 1,
            false => cut(place, b':').0.len(),
        };
        let (host, port) = place.split_at(host_end);
        let is_valid = matches!(port, "" | ":")
            || port.strip_prefix(':')?.parse::<i32>().is_ok_and(|port| port >= -1);
        is_valid.then_some(Self { protocol, authority: Some(authority), user, host, rest })
    }

    fn part(&self, name: &str) -> Option<&'a str> {
        let file = || cut(self.rest, b'#').0;
        match name {
            "HOST" => Some(self.host),
            "PATH" => Some(cut(file(), b'?').0),
            "QUERY" => cut(file(), b'?').1,
            "REF" => cut(self.rest, b'#').1,
            "PROTOCOL" => Some(self.protocol),
            "FILE" => Some(file()),
            "AUTHORITY" => self.authority,
            "USERINFO" => self.user,
            _ => None,
        }
    }
}
