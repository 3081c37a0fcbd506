//! Cooling control on EnergyPlus's data centre, against the best fixed setpoints and a rule that switches at one wet bulb.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use rayon::prelude::*;
use unstrand_controller::policy::PolicyFile;

use crate::energyplus::{Case, INLET_LIMIT, PLANT, START_SETPOINTS, STEPS_PER_DAY, Setpoints, Step, kwh};
use crate::{Claims, mean, median};

/// Control was tuned on other chillers, in Newark, Las Vegas and Orlando.
const CHILLERS: [&str; 6] = [
    "Carrier 19XR 869kW/5.57COP/VSD",
    "Carrier 19XR 1410kW/8.54COP/VSD",
    "McQuay PEH 1030kW/8.58COP/Vanes",
    "McQuay WSC 1519kW/7.10COP/Vanes",
    "York YK 1259kW/6.45COP/Vanes",
    "York YT 1125kW/7.92COP/VSD",
];
const CITIES: [&str; 3] = ["Dulles", "Phoenix", "Tampa"];
/// Two weeks to learn in, and then a week of each season.
const PERIODS: [&str; 4] = ["4:1-21", "7:10-16", "10:10-16", "1:10-16"];
const SCORED: std::ops::Range<usize> = 14 * STEPS_PER_DAY..42 * STEPS_PER_DAY;
const WATERS: [f64; 5] = [7.25, 8.5, 10.0, 11.5, 12.75];
const TOWERS: [f64; 6] = [13.0, 15.0, 18.0, 20.0, 22.0, 24.0];

/// The cooling energy of the scored weeks, in kWh.
struct Outcome {
    start: f64,
    best_water: f64,
    best_pair: f64,
    rule: f64,
    /// With the chilled water alone, and with the tower too.
    controlled: [f64; 2],
    writes: usize,
    hottest_inlet: f64,
    claims: Claims,
}

/// One of an outcome's energies over another.
type Ratio = fn(&Outcome) -> f64;

pub fn run(policies: &[PolicyFile]) -> anyhow::Result<()> {
    let wheels = &Path::new(env!("CARGO_MANIFEST_DIR")).join("target/energyplus");
    let cases = CHILLERS.map(|chiller| CITIES.map(|city| Case { chiller, city, periods: &PERIODS, wheels }));
    let outcomes: Vec<_> =
        cases.as_flattened().par_iter().map(|&case| play(case, policies)).collect::<Result<_, _>>()?;
    let columns: [(&str, Ratio); 5] = [
        ("water alone, over the start", |each| each.controlled[0] / each.start),
        ("over the best fixed setpoint", |each| each.controlled[0] / each.best_water),
        ("with the tower, over the start", |each| each.controlled[1] / each.start),
        ("over the best fixed pair", |each| each.controlled[1] / each.best_pair),
        ("the rule, over the best fixed pair", |each| each.rule / each.best_pair),
    ];
    let row = |name: &str, ratio: &dyn Fn(Ratio) -> f64| {
        let cells = columns.map(|column| format!("{:+.1}%", 100.0 * (ratio(column.1) - 1.0)));
        println!("| {name} | {} |", cells.join(" | "));
    };
    println!("| chiller, city | {} |\n|{}", columns.map(|column| column.0).join(" | "), "---|".repeat(6));
    for (case, outcome) in cases.as_flattened().iter().zip(&outcomes) {
        row(&format!("{}, {}", case.chiller.split('/').next().unwrap_or_default(), case.city), &|ratio| {
            ratio(outcome)
        });
    }
    row("mean", &|ratio| mean(outcomes.iter().map(ratio)));
    row("median", &|ratio| median(outcomes.iter().map(ratio)));
    row("worst", &|ratio| outcomes.iter().map(ratio).fold(f64::MIN, f64::max));

    let hottest = outcomes.iter().map(|each| each.hottest_inlet).fold(f64::MIN, f64::max);
    let writes = mean(outcomes.iter().map(|each| (each.writes * STEPS_PER_DAY) as f64 / SCORED.end as f64));
    let above_start = outcomes.iter().filter(|each| each.controlled[0] > each.start).count();
    let below_rule = outcomes.iter().filter(|each| each.controlled[1] < each.rule).count();
    println!(
        "\nWater alone used more than the start in {above_start} cases. With the tower, it used less than the rule in {below_rule}."
    );
    println!("The hottest inlet was {hottest:.1} °C. With both levers, there were {writes:.0} writes a day.");
    println!("{}\n", Claims(outcomes.into_iter().flat_map(|each| each.claims.0).collect()));
    ensure!(hottest <= INLET_LIMIT, "an inlet passed its limit");
    Ok(())
}

