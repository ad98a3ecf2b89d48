//! Decides which scans are divided among the workers, and how the sides of each join meet.
//!
//! These choices rest on sizes and estimates. Workers are told them, so that they build the very
//! stages that the coordinator does.

use datafusion::common::JoinType;

use super::estimate::matching_rows;
use super::lower::Statement;
use super::tree::{Join, Meeting, Node, Op};

/// What it costs to send a row, and to put it in a hash table.
const SEND: f64 = 1.0;
const BUILD: f64 = 2.0;

pub struct Spreader {
    pub workers: usize,
    /// Whether even a table that one thread would read is divided.
    pub divides_all: bool,
}

impl Spreader {
    pub fn spread(&self, statement: &mut Statement) {
        let mut shared = Vec::new();
        for root in statement.shared.iter_mut().chain([&mut statement.root]) {
            self.visit(root, &shared, self.workers > 1);
            shared.push(root.is_divided(&|leaf| match leaf {
                Op::Scan(scan) => scan.is_spread,
                Op::Replay(replay) => replay.is_spread,
                _ => false,
            }));
        }
    }

    /// `shared` tells which of the shared plans are spread.
    #[recursive::recursive]
    fn visit(&self, node: &mut Node, shared: &[bool], mut may_spread: bool) {
        match &mut node.op {
            Op::Scan(scan) => {
                let is_large = self.divides_all || scan.listing.threads > 1;
                scan.is_spread = may_spread && (is_large || scan.by_bucket);
            }
            Op::Replay(replay) => replay.is_spread = shared[replay.shared],
            Op::Sequential => may_spread = false,
            Op::Join(join) => join.meeting = self.meeting(join, &node.inputs[0], &node.inputs[1]),
            _ => {}
        }
        node.inputs.iter_mut().for_each(|input| self.visit(input, shared, may_spread));
    }

    /// The cheapest way that gives the right rows.
    fn meeting(&self, join: &Join, held: &Node, streamed: &Node) -> Meeting {
        // A worker that sees only some streamed rows cannot tell that a held row has no match.
        let may_copy = matches!(
            join.kind,
            JoinType::Inner
                | JoinType::Right
                | JoinType::RightSemi
                | JoinType::RightAnti
                | JoinType::RightMark
        );
        if join.on.is_empty() {
            return if may_copy { Meeting::Broadcast } else { Meeting::OnOneWorker };
        }
        if may_copy && super::joins::is_hinted(held) {
            return Meeting::Broadcast;
        }
        let (held_rows, streamed_rows) = (held.rows(), streamed.rows());
        let matching = matching_rows((held, held_rows), (streamed, streamed_rows), &join.on);
        let copies = held_rows * self.workers as f64;
        let ways = [
            (may_copy, Meeting::Broadcast, copies * (SEND + BUILD)),
            (true, Meeting::Shuffle, (held_rows + streamed_rows) * SEND + held_rows * BUILD),
            (
                !join.key_sets.is_empty(),
                Meeting::FilteredShuffle,
                (copies + matching.min(streamed_rows)) * SEND + held_rows * BUILD,
            ),
        ];
        let possible = ways.into_iter().filter(|(is_possible, ..)| *is_possible);
        possible.min_by(|a, b| a.2.total_cmp(&b.2)).map_or(Meeting::Shuffle, |(_, way, _)| way)
    }
}
