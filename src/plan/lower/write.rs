//! INSERT: which file each row goes to, in what order, and in what form it travels there.

use std::ops::Range;

use arrow::compute::SortOptions;
use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;

use super::{Lowered, Lowering};
use crate::error::Result;
use crate::exec::{FileTarget, ScanOutput};
use crate::formats::text::{Encoder, LineRequest};
use crate::formats::{Codec, Format, WriteRequest};
use crate::plan::nodes::WriteSpec;
use crate::plan::tree::{Files, Key, Name, Node, Op, TableScan, Write};
use crate::types::Column;

/// Fewer are parsed and printed as fast as they are copied.
const FEWEST_COPIED_FIELDS: usize = 3;

impl Lowering<'_> {
    pub(super) fn write(&mut self, inputs: &[LogicalPlan], specs: &[WriteSpec]) -> Result<Lowered> {
        let result = self.name("file");
        let mut targets = Vec::new();
        for (number, (input, spec)) in inputs.iter().zip(specs).enumerate() {
            let lowered = self.lower(input)?;
            targets.push(self.target(lowered, number, spec, result.clone())?);
        }
        let op = Op::Union {
            columns: vec![result.clone()],
            branches: vec![vec![result.clone()]; targets.len()],
        };
        Ok(Lowered {
            node: Node { op, inputs: targets },
            columns: vec![result],
            position: Vec::new(),
            arrangement: None,
        })
    }

    fn target(
        &mut self,
        mut lowered: Lowered,
        number: usize,
        spec: &WriteSpec,
        result: Name,
    ) -> Result<Node> {
        let settings = &self.environment.settings;
        let format = Format::of(&spec.storage, &spec.properties)?;
        let request = WriteRequest {
            columns: spec.columns.as_slice().into(),
            codec: self.output_codec()?,
            settings: settings.clone(),
        };
        let types = spec.columns.iter().chain(&spec.dynamic_keys);
        let mut data = lowered
            .columns
            .iter()
            .zip(types)
            .map(|(name, column)| Column::new(name, column.ty.clone()))
            .collect_vec();
        let dynamic_keys = data.split_off(spec.columns.len());
        let (files, sort) = self.placement(&mut lowered, spec, &data);

        let mut columns = data.iter().map(|column| column.name.clone()).collect_vec();
        if let Some(text) = format.as_text() {
            let encoder = Encoder::new(
                request.columns.clone(),
                text.delimiters.clone(),
                settings.time_zone(),
            );
            columns = vec![self.line_column(&mut lowered.node, &data, encoder)];
        }
        if !sort.is_empty() {
            lowered.node.push(Op::Sort { keys: sort, limit: None });
        }
        let is_encoded = format.as_text().is_some();
        let target = FileTarget {
            number,
            directory: spec.directory.clone(),
            format,
            request,
            keep_empty: spec.keep_empty,
        };
        lowered.node.push(Op::Write(Write {
            label: spec.label.clone(),
            target,
            columns,
            is_encoded,
            dynamic_keys,
            files,
            result,
        }));
        Ok(lowered.node)
    }

    /// The files, and the order that they need. One order over all rows leaves each file sorted.
    fn placement(
        &mut self,
        lowered: &mut Lowered,
        spec: &WriteSpec,
        data: &[Column],
    ) -> (Files, Vec<Key>) {
        let mut sort = self.pending_sort(lowered);
        if let Some(bucketing) = &spec.bucketing {
            let keys = bucketing.columns.iter().map(|&column| data[column].clone()).collect_vec();
            let bucket = self.hash_column(lowered, &keys, bucketing.version, bucketing.count);
            if !bucketing.sorted_by.is_empty() {
                let key = |&(column, ascending): &(usize, bool)| Key {
                    name: data[column].name.clone(),
                    options: SortOptions::new(!ascending, ascending),
                };
                sort = bucketing
                    .sorted_by
                    .iter()
                    .map(key)
                    .chain(lowered.sort_keys().iter().cloned())
                    .collect();
            }
            return (Files::Buckets(bucket, bucketing.count), sort);
        }
        let reducer = self.reducer_column(lowered);
        let arrangement =
            lowered.arrangement.as_ref().filter(|arrangement| !arrangement.is_inherited);
        let files = match (arrangement, reducer) {
            (None, _) => Files::Free,
            (Some(arrangement), None) => Files::Dealt(arrangement.reducers),
            (Some(arrangement), Some(reducer)) => Files::Reducers(reducer, arrangement.reducers),
        };
        (files, sort)
    }

    /// Adds each row's line. Where the fields are a table's columns, untouched, its scan makes the
    /// lines, or the longest such part of them, and they need never be parsed.
    fn line_column(&mut self, node: &mut Node, data: &[Column], mut encoder: Encoder) -> Name {
        let line = self.name("whole line");
        let mut columns = data.iter().map(|column| column.name.clone()).collect_vec();
        let keeps_all_rows = !node.any(&|op| {
            matches!(
                op,
                Op::Filter(_)
                    | Op::FirstRows(_)
                    | Op::Limit { .. }
                    | Op::Sort { limit: Some(_), .. }
            )
        });
        if let Some(scan) = source_of_rows(node).filter(|_| self.environment.rules_are_on()) {
            let sources = data.iter().map(|column| data_column(scan, column)).collect_vec();
            let part = longest_stretch(&sources);
            let fields = sources[part.clone()].iter().flatten().copied().collect_vec();
            if part.len() == data.len() {
                let request = LineRequest { columns: fields, encoder };
                scan.columns.push((line.clone(), ScanOutput::Line(request)));
                return line;
            }
            // A row that is not written must not be refused for what its line would hold.
            if part.len() >= FEWEST_COPIED_FIELDS
                && keeps_all_rows
                && let Some((inner, outer)) = encoder.clone().split(part.clone())
            {
                let name = self.name("part of line");
                let request = LineRequest { columns: fields, encoder: inner };
                scan.columns.push((name.clone(), ScanOutput::Line(request)));
                columns.splice(part, [name]);
                encoder = outer;
            }
        }
        node.push(Op::Encode { columns, encoder, line: line.clone() });
        line
    }

    fn output_codec(&self) -> Result<Option<Codec>> {
        let settings = &self.environment.settings;
        let class = settings
            .get("mapreduce.output.fileoutputformat.compress.codec")
            .or(settings.get("mapred.output.compression.codec"));
        let codec = || class.map_or(Ok(Codec::Deflate), Codec::of_class);
        settings.flag("hive.exec.compress.output", false).then(codec).transpose()
    }
}

/// Where the most neighbours are `Some`.
fn longest_stretch<T>(items: &[Option<T>]) -> Range<usize> {
    let gaps = items.iter().positions(Option::is_none).chain([items.len()]);
    let stretches = gaps.scan(0, |start, gap| Some(std::mem::replace(start, gap + 1)..gap));
    stretches.max_by_key(Range::len).unwrap_or_default()
}

/// The scan that every row of `node` is a row of.
fn source_of_rows(node: &mut Node) -> Option<&mut TableScan> {
    match &mut node.op {
        Op::Scan(scan) => Some(scan),
        Op::Filter(_)
        | Op::Compute(_)
        | Op::FirstRows(_)
        | Op::Window { .. }
        | Op::Counter { .. }
        | Op::Sort { .. }
        | Op::Limit { .. }
        | Op::Sequential => source_of_rows(&mut node.inputs[0]),
        _ => None,
    }
}

/// Which data column of the table `column` is, if it has that column's type.
fn data_column(scan: &TableScan, column: &Column) -> Option<usize> {
    scan.data_column(&column.name).filter(|&index| scan.listing.columns[index].ty == column.ty)
}
