//! A whole query, and WITH.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use itertools::Itertools;

use super::Binder;
use super::relation::Relation;
use super::relation::SharedRelation;
use crate::error;
use crate::error::Result;
use crate::plan::has_outer_references;
use crate::sql::ast::{Body, Cte, Name, Query};

/// A CTE in scope. It is bound again wherever it is read, unless it is `shared`.
pub(super) struct CommonTable {
    cte: Cte,
    /// How many CTEs and frames its query sees. As in Hive, it sees the later ones of its WITH too.
    visible_tables: usize,
    visible_frames: usize,
    /// Inside its own query, its name means whatever it hides.
    is_being_bound: Cell<bool>,
    /// What a recursive query's second part reads under this name. It may do so once.
    previous_rows: RefCell<Option<Relation>>,
    /// The rows of a GROUP BY are costly to make and cheap to keep, so its readers share them.
    shared: RefCell<Option<SharedRelation>>,
}

impl Binder<'_> {
    #[recursive::recursive]
    pub fn query(&mut self, query: &Query) -> Result<Relation> {
        self.with(&query.with, |binder| {
            let body = match &query.body {
                Body::Select(select) => return binder.select(select, query),
                Body::Values(rows) => binder.values(rows)?,
                Body::Nested(inner) => binder.query(inner)?,
                Body::SetOperation { operator, all, operands, span } => binder
                    .set_operation(*operator, *all, operands)
                    .map_err(|error| error.at(*span))?,
            };
            binder.ordered(body, query)
        })
    }

    pub fn with<T>(
        &mut self,
        ctes: &[Cte],
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if let Some(name) =
            ctes.iter().map(|cte| &cte.alias.name).duplicates_by(|name| &name.name).next()
        {
            return Err(error!(DuplicateAlias, "WITH names {} twice", name.name).at(name.span));
        }
        let before = self.common_tables.len();
        let (visible_tables, visible_frames) = (before + ctes.len(), self.outer.len() + 1);
        let table = |cte: &Cte| CommonTable {
            cte: cte.clone(),
            visible_tables,
            visible_frames,
            is_being_bound: false.into(),
            previous_rows: None.into(),
            shared: None.into(),
        };
        self.common_tables.extend(ctes.iter().map(table).map(Rc::new));
        let bound = bind(self);
        self.common_tables.truncate(before);
        bound
    }

    pub fn common_table(&mut self, name: &Name) -> Result<Option<Relation>> {
        let is_meant = |table: &&Rc<CommonTable>| {
            name.database.is_none()
                && table.cte.alias.name.name == name.name
                && (table.cte.recursive || !table.is_being_bound.get())
        };
        let Some(table) = self.common_tables.iter().rfind(is_meant).cloned() else {
            return Ok(None);
        };
        if let Some(shared) = table.shared.borrow().as_ref() {
            return self.reference(shared)?.aliased(&table.cte.alias).map(Some);
        }
        if table.is_being_bound.replace(true) {
            let misplaced = || {
                error!(InvalidRecursion, "{name} may read itself once, in the last part of a UNION")
                    .at(name.span)
            };
            return table
                .previous_rows
                .take()
                .ok_or_else(misplaced)?
                .aliased(&table.cte.alias)
                .map(Some);
        }
        let hidden =
            self.common_tables.split_off(table.visible_tables.min(self.common_tables.len()));
        let relation = self.expand(table.visible_frames, |binder| match table.cte.recursive {
            true => binder.recursive(&table.cte.query, &table.previous_rows),
            false => binder.query(&table.cte.query),
        });
        self.common_tables.extend(hidden);
        table.is_being_bound.set(false);
        let mut relation = relation?;
        let is_grouped =
            matches!(&table.cte.query.body, Body::Select(select) if select.group_by.is_some());
        if is_grouped && !table.cte.recursive && !has_outer_references(&relation.plan)? {
            relation =
                self.reference(table.shared.borrow_mut().insert(SharedRelation::new(relation)?))?;
        }
        relation.aliased(&table.cte.alias).map(Some)
    }

    pub fn common_table_names(&self) -> impl Iterator<Item = String> {
        self.common_tables.iter().map(|table| table.cte.alias.name.name.clone())
    }
}
