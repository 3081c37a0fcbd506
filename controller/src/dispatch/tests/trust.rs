//! Sensors and points that cannot be trusted.

use unstrand_model::report::MismatchKind;
use unstrand_model::time::Span;

use super::TestRig;
use crate::dispatch::Order;

const HOT_GPU: &str = "cooling_loops: [{ id: c, supply_temp: { min: 18 C, max: 30 C, safe: 24 C } }]
racks: [{ id: r, cooling_loop: c, feeds: [f] }]\nfeeds: [{ id: f, limit: 5 kW }]
nodes: [{ id: n, rack: r, gpus: 1, overhead: 1 kW, gpu_cap: { min: 200 W, max: 700 W, safe: 700 W }, gpu_temp: { max: 85 C } }]
act: { supply_temp: { mode: approve, heartbeat: none }, power_cap: { mode: approve } }";

fn mismatches(rig: &TestRig) -> Vec<MismatchKind> {
    rig.bench.engine.report().mismatches.iter().map(|mismatch| mismatch.kind).collect()
}

#[test]
fn a_setpoint_in_the_wrong_unit_is_never_written_and_its_unit_is_suggested() {
    for (reading, advice) in [(68.0, "`unit: F`"), (-6.7, "`unit: C`"), (680.0, "address, unit and scale")] {
        let mut rig = TestRig::cooling("mode: auto");
        rig.set("c.supply_setpoint", reading).set("c.alarm", 1.0).run(60).order(Order::Stop).run(10);
        let alerts = rig.bench.engine.status().alerts;
        assert!(rig.sent.is_empty() && alerts[0].message.contains(advice), "{:?} {alerts:?}", rig.sent);
        // Silence does not make the point plausible.
        rig.bench.unset("c.supply_setpoint");
        assert!(rig.order(Order::Resume(None)).run(60).sent.is_empty());
        assert_eq!(rig.set("c.supply_setpoint", 20.0).set("c.alarm", 0.0).run(100).supplies(), [21.0, 22.0]);
        assert_eq!(rig.alerts(), [""; 0]);
    }
}

#[test]
fn a_sensor_is_frozen_only_once_its_related_signal_has_moved() {
    let site = "cooling_loops: [{ id: c, supply_temp: { min: 18 C, max: 45 C, safe: 20 C } }]
act: { supply_temp: { mode: auto, step: 2 K, every: 1m, heartbeat: none } }";
    let policy = "fn on_cooling_loop(c) { propose_supply_temp(c, 40); }";
    let mut rig = TestRig::new(site, policy, &[("c.supply_setpoint", 20.0), ("c.supply_temp", 20.0)], 1);
    rig.do_sensors_follow = false;
    assert_eq!(mismatches(rig.order(Order::Stop).run(3600)), []);
    assert_eq!(mismatches(rig.order(Order::Resume(None)).run(1200)), [MismatchKind::Frozen]);
    assert_eq!((rig.supplies(), rig.alerts()), (vec![22.0, 24.0, 26.0], vec!["sensor".into()]));
    rig.do_sensors_follow = true;
    assert_eq!(rig.set("c.supply_temp", 26.0).run(600).supplies().last(), Some(&40.0));
}

#[test]
fn a_sensor_that_freezes_just_before_its_setpoint_moves_is_found_too() {
    let site = "cooling_loops: [{ id: c, supply_temp: { min: 18 C, max: 45 C, safe: 20 C } }]
act: { supply_temp: { mode: auto, step: 4 K, every: 5s, heartbeat: none } }";
    let policy = "fn on_cooling_loop(c) { propose_supply_temp(c, 24); }";
    let mut rig = TestRig::new(site, policy, &[("c.supply_setpoint", 20.0), ("c.supply_temp", 20.0)], 1);
    rig.do_sensors_follow = false;
    assert_eq!(mismatches(rig.run(150)), [MismatchKind::Frozen]);
}

