//! Measures the gains from control in power and in a grid event, and prints the tables of
//! `docs/benchmarks.md`. The argument `power` or `grid` runs only that part, and two numeric
//! arguments set the first and last seed. The rows with recorded loads need `../shared/data`.

mod recorded;

use std::path::Path;

use anyhow::{Context, ensure};
use rayon::prelude::*;
use unstrand_controller::policy::PolicyFile;
use unstrand_model::time::Span;
use unstrand_model::units::Watts;
use unstrand_model::yaml::Document;
use unstrand_sim::plant::{GridOutcome, Pace, Totals, slowdown};
use unstrand_sim::scenario::{BUILT_IN, Oracle, Scenario};
use unstrand_sim::trial::{Control, START, Trial};

/// Control was tuned on seeds below 100.
const SEEDS: [u64; 2] = [401, 406];
const MIX: &str = "inference: 0.2";
const MODE: &str = "power_mode: measured";
/// Each mode, and what selects it in a site file.
const MODES: [(&str, &str); 2] = [("measured", MODE), ("guaranteed", "share: true")];
/// The search for the highest cap that happened to fit ends within this of it.
const HINDSIGHT_STEP: Watts = Watts(6.0);

struct Bench {
    policies: Vec<PolicyFile>,
    seeds: Vec<u64>,
}

/// The runs of one seed that need no controller.
struct Baselines {
    best_fixed: Totals,
    oracle: Totals,
    /// Under the highest cap that fits by the site file's figures, as `guaranteed` mode must count them.
    declared: Totals,
    /// Under the highest cap at which no feed happened to pass its limit.
    hindsight: Totals,
    uncapped: Totals,
}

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
    let [mut gains, mut fixed, mut added_nodes, mut slowdowns] = [const { Vec::new() }; 4];
    let loads = [
        ("usual mix", MIX, false, 240),
        ("training alone", "inference: 0", false, 120),
        ("recorded", MIX, true, 120),
    ];
    for (load, mix, is_recorded, minutes) in loads {
        let dense = |mode| {
            let mut scenario = variant("dense", &[(MIX, mix), (MODE, mode)])?;
            scenario.duration = Span::minutes(minutes);
            if is_recorded {
                recorded::replay_jobs(&mut scenario)?;
            }
            anyhow::Ok(scenario)
        };
        let scenario = dense(MODE)?;
        let baselines = bench.each_seed(&scenario, Baselines::of);
        let work = |run: fn(&Baselines) -> Totals| baselines.iter().map(|each| run(each).work).sum::<f64>();
        let (best, oracle, hindsight) =
            (work(|each| each.best_fixed), work(|each| each.oracle), work(|each| each.hindsight));
        fixed.push(format!(
            "| {load} | {} | {} | {} | {} |",
            change(work(|each| each.declared), best),
            change(hindsight, best),
            change(work(|each| each.uncapped), best),
            baselines.iter().map(|each| each.uncapped.violations).sum::<u64>(),
        ));
        if added_nodes.is_empty() {
            for (name, per_node) in
                [("nameplate", scenario.compare.nameplate), ("measured peak", scenario.compare.measured_peak)]
            {
                let per_node = per_node.context("dense no longer compares with fewer nodes")?;
                let fewer: f64 = bench.each_seed(&scenario, |trial| trial.filled(per_node).work).iter().sum();
                let nodes = scenario.site.nodes_that_fit(per_node).len();
                added_nodes.push(format!("| {name}, {per_node} | {nodes} | {} |", change(best, fewer)));
            }
        }
        for (mode, keys) in MODES {
            let (runs, controls): (Vec<_>, Vec<_>) =
                bench.each_seed(&dense(keys)?, |trial| trial.control()).into_iter().unzip();
            let ours: f64 = runs.iter().map(|run| run.work).sum();
            let worst = runs
                .iter()
                .zip(&baselines)
                .map(|(run, each)| run.work / each.best_fixed.work)
                .fold(f64::INFINITY, f64::min);
            gains.push(format!(
                "| {load} | `{mode}` | {} | {} | {} | {:.0}% | {} | {} | {} s | {} |",
                change(ours, best),
                change(worst, 1.0),
                change(oracle, best),
                100.0 * (ours - best) / (oracle - best),
                change(ours, hindsight),
                change(
                    runs.iter().map(|run| run.energy_kwh).sum::<f64>() / ours,
                    baselines.iter().map(|each| each.best_fixed.energy_kwh).sum::<f64>() / best
                ),
                runs.iter().map(|run| run.longest_overload_seconds).fold(0.0, f64::max),
                runs.iter().map(|run| run.violations).sum::<u64>(),
            ));
            let [training, serving] =
                [true, false].map(|kind| percentiles(&controls, |job| job.training == kind));
            slowdowns.push(format!("| {load} | `{mode}` | {training} | {serving} |"));
        }
    }
    print_table(
        "load | mode | work over `best_fixed` | worst seed | oracle | share of the oracle's gain | over hindsight \
         | energy per work | longest overload | violations",
        &gains,
    );
    print_table("load | declared cap | hindsight cap | no cap | violations with no cap", &fixed);
    print_table("nodes counted by | nodes | `best_fixed` on all nodes, over those uncapped", &added_nodes);
    print_table("load | mode | training jobs | inference jobs", &slowdowns);
    Ok(())
}

