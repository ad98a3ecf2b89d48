//! The TLS identity that every process of a cluster derives from the secret.
//!
//! Each side of a connection proves that it holds the key, and trusts no other. So nobody manages
//! certificates, and the secret itself is never sent.

use std::num::NonZeroU32;
use std::time::Duration;

use rcgen::{CertificateParams, KeyPair};
use ring::pbkdf2;
use tonic::transport::{self, Certificate, ClientTlsConfig, ServerTlsConfig};

use crate::error;
use crate::error::Result;

/// The name in the certificate, and the salt of its key.
const NAME: &str = "cluster.skep.invalid";
/// Whoever can reach a worker sees the public key, so each guess at the secret should cost.
const ROUNDS: NonZeroU32 = NonZeroU32::MIN.saturating_add(20_000);
/// What precedes an Ed25519 seed in PKCS #8 (RFC 8410).
const KEY_HEADER: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);

/// A certificate and its key, as PEM.
#[derive(Clone)]
pub struct Identity {
    certificate: String,
    key: String,
}

impl Identity {
    pub fn of(secret: &str) -> Result<Self> {
        let mut seed = [0; 32];
        let algorithm = pbkdf2::PBKDF2_HMAC_SHA256;
        pbkdf2::derive(algorithm, ROUNDS, NAME.as_bytes(), secret.as_bytes(), &mut seed);
        let make = || -> Result<Self, rcgen::Error> {
            let key = KeyPair::try_from([KEY_HEADER, &seed].concat())?;
            let certificate = CertificateParams::new([NAME.to_owned()])?.self_signed(&key)?;
            Ok(Self { certificate: certificate.pem(), key: key.serialize_pem() })
        };
        make().map_err(|cause| error!(Internal, "cannot make the cluster's certificate: {cause}"))
    }

    /// What this process shows to another.
    pub fn proof(&self) -> transport::Identity {
        transport::Identity::from_pem(&self.certificate, &self.key)
    }

    /// Makes a caller accept only a worker with the same identity.
    pub fn trusted(&self) -> ClientTlsConfig {
        ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(&self.certificate))
            .domain_name(NAME)
            .timeout(HANDSHAKE_TIMEOUT)
    }

    pub(super) fn as_server(&self) -> ServerTlsConfig {
        ServerTlsConfig::new()
            .identity(self.proof())
            .client_ca_root(Certificate::from_pem(&self.certificate))
            .timeout(HANDSHAKE_TIMEOUT)
    }
}
