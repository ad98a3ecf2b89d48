//! Operators, with the precedence of Hive's `IdentifiersParser.g`.

use sqlparser::tokenizer::{Span, Token};

use super::Parser;
use super::ast::{CastTarget, Expr, ExprKind, IntervalUnit};
use super::parser::MAX_DEPTH;
use crate::error::Result;
use crate::types::Type;

/// From the loosest to the tightest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Precedence {
    Lowest,
    Or,
    And,
    Not,
    Equality,
    Comparison,
    /// Hive binds IS tighter still, which only makes `a + b IS NULL` a type error.
    Is,
    BitOr,
    BitAnd,
    Concat,
    Sum,
    Product,
    BitXor,
    Unary,
}

/// A binary operator: its function, whether its result is negated, and its precedence.
type Infix = (&'static str, bool, Precedence);

/// PostgreSQL's operators that have no function of their own.
const RLIKE_ANY_CASE: &str = "~*";
const CONTAINED_IN: &str = "<@";

fn infix(token: &Token) -> Option<Infix> {
    use Precedence::*;
    Some(match token {
        Token::Eq => ("=", false, Equality),
        Token::Neq => ("<>", false, Equality),
        Token::Spaceship => ("<=>", false, Equality),
        Token::Lt => ("<", false, Comparison),
        Token::LtEq => ("<=", false, Comparison),
        Token::Gt => (">", false, Comparison),
        Token::GtEq => (">=", false, Comparison),
        Token::Tilde => ("rlike", false, Comparison),
        Token::ExclamationMarkTilde => ("rlike", true, Comparison),
        Token::TildeAsterisk => (RLIKE_ANY_CASE, false, Comparison),
        Token::ExclamationMarkTildeAsterisk => (RLIKE_ANY_CASE, true, Comparison),
        Token::DoubleTilde => ("like", false, Comparison),
        Token::ExclamationMarkDoubleTilde => ("like", true, Comparison),
        Token::DoubleTildeAsterisk => ("ilike", false, Comparison),
        Token::ExclamationMarkDoubleTildeAsterisk => ("ilike", true, Comparison),
        Token::AtArrow => ("array_contains_all", false, BitOr),
        Token::ArrowAt => (CONTAINED_IN, false, BitOr),
        Token::Overlap => ("arrays_overlap", false, BitOr),
        Token::Arrow | Token::HashArrow => ("json_extract_path", false, Concat),
        Token::LongArrow | Token::HashLongArrow => ("json_extract_path_text", false, Concat),
        Token::Pipe => ("|", false, BitOr),
        Token::Ampersand => ("&", false, BitAnd),
        Token::StringConcat => ("concat", false, Concat),
        Token::Plus => ("+", false, Sum),
        Token::Minus => ("-", false, Sum),
        Token::Mul => ("*", false, Product),
        Token::Div => ("/", false, Product),
        Token::Mod => ("%", false, Product),
        Token::Caret => ("^", false, BitXor),
        Token::Word(word) if word.quote_style.is_none() => match word.value.to_lowercase().as_str()
        {
            "or" => ("or", false, Or),
            "and" => ("and", false, And),
            "is" => ("is", false, Is),
            "in" => ("in", false, Comparison),
            "between" => ("between", false, Comparison),
            "like" => ("like", false, Comparison),
            "ilike" => ("ilike", false, Comparison),
            "rlike" | "regexp" => ("rlike", false, Comparison),
            "div" => ("div", false, Product),
            _ => return None,
        },
        _ => return None,
    })
}

impl Parser<'_> {
    pub fn expr(&mut self) -> Result<Expr> {
        self.expr_above(Precedence::Lowest)
    }

    /// An expression whose operators all bind tighter than `floor`.
    pub(super) fn expr_above(&mut self, floor: Precedence) -> Result<Expr> {
        self.nested(|parser| {
            let mut left = parser.prefixed()?;
            loop {
                let span = parser.span();
                let Some((operator, length)) = parser.peek_infix() else {
                    if parser.at_any(&["SIMILAR TO", "NOT SIMILAR TO"]) {
                        return Err(parser.unsupported("SIMILAR TO").hint("Use RLIKE or LIKE."));
                    }
                    return Ok(left);
                };
                let (name, negated, precedence) = operator;
                if precedence <= floor {
                    return Ok(left);
                }
                (0..length).for_each(|_| parser.advance());
                left = parser.operation(left, name, precedence, span)?;
                left = parser.negate_if(negated, left)?;
            }
        })
    }

    /// The binary operator that comes next, and its length in tokens.
    fn peek_infix(&self) -> Option<(Infix, usize)> {
        if self.at("NOT") || self.at(Token::ExclamationMark) {
            let (name, _, precedence) = infix(self.peek_at(1))?;
            let is_negatable = precedence == Precedence::Comparison && self.word_at(1).is_some();
            return is_negatable.then_some(((name, true, precedence), 2));
        }
        if self.at("OPERATOR") && *self.peek_at(1) == Token::LParen {
            let symbol = if *self.peek_at(3) == Token::Period { 4 } else { 2 };
            let closed = *self.peek_at(symbol + 1) == Token::RParen;
            return Some((infix(self.peek_at(symbol)).filter(|_| closed)?, symbol + 2));
        }
        if self.at_any(&["IS DISTINCT FROM", "IS NOT DISTINCT FROM"]) {
            let negated = self.at("IS DISTINCT");
            return Some((("<=>", negated, Precedence::Equality), if negated { 3 } else { 4 }));
        }
        // The lexer keeps these apart, because `>>` also ends a nested type.
        match (self.peek(), self.peek_at(1)) {
            (Token::Lt, Token::Lt) => Some((("shiftleft", false, Precedence::BitAnd), 2)),
            (Token::Gt, Token::Gt) => Some((("shiftright", false, Precedence::BitAnd), 2)),
            (token, _) => Some((infix(token)?, 1)),
        }
    }

    /// What follows the operator `name`.
    fn operation(
        &mut self,
        left: Expr,
        name: &'static str,
        precedence: Precedence,
        span: Span,
    ) -> Result<Expr> {
        match name {
            "is" => return self.is_test(left, span),
            "in" => return self.in_list(left, span),
            "between" => {
                let low = self.expr_above(precedence)?;
                self.expect("AND")?;
                let high = self.expr_above(precedence)?;
                return self.operator(name, vec![left, low, high], span);
            }
            // A chain is one node, so that its length is no depth.
            "and" | "or" | "concat" => {
                let mut operands = vec![left, self.expr_above(precedence)?];
                while infix(self.peek()).is_some_and(|(next, ..)| next == name) {
                    self.advance();
                    operands.push(self.expr_above(precedence)?);
                }
                return self.operator(name, operands, span);
            }
            _ => {}
        }
        let is_path = self.text_since(self.position() - 1).starts_with('#');
        let compares = matches!(precedence, Precedence::Equality | Precedence::Comparison);
        if compares && self.at_any(&["ANY", "SOME", "ALL"]) && *self.peek_at(1) == Token::LParen {
            return self.quantified(left, name, span);
        }
        let mut right = self.expr_above(precedence)?;
        if name == CONTAINED_IN {
            return self.operator("array_contains_all", vec![right, left], span);
        }
        if let (true, ExprKind::String(_)) = (is_path, &right.kind) {
            let keys = CastTarget::Postgres(Type::array(Type::String));
            right = self.node(ExprKind::Cast(right.into(), keys), span)?;
        }
        if name == RLIKE_ANY_CASE {
            let flag = self.node(ExprKind::String("(?i)".to_owned()), span)?;
            right = self.operator("concat", vec![flag, right], span)?;
            return self.operator("rlike", vec![left, right], span);
        }
        if matches!(name, "like" | "ilike") && self.at("ESCAPE") {
            right = self.like_escape(right)?;
        }
        self.operator(name, vec![left, right], span)
    }

    /// Rewrites `pattern` to use the backslash in place of the character after ESCAPE.
    fn like_escape(&mut self, pattern: Expr) -> Result<Expr> {
        let span = self.span();
        self.advance();
        let escape = self.string()?;
        if escape == "\\" {
            return Ok(pattern);
        }
        if escape.chars().count() > 1 {
            return Err(crate::error!(InvalidEscapeSequence, "ESCAPE takes one character").at(span));
        }
        let escape = self.node(ExprKind::String(escape), span)?;
        self.operator("like_escape", vec![pattern, escape], span)
    }

    fn is_test(&mut self, value: Expr, span: Span) -> Result<Expr> {
        const TESTS: &[(&str, &str)] = &[
            ("NULL", "isnull"),
            ("NOT NULL", "isnotnull"),
            ("UNKNOWN", "isnull"),
            ("NOT UNKNOWN", "isnotnull"),
            ("TRUE", "istrue"),
            ("NOT TRUE", "isnottrue"),
            ("FALSE", "isfalse"),
            ("NOT FALSE", "isnotfalse"),
        ];
        let test = self.choose(TESTS).ok_or_else(|| self.expected("NULL, TRUE or FALSE"))?;
        self.operator(test, vec![value], span)
    }

    fn in_list(&mut self, left: Expr, span: Span) -> Result<Expr> {
        let mut operands = self.query_or_list()?;
        if let [Expr { kind: ExprKind::Subquery(_), .. }] = operands.as_slice() {
            let (left, right) = (left.into(), operands.remove(0).into());
            return self
                .node(ExprKind::Quantified { left, operator: "=", all: false, right }, span);
        }
        operands.insert(0, left);
        self.operator("in", operands, span)
    }

    /// `left = ANY (...)`, or Hive's `left LIKE ANY (pattern, ...)`.
    fn quantified(&mut self, left: Expr, operator: &'static str, span: Span) -> Result<Expr> {
        let all = self.at("ALL");
        self.advance();
        let mut operands = self.query_or_list()?;
        let right = match operands.len() {
            1 => operands.remove(0),
            _ if operator == "like" => {
                operands.insert(0, left);
                return self.operator(if all { "likeall" } else { "likeany" }, operands, span);
            }
            _ => self.node(ExprKind::Row(operands), span)?,
        };
        self.node(
            ExprKind::Quantified { left: left.into(), operator, all, right: right.into() },
            span,
        )
    }

    fn prefixed(&mut self) -> Result<Expr> {
        let span = self.span();
        let (name, precedence) = match self.peek() {
            Token::Minus => ("negative", Precedence::Unary),
            Token::Plus => ("positive", Precedence::Unary),
            Token::Tilde => ("~", Precedence::Unary),
            Token::ExclamationMark => ("not", Precedence::Not),
            _ if self.at("NOT") => ("not", Precedence::Not),
            _ => return self.suffixed(),
        };
        self.advance();
        let operand = self.expr_above(precedence)?;
        match &operand.kind {
            ExprKind::Number(digits) if name == "negative" && !digits.starts_with('-') => {
                self.node(ExprKind::Number(format!("-{digits}")), span)
            }
            _ => self.operator(name, vec![operand], span),
        }
    }

    fn suffixed(&mut self) -> Result<Expr> {
        let mut value = self.operand()?;
        loop {
            let span = self.span();
            value = if self.eat(Token::Period) {
                let (start, field) = (value.span, self.word()?);
                self.node(ExprKind::Field(value.into(), field.into()), start)?
            } else if self.eat(Token::LBracket) {
                let index = self.subscript()?;
                self.operator("index", vec![value, index], span)?
            } else if self.eat(Token::DoubleColon) {
                self.cast(value, true)?
            } else if self.eat("AT TIME ZONE") {
                let zone = self.nested(Self::operand)?;
                self.operator("timezone", vec![zone, value], span)?
            } else if self.at("COLLATE")
                && matches!(self.peek_at(1), Token::Word(_) | Token::DoubleQuotedString(_))
                && !self.at("COLLATE FROM")
            {
                self.collation()?;
                value
            } else {
                return Ok(value);
            };
        }
    }

    /// What follows a `[`.
    fn subscript(&mut self) -> Result<Expr> {
        let index = (!self.at(Token::Colon)).then(|| self.expr()).transpose()?;
        match index {
            Some(index) if !self.at(Token::Colon) => self.expect(Token::RBracket).map(|()| index),
            _ => Err(self.unsupported("an array slice")),
        }
    }

    /// The type that `value` is cast to.
    pub(super) fn cast(&mut self, value: Expr, colons: bool) -> Result<Expr> {
        let (span, is_interval) = (value.span, self.at("INTERVAL") && !self.at("INTERVAL DAY"));
        match self.cast_target(colons)? {
            CastTarget::Type(Type::IntervalDayTime)
            | CastTarget::Postgres(Type::IntervalDayTime)
                if is_interval =>
            {
                self.node(ExprKind::Interval(value.into(), IntervalUnit::InText), span)
            }
            target => self.node(ExprKind::Cast(value.into(), target), span),
        }
    }

    /// Strings compare by their bytes, so only the collations that say the same are accepted.
    fn collation(&mut self) -> Result<()> {
        let refusal = self.unsupported("a collation other than \"C\"");
        self.advance();
        let name = if self.at_string() { self.string()?.to_lowercase() } else { self.name()?.name };
        if matches!(name.as_str(), "c" | "posix" | "default" | "ucs_basic") {
            Ok(())
        } else {
            Err(refusal)
        }
    }

    fn negate_if(&mut self, negated: bool, value: Expr) -> Result<Expr> {
        let span = value.span;
        if negated { self.operator("not", vec![value], span) } else { Ok(value) }
    }

    pub(super) fn operator(
        &mut self,
        name: &'static str,
        operands: Vec<Expr>,
        span: Span,
    ) -> Result<Expr> {
        self.node(ExprKind::Operator(name, operands), span)
    }

    pub(super) fn node(&mut self, kind: ExprKind, span: Span) -> Result<Expr> {
        self.node_above(0, kind, span)
    }

    /// A node that stands on its children, and on a subquery as tall as `base`.
    pub(super) fn node_above(&mut self, base: usize, kind: ExprKind, span: Span) -> Result<Expr> {
        let mut node = Expr { kind, span, height: 0 };
        node.height = 1 + node.children().iter().map(|child| child.height).fold(base, usize::max);
        self.tallest = self.tallest.max(node.height);
        if node.height > MAX_DEPTH { Err(self.too_deep()) } else { Ok(node) }
    }
}
