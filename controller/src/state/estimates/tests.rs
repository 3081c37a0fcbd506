use unstrand_model::entity::GpuId;
use unstrand_model::message::JobState::Running;
use unstrand_model::time::Span;

use super::{RackHeat, SpeedCurve};
use crate::testing::{Bench, assert_near};

fn true_rise_per_watt(flow: f64) -> f64 {
    0.05 * (flow / 100.0).powf(-0.6)
}

#[test]
fn a_racks_heat_is_predicted_at_a_flow_that_it_has_not_met() {
    let mut heat = RackHeat::default();
    assert_eq!(heat.kelvin_per_watt(100.0), None);
    for flow in [100.0, 90.0, 80.0, 70.0, 60.0] {
        (0..200).for_each(|_| heat.add(500.0 * true_rise_per_watt(flow), 500.0, flow, 5.0));
    }
    assert_near(heat.kelvin_per_watt(50.0), true_rise_per_watt(50.0), 0.002);
}

#[test]
fn a_rack_that_fouls_is_no_longer_predicted() {
    let mut heat = RackHeat::default();
    (0..500).for_each(|_| heat.add(25.0, 500.0, 100.0, 5.0));
    assert_near(heat.kelvin_per_watt(100.0), 0.05, 1e-9);
    (0..40).for_each(|_| heat.add(35.0, 500.0, 100.0, 5.0));
    assert_eq!(heat.kelvin_per_watt(100.0), None);
}

/// The curve learnt from a job that is capped at 60%, and whose speed takes these values in turn.
fn learnt(speeds: &[f64]) -> Option<SpeedCurve> {
    let site = "racks: [{ id: r }]\nact: { power_cap: { mode: dry-run, share: true } }
nodes: [{ id: n, rack: r, gpus: 1, gpu_clock: 2000 MHz, gpu_cap: { min: 200 W, max: 700 W, safe: 300 W } }]";
    let mut bench = Bench::new(site, "");
    bench.set(&[
        ("gpus.power_cap", 420.0),
        ("gpus.power", 410.0),
        ("gpus.util", 1.0),
        ("gpus.power_throttle", 1.0),
    ]);
    bench.job("train", Running, 0, &["n"]);
    for speed in speeds.iter().cycle().take(60) {
        bench.set(&[("gpus.clock", 2000.0 * speed)]).observe_after(Span::seconds(5));
    }
    bench.engine.state().gpu_response(GpuId::new(0)).curve()
}

#[test]
fn a_jobs_speed_is_learnt_and_used_only_while_it_predicts() {
    for knee in [0.18, 0.5] {
        assert_near(learnt(&[SpeedCurve { knee }.speed(0.6)]).map(|curve| curve.knee), knee, 0.005);
    }
    assert_eq!(learnt(&[0.9, 0.7]), None);
}
