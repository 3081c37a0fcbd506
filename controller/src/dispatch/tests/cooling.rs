use unstrand_model::journal::AuditEvent::{
    Cancelled, Confirmed, FellBack, Ignored, Overridden, Refused, Write,
};
use unstrand_model::message::JobState::{Running, Waiting};
use unstrand_model::wiring::{RegisterResolution, Route};

use super::{Devices, TestRig};
use crate::dispatch::Order;

#[test]
fn a_dry_run_sends_nothing_not_even_a_heartbeat_or_on_a_stop() {
    let mut rig = TestRig::cooling("mode: dry-run");
    assert_eq!(
        rig.run(60).recommendations()[0].status,
        unstrand_model::report::RecommendationStatus::Proposed
    );
    assert_eq!(rig.order(Order::Stop).run(60).sent, []);
}

#[test]
fn a_setpoint_moves_in_steps_that_are_journalled_and_read_back() {
    let mut rig = TestRig::cooling("mode: auto");
    assert_eq!(rig.run(30).supplies(), [21.0]);
    assert_eq!(rig.run(300).supplies(), [21.0, 22.0]);
    assert_eq!(rig.events(), [Write, Confirmed, Write, Confirmed]);
    let entry = &rig.audit[2];
    assert_eq!((entry.by.as_str(), entry.from, entry.to), ("test", Some(21.0), Some(22.0)));
    let beats = rig.sent_to("c.heartbeat");
    assert_eq!(beats[1..3], [beats[0] + 1.0, beats[0] + 2.0]);
}

#[test]
fn without_a_journal_nothing_is_loosened_and_protection_goes_on() {
    let mut rig = TestRig::cooling("mode: auto");
    rig.run(10).is_disk_full = true;
    assert_eq!(rig.run(120).supplies(), [21.0]);
    assert_eq!(rig.alerts(), ["journal"]);
    assert_eq!(rig.set("c.alarm", 1.0).run(5).supplies(), [21.0, 20.0]);
    rig.is_disk_full = false;
    assert!(rig.run(10).audit.iter().any(|entry| entry.to == Some(20.0)) && rig.alerts() == ["alarm"]);
}

#[test]
fn a_write_that_is_refused_or_ignored_is_reported_and_not_hammered() {
    for (devices, event, alert) in
        [(Devices::Refuse, Refused, "refused"), (Devices::Ignore, Ignored, "ignored")]
    {
        let mut rig = TestRig::cooling("mode: auto");
        rig.devices = devices;
        assert_eq!(rig.run(100).events(), [Write, event]);
        assert_eq!((rig.supplies(), rig.alerts()), (vec![21.0], vec![alert.into()]));
        rig.devices = Devices::Obey;
        assert_eq!(rig.run(120).bench.value("c.supply_setpoint"), Some(22.0));
        assert!(rig.alerts().is_empty());
    }
}

#[test]
fn someone_elses_setpoint_is_left_alone_across_a_restart_until_released() {
    let mut rig = TestRig::cooling("mode: auto");
    rig.run(10).set("c.supply_setpoint", 19.0).run(100).restart();
    assert_eq!(rig.run(100).events(), [Write, Confirmed, Overridden]);
    assert_eq!((rig.supplies(), rig.alerts()), (vec![21.0], vec!["overridden".into(), "restart".into()]));
    assert_eq!(rig.order(Order::Resume(Some("c".into()))).run(10).supplies(), [21.0, 20.0]);
}

#[test]
fn the_safe_value_is_a_fall_back_only_after_the_heartbeat_has_lapsed() {
    for (has_crashed, event) in [(true, FellBack), (false, Overridden)] {
        let mut rig = TestRig::cooling("mode: auto");
        rig.run(60).audit.clear();
        if has_crashed {
            rig.restart();
        }
        assert_eq!(rig.set("c.supply_setpoint", 20.0).run(60).events()[0], event);
        assert_eq!(rig.bench.value("c.supply_setpoint"), Some(if has_crashed { 22.0 } else { 20.0 }));
    }
}

#[test]
fn a_new_controller_expects_a_fall_back_until_its_first_heartbeat_is_read_back() {
    let mut rig = TestRig::cooling("mode: auto");
    rig.run(60).audit.clear();
    rig.restart();
    rig.devices = Devices::Ignore;
    assert_eq!(rig.run(15).set("c.supply_setpoint", 20.0).run(5).events()[0], FellBack);
}

