//! The built-in policies, and the folder that may replace them.

use std::path::Path;

use unstrand_controller::policy::PolicyFile;
use unstrand_controller::problem::FileError;

/// What takes the place of `.rhai` in the name of a policy's file of cases.
pub const CASES: &str = ".test.yaml";

#[derive(Clone, Copy)]
pub struct BuiltIn {
    pub name: &'static str,
    pub text: &'static str,
    pub cases: &'static str,
}

macro_rules! built_in {
    ($($name:literal),*) => {[$(BuiltIn {
        name: $name,
        text: include_str!(concat!("../policies/", $name, ".rhai")),
        cases: include_str!(concat!("../policies/", $name, ".test.yaml")),
    }),*]};
}

pub const BUILT_IN: [BuiltIn; 9] =
    built_in!["bsi", "lcfm", "nats", "opja", "pcb", "pds", "sth", "uib", "utt"];

pub fn load(folder: Option<&Path>) -> Result<Vec<PolicyFile>, FileError> {
    folder.map_or_else(
        || Ok(BUILT_IN.map(|policy| PolicyFile::new(policy.name, policy.text)).into()),
        PolicyFile::read_folder,
    )
}
