//! XPath 1.0 queries on XML text.

mod evaluate;
mod syntax;

use arrow::array::ArrayRef;
use arrow::datatypes::Float64Type;

use crate::error;
use crate::error::Result;
use crate::functions::call::{Call, Compiled};
use crate::functions::cast;
use crate::functions::kernel::{Batch, Row};
use crate::functions::registry::family;
use crate::types::{Type, Typed};
use evaluate::{Value, evaluate};
use syntax::Expr;

family!("XML", Scalar {
    "xpath", "xpath(xml, path)", "The values of the text and attribute nodes that an XPath 1.0 expression selects, as an array."
        => |call| query(call, Type::array(Type::String), |batch, path| batch.text_lists(&mut |row, texts| {
            run(path, row, |value| value.node_values().for_each(|text| texts.push(text)))
        }));
    "xpath_string", "xpath_string(xml, path)", "The result as text: that of the first node."
        => |call| query(call, Type::String, |batch, path| batch.texts(&mut |row, out| run(path, row, |value| *out = value.text())));
    "xpath_boolean", "xpath_boolean(xml, path)", "Whether the result is true, or has a node."
        => |call| query(call, Type::Boolean, |batch, path| batch.booleans(&mut |row| run(path, row, |value| value.is_true())));
    "xpath_double" | "xpath_number", "xpath_double(xml, path)", "The result as a DOUBLE; NaN if it is no number." => |call| number(call, Type::Double);
    "xpath_float", "xpath_float(xml, path)", "The result as a FLOAT." => |call| number(call, Type::Float);
    "xpath_long", "xpath_long(xml, path)", "The result as a BIGINT; 0 if it is no number." => |call| number(call, Type::BigInt);
    "xpath_int", "xpath_int(xml, path)", "The result as an INT." => |call| number(call, Type::Int);
    "xpath_short", "xpath_short(xml, path)", "The result as a SMALLINT." => |call| number(call, Type::SmallInt);
});

/// Nothing for an empty path.
type Path = Compiled<Option<Expr>>;

fn query(call: Call, ty: Type, body: fn(&Batch, &Path) -> Result<ArrayRef>) -> Result<Typed> {
    let call = call.takes(&[Type::String, Type::String])?;
    let path =
        call.compile(1, |path| (!path.is_empty()).then(|| syntax::parse(path)).transpose())?;
    call.kernel(ty, move |batch| body(batch, &path))
}

fn number(call: Call, ty: Type) -> Result<Typed> {
    let context = call.context;
    let body = |batch: &Batch, path: &Path| {
        batch.map::<Float64Type>(|row| run(path, row, |value| value.number()))
    };
    cast(query(call, Type::Double, body)?, &ty, context)
}

fn run<T>(path: &Path, row: Row, read: impl FnOnce(Value) -> T) -> Result<Option<T>> {
    path.with(row, |path| {
        let Some(path) = path.as_ref().filter(|_| !row.text(0).is_empty()) else { return Ok(None) };
        let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
        let document = roxmltree::Document::parse_with_options(row.text(0), options)
            .map_err(|error| error!(InvalidTextRepresentation, "invalid XML: {error}"))?;
        Ok(Some(read(evaluate(path, &document)?)))
    })
}
