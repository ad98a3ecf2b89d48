//! The one error type. Its SQLSTATE tells a user's mistake, a spent resource and a bug apart.
//!
//! ```text
//! bail!(UndefinedTable, "table {name} does not exist");
//! return Err(error!(UndefinedColumn, "no column {name}").at(span).hint("Did you mean id?"));
//! File::open(path).on_path("open", path)?;
//! ```

use std::fmt;
use std::io;
use std::path::Path;

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use serde::{Deserialize, Serialize};
use sqlparser::tokenizer::Span;

pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! codes {
    ($($name:ident = $state:literal,)*) => {
        /// PostgreSQL's name for each condition that skep reports.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum Code { $($name,)* }

        impl Code {
            pub fn sqlstate(self) -> &'static str {
                match self { $(Self::$name => $state,)* }
            }

            pub fn from_sqlstate(sqlstate: &str) -> Option<Self> {
                match sqlstate { $($state => Some(Self::$name),)* _ => None }
            }
        }
    };
}

codes! {
    ConnectionFailure = "08006",
    ProtocolViolation = "08P01",
    FeatureNotSupported = "0A000",
    CardinalityViolation = "21000",
    DataException = "22000",
    StringDataRightTruncation = "22001",
    NumericValueOutOfRange = "22003",
    InvalidDatetimeFormat = "22007",
    DatetimeFieldOverflow = "22008",
    DivisionByZero = "22012",
    InvalidRegularExpression = "2201B",
    CharacterNotInRepertoire = "22021",
    InvalidParameterValue = "22023",
    InvalidEscapeSequence = "22025",
    InvalidTextRepresentation = "22P02",
    InvalidBinaryRepresentation = "22P03",
    BadCopyFileFormat = "22P04",
    NotNullViolation = "23502",
    CheckViolation = "23514",
    ActiveSqlTransaction = "25001",
    ReadOnlySqlTransaction = "25006",
    NoActiveSqlTransaction = "25P01",
    InFailedSqlTransaction = "25P02",
    IdleInTransactionSessionTimeout = "25P03",
    InvalidSqlStatementName = "26000",
    InvalidAuthorization = "28000",
    InvalidPassword = "28P01",
    DependentObjectsStillExist = "2BP01",
    InvalidCursorName = "34000",
    ExternalRoutineException = "38000",
    InvalidSavepoint = "3B001",
    InvalidCatalogName = "3D000",
    InvalidSchemaName = "3F000",
    SerializationFailure = "40001",
    AccessRuleViolation = "42000",
    InsufficientPrivilege = "42501",
    SyntaxError = "42601",
    InvalidName = "42602",
    DuplicateColumn = "42701",
    AmbiguousColumn = "42702",
    UndefinedColumn = "42703",
    UndefinedObject = "42704",
    DuplicateObject = "42710",
    DuplicateAlias = "42712",
    GroupingError = "42803",
    DatatypeMismatch = "42804",
    WrongObjectType = "42809",
    CannotCoerce = "42846",
    UndefinedFunction = "42883",
    UndefinedTable = "42P01",
    UndefinedParameter = "42P02",
    DuplicateCursor = "42P03",
    DuplicatePreparedStatement = "42P05",
    DuplicateSchema = "42P06",
    DuplicateTable = "42P07",
    InvalidColumnReference = "42P10",
    InvalidTableDefinition = "42P16",
    InvalidRecursion = "42P19",
    WindowingError = "42P20",
    DiskFull = "53100",
    OutOfMemory = "53200",
    TooManyConnections = "53300",
    ProgramLimitExceeded = "54000",
    StatementTooComplex = "54001",
    ObjectNotInPrerequisiteState = "55000",
    CantChangeRuntimeParam = "55P02",
    QueryCanceled = "57014",
    AdminShutdown = "57P01",
    SystemError = "58000",
    IoError = "58030",
    UndefinedFile = "58P01",
    DuplicateFile = "58P02",
    ConfigFileError = "F0000",
    RaiseException = "P0001",
    Internal = "XX000",
    DataCorrupted = "XX001",
}

/// A failure, as the client will see it. Boxed, so that `Result` stays small on hot paths.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Details {
    code: Code,
    message: String,
    hint: Option<String>,
    location: Option<Location>,
}

/// A place in the text that the client sent. Both numbers count from 1; columns are characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    pub line: u64,
    pub column: u64,
}

/// Builds an [`Error`] from a [`Code`] variant and a format string.
#[macro_export]
macro_rules! error {
    ($code:ident, $($format:tt)+) => {
        $crate::error::Error::new($crate::error::Code::$code, format!($($format)+))
    };
}

