//! A call that is being built: checks and converts its arguments, then attaches a kernel.
//!
//! ```text
//! call.takes(&[Type::String])?.int(|row| row.text(0).len() as i32)
//! ```

use std::ops::RangeBounds;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, Float64Type, Int32Type, Int64Type,
};
use datafusion::common::ScalarValue;
use itertools::Itertools;
use parking_lot::Mutex;

use super::kernel::{Batch, Kernel, Outcome, Row};
use super::recipe::Origin;
use super::{Context, Function, cast, constant};
use crate::error;
use crate::error::{Error, Result};
use crate::types::{Type, Typed, common_type, is_castable};

pub struct Call<'a> {
    pub function: &'static Function,
    pub args: Vec<Typed>,
    pub context: &'a Context,
    sees_nulls: bool,
    is_volatile: bool,
    /// Without it, the call's kernels cannot be sent to a worker.
    origin: Option<Arc<Origin>>,
}

/// What a kernel's closure must be, to be shared by threads and to outlive the call.
pub trait Shared: Send + Sync + 'static {}
impl<T: Send + Sync + 'static> Shared for T {}

impl<'a> Call<'a> {
    pub fn new(function: &'static Function, args: Vec<Typed>, context: &'a Context) -> Self {
        Self { function, args, context, sees_nulls: false, is_volatile: false, origin: None }
    }

    /// A call of a function of the tables, which a worker can repeat.
    pub(super) fn recorded(
        function: &'static Function,
        args: Vec<Typed>,
        context: &'a Context,
    ) -> Self {
        let origin = Origin::new(function, &args, false, context);
        Self::new(function, args, context).starting_at(origin)
    }

    pub(super) fn starting_at(self, origin: Arc<Origin>) -> Self {
        Self { origin: Some(origin), ..self }
    }

    /// The same function on other arguments, for a step inside it.
    pub fn step(&self, args: Vec<Typed>) -> Self {
        Self { origin: self.origin.clone(), ..Self::new(self.function, args, self.context) }
    }

    /// Calls another function.
    pub fn apply<const N: usize>(&self, name: &str, args: [Typed; N]) -> Result<Typed> {
        super::call(name, args.into(), self.context)
    }

    pub fn ty(&self, index: usize) -> &Type {
        self.args.get(index).map_or(&Type::Void, |arg| &arg.ty)
    }

    pub fn arg(&self, index: usize) -> Typed {
        self.args[index].clone()
    }

    /// The error for arguments that the function does not take.
    pub fn mismatch(&self) -> Error {
        let types = self.args.iter().map(|arg| &arg.ty).join(", ");
        error!(UndefinedFunction, "{} does not take the arguments ({types})", self.function.name)
            .hint(format!("Usage: {}", self.function.usage))
    }

    pub fn require(self, condition: impl FnOnce(&Self) -> bool) -> Result<Self> {
        if condition(&self) { Ok(self) } else { Err(self.mismatch()) }
    }

    pub fn arity(self, allowed: impl RangeBounds<usize>) -> Result<Self> {
        self.require(|call| allowed.contains(&call.args.len()))
    }

    /// Supplies the last argument if only `given` arguments precede it.
    pub fn or_default(mut self, given: usize, value: Typed) -> Self {
        if self.args.len() == given {
            self.args.push(value);
        }
        self
    }

    /// Converts one argument. Numbers, dates and booleans do not pass for one another.
    pub fn convert(mut self, index: usize, to: &Type) -> Result<Self> {
        let (from, plain) = (self.ty(index).plain(), to.plain());
        let is_akin = from.is_text()
            || plain.is_text()
            || from == Type::Void
            || (from.is_numeric(), from.is_time()) == (plain.is_numeric(), plain.is_time());
        if index >= self.args.len() || !is_akin || !is_castable(&from, &plain) {
            return Err(self.mismatch());
        }
        let arg = std::mem::replace(&mut self.args[index], constant::int(0));
        self.args[index] = cast(arg, to, self.context)?;
        Ok(self)
    }

