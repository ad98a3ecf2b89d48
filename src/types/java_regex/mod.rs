//! Java's regular expressions on Rust's engines.
//!
//! Most patterns run on the linear-time `regex` crate. Look-around, back-references and possessive
//! quantifiers need `fancy_regex`, which backtracks. A [`Shortcut`] answers most searches for a
//! match's place before the `regex` crate is asked.

mod shortcut;

use std::iter::Peekable;
use std::ops::Range;
use std::str::Chars;
use std::sync::OnceLock;

use self::shortcut::{GaveUp, Shortcut, UNSET};
use crate::error::Result;
use crate::{bail, error};

pub const LINE_ENDS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];

/// A compiled `java.util.regex.Pattern`.
#[derive(Debug)]
pub struct JavaRegex {
    /// Takes `$` for the very end of the text.
    linear: Option<regex::Regex>,
    /// Also lets `$` match before a last line break, as Java does.
    backtracking: Option<fancy_regex::Regex>,
    /// For `linear`.
    shortcut: OnceLock<Option<Shortcut>>,
}

/// Where each group of a match lies. Reused from match to match.
#[derive(Default)]
pub struct Groups {
    /// The start and the end of each.
    slots: Vec<usize>,
    locations: Option<regex::CaptureLocations>,
    /// Grows when the shortcut gives up and shrinks with every search, so that texts which do not
    /// suit it are seldom tried on it.
    distrust: u32,
}

impl Groups {
    const SETBACK: u32 = 8;

    /// Where a group lies, if it took part in the match.
    #[inline]
    pub fn range(&self, group: usize) -> Option<Range<usize>> {
        let [start, end] = *self.slots.as_chunks().0.get(group)?;
        (start != UNSET).then_some(start..end)
    }

    #[inline]
    pub fn text<'a>(&self, group: usize, text: &'a str) -> Option<&'a str> {
        text.get(self.range(group)?)
    }

    fn set(&mut self, ranges: impl Iterator<Item = Option<(usize, usize)>>) {
        self.slots.clear();
        self.slots.extend(ranges.flat_map(|range| range.map_or([UNSET; 2], Into::into)));
    }
}

fn overrun(error: fancy_regex::Error) -> error::Error {
    error!(ProgramLimitExceeded, "a regular expression needs too much backtracking: {error}")
}

impl JavaRegex {
    pub fn new(pattern: &str) -> Result<Self> {
        let invalid = |reason: &dyn std::fmt::Display| {
            let reason = reason.to_string();
            let reason = reason.lines().last().unwrap_or_default().trim_start_matches("error: ");
            error!(InvalidRegularExpression, "invalid regular expression \"{pattern}\": {reason}")
        };
        let translate =
            |backtracks| Translator::run(pattern, backtracks).map_err(|reason| invalid(&reason));
        let plain = translate(false)?;
        let linear = regex::Regex::new(&plain.out).ok().filter(|_| !plain.is_possessive);
        let backtracking = if linear.is_none() || plain.has_end_anchor {
            let source = translate(true)?.out;
            let mut builder = fancy_regex::RegexBuilder::new(&source);
            Some(builder.backtrack_limit(100_000_000).build().map_err(|error| invalid(&error))?)
        } else {
            None
        };
        Ok(Self { linear, backtracking, shortcut: OnceLock::new() })
    }

    /// A pattern that must match a whole text, as `Matcher.matches` requires.
    pub fn whole(pattern: &str) -> Result<Self> {
        Self::new(pattern)?;
        Self::new(&format!("\\A(?:{pattern})\\z"))
    }

    /// The number of groups, not counting the whole match.
    pub fn group_count(&self) -> usize {
        let linear = self.linear.as_ref().map(regex::Regex::captures_len);
        linear.or(self.backtracking.as_ref().map(fancy_regex::Regex::captures_len)).unwrap_or(1) - 1
    }

