//! The origin that a caller names as its target, and the patterns of `hosts` that allow it.

use std::fmt;

use http::uri::{Authority, PathAndQuery};
use indexmap::IndexMap;
use rustls::pki_types::DnsName;
use url::Host;

/// In one spelling: lower case, Punycode, no final dot, and an address as it is usually written.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    pub is_https: bool,
    /// With the brackets of an IPv6 address.
    pub host: String,
    pub port: u16,
}

impl Origin {
    /// Also returns the URL's path and query, as they were written. No error quotes the URL, which may hold a secret.
    pub fn of_url(url: &str) -> Result<(Self, &str), &'static str> {
        let (is_https, rest) = match url.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, rest),
            _ => return Err("it must start with https:// or http://"),
        };
        // A fragment is never sent.
        let rest = rest.split('#').next().unwrap_or_default();
        let (authority, target) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        if format!("/{target}").parse::<PathAndQuery>().is_err() {
            return Err("its path and query must be percent-encoded");
        }
        Ok((Self::of_authority(authority, is_https)?, target))
    }

    pub fn of_authority(authority: &str, is_https: bool) -> Result<Self, &'static str> {
        let (host, port) = split_port(authority)?;
        Ok(Self { is_https, host: read_host(host)?, port: port.unwrap_or(usual_port(is_https)) })
    }

    /// Reads a host as a person gives it: a URL, `host:port`, or a bare name, which stands for port 443.
    pub fn of_name(name: &str) -> Result<Self, &'static str> {
        match name.trim() {
            url if url.contains("://") => Self::of_url(url).map(|(origin, _)| origin),
            authority => Self::of_authority(authority, true),
        }
    }

    /// As certificates and name lookups have it: an IPv6 address is without its brackets.
    pub fn bare_host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    /// Whether `authority` has its host, and no other port.
    pub fn is_named_by(&self, authority: &Authority) -> bool {
        let is_host = |host| read_host(host).is_ok_and(|host| host == self.host);
        authority.port_u16().is_none_or(|port| port == self.port)
            && (authority.host() == self.host || is_host(authority.host()))
    }

    /// `host:port`, which names its circuit.
    pub fn name(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    /// Without the port if that is the scheme's own.
    pub fn authority(&self) -> String {
        if self.port == usual_port(self.is_https) { self.host.clone() } else { self.name() }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.is_https { "https" } else { "http" }, self.authority())
    }
}

fn usual_port(is_https: bool) -> u16 {
    if is_https { 443 } else { 80 }
}

fn split_port(authority: &str) -> Result<(&str, Option<u16>), &'static str> {
    if authority.contains('@') {
        return Err("it cannot carry a user name or password. Send those in Authorization");
    }
    let Some((host, port)) = authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) else {
        return Ok((authority, None));
    };
    let port =
        port.parse().ok().filter(|port| *port != 0).ok_or("its port must be a number from 1 to 65535")?;
    Ok((host, Some(port)))
}

/// Reads a host as browsers do, so that `0x7f.1` and `2130706433` are known for the addresses that they are.
fn read_host(host: &str) -> Result<String, &'static str> {
    const INVALID: &str = "its host is not a valid name or address";
    match Host::parse(host).map_err(|_| INVALID)? {
        Host::Domain(name) if DnsName::try_from(name.as_str()).is_err() => Err(INVALID),
        Host::Domain(name) => Ok(name.trim_end_matches('.').to_owned()),
        address => Ok(address.to_string()),
    }
}

/// `api.example.com`, `*.example.com` or `*`, each with or without a port.
pub struct HostPattern {
    /// The whole host, or what follows the `*`, which starts with a dot or is empty.
    end: String,
    port: Option<u16>,
}

impl HostPattern {
    pub fn parse(text: &str) -> Option<Self> {
        let (host, port) = split_port(text).ok()?;
        let end = match host.strip_prefix('*') {
            Some("") => String::new(),
            Some(rest) => format!(".{}", read_host(rest.strip_prefix('.')?).ok()?),
            None => read_host(host).ok()?,
        };
        Some(Self { end, port })
    }
}

/// The ports of each pattern's end, so that a match costs the same however many there are.
pub struct HostPatterns(IndexMap<String, Vec<Option<u16>>>);

