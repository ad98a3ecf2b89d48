//! Function calls: which function a name means, its arguments, and macros.

use itertools::Itertools;

use super::scope::Frame;
use super::step::Step;
use super::{Binder, Macro, literal};
use crate::error::Result;
use crate::functions::{self, Kind};
use crate::pg_catalog::{self, Routine};
use crate::sql::ast::{self, Call, ExprKind, Name};
use crate::types::{Type, Typed};
use crate::{bail, error};

/// What a call does. Built-in functions come with their own name, which an alias may have hidden.
#[derive(Clone, Copy)]
pub(super) enum Callee<'a> {
    Scalar(&'a str),
    Aggregate(&'a str),
    Window(&'a str),
    Table(&'a str),
    Macro(&'a Macro),
    System(&'static Routine),
    Grouping,
}

/// Functions whose arguments are all of one type.
const LIKE_TYPED: &[&str] = &["coalesce", "nvl", "nullif", "greatest", "least", "array"];

impl<'a> Binder<'a> {
    pub fn callee(&self, name: &Name) -> Result<Callee<'a>> {
        let routines = &*self.environment.routines;
        let database = name.database.as_deref();
        let is_bare = matches!(database, None | Some("pg_catalog" | "information_schema"));
        if let Some(definition) = routines.macros.get(&name.name).filter(|_| is_bare) {
            return Ok(Callee::Macro(definition));
        }
        let declared = |name: &str| {
            routines.aliases.get(name).and_then(|built_in| functions::lookup(built_in))
        };
        let bare = || declared(&name.name).or_else(|| functions::lookup(&name.name));
        let qualified =
            || declared(&format!("{}.{}", database.unwrap_or(&self.database), name.name));
        if is_bare && name.name == "grouping" {
            return Ok(Callee::Grouping);
        }
        let Some(function) = is_bare.then(bare).flatten().or_else(qualified) else {
            if let Some(routine) = pg_catalog::routine(&name.name).filter(|_| is_bare) {
                return Ok(Callee::System(routine));
            }
            let declared =
                routines.macros.keys().chain(routines.aliases.keys()).map(String::as_str);
            let known = functions::all().map(|function| function.name).chain(declared);
            let error = error!(UndefinedFunction, "function {name} does not exist").at(name.span);
            return Err(error.suggest(&name.name, known));
        };
        Ok(match function.kind() {
            Kind::Scalar => Callee::Scalar(function.name),
            Kind::Aggregate => Callee::Aggregate(function.name),
            Kind::Window => Callee::Window(function.name),
            Kind::Table => Callee::Table(function.name),
        })
    }

    pub fn call(&mut self, call: &Call) -> Result<Typed> {
        let callee = self.callee(&call.name)?;
        match (callee, &call.over) {
            (Callee::Aggregate(name), None) => return self.aggregate_call(name, call),
            (Callee::Aggregate(_) | Callee::Window(_), Some(window)) => {
                return self.window_call(callee, call, window);
            }
            (_, Some(_)) => bail!(
                WrongObjectType,
                "{} is not a window function, so it takes no OVER",
                call.name
            ),
            _ => refuse_modifiers(call)?,
        }
        match callee {
            Callee::Window("row_number") if !call.args.is_empty() => {
                let (keys, column) =
                    (self.arguments(call)?, self.new_column("row_number", Type::BigInt));
                self.frame.steps.push(Step::Counter(keys, column.clone()));
                Ok(column.reference())
            }
            // Hive lets these two borrow the window of the call that they are an argument of.
            Callee::Window("lag" | "lead")
                if let Some(window) = self.frame.enclosing_window.clone() =>
            {
                self.window_call(callee, call, &ast::Window { frame: None, ..window })
            }
            Callee::Window(name) | Callee::Aggregate(name) => {
                bail!(WindowingError, "{name} needs an OVER clause")
            }
            Callee::Table(name) => self.table_call_as_value(name, call),
            Callee::Macro(definition) => self.macro_call(definition, call),
            Callee::System(routine) => {
                let apply = |binder: &Self, arguments| {
                    let arguments = binder.for_function(routine.function.name, arguments)?;
                    routine.call(&binder.environment.catalog, arguments)
                };
                let arguments = self.with_inferred_parameters(apply, &call.args)?;
                let value = apply(self, arguments)?;
                // Such an array is indexed from 1.
                self.reads_catalog |= matches!(value.ty, Type::Array(_));
                Ok(value)
            }
            Callee::Grouping => self.grouping_bits(Some(&call.args)),
            Callee::Scalar(name) => {
                let has_parameters = call.args.iter().any(|argument| self.is_untyped(argument));
                let arguments = match has_parameters {
                    true if LIKE_TYPED.contains(&name) => self.alike(&call.args),
                    true => self.with_inferred_parameters(
                        |binder, values| binder.function(name, values),
                        &call.args,
                    ),
                    false => self.arguments(call),
                };
                self.function(name, arguments?)
            }
        }
    }

    /// The arguments, with each `*` spelled out.
    pub fn arguments(&mut self, call: &Call) -> Result<Vec<Typed>> {
        let has_keys = matches!(call.name.name.as_str(), "named_struct" | "map");
        let mut values = Vec::new();
        for (position, argument) in call.args.iter().enumerate() {
            match &argument.kind {
                // A key often has the name of the column that is its value.
                ExprKind::DoubleQuoted(key) if has_keys && position % 2 == 0 => {
                    values.push(literal::string(key))
                }
                ExprKind::Parameter(index)
                    if let Some(value) =
                        self.constant_parameter(&call.name.name, position, *index)? =>
                {
                    values.push(value)
                }
                _ => match self.expand_star(argument)? {
                    Some(terms) => {
                        for (_, term) in terms {
                            values.push(self.term(&term)?);
                        }
                    }
                    None => values.push(self.expr(argument)?),
                },
            }
        }
        Ok(values)
    }

    fn macro_call(&mut self, definition: &Macro, call: &Call) -> Result<Typed> {
        let (name, count) = (&call.name, definition.parameters.len());
        if call.args.len() != count {
            bail!(
                UndefinedFunction,
                "macro {name} takes {count} arguments, not {}",
                call.args.len()
            );
        }
        let argument = |(parameter, argument): (&crate::types::Column, _)| {
            let mut value = self.expr_as(argument, &parameter.ty)?;
            if value.expr.is_volatile() {
                value = self.materialize_one(&parameter.name, value).reference();
            }
            Ok::<_, error::Error>((parameter.name.clone(), value))
        };
        let arguments = definition.parameters.iter().zip(&call.args).map(argument).try_collect()?;
        self.scalar_in(Frame::with_arguments(arguments), &definition.body)
            .map_err(|error| error.relocate(None))
    }
}

/// Refuses what only an aggregate or a window function can take.
pub(super) fn refuse_modifiers(call: &Call) -> Result<()> {
    let modifiers = [
        (call.distinct, "DISTINCT"),
        (!call.order_by.is_empty(), "ORDER BY"),
        (!call.within_group.is_empty(), "WITHIN GROUP"),
        (call.filter.is_some(), "FILTER"),
        (call.ignore_nulls && call.over.is_none(), "IGNORE NULLS"),
    ];
    match modifiers.into_iter().find(|(present, _)| *present) {
        Some((_, modifier)) => bail!(WrongObjectType, "{} takes no {modifier}", call.name),
        None => Ok(()),
    }
}