    /// Converts the arguments at `indexes`.
    pub fn convert_each(self, indexes: impl IntoIterator<Item = usize>, to: &Type) -> Result<Self> {
        indexes.into_iter().try_fold(self, |call, index| call.convert(index, to))
    }

    /// Converts the arguments from `first` on.
    pub fn convert_from(self, first: usize, to: &Type) -> Result<Self> {
        let indexes = first..self.args.len();
        self.convert_each(indexes, to)
    }

    /// Requires exactly these arguments, and converts them.
    pub fn takes(self, types: &[Type]) -> Result<Self> {
        let call = self.arity(types.len()..=types.len())?;
        types.iter().enumerate().try_fold(call, |call, (index, ty)| call.convert(index, ty))
    }

    /// Converts the arguments at `indexes` to the type that holds them all, and returns that.
    pub fn unify(self, indexes: impl IntoIterator<Item = usize> + Clone) -> Result<(Self, Type)> {
        let mut common = Type::Void;
        for ty in indexes.clone().into_iter().map(|index| self.ty(index)) {
            common = common_type(&common, ty).ok_or_else(|| {
                error!(DatatypeMismatch, "{} cannot mix {common} and {ty}", self.function.name)
                    .hint("Cast one to the other's type.")
            })?;
        }
        Ok((self.convert_each(indexes, &common)?, common))
    }

    /// The argument's value, if it is a literal.
    pub fn literal(&self, index: usize) -> Option<&ScalarValue> {
        self.args.get(index)?.expr.as_literal()
    }

    pub fn literal_text(&self, index: usize) -> Option<&str> {
        self.literal(index)?.try_as_str()?
    }

    pub fn literal_integer(&self, index: usize) -> Option<i64> {
        match self.literal(index).filter(|_| self.ty(index).is_integer())? {
            ScalarValue::Int8(value) => value.map(i64::from),
            ScalarValue::Int16(value) => value.map(i64::from),
            ScalarValue::Int32(value) => value.map(i64::from),
            ScalarValue::Int64(value) => *value,
            _ => None,
        }
    }

    /// An argument that must be a constant string.
    pub fn constant_text(&self, index: usize) -> Result<&str> {
        self.literal_text(index).ok_or_else(|| self.not_constant(index, "string"))
    }

    /// An argument that must be a constant integer.
    pub fn constant_integer(&self, index: usize) -> Result<i64> {
        self.literal_integer(index).ok_or_else(|| self.not_constant(index, "integer"))
    }

    pub fn not_constant(&self, index: usize, kind: &str) -> Error {
        let (name, place) = (self.function.name, index + 1);
        error!(InvalidParameterValue, "argument {place} of {name} must be a constant {kind}")
    }

    /// Compiles a text argument: now if it is a literal, else whenever it changes.
    pub fn compile<T>(&self, index: usize, compile: fn(&str) -> Result<T>) -> Result<Compiled<T>> {
        let constant = self.literal_text(index).map(compile).transpose()?;
        Ok(Compiled { index, compile, constant, recent: Mutex::default() })
    }

    /// Runs the kernel on rows with NULL arguments too. Otherwise those give NULL.
    pub fn seeing_nulls(self) -> Self {
        Self { sees_nulls: true, ..self }
    }

    /// Marks a function whose result differs from call to call.
    pub fn volatile(self) -> Self {
        Self { is_volatile: true, ..self }
    }

    /// Marks a function that carries state from row to row, and so must stay in one process.
    pub fn stateful(self) -> Self {
        Self { origin: None, ..self.volatile() }
    }

    /// Ends the call with a function of whole arrays.
    pub fn kernel(
        self,
        ty: Type,
        body: impl Fn(&Batch) -> Result<ArrayRef> + Shared,
    ) -> Result<Typed> {
        let kernel = Kernel::new(self.function.name, ty, Arc::new(body)).with(
            self.sees_nulls,
            self.is_volatile,
            Some(self.context.zone),
        );
        Ok(match self.origin {
            Some(origin) => kernel.made_by(origin.next_kernel()).call(self.args),
            None => kernel.call(self.args),
        })
    }

