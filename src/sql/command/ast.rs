//! The syntax tree of DDL and utility statements.

use std::collections::BTreeMap;

use sqlparser::tokenizer::Span;

use crate::settings::Quoting;
use crate::sql::{Expr, FileFormat, Ident, Name, Query, RowFormat, Statement};
use crate::types::Type;

pub type Properties = BTreeMap<String, String>;

/// `(key = value, key, ...)`. A key without a value matches any.
pub type PartitionSpec = Vec<(Ident, Option<Expr>)>;

#[derive(Clone, Debug)]
pub enum Command {
    Session(SessionCommand),
    Transaction(TransactionCommand),
    Cursor(CursorCommand),
    Definition(Definition),
    Show(Show),
    Load(Load),
    Copy(Copy),
    /// `dfs -ls /path`, as words.
    Dfs(Vec<String>),
    /// `source FILE`.
    Source(String),
    /// `!command`.
    Shell(String),
}

/// Changes nothing outside its session.
#[derive(Clone, Debug)]
pub enum SessionCommand {
    /// Without a value, `SET name TO DEFAULT`.
    Set {
        name: String,
        value: Option<String>,
        local: bool,
    },
    /// Without names, everything. `all` is PostgreSQL's RESET ALL, which covers `search_path` too.
    Reset {
        names: Vec<String>,
        all: bool,
    },
    Use(Ident),
    Routine(RoutineCommand),
    DiscardAll,
    DiscardTemporary,
    /// A statement whose goal always holds here, such as `UNLISTEN *`, with its tag.
    Satisfied(&'static str),
}

/// Temporary functions, and the files that they need. Deleting no paths deletes all.
#[derive(Clone, Debug)]
pub enum RoutineCommand {
    CreateMacro { name: Ident, parameters: Vec<(Ident, Type)>, body: Expr },
    DropMacro { name: Ident, if_exists: bool },
    CreateFunction { name: Name, class: String },
    DropFunction { name: Name, if_exists: bool },
    AddJars(Vec<String>),
    DeleteJars(Vec<String>),
    AddFiles(Vec<String>),
    DeleteFiles(Vec<String>),
}

impl From<RoutineCommand> for Command {
    fn from(command: RoutineCommand) -> Self {
        Self::Session(SessionCommand::Routine(command))
    }
}

#[derive(Clone, Debug)]
pub enum TransactionCommand {
    Begin(Modes),
    SetModes(Modes),
    SetDefaultModes(Modes),
    Commit,
    Rollback,
    Savepoint(Ident),
    Release(Ident),
    RollbackTo(Ident),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Modes {
    /// As `SHOW transaction_isolation` spells it.
    pub isolation: Option<&'static str>,
    pub read_only: Option<bool>,
}

/// Prepared statements and cursors.
#[derive(Clone, Debug)]
pub enum CursorCommand {
    Prepare {
        name: Ident,
        types: Vec<Type>,
        statement: Statement,
        parameter_count: usize,
    },
    Execute {
        name: Ident,
        arguments: Vec<Expr>,
    },
    /// Without a name, all.
    Deallocate(Option<Ident>),
    Declare {
        name: Ident,
        hold: bool,
        binary: bool,
        query: Box<Query>,
    },
    /// Without a count, all. MOVE discards the rows.
    Fetch {
        name: Ident,
        count: Option<u64>,
        discard: bool,
    },
    Close(Option<Ident>),
}

/// Changes the catalog.
#[derive(Clone, Debug)]
pub enum Definition {
    CreateDatabase(CreateDatabase),
    AlterDatabase { name: Ident, change: DatabaseChange },
    DropDatabase { name: Ident, if_exists: bool, cascade: bool },
    CreateTable(Box<CreateTable>),
    CreateView(Box<CreateView>),
    Drop { names: Vec<Name>, is_view: bool, if_exists: bool, purge: bool },
    Truncate { names: Vec<Name>, partition: PartitionSpec },
    Alter(Box<Alter>),
    Repair { name: Name, add: bool, drop: bool, dry_run: bool },
    Analyze { name: Name, partition: PartitionSpec, columns: Vec<Ident>, no_scan: bool },
    CreateFunction { name: Name, class: String },
    DropFunction { name: Name, if_exists: bool },
}

impl Definition {
    pub fn reads_data(&self) -> bool {
        match self {
            Self::CreateTable(table) => table.query.is_some(),
            Self::Alter(alter) => matches!(alter.change, TableChange::Concatenate),
            _ => matches!(self, Self::Analyze { .. }),
        }
    }
}

#[derive(Clone, Debug)]
pub struct CreateDatabase {
    pub name: Ident,
    pub if_not_exists: bool,
    pub comment: Option<String>,
    pub location: Option<String>,
    pub properties: Properties,
}

#[derive(Clone, Debug)]
pub struct Alter {
    pub name: Name,
    pub is_view: bool,
    pub if_exists: bool,
    /// If there is one, the change applies to the partitions that match it.
    pub partition: PartitionSpec,
    pub change: TableChange,
}

#[derive(Clone, Debug)]
pub enum DatabaseChange {
    Properties(Properties),
    Owner(String),
    Location(String),
    Comment(Option<String>),
}

#[derive(Clone, Debug)]
pub struct CreateTable {
    pub name: Name,
    pub temporary: bool,
    pub external: bool,
    pub if_not_exists: bool,
    pub like: Option<Name>,
    pub columns: Columns,
    pub partition_keys: Vec<ColumnDefinition>,
    /// PARTITIONED BY with names alone, which picks columns of the query.
    pub partition_names: Vec<Ident>,
    pub buckets: Option<Buckets>,
    pub skew: Option<Skew>,
    pub row_format: Option<RowFormat>,
    pub file_format: Option<FileFormat>,
    pub location: Option<String>,
    pub properties: Properties,
    pub query: Option<Query>,
}

#[derive(Clone, Debug, Default)]
pub struct Columns {
    pub columns: Vec<ColumnDefinition>,
    pub constraints: Vec<Constraint>,
}

#[derive(Clone, Debug)]
pub struct ColumnDefinition {
    pub name: Ident,
    pub ty: Type,
    pub comment: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Constraint {
    pub name: Option<Ident>,
    pub columns: Vec<Ident>,
    pub rule: Rule,
    /// ENABLE or DISABLE, if either was written.
    pub enabled: Option<bool>,
}

#[derive(Clone, Debug)]
pub enum Rule {
    PrimaryKey,
    Unique,
    ForeignKey {
        table: Name,
        columns: Vec<Ident>,
    },
    NotNull,
    /// With its text, in Hive's quoting.
    Default(Expr, String),
    Check(String),
}

#[derive(Clone, Debug)]
pub struct Buckets {
    pub columns: Vec<Ident>,
    /// Each column, and whether it ascends.
    pub sorted_by: Vec<(Ident, bool)>,
    pub count: u32,
}

#[derive(Clone, Debug)]
pub struct Skew {
    pub columns: Vec<Ident>,
    pub values: Vec<Vec<String>>,
    pub stored_as_directories: bool,
}

#[derive(Clone, Debug)]
pub struct CreateView {
    pub name: Name,
    pub or_replace: bool,
    pub if_not_exists: bool,
    /// Each with its comment.
    pub columns: Vec<(Ident, Option<String>)>,
    pub partitioned_on: Vec<Ident>,
    pub properties: Properties,
    pub query: ViewQuery,
}

#[derive(Clone, Debug)]
pub struct ViewQuery {
    pub query: Query,
    pub text: String,
    pub quoting: Quoting,
}

#[derive(Clone, Debug)]
pub enum TableChange {
    Rename(Name),
    SetProperties(Properties),
    UnsetProperties {
        names: Vec<String>,
        if_exists: bool,
    },
    SetOwner(String),
    SetQuery(Box<ViewQuery>),
    SetLocation(String),
    Storage(StorageChange),
    /// CASCADE applies it to every partition too.
    Columns {
        change: ColumnChange,
        cascade: bool,
    },
    CommentOn {
        column: Option<Ident>,
        comment: Option<String>,
    },
    PartitionKey(ColumnDefinition),
    SetSkew(Option<Skew>),
    NotStoredAsDirectories,
    AddConstraint(Constraint),
    DropConstraint(Ident),
    AddPartitions {
        if_not_exists: bool,
        partitions: Vec<(PartitionSpec, Option<String>)>,
    },
    DropPartitions {
        if_exists: bool,
        filters: Vec<Vec<Comparison>>,
        purge: bool,
    },
    RenamePartition(PartitionSpec),
    /// Takes partitions from the other table.
    Exchange {
        partition: PartitionSpec,
        from: Name,
    },
    Concatenate,
    Touch(PartitionSpec),
}

#[derive(Clone, Debug)]
pub enum StorageChange {
    Serde { class: Option<String>, properties: Properties },
    UnsetSerdeProperties(Vec<String>),
    FileFormat { format: FileFormat, serde: Option<String> },
    Buckets(Option<Buckets>),
    BucketCount(u32),
    NotSorted,
}

#[derive(Clone, Debug)]
pub enum ColumnChange {
    Add(Columns),
    Replace(Columns),
    Change { old: Ident, new: ColumnDefinition, constraints: Vec<Constraint>, place: Option<Place> },
    Rename { old: Ident, new: Ident },
}

#[derive(Clone, Debug)]
pub enum Place {
    First,
    After(Ident),
}

/// `key < value` in DROP PARTITION.
#[derive(Clone, Debug)]
pub struct Comparison {
    pub key: Ident,
    /// The orders of the key's value against `value` that match.
    pub accepts: &'static [std::cmp::Ordering],
    pub value: Expr,
}

/// Reads the catalog or the session.
#[derive(Clone, Debug)]
pub enum Show {
    Databases {
        pattern: Option<String>,
    },
    Tables {
        database: Option<Ident>,
        pattern: Option<String>,
        views_only: bool,
    },
    Partitions {
        table: Name,
        partition: PartitionSpec,
    },
    Columns {
        table: Name,
        pattern: Option<String>,
    },
    Properties {
        table: Name,
        name: Option<String>,
    },
    CreateTable(Name),
    CreateDatabase(Ident),
    Functions {
        pattern: Option<String>,
    },
    Resources {
        is_jar: bool,
    },
    /// PostgreSQL's `SHOW name`; without a name, `SHOW ALL`.
    Setting(Option<String>),
    /// Hive's `SET name`; without a name, `SET`.
    Assignment(Option<String>),
    Table {
        name: Name,
        detail: Detail,
        partition: PartitionSpec,
        column: Vec<Ident>,
    },
    Database {
        name: Ident,
        extended: bool,
    },
    Function {
        name: String,
        extended: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    Brief,
    Extended,
    Formatted,
}

#[derive(Clone, Debug)]
pub struct Load {
    /// LOCAL copies the files; without it they move.
    pub local: bool,
    pub path: String,
    pub overwrite: bool,
    pub table: Name,
    pub partition: PartitionSpec,
    /// INPUTFORMAT and SERDE of the files, where they differ from the table's.
    pub read_as: Option<(String, String)>,
}

#[derive(Clone, Debug)]
pub struct Copy {
    pub direction: CopyDirection,
    /// A file on the server; without one, the connection.
    pub file: Option<String>,
    pub options: CopyOptions,
}

#[derive(Clone, Debug)]
pub enum CopyDirection {
    In { table: Name, columns: Vec<Ident> },
    Out(Box<Query>),
}

/// As written. Their defaults depend on the format.
#[derive(Clone, Debug, Default)]
pub struct CopyOptions {
    pub format: Option<(String, Span)>,
    pub delimiter: Option<u8>,
    pub null: Option<String>,
    pub header: bool,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    pub force_quote: bool,
}
