//! Hands a join's held keys to the scans under its other side.
//!
//! That side starts only when the held side has been read, so every such scan finds the set filled.

use datafusion::common::{JoinType, NullEquality};
use datafusion::logical_expr::Expr;

use super::drops_unmatched_right;
use crate::exec::ScanOutput;
use crate::plan::tree::{Join, KeySetId, Node, Op};

pub fn offer_keys(join: &mut Join, streamed: &mut Node) {
    if !drops_unmatched_right(join.kind) || join.nulls == NullEquality::NullEqualsNull {
        return;
    }
    for (number, (_, key)) in join.on.iter().enumerate() {
        let set = KeySetId::unique();
        if key.try_as_col().is_some_and(|column| offer(streamed, &column.name, set)) {
            join.key_sets.push((number, set));
        }
    }
}

/// Lets scans under `node` drop rows whose `name` is not in `set`, wherever that can only remove
/// such rows from `node`. Returns whether any scan took it.
#[recursive::recursive]
fn offer(node: &mut Node, name: &str, set: KeySetId) -> bool {
    let Node { op, inputs } = node;
    let source = |expr: &Expr| expr.try_as_col().map(|column| column.name.clone());
    match op {
        Op::Scan(scan) => {
            let is_usable = scan.listing.rows_per_split.is_none()
                && matches!(
                    scan.output(name),
                    Some(ScanOutput::Data(_) | ScanOutput::PartitionKey(_))
                );
            scan.key_sets.extend(is_usable.then(|| (name.to_owned(), set)));
            is_usable
        }
        Op::Compute(_) | Op::Filter(_) | Op::Broadcast => offer(&mut inputs[0], name, set),
        Op::Aggregate(aggregate) if aggregate.sets.is_none() => {
            let key = aggregate
                .groups
                .iter()
                .find(|(group, _)| group == name)
                .and_then(|(_, key)| source(key));
            key.is_some_and(|key| offer(&mut inputs[0], &key, set))
        }
        Op::Union { columns, branches } => {
            let Some(at) = columns.iter().position(|column| column == name) else { return false };
            inputs
                .iter_mut()
                .zip(branches)
                .fold(false, |taken, (input, names)| offer(input, &names[at], set) | taken)
        }
        // A row that loses its partner gets NULL for `name`, which is in no set. Under a semi join,
        // only the side that is returned has the name at all.
        Op::Join(join) => {
            let mut taken = inputs.iter_mut().any(|input| offer(input, name, set));
            if join.kind == JoinType::Inner {
                for (held, streamed) in &join.on {
                    for (key, partner, side) in [(held, streamed, 1), (streamed, held, 0)] {
                        let partner =
                            source(partner).filter(|_| source(key).as_deref() == Some(name));
                        taken |=
                            partner.is_some_and(|partner| offer(&mut inputs[side], &partner, set));
                    }
                }
            }
            taken
        }
        _ => false,
    }
}
