//! Policy files, before they are compiled.

use std::path::PathBuf;

use unstrand_model::problem::FileError;
use unstrand_model::version::{self, Version};

/// The folder, within that of the policies, of those that run without effect. Their names begin with it.
pub const SHADOW: &str = "shadow/";

#[derive(Clone, Debug, PartialEq)]
pub struct PolicyFile {
    /// The file's path within the folder of policies, without `.rhai`.
    pub name: String,
    pub path: PathBuf,
    /// An unreadable file is a broken policy like any other, and costs only its own result.
    pub text: Result<String, FileError>,
}

impl PolicyFile {
    pub fn new(name: &str, text: &str) -> Self {
        Self { name: name.into(), path: format!("{name}.rhai").into(), text: Ok(text.into()) }
    }

    pub fn is_shadow(&self) -> bool {
        is_shadow(&self.name)
    }

    /// The name that it has, or would have, as an active policy. Its `params` go by that.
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
