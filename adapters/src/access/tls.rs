//! TLS from PEM files, and what its errors mean.

use std::error::Error;
use std::iter::successors;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use schemars::JsonSchema;
use serde::Deserialize;
use unstrand_model::problem::{KeyPath, Problem, beside};
use unstrand_model::text_file::{self, MIB};
use unstrand_model::yaml::Scalars;

use super::trust::{Trust, fingerprint};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// Without it or `fingerprints`, the system's authorities are trusted.
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// SHA-256, of the only certificates to trust.
    #[serde(default)]
    pub fingerprints: Scalars,
}

impl Tls {
    pub(super) fn resolve(self, site_path: &Path, at: &KeyPath) -> Result<Self, Problem> {
        if self.cert.is_some() != self.key.is_some() {
            return Err(at.problem("a client certificate needs both its `cert` and its `key`"));
        } else if self.ca.is_some() && !self.fingerprints.0.is_empty() {
            return Err(at.problem("give `ca` or `fingerprints`, not both"));
        }
        self.pins().map_err(|why| at.key("fingerprints").problem(why))?;
        let [ca, cert, key] = [self.ca, self.cert, self.key].map(|path| Some(beside(site_path, &path?)));
        Ok(Self { ca, cert, key, ..self })
    }

    fn pins(&self) -> Result<Vec<Vec<u8>>, &'static str> {
        let pin = |text: &String| hex::decode(text.replace(':', "")).ok().filter(|bytes| bytes.len() == 32);
        self.fingerprints
            .0
            .iter()
            .map(pin)
            .collect::<Option<_>>()
            .ok_or("a SHA-256 fingerprint has 64 hex digits")
    }

    pub(crate) fn client(&self) -> Result<ClientConfig, String> {
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let (builder, mut pins) = (builder.map_err(|cause| cause.to_string())?, self.pins()?);
        let roots = match &self.ca {
            Some(path) => {
                let certificates = certificates(path)?;
                // `openssl req -x509` makes a certificate that is its own authority, which no chain would
                // verify.
                pins.extend(certificates.iter().map(fingerprint));
                authorities(certificates, path)?
            }
            None if pins.is_empty() => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
                roots
            }
            None => RootCertStore::empty(),
        };
        let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build().ok();
        let algorithms = builder.crypto_provider().signature_verification_algorithms;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(Trust {
            pins,
            chains,
            algorithms,
        }));
        match self.cert.as_ref().zip(self.key.as_ref()) {
            Some((cert, key)) => {
                with_identity(cert, key, |chain, key| builder.with_client_auth_cert(chain, key))
            }
            None => Ok(builder.with_no_client_auth()),
        }
    }
}

/// The TLS configuration of our own listener. With `client_ca`, a client certificate is accepted but
/// optional.
pub fn server(cert: &Path, key: &Path, client_ca: Option<&Path>) -> Result<ServerConfig, String> {
    let clients = match client_ca {
        Some(path) => {
            let roots = authorities(certificates(path)?, path)?;
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider())
                .allow_unauthenticated()
                .build()
                .map_err(|cause| format!("{}: {cause}", path.display()))?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    with_identity(cert, key, |chain, key| {
        let builder =
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        builder.with_client_cert_verifier(clients).with_single_cert(chain, key)
    })
}

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but its alternative builds a large C library"
)]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn pem(path: &Path) -> Result<String, String> {
    text_file::read(path, 4 * MIB).map_err(|error| error.one_line())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let found: Option<Vec<_>> =
        CertificateDer::pem_slice_iter(pem(path)?.as_bytes()).map(Result::ok).collect();
    found
        .filter(|found| !found.is_empty())
        .ok_or_else(|| format!("{} holds no certificate in PEM", path.display()))
}

fn authorities(certificates: Vec<CertificateDer>, path: &Path) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    let added = certificates.into_iter().try_for_each(|certificate| roots.add(certificate));
    added
        .map(|()| roots)
        .map_err(|cause| format!("{} holds an unusable certificate: {cause}", path.display()))
}

/// Gives a certificate and its key to `configure`.
fn with_identity<T>(
    cert: &Path,
    key: &Path,
    configure: impl FnOnce(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) -> Result<T, rustls::Error>,
) -> Result<T, String> {
    let private = PrivateKeyDer::from_pem_slice(pem(key)?.as_bytes())
        .map_err(|_| format!("{} holds no unencrypted private key in PEM", key.display()))?;
    configure(certificates(cert)?, private).map_err(|cause| {
        format!(
            "{} and {} are no usable pair: {}",
            cert.display(),
            key.display(),
            explain(&cause, "check that the key is this certificate's")
        )
    })
}

/// The root cause of a failed connection, with advice. The advice is `default_advice` unless TLS is at fault.
pub(crate) fn explain(error: &(dyn Error + 'static), default_advice: &str) -> String {
    const ADVICE: [(&str, &str); 8] = [
        ("not valid for name", "connect under a name that its certificate has"),
        ("UnsupportedCertVersion", "issue the certificate again, with a subjectAltName"),
        ("expired", "renew the certificate, or check this machine's clock"),
        ("ApplicationVerificationFailure", "its certificate has none of the `fingerprints`"),
        ("invalid peer certificate", "its certificate is not trusted, so check the `ca` in `tls`"),
        ("fatal alert: ProtocolVersion", "it must offer TLS 1.2 or later"),
        ("fatal alert", "it refused the handshake, so check our client certificate"),
        ("corrupt message", "check that this port speaks TLS"),
    ];
    let cause = successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string();
    let advice =
        ADVICE.iter().find(|(words, _)| cause.contains(words)).map_or(default_advice, |(_, advice)| advice);
    format!("{cause}; {advice}")
}
