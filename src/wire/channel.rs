//! One connection's bytes, as messages.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use pgwire::messages::Message;
use rustls::{ServerConfig, ServerConnection};

use crate::error::{Error, Result};
use crate::session::Backend;
use crate::{bail, error};

/// The longest message before login.
pub const MAX_LOGIN_BYTES: usize = 10_000;
/// The longest message after it, and so the longest statement.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// Output is sent when there is this much of it.
const FLUSH_BYTES: usize = 64 << 10;
/// How much input is read ahead to see whether the client has gone.
const READ_AHEAD_BYTES: usize = 1 << 20;
/// How often a blocked write looks whether its session has been terminated.
const WRITE_PATIENCE: Duration = Duration::from_millis(100);
const LINGER: Duration = Duration::from_secs(2);

pub struct Channel {
    socket: Arc<TcpStream>,
    tls: Option<Box<ServerConnection>>,
    input: BytesMut,
    scratch: Box<[u8]>,
    /// Messages that are not yet sent.
    pub output: Vec<u8>,
    /// When a read gives up.
    pub deadline: Option<Instant>,
    read_timeout: Option<Duration>,
    pub backend: Option<Arc<Backend>>,
}

trait Duplex: Read + Write {}
impl<T: Read + Write> Duplex for T {}

impl Channel {
    pub fn new(socket: TcpStream) -> io::Result<Self> {
        socket.set_nonblocking(false)?;
        socket.set_nodelay(true)?;
        socket.set_write_timeout(Some(WRITE_PATIENCE))?;
        Ok(Self {
            socket: Arc::new(socket),
            tls: None,
            input: BytesMut::new(),
            scratch: vec![0; 8 << 10].into(),
            output: Vec::new(),
            deadline: None,
            read_timeout: None,
            backend: None,
        })
    }

    pub fn socket(&self) -> &Arc<TcpStream> {
        &self.socket
    }

    pub fn is_encrypted(&self) -> bool {
        self.tls.is_some()
    }

    pub fn start_tls(&mut self, config: Arc<ServerConfig>) -> Result<()> {
        // Bytes sent before the handshake could have been put there by anyone on the way.
        if !self.input.is_empty() {
            bail!(ProtocolViolation, "received unencrypted data after the request for TLS");
        }
        self.output.push(b'S');
        self.flush()?;
        self.tls = Some(ServerConnection::new(config).map_err(lost)?.into());
        Ok(())
    }

    /// The next message, with its type and length. The first of a connection has no type.
    pub fn read_frame(&mut self, is_typed: bool, limit: usize) -> Result<BytesMut> {
        let start = usize::from(is_typed);
        self.fill(start + 4)?;
        let length = (&self.input[start..]).get_u32() as usize;
        if length < 4 {
            bail!(ProtocolViolation, "a message cannot have length {length}");
        }
        if length > limit {
            bail!(ProgramLimitExceeded, "a message of {length} bytes is over the limit of {limit}");
        }
        self.fill(start + length)?;
        let frame = self.input.split_to(start + length);
        if length > READ_AHEAD_BYTES {
            // Lets the large allocation go with the frame.
            self.input = BytesMut::from(&self.input[..]);
        }
        Ok(frame)
    }

    fn fill(&mut self, wanted: usize) -> Result<()> {
        while self.input.len() < wanted {
            let left =
                self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if left == Some(Duration::ZERO) {
                bail!(QueryCanceled, "the client has been silent for too long");
            }
            self.receive_within(left)?;
        }
        Ok(())
    }

    /// Whether there is input, now or within `patience`.
    pub fn has_input(&mut self, patience: Duration) -> Result<bool> {
        Ok(!self.input.is_empty() || self.receive_within(Some(patience))?)
    }

    fn receive_within(&mut self, timeout: Option<Duration>) -> Result<bool> {
        if std::mem::replace(&mut self.read_timeout, timeout) != timeout {
            self.socket.set_read_timeout(timeout).map_err(lost)?;
        }
        self.receive()
    }

    /// Reads once. Returns whether anything came.
    fn receive(&mut self) -> Result<bool> {
        match with_stream(&self.socket, &mut self.tls, |stream| stream.read(&mut self.scratch)) {
            Ok(0) => Err(lost("the client closed it")),
            Ok(length) => {
                self.input.extend_from_slice(&self.scratch[..length]);
                Ok(true)
            }
            Err(error) if is_transient(&error) => Ok(false),
            Err(error) => Err(lost(error)),
        }
    }

