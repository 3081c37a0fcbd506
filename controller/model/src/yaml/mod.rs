//! The only module that knows `serde_yaml`: it reads documents, and maps key paths to lines.

mod limits;
mod messages;
mod raw;
mod scalar;
mod seek;

use std::path::{Path, PathBuf};

use serde::de::DeserializeSeed;
use serde_yaml::{Location, Value};

use self::messages::{ONLY_TEXT, usual_fix};
pub use self::raw::Raw;
pub use self::scalar::{Scalar, Scalars, any_case};
use self::seek::Seek;
use crate::problem::{FileError, FileErrors, KeyPath, Problem};
use crate::text_file::{self, MIB};

const MAX_FILE_BYTES: u64 = 16 * MIB;
/// Finding each problem's line costs a pass over the text, and nobody reads more problems than this.
const MAX_PROBLEMS_SHOWN: usize = 20;

/// The placeholder in a drafted site file for a value that only the user knows.
pub const PLACEHOLDER: &str = "FILL_IN";

/// A YAML file with valid syntax.
pub struct Document {
    path: PathBuf,
    text: String,
    root: Raw,
}

impl Document {
    pub fn open(path: &Path) -> Result<Self, FileError> {
        Self::parse(path, text_file::read(path, MAX_FILE_BYTES)?)
    }

    pub fn parse(path: &Path, text: String) -> Result<Self, FileError> {
        let syntax_error = |error: serde_yaml::Error| {
            let line = error.location().map(|at| at.line());
            FileError::new(path, line, format!("this is not valid YAML: {error}{}", usual_fix(&text, line)))
                .quoting(&text)
        };
        limits::check(path, &text)?;
        let mut root: Value = serde_yaml::from_str(&text).map_err(syntax_error)?;
        if root.is_string() {
            return Err(FileError::new(path, Some(1), ONLY_TEXT));
        }
        // If a merged anchor has a `<<` key itself, one pass leaves that key unresolved.
        while has_merge(&root) {
            root.apply_merge().map_err(syntax_error)?;
        }
        Ok(Self { path: path.into(), text, root: Raw(root) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn root(&self) -> &Raw {
        &self.root
    }

    /// Gives each problem its line.
    pub fn locate(&self, problems: Vec<Problem>) -> FileErrors {
        let unshown = problems.len().saturating_sub(MAX_PROBLEMS_SHOWN);
        let mut errors: Vec<_> = (problems.into_iter().take(MAX_PROBLEMS_SHOWN))
            .map(|Problem { at, message }| {
                let place = self.place_of(&at);
                FileError::new(&self.path, Some(place.as_ref().map_or(1, Location::line)), message)
                    .at_column(place.map(|place| place.column()))
                    .quoting(&self.text)
            })
            .collect();
        errors.sort_by_key(|error| error.line);
        if unshown > 0 {
            errors.push(FileError::new(&self.path, None, format!("and {unshown} more")));
        }
        FileErrors(errors)
    }

    pub fn line_of(&self, path: &KeyPath) -> Option<usize> {
        self.place_of(path).map(|place| place.line())
    }

    /// The location of `path`, or of its nearest ancestor that appears in the text.
    fn place_of(&self, path: &KeyPath) -> Option<Location> {
        // serde_yaml gives positions only for errors, so `Seek` raises an error when it reaches the path.
        (1..=path.0.len()).rev().find_map(|depth| {
            Seek(&path.0[..depth])
                .deserialize(serde_yaml::Deserializer::from_str(&self.text))
                .err()?
                .location()
        })
    }
}

fn has_merge(value: &Value) -> bool {
    match value {
        Value::Mapping(mapping) => mapping.contains_key("<<") || mapping.values().any(has_merge),
        Value::Sequence(items) => items.iter().any(has_merge),
        _ => false,
    }
}
