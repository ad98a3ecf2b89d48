//! Table functions. Each gives an array with a struct per row, which the binder unnests.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int32Array, Int64Array, ListArray, UInt32Array};
use arrow::compute::take;
use itertools::Itertools;

use super::call::Call;
use super::constant;
use super::registry::family;
use super::scalar::collection::structure;
use super::scalar::postgres_names::RESERVED_WORDS;
use crate::bail;
use crate::error::Result;
use crate::types::nested::{list, record, with_entries};
use crate::types::{Column, Type, Typed};

/// The most rows that one batch of calls may generate, which bounds its memory.
const MOST_ROWS: usize = 100_000_000;

family!("Table functions", Table {
    "explode", "explode(array | map)", "A row for each element (`col`) or entry (`key`, `value`)." => |call| explode(call, "col", false);
    "posexplode", "posexplode(array | map)", "As `explode`, with the position from 0 first (`pos`, `val`)." => |call| explode(call, "val", true);
    "unnest", "unnest(array)", "PostgreSQL's name for `explode`." => |call| explode(call, "unnest", false);
    "inline", "inline(array of structs)", "A row for each struct, with a column for each field." => |call| {
        let has_structs = matches!(call.ty(0), Type::Array(element) if matches!(**element, Type::Struct(_)));
        Ok(call.arity(1..=1)?.require(|_| has_structs)?.arg(0))
    };
    "stack", "stack(n, a, ...)", "The values, laid out in n rows (`col0`, `col1`, ...)." => stack;
    "json_tuple", "json_tuple(json, key, ...)", "One row with each top-level key's value as text (`c0`, `c1`, ...)."
        => |call| tuple(call, |call, key| super::scalar::json::member(call.step(vec![call.arg(0), key])));
    "parse_url_tuple", "parse_url_tuple(url, part, ...)", "One row with each part, as `parse_url` names them; `QUERY:key` is a parameter."
        => |call| tuple(call, |call, part| super::scalar::url::tuple_part(call.step(vec![call.arg(0), part])));
    "replicate_rows", "replicate_rows(n, a, ...)", "The arguments, n times over (`col0`, `col1`, ...)." => replicate_rows;
    "generate_series", "generate_series(first, last[, step])", "A row for each integer, or each timestamp, from first to last." => generate_series;
    "generate_subscripts", "generate_subscripts(array, 1)", "A row for each position in the array, from 1." => |call| {
        let last = super::call("array_length", call.args.clone(), call.context)?;
        generate_series(call.step(vec![constant::int(1), last]))
    };
    "_pg_expandarray", "_pg_expandarray(array)", "A row for each element (`x`), with its position from 1 (`n`)." => expand_array;
    "pg_get_keywords", "pg_get_keywords()", "A row for each reserved word (`word`, `catcode`, `catdesc`)." => |call| {
        let row = |word| structure(["word", "catcode", "catdesc"].map(String::from), [word, "R", "reserved"].map(constant::text).into());
        super::call("array", RESERVED_WORDS.split(' ').map(row).collect(), call.arity(0..=0)?.context)
    };
});

fn numbered(prefix: &'static str) -> impl Iterator<Item = String> {
    (0..).map(move |number| format!("{prefix}{number}"))
}

fn explode(call: Call, name: &str, with_position: bool) -> Result<Typed> {
    let call = call.arity(1..=1)?;
    let (mut columns, is_map) = match call.ty(0).clone() {
        Type::Array(element) => (vec![Column::new(name, *element)], false),
        Type::Map(key, value) => (
            vec![
                Column::new("key", *key),
                Column::new(if with_position { name } else { "value" }, *value),
            ],
            true,
        ),
        _ => return Err(call.mismatch()),
    };
    columns.splice(..0, with_position.then(|| Column::new("pos", Type::Int)));
    let row = Type::Struct(columns);
    call.kernel(Type::array(row.clone()), move |batch| {
        let (lists, entries) = (batch.operand(0).as_list::<i32>(), batch.entries(0));
        let mut columns =
            if is_map { entries.as_struct().columns().to_vec() } else { vec![entries.clone()] };
        if with_position {
            columns.insert(0, positions(lists, 0));
        }
        with_entries(lists, batch.ty, record(&row, columns, entries.len(), None)?)
    })
}

