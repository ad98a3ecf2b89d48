//! ALTER, and the other statements that change a table in place.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use sqlparser::tokenizer::Token;

use super::{
    Alter, ColumnChange, Columns, Command, Comparison, DatabaseChange, Definition, Load, Place,
    StorageChange, TableChange,
};
use crate::error::Result;
use crate::sql::{FileFormat, Ident, Name, Parser};

const UNSUPPORTED: &[&str] = &[
    "ARCHIVE",
    "UNARCHIVE",
    "SET SKEWED LOCATION",
    "UPDATE STATISTICS",
    "UPDATE COLUMNS",
    "DROP COLUMN",
    "ALTER COLUMN",
    "ENABLE",
    "DISABLE",
];

impl Parser<'_> {
    pub(super) fn alter(&mut self) -> Result<Command> {
        if self.eat_any(&["DATABASE", "SCHEMA"]) {
            let name = self.identifier()?;
            return Ok(Command::Definition(Definition::AlterDatabase {
                name,
                change: self.database_change()?,
            }));
        }
        let is_view = self.table_or_view()?;
        let if_exists = self.eat("IF EXISTS");
        let name = self.name()?;
        let partition =
            if self.at("PARTITION COLUMN") { Vec::new() } else { self.partition_spec()? };
        if self.eat("RECOVER PARTITIONS") {
            return Ok(Command::Definition(Definition::Repair {
                name,
                add: true,
                drop: false,
                dry_run: false,
            }));
        }
        let change = self.table_change(is_view)?;
        Ok(Command::Definition(Definition::Alter(
            Alter { name, is_view, if_exists, partition, change }.into(),
        )))
    }

    fn database_change(&mut self) -> Result<DatabaseChange> {
        if let Some(owner) = self.owner()? {
            return Ok(DatabaseChange::Owner(owner));
        }
        self.expect("SET")?;
        if self.eat("LOCATION") {
            return self.string().map(DatabaseChange::Location);
        }
        self.expect("DBPROPERTIES")?;
        self.properties().map(DatabaseChange::Properties)
    }

    fn owner(&mut self) -> Result<Option<String>> {
        let found = self.eat_any(&["SET OWNER USER", "SET OWNER ROLE", "OWNER TO"]);
        found.then(|| Ok(self.word()?.written)).transpose()
    }

    fn table_change(&mut self, is_view: bool) -> Result<TableChange> {
        if let Some(clause) = UNSUPPORTED.iter().find(|clause| self.at(**clause)) {
            return Err(self.unsupported(&format!("ALTER TABLE ... {clause}")));
        }
        if let Some(change) = self.partition_change()? {
            return Ok(change);
        }
        if let Some(change) = self.storage_change()? {
            return Ok(TableChange::Storage(change));
        }
        if let Some(change) = self.column_change()? {
            return Ok(TableChange::Columns { change, cascade: self.cascade() });
        }
        Ok(if self.eat("RENAME TO") {
            TableChange::Rename(self.name()?)
        } else if self.eat("SET TBLPROPERTIES") {
            TableChange::SetProperties(self.properties()?)
        } else if self.eat("UNSET TBLPROPERTIES") {
            TableChange::UnsetProperties {
                if_exists: self.eat("IF EXISTS"),
                names: self.parenthesized_list(Self::string)?,
            }
        } else if self.eat("SET LOCATION") {
            TableChange::SetLocation(self.string()?)
        } else if let Some(owner) = self.owner()? {
            TableChange::SetOwner(owner)
        } else if self.eat("SKEWED BY") {
            TableChange::SetSkew(Some(self.skew()?))
        } else if self.eat("NOT SKEWED") {
            TableChange::SetSkew(None)
        } else if self.eat("NOT STORED AS DIRECTORIES") {
            TableChange::NotStoredAsDirectories
        } else if self.eat("ADD") {
            TableChange::AddConstraint(self.table_constraint()?)
        } else if self.eat("DROP CONSTRAINT") {
            TableChange::DropConstraint(self.identifier()?)
        } else if self.eat("CONCATENATE") {
            TableChange::Concatenate
        } else if self.eat("COMPACT") {
            // There are no delta files, so a compaction of either kind merges small files.
            self.string()?;
            self.eat("AND WAIT");
            TableChange::Concatenate
        } else if is_view && (self.eat("AS") || self.query_follows(0)) {
            TableChange::SetQuery(self.view_query()?.into())
        } else {
            return Err(self.expected("ADD, DROP, CHANGE, RENAME, SET or another change"));
        })
    }

    fn partition_change(&mut self) -> Result<Option<TableChange>> {
        Ok(Some(if self.at_any(&["ADD PARTITION", "ADD IF NOT EXISTS"]) {
            self.advance();
            let if_not_exists = self.eat("IF NOT EXISTS");
            let mut partitions = Vec::new();
            while partitions.is_empty() || self.at("PARTITION") {
                self.expect("PARTITION")?;
                partitions.push((self.partition_values()?, self.after("LOCATION", Self::string)?));
                self.eat(Token::Comma);
            }
            TableChange::AddPartitions { if_not_exists, partitions }
        } else if self.at_any(&["DROP PARTITION", "DROP IF EXISTS"]) {
            self.advance();
            let if_exists = self.eat("IF EXISTS");
            let filters = self.list(|parser| {
                parser.expect("PARTITION")?;
                parser.parenthesized_list(Self::key_comparison)
            })?;
            TableChange::DropPartitions { if_exists, filters, purge: self.eat("PURGE") }
        } else if self.eat("RENAME TO PARTITION") {
            TableChange::RenamePartition(self.partition_values()?)
        } else if self.eat("EXCHANGE PARTITION") {
            let partition = self.partition_values()?;
            self.expect("WITH TABLE")?;
            TableChange::Exchange { partition, from: self.name()? }
        } else if self.eat("PARTITION COLUMN") {
            TableChange::PartitionKey(self.parenthesized(|parser| parser.column_alone())?)
        } else if self.eat("TOUCH") {
            TableChange::Touch(self.partition_spec()?)
        } else {
            return Ok(None);
        }))
    }

    fn column_alone(&mut self) -> Result<super::ColumnDefinition> {
        let (name, ty) = (self.identifier()?, self.data_type()?);
        Ok(super::ColumnDefinition { name, ty, comment: self.after("COMMENT", Self::string)? })
    }

    fn key_comparison(&mut self) -> Result<Comparison> {
        let key = self.word()?;
        let accepts: &[Ordering] = match self.peek() {
            Token::Eq => &[Equal],
            Token::Neq => &[Less, Greater],
            Token::Lt => &[Less],
            Token::LtEq => &[Less, Equal],
            Token::Gt => &[Greater],
            Token::GtEq => &[Greater, Equal],
            _ => return Err(self.expected("a comparison")),
        };
        self.advance();
        Ok(Comparison { key, accepts, value: self.expr()? })
    }

    fn storage_change(&mut self) -> Result<Option<StorageChange>> {
        Ok(Some(if self.eat("SET SERDE") {
            let class = Some(self.string()?);
            let properties =
                self.after("WITH SERDEPROPERTIES", Self::properties)?.unwrap_or_default();
            StorageChange::Serde { class, properties }
        } else if self.eat("SET SERDEPROPERTIES") {
            StorageChange::Serde { class: None, properties: self.properties()? }
        } else if self.eat("UNSET SERDEPROPERTIES") {
            StorageChange::UnsetSerdeProperties(self.parenthesized_list(Self::string)?)
        } else if self.eat("SET FILEFORMAT") {
            let format = match self.after("INPUTFORMAT", Self::string)? {
                Some(input) => self
                    .expect("OUTPUTFORMAT")
                    .and_then(|()| Ok(FileFormat::Classes { input, output: self.string()? }))?,
                None => FileFormat::Named(self.identifier()?),
            };
            StorageChange::FileFormat { format, serde: self.after("SERDE", Self::string)? }
        } else if self.eat("CLUSTERED BY") {
            StorageChange::Buckets(Some(self.buckets()?))
        } else if self.eat("NOT CLUSTERED") {
            StorageChange::Buckets(None)
        } else if self.eat("NOT SORTED") {
            StorageChange::NotSorted
        } else if self.at("INTO") {
            StorageChange::BucketCount(self.bucket_count()?)
        } else {
            return Ok(None);
        }))
    }

    fn column_change(&mut self) -> Result<Option<ColumnChange>> {
        let mut constraints = Vec::new();
        Ok(Some(if self.eat("ADD COLUMNS") {
            ColumnChange::Add(self.columns()?)
        } else if self.eat("ADD COLUMN") {
            ColumnChange::Add(Columns {
                columns: vec![self.column(&mut constraints)?],
                constraints,
            })
        } else if self.eat("REPLACE COLUMNS") {
            ColumnChange::Replace(self.columns()?)
        } else if self.eat("RENAME COLUMN") {
            let old = self.identifier()?;
            self.expect("TO")?;
            ColumnChange::Rename { old, new: self.identifier()? }
        } else if self.eat_any(&["CHANGE COLUMN", "CHANGE"]) {
            let (old, new) = (self.identifier()?, self.column(&mut constraints)?);
            let place = if self.eat("FIRST") {
                Some(Place::First)
            } else {
                self.after("AFTER", Self::identifier)?.map(Place::After)
            };
            ColumnChange::Change { old, new, constraints, place }
        } else {
            return Ok(None);
        }))
    }

    pub(super) fn comment_on(&mut self) -> Result<Command> {
        let comment = |parser: &mut Self| {
            parser.expect("IS")?;
            (!parser.eat("NULL")).then(|| parser.string()).transpose()
        };
        if self.eat_any(&["DATABASE", "SCHEMA"]) {
            let name = self.identifier()?;
            return Ok(Command::Definition(Definition::AlterDatabase {
                name,
                change: DatabaseChange::Comment(comment(self)?),
            }));
        }
        let (is_view, name, column) = if self.eat("COLUMN") {
            let (name, column) = self.qualified_column()?;
            (false, name, Some(column))
        } else {
            (self.table_or_view()?, self.name()?, None)
        };
        let change = TableChange::CommentOn { column, comment: comment(self)? };
        Ok(Command::Definition(Definition::Alter(
            Alter { name, is_view, if_exists: false, partition: Vec::new(), change }.into(),
        )))
    }

    /// `[database.]table.column`.
    fn qualified_column(&mut self) -> Result<(Name, Ident)> {
        let first = self.identifier()?;
        self.expect(Token::Period)?;
        let second = self.word()?;
        Ok(match self.after(Token::Period, Self::word)? {
            Some(column) => {
                (Name { database: Some(first.name), name: second.name, span: first.span }, column)
            }
            None => (Name { database: None, name: first.name, span: first.span }, second),
        })
    }

    pub(super) fn truncate(&mut self) -> Result<Command> {
        self.eat("TABLE");
        let (names, partition) = (self.list(Self::name)?, self.partition_spec()?);
        if self.at("COLUMNS") {
            return Err(self.unsupported("TRUNCATE ... COLUMNS"));
        }
        Ok(Command::Definition(Definition::Truncate { names, partition }))
    }

    pub(super) fn repair(&mut self) -> Result<Command> {
        let dry_run = !self.eat("REPAIR");
        self.expect("TABLE")?;
        let name = self.name()?;
        let actions = [
            ("ADD PARTITIONS", (true, false)),
            ("DROP PARTITIONS", (false, true)),
            ("SYNC PARTITIONS", (true, true)),
        ];
        let (add, drop) = self.choose(&actions).unwrap_or((true, false));
        Ok(Command::Definition(Definition::Repair { name, add, drop, dry_run }))
    }

    pub(super) fn analyze(&mut self) -> Result<Command> {
        self.eat("TABLE");
        let (name, partition) = (self.name()?, self.partition_spec()?);
        self.eat("COMPUTE STATISTICS");
        let has_columns = self.eat("FOR COLUMNS") && self.at_identifier();
        let columns = if has_columns { self.list(Self::identifier)? } else { Vec::new() };
        Ok(Command::Definition(Definition::Analyze {
            name,
            partition,
            columns,
            no_scan: self.eat("NOSCAN"),
        }))
    }

    pub(super) fn load(&mut self) -> Result<Command> {
        let local = self.eat("LOCAL");
        self.expect("INPATH")?;
        let (path, overwrite) = (self.string()?, self.eat("OVERWRITE"));
        self.expect("INTO TABLE")?;
        let (table, partition) = (self.name()?, self.partition_spec()?);
        let read_as = self.after("INPUTFORMAT", |parser| {
            let input_format = parser.string()?;
            parser.expect("SERDE")?;
            Ok((input_format, parser.string()?))
        })?;
        Ok(Command::Load(Load { local, path, overwrite, table, partition, read_as }))
    }
}
