//! The site file's `http` section: TLS, tokens and their roles, and the rate limit.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio_rustls::TlsAcceptor;
use unstrand_adapters::access::{Secret, tls};
use unstrand_model::problem::{KeyPath, Problem, beside, printable};
use unstrand_model::yaml::{Raw, Scalar, any_case};

const DEFAULT_RATE: NonZeroU32 = NonZeroU32::new(1000).expect("it is not zero");

/// Each may do what those before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Role {
    View,
    Jobs,
    Operate,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::View => "view",
            Self::Jobs => "jobs",
            Self::Operate => "operate",
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct File {
    tls: Option<TlsFile>,
    #[serde(default)]
    #[schemars(schema_with = "unstrand_model::schema::one_or_many::<TokenFile>")]
    tokens: Option<Raw>,
    requests_per_second: Option<NonZeroU32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TlsFile {
    cert: PathBuf,
    key: PathBuf,
    client_ca: Option<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TokenFile {
    name: Scalar,
    #[serde(deserialize_with = "any_case")]
    role: Role,
    token: Secret,
}

#[derive(Default)]
pub struct HttpSettings {
    tls: Option<TlsFile>,
    tokens: Vec<TokenFile>,
    rate: Option<NonZeroU32>,
}

pub(crate) struct Token {
    pub name: Arc<str>,
    pub role: Role,
    /// Tokens are compared by their digests, so that the comparison's timing reveals nothing about a token.
    pub digest: Vec<u8>,
}

pub(crate) fn digest(token: &str) -> Vec<u8> {
    ring::digest::digest(&ring::digest::SHA256, token.as_bytes()).as_ref().into()
}

impl HttpSettings {
    pub fn schema(schemas: &mut schemars::SchemaGenerator) -> schemars::Schema {
        File::json_schema(schemas)
    }

    pub fn from_yaml(raw: &Raw, site_path: &Path) -> Result<Self, Problem> {
        let at = KeyPath::default().key("http");
        let File { tls, tokens, requests_per_second: rate } = raw.parse(&at)?;
        let token = |(raw, own): (Raw, KeyPath)| {
            // Report this at `tokens` with a fixed message. The parser's own message, or the entry's line,
            // could reveal a secret that was written inline.
            if !raw.is_map() {
                return Err(at
                    .key("tokens")
                    .problem("write each token as { name: NAME, role: view, token: { file: PATH } }"));
            }
            let TokenFile { name, role, token } = raw.parse(&own)?;
            Ok(TokenFile { name, role, token: token.beside(site_path) })
        };
        let tokens = tokens.into_iter().flat_map(|list| list.one_or_many(&at.key("tokens"))).map(token);
        let locate = |path: PathBuf| beside(site_path, &path);
        let tls = tls.map(|TlsFile { cert, key, client_ca }| TlsFile {
            cert: locate(cert),
            key: locate(key),
            client_ca: client_ca.map(locate),
        });
        Ok(Self { tls, tokens: tokens.collect::<Result<_, _>>()?, rate })
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.tokens().err().into_iter().chain(self.acceptor().err()).map(|why| format!("http: {why}"))
    }

    pub(crate) fn rate(&self) -> NonZeroU32 {
        self.rate.unwrap_or(DEFAULT_RATE)
    }

    pub(crate) fn tokens(&self) -> Result<Vec<Token>, String> {
        let mut tokens = Vec::<Token>::new();
        for TokenFile { name: Scalar(name), role, token } in &self.tokens {
            let digest = digest(&token.read_strong().map_err(|why| format!("the token {name}: {why}"))?);
            if let Some(earlier) =
                tokens.iter().find(|earlier| earlier.digest == digest || *earlier.name == *name)
            {
                return Err(format!(
                    "the tokens {} and {name} have the same name or secret; change one",
                    earlier.name
                ));
            }
            tokens.push(Token { name: printable(name).into(), role: *role, digest });
        }
        Ok(tokens)
    }

    pub(crate) fn acceptor(&self) -> Result<Option<TlsAcceptor>, String> {
        let Some(TlsFile { cert, key, client_ca }) = &self.tls else { return Ok(None) };
        Ok(Some(Arc::new(tls::server(cert, key, client_ca.as_deref())?).into()))
    }
}
