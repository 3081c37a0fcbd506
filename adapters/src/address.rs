//! A device's `host:port`.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::LazyLock;

use regex::Regex;
use unstrand_model::problem::{KeyPath, Problem};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    /// A name or an address. An IPv6 address keeps its brackets.
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn parse(text: &str, usual_port: u16, at: &KeyPath) -> Result<Self, Problem> {
        static SHAPE: LazyLock<Regex> =
            LazyLock::new(|| unstrand_model::pattern(r"^([\w.-]+|\[[0-9A-Fa-f:.]+\])(?::(\d+))?$"));
        let address = SHAPE.captures(text.trim()).and_then(|parts| {
            let port = parts
                .get(2)
                .map_or(Some(usual_port), |port| port.as_str().parse().ok().filter(|&port| port != 0))?;
            Some(Self { host: parts[1].into(), port })
        });
        address.ok_or_else(|| {
            at.key("address").problem(format!(
                "`{text}` is not an address; write host:port, such as 127.0.0.1:{usual_port}"
            ))
        })
    }

    /// Looks the host up, and prefers IPv4.
    pub async fn resolve(&self) -> Result<SocketAddr, String> {
        let found = tokio::net::lookup_host(self.to_string()).await.ok();
        (found.and_then(|all| all.min_by_key(SocketAddr::is_ipv6)))
            .ok_or_else(|| format!("there is no host called {}; check the `address`", self.host))
    }
}

/// Whether a host, as written in an address or a URL, is certainly this machine.
pub(crate) fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}
