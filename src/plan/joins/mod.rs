//! Decides how tables are joined: in what order, which side is held, whether bucket by bucket, and
//! which scans can skip rows by the held side's keys.

mod buckets;
mod key_sets;
mod order;
mod sample;

use datafusion::common::JoinType;

use super::engine::Environment;
use super::tree::{Node, Op};
use crate::error::Result;

/// Afterwards the first input of every join is the side to hold.
pub fn plan_joins(root: &mut Node, environment: &Environment) -> Result<()> {
    if !root.any(&|op| matches!(op, Op::Join(_))) {
        return Ok(());
    }
    // Any order is quick enough for tables that one thread reads.
    if environment.rules_are_on()
        && root.any(&|op| matches!(op, Op::Scan(scan) if scan.listing.threads > 1))
    {
        sample::sample_joined_tables(root, environment)?;
        order::reorder(root);
    }
    choose_sides(root, environment.rules_are_on());
    Ok(())
}

#[recursive::recursive]
fn choose_sides(node: &mut Node, take_shortcuts: bool) {
    node.inputs.iter_mut().for_each(|input| choose_sides(input, take_shortcuts));
    let Node { op: Op::Join(join), inputs } = node else { return };
    let size = |node: &Node| if is_hinted(node) { -1.0 } else { node.rows() };
    if size(&inputs[1]) <= size(&inputs[0]) {
        inputs.swap(0, 1);
        join.kind = join.kind.swap();
        join.on.iter_mut().for_each(|(left, right)| std::mem::swap(left, right));
    }
    if take_shortcuts && !buckets::join_by_bucket(join, inputs) {
        key_sets::offer_keys(join, &mut inputs[1]);
    }
}

/// Whether a MAPJOIN hint names this side.
pub fn is_hinted(node: &Node) -> bool {
    match node.op {
        Op::Broadcast => true,
        Op::Compute(_) | Op::Filter(_) => is_hinted(&node.inputs[0]),
        _ => false,
    }
}

/// Whether a row of the right side that has no match affects nothing.
fn drops_unmatched_right(kind: JoinType) -> bool {
    !matches!(kind, JoinType::Right | JoinType::Full | JoinType::RightAnti | JoinType::RightMark)
}
