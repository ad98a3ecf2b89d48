//! Views.

use itertools::Itertools;

use super::Define;
use super::column::check_columns;
use crate::error::Result;
use crate::settings::Quoting;
use crate::sql::command::{CreateView, ViewQuery};
use crate::sql::{Ident, Parser, parse_with};
use crate::types::Column;
use crate::warehouse::{Table, TableKind, View};
use crate::{bail, bind, error};

impl Define<'_, '_> {
    pub fn create_view(&mut self, create: &CreateView) -> Result<()> {
        let database = self.database_for(&create.name)?;
        self.run.check_write_in(&database.name)?;
        let existing = self.editor.permanent_table(&database.name, &create.name.name)?;
        if existing.as_ref().is_some_and(|table| !create.or_replace || table.view().is_none()) {
            return self.refuse_duplicate(&create.name, create.if_not_exists);
        }
        let mut view = self.blank_table(&database, &create.name)?;
        view.properties = create.properties.clone();
        self.set_query(&mut view, &create.query)?;
        let produced = view.columns.clone();
        name_columns(&mut view, &create.columns)?;
        self.expand_for_hive(&mut view, &produced)?;
        split_off_keys(&mut view, create.partitioned_on.iter().map(|key| key.name.as_str()))?;
        match existing {
            Some(old) => self.replace_view(&old, Table { id: old.id, ..view }),
            None => self.editor.create_table(view).map(drop),
        }
    }

    pub fn alter_view_query(&mut self, old: &Table, query: &ViewQuery) -> Result<()> {
        let mut view = Table { comments: Default::default(), ..old.clone() };
        self.set_query(&mut view, query)?;
        let produced = view.columns.clone();
        self.expand_for_hive(&mut view, &produced)?;
        split_off_keys(&mut view, old.partition_keys.iter().map(|key| key.name.as_str()))?;
        self.replace_view(old, view)
    }

    /// A view outlasts the session, so its query may use none of the session's tables.
    fn set_query(&mut self, view: &mut Table, query: &ViewQuery) -> Result<()> {
        let mut environment = self.run.environment_at(self.editor.without_temporary_tables())?;
        environment.parameters.clear();
        let columns = bind::query(&environment, &query.query)?.columns;
        view.columns = columns
            .into_iter()
            .map(|column| Column::new(column.name.to_lowercase(), column.ty))
            .collect();
        let database = self.run.state.database.clone();
        view.kind =
            TableKind::View(View { text: query.text.clone(), database, quoting: query.quoting });
        Ok(())
    }

    /// Hive reads a view's text in the reader's own database and with its own quoting, and takes the
    /// names of the columns from it. `produced` are those that the query gives.
    fn expand_for_hive(&self, table: &mut Table, produced: &[Column]) -> Result<()> {
        let TableKind::View(view) = &mut table.kind else { return Ok(()) };
        if !self.editor.warehouse().has_metastore() {
            return Ok(());
        }
        let disputed: &[char] = match view.quoting {
            Quoting::Hive => &[],
            Quoting::Auto => &['"'],
            Quoting::Postgres => &['"', '\\'],
        };
        if view.text.contains(disputed) {
            return Err(error!(
                FeatureNotSupported,
                "Hive could read the quotes or backslashes of this view differently"
            )
            .hint("Quote names with backticks and strings with ', or SET skep.quoting=hive."));
        }
        view.quoting = Quoting::Hive;
        let environment = self.run.environment_at(self.editor.without_temporary_tables())?;
        let parse = |text: &str| parse_with(text, Quoting::Hive, Parser::query);
        let quoted = |name: &str| format!("`{}`", name.replace('`', "``"));
        for (at, database) in
            bind::bare_tables(&environment, &parse(&view.text)?)?.into_iter().rev()
        {
            let offset = crate::session::script::offset_at(&view.text, at.line, at.column);
            view.text.insert_str(offset, &format!("{}.", quoted(&database)));
        }
        if produced != table.columns {
            let names = produced.iter().zip(&table.columns);
            let names =
                names.map(|(old, new)| format!("{} AS {}", quoted(&old.name), quoted(&new.name)));
            view.text = format!(
                "SELECT {} FROM ({}\n) {}",
                names.format(", "),
                view.text,
                quoted(&table.name)
            );
        }
        bind::query(&environment, &parse(&view.text)?)
            .map(drop)
            .map_err(|error| error.relocate(None))
    }

    fn replace_view(&mut self, old: &Table, new: Table) -> Result<()> {
        if old.partition_keys != new.partition_keys
            && old.is_partitioned()
            && !self.editor.partitions(old, &[])?.is_empty()
        {
            bail!(
                InvalidTableDefinition,
                "view {} has partitions, so its partition keys cannot change",
                old.name
            );
        }
        let new = self.editor.alter_table(old, new)?;
        self.refuse_cycle(&new)
    }

    /// Binds the view once more, now that its name stands for the new query.
    fn refuse_cycle(&self, table: &Table) -> Result<()> {
        let Some(view) = table.view() else { return Ok(()) };
        let query = parse_with(&view.text, view.quoting, Parser::query)?;
        let environment = self.run.environment_at(self.editor.without_temporary_tables())?;
        bind::query(&environment, &query).map(drop).map_err(|error| error.relocate(None))
    }
}

fn name_columns(view: &mut Table, names: &[(Ident, Option<String>)]) -> Result<()> {
    if !names.is_empty() && names.len() != view.columns.len() {
        bail!(
            InvalidTableDefinition,
            "the view names {} columns, and its query has {}",
            names.len(),
            view.columns.len()
        );
    }
    for (column, (name, comment)) in view.columns.iter_mut().zip(names) {
        column.name.clone_from(&name.name);
        view.comments.extend(comment.clone().map(|comment| (name.name.clone(), comment)));
    }
    Ok(())
}

fn split_off_keys<'a>(
    view: &mut Table,
    keys: impl ExactSizeIterator<Item = &'a str>,
) -> Result<()> {
    view.partition_keys = view.columns.split_off(view.columns.len().saturating_sub(keys.len()));
    if !view.partition_keys.iter().map(|key| key.name.as_str()).eq(keys) {
        return Err(error!(
            InvalidTableDefinition,
            "PARTITIONED ON must name the last columns of the view, in order"
        ));
    }
    check_columns(view)
}
