//! Policy files, before they are compiled.

use std::path::{Path, PathBuf};

use crate::problem::FileError;
use crate::text_file::{self, MIB};
use crate::version::{self, Version};

pub const MOST_POLICIES: usize = 1000;
pub const LARGEST_POLICY: u64 = MIB;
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

    /// Every `*.rhai` in a folder, by name, and then those in its `shadow`.
    pub fn read_folder(folder: &Path) -> Result<Vec<Self>, FileError> {
        let (mut files, shadows) = (Self::list(folder, "")?, folder.join(SHADOW));
        if shadows.is_dir() {
            files.extend(Self::list(&shadows, SHADOW)?);
        }
        Ok(files)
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

    /// Editors' hidden files and definitions are passed over.
    fn list(folder: &Path, prefix: &str) -> Result<Vec<Self>, FileError> {
        let unreadable = |cause| {
            FileError::new(folder, None, format!("cannot be listed: {cause}; name a folder of .rhai files"))
        };
        let mut files = Vec::new();
        for entry in std::fs::read_dir(folder).map_err(unreadable)? {
            let path = entry.map_err(unreadable)?.path();
            let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            if name.starts_with('.')
                || name.ends_with(".d")
                || !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("rhai"))
            {
                continue;
            }
            if files.len() == MOST_POLICIES {
                return Err(FileError::new(
                    folder,
                    None,
                    format!("holds more than the limit of {MOST_POLICIES} policies"),
                ));
            }
            files.push(Self {
                name: format!("{prefix}{name}"),
                text: text_file::read(&path, LARGEST_POLICY),
                path,
            });
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(files)
    }

    /// The parameters that it asks for, unless it computes their names or cannot be read.
    pub(super) fn param_names(&self) -> Option<Vec<&str>> {
        super::scan::param_names(self.text.as_ref().ok()?)
    }
}

pub fn is_shadow(name: &str) -> bool {
    name.starts_with(SHADOW)
}

pub(super) fn active_name(name: &str) -> &str {
    name.strip_prefix(SHADOW).unwrap_or(name)
}
