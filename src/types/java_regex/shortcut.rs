//! A small backtracking matcher for the short texts that columns hold.
//!
//! To place groups, the `regex` crate passes over a match three times, a byte at a step. This takes
//! a literal or a run of a class in one step. It gives up on a search that takes more than a few
//! steps for each byte, or that must classify a character beyond ASCII, so matching stays linear.

use memchr::memmem::Finder;
use regex_syntax::hir::{Class, Hir, HirKind, Look, Repetition};

/// The slot of a group that took no part in the match.
pub const UNSET: usize = usize::MAX;
const MOST_NODES: usize = 200;
/// Also bounds the depth of recursion.
const MOST_STEPS: usize = 2000;

type ByteSet = [bool; 256];
const EVERY_BYTE: ByteSet = [true; 256];

#[derive(Debug)]
pub struct Shortcut {
    nodes: Vec<Node>,
    entry: usize,
    opening: Opening,
}

#[derive(Debug)]
struct Node {
    step: Step,
    next: usize,
    /// The bytes at which the rest of a match can start from here.
    first: ByteSet,
}

#[derive(Debug)]
enum Step {
    Accept,
    Literal(Box<[u8]>),
    Run(Box<Run>),
    /// Tries this node before the next.
    Prefer(usize),
    Save(usize),
    TextStart,
    TextEnd,
}

/// A class, repeated.
#[derive(Debug)]
struct Run {
    /// Only those in ASCII.
    members: ByteSet,
    has_wide_members: bool,
    min: usize,
    max: usize,
    is_greedy: bool,
}

/// What every match starts with.
#[derive(Debug)]
enum Opening {
    TextStart,
    Literal(Box<Finder<'static>>),
    /// A run without a limit. If it fails at one byte, it fails from each of its later ones.
    Run(Box<ByteSet>),
    Other,
}

pub struct GaveUp;

impl Shortcut {
    /// `pattern` is in the syntax of the `regex` crate. Not every one has a shortcut.
    pub fn new(pattern: &str) -> Option<Self> {
        let accept = Node { step: Step::Accept, next: 0, first: EVERY_BYTE };
        let mut this = Self { nodes: vec![accept], entry: 0, opening: Opening::Other };
        this.entry = this.compile(&regex_syntax::parse(pattern).ok()?, 0)?;
        let path = std::iter::successors(Some(this.entry), |node| Some(this.nodes[*node].next));
        let mut steps = path.map(|node| &this.nodes[node].step);
        this.opening = match steps.find(|step| !matches!(step, Step::Save(_)))? {
            Step::TextStart => Opening::TextStart,
            Step::Literal(bytes) => Opening::Literal(Finder::new(bytes).into_owned().into()),
            Step::Run(run) if run.max == usize::MAX => Opening::Run(run.members.into()),
            _ => Opening::Other,
        };
        Some(this)
    }

    /// Adds the nodes that match `hir` and go on to `next`, and returns the first.
    fn compile(&mut self, hir: &Hir, next: usize) -> Option<usize> {
        match hir.kind() {
            HirKind::Empty => Some(next),
            HirKind::Literal(literal) => self.add(Step::Literal(literal.0.clone()), next),
            HirKind::Class(_) => self.add(Step::Run(Run::of(hir)?.into()), next),
            HirKind::Look(Look::Start) => self.add(Step::TextStart, next),
            HirKind::Look(Look::End) => self.add(Step::TextEnd, next),
            HirKind::Look(_) => None,
            HirKind::Repetition(repetition) => self.repeat(repetition, next),
            HirKind::Capture(group) => {
                let slot = 2 * group.index as usize;
                let close = self.add(Step::Save(slot + 1), next)?;
                let inside = self.compile(&group.sub, close)?;
                self.add(Step::Save(slot), inside)
            }
            HirKind::Concat(parts) => {
                parts.iter().try_rfold(next, |next, part| self.compile(part, next))
            }
            HirKind::Alternation(branches) => {
                let (last, others) = branches.split_last()?;
                others.iter().try_rfold(self.compile(last, next)?, |otherwise, branch| {
                    let branch = self.compile(branch, next)?;
                    self.add(Step::Prefer(branch), otherwise)
                })
            }
        }
    }

