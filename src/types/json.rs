//! Scans JSON text in place, so that only what is asked for is decoded.

use std::ops::Range;

use super::short;

/// The text that a JSON string, with its quotes, stands for. `room` holds it if it has escapes.
#[inline]
pub fn text_of<'a>(string: &'a [u8], room: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    let inside = &string[1..string.len() - 1];
    if memchr::memchr(b'\\', inside).is_none() {
        return Some(inside);
    }
    room.clear();
    unescape_inside(inside, room).map(|()| &room[..])
}

/// Appends the text that a JSON string, with its quotes, stands for.
pub fn unescape(string: &[u8], out: &mut Vec<u8>) -> Option<()> {
    unescape_inside(&string[1..string.len() - 1], out)
}

fn unescape_inside(mut rest: &[u8], out: &mut Vec<u8>) -> Option<()> {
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

/// Steps over JSON and checks its grammar. Each method gives nothing for text that is invalid.
pub struct Scanner<'a> {
    text: &'a [u8],
    at: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, at: 0 }
    }

    /// Whether only white space is left.
    pub fn is_done(&self) -> bool {
        next(self.text, self.at).is_none()
    }

    /// The next bracket, comma or colon, or else the next value.
    pub fn token(&mut self) -> Option<&'a [u8]> {
        let (byte, at) = next(self.text, self.at)?;
        self.at =
            if b"{}[],:".contains(&byte) { at + 1 } else { value_end(self.text, byte, at, 0)? };
        self.text.get(at..self.at)
    }

    /// The text of the next value.
    pub fn value(&mut self) -> Option<&'a [u8]> {
        let (byte, at) = next(self.text, self.at)?;
        self.at = value_end(self.text, byte, at, 0)?;
        self.text.get(at..self.at)
    }

    /// Visits the keys, still in their quotes, and the values of the object at hand.
    #[inline]
    pub fn members(&mut self, mut visit: impl FnMut(&'a [u8], &'a [u8])) -> Option<()> {
        let text = self.text;
        let member = |key, first, start| {
            value_end(text, first, start, 0).inspect(|end| visit(key, &text[start..*end]))
        };
        object_end(text, self.at, member).map(|end| self.at = end)
    }

    /// Visits the elements of the array at hand.
    pub fn elements(self, visit: impl FnMut(&'a [u8])) -> Option<()> {
        array_end(self.text, self.at, 0, visit).map(drop)
    }

    /// Follows `keys` through the object at hand and those inside it, in the pass that checks it.
    /// Gives the value at which that ends, if any, and how many keys led there. The last of equal
    /// keys counts.
    pub fn follow(self, keys: &[String]) -> Option<Found<'a>> {
        let mut found = None;
        follow(self.text, self.at, keys, 0, &mut found, &mut |_| ())?;
        Some(found.map(|(value, followed)| (&self.text[value], followed)))
    }
}

/// A value, and how many keys led to it.
pub type Found<'a> = Option<(&'a [u8], usize)>;

/// Follows the same keys through one object after another. The objects of a column mostly differ
/// in some values alone, so each is compared with an earlier one, and only those values are parsed.
#[derive(Default)]
pub struct Follower<'a> {
    /// Ends with the object. Empty if there is none to compare with.
    model: &'a [u8],
    values: Vec<Stop>,
    /// Where the value starts that the keys lead to in the model.
    wanted: Option<usize>,
    /// How many objects to parse before the next is compared, and how many after a further miss.
    pause: u32,
    next_pause: u32,
}

/// A value that [`follow`] does not enter.
struct Stop {
    place: Range<usize>,
    depth: u32,
    /// Whether it would have, had the value been an object.
    is_on_the_way: bool,
}

