//! The grammar of XPath 1.0.

use crate::error;
use crate::error::{Error, Result};

pub enum Expr {
    Number(f64),
    Text(String),
    Call(String, Vec<Expr>),
    Binary(&'static str, Box<[Expr; 2]>),
    Root,
    Context,
    /// The nodes on an axis of each node, that pass a test and then each predicate.
    Step {
        from: Box<Expr>,
        axis: Axis,
        test: Test,
        predicates: Vec<Expr>,
    },
    Filter(Box<[Expr; 2]>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Axis {
    Child,
    Attribute,
    Itself,
    Parent,
    Ancestor,
    AncestorOrSelf,
    Descendant,
    DescendantOrSelf,
    FollowingSibling,
    PrecedingSibling,
    Following,
    Preceding,
}

pub enum Test {
    /// A local name, or `*`.
    Name(String),
    Text,
    Comment,
    Any,
}

const AXES: [(&str, Axis); 12] = [
    ("child", Axis::Child),
    ("attribute", Axis::Attribute),
    ("self", Axis::Itself),
    ("parent", Axis::Parent),
    ("ancestor", Axis::Ancestor),
    ("ancestor-or-self", Axis::AncestorOrSelf),
    ("descendant", Axis::Descendant),
    ("descendant-or-self", Axis::DescendantOrSelf),
    ("following-sibling", Axis::FollowingSibling),
    ("preceding-sibling", Axis::PrecedingSibling),
    ("following", Axis::Following),
    ("preceding", Axis::Preceding),
];

/// From the loosest to the tightest.
const OPERATORS: [&[&str]; 7] = [
    &["or"],
    &["and"],
    &["=", "!="],
    &["<=", ">=", "<", ">"],
    &["+", "-"],
    &["*", "div", "mod"],
    &["|"],
];

/// Longer paths are refused, which bounds how deeply one can nest.
const LONGEST: usize = 4096;

pub fn parse(path: &str) -> Result<Expr> {
    let mut parser = Parser { path, rest: if path.len() > LONGEST { "" } else { path } };
    let expr = parser.binary(0)?;
    if parser.rest.trim().is_empty() { Ok(expr) } else { Err(parser.invalid()) }
}

struct Parser<'a> {
    path: &'a str,
    rest: &'a str,
}

fn step(from: Expr, axis: Axis, test: Test, predicates: Vec<Expr>) -> Expr {
    Expr::Step { from: Box::new(from), axis, test, predicates }
}

impl<'a> Parser<'a> {
    fn invalid(&self) -> Error {
        error!(InvalidParameterValue, "invalid XPath expression \"{}\"", self.path)
    }

    fn take(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.take(token) { Ok(()) } else { Err(self.invalid()) }
    }

    fn take_while(&mut self, is_part: fn(char) -> bool) -> &'a str {
        let rest = self.rest.trim_start();
        let taken;
        (taken, self.rest) =
            rest.split_at(rest.find(|character| !is_part(character)).unwrap_or(rest.len()));
        taken
    }

    fn name(&mut self) -> &'a str {
        self.take_while(|character| character.is_alphanumeric() || "-_.".contains(character))
    }

    #[recursive::recursive]
    fn binary(&mut self, level: usize) -> Result<Expr> {
        let Some(operators) = OPERATORS.get(level) else { return self.path() };
        if operators.contains(&"|") && self.take("-") {
            return Ok(Expr::Binary("-", Box::new([Expr::Number(0.0), self.binary(level)?])));
        }
        let mut left = self.binary(level + 1)?;
        while let Some(operator) = operators.iter().find(|operator| self.take(operator)) {
            left = Expr::Binary(operator, Box::new([left, self.binary(level + 1)?]));
        }
        Ok(left)
    }

    fn path(&mut self) -> Result<Expr> {
        let mut path = match self.primary()? {
            Some(primary) => self
                .predicates()?
                .into_iter()
                .fold(primary, |nodes, test| Expr::Filter(Box::new([nodes, test]))),
            None if self.rest.trim_start().starts_with('/') => Expr::Root,
            None => self.step(Expr::Context)?,
        };
        loop {
            if self.take("//") {
                path = step(path, Axis::DescendantOrSelf, Test::Any, Vec::new());
            } else if !self.take("/")
                || matches!(path, Expr::Root)
                    && matches!(self.rest.trim().chars().next(), None | Some(')'))
            {
                return Ok(path);
            }
            path = self.step(path)?;
        }
    }

    fn primary(&mut self) -> Result<Option<Expr>> {
        if let Some(quote) = ["'", "\""].into_iter().find(|quote| self.take(quote)) {
            let text;
            (text, self.rest) = self.rest.split_once(quote).ok_or_else(|| self.invalid())?;
            return Ok(Some(Expr::Text(text.to_owned())));
        }
        if self.take("(") {
            let inner = self.binary(0)?;
            return self.expect(")").map(|()| Some(inner));
        }
        let start = self.rest;
        if let Ok(number) =
            self.take_while(|character| character.is_ascii_digit() || character == '.').parse()
        {
            return Ok(Some(Expr::Number(number)));
        }
        self.rest = start;
        let name = self.name();
        if matches!(name, "" | "text" | "node" | "comment") || !self.take("(") {
            self.rest = start;
            return Ok(None);
        }
        let mut args = Vec::new();
        while !self.take(")") {
            if !args.is_empty() {
                self.expect(",")?;
            }
            args.push(self.binary(0)?);
        }
        Ok(Some(Expr::Call(name.to_owned(), args)))
    }

    fn step(&mut self, from: Expr) -> Result<Expr> {
        if let Some((_, axis)) = [("..", Axis::Parent), (".", Axis::Itself)]
            .into_iter()
            .find(|(dots, _)| self.take(dots))
        {
            return Ok(step(from, axis, Test::Any, Vec::new()));
        }
        let named = AXES
            .into_iter()
            .find(|(name, _)| self.take(&format!("{name}::")))
            .map(|(_, axis)| axis);
        let axis =
            named.unwrap_or_else(|| if self.take("@") { Axis::Attribute } else { Axis::Child });
        let mut name = if self.take("*") { "*" } else { self.name() };
        if self.take(":") {
            name = self.name();
        }
        let test = match (name, self.take("(") && self.take(")")) {
            ("text", true) => Test::Text,
            ("comment", true) => Test::Comment,
            ("node", true) => Test::Any,
            ("", _) | (_, true) => return Err(self.invalid()),
            (name, false) => Test::Name(name.to_owned()),
        };
        Ok(step(from, axis, test, self.predicates()?))
    }

    fn predicates(&mut self) -> Result<Vec<Expr>> {
        let mut predicates = Vec::new();
        while self.take("[") {
            predicates.push(self.binary(0)?);
            self.expect("]")?;
        }
        Ok(predicates)
    }
}