    pub fn group_named(&self, name: &str) -> Option<usize> {
        match (&self.linear, &self.backtracking) {
            (Some(regex), _) => regex.capture_names().position(|group| group == Some(name)),
            (_, regex) => regex.as_ref()?.capture_names().position(|group| group == Some(name)),
        }
    }

    #[inline]
    fn engine(&self, text: &str) -> Result<Engine<'_>> {
        Ok(match (&self.linear, &self.backtracking) {
            (Some(linear), None) => Engine::Linear(linear),
            (Some(linear), Some(_)) if !text.ends_with(LINE_ENDS) => Engine::Linear(linear),
            (_, Some(backtracking)) => Engine::Backtracking(backtracking),
            (None, None) => bail!(Internal, "a regular expression has no engine"),
        })
    }

    pub fn is_match(&self, text: &str) -> Result<bool> {
        match self.engine(text)? {
            Engine::Linear(regex) => Ok(regex.is_match(text)),
            Engine::Backtracking(regex) => regex.is_match(text).map_err(overrun),
        }
    }

    /// The first match at or after `start`. `groups` is only room to work in.
    #[inline]
    pub fn find(
        &self,
        text: &str,
        start: usize,
        groups: &mut Groups,
    ) -> Result<Option<Range<usize>>> {
        Ok(match self.engine(text)? {
            Engine::Linear(regex) => self
                .by_shortcut(regex, text, start, groups)
                .unwrap_or_else(|GaveUp| regex.find_at(text, start).map(|found| found.range())),
            Engine::Backtracking(regex) => {
                regex.find_from_pos(text, start).map_err(overrun)?.map(|found| found.range())
            }
        })
    }

    /// As [`find`](Self::find), and also fills `groups` if there is a match.
    #[inline]
    pub fn capture(
        &self,
        text: &str,
        start: usize,
        groups: &mut Groups,
    ) -> Result<Option<Range<usize>>> {
        match self.engine(text)? {
            Engine::Linear(regex) => {
                if let Ok(found) = self.by_shortcut(regex, text, start, groups) {
                    return Ok(found);
                }
                let reused = groups.locations.take().filter(|it| it.len() == regex.captures_len());
                let mut locations = reused.unwrap_or_else(|| regex.capture_locations());
                let count = regex
                    .captures_read_at(&mut locations, text, start)
                    .map_or(0, |_| regex.captures_len());
                groups.set((0..count).map(|group| locations.get(group)));
                groups.locations = Some(locations);
            }
            Engine::Backtracking(regex) => {
                let found = regex.captures_from_pos(text, start).map_err(overrun)?;
                let each = found.iter().flat_map(|found| found.iter());
                groups.set(each.map(|group| group.map(|group| (group.start(), group.end()))));
            }
        }
        Ok(groups.range(0))
    }

    #[inline]
    fn by_shortcut(
        &self,
        regex: &regex::Regex,
        text: &str,
        start: usize,
        groups: &mut Groups,
    ) -> Result<Option<Range<usize>>, GaveUp> {
        let shortcut = self.shortcut.get_or_init(|| Shortcut::new(regex.as_str()));
        groups.distrust = groups.distrust.saturating_sub(1);
        let shortcut =
            shortcut.as_ref().filter(|_| groups.distrust < Groups::SETBACK).ok_or(GaveUp)?;
        groups.slots.clear();
        groups.slots.resize(2 * regex.captures_len(), UNSET);
        shortcut
            .search(text, start, &mut groups.slots)
            .inspect_err(|GaveUp| groups.distrust += Groups::SETBACK)?;
        Ok(groups.range(0))
    }
}

enum Engine<'a> {
    Linear(&'a regex::Regex),
    Backtracking(&'a fancy_regex::Regex),
}

/// Where to look for the match after `found`. Java steps over a character after an empty match.
pub fn resume(text: &str, found: &Range<usize>) -> Option<usize> {
    let step = if found.is_empty() { text[found.end..].chars().next()?.len_utf8() } else { 0 };
    Some(found.end + step)
}

/// Rewrites a pattern where Java's syntax or meaning differs from Rust's.
struct Translator<'a> {
    rest: Peekable<Chars<'a>>,
    out: String,
    backtracks: bool,
    class_depth: usize,
    /// The letters of the flags that are on, for each open group.
    flags: Vec<String>,
    has_end_anchor: bool,
    is_possessive: bool,
}

