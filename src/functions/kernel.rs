//! The one DataFusion scalar function behind all of skep's, and the loops that its bodies share.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray, BooleanBuilder, NullBufferBuilder,
    PrimitiveArray, StringViewArray, UInt32Array, new_null_array,
};
use arrow::buffer::NullBuffer;
use arrow::compute;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float64Type, Int32Type, Int64Type,
};
use chrono_tz::Tz;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::recipe::{Argument, Maker, Recipe};
use crate::error::Result;
use crate::types::{Type, Typed, ViewBuilder, nested};

type Body = dyn Fn(&Batch) -> Result<ArrayRef> + Send + Sync;

pub struct Kernel {
    identity: Identity,
    sees_nulls: bool,
    signature: Signature,
    body: Arc<Body>,
    maker: Option<Maker>,
}

/// Everything that a body may have captured. Kernels that agree on it compute the same thing.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Identity {
    name: String,
    result: Type,
    args: Vec<Argument>,
    zone: Option<Tz>,
}

impl Kernel {
    pub fn new(name: impl Into<String>, result: Type, body: Arc<Body>) -> Self {
        let identity = Identity { name: name.into(), result, args: Vec::new(), zone: None };
        let signature = Signature::variadic_any(Volatility::Immutable);
        Self { identity, sees_nulls: false, signature, body, maker: None }
    }

    /// Lets the kernel be sent to a worker.
    pub(super) fn made_by(self, maker: Maker) -> Self {
        Self { maker: Some(maker), ..self }
    }

    pub(super) fn maker(&self) -> Option<&Maker> {
        self.maker.as_ref()
    }

    pub(super) fn recipe(&self) -> Option<Recipe> {
        Some(Recipe { maker: self.maker.clone()?, arguments: self.identity.args.clone() })
    }

    pub fn with(mut self, sees_nulls: bool, is_volatile: bool, zone: Option<Tz>) -> Self {
        self.sees_nulls = sees_nulls;
        self.identity.zone = zone;
        if is_volatile {
            self.signature.volatility = Volatility::Volatile;
        }
        self
    }

    pub fn call(mut self, args: Vec<Typed>) -> Typed {
        self.identity.args = args.iter().map(Argument::of).collect();
        self.signature = match args.len() {
            0 => Signature::nullary(self.signature.volatility),
            count => Signature::any(count, self.signature.volatility),
        };
        let ty = self.identity.result.clone();
        let args = args.into_iter().map(|arg| arg.expr).collect();
        Typed::new(ScalarUDF::new_from_impl(self).call(args), ty)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.identity.fmt(f)
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.identity == other.identity
    }
}

impl Eq for Kernel {}

/// DataFusion takes two calls with the same name, arguments and hash for a common subexpression.
impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Identity { name, result, args, .. } = &self.identity;
        (name, result).hash(state);
        args.iter().for_each(|arg| arg.ty.hash(state));
    }
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        &self.identity.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::error::Result<DataType> {
        Ok(self.identity.result.storage())
    }

    fn invoke_with_args(
        &self,
        call: ScalarFunctionArgs,
    ) -> datafusion::error::Result<ColumnarValue> {
        let is_scalar = |arg: &ColumnarValue| matches!(arg, ColumnarValue::Scalar(_));
        let once =
            self.signature.volatility != Volatility::Volatile && call.args.iter().all(is_scalar);
        // To see whether a condition rejects NULL, the optimizer runs it on a column without a type.
        let typed = |(arg, Argument { ty, .. }): (&ColumnarValue, &Argument)| {
            arg.to_array(1).map(|array| match array.data_type() {
                DataType::Null => new_null_array(&ty.storage(), array.len()),
                _ => array,
            })
        };
        let arrays: Vec<_> =
            call.args.iter().zip(&self.identity.args).map(typed).collect::<Result<_, _>>()?;
        let rows = if once { 1 } else { call.number_rows };
        let operands: Vec<_> = std::iter::zip(&arrays, &call.args)
            .map(|(array, arg)| Operand::new(array, is_scalar(arg)))
            .collect();
        let nulls = operands
            .iter()
            .filter(|_| !self.sees_nulls)
            .fold(None, |all, arg| NullBuffer::union(all.as_ref(), arg.nulls_over(rows).as_ref()));
        let result = (self.body)(&Batch { rows, nulls, operands, ty: &self.identity.result })?;
        Ok(match once {
            true => ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?),
            false => ColumnarValue::Array(result),
        })
    }
}

/// One argument. A scalar stays an array of one value, which every row indexes through `mask`.
struct Operand<'a> {
    array: &'a ArrayRef,
    values: Values<'a>,
    nulls: Option<NullBuffer>,
    mask: usize,
}

