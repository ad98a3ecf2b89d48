//! Operators that DataFusion lacks.

mod ahead;
mod concat;
mod counter;
mod cutoff;
mod encode;
mod explode;
mod feed;
mod fetch;
mod first_rows;
mod fixed_rows;
mod group;
mod interrupt;
mod join;
mod key_set;
mod keys;
mod operator;
mod record;
mod rows;
mod scan;
mod scatter;
mod script;
mod sort;
mod sort_key;
mod spill;
mod spool;
mod unordered;
mod window;
mod write;

pub use ahead::read_ahead;
pub use concat::ConcatExec;
pub use counter::{CounterExec, NumberExec};
pub use cutoff::{Cutoff, CutoffExec};
pub use encode::EncodeExec;
pub use explode::ExplodeExec;
pub use fetch::{FetchExec, MAX_FETCHED_RANK};
pub use first_rows::{FirstRowsExec, Kept, PackExec, Ranking, WORKER_COLUMN};
pub use group::{GroupExec, MapSideExec};
pub use interrupt::InterruptExec;
pub use join::{JoinExec, JoinMethod, Matcher};
pub use key_set::KeySet;
pub use keys::hashes_of;
pub use operator::{
    Batches, Operator, Run, batch_of, columns_at, evaluated, holds_rows, with_column,
};
pub use scan::{Part, Progress, Scan, ScanOutput, Split, Tracker, split_of};
pub use script::{Script, ScriptExec, TRANSFORM_DIRECTORY};
pub use sort::RangeSortExec;
pub use sort_key::SortKeyExec;
pub use spool::{ReplayExec, Spool};
pub use unordered::UnorderedExec;
pub use window::{Extent, GroupWindowExec, WindowCall};
pub use write::{FileTarget, Placement, Role, Rows, WriteExec, WrittenFile};
