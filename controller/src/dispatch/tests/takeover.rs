use unstrand_model::journal::{AuditEvent, DispatcherState, Orders};
use unstrand_model::time::Span;

use super::{Devices, TestRig};
use crate::dispatch::Order;

/// The standby has no policy, and takes over while the other's write of 21 °C is on its way.
fn after_a_takeover() -> TestRig {
    let mut active = TestRig::cooling("mode: auto");
    active.devices = Devices::Ignore;
    assert_eq!(active.run(7).supplies(), [21.0]);

    let mut standby = TestRig::cooling("mode: auto");
    standby.bench.engine.load_policies(&[]);
    standby.bench.engine.stand_by(Orders::default());
    assert_eq!(standby.run(30).sent, []);
    standby.bench.engine.take_over(&standby.wiring, active.disk);
    standby
}

#[test]
fn a_late_write_of_the_controller_before_is_undone_and_only_once() {
    let mut rig = after_a_takeover();
    assert_eq!(rig.run(600).set("c.supply_setpoint", 21.0).run(1).supplies(), [20.0]);
    assert!(rig.run(30).alerts().is_empty() && !rig.events().contains(&AuditEvent::Overridden));
    assert_eq!(rig.set("c.supply_setpoint", 21.0).run(30).alerts(), ["overridden"]);
}

#[test]
fn after_a_takeover_an_operators_setpoint_is_still_yielded_to() {
    let mut rig = after_a_takeover();
    assert_eq!(rig.run(5).set("c.supply_setpoint", 23.0).run(30).alerts(), ["overridden", "restart"]);
    assert!(rig.supplies().is_empty());
}

#[test]
fn the_standby_follows_holds_and_their_end_and_takes_over_stopped() {
    let (mut active, mut standby) = (TestRig::caps("mode: auto"), TestRig::caps("mode: auto"));
    let mut follow = |order: Order| {
        let shared: DispatcherState = active.order(order).run(5).disk.clone();
        standby.bench.engine.stand_by(shared.orders);
        let rack = standby.bench.site.entity("r").unwrap();
        standby.run(5).bench.engine.state().hold_on(rack).is_some()
    };
    assert!(follow(Order::Hold { entity: "r".into(), span: Span::minutes(60), limit: None }));
    assert!(!follow(Order::Resume(Some("r".into()))));
    follow(Order::Stop);
    assert_eq!(standby.sent, []);

    standby.bench.engine.take_over(&standby.wiring, active.disk.clone());
    assert_eq!(standby.run(30).sent_to("n1/gpu0.power_cap"), [300.0]);
    assert!(standby.disk.orders.epoch > active.disk.orders.epoch);
}

#[test]
fn orders_given_while_running_alone_are_added_to_the_leases_and_older_ones_are_not() {
    use unstrand_model::journal::{DispatcherState, Hold, Orders, Stop};
    use unstrand_model::time::Time;
    let account = |epoch, stopped, until, limit| {
        let holds = vec![Hold {
            entity: "f".into(),
            until: Time(until),
            limit: Some(limit),
            by: String::new(),
            revision: 0,
        }];
        DispatcherState {
            orders: Orders { epoch, stopped, holds, ..Orders::default() },
            ..DispatcherState::default()
        }
    };
    let (stop, lease) = (Some(Stop::automatic(Time(0), "")), account(5, None, 20, 50.0));
    assert_eq!(account(5, stop.clone(), 10, 40.0).merged_with_shared(Some(&lease)), lease);
    assert_eq!(
        account(6, stop.clone(), 10, 40.0).merged_with_shared(Some(&lease)),
        account(6, stop, 20, 40.0)
    );
}