type Translated<T = ()> = std::result::Result<T, &'static str>;

impl<'a> Translator<'a> {
    fn run(pattern: &'a str, backtracks: bool) -> Translated<Self> {
        let mut translator = Self {
            rest: pattern.chars().peekable(),
            out: String::new(),
            backtracks,
            class_depth: 0,
            flags: vec![String::new()],
            has_end_anchor: false,
            is_possessive: false,
        };
        while let Some(character) = translator.rest.next() {
            translator.step(character)?;
        }
        Ok(translator)
    }

    fn has_flag(&self, flag: char) -> bool {
        self.flags.last().is_some_and(|flags| flags.contains(flag))
    }

    fn literal(&mut self, character: char) {
        if character.is_ascii() && !character.is_ascii_alphanumeric() {
            self.out += &format!("\\x{:02x}", u32::from(character));
        } else {
            self.out.push(character);
        }
    }

    fn step(&mut self, character: char) -> Translated {
        match character {
            '\\' => return self.escape(),
            '[' => {
                self.class_depth += 1;
                self.out.push('[');
                self.out.extend(self.rest.next_if_eq(&'^'));
                self.out.extend(
                    self.rest
                        .next_if(|next| matches!(next, ']' | ':' | '-'))
                        .map(|next| format!("\\x{:02x}", u32::from(next))),
                );
            }
            ']' if self.class_depth > 0 => {
                self.class_depth -= 1;
                self.out.push(']');
            }
            '~' | ']' => self.literal(character),
            '-' if self.class_depth > 0 && self.out.ends_with([']', '}', '-']) => self.literal('-'),
            _ if self.class_depth > 0 => self.out.push(character),
            '.' if !self.has_flag('s') => self.out += "[^\\n\\r\\x{85}\\x{2028}\\x{2029}]",
            '$' if !self.has_flag('m') => self.end_anchor(),
            '(' => self.open_group(),
            ')' => {
                self.flags.truncate((self.flags.len() - 1).max(1));
                self.out.push(')');
            }
            '*' | '+' | '?' | '}' => {
                self.is_possessive |= self.rest.peek() == Some(&'+');
                self.out.push(character);
            }
            _ => self.out.push(character),
        }
        Ok(())
    }

    fn end_anchor(&mut self) {
        self.has_end_anchor = true;
        self.out += match self.backtracks {
            true => "(?=(?:\\r\\n|[\\n\\r\\x{85}\\x{2028}\\x{2029}])?\\z)",
            false => "\\z",
        };
    }

    fn open_group(&mut self) {
        let mut flags = self.flags.last().cloned().unwrap_or_default();
        self.out.push('(');
        if self.rest.next_if_eq(&'?').is_some() {
            self.out.push('?');
            let mut turns_on = true;
            while let Some(flag) = self.rest.next_if(|flag| "idmsuxU-".contains(*flag)) {
                turns_on &= flag != '-';
                flags.retain(|old| old != flag);
                flags.extend(turns_on.then_some(flag));
                // Rust's `u` is on already, and its `U` means something else.
                self.out.push(if "duU".contains(flag) { 'u' } else { flag });
                if self.out.ends_with("uu") || self.out.ends_with("-u") {
                    self.out.pop();
                }
            }
            if self.rest.next_if_eq(&')').is_some() {
                self.out.push(')');
                self.flags.pop();
            }
        }
        self.flags.push(flags);
    }

    fn digits(&mut self, radix: u32, most: usize) -> Translated<u32> {
        let next = || self.rest.next_if(|digit| digit.is_digit(radix));
        let digits: String = std::iter::from_fn(next).take(most).collect();
        u32::from_str_radix(&digits, radix).map_err(|_| "an escape lacks its digits")
    }

