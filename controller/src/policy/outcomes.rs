//! Reports the hook calls that abstained or failed.

use std::collections::BTreeMap;

use unstrand_model::report::{Abstention, PolicyError};

use super::Outcome;

/// Lists the calls that abstained or failed, grouped by policy and cause.
pub fn group_outcomes<'a>(
    outcomes: impl Iterator<Item = (&'a str, &'a str, &'a Outcome)>,
) -> (Vec<Abstention>, Vec<PolicyError>) {
    let (mut abstained, mut failed) = (BTreeMap::new(), BTreeMap::new());
    for (policy, entity, outcome) in outcomes {
        let entities = match outcome {
            Outcome::NoResult | Outcome::Judged => continue,
            Outcome::Abstained(need) => {
                let new = || Abstention {
                    policy: policy.into(),
                    entities: Vec::new(),
                    needs: need.name.clone(),
                    why: need.why.clone(),
                };
                &mut abstained.entry((policy, need)).or_insert_with(new).entities
            }
            Outcome::Failed(error) => {
                let new = || PolicyError {
                    policy: policy.into(),
                    error: error.clone(),
                    entities: Vec::new(),
                    last_good_version_runs: false,
                };
                &mut failed.entry((policy, error.line)).or_insert_with(new).entities
            }
        };
        entities.push(entity.into());
    }
    (abstained.into_values().collect(), failed.into_values().collect())
}
