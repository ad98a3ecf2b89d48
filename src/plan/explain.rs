//! Plans in the words of Hive: stages of mappers and reducers.

use std::fmt::{self, Display, Write};

use datafusion::logical_expr::Expr;
use datafusion::physical_plan::metrics::MetricValue;
use itertools::Itertools;

use super::build::{Boundary, Link, Step};
use super::tree::Key;
use crate::cluster::Measurement;

/// How much of an expression is shown.
const EXPRESSION_BYTES: usize = 200;

pub struct Stages<'a> {
    all: Vec<Stage<'a>>,
    /// How many workers the statement has, if it runs on any.
    workers: Option<usize>,
}

/// Steps that rows pass through without an exchange.
struct Stage<'a> {
    steps: Vec<&'a Step>,
    /// The stages that feed it.
    after: Vec<usize>,
}

impl<'a> Stages<'a> {
    pub fn new(roots: &'a [Step], workers: Option<usize>) -> Self {
        let mut stages = Self { all: Vec::new(), workers };
        for root in roots {
            let last = stages.open_stage(root);
            stages.all.push(last);
        }
        stages
    }

    /// The stage that ends at `step`. Those before it are numbered on the way.
    #[recursive::recursive]
    fn open_stage(&mut self, step: &'a Step) -> Stage<'a> {
        let mut stage = Stage { steps: Vec::new(), after: Vec::new() };
        for (number, input) in step.inputs.iter().enumerate() {
            let before = self.open_stage(input);
            if step.boundary == Boundary::None && number + 1 == step.inputs.len() {
                stage.steps = before.steps;
                stage.after.extend(before.after);
            } else if before.steps.iter().all(|step| step.text.is_none()) {
                stage.after.extend(before.after);
            } else {
                self.all.push(before);
                stage.after.push(self.all.len());
            }
        }
        stage.steps.push(step);
        stage
    }

    pub fn headings(&self) -> Vec<String> {
        let heading = |(number, stage): (usize, &Stage<'_>)| {
            let first = stage.steps[0];
            let workers = self.workers.map(|workers| first.tasks(workers));
            let place =
                workers.map(|it| format!(" on {}", count(it, "worker"))).unwrap_or_default();
            let tasks = count(
                first.partitions() * workers.unwrap_or(1),
                if first.boundary == Boundary::Mappers { "mapper" } else { "reducer" },
            );
            let after =
                stage.after.iter().sorted().map(|number| format!("Stage-{number}")).join(" and ");
            format!(
                "Stage-{}: {tasks}{place}{}{after}",
                number + 1,
                if after.is_empty() { "" } else { ", after " }
            )
        };
        self.all.iter().enumerate().map(heading).collect()
    }

    /// What each step that EXPLAIN shows has done in this process.
    pub fn measure(&self) -> Vec<Measurement> {
        self.all.iter().flat_map(Stage::shown).map(|(step, _)| measure(step)).collect()
    }

    pub fn explain(&self, avoided: &[String], measured: Option<&[Measurement]>) -> Vec<String> {
        let (mut lines, mut measurements) = (Vec::new(), measured.into_iter().flatten());
        for (heading, stage) in self.headings().into_iter().zip(&self.all) {
            lines.push(heading);
            for (_, text) in stage.shown() {
                let figures = measurements.next().map(figures).unwrap_or_default();
                lines.push(format!("  {}{figures}", readable(text)));
            }
        }
        lines.extend(avoided.iter().map(|what| format!("Sort avoided: {}", readable(what))));
        if let Some(measured) = measured.filter(|_| self.workers.is_some()) {
            let shuffled: usize = measured.iter().filter_map(|step| step.shuffled_bytes).sum();
            lines.push(format!("Shuffled between workers: {}", bytes(shuffled as u64)));
        }
        lines
    }
}

impl Stage<'_> {
    fn shown(&self) -> impl Iterator<Item = (&Step, &str)> {
        self.steps.iter().filter_map(|step| Some((*step, step.text.as_deref()?)))
    }
}