    fn repeat(&mut self, repetition: &Repetition, next: usize) -> Option<usize> {
        let Repetition { min, max, greedy: is_greedy, ref sub } = *repetition;
        if let Some(run) = Run::of(sub) {
            let (min, max) = (min as usize, max.map_or(usize::MAX, |max| max as usize));
            return self.add(Step::Run(Run { min, max, is_greedy, ..run }.into()), next);
        }
        // Engines differ on how often they repeat something that matches nothing.
        sub.properties().minimum_len().filter(|length| *length > 0 || max == Some(1))?;
        let choice = |this: &mut Self, again: usize| {
            let body = this.compile(sub, again)?;
            let (preferred, otherwise) = if is_greedy { (body, next) } else { (next, body) };
            this.add(Step::Prefer(preferred), otherwise)
        };
        let optional = match max {
            Some(max) => (min..max).try_fold(next, |again, _| choice(self, again))?,
            None => {
                // The body leads back to the choice, which takes the place of a stand-in.
                let again = self.add(Step::Accept, next)?;
                choice(self, again)?;
                self.nodes.swap_remove(again);
                again
            }
        };
        (0..min).try_fold(optional, |next, _| self.compile(sub, next))
    }

    fn add(&mut self, step: Step, next: usize) -> Option<usize> {
        let after = &self.nodes[next].first;
        let first = std::array::from_fn(|byte| match &step {
            Step::Accept => true,
            Step::Literal(bytes) => bytes.first() == Some(&(byte as u8)),
            Step::Run(run) => {
                run.members[byte]
                    || (run.has_wide_members && byte > 0x7f)
                    || (run.min == 0 && after[byte])
            }
            Step::Prefer(other) => after[byte] || self.nodes[*other].first[byte],
            Step::Save(_) | Step::TextStart => after[byte],
            Step::TextEnd => false,
        });
        self.nodes.push(Node { step, next, first });
        (self.nodes.len() <= MOST_NODES).then(|| self.nodes.len() - 1)
    }

    /// Puts the start and end of each group of the first match at or after `start` in `slots`,
    /// which must be [`UNSET`].
    #[inline]
    pub fn search(&self, text: &str, mut start: usize, slots: &mut [usize]) -> Result<(), GaveUp> {
        let steps = MOST_STEPS.min(2 * self.nodes.len() + (text.len() - start));
        let mut search = Search { nodes: &self.nodes, text: text.as_bytes(), slots, steps };
        let first = &self.nodes[self.entry].first;
        while let Some(rest) = search.text.get(start..) {
            let skipped = match &self.opening {
                Opening::TextStart => (start == 0).then_some(0),
                Opening::Literal(finder) => finder.find(rest),
                _ => Some(rest.iter().take_while(|byte| !first[usize::from(**byte)]).count()),
            };
            let Some(skipped) = skipped else { break };
            start += skipped;
            if text.is_char_boundary(start)
                && let Some(end) = search.end_from(self.entry, start)?
            {
                (search.slots[0], search.slots[1]) = (start, end);
                break;
            }
            if let Opening::Run(members) = &self.opening {
                start += count_members(members, &search.text[start..]);
            }
            start += 1;
        }
        Ok(())
    }
}

impl Run {
    /// One character of a class, or one given character in ASCII.
    fn of(hir: &Hir) -> Option<Self> {
        let ranges: Vec<(char, char)> = match hir.kind() {
            HirKind::Class(Class::Unicode(class)) => {
                class.iter().map(|range| (range.start(), range.end())).collect()
            }
            HirKind::Literal(literal) => match *literal.0 {
                [byte] => vec![(byte.into(), byte.into())],
                _ => return None,
            },
            _ => return None,
        };
        let mut members = [false; 256];
        for (low, high) in &ranges {
            (*low..=*high).take_while(char::is_ascii).for_each(|it| members[it as usize] = true);
        }
        let has_wide_members = ranges.iter().any(|(_, high)| !high.is_ascii());
        Some(Self { members, has_wide_members, min: 1, max: 1, is_greedy: true })
    }
}

#[inline]
fn count_members(members: &ByteSet, text: &[u8]) -> usize {
    text.iter().position(|byte| !members[usize::from(*byte)]).unwrap_or(text.len())
}

struct Search<'a> {
    nodes: &'a [Node],
    text: &'a [u8],
    slots: &'a mut [usize],
    /// How many more it may take.
    steps: usize,
}

