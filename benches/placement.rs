//! Placement on the `nats` scenario and on Alibaba's trace. It prints the tables of `docs/benchmarks.md`.
//! `nats` or `alibaba` as an argument runs only that part, and two numbers choose another first and last
//! seed.

#[path = "../tests/alibaba.rs"]
mod alibaba;

use std::ops::RangeInclusive;

use alibaba::{Method, Trace};
use rayon::prelude::*;
use unstrand_model::signal::Signal;
use unstrand_model::yaml::Document;
use unstrand_sim::plant::{Plant, Totals};
use unstrand_sim::scenario::Scenario;
use unstrand_sim::trial::{START, Trial};

/// The weights were chosen on seeds below 100.
const NATS_SEEDS: [u64; 2] = [301, 320];
const ALIBABA_SEEDS: [u64; 2] = [301, 310];
/// Jobs hold their GPUs for longer than their work takes, so the last two loads give an occupancy just below
/// and just above 85%.
const LOADS: [f64; 5] = [0.3, 0.5, 0.6, 0.74, 0.76];
const PLACE: &str = "placement: { mode: auto }";
const CHILL: &str = "supply_temp: { mode: auto }";
/// Each task list of the trace, with its authors' published results for best-fit and for FGD.
const LISTS: [(&str, f64, f64); 2] = [("default", 93.08, 95.39), ("multigpu50", 95.74, 97.18)];

fn main() -> anyhow::Result<()> {
    let arguments: Vec<_> = std::env::args().collect();
    let chosen: Vec<u64> = arguments.iter().filter_map(|argument| argument.parse().ok()).collect();
    let seeds = |usual: [u64; 2]| {
        let [first, last] = chosen.as_slice().try_into().unwrap_or(usual);
        first..=last
    };
    let is_named = |part: &str| arguments.iter().any(|argument| argument == part);
    if !is_named("alibaba") {
        nats(seeds(NATS_SEEDS))?;
    }
    if !is_named("nats") {
        alibaba(seeds(ALIBABA_SEEDS))?;
    }
    Ok(())
}

fn nats(seeds: RangeInclusive<u64>) -> anyhow::Result<()> {
    let policies = unstrand::policies::load(None)?;
    println!("| load | occupied | run | throttled GPU-hours | removed | mean wait | work | energy |");
    println!("|---|---|---|---|---|---|---|---|");
    for load in LOADS {
        let (scenario, without_cooling) =
            (nats_at(load, &format!("{PLACE}, {CHILL}"))?, nats_at(load, PLACE)?);
        let plants: Vec<_> = seeds.clone().map(|seed| run(&scenario, seed, |_| ())).collect();
        let occupied =
            mean(plants.iter().map(Plant::yields).map(|yields| yields.mfu / (yields.udc * yields.etr)));
        let unchanged: Vec<_> = plants.iter().map(Plant::totals).collect();
        let row = |name: &str, run: &(dyn Fn(u64) -> Totals + Sync)| {
            let runs: Vec<_> = seeds.clone().into_par_iter().map(run).collect();
            println!("| | | {name} | {} |", compare(&unchanged, &runs));
        };
        let control =
            |scenario, seed| Trial { scenario, policies: &policies, seed, start: START }.control().0;
        println!("| {load} | {:.0}% | static | {} |", 100.0 * occupied, compare(&unchanged, &unchanged));
        row("placement alone", &|seed| control(&without_cooling, seed));
        row("its oracle", &|seed| run(&scenario, seed, place_by_truth).totals());
        row("with a colder supply", &|seed| control(&scenario, seed));
        row("its oracle", &|seed| run(&scenario, seed, |plant| place_and_chill(plant, &scenario)).totals());
    }
    Ok(())
}

fn nats_at(load: f64, act: &str) -> anyhow::Result<Scenario> {
    let text = include_str!("../sim/scenarios/nats.yaml")
        .replace("load: 0.5", &format!("load: {load}"))
        .replace("\nracks:", &format!("\n  act: {{ {act} }}\nracks:"));
    Ok(Scenario::from_document(&Document::parse("nats".as_ref(), text)?)?)
}

fn place_by_truth(plant: &mut Plant) {
    plant.advise(plant.true_view());
}

/// Places jobs by the true thermal margins, and sets the coldest supply that the site allows.
fn place_and_chill(plant: &mut Plant, scenario: &Scenario) {
    place_by_truth(plant);
    for id in scenario.site.loop_ids() {
        if let Some(coldest) = scenario.site[id].supply_temp.min {
            plant.set(Signal::SupplySetpoint.of(id), coldest.0);
        }
    }
}

/// The plant without a controller.
fn run(scenario: &Scenario, seed: u64, before_each_tick: impl Fn(&mut Plant)) -> Plant {
    let mut plant = Plant::new(scenario, seed, START);
    while plant.now() - START < scenario.duration {
        before_each_tick(&mut plant);
        plant.advance();
    }
    plant
}

fn compare(unchanged: &[Totals], runs: &[Totals]) -> String {
    let own = |figure: fn(&Totals) -> f64| mean(runs.iter().map(figure));
    let change =
        |figure: fn(&Totals) -> f64| 100.0 * (own(figure) / mean(unchanged.iter().map(figure)) - 1.0);
    format!(
        "{:.1} | {:.0}% | {:.2} s | {:+.1}% | {:+.1}%",
        own(|run| run.throttled_gpu_hours),
        0.0 - change(|run| run.throttled_gpu_hours),
        own(|run| run.mean_wait),
        change(|run| run.work),
        change(|run| run.energy_kwh),
    )
}

fn alibaba(seeds: RangeInclusive<u64>) -> anyhow::Result<()> {
    println!(
        "\n| list | best-fit, published | best-fit, here | FGD, published | unstrand | its worst and best seed |"
    );
    println!("|---|---|---|---|---|---|");
    for (list, published_best_fit, fgd) in LISTS {
        let trace = Trace::open(list)?;
        let by_seed =
            |method| seeds.clone().map(|seed| trace.allocated(method, seed)).collect::<Result<Vec<_>, _>>();
        let (best_fit, ours) = (by_seed(Method::BestFit)?, by_seed(Method::Unstrand)?);
        println!(
            "| `{list}` | {published_best_fit} | {:.2} | {fgd} | {:.2} | {:.2} to {:.2} |",
            mean(best_fit.into_iter()),
            mean(ours.iter().copied()),
            ours.iter().copied().fold(f64::INFINITY, f64::min),
            ours.iter().copied().fold(0.0, f64::max),
        );
    }
    Ok(())
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}
