//! Arrays, maps, structs and unions.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, DynComparator, Int8Array, UInt32Array, new_empty_array,
};
use arrow::compute::{SortOptions, interleave, is_null, nullif, take};
use arrow::datatypes::Int8Type;
use datafusion::logical_expr::Expr;
use itertools::Itertools;

use crate::error::Result;
use crate::functions::call::Call;
use crate::functions::constant;
use crate::functions::kernel::{Batch, Kernel, Row};
use crate::functions::recipe::Maker;
use crate::functions::registry::family;
use crate::types::nested::{self, list, record, with_entries};
use crate::types::{Column, Type, Typed, common_type, comparison_type, nan};
use crate::{bail, error};

family!("Arrays, maps and structs", Scalar {
    "array", "array(a, ...)", "An array of the arguments." => array;
    "map", "map(key, value, ...)", "A map of the pairs. A repeated key keeps its last value." => map;
    "struct", "struct(a, ...)", "A struct with the fields `col1`, `col2` and so on." => |call| {
        let names = (1..=call.args.len()).map(|number| format!("col{number}")).collect_vec();
        Ok(structure(names, call.args))
    };
    "named_struct", "named_struct(name, value, ...)", "A struct with these fields." => named_struct;
    "create_union", "create_union(tag, a, ...)", "A union that holds the argument numbered tag, from 0." => create_union;
    "extract_union", "extract_union(union[, tag])", "The member numbered tag, or a struct of all members." => extract_union;
    "index", "array[n], map[key]", "The element numbered n, from 0, or the key's value; NULL if there is none." => index;
    "size" | "cardinality", "size(collection)", "The number of elements or entries; -1 for NULL." => |call| {
        let is_collection = matches!(call.ty(0), Type::Array(_) | Type::Map(..) | Type::Void);
        let call = call.arity(1..=1)?.require(|_| is_collection)?.seeing_nulls();
        call.int(|row| if row.is_null(0) { -1 } else { row.list(0).len() as i32 })
    };
    "array_contains", "array_contains(array, x)", "Whether an element equals x; false if either is NULL." => array_contains;
    "map_keys", "map_keys(map)", "The keys, as an array." => |call| map_side(call, "key");
    "map_values", "map_values(map)", "The values, as an array." => |call| map_side(call, "value");
    "sort_array", "sort_array(array)", "The elements in ascending order, NULL first."
        => |call| sort(call.arity(1..=1)?, Vec::new(), false);
    "sort_array_by", "sort_array_by(array, field, ...[, 'ASC'|'DESC'])", "An array of structs, sorted by the named fields."
        => sort_array_by;
});

/// Values from the arguments, each named by its argument and its place there.
fn gather(
    batch: &Batch,
    args: impl Iterator<Item = usize>,
    places: &[(usize, usize)],
    ty: &Type,
) -> Result<ArrayRef> {
    let sources: Vec<&dyn Array> = args.map(|arg| batch.operand(arg).as_ref()).collect();
    if sources.is_empty() {
        return Ok(new_empty_array(&ty.storage()));
    }
    Ok(interleave(&sources, places)?)
}

/// Hive types the elements as STRING when only NULLs are given.
fn unify_elements(
    call: Call,
    indexes: impl Iterator<Item = usize> + Clone,
) -> Result<(Call, Type)> {
    match call.unify(indexes.clone())? {
        (call, Type::Void) => Ok((call.convert_each(indexes, &Type::String)?, Type::String)),
        unified => Ok(unified),
    }
}

fn array(call: Call) -> Result<Typed> {
    let count = call.args.len();
    let (call, element) = unify_elements(call, 0..count)?;
    call.seeing_nulls().kernel(Type::array(element.clone()), move |batch| {
        let rows = batch.iter().flatten();
        let places =
            rows.flat_map(|row| (0..count).map(move |arg| (arg, row.index(arg)))).collect_vec();
        let elements = gather(batch, 0..count, &places, &element)?;
        list(batch.ty, std::iter::repeat_n(count, batch.rows), elements, None)
    })
}

fn map(call: Call) -> Result<Typed> {
    let count = call.args.len();
    let (keys, values) = ((0..count).step_by(2), (1..count).step_by(2));
    let call = call.require(|_| count.is_multiple_of(2))?;
    let (call, key) = unify_elements(call, keys.clone())?;
    let (call, value) = unify_elements(call.require(|_| !key.is_nested())?, values.clone())?;
    call.seeing_nulls().kernel(Type::map(key.clone(), value.clone()), move |batch| {
        let places = |side: usize| {
            let row = |row: Row<'_>| {
                (0..count / 2).map(|pair| (pair, row.index(2 * pair + side))).collect_vec()
            };
            batch.iter().flatten().flat_map(row).collect_vec()
        };
        let keys = gather(batch, keys.clone(), &places(0), &key)?;
        let values = gather(batch, values.clone(), &places(1), &value)?;
        nested::map(batch.ty, std::iter::repeat_n(count / 2, batch.rows), [keys, values], None)
    })
}

