//! Whom retryd trusts as a TLS client, and which certificate it shows.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{
    ResolvesClientCert, Resumption, verify_server_cert_signed_by_trust_anchor, verify_server_name,
};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::node::{Node, Place, Result};
use crate::text::digest::Digest;
use crate::text::interner::Interner;

/// The system's roots, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name.
pub static SYSTEM_CERTIFICATES: LazyLock<Vec<CertificateDer<'static>>> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs);

/// What is checked of a server's certificate, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum Verification {
    /// The connection is encrypted, whoever is at its other end. Even an X.509 v1 certificate will do.
    Nothing,
    /// That the server holds its key, on which channel binding relies.
    Key,
    /// Its issuer and its dates.
    Issuer,
    IssuerAndName,
    /// That it is the very certificate in `ca`, whatever it names.
    Pinned,
}

/// The nodes that name PEM files.
#[derive(Clone, Default)]
pub(super) struct TlsFiles {
    pub ca: Option<Node>,
    pub cert: Option<Node>,
    pub key: Option<Node>,
    /// Only `ca` is trusted, and not the system's roots beside it.
    pub is_ca_exclusive: bool,
}

impl TlsFiles {
    pub fn read(tls: Option<&Node>) -> Result<Self> {
        let tls = tls.map(|tls| tls.table(&["ca", "cert", "key"])).transpose()?;
        let file = |key| tls.and_then(|tls| tls.get(key)).cloned();
        Ok(Self { ca: file("ca"), cert: file("cert"), key: file("key"), is_ca_exclusive: false })
    }

    /// `url` is blamed for a fault that is no file's.
    pub fn client_config(
        &self,
        verification: Verification,
        url: &Node,
        folder: &Path,
    ) -> Result<ClientConfig> {
        static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(SYSTEM_CERTIFICATES.iter().cloned());
            Arc::new(roots)
        });

        static WITH_OWN_ROOTS: Interner<RootCertStore> = Interner::new();

        let mut roots =
            if self.is_ca_exclusive { RootCertStore::empty().into() } else { Arc::clone(&SYSTEM_ROOTS) };
        let mut own_roots = Vec::new();
        if let Some(ca) = &self.ca {
            own_roots = read_pem::<CertificateDer<'static>>(ca, folder, "certificate")?;
            let source =
                own_roots.iter().fold(Digest::default().with([self.is_ca_exclusive.into()]), Digest::with);
            roots = WITH_OWN_ROOTS.get_or_make(source, || {
                let mut all = RootCertStore::clone(&roots);
                let added = own_roots.iter().try_for_each(|certificate| all.add(certificate.clone()));
                added
                    .map(|()| all)
                    .map_err(|error| ca.error(format!("{error}. Give a CA certificate in PEM form")))
            })?;
        }
        if roots.is_empty() && verification >= Verification::Issuer {
            return Err(url.error(
                "no root certificates were found. Install them, check SSL_CERT_FILE, or set `tls.ca`",
            ));
        }
        let provider = provider();
        let verifier = Verifier {
            verification,
            roots,
            own_roots,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| url.error(error))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        match (&self.cert, &self.key) {
            (None, None) => Ok(builder.with_no_client_auth()),
            (Some(cert), Some(key)) => {
                let private_key =
                    read_pem::<PrivateKeyDer<'_>>(key, folder, "unencrypted private key")?.remove(0);
                builder
                    .with_client_auth_cert(read_pem(cert, folder, "certificate")?, private_key)
                    .map_err(|error| key.error(format!("{error}. Give the key that belongs to `cert`")))
            }
            (Some(alone), None) | (None, Some(alone)) => {
                Err(alone.error("set both `cert` and `key`, or neither"))
            }
        }
    }
}

