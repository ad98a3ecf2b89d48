//! CAST, and the functions that are named after a type.

use std::sync::Arc;

use chrono_tz::Tz;

use crate::error;
use crate::error::Result;
use crate::functions::call::Call;
use crate::functions::kernel::{Batch, Kernel};
use crate::functions::recipe::Maker;
use crate::functions::registry::family;
use crate::functions::{Context, constant};
use crate::types::{self, Type, Typed, is_castable};

family!("Conversions", Scalar {
    "boolean", "boolean(x)", "`CAST(x AS BOOLEAN)`. Text is false if it is empty, `false`, `off`, `no` or `0`."
        => |call| to(call, Type::Boolean);
    "tinyint", "tinyint(x)", "`CAST(x AS TINYINT)`." => |call| to(call, Type::TinyInt);
    "smallint", "smallint(x)", "`CAST(x AS SMALLINT)`." => |call| to(call, Type::SmallInt);
    "int", "int(x)", "`CAST(x AS INT)`. A fraction is dropped, and text that is no number gives NULL."
        => |call| to(call, Type::Int);
    "bigint", "bigint(x)", "`CAST(x AS BIGINT)`." => |call| to(call, Type::BigInt);
    "float", "float(x)", "`CAST(x AS FLOAT)`." => |call| to(call, Type::Float);
    "double", "double(x)", "`CAST(x AS DOUBLE)`." => |call| to(call, Type::Double);
    "decimal", "decimal(x)", "`CAST(x AS DECIMAL(10,0))`." => |call| to(call, Type::Decimal(10, 0));
    "string", "string(x)", "`CAST(x AS STRING)`." => |call| to(call, Type::String);
    "binary", "binary(x)", "`CAST(x AS BINARY)`." => |call| to(call, Type::Binary);
    "date", "date(x)", "`CAST(x AS DATE)`." => |call| to(call, Type::Date);
    "timestamp", "timestamp(x)", "`CAST(x AS TIMESTAMP)`. An integer counts milliseconds, any other number seconds."
        => |call| to(call, Type::Timestamp);
    "interval_year_month", "interval_year_month(text)", "The interval written as `years-months`."
        => |call| to(call, Type::IntervalYearMonth);
    "interval_day_time", "interval_day_time(text)", "The interval written as `days hh:mm:ss`."
        => |call| to(call, Type::IntervalDayTime);
});

fn to(call: Call, ty: Type) -> Result<Typed> {
    let call = call.arity(1..=1)?;
    cast(call.arg(0), &ty, call.context)
}

/// Hive's CAST: a value that does not convert becomes NULL.
pub fn cast(value: Typed, to: &Type, context: &Context) -> Result<Typed> {
    let converted = cast_plain(value.plain(), &to.plain(), context)?;
    Ok(Typed::new(converted.expr, to.clone()))
}

fn cast_plain(value: Typed, to: &Type, context: &Context) -> Result<Typed> {
    let (from, zone) = (value.ty.clone(), context.zone);
    if from == *to || (from.is_text() && *to == Type::String) {
        return Ok(Typed::new(value.expr, to.clone()));
    }
    if !is_castable(&from, to) {
        return Err(error!(CannotCoerce, "cannot cast {from} to {to}"));
    }
    if from == Type::Void {
        return constant::null(to.clone());
    }
    if (from.is_integer() || from == Type::Boolean)
        && *to == Type::Timestamp
        && context.settings.flag("hive.int.timestamp.conversion.in.seconds", false)
    {
        return cast(cast(value, &Type::Decimal(19, 0), context)?, to, context);
    }
    if let Some(scalar) = value.expr.as_literal() {
        return Typed::literal(types::cast(&scalar.to_array()?, &value.ty, to, zone)?, to.clone());
    }
    // DataFusion's own cast is one that its optimizer can see through.
    if widens(&from, to) {
        return Ok(Typed::new(
            datafusion::logical_expr::cast(value.expr, to.storage()),
            to.clone(),
        ));
    }
    Ok(converted(value, to, zone))
}

/// The kernel of a cast that no shortcut covers.
pub fn converted(value: Typed, to: &Type, zone: Tz) -> Typed {
    let from = value.ty.clone();
    let body = Arc::new(move |batch: &Batch| types::cast(batch.operand(0), &from, batch.ty, zone));
    Kernel::new(to.to_string(), to.clone(), body)
        .with(true, false, Some(zone))
        .made_by(Maker::Cast(to.clone(), zone))
        .call(vec![value])
}

/// A value as Hive prints it, which for a nested one is nearly JSON.
pub fn printed(value: Typed, zone: Tz) -> Typed {
    let ty = value.ty.clone();
    let body = Arc::new(move |batch: &Batch| {
        let printer = types::Printer::new(batch.operand(0), &ty, zone);
        batch.bytes(&mut |row, out| {
            printer.write(row.index(0), out);
            Ok(Some(()))
        })
    });
    Kernel::new("printed", Type::String, body)
        .with(false, false, Some(zone))
        .made_by(Maker::Printed(zone))
        .call(vec![value])
}

fn widens(from: &Type, to: &Type) -> bool {
    let is_binary = |ty: &Type| ty.is_numeric() && !matches!(ty, Type::Decimal(..));
    is_binary(from) && is_binary(to) && types::is_implicit(from, to)
}