/// Rows out, the time from the step's start to its end, and what it spilled and shuffled.
fn measure(step: &Step) -> Measurement {
    let metrics = step.exec.metrics().unwrap_or_default();
    let times = metrics.iter().filter_map(|metric| match metric.value() {
        MetricValue::StartTimestamp(time) | MetricValue::EndTimestamp(time) => time.value(),
        _ => None,
    });
    let span = times.minmax().into_option();
    Measurement {
        rows: metrics.output_rows().unwrap_or(0),
        seconds: span.map(|(start, end)| (end - start).as_seconds_f64()).unwrap_or_default(),
        spilled_bytes: metrics.spilled_bytes().unwrap_or(0),
        shuffled_bytes: match &step.link {
            Link::Exchange(exchange) => Some(exchange.bytes_received()),
            Link::None | Link::Shared(_) => None,
        },
    }
}

fn figures(step: &Measurement) -> String {
    let Measurement { rows, seconds, spilled_bytes, shuffled_bytes } = *step;
    let shuffled = shuffled_bytes.map(|it| format!(", shuffled: {}", bytes(it as u64)));
    let (spilled, shuffled) = (bytes(spilled_bytes as u64), shuffled.unwrap_or_default());
    format!(" [rows: {rows}, time: {seconds:.3} s, spill: {spilled}{shuffled}]")
}

/// Takes the numbers out of generated names such as `id#12`.
pub fn readable(text: &str) -> String {
    let mut parts = text.split('#');
    let mut readable = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_digit());
        readable.extend((rest.len() == part.len()).then_some('#'));
        readable.push_str(rest);
    }
    readable
}

/// The start of an expression. A long one is never printed whole.
pub fn abridged(expr: &Expr) -> String {
    let mut start = Start(String::new());
    if start.expression(expr, false).is_err() {
        start.0.truncate(start.0.floor_char_boundary(EXPRESSION_BYTES));
        start.0.push_str("...");
    }
    start.0
}

/// Refuses text once it has enough.
struct Start(String);

impl Write for Start {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > EXPRESSION_BYTES { Err(fmt::Error) } else { Ok(()) }
    }
}

impl Start {
    /// Writes the common kinds of expression as HiveQL has them.
    #[recursive::recursive]
    fn expression(&mut self, expr: &Expr, is_operand: bool) -> fmt::Result {
        let mut infix = |left: &Expr, operator: &dyn Display, right: &Expr| {
            self.write_str(if is_operand { "(" } else { "" })?;
            self.expression(left, true)?;
            write!(self, " {operator} ")?;
            self.expression(right, true)?;
            self.write_str(if is_operand { ")" } else { "" })
        };
        match expr {
            Expr::BinaryExpr(binary) => infix(&binary.left, &binary.op, &binary.right),
            Expr::ScalarFunction(call) => match call.args.as_slice() {
                [left, right] if !call.name().starts_with(char::is_alphabetic) => {
                    infix(left, &call.name(), right)
                }
                arguments => self.list(&format!("{}(", call.name()), arguments),
            },
            Expr::AggregateFunction(call) => self.list(
                &format!(
                    "{}({}",
                    call.func.name(),
                    if call.params.distinct { "DISTINCT " } else { "" }
                ),
                &call.params.args,
            ),
            Expr::InList(list) => {
                self.expression(&list.expr, true)?;
                self.list(if list.negated { " NOT IN (" } else { " IN (" }, &list.list)
            }
            Expr::Not(inner) => self.write_str("NOT ").and_then(|()| self.expression(inner, true)),
            Expr::Cast(cast) => self.expression(&cast.expr, is_operand),

            Expr::Literal(value, _) if let Some(Some(text)) = value.try_as_str() => {
                write!(self, "'{}'", text.replace('#', "\\043"))
            }
            other => write!(self, "{}", other.human_display()),
        }
    }

    fn list(&mut self, opening: &str, items: &[Expr]) -> fmt::Result {
        self.write_str(opening)?;
        for (number, item) in items.iter().enumerate() {
            self.write_str(if number > 0 { ", " } else { "" })?;
            self.expression(item, false)?;
        }
        self.write_str(")")
    }
}

pub fn keys(keys: &[Key]) -> String {
    keys.iter()
        .map(|key| format!("{}{}", key.name, if key.options.descending { " DESC" } else { "" }))
        .join(", ")
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn bytes(bytes: u64) -> String {
    indicatif::DecimalBytes(bytes).to_string()
}