const STRUCT: &str = "struct";

pub fn structure(names: impl IntoIterator<Item = impl Into<String>>, values: Vec<Typed>) -> Typed {
    let names: Vec<String> = names.into_iter().take(values.len()).map(Into::into).collect();
    let fields =
        std::iter::zip(&names, &values).map(|(name, value)| Column::new(name, value.ty.clone()));
    let body = |batch: &Batch| record(batch.ty, batch.arrays()?, batch.rows, None);
    Kernel::new(STRUCT, Type::Struct(fields.collect()), Arc::new(body))
        .made_by(Maker::Struct(names))
        .call(values)
}

fn named_struct(call: Call) -> Result<Typed> {
    let call = call.require(|call| call.args.len().is_multiple_of(2))?;
    let name = |index| call.constant_text(index).map(str::to_lowercase);
    let names: Vec<_> = (0..call.args.len()).step_by(2).map(name).try_collect()?;
    if let Some(name) = names.iter().duplicates().next() {
        bail!(DuplicateColumn, "named_struct names the field {name} twice");
    }
    Ok(structure(names, call.args.into_iter().skip(1).step_by(2).collect()))
}

fn create_union(call: Call) -> Result<Typed> {
    let call = call.arity(2..)?.convert(0, &Type::TinyInt)?;
    let members = call.args[1..].iter().map(|arg| arg.ty.clone()).collect_vec();
    let count = members.len();
    call.seeing_nulls().kernel(Type::Union(members), move |batch| {
        let mut columns = batch.arrays()?;
        let tags: Int8Array = columns[0].as_primitive::<Int8Type>().clone();
        if let Some(tag) = tags.iter().flatten().find(|tag| *tag as usize >= count) {
            bail!(InvalidParameterValue, "create_union has no member with the tag {tag}");
        }
        for (tag, member) in columns[1..].iter_mut().enumerate() {
            let unused = tags.values().iter().map(|chosen| *chosen as usize != tag).collect_vec();
            *member = nullif(member, &unused.into())?;
        }
        record(batch.ty, columns, batch.rows, tags.nulls().cloned())
    })
}

fn extract_union(call: Call) -> Result<Typed> {
    let call = call.arity(1..=2)?;
    let Type::Union(members) = call.ty(0) else { return Err(call.mismatch()) };
    let fields = Type::union_fields(members);
    let member =
        |tag: usize| field_at(Typed::new(call.arg(0).expr, Type::Struct(fields.clone())), tag + 1);
    if call.args.len() == 2 {
        return match call.constant_integer(1)? {
            tag if (tag as usize) < members.len() => member(tag as usize),
            tag => bail!(InvalidParameterValue, "{} has no member with the tag {tag}", call.ty(0)),
        };
    }
    let names = (0..members.len()).map(|tag| format!("tag_{tag}"));
    let all = structure(names, (0..members.len()).map(member).try_collect()?);
    call.apply("when", [call.apply("isnotnull", [call.arg(0)])?, all])
}

/// The fields of a struct, or of the structs in an array.
fn fields_of(ty: &Type) -> Option<&[Column]> {
    match ty {
        Type::Struct(fields) => Some(fields),
        Type::Array(element) if matches!(**element, Type::Struct(_)) => fields_of(element),
        _ => None,
    }
}

fn position(ty: &Type, name: &str) -> Result<usize> {
    let fields = fields_of(ty).ok_or_else(|| {
        error!(DatatypeMismatch, "cannot take the field {name} of {ty}, which is not a struct")
    })?;
    fields
        .iter()
        .position(|field| field.name.eq_ignore_ascii_case(name))
        .ok_or_else(|| error!(UndefinedColumn, "{ty} has no field {name}"))
}

/// `value.name`. An array of structs gives an array of that field.
pub fn field(value: Typed, name: &str) -> Result<Typed> {
    let index = position(&value.ty, name)?;
    field_at(value, index)
}

pub fn field_at(value: Typed, index: usize) -> Result<Typed> {
    let Some(Column { name, ty }) =
        fields_of(&value.ty).and_then(|fields| fields.get(index)).cloned()
    else {
        bail!(Internal, "{} has no field {index}", value.ty);
    };
    if let Expr::ScalarFunction(call) = &value.expr
        && call.name() == STRUCT
    {
        return Ok(Typed::new(call.args[index].clone(), ty));
    }
    let column = move |records: &ArrayRef| {
        let column = records.as_struct().column(index);
        Ok::<_, error::Error>(if records.null_count() == 0 {
            column.clone()
        } else {
            nullif(column, &is_null(records)?)?
        })
    };
    let ty = if let Type::Array(_) = value.ty { Type::array(ty) } else { ty };
    let body = move |batch: &Batch| match batch.operand(0).as_list_opt::<i32>() {
        Some(lists) => with_entries(lists, batch.ty, column(lists.values())?),
        None => column(batch.operand(0)),
    };
    let kernel = Kernel::new(format!("field_{name}"), ty, Arc::new(body));
    Ok(constant::fold(kernel.made_by(Maker::Field(index)).call(vec![value])))
}

