//! Text to syntax tree: variables, quoting and statements.
//!
//! sqlparser supplies the tokens and the cursor over them. The grammar is written with its
//! primitives, because its own has no hook inside a query for TRANSFORM, hints, LATERAL VIEW
//! between joins or `OVER (DISTRIBUTE BY ...)`, and any of those can stand in any subquery.

pub mod ast;
pub mod command;
mod data_type;
mod expression;
mod from;
mod lexer;
mod operand;
mod parser;
mod query;
mod quotes;
mod quoting;
mod row_format;
mod script;
mod statement;

pub use self::ast::{Expr, FileFormat, Ident, Name, Query, RowFormat, Statement};
pub use self::data_type::WIDE_DECIMAL;
pub use self::parser::Parser;
pub use self::quoting::{Parsed, parse, parse_with};
pub use self::script::{Piece, split, substitute};
