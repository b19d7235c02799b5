//! Hosts in one spelling, so that no other spelling can pass for a different host, and the patterns that match them.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use url::{Host, Url};

use crate::error::{Error, Result};

const LONGEST_NAME: usize = 253;

/// Where a connection is meant to go.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    host: Host,
    pub port: u16,
}

impl Target {
    pub fn new(host: &str, port: u16) -> Result<Self> {
        let host = parse_host(host).ok_or_else(|| Error::failed(format!("{host:.260?} is not a host name")))?;
        Ok(Self { host, port })
    }

    pub fn of_url(url: &Url) -> Result<Self> {
        match (url.scheme(), url.host_str(), url.port_or_known_default()) {
            ("http" | "https", Some(host), Some(port)) => Self::new(host, port),
            _ => Err(Error::failed("only http:// and https:// addresses can be reached")),
        }
    }

    /// Lower-case ASCII, with an IPv6 address in brackets.
    pub fn host(&self) -> String {
        self.host.to_string()
    }

    /// The address, if the host is written as one.
    pub fn address(&self) -> Option<IpAddr> {
        address_of(&self.host)
    }

    pub(super) fn at(&self, address: IpAddr) -> Self {
        Self { host: host_of(address), port: self.port }
    }

    pub(super) fn is_web_port(&self) -> bool {
        matches!(self.port, 80 | 443)
    }
}

/// As it would be written in `allow_hosts`.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.is_web_port() { write!(f, "{}", self.host) } else { write!(f, "{}:{}", self.host, self.port) }
    }
}

/// An entry of `allow_hosts`.
#[derive(Debug, Clone)]
pub(super) struct Pattern {
    host: Host,
    /// Stands for the names under `host`, and not for `host` itself.
    pub is_wildcard: bool,
    port: Option<u16>,
}

impl Pattern {
    pub fn parse(typed: &str) -> Result<Self> {
        Self::read(typed.trim()).ok_or_else(|| {
            let url = Url::parse(typed.trim()).ok().and_then(|url| Target::of_url(&url).ok());
            let hint = match url {
                Some(target) => format!("write the host alone: {target}"),
                None if typed.trim() == "*" => "to allow every public host, set execution.network: public".into(),
                None => "write one host an entry, as in example.org, *.example.org or example.org:8443".into(),
            };
            Error::usage(format!("execution.allow_hosts: {typed:?} is not a host, *.domain or host:port")).hint(hint)
        })
    }

    fn read(text: &str) -> Option<Self> {
        if let Ok(address) = text.parse::<Ipv6Addr>() {
            return Some(Self { host: host_of(address.into()), is_wildcard: false, port: None });
        }
        let (name, port) = match text.rsplit_once(':') {
            Some((name, port)) if !text.ends_with(']') => (name, Some(port.parse().ok().filter(|port| *port != 0)?)),
            _ => (text, None),
        };
        let domain = name.strip_prefix("*.");
        let host = parse_host(domain.unwrap_or(name))?;
        (domain.is_none() || address_of(&host).is_none()).then_some(Self { host, is_wildcard: domain.is_some(), port })
    }

    pub fn matches(&self, target: &Target) -> bool {
        let host_matches = match (&self.host, &target.host) {
            (Host::Domain(domain), Host::Domain(name)) if self.is_wildcard => {
                name.strip_suffix(domain.as_str()).is_some_and(|front| front.ends_with('.'))
            }
            (ours, theirs) => ours == theirs,
        };
        host_matches && self.port.is_none_or(|port| port == target.port)
    }

    pub fn is_loopback(&self) -> bool {
        self.host == Host::Domain("localhost") || address_of(&self.host).is_some_and(|address| address.is_loopback())
    }
}

fn parse_host(text: &str) -> Option<Host> {
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
    };
    match Host::parse(text.strip_suffix('.').unwrap_or(text)).ok()? {
        Host::Domain(name) => {
            (name.len() <= LONGEST_NAME && name.split('.').all(is_label)).then_some(Host::Domain(name))
        }
        literal => address_of(&literal).map(host_of),
    }
}

fn address_of(host: &Host) -> Option<IpAddr> {
    match *host {
        Host::Domain(_) => None,
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.into()),
    }
}

fn host_of(address: IpAddr) -> Host {
    match address.to_canonical() {
        IpAddr::V4(address) => Host::Ipv4(address),
        IpAddr::V6(address) => Host::Ipv6(address),
    }
}
