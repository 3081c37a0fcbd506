use unstrand_model::journal::AuditEvent::{Confirmed, Held, Overridden, Relinquished, Write};
use unstrand_model::message::Priorities;
use unstrand_model::wiring::Route;

use super::{Devices, SECOND, TestRig};
use crate::dispatch::Order;

/// A BACnet setpoint, with the values at an operator's priority, at ours and at the building system's.
pub(super) struct PriorityArray {
    pub point: &'static str,
    operator: Option<f64>,
    pub ours: Option<f64>,
    own: f64,
}

impl TestRig {
    fn with_array(mut self, point: &'static str) -> Self {
        let own = self.bench.value(point).unwrap();
        self.array = Some(PriorityArray { point, operator: None, ours: None, own });
        self.wiring.routes.insert(self.bench.site.point(point).unwrap(), Route::PriorityArray);
        self.bench.engine.start_dispatcher(&self.wiring, self.disk.clone(), self.trip.clone());
        self
    }

    pub(super) fn poll_array(&mut self) {
        let Some(PriorityArray { point, operator, ours, own }) = self.array else { return };
        let shown = Priorities {
            time: self.bench.now + SECOND,
            ours,
            outranked_at: operator.map(|_| 8),
            without_ours: Some(own),
        };
        self.feedback.priorities.insert(self.bench.site.point(point).unwrap(), shown);
        self.set(point, operator.or(ours).unwrap_or(own));
    }

    fn array(&mut self) -> &mut PriorityArray {
        self.array.as_mut().unwrap()
    }
}

fn warmed() -> TestRig {
    let mut rig = TestRig::cooling("mode: auto").with_array("c.supply_setpoint");
    assert_eq!(rig.run(100).array().ours, Some(22.0));
    assert_eq!(rig.events(), [Write, Confirmed, Write, Confirmed]);
    rig.audit.clear();
    rig
}

#[test]
fn a_stop_empties_our_priority_and_is_not_safe_until_the_device_shows_that() {
    let mut rig = warmed();
    rig.devices = Devices::Ignore;
    assert!(rig.order(Order::Stop).run(20).has_alert("not_safe"));
    rig.devices = Devices::Obey;
    assert_eq!(rig.run(100).array().ours, None);
    assert!(rig.events().contains(&Relinquished) && rig.alerts().is_empty(), "{:?}", rig.alerts());
    assert_eq!(rig.order(Order::Resume(None)).run(100).array().ours, Some(22.0));
}

#[test]
fn nothing_waits_beneath_an_operators_value() {
    let mut rig = warmed();
    rig.array().operator = Some(19.0);
    assert_eq!(rig.run(3).array().ours, None);
    assert_eq!((rig.events(), rig.alerts()), (vec![Overridden, Relinquished], vec!["overridden".into()]));
    assert_eq!((rig.audit[1].from, rig.audit[1].to), (Some(22.0), Some(19.0)));
    let too_early = rig.bench.engine.order(&Order::Resume(Some("c".into())), "operator", "");
    assert!(too_early.unwrap_err().contains("at priority 8"));
    rig.array().operator = None;
    assert_eq!(rig.run(100).array().ours, None);
    assert_eq!(rig.order(Order::Resume(Some("c".into()))).run(100).array().ours, Some(22.0));
}

#[test]
fn a_value_that_a_crash_left_is_relinquished_before_anything_is_written() {
    // The journal may not have the last write's confirmation.
    for left in [22.0, 23.0] {
        let mut rig = warmed();
        rig.array().ours = Some(left);
        rig.restart();
        assert_eq!(rig.run(100).events(), [Relinquished, Write, Confirmed, Write, Confirmed]);
    }
}

#[test]
fn the_building_systems_own_changes_are_no_override() {
    let mut rig = TestRig::cooling("mode: approve").with_array("c.supply_setpoint");
    rig.run(20).array().own = 19.0;
    assert_eq!((rig.run(60).events(), rig.alerts()), (vec![], vec![]));
    rig.array().own = 26.0;
    assert!(rig.run(10).has_alert("fall_back"));
}

