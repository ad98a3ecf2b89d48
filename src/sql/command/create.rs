//! CREATE and DROP, and the parts of a table's definition.

use sqlparser::tokenizer::Token;

use super::{
    Buckets, ColumnDefinition, Columns, Command, Constraint, CreateDatabase, CreateTable,
    CreateView, Definition, Properties, RoutineCommand, Rule, Skew, ViewQuery,
};
use crate::error::Result;
use crate::sql::{Ident, Parser};

impl Parser<'_> {
    pub(super) fn create(&mut self) -> Result<Command> {
        let or_replace = self.eat("OR REPLACE");
        if self.eat("VIEW") {
            return Ok(Command::Definition(Definition::CreateView(
                self.create_view(or_replace)?.into(),
            )));
        }
        if or_replace {
            return Err(self.expected("VIEW"));
        }
        if self.eat_any(&["DATABASE", "SCHEMA"]) {
            return self.create_database().map(Command::Definition);
        }
        let temporary = self.eat_any(&["TEMPORARY", "TEMP", "LOCAL TEMPORARY", "LOCAL TEMP"]);
        if self.eat("FUNCTION") {
            return self.create_function(temporary);
        }
        if temporary && self.eat("MACRO") {
            return self.create_macro().map(Command::from);
        }
        let external = self.eat("EXTERNAL");
        let transactional = self.eat("TRANSACTIONAL");
        self.expect("TABLE")?;
        let mut table = self.create_table(temporary, external)?;
        table
            .properties
            .extend(transactional.then(|| ("transactional".to_owned(), "true".to_owned())));
        Ok(Command::Definition(Definition::CreateTable(table.into())))
    }

    fn create_database(&mut self) -> Result<Definition> {
        Ok(Definition::CreateDatabase(CreateDatabase {
            if_not_exists: self.eat("IF NOT EXISTS"),
            name: self.identifier()?,
            comment: self.after("COMMENT", Self::string)?,
            location: self.after("LOCATION", Self::string)?,
            properties: self.after("WITH DBPROPERTIES", Self::properties)?.unwrap_or_default(),
        }))
    }

    fn create_function(&mut self, temporary: bool) -> Result<Command> {
        let name = self.name()?;
        if self.at(Token::LParen) {
            return Err(
                self.unsupported("a function with a body, other than CREATE TEMPORARY MACRO,")
            );
        }
        self.expect("AS")?;
        let class = self.string()?;
        // The class is bound to a built-in function, or refused, so where it lies does not matter.
        self.after("USING", |parser| {
            parser.list(|parser| parser.word().and_then(|_| parser.string()))
        })?;
        Ok(match temporary {
            true => Command::from(RoutineCommand::CreateFunction { name, class }),
            false => Command::Definition(Definition::CreateFunction { name, class }),
        })
    }

    fn create_macro(&mut self) -> Result<RoutineCommand> {
        let name = self.identifier()?;
        let parameters = self.parenthesized(|parser| match parser.peek() {
            Token::RParen => Ok(Vec::new()),
            _ => parser.list(|parser| Ok((parser.identifier()?, parser.data_type()?))),
        })?;
        Ok(RoutineCommand::CreateMacro { name, parameters, body: self.expr()? })
    }

    fn create_table(&mut self, temporary: bool, external: bool) -> Result<CreateTable> {
        let if_not_exists = self.eat("IF NOT EXISTS");
        let name = self.name()?;
        let like = self.after("LIKE", Self::name)?;
        let mut columns = if like.is_none() && self.at(Token::LParen) {
            self.columns()?
        } else {
            Columns::default()
        };
        let comment = self.after("COMMENT", Self::string)?;
        let (mut partition_keys, mut partition_names) = (Vec::new(), Vec::new());
        if self.eat("PARTITIONED BY") {
            if matches!(self.peek_at(2), Token::Comma | Token::RParen) {
                partition_names = self.parenthesized_list(Self::identifier)?;
            } else {
                let keys = self.columns()?;
                partition_keys = keys.columns;
                columns.constraints.extend(keys.constraints);
            }
        }
        let buckets = self.after("CLUSTERED BY", Self::buckets)?;
        let skew = self.after("SKEWED BY", Self::skew)?;
        let row_format = self.row_format()?;
        if self.at("STORED BY") {
            return Err(self.unsupported("STORED BY, a storage handler,"));
        }
        let file_format = self.file_format()?;
        let location = self.after("LOCATION", Self::string)?;
        let properties = self.table_properties(comment)?;
        self.eat("ON COMMIT PRESERVE ROWS");
        if self.at("ON COMMIT") {
            return Err(self.unsupported("ON COMMIT DROP or DELETE ROWS"));
        }
        let query = self.after("AS", Self::query)?;
        Ok(CreateTable {
            name,
            temporary,
            external,
            if_not_exists,
            like,
            columns,
            partition_keys,
            partition_names,
            buckets,
            skew,
            row_format,
            file_format,
            location,
            properties,
            query,
        })
    }

    fn table_properties(&mut self, comment: Option<String>) -> Result<Properties> {
        let mut properties = self.after("TBLPROPERTIES", Self::properties)?.unwrap_or_default();
        properties.extend(comment.map(|comment| ("comment".to_owned(), comment)));
        Ok(properties)
    }

    pub(super) fn columns(&mut self) -> Result<Columns> {
        let mut all = Columns::default();
        self.parenthesized_list(|parser| {
            let is_constraint = parser.at_any(&["CONSTRAINT", "PRIMARY KEY", "FOREIGN KEY"])
                || (parser.at_any(&["UNIQUE", "CHECK"]) && *parser.peek_at(1) == Token::LParen);
            if is_constraint {
                all.constraints.push(parser.table_constraint()?);
            } else {
                all.columns.push(parser.column(&mut all.constraints)?);
            }
            Ok(())
        })?;
        Ok(all)
    }

    pub(super) fn column(&mut self, constraints: &mut Vec<Constraint>) -> Result<ColumnDefinition> {
        let mut column =
            ColumnDefinition { name: self.identifier()?, ty: self.data_type()?, comment: None };
        loop {
            if self.eat("COMMENT") {
                column.comment = Some(self.string()?);
            } else if !self.eat("NULL") {
                let name = self.after("CONSTRAINT", Self::identifier)?;
                let rule = match self.column_rule()? {
                    Some(rule) => rule,
                    None if name.is_some() => return Err(self.expected("a constraint")),
                    None => return Ok(column),
                };
                let columns = vec![column.name.clone()];
                constraints.push(Constraint { name, columns, rule, enabled: self.enforcement() });
            }
        }
    }

    fn column_rule(&mut self) -> Result<Option<Rule>> {
        if self.eat("DEFAULT") {
            let start = self.position();
            let value = self.expr()?;
            return Ok(Some(Rule::Default(value, self.hive_text_since(start))));
        }
        if self.at("REFERENCES") {
            return self.references().map(Some);
        }
        let plain = [
            ("PRIMARY KEY", Rule::PrimaryKey),
            ("UNIQUE", Rule::Unique),
            ("NOT NULL", Rule::NotNull),
        ];
        self.choose(&plain).map_or_else(|| self.after("CHECK", Self::check), |rule| Ok(Some(rule)))
    }

    pub(super) fn table_constraint(&mut self) -> Result<Constraint> {
        let name = self.after("CONSTRAINT", Self::identifier)?;
        let names = |parser: &mut Self| parser.parenthesized_list(Self::identifier);
        let (columns, rule) = if self.eat("CHECK") {
            (Vec::new(), self.check()?)
        } else if self.eat("FOREIGN KEY") {
            (names(self)?, self.references()?)
        } else {
            let rule = self.choose(&[("PRIMARY KEY", Rule::PrimaryKey), ("UNIQUE", Rule::Unique)]);
            let rule =
                rule.ok_or_else(|| self.expected("PRIMARY KEY, FOREIGN KEY, UNIQUE or CHECK"))?;
            (names(self)?, rule)
        };
        Ok(Constraint { name, columns, rule, enabled: self.enforcement() })
    }

    fn check(&mut self) -> Result<Rule> {
        let start = self.position();
        self.parenthesized(Self::expr)?;
        Ok(Rule::Check(self.hive_text_since(start)))
    }

    fn references(&mut self) -> Result<Rule> {
        self.expect("REFERENCES")?;
        Ok(Rule::ForeignKey { table: self.name()?, columns: self.optional_list(Self::identifier)? })
    }

    /// VALIDATE and RELY speak to Hive's optimiser, and never to its results.
    fn enforcement(&mut self) -> Option<bool> {
        let enabled = self.choose(&[
            ("ENABLE", true),
            ("ENFORCED", true),
            ("DISABLE", false),
            ("NOT ENFORCED", false),
        ]);
        self.eat("NOVALIDATE");
        self.eat_any(&["RELY", "NORELY"]);
        enabled
    }

    pub(super) fn buckets(&mut self) -> Result<Buckets> {
        let columns = self.parenthesized_list(Self::identifier)?;
        let key = |parser: &mut Self| -> Result<(Ident, bool)> {
            let column = parser.identifier()?;
            let ascending = parser.choose(&[("ASC", true), ("DESC", false)]).unwrap_or(true);
            parser.eat(if ascending { "NULLS FIRST" } else { "NULLS LAST" });
            Ok((column, ascending))
        };
        let sorted_by =
            self.after("SORTED BY", |parser| parser.parenthesized_list(key))?.unwrap_or_default();
        Ok(Buckets { columns, sorted_by, count: self.bucket_count()? })
    }

    pub(super) fn bucket_count(&mut self) -> Result<u32> {
        self.expect("INTO")?;
        let count = self.number()?;
        self.expect("BUCKETS")?;
        Ok(count)
    }

    pub(super) fn skew(&mut self) -> Result<Skew> {
        let columns = self.parenthesized_list(Self::identifier)?;
        self.expect("ON")?;
        let constant = |parser: &mut Self| {
            let start = parser.position();
            if parser.at_string() {
                parser.string()
            } else {
                parser.expr().map(|_| parser.text_since(start).to_owned())
            }
        };
        let values = self.parenthesized_list(|parser| match parser.peek() {
            Token::LParen => parser.parenthesized_list(constant),
            _ => Ok(vec![constant(parser)?]),
        })?;
        Ok(Skew { columns, values, stored_as_directories: self.eat("STORED AS DIRECTORIES") })
    }

    fn create_view(&mut self, or_replace: bool) -> Result<CreateView> {
        let if_not_exists = self.eat("IF NOT EXISTS");
        let name = self.name()?;
        let columns = self.optional_list(|parser| {
            Ok((parser.identifier()?, parser.after("COMMENT", Self::string)?))
        })?;
        let comment = self.after("COMMENT", Self::string)?;
        let partitioned_on =
            self.after("PARTITIONED ON", |parser| parser.parenthesized_list(Self::identifier))?;
        let properties = self.table_properties(comment)?;
        self.expect("AS")?;
        let partitioned_on = partitioned_on.unwrap_or_default();
        Ok(CreateView {
            name,
            or_replace,
            if_not_exists,
            columns,
            partitioned_on,
            properties,
            query: self.view_query()?,
        })
    }

    pub(super) fn view_query(&mut self) -> Result<ViewQuery> {
        let start = self.position();
        let query = self.query()?;
        Ok(ViewQuery { query, text: self.text_since(start).to_owned(), quoting: self.quoting() })
    }

    pub(super) fn drop(&mut self) -> Result<Command> {
        if self.eat("TEMPORARY MACRO") {
            let if_exists = self.eat("IF EXISTS");
            return Ok(Command::from(RoutineCommand::DropMacro {
                if_exists,
                name: self.identifier()?,
            }));
        }
        if self.eat("TEMPORARY FUNCTION") {
            let if_exists = self.eat("IF EXISTS");
            return Ok(Command::from(RoutineCommand::DropFunction {
                if_exists,
                name: self.name()?,
            }));
        }
        let definition = if self.eat("FUNCTION") {
            Definition::DropFunction { if_exists: self.eat("IF EXISTS"), name: self.name()? }
        } else if self.eat_any(&["DATABASE", "SCHEMA"]) {
            Definition::DropDatabase {
                if_exists: self.eat("IF EXISTS"),
                name: self.identifier()?,
                cascade: self.cascade(),
            }
        } else {
            let is_view = self.table_or_view()?;
            let (if_exists, names) = (self.eat("IF EXISTS"), self.list(Self::name)?);
            // No object depends on a table: as in Hive, a view over a dropped table fails when read.
            self.cascade();
            Definition::Drop { names, is_view, if_exists, purge: self.eat("PURGE") }
        };
        Ok(Command::Definition(definition))
    }

    /// Whether it is VIEW.
    pub(super) fn table_or_view(&mut self) -> Result<bool> {
        self.choose(&[("TABLE", false), ("VIEW", true)])
            .ok_or_else(|| self.expected("TABLE, VIEW or DATABASE"))
    }

    pub(super) fn cascade(&mut self) -> bool {
        self.choose(&[("CASCADE", true), ("RESTRICT", false)]).unwrap_or(false)
    }
}