/// It trusts the same servers, but shows no certificate and resumes no session that was begun with one.
pub(super) fn without_certificate(config: &ClientConfig) -> Arc<ClientConfig> {
    #[derive(Debug)]
    struct NoCertificate;

    impl ResolvesClientCert for NoCertificate {
        fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
            None
        }

        fn has_certs(&self) -> bool {
            false
        }
    }

    let mut config = config.clone();
    (config.client_auth_cert_resolver, config.resumption) = (Arc::new(NoCertificate), Resumption::disabled());
    Arc::new(config)
}

/// The files with which a command calls an admin port that speaks TLS.
pub struct AdminTrust<'a> {
    pub ca: Option<&'a Path>,
    /// The port's own certificate, which is trusted if there is no `ca`.
    pub pinned: Option<&'a Path>,
    pub cert: Option<&'a Path>,
    pub key: Option<&'a Path>,
}

impl AdminTrust<'_> {
    pub fn client_config(&self) -> Result<ClientConfig> {
        let node = |flag, path: &Path| Node::plain(path.display(), Place::command_line(flag));
        let pinned = self.pinned.filter(|_| self.ca.is_none());
        let files = TlsFiles {
            ca: self.ca.map(|path| node("--ca", path)).or(pinned.map(|path| node("admin.tls.cert", path))),
            cert: self.cert.map(|path| node("--client-cert", path)),
            key: self.key.map(|path| node("--client-key", path)),
            is_ca_exclusive: self.ca.or(pinned).is_some(),
        };
        let verification = if pinned.is_some() { Verification::Pinned } else { Verification::IssuerAndName };
        files.client_config(verification, &node("--admin", Path::new("")), Path::new(""))
    }
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is far smaller and quicker to build")]
pub(super) fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> =
        LazyLock::new(|| rustls::crypto::ring::default_provider().into());
    Arc::clone(&PROVIDER)
}

/// At least one item.
pub(super) fn read_pem<T: PemObject>(node: &Node, folder: &Path, what: &str) -> Result<Vec<T>> {
    let path = folder.join(node.text()?);
    let items = T::pem_file_iter(&path).and_then(Iterator::collect::<std::result::Result<Vec<T>, _>>);
    let items = items.map_err(|error| {
        node.error(format!("cannot read {node}: {error}. Paths start at the config file"))
    })?;
    if items.is_empty() {
        return Err(node.error(format!("{node} holds no {what}. Give one in PEM form")));
    }
    Ok(items)
}

/// Whether the error is that a server presented a certificate which is marked as a CA's.
pub fn is_ca_used_as_server(error: &Error) -> bool {
    matches!(error, Error::InvalidCertificate(CertificateError::Other(other))
        if matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)))
}

/// rustls's own checks, except that a server may present one of the configured roots itself.
#[derive(Debug)]
struct Verifier {
    verification: Verification,
    roots: Arc<RootCertStore>,
    own_roots: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> std::result::Result<ServerCertVerified, Error> {
        if self.verification < Verification::Issuer {
            return Ok(ServerCertVerified::assertion());
        }
        if self.verification == Verification::Pinned {
            let is_pinned = self.own_roots.first() == Some(presented);
            return is_pinned
                .then(ServerCertVerified::assertion)
                .ok_or(CertificateError::UnknownIssuer.into());
        }
        let parsed = ParsedCertificate::try_from(presented)?;
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.roots,
            intermediates,
            now,
            self.algorithms.all,
        ) {
            // `openssl req -x509` marks its certificate as a CA's. webpki objects to that after checking the dates.
            Err(error) if is_ca_used_as_server(&error) && self.own_roots.contains(presented) => {}
            result => result?,
        }
        if self.verification == Verification::IssuerAndName {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> std::result::Result<HandshakeSignatureValid, Error> {
        match self.verification {
            Verification::Nothing => Ok(HandshakeSignatureValid::assertion()),
            _ => verify_tls12_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> std::result::Result<HandshakeSignatureValid, Error> {
        match self.verification {
            Verification::Nothing => Ok(HandshakeSignatureValid::assertion()),
            _ => verify_tls13_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
