//! The databases and tables that a user may see, each with its oid.

use std::sync::{Arc, OnceLock};

use foldhash::{HashMap, HashSet};
use itertools::{Either, Itertools};

use super::definition::{DEFINITIONS, Definition, is_system_schema};
use super::{INFORMATION_SCHEMA, Oid, PG_CATALOG, Viewer};
use crate::error::Result;
use crate::types::Column;
use crate::users::FIRST_USER;
use crate::warehouse::{ConstraintKind, Database, Table};

/// Clients take anything below this for a part of the system.
const FIRST_USER_OID: Oid = 16_384;
pub const PG_CATALOG_OID: Oid = 11;
const INFORMATION_SCHEMA_OID: Oid = 13_000;
const FIRST_USER_ROLE: Oid = 10;

pub struct Objects {
    pub namespaces: Vec<Namespace>,
    pub relations: Vec<Relation>,
    pub checks: Vec<Check>,
    /// The schemas in which a bare name is looked for, in order, after `pg_catalog`.
    pub search_path: Vec<String>,
    roles: HashMap<String, Oid>,
    places: HashMap<Oid, usize>,
    /// The places of the relations, in order of name.
    by_name: OnceLock<Vec<usize>>,
}

pub struct Namespace {
    pub oid: Oid,
    pub name: String,
    /// None for the system's own two.
    pub database: Option<Arc<Database>>,
}

pub struct Relation {
    pub oid: Oid,
    pub namespace: Oid,
    /// Whether its bare name means it.
    pub is_visible: bool,
    source: Either<Arc<Table>, &'static Definition>,
}

/// A CHECK constraint that writes must meet.
pub struct Check {
    pub oid: Oid,
    pub relation: Oid,
    pub namespace: Oid,
    pub name: String,
    pub condition: String,
}

/// A column of a relation.
pub struct Attribute<'a> {
    pub relation: &'a Relation,
    pub number: i64,
    pub column: &'a Column,
}

/// Gives out oids that follow from an object's identity, so that every process agrees on them
/// and none is stored. Of two objects that want the same oid, the later takes the next free one.
#[derive(Default)]
pub struct Numbering(HashSet<Oid>);

impl Numbering {
    pub fn next(&mut self, identity: impl AsRef<[u8]>) -> Oid {
        // Some clients read an oid into a signed 32-bit number.
        const COUNT: Oid = i32::MAX as Oid - FIRST_USER_OID;
        let mut offset = Oid::from(crc32fast::hash(identity.as_ref())) % COUNT;
        while !self.0.insert(offset) {
            offset = (offset + 1) % COUNT;
        }
        FIRST_USER_OID + offset
    }
}

impl Objects {
    pub fn read(viewer: &Viewer) -> Result<Self> {
        let (databases, mut tables) = (viewer.snapshot.databases()?, viewer.snapshot.tables()?);
        let mut numbering = Numbering::default();

        let system = [(PG_CATALOG_OID, PG_CATALOG), (INFORMATION_SCHEMA_OID, INFORMATION_SCHEMA)];
        let mut namespaces = Vec::from(system.map(|(oid, name)| Namespace {
            oid,
            name: name.to_owned(),
            database: None,
        }));
        for database in databases.into_iter().filter(|each| !is_system_schema(&each.name)) {
            let (oid, name) = (numbering.next(&database.name), database.name.clone());
            if viewer.user.can_read(&name) {
                namespaces.push(Namespace { oid, name, database: Some(database) });
            }
        }
        let schemas: HashMap<_, _> = namespaces.iter().map(|it| (&*it.name, it.oid)).collect();

        let mut relations = Vec::with_capacity(DEFINITIONS.len() + tables.len());
        relations.extend(DEFINITIONS.iter().map(|table| Relation {
            oid: table.oid,
            namespace: schemas[table.schema],
            is_visible: table.schema == PG_CATALOG,
            source: Either::Right(table),
        }));
        let mut checks = Vec::new();
        tables.sort_unstable_by_key(|table| (table.created, table.id));
        for table in tables {
            let oid = numbering.next(table.id.to_le_bytes());
            let namespace = schemas.get(&*table.database);
            let Some(&namespace) = namespace.filter(|_| viewer.user.can_read(&table.database))
            else {
                continue;
            };
            for constraint in table.constraints.iter().filter(|constraint| constraint.enforced) {
                if let ConstraintKind::Check(condition) = &constraint.kind {
                    checks.push(Check {
                        oid: numbering.next(format!("{}.{}", table.id, constraint.name)),
                        relation: oid,
                        namespace,
                        name: constraint.name.clone(),
                        condition: condition.clone(),
                    });
                }
            }
            let source = Either::Left(table);
            relations.push(Relation { oid, namespace, is_visible: false, source });
        }

        let path = std::iter::once(&viewer.context.database).chain(&viewer.search_path);
        let path =
            path.filter(|name| schemas.contains_key(name.as_str()) && !is_system_schema(name));
        let search_path = path.unique().cloned().collect_vec();
        mark_visible(&mut relations, search_path.iter().map(|name| schemas[name.as_str()]));

        let users = viewer.server.users()?;
        let owners =
            relations.iter().map(Relation::owner).chain(namespaces.iter().map(Namespace::owner));
        let mut roles = HashMap::from_iter([(FIRST_USER.to_owned(), FIRST_USER_ROLE)]);
        for name in users.iter().map(|user| &*user.name).chain([&*viewer.user.name]).chain(owners) {
            if !roles.contains_key(name) {
                roles.insert(name.to_owned(), numbering.next(format!("user {name}")));
            }
        }

        let places = relations.iter().enumerate().map(|(place, it)| (it.oid, place)).collect();
        Ok(Self {
            namespaces,
            relations,
            checks,
            search_path,
            roles,
            places,
            by_name: OnceLock::new(),
        })
    }

