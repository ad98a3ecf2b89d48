//! TRANSFORM: pipes rows through an outside program.
//!
//! Needs each reducer's rows together and in their SORT BY order. Starts one process for each
//! reducer, or else for each partition, and none where there are no rows.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int32Type;
use chrono_tz::Tz;
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use futures::stream::Peekable;
use futures::{StreamExt, TryStreamExt, stream};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::sync::mpsc::Sender;

use super::operator::columns_at;
use super::{Batches, Operator, Run, batch_of};
use crate::error::Result;
use crate::formats::text::{Delimiters, Encoder, RowDecoder, line_bytes};
use crate::formats::{Format, Properties, Storage};
use crate::settings::Settings;
use crate::types::{Column, Type};
use crate::{bail, error};

/// The setting that says where programs run, if ADD FILE has given them files.
pub const TRANSFORM_DIRECTORY: &str = "skep.transform.directory";
/// The only variables that a program inherits. Any other may be a secret.
const INHERITED: [&str; 8] =
    ["PATH", "HOME", "USER", "LANG", "LC_ALL", "TZ", "TMPDIR", "PYTHONPATH"];
/// How much of the end of a program's stderr an error quotes.
const STDERR_BYTES: usize = 2000;

/// A TRANSFORM clause.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Script {
    pub command: String,
    pub input_types: Vec<Type>,
    pub input_storage: Storage,
    pub output: Vec<Column>,
    pub output_storage: Storage,
    pub last_column_takes_rest: bool,
}

#[derive(Debug)]
pub struct ScriptExec {
    script: Script,
    /// The input columns to send.
    columns: Vec<usize>,
    reducer: Option<usize>,
    encoder: Encoder,
    output: Arc<Delimiters>,
    zone: Tz,
    /// Where ADD FILE put the session's files.
    directory: Option<PathBuf>,
}

/// Batches, each of one reducer.
type Feed = Peekable<stream::BoxStream<'static, Result<(i32, RecordBatch)>>>;
type Sink = Sender<datafusion::error::Result<RecordBatch>>;

impl ScriptExec {
    pub fn new(
        script: Script,
        columns: Vec<usize>,
        reducer: Option<usize>,
        settings: &Settings,
    ) -> Result<Self> {
        let (zone, directory) =
            (settings.time_zone(), settings.get(TRANSFORM_DIRECTORY).map(PathBuf::from));
        let delimiters =
            |storage: &Storage| match Format::of(storage, &Properties::new())?.as_text() {
                Some(text) => Ok(Delimiters::clone(&text.delimiters)),
                None => bail!(
                    FeatureNotSupported,
                    "TRANSFORM exchanges only delimited text, not {}",
                    storage.serde
                ),
            };
        let sent = script.input_types.iter().map(|ty| Column::new("", ty.clone())).collect();
        let input: Result<_> = delimiters(&script.input_storage);
        let encoder = Encoder::new(sent, Arc::new(input?), zone).unchecked();
        let mut output = delimiters(&script.output_storage)?;
        output.last_column_takes_rest |= script.last_column_takes_rest;
        Ok(Self { script, columns, reducer, encoder, output: Arc::new(output), zone, directory })
    }

    fn by_reducer(&self, batch: &RecordBatch) -> Vec<Result<(i32, RecordBatch)>> {
        let Some(column) = self.reducer else {
            return (batch.num_rows() > 0).then(|| Ok((0, batch.clone()))).into_iter().collect();
        };
        let mut start = 0;
        let runs =
            batch.column(column).as_primitive::<Int32Type>().values().chunk_by(|a, b| a == b).map(
                |run| {
                    start += run.len();
                    Ok((run[0], batch.slice(start - run.len(), run.len())))
                },
            );
        runs.collect()
    }

