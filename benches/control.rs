//! Measures the gains from control in power and in a grid event, and prints the tables of
//! `docs/benchmarks.md`. The argument `power` or `grid` runs only that part, and two numeric
//! arguments set the first and last seed.

use std::path::Path;

use anyhow::{Context, ensure};
use rayon::prelude::*;
use unstrand_controller::policy::PolicyFile;
use unstrand_model::yaml::Document;
use unstrand_sim::plant::{GridOutcome, Pace, Totals, slowdown};
use unstrand_sim::scenario::{BUILT_IN, Scenario};
use unstrand_sim::trial::{Control, Runs, START, Trial};

/// Control was tuned on seeds below 100.
const SEEDS: [u64; 2] = [401, 406];
const MIX: &str = "inference: 0.2";
const MODE: &str = "power_mode: measured";

struct Bench {
    policies: Vec<PolicyFile>,
    seeds: Vec<u64>,
}

/// The results of each seed.
struct Results(Vec<(Runs, Control)>);

fn main() -> anyhow::Result<()> {
    let arguments: Vec<_> = std::env::args().collect();
    let chosen: Vec<u64> = arguments.iter().filter_map(|argument| argument.parse().ok()).collect();
    let [first, last] = chosen.try_into().unwrap_or(SEEDS);
    let bench = Bench { policies: unstrand::policies::load(None)?, seeds: (first..=last).collect() };
    let parts = [("power", power as fn(&Bench) -> _), ("grid", grid)];
    let is_named = |part: &str| arguments.iter().any(|argument| argument == part);
    let runs_all = !parts.iter().any(|part| is_named(part.0));
    parts.iter().filter(|part| runs_all || is_named(part.0)).try_for_each(|part| part.1(&bench))
}

fn power(bench: &Bench) -> anyhow::Result<()> {
    let mut slowdowns = Vec::new();
    println!(
        "| inference | mode | over nameplate | over measured peak | over `static` | oracle over `static` | share of that \
         | energy per work | longest overload | violations | violations uncapped |\n|{}",
        "---|".repeat(11)
    );
    for share in ["0.2", "0", "0.35", "0.5", "0.7"] {
        let mix = format!("inference: {share}");
        let uncapped = variant("dense", &[(MIX, &mix), ("gpu_cap: 528 W", "gpu_cap: 700 W")])?;
        let harm: u64 =
            bench.seeds.par_iter().map(|&seed| bench.trial(&uncapped, seed).unchanged().violations).sum();
        for (mode, keys) in [("measured", MODE), ("guaranteed", "share: true")] {
            let results = bench.run(&variant("dense", &[(MIX, &mix), (MODE, keys)])?);
            let over = |ours, theirs| results.change(ours, theirs, |run| run.work);
            let (gain, oracles) = (over("unstrand", "static"), over("oracle", "static"));
            println!(
                "| {share} | `{mode}` | {:+.1}% | {:+.1}% | {gain:+.1}% | {oracles:+.1}% | {:.0}% | {:+.1}% | {} s | {} | {harm} |",
                over("unstrand", "nameplate"),
                over("unstrand", "measured_peak"),
                100.0 * gain / oracles,
                results.change("unstrand", "static", |run| run.energy_kwh / run.work),
                results.each("unstrand", |run| run.longest_overload_seconds).fold(0.0, f64::max),
                results.sum("unstrand", |run| run.violations as f64),
            );
            if ["0.2", "0"].contains(&share) {
                let [training, serving] =
                    [true, false].map(|kind| results.slowdowns(|job| job.training == kind));
                slowdowns.push(format!("| {share} | `{mode}` | {training} | {serving} |"));
            }
        }
    }
    println!(
        "\n| inference | mode | training jobs | inference jobs |\n|---|---|---|---|\n{}\n",
        slowdowns.join("\n")
    );
    Ok(())
}

