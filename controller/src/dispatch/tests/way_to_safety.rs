//! Which way is safe depends on the cause: stops, leaks, and loops that take no writes.

use unstrand_model::journal::AuditEvent;

use super::{Devices, TestRig};
use crate::dispatch::Order;

fn beats_within(rig: &mut TestRig, seconds: usize) -> usize {
    let before = rig.sent_to("c.heartbeat").len();
    rig.run(seconds).sent_to("c.heartbeat").len() - before
}

#[test]
fn a_leak_raises_no_flow_not_even_on_a_stop_or_at_exit() {
    let site = "cooling_loops: [{ id: c, flow: { min: 30 L/min, max: 90 L/min, safe: 90 L/min } }]
racks: [{ id: r, cooling_loop: c }]\nact: { flow: { mode: auto, step: 50 L/min } }";
    for (signal, expected) in [("c.leak", &[40.0][..]), ("r.leak", &[40.0]), ("c.alarm", &[40.0, 90.0])] {
        let policy = "fn on_cooling_loop(c) { propose_flow(c, 40); }";
        let mut rig = TestRig::new(site, policy, &[("c.flow_setpoint", 90.0), ("c.heartbeat", 0.0)], 2);
        rig.run(30).set(signal, 1.0).run(30).order(Order::Stop).run(10);
        // Without the heartbeat, the plant would fall back to its safe flow.
        assert_eq!(beats_within(&mut rig, 30) > 0, expected.len() == 1, "{signal}");
        rig.bench.engine.dispatcher_mut().unwrap().prepare_exit();
        assert_eq!(rig.run(10).sent_to("c.flow_setpoint"), expected, "{signal}");
        assert_eq!(rig.alerts(), [&signal[2..]]);
    }
}

#[test]
fn a_stop_leaves_a_setpoint_that_is_safer_than_safe_and_keeps_its_heartbeat() {
    let site = "cooling_loops: [{ id: c, supply_temp: { min: 15 C, max: 30 C, safe: 20 C } }]
act: { supply_temp: { mode: auto } }";
    let policy = "fn on_cooling_loop(c) { propose_supply_temp(c, 18.5); }";
    let mut rig = TestRig::new(site, policy, &[("c.supply_setpoint", 18.0), ("c.heartbeat", 0.0)], 2);
    rig.run(30).order(Order::Stop).run(10);
    assert_eq!((beats_within(&mut rig, 60), rig.supplies()), (12, vec![18.5]));
}

#[test]
fn a_stop_writes_at_once_to_a_device_that_hangs_and_says_so_until_it_answers() {
    let mut rig = TestRig::cooling("mode: auto");
    rig.run(100).devices = Devices::Ignore;
    ["c.supply_setpoint", "c.supply_temp"].into_iter().for_each(|point| rig.bench.unset(point));
    assert_eq!(rig.run(21).order(Order::Stop).run(1).supplies(), [21.0, 22.0, 20.0]);
    assert_eq!(
        rig.audit.last().map(|entry| (entry.event, &*entry.by)),
        Some((AuditEvent::ProtectiveWrite, "protection"))
    );
    assert!(rig.run(3).has_alert("not_safe") && rig.bench.engine.status().not_safe == ["c.supply_setpoint"]);
    rig.run(300).set("c.supply_setpoint", 20.0).set("c.supply_temp", 20.0);
    assert_eq!(rig.run(2).alerts(), [""; 0]);
}

#[test]
fn the_heartbeat_stops_while_a_loosened_setpoint_cannot_be_written() {
    let mut rig = TestRig::cooling("mode: auto");
    rig.run(100).devices = Devices::RefuseSetpoints;
    assert_eq!(beats_within(rig.set("c.alarm", 1.0).run(10), 60), 0);
    assert!(beats_within(rig.set("c.supply_setpoint", 20.0).run(5), 60) > 0);
}

#[test]
fn another_controllers_heartbeat_keeps_us_from_loosening_until_it_ends() {
    let mut rig = TestRig::cooling("mode: auto");
    let ours = rig.run(6).sent_to("c.heartbeat")[0];
    for beat in 0..40 {
        rig.set("c.heartbeat", (ours + 5000.0 + f64::from(beat)) % 9999.0).run(5);
    }
    assert_eq!((rig.supplies(), rig.alerts()), (vec![21.0], vec!["other_controller".into()]));
    assert_eq!((rig.run(120).supplies(), rig.alerts()), (vec![21.0, 22.0], vec![]));
}

#[test]
fn a_lease_that_runs_out_is_a_stop_until_it_is_renewed() {
    let mut rig = TestRig::caps("mode: auto");
    for (is_losing_lease, seconds, cap) in [(false, 30, 500.0), (true, 2, 300.0), (false, 30, 500.0)] {
        rig.bench.engine.dispatcher_mut().unwrap().set_losing_lease(is_losing_lease);
        assert_eq!(rig.run(seconds).bench.value("n1/gpu0.power_cap"), Some(cap));
    }
}

#[test]
fn the_heartbeat_stops_while_a_supply_below_the_dew_point_cannot_be_written() {
    let site = "cooling_loops: [{ id: c, supply_temp: { min: 12 C, max: 30 C, safe: 22 C } }]
racks: [{ id: r, cooling_loop: c }]\nact: { supply_temp: { mode: auto } }";
    let values = [("c.supply_setpoint", 18.0), ("c.heartbeat", 0.0), ("site.dew_point", 10.0)];
    let mut rig = TestRig::new(site, "", &values, 2);
    rig.run(30).devices = Devices::RefuseSetpoints;
    assert_eq!(beats_within(rig.set("site.dew_point", 18.0).run(15), 60), 0);
    // Once the plant has fallen back, the colder write is not repeated.
    rig.set("c.supply_setpoint", 22.0).run(10).devices = Devices::Obey;
    assert_eq!(rig.run(400).bench.value("c.supply_setpoint"), Some(22.0));
}

#[test]
fn an_unconfirmed_protective_write_is_not_replaced_by_a_milder_one() {
    let site = "cooling_loops: [{ id: c, flow: { min: 10 L/min, max: 100 L/min, safe: 90 L/min } }]
act: { flow: { mode: auto, heartbeat: none } }";
    let policy = "fn on_cooling_loop(c) { propose_flow(c, c.site.wet_bulb.now); }";
    let mut rig = TestRig::new(site, policy, &[("c.flow_setpoint", 20.0), ("site.wet_bulb", 30.0)], 1);
    rig.devices = Devices::Ignore;
    let sent = rig.run(6).set("site.wet_bulb", 25.0).run(10).sent_to("c.flow_setpoint");
    assert!(!sent.is_empty() && sent.iter().all(|&flow| flow == 30.0), "{sent:?}");
}
