//! The location of a secret. Only the location is stored, so printing a configuration cannot reveal a secret.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use unstrand_model::problem::{KeyPath, beside};
use unstrand_model::text_file::{self, MIB};
use unstrand_model::yaml::Raw;

#[derive(Clone, Debug)]
pub enum Secret {
    File(PathBuf),
    Env(String),
}

unstrand_model::schema! {
    Secret => {
        "type": "object",
        "description": "Where the secret is. It is never written here.",
        "properties": { "file": { "type": "string" }, "env": { "type": "string" } },
        "additionalProperties": false,
        "minProperties": 1,
        "maxProperties": 1,
    };
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Place {
            file: Option<PathBuf>,
            env: Option<String>,
        }

        // Any other message could quote the secret itself.
        match Raw::deserialize(deserializer)?.parse(&KeyPath::default()) {
            Ok(Place { file: Some(path), env: None }) => Ok(Self::File(path)),
            Ok(Place { file: None, env: Some(name) }) => Ok(Self::Env(name)),
            _ => {
                Err(D::Error::custom("a secret is never written here; give { file: PATH } or { env: NAME }"))
            }
        }
    }
}

impl Secret {
    /// For the command line: the file that a flag names, or else the environment variable if it is set.
    pub fn from_flag_or_env(file: Option<PathBuf>, variable: &str) -> Option<Self> {
        file.map(Self::File).or_else(|| std::env::var_os(variable).map(|_| Self::Env(variable.into())))
    }

    pub fn beside(self, site_path: &Path) -> Self {
        match self {
            Self::File(path) => Self::File(beside(site_path, &path)),
            other => other,
        }
    }

    pub fn read(&self) -> Result<String, String> {
        let text = match self {
            Self::File(path) => {
                text_file::read(path, MIB).map_err(|error| format!("{self}: {}", error.message))?
            }
            Self::Env(name) => std::env::var(name).map_err(|_| format!("{self} is not set; set it"))?,
        };
        match text.trim_matches(['\r', '\n']) {
            "" => Err(format!("{self} is empty; put the secret in it")),
            secret if secret.contains(char::is_control) => Err(format!("{self} must hold one line of text")),
            secret => Ok(secret.into()),
        }
    }

    /// Reads a secret that we verify ourselves, and rejects one that is short enough to guess.
    pub fn read_strong(&self) -> Result<String, String> {
        const MIN_LENGTH: usize = 16;
        Some(self.read()?.trim().to_owned()).filter(|secret| secret.len() >= MIN_LENGTH).ok_or_else(|| {
            format!("{self} holds fewer than {MIN_LENGTH} characters; make one with `openssl rand -hex 32`")
        })
    }
}

/// People sometimes write the secret itself where its location belongs. So a name is shown only if it names something
/// that exists, or has the usual form of such a name.
impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        static FILE: LazyLock<Regex> = LazyLock::new(|| {
            unstrand_model::pattern(
                r"(^|/)([a-z0-9_.-]{1,40}\.[a-z]{2,8}|([a-z]+[_-])*(token|password|key))$",
            )
        });
        static VARIABLE: LazyLock<Regex> =
            LazyLock::new(|| unstrand_model::pattern(r"^[A-Z]+(_[A-Z]+[0-9]{0,2}|_[0-9]{1,2})+$"));
        const HIDDEN: &str = "(its name is not shown, as that may be the secret itself)";
        match self {
            Self::File(path) if path.exists() || FILE.is_match(&path.to_string_lossy()) => {
                write!(f, "{}", path.display())
            }
            Self::File(_) => write!(f, "the secret's file {HIDDEN}"),
            Self::Env(name) if std::env::var_os(name).is_some() || VARIABLE.is_match(name) => {
                write!(f, "the environment variable {name}")
            }
            Self::Env(_) => write!(f, "the secret's environment variable {HIDDEN}"),
        }
    }
}
