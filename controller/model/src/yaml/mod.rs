//! The only module that knows `serde_yaml`: it reads documents, and maps key paths to lines.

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

const SIZE_LIMIT: u64 = 16 * MIB;
/// Finding a line costs a pass over the text, and nobody reads further than this.
const PROBLEMS_SHOWN: usize = 20;

/// What a draft holds where only the user knows the value.
pub const PLACEHOLDER: &str = "FILL_IN";

/// A YAML file with valid syntax.
pub struct Document {
    path: PathBuf,
    text: String,
    root: Raw,
}

impl Document {
    pub fn open(path: &Path) -> Result<Self, FileError> {
        Self::parse(path, text_file::read(path, SIZE_LIMIT)?)
    }

    pub fn parse(path: &Path, text: String) -> Result<Self, FileError> {
        let syntax_error = |error: serde_yaml::Error| {
            let line = error.location().map(|at| at.line());
            FileError::new(path, line, format!("this is not valid YAML: {error}{}", usual_fix(&text, line)))
                .quoting(&text)
        };
        let mut root: Value = serde_yaml::from_str(&text).map_err(syntax_error)?;
        if root.is_string() {
            return Err(FileError::new(path, Some(1), ONLY_TEXT));
        }
        // One pass leaves the `<<` of an anchor that has one itself.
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
        let unshown = problems.len().saturating_sub(PROBLEMS_SHOWN);
        let mut errors: Vec<_> = (problems.into_iter().take(PROBLEMS_SHOWN))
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

    /// The place of `path`, or of its nearest ancestor that is written out.
    fn place_of(&self, path: &KeyPath) -> Option<Location> {
        // serde_yaml gives positions only to errors, so raise one on arrival.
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
