//! UNION ALL. Its rows count as one branch after another, each in the order that it has by itself.
//!
//! Nothing is sorted here. The keys that order each branch become columns of the union, and cost
//! nothing unless a consumer asks for them.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{self as logical, Expr, lit};
use itertools::Itertools;

use super::order::Arrangement;
use super::{Lowered, Lowering};
use crate::error::Result;
use crate::plan::nodes::column;
use crate::plan::shape::Types;
use crate::plan::tree::{Key, Name, Node, Op};

/// A column of the union that holds a key of some branches, and NULL for the others.
struct SharedKey {
    key: Key,
    data_type: DataType,
    /// Each branch's own name for it.
    sources: Vec<Option<Name>>,
}

impl SharedKey {
    fn value_in(&self, branch: usize) -> Result<Expr> {
        Ok(match &self.sources[branch] {
            Some(name) => column(name),
            None => lit(ScalarValue::try_new_null(&self.data_type)?),
        })
    }
}

impl Lowering<'_> {
    pub(super) fn union(&mut self, union: &logical::Union) -> Result<Lowered> {
        let mut branches: Vec<_> = union.inputs.iter().map(|it| self.lower(it)).try_collect()?;
        let (mut sorts, mut positions, mut types) = (Vec::new(), Vec::new(), Vec::new());
        for branch in &mut branches {
            let reducer = self.reducer_column(branch).map(Key::ascending);
            sorts.push(reducer.into_iter().chain(branch.sort_keys().to_vec()).collect());
            positions.push(branch.position_keys().collect());
            types.push(branch.node.types()?);
        }
        let (sort, position) = (self.share(sorts, &types)?, self.share(positions, &types)?);

        let mut sources = Vec::new();
        for (number, branch) in branches.iter_mut().enumerate() {
            let mut values = vec![lit(number as u64)];
            for shared in sort.iter().chain(&position) {
                values.push(shared.value_in(number)?);
            }
            sources.push([branch.columns.clone(), self.compute(&mut branch.node, values)].concat());
        }
        let (columns, branch) = (self.names_like(&union.schema), self.name("branch"));
        let added = sort.iter().chain(&position).map(|shared| &shared.key.name);
        let all = columns.iter().chain([&branch]).chain(added).cloned().collect();

        let after_branch = |shared: Vec<SharedKey>| {
            std::iter::once(Key::ascending(branch.clone()))
                .chain(shared.into_iter().map(|it| it.key))
        };
        let arranged = branches.iter().filter_map(|it| it.arrangement.as_ref()).collect_vec();
        let arrangement = Arrangement::of_union(&arranged, after_branch(sort).collect());
        let position = after_branch(position).map(|key| key.name).collect();
        let inputs = branches.into_iter().map(|branch| branch.node).collect();
        let node = Node { op: Op::Union { columns: all, branches: sources }, inputs };
        Ok(Lowered { node, columns, position, arrangement })
    }

    /// Keys that order the rows of each branch as its own in `keys` do. Branches share one where
    /// its type and direction fit.
    fn share(&mut self, keys: Vec<Vec<Key>>, types: &[Types]) -> Result<Vec<SharedKey>> {
        let mut shared: Vec<SharedKey> = Vec::new();
        for (branch, keys) in keys.into_iter().enumerate() {
            let mut next = 0;
            for Key { name, options } in keys {
                let data_type = types[branch].of(&name)?;
                let fits = |it: &SharedKey| it.key.options == options && it.data_type == data_type;
                next += shared[next..].iter().take_while(|it| !fits(it)).count();
                if next == shared.len() {
                    let key = Key { name: self.name(&name), options };
                    shared.push(SharedKey { key, data_type, sources: vec![None; types.len()] });
                }
                shared[next].sources[branch] = Some(name);
                next += 1;
            }
        }
        Ok(shared)
    }
}
