//! An index of locations, since a metastore cannot be searched by them.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::storage::Location;
use crate::warehouse::{Claim, Table, without_links};

/// A directory that a table reads, as the metastore spells it.
#[derive(Debug)]
pub struct Place {
    pub table: Arc<Table>,
    pub partition: Option<String>,
    pub location: Location,
}

/// By the path that each leads to, whatever its store.
#[derive(Debug)]
pub struct Places(BTreeMap<PathBuf, Vec<Place>>);

impl FromIterator<Place> for Places {
    fn from_iter<I: IntoIterator<Item = Place>>(places: I) -> Self {
        let mut by_path: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for place in places {
            by_path
                .entry(without_links(&place.location).path().to_owned())
                .or_default()
                .push(place);
        }
        Self(by_path)
    }
}

impl Places {
    pub fn claims(&self, directory: &Location) -> Vec<Claim> {
        let real = without_links(directory);
        let real = real.path();
        let holders = real.ancestors().filter_map(|path| self.0.get_key_value(path));
        let after = self.0.range::<Path, _>((Bound::Excluded(real), Bound::Unbounded));
        let inside = after.take_while(|(path, _)| path.starts_with(real));
        let mut claims = Vec::new();
        for (path, places) in holders.chain(inside) {
            for Place { table, partition, location } in
                places.iter().filter(|place| place.location.may_share_store(directory))
            {
                // Through a link, a directory above has no such spelling, and stands for all of this one.
                let linked = || Claim {
                    table: Arc::clone(table),
                    partition: partition.clone(),
                    location: directory.join(path.strip_prefix(real).unwrap_or(Path::new(""))),
                    is_alias: true,
                };
                claims.push(
                    Claim::on(directory, table, partition.as_ref(), location)
                        .unwrap_or_else(linked),
                );
            }
        }
        claims
    }
}
