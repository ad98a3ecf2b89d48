//! Joins: ON, USING and NATURAL.

use std::mem;

use datafusion::logical_expr::JoinType;
use itertools::Itertools;

use super::Binder;
use super::lateral::is_lateral;
use super::relation::{Field, Relation, Visibility, extend, join};
use super::scope::Frame;
use super::step::conjuncts;
use crate::error::{Code, Result};
use crate::sql::ast::{self, Ident, JoinCondition, JoinKind};
use crate::types::{Type, Typed};
use crate::{bail, error};

impl Binder<'_> {
    pub fn join(&mut self, syntax: &ast::Join, broadcast: &[String]) -> Result<Relation> {
        let left = self.source(&syntax.left, broadcast)?;
        if is_lateral(&syntax.right) {
            let (outer, condition) = match (syntax.kind, &syntax.condition) {
                (JoinKind::Inner | JoinKind::Left, JoinCondition::None) => {
                    (syntax.kind == JoinKind::Left, None)
                }
                (JoinKind::Inner | JoinKind::Left, JoinCondition::On(on)) => {
                    (syntax.kind == JoinKind::Left, Some(on))
                }
                _ => bail!(
                    FeatureNotSupported,
                    "only an inner or left join with ON is supported for a table function or LATERAL"
                ),
            };
            return self.lateral(left, &syntax.right, outer, condition);
        }
        let right = self.source(&syntax.right, broadcast)?;
        let kind = match syntax.kind {
            JoinKind::Inner => JoinType::Inner,
            JoinKind::Left => JoinType::Left,
            JoinKind::Right => JoinType::Right,
            JoinKind::Full => JoinType::Full,
            JoinKind::Semi => JoinType::LeftSemi,
            JoinKind::Anti => JoinType::LeftAnti,
        };
        match &syntax.condition {
            JoinCondition::None => self.join_on(left, right, kind, None),
            JoinCondition::On(condition) => self.join_on(left, right, kind, Some(condition)),
            JoinCondition::Using(names) => self.join_using(left, right, kind, names),
            JoinCondition::Natural => {
                let names = |side: &Relation| {
                    let plain =
                        side.fields.iter().filter(|field| field.visibility == Visibility::Plain);
                    plain.map(|field| field.name.clone()).collect_vec()
                };
                let (mut shared, others) = (names(&left), names(&right));
                shared.retain(|name| others.contains(name));
                self.join_using(
                    left,
                    right,
                    kind,
                    &shared.iter().map(|name| Ident::of(name)).collect_vec(),
                )
            }
        }
    }

    pub fn join_on(
        &mut self,
        mut left: Relation,
        mut right: Relation,
        kind: JoinType,
        on: Option<&ast::Expr>,
    ) -> Result<Relation> {
        let both = [left.fields.as_slice(), &right.fields].concat();
        let (mut conditions, mut afterwards) = (Vec::new(), Vec::new());
        for part in on.into_iter().flat_map(conjuncts) {
            let plain = self.in_frame(Frame::over(both.clone()), |binder| {
                let condition = binder.condition(part)?;
                Ok(binder.frame.steps.is_empty().then_some(condition))
            })?;
            match plain {
                Some(condition) => conditions.push(condition),
                None if kind == JoinType::Inner => afterwards.push(part),
                None => conditions.push(self.condition_on_a_side([&mut left, &mut right], part)?),
            }
        }
        let fields = if keeps_right(kind) { both } else { left.fields };
        let joined = Relation { plan: join(left.plan, right.plan, kind, conditions)?, fields };
        afterwards.into_iter().try_fold(joined, |joined, part| self.filtered(joined, Some(part)))
    }

    /// Binds a part of ON that holds a subquery, running that on the side whose columns it reads.
    fn condition_on_a_side(
        &mut self,
        sides: [&mut Relation; 2],
        part: &ast::Expr,
    ) -> Result<datafusion::logical_expr::Expr> {
        let both = [sides[0].fields.as_slice(), &sides[1].fields].concat();
        self.in_frame(Frame::over(both), |binder| {
            // ON does not tell NULL from false, so this needs no subquery, and may read both sides.
            if let ast::ExprKind::Quantified { left, operator: "=", all: false, right } = &part.kind
                && matches!(right.kind, ast::ExprKind::Name(_) | ast::ExprKind::Field(..))
                && let array @ Typed { ty: Type::Array(_), .. } = binder.expr(right)?
                && let value = binder.expr(left)?
                && binder.frame.steps.is_empty()
            {
                return Ok(binder.function("array_contains", vec![array, value])?.expr);
            }
            let condition = binder.condition(part)?;
            let steps = mem::take(&mut binder.frame.steps);
            let reads = |side: &Relation| steps.iter().any(|step| step.reads(&side.plan));
            let side =
                match sides {
                    [left, right] if !reads(right) => left,
                    [left, right] if !reads(left) => right,
                    _ => return Err(error!(
                        FeatureNotSupported,
                        "a subquery that reads both sides of an outer join is not supported in ON"
                    )
                    .at(part.span)),
                };
            side.plan = binder.run_these(mem::take(&mut side.plan), steps)?;
            Ok(condition)
        })
    }

    /// Each shared column comes once, and first.
    fn join_using(
        &mut self,
        mut left: Relation,
        mut right: Relation,
        kind: JoinType,
        names: &[Ident],
    ) -> Result<Relation> {
        let (mut conditions, mut computed, mut shared) = (Vec::new(), Vec::new(), Vec::new());
        for name in names {
            let find = |side: &Relation| match Frame::over(side.fields.clone()).find(&[name])? {
                Some(field) => Ok(field.clone()),
                None => Err(error::Error::new(
                    Code::UndefinedColumn,
                    format!("column {} of USING is not on both sides", name.name),
                )
                .at(name.span)),
            };
            let (ours, theirs) = (find(&left)?, find(&right)?);
            let pair = vec![ours.column.reference(), theirs.column.reference()];
            conditions
                .push(self.function("=", pair.clone()).map_err(|error| error.at(name.span))?.expr);
            let column = match kind {
                JoinType::Right => theirs.column,
                JoinType::Full => {
                    let either = self.function("coalesce", pair)?;
                    let column = self.new_column(&name.name, either.ty);
                    computed.push(either.expr.alias(&column.name));
                    column
                }
                _ => ours.column,
            };
            shared.push(Field::new(ours.name, column));
        }
        let plan = extend(join(left.plan, right.plan, kind, conditions)?, computed)?;
        if !keeps_right(kind) {
            return Ok(Relation { plan, fields: left.fields });
        }
        for field in left.fields.iter_mut().chain(&mut right.fields) {
            if names.iter().any(|name| field.is_named(name)) {
                field.visibility = Visibility::Qualified;
            }
        }
        Ok(Relation { plan, fields: [shared, left.fields, right.fields].concat() })
    }
}

fn keeps_right(kind: JoinType) -> bool {
    !matches!(kind, JoinType::LeftSemi | JoinType::LeftAnti)
}