    /// Fails if the client has closed the connection.
    pub fn probe(&mut self) -> Result<()> {
        self.socket.set_nonblocking(true).map_err(lost)?;
        let mut outcome = Ok(true);
        while matches!(outcome, Ok(true)) && self.input.len() < READ_AHEAD_BYTES {
            outcome = self.receive();
        }
        self.socket.set_nonblocking(false).map_err(lost)?;
        outcome.map(drop)
    }

    pub fn send(&mut self, message: &impl Message) -> Result<()> {
        let mut bytes = BytesMut::with_capacity(message.message_length() + 1);
        message
            .encode(&mut bytes)
            .map_err(|cause| error!(ProgramLimitExceeded, "cannot send the reply: {cause}"))?;
        self.output.extend_from_slice(&bytes);
        self.flush_if_full()
    }

    pub fn flush_if_full(&mut self) -> Result<()> {
        if self.output.len() >= FLUSH_BYTES { self.flush() } else { Ok(()) }
    }

    /// Blocks for as long as the client does not read.
    pub fn flush(&mut self) -> Result<()> {
        let mut sent = 0;
        let outcome = loop {
            let rest = &self.output[sent..];
            let step = |stream: &mut dyn Duplex| {
                if rest.is_empty() {
                    stream.flush().map(|()| None)
                } else {
                    stream.write(rest).map(Some)
                }
            };
            match with_stream(&self.socket, &mut self.tls, step) {
                Ok(None) => break Ok(()),
                Ok(Some(length)) => sent += length,
                Err(error) if is_transient(&error) && !self.must_give_up() => {}
                Err(error) => break Err(lost(error)),
            }
        };
        self.output.clear();
        self.output.shrink_to(4 * FLUSH_BYTES);
        outcome
    }

    fn must_give_up(&self) -> bool {
        self.backend.as_ref().is_some_and(|backend| backend.is_terminated())
            || self.deadline.is_some_and(|deadline| Instant::now() > deadline)
    }

    /// Sends what is left, and TLS's goodbye.
    pub fn close(&mut self) {
        self.deadline = Some(Instant::now() + Duration::from_secs(1));
        if self.flush().is_ok()
            && let Some(tls) = &mut self.tls
        {
            tls.send_close_notify();
            let _ = tls.write_tls(&mut &*self.socket);
        }
        let _ = self.socket.shutdown(std::net::Shutdown::Write);
    }

    /// Discards input for a while. Closing with input unread would reset the connection, and a
    /// client in the middle of a long message would never see why it was refused.
    pub fn linger(&mut self) {
        self.deadline = Some(Instant::now() + LINGER);
        while self.fill(1).is_ok() {
            self.input.clear();
        }
    }
}

fn with_stream<T>(
    mut socket: &TcpStream,
    tls: &mut Option<Box<ServerConnection>>,
    work: impl FnOnce(&mut dyn Duplex) -> T,
) -> T {
    match tls {
        Some(tls) => work(&mut rustls::Stream::new(&mut **tls, &mut socket)),
        None => work(&mut socket),
    }
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

fn lost(cause: impl std::fmt::Display) -> Error {
    error!(ConnectionFailure, "the connection is lost: {cause}")
}

/// Decodes a whole frame as `M`.
pub fn decode<M: Message>(mut frame: BytesMut) -> Result<M> {
    let decoded = M::decode(&mut frame, &pgwire::messages::DecodeContext::default());
    let decoded =
        decoded.map_err(|cause| error!(ProtocolViolation, "malformed message: {cause}"))?;
    decoded.ok_or_else(|| error!(ProtocolViolation, "malformed message"))
}

/// The text of the `index`th string in a frame. pgwire would replace bad bytes in silence.
pub fn text_of(frame: &[u8], index: usize) -> Result<&str> {
    let string = frame[5..]
        .split_inclusive(|byte| *byte == 0)
        .nth(index)
        .and_then(|string| string.strip_suffix(&[0]));
    super::decode::utf8(
        string.ok_or_else(|| error!(ProtocolViolation, "a string in the message has no end"))?,
    )
}

/// Appends a message, or a value in one, whose length is known only once it is written.
#[inline]
pub fn with_length<T>(
    out: &mut Vec<u8>,
    counts_itself: bool,
    write: impl FnOnce(&mut Vec<u8>) -> T,
) -> T {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    let value = write(out);
    let length = out.len() - start - if counts_itself { 0 } else { 4 };
    out[start..start + 4].copy_from_slice(&(length as u32).to_be_bytes());
    value
}
