//! Measures what cooling control saves over the best fixed settings, and how often the statement's interval holds the true
//! saving. It prints the tables of `docs/benchmarks.md`. The argument `energyplus` or `simulator` runs only that part, and
//! two numeric arguments set the simulator's first and last seed.

mod energyplus;
mod on_energyplus;
mod on_simulator;
#[path = "../recorded/mod.rs"]
mod recorded;

use unstrand_controller::statement::Amount;

/// Control was tuned on seeds below 100.
const SEEDS: [u64; 2] = [401, 420];

fn main() -> anyhow::Result<()> {
    let arguments: Vec<_> = std::env::args().collect();
    let chosen: Vec<u64> = arguments.iter().filter_map(|argument| argument.parse().ok()).collect();
    let [first, last] = chosen.try_into().unwrap_or(SEEDS);
    let (policies, is_named) =
        (unstrand::policies::load(None)?, |part| arguments.iter().any(|each| each == part));
    if !is_named("simulator") {
        on_energyplus::run(&policies)?;
    }
    if !is_named("energyplus") {
        on_simulator::run(&policies, first..=last)?;
    }
    Ok(())
}

/// For each run, in kWh of cooling: what its statement says was saved, what truly was, and what the start used.
struct Claims(Vec<(Amount, f64, f64)>);

impl std::fmt::Display for Claims {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let holding = self.0.iter().filter(|(said, truth, _)| (said.low..=said.high).contains(truth)).count();
        let unclear = self.0.iter().filter(|each| each.0.is_within_noise()).count();
        let width = median(self.0.iter().map(|(said, _, start)| 100.0 * (said.high - said.value) / start));
        let error =
            median(self.0.iter().map(|(said, truth, start)| 100.0 * (said.value - truth).abs() / start));
        write!(
            f,
            "The statement's interval held the true saving in {holding} of {} runs, and included zero in {unclear}. In the \
             median it was ±{width:.1}% of the cooling energy, and its middle was off by {error:.1}%.",
            self.0.len()
        )
    }
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
}
