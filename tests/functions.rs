//! The function tables and what is derived from them.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::{env, fs};

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use datafusion::common::DFSchema;
use datafusion::physical_expr::create_physical_expr;
use itertools::Itertools;
use rand::prelude::*;
use skep::error::Code;
use skep::functions::{self, Context, Kind};
use skep::types::{self, Column, Type, Typed, storage_schema};

#[test]
fn function_reference_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/functions.md");
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path, functions::reference()).unwrap();
    }
    let is_current = fs::read_to_string(path).unwrap() == functions::reference();
    assert!(is_current, "run UPDATE_DOCS=1 cargo test function_reference");
}

#[test]
fn no_name_is_defined_twice() {
    let defined: usize = functions::all().map(|function| 1 + function.aliases.len()).sum();
    assert_eq!(defined, functions::names().count());
}

#[test]
fn java_classes_name_their_functions() {
    let name = |class: &str| functions::for_class(class).map(|function| function.name);
    assert_eq!(name("org.apache.hadoop.hive.ql.udf.UDFRegExpExtract"), Some("regexp_extract"));
    assert_eq!(name("org.apache.hadoop.hive.ql.udf.generic.GenericUDAFAverage"), Some("avg"));
    assert_eq!(name("org.apache.hadoop.hive.ql.udf.generic.GenericUDTFExplode"), Some("explode"));
    assert_eq!(name("com.example.UDAFGroupFirst"), Some("group_first"));
    assert_eq!(name("com.example.UDFLower"), None);
}

const ROUNDS: usize = 40;

/// A type and some of its values, the awkward ones included.
const SAMPLES: &[(&str, [&str; 4])] = &[
    ("void", ["", "", "", ""]),
    ("boolean", ["true", "false", "true", "false"]),
    ("tinyint", ["-128", "127", "0", "1"]),
    ("int", ["-2147483648", "2147483647", "0", "2"]),
    ("bigint", ["-9223372036854775808", "9223372036854775807", "-1", "3"]),
    ("float", ["NaN", "-Infinity", "0.5", "1"]),
    ("double", ["NaN", "1e308", "-0.0", "4.9e-324"]),
    (
        "decimal(38,0)",
        [
            "99999999999999999999999999999999999999",
            "-1",
            "0",
            "-99999999999999999999999999999999999999",
        ],
    ),
    ("decimal(38,38)", ["0.99999999999999999999999999999999999999", "-0.5", "0", "1e-38"]),
    ("string", ["", "é中%_\\", "(a)|$1", "2020-01-05 10:00:00"]),
    ("string", ["yyyy-MM-dd", "$.a[0]", "{\"a\":[\"\\u12\"]}", "year"]),
    ("char(3)", ["a", "%s", "-", "UTC"]),
    ("binary", ["", "é", "0123456789abcdef", "x"]),
    ("date", ["0001-01-01", "9999-12-31", "1970-01-01", "2020-02-29"]),
    (
        "timestamp",
        ["0001-01-01", "9999-12-31 23:59:59.999999999", "1969-12-31 23:59:59.5", "2020-02-29"],
    ),
    (
        "timestamp with local time zone",
        ["0001-01-01", "9999-12-31", "2020-03-29 02:30:00", "1970-01-01"],
    ),
    ("interval_year_month", ["178956970-7", "-178956970-8", "0-0", "1-1"]),
    ("interval_day_time", ["9999999999 00:00:00", "-1 00:00:00.5", "0 00:00:00", "1 01:01:01"]),
];

/// The samples and a NULL as the columns of a batch, and some nested values made of them.
fn samples(context: &Context) -> (RecordBatch, Vec<Typed>) {
    let (mut columns, mut arrays) = (Vec::new(), Vec::new());
    for (number, (ty, values)) in SAMPLES.iter().enumerate() {
        let texts: ArrayRef =
            Arc::new(values.iter().map(Some).chain([None]).collect::<StringViewArray>());
        let column = Column::new(format!("c{number}"), Type::parse(ty).unwrap());
        arrays.push(types::cast(&texts, &Type::String, &column.ty, context.zone).unwrap());
        columns.push(column);
    }
    let mut values: Vec<_> = columns.iter().map(Column::reference).collect();
    for (name, args) in [("array", [9, 10]), ("array", [3, 0]), ("map", [9, 3]), ("struct", [3, 9])]
    {
        values.push(
            functions::call(name, args.map(|at| values[at].clone()).into(), context).unwrap(),
        );
    }
    (RecordBatch::try_new(storage_schema(&columns), arrays).unwrap(), values)
}

pub fn evaluate(value: &Typed, batch: &RecordBatch) -> skep::error::Result<ArrayRef> {
    let schema = DFSchema::try_from(batch.schema())?;
    let physical =
        create_physical_expr(&value.expr, &schema, &Default::default(), &Default::default())?;
    Ok(physical.evaluate(batch)?.into_array(batch.num_rows())?)
}

/// Whatever a function is given, as columns or literals, it yields its stated type or a user's error.
#[test]
fn no_arguments_break_a_function() {
    let (user, database, settings) = Default::default();
    let context = Context {
        zone: chrono_tz::Europe::Oslo,
        now: chrono::Utc::now(),
        user,
        database,
        settings,
    };
    let (batch, values) = samples(&context);
    let mut random = StdRng::seed_from_u64(1);
    let mut faults = BTreeMap::new();
    for function in functions::all() {
        let apply = match function.kind() {
            Kind::Scalar => functions::call,
            Kind::Table => functions::table,
            Kind::Aggregate | Kind::Window => continue,
        };
        for count in [1, 2, 2, 3, 3, 4].repeat(ROUNDS) {
            let rows = batch.slice(random.random_range(0..4), 2);
            let argument = |_| {
                let value = values.choose(&mut random).unwrap().clone();
                let as_literal =
                    || Typed::literal(evaluate(&value, &rows).unwrap(), value.ty.clone()).unwrap();
                if random.random() { as_literal() } else { value }
            };
            let args: Vec<_> = (0..count).map(argument).collect();
            let described = args.iter().map(|arg| format!("{}: {}", arg.expr, arg.ty)).join(", ");
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                let result = apply(function.name, args, &context)?;
                evaluate(&result, &rows).map(|array| *array.data_type() == result.ty.storage())
            }));
            match outcome {
                Ok(Ok(true)) => {}
                Ok(Err(error)) if error.code() != Code::Internal => {}
                fault => {
                    drop(faults.insert(function.name, format!("({described}) gives {fault:?}")))
                }
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
