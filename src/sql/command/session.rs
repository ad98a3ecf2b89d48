//! Transactions, cursors, prepared statements, USE and DISCARD.

use sqlparser::tokenizer::Token;

use super::{CursorCommand, Modes, SessionCommand, TransactionCommand};
use crate::error::Result;
use crate::sql::{Ident, Parser};

const ISOLATION_LEVELS: &[(&str, &str)] = &[
    ("READ UNCOMMITTED", "read uncommitted"),
    ("READ COMMITTED", "read committed"),
    ("REPEATABLE READ", "repeatable read"),
    ("SNAPSHOT", "repeatable read"),
    ("SERIALIZABLE", "serializable"),
];

impl Parser<'_> {
    pub(super) fn transaction_command(&mut self) -> Result<Option<TransactionCommand>> {
        let verb = |parser: &mut Self, verbs: &[&str]| {
            let found = parser.eat_any(verbs);
            let _noise = found && parser.eat_any(&["WORK", "TRANSACTION"]);
            found
        };
        let savepoint = |parser: &mut Self| {
            parser.eat("SAVEPOINT");
            parser.word()
        };
        let command = if verb(self, &["BEGIN", "START TRANSACTION"]) {
            TransactionCommand::Begin(self.modes()?)
        } else if self.eat("SET TRANSACTION") {
            TransactionCommand::SetModes(self.modes()?)
        } else if self.eat("SET SESSION CHARACTERISTICS AS TRANSACTION") {
            TransactionCommand::SetDefaultModes(self.modes()?)
        } else if verb(self, &["COMMIT", "END"]) {
            TransactionCommand::Commit
        } else if verb(self, &["ROLLBACK", "ABORT"]) {
            self.after("TO", savepoint)?
                .map_or(TransactionCommand::Rollback, TransactionCommand::RollbackTo)
        } else if self.eat("SAVEPOINT") {
            TransactionCommand::Savepoint(self.word()?)
        } else if self.eat("RELEASE") {
            TransactionCommand::Release(savepoint(self)?)
        } else {
            return Ok(None);
        };
        self.eat("AND NO CHAIN");
        match ["AND CHAIN", "PREPARED", "SNAPSHOT"].into_iter().find(|clause| self.at(*clause)) {
            Some(clause) => Err(self.unsupported(clause)),
            None => Ok(Some(command)),
        }
    }

    fn modes(&mut self) -> Result<Modes> {
        let mut modes = Modes::default();
        loop {
            if self.eat("ISOLATION LEVEL") {
                modes.isolation = Some(
                    self.choose(ISOLATION_LEVELS)
                        .ok_or_else(|| self.expected("an isolation level"))?,
                );
            } else if let Some(read_only) =
                self.choose(&[("READ ONLY", true), ("READ WRITE", false)])
            {
                modes.read_only = Some(read_only);
            // No reader ever waits or fails, so DEFERRABLE changes nothing.
            } else if !self.eat_any(&["DEFERRABLE", "NOT DEFERRABLE"]) && !self.eat(Token::Comma) {
                return Ok(modes);
            }
        }
    }

    pub(super) fn cursor_command(&mut self) -> Result<Option<CursorCommand>> {
        Ok(Some(if self.eat("PREPARE") {
            let name = self.word()?;
            let types = self.optional_list(Self::data_type)?;
            self.expect("AS")?;
            let statement = self.nested(Self::statement)?;
            CursorCommand::Prepare { name, types, statement, parameter_count: self.parameter_count }
        } else if self.eat("EXECUTE") {
            CursorCommand::Execute {
                name: self.word()?,
                arguments: self.optional_list(Self::expr)?,
            }
        } else if self.eat_any(&["DEALLOCATE PREPARE", "DEALLOCATE"]) {
            CursorCommand::Deallocate(self.name_or_all()?)
        } else if self.eat("DECLARE") {
            self.declare()?
        } else if let Some(discard) = self.choose(&[("FETCH", false), ("MOVE", true)]) {
            self.fetch(discard)?
        } else if self.eat("CLOSE") {
            CursorCommand::Close(self.name_or_all()?)
        } else {
            return Ok(None);
        }))
    }

    fn declare(&mut self) -> Result<CursorCommand> {
        let name = self.word()?;
        let binary = self.eat("BINARY");
        self.eat_any(&["INSENSITIVE", "ASENSITIVE"]);
        if self.at("SCROLL") {
            return Err(self.unsupported("a SCROLL cursor"));
        }
        self.eat("NO SCROLL");
        self.expect("CURSOR")?;
        let hold = self.choose(&[("WITH HOLD", true), ("WITHOUT HOLD", false)]).unwrap_or(false);
        self.expect("FOR")?;
        let query = self.query()?.into();
        self.eat("FOR READ ONLY");
        Ok(CursorCommand::Declare { name, hold, binary, query })
    }

    fn fetch(&mut self, discard: bool) -> Result<CursorCommand> {
        if self.at_any(&["BACKWARD", "PRIOR", "FIRST", "LAST", "ABSOLUTE", "RELATIVE"])
            || self.at(Token::Minus)
        {
            return Err(self.unsupported("moving a cursor other than forward"));
        }
        self.eat_any(&["FORWARD", "NEXT"]);
        let count = match self.peek() {
            Token::Number(..) => Some(self.number()?),
            _ => (!self.eat("ALL")).then_some(1),
        };
        self.eat_any(&["FROM", "IN"]);
        Ok(CursorCommand::Fetch { name: self.word()?, count, discard })
    }

    fn name_or_all(&mut self) -> Result<Option<Ident>> {
        (!self.eat("ALL")).then(|| self.word()).transpose()
    }

    pub(super) fn optional_list<T>(
        &mut self,
        rule: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        if self.at(Token::LParen) { self.parenthesized_list(rule) } else { Ok(Vec::new()) }
    }

    pub(super) fn session_command(&mut self) -> Result<Option<SessionCommand>> {
        if self.eat("USE") {
            return Ok(Some(SessionCommand::Use(self.word()?)));
        }
        if self.eat("UNLISTEN") {
            self.advance();
            return Ok(Some(SessionCommand::Satisfied("UNLISTEN")));
        }
        if self.eat("SET") {
            self.advance();
            return Err(self.expected("\"=\" or TO"));
        }
        if self.at_any(&["ADD ARCHIVE", "ADD ARCHIVES"]) {
            return Err(self.unsupported("ADD ARCHIVE"));
        }
        Ok(self.choose(&[
            ("DISCARD ALL", SessionCommand::DiscardAll),
            ("DISCARD TEMPORARY", SessionCommand::DiscardTemporary),
            ("DISCARD TEMP", SessionCommand::DiscardTemporary),
            ("DISCARD PLANS", SessionCommand::Satisfied("DISCARD PLANS")),
            ("DISCARD SEQUENCES", SessionCommand::Satisfied("DISCARD SEQUENCES")),
            ("RELOAD FUNCTIONS", SessionCommand::Satisfied("RELOAD")),
            ("RELOAD FUNCTION", SessionCommand::Satisfied("RELOAD")),
        ]))
    }
}
