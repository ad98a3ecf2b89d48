//! The server's certificate.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::config::CertificateFiles;
use crate::error;
use crate::error::{Error, OnPath, Result};
use crate::users::write_private;

pub struct Tls {
    pub config: Arc<ServerConfig>,
    /// The chain, which SCRAM binds a login to.
    pub pem: Vec<u8>,
    /// SHA-256, as `openssl x509 -fingerprint -sha256` prints it.
    pub fingerprint: String,
}

impl Tls {
    /// Without configured files, uses a self-signed certificate that is kept in `state_directory`.
    pub fn load(files: Option<&CertificateFiles>, state_directory: &Path) -> Result<Self> {
        let files =
            files.map_or_else(|| self_signed(state_directory), |files| Ok(files.clone()))?;
        let pem = fs::read(&files.certificate).on_path("read", &files.certificate)?;
        let chain: Vec<_> = CertificateDer::pem_slice_iter(&pem)
            .try_collect()
            .map_err(unusable(&files.certificate))?;
        let key = PrivateKeyDer::from_pem_file(&files.key).map_err(unusable(&files.key))?;
        let digest =
            ring::digest::digest(&ring::digest::SHA256, chain.first().map_or(&[], |own| own));
        let mut config = ServerConfig::builder_with_provider(crypto_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(unusable(&files.certificate))?;
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        config.send_tls13_tickets = 0;
        let fingerprint = digest.as_ref().iter().map(|byte| format!("{byte:02X}")).join(":");
        Ok(Self { config: Arc::new(config), pem, fingerprint })
    }
}

#[expect(
    deprecated,
    reason = "ring lacks only post-quantum key exchange, and pgwire already uses it"
)]
pub fn crypto_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn self_signed(directory: &Path) -> Result<CertificateFiles> {
    let files = CertificateFiles {
        certificate: directory.join("server.crt"),
        key: directory.join("server.key"),
    };
    if !files.certificate.exists() {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let names = ["localhost".to_owned(), "127.0.0.1".to_owned(), host];
        let made = rcgen::generate_simple_self_signed(
            names.into_iter().filter(|name| name.is_ascii()).collect_vec(),
        );
        let made = made.map_err(unusable(&files.certificate))?;
        write_private(&files.key, made.signing_key.serialize_pem().as_bytes())?;
        write_private(&files.certificate, made.cert.pem().as_bytes())?;
    }
    Ok(files)
}

fn unusable<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> Error {
    move |cause| error!(ConfigFileError, "cannot use {} for TLS: {cause}", path.display())
}
