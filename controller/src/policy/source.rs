//! Policy files, before they are compiled.

use std::path::{Path, PathBuf};

use crate::problem::FileError;
use crate::text_file::{self, MIB};

const MOST_POLICIES: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
pub struct PolicyFile {
    /// The file's name without `.rhai`.
    pub name: String,
    pub path: PathBuf,
    /// An unreadable file is a broken policy like any other, and costs only its own result.
    pub text: Result<String, FileError>,
}

impl PolicyFile {
    pub fn new(name: &str, text: &str) -> Self {
        Self { name: name.into(), path: format!("{name}.rhai").into(), text: Ok(text.into()) }
    }

    /// Every `*.rhai` in a folder, by name. Editors' hidden files are passed over.
    pub fn read_folder(folder: &Path) -> Result<Vec<Self>, FileError> {
        let unreadable = |cause| {
            FileError::new(folder, None, format!("cannot be listed: {cause}; name a folder of .rhai files"))
        };
        let mut files = Vec::new();
        for entry in std::fs::read_dir(folder).map_err(unreadable)? {
            let path = entry.map_err(unreadable)?.path();
            let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            if name.starts_with('.')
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
            files.push(Self { name, text: text_file::read(&path, MIB), path });
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(files)
    }

    /// The parameters that it asks for, unless it computes their names or cannot be read.
    pub(super) fn param_names(&self) -> Option<Vec<&str>> {
        super::scan::param_names(self.text.as_ref().ok()?)
    }
}