enum Values<'a> {
    Int(&'a [i32]),
    BigInt(&'a [i64]),
    Double(&'a [f64]),
    Wide(&'a [i128]),
    Text(&'a StringViewArray),
    Binary(&'a BinaryViewArray),
    List(&'a [i32]),
    Other,
}

impl<'a> Operand<'a> {
    fn new(array: &'a ArrayRef, is_scalar: bool) -> Self {
        let values = match array.data_type() {
            DataType::Int32 => Values::Int(array.as_primitive::<Int32Type>().values()),
            DataType::Date32 => Values::Int(array.as_primitive::<Date32Type>().values()),
            DataType::Int64 => Values::BigInt(array.as_primitive::<Int64Type>().values()),
            DataType::Float64 => Values::Double(array.as_primitive::<Float64Type>().values()),
            DataType::Decimal128(..) => {
                Values::Wide(array.as_primitive::<Decimal128Type>().values())
            }
            DataType::Utf8View => Values::Text(array.as_string_view()),
            DataType::BinaryView => Values::Binary(array.as_binary_view()),
            DataType::List(_) => Values::List(array.as_list::<i32>().offsets()),
            _ => Values::Other,
        };
        let mask = if is_scalar { 0 } else { usize::MAX };
        Self { array, values, nulls: array.logical_nulls(), mask }
    }

    fn nulls_over(&self, rows: usize) -> Option<NullBuffer> {
        let nulls = self.nulls.as_ref().filter(|nulls| nulls.null_count() > 0)?;
        Some(if self.mask == 0 { NullBuffer::new_null(rows) } else { nulls.clone() })
    }
}

/// The arguments of one row. Each accessor is for an argument of the matching type.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    operands: &'a [Operand<'a>],
    row: usize,
}

macro_rules! accessors {
    ($($(#[$doc:meta])* $name:ident -> $ty:ty: $variant:ident($values:ident, $at:ident) => $value:expr;)*) => {$(
        $(#[$doc])*
        #[inline]
        pub fn $name(self, arg: usize) -> $ty {
            let Values::$variant($values) = self.operands[arg].values else {
                unreachable!("the builder converts each argument")
            };
            let $at = self.index(arg);
            $value
        }
    )*};
}

impl<'a> Row<'a> {
    accessors! {
        /// An INT, a DATE or a year-month interval.
        int -> i32: Int(values, at) => values[at];
        bigint -> i64: BigInt(values, at) => values[at];
        double -> f64: Double(values, at) => values[at];
        /// A decimal, a timestamp or a day-time interval.
        wide -> i128: Wide(values, at) => values[at];
        text -> &'a str: Text(values, at) => values.value(at);
        binary -> &'a [u8]: Binary(values, at) => values.value(at);
        /// Where an array's or a map's entries lie in [`Batch::entries`].
        list -> Range<usize>: List(ends, at) => ends[at] as usize..ends[at + 1] as usize;
    }

    /// This row's place in [`Batch::operand`].
    #[inline]
    pub fn index(self, arg: usize) -> usize {
        self.row & self.operands[arg].mask
    }

    #[inline]
    pub fn is_null(self, arg: usize) -> bool {
        self.operands[arg].nulls.as_ref().is_some_and(|nulls| nulls.is_null(self.index(arg)))
    }

    /// The indexes of the arguments from `first` on.
    pub fn args_from(self, first: usize) -> Range<usize> {
        first..self.operands.len()
    }
}

/// What a row function may return: a value, a value or NULL, or either of those or an error.
pub trait Outcome<T> {
    fn outcome(self) -> Result<Option<T>>;
}

impl<T> Outcome<T> for T {
    fn outcome(self) -> Result<Option<T>> {
        Ok(Some(self))
    }
}

impl<T> Outcome<T> for Option<T> {
    fn outcome(self) -> Result<Option<T>> {
        Ok(self)
    }
}

impl<T> Outcome<T> for Result<Option<T>> {
    fn outcome(self) -> Self {
        self
    }
}

/// A row function that appends its result to a buffer.
type Writer<'f, 'a, Out> = &'f mut dyn FnMut(Row<'a>, &mut Out) -> Result<Option<()>>;

/// The arguments of many rows.
pub struct Batch<'a> {
    pub rows: usize,
    /// The rows that a NULL argument makes NULL.
    pub nulls: Option<NullBuffer>,
    /// The type of the result.
    pub ty: &'a Type,
    operands: Vec<Operand<'a>>,
}

impl Batch<'_> {
    /// An argument as it came: one value if it is a scalar.
    pub fn operand(&self, arg: usize) -> &ArrayRef {
        self.operands[arg].array
    }

    pub fn operands(&self) -> impl Iterator<Item = &ArrayRef> {
        self.operands.iter().map(|operand| operand.array)
    }

    /// The elements of an array argument, or the entries of a map.
    pub fn entries(&self, arg: usize) -> &ArrayRef {
        self.operand(arg).as_list::<i32>().values()
    }

    /// An argument with a value for each row.
    pub fn array(&self, arg: usize) -> Result<ArrayRef> {
        Ok(match self.operand(arg) {
            array if array.len() == self.rows => array.clone(),
            scalar => compute::take(scalar, &UInt32Array::from_value(0, self.rows), None)?,
        })
    }

    pub fn arrays(&self) -> Result<Vec<ArrayRef>> {
        (0..self.operands.len()).map(|arg| self.array(arg)).collect()
    }

    /// Each row, or nothing for one that is NULL.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Option<Row<'_>>> {
        (0..self.rows).map(|row| {
            let is_valid = self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
            is_valid.then_some(Row { operands: &self.operands, row })
        })
    }

    fn primitives<T: ArrowPrimitiveType>(
        &self,
        values: Vec<T::Native>,
        nulls: Option<NullBuffer>,
    ) -> ArrayRef {
        Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(self.ty.storage()))
    }

    /// Applies an operation that cannot fail to two arguments, in a loop that vectorises.
    pub fn zip<T: ArrowPrimitiveType>(
        &self,
        op: impl Fn(T::Native, T::Native) -> T::Native,
    ) -> ArrayRef {
        let [a, b] = [0, 1].map(|arg| &self.operand(arg).as_primitive::<T>().values()[..]);
        let values = match (a, b) {
            ([a], b) => b.iter().map(|b| op(*a, *b)).collect(),
            (a, [b]) => a.iter().map(|a| op(*a, *b)).collect(),
            (a, b) => a.iter().zip(b).map(|(a, b)| op(*a, *b)).collect(),
        };
        self.primitives::<T>(values, self.nulls.clone())
    }

    #[inline]
    pub fn map<'a, T: ArrowPrimitiveType>(
        &'a self,
        mut body: impl FnMut(Row<'a>) -> Result<Option<T::Native>>,
    ) -> Result<ArrayRef> {
        let (mut values, mut null_rows) = (vec![T::Native::default(); self.rows], Vec::new());
        for (at, (row, place)) in self.iter().zip(&mut values).enumerate() {
            match row.map(&mut body).transpose()? {
                Some(Some(value)) => *place = value,
                Some(None) => null_rows.push(at),
                None => {}
            }
        }
        Ok(self.primitives::<T>(values, self.nulls_with(&null_rows)))
    }

    /// The rows that are NULL by their arguments, and `more`.
    fn nulls_with(&self, more: &[usize]) -> Option<NullBuffer> {
        let mut nulls = NullBufferBuilder::new(self.rows);
        nulls.append_n_non_nulls(self.rows);
        more.iter().for_each(|&row| nulls.set_bit(row, false));
        NullBuffer::union(self.nulls.as_ref(), nulls.finish().as_ref())
    }

    /// A test that gives NULL only for NULL arguments.
    pub fn test<'a>(&'a self, test: impl Fn(Row<'a>) -> bool) -> ArrayRef {
        let row = |row| test(Row { operands: &self.operands, row });
        let values = arrow::buffer::BooleanBuffer::collect_bool(self.rows, row);
        Arc::new(BooleanArray::new(values, self.nulls.clone()))
    }

    pub fn booleans<'a>(
        &'a self,
        body: &mut dyn FnMut(Row<'a>) -> Result<Option<bool>>,
    ) -> Result<ArrayRef> {
        let mut builder = BooleanBuilder::with_capacity(self.rows);
        for row in self.iter() {
            builder.append_option(row.map_or(Ok(None), &mut *body)?);
        }
        Ok(Arc::new(builder.finish()))
    }

    pub fn slices<'a>(
        &'a self,
        body: &mut dyn FnMut(Row<'a>) -> Result<Option<&'a str>>,
    ) -> Result<ArrayRef> {
        let mut builder = ViewBuilder::new(self.rows);
        for row in self.iter() {
            builder.push_option(row.map_or(Ok(None), &mut *body)?);
        }
        Ok(Arc::new(builder.into_text()?))
    }

    pub fn texts<'a>(&'a self, body: Writer<'_, 'a, String>) -> Result<ArrayRef> {
        self.written(body, String::clear)
    }

    /// A STRING or a BINARY, whichever the result is.
    pub fn bytes<'a>(&'a self, body: Writer<'_, 'a, Vec<u8>>) -> Result<ArrayRef> {
        self.written(body, Vec::clear)
    }

    fn written<'a, Out: Default + AsRef<[u8]>>(
        &'a self,
        body: Writer<'_, 'a, Out>,
        clear: impl Fn(&mut Out),
    ) -> Result<ArrayRef> {
        let (mut builder, mut out) = (ViewBuilder::new(self.rows), Out::default());
        for row in self.iter() {
            clear(&mut out);
            let written = row.map_or(Ok(None), |row| body(row, &mut out))?;
            builder.push_option(written.map(|()| &out));
        }
        Ok(if *self.ty == Type::Binary {
            Arc::new(builder.into_binary()?)
        } else {
            Arc::new(builder.into_text()?)
        })
    }

    /// An ARRAY<STRING>.
    pub fn text_lists<'a>(&'a self, body: Writer<'_, 'a, ViewBuilder>) -> Result<ArrayRef> {
        let (mut builder, mut lengths, mut nulls) =
            (ViewBuilder::new(self.rows), Vec::new(), NullBufferBuilder::new(self.rows));
        for row in self.iter() {
            let before = builder.count();
            nulls.append(row.map_or(Ok(None), |row| body(row, &mut builder))?.is_some());
            lengths.push(builder.count() - before);
        }
        nested::list(self.ty, lengths, Arc::new(builder.into_text()?), nulls.finish())
    }
}