#[test]
fn a_hold_empties_our_priority() {
    let mut rig = warmed();
    let hold = Order::Hold { entity: "c".into(), span: SECOND * 60, limit: None };
    assert_eq!((rig.order(hold).run(20).array().ours, rig.events()), (None, vec![Held, Relinquished]));
    assert_eq!(rig.run(200).array().ours, Some(22.0));
}

#[test]
fn a_relinquish_that_the_device_missed_goes_on_after_a_resume() {
    let mut rig = warmed();
    rig.devices = Devices::Ignore;
    rig.order(Order::Stop).run(5).order(Order::Resume(None)).run(15).sent.clear();
    assert!(rig.run(20).has_alert("ignored") && rig.sent.is_empty(), "{:?}", rig.sent);
    rig.devices = Devices::Obey;
    assert_eq!(rig.run(100).events()[3..], [Write, Confirmed, Write, Confirmed]);
}

/// Our value is above the building system's own, for the dew point.
fn humid() -> TestRig {
    let site = "cooling_loops: [{ id: c, supply_temp: { min: 15 C, max: 30 C, safe: 20 C } }]
racks: [{ id: r, cooling_loop: c }]\nact: { supply_temp: { mode: auto } }";
    let values = [
        ("c.supply_setpoint", 20.0),
        ("c.heartbeat", 0.0),
        ("c.supply_temp", 20.0),
        ("site.dew_point", 21.0),
    ];
    TestRig::new(site, "", &values, 2).with_array("c.supply_setpoint")
}

#[test]
fn a_value_that_was_kept_beneath_an_operators_goes_once_the_air_is_dry() {
    let mut rig = humid();
    rig.run(30).array().operator = Some(26.0);
    rig.run(30).array().operator = None;
    assert!(rig.run(30).array().ours >= Some(24.0));
    assert_eq!(rig.set("site.dew_point", 10.0).run(30).array().ours, None);
}

#[test]
fn our_value_stays_on_a_stop_while_the_buildings_own_would_condense() {
    let mut rig = humid();
    assert!(rig.run(30).order(Order::Stop).run(30).array().ours >= Some(24.0));
    rig.restart();
    rig.sent.clear();
    assert!(rig.run(30).array().ours >= Some(24.0) && !rig.sent_to("c.heartbeat").is_empty());
    assert!(!rig.events().contains(&Relinquished));
    assert_eq!(rig.set("site.dew_point", 10.0).run(600).array().ours, None);
}

fn at_low_flow() -> TestRig {
    let site = "cooling_loops: [{ id: c, flow: { min: 30 L/min, max: 90 L/min, safe: 90 L/min } }]
act: { flow: { mode: auto, step: 60 L/min, every: 5s } }";
    let values = [("c.flow_setpoint", 90.0), ("c.heartbeat", 0.0), ("c.leak", 0.0)];
    let policy = "fn on_cooling_loop(c) { propose_flow(c, 40); }";
    let mut rig = TestRig::new(site, policy, &values, 2).with_array("c.flow_setpoint");
    assert_eq!(rig.run(60).array().ours, Some(40.0));
    rig
}

#[test]
fn our_lower_flow_stays_beneath_an_operators_during_a_leak() {
    let mut rig = at_low_flow();
    rig.set("c.leak", 1.0).run(5).array().operator = Some(90.0);
    assert_eq!(rig.run(30).array().ours, Some(40.0));
}

#[test]
fn after_a_crash_our_lower_flow_waits_for_the_leak_detector_but_not_for_ever() {
    for (leak, expected) in [(Some(1.0), Some(40.0)), (None, None)] {
        let mut rig = at_low_flow();
        rig.bench.unset("c.leak");
        rig.policy.clear();
        rig.restart();
        assert_eq!(rig.run(10).array().ours, Some(40.0));
        leak.into_iter().for_each(|leak| _ = rig.set("c.leak", leak));
        assert_eq!(rig.run(60).array().ours, expected);
    }
}

#[test]
fn our_lower_flow_stays_on_a_stop_during_a_leak() {
    let mut rig = at_low_flow();
    assert_eq!(rig.set("c.leak", 1.0).run(5).order(Order::Stop).run(60).array().ours, Some(40.0));
    assert_eq!(rig.set("c.leak", 0.0).run(60).array().ours, None);
}
