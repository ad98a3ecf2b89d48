//! What operators work on: literals, names, calls, special forms and subqueries.

use sqlparser::tokenizer::{Span, Token};

use super::Parser;
use super::ast::{Call, Expr, ExprKind, Frame, FrameBound, IntervalUnit, Query, Window};
use super::expression::Precedence;
use super::lexer::Reading;
use crate::error;
use crate::error::Result;
use crate::types::Type;

/// The protocol counts parameters in 16 bits.
const MAX_PARAMETERS: usize = 65535;

const TYPED_LITERALS: &[(&str, Type)] = &[
    ("TIMESTAMP WITH LOCAL TIME ZONE", Type::TimestampLocalTz),
    ("TIMESTAMP WITH TIME ZONE", Type::TimestampLocalTz),
    ("TIMESTAMP WITHOUT TIME ZONE", Type::Timestamp),
    ("TIMESTAMP", Type::Timestamp),
    ("TIMESTAMPLOCALTZ", Type::TimestampLocalTz),
    ("TIMESTAMPTZ", Type::TimestampLocalTz),
    ("DATE", Type::Date),
];

impl IntervalUnit {
    /// The unit that `word` names, in the singular or plural.
    pub fn named(word: &str) -> Option<Self> {
        let word = word.to_lowercase();
        Some(match word.strip_suffix('s').unwrap_or(&word) {
            "year" => Self::Months(12),
            "month" => Self::Months(1),
            "week" => Self::Seconds(7 * 86400),
            "day" => Self::Seconds(86400),
            "hour" => Self::Seconds(3600),
            "minute" => Self::Seconds(60),
            "second" => Self::Seconds(1),
            _ => return None,
        })
    }
}