/// Returns early with [`error!`].
#[macro_export]
macro_rules! bail {
    ($($arguments:tt)+) => {
        return Err($crate::error!($($arguments)+).into())
    };
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self(Box::new(Details { code, message: message.into(), hint: None, location: None }))
    }

    /// Adds the remedy.
    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// Hints at the candidate that is nearest to `name`, if it is near enough to be a slip.
    #[must_use]
    pub fn suggest<T: AsRef<str>>(
        self,
        name: &str,
        candidates: impl IntoIterator<Item = T>,
    ) -> Self {
        let distance = |candidate: &T| {
            let whole = candidate.as_ref().to_lowercase();
            let bare = whole.rsplit('.').next().unwrap_or_default();
            strsim::osa_distance(name, bare).min(strsim::osa_distance(name, &whole))
        };
        match candidates.into_iter().min_by_key(distance) {
            Some(nearest) if distance(&nearest) <= (name.chars().count() / 2).min(4) => {
                self.hint(format!("Did you mean {}?", nearest.as_ref()))
            }
            _ => self,
        }
    }

    /// Points at the start of `span`, unless the error already points somewhere more exact.
    #[must_use]
    pub fn at(mut self, span: Span) -> Self {
        if self.0.location.is_none() && span.start.line > 0 {
            self.0.location = Some(Location { line: span.start.line, column: span.start.column });
        }
        self
    }

    /// Replaces the location, for text that was rewritten or that the client did not send.
    #[must_use]
    pub fn relocate(mut self, location: Option<Location>) -> Self {
        self.0.location = location;
        self
    }

    /// Puts `context` in front of the message.
    #[must_use]
    pub fn within(mut self, context: impl fmt::Display) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }

    pub fn code(&self) -> Code {
        self.0.code
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn remedy(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    pub fn location(&self) -> Option<Location> {
        self.0.location
    }

    /// Finds skep's own error, or else the most telling one, under a library's wrappers.
    fn unwrap_chain(top: &(dyn std::error::Error + 'static)) -> Self {
        let mut code = Code::Internal;
        for cause in std::iter::successors(Some(top), |error| error.source()) {
            if let Some(own) = cause.downcast_ref::<Self>() {
                return own.clone();
            }
            if let Some(error) = cause.downcast_ref::<io::Error>() {
                return Self::from_io(error);
            }
            match (cause.downcast_ref(), cause.downcast_ref()) {
                (Some(DataFusionError::ResourcesExhausted(message)), _) => {
                    return Self::new(Code::OutOfMemory, format!("out of memory: {message}"))
                        .hint("Raise --memory-limit.");
                }
                (Some(DataFusionError::NotImplemented(_)), _)
                | (_, Some(ArrowError::NotYetImplemented(_))) => code = Code::FeatureNotSupported,
                (Some(DataFusionError::Execution(_)), _) => code = Code::DataException,
                (_, Some(ArrowError::DivideByZero)) => code = Code::DivisionByZero,
                (_, Some(ArrowError::ArithmeticOverflow(_))) => code = Code::NumericValueOutOfRange,
                _ => {}
            }
        }
        Self::new(code, top.to_string())
    }

    fn from_io(error: &io::Error) -> Self {
        if let Some(own) = error.get_ref().and_then(|inner| inner.downcast_ref::<Self>()) {
            return own.clone();
        }
        let code = match error.kind() {
            io::ErrorKind::NotFound => Code::UndefinedFile,
            io::ErrorKind::AlreadyExists => Code::DuplicateFile,
            io::ErrorKind::PermissionDenied => Code::InsufficientPrivilege,
            io::ErrorKind::StorageFull
            | io::ErrorKind::QuotaExceeded
            | io::ErrorKind::FileTooLarge => Code::DiskFull,
            io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => Code::DataCorrupted,
            _ => Code::IoError,
        };
        Self::new(code, error.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::from_io(&error)
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        Self::unwrap_chain(&error)
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::unwrap_chain(&error)
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

/// Names the file in an I/O error.
pub trait OnPath<T> {
    /// `verb` completes "cannot ...", as in `on_path("open", path)`.
    fn on_path(self, verb: &str, path: &Path) -> Result<T>;
}

impl<T> OnPath<T> for io::Result<T> {
    fn on_path(self, verb: &str, path: &Path) -> Result<T> {
        self.map_err(|error| {
            Error::from(error).within(format_args!("cannot {verb} {}", path.display()))
        })
    }
}