impl<'a> Follower<'a> {
    /// As [`Scanner::follow`]. Call [`forget`](Self::forget) before `keys` change.
    #[inline]
    pub fn follow(&mut self, text: &'a [u8], keys: &[String]) -> Option<Found<'a>> {
        if self.pause > 0 {
            self.pause -= 1;
            return Scanner::new(text).follow(keys);
        }
        if let Some(value) = self.compare(text) {
            self.next_pause = 0;
            return Some(value.map(|value| (value, keys.len())));
        }
        self.pause = self.next_pause.saturating_sub(2);
        self.next_pause += 1;
        self.learn(text, keys)
    }

    pub fn forget(&mut self) {
        self.model = &[];
    }

    /// The wanted value, if `text` is the model with other valid values.
    #[inline]
    fn compare(&self, text: &'a [u8]) -> Option<Option<&'a [u8]>> {
        // The two agree from `at` in the text and from `from` in the model, up to `differs` in it.
        let (mut at, mut from, mut found) = (0, 0, None);
        let mut differs = short::common_start(text, self.model);
        for Stop { place, depth, .. } in &self.values {
            let start = (differs >= place.start).then_some(at + place.start - from)?;
            let mut end = start + place.len();
            if differs <= place.end {
                end = value_end(text, *text.get(start)?, start, *depth)?;
                (at, from) = (end, place.end);
                differs = from + short::common_start(&text[at..], self.model.get(from..)?);
            }
            if self.wanted == Some(place.start) {
                found = Some(&text[start..end]);
            }
        }
        (differs == self.model.len() && differs > 0).then_some(found)
    }

    fn learn(&mut self, text: &'a [u8], keys: &[String]) -> Option<Found<'a>> {
        let mut found = None;
        self.forget();
        self.values.clear();
        let end = follow(text, 0, keys, 0, &mut found, &mut |stop| self.values.push(stop))?;
        if !self.values.iter().any(|stop| stop.is_on_the_way) {
            (self.model, self.wanted) = (&text[..end], found.as_ref().map(|(at, _)| at.start));
        }
        Some(found.map(|(value, followed)| (&text[value], followed)))
    }
}

fn follow(
    text: &[u8],
    open: usize,
    keys: &[String],
    depth: u32,
    found: &mut Option<(Range<usize>, usize)>,
    visit: &mut impl FnMut(Stop),
) -> Option<usize> {
    let (name, followed) = (keys.get(depth as usize)?.as_bytes(), depth as usize + 1);
    object_end(text, open, |key, first, start| {
        let is_named = names(key, name);
        let is_on_the_way = is_named && followed < keys.len();
        if is_on_the_way && first == b'{' && depth < DEEPEST {
            *found = None;
            return follow(text, start, keys, depth + 1, found, visit);
        }
        let end = value_end(text, first, start, depth)?;
        if is_named {
            *found = Some((start..end, followed));
        }
        visit(Stop { place: start..end, depth, is_on_the_way });
        Some(end)
    })
}

/// Whether a key, in its quotes, stands for `name`.
#[inline(always)]
fn names(key: &[u8], name: &[u8]) -> bool {
    let written = &key[1..key.len() - 1];
    // Only a key that agrees up to an escape needs decoding.
    let same = written.iter().zip(name).take_while(|(a, b)| a == b && **a != b'\\').count();
    match written.get(same) {
        None => same == name.len(),
        Some(b'\\') => {
            let mut plain = Vec::new();
            unescape(key, &mut plain).is_some() && plain == name
        }
        Some(_) => false,
    }
}

const DEEPEST: u32 = 500;

/// The first byte from `at` on that is not white space, and its place.
#[inline(always)]
fn next(text: &[u8], mut at: usize) -> Option<(u8, usize)> {
    loop {
        match *text.get(at)? {
            byte @ b'!'.. => return Some((byte, at)),
            b' ' | b'\t' | b'\n' | b'\r' => at += 1,
            byte => return Some((byte, at)),
        }
    }
}

/// The end of the value that starts with `first` at `at`.
#[inline(always)]
fn value_end(text: &[u8], first: u8, at: usize, depth: u32) -> Option<usize> {
    match first {
        b'"' => string_end(text, at),
        b'-' | b'0'..=b'9' => number_end(text, at + usize::from(first == b'-')),
        _ => other_end(text, first, at, depth),
    }
}

fn other_end(text: &[u8], first: u8, at: usize, depth: u32) -> Option<usize> {
    let word = |word: &[u8]| text[at..].starts_with(word).then_some(at + word.len());
    match first {
        b'{' if depth < DEEPEST => {
            object_end(text, at, |_, first, start| value_end(text, first, start, depth + 1))
        }
        b'[' if depth < DEEPEST => array_end(text, at, depth + 1, |_| ()),
        b't' => word(b"true"),
        b'f' => word(b"false"),
        _ => word(b"null"),
    }
}

/// Looks for the closing quote eight bytes at a time, since most strings are too short for `memchr`.
#[inline(always)]
fn string_end(text: &[u8], quote: usize) -> Option<usize> {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let mut at = quote + 1;
    loop {
        if let Some(word) = text.get(at..)?.first_chunk().copied().map(u64::from_le_bytes) {
            let marks = |byte: u8| {
                let zeroed = word ^ (ONES * u64::from(byte));
                zeroed.wrapping_sub(ONES) & !zeroed & ONES << 7
            };
            let marks = marks(b'"') | marks(b'\\');
            if marks == 0 {
                at += 8;
                continue;
            }
            at += marks.trailing_zeros() as usize / 8;
        }
        match *text.get(at)? {
            b'"' => return Some(at + 1),
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
}

#[inline(always)]
fn number_end(text: &[u8], at: usize) -> Option<usize> {
    let digits = |from: usize| {
        let count = short::leading_digits(text.get(from..)?);
        (count > 0).then_some(from + count)
    };
    let mut at = digits(at)?;
    if text.get(at) == Some(&b'.') {
        at = digits(at + 1)?;
    }
    if let Some(b'e' | b'E') = text.get(at) {
        at = digits(at + 1 + usize::from(matches!(text.get(at + 1), Some(b'+' | b'-'))))?;
    }
    Some(at)
}

/// The end of the brackets that open at `open`. `item` takes the first byte and the place of each
/// item between them, and gives its end.
#[inline(always)]
fn items_end(
    text: &[u8],
    open: usize,
    close: u8,
    mut item: impl FnMut(u8, usize) -> Option<usize>,
) -> Option<usize> {
    let (mut byte, mut at) = next(text, open + 1)?;
    if byte == close {
        return Some(at + 1);
    }
    loop {
        (byte, at) = next(text, item(byte, at)?)?;
        if byte != b',' {
            return (byte == close).then_some(at + 1);
        }
        (byte, at) = next(text, at + 1)?;
    }
}

/// `member` takes each key, and the first byte and the place of its value, and gives that one's end.
#[inline(always)]
fn object_end<'a>(
    text: &'a [u8],
    open: usize,
    mut member: impl FnMut(&'a [u8], u8, usize) -> Option<usize>,
) -> Option<usize> {
    items_end(text, open, b'}', |first, key| {
        let key_end = string_end(text, key).filter(|_| first == b'"')?;
        let (b':', colon) = next(text, key_end)? else { return None };
        let (first, start) = next(text, colon + 1)?;
        member(&text[key..key_end], first, start)
    })
}

#[inline(always)]
fn array_end<'a>(
    text: &'a [u8],
    open: usize,
    depth: u32,
    mut visit: impl FnMut(&'a [u8]),
) -> Option<usize> {
    items_end(text, open, b']', |first, start| {
        value_end(text, first, start, depth).inspect(|end| visit(&text[start..*end]))
    })
}
