//! The built-in policies, and the folder that may replace them.

use std::path::Path;

use unstrand_controller::policy::{PolicyFile, SHADOW};
use unstrand_model::problem::FileError;
use unstrand_model::text_file::{self, MIB};

pub const MAX_POLICIES: usize = 1000;
pub const MAX_POLICY_BYTES: u64 = MIB;
/// The control loop compiles the policies, and that must not take it long.
const MAX_FOLDER_BYTES: usize = 4 * MIB as usize;
/// The suffix that replaces `.rhai` in the name of a policy's file of test cases.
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
        read_folder,
    )
}

/// Reads every `*.rhai` file in a folder, sorted by name, and then those in its `shadow` subfolder.
pub fn read_folder(folder: &Path) -> Result<Vec<PolicyFile>, FileError> {
    let (mut files, shadows) = (list(folder, "")?, folder.join(SHADOW));
    if shadows.is_dir() {
        files.extend(list(&shadows, SHADOW)?);
    }
    Ok(files)
}

/// Skips hidden files, which editors create, and `*.d.rhai` definition files.
fn list(folder: &Path, prefix: &str) -> Result<Vec<PolicyFile>, FileError> {
    let unreadable = |cause| {
        FileError::new(folder, None, format!("cannot be listed: {cause}; name a folder of .rhai files"))
    };
    let (mut files, mut bytes) = (Vec::new(), 0);
    for entry in std::fs::read_dir(folder).map_err(unreadable)? {
        let path = entry.map_err(unreadable)?.path();
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        if name.starts_with('.')
            || name.ends_with(".d")
            || !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("rhai"))
        {
            continue;
        }
        if files.len() == MAX_POLICIES {
            return Err(FileError::new(
                folder,
                None,
                format!("holds more than the limit of {MAX_POLICIES} policies"),
            ));
        }
        let text = text_file::read(&path, MAX_POLICY_BYTES);
        bytes += text.as_ref().map_or(0, String::len);
        if bytes > MAX_FOLDER_BYTES {
            return Err(FileError::new(folder, None, "holds more than the limit of 4 MiB of policies"));
        }
        files.push(PolicyFile { name: format!("{prefix}{name}"), text, path });
    }
    files.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(files)
}