fn play(case: Case, policies: &[PolicyFile]) -> anyhow::Result<Outcome> {
    let mut grid = Vec::new();
    for setpoints in WATERS.into_iter().flat_map(|water| TOWERS.map(|tower| [water, tower])) {
        grid.push((setpoints, fixed(case, setpoints)?));
    }
    ensure!(
        grid.iter().flat_map(|each| &each.1).all(|step| step.above_wet_bulb > 0.0),
        "a tower beat the wet bulb"
    );
    grid.retain(|each| each.1.iter().all(|step| step.inlet <= INLET_LIMIT));
    let least = |is_allowed: fn(Setpoints) -> bool| {
        grid.iter()
            .filter(|each| is_allowed(each.0))
            .map(|each| kwh(&each.1[SCORED]))
            .fold(f64::INFINITY, f64::min)
    };
    let runs = [case.control(policies, &["water"])?, case.control(policies, &["water", "tower"])?];
    let start = least(|setpoints| setpoints == START_SETPOINTS);
    let controlled = [0, 1].map(|run| kwh(&runs[run].steps[SCORED]));
    let claim = |run: usize| {
        (runs[run].statement(SCORED).cooling.unwrap_or_default().saved_kwh, start - controlled[run], start)
    };
    Ok(Outcome {
        start,
        best_water: least(|setpoints| setpoints[1] == START_SETPOINTS[1]),
        best_pair: least(|_| true),
        rule: best_rule(case, &grid)?,
        controlled,
        writes: runs[1].writes,
        hottest_inlet: runs.iter().flat_map(|run| &run.steps).map(|step| step.inlet).fold(f64::MIN, f64::max),
        claims: Claims(vec![claim(0), claim(1)]),
    })
}

/// A run at fixed setpoints. It does not depend on the controller, so it is kept for the next time.
fn fixed(case: Case, [water, tower]: Setpoints) -> anyhow::Result<Vec<Step>> {
    let version = unstrand_model::version::of(format!("{PLANT}{PERIODS:?}"));
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("energyplus-{version}"));
    let file = folder.join(format!("{} {} {water} {tower}.json", case.chiller.replace('/', " "), case.city));
    if let Some(steps) = std::fs::read(&file).ok().and_then(|json| serde_json::from_slice(&json).ok()) {
        return Ok(steps);
    }
    let steps = case.run([water, tower], |_| [water, tower])?;
    std::fs::create_dir_all(folder)?;
    std::fs::write(file, serde_json::to_vec(&steps)?)?;
    Ok(steps)
}

/// Chooses, with hindsight, two pairs of setpoints and the wet bulb at which to switch between them, and then runs that.
fn best_rule(case: Case, grid: &[(Setpoints, Vec<Step>)]) -> anyhow::Result<f64> {
    let best_while = |holds: &dyn Fn(f64) -> bool| {
        let power = |steps: &[Step]| {
            steps[SCORED]
                .iter()
                .filter(|step| holds(step.wet_bulb))
                .map(|step| step.cooling_power)
                .sum::<f64>()
        };
        grid.iter().map(|each| (power(&each.1), each.0)).min_by(|a, b| a.0.total_cmp(&b.0))
    };
    let rules = (-5..28).map(f64::from).filter_map(|switch| {
        let (cold, warm) =
            (best_while(&|wet_bulb| wet_bulb < switch)?, best_while(&|wet_bulb| wet_bulb >= switch)?);
        Some((cold.0 + warm.0, switch, cold.1, warm.1))
    });
    let (_, switch, cold, warm) =
        rules.min_by(|a, b| a.0.total_cmp(&b.0)).context("no setpoints keep the limit")?;
    let steps =
        case.run(START_SETPOINTS, |readings| if readings["wet_bulb"] < switch { cold } else { warm })?;
    Ok(kwh(&steps[SCORED]))
}