    fn code_point(&mut self, code: u32) -> Translated {
        self.literal(char::from_u32(code).ok_or("an escape names no character")?);
        Ok(())
    }

    fn class(&mut self, members: &str, is_negated: bool) {
        self.out += &format!("[{}{members}]", if is_negated { "^" } else { "" });
    }

    fn escape(&mut self) -> Translated {
        let letter = self.rest.next().ok_or("it ends with a backslash")?;
        let is_negated = letter.is_ascii_uppercase();
        match letter {
            'd' | 'D' | 'w' | 'W' | 's' | 'S' if self.has_flag('U') => {
                self.out.extend(['\\', letter])
            }
            'd' | 'D' => self.class("0-9", is_negated),
            'w' | 'W' => self.class("0-9A-Za-z_", is_negated),
            's' | 'S' => self.class("\\x20\\t-\\r", is_negated),
            'h' | 'H' => self.class("\\t\\p{Zs}", is_negated),
            'v' | 'V' => self.class("\\n-\\r\\x{85}\\x{2028}\\x{2029}", is_negated),
            'R' => self.out += "(?:\\r\\n|[\\n-\\r\\x{85}\\x{2028}\\x{2029}])",
            'Z' => self.end_anchor(),
            'p' | 'P' => self.property(is_negated),
            'Q' => {
                while let Some(character) = self.rest.next() {
                    if character == '\\' && self.rest.next_if_eq(&'E').is_some() {
                        break;
                    }
                    self.literal(character);
                }
            }
            'e' => self.literal('\x1b'),
            'c' => {
                let control = self.rest.next().ok_or("\\c lacks its letter")?;
                return self.code_point(u32::from(control) ^ 64);
            }
            '0' => return self.digits(8, 3).and_then(|code| self.code_point(code)),
            'x' if self.rest.next_if_eq(&'{').is_some() => {
                let code = self.digits(16, 6)?;
                self.rest.next_if_eq(&'}').ok_or("\\x{ is not closed")?;
                return self.code_point(code);
            }
            'u' => {
                let mut units = vec![self.digits(16, 4)? as u16];
                if (0xD800..0xDC00).contains(&units[0]) && self.rest.nth(1) == Some('u') {
                    units.push(self.digits(16, 4)? as u16);
                }
                let text =
                    String::from_utf16(&units).map_err(|_| "it has half a surrogate pair")?;
                text.chars().for_each(|character| self.literal(character));
            }
            _ if letter.is_ascii_alphanumeric() => self.out.extend(['\\', letter]),
            _ => self.literal(letter),
        }
        Ok(())
    }

    /// `\p{Name}`. The POSIX names cover only ASCII.
    fn property(&mut self, is_negated: bool) {
        const POSIX: [&str; 13] = [
            "Lower", "Upper", "ASCII", "Alpha", "Digit", "Alnum", "Punct", "Graph", "Print",
            "Blank", "Cntrl", "XDigit", "Space",
        ];
        let name: String = match self.rest.next() {
            Some('{') => self.rest.by_ref().take_while(|character| *character != '}').collect(),
            letter => letter.into_iter().collect(),
        };
        let members = match name.as_str() {
            name if POSIX.contains(&name) => format!("[:{}:]", name.to_lowercase()),
            "InCJKUnifiedIdeographs" | "InCJK_UNIFIED_IDEOGRAPHS" => {
                "\\x{4e00}-\\x{9fff}".to_owned()
            }
            "InCombiningDiacriticalMarks" => "\\x{300}-\\x{36f}".to_owned(),
            "InBasicLatin" => "[:ascii:]".to_owned(),
            name => {
                let name = ["Is", "In", "java"]
                    .iter()
                    .find_map(|prefix| name.strip_prefix(prefix))
                    .unwrap_or(name);
                format!("\\p{{{name}}}")
            }
        };
        self.class(&members, is_negated);
    }
}
