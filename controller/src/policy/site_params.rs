//! Checks the site file's `params` against the policies, and lists the parameters that policies declare.

use unstrand_model::entity::EntityKind;
use unstrand_model::problem::{KeyPath, Problem, suggest};
use unstrand_model::site::Site;

use super::params::{ParamsUsed, SiteValues};
use super::{Policies, PolicyFile, script, shapes};

/// A parameter that a policy declares.
#[derive(serde::Serialize)]
pub struct DeclaredParam {
    pub policy: String,
    pub name: String,
    pub default: serde_json::Value,
    pub unit: &'static str,
    pub meaning: String,
}

/// `None` for a file that cannot be read or parsed.
fn params_used(file: &PolicyFile) -> Option<ParamsUsed> {
    let (_, review) =
        script::review(&mut Policies::blank().engine, &Site::blank(), file.text.as_ref().ok()?).ok()?;
    Some(review.params)
}

/// The first of these values that the policy would not read or accept, with the reason.
pub(crate) fn refused_param<'a>(file: &PolicyFile, values: &'a SiteValues) -> Option<(&'a str, String)> {
    let used = params_used(file)?;
    values.iter().find_map(|(name, set)| {
        let unknown = used.names().filter(|known| !known.contains(&name.as_str()));
        let unknown =
            unknown.map(|known| format!("the policy has no parameter `{name}`; {}", suggest(name, known)));
        Some((name.as_str(), unknown.or_else(|| used.refusal(name, set))?))
    })
}

pub fn declared_params(files: &[PolicyFile]) -> Vec<DeclaredParam> {
    let of_file = |file: &PolicyFile| {
        let policy = file.name.clone();
        params_used(file).unwrap_or_default().declared.into_iter().map(move |(name, declaration)| {
            let default = &declaration.default;
            DeclaredParam {
                policy: policy.clone(),
                name,
                default: (default.as_float().map(Into::into))
                    .or_else(|_| default.as_bool().map(Into::into))
                    .unwrap_or_else(|_| default.to_string().into()),
                unit: declaration.unit.into(),
                meaning: declaration.meaning,
            }
        })
    };
    files.iter().flat_map(of_file).collect()
}

/// Reports the site's own signals whose names a policy could not use.
pub fn signal_name_problems(site: &Site) -> impl Iterator<Item = Problem> {
    let is_taken = |name: &&str| {
        let mut attributes = EntityKind::ALL.into_iter().flat_map(shapes::attributes);
        *name == "limits"
            || attributes.any(|attribute| attribute.0 == *name)
            || rhai::Engine::new_raw().compile(format!("let {name} = 0;")).is_err()
    };
    site.signals.own().iter().map(|signal| signal.name()).filter(is_taken).map(|name| {
        let message = format!("`{name}` already means something in a policy; choose another name");
        KeyPath::default().key("signals").key(name).problem(message)
    })
}

/// Reports the entries in the site file's `params` that no policy reads, or whose value a policy would
/// reject. Entries for a policy named in `also_known` are allowed even if that policy is not loaded.
pub fn param_problems(site: &Site, files: &[PolicyFile], also_known: &[&str]) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (policy, params) in &site.params {
        let at = KeyPath::default().key("params").key(policy);
        let readers: Vec<_> =
            files.iter().filter(|file| file.active_name() == policy).map(params_used).collect();
        if readers.is_empty() {
            if !also_known.contains(&policy.as_str()) {
                let fix = suggest(policy, files.iter().map(PolicyFile::active_name));
                problems.push(at.problem(format!("no policy is called `{policy}`; {fix}")));
            }
            continue;
        }
        for (name, set) in params {
            let refusal = readers.iter().flatten().find_map(|used| used.refusal(name, set));
            problems.extend(refusal.map(|why| at.key(name).problem(why)));
        }
        let Some(known) = readers.iter().map(|used| used.as_ref()?.names()).collect::<Option<Vec<_>>>()
        else {
            continue;
        };
        let known = known.concat();
        for name in params.keys().filter(|name| !known.contains(&name.as_str())) {
            let fix =
                if known.is_empty() { "it takes none".into() } else { suggest(name, known.iter().copied()) };
            problems.push(
                at.key(name).problem(format!("the policy `{policy}` has no parameter `{name}`; {fix}")),
            );
        }
    }
    problems
}
