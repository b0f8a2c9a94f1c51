//! The local authority, whose certificates let retryd read the tunnels to its configured hosts.
//!
//! A root signs the *issuers*, and its key is then thrown away. They are constrained to the configured names, because
//! Java ignores the constraints of a root. So the keys that remain can vouch for no other host.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use quick_cache::sync::Cache;
use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
};
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use x509_cert::der::Decode;
use x509_cert::ext::pkix::name::GeneralName;

use super::tls::provider;

/// In the authority's folder. For each issuer it has the key, the certificate and the root's.
pub const ISSUERS_FILE: &str = "issuers.pem";

const DAY: Duration = Duration::from_secs(86_400);
const AUTHORITY_LIFETIME: Duration = DAY.saturating_mul(3650);
/// An issuer with less time left is replaced.
const RENEWAL_TIME: Duration = DAY.saturating_mul(365);
/// A host's certificate is shown for a day at most, so this leaves room for a client's wrong clock.
const HOST_LIFETIME: Duration = DAY.saturating_mul(30);
/// Java takes a handshake's certificates up to 32 KiB.
const MOST_NAMES_PER_ISSUER: usize = 100;
const MOST_CACHED_CERTIFICATES: usize = 1024;

pub struct Authority {
    /// By the names that each is for: an address, or a host with those below it.
    issuers: BTreeMap<String, Arc<Issuer>>,
    /// By host and day.
    servers: Cache<(String, u64), Arc<ServerConfig>>,
}

struct Issuer {
    key: KeyPair,
    certificate: CertificateDer<'static>,
    root: CertificateDer<'static>,
    expires: SystemTime,
}

impl Default for Authority {
    fn default() -> Self {
        Self { issuers: BTreeMap::new(), servers: Cache::new(MOST_CACHED_CERTIFICATES) }
    }
}

impl Authority {
    /// Reads the text of an [`ISSUERS_FILE`], without the issuers that have expired.
    pub fn parse(text: &[u8]) -> anyhow::Result<Self> {
        let (blocks, mut authority) = (pem::parse_many(text)?, Self::default());
        let (issuers, rest) = blocks.as_chunks();
        ensure!(rest.is_empty() && !issuers.is_empty(), "it is not whole");
        for [key, certificate, root] in issuers {
            let parsed = x509_cert::Certificate::from_der(certificate.contents())?.tbs_certificate;
            let issuer = Issuer {
                key: KeyPair::try_from(key.contents())?,
                certificate: certificate.contents().to_vec().into(),
                root: root.contents().to_vec().into(),
                expires: parsed.validity.not_after.to_system_time(),
            };
            let own_key = parsed.subject_public_key_info.subject_public_key.raw_bytes();
            ensure!(own_key == issuer.key.public_key_raw(), "a key does not belong to its certificate");
            if issuer.expires > SystemTime::now() {
                authority
                    .issuers
                    .insert(permitted_name(&parsed).context("an issuer names no host")?, issuer.into());
            }
        }
        Ok(authority)
    }

    /// One that is not to be saved. Its names share issuers, since each of those takes a millisecond to make.
    pub fn temporary(names: &BTreeSet<String>) -> Result<Self, rcgen::Error> {
        Self::default().with_new_root(&Vec::from_iter(names), MOST_NAMES_PER_ISSUER)
    }

    /// This authority for exactly these names, each with an issuer of its own. It keeps those that it has, so that an
    /// application which trusts it now goes on working. Also returns whether it has a new root.
    pub fn for_names(mut self, names: &BTreeSet<String>) -> Result<(Self, bool), rcgen::Error> {
        self.issuers
            .retain(|name, issuer| names.contains(name) && issuer.expires > SystemTime::now() + RENEWAL_TIME);
        let missing: Vec<_> = names.iter().filter(|name| !self.issuers.contains_key(*name)).collect();
        Ok((self.with_new_root(&missing, 1)?, !missing.is_empty()))
    }

    fn with_new_root(mut self, names: &[&String], names_per_issuer: usize) -> Result<Self, rcgen::Error> {
        let root_key = KeyPair::generate()?;
        let root = rcgen::CertifiedIssuer::self_signed(authority_params("root", 1, &root_key), root_key)?;
        for names in names.chunks(names_per_issuer) {
            let key = KeyPair::generate()?;
            let mut params = authority_params("issuer", 0, &key);
            params.name_constraints = Some(constraints(names));
            params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
            let (certificate, expires) = (params.signed_by(&key, &root)?.into(), params.not_after.into());
            let issuer = Arc::new(Issuer { key, certificate, root: root.der().clone(), expires });
            self.issuers.extend(names.iter().map(|name| ((*name).clone(), Arc::clone(&issuer))));
        }
        Ok(self)
    }