    pub fn relation(&self, oid: Oid) -> Option<&Relation> {
        self.places.get(&oid).map(|place| &self.relations[*place])
    }

    pub fn relations_named(&self, name: &str) -> impl Iterator<Item = &Relation> {
        let name_at = |place: &usize| self.relations[*place].name();
        let sorted =
            self.by_name.get_or_init(|| (0..self.relations.len()).sorted_by_key(name_at).collect());
        let from_name = &sorted[sorted.partition_point(|place| name_at(place) < name)..];
        from_name
            .iter()
            .map(|place| &self.relations[*place])
            .take_while(move |it| it.name() == name)
    }

    pub fn namespace(&self, oid: Oid) -> Option<&Namespace> {
        self.namespaces.iter().find(|namespace| namespace.oid == oid)
    }

    pub fn namespace_named(&self, name: &str) -> Option<Oid> {
        self.namespaces.iter().find(|namespace| namespace.name == name).map(|found| found.oid)
    }

    /// A user, or someone who owns a table and has no account.
    pub fn role_named(&self, name: &str) -> Option<Oid> {
        self.roles.get(name).copied()
    }

    pub fn role(&self, oid: Oid) -> Option<&str> {
        self.roles.iter().find(|(_, own)| **own == oid).map(|(name, _)| name.as_str())
    }

    pub fn attributes(&self) -> Vec<Attribute<'_>> {
        self.relations.iter().flat_map(Relation::attributes).collect()
    }
}

fn mark_visible(relations: &mut [Relation], search_path: impl Iterator<Item = Oid>) {
    let mut first_of_name = HashMap::default();
    for namespace in search_path {
        for (place, relation) in relations.iter().enumerate() {
            if relation.namespace == namespace {
                first_of_name.entry(relation.name()).or_insert(place);
            }
        }
    }
    for place in first_of_name.into_values().collect_vec() {
        relations[place].is_visible = true;
    }
}

impl Namespace {
    pub fn owner(&self) -> &str {
        self.database.as_ref().map_or(FIRST_USER, |database| &database.owner)
    }

    pub fn comment(&self) -> Option<&str> {
        self.database.as_ref()?.comment.as_deref()
    }
}

impl Relation {
    /// None for a system table.
    pub fn table(&self) -> Option<&Table> {
        self.source.as_ref().left().map(|table| &**table)
    }

    pub fn name(&self) -> &str {
        self.source.as_ref().either(|table| table.name.as_str(), |system| system.name)
    }

    pub fn schema(&self) -> &str {
        self.source.as_ref().either(|table| table.database.as_str(), |system| system.schema)
    }

    pub fn owner(&self) -> &str {
        self.table().map_or(FIRST_USER, |table| &table.owner)
    }

    pub fn comment(&self) -> Option<&str> {
        self.table()?.properties.get("comment").map(String::as_str)
    }

    pub fn view_text(&self) -> Option<&str> {
        Some(&self.table()?.view()?.text)
    }

    pub fn is_view(&self) -> bool {
        self.view_text().is_some() || self.namespace == INFORMATION_SCHEMA_OID
    }

    pub fn is_stored(&self) -> bool {
        self.table().is_some_and(|table| table.view().is_none())
    }

    pub fn is_temporary(&self) -> bool {
        self.table().is_some_and(|table| table.temporary)
    }

    /// A number that ANALYZE TABLE has left.
    pub fn statistic(&self, name: &str) -> Option<i64> {
        self.table()?.properties.get(name)?.parse().ok()
    }

    pub fn attributes(&self) -> impl Iterator<Item = Attribute<'_>> {
        let columns = self.source.as_ref().map_either(
            |table| table.all_columns(),
            |system| system.columns.iter().map(|each| &each.column),
        );
        columns.zip(1..).map(|(column, number)| Attribute { relation: self, number, column })
    }
}

impl<'a> Attribute<'a> {
    pub fn comment(&self) -> Option<&'a str> {
        self.relation.table()?.comments.get(&self.column.name).map(String::as_str)
    }

    pub fn default(&self) -> Option<&'a str> {
        self.relation.table()?.default_of(&self.column.name)
    }

    pub fn is_required(&self) -> bool {
        self.relation.table().iter().flat_map(|table| &table.constraints).any(|constraint| {
            constraint.enforced
                && constraint.kind == ConstraintKind::NotNull
                && constraint.columns.contains(&self.column.name)
        })
    }
}
