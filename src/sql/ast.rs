//! The syntax tree of queries and of the statements that write rows.

use std::collections::BTreeMap;
use std::fmt;

use sqlparser::tokenizer::Span;

use super::command::Command;
use crate::types::Type;

#[derive(Clone, Debug)]
pub enum Statement {
    Query(Box<Query>),
    Insert(Box<Insert>),
    /// UPDATE, DELETE or MERGE.
    Modify(Box<Modify>),
    Explain {
        analyze: bool,
        statement: Box<Statement>,
    },
    Command(Box<Command>),
}

#[derive(Clone, Debug)]
pub struct Ident {
    /// In lower case: Hive ignores the case of names, quoted or not.
    pub name: String,
    pub written: String,
    pub quote: Option<char>,
    pub span: Span,
}

/// A table, view or function, with its database if one was given.
#[derive(Clone, Debug)]
pub struct Name {
    pub database: Option<String>,
    pub name: String,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub struct Query {
    pub with: Vec<Cte>,
    pub body: Body,
    pub order_by: Vec<OrderKey>,
    /// CLUSTER BY fills both this and `sort_by`.
    pub distribute_by: Vec<Expr>,
    pub sort_by: Vec<OrderKey>,
    pub offset: Option<Expr>,
    pub limit: Option<Expr>,
}

#[derive(Clone, Debug)]
pub struct Cte {
    pub alias: Alias,
    pub query: Query,
    /// Whether it may read itself (WITH RECURSIVE).
    pub recursive: bool,
}

#[derive(Clone, Debug)]
pub enum Body {
    Select(Box<Select>),
    Values(Vec<Vec<Expr>>),
    SetOperation {
        operator: SetOperator,
        all: bool,
        operands: Vec<Query>,
        span: Span,
    },
    /// A query in parentheses, which has its own ORDER BY and LIMIT.
    Nested(Box<Query>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetOperator {
    Union,
    Intersect,
    Except,
}

#[derive(Clone, Debug, Default)]
pub struct Select {
    /// The tables that a MAPJOIN hint names.
    pub broadcast: Vec<String>,
    pub distinct: bool,
    pub distinct_on: Vec<Expr>,
    pub items: Vec<SelectItem>,
    /// The program that `items` are sent through.
    pub transform: Option<Transform>,
    pub from: Option<Source>,
    pub filter: Option<Expr>,
    pub group_by: Option<GroupBy>,
    pub having: Option<Expr>,
    pub windows: Vec<(Ident, Window)>,
    pub qualify: Option<Expr>,
}

#[derive(Clone, Debug)]
pub struct SelectItem {
    pub expr: Expr,
    /// Several for a table function: `explode(m) AS (k, v)`.
    pub aliases: Vec<Ident>,
}

#[derive(Clone, Debug)]
pub struct Transform {
    pub input_format: Option<RowFormat>,
    pub command: String,
    /// None without AS.
    pub output: Option<Vec<(Ident, Type)>>,
    pub output_format: Option<RowFormat>,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub struct GroupBy {
    pub keys: Vec<Expr>,
    /// ROLLUP and CUBE are spelled out as the sets that they stand for.
    pub sets: Option<Vec<Vec<Expr>>>,
}

#[derive(Clone, Debug)]
pub struct OrderKey {
    pub expr: Expr,
    pub ascending: bool,
    /// None unless NULLS FIRST or NULLS LAST is written.
    pub nulls_first: Option<bool>,
}

/// What a FROM clause reads.
#[derive(Clone, Debug)]
pub enum Source {
    Table {
        name: Name,
        properties: BTreeMap<String, String>,
        sample: Option<Sample>,
    },
    Subquery {
        query: Box<Query>,
        lateral: bool,
    },
    /// A table function, PostgreSQL's way.
    Function {
        call: Box<Call>,
        ordinality: bool,
    },
    Aliased(Box<Source>, Alias),
    Join(Box<Join>),
    LateralView {
        input: Box<Source>,
        outer: bool,
        call: Box<Call>,
        alias: Alias,
    },
    /// The FROM clause that heads a FROM-first INSERT.
    Leading,
}

#[derive(Clone, Debug)]
pub struct Alias {
    pub name: Ident,
    pub columns: Vec<Ident>,
}

#[derive(Clone, Debug)]
pub enum Sample {
    Rows(u64),
    Percent(f64),
    Bytes(u64),
    Bucket { number: u32, out_of: u32, on: Vec<Expr> },
}

#[derive(Clone, Debug)]
pub struct Join {
    pub left: Source,
    pub right: Source,
    pub kind: JoinKind,
    pub condition: JoinCondition,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    Semi,
    Anti,
}

#[derive(Clone, Debug)]
pub enum JoinCondition {
    None,
    On(Expr),
    Using(Vec<Ident>),
    Natural,
}

#[derive(Clone, Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
    /// Levels from here down to the deepest leaf. The parser bounds it, and so every recursion.
    pub(super) height: usize,
}

#[derive(Clone, Debug)]
pub enum ExprKind {
    Null,
    Boolean(bool),
    /// As written, with its sign and suffix.
    Number(String),
    String(String),
    /// `"x"` in a statement that shows neither dialect: a string, unless it names a column.
    DoubleQuoted(String),
    /// `$1` is 0.
    Parameter(usize),
    Name(Box<Ident>),
    /// `a.b`, be `a` a table or a struct.
    Field(Box<Expr>, Box<Ident>),
    /// `*` or `t.*`.
    Star(Vec<Ident>),
    /// An operator or a special form, under the name of its built-in function.
    Operator(&'static str, Vec<Expr>),
    Call(Box<Call>),
    Cast(Box<Expr>, CastTarget),
    /// `DATE '2020-01-05'` and the like, which fail where a cast gives NULL.
    TypedString(Type, String),
    Interval(Box<Expr>, IntervalUnit),
    /// `(a, b)`.
    Row(Vec<Expr>),
    Subquery(Box<Query>),
    Exists(Box<Query>),
    /// `ARRAY(SELECT ...)`.
    ArrayOf(Box<Query>),
    /// `left = ANY (right)`, with a subquery or an array on the right. `IN (SELECT ...)` too.
    Quantified {
        left: Box<Expr>,
        operator: &'static str,
        all: bool,
        right: Box<Expr>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum CastTarget {
    Type(Type),
    /// After `::`, which Hive lacks: it rounds to whole numbers, and fails on bad input.
    Postgres(Type),
    /// PostgreSQL's NUMERIC without a precision, which must not round.
    Numeric,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IntervalUnit {
    Months(i32),
    Seconds(i32),
    YearToMonth,
    DayToSecond,
    /// PostgreSQL's form, with the units inside the string.
    InText,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub name: Name,
    pub distinct: bool,
    pub args: Vec<Expr>,
    /// `string_agg(x, ',' ORDER BY y)`.
    pub order_by: Vec<OrderKey>,
    pub within_group: Vec<OrderKey>,
    pub filter: Option<Expr>,
    pub ignore_nulls: bool,
    pub over: Option<Window>,
}

#[derive(Clone, Debug, Default)]
pub struct Window {
    /// The named window that this one builds on.
    pub base: Option<Ident>,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<OrderKey>,
    pub frame: Option<Frame>,
}

#[derive(Clone, Debug)]
pub struct Frame {
    /// ROWS rather than RANGE.
    pub rows: bool,
    pub start: FrameBound,
    pub end: FrameBound,
}

/// An offset of None is UNBOUNDED.
#[derive(Clone, Debug)]
pub enum FrameBound {
    Preceding(Option<Expr>),
    CurrentRow,
    Following(Option<Expr>),
}

#[derive(Clone, Debug)]
pub struct Insert {
    pub with: Vec<Cte>,
    /// What [`Source::Leading`] stands for in the branches.
    pub from: Option<Source>,
    pub branches: Vec<InsertBranch>,
}

#[derive(Clone, Debug)]
pub struct InsertBranch {
    pub destination: Destination,
    pub overwrite: bool,
    pub query: Query,
}

#[derive(Clone, Debug)]
pub enum Destination {
    Table {
        name: Name,
        /// A key without a value is dynamic.
        partition: Vec<(Ident, Option<Expr>)>,
        if_not_exists: bool,
        columns: Vec<Ident>,
    },
    Directory {
        local: bool,
        path: String,
        row_format: Option<RowFormat>,
        file_format: Option<FileFormat>,
    },
}

/// ROW FORMAT. DELIMITED has no `serde`, and its options under their SerDe property names.
#[derive(Clone, Debug, Default)]
pub struct RowFormat {
    pub serde: Option<String>,
    pub properties: BTreeMap<String, String>,
}

/// STORED AS.
#[derive(Clone, Debug)]
pub enum FileFormat {
    Named(Ident),
    Classes { input: String, output: String },
}

/// A MERGE. UPDATE and DELETE are one with a single clause, and often no source.
#[derive(Clone, Debug)]
pub struct Modify {
    pub verb: &'static str,
    pub with: Vec<Cte>,
    pub table: Name,
    pub alias: Option<Ident>,
    pub source: Option<Source>,
    /// ON, or the WHERE of UPDATE and DELETE.
    pub condition: Option<Expr>,
    pub clauses: Vec<ModifyClause>,
}

#[derive(Clone, Debug)]
pub struct ModifyClause {
    pub condition: Option<Expr>,
    pub action: Action,
}

#[derive(Clone, Debug)]
pub enum Action {
    Update(Vec<(Ident, Expr)>),
    Delete,
    /// WHEN NOT MATCHED.
    Insert {
        columns: Vec<Ident>,
        values: Vec<Expr>,
    },
}

impl Ident {
    /// A name that the statement implies but does not spell.
    pub fn of(name: &str) -> Self {
        Self {
            name: name.to_lowercase(),
            written: name.to_owned(),
            quote: Some('"'),
            span: Span::empty(),
        }
    }

    /// The name of a result column. PostgreSQL's clients expect `AS "Total"` to keep its case.
    pub fn label(&self) -> &str {
        if self.quote == Some('"') { &self.written } else { &self.name }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.database {
            Some(database) => write!(f, "{database}.{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

impl From<Body> for Query {
    fn from(body: Body) -> Self {
        Self {
            with: Vec::new(),
            body,
            order_by: Vec::new(),
            distribute_by: Vec::new(),
            sort_by: Vec::new(),
            offset: None,
            limit: None,
        }
    }
}

impl Expr {
    /// The expressions directly below this one, leaving out those of subqueries.
    pub fn children(&self) -> Vec<&Self> {
        match &self.kind {
            ExprKind::Field(child, _) | ExprKind::Cast(child, _) | ExprKind::Interval(child, _) => {
                vec![child]
            }
            ExprKind::Operator(_, children) | ExprKind::Row(children) => children.iter().collect(),
            ExprKind::Quantified { left, right, .. } => vec![left, right],
            ExprKind::Call(call) => {
                let window_keys = call.over.iter().flat_map(|window| &window.order_by);
                let keys = call.order_by.iter().chain(&call.within_group).chain(window_keys);
                (call.args.iter().chain(&call.filter))
                    .chain(call.over.iter().flat_map(|window| &window.partition_by))
                    .chain(keys.map(|key| &key.expr))
                    .collect()
            }
            _ => Vec::new(),
        }
    }

    /// Whether this is the unquoted `word`.
    pub fn is_word(&self, word: &str) -> bool {
        matches!(&self.kind, ExprKind::Name(ident) if ident.quote.is_none() && ident.name == word)
    }
}
