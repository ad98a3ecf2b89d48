//! PostgreSQL's JSON functions and operators. JSON is text, or a map, struct or array read as JSON.

use arrow::array::{Array, AsArray};

use crate::bail;
use crate::error::Result;
use crate::functions::call::Call;
use crate::functions::registry::family;
use crate::types::json::{Scanner, unescape};
use crate::types::{Printer, Type, Typed, print};

const TEXT: Type = Type::String;

family!("PostgreSQL's JSON", Scalar {
    "to_json" | "to_jsonb" | "row_to_json" | "array_to_json", "to_json(x)", "The value as JSON text." => |call| {
        let (ty, zone) = (call.ty(0).clone(), call.context.zone);
        call.arity(1..=1)?.kernel(TEXT, move |batch| {
            let printer = Printer::new(batch.operand(0), &ty, zone);
            batch.bytes(&mut |row, out| {
                printer.write_json(row.index(0), out);
                Ok(Some(()))
            })
        })
    };
    "json_build_object" | "jsonb_build_object", "json_build_object(key, value, ...)", "A JSON object of the pairs, as text." => build_object;
    "json_extract_path" | "jsonb_extract_path", "json -> key, json #> array(key, ...)", "The JSON under the keys. A number counts an array's elements from 0."
        => |call| extract(call, false);
    "json_extract_path_text" | "jsonb_extract_path_text", "json ->> key, json #>> array(key, ...)", "The same, with a string's quotes removed."
        => |call| extract(call, true);
});

fn build_object(call: Call) -> Result<Typed> {
    let (count, zone) = (call.args.len(), call.context.zone);
    let call =
        call.require(|_| count.is_multiple_of(2))?.convert_each((0..count).step_by(2), &TEXT)?;
    let types: Vec<_> = call.args.iter().map(|arg| arg.ty.clone()).collect();
    call.seeing_nulls().kernel(TEXT, move |batch| {
        let printer = |(array, ty)| Printer::new(array, ty, zone);
        let printers: Vec<_> = batch.operands().zip(&types).map(printer).collect();
        batch.bytes(&mut |row, out| {
            out.push(b'{');
            for key in (0..count).step_by(2) {
                if row.is_null(key) {
                    bail!(InvalidParameterValue, "a key of json_build_object is NULL");
                }
                out.extend_from_slice(if key == 0 { b"\"" } else { b",\"" });
                print::json_escaped(row.text(key).as_bytes(), out);
                out.extend_from_slice(b"\":");
                printers[key + 1].write_json(row.index(key + 1), out);
            }
            out.push(b'}');
            Ok(Some(()))
        })
    })
}

fn extract(call: Call, as_text: bool) -> Result<Typed> {
    let mut call = call.arity(2..)?;
    if call.ty(0).is_nested() {
        call.args[0] = call.apply("to_json", [call.arg(0)])?;
    }
    if !call.ty(1).is_nested() {
        let keys = call.args.split_off(1);
        call.args.push(crate::functions::call("array", keys, call.context)?);
    }
    call.takes(&[TEXT, Type::array(TEXT)])?.kernel(TEXT, move |batch| {
        let keys = batch.entries(1).as_string_view();
        batch.bytes(&mut |row, out| {
            let step = |json, at| member(json, keys.is_valid(at).then(|| keys.value(at))?);
            Ok(match row.list(1).try_fold(row.text(0).trim().as_bytes(), step) {
                Some(b"null") if as_text => None,
                Some(string @ [b'"', ..]) if as_text => unescape(string, out),
                found => found.map(|json| out.extend_from_slice(json)),
            })
        })
    })
}

fn member<'a>(json: &'a [u8], key: &str) -> Option<&'a [u8]> {
    match json.first()? {
        b'{' => Some(Scanner::new(json).follow(&[key.to_owned()])??.0),
        b'[' => {
            let (index, mut elements) = (key.parse::<isize>().ok()?, Vec::new());
            Scanner::new(json).elements(|element| elements.push(element))?;
            let start = if index < 0 { elements.len() } else { 0 };
            elements.get(start.checked_add_signed(index)?).copied()
        }
        _ => None,
    }
}
