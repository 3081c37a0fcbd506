use unstrand_model::entity::GpuId;
use unstrand_model::message::JobState::Running;
use unstrand_model::time::Span;
use unstrand_model::units::Watts;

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

/// One GPU of a training job that is held by a cap of 60%.
fn training() -> Bench {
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
    bench
}

/// The curve that is learnt if the job's speed takes these values in turn.
fn learnt(speeds: &[f64]) -> Option<SpeedCurve> {
    let mut bench = training();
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

#[test]
fn the_slope_of_a_curve_of_another_form_is_measured() {
    let mut bench = training();
    for cap in [420.0, 480.0].into_iter().flat_map(|cap| [cap; 8]).cycle().take(200) {
        let speed = 0.8 + 0.3 * (cap - 450.0) / 700.0;
        bench
            .set(&[("gpus.power_cap", cap), ("gpus.power", cap), ("gpus.clock", 2000.0 * speed)])
            .observe_after(Span::seconds(1));
    }
    // The curve through the mean of those points has a slope of about 0.9.
    let steepness = bench.engine.state().gpu_response(GpuId::new(0)).steepness();
    assert!(steepness < 0.6, "{steepness}");
}

#[test]
fn a_job_that_runs_free_of_its_cap_is_expected_to_draw_no_more_until_a_cap_holds_it() {
    let mut bench = training();
    let mut saturation_after = |cap, power, throttle| {
        bench.set(&[
            ("gpus.power_cap", cap),
            ("gpus.power", power),
            ("gpus.power_throttle", throttle),
            ("gpus.clock", 1900.0),
        ]);
        (0..30).for_each(|_| bench.observe_after(Span::seconds(1)));
        bench.engine.state().gpu_response(GpuId::new(0)).saturation()
    };
    assert_eq!(saturation_after(420.0, 410.0, 1.0), None);
    assert_eq!(saturation_after(700.0, 560.0, 0.0), Some(Watts(560.0)));
    // A cap holds back a job that computes in bursts long before its mean draw reaches it.
    assert_eq!(saturation_after(620.0, 540.0, 0.5), Some(Watts(620.0)));
}

#[test]
fn a_swing_counts_the_rests_within_steps_but_not_the_pauses() {
    let mut bench = training();
    let powers = [[410.0, 120.0]; 30].concat();
    for power in [powers.as_slice(), &[120.0; 40], &powers].concat() {
        bench.set(&[("gpus.power", power)]).observe_after(Span::seconds(1));
    }
    let state = bench.engine.state();
    let (response, highest) = (state.gpu_response(GpuId::new(0)), Watts(700.0));
    let (base, slope) = response.draw(highest);
    assert_near(Some(base.0 + slope * 420.0), 265.0, 15.0);
    assert_near(Some(response.swing(highest)), 145.0, 10.0);
}

#[test]
fn a_tower_is_known_to_be_flat_out_only_when_it_stays_above_a_steady_setpoint() {
    use super::cooling_terms::Conditions;
    let at = |wet_bulb| Conditions {
        load: 1.0,
        wet_bulb,
        supplies: Vec::new(),
        above_parents: 0.0,
        pumps: 0.0,
        fans: 0.0,
    };
    let mut tower = super::tower_reach::TowerReach::default();
    let colder = [24.0, 24.9, 24.0].map(|supply| tower.follow(&at(9.0), supply, 24.0));
    assert!(colder.iter().all(|&celsius| celsius < 15.0), "{colder:?}");
    let flat_out = [(); 4].map(|()| tower.follow(&at(22.0), 28.0, 24.0));
    assert_eq!(flat_out[3], 28.0);
    // Colder air holds less water, so the same tower stays further above it.
    assert!((17.0..22.0).contains(&tower.follow(&at(9.0), 24.0, 24.0)));
}
