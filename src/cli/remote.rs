//! Runs a script on a server (`--url`).

use std::os::unix::process::CommandExt;
use std::pin::pin;
use std::sync::Arc;

use futures::StreamExt;
use itertools::Itertools;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio::runtime::Runtime;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio_postgres::error::{DbError, ErrorPosition, SqlState};
use tokio_postgres::{AsyncMessage, Config, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::script::{Runner, Script, never_committed};
use super::serve::PASSWORD_VARIABLE;
use super::terminal::Terminal;
use super::{environment, small_runtime};
use crate::error::{Code, Error, Result};
use crate::session::{Client, MAX_SOURCE_DEPTH, Notice, Severity, location_at, process_variable};
use crate::settings::{Quoting, Settings};
use crate::sql::command::{self, Command, SessionCommand};
use crate::users::FIRST_USER;
use crate::{bail, error, sql};

pub struct Remote {
    runtime: Runtime,
    client: tokio_postgres::Client,
    notices: UnboundedReceiver<DbError>,
    /// What the script has set, as far as it changes how this side splits and prints.
    settings: Settings,
    depth: usize,
}

/// Starts this process again with the URL's password in its environment, out of the process list.
pub fn hide_password(written: &str) -> Result<()> {
    let Ok(mut url) = url::Url::parse(written) else { return Ok(()) };
    let Some(password) = url.password().map(|password| {
        percent_encoding::percent_decode_str(password).decode_utf8_lossy().into_owned()
    }) else {
        return Ok(());
    };
    url.set_password(None).map_err(|()| error!(InvalidParameterValue, "--url has no host"))?;
    let arguments = std::env::args_os().skip(1).map(|argument| {
        match argument.to_str().and_then(|text| text.strip_suffix(written)) {
            Some(flag) => format!("{flag}{url}").into(),
            None => argument,
        }
    });
    Err(std::process::Command::new(std::env::current_exe()?)
        .args(arguments)
        .env("PGPASSWORD", password)
        .exec()
        .into())
}

pub fn configure(url: &str, database: Option<&str>) -> Result<Config> {
    let mut config: Config =
        url.parse().map_err(|cause| from_driver(&cause, "").within("--url"))?;
    if config.get_user().is_none() {
        config.user(FIRST_USER);
    }
    if let Some(password) = environment("PGPASSWORD")
        .or_else(|| environment(PASSWORD_VARIABLE))
        .filter(|_| config.get_password().is_none())
    {
        config.password(password);
    }
    database.inspect(|database| _ = config.dbname(*database));
    Ok(config)
}

impl Remote {
    /// `options` are settings and variables.
    pub fn connect(mut config: Config, options: &[(String, String)]) -> Result<Self> {
        let escape = |text: &str| {
            text.chars()
                .flat_map(|each| {
                    (!each.is_alphanumeric()).then_some('\\').into_iter().chain([each])
                })
                .collect::<String>()
        };
        let own = options
            .iter()
            .map(|(name, value)| format!("-c {}={}", escape(name), escape(value)))
            .join(" ");
        config.options(format!("{own} {}", config.get_options().unwrap_or_default()));
        let mut settings = Settings::default();
        options.iter().try_for_each(|(name, value)| settings.assign(name, value))?;

        let runtime = small_runtime()?;
        let connecting = runtime.block_on(config.connect(tls()?));
        let (client, mut connection) =
            connecting.map_err(|cause| from_driver(&cause, "").within("cannot connect"))?;
        let (sender, notices) = unbounded_channel();
        runtime.spawn(async move {
            while let Some(Ok(message)) =
                std::future::poll_fn(|context| connection.poll_message(context)).await
            {
                if let AsyncMessage::Notice(notice) = message {
                    let _ = sender.send(notice);
                }
            }
        });
        Ok(Self { runtime, client, notices, settings, depth: 0 })
    }

    /// Fails if the script has left a transaction open.
    pub fn finish(&self) -> Result<()> {
        match self.runtime.block_on(self.client.batch_execute("DISCARD ALL")) {
            Err(cause) if cause.code() == Some(&SqlState::ACTIVE_SQL_TRANSACTION) => {
                Err(never_committed())
            }
            outcome => outcome.map_err(|cause| from_driver(&cause, "")),
        }
    }

    fn source(&mut self, path: &str, terminal: &mut Terminal) -> Result<()> {
        if self.depth >= MAX_SOURCE_DEPTH {
            bail!(StatementTooComplex, "source is nested more than {MAX_SOURCE_DEPTH} levels deep");
        }
        let path = sql::substitute(path, Quoting::Hive, |name| self.variable(name))?;
        self.depth += 1;
        let outcome = Script::read(path.as_ref().as_ref())?.run(self, terminal);
        self.depth -= 1;
        outcome
    }

    fn variable(&self, name: &str) -> Option<String> {
        let key = if name.contains(':') {
            name.trim_start_matches("hiveconf:").to_owned()
        } else {
            format!("hivevar:{name}")
        };
        self.settings.get(&key.to_lowercase()).map(str::to_owned)
    }

    fn send(&mut self, statement: &str, terminal: &mut Terminal) -> Result<()> {
        let prints_header = self.settings.flag("hive.cli.print.header", false);
        let failed = |cause| from_driver(&cause, statement);
        self.runtime.block_on(async {
            let mut messages = pin!(self.client.simple_query_raw(statement).await.map_err(failed)?);
            loop {
                tokio::select! {
                    biased;
                    message = messages.next() => match message.transpose().map_err(failed)? {
                        Some(SimpleQueryMessage::RowDescription(columns)) if prints_header => {
                            terminal.print_row(columns.iter().map(|column| Some(column.name())))?;
                        }
                        Some(SimpleQueryMessage::Row(row)) => terminal.print_row((0..row.len()).map(|at| row.get(at)))?,
                        Some(_) => {}
                        None => break,
                    },
                    Some(notice) = self.notices.recv() => relay(&notice, terminal)?,
                }
            }
            std::iter::from_fn(|| self.notices.try_recv().ok()).try_for_each(|notice| relay(&notice, terminal))
        })
    }
}

impl Runner for Remote {
    fn run(&mut self, statement: &str, terminal: &mut Terminal) -> Result<()> {
        // The environment is this process's. The server expands every other variable.
        let own = |name: &str| {
            name.split_once(':').and_then(|(space, name)| process_variable(space, name))
        };
        let statement = sql::substitute(statement, self.quoting(), own)?;
        match command::parse_raw(&statement) {
            Some(Command::Source(path)) => self.source(&path, terminal),
            Some(Command::Session(SessionCommand::Set { name, value: Some(value), .. })) => {
                self.send(&statement, terminal).map(|()| self.settings.set(&name, &value))
            }
            _ => self.send(&statement, terminal),
        }
    }

    fn quoting(&self) -> Quoting {
        self.settings.quoting()
    }
}

fn relay(notice: &DbError, terminal: &mut Terminal) -> Result<()> {
    let severity =
        if notice.severity() == "WARNING" { Severity::Warning } else { Severity::Notice };
    terminal.notice(Notice { severity, message: notice.message().to_owned() })
}

fn from_driver(cause: &tokio_postgres::Error, statement: &str) -> Error {
    let Some(sent) = cause.as_db_error() else {
        let chain =
            std::iter::successors(Some(cause as &dyn std::error::Error), |error| error.source());
        return error!(ConnectionFailure, "{}", chain.format(": "));
    };
    let error = Error::new(
        Code::from_sqlstate(sent.code().code()).unwrap_or(Code::Internal),
        sent.message(),
    );
    let location = match sent.position() {
        Some(ErrorPosition::Original(position)) => {
            let offset = statement
                .char_indices()
                .nth((*position as usize).saturating_sub(1))
                .map_or(statement.len(), |(at, _)| at);
            Some(location_at(statement, offset))
        }
        _ => None,
    };
    sent.hint().into_iter().fold(error.relocate(location), Error::hint)
}

fn tls() -> Result<MakeRustlsConnect> {
    let provider = crate::wire::crypto_provider();
    let verifier = AnyCertificate(provider.signature_verification_algorithms);
    let builder =
        ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
    let builder =
        builder.map_err(|cause| error!(ConnectionFailure, "cannot set up TLS: {cause}"))?;
    Ok(MakeRustlsConnect::new(
        builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth(),
    ))
}

/// As with libpq's `sslmode=require`, no authority vouches for the certificate. SCRAM binds the
/// login to it, which `channel_binding=require` in the URL insists on.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
