//! Cooling control on the simulator over two days, against the best fixed settings of each seed.

use std::ops::RangeInclusive;

use rayon::prelude::*;
use unstrand_controller::policy::PolicyFile;
use unstrand_model::time::Span;
use unstrand_sim::plant::Totals;
use unstrand_sim::scenario::Scenario;
use unstrand_sim::trial::{START, Trial};

use crate::{Claims, mean, recorded};

const DURATION: Span = Span::days(2);
/// The percentage over `best_fixed` that still counts as matching it.
const MATCHES_WITHIN: f64 = 0.2;

pub fn run(policies: &[PolicyFile], seeds: RangeInclusive<u64>) -> anyhow::Result<()> {
    println!(
        "| scenario | seeds within {MATCHES_WITHIN}% or better | over `best_fixed` | the worst seed | `static` over `best_fixed` \
         | violations |\n|{}",
        "---|".repeat(6)
    );
    let (seeds, mut claims) = (Vec::from_iter(seeds), Vec::new());
    for (name, is_recorded) in [("sth", false), ("lcfm", false), ("lcfm", true)] {
        let mut scenario = Scenario { duration: DURATION, ..Scenario::open(name, "".as_ref())? };
        if is_recorded {
            recorded::replay_jobs(&mut scenario)?;
            recorded::replay_day(&mut scenario)?;
        }
        let play = |&seed: &u64| {
            let trial = Trial { scenario: &scenario, policies, seed, start: START };
            let ((controlled, control), best, unchanged) =
                (trial.control(), trial.best_fixed().totals, trial.unchanged());
            let over_best =
                |run: Totals| 100.0 * (run.energy_kwh / run.work / (best.energy_kwh / best.work) - 1.0);
            let said = control.statement.cooling.unwrap_or_default().saved_kwh;
            let claim = (said, unchanged.cooling_kwh - controlled.cooling_kwh, unchanged.cooling_kwh);
            (over_best(controlled), over_best(unchanged), controlled.violations, claim)
        };
        let runs: Vec<_> = seeds[..if is_recorded { seeds.len().div_ceil(2) } else { seeds.len() }]
            .par_iter()
            .map(play)
            .collect();
        println!(
            "| `{name}`{} | {} of {} | {:+.2}% | {:+.2}% | {:+.2}% | {} |",
            if is_recorded { ", on recordings" } else { "" },
            runs.iter().filter(|run| run.0 <= MATCHES_WITHIN).count(),
            runs.len(),
            mean(runs.iter().map(|run| run.0)),
            runs.iter().map(|run| run.0).fold(f64::MIN, f64::max),
            mean(runs.iter().map(|run| run.1)),
            runs.iter().map(|run| run.2).sum::<u64>(),
        );
        claims.extend(runs.into_iter().map(|run| run.3));
    }
    println!("\n{}", Claims(claims));
    Ok(())
}
