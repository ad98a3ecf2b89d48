//! Which files a scan reads: partition, bucket and file pruning, sampling, and splits.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StringViewArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{filter, take};
use arrow::datatypes::{Field, Schema};
use chrono_tz::Tz;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::build::physical;
use super::engine::Environment;
use super::explain::{self, count};
use super::nodes::{Sample, TableRead};
use super::tree::Name;
use crate::error::Result;
use crate::exec::{Part, ScanOutput, Split, batch_of};
use crate::formats::{AVRO_SCHEMA, Bucketing, DataFile, Format, true_rows};
use crate::types::{Column, Type, cast, hive_hash};
use crate::warehouse::{DEFAULT_PARTITION, Partition, Table, partition_name, value_texts};

/// Less than this is not worth another thread.
const BYTES_PER_THREAD: u64 = 1 << 20;
const SPLIT_BYTES: std::ops::RangeInclusive<u64> = 4 << 20..=32 << 20;
/// How many partitions EXPLAIN names.
const PARTITIONS_SHOWN: usize = 3;

/// A worker is sent all of this, but only its own splits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listing {
    pub table_name: String,
    pub columns: Arc<[Column]>,
    pub partition_keys: Vec<Column>,
    /// For each partition key, whether it has one value in the partitions that are left.
    pub is_constant: Vec<bool>,
    #[serde(skip)]
    pub splits: Arc<[Split]>,
    pub bytes: u64,
    /// How many threads the splits can keep busy.
    pub threads: usize,
    pub rows_per_split: Option<usize>,
    /// Whether a second pass can go straight to the rows that it wants.
    pub is_rereadable: bool,
    /// How the files are divided, if they all are alike and can be trusted to be.
    pub bucketing: Option<Bucketing>,
    /// The partitions and files, for EXPLAIN.
    pub description: String,
}

impl Listing {
    /// Takes the conditions that pruning settles out of `conditions`, which name `outputs`.
    pub fn new(
        read: &TableRead,
        outputs: &[(Name, ScanOutput)],
        conditions: &mut Vec<Expr>,
        environment: &Environment,
    ) -> Result<Self> {
        let table = &read.table;
        let mut take_those_on = |test: fn(&ScanOutput) -> bool| -> Vec<Expr> {
            let is_known =
                |name: &Name| outputs.iter().any(|(other, output)| other == name && test(output));
            let is_settled = |condition: &mut Expr| {
                !condition.is_volatile()
                    && condition.column_refs().iter().all(|column| is_known(&column.name))
            };
            conditions.extract_if(.., is_settled).collect()
        };
        let on_keys = take_those_on(|output| matches!(output, ScanOutput::PartitionKey(_)));
        let on_files = take_those_on(|output| {
            matches!(output, ScanOutput::PartitionKey(_) | ScanOutput::FileName)
        });
        let pruner = Pruner { table, outputs };
        let (partitions, keys) = pruner.partitions(read, on_keys, environment)?;

        let mut files = Vec::new();
        let (mut pruned_buckets, mut bucketing) = (false, table.bucketing.clone());
        for (number, mut listed) in read.snapshot.files(table, &partitions)?.into_iter().enumerate()
        {
            let partition = &partitions[number];
            let is_trusted = partition.bucketing.is_some()
                && read.snapshot.trusts_buckets(table, partition, &listed);
            bucketing.take_if(|bucketing| {
                let has_bucket =
                    |file| bucket_of(file).is_some_and(|bucket| bucket < bucketing.count);
                !(is_trusted
                    && partition.bucketing.as_ref() == Some(bucketing)
                    && partition.columns == table.columns
                    && listed.iter().all(has_bucket))
            });
            if is_trusted && let Some(buckets) = pruner.buckets(partition, conditions)? {
                listed
                    .retain(|file| bucket_of(file).is_none_or(|bucket| buckets.contains(&bucket)));
                pruned_buckets = true;
            }
            files
                .extend(listed.into_iter().filter(|file| file.size > 0).map(|file| (number, file)));
        }
        let files = pruner.files(files, &keys, on_files)?;

        let is_constant = |key| partitions.iter().map(|it| &it.values[key]).all_equal();
        let mut listing = Self {
            table_name: table.qualified_name(),
            columns: table.columns.as_slice().into(),
            partition_keys: table.partition_keys.clone(),
            is_constant: (0..keys.len()).map(is_constant).collect(),
            splits: Arc::default(),
            bytes: 0,
            threads: 1,
            rows_per_split: None,
            is_rereadable: false,
            bucketing,
            description: String::new(),
        };
        listing.split(read, &partitions, files, &keys, environment)?;
        listing.description = listing.describe(&partitions, pruned_buckets);
        Ok(listing)
    }