#[test]
fn a_hot_gpu_gets_a_colder_supply_which_is_given_back() {
    let site = "cooling_loops: [{ id: c, supply_temp: { min: 18 C, max: 30 C, safe: 24 C } }]
racks: [{ id: r, cooling_loop: c }]\nact: { supply_temp: { mode: auto, heartbeat: none } }
nodes: [{ id: n, rack: r, gpus: 1, gpu_cap: { max: 700 W }, gpu_temp: { max: 85 C } }]";
    let values = [
        ("c.supply_setpoint", 24.0),
        ("site.dew_point", 5.0),
        ("gpus.power", 700.0),
        ("gpus.power_cap", 700.0),
    ];
    let mut rig = TestRig::new(site, "", &values, 1);
    let supplies = [59.0, 45.0].map(|rise| {
        for tick in 0..720 {
            let supply = rig
                .set("site.dew_point", 5.0 + f64::from(tick % 2) / 10.0)
                .bench
                .value("c.supply_setpoint")
                .unwrap();
            rig.set("c.supply_temp", supply).set("gpus.temp", supply + rise).run(5);
        }
        rig.bench.value("c.supply_setpoint").unwrap()
    });
    assert!(supplies[0] <= 21.0 && supplies[1] >= 23.7, "{supplies:?}");
}

#[test]
fn the_days_writes_are_bounded_across_a_restart_but_not_protective_ones() {
    let mut rig = TestRig::cooling("mode: auto, writes_per_day: 1");
    rig.run(100).restart();
    assert_eq!(
        (rig.run(100).supplies(), rig.alerts()),
        (vec![21.0], vec!["out_of_writes".into(), "restart".into()])
    );
    assert_eq!(rig.order(Order::Stop).run(10).supplies(), [21.0, 20.0]);
}

#[test]
fn after_a_crash_a_journalled_write_is_looked_for_on_the_device() {
    for (devices, outcome) in [(Devices::Obey, Confirmed), (Devices::Ignore, Cancelled)] {
        let mut rig = TestRig::cooling("mode: auto");
        rig.devices = devices;
        assert_eq!(rig.run(5).events(), [Write]);
        rig.restart();
        assert_eq!((rig.run(15).events(), rig.supplies()), (vec![Write, outcome], vec![21.0]));
    }
}

#[test]
fn with_its_policy_gone_our_setpoint_returns_to_safe() {
    let mut rig = TestRig::cooling("mode: auto");
    rig.run(60).bench.engine.load_policies(&[]);
    assert_eq!(rig.run(10).supplies(), [21.0, 22.0, 20.0]);
}

#[test]
fn a_silent_sensor_lets_nothing_be_loosened() {
    let mut rig = TestRig::cooling("mode: auto");
    rig.run(10).bench.unset("c.supply_temp");
    assert_eq!(rig.run(300).supplies(), [21.0]);
}

#[test]
fn a_supply_rises_with_the_dew_point_unasked_and_does_not_follow_its_ripple() {
    let site = "cooling_loops: [{ id: c, supply_temp: { min: 12 C, max: 30 C, safe: 20 C } }]
racks: [{ id: r, cooling_loop: c }]\nact: { supply_temp: { mode: approve, heartbeat: none } }";
    let values = [("c.supply_setpoint", 16.0), ("c.supply_temp", 16.0), ("site.dew_point", 10.0)];
    let mut rig = TestRig::new(site, "fn on_cooling_loop(c) { propose_supply_temp(c, 12); }", &values, 1);
    for dew_point in [15.0, 15.1, 14.9, 15.1, 15.0, 14.9] {
        rig.set("site.dew_point", dew_point).run(20);
    }
    assert_eq!((rig.supplies(), rig.alerts()), (vec![18.0, 18.1], vec![]));
    assert_eq!(rig.set("site.dew_point", 29.0).run(20).alerts(), ["dew_point"]);
}

