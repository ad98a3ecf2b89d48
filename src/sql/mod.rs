//! Text to syntax tree: variables, quoting and statements.
