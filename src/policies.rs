//! The built-in policies, and the folder that may replace them.

use std::path::Path;

use unstrand_controller::policy::PolicyFile;
use unstrand_controller::problem::FileError;

pub const BUILT_IN: [(&str, &str); 4] = [
    ("lcfm", include_str!("../policies/lcfm.rhai")),
    ("nats", include_str!("../policies/nats.rhai")),
    ("pds", include_str!("../policies/pds.rhai")),
    ("sth", include_str!("../policies/sth.rhai")),
];

pub fn load(folder: Option<&Path>) -> Result<Vec<PolicyFile>, FileError> {
    folder.map_or_else(
        || Ok(BUILT_IN.map(|(name, text)| PolicyFile::new(name, text)).into()),
        PolicyFile::read_folder,
    )
}