    /// Only its owner can read the file, which is replaced in one step.
    pub fn save(&self, folder: &Path) -> std::io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        for Issuer { key, certificate, root, .. } in self.issuers.values().map(Arc::as_ref) {
            write!(file, "{}{}", key.serialize_pem(), to_pem([certificate, root]))?;
        }
        file.as_file().sync_all()?;
        file.persist(folder.join(ISSUERS_FILE)).map(drop).map_err(|error| error.error)
    }

    pub fn is_empty(&self) -> bool {
        self.issuers.is_empty()
    }

    /// What a client must trust.
    pub fn roots(&self) -> Vec<CertificateDer<'static>> {
        let distinct: BTreeSet<&[u8]> = self.issuers.values().map(|issuer| &*issuer.root).collect();
        distinct.into_iter().map(|root| root.to_vec().into()).collect()
    }

    /// An IPv6 address is without its brackets.
    pub fn covers(&self, host: &str) -> bool {
        self.issuer_of(host).is_some()
    }

    /// For a handshake in the name of `host`.
    pub fn server_for(&self, host: &str) -> anyhow::Result<Arc<ServerConfig>> {
        let today = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / DAY.as_secs();
        self.servers.get_or_insert_with(&(host.to_owned(), today), || self.issue(host).map(Arc::new))
    }

    fn issuer_of(&self, host: &str) -> Option<&Arc<Issuer>> {
        let above = host.match_indices('.').map(|(dot, _)| &host[dot + 1..]);
        [host].into_iter().chain(above).find_map(|name| self.issuers.get(name))
    }

    fn issue(&self, host: &str) -> anyhow::Result<ServerConfig> {
        let issuer = self.issuer_of(host).context("the authority does not cover it")?;
        let (key, mut params) = (KeyPair::generate()?, common_params(HOST_LIFETIME));
        params.subject_alt_names = CertificateParams::new([host.to_owned()])?.subject_alt_names;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let signer = rcgen::Issuer::new(authority_params("issuer", 0, &issuer.key), &issuer.key);
        let chain = vec![params.signed_by(&key, &signer)?.into(), issuer.certificate.clone()];
        let provider = provider();
        let certified =
            CertifiedKey::new(chain, provider.key_provider.load_private_key(PrivateKeyDer::from(key))?);
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(certified)));
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        Ok(config)
    }
}

pub fn to_pem<'a>(certificates: impl IntoIterator<Item = &'a CertificateDer<'a>>) -> String {
    let blocks: Vec<_> =
        certificates.into_iter().map(|der| pem::Pem::new("CERTIFICATE", der.to_vec())).collect();
    pem::encode_many_config(&blocks, pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF))
}

fn common_params(lifetime: Duration) -> CertificateParams {
    let (mut params, now) = (CertificateParams::default(), SystemTime::now());
    (params.not_before, params.not_after) = ((now - DAY).into(), (now + lifetime).into());
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "retryd");
    // Python 3.13 refuses a certificate without it.
    params.use_authority_key_identifier_extension = true;
    params
}

/// The name follows from the key, so that a stored issuer signs under the name that it was given.
fn authority_params(role: &str, depth: u8, key: &KeyPair) -> CertificateParams {
    let mut params = common_params(AUTHORITY_LIFETIME);
    let name = format!("retryd {role} {}", hex::encode(params.key_identifier(key)));
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(depth));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

/// A kind of name that has no constraint is allowed whole (RFC 5280, section 4.2.1.10), so both kinds get one.
fn constraints(names: &[&String]) -> NameConstraints {
    let network =
        |address: IpAddr, prefix| GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(address, prefix));
    let subtree = |name: &&String| match name.parse::<IpAddr>() {
        Ok(address) => network(address, ipnet::IpNet::from(address).max_prefix_len()),
        Err(_) => GeneralSubtree::DnsName((*name).clone()),
    };
    let mut permitted_subtrees: Vec<_> = names.iter().map(subtree).collect();
    let addresses =
        permitted_subtrees.iter().filter(|own| matches!(own, GeneralSubtree::IpAddress(_))).count();
    permitted_subtrees
        .extend((addresses == names.len()).then(|| GeneralSubtree::DnsName("invalid".to_owned())));
    let every_address = vec![network([0_u8; 4].into(), 0), network([0_u8; 16].into(), 0)];
    NameConstraints {
        permitted_subtrees,
        excluded_subtrees: if addresses == 0 { every_address } else { Vec::new() },
    }
}

/// The first name that [`constraints`] was given.
fn permitted_name(certificate: &x509_cert::TbsCertificate) -> Option<String> {
    let (_, constraints) = certificate.get::<x509_cert::ext::pkix::NameConstraints>().ok()??;
    match &constraints.permitted_subtrees?.first()?.base {
        GeneralName::DnsName(name) => Some(name.to_string()),
        GeneralName::IpAddress(network) => {
            let address = &network.as_bytes()[..network.as_bytes().len() / 2];
            let v6 = || <[u8; 16]>::try_from(address).map(IpAddr::from);
            Some(<[u8; 4]>::try_from(address).map(IpAddr::from).or_else(|_| v6()).ok()?.to_string())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn certificates_are_reused_within_a_bound() {
        let authority = Authority::temporary(&["shop.test".to_owned()].into()).unwrap();
        let server = |number: usize| authority.server_for(&format!("s{number}.shop.test")).unwrap();

        assert!(Arc::ptr_eq(&server(0), &server(0)));
        (0..MOST_CACHED_CERTIFICATES + 100).map(server).for_each(drop);

        assert!(authority.servers.len() <= MOST_CACHED_CERTIFICATES);
        assert!(authority.server_for("workshop.test").is_err());
    }
}