fn expand_array(call: Call) -> Result<Typed> {
    let call = call.arity(1..=1)?;
    let Type::Array(element) = call.ty(0).clone() else { return Err(call.mismatch()) };
    let row = Type::Struct(vec![Column::new("x", *element), Column::new("n", Type::Int)]);
    call.kernel(Type::array(row.clone()), move |batch| {
        let (lists, entries) = (batch.operand(0).as_list::<i32>(), batch.entries(0));
        let columns = vec![entries.clone(), positions(lists, 1)];
        with_entries(lists, batch.ty, record(&row, columns, entries.len(), None)?)
    })
}

/// Each entry's position in its list, counted from `first`.
fn positions(lists: &ListArray, first: i32) -> ArrayRef {
    let mut positions = vec![0; lists.values().len()];
    for ends in lists.offsets().windows(2) {
        (ends[0]..ends[1]).for_each(|entry| positions[entry as usize] = entry - ends[0] + first);
    }
    Arc::new(Int32Array::from(positions))
}

fn stack(call: Call) -> Result<Typed> {
    let call = call.arity(2..)?;
    let rows = match call.constant_integer(0)? {
        rows @ 1..=100_000 => rows as usize,
        rows => bail!(InvalidParameterValue, "stack needs from 1 to 100000 rows, not {rows}"),
    };
    let mut values = call.args[1..].to_vec();
    let width = values.len().div_ceil(rows);
    values.resize(rows * width, constant::null(Type::Void)?);
    let rows = values.chunks(width).map(|row| structure(numbered("col"), row.to_vec()));
    super::call("array", rows.collect(), call.context)
}

/// One row, with a column for each argument after the first.
fn tuple(call: Call, column: fn(&Call, Typed) -> Result<Typed>) -> Result<Typed> {
    let call = call.arity(2..)?;
    let columns = call.args[1..].iter().map(|arg| column(&call, arg.clone())).try_collect()?;
    call.apply("array", [structure(numbered("c"), columns)])
}

fn check_rows(lengths: &[usize]) -> Result<()> {
    if lengths.iter().fold(0_usize, |total, length| total.saturating_add(*length)) > MOST_ROWS {
        bail!(
            ProgramLimitExceeded,
            "a table function would generate more than {MOST_ROWS} rows at once"
        );
    }
    Ok(())
}

fn replicate_rows(call: Call) -> Result<Typed> {
    let call = call.arity(2..)?.convert(0, &Type::BigInt)?;
    let row = structure(numbered("col"), call.args.clone());
    call.step(vec![call.arg(0), row.clone()]).kernel(Type::array(row.ty), |batch| {
        let lengths = batch
            .iter()
            .map(|row| row.map_or(0, |row| row.bigint(0).max(0) as usize))
            .collect_vec();
        check_rows(&lengths)?;
        let copies =
            lengths.iter().zip(0_u32..).flat_map(|(length, row)| std::iter::repeat_n(row, *length));
        let rows = take(&batch.array(1)?, &UInt32Array::from_iter_values(copies), None)?;
        list(batch.ty, lengths, rows, None)
    })
}

fn generate_series(call: Call) -> Result<Typed> {
    let call = call.or_default(2, constant::int(1)).arity(3..=3)?;
    if call.ty(2).is_interval() {
        let series = super::scalar::postgres_time::series(call.step(call.args.clone()))?;
        return explode(call.step(vec![series]), "generate_series", false);
    }
    let (call, element) = call.unify(0..3)?;
    let call = call.require(|_| element.is_integer())?.convert_from(0, &Type::BigInt)?;
    let series = call.step(call.args.clone()).kernel(Type::array(Type::BigInt), |batch| {
        let (mut lengths, mut values) = (Vec::new(), Vec::new());
        for row in batch.iter() {
            let [first, last, step] =
                row.map_or([1, 0, 1], |row| [0, 1, 2].map(|arg| i128::from(row.bigint(arg))));
            if step == 0 {
                bail!(InvalidParameterValue, "the step of generate_series cannot be zero");
            }
            let length = ((last - first + step) / step).clamp(0, i64::MAX.into());
            check_rows(&[values.len(), length as usize])?;
            lengths.push(length as usize);
            values.extend((0..length).map(|index| (first + index * step) as i64));
        }
        list(batch.ty, lengths, Arc::new(Int64Array::from(values)) as ArrayRef, None)
    })?;
    explode(call.step(vec![series]).takes(&[Type::array(element)])?, "generate_series", false)
}