    /// Ends the call with a function of one row, whose results are stored as `T`.
    pub fn map<T: ArrowPrimitiveType, R: Outcome<T::Native>>(
        self,
        ty: Type,
        body: impl Fn(Row) -> R + Shared,
    ) -> Result<Typed> {
        self.kernel(ty, move |batch| batch.map::<T>(|row| body(row).outcome()))
    }

    pub fn int<R: Outcome<i32>>(self, body: impl Fn(Row) -> R + Shared) -> Result<Typed> {
        self.map::<Int32Type, R>(Type::Int, body)
    }

    pub fn bigint<R: Outcome<i64>>(self, body: impl Fn(Row) -> R + Shared) -> Result<Typed> {
        self.map::<Int64Type, R>(Type::BigInt, body)
    }

    pub fn double<R: Outcome<f64>>(self, body: impl Fn(Row) -> R + Shared) -> Result<Typed> {
        self.map::<Float64Type, R>(Type::Double, body)
    }

    pub fn date<R: Outcome<i32>>(self, body: impl Fn(Row) -> R + Shared) -> Result<Typed> {
        self.map::<Date32Type, R>(Type::Date, body)
    }

    /// A decimal, a timestamp or a day-time interval.
    pub fn wide<R: Outcome<i128>>(
        self,
        ty: Type,
        body: impl Fn(Row) -> R + Shared,
    ) -> Result<Typed> {
        self.map::<Decimal128Type, R>(ty, body)
    }

    pub fn boolean<R: Outcome<bool>>(self, body: impl Fn(Row) -> R + Shared) -> Result<Typed> {
        self.kernel(Type::Boolean, move |batch| batch.booleans(&mut |row| body(row).outcome()))
    }

    /// A string that `body` writes.
    pub fn text<R: Outcome<()>>(
        self,
        body: impl Fn(Row, &mut String) -> R + Shared,
    ) -> Result<Typed> {
        self.kernel(Type::String, move |batch| {
            batch.texts(&mut |row, out| body(row, out).outcome())
        })
    }

    /// A string that is part of an argument.
    pub fn slice(self, body: impl Fn(Row<'_>) -> Option<&str> + Shared) -> Result<Typed> {
        self.kernel(Type::String, move |batch| batch.slices(&mut |row| Ok(body(row))))
    }

    /// A STRING or BINARY whose bytes `body` writes.
    pub fn bytes<R: Outcome<()>>(
        self,
        ty: Type,
        body: impl Fn(Row, &mut Vec<u8>) -> R + Shared,
    ) -> Result<Typed> {
        self.kernel(ty, move |batch| batch.bytes(&mut |row, out| body(row, out).outcome()))
    }
}

/// A pattern argument in its compiled form.
pub struct Compiled<T> {
    index: usize,
    compile: fn(&str) -> Result<T>,
    constant: Option<T>,
    recent: Mutex<foldhash::HashMap<String, Arc<T>>>,
}

impl<T> Compiled<T> {
    const CACHE_SIZE: usize = 256;

    /// Runs `body` on the pattern of `row`.
    #[inline]
    pub fn with<R>(&self, row: Row, body: impl FnOnce(&T) -> Result<R>) -> Result<R> {
        match &self.constant {
            Some(constant) => body(constant),
            None => body(&*self.cached(row.text(self.index))?),
        }
    }

    /// As [`with`](Self::with), for a `body` that writes a value and cannot fail.
    #[inline]
    pub fn write(&self, row: Row, body: impl FnOnce(&T)) -> Result<Option<()>> {
        self.with(row, |pattern| {
            body(pattern);
            Ok(Some(()))
        })
    }

    fn cached(&self, source: &str) -> Result<Arc<T>> {
        if let Some(compiled) = self.recent.lock().get(source) {
            return Ok(compiled.clone());
        }
        let compiled = Arc::new((self.compile)(source)?);
        let mut recent = self.recent.lock();
        if recent.len() >= Self::CACHE_SIZE {
            recent.clear();
        }
        recent.insert(source.to_owned(), compiled.clone());
        Ok(compiled)
    }
}