#[test]
fn a_meter_below_its_gpus_and_their_least_overhead_is_a_mismatch() {
    for (meter, expected) in [(700.0, &[MismatchKind::BelowParts][..]), (1000.0, &[])] {
        assert_eq!(
            mismatches(TestRig::new(HOT_GPU, "", &[("gpus.power", 720.0), ("f.power", meter)], 0).run(10)),
            expected
        );
    }
}

#[test]
fn without_a_dew_point_that_moves_caps_fall_instead_of_the_supply() {
    for (ripple, expected) in [(0.0, (false, true)), (0.1, (true, false))] {
        let values = [
            ("c.supply_setpoint", 24.0),
            ("n/gpu0.power_cap", 700.0),
            ("c.supply_temp", 24.0),
            ("site.dew_point", 10.0),
        ];
        let mut rig = TestRig::new(HOT_GPU, "", &values, 2);
        for tick in 1..60 {
            let [supply, cap] =
                ["c.supply_temp", "n/gpu0.power_cap"].map(|point| rig.bench.value(point).unwrap());
            rig.set("site.dew_point", 10.0 + ripple * f64::from(tick % 2));
            rig.set("gpus.power", cap).set("gpus.temp", supply + 0.085 * cap).run(5);
        }
        assert_eq!((!rig.supplies().is_empty(), !rig.sent_to("n/gpu0.power_cap").is_empty()), expected);
        assert_eq!(rig.has_alert("dew_point"), expected.1);
    }
}

#[test]
fn a_measured_supply_past_its_limit_takes_our_setpoint_back_for_good() {
    let mut rig = TestRig::cooling("mode: auto");
    rig.run(100).do_sensors_follow = false;
    assert_eq!(rig.set("c.supply_temp", 33.0).run(10).supplies(), [21.0, 22.0, 20.0]);
    assert_eq!(rig.alerts(), ["temperature"]);
    // The plant supplies 9.5 K above its setpoint, so no step fits below the limit of 30 °C.
    assert_eq!(rig.set("c.supply_temp", 29.5).run(600).supplies(), [21.0, 22.0, 20.0]);
}

#[test]
fn a_gpus_mean_draw_stays_current_during_a_hold() {
    let mut rig = TestRig::caps("mode: auto");
    rig.run(30).order(Order::Hold { entity: "r".into(), span: Span::minutes(60), limit: None });
    let gpu = rig.set("gpus.power", 200.0).run(60).bench.site.gpu_ids().next().unwrap();
    assert_eq!(rig.bench.engine.state().steady_power(gpu).map(f64::round), Some(200.0));
}

#[test]
fn a_dead_leak_or_alarm_detector_raises_an_alert() {
    for point in ["r.leak", "r.alarm"] {
        let mut rig = TestRig::caps("mode: auto");
        rig.set(point, 0.0).run(1).restart();
        assert!(!rig.run(60).has_alert("sensor"));
        rig.bench.unset(point);
        assert!(rig.run(120).has_alert("sensor"), "{point}");
        assert!(!rig.set(point, 0.0).run(10).has_alert("sensor"));
    }
}

#[test]
fn hot_memory_keeps_a_cap_down_although_the_die_is_cool() {
    for (memory, is_raised) in [(60.0, true), (84.0, false)] {
        let site = "feeds: [{ id: f, limit: 3 kW }]\nracks: [{ id: r, feeds: [f] }]\nact: { power_cap: { mode: auto } }
nodes: [{ id: n, rack: r, gpus: 1, overhead: 1 kW, gpu_cap: { min: 200 W, max: 700 W, safe: 400 W }, gpu_temp: { max: 85 C } }]";
        let values = [
            ("n/gpu0.power_cap", 400.0),
            ("gpus.power", 390.0),
            ("gpus.temp", 45.0),
            ("gpus.memory_temp", memory),
            ("f.power", 1390.0),
        ];
        let mut rig = TestRig::new(site, "fn on_node(node) { propose_power_cap(node, 700); }", &values, 1);
        assert_eq!(rig.run(30).sent_to("n/gpu0.power_cap").iter().any(|&cap| cap > 400.0), is_raised);
    }
}
