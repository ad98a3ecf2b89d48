//! Guesses at sizes. They choose among plans, and never change a result.

use datafusion::common::JoinType;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use super::tree::{Node, Op, TableScan, referenced};
use crate::types::Type;

/// What is known of the table that a column comes from.
#[derive(Clone, Copy)]
struct Origin {
    rows: f64,
    distinct: f64,
}

impl Node {
    /// The bytes of all files that are read below, from which Hive picks a number of reducers.
    pub fn input_bytes(&self) -> u64 {
        match &self.op {
            Op::Scan(scan) => scan.listing.bytes,
            Op::Replay(replay) => replay.bytes,
            _ => self.inputs.iter().map(Self::input_bytes).sum(),
        }
    }

    #[recursive::recursive]
    pub fn rows(&self) -> f64 {
        let inputs: Vec<_> = self.inputs.iter().map(Self::rows).collect();
        let all: f64 = inputs.iter().sum();
        match &self.op {
            Op::Scan(scan) => match &scan.statistics {
                Some(statistics) => statistics.rows * statistics.passing,
                None => {
                    scan.stored_rows() * scan.conditions.iter().map(selectivity).product::<f64>()
                }
            },
            Op::Rows(batch) => batch.num_rows() as f64,
            Op::Replay(replay) => replay.rows,
            Op::Filter(condition) => all * selectivity(condition),
            Op::Aggregate(aggregate) => {
                let distinct = |(_, key): &(_, Expr)| {
                    self.inputs[0].origin(key).map_or(all / 4.0, |origin| origin.distinct)
                };
                aggregate.groups.iter().map(distinct).product::<f64>().min(all).max(1.0)
            }
            Op::FirstRows(_) => all / 4.0,
            Op::Limit { fetch: Some(fetch), .. } => all.min(*fetch as f64),
            Op::Unnest { .. } => all * 4.0,
            Op::Join(join) => {
                let (left, right) = (inputs[0], inputs[1]);
                let matches =
                    matching_rows((&self.inputs[0], left), (&self.inputs[1], right), &join.on)
                        * join.filter.as_ref().map_or(1.0, selectivity);
                match join.kind {
                    JoinType::Inner => matches,
                    JoinType::Left => matches.max(left),
                    JoinType::Right => matches.max(right),
                    JoinType::Full => matches.max(all),
                    JoinType::LeftSemi => matches.min(left),
                    JoinType::RightSemi => matches.min(right),
                    JoinType::LeftAnti | JoinType::LeftMark => left,
                    JoinType::RightAnti | JoinType::RightMark => right,
                }
            }
            _ => all,
        }
    }

    /// The rows, if a sample of the table has given them and no filter makes them a guess.
    pub fn measured_rows(&self) -> Option<f64> {
        let scan = self.plain_scan().filter(|_| !self.any(&|op| matches!(op, Op::Filter(_))))?;
        let is_whole = scan.conditions.is_empty()
            && scan.key_sets.is_empty()
            && scan.listing.rows_per_split.is_none();
        scan.statistics.as_ref().filter(|_| is_whole).map(|statistics| statistics.rows)
    }

    /// Where the first column that `key` reads comes from.
    #[recursive::recursive]
    fn origin(&self, key: &Expr) -> Option<Origin> {
        let name = referenced([key]).min()?;
        let definitions = match &self.op {
            Op::Scan(scan) => {
                let (rows, statistics) =
                    (scan.output(&name).map(|_| scan.stored_rows())?, scan.statistics.as_ref());
                let distinct =
                    statistics.and_then(|statistics| statistics.distinct.get(&name).copied());
                return Some(Origin { rows, distinct: distinct.unwrap_or(rows) });
            }
            Op::Compute(definitions) => definitions.as_slice(),
            Op::Aggregate(aggregate) => &aggregate.groups,
            _ => &[],
        };
        let key = definitions
            .iter()
            .find(|(other, _)| *other == name)
            .map_or(key, |(_, definition)| definition);
        self.inputs.iter().find_map(|input| input.origin(key))
    }
}

/// The size of an inner join of two nodes, each given with its rows.
pub fn matching_rows(left: (&Node, f64), right: (&Node, f64), on: &[(Expr, Expr)]) -> f64 {
    let origin = |(node, rows): (&Node, f64), key| {
        node.origin(key).unwrap_or(Origin { rows, distinct: rows })
    };
    let (mut keys, mut most) = (1.0, 1.0_f64);
    for (left, right) in on.iter().map(|(one, other)| (origin(left, one), origin(right, other))) {
        // Most joins follow a foreign key, which has no more values than the smaller table has rows.
        let smaller_table = left.rows.min(right.rows);
        keys *= left.distinct.max(right.distinct).min(smaller_table).max(1.0);
        most = most.max(smaller_table);
    }
    left.1 * right.1 / f64::min(keys, most)
}

impl TableScan {
    fn stored_rows(&self) -> f64 {
        if let Some(statistics) = &self.statistics {
            return statistics.rows;
        }
        let width = |ty: &Type| if ty.is_numeric() { 6.0 } else { 16.0 };
        self.listing.bytes as f64
            / self.listing.columns.iter().map(|column| width(&column.ty)).sum::<f64>().max(1.0)
    }
}

fn selectivity(condition: &Expr) -> f64 {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::And => selectivity(left) * selectivity(right),
            Operator::Or => (selectivity(left) + selectivity(right)).min(1.0),
            Operator::Eq => 0.1,
            Operator::NotEq => 0.9,
            _ => 0.4,
        },
        Expr::IsNotNull(_) | Expr::Not(_) => 0.9,
        _ => 0.25,
    }
}
