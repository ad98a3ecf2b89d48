//! What is kept of a password: enough to check a SCRAM-SHA-256 login, and not enough to make one.

use std::fmt;

use pgwire::api::auth::sasl::scram::{ScramSecret, gen_salted_password};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::{bail, error};

/// PostgreSQL's default.
const ITERATIONS: usize = 4096;

#[derive(Clone, Serialize, Deserialize)]
pub struct Verifier {
    salt: String,
    iterations: usize,
    stored_key: String,
    server_key: String,
}

impl Verifier {
    pub fn new(password: &str) -> Result<Self> {
        if password.is_empty() {
            bail!(InvalidParameterValue, "a password cannot be empty");
        }
        let salt: [u8; 16] = rand::random();
        let salted = gen_salted_password(password, &salt, ITERATIONS)
            .map_err(|cause| error!(InvalidPassword, "{cause}"))?;
        let secret = ScramSecret::verifier_from_salted_password(salt.to_vec(), salted, ITERATIONS);
        let ScramSecret::Verifier { stored_key, server_key, .. } = &secret else {
            bail!(Internal, "pgwire made no verifier");
        };
        Ok(Self {
            salt: hex::encode(salt),
            iterations: ITERATIONS,
            stored_key: hex::encode(stored_key),
            server_key: hex::encode(server_key),
        })
    }

    /// Matches no password, and looks like a real one until the last step, so that a failed login
    /// does not tell whether the user exists. `seed` is the server's secret.
    pub fn decoy(user: &str, seed: &[u8]) -> Self {
        let digest =
            ring::hmac::sign(&ring::hmac::Key::new(ring::hmac::HMAC_SHA256, seed), user.as_bytes());
        let key = || hex::encode(rand::random::<[u8; 32]>());
        Self {
            salt: hex::encode(&digest.as_ref()[..16]),
            iterations: ITERATIONS,
            stored_key: key(),
            server_key: key(),
        }
    }

    pub fn secret(&self) -> Result<ScramSecret> {
        let bytes = |text| {
            hex::decode(text)
                .map_err(|_| error!(DataCorrupted, "a verifier in users.json is damaged"))
        };
        Ok(ScramSecret::Verifier {
            salt: bytes(&self.salt)?,
            iterations: self.iterations,
            stored_key: bytes(&self.stored_key)?,
            server_key: bytes(&self.server_key)?,
        })
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Verifier(..)")
    }
}
