//! Accepts connections, and lets them finish at shutdown.

use std::future::Future;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::thread;
use std::time::{Duration, Instant};

use super::tls::Tls;
use super::{connection, health};
use crate::config::CertificateFiles;
use crate::error::{Error, Result};
use crate::session::{Interrupt, STACK_BYTES, Service};
use crate::users::{FIRST_USER, Verifier};

/// How long terminated sessions get to roll back and say goodbye.
const GRACE: Duration = Duration::from_secs(2);
/// Room for a connection pool that opens all at once.
const BACKLOG: i32 = 1024;
const PAUSE: Duration = Duration::from_millis(5);

pub struct ServerOptions {
    pub listen: String,
    /// Where metrics and the health check are served.
    pub metrics_listen: Option<String>,
    pub tls: Option<CertificateFiles>,
    /// The first user's password, in place of any other.
    pub password: Option<String>,
    pub max_connections: usize,
    pub login_timeout: Duration,
    pub shutdown_timeout: Duration,
}

pub struct Server {
    listener: TcpListener,
    metrics: Option<TcpListener>,
    shutdown_timeout: Duration,
    shared: Arc<Shared>,
}

/// What every connection needs.
pub(super) struct Shared {
    pub service: Arc<Service>,
    pub tls: Tls,
    pub max_connections: usize,
    pub login_timeout: Duration,
    /// Keeps the decoys for unknown users from being predicted.
    pub seed: [u8; 32],
    pub sessions: AtomicUsize,
    chosen: Option<Verifier>,
    generated: parking_lot::Mutex<Option<Verifier>>,
}

impl Shared {
    /// The password given at start comes first, then one set by `skep user`, then a generated one.
    pub fn first_user_verifier(&self, stored: Option<Verifier>) -> Result<Verifier> {
        if let Some(verifier) = self.chosen.clone().or(stored) {
            return Ok(verifier);
        }
        let mut generated = self.generated.lock();
        let verifier = generated
            .take()
            .map_or_else(|| Verifier::new(&self.service.users.generated_password()?), Ok)?;
        Ok(generated.insert(verifier).clone())
    }
}

impl Server {
    pub fn bind(service: Arc<Service>, options: ServerOptions) -> Result<Self> {
        let (listener, metrics) =
            (listen(&options.listen)?, options.metrics_listen.as_deref().map(listen).transpose()?);
        let shared = Shared {
            tls: Tls::load(options.tls.as_ref(), service.warehouse.state_directory())?,
            max_connections: options.max_connections,
            login_timeout: options.login_timeout,
            seed: rand::random(),
            sessions: AtomicUsize::new(0),
            chosen: options.password.as_deref().map(Verifier::new).transpose()?,
            generated: parking_lot::Mutex::default(),
            service,
        };
        let stored =
            shared.service.users.users()?.remove(FIRST_USER).and_then(|user| user.verifier);
        shared.first_user_verifier(stored)?;
        if shared.generated.lock().is_some() {
            tracing::info!(
                "the password of user {FIRST_USER} is in {}",
                shared.service.users.password_path().display()
            );
        }
        Ok(Self {
            listener,
            metrics,
            shutdown_timeout: options.shutdown_timeout,
            shared: Arc::new(shared),
        })
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.listener.local_addr()?)
    }

    /// Serves until `stop` is ready, and then until the open sessions have finished their work.
    /// The caller must keep the service, whose runtime cannot be dropped inside another.
    pub async fn serve(self, stop: impl Future<Output = ()>) -> Result<()> {
        let (address, shared) = (self.address()?, self.shared);
        let health = self
            .metrics
            .map(|listener| health::serve(listener, Arc::clone(&shared.service)))
            .transpose()?;
        if !address.ip().is_loopback() {
            tracing::info!("TLS certificate SHA-256 fingerprint {}", shared.tls.fingerprint);
        }
        tracing::info!(warehouse = %shared.service.warehouse.root().display(), "listening on {address}");
        let listener = tokio::net::TcpListener::from_std(self.listener)?;
        tokio::select! {
            () = accept_forever(listener, &shared) => {}
            () = stop => {}
        }
        if let Some(health) = health {
            health.abort();
        }
        tracing::info!("shutting down");
        drain(&shared, self.shutdown_timeout).await;
        Ok(())
    }
}

fn listen(address: &str) -> Result<TcpListener> {
    let bind = || {
        let listener = TcpListener::bind(address)?;
        let socket = socket2::SockRef::from(&listener);
        // Connections inherit this, and so end some time after their client's machine has gone.
        socket.set_keepalive(true)?;
        socket.listen(BACKLOG)?;
        listener.set_nonblocking(true).map(|()| listener)
    };
    bind().map_err(|cause: std::io::Error| {
        Error::from(cause).within(format_args!("cannot listen on {address}"))
    })
}

async fn accept_forever(listener: tokio::net::TcpListener, shared: &Arc<Shared>) {
    loop {
        let started = listener.accept().await.and_then(|(socket, _)| {
            // The room beyond the limit is for logins, cancel requests, and refusals with a reason.
            if Arc::strong_count(shared) > 2 * shared.max_connections + 100 {
                return Ok(());
            }
            let (socket, shared) = (socket.into_std()?, Arc::clone(shared));
            let builder =
                thread::Builder::new().name("connection".to_owned()).stack_size(STACK_BYTES);
            builder.spawn(move || connection::serve(socket, &shared)).map(drop)
        });
        if let Err(cause) = started {
            tracing::warn!(%cause, "cannot take a connection");
            tokio::time::sleep(20 * PAUSE).await;
        }
    }
}

async fn drain(shared: &Arc<Shared>, timeout: Duration) {
    let started = Instant::now();
    let mut last_busy = started;
    while Arc::strong_count(shared) > 1 && last_busy.elapsed() < GRACE {
        for backend in shared.service.registry.all() {
            if backend.is_at_rest() || started.elapsed() >= timeout {
                backend.interrupt(Interrupt::Terminate);
            } else {
                last_busy = Instant::now();
            }
        }
        tokio::time::sleep(PAUSE).await;
    }
}
