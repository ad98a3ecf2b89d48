//! One connection's loop, and the simple query protocol.

use std::net::{Shutdown, TcpStream};
use std::ops::ControlFlow;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use pgwire::messages::response::{self, ReadyForQuery};
use pgwire::messages::startup::{BackendKeyData, ParameterStatus, SecretKey};

use super::channel::{Channel, MAX_MESSAGE_BYTES, text_of};
use super::login::log_in;
use super::peer::Peer;
use super::server::Shared;
use crate::error::{Code, Error, Result};
use crate::session::{STACK_BYTES, Session, TransactionStatus, offset_of};
use crate::settings::Settings;
use crate::{bail, error};

/// How long a silent client keeps the thread that answers it.
const IDLE: Duration = Duration::from_millis(100);

/// The settings whose changes the client is told of.
const REPORTED: &[&str] = &[
    "application_name",
    "client_encoding",
    "DateStyle",
    "default_transaction_read_only",
    "in_hot_standby",
    "integer_datetimes",
    "IntervalStyle",
    "is_superuser",
    "server_encoding",
    "server_version",
    "session_authorization",
    "standard_conforming_strings",
    "TimeZone",
];

pub(super) struct Connection<'a> {
    pub session: Session,
    pub peer: &'a mut Peer,
    /// The settings as the client last heard them.
    reported: Option<Arc<Settings>>,
    /// After an error in the extended protocol, everything up to Sync is ignored.
    is_skipping: bool,
    _seat: Seat<'a>,
}

/// One of the `max_connections` places.
struct Seat<'a>(&'a AtomicUsize);

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

pub fn serve(socket: TcpStream, server: &Shared) {
    let address = socket.peer_addr().map(|address| address.to_string()).unwrap_or_default();
    let Ok(channel) = Channel::new(socket) else { return };
    let mut peer = Peer::new(channel);
    let outcome = converse(&mut peer, server);
    let is_oversized =
        outcome.as_ref().is_err_and(|error| error.code() == Code::ProgramLimitExceeded);
    if let Err(error) = outcome {
        let error = peer
            .channel
            .backend
            .as_ref()
            .filter(|backend| backend.is_terminated())
            .and_then(|backend| backend.check().err())
            .unwrap_or(error);
        if error.code() != Code::ConnectionFailure {
            tracing::warn!(
                address,
                sqlstate = error.code().sqlstate(),
                error = error.message(),
                "connection ended"
            );
            peer.channel.deadline = Some(Instant::now() + Duration::from_secs(1));
            let _ = peer.send_error("FATAL", &error, None);
        }
    }
    peer.channel.close();
    if is_oversized {
        peer.channel.linger();
    }
}

fn converse(peer: &mut Peer, server: &Shared) -> Result<()> {
    apart(|| open(peer, server))?.map_or(Ok(()), |mut connection| connection.run())
}

/// `None` if the connection only carried a cancel request.
fn open<'a>(peer: &'a mut Peer, server: &'a Shared) -> Result<Option<Connection<'a>>> {
    peer.channel.deadline = Instant::now().checked_add(server.login_timeout);
    let Some(login) = log_in(&mut peer.channel, server)? else { return Ok(None) };
    let taken = server.sessions.fetch_add(1, Ordering::Relaxed);
    let _seat = Seat(&server.sessions);
    if taken >= server.max_connections {
        bail!(
            TooManyConnections,
            "sorry, too many clients already: max_connections is {}",
            server.max_connections
        );
    }
    let session = Session::open(&server.service, login.user, &login.database, &login.options)?;
    let (backend, socket) = (Arc::clone(session.backend()), Arc::downgrade(peer.channel.socket()));
    backend
        .on_terminate(move || drop(socket.upgrade().map(|socket| socket.shutdown(Shutdown::Read))));
    peer.channel.send(&BackendKeyData::new(backend.pid, SecretKey::I32(backend.secret)))?;
    peer.channel.backend = Some(backend);
    let mut connection = Connection { session, peer, reported: None, is_skipping: false, _seat };
    connection.ready()?;
    Ok(Some(connection))
}

/// Runs `work` on a thread that ends with it. A thread keeps its stack, and the allocator's pages
/// for every size that it has used, which would make an idle connection hold two megabytes.
fn apart<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let builder = thread::Builder::new().name("session".to_owned()).stack_size(STACK_BYTES);
        builder.spawn_scoped(scope, work)?.join().unwrap_or_else(|panic| resume_unwind(panic))
    })
}

