//! The fault campaign's results.

use unstrand_model::units::Watts;
use unstrand_sim::campaign::{Outcome, Summary};

use super::numbers::percent;
use super::{count, section, table};

const FAILURES_SHOWN: usize = 10;

pub fn run(outcome: &Outcome) -> String {
    let gain = |[work, cooling]: [f64; 2]| {
        format!("{work:.1} GPUs' worth of work and {} of cooling", Watts(cooling))
    };
    let harms = outcome.harms.iter().take(FAILURES_SHOWN).map(|harm| format!("FAILED: {harm}"));
    let gains = format!("gain: {} before; {} after", gain(outcome.gain_before), gain(outcome.gain_after));
    let passed = outcome.harms.is_empty().then(|| match &outcome.unanswerable {
        Some(ending) => format!("passed, as these faults leave no answer: {ending}"),
        None => "passed: no harm was done".into(),
    });
    let title =
        format!("Seed {} (simulated): {} GPUs in {} mode", outcome.seed, outcome.gpus, outcome.power_mode);
    section(&title, outcome.faults.iter().cloned().chain([gains]).chain(harms).chain(passed))
}

pub fn summary(summary: &Summary, first_seed: u64) -> String {
    let rows = [
        ["runs that failed", &summary.failed.len().to_string()],
        [
            "runs that ended with an alert, as their faults leave no answer",
            &summary.runs_unanswerable.len().to_string(),
        ],
        ["longest overload", &format!("{} s", summary.longest_overload_seconds)],
        ["runs in which a loop was resumed by hand", &summary.runs_that_needed_operator.to_string()],
        ["gain in work that returned", &percent(summary.work_returned)],
        ["gain in cooling that returned", &percent(summary.cooling_returned)],
        ["runs where under 90% of their own gain returned", &summary.runs_short.len().to_string()],
        ["runs where under half did", &summary.runs_under_half.len().to_string()],
    ];
    let title = format!(
        "{} from seed {first_seed}, with {} (simulated)",
        count(summary.runs, "run", "runs"),
        count(summary.faults, "fault", "faults")
    );
    [summary.failed.iter().take(FAILURES_SHOWN).map(run).collect(), table([title.as_str(), ""], rows)]
        .join("\n")
}