    fn describe(&self, partitions: &[Arc<Partition>], pruned_buckets: bool) -> String {
        let mut facts = Vec::new();
        if !self.partition_keys.is_empty() {
            let names =
                partitions.iter().map(|it| partition_name(&self.partition_keys, &it.values));
            let more = (partitions.len() > PARTITIONS_SHOWN).then(|| "...".to_owned());
            let names = names.take(PARTITIONS_SHOWN).chain(more).join(", ");
            let names = if names.is_empty() { names } else { format!(" ({names})") };
            facts.push(format!("{}{names}", count(partitions.len(), "partition")));
        }
        facts.extend(pruned_buckets.then(|| "only the buckets that can match".to_owned()));
        let files = self.splits.iter().filter(|split| split.range.start == 0).count();
        let formats =
            self.splits.iter().map(|split| split.part.format.name()).dedup().unique().join(" and ");
        facts.push(count(files, format!("{formats} file").trim_start()));
        facts.push(explain::bytes(self.bytes));
        facts.join(", ")
    }

    /// `files` come with the number of their partition, whose values are that row of `keys`.
    fn split(
        &mut self,
        read: &TableRead,
        partitions: &[Arc<Partition>],
        files: Vec<(usize, DataFile)>,
        keys: &[ArrayRef],
        environment: &Environment,
    ) -> Result<()> {
        let total: u64 = files.iter().map(|(_, file)| file.size).sum();
        let even = (total / (8 * environment.threads as u64))
            .clamp(*SPLIT_BYTES.start(), *SPLIT_BYTES.end());
        let mut size = environment
            .settings
            .number("skep.split.bytes")?
            .filter(|&size| size > 0)
            .unwrap_or(even);
        // As in Hive, a sample by size is whole splits.
        let mut wanted = u64::MAX;
        match read.sample {
            Some(Sample::Rows(rows)) => {
                (self.rows_per_split, size) = (usize::try_from(rows).ok(), u64::MAX)
            }
            Some(Sample::Percent(percent)) => {
                wanted = (total as f64 * percent / 100.0).ceil() as u64
            }
            Some(Sample::Bytes(bytes)) => wanted = bytes,
            None => {}
        }
        let mut layouts = HashMap::new();
        let mut splits = Vec::new();
        for (number, files) in &files.into_iter().chunk_by(|(number, _)| *number) {
            let layout = &partitions[number].layout;
            let (format, columns) = match layouts.get(&Arc::as_ptr(layout)) {
                Some(known) => known,
                None => &*layouts
                    .entry(Arc::as_ptr(layout))
                    .or_insert(self.format_of(&read.table, &partitions[number])?),
            };
            let values =
                keys.iter().map(|key| ScalarValue::try_from_array(key, number)).try_collect()?;
            let part = Arc::new(Part { format: format.clone(), columns: columns.clone(), values });
            for (_, file) in files {
                let pieces =
                    if part.format.is_splittable(&file) { file.size.div_ceil(size) } else { 1 };
                let step = file.size.div_ceil(pieces);
                for start in
                    (0..pieces).map(|piece| piece * step).filter(|&start| start < file.size)
                {
                    if self.bytes < wanted {
                        let range = start..file.size.min(start + step);
                        self.bytes += range.end - start;
                        let (number, file, part) = (splits.len(), file.clone(), part.clone());
                        splits.push(Split { number, file, range, part });
                    }
                }
            }
        }
        self.threads =
            (self.bytes.div_ceil(size.min(BYTES_PER_THREAD)) as usize).min(splits.len()).max(1);
        self.is_rereadable = splits.iter().all(|it| it.part.format.is_splittable(&it.file));
        self.splits = splits.into();
        Ok(())
    }

