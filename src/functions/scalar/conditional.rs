//! Functions that choose one of their arguments.

use arrow::array::{Array, ArrayRef, AsArray, DynComparator, new_null_array};
use arrow::compute::{SortOptions, interleave, nullif};
use datafusion::logical_expr::{Case, Expr};
use itertools::Itertools;

use crate::bail;
use crate::error::Result;
use crate::functions::call::Call;
use crate::functions::kernel::{Batch, Row};
use crate::functions::registry::family;
use crate::functions::{cast, constant};
use crate::types::{Type, Typed, comparison_type, nan};

family!("Conditionals", Scalar {
    "if", "if(test, a, b)", "a if test is true, else b." => |call| searched_case(call.arity(3..=3)?);
    "when", "CASE WHEN test THEN a ... [ELSE b] END", "The value after the first test that is true." => searched_case;
    "case", "CASE x WHEN v THEN a ... [ELSE b] END", "The value after the first v that equals x." => simple_case;
    "coalesce" | "nvl" | "ifnull", "coalesce(a, ...)", "The first argument that is not NULL." => coalesce;
    "nullif", "nullif(a, b)", "NULL if a equals b, else a." => |call| {
        let call = call.arity(2..=2)?;
        let equal = call.apply("=", [call.arg(0), call.arg(1)])?;
        call.apply("if", [equal, constant::null(Type::Void)?, call.arg(0)])
    };
    "greatest", "greatest(a, b, ...)", "The largest argument; NULL if any is NULL." => |call| extreme(call, true);
    "least", "least(a, b, ...)", "The smallest argument; NULL if any is NULL." => |call| extreme(call, false);
    "elt", "elt(n, text, ...)", "The n-th text." => |call| {
        let call = call.arity(2..)?.convert(0, &Type::Int)?.convert_from(1, &Type::String)?;
        call.seeing_nulls().slice(|row| {
            let arg = row.args_from(1).find(|arg| *arg == row.int(0) as usize)?;
            (!row.is_null(0) && !row.is_null(arg)).then(|| row.text(arg))
        })
    };
    "field", "field(x, a, ...)", "The position of the first later argument that has x's type and value, or 0." => field;
    "assert_true", "assert_true(test)", "NULL if test is true, else an error." => |call| {
        call.takes(&[Type::Boolean])?.volatile().kernel(Type::Void, |batch| {
            let tests = batch.operand(0);
            if tests.as_boolean().true_count() < tests.len() {
                bail!(RaiseException, "assert_true failed");
            }
            Ok(new_null_array(&batch.ty.storage(), batch.rows))
        })
    };
});

/// The arguments are tests and values in turn, then perhaps the value for no match.
fn searched_case(call: Call) -> Result<Typed> {
    let call = call.arity(2..)?;
    let count = call.args.len();
    let (call, ty) =
        call.unify((0..count).filter(move |index| index % 2 == 1 || *index == count - 1))?;
    if ty == Type::Void {
        return constant::null(ty);
    }
    let mut args = call.args.into_iter().tuples();
    let branches = args.by_ref().map(|(test, value)| {
        Ok((Box::new(cast(test, &Type::Boolean, call.context)?.expr), Box::new(value.expr)))
    });
    let branches = branches.collect::<Result<_>>()?;
    let otherwise = args.into_buffer().next().map(|value| Box::new(value.expr));
    Ok(Typed::new(Expr::Case(Case::new(None, branches, otherwise)), ty))
}