    /// Runs one process over the rows of the reducer that is next in `feed`.
    async fn run_process(
        &self,
        first: (i32, RecordBatch),
        feed: &mut Feed,
        sink: &Sink,
        run: &Run,
    ) -> Result<()> {
        let mut words = split_command(&self.script.command).into_iter();
        let program = words.next().unwrap_or_default();
        let mut command = Command::new(&program);
        command.args(words).env_clear().process_group(0).kill_on_drop(true);
        command.envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        if let Some(directory) = &self.directory {
            let mut path = std::env::var_os("PATH").unwrap_or_default();
            path.extend([":".as_ref(), directory.as_os_str()]);
            command.current_dir(directory).env("PATH", path);
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(|cause| {
            error!(
                ExternalRoutineException,
                "cannot start the TRANSFORM program \"{program}\": {cause}"
            )
            .hint("The command does not go through a shell. For pipes, write sh -c \"...\".")
        })?;
        let mut group = KillOnDrop(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            bail!(Internal, "a TRANSFORM program has no pipes");
        };
        let ((), (), stderr) = tokio::try_join!(
            self.send(first, feed, stdin),
            self.receive(stdout, sink, run),
            tail(stderr)
        )?;
        let status = child.wait().await?;
        group.0 = None;
        if !status.success() {
            bail!(
                ExternalRoutineException,
                "the TRANSFORM program {:?} failed ({status}): {}",
                self.script.command,
                stderr.trim()
            );
        }
        Ok(())
    }

    async fn send(
        &self,
        (reducer, first): (i32, RecordBatch),
        feed: &mut Feed,
        mut stdin: ChildStdin,
    ) -> Result<()> {
        let (mut next, mut listening) = (Some(first), true);
        while let Some(batch) = next {
            if listening {
                let lines =
                    self.encoder.encode(&columns_at(&batch, &self.columns), batch.num_rows())?;
                // A program may stop reading, as `head` does. Its exit status tells if it failed.
                listening = stdin.write_all(line_bytes(&lines)).await.is_ok();
            }
            let is_mine =
                |next: &Result<(i32, _)>| !matches!(next, Ok((other, _)) if *other != reducer);
            next = std::pin::Pin::new(&mut *feed)
                .next_if(is_mine)
                .await
                .transpose()?
                .map(|(_, batch)| batch);
        }
        Ok(())
    }

    async fn receive(&self, mut stdout: ChildStdout, sink: &Sink, run: &Run) -> Result<()> {
        let all: Vec<_> = (0..self.script.output.len()).collect();
        let mut decoder = RowDecoder::new(&self.script.output, &all, &self.output, self.zone)?;
        let (mut bytes, mut ended) = (Vec::new(), false);
        while !ended {
            bytes.reserve(256 << 10);
            let before = bytes.len();
            ended = stdout.read_buf(&mut bytes).await? == 0;
            bytes.extend((ended && before > 0).then_some(b'\n'));
            let Some(last) = memchr::memrchr(b'\n', &bytes[before..]) else { continue };
            let rows = decoder.decode_block(&bytes[..=before + last]);
            bytes.drain(..=before + last);
            // If nobody listens any more, this task is about to be dropped.
            let _ = sink.send(Ok(batch_of(&run.schema, decoder.finish()?, rows)?)).await;
        }
        Ok(())
    }
}

/// Hive's `ScriptOperator.splitArgs`: a space outside quotes ends a word, and the quotes go.
fn split_command(command: &str) -> Vec<String> {
    let (mut words, mut word, mut open) = (Vec::new(), None::<String>, None);
    for character in command.chars() {
        match (character, open) {
            (' ', None) => words.extend(word.take()),
            ('\'' | '"', None) => (open, word) = (Some(character), Some(word.unwrap_or_default())),
            _ if open == Some(character) => open = None,
            _ => word.get_or_insert_default().push(character),
        }
    }
    words.extend(word);
    words
}

impl Operator for ScriptExec {
    fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let this = self.clone();
        let mut feed = run
            .read()?
            .map_ok(move |batch| stream::iter(this.by_reducer(&batch)))
            .try_flatten()
            .boxed()
            .peekable();
        let mut output = RecordBatchReceiverStream::builder(run.schema.clone(), 2);
        let sink = output.tx();
        output.spawn(async move {
            while let Some(first) = feed.try_next().await? {
                self.run_process(first, &mut feed, &sink, &run).await?;
            }
            Ok(())
        });
        Ok(output.build().err_into().boxed())
    }
}

async fn tail(mut stream: impl AsyncRead + Unpin) -> Result<String> {
    let mut bytes = Vec::with_capacity(4 * STDERR_BYTES);
    while stream.read_buf(&mut bytes).await? > 0 {
        bytes.drain(..bytes.len().saturating_sub(STDERR_BYTES));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Ends a whole pipeline, not just its shell, when the statement is cancelled or fails.
struct KillOnDrop(Option<Pid>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}
