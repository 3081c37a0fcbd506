//! Why a command did not succeed, and the exit status that says so.

use std::process::ExitCode;

use unstrand_model::problem::{FileError, FileErrors};
use unstrand_store::StoreError;

use crate::output;

pub enum Failure {
    /// The work failed: exit status 1.
    Work(anyhow::Error),
    /// A bad file: exit status 2.
    Files(FileErrors),
    /// Flags that cannot be met together: exit status 2.
    Usage(String),
}

impl Failure {
    pub fn report(self) -> ExitCode {
        match self {
            Self::Work(error) => {
                output::note(format_args!("error: {error:#}"));
                ExitCode::from(1)
            }
            Self::Usage(why) => {
                output::note(format_args!("error: {why}"));
                ExitCode::from(2)
            }
            Self::Files(errors) => {
                errors.0.iter().for_each(|error| output::note(format_args!("error: {error}")));
                ExitCode::from(2)
            }
        }
    }
}

/// Formats the failure on one line.
impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Work(error) => write!(f, "{error:#}"),
            Self::Usage(why) => f.write_str(why),
            Self::Files(errors) => f.write_str(&errors.one_line()),
        }
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::Work(error)
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Work(error.into())
    }
}

impl From<FileErrors> for Failure {
    fn from(errors: FileErrors) -> Self {
        Self::Files(errors)
    }
}

impl From<FileError> for Failure {
    fn from(error: FileError) -> Self {
        Self::Files(error.into())
    }
}