    fn format_of(&self, table: &Table, partition: &Partition) -> Result<(Format, Arc<[Column]>)> {
        // A partition of an Avro table is read by the table's current schema.
        let mut properties = Cow::Borrowed(&table.properties);
        if let Some(schema) = table.storage.properties.get(AVRO_SCHEMA) {
            properties.to_mut().entry(AVRO_SCHEMA.to_owned()).or_insert_with(|| schema.clone());
        }
        let format = Format::of(&partition.storage, &properties)?;
        let columns = if format.is_self_describing() {
            self.columns.clone()
        } else {
            partition.columns.as_slice().into()
        };
        Ok((format, columns))
    }

    /// The numbers of each bucket's splits.
    pub fn splits_by_bucket(&self) -> Vec<Vec<usize>> {
        let mut buckets =
            vec![
                Vec::new();
                self.bucketing.as_ref().map_or(1, |bucketing| bucketing.count as usize)
            ];
        for (number, split) in self.splits.iter().enumerate() {
            buckets[bucket_of_split(split)].push(number);
        }
        buckets
    }

    pub fn has_one_file_a_bucket(&self) -> bool {
        self.splits
            .iter()
            .filter(|split| split.range.start == 0)
            .map(|split| bucket_of(&split.file))
            .all_unique()
    }
}

struct Pruner<'a> {
    table: &'a Table,
    outputs: &'a [(Name, ScanOutput)],
}

