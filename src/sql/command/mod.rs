//! DDL and utility statements.

use super::Parser;
use crate::error::Result;

#[derive(Clone, Debug)]
pub enum Command {}

pub fn parse(_parser: &mut Parser) -> Result<Option<Command>> {
    Ok(None)
}

pub fn parse_raw(_text: &str) -> Option<Command> {
    None
}
