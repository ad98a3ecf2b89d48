//! Syntax tree to `LogicalPlan`: names, and Hive's types and coercions. A file per clause.
//!
//! A plan's columns have generated ids such as `name#12`, and the names that users see are kept
//! beside it. Every cast is explicit, and no subquery is left inside an expression.

mod binder;
mod call;
mod cast;
mod decorrelate;
mod environment;
mod expression;
mod from;
mod group_by;
mod insert;
mod interval;
mod join;
mod lateral;
mod literal;
mod modify;
mod order_by;
mod parameter;
mod query;
mod recursion;
mod relation;
mod scope;
mod select;
mod set_operation;
mod step;
mod storage;
mod subquery;
mod system;
mod transform;
mod values;
mod window;

use datafusion::logical_expr::LogicalPlan;

use self::binder::Binder;
pub use self::environment::{Environment, Host, Macro, Parameter, Routines};
pub use self::insert::{BoundInsert, BoundInserts, Target, conform, insert, partition_value};
pub use self::modify::{BoundModify, modify, replacement};
use self::relation::Relation;
use self::scope::Frame;
pub use self::storage::storage;
use crate::error::Result;
use crate::sql::ast;
use crate::types::{Column, Type, Typed};

pub struct BoundQuery {
    pub plan: LogicalPlan,
    /// The plan's columns, under the names that the user sees.
    pub columns: Vec<Column>,
    pub parameter_types: Vec<Type>,
}

pub fn query(environment: &Environment, query: &ast::Query) -> Result<BoundQuery> {
    bind_query(environment, query, false, false)
}

/// For rows that go to a client. With `skep.output=hive`, a constant decimal in the select list
/// loses its trailing zeros where it does in Hive's shell: in a query that needs no job there.
pub fn query_for_display(environment: &Environment, query: &ast::Query) -> Result<BoundQuery> {
    let settings = &environment.functions.settings;
    let needs_no_job = settings.get("hive.fetch.task.conversion") != Some("none")
        && query.order_by.is_empty()
        && matches!(&query.body, ast::Body::Select(select) if select.group_by.is_none());
    let as_hive = settings.prints_as_hive();
    bind_query(environment, query, needs_no_job && as_hive, !as_hive)
}

/// Where a query names a table without its database, and which database that is.
pub fn bare_tables(
    environment: &Environment,
    query: &ast::Query,
) -> Result<std::collections::BTreeMap<sqlparser::tokenizer::Location, String>> {
    Binder::run(environment, |binder| binder.query(query).map(|_| binder.bare_tables.clone()))
}

fn bind_query(
    environment: &Environment,
    query: &ast::Query,
    narrows_constants: bool,
    keeps_system_types: bool,
) -> Result<BoundQuery> {
    Binder::run(environment, |binder| {
        binder.narrows_constants = narrows_constants;
        let relation = binder.query(query)?;
        let relation = binder.published(relation, keeps_system_types)?;
        let columns = relation.named_columns();
        let Relation { plan, .. } = binder.with_distinct_ids(relation)?;
        Ok(BoundQuery { plan, columns, parameter_types: binder.parameter_types() })
    })
}

/// Evaluates an expression without columns, to a literal of type `ty`.
pub fn constant(environment: &Environment, expr: &ast::Expr, ty: &Type) -> Result<Typed> {
    let value = Binder::run(environment, |binder| binder.constant(expr, ty))?;
    Ok(literal::of(value, ty.clone()))
}

/// Binds the body of a macro, a DEFAULT or a CHECK, to find its mistakes when it is declared.
pub fn check_macro(environment: &Environment, definition: &Macro) -> Result<()> {
    let arguments =
        definition.parameters.iter().map(|column| (column.name.clone(), column.reference()));
    let frame = || Frame::with_arguments(arguments.clone().collect());
    Binder::run(environment, |binder| binder.scalar_in(frame(), &definition.body).map(drop))
}