impl Pruner<'_> {
    /// The partitions that pass `conditions`, and an array of their values for each key.
    fn partitions(
        &self,
        read: &TableRead,
        conditions: Vec<Expr>,
        environment: &Environment,
    ) -> Result<(Vec<Arc<Partition>>, Vec<ArrayRef>)> {
        let zone = environment.settings.time_zone();
        let mut equal = Vec::new();
        for (number, key) in self.table.partition_keys.iter().enumerate() {
            let values = self.allowed_values(
                &conditions,
                |output| matches!(output, ScanOutput::PartitionKey(at) if *at == number),
            );
            let printed =
                values.map(|values| cast(&values, &key.ty, &Type::String, zone)).transpose()?;
            equal.push(printed.map(|printed| {
                printed.as_string_view().iter().flatten().map(str::to_owned).collect()
            }));
        }
        let sieve = |texts: &[StringViewArray]| {
            let rows = texts.first().map_or(0, Array::len);
            let passes = self.evaluate(conditions.clone(), &self.keys(texts, zone)?, None, rows)?;
            Ok(passes.map_or(BooleanBuffer::new_set(rows), true_rows))
        };
        let sieve = (!conditions.is_empty()).then_some(&sieve as _);
        let mut partitions = read.snapshot.sifted_partitions(self.table, &equal, sieve)?;
        let texts = value_texts(self.table, partitions.iter().map(|partition| &partition.values));
        let mut keys = self.keys(&texts, zone)?;
        if let Some(passes) = self.evaluate(conditions, &keys, None, partitions.len())? {
            keys = keys.iter().map(|key| filter(key, &passes)).try_collect()?;
            partitions = passing(partitions, &passes);
        }
        Ok((partitions, keys))
    }

    /// The partitions' values in the types of the keys.
    fn keys(&self, texts: &[StringViewArray], zone: Tz) -> Result<Vec<ArrayRef>> {
        let array = |(texts, key): (&StringViewArray, &Column)| {
            // As in Hive, a text key shows the default partition's name, and any other key NULL.
            let texts = match key.ty.is_text() && texts.null_count() > 0 {
                true => texts.iter().map(|text| text.or(Some(DEFAULT_PARTITION))).collect(),
                false => texts.clone(),
            };
            cast(&(Arc::new(texts) as ArrayRef), &Type::String, &key.ty, zone)
        };
        texts.iter().zip(&self.table.partition_keys).map(array).collect()
    }

    fn files(
        &self,
        files: Vec<(usize, DataFile)>,
        keys: &[ArrayRef],
        conditions: Vec<Expr>,
    ) -> Result<Vec<(usize, DataFile)>> {
        if conditions.is_empty() {
            return Ok(files);
        }
        let partitions: arrow::array::UInt64Array =
            files.iter().map(|(number, _)| *number as u64).collect();
        let keys: Vec<_> = keys.iter().map(|key| take(key, &partitions, None)).try_collect()?;
        let names =
            Arc::new(StringViewArray::from_iter_values(files.iter().map(|(_, file)| file.url())));
        let passes = self.evaluate(conditions, &keys, Some(names), files.len())?;
        Ok(passes.map(|passes| passing(files, &passes)).unwrap_or_default())
    }

    /// The only buckets that can hold matching rows, if `conditions` fix every bucketing column.
    fn buckets(&self, partition: &Partition, conditions: &[Expr]) -> Result<Option<Vec<u32>>> {
        let Some(bucketing) = &partition.bucketing else { return Ok(None) };
        let (mut values, mut types) = (Vec::new(), Vec::new());
        for &column in &bucketing.columns {
            let allowed = self.allowed_values(
                conditions,
                |output| matches!(output, ScanOutput::Data(at) if *at == column),
            );
            let ty = partition.columns.get(column).map(|column| &column.ty);
            // Equal doubles, such as the two zeros, can hash apart.
            let is_sure = |ty: &&Type| {
                Some(*ty) == self.table.columns.get(column).map(|column| &column.ty)
                    && !matches!(ty, Type::Float | Type::Double)
            };
            match (allowed, ty.filter(is_sure)) {
                (Some(allowed), Some(ty)) if allowed.len() == 1 || bucketing.columns.len() == 1 => {
                    values.push(allowed);
                    types.push(ty.clone());
                }
                _ => return Ok(None),
            }
        }
        let hashes = hive_hash(&values, &types, bucketing.version)?;
        Ok(Some(
            hashes
                .values()
                .iter()
                .map(|hash| (hash & i32::MAX).cast_unsigned() % bucketing.count)
                .collect(),
        ))
    }

    /// The values that some condition limits the chosen output to.
    fn allowed_values(
        &self,
        conditions: &[Expr],
        chosen: impl Fn(&ScanOutput) -> bool,
    ) -> Option<ArrayRef> {
        let name = &self.outputs.iter().find(|(_, output)| chosen(output))?.0;
        ScalarValue::iter_to_array(
            conditions.iter().find_map(|condition| literals_for(name, condition))?,
        )
        .ok()
    }

    fn evaluate(
        &self,
        conditions: Vec<Expr>,
        keys: &[ArrayRef],
        names: Option<ArrayRef>,
        rows: usize,
    ) -> Result<Option<BooleanArray>> {
        let Some(condition) = conjunction(conditions) else { return Ok(None) };
        let known = self.outputs.iter().filter_map(|(name, output)| {
            let array = match output {
                ScanOutput::PartitionKey(key) => keys[*key].clone(),
                ScanOutput::FileName => names.clone()?,
                _ => return None,
            };
            Some((Field::new(name, array.data_type().clone(), true), array))
        });
        let (fields, arrays): (Vec<_>, Vec<_>) = known.unzip();
        let batch = batch_of(&Arc::new(Schema::new(fields)), arrays, rows)?;
        let passes = physical(&condition, &batch.schema())?.evaluate(&batch)?.into_array(rows)?;
        Ok(Some(passes.as_boolean_opt().cloned().unwrap_or_else(|| BooleanArray::new_null(rows))))
    }
}

fn passing<T>(items: Vec<T>, passes: &BooleanArray) -> Vec<T> {
    items
        .into_iter()
        .zip(passes)
        .filter(|(_, passes)| *passes == Some(true))
        .map(|(item, _)| item)
        .collect()
}

/// The constants that `condition` says the column must equal one of.
fn literals_for(name: &str, condition: &Expr) -> Option<Vec<ScalarValue>> {
    let is_column = |expr: &Expr| matches!(expr, Expr::Column(column) if column.name == name);
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) if is_column(left) => {
            Some(vec![right.as_literal()?.clone()])
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) if is_column(right) => {
            Some(vec![left.as_literal()?.clone()])
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            Some([literals_for(name, left)?, literals_for(name, right)?].concat())
        }
        Expr::InList(list) if !list.negated && is_column(&list.expr) => {
            list.list.iter().map(|item| item.as_literal().cloned()).collect()
        }
        _ => None,
    }
}

pub fn bucket_of_split(split: &Split) -> usize {
    bucket_of(&split.file).unwrap_or(0) as usize
}

/// The number that a bucket file's name starts with.
fn bucket_of(file: &DataFile) -> Option<u32> {
    file.path.name().to_str()?.split_once('_')?.0.parse().ok()
}
