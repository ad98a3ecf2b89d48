//! Plans in the words of Hive: stages of mappers and reducers.

use std::fmt::Write;

use datafusion::logical_expr::Expr;
use datafusion::physical_plan::metrics::{MetricValue, MetricsSet};
use itertools::Itertools;

use super::build::{Boundary, Step};
use super::tree::Key;

/// How much of an expression is shown.
const EXPRESSION_BYTES: usize = 200;

pub struct Stages<'a>(Vec<Stage<'a>>);

/// Steps that rows pass through without an exchange.
struct Stage<'a> {
    steps: Vec<&'a Step>,
    /// The stages that feed it.
    after: Vec<usize>,
}

impl<'a> Stages<'a> {
    pub fn new(roots: &'a [Step]) -> Self {
        let mut stages = Self(Vec::new());
        for root in roots {
            let last = stages.open_stage(root);
            stages.0.push(last);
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
                self.0.push(before);
                stage.after.push(self.0.len());
            }
        }
        stage.steps.push(step);
        stage
    }

    pub fn headings(&self) -> Vec<String> {
        let heading = |(number, stage): (usize, &Stage<'_>)| {
            let first = stage.steps[0];
            let tasks = count(
                first.partitions(),
                if first.boundary == Boundary::Mappers { "mapper" } else { "reducer" },
            );
            let after =
                stage.after.iter().sorted().map(|number| format!("Stage-{number}")).join(" and ");
            format!(
                "Stage-{}: {tasks}{}{after}",
                number + 1,
                if after.is_empty() { "" } else { ", after " }
            )
        };
        self.0.iter().enumerate().map(heading).collect()
    }

    pub fn explain(&self, avoided: &[String], analyze: bool) -> Vec<String> {
        let mut lines = Vec::new();
        for (heading, stage) in self.headings().into_iter().zip(&self.0) {
            lines.push(heading);
            for (step, text) in
                stage.steps.iter().filter_map(|step| Some((step, step.text.as_ref()?)))
            {
                let measured =
                    step.exec.metrics().filter(|_| analyze).map(|metrics| measurements(&metrics));
                lines.push(format!("  {}{}", readable(text), measured.unwrap_or_default()));
            }
        }
        lines.extend(avoided.iter().map(|what| format!("Sort avoided: {}", readable(what))));
        lines
    }
}

/// Rows out, the time from the step's start to its end, and what it spilled.
fn measurements(metrics: &MetricsSet) -> String {
    let times = metrics.iter().filter_map(|metric| match metric.value() {
        MetricValue::StartTimestamp(time) | MetricValue::EndTimestamp(time) => time.value(),
        _ => None,
    });
    let elapsed = times
        .minmax()
        .into_option()
        .map(|(start, end)| (end - start).as_seconds_f64())
        .unwrap_or_default();
    let spilled = bytes(metrics.spilled_bytes().unwrap_or(0) as u64);
    format!(
        " [rows: {}, time: {elapsed:.3} s, spill: {spilled}]",
        metrics.output_rows().unwrap_or(0)
    )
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
    struct Start(String);

    impl Write for Start {
        fn write_str(&mut self, text: &str) -> std::fmt::Result {
            self.0.push_str(text);
            if self.0.len() > EXPRESSION_BYTES { Err(std::fmt::Error) } else { Ok(()) }
        }
    }

    let mut start = Start(String::new());
    if write!(start, "{}", expr.human_display()).is_err() {
        start.0.truncate(start.0.floor_char_boundary(EXPRESSION_BYTES));
        start.0.push_str("...");
    }
    start.0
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
