//! GROUP BY, grouping sets and aggregate calls.

use std::collections::HashMap;
use std::mem;

use arrow::datatypes::DataType;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, LogicalPlan, cast, ident, lit};
use itertools::Itertools;

use super::call::Callee;
use super::relation::{Field, aggregate, is_named, project, read};
use super::scope::{Frame, Term, outer_reference, path};
use super::step::Step;
use super::{Binder, literal};
use crate::error::{Error, Result};
use crate::plan::{self, SortKey};
use crate::sql::ast::{self, Call, ExprKind};
use crate::types::{Column, Type, Typed};
use crate::{bail, error, functions};

/// `grouping__id` is a BIGINT with a bit for each.
const MAX_SET_KEYS: usize = 63;

/// The aggregation of one SELECT. It grows as the expressions above it are bound.
#[derive(Default)]
pub(super) struct Grouping {
    /// Each key, and its column above the aggregation.
    pub keys: Vec<(Term, Column)>,
    /// For each key that is a column of the input, its column above the aggregation.
    plain_keys: HashMap<Column, Column>,
    sets: Option<Sets>,
    /// Each call, aliased, with the value that it gives.
    calls: Vec<(Expr, Column)>,
    /// What must run below the aggregation.
    steps: Vec<Step>,
    /// The ORDER BY inside the calls.
    order: Vec<SortKey>,
    /// The rows are those of SELECT DISTINCT, which takes no new calls.
    is_distinct: bool,
}

struct Sets {
    /// The column of each key below the aggregation.
    inputs: Vec<Column>,
    /// Positions among the keys.
    members: Vec<Vec<usize>>,
    /// DataFusion's id of a row's set.
    id: Column,
}

impl Sets {
    /// The keys that are in some set, in the order of the bits of DataFusion's id, highest first.
    fn used(&self) -> Vec<usize> {
        self.members.iter().flatten().copied().unique().collect()
    }
}

impl Grouping {
    fn new(frame: &Frame, keys: Vec<(Term, Column)>) -> Self {
        let plain = |(term, key): &(Term, Column)| {
            Some((frame.field_of(term)?.column.clone(), key.clone()))
        };
        Self { plain_keys: keys.iter().filter_map(plain).collect(), keys, ..Self::default() }
    }

    pub fn distinct(frame: &Frame, keys: Vec<(Term, Column)>) -> Self {
        Self { is_distinct: true, ..Self::new(frame, keys) }
    }

    pub fn key_for(&self, field: &Field) -> Option<&Column> {
        self.plain_keys.get(&field.column)
    }

    pub fn not_a_key(&self, name: &str) -> Error {
        if self.is_distinct {
            return error!(
                InvalidColumnReference,
                "after SELECT DISTINCT, {name} must be in the select list"
            );
        }
        error!(GroupingError, "column {name} must be in GROUP BY or inside an aggregate function")
    }
}

/// The item that a key such as `2` stands for, if it is a whole number.
pub(super) fn item_at<'a, T>(key: &ast::Expr, items: &'a [T]) -> Result<Option<&'a T>> {
    let ExprKind::Number(digits) = &key.kind else { return Ok(None) };
    let Ok(position) = digits.parse::<usize>() else { return Ok(None) };
    let error = || {
        error!(InvalidColumnReference, "position {position} is not in the select list").at(key.span)
    };
    position.checked_sub(1).and_then(|index| items.get(index)).ok_or_else(error).map(Some)
}

pub(super) fn call_expr(function: &functions::Aggregate, filter: Option<Expr>) -> Expr {
    let (udaf, arguments) = (function.function.clone(), function.args.clone());
    Expr::AggregateFunction(AggregateFunction::new_udf(
        udaf,
        arguments,
        function.distinct,
        filter.map(Box::new),
        Vec::new(),
        None,
    ))
}

