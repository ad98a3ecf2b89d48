//! Joins tables that are bucketed alike bucket by bucket.

use itertools::Itertools;

use super::is_hinted;
use crate::exec::JoinMethod;
use crate::formats::Bucketing;
use crate::plan::tree::{Join, Node, Op};

/// Sets the join and its scans to go by bucket, if they can. Returns whether it did.
pub fn join_by_bucket(join: &mut Join, inputs: &mut [Node]) -> bool {
    let (Some(held), Some(streamed)) = (inputs[0].plain_scan(), inputs[1].plain_scan()) else {
        return false;
    };
    let (Some(mine), Some(theirs)) = (&held.listing.bucketing, &streamed.listing.bucketing) else {
        return false;
    };
    // Each key that is a column of one type in both tables.
    let pairs = join.on.iter().map(|(left, right)| {
        let pair = (
            held.data_column(&left.try_as_col()?.name)?,
            streamed.data_column(&right.try_as_col()?.name)?,
        );
        (held.listing.columns[pair.0].ty == streamed.listing.columns[pair.1].ty).then_some(pair)
    });
    let pairs = pairs.collect_vec();
    let is_alike = (mine.count, mine.version, mine.columns.len())
        == (theirs.count, theirs.version, theirs.columns.len())
        && mine
            .columns
            .iter()
            .zip(&theirs.columns)
            .all(|(&left, &right)| pairs.contains(&Some((left, right))));
    if !is_alike {
        return false;
    }

    // A merge needs the keys in the order in which both tables ascend, in one file a bucket.
    let ascending = |bucketing: &Bucketing| {
        bucketing
            .sorted_by
            .iter()
            .map_while(|&(column, ascends)| ascends.then_some(column))
            .collect_vec()
    };
    let sorted = ascending(mine).into_iter().zip(ascending(theirs)).take(pairs.len());
    let order = sorted
        .map_while(|pair| pairs.iter().position(|other| *other == Some(pair)))
        .unique()
        .collect_vec();
    let can_merge = order.len() == pairs.len()
        && [held, streamed].iter().all(|scan| scan.listing.has_one_file_a_bucket());
    join.method = JoinMethod::ByBucket;
    if can_merge && !inputs.iter().any(is_hinted) {
        join.on = order.into_iter().map(|key| join.on[key].clone()).collect();
        join.method = JoinMethod::MergeByBucket;
    }
    inputs.iter_mut().for_each(read_by_bucket);
    true
}

fn read_by_bucket(node: &mut Node) {
    match &mut node.op {
        Op::Scan(scan) => scan.by_bucket = true,
        _ => read_by_bucket(&mut node.inputs[0]),
    }
}
