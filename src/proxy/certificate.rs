//! A client's certificate. A connection can outlast it, or the trust in its issuer, so each request checks it.

use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

use crate::config::ListenerTls;

/// Empty if the client showed none.
#[derive(Default)]
pub struct ClientCertificate {
    pub names: Vec<String>,
    chain: Vec<CertificateDer<'static>>,
    /// When the first of its chain expires.
    expires: Option<SystemTime>,
    /// The settings that last accepted it.
    accepted_by: Mutex<Option<Arc<ListenerTls>>>,
}

impl ClientCertificate {
    pub fn new(chain: &[CertificateDer<'static>], accepted_by: Arc<ListenerTls>) -> Self {
        let expiry = |der: &CertificateDer<'_>| {
            let parsed = Certificate::from_der(der);
            parsed
                .map_or(SystemTime::UNIX_EPOCH, |own| own.tbs_certificate.validity.not_after.to_system_time())
        };
        Self {
            names: chain.first().and_then(|der| names_in(der)).unwrap_or_default(),
            chain: chain.to_vec(),
            expires: chain.iter().map(expiry).min(),
            accepted_by: Mutex::new(Some(accepted_by)),
        }
    }

    /// `tls` is what the port has now. Fails with a sentence for the client.
    pub fn check(&self, tls: Option<&Arc<ListenerTls>>) -> Result<(), String> {
        let Some(tls) = tls else { return Ok(()) };
        let mut accepted_by = self.accepted_by.lock();
        let is_current = accepted_by.as_ref().is_some_and(|earlier| Arc::ptr_eq(earlier, tls));
        if !is_current || self.expires.is_some_and(|end| end <= SystemTime::now()) {
            tls.verify(&self.chain)
                .map_err(|error| format!("This connection's certificate is no longer accepted: {error}."))?;
            *accepted_by = Some(Arc::clone(tls));
        }
        Ok(())
    }
}

/// Its alternative names. The common name counts only in a certificate that has none (RFC 6125, section 6.4.4).
fn names_in(der: &[u8]) -> Option<Vec<String>> {
    let certificate = Certificate::from_der(der).ok()?.tbs_certificate;
    let Some((_, SubjectAltName(names))) = certificate.get().ok()? else {
        let parts = certificate.subject.0.iter().flat_map(|part| part.0.iter());
        let common = parts.filter(|part| part.oid == COMMON_NAME);
        return common.map(|part| String::from_utf8(part.value.value().to_vec()).ok()).collect();
    };
    let text = |name: &GeneralName| match name {
        GeneralName::UniformResourceIdentifier(text)
        | GeneralName::DnsName(text)
        | GeneralName::Rfc822Name(text) => Some(text.to_string()),
        _ => None,
    };
    Some(names.iter().filter_map(text).collect())
}
