//! `unstrand policy test`.

use std::path::{Path, PathBuf};

use anyhow::anyhow;
use serde::Serialize;
use unstrand_controller::policy::{PolicyFile, SHADOW};
use unstrand_controller::policy_tests::{self, CaseResult};
use unstrand_model::problem::{FileError, FileErrors, printable, suggest};
use unstrand_model::yaml::Document;

use crate::failure::Failure;
use crate::output::Output;
use crate::policies::{self, BUILT_IN, CASES};
use crate::show::policy::why;
use crate::show::{count, names};

/// More traces would make the diffs hard to find. The JSON output has the rest.
const MAX_TRACES: usize = 3;

/// These field names are public JSON: add, but never rename.
#[derive(Default, Serialize)]
struct Tested {
    passed: usize,
    failed: usize,
    policies: Vec<PolicyCases>,
    /// The policies that have no file of cases.
    untested: Vec<String>,
}

#[derive(Serialize)]
struct PolicyCases {
    policy: String,
    file: String,
    cases: Vec<CaseResult>,
}

pub fn test(folder: Option<&Path>, wanted: &[String], output: Output) -> Result<(), Failure> {
    let all = policies::load(folder)?;
    let is_named = |policy: &PolicyFile, name: &String| policy.name == *name || policy.active_name() == name;
    if let Some(name) = wanted.iter().find(|name| !all.iter().any(|policy| is_named(policy, name))) {
        let fix = if Path::new(name).exists() {
            "name the folder with --policies".into()
        } else {
            suggest(name, all.iter().map(|policy| &*policy.name))
        };
        return Err(Failure::Usage(format!("no policy is called `{name}`; {fix}")));
    }
    let (mut tested, mut mistakes) =
        (Tested::default(), folder.map_or(Vec::new(), |folder| orphans(folder, &all)));
    for policy in
        all.iter().filter(|policy| wanted.is_empty() || wanted.iter().any(|name| is_named(policy, name)))
    {
        let Some(document) = cases_of(policy, folder.is_none()) else {
            tested.untested.push(policy.name.clone());
            continue;
        };
        match document
            .map_err(FileErrors::from)
            .and_then(|document| Ok((policy_tests::run(policy, &document)?, document)))
        {
            Ok((cases, document)) => tested.add(&policy.name, document.path(), cases),
            Err(errors) => mistakes.extend(errors.0),
        }
    }
    if !mistakes.is_empty() {
        return Err(FileErrors(mistakes).into());
    }
    output.result(&tested, || tested.text())?;
    match tested {
        Tested { passed: 0, failed: 0, .. } => {
            Err(anyhow!("there is no case to run; write NAME{CASES} beside NAME.rhai").into())
        }
        Tested { failed: 0, .. } => Ok(()),
        Tested { failed, .. } => Err(anyhow!("{} failed", count(failed, "case", "cases")).into()),
    }
}

/// The paths at which a policy's cases may be stored. Both `.yaml` and `.yml` are accepted.
fn case_paths(policy: &PolicyFile) -> [PathBuf; 2] {
    ["test.yaml", "test.yml"].map(|ending| policy.path.with_extension(ending))
}

fn cases_of(policy: &PolicyFile, is_built_in: bool) -> Option<Result<Document, FileError>> {
    let case_paths = case_paths(policy);
    match BUILT_IN.iter().find(|each| is_built_in && each.name == policy.name) {
        Some(built_in) => Some(Document::parse(&case_paths[0], built_in.cases.into())),
        None => case_paths.iter().find(|path| path.exists()).map(|path| Document::open(path)),
    }
}

/// Reports the files of cases that belong to no policy, and so would never run.
fn orphans(folder: &Path, policies: &[PolicyFile]) -> Vec<FileError> {
    let entries =
        [folder.into(), folder.join(SHADOW)].into_iter().flat_map(std::fs::read_dir).flatten().flatten();
    let is_cases = |name: &str| {
        !name.starts_with('.') && [CASES, ".test.yml"].iter().any(|ending| name.ends_with(ending))
    };
    let mut paths: Vec<_> = entries
        .filter(|entry| is_cases(&entry.file_name().to_string_lossy().to_lowercase()))
        .map(|entry| entry.path())
        .collect();
    paths.retain(|path| {
        !policies.iter().any(|policy| case_paths(policy).iter().find(|place| place.exists()) == Some(path))
    });
    paths.sort();
    let why = format!("belongs to no policy; put one NAME{CASES} beside each NAME.rhai, or remove it");
    paths.iter().map(|path| FileError::new(path, None, &why)).collect()
}

impl Tested {
    fn add(&mut self, policy: &str, file: &Path, cases: Vec<CaseResult>) {
        let failed = cases.iter().filter(|case| case.failure.is_some()).count();
        (self.passed, self.failed) = (self.passed + cases.len() - failed, self.failed + failed);
        self.policies.push(PolicyCases { policy: policy.into(), file: file.display().to_string(), cases });
    }

    fn text(&self) -> String {
        let (mut lines, mut failures, mut traced) = (String::new(), String::new(), 0);
        for PolicyCases { policy, file, cases } in &self.policies {
            for CaseResult { name, line, failure, .. } in cases {
                lines += &format!(
                    "{} {}: {name}\n",
                    if failure.is_some() { "FAILED" } else { "ok    " },
                    printable(policy)
                );
                let Some(failure) = failure else { continue };
                let place = printable(&format!("{file}:{}", line.unwrap_or(1)));
                failures += &format!("\n{place}: {name}, at {} (- expected, + found)\n", failure.at);
                failures.extend(failure.diff.iter().map(|line| format!("  {line}\n")));
                let traces = failure.why.iter().take(MAX_TRACES - traced);
                traced += traces.len();
                failures.extend(traces.map(|each| format!("\n{}", textwrap::indent(&why(each), "  "))));
            }
        }
        let untested = if self.untested.is_empty() {
            String::new()
        } else {
            format!(" Without cases: {}.", names(&self.untested))
        };
        format!("{lines}{failures}\n{} passed, {} failed.{}", self.passed, self.failed, printable(&untested))
    }
}
