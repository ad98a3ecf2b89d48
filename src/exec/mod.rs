//! Operators that DataFusion lacks.

mod concat;
mod counter;
mod encode;
mod fetch;
mod first_rows;
mod interrupt;
mod join;
mod key_set;
mod keys;
mod operator;
mod record;
mod rows;
mod scan;
mod script;
mod sort;
mod spill;
mod spool;
mod window;
mod write;

pub use concat::ConcatExec;
pub use counter::{CounterExec, NumberExec};
pub use encode::EncodeExec;
pub use fetch::{FetchExec, MAX_FETCHED_RANK};
pub use first_rows::{FirstRowsExec, Kept, Ranking};
pub use interrupt::InterruptExec;
pub use join::{JoinExec, JoinMethod, Matcher};
pub use key_set::KeySet;
pub use operator::{Batches, Operator, Run, batch_of, columns_at, with_column};
pub use scan::{Part, Progress, Scan, ScanOutput, Split, Tracker};
pub use script::{Script, ScriptExec};
pub use sort::RangeSortExec;
pub use spool::{ReplayExec, Spool};
pub use window::{GroupWindowExec, WindowCall};
pub use write::{FileTarget, Placement, Rows, WriteExec, WrittenFile};
