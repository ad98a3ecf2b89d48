//! Scans JSON text in place, so that only what is asked for is decoded.

use memchr::memchr2;

/// Appends the text that a JSON string, with its quotes, stands for.
pub fn unescape(string: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let mut rest = &string[1..string.len() - 1];
    let unit = |digits: &[u8]| u16::from_str_radix(str::from_utf8(digits.get(..4)?).ok()?, 16).ok();
    while let Some(at) = memchr::memchr(b'\\', rest) {
        out.extend_from_slice(&rest[..at]);
        let letter = *rest.get(at + 1)?;
        rest = &rest[at + 2..];
        let character = match letter {
            b'b' => '\x08',
            b'f' => '\x0c',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            b'u' => {
                let second = rest.get(4..)?.strip_prefix(b"\\u").and_then(unit);
                let character = char::decode_utf16([unit(rest)?].into_iter().chain(second))
                    .next()?
                    .unwrap_or('?');
                rest = &rest[6 * character.len_utf16() - 2..];
                character
            }
            _ => {
                out.push(letter);
                continue;
            }
        };
        out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
    }
    out.extend_from_slice(rest);
    Some(())
}

/// Steps over JSON and checks its grammar.
pub struct Scanner<'a> {
    text: &'a [u8],
    at: usize,
    depth: u32,
}

impl<'a> Scanner<'a> {
    const DEEPEST: u32 = 500;

    pub fn new(text: &'a [u8]) -> Self {
        Self { text, at: 0, depth: 0 }
    }

    /// The next byte that is not white space.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.get(self.at)? {
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline]
    fn take(&mut self, byte: u8) -> Option<()> {
        (self.peek()? == byte).then(|| self.at += 1)
    }

    /// The next bracket, comma or colon, or else the next value.
    pub fn token(&mut self) -> Option<&'a [u8]> {
        if !b"{}[],:".contains(&self.peek()?) {
            return self.value();
        }
        self.at += 1;
        Some(&self.text[self.at - 1..self.at])
    }

    /// The text of the next value.
    #[inline]
    pub fn value(&mut self) -> Option<&'a [u8]> {
        let first = self.peek()?;
        let start = self.at;
        match first {
            b'"' => self.string()?,
            b'{' => self.members(&mut |_, _| ())?,
            b'[' => self.each_element(&mut |_| ())?,
            b'-' | b'0'..=b'9' => self.number()?,
            _ => {
                let words = [&b"true"[..], b"false", b"null"];
                self.at += words.iter().find(|word| self.text[start..].starts_with(word))?.len();
            }
        }
        Some(&self.text[start..self.at])
    }

    #[inline]
    fn string(&mut self) -> Option<()> {
        self.at += 1;
        loop {
            self.at += memchr2(b'"', b'\\', self.text.get(self.at..)?)? + 1;
            if self.text[self.at - 1] == b'"' {
                return Some(());
            }
            self.at += 1;
        }
    }

    fn number(&mut self) -> Option<()> {
        let mut skip = |allowed: fn(&u8) -> bool, most: usize| {
            let count =
                self.text[self.at..].iter().take(most).take_while(|byte| allowed(byte)).count();
            self.at += count;
            (count > 0).then_some(())
        };
        skip(|byte| *byte == b'-', 1);
        skip(u8::is_ascii_digit, usize::MAX)?;
        if skip(|byte| *byte == b'.', 1).is_some() {
            skip(u8::is_ascii_digit, usize::MAX)?;
        }
        if skip(|byte| matches!(byte, b'e' | b'E'), 1).is_some() {
            skip(|byte| matches!(byte, b'+' | b'-'), 1);
            skip(u8::is_ascii_digit, usize::MAX)?;
        }
        Some(())
    }

    /// Steps over the brackets at hand and the comma-separated items between them.
    #[inline]
    fn items(&mut self, close: u8, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.at += 1;
        self.depth = Some(self.depth + 1).filter(|depth| *depth <= Self::DEEPEST)?;
        if self.take(close).is_none() {
            item(self)?;
            while self.take(b',').is_some() {
                item(self)?;
            }
            self.take(close)?;
        }
        self.depth -= 1;
        Some(())
    }

    /// Visits the object's keys, still in their quotes, and their values.
    pub fn members(&mut self, visit: &mut dyn FnMut(&'a [u8], &'a [u8])) -> Option<()> {
        self.items(b'}', |scanner| {
            let start = (scanner.peek()? == b'"').then_some(scanner.at)?;
            scanner.string()?;
            let key = &scanner.text[start..scanner.at];
            scanner.take(b':')?;
            scanner.value().map(|value| visit(key, value))
        })
    }

    fn each_element(&mut self, visit: &mut dyn FnMut(&'a [u8])) -> Option<()> {
        self.items(b']', |scanner| scanner.value().map(&mut *visit))
    }

    pub fn elements(mut self, mut visit: impl FnMut(&'a [u8])) -> Option<()> {
        self.each_element(&mut visit)
    }

    /// The last value that the object gives `name`. The outer `None` is for invalid JSON.
    pub fn member(mut self, name: &str) -> Option<Option<&'a [u8]>> {
        let (mut found, mut plain) = (None, Vec::new());
        self.members(&mut |key, value| {
            let written = &key[1..key.len() - 1];
            let is_match = written == name.as_bytes()
                || written.len() > name.len() && written.contains(&b'\\') && {
                    plain.clear();
                    unescape(key, &mut plain).is_some() && plain == name.as_bytes()
                };
            if is_match {
                found = Some(value);
            }
        })?;
        Some(found)
    }
}
