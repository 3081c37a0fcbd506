//! Credentials and TLS settings for a connection. Files are read at each connection, so they can be renewed.

mod secret;
pub mod tls;
mod trust;

use std::path::Path;

use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::yaml::Scalar;

pub use self::secret::Secret;
pub use self::tls::Tls;
use crate::address::is_loopback;

#[derive(Clone, Debug, Default)]
pub struct Access {
    pub username: Option<Scalar>,
    pub password: Option<Secret>,
    /// For HTTP, a bearer token.
    pub token: Option<Secret>,
    pub tls: Option<Tls>,
}

impl Access {
    /// Checks the keys against each other, and makes their paths relative to the site file.
    pub fn resolve(self, site_path: &Path, at: &KeyPath) -> Result<Self, Problem> {
        if self.password.is_some() && self.username.is_none() {
            return Err(at.key("password").problem("a password needs a username; add one"));
        } else if self.token.is_some() && self.username.is_some() {
            return Err(at.key("token").problem("give a token or a username, not both"));
        }
        Ok(Self {
            username: self.username,
            password: self.password.map(|secret| secret.beside(site_path)),
            token: self.token.map(|secret| secret.beside(site_path)),
            tls: self.tls.map(|tls| tls.resolve(site_path, &at.key("tls"))).transpose()?,
        })
    }

    pub(crate) fn login(&self) -> Result<Option<(&str, String)>, String> {
        let password = self.password.as_ref().map(Secret::read).transpose()?;
        Ok(self.username.as_ref().map(|name| (name.0.as_str(), password.unwrap_or_default())))
    }

    /// Problems that would prevent a connection to `host`, or expose its secret. This does not connect.
    pub(crate) fn warnings(&self, host: &str, is_encrypted: bool) -> Vec<String> {
        let secrets = || self.password.iter().chain(&self.token);
        let is_exposed = secrets().next().is_some() && !is_encrypted && !is_loopback(host);
        (secrets().filter_map(|secret| secret.read().err()))
            .chain(self.tls.as_ref().and_then(|tls| tls.client().err()))
            .chain(is_exposed.then(|| format!("its secret would reach {host} unencrypted; use TLS")))
            .collect()
    }
}
