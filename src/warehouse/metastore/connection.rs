//! Thrift calls over pooled sockets, with a new socket after a restart.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{env, thread};

use parking_lot::Mutex;
use thrift::protocol::{
    TBinaryInputProtocol, TBinaryOutputProtocol, TInputProtocol, TMessageIdentifier, TMessageType,
    TOutputProtocol,
};
use thrift::{ApplicationErrorKind, TransportErrorKind};

use super::value::{Record, Value};
use crate::error::{Code, Error, Result};
use crate::storage::{Backoff, TIMEOUT};
use crate::{bail, error};

const DEFAULT_PORT: u16 = 9083;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// As in Hive's own client: dropping a large table takes long, and giving up does not stop it.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_IDLE: usize = 8;
/// How a SASL server's refusal starts: its statuses BAD and ERROR.
const SASL_REFUSALS: [u8; 2] = [3, 4];

#[derive(Debug)]
pub struct Pool {
    /// As it was given.
    pub address: String,
    hosts: Vec<(String, u16)>,
    /// The host that last took a connection.
    preferred: AtomicUsize,
    idle: Mutex<Vec<Connection>>,
}

#[derive(Debug)]
struct Connection(BufReader<TcpStream>);

enum Failure {
    /// Nothing was sent.
    Unreachable(String),
    /// The call may or may not have taken effect.
    Interrupted(String),
    Refused(Error),
}

impl Pool {
    /// `address` is `thrift://HOST:PORT`, or several with commas between them.
    pub fn new(address: &str) -> Result<Self> {
        let host = |written: &str| {
            let url = url::Url::parse(written.trim()).ok()?;
            let is_plain =
                url.scheme() == "thrift" && !written.contains('@') && url.path().len() <= 1;
            let host = url.host_str().filter(|_| is_plain)?.trim_matches(['[', ']']);
            Some((host.to_owned(), url.port().unwrap_or(DEFAULT_PORT)))
        };
        let Some(hosts) = address.split(',').map(host).collect() else {
            bail!(InvalidParameterValue, "the address of a metastore must be thrift://HOST:PORT");
        };
        Ok(Self {
            address: address.to_owned(),
            hosts,
            preferred: AtomicUsize::new(0),
            idle: Mutex::default(),
        })
    }

    /// The reply's field 0 is the result, and any other an exception. Only a call that
    /// `is_repeatable` is sent a second time.
    pub fn call(&self, method: &str, arguments: &Record, is_repeatable: bool) -> Result<Record> {
        let mut backoff = Backoff::start()?;
        loop {
            let reply = self.connection().and_then(|mut connection| {
                let limit = if is_repeatable { TIMEOUT } else { CHANGE_TIMEOUT };
                let reply = connection.call(method, arguments, limit)?;
                let mut idle = self.idle.lock();
                if idle.len() < MAX_IDLE {
                    idle.push(connection);
                }
                Ok(reply)
            });
            let (problem, may_retry) = match reply {
                Ok(reply) => return Ok(reply),
                Err(Failure::Refused(error)) => {
                    return Err(error.within(format_args!("the metastore at {}", self.address)));
                }
                Err(Failure::Unreachable(cause)) => (format!("cannot be reached: {cause}"), true),
                Err(Failure::Interrupted(cause)) => {
                    (format!("did not answer {method}: {cause}"), is_repeatable)
                }
            };
            match backoff.pause().filter(|_| may_retry) {
                Some(pause) => thread::sleep(pause),
                None => bail!(IoError, "the metastore at {} {problem}", self.address),
            }
        }
    }

    fn connection(&self) -> Result<Connection, Failure> {
        if let Some(connection) =
            std::iter::from_fn(|| self.idle.lock().pop()).find(Connection::is_open)
        {
            return Ok(connection);
        }
        let first = self.preferred.load(Ordering::Relaxed);
        let mut cause = String::new();
        for at in (first..self.hosts.len()).chain(0..first) {
            match Connection::open(&self.hosts[at]) {
                Err(Failure::Unreachable(problem) | Failure::Interrupted(problem)) => {
                    cause = problem
                }
                opened => {
                    self.preferred.store(at, Ordering::Relaxed);
                    return opened;
                }
            }
        }
        Err(Failure::Unreachable(cause))
    }
}

impl Connection {
    fn open(host: &(String, u16)) -> Result<Self, Failure> {
        let connect = || {
            let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
            for address in host.to_socket_addrs()? {
                outcome = outcome
                    .or_else(|_: io::Error| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
            }
            let socket = outcome?;
            socket.set_nodelay(true)?;
            socket.set_write_timeout(Some(TIMEOUT)).map(|()| socket)
        };
        let socket = connect().map_err(|cause| Failure::Unreachable(cause.to_string()))?;
        let mut connection = Self(BufReader::with_capacity(64 << 10, socket));
        // So that the metastore checks rights and makes directories as the user that HDFS sees.
        let user = env::var("HADOOP_USER_NAME").unwrap_or_else(|_| whoami::username());
        connection.call(
            "set_ugi",
            &Record::of([(&user).into(), Value::List(Vec::new())]),
            TIMEOUT,
        )?;
        Ok(connection)
    }

    /// Whether the other end has neither closed it nor sent anything.
    fn is_open(&self) -> bool {
        let socket = self.0.get_ref();
        let peeked = socket.set_nonblocking(true).and_then(|()| socket.peek(&mut [0]));
        peeked.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
            && socket.set_nonblocking(false).is_ok()
    }

    fn call(
        &mut self,
        method: &str,
        arguments: &Record,
        limit: Duration,
    ) -> Result<Record, Failure> {
        self.0.get_ref().set_read_timeout(Some(limit))?;
        let mut request = Vec::new();
        let mut output = TBinaryOutputProtocol::new(&mut request, true);
        output.write_message_begin(&TMessageIdentifier::new(method, TMessageType::Call, 0))?;
        arguments.write(&mut output)?;
        output.write_message_end()?;
        self.0.get_mut().write_all(&request)?;

        if self.0.fill_buf()?.first().is_some_and(|byte| SASL_REFUSALS.contains(byte)) {
            let error = error!(
                FeatureNotSupported,
                "it demands Kerberos (SASL), which skep does not speak"
            )
            .hint("Use a metastore with hive.metastore.sasl.enabled=false.");
            return Err(Failure::Refused(error));
        }
        let mut input = TBinaryInputProtocol::new(&mut self.0, true);
        if input.read_message_begin()?.message_type == TMessageType::Exception {
            let thrown = thrift::Error::read_application_error_from_in_protocol(&mut input)?;
            let is_unknown = thrown.kind == ApplicationErrorKind::UnknownMethod;
            let code = if is_unknown { Code::FeatureNotSupported } else { Code::IoError };
            return Err(Failure::Refused(Error::new(code, thrown.message)));
        }
        let reply = Record::read(&mut input, 0)?;
        input.read_message_end()?;
        Ok(reply)
    }
}

impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        Self::Interrupted(match cause.kind() {
            io::ErrorKind::WouldBlock => "the time ran out".to_owned(),
            _ => cause.to_string(),
        })
    }
}

impl From<thrift::Error> for Failure {
    fn from(cause: thrift::Error) -> Self {
        match cause {
            thrift::Error::Transport(cause) if cause.kind == TransportErrorKind::EndOfFile => {
                Self::Interrupted("it closed the connection".to_owned())
            }
            thrift::Error::Transport(cause) => Self::Interrupted(cause.message),
            _ => Self::Refused(error!(IoError, "its reply is not Thrift's binary protocol")),
        }
    }
}
