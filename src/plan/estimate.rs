//! Guesses at sizes. They choose among plans, and never change a result.

use datafusion::common::JoinType;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use super::listing::Listing;
use super::tree::{Node, Op};
use crate::types::Type;

impl Node {
    /// The bytes of all files that are read below, from which Hive picks a number of reducers.
    pub fn input_bytes(&self) -> u64 {
        match &self.op {
            Op::Scan(scan) => scan.listing.bytes,
            Op::Replay(replay) => replay.bytes,
            _ => self.inputs.iter().map(Self::input_bytes).sum(),
        }
    }

    pub fn rows(&self) -> f64 {
        let inputs: Vec<_> = self.inputs.iter().map(Self::rows).collect();
        let all: f64 = inputs.iter().sum();
        match &self.op {
            Op::Scan(scan) => scan.listing.rows(),
            Op::Rows(batch) => batch.num_rows() as f64,
            Op::Replay(replay) => replay.rows,
            Op::Filter(condition) => all * selectivity(condition),
            Op::Aggregate(aggregate) if aggregate.groups.is_empty() => 1.0,
            Op::Aggregate(_) | Op::FirstRows(_) => all / 4.0,
            Op::Limit { fetch: Some(fetch), .. } => all.min(*fetch as f64),
            Op::Unnest { .. } => all * 4.0,
            Op::Join(join) => match join.kind {
                JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => inputs[0],
                JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => inputs[1],
                _ if join.on.is_empty() => inputs[0] * inputs[1],
                _ => inputs[0].max(inputs[1]),
            },
            _ => all,
        }
    }
}

impl Listing {
    pub fn rows(&self) -> f64 {
        let width = |ty: &Type| if ty.is_numeric() { 6.0 } else { 16.0 };
        self.bytes as f64
            / self.columns.iter().map(|column| width(&column.ty)).sum::<f64>().max(1.0)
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
