//! The two calls that skep adds to those of `datafusion-distributed`, and how errors cross both.

use std::marker::PhantomData;

use bytes::{Buf, BufMut};
use datafusion::error::DataFusionError;
use futures::Stream;
use http::uri::PathAndQuery;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tonic::client::Grpc;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::transport::Channel;
use tonic::{Request, Status, Streaming};
use uuid::Uuid;

use crate::error;
use crate::error::{Code, Error, Result};
use crate::exec::Progress;
use crate::formats::Unparsed;

/// Processes work together only if they agree on this. `build.rs` makes the fingerprint.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "+", env!("SKEP_FINGERPRINT"));

/// Gives a [`Description`].
pub const DESCRIBE: &str = "/skep.Worker/Describe";
/// Takes an [`Order`], and gives [`Report`]s until the caller has closed its side.
pub const RUN: &str = "/skep.Worker/Run";

/// Starts one of skep's own errors, in the text that is all that a library passes on.
const SEAL: &str = "skep error ";
/// An error travels in a header, which has little room. This is what its JSON may take.
const ERROR_BYTES: usize = 4000;

/// What a worker says of itself. Every version must be able to read another's `version`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Description {
    pub version: String,
    /// Hashes may differ between kinds of processor.
    pub architecture: String,
    /// Tells one process under two addresses from two processes.
    pub instance: u64,
    pub threads: usize,
    pub memory_limit: usize,
    pub memory_used: usize,
    pub allows_transform: bool,
    pub is_leaving: bool,
    pub running: usize,
    /// How many statements it has been given since it started.
    pub statements: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub version: String,
    /// Of this attempt at the statement.
    pub id: u128,
    pub statement: String,
}

impl Order {
    pub fn id(&self) -> Uuid {
        Uuid::from_u128(self.id)
    }
}

/// What one worker has done for a statement so far.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub progress: Progress,
    /// Only the last report has these and the rest.
    pub steps: Option<Vec<Measurement>>,
    pub unparsed: Option<Unparsed>,
}

/// What one step of a plan did.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Measurement {
    pub rows: usize,
    pub seconds: f64,
    pub spilled_bytes: usize,
    /// What crossed the network, if the step is an exchange.
    pub shuffled_bytes: Option<usize>,
}

impl Measurement {
    /// Adds what the step did at the same time in another process.
    #[must_use]
    pub fn beside(self, other: Self) -> Self {
        Self {
            rows: self.rows + other.rows,
            seconds: self.seconds.max(other.seconds),
            spilled_bytes: self.spilled_bytes + other.spilled_bytes,
            shuffled_bytes: self.shuffled_bytes.zip(other.shuffled_bytes).map(|(a, b)| a + b),
        }
    }
}

/// Starts a call. Its answers come as a stream, even if there is only one.
pub async fn call<Sent, Received>(
    channel: Channel,
    path: &'static str,
    messages: impl Stream<Item = Sent> + Send + 'static,
) -> Result<Streaming<Received>>
where
    Sent: Serialize + Send + Sync + 'static,
    Received: DeserializeOwned + Send + Sync + 'static,
{
    let mut client = Grpc::new(channel).max_decoding_message_size(usize::MAX);
    client.ready().await.map_err(|cause| lost(&cause))?;
    let (request, path) = (Request::new(messages), PathAndQuery::from_static(path));
    let response = client.streaming(request, path, Json::default()).await;
    Ok(response.map_err(from_status)?.into_inner())
}

/// The failure of a worker or of the way to it, as opposed to one of the statement.
pub fn lost(cause: &(dyn std::error::Error + 'static)) -> Error {
    let root = std::iter::successors(Some(cause), |cause| cause.source()).last().unwrap_or(cause);
    let text = root.downcast_ref().map_or(root.to_string(), |it: &Status| it.message().to_owned());
    // rustls goes on to tell a programmer where to read about a connection that just ends.
    error!(SystemError, "{}", text.split(" without sending TLS").next().unwrap_or_default())
}

/// Whether another attempt at the statement may succeed.
pub fn is_lost(error: &Error) -> bool {
    error.code() == Code::SystemError
}

/// An error whose message alone holds all of `error`, or as much as can travel.
pub fn seal(error: &Error) -> Error {
    let mut most = ERROR_BYTES;
    loop {
        let hint = error.remedy().map(|hint| abridged(hint, most));
        let parts = serde_json::json!([error.code(), abridged(error.message(), most), hint]);
        let json = parts.to_string();
        if json.len() <= ERROR_BYTES {
            return Error::new(error.code(), format!("{SEAL}{json}"));
        }
        most /= 2;
    }
}

/// About `most` bytes of `text`. A long value tends to be in the middle, and the cause at an end.
fn abridged(text: &str, most: usize) -> String {
    if text.len() <= most {
        return text.to_owned();
    }
    let start = &text[..text.floor_char_boundary(most / 2)];
    let end = &text[text.ceil_char_boundary(text.len() - most / 2)..];
    format!("{start}...{end}")
}

fn unseal(text: &str) -> Option<Error> {
    let mut json = serde_json::Deserializer::from_str(text.split_once(SEAL)?.1);
    let (code, message, hint) = <(Code, String, Option<String>)>::deserialize(&mut json).ok()?;
    Some(hint.into_iter().fold(Error::new(code, message), Error::hint))
}

pub fn to_status(error: Error) -> Status {
    Status::aborted(seal(&error).message())
}

pub fn from_status(status: Status) -> Error {
    unseal(status.message()).unwrap_or_else(|| lost(&status))
}

/// The error of a stream of rows from another task.
pub fn from_exchange(cause: DataFusionError) -> Error {
    let failure = lost(&cause).within("a connection between workers failed");
    let error = Error::from(cause);
    let is_spent = matches!(error.code(), Code::DiskFull | Code::OutOfMemory);
    unseal(error.message()).unwrap_or(if is_spent { error } else { failure })
}

/// gRPC messages as JSON.
pub struct Json<Sent, Received>(PhantomData<(Sent, Received)>);

impl<Sent, Received> Default for Json<Sent, Received> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Sent, Received> Codec for Json<Sent, Received>
where
    Sent: Serialize + Send + 'static,
    Received: DeserializeOwned + Send + 'static,
{
    type Encode = Sent;
    type Decode = Received;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self::default()
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<Sent: Serialize, Received> Encoder for Json<Sent, Received> {
    type Item = Sent;
    type Error = Status;

    fn encode(&mut self, message: Sent, bytes: &mut EncodeBuf<'_>) -> Result<(), Status> {
        serde_json::to_writer(bytes.writer(), &message)
            .map_err(|cause| Status::internal(cause.to_string()))
    }
}

impl<Sent, Received: DeserializeOwned> Decoder for Json<Sent, Received> {
    type Item = Received;
    type Error = Status;

    fn decode(&mut self, bytes: &mut DecodeBuf<'_>) -> Result<Option<Received>, Status> {
        serde_json::from_slice(&bytes.copy_to_bytes(bytes.remaining()))
            .map(Some)
            .map_err(|cause| Status::invalid_argument(cause.to_string()))
    }
}