fn grid(bench: &Bench) -> anyhow::Result<()> {
    let results = bench.run(&variant("grid", &[])?);
    let events: Option<Vec<_>> = results.0.iter().map(|(_, control)| control.grid_event).collect();
    let events = events.context("a run had no grid event")?;
    let of_events = |figure: fn(&GridOutcome) -> f64| events.iter().map(figure).collect::<Vec<_>>();
    let lost = |is_top: bool| {
        let each = results
            .0
            .iter()
            .map(|(_, control)| control.jobs.iter().filter(|job| (job.priority > 0) == is_top));
        each.map(|jobs| 100.0 * slowdown(jobs)).collect()
    };
    let rows = [
        (
            "seconds until it is met",
            of_events(|event| event.met_after_seconds.map_or(f64::INFINITY, |n| n as f64)),
        ),
        ("seconds over it from then on, %", of_events(|event| 100.0 * event.share_of_seconds_over)),
        ("the worst minute's draw, % of it", of_events(|event| 100.0 * event.worst_minute)),
        ("the mean draw, % of it", of_events(|event| 100.0 * event.mean)),
        ("work lost by the top third, %", lost(true)),
        ("work lost by the rest, %", lost(false)),
        (
            "minutes until the draw is back",
            of_events(|event| event.back_after_minutes.map_or(f64::INFINITY, |n| n as f64)),
        ),
    ];
    println!("| | mean | least | most |\n|---|---|---|---|");
    for (name, mut values) in rows {
        values.sort_by(f64::total_cmp);
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        println!("| {name} | {mean:.2} | {:.2} | {:.2} |", values[0], values[values.len() - 1]);
    }
    Ok(())
}

/// A built-in scenario, with some of its text replaced.
fn variant(name: &str, changes: &[(&str, &str)]) -> anyhow::Result<Scenario> {
    let mut text =
        BUILT_IN.iter().find(|built_in| built_in.0 == name).context("no such scenario")?.1.to_owned();
    for (from, to) in changes {
        ensure!(text.contains(from), "{name} no longer has `{from}`");
        text = text.replace(from, to);
    }
    Ok(Scenario::from_document(&Document::parse(Path::new(name), text)?)?)
}

impl Bench {
    fn trial<'a>(&'a self, scenario: &'a Scenario, seed: u64) -> Trial<'a> {
        Trial { scenario, policies: &self.policies, seed, start: START }
    }

    fn run(&self, scenario: &Scenario) -> Results {
        let play = |&seed: &u64| {
            let trial = self.trial(scenario, seed);
            let (controlled, control) = trial.control();
            let others = [("oracle", trial.oracle(unstrand_sim::scenario::Oracle::Caps))].into();
            (
                Runs { unchanged: trial.unchanged(), controlled, best_fixed: trial.best_fixed(), others },
                control,
            )
        };
        Results(self.seeds.par_iter().map(play).collect())
    }
}

impl Results {
    fn each(&self, run: &str, figure: fn(&Totals) -> f64) -> impl Iterator<Item = f64> {
        self.0.iter().map(move |(runs, _)| match run {
            "static" => figure(&runs.unchanged),
            "unstrand" => figure(&runs.controlled),
            other => figure(&runs.others[other]),
        })
    }

    fn sum(&self, run: &str, figure: fn(&Totals) -> f64) -> f64 {
        self.each(run, figure).sum()
    }

    /// The change of `figure` in `run` against `baseline`, in percent.
    fn change(&self, run: &str, baseline: &str, figure: fn(&Totals) -> f64) -> f64 {
        100.0 * (self.sum(run, figure) / self.sum(baseline, figure) - 1.0)
    }

    /// The median, 99th-percentile and worst slowdown of the selected jobs.
    fn slowdowns(&self, is_wanted: impl Fn(&Pace) -> bool) -> String {
        let jobs = self.0.iter().flat_map(|(_, control)| &control.jobs);
        let mut all: Vec<_> =
            jobs.filter(|job| is_wanted(job) && job.sums.0 > 0.0).map(|job| job.slowdown).collect();
        all.sort_by(f64::total_cmp);
        let Some(last) = all.len().checked_sub(1) else { return "-".into() };
        [50, 99, 100].map(|percentile| format!("{:.1}%", 100.0 * all[last * percentile / 100])).join(", ")
    }
}
