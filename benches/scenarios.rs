//! Every built-in scenario over 20 seeds. It prints the tables of `docs/benchmarks.md`, and fails on a wrong finding.

#[path = "../tests/planted.rs"]
mod planted;

use anyhow::ensure;
use unstrand_sim::plant::Totals;
use unstrand_sim::scenario::Scenario;
use unstrand_sim::trial::{Runs, START, Trial};

/// The tests use others, as did the choice of the policies' defaults.
const SEEDS: std::ops::RangeInclusive<u64> = 201..=220;

fn main() -> anyhow::Result<()> {
    let policies = unstrand::policies::load(None)?;
    let mut wrong = 0;
    println!(
        "| scenario | exact seeds | work | energy | energy per work | chiller | pumps | throttled GPU-hours | violations |"
    );
    println!("|---|---|---|---|---|---|---|---|---|");
    for (name, planted) in planted::PLANTED {
        let scenario = Scenario::open(name, "".as_ref())?;
        let (mut all_runs, mut exact) = (Vec::new(), 0);
        for seed in SEEDS {
            let compared = Trial { scenario: &scenario, policies: &policies, seed, start: START }.compare();
            match planted::found(&compared.assessment) {
                found if found == planted => exact += 1,
                found => eprintln!("{name}, seed {seed}: found {found:?}"),
            }
            all_runs.push(compared.runs);
        }
        wrong += all_runs.len() - exact;
        println!("| `{name}` | {exact} of {} | {} |", all_runs.len(), changes(&all_runs).join(" | "));
    }
    ensure!(wrong == 0, "{wrong} runs did not find exactly what was planted");
    Ok(())
}

fn changes(all_runs: &[Runs]) -> [String; 7] {
    let means = |figure: fn(&Totals) -> f64| {
        let mean = |side: fn(&Runs) -> &Totals| {
            all_runs.iter().map(|runs| figure(side(runs))).sum::<f64>() / all_runs.len() as f64
        };
        (mean(|runs| &runs.unchanged), mean(|runs| &runs.controlled))
    };
    let percent = |(before, after): (f64, f64)| {
        if before > 0.0 { format!("{:+.1}%", (after / before - 1.0) * 100.0) } else { "-".into() }
    };
    let both =
        |(before, after): (f64, f64), decimals: usize| format!("{before:.decimals$} to {after:.decimals$}");
    [
        percent(means(|run| run.work)),
        percent(means(|run| run.energy_kwh)),
        percent(means(|run| run.energy_kwh / run.work)),
        percent(means(|run| run.chiller_kwh)),
        percent(means(|run| run.pump_kwh)),
        both(means(|run| run.throttled_gpu_hours), 1),
        both(means(|run| run.violations as f64), 2),
    ]
}