impl Baselines {
    fn of(trial: Trial) -> Self {
        let (site, node) = (&trial.scenario.site, trial.scenario.nodes[0]);
        let under = |cap: Watts| {
            let mut scenario = trial.scenario.clone();
            scenario.nodes.iter_mut().for_each(|node| node.cap = cap);
            Trial { scenario: &scenario, ..trial }.unchanged()
        };
        let fits_as_declared = |&cap: &Watts| {
            site.rack_ids().map(|rack| site.rack_draw_at(rack, |_| Some(cap))).sum::<Option<Watts>>()
                <= site.contracted_power
        };
        let caps = (node.min_cap.0 as u32..=node.max_cap.0 as u32).map(|watts| Watts(watts.into()));
        let declared_cap = caps.take_while(fits_as_declared).last().unwrap_or(node.min_cap);
        let (declared, uncapped) = (under(declared_cap), under(node.max_cap));

        let (mut low, mut high, mut hindsight) = (declared_cap, node.max_cap, declared);
        if uncapped.overload_seconds == 0.0 {
            (low, hindsight) = (high, uncapped);
        }
        while high - low > HINDSIGHT_STEP {
            let cap = (low + high) * 0.5;
            match under(cap) {
                run if run.overload_seconds == 0.0 => (low, hindsight) = (cap, run),
                _ => high = cap,
            }
        }
        Self {
            best_fixed: trial.best_fixed().totals,
            oracle: trial.oracle(Oracle::Caps),
            declared,
            hindsight,
            uncapped,
        }
    }
}

fn grid(bench: &Bench) -> anyhow::Result<()> {
    let controls = bench.each_seed(&variant("grid", &[])?, |trial| trial.control().1);
    let events: Option<Vec<_>> = controls.iter().map(|control| control.grid_event).collect();
    let events = events.context("a run had no grid event")?;
    let of_events = |figure: fn(&GridOutcome) -> f64| events.iter().map(figure).collect::<Vec<_>>();
    let lost = |is_top: bool| {
        let each =
            controls.iter().map(|control| control.jobs.iter().filter(|job| (job.priority > 0) == is_top));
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
    fn each_seed<T: Send>(&self, scenario: &Scenario, run: impl Fn(Trial) -> T + Sync) -> Vec<T> {
        self.seeds
            .par_iter()
            .map(|&seed| run(Trial { scenario, policies: &self.policies, seed, start: START }))
            .collect()
    }
}

fn change(value: f64, baseline: f64) -> String {
    format!("{:+.1}%", 100.0 * (value / baseline - 1.0))
}

fn print_table(header: &str, rows: &[String]) {
    println!("| {header} |\n|{}\n{}\n", "---|".repeat(header.split('|').count()), rows.join("\n"));
}

/// The median, 99th-percentile and worst slowdown of the selected jobs.
fn percentiles(controls: &[Control], is_wanted: impl Fn(&Pace) -> bool) -> String {
    let jobs = controls.iter().flat_map(|control| &control.jobs);
    let mut all: Vec<_> =
        jobs.filter(|job| is_wanted(job) && job.sums.0 > 0.0).map(|job| job.slowdown).collect();
    all.sort_by(f64::total_cmp);
    let Some(last) = all.len().checked_sub(1) else { return "-".into() };
    [50, 99, 100].map(|percentile| format!("{:.1}%", 100.0 * all[last * percentile / 100])).join(", ")
}
