//! Orders inner joins greedily: the pair of inputs with the smallest result is joined first.

use datafusion::common::{JoinType, NullEquality};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use itertools::Itertools;

use crate::plan::estimate::matching_rows;
use crate::plan::tree::{Join, Names, Node, Op, referenced};

/// The search is cubic in the number of tables. Past this many, the written order stays.
const MAX_TABLES: usize = 24;

/// The inputs of a tree of inner joins, and all of its conditions.
#[derive(Default)]
struct Graph {
    relations: Vec<Relation>,
    equalities: Vec<(Expr, Expr)>,
    others: Vec<Expr>,
}

struct Relation {
    node: Node,
    names: Names,
    rows: f64,
}

#[recursive::recursive]
pub fn reorder(node: &mut Node) {
    if !(3..=MAX_TABLES).contains(&tables(node)) {
        return node.inputs.iter_mut().for_each(reorder);
    }
    let mut graph = Graph::default();
    graph.add(std::mem::replace(node, Node::leaf(Op::Sequential)));
    while let Some(pair) = graph.smallest_pair() {
        graph.join(pair);
    }
    if let Some(all) = graph.relations.pop() {
        *node = all.node;
    }
}

fn is_free(join: &Join) -> bool {
    join.kind == JoinType::Inner
        && join.nulls == NullEquality::NullEqualsNothing
        && !join.filter.as_ref().is_some_and(Expr::is_volatile)
}

fn tables(node: &Node) -> usize {
    match &node.op {
        Op::Join(join) if is_free(join) => node.inputs.iter().map(tables).sum(),
        _ => 1,
    }
}

impl Relation {
    fn new(node: Node) -> Self {
        Self { names: node.names(), rows: node.rows(), node }
    }

    fn has(&self, expr: &Expr) -> bool {
        referenced([expr]).all(|name| self.names.contains(&name))
    }
}

impl Graph {
    fn add(&mut self, mut node: Node) {
        match node.op {
            Op::Join(join) if is_free(&join) => {
                self.equalities.extend(join.on);
                self.others.extend(join.filter.into_iter().flat_map(split_conjunction_owned));
                node.inputs.into_iter().for_each(|input| self.add(input));
            }
            _ => {
                reorder(&mut node);
                self.relations.push(Relation::new(node));
            }
        }
    }

    /// The equality as a key of `left` and a key of `right`, if it is that.
    fn keys(
        (one, other): &(Expr, Expr),
        left: &Relation,
        right: &Relation,
    ) -> Option<(Expr, Expr)> {
        let turns = [(one, other), (other, one)];
        turns
            .into_iter()
            .find(|(one, other)| left.has(one) && right.has(other))
            .map(|(one, other)| (one.clone(), other.clone()))
    }

    /// A pair with no key in common comes last, whatever its size.
    fn smallest_pair(&self) -> Option<(usize, usize)> {
        let cost = |&(left, right): &(usize, usize)| {
            let (left, right) = (&self.relations[left], &self.relations[right]);
            let on = self
                .equalities
                .iter()
                .filter_map(|equality| Self::keys(equality, left, right))
                .collect_vec();
            (
                on.is_empty(),
                matching_rows((&left.node, left.rows), (&right.node, right.rows), &on) as u64,
            )
        };
        (0..self.relations.len())
            .flat_map(|right| (0..right).map(move |left| (left, right)))
            .min_by_key(cost)
    }

    fn join(&mut self, (left, right): (usize, usize)) {
        let (right, left) = (self.relations.remove(right), self.relations.remove(left));
        let mut on = Vec::new();
        self.equalities.retain(|equality| {
            Self::keys(equality, &left, &right).map(|keys| on.push(keys)).is_none()
        });
        let is_settled = |expr: &Expr| {
            referenced([expr]).all(|name| left.names.contains(&name) || right.names.contains(&name))
        };
        let mixed = self
            .equalities
            .extract_if(.., |(one, other)| is_settled(one) && is_settled(other))
            .map(|(one, other)| one.eq(other));
        let filter =
            conjunction(mixed.chain(self.others.extract_if(.., |other| is_settled(other))));
        let op = Op::Join(Join::new(JoinType::Inner, on, filter));
        self.relations.push(Relation::new(Node { op, inputs: vec![left.node, right.node] }));
    }
}