impl FromIterator<HostPattern> for HostPatterns {
    fn from_iter<T: IntoIterator<Item = HostPattern>>(patterns: T) -> Self {
        let mut ports = IndexMap::<_, Vec<_>>::new();
        patterns.into_iter().for_each(|HostPattern { end, port }| ports.entry(end).or_default().push(port));
        Self(ports)
    }
}

impl HostPatterns {
    /// The host of each pattern, or the one that its hosts are below. `*` has none.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().filter(|end| !end.is_empty()).map(|end| end.trim_matches(['.', '[', ']']))
    }

    pub fn has_any_host(&self) -> bool {
        self.0.contains_key("")
    }

    /// How much of the host the closest pattern that matches spells out. `*` has 0.
    pub fn closeness(&self, Origin { host, port, .. }: &Origin) -> Option<usize> {
        let starts = [0].into_iter().chain(host.match_indices('.').map(|(at, _)| at)).chain([host.len()]);
        let has_port = |ports: &Vec<Option<u16>>| ports.iter().any(|own| own.is_none_or(|own| own == *port));
        starts.map(|start| &host[start..]).find(|end| self.0.get(*end).is_some_and(has_port)).map(str::len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_an_origin_reads_the_same() {
        for (url, origin, target) in [
            ("HTTPS://Shop.Example.COM.:443/a%2Fb?c=d#e", "https://shop.example.com", "/a%2Fb?c=d"),
            ("https://müller.example?x", "https://xn--mller-kva.example", "?x"),
            ("http://2130706433:81", "http://127.0.0.1:81", ""),
            ("http://0x7f.1/", "http://127.0.0.1", "/"),
            ("http://0177.0.0.1./", "http://127.0.0.1", "/"),
            ("http://[0:0::1]/", "http://[::1]", "/"),
            ("https://a.example#@b.example", "https://a.example", ""),
        ] {
            let read = Origin::of_url(url).map(|(origin, target)| (origin.to_string(), target));
            assert_eq!(read, Ok((origin.to_owned(), target)));
        }
    }

    #[test]
    fn what_could_be_read_in_two_ways_is_refused() {
        let urls = "a.example ftp://a.example https:// https:///a https://a.example@b.example \
                    https://a.example\\.b.example https://a.example:0 https://a.example:65536 https://a.example: \
                    https://a..example https://*.example https://[fe80::1%25eth0] https://::1 https://a.example%2f.b";
        for url in urls.split(' ').chain(["https://a.example/a b"]) {
            assert!(Origin::of_url(url).is_err(), "{url}");
        }
    }

    #[test]
    fn the_closest_pattern_with_the_port_counts() {
        let patterns = ["*", "*.com", "*.shop.com:8443", "a.shop.com:1", "a.shop.com:2"];
        let patterns = HostPatterns::from_iter(patterns.map(|text| HostPattern::parse(text).unwrap()));
        let closeness = |host| patterns.closeness(&Origin::of_name(host).unwrap());

        let hosts = ["a.shop.com:2", "a.shop.com:8443", "a.shop.com", "[::1]"];
        assert_eq!(hosts.map(closeness), ["a.shop.com", ".shop.com", ".com", ""].map(|end| Some(end.len())));
    }

    #[test]
    fn a_pattern_matches_whole_labels() {
        let matches = |pattern, host| {
            HostPatterns::from_iter(HostPattern::parse(pattern))
                .closeness(&Origin::of_name(host).unwrap())
                .is_some()
        };
        for host in ["a.shop.com", "A.b.SHOP.com.", "a.shop.com:8443"] {
            assert!(matches("*.Shop.com", host), "{host}");
        }
        for host in ["shop.com", "ashop.com", "a.shop.com.evil.com"] {
            assert!(!matches("*.shop.com", host), "{host}");
        }
        assert!(
            matches("*:443", "a.com") && !matches("*:443", "a.com:444") && !matches("shop.com", "a.shop.com")
        );
        for pattern in ["", "*shop.com", "a.*.com", "https://shop.com", "shop.com/a", "**"] {
            assert!(HostPattern::parse(pattern).is_none(), "{pattern}");
        }
    }
}
