//! Every built-in scenario over 20 seeds. It prints the tables of `docs/benchmarks.md`, and fails on a wrong
//! finding. Two numbers as arguments choose another first and last seed.

#[path = "../tests/planted.rs"]
mod planted;

use anyhow::ensure;
use unstrand_sim::plant::Totals;
use unstrand_sim::scenario::Scenario;
use unstrand_sim::score::MIN_WATTS;
use unstrand_sim::trial::{Runs, START, Trial};

/// The tests use other seeds, and the policies' defaults were chosen on other seeds.
const SEEDS: [u64; 2] = [201, 220];

fn main() -> anyhow::Result<()> {
    let policies = unstrand::policies::load(None)?;
    let chosen: Vec<u64> = std::env::args().filter_map(|argument| argument.parse().ok()).collect();
    let [first, last] = chosen.try_into().unwrap_or(SEEDS);
    let mut wrong = 0;
    println!(
        "| scenario | exact seeds | work | energy | energy per work | chiller | pumps | throttled GPU-hours | violations |"
    );
    println!("|---|---|---|---|---|---|---|---|---|");
    for (name, planted) in planted::PLANTED {
        let scenario = Scenario::open(name, "".as_ref())?;
        let (mut all_runs, mut exact) = (Vec::new(), 0);
        for seed in first..=last {
            let trial = Trial { scenario: &scenario, policies: &policies, seed, start: START };
            let compared = trial.compare();
            match planted::found(&compared.assessment) {
                found if found == planted => exact += 1,
                found if agrees_with_the_books(trial, planted, &found) => {}
                found => {
                    wrong += 1;
                    eprintln!("{name}, seed {seed}: found {found:?}");
                }
            }
            all_runs.push(compared.runs);
        }
        println!("| `{name}` | {exact} of {} | {} |", all_runs.len(), changes(&all_runs).join(" | "));
    }
    ensure!(wrong == 0, "{wrong} runs did not find exactly what was planted");
    Ok(())
}

/// Whether the plant's ground truth explains every difference from what was planted. On some seeds no job spans the
/// slow node or the slow path, and on some the servers give off so little heat that the usual flow is in surplus.
fn agrees_with_the_books(trial: Trial, planted: &[&str], found: &[String]) -> bool {
    let (assessment, truth) = trial.watch();
    let losses = truth.losses();
    let true_watts = |name: &str| {
        let own = losses.iter().find(|((pattern, entity), _)| format!("{pattern} {entity}") == name);
        own.map_or(0.0, |(_, loss)| loss.watts)
    };
    let is_unmet =
        |name: &str| (name.starts_with("BSI") || name.starts_with("UIB")) && true_watts(name) < MIN_WATTS;
    let is_true_surplus = |name: &str| {
        assessment.report.findings.iter().any(|finding| {
            name == format!("LCFM {}", finding.entity)
                && finding.pattern == "LCFM"
                && finding.wasted_range.is_some_and(|range| range.low <= true_watts(name))
        })
    };
    found.iter().all(|name| planted.contains(&name.as_str()) || is_true_surplus(name))
        && planted.iter().all(|&name| found.iter().any(|each| each == name) || is_unmet(name))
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
