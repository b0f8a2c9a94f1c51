//! `[server.tls]` and `[admin.tls]`: the certificate that retryd shows, and whom it asks for one.

use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{Error, RootCertStore, ServerConfig};

use super::node::{Node, Result};
use super::tls::{provider, read_pem};

pub struct ListenerTls {
    pub config: Arc<ServerConfig>,
    /// Present with a `client_ca`.
    verifier: Option<Arc<dyn ClientCertVerifier>>,
}

impl ListenerTls {
    pub fn requires_certificate(&self) -> bool {
        self.verifier.as_ref().is_some_and(|verifier| verifier.client_auth_mandatory())
    }

    /// Whether a handshake would accept this chain now.
    pub fn verify(&self, chain: &[CertificateDer<'_>]) -> std::result::Result<(), Error> {
        match (&self.verifier, chain) {
            (Some(verifier), [own, issuers @ ..]) => {
                verifier.verify_client_cert(own, issuers, UnixTime::now()).map(drop)
            }
            _ if self.requires_certificate() => Err(Error::NoCertificatesPresented),
            _ => Ok(()),
        }
    }
}

/// `admits_without_certificate` is for a port that checks each request itself, and so can say what is missing.
pub(super) fn read(tls: &Node, folder: &Path, admits_without_certificate: bool) -> Result<Arc<ListenerTls>> {
    tls.table(&["cert", "key", "client_ca"])?;
    let (cert, key) = (tls.required("cert")?, tls.required("key")?);
    let verifier = tls.optional("client_ca", |ca| {
        let unusable =
            |error: &dyn std::fmt::Display| ca.error(format!("{ca} holds no usable CA certificate: {error}"));
        let mut roots = RootCertStore::empty();
        for certificate in read_pem(ca, folder, "certificate")? {
            roots.add(certificate).map_err(|error| unusable(&error))?;
        }
        let builder = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider());
        let builder = if admits_without_certificate { builder.allow_unauthenticated() } else { builder };
        builder.build().map_err(|error| unusable(&error))
    })?;
    let chain = read_pem(cert, folder, "certificate")?;
    let private_key = read_pem::<PrivateKeyDer<'_>>(key, folder, "unencrypted private key")?.remove(0);
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| tls.error(error))?
        .with_client_cert_verifier(verifier.clone().unwrap_or_else(WebPkiClientVerifier::no_client_auth))
        .with_single_cert(chain, private_key)
        .map_err(|error| match error {
            Error::InvalidCertificate(fault) => {
                cert.error(format!("{cert} is not a usable X.509 v3 certificate: {fault}"))
            }
            Error::InconsistentKeys(_) => {
                key.error(format!("{key} is not the key of the first certificate in {cert}"))
            }
            error => key.error(format!("{key} is not a usable key: {error}")),
        })?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    // A resumed session shows no certificate, so a client that has renewed its own would still be known by the old.
    if verifier.is_some() {
        (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
    }
    Ok(Arc::new(ListenerTls { config: Arc::new(config), verifier }))
}
