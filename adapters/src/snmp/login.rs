//! The community of SNMP v1 and v2c, or the user of v3.

use std::path::Path;
use std::sync::{Mutex, PoisonError};

use async_snmp::{Auth, AuthProtocol, MasterKeys, PrivProtocol, UsmConfig};
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::yaml::Scalar;

use crate::access::Secret;

/// SNMP v3 allows no shorter password.
const MIN_PASSWORD_LENGTH: usize = 8;

/// The keys as a site file or the command line gives them.
#[derive(Clone, Default)]
pub struct LoginKeys {
    pub version: Option<Scalar>,
    pub community: Option<Secret>,
    pub username: Option<Scalar>,
    pub auth: Option<Scalar>,
    pub password: Option<Secret>,
    pub privacy: Option<Scalar>,
    pub privacy_password: Option<Secret>,
    pub context: Option<Scalar>,
}

pub struct Login {
    scheme: Scheme,
    /// The secrets as last read, and what was made of them. Making a key from a password takes milliseconds.
    last: Mutex<Option<(Vec<String>, Auth)>>,
}

enum Scheme {
    V1(Secret),
    V2c(Secret),
    V3 { user: UsmConfig, auth: Option<(AuthProtocol, Secret)>, privacy: Option<(PrivProtocol, Secret)> },
}

impl Login {
    pub fn new(keys: LoginKeys, site_path: &Path, at: &KeyPath) -> Result<Self, Problem> {
        let refuse = |key: &str, why: &str| at.key(key).problem(format!("{key}: {why}"));
        let located = |secret: Option<Secret>| secret.map(|secret| secret.beside(site_path));
        let version = keys.version.map(|Scalar(text)| text.to_lowercase().replace('v', ""));
        let has_user_keys =
            [&keys.username, &keys.auth, &keys.privacy, &keys.context].iter().any(|key| key.is_some())
                || keys.password.is_some()
                || keys.privacy_password.is_some();
        let scheme = match (version.as_deref(), located(keys.community), keys.username) {
            (_, Some(_), _) if has_user_keys => {
                return Err(refuse("community", "is for v1 and v2c; remove it, or the keys of a v3 user"));
            }
            (Some("1"), Some(community), _) => Scheme::V1(community),
            (None | Some("2" | "2c"), Some(community), _) => Scheme::V2c(community),
            (None | Some("3"), None, Some(Scalar(name))) => {
                let auth = match (keys.auth, located(keys.password)) {
                    (Some(Scalar(protocol)), Some(password)) => {
                        let unknown =
                            |_| refuse("auth", "write MD5, SHA, SHA-224, SHA-256, SHA-384 or SHA-512");
                        Some((protocol.parse().map_err(unknown)?, password))
                    }
                    (None, None) => None,
                    _ => {
                        return Err(
                            at.problem("`auth`, such as SHA-256, and `password` go together; add the other")
                        );
                    }
                };
                let privacy = match (keys.privacy, located(keys.privacy_password), &auth) {
                    (Some(Scalar(protocol)), Some(password), Some(_)) => {
                        let choices =
                            "write AES, AES-192, AES-256, AES-192-C or AES-256-C; DES is not supported";
                        Some((cipher(&protocol).ok_or_else(|| refuse("privacy", choices))?, password))
                    }
                    (None, None, _) => None,
                    _ => {
                        return Err(at.problem(
                            "`privacy`, such as AES, and `privacy_password` go together, and need `auth` too",
                        ));
                    }
                };
                let context = keys.context.map(|Scalar(text)| text).unwrap_or_default();
                Scheme::V3 { user: UsmConfig::new(name).context_name(context), auth, privacy }
            }
            (None, ..) => {
                return Err(at.problem("add a `community` for SNMP v1 or v2c, or a `username` for v3"));
            }
            _ => return Err(refuse("version", "write 1 or 2c with a `community`, or 3 with a `username`")),
        };
        Ok(Self { scheme, last: Mutex::default() })
    }

    /// Reads the secrets, which may have been renewed since the last connection.
    pub(super) fn auth(&self) -> Result<Auth, String> {
        let (user, auth, privacy) = match &self.scheme {
            Scheme::V1(community) => return Ok(Auth::v1(community.read()?)),
            Scheme::V2c(community) => return Ok(Auth::v2c(community.read()?)),
            Scheme::V3 { user, auth: None, .. } => return Ok(user.clone().into()),
            Scheme::V3 { user, auth: Some(auth), privacy } => (user, auth, privacy),
        };
        let read = |secret: &Secret| {
            Some(secret.read()?).filter(|text| text.len() >= MIN_PASSWORD_LENGTH).ok_or_else(|| {
                format!(
                    "{secret} holds fewer than {MIN_PASSWORD_LENGTH} characters, which SNMP v3 does not allow"
                )
            })
        };
        let passwords = [&auth.1].into_iter().chain(privacy.as_ref().map(|privacy| &privacy.1));
        let passwords: Vec<String> = passwords.map(read).collect::<Result<_, _>>()?;
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, made)) = last.as_ref().filter(|(known, _)| *known == passwords) {
            return Ok(made.clone());
        }
        let keys = MasterKeys::new(auth.0, passwords[0].as_bytes()).and_then(|keys| match privacy {
            Some((protocol, _)) => keys.with_privacy(*protocol, passwords[1].as_bytes()),
            None => Ok(keys),
        });
        let user = keys.and_then(|keys| user.clone().with_master_keys(keys));
        let made = Auth::from(user.map_err(|cause| format!("no SNMP v3 key can be made: {cause}"))?);
        Ok(last.insert((passwords, made)).1.clone())
    }

    /// The keys to check if a device does not answer. An agent ignores a request that it does not accept.
    pub(super) fn keys_to_check(&self) -> &'static str {
        match self.scheme {
            Scheme::V1(_) | Scheme::V2c(_) => "`community` and `version`",
            Scheme::V3 { .. } => "`username`, `auth`, `password`, `privacy` and `privacy_password`",
        }
    }
}

/// A cipher by the name that net-snmp's tools give it.
fn cipher(name: &str) -> Option<PrivProtocol> {
    Some(match name.to_uppercase().replace('-', "").as_str() {
        "AES" | "AES128" => PrivProtocol::Aes128,
        "AES192" => PrivProtocol::Aes192Blumenthal,
        "AES256" => PrivProtocol::Aes256Blumenthal,
        "AES192C" => PrivProtocol::Aes192Reeder,
        "AES256C" => PrivProtocol::Aes256Reeder,
        _ => return None,
    })
}
