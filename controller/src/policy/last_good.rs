//! The last good version of each policy, which outlives a restart.

use serde::{Deserialize, Serialize};
use unstrand_model::problem::FileError;
use unstrand_model::version::Version;

use super::script::Script;
use super::{Policies, PolicyFile};

/// These field names are stored as JSON: add, but never rename.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastGoodPolicy {
    name: String,
    text: String,
    refused: Option<RefusedEdit>,
}

/// An edit that compiles may have been refused for what it did on live readings, which a start does not have yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct RefusedEdit {
    version: Option<Version>,
    site_version: Option<Version>,
    errors: Vec<FileError>,
}

impl Policies {
    pub fn last_good(&self) -> Vec<LastGoodPolicy> {
        let site_version = self.context.state.borrow().site().version.clone();
        let each = self.all().filter_map(|(name, policy)| {
            let (version, errors) = (policy.file.as_ref()?.version(), policy.load_errors.clone());
            let refused = (!errors.is_empty()).then(|| RefusedEdit {
                version,
                site_version: site_version.clone(),
                errors,
            });
            Some(LastGoodPolicy {
                name: name.to_string(),
                text: policy.script.as_ref()?.text.clone(),
                refused,
            })
        });
        each.collect()
    }

    /// Gives each policy whose file is broken the version that ran before the restart.
    pub(crate) fn restore_last_good(&mut self, stored: Vec<LastGoodPolicy>) {
        let site = self.context.state.borrow().site().clone();
        for LastGoodPolicy { name, text, refused } in stored {
            let Some(policy) = self.by_name.get_mut(&*name).or(self.shadows.get_mut(&*name)) else {
                continue;
            };
            let Some(file) = policy.file.clone() else { continue };
            let refused =
                refused.filter(|edit| edit.version == file.version() && edit.site_version == site.version);
            if policy.is_running() && refused.is_none() {
                continue;
            }
            let params = site.params.get(file.active_name()).cloned().unwrap_or_default();
            if let Ok(script) = Script::compile(
                &mut self.engine,
                self.context.state.borrow().site(),
                &PolicyFile { text: Ok(text), ..file },
                params,
            ) {
                policy.load_errors.extend(
                    refused.filter(|_| policy.script.is_some()).into_iter().flat_map(|edit| edit.errors),
                );
                (policy.script, self.has_new_windows) = (Some(script), true);
            }
        }
    }
}
