//! A short slice of the benchmark in which the controller runs a cooling plant that others wrote.

#[path = "../benches/cooling/energyplus.rs"]
mod plant;

use std::path::Path;

use self::plant::{Case, Controlled, INLET_LIMIT, START_SETPOINTS, STEPS_PER_DAY, kwh};
use crate::support::ROOT;

/// The last two of six days in April.
const SCORED: std::ops::Range<usize> = 4 * STEPS_PER_DAY..6 * STEPS_PER_DAY;

/// Returns the controlled run, and the kWh that it saved over the starting setpoints.
fn play(chiller: &str, city: &str, levers: &[&str]) -> (Controlled, f64) {
    let case =
        Case { chiller, city, periods: &["4:1-6"], wheels: &Path::new(ROOT).join("target/energyplus") };
    let start = case.run(START_SETPOINTS, |_| START_SETPOINTS).unwrap();
    let run = case.control(&unstrand::policies::load(None).unwrap(), levers).unwrap();
    assert!(run.steps.iter().all(|step| step.inlet <= INLET_LIMIT && step.above_wet_bulb > 0.0));
    let saved = kwh(&start[SCORED]) - kwh(&run.steps[SCORED]);
    (run, saved)
}

#[test]
#[ignore = "needs EnergyPlus, which .ci/run installs"]
fn it_finds_a_saving_with_the_tower_and_the_statement_holds_it() {
    let (run, saved) = play("Carrier 19XR 1723kW/8.32COP/VSD", "Newark", &["water", "tower"]);
    assert!(saved > 0.15 * kwh(&run.steps[SCORED]), "{saved}");
    let said = run.statement(SCORED).total.unwrap().saved_kwh;
    assert!(said.low > 0.0 && (said.low..said.high).contains(&saved), "{said:?} and truly {saved}");
}

#[test]
#[ignore = "needs EnergyPlus, which .ci/run installs"]
fn it_turns_back_where_the_pumps_take_more_than_the_chiller_saves() {
    let (run, saved) = play("York YK 1997kW/7.24COP/Vanes", "Las.Vegas", &["water"]);
    assert!(run.writes > 0);
    assert!(saved > -0.005 * kwh(&run.steps[SCORED]), "{saved}");
}

#[test]
#[ignore = "needs EnergyPlus, which .ci/run installs"]
fn without_control_it_writes_and_claims_nothing() {
    let (run, saved) = play("York YK 1997kW/7.24COP/Vanes", "Las.Vegas", &[]);
    assert_eq!((run.writes, saved, run.statement(SCORED).total), (0, 0.0, None));
}