fn simple_case(call: Call) -> Result<Typed> {
    let mut call = call.arity(3..)?;
    let subject = call.args.remove(0);
    let tests = (0..call.args.len() - 1).step_by(2);
    if subject.expr.is_volatile() {
        // Repeating the subject in each test would draw a new value each time.
        let meet = |ty: Type, index| comparison_type(&ty, call.ty(index));
        let ty = tests.clone().try_fold(subject.ty.clone(), meet).ok_or_else(|| call.mismatch())?;
        let subject = cast(subject, &ty, call.context)?;
        let values = tests.clone().map(|index| cast(call.arg(index), &ty, call.context));
        let values: Vec<_> = values.try_collect()?;
        let mut result = searched_case(call)?;
        if let Expr::Case(case) = &mut result.expr {
            case.expr = Some(Box::new(subject.expr));
            case.when_then_expr
                .iter_mut()
                .zip(values)
                .for_each(|(branch, value)| *branch.0 = value.expr);
        }
        return Ok(result);
    }
    for index in tests {
        call.args[index] = call.apply("=", [subject.clone(), call.arg(index)])?;
    }
    searched_case(call)
}

/// For each row, the argument that `choose` names.
fn pick(batch: &Batch, choose: impl Fn(Row) -> usize) -> Result<ArrayRef> {
    let place = |row| (choose(row), row.index(choose(row)));
    let places: Vec<_> = batch.iter().map(|row| row.map_or((0, 0), place)).collect();
    let picked =
        interleave(&batch.operands().map(AsRef::as_ref).collect::<Vec<&dyn Array>>(), &places)?;
    Ok(match &batch.nulls {
        Some(nulls) => nullif(&picked, &(!nulls.inner()).into())?,
        None => picked,
    })
}

fn coalesce(call: Call) -> Result<Typed> {
    let call = call.arity(1..)?;
    let last = call.args.len() - 1;
    let (mut call, ty) = call.unify(0..=last)?;
    if last == 0 || ty == Type::Void {
        return Ok(call.args.remove(0));
    }
    let is_plain = |arg: &Typed| matches!(arg.expr, Expr::Column(_) | Expr::Literal(..));
    if call.args[1..].iter().all(is_plain) || call.args.iter().any(|arg| arg.expr.is_volatile()) {
        let first_value = move |row: Row| (0..last).find(|arg| !row.is_null(*arg)).unwrap_or(last);
        return call.seeing_nulls().kernel(ty, move |batch| pick(batch, first_value));
    }
    // CASE computes a later argument only for the rows that need it.
    let otherwise = call.args.pop().map(|arg| Box::new(arg.expr));
    let branch = |arg: Typed| (Box::new(arg.expr.clone().is_not_null()), Box::new(arg.expr));
    Ok(Typed::new(
        Expr::Case(Case::new(None, call.args.into_iter().map(branch).collect(), otherwise)),
        ty,
    ))
}

fn extreme(call: Call, greatest: bool) -> Result<Typed> {
    let mut call = call.arity(2..)?;
    let meet = |ty: Type, arg: &Typed| comparison_type(&ty, &arg.ty);
    // `GenericUDFBaseNwayCompare` settles for text when nothing else fits.
    let ty = call.args.iter().try_fold(Type::Void, meet).unwrap_or(Type::String);
    let convert = |arg| cast(arg, &ty, call.context);
    call.args = std::mem::take(&mut call.args).into_iter().map(convert).try_collect()?;
    call.kernel(ty, move |batch| {
        let options = SortOptions { descending: greatest, nulls_first: true };
        let comparators: Vec<Vec<DynComparator>> = batch
            .operands()
            .map(|a| batch.operands().map(|b| nan::comparator(a, b, options)).try_collect())
            .try_collect()?;
        pick(batch, |row| {
            let order = |a: &usize, b: &usize| comparators[*a][*b](row.index(*a), row.index(*b));
            row.args_from(0).min_by(order).unwrap_or(0)
        })
    })
}

fn field(call: Call) -> Result<Typed> {
    let call = call.arity(2..)?;
    let mut branches = Vec::new();
    for index in (1..call.args.len()).filter(|index| call.ty(*index) == call.ty(0)) {
        branches.extend([
            call.apply("=", [call.arg(0), call.arg(index)])?,
            constant::int(index as i32),
        ]);
    }
    if branches.is_empty() {
        return Ok(constant::int(0));
    }
    branches.push(constant::int(0));
    searched_case(call.step(branches))
}
