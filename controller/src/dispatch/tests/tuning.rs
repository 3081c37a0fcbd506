//! The cooling meter chooses the supply of a plant whose power is a function that the controller is not told.

use unstrand_model::time::{Span, Time};

use super::TestRig;
use crate::statement::Statement;

const SITE: &str = "cooling_loops: [{ id: c, supply_temp: { min: 7 C, max: 15 C, safe: 7 C } }]
prices: { per_kwh: 0.1 }";
const POLICY: &str = "fn on_cooling_loop(c) { if c.is_tuned { propose_best_supply(c, 15); } }";

struct Plant {
    rig: TestRig,
    /// The share of the cooling power that a supply adds to that at 7 °C.
    curve: fn(f64) -> f64,
    saved_kwh: f64,
    minutes: u32,
}

impl Plant {
    fn new(mode: &str, curve: fn(f64) -> f64) -> Self {
        let values = [("c.supply_setpoint", 7.0), ("c.heartbeat", 0.0), ("c.supply_temp", 7.0)];
        let values = [&values[..], &[("site.cooling_power", 20e3), ("site.it_power", 100e3)]].concat();
        let site = format!("{SITE}\nact: {{ supply_temp: {{ mode: {mode} }} }}");
        let writable = if mode == "dry-run" { 0 } else { 2 };
        Self { rig: TestRig::new(&site, POLICY, &values, writable), curve, saved_kwh: 0.0, minutes: 0 }
    }

    /// The load swings by a tenth every six hours.
    fn run(&mut self, hours: u32) -> &mut Self {
        for _ in 0..hours * 60 {
            self.minutes += 1;
            let load = 1.0 + 0.1 * (f64::from(self.minutes) / 360.0 * std::f64::consts::TAU).sin();
            let added = 20e3 * load * (self.curve)(self.supply());
            self.saved_kwh -= added / 60e3;
            self.rig
                .set("site.it_power", 100e3 * load)
                .set("site.cooling_power", 20e3 * load + added)
                .run(60);
        }
        self
    }

    fn supply(&self) -> f64 {
        self.rig.bench.value("c.supply_setpoint").unwrap()
    }

    fn statement(&self) -> Statement {
        Statement::of(
            &self.rig.bench.site,
            &self.rig.ledger,
            (Time(0), self.rig.bench.now + Span::minutes(15)),
        )
    }
}

#[test]
fn it_finds_the_least_power_in_small_steps_and_the_statement_holds_the_true_saving() {
    let mut plant = Plant::new("auto", |supply| 0.005 * ((supply - 11.0).powi(2) - 16.0));
    assert!((plant.run(12).supply() - 11.0).abs() <= 1.0, "{:?}", plant.rig.supplies());
    assert!(plant.rig.supplies().windows(2).all(|pair| (pair[1] - pair[0]).abs() <= 0.5));
    let line = plant.statement().total.unwrap();
    assert!(
        (line.saved_kwh.low..line.saved_kwh.high).contains(&plant.saved_kwh),
        "{line:?} {}",
        plant.saved_kwh
    );
    assert!(line.measured && line.saved_kwh.low > 0.4 * plant.saved_kwh, "{line:?}");
    assert_eq!(line.money.unwrap().value, 0.1 * line.saved_kwh.value);

    // What it has learnt outlasts a restart, so it does not try the ends again.
    let before = plant.rig.supplies().len();
    plant.rig.restart();
    assert!(plant.run(2).rig.supplies()[before..].iter().all(|supply| (supply - 11.0).abs() <= 1.0));
}

#[test]
fn it_turns_back_where_warmer_water_costs_more() {
    let mut plant = Plant::new("auto", |supply| 0.02 * (supply - 7.0));
    assert_eq!(plant.run(8).supply(), 7.0);
    assert!(!plant.rig.supplies().is_empty());
    assert!(plant.statement().total.unwrap().saved_kwh.value < 0.0);
}

#[test]
fn a_setpoint_that_changes_nothing_is_not_said_to_save_anything() {
    let mut plant = Plant::new("auto", |_| 0.0);
    assert!(plant.run(8).statement().total.unwrap().saved_kwh.is_within_noise());
}

#[test]
fn without_control_the_statement_claims_nothing() {
    let statement = Plant::new("dry-run", |supply| -0.02 * supply).run(2).statement();
    assert!(statement.recorded_hours > 1.5);
    assert_eq!((statement.total, statement.actions, statement.tenants), (None, Vec::new(), Vec::new()));
}

#[test]
fn a_silent_meter_stops_the_trials_and_then_returns_the_supply_to_safe() {
    let mut plant = Plant::new("auto", |supply| -0.02 * (supply - 7.0));
    assert_eq!(plant.run(3).supply(), 15.0);
    plant.rig.bench.unset("site.cooling_power");
    assert!(plant.rig.run(600).has_alert("sensor"));
    assert_eq!(plant.supply(), 15.0);
    plant.rig.run(1200);
    assert_eq!(plant.supply(), 7.0);
    assert!(plant.statement().unmetered_hours > 0.0);
}
