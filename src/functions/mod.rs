//! Hive's functions, a table per family.
//!
//! A row of a table names a function and gives its builder, which checks and converts the
//! arguments and returns a typed expression. Operators are functions too. SHOW FUNCTIONS,
//! DESCRIBE FUNCTION and `docs/functions.md` all read these tables.

mod aggregate;
mod call;
mod constant;
mod guard;
mod java;
mod kernel;
mod recipe;
mod registry;
mod scalar;
mod shipping;
mod table;
mod text_equality;
mod usual_nan;
mod window;

use std::sync::Arc;

use chrono::{DateTime, Utc};
use chrono_tz::Tz;

pub use aggregate::{Aggregate, depends_on_order, for_sliding_frame, ignores_repeats};
pub use call::Call;
pub use constant::{constant, narrow_constant, text};
pub use guard::require;
pub use registry::{Function, Kind, all, for_class, lookup, names, reference};
pub use scalar::collection::field;
pub use scalar::conversion::{cast, printed};
pub use scalar::digest::bucket;
pub use scalar::postgres_names::{name_parts, quote_name};
use serde::{Deserialize, Serialize};
pub use text_equality::with_fast_text_equality;
pub use usual_nan::{comparing_usual_nan, with_usual_nan};
pub use window::Window;

use crate::error::Result;
use crate::settings::Settings;
use crate::types::{Typed, portable};
use recipe::Origin;
use registry::{Builder, find};

/// What a function may know about the statement that calls it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Context {
    #[serde(with = "portable")]
    pub zone: Tz,
    /// When the statement started.
    pub now: DateTime<Utc>,
    pub user: String,
    pub database: String,
    pub settings: Arc<Settings>,
}

/// Applies a scalar function or an operator. A call on literals becomes a literal.
pub fn call(name: &str, args: Vec<Typed>, context: &Context) -> Result<Typed> {
    let function = find(name)?;
    let Builder::Scalar(build) = function.builder else {
        return Err(function.misplaced(Kind::Scalar));
    };
    let on_literals = args.iter().all(constant::is_literal);
    let result = build(Call::recorded(function, args, context))?;
    Ok(if on_literals { constant::fold(result) } else { result })
}

/// Applies an aggregate function, to groups or to window frames.
pub fn aggregate(
    name: &str,
    args: Vec<Typed>,
    distinct: bool,
    context: &Context,
) -> Result<Aggregate> {
    let function = find(name)?;
    let Builder::Aggregate(build) = function.builder else {
        return Err(function.misplaced(Kind::Aggregate));
    };
    let origin = Origin::new(function, &args, distinct, context);
    let aggregate = build(Call::new(function, args, context).starting_at(Arc::clone(&origin)))?;
    let aggregate = if distinct { aggregate.over_distinct_values(&origin)? } else { aggregate };
    aggregate::record_origin(&aggregate.function, origin);
    Ok(aggregate)
}

/// Applies a function that exists only with OVER.
pub fn window(name: &str, args: Vec<Typed>, context: &Context) -> Result<Window> {
    let function = find(name)?;
    let Builder::Window(build) = function.builder else {
        return Err(function.misplaced(Kind::Window));
    };
    build(Call::recorded(function, args, context))
}

/// Applies a table function. The result is an array with a struct for each row that it yields.
pub fn table(name: &str, args: Vec<Typed>, context: &Context) -> Result<Typed> {
    let function = find(name)?;
    let Builder::Table(build) = function.builder else {
        return Err(function.misplaced(Kind::Table));
    };
    build(Call::recorded(function, args, context))
}