fn map_side(call: Call, side: &str) -> Result<Typed> {
    let mut call = call.arity(1..=1)?;
    let entries = match call.ty(0) {
        Type::Map(key, value) => Type::array(Type::map_entry(key, value)),
        Type::Void => return constant::null(Type::array(Type::String)),
        _ => return Err(call.mismatch()),
    };
    let values = field(Typed::new(call.args.remove(0).expr, entries), side)?;
    // `GenericUDFMapKeys` gives an empty array for a NULL map.
    let none = Typed::empty_array(values.ty.clone())?;
    call.apply("coalesce", [values, none])
}

/// Finds, for a row, the first of `candidates` in its list that equals argument 1.
fn finder(batch: &Batch, candidates: &ArrayRef) -> Result<impl Fn(Row) -> Option<usize>> {
    let compare = nan::comparator(candidates, batch.operand(1), SortOptions::default())?;
    Ok(move |row: Row| row.list(0).find(|entry| compare(*entry, row.index(1)).is_eq()))
}

fn index(call: Call) -> Result<Typed> {
    let call = call.arity(2..=2)?;
    match call.ty(0).clone() {
        Type::Void => constant::null(Type::Void),
        Type::Array(element) => call.convert(1, &Type::Int)?.kernel(*element, |batch| {
            let place = |row: Option<Row>| {
                Some(row?.list(0).nth(usize::try_from(row?.int(1)).ok()?)? as u32)
            };
            Ok(take(batch.entries(0), &batch.iter().map(place).collect::<UInt32Array>(), None)?)
        }),
        Type::Map(key, value) => {
            // A wider key must not be cut down to one that is in the map.
            let key = common_type(&key, call.ty(1))
                .filter(|_| key.is_numeric() && call.ty(1).is_numeric())
                .unwrap_or(*key);
            let call = call.takes(&[Type::map(key.clone(), (*value).clone()), key])?;
            call.kernel(*value, |batch| {
                let entries = batch.entries(0).as_struct();
                let find = finder(batch, entries.column(0))?;
                let places: UInt32Array =
                    batch.iter().map(|row| Some(find(row?)? as u32)).collect();
                Ok(take(entries.column(1), &places, None)?)
            })
        }
        _ => Err(call.mismatch()),
    }
}

fn array_contains(call: Call) -> Result<Typed> {
    let element = match call.ty(0) {
        Type::Array(element) => comparison_type(element, call.ty(1)),
        Type::Void => Some(call.ty(1).clone()),
        _ => None,
    };
    let element = element.ok_or_else(|| call.mismatch())?;
    call.takes(&[Type::array(element.clone()), element])?.seeing_nulls().kernel(
        Type::Boolean,
        |batch| {
            let find = finder(batch, batch.entries(0))?;
            Ok(batch.test(|row| !row.is_null(0) && !row.is_null(1) && find(row).is_some()))
        },
    )
}

fn sort_array_by(call: Call) -> Result<Typed> {
    let call = call.arity(2..)?;
    let mut names: Vec<_> =
        (1..call.args.len()).map(|index| call.constant_text(index)).try_collect()?;
    let is_direction =
        |name: &str| ["asc", "desc"].iter().any(|word| name.eq_ignore_ascii_case(word));
    let has_fields = names.len() > 1;
    let direction = names.pop_if(|name| has_fields && is_direction(name));
    let descending = direction.is_some_and(|word| word.eq_ignore_ascii_case("desc"));
    let fields = names.iter().map(|name| position(call.ty(0), name)).try_collect()?;
    sort(call, fields, descending)
}

/// Sorts each array by `fields` of its structs, or by the elements themselves if none is named.
fn sort(call: Call, fields: Vec<usize>, descending: bool) -> Result<Typed> {
    let ty = call.ty(0).clone();
    call.require(|_| matches!(ty, Type::Array(_)))?.kernel(ty, move |batch| {
        let elements = batch.entries(0);
        let keys = match fields.as_slice() {
            [] => vec![elements],
            fields => fields.iter().map(|field| elements.as_struct().column(*field)).collect(),
        };
        let options = SortOptions { descending, nulls_first: !descending };
        let comparators: Vec<DynComparator> =
            keys.iter().map(|key| nan::comparator(key, key, options)).try_collect()?;
        let (mut order, mut lengths) = (Vec::<u32>::new(), Vec::new());
        for range in batch.iter().map(|row| row.map_or(0..0, |row| row.list(0))) {
            let first = order.len();
            lengths.push(range.len());
            order.extend(range.map(|element| element as u32));
            order[first..].sort_by(|a, b| {
                let mut orders =
                    comparators.iter().map(|compare| compare(*a as usize, *b as usize));
                orders.find(|order| order.is_ne()).unwrap_or(std::cmp::Ordering::Equal)
            });
        }
        list(
            batch.ty,
            lengths,
            take(elements, &UInt32Array::from(order), None)?,
            batch.nulls.clone(),
        )
    })
}
