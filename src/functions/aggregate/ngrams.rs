//! The most frequent word sequences. Hive estimates their counts; these are exact.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, ListBuilder, StringViewBuilder};
use datafusion::common::ScalarValue;
use itertools::Itertools;

use super::Aggregate;
use super::collect::{Keep, collect};
use crate::bail;
use crate::error::Result;
use crate::functions::call::Call;
use crate::types::nested::{list, record};
use crate::types::{Column, Type};

pub fn ngrams(call: Call) -> Result<Aggregate> {
    let call = call.arity(3..=4)?;
    let length = call.constant_integer(1)?.clamp(0, u16::MAX.into());
    most_frequent(&call, vec![None; length as usize])
}

pub fn context_ngrams(call: Call) -> Result<Aggregate> {
    let call = call.arity(3..=4)?.convert(1, &Type::array(Type::String))?;
    let Some(ScalarValue::List(phrase)) = call.literal(1) else {
        return Err(call.not_constant(1, "array of strings"));
    };
    most_frequent(
        &call,
        phrase.values().as_string_view().iter().map(|word| word.map(String::from)).collect(),
    )
}

/// Counts the words that fill the gaps of `phrase`, wherever its other words match.
fn most_frequent(call: &Call, phrase: Vec<Option<String>>) -> Result<Aggregate> {
    let wanted = call.constant_integer(2)?;
    if wanted < 1 || !phrase.contains(&None) {
        bail!(
            InvalidParameterValue,
            "{} needs at least one word to find and one result",
            call.function.name
        );
    }
    let words = Type::array(Type::String);
    let text = if *call.ty(0) == words { call.apply("array", [call.arg(0)])? } else { call.arg(0) };
    let text = call.step(vec![text]).takes(&[Type::array(words.clone())])?.arg(0);
    let entry =
        Type::Struct(vec![Column::new("ngram", words), Column::new("estfrequency", Type::Double)]);
    collect("ngrams", text, Keep::All, false).then(|texts| {
        call.step(vec![texts, call.arg(1), call.arg(2)]).kernel(
            Type::array(entry.clone()),
            move |batch| {
                let texts = batch.entries(0).as_list::<i32>();
                let sentences = texts.values().as_list::<i32>();
                let words: Vec<_> = sentences.values().as_string_view().iter().collect();
                let (mut grams, mut counts, mut lengths) =
                    (ListBuilder::new(StringViewBuilder::new()), Vec::new(), Vec::new());
                for group in batch.iter().map(|row| row.map_or(0..0, |row| row.list(0))) {
                    let (first, last) = (
                        texts.offsets()[group.start] as usize,
                        texts.offsets()[group.end] as usize,
                    );
                    let runs = sentences.offsets()[first..=last].windows(2).flat_map(|ends| {
                        words[ends[0] as usize..ends[1] as usize].windows(phrase.len())
                    });
                    let found = runs.filter_map(|run| fillers(run, &phrase)).counts();
                    let best = found
                        .into_iter()
                        .k_smallest_by(wanted as usize, |a, b| (b.1, &a.0).cmp(&(a.1, &b.0)));
                    lengths.push(best.len());
                    for (gram, count) in best {
                        grams.append_value(gram);
                        counts.push(count as f64);
                    }
                }
                let columns: [ArrayRef; 2] =
                    [Arc::new(grams.finish()), Arc::new(Float64Array::from(counts))];
                let entries = record(&entry, columns.to_vec(), columns[0].len(), None)?;
                let nulls = lengths.iter().map(|length| *length > 0).collect();
                list(batch.ty, lengths, entries, Some(nulls))
            },
        )
    })
}

fn fillers<'a>(run: &[Option<&'a str>], phrase: &[Option<String>]) -> Option<Vec<Option<&'a str>>> {
    let pairs = || run.iter().zip(phrase);
    let matches = pairs().all(|(word, fixed)| fixed.is_none() || *word == fixed.as_deref());
    matches.then(|| pairs().filter(|(_, fixed)| fixed.is_none()).map(|(word, _)| *word).collect())
}
