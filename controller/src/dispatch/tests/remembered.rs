//! What outlives silence, a restart and a wrong clock.

use unstrand_model::journal::AuditEvent;
use unstrand_model::time::Span;

use super::TestRig;
use crate::dispatch::Order;

fn caps(rig: &TestRig) -> f64 {
    rig.bench.value("n1/gpu0.power_cap").unwrap()
}

#[test]
fn a_silent_alarm_or_limit_outlives_a_restart_until_an_operator_clears_it() {
    for (point, value, entity, held_at) in [
        ("r.alarm", 1.0, "r", 300.0),
        ("r.leak", 1.0, "r", 300.0),
        ("site.power_limit", 2500.0, "site", 250.0),
    ] {
        let mut rig = TestRig::caps("mode: auto");
        rig.bench.unset("f.power");
        rig.bench.engine = crate::Engine::new(rig.bench.site.clone(), &[], &[]);
        rig.restart();
        assert_eq!(caps(rig.run(30).set(point, value).run(30)), held_at, "{point}");
        rig.bench.unset(point);
        rig.run(60).restart();
        assert_eq!(caps(rig.set("gpus.power_cap", 400.0).run(60)), held_at, "{point}");
        assert!(rig.has_alert("sensor"));

        rig.order(Order::Resume(Some(entity.into()))).run(5).restart();
        assert_eq!(caps(rig.run(60)), 500.0, "{point}");
        let cleared = rig.audit.iter().find(|entry| entry.event == AuditEvent::Resumed).unwrap();
        assert!(cleared.why.contains(point) && !rig.has_alert("sensor"), "{cleared:?}");
        assert_eq!(caps(rig.set(point, value).run(30)), held_at, "{point}");
    }
}

#[test]
fn a_silent_dew_point_keeps_its_floor_across_a_restart_and_a_stop() {
    let site = "cooling_loops: [{ id: c, supply_temp: { min: 12 C, max: 30 C, safe: 20 C } }]
racks: [{ id: r, cooling_loop: c }]\nact: { supply_temp: { mode: auto, heartbeat: none } }";
    let mut rig = TestRig::new(site, "", &[("c.supply_setpoint", 20.0), ("site.dew_point", 21.0)], 1);
    rig.run(10).bench.unset("site.dew_point");
    rig.run(60).restart();
    assert_eq!(rig.run(60).order(Order::Stop).run(60).supplies(), [24.0]);
    assert!(rig.has_alert("dew_point"));
}

#[test]
fn ending_a_hold_clears_no_remembered_value() {
    let mut rig = TestRig::caps("mode: auto");
    rig.set("r.alarm", 1.0).run(10).bench.unset("r.alarm");
    rig.run(60).order(Order::Hold { entity: "r".into(), span: Span::minutes(60), limit: None }).run(5);
    assert!(rig.order(Order::Resume(Some("r".into()))).run(30).has_alert("alarm"));
    // Neither does the same order again.
    assert!(rig.order(Order::Resume(Some("r".into()))).run(5).has_alert("alarm"));
}

#[test]
fn resuming_a_point_clears_only_its_own_value() {
    let mut rig = TestRig::caps("mode: auto");
    rig.set("r.alarm", 1.0).set("r.leak", 1.0).run(10);
    ["r.alarm", "r.leak"].into_iter().for_each(|point| rig.bench.unset(point));
    rig.run(60).order(Order::Resume(Some("r.alarm".into()))).run(5);
    assert!(rig.has_alert("leak") && !rig.has_alert("alarm"));
}

#[test]
fn a_renamed_rack_with_a_leak_refuses_a_reload_and_starts_stopped() {
    let mut rig = TestRig::caps("mode: auto");
    rig.set("r.leak", 1.0).run(10);
    let renamed = TestRig::cooling("mode: auto");
    let dispatcher = rig.bench.engine.dispatcher().unwrap();
    assert!(
        dispatcher.reload_blocker(&rig.bench.site, &renamed.bench.site).unwrap().starts_with("r.leak is set")
    );
    let mut renamed = renamed;
    renamed.disk = rig.disk;
    renamed.restart();
    assert!(renamed.run(5).bench.engine.status().stopped.is_some());
}

#[test]
fn a_start_with_a_wrong_clock_leaves_a_hold_its_time() {
    let mut rig = TestRig::caps("mode: auto");
    rig.order(Order::Hold { entity: "r".into(), span: Span::minutes(20), limit: None }).run(600);
    for hours in [6, -6] {
        rig.bench.now = rig.bench.now + Span::minutes(60 * hours);
        rig.restart();
        assert!(caps(rig.run(120)) == 300.0 && rig.has_alert("restart"));
    }
    assert_eq!(caps(rig.run(300)), 300.0);
    assert_eq!(caps(rig.run(300)), 500.0);
}

#[test]
fn a_cold_setpoint_of_ours_that_cannot_be_read_returns_to_safe_with_the_dew_point() {
    let site = "cooling_loops: [{ id: c, supply_temp: { min: 12 C, max: 30 C, safe: 20 C } }]
racks: [{ id: r, cooling_loop: c }]\nact: { supply_temp: { mode: auto, heartbeat: none } }";
    let policy = "fn on_cooling_loop(c) { propose_supply_temp(c, 15); }";
    let mut rig = TestRig::new(site, policy, &[("c.supply_setpoint", 20.0), ("site.dew_point", 8.0)], 1);
    rig.run(5).set("site.dew_point", 8.1).run(10).devices = super::Devices::Ignore;
    ["c.supply_setpoint", "site.dew_point"].into_iter().for_each(|point| rig.bench.unset(point));
    assert_eq!(rig.run(30).supplies()[..2], [15.0, 20.0]);
}