impl Parser<'_> {
    pub(super) fn operand(&mut self) -> Result<Expr> {
        let span = self.span();
        let value = match self.peek() {
            Token::Word(_) => return self.word_operand(),
            Token::Number(..) | Token::SingleQuotedString(_) | Token::DoubleQuotedString(_) => {
                self.literal()?
            }
            Token::Placeholder(number) => {
                let number = number.parse().ok().filter(|n| (1..=MAX_PARAMETERS).contains(n));
                let number = number
                    .ok_or_else(|| error!(UndefinedParameter, "no such parameter").at(span))?;
                self.advance();
                self.parameter_count = self.parameter_count.max(number);
                self.node(ExprKind::Parameter(number - 1), span)?
            }
            Token::LParen => {
                let mut items = self.query_or_list()?;
                if items.len() == 1 {
                    items.remove(0)
                } else {
                    self.node(ExprKind::Row(items), span)?
                }
            }
            _ => return Err(self.expected("an expression")),
        };
        // `1 day` and `('1') day` are intervals without the keyword.
        if matches!(value.kind, ExprKind::Number(_) | ExprKind::String(_))
            && let Some(unit) = self.interval_unit()
        {
            return self.node(ExprKind::Interval(value.into(), unit), span);
        }
        Ok(value)
    }

    /// A number, or strings side by side, which are one.
    fn literal(&mut self) -> Result<Expr> {
        let span = self.span();
        if let Token::Number(digits, _) = self.peek() {
            let kind = ExprKind::Number(digits.clone());
            self.advance();
            return self.node(kind, span);
        }
        let mut parts = Vec::new();
        while parts.is_empty() || self.at_string() {
            let doubtful = self.reading == Reading::Undecided
                && matches!(self.peek(), Token::DoubleQuotedString(_));
            let (span, text) = (self.span(), self.string()?);
            match parts.last_mut() {
                _ if doubtful => parts.push(self.node(ExprKind::DoubleQuoted(text), span)?),
                Some(Expr { kind: ExprKind::String(start), .. }) => start.push_str(&text),
                _ => parts.push(self.node(ExprKind::String(text), span)?),
            }
        }
        if parts.len() == 1 { Ok(parts.remove(0)) } else { self.operator("concat", parts, span) }
    }

    /// A subquery, as a single item, or expressions. Both are in parentheses.
    pub(super) fn query_or_list(&mut self) -> Result<Vec<Expr>> {
        if self.query_follows(1) {
            return Ok(vec![self.subquery(ExprKind::Subquery)?]);
        }
        let start = self.position();
        self.expect(Token::LParen)?;
        let items = self.list(Self::expr)?;
        let is_query = matches!(items.as_slice(), [Expr { kind: ExprKind::Subquery(_), .. }]);
        if is_query && self.at_any(&["UNION", "INTERSECT", "EXCEPT", "MINUS", "ORDER BY", "LIMIT"])
        {
            self.reread(start)?;
            return Ok(vec![self.subquery(ExprKind::Subquery)?]);
        }
        self.expect(Token::RParen)?;
        Ok(items)
    }

    fn subquery(&mut self, kind: fn(Box<Query>) -> ExprKind) -> Result<Expr> {
        let (span, outside) = (self.span(), std::mem::take(&mut self.tallest));
        let query = self.parenthesized(Self::query)?;
        let node = self.node_above(self.tallest, kind(query.into()), span);
        self.tallest = self.tallest.max(outside);
        node
    }

    fn word_operand(&mut self) -> Result<Expr> {
        let span = self.span();
        let constants = [
            ("NULL", ExprKind::Null),
            ("TRUE", ExprKind::Boolean(true)),
            ("FALSE", ExprKind::Boolean(false)),
        ];
        if let Some(kind) = self.choose(&constants) {
            return self.node(kind, span);
        }
        let start = self.position();
        if let Some(form) = self.special_form(span)? {
            return Ok(form);
        }
        self.rewind(start);
        if !self.at_identifier() {
            return Err(self.expected("an expression"));
        }
        let qualified = *self.peek_at(1) == Token::Period;
        if *self.peek_at(if qualified { 3 } else { 1 }) == Token::LParen {
            let call = self.call()?;
            return self.node(ExprKind::Call(call.into()), span);
        }
        let name = self.word()?;
        self.node(ExprKind::Name(name.into()), span)
    }

    /// A form with syntax of its own. On None the caller rewinds.
    fn special_form(&mut self, span: Span) -> Result<Option<Expr>> {
        if let Some(ty) = self.choose(TYPED_LITERALS) {
            let text = self.at_string().then(|| self.string()).transpose()?;
            return text.map(|text| self.node(ExprKind::TypedString(ty, text), span)).transpose();
        }
        if self.at("PG_CATALOG") && *self.peek_at(1) == Token::Period {
            self.advance();
            self.advance();
        }
        let Some(word) = self.word_at(0).map(str::to_lowercase) else { return Ok(None) };
        self.advance();
        let opens = self.at(Token::LParen);
        Ok(Some(match word.as_str() {
            "case" => self.case(span)?,
            "interval"
                if opens
                    || self.at_string()
                    || matches!(self.peek(), Token::Number(..) | Token::Minus) =>
            {
                return self.interval(span);
            }
            "cast" if opens => self.parenthesized(|parser| {
                let value = parser.expr()?;
                parser.expect("AS")?;
                parser.cast(value, false)
            })?,
            "exists" if opens => self.subquery(ExprKind::Exists)?,
            "array" if opens && self.query_follows(1) => self.subquery(ExprKind::ArrayOf)?,
            "array" if self.eat(Token::LBracket) => {
                let items =
                    if self.at(Token::RBracket) { Vec::new() } else { self.list(Self::expr)? };
                self.expect(Token::RBracket)?;
                self.operator("array", items, span)?
            }
            "row" if opens => {
                let items = self.parenthesized_list(Self::expr)?;
                self.node(ExprKind::Row(items), span)?
            }
            "extract" if opens => self.parenthesized(|parser| parser.extract(span))?,
            "floor" | "substring" | "substr" | "position" | "trim" if opens => {
                self.parenthesized(|parser| parser.keyword_arguments(&word, span))?
            }
            "x" if self.at_string() && self.span().start == span.end => {
                let digits = self.literal()?;
                self.operator("unhex", vec![digits], span)?
            }
            _ if word.starts_with('_')
                && (self.at_string() || self.at_hex() || self.at(Token::Minus)) =>
            {
                return self.charset_literal(word, span);
            }
            _ => return Ok(None),
        }))
    }

    fn at_hex(&self) -> bool {
        self.word_at(0).is_some_and(|word| word.starts_with("0x") || word.starts_with("0X"))
    }

    /// Hive's `_UTF-8 0xE4B8AD` and `_UTF-8 'text'`.
    fn charset_literal(&mut self, word: String, span: Span) -> Result<Option<Expr>> {
        let mut charset = word[1..].to_owned();
        while self.eat(Token::Minus) {
            let part = self.position();
            self.advance();
            charset = format!("{charset}-{}", self.text_since(part));
        }
        if self.at_string() {
            return self.literal().map(Some);
        }
        if !self.at_hex() {
            return Ok(None);
        }
        let digits = self.word()?.name.split_off(2);
        let digits = self.node(ExprKind::String(digits), span)?;
        let bytes = self.operator("unhex", vec![digits], span)?;
        let charset = self.node(ExprKind::String(charset.replace("utf8", "utf-8")), span)?;
        self.operator("decode", vec![bytes, charset], span).map(Some)
    }

    fn case(&mut self, span: Span) -> Result<Expr> {
        let (name, mut operands) =
            if self.at("WHEN") { ("when", Vec::new()) } else { ("case", vec![self.expr()?]) };
        self.expect("WHEN")?;
        loop {
            operands.push(self.expr()?);
            self.expect("THEN")?;
            operands.push(self.expr()?);
            if !self.eat("WHEN") {
                break;
            }
        }
        operands.extend(self.after("ELSE", Self::expr)?);
        self.expect("END")?;
        self.operator(name, operands, span)
    }

    /// None where `interval` turns out to be a column, as in `interval - 1`.
    fn interval(&mut self, span: Span) -> Result<Option<Expr>> {
        let negative = self.eat(Token::Minus);
        let mut value = match self.peek() {
            Token::Number(..) => self.literal()?,
            _ if negative => return Ok(None),
            Token::LParen => self.parenthesized(Self::expr)?,
            _ => self.literal()?,
        };
        let unit = match (self.interval_unit(), &value.kind) {
            (Some(unit), _) => unit,
            (None, ExprKind::String(_)) => IntervalUnit::InText,
            (None, _) if negative => return Ok(None),
            (None, _) => return Err(self.expected("YEAR, MONTH, DAY, HOUR, MINUTE or SECOND")),
        };
        if negative {
            value = self.operator("negative", vec![value], span)?;
        }
        self.node(ExprKind::Interval(value.into(), unit), span).map(Some)
    }

    fn interval_unit(&mut self) -> Option<IntervalUnit> {
        let ranges = [
            ("YEAR TO MONTH", IntervalUnit::YearToMonth),
            ("DAY TO SECOND", IntervalUnit::DayToSecond),
        ];
        self.choose(&ranges)
            .or_else(|| IntervalUnit::named(self.word_at(0)?).inspect(|_| self.advance()))
    }

    /// The fields that Hive knows are its functions; the others are PostgreSQL's.
    fn extract(&mut self, span: Span) -> Result<Expr> {
        const HIVE_FIELDS: &[&str] =
            &["year", "quarter", "month", "day", "dayofweek", "hour", "minute", "second"];
        let field =
            if self.at_string() { self.string()?.to_lowercase() } else { self.word()?.name };
        self.expect("FROM")?;
        let value = self.expr()?;
        let is_age = matches!(&value.kind, ExprKind::Call(call) if call.name.name == "age");
        if let Some(function) = HIVE_FIELDS.iter().find(|known| **known == field && !is_age) {
            return self.operator(function, vec![value], span);
        }
        if field == "week" {
            return self.operator("weekofyear", vec![value], span);
        }
        let field = self.node(ExprKind::String(field), span)?;
        self.operator("date_part", vec![field, value], span)
    }

    /// The arguments of the functions that may have keywords between them, in place of commas.
    fn keyword_arguments(&mut self, function: &str, span: Span) -> Result<Expr> {
        const FLOORS: &[(&str, &str)] = &[
            ("TO YEAR", "floor_year"),
            ("TO QUARTER", "floor_quarter"),
            ("TO MONTH", "floor_month"),
            ("TO WEEK", "floor_week"),
            ("TO DAY", "floor_day"),
            ("TO HOUR", "floor_hour"),
            ("TO MINUTE", "floor_minute"),
            ("TO SECOND", "floor_second"),
        ];
        let (name, arguments) = match function {
            "floor" => {
                let arguments = self.list(Self::expr)?;
                (self.choose(FLOORS).unwrap_or("floor"), arguments)
            }
            "position" => {
                let needle = self.expr_above(Precedence::Comparison)?;
                self.expect("IN")?;
                ("locate", vec![needle, self.expr()?])
            }
            "trim" => {
                let side =
                    self.choose(&[("LEADING", "ltrim"), ("TRAILING", "rtrim"), ("BOTH", "trim")]);
                let mut arguments =
                    if self.at("FROM") { Vec::new() } else { self.list(Self::expr)? };
                arguments.splice(..0, self.after("FROM", Self::expr)?);
                (side.unwrap_or("trim"), arguments)
            }
            _ => {
                let mut arguments = self.list(Self::expr)?;
                let from = self.after("FROM", Self::expr)?;
                let is_pattern = matches!(from, Some(Expr { kind: ExprKind::String(_), .. }));
                arguments.extend(from);
                if is_pattern && !self.at("FOR") {
                    return self.operator("substring_matching", arguments, span);
                }
                if self.eat("FOR") {
                    if arguments.len() == 1 {
                        arguments.push(self.node(ExprKind::Number("1".to_owned()), span)?);
                    }
                    arguments.push(self.expr()?);
                }
                ("substr", arguments)
            }
        };
        self.operator(name, arguments, span)
    }

    pub(super) fn call(&mut self) -> Result<Call> {
        const NULL_TREATMENTS: &[(&str, bool)] =
            &[("IGNORE NULLS", true), ("RESPECT NULLS", false)];
        let name = self.name()?;
        self.expect(Token::LParen)?;
        let distinct = self.choose(&[("DISTINCT", true), ("ALL", false)]) == Some(true);
        let args = if self.at(Token::RParen) { Vec::new() } else { self.list(Self::argument)? };
        let order_by = self.order_keys("ORDER BY")?;
        let inside = self.choose(NULL_TREATMENTS);
        self.expect(Token::RParen)?;
        let ignore_nulls = inside.or_else(|| self.choose(NULL_TREATMENTS)) == Some(true);
        let within_group =
            self.after("WITHIN GROUP", |p| p.parenthesized(|p| p.order_keys("ORDER BY")))?;
        let mut filter = None;
        if *self.peek_at(1) == Token::LParen && self.eat("FILTER") {
            filter = Some(
                self.parenthesized(|parser| parser.expect("WHERE").and_then(|()| parser.expr()))?,
            );
        }
        let over = self.after("OVER", Self::window)?;
        let within_group = within_group.unwrap_or_default();
        Ok(Call { name, distinct, args, order_by, within_group, filter, ignore_nulls, over })
    }

    fn argument(&mut self) -> Result<Expr> {
        match (self.peek_at(1), self.peek_at(2)) {
            (Token::Eq, Token::Gt) | (Token::Colon, Token::Eq) => {
                Err(self.unsupported("a named argument").hint("Give the arguments in order."))
            }
            _ => self.expr_or_star(),
        }
    }

    /// An expression, `*` or `t.*`.
    pub(super) fn expr_or_star(&mut self) -> Result<Expr> {
        let span = self.span();
        let is_qualifier = |part: &usize| {
            matches!(self.peek_at(2 * part), Token::Word(_))
                && *self.peek_at(2 * part + 1) == Token::Period
        };
        let parts = (0..3).take_while(is_qualifier).count();
        if *self.peek_at(2 * parts) != Token::Mul {
            return self.expr();
        }
        let mut qualifier = Vec::new();
        while !self.eat(Token::Mul) {
            qualifier.push(self.word()?);
            self.advance();
        }
        self.node(ExprKind::Star(qualifier), span)
    }

    /// What follows OVER, or AS in a WINDOW clause.
    pub(super) fn window(&mut self) -> Result<Window> {
        if !self.at(Token::LParen) {
            return Ok(Window { base: Some(self.identifier()?), ..Window::default() });
        }
        self.parenthesized(|parser| {
            let mut window = Window::default();
            let starts_clause =
                parser.word_at(1).is_some_and(|word| word.eq_ignore_ascii_case("BY"));
            if parser.at_identifier()
                && !starts_clause
                && !parser.at_any(&["ROWS", "RANGE", "GROUPS"])
            {
                window.base = Some(parser.identifier()?);
            }
            if parser.eat("PARTITION BY") || parser.eat("DISTRIBUTE BY") || parser.eat("CLUSTER BY")
            {
                window.partition_by = parser.keys()?;
            }
            window.order_by =
                parser.order_keys(if parser.at("SORT") { "SORT BY" } else { "ORDER BY" })?;
            window.frame = parser.frame()?;
            Ok(window)
        })
    }

    fn frame(&mut self) -> Result<Option<Frame>> {
        if self.at("GROUPS") {
            return Err(self.unsupported("a GROUPS frame"));
        }
        let Some(rows) = self.choose(&[("ROWS", true), ("RANGE", false)]) else { return Ok(None) };
        let between = self.eat("BETWEEN");
        let (start, mut end) = (self.frame_bound()?, FrameBound::CurrentRow);
        if between {
            self.expect("AND")?;
            end = self.frame_bound()?;
        }
        if self.at("EXCLUDE") {
            return Err(self.unsupported("EXCLUDE in a window frame"));
        }
        Ok(Some(Frame { rows, start, end }))
    }

    fn frame_bound(&mut self) -> Result<FrameBound> {
        if self.eat("CURRENT ROW") {
            return Ok(FrameBound::CurrentRow);
        }
        let offset = if self.eat("UNBOUNDED") { None } else { Some(self.nested(Self::operand)?) };
        match self.choose(&[("PRECEDING", true), ("FOLLOWING", false)]) {
            Some(true) => Ok(FrameBound::Preceding(offset)),
            Some(false) => Ok(FrameBound::Following(offset)),
            None => Err(self.expected("PRECEDING or FOLLOWING")),
        }
    }
}