impl Search<'_> {
    #[inline]
    fn spend(&mut self, steps: usize) -> Result<(), GaveUp> {
        self.steps = self.steps.checked_sub(steps).ok_or(GaveUp)?;
        Ok(())
    }

    #[inline]
    fn may_start(&self, node: usize, at: usize) -> bool {
        self.text.get(at).is_none_or(|byte| self.nodes[node].first[usize::from(*byte)])
    }

    /// Where the match ends that goes on from `node` at `at`. A failure leaves the slots unchanged.
    fn end_from(&mut self, mut node: usize, mut at: usize) -> Result<Option<usize>, GaveUp> {
        loop {
            self.spend(1)?;
            let (&Node { ref step, next, .. }, rest) = (&self.nodes[node], &self.text[at..]);
            match step {
                Step::Accept => return Ok(Some(at)),
                Step::Literal(bytes)
                    if bytes.len() <= rest.len() && bytes.iter().zip(rest).all(|(a, b)| a == b) =>
                {
                    at += bytes.len()
                }
                Step::TextStart if at == 0 => {}
                Step::TextEnd if rest.is_empty() => {}
                Step::Literal(_) | Step::TextStart | Step::TextEnd => return Ok(None),
                Step::Prefer(other) => {
                    if self.may_start(*other, at)
                        && let Some(end) = self.end_from(*other, at)?
                    {
                        return Ok(Some(end));
                    }
                }
                Step::Save(slot) => {
                    let before = std::mem::replace(&mut self.slots[*slot], at);
                    let end = self.end_from(next, at)?;
                    if end.is_none() {
                        self.slots[*slot] = before;
                    }
                    return Ok(end);
                }
                Step::Run(run) if run.is_greedy => return self.longest(run, next, at),
                Step::Run(run) => return self.shortest(run, next, at),
            }
            node = next;
        }
    }

    /// How many members of `run`, up to `most`, follow `at`.
    #[inline]
    fn reach(&mut self, run: &Run, at: usize, most: usize) -> Result<usize, GaveUp> {
        let rest = &self.text[at..][..most.min(self.text.len() - at)];
        let count = count_members(&run.members, rest);
        if run.has_wide_members && rest.get(count).is_some_and(|byte| !byte.is_ascii()) {
            return Err(GaveUp);
        }
        self.spend(count / 8).map(|()| count)
    }

    #[inline]
    fn longest(&mut self, run: &Run, next: usize, at: usize) -> Result<Option<usize>, GaveUp> {
        for after in (at + run.min..at + self.reach(run, at, run.max)? + 1).rev() {
            if self.may_start(next, after)
                && let Some(end) = self.end_from(next, after)?
            {
                return Ok(Some(end));
            }
        }
        Ok(None)
    }

    fn shortest(&mut self, run: &Run, next: usize, at: usize) -> Result<Option<usize>, GaveUp> {
        for count in 0..=run.max {
            if count >= run.min
                && self.may_start(next, at + count)
                && let Some(end) = self.end_from(next, at + count)?
            {
                return Ok(Some(end));
            }
            if self.reach(run, at + count, 1)? == 0 {
                break;
            }
            self.spend(usize::from(count % 8 == 7))?;
        }
        Ok(None)
    }
}
