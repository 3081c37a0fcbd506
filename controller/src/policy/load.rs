//! Loads and reloads the set of policies. A broken edit has no effect on what runs.

use unstrand_model::problem::{FileError, FileErrors};

use super::resources::Usage;
use super::sandbox::MAX_OPERATIONS_PER_TICK;
use super::script::{CallOutcome, Script};
use super::{MAX_WINDOWS, Policies, Policy, PolicyFile, call};

impl Policies {
    /// Makes `files` the set of policies. A broken edit leaves the last good version running.
    pub(crate) fn load(&mut self, files: &[PolicyFile]) {
        for (_, policy) in
            self.by_name.iter_mut().filter(|(name, _)| !files.iter().any(|file| *file.name == ***name))
        {
            policy.verdicts.forget(|_| true);
            *policy = Policy { verdicts: std::mem::take(&mut policy.verdicts), ..Policy::default() };
        }
        self.shadows.retain(|name, _| files.iter().any(|file| *file.name == **name));
        let began = Usage::now();
        for file in files {
            let group = if file.is_shadow() { &mut self.shadows } else { &mut self.by_name };
            let policy = group.entry(file.name.as_str().into()).or_default();
            if policy.file.replace(file.clone()).as_ref() == Some(file) {
                continue;
            }
            let params = self
                .context
                .state
                .borrow()
                .site()
                .params
                .get(file.active_name())
                .cloned()
                .unwrap_or_default();
            let mut compiled =
                Script::compile(&mut self.engine, self.context.state.borrow().site(), file, params);
            if policy.is_running() && !policy.has_failures() && !began.has_used_a_tick() {
                compiled =
                    compiled.and_then(|script| try_on_present_state(script, &self.engine, &self.context));
            }
            policy.load_errors = compiled.as_ref().err().map(|errors| errors.0.clone()).unwrap_or_default();
            if let Ok(script) = compiled {
                policy.verdicts.forget(|entity| !script.covers(entity));
                policy.verdicts.clear_runaways();
                (policy.script, policy.current_run) = (Some(script), None);
                policy.last_run = None;
            }
        }
        self.has_new_windows = true;
    }

    /// The policy files as they run. A file with a broken edit has the text of its last good version.
    pub fn running(&self) -> Vec<PolicyFile> {
        let running = |policy: &Policy| {
            let file = policy.file.clone()?;
            Some(PolicyFile {
                text: policy.script.as_ref().map_or(file.text, |script| Ok(script.text.clone())),
                ..file
            })
        };
        self.all().filter_map(|(_, policy)| running(policy)).collect()
    }
}

/// Runs an edited script on the current state and discards its results, because many mistakes show only at
/// run time.
fn try_on_present_state(
    mut script: Script,
    engine: &rhai::Engine,
    context: &call::Context,
) -> Result<Script, FileErrors> {
    let mut run = script.begin(&context.state.borrow(), |_| true);
    script.advance(&mut run, engine, context, MAX_OPERATIONS_PER_TICK);
    script.windows.extend(context.missed_windows.take().into_iter().take(MAX_WINDOWS));
    let failure = run.outcomes.into_iter().find_map(|(_, call_outcome)| {
        if let CallOutcome::Failed { error, .. } = call_outcome { Some(error) } else { None }
    });
    failure.map_or(Ok(script), |error| Err(error.into()))
}

/// The errors in the files that do not depend on any particular site.
pub fn load_errors(files: &[PolicyFile]) -> Vec<FileError> {
    let mut policies = Policies::blank();
    policies.load(files);
    policies.all().flat_map(|(_, policy)| policy.load_errors.clone()).collect()
}