#[test]
fn a_stop_keeps_the_heartbeat_while_the_safe_supply_would_condense() {
    let site = "cooling_loops: [{ id: c, supply_temp: { min: 12 C, max: 30 C, safe: 20 C } }]
racks: [{ id: r, cooling_loop: c }]\nact: { supply_temp: { mode: auto } }";
    for (dew_point, beats) in [(10.0, 0), (21.0, 12)] {
        let values = [
            ("c.supply_setpoint", 20.0),
            ("c.heartbeat", 0.0),
            ("c.supply_temp", 20.0),
            ("site.dew_point", dew_point),
        ];
        let mut rig = TestRig::new(site, "", &values, 2);
        assert_eq!(rig.order(Order::Stop).run(60).sent_to("c.heartbeat").len(), beats);
    }
}

#[test]
fn flow_is_set_by_pressure_where_a_cdu_takes_only_that() {
    let site = "cooling_loops: [{ id: c, flow: { min: 40 L/min, max: 100 L/min, safe: 100 L/min },
  dp: { min: 50 kPa, max: 200 kPa, safe: 200 kPa } }]
act: { flow: { mode: auto, heartbeat: none, step: 10 L/min } }";
    let policy = "fn on_cooling_loop(c) { propose_flow(c, 70); }";
    let mut rig = TestRig::new(site, policy, &[("c.dp_setpoint", 200.0), ("c.flow", 100.0)], 1);
    for _ in 0..200 {
        let flow = 100.0 * (rig.run(5).bench.value("c.dp_setpoint").unwrap() / 200.0).sqrt();
        assert!(flow >= 70.0);
        rig.set("c.flow", flow);
    }
    assert!(rig.bench.value("c.flow").unwrap() < 73.0);
    assert_eq!(rig.order(Order::Stop).run(10).bench.value("c.dp_setpoint"), Some(200.0));
}

#[test]
fn flow_stops_at_the_least_energy_and_returns_before_a_job_lands() {
    let site = "cooling_loops: [{ id: c, flow: { min: 5 L/min, max: 40 L/min, safe: 40 L/min } }]
racks: [{ id: r, cooling_loop: c }]\nact: { flow: { mode: auto, step: 2 L/min, every: 20s } }
nodes: [{ id: 'n[1-2]', rack: r, gpus: 8, gpu_cap: { max: 700 W }, gpu_temp: { max: 85 C } }]";
    let values =
        [("c.flow_setpoint", 40.0), ("c.heartbeat", 0.0), ("c.supply_temp", 20.0), ("gpus.power_cap", 700.0)];
    let mut rig = TestRig::new(site, "fn on_cooling_loop(c) { propose_flow(c, 5); }", &values, 2);
    rig.job("first", Running, 0, &["n1"]);
    let settle = |rig: &mut TestRig, seconds: usize| {
        for _ in 0..seconds / 5 {
            let share = rig.bench.value("c.flow_setpoint").unwrap() / 40.0;
            rig.set("c.flow", 40.0 * share).set("c.dp", 250.0 * (0.3 + 0.7 * share * share));
            for (gpu, node, watts, util) in
                (0..8).flat_map(|gpu| [(gpu, "n1", 650.0, 1.0), (gpu, "n2", 70.0, 0.0)])
            {
                let temp = 20.0 + watts * 0.03 * share.powf(-0.35);
                for (signal, value) in [("power", watts), ("util", util), ("temp", temp)] {
                    rig.set(&format!("{node}/gpu{gpu}.{signal}"), value);
                }
            }
            rig.run(5);
        }
        rig.bench.value("c.flow_setpoint").unwrap()
    };
    let half_idle = settle(&mut rig, 1800);
    assert!((10.0..25.0).contains(&half_idle), "{half_idle}");
    rig.job("next", Waiting, 0, &[]);
    assert!(settle(&mut rig, 10) > 1.1 * half_idle);
}

#[test]
fn a_value_is_rounded_to_what_a_register_holds_on_the_side_that_is_asked() {
    let tenths = Route::Direct(Some(RegisterResolution { origin: 0.0, step: 0.1 }));
    let rounded = [(20.37, 0.0), (20.33, 99.0), (20.3, 0.0), (20.3, 99.0)]
        .map(|(value, side)| tenths.round(value, side));
    assert_eq!(rounded, [20.3, 20.4, 20.3, 20.3]);
}
