//! How a function was made, so that a worker can make it again.
//!
//! A function's body is a closure, which cannot travel. But a builder sees only the types of its
//! arguments and the values of those that are literals, so given these it makes the same closures
//! anywhere. No function has code of its own for this.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use chrono_tz::Tz;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{AggregateUDF, Expr, ScalarUDF, lit};
use serde::{Deserialize, Serialize};

use super::call::Call;
use super::kernel::Kernel;
use super::registry::{Builder, Function, find};
use super::scalar::{collection, conversion, digest};
use super::{Aggregate, Context};
use crate::error;
use crate::error::Result;
use crate::types::{Column, HashVersion, Type, Typed, portable};

/// What a builder can see of an argument.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Argument {
    pub ty: Type,
    #[serde(with = "portable")]
    literal: Option<ScalarValue>,
}

/// A call of a function of the tables, with its arguments as they were given.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Origin {
    function: String,
    arguments: Vec<Argument>,
    distinct: bool,
    context: Context,
    /// How many kernels the call has made.
    #[serde(skip)]
    kernels: AtomicUsize,
}

/// What made a kernel. All but a call are made from the kernel's own arguments.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Maker {
    /// With the kernel's number among those of the call.
    Call(Arc<Origin>, usize),
    Cast(Type, #[serde(with = "portable")] Tz),
    Printed(#[serde(with = "portable")] Tz),
    Struct(Vec<String>),
    Field(usize),
    Hash(HashVersion, Option<u32>),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Recipe {
    pub maker: Maker,
    pub arguments: Vec<Argument>,
}

impl Argument {
    pub fn of(value: &Typed) -> Self {
        Self { ty: value.ty.clone(), literal: value.expr.as_literal().cloned() }
    }

    /// Values that a builder cannot tell from `arguments`.
    fn stand_ins(arguments: &[Self]) -> Vec<Typed> {
        let stand_in = |(number, Self { ty, literal }): (usize, &Self)| match literal {
            Some(value) => Typed::new(lit(value.clone()), ty.clone()),
            None => Column::new(format!("argument {number}"), ty.clone()).reference(),
        };
        arguments.iter().enumerate().map(stand_in).collect()
    }
}

impl Origin {
    pub fn new(
        function: &Function,
        args: &[Typed],
        distinct: bool,
        context: &Context,
    ) -> Arc<Self> {
        Arc::new(Self {
            function: function.name.to_owned(),
            arguments: args.iter().map(Argument::of).collect(),
            distinct,
            context: context.clone(),
            kernels: AtomicUsize::new(0),
        })
    }

    /// The maker of the call's next kernel.
    pub fn next_kernel(self: &Arc<Self>) -> Maker {
        Maker::Call(Arc::clone(self), self.kernels.fetch_add(1, Ordering::Relaxed))
    }

    pub fn aggregate_function(&self) -> Result<Arc<AggregateUDF>> {
        Ok(self.aggregate()?.function)
    }

    fn aggregate(&self) -> Result<Aggregate> {
        let args = Argument::stand_ins(&self.arguments);
        super::aggregate(&self.function, args, self.distinct, &self.context)
    }

    /// Every expression that the call gives.
    fn expressions(&self) -> Result<Vec<Expr>> {
        let (function, output) = (find(&self.function)?, lit(ScalarValue::Null));
        let call = || Call::recorded(function, Argument::stand_ins(&self.arguments), &self.context);
        Ok(match function.builder {
            Builder::Scalar(build) | Builder::Table(build) => vec![build(call())?.expr],
            Builder::Window(build) => {
                let window = build(call())?;
                [vec![window.result(output)?.expr], window.args].concat()
            }
            Builder::Aggregate(_) => {
                let aggregate = self.aggregate()?;
                [vec![aggregate.result(output)?.expr], aggregate.args].concat()
            }
        })
    }
}

impl Maker {
    /// Whether `other` stands where this does among the kernels that one replay makes.
    fn is_alike(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Call(mine, my_number), Self::Call(theirs, their_number)) => {
                (&mine.function, &mine.arguments, my_number)
                    == (&theirs.function, &theirs.arguments, their_number)
            }
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

impl Recipe {
    pub fn follow(&self) -> Result<Arc<ScalarUDF>> {
        let lost = || error!(FeatureNotSupported, "a function cannot be made again");
        let args = Argument::stand_ins(&self.arguments);
        let first = || args.first().cloned().ok_or_else(lost);
        let expressions = match &self.maker {
            Maker::Call(origin, _) => origin.expressions()?,
            Maker::Cast(to, zone) => vec![conversion::converted(first()?, to, *zone).expr],
            Maker::Printed(zone) => vec![conversion::printed(first()?, *zone).expr],
            Maker::Struct(names) => vec![collection::structure(names, args).expr],
            Maker::Field(index) => vec![collection::field_at(first()?, *index)?.expr],
            Maker::Hash(version, buckets) => vec![digest::hash(args, *version, *buckets).expr],
        };
        let mut found = None;
        for expression in &expressions {
            expression.apply(|part| {
                if let Expr::ScalarFunction(call) = part
                    && let Some(kernel) = call.func.inner().downcast_ref::<Kernel>()
                    && kernel.maker().is_some_and(|maker| maker.is_alike(&self.maker))
                {
                    found = Some(Arc::clone(&call.func));
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        found.ok_or_else(lost)
    }
}
