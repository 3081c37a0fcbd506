//! The built-in policies, and the folder that may replace them.

use std::path::Path;

use unstrand_controller::policy::PolicyFile;
use unstrand_controller::problem::FileError;

pub const BUILT_IN: [(&str, &str); 9] = [
    ("bsi", include_str!("../policies/bsi.rhai")),
    ("lcfm", include_str!("../policies/lcfm.rhai")),
    ("nats", include_str!("../policies/nats.rhai")),
    ("opja", include_str!("../policies/opja.rhai")),
    ("pcb", include_str!("../policies/pcb.rhai")),
    ("pds", include_str!("../policies/pds.rhai")),
    ("sth", include_str!("../policies/sth.rhai")),
    ("uib", include_str!("../policies/uib.rhai")),
    ("utt", include_str!("../policies/utt.rhai")),
];

pub fn load(folder: Option<&Path>) -> Result<Vec<PolicyFile>, FileError> {
    folder.map_or_else(
        || Ok(BUILT_IN.map(|(name, text)| PolicyFile::new(name, text)).into()),
        PolicyFile::read_folder,
    )
}
