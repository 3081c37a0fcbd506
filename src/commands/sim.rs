//! `unstrand sim`: one scenario, with and without control.

use std::path::Path;

use unstrand_model::problem::printable;
use unstrand_sim::scenario::Scenario;
use unstrand_sim::trial::{START, Trial};

use crate::cli::Sim;
use crate::failure::Failure;
use crate::output::Output;
use crate::policies;
use crate::report::{Origin, Page};
use crate::show::account::account;
use crate::show::comparison::{comparison, control, fixed_settings};
use crate::show::indices::indices;
use crate::show::worth::worth;
use crate::show::wrapped;

pub fn compare(options: &Sim, policy_folder: Option<&Path>, output: Output) -> Result<(), Failure> {
    let mut scenario = Scenario::open(&options.scenario, Path::new(""))?;
    scenario.duration = options.duration.unwrap_or(scenario.duration);
    let policies = policies::load(policy_folder)?;
    let compared =
        Trial { scenario: &scenario, policies: &policies, seed: options.seed, start: START }.compare();
    output.result(&compared, || {
        let heading = format!(
            "{} (simulated, seed {}). {}",
            scenario.site.name,
            options.seed,
            printable(&scenario.description)
        );
        [
            wrapped("", "", &heading),
            worth(&compared.assessment),
            account(&compared.assessment.report),
            indices(&compared.assessment.indices),
            comparison(&compared.runs, scenario.duration),
            fixed_settings(&compared.runs.best_fixed),
            control(&compared.control),
        ]
        .concat()
    })?;
    if let Some(path) = &options.report {
        let origin = Origin::Simulation { seed: options.seed };
        Page::new(&scenario.site, &compared.assessment, origin).write(path)?;
    }
    super::assess::conclude(&compared.assessment)
}