impl Connection<'_> {
    fn run(&mut self) -> Result<()> {
        loop {
            let frame = self.next_message()?;
            if apart(|| self.answer_until_idle(frame))?.is_break() {
                return Ok(());
            }
        }
    }

    /// Breaks when the client says goodbye.
    fn answer_until_idle(&mut self, mut frame: BytesMut) -> Result<ControlFlow<()>> {
        while frame[0] != b'X' {
            self.answer(frame)?;
            if !self.peer.channel.has_input(IDLE)? {
                return Ok(ControlFlow::Continue(()));
            }
            frame = self.next_message()?;
        }
        Ok(ControlFlow::Break(()))
    }

    fn answer(&mut self, frame: BytesMut) -> Result<()> {
        match frame[0] {
            b'S' => {
                self.is_skipping = false;
                let outcome = self.session.sync(self.peer);
                self.finish(outcome.map_err(Failure::from))
            }
            // What follows a COPY that has failed.
            b'd' | b'c' | b'f' => Ok(()),
            b'Q' | b'F' | b'H' | b'P' | b'B' | b'D' | b'E' | b'C' if self.is_skipping => Ok(()),
            b'H' => self.peer.channel.flush(),
            b'Q' => {
                let outcome = text_of(&frame, 0)
                    .map_err(Failure::from)
                    .and_then(|text| self.simple_query(text));
                self.finish(outcome)
            }
            b'F' => self.finish(Err(error!(
                FeatureNotSupported,
                "the function call message is not supported"
            )
            .into())),
            b'P' | b'B' | b'D' | b'E' | b'C' => self.extended(frame).or_else(|failure| {
                self.is_skipping = true;
                self.report(failure).and_then(|()| self.peer.channel.flush())
            }),
            other => bail!(ProtocolViolation, "invalid frontend message type {other}"),
        }
    }

    fn next_message(&mut self) -> Result<BytesMut> {
        let in_transaction = self.session.transaction_status() != TransactionStatus::Idle;
        let patience = self
            .session
            .settings()
            .limit("idle_in_transaction_session_timeout")
            .filter(|_| in_transaction);
        self.peer.channel.deadline =
            patience.and_then(|patience| Instant::now().checked_add(patience));
        let frame = self.peer.channel.read_frame(true, MAX_MESSAGE_BYTES).map_err(|error| {
            match error.code() {
                Code::QueryCanceled => error!(
                    IdleInTransactionSessionTimeout,
                    "terminating connection due to idle-in-transaction timeout"
                ),
                _ => error,
            }
        })?;
        self.peer.channel.deadline = None;
        self.session.backend().forget_cancel();
        self.session.backend().check().map(|()| frame)
    }

    /// Each statement's result is sent before the next starts, and the first error ends them all.
    fn simple_query(&mut self, text: &str) -> Result<(), Failure> {
        self.peer.describes_rows = true;
        let complete = |peer: &mut Peer, completion, is_last: bool| {
            peer.complete(completion)?;
            if is_last { Ok(()) } else { peer.channel.flush() }
        };
        self.session.run_all(text, self.peer, complete).map_err(|error| Failure::at(error, text))
    }

    fn finish(&mut self, outcome: Result<(), Failure>) -> Result<()> {
        outcome.or_else(|failure| self.report(failure))?;
        self.ready()
    }

    /// Tells the client of an error, unless it ends the connection.
    fn report(&mut self, Failure { error, position }: Failure) -> Result<()> {
        self.session.fail();
        self.peer.abandon();
        if matches!(error.code(), Code::ConnectionFailure | Code::AdminShutdown) {
            return Err(error);
        }
        self.peer.send_error("ERROR", &error, position)
    }

    fn ready(&mut self) -> Result<()> {
        let settings = Arc::clone(self.session.settings());
        let before = self.reported.replace(Arc::clone(&settings));
        if !before.as_ref().is_some_and(|before| Arc::ptr_eq(before, &settings)) {
            for name in REPORTED {
                let value = settings.effective(name);
                if before.as_ref().is_none_or(|before| before.effective(name) != value) {
                    let value = value.unwrap_or_default().replace('\0', "");
                    self.peer.channel.send(&ParameterStatus::new((*name).to_owned(), value))?;
                }
            }
        }
        self.peer.channel.send(&ReadyForQuery::new(match self.session.transaction_status() {
            TransactionStatus::Idle => response::TransactionStatus::Idle,
            TransactionStatus::Open => response::TransactionStatus::Transaction,
            TransactionStatus::Failed => response::TransactionStatus::Error,
        }))?;
        self.peer.channel.flush()
    }
}

/// An error, and the character of the client's text that it points at, counted from 1.
pub(super) struct Failure {
    error: Error,
    position: Option<usize>,
}

impl Failure {
    pub fn at(error: Error, text: &str) -> Self {
        Self {
            position: offset_of(text, &error).map(|offset| text[..offset].chars().count() + 1),
            error,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, position: None }
    }
}
