//! The site file's `params`, against the defaults that policies give them.

use std::collections::BTreeMap;

use rhai::Dynamic;
use unstrand_model::problem::{KeyPath, Problem, suggest};
use unstrand_model::site::{Param, Site};
use unstrand_model::units::{Dimension, Quantity};
use unstrand_model::yaml::Scalar;

use super::{PolicyFile, scan};

/// The site file's `params` that no policy would read or take. Those of `also_known` policies may lie unused.
pub fn param_problems(site: &Site, files: &[PolicyFile], also_known: &[&str]) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (policy, params) in &site.params {
        let at = KeyPath::default().key("params").key(policy);
        let readers: Vec<_> = files.iter().filter(|file| file.active_name() == policy).collect();
        if readers.is_empty() {
            if !also_known.contains(&policy.as_str()) {
                let fix = suggest(policy, files.iter().map(PolicyFile::active_name));
                problems.push(at.problem(format!("no policy is called `{policy}`; {fix}")));
            }
            continue;
        }
        let defaults: BTreeMap<_, _> =
            readers.iter().flat_map(|file| &file.text).flat_map(|text| scan::param_defaults(text)).collect();
        for (name, set) in params {
            let refusal =
                defaults.get(name.as_str()).and_then(|default| param_like(name, set, default).err());
            problems.extend(refusal.map(|why| at.key(name).problem(why)));
        }
        let Some(known) = readers.into_iter().map(PolicyFile::param_names).collect::<Option<Vec<_>>>() else {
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

pub(super) fn param_like(name: &str, set: &Param, default: &Dynamic) -> Result<Dynamic, String> {
    let wants_number = default.is_float() || default.is_int();
    let value = match set {
        Param::Flag(flag) if default.is_bool() => Some((*flag).into()),
        Param::Whole(whole) if default.is_int() => Some((*whole).into()),
        Param::Whole(whole) if wants_number => Some((*whole as f64).into()),
        Param::Number(number) if wants_number => Some((*number).into()),
        Param::Text(text) if default.is_string() => Some(text.into()),
        // Only the script knows whether `3 F` is a temperature or a difference.
        Param::Text(text) if wants_number => (Quantity::try_from(Scalar(text.clone())).ok())
            .filter(|quantity| quantity.unit.dimension != Dimension::Temperature)
            .map(|quantity| quantity.in_base_unit().into()),
        _ => None,
    };
    value.ok_or_else(|| {
        format!("the site file's `{name}` is of the wrong type; give a value like the default, {default:?}")
    })
}
