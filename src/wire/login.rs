//! From the first byte to a logged-in user: TLS, cancel requests, startup parameters and SCRAM.

use std::collections::BTreeMap;

use bytes::Buf;
use pgwire::api::auth::sasl::scram::ScramServerAuth;
use pgwire::messages::startup::{
    Authentication, NegotiateProtocolVersion, SASLInitialResponse, SASLResponse, Startup,
};

use super::channel::{Channel, MAX_LOGIN_BYTES, decode};
use super::server::Shared;
use crate::error::Result;
use crate::session::Interrupt;
use crate::users::{FIRST_USER, User, Verifier};
use crate::{bail, error};

const CANCEL_REQUEST: u32 = 80_877_102;
const TLS_REQUEST: u32 = 80_877_103;
const GSS_REQUEST: u32 = 80_877_104;
const SCRAM: &str = "SCRAM-SHA-256";
const SCRAM_PLUS: &str = "SCRAM-SHA-256-PLUS";

pub struct Login {
    pub user: User,
    pub database: String,
    /// Settings that the client asked for.
    pub options: Vec<(String, String)>,
}

/// `None` if the connection only carried a cancel request.
pub fn log_in(channel: &mut Channel, server: &Shared) -> Result<Option<Login>> {
    let Some(mut parameters) = startup(channel, server)? else { return Ok(None) };
    if !channel.is_encrypted() && !channel.socket().peer_addr()?.ip().to_canonical().is_loopback() {
        return Err(error!(
            InvalidAuthorization,
            "TLS is required for connections from other machines"
        )
        .hint("Connect with sslmode=require."));
    }
    let Some(name) = parameters.remove("user") else {
        bail!(InvalidAuthorization, "the startup message names no user")
    };
    let user = authenticate(channel, server, &name)?;
    let database = parameters.remove("database").unwrap_or_default();
    if parameters
        .remove("replication")
        .is_some_and(|value| !["false", "off", "0"].contains(&value.as_str()))
    {
        bail!(FeatureNotSupported, "replication connections are not supported");
    }
    let mut options = parse_options(&parameters.remove("options").unwrap_or_default())?;
    options.extend(parameters);
    Ok(Some(Login { user, database, options }))
}

fn startup(channel: &mut Channel, server: &Shared) -> Result<Option<BTreeMap<String, String>>> {
    // A client may ask for each kind of encryption once.
    for _ in 0..3 {
        let frame = channel.read_frame(false, MAX_LOGIN_BYTES)?;
        let mut body = &frame[4..];
        match body.try_get_u32().unwrap_or(0) {
            TLS_REQUEST if !channel.is_encrypted() => {
                channel.start_tls(server.tls.config.clone())?
            }
            GSS_REQUEST => {
                channel.output.push(b'N');
                channel.flush()?;
            }
            CANCEL_REQUEST => {
                let backend =
                    body.try_get_i32().ok().and_then(|pid| server.service.registry.find(pid));
                if let Some(backend) =
                    backend.filter(|backend| body == backend.secret.to_be_bytes())
                {
                    backend.interrupt(Interrupt::Cancel);
                }
                return Ok(None);
            }
            version if version >> 16 == 3 => {
                let mut parameters = decode::<Startup>(frame)?.parameters;
                let unknown: Vec<_> = parameters
                    .extract_if(.., |name, _| name.starts_with("_pq_."))
                    .map(|(name, _)| name)
                    .collect();
                if version & 0xFFFF != 0 || !unknown.is_empty() {
                    channel.send(&NegotiateProtocolVersion::new(3 << 16, unknown))?;
                }
                return Ok(Some(parameters));
            }
            version => bail!(
                FeatureNotSupported,
                "unsupported frontend protocol {}.{}: skep speaks 3.0",
                version >> 16,
                version & 0xFFFF
            ),
        }
    }
    bail!(ProtocolViolation, "expected a startup message")
}

fn authenticate(channel: &mut Channel, server: &Shared, name: &str) -> Result<User> {
    let user = server.service.users.users()?.remove(name);
    let own = user.as_ref().and_then(|user| user.verifier.clone());
    let verifier = if name == FIRST_USER {
        server.first_user_verifier(own)?
    } else {
        own.unwrap_or_else(|| Verifier::decoy(name, &server.seed))
    };

    let mut scram = ScramServerAuth::new();
    let can_bind = channel.is_encrypted() && scram.configure_certificate(&server.tls.pem).is_ok();
    scram.set_channel_binding_supported(can_bind);
    let mechanisms = if can_bind { &[SCRAM_PLUS, SCRAM][..] } else { &[SCRAM] };
    let first: SASLInitialResponse = ask(
        channel,
        &Authentication::SASL(mechanisms.iter().map(|name| (*name).to_owned()).collect()),
    )?;
    if !mechanisms.contains(&first.auth_method.as_str()) {
        bail!(InvalidAuthorization, "skep logs users in with {SCRAM} only");
    }
    let (challenge, waiting) = scram
        .on_client_first_message_with_secret(&first.data.unwrap_or_default(), verifier.secret()?)
        .map_err(|cause| error!(ProtocolViolation, "{cause}"))?;
    let last: SASLResponse = ask(channel, &Authentication::SASLContinue(challenge.into()))?;
    // SCRAM's last message is `v=` and a signature, or `e=` and the reason for a refusal.
    let signature =
        waiting.on_client_final_message(&last.data).ok().filter(|reply| reply.starts_with("v="));
    let Some((signature, user)) = signature.zip(user) else {
        bail!(InvalidPassword, "password authentication failed for user \"{name}\"");
    };
    channel.send(&Authentication::SASLFinal(signature.into()))?;
    channel.send(&Authentication::Ok)?;
    Ok(user)
}

fn ask<M: pgwire::messages::Message>(
    channel: &mut Channel,
    question: &Authentication,
) -> Result<M> {
    channel.send(question)?;
    channel.flush()?;
    let frame = channel.read_frame(true, MAX_LOGIN_BYTES)?;
    if frame[0] != b'p' {
        bail!(ProtocolViolation, "expected a SASL response");
    }
    decode(frame)
}

/// `-c name=value --name=value ...`, where a backslash keeps the character after it.
fn parse_options(text: &str) -> Result<Vec<(String, String)>> {
    let (mut words, mut characters) = (vec![String::new()], text.chars());
    while let Some(character) = characters.next() {
        match (character, words.last_mut()) {
            ('\\', Some(word)) => word.extend(characters.next()),
            (_, Some(word)) if !character.is_ascii_whitespace() => word.push(character),
            _ => words.push(String::new()),
        }
    }
    let assignment = |word: &String| {
        let bare = word.strip_prefix("--").or(word.strip_prefix("-c")).unwrap_or(word);
        let pair = bare.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()));
        pair.ok_or_else(|| {
            error!(SyntaxError, "each startup option must have the form -c name=value")
        })
    };
    words.iter().filter(|word| !word.is_empty() && *word != "-c").map(assignment).collect()
}
