//! Moves that only save energy count as loosening even where they make the water colder.

use super::TestRig;
use crate::dispatch::Order;

/// A condenser loop at its safe 20 °C, and a policy that asks for 17 °C.
fn tower(mode: &str, more: &str) -> TestRig {
    let site = format!(
        "feeds: [{{ id: ups, limit: 1 MW }}]
cooling_loops:
  - {{ id: c, condenser: true, supply_temp: {{ min: 15 C, max: 30 C, safe: 20 C }} }}
  - {{ id: water }}
act: {{ supply_temp: {{ mode: {mode}, only: [c], step: 1 K, every: 30s }}, {more} }}"
    );
    let values = [
        ("c.supply_setpoint", 20.0),
        ("c.heartbeat", 0.0),
        ("c.supply_temp", 20.0),
        ("water.alarm", 0.0),
        ("ups.on_battery", 0.0),
        ("site.cooling_power", 20e3),
    ];
    TestRig::new(
        &site,
        "fn on_cooling_loop(c) { if c.condenser { propose_supply_temp(c, 17); } }",
        &values,
        2,
    )
}

#[test]
fn colder_condenser_water_comes_in_paced_steps_and_a_stop_takes_it_back() {
    let mut rig = tower("auto", "");
    assert_eq!(rig.run(20).supplies(), [19.0]);
    assert_eq!(rig.run(100).supplies(), [19.0, 18.0, 17.0]);
    assert_eq!(rig.order(Order::Stop).run(30).supplies(), [19.0, 18.0, 17.0, 20.0]);
    assert!(rig.bench.engine.status().not_safe.is_empty());
}

#[test]
fn it_waits_for_approval_and_can_be_rejected() {
    let mut rig = tower("approve", "");
    assert!(rig.run(100).supplies().is_empty());
    let approved = rig.recommendations()[0].to;
    assert_eq!(rig.order(Order::Approve(vec!["c".into()])).run(200).supplies(), [approved]);

    let mut rig = tower("auto", "");
    rig.run(20).order(Order::Reject(vec!["c".into()], None));
    assert_eq!(rig.run(200).supplies(), [19.0]);
}

#[test]
fn none_is_made_during_a_freeze_an_alarm_doubt_or_lost_redundancy() {
    let frozen = "freeze: { from: '1960-01-01T00:00Z', until: '2100-01-01T00:00Z' }";
    assert!(tower("auto", frozen).run(100).supplies().is_empty());
    for point in ["water.alarm", "ups.on_battery"] {
        let mut rig = tower("auto", "");
        assert!(rig.set(point, 1.0).run(100).supplies().is_empty(), "{point}");
        assert_eq!(rig.set(point, 0.0).run(900).supplies().last(), Some(&17.0), "{point}");
    }
    let mut rig = tower("auto", "");
    rig.run(10).bench.unset("site.cooling_power");
    assert_eq!(rig.run(200).supplies(), [19.0]);
}