impl Binder<'_> {
    #[recursive::recursive]
    pub fn has_aggregate(&self, expr: &ast::Expr) -> bool {
        let is_aggregate = |call: &Call| {
            call.over.is_none() && matches!(self.callee(&call.name), Ok(Callee::Aggregate(_)))
        };
        matches!(&expr.kind, ExprKind::Call(call) if is_aggregate(call))
            || expr.children().into_iter().any(|child| self.has_aggregate(child))
    }

    /// From here on, the frame's expressions stand above the aggregation.
    pub fn start_grouping(
        &mut self,
        group_by: Option<&ast::GroupBy>,
        items: &[(String, Term)],
        positions: bool,
    ) -> Result<()> {
        let mut terms = Vec::new();
        let mut index_of = |key: &ast::Expr| -> Result<usize> {
            let term = self.key_term(key, items, positions)?;
            let known = terms.iter().position(|known| self.frame.is_same_term(known, &term));
            Ok(known.unwrap_or_else(|| {
                terms.push(term);
                terms.len() - 1
            }))
        };
        for key in group_by.iter().flat_map(|group_by| &group_by.keys) {
            index_of(key)?;
        }
        let members: Option<Vec<Vec<usize>>> = (group_by
            .and_then(|group_by| group_by.sets.as_ref()))
        .map(|sets| {
            sets.iter().map(|set| set.iter().map(&mut index_of).try_collect()).try_collect()
        })
        .transpose()?;
        let values: Vec<_> =
            terms.iter().map(|term| Ok::<_, Error>(("key", self.term(term)?))).try_collect()?;
        let mut columns = self.materialize(values);
        let mut sets = None;
        if let Some(members) = members {
            if columns.len() > MAX_SET_KEYS {
                bail!(ProgramLimitExceeded, "grouping sets have more than {MAX_SET_KEYS} keys");
            }
            // Two keys may be one column, as `a` and `+a` are, and yet be in different sets.
            let mut copies = |of: &[Column]| {
                of.iter().map(|c| self.new_column(&c.name, c.ty.clone())).collect_vec()
            };
            let (inputs, outputs) = (copies(&columns), copies(&columns));
            let copied = columns.iter().zip(&inputs).map(|(from, to)| read(from).alias(&to.name));
            self.frame.steps.push(Step::Compute(copied.collect()));
            // Hive takes a set that is given twice only once.
            let members = members
                .into_iter()
                .map(|set| set.into_iter().sorted().dedup().collect())
                .unique()
                .collect();
            sets = Some(Sets { inputs, members, id: self.new_column("grouping_id", Type::BigInt) });
            columns = outputs;
        }
        let (keys, steps) =
            (terms.into_iter().zip(columns).collect(), mem::take(&mut self.frame.steps));
        self.frame.grouping = Some(Grouping { sets, steps, ..Grouping::new(&self.frame, keys) });
        Ok(())
    }

    /// As in PostgreSQL, a key may be the alias of an item.
    fn key_term(&self, key: &ast::Expr, items: &[(String, Term)], positions: bool) -> Result<Term> {
        let item = match &key.kind {
            ExprKind::Name(name) if !self.frame.knows(&[name]) => {
                items.iter().find(|(alias, _)| is_named(alias, name))
            }
            _ if positions => item_at(key, items)?,
            _ => None,
        };
        Ok(item.map_or_else(|| Term::Syntax(key.clone()), |(_, term)| term.clone()))
    }

    pub fn aggregate_call(&mut self, name: &str, call: &Call) -> Result<Typed> {
        let Some(mut grouping) = self.frame.grouping.take() else {
            return self.outer_aggregate(name, call);
        };
        let aliases = mem::take(&mut self.frame.aliases);
        let allows_windows = mem::take(&mut self.frame.allows_windows);
        mem::swap(&mut self.frame.steps, &mut grouping.steps);
        let value = self.add_call(&mut grouping, name, call);
        mem::swap(&mut self.frame.steps, &mut grouping.steps);
        (self.frame.grouping, self.frame.aliases, self.frame.allows_windows) =
            (Some(grouping), aliases, allows_windows);
        value
    }

    /// An aggregate of an enclosing query's columns belongs to that query.
    fn outer_aggregate(&mut self, name: &str, call: &Call) -> Result<Typed> {
        let is_outer = !call.args.iter().any(|argument| self.reads_own_column(argument));
        let Some(parent) = self.outer.pop_if(|parent| is_outer && parent.grouping.is_some()) else {
            bail!(GroupingError, "the aggregate function {name} cannot stand here");
        };
        let own = mem::replace(&mut self.frame, parent);
        let column = self.aggregate_call(name, call).map(|value| self.materialize_one(name, value));
        self.outer.push(mem::replace(&mut self.frame, own));
        Ok(outer_reference(&column?))
    }

    fn reads_own_column(&self, expr: &ast::Expr) -> bool {
        match path(expr) {
            Some(path) => self.frame.knows(&path),
            None => expr.children().into_iter().any(|child| self.reads_own_column(child)),
        }
    }

    fn add_call(&mut self, grouping: &mut Grouping, name: &str, call: &Call) -> Result<Typed> {
        if grouping.is_distinct {
            return Err(grouping.not_a_key(&format!("{name}(...)")));
        }
        if call.ignore_nulls {
            bail!(WrongObjectType, "{name} takes no IGNORE NULLS");
        }
        let (function, filter) = self.aggregate_function(name, call)?;
        if !call.order_by.is_empty() {
            let order = self.sort_keys(&call.order_by)?;
            if !grouping.order.is_empty() && grouping.order != order {
                bail!(
                    FeatureNotSupported,
                    "aggregates with different ORDER BY in one SELECT are not supported"
                );
            }
            grouping.order = order;
        }
        let expr = call_expr(&function, filter);
        let column = match grouping.calls.iter().find(|(known, _)| *known == expr) {
            Some((_, column)) => column.clone(),
            None => {
                let column = self.new_column(name, function.ty.clone());
                grouping.calls.push((expr, column.clone()));
                column
            }
        };
        function.result(read(&column))
    }

    /// The function with its arguments, and its FILTER.
    pub fn aggregate_function(
        &mut self,
        name: &str,
        call: &Call,
    ) -> Result<(functions::Aggregate, Option<Expr>)> {
        let mut arguments = match call.args.as_slice() {
            [ast::Expr { kind: ExprKind::Star(table), .. }]
                if name == "count" && table.is_empty() && !call.distinct =>
            {
                Vec::new()
            }
            _ => self.arguments(call)?,
        };
        match call.within_group.as_slice() {
            [] => {}
            [key] if key.ascending => arguments.insert(0, self.expr(&key.expr)?),
            [key] if name == "percentile_cont" && arguments.len() == 1 => {
                let fraction = self.function("-", vec![literal::int(1), arguments.remove(0)])?;
                arguments = vec![self.expr(&key.expr)?, fraction];
            }
            _ => bail!(FeatureNotSupported, "WITHIN GROUP is supported with one ascending key"),
        }
        let filter = call.filter.as_ref().map(|filter| self.condition(filter)).transpose()?;
        let arguments = self.for_function(name, arguments)?;
        Ok((functions::aggregate(name, arguments, call.distinct, self.context())?, filter))
    }

    /// `grouping(keys)`, or `grouping__id` for all of them: a bit per key, the first one highest,
    /// that is set where the key is not in the row's grouping set.
    pub fn grouping_bits(&mut self, keys: Option<&[ast::Expr]>) -> Result<Typed> {
        let Some(grouping) = self.frame.grouping.as_ref().filter(|grouping| !grouping.is_distinct)
        else {
            bail!(GroupingError, "grouping and grouping__id need GROUP BY");
        };
        let position = |key: &ast::Expr| {
            let term = Term::Syntax(key.clone());
            let found =
                grouping.keys.iter().position(|(known, _)| self.frame.is_same_term(known, &term));
            found.ok_or_else(|| {
                error!(GroupingError, "grouping takes keys of GROUP BY").at(key.span)
            })
        };
        let positions: Vec<usize> = match keys {
            Some(keys) => keys.iter().map(position).try_collect()?,
            None => (0..grouping.keys.len()).collect(),
        };
        let Some(sets) = &grouping.sets else { return Ok(Typed::new(lit(0_i64), Type::BigInt)) };
        let used = sets.used();
        let bit = |key: &usize| match used.iter().rev().position(|used| used == key) {
            Some(shift) => (read(&sets.id) >> lit(shift as i64)) & lit(1_i64),
            None => lit(1_i64),
        };
        let bits = positions.iter().map(bit).reduce(|bits, bit| (bits << lit(1_i64)) | bit);
        Ok(Typed::new(bits.unwrap_or(lit(0_i64)), Type::BigInt))
    }

    pub fn aggregation(&mut self, input: LogicalPlan, grouping: Grouping) -> Result<LogicalPlan> {
        let mut input = self.run_these(input, grouping.steps)?;
        if !grouping.order.is_empty() {
            input = plan::order_by(input, grouping.order);
        }
        let calls = grouping
            .calls
            .iter()
            .map(|(call, column)| call.clone().alias(&column.name))
            .collect_vec();
        let Some(sets) = grouping.sets else {
            let keys = grouping.keys.iter().map(|(_, column)| column).unique();
            return aggregate(input, keys.map(read).collect(), calls);
        };
        let used = sets.used();
        let (plan, id) = if used.is_empty() {
            (aggregate(input, Vec::new(), calls)?, lit(0_i64))
        } else {
            let members = sets
                .members
                .iter()
                .map(|set| set.iter().map(|&key| read(&sets.inputs[key])).collect());
            let keys = vec![Expr::GroupingSet(GroupingSet::GroupingSets(members.collect()))];
            (
                aggregate(input, keys, calls)?,
                cast(ident(Aggregate::INTERNAL_GROUPING_ID), DataType::Int64),
            )
        };
        let mut outputs = vec![id.alias(&sets.id.name)];
        for (key, (_, column)) in grouping.keys.iter().enumerate() {
            let value = if used.contains(&key) {
                read(&sets.inputs[key])
            } else {
                literal::null(&column.ty)?.expr
            };
            outputs.push(value.alias(&column.name));
        }
        outputs.extend(grouping.calls.iter().map(|(_, column)| read(column)));
        project(plan, outputs)
    }
}
