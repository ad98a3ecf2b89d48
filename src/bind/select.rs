//! SELECT: the order of its clauses, the select list, DISTINCT and QUALIFY.

use std::mem;

use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;

use super::call::Callee;
use super::group_by::{Grouping, item_at};
use super::relation::{Field, Relation, Visibility};
use super::scope::{Frame, Term, path};
use super::step::Step;
use super::{Binder, literal};
use crate::error::{Code, Error, Result};
use crate::sql::ast::{self, CastTarget, ExprKind, Query, Select};
use crate::types::Typed;
use crate::{error, functions};

impl Binder<'_> {
    /// `query` brings the ORDER BY and LIMIT, which may read what the select list leaves out.
    pub fn select(&mut self, select: &Select, query: &Query) -> Result<Relation> {
        // A value that has been through Hive's sort is no longer a constant.
        let narrows_constants = mem::take(&mut self.narrows_constants) && query.order_by.is_empty();
        let input = match &select.from {
            Some(source) => self.source(source, &select.broadcast)?,
            None => Relation::one_row(),
        };
        let Relation { plan, fields } = self.filtered(input, select.filter.as_ref())?;
        let settings = self.settings();
        let mut bind = |positions| {
            let frame = Frame {
                windows: select.windows.clone(),
                narrows_constants,
                ..Frame::over(fields.clone())
            };
            self.in_frame(frame, |binder| binder.outputs(plan.clone(), select, query, positions))
        };
        let positions = settings.flag("hive.groupby.position.alias", false)
            || settings.flag("hive.groupby.orderby.position.alias", false);
        let is_number = |key: &ast::Expr| matches!(key.kind, ExprKind::Number(_));
        let has_numbers =
            select.group_by.iter().any(|group_by| group_by.keys.iter().any(is_number));
        let relation = match bind(positions) {
            // To Hive, `GROUP BY 1` is a constant. Where that cannot be meant, it is a position.
            Err(error) if error.code() == Code::GroupingError && has_numbers && !positions => {
                bind(true)
            }
            bound => bound,
        }?;
        match &select.transform {
            Some(transform) => {
                let relation = self.published(relation, false)?;
                let transformed = self.transform(relation, transform)?;
                self.ordered(transformed, query)
            }
            None => Ok(relation),
        }
    }

    fn outputs(
        &mut self,
        input: LogicalPlan,
        select: &Select,
        query: &Query,
        positions: bool,
    ) -> Result<Relation> {
        let items = self.items(select)?;
        let order_keys = query.order_by.iter().map(|key| &key.expr).filter(|_| !select.distinct);
        let mut exprs =
            select.items.iter().map(|item| &item.expr).chain(&select.qualify).chain(order_keys);

        if select.group_by.is_some()
            || select.having.is_some()
            || exprs.any(|expr| self.has_aggregate(expr))
        {
            self.start_grouping(select.group_by.as_ref(), &items, positions)?;
        }
        if let Some(having) = &select.having {
            // As in Hive, the aliases stay visible to the select list itself.
            self.frame.aliases.clone_from(&items);
            self.restrict(having)?;
        }

        self.frame.allows_windows = true;
        let fields = self.select_list(select, &items)?;
        let output = |field: &Field| (field.name.clone(), Term::Output(field.column.clone()));
        self.frame.aliases = fields.iter().map(output).collect();
        if let Some(qualify) = &select.qualify {
            self.restrict(qualify)?;
        }

        let mut grouping = None;
        if select.distinct {
            let columns = fields.iter().map(|field| field.column.clone());
            self.frame.steps.push(Step::Distinct(columns.clone().unique().collect()));
            let keys = items.into_iter().map(|(_, term)| term).zip(columns).collect();
            grouping = self.frame.grouping.replace(Grouping::distinct(&self.frame, keys));
        }
        self.frame.aliases_first = true;
        let ordering = if select.transform.is_some() {
            Default::default()
        } else {
            self.ordering(query, &fields)?
        };
        if !select.distinct_on.is_empty() {
            self.distinct_on(&select.distinct_on, &fields, ordering.order_by.clone())?;
        }

        let plan =
            match if select.distinct { grouping } else { mem::take(&mut self.frame.grouping) } {
                Some(grouping) => self.aggregation(input, grouping)?,
                None => input,
            };
        Relation { plan: ordering.apply(self.run_steps(plan)?), fields }.trimmed()
    }

    /// The select list with each `*` spelled out, and the names of its columns.
    fn items(&self, select: &Select) -> Result<Vec<(String, Term)>> {
        let prefix = self.settings().get("hive.autogen.columnalias.prefix.label").unwrap_or("_c");
        let mut items: Vec<(String, Term)> = Vec::new();
        for item in &select.items {
            if let Some(columns) = self.expand_star(&item.expr)? {
                items.extend(columns);
                continue;
            }
            let name = match (item.aliases.first(), &item.expr.kind) {
                (Some(alias), _) => Some(alias.label().to_owned()),
                (None, ExprKind::Cast(value, target)) => {
                    // Hive names a cast after its column unless that name is taken.
                    let is_free = |name: &String| {
                        !matches!(target, CastTarget::Type(_))
                            || items.iter().all(|(own, _)| own != name)
                    };
                    self.column_name(value).filter(is_free)
                }
                (None, _) => self.column_name(&item.expr),
            };
            items.push((
                name.unwrap_or_else(|| format!("{prefix}{}", items.len())),
                Term::Syntax(item.expr.clone()),
            ));
        }
        Ok(items)
    }

    fn column_name(&self, expr: &ast::Expr) -> Option<String> {
        let name = match &expr.kind {
            ExprKind::Name(name) | ExprKind::Field(_, name) => name,
            ExprKind::Call(call)
                if self.reads_catalog
                    || matches!(self.callee(&call.name), Ok(Callee::System(_))) =>
            {
                return Some(call.name.name.clone());
            }
            ExprKind::Cast(value, _) if self.reads_catalog => return self.column_name(value),
            _ => return None,
        };
        let field = path(expr).and_then(|path| self.frame.find(&path).ok()?);
        Some(field.map_or(&name.name, |field| &field.name).clone())
    }

    /// The columns that `*`, `t.*` or a regular expression in backticks stands for.
    pub fn expand_star(&self, expr: &ast::Expr) -> Result<Option<Vec<(String, Term)>>> {
        let (qualifier, pattern) = match (&expr.kind, &path(expr)) {
            (ExprKind::Star(qualifier), _) => (qualifier.iter().collect_vec(), None),
            (_, Some(path))
                if let [qualifier @ .., name] = path.as_slice()
                    && self.is_column_pattern(name) =>
            {
                let pattern = fancy_regex::Regex::new(&format!("(?i)^(?:{})$", name.written));
                let invalid = |cause| {
                    error!(InvalidRegularExpression, "`{}`: {cause}", name.written).at(name.span)
                };
                (qualifier.to_vec(), Some(pattern.map_err(invalid)?))
            }
            _ => return Ok(None),
        };
        let matches = |field: &&Field| {
            field.visibility != Visibility::Virtual
                && field.is_under(&qualifier)
                && pattern
                    .as_ref()
                    .is_none_or(|pattern| pattern.is_match(&field.name).unwrap_or(false))
        };
        let column = |field: &Field| (field.name.clone(), Term::Input(field.clone(), expr.span));
        let columns = self.frame.fields.iter().filter(matches).map(column).collect_vec();
        let error = match (columns.is_empty(), qualifier.last(), pattern) {
            (false, ..) => return Ok(Some(columns)),
            (_, _, Some(_)) => error!(UndefinedColumn, "no column matches this regular expression"),
            (_, Some(table), _) => error!(UndefinedTable, "FROM has no table {}", table.name),
            _ => error!(SyntaxError, "* needs a FROM clause"),
        };
        Err(error.at(expr.span))
    }

    fn is_column_pattern(&self, name: &ast::Ident) -> bool {
        name.quote == Some('`')
            && self
                .settings()
                .get("hive.support.quoted.identifiers")
                .is_some_and(|value| value.eq_ignore_ascii_case("none"))
            && name.name.contains(|c: char| !c.is_alphanumeric() && c != '_')
    }

    fn select_list(&mut self, select: &Select, items: &[(String, Term)]) -> Result<Vec<Field>> {
        let values: Vec<(String, Typed)> = match select.items.as_slice() {
            [
                ast::SelectItem {
                    expr: ast::Expr { kind: ExprKind::Call(call), span, .. },
                    aliases,
                },
            ] if let Callee::Table(name) = self.callee(&call.name)? => {
                self.table_call_as_columns(name, call, aliases).map_err(|error| error.at(*span))?
            }
            _ => {
                if let Some(second) = select.items.iter().find_map(|item| item.aliases.get(1)) {
                    return Err(error!(
                        SyntaxError,
                        "only a table function that is selected alone takes several aliases"
                    )
                    .at(second.span));
                }
                items
                    .iter()
                    .map(|(name, term)| Ok::<_, Error>((name.clone(), self.item(term)?)))
                    .try_collect()?
            }
        };
        let (names, values): (Vec<_>, Vec<_>) = values.into_iter().unzip();
        let columns = self.materialize(names.iter().map(String::as_str).zip(values).collect());
        Ok(names.into_iter().zip(columns).map(|(name, column)| Field::new(name, column)).collect())
    }

    /// A constant that is a key reads as the key, which a grouping set may make NULL.
    fn item(&mut self, term: &Term) -> Result<Typed> {
        let mut keys = self.frame.grouping.iter().flat_map(|grouping| &grouping.keys);
        match keys.find(|(key, _)| self.frame.is_same_term(key, term)) {
            Some((_, column)) => Ok(column.reference()),
            None if self.frame.narrows_constants => self.term(term).map(functions::narrow_constant),
            None => self.term(term),
        }
    }

    /// PostgreSQL's DISTINCT ON keeps the first row for each value of its keys.
    fn distinct_on(
        &mut self,
        keys: &[ast::Expr],
        outputs: &[Field],
        order: Vec<crate::plan::SortKey>,
    ) -> Result<()> {
        let key = |key| match item_at(key, outputs)? {
            Some(output) => Ok(output.column.reference()),
            None => self.expr(key),
        };
        let keys = keys.iter().map(key).try_collect()?;
        let number = self.row_number(keys, order)?;
        let is_first = self.function("=", vec![number, literal::int(1)])?;
        self.frame.steps.push(Step::Filter(vec![is_first.expr]));
        Ok(())
    }
}
