//! Policy files, before they are compiled.

use std::path::PathBuf;

use unstrand_model::problem::FileError;
use unstrand_model::version::{self, Version};

/// The subfolder for shadow policies, which run but have no effect. It is also the prefix of their names.
pub const SHADOW: &str = "shadow/";

#[derive(Clone, Debug, PartialEq)]
pub struct PolicyFile {
    /// The file's path within the folder of policies, without `.rhai`.
    pub name: String,
    pub path: PathBuf,
    /// An unreadable file is treated like any other broken policy, and does not affect the others.
    pub text: Result<String, FileError>,
}

impl PolicyFile {
    pub fn new(name: &str, text: &str) -> Self {
        Self { name: name.into(), path: format!("{name}.rhai").into(), text: Ok(text.into()) }
    }

    pub fn is_shadow(&self) -> bool {
        is_shadow(&self.name)
    }

    /// The policy's name without the shadow prefix. The site file's `params` are looked up by this name.
    pub fn active_name(&self) -> &str {
        active_name(&self.name)
    }

    pub fn version(&self) -> Option<Version> {
        self.text.as_ref().ok().map(version::of)
    }
}

pub fn is_shadow(name: &str) -> bool {
    name.starts_with(SHADOW)
}

pub(super) fn active_name(name: &str) -> &str {
    name.strip_prefix(SHADOW).unwrap_or(name)
}
