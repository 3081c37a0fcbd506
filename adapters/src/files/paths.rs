//! The files of a source: one path or several, each of which may be a pattern such as `logs/*.csv`.

use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use unstrand_model::problem::{FileError, KeyPath, Problem, beside};
use unstrand_model::yaml::Scalars;

use super::table::workbook::file_and_sheet;

const MAX_FILES: usize = 100_000;

#[derive(Clone, Debug)]
pub(super) struct Paths {
    site_path: PathBuf,
    written: Vec<String>,
}

impl Paths {
    pub fn new(Scalars(written): Scalars, site_path: &Path, at: &KeyPath) -> Result<Self, Problem> {
        if written.is_empty() {
            return Err(at.key("path").problem("path: name at least one file"));
        }
        Ok(Self { site_path: site_path.into(), written })
    }

    /// Returns at least one file, without duplicates. A pattern's matches are sorted by name.
    pub fn files(&self) -> Result<Vec<PathBuf>, FileError> {
        let mut files = IndexSet::new();
        for written in &self.written {
            let (written, sheet) = file_and_sheet(written.as_ref());
            let with_sheet = |path: PathBuf| {
                sheet.map_or(path.clone(), |sheet| format!("{}#{sheet}", path.display()).into())
            };
            let path = beside(&self.site_path, written);
            if path.exists() || !written.to_string_lossy().contains(['*', '?', '[']) {
                files.insert(with_sheet(path));
                continue;
            }
            let refuse = |message: String| FileError::new(&path, None, message);
            // Brackets in the name of the site file's own folder must not be treated as a pattern.
            let site_path = glob::Pattern::escape(&self.site_path.to_string_lossy());
            let matches = glob::glob(&beside(site_path.as_ref(), written).to_string_lossy())
                .map_err(|cause| refuse(format!("is not a valid pattern: {}", cause.msg)))?;
            let matches: Vec<_> = (matches.take(MAX_FILES + 1).collect::<Result<_, _>>())
                .map_err(|cause| refuse(format!("cannot be searched: {cause}")))?;
            if matches.is_empty() {
                return Err(refuse("matches no file; the path is relative to the site file".into()));
            }
            files.extend(matches.into_iter().map(with_sheet));
            if files.len() > MAX_FILES {
                return Err(refuse(format!("matches more than the limit of {MAX_FILES} files; narrow it")));
            }
        }
        Ok(files.into_iter().collect())
    }
}
