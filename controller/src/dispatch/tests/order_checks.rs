//! Who may give an order, and orders that rest on an earlier state.

use unstrand_model::time::Span;
use unstrand_model::units::Watts;

use super::TestRig;
use crate::dispatch::{Authority, Objection, Order};

fn hold(minutes: i64, limit: Option<f64>) -> Order {
    Order::Hold { entity: "f".into(), span: Span::minutes(minutes), limit: limit.map(Watts) }
}

#[test]
fn an_order_that_loosens_needs_the_right_and_must_have_seen_what_it_undoes() {
    let (node, resume_feed) = (|| vec!["n1".into()], Order::Resume(Some("f".into())));
    for (earlier, order, loosens) in [
        (Order::Stop, Order::Resume(None), true),
        (Order::Stop, Order::Stop, false),
        (hold(60, Some(2900.0)), resume_feed, true),
        (hold(60, Some(2900.0)), hold(1, None), true),
        (hold(60, Some(2900.0)), hold(90, Some(2950.0)), true),
        (hold(60, Some(2900.0)), hold(90, None), false),
        (Order::Reject(node(), None), Order::Approve(node()), true),
        (Order::Reject(node(), None), Order::Reject(node(), Some(Span::seconds(1))), true),
        (Order::Reject(node(), None), Order::Reject(node(), None), false),
    ] {
        let mut rig = TestRig::caps("mode: approve");
        rig.run(10).order(earlier).run(5);
        let check = |may_loosen, seen| rig.bench.engine.check_order(&order, Authority { may_loosen, seen });
        assert_eq!(check(false, None).err(), loosens.then_some(Objection::NotAllowed), "{order:?}");
        assert_eq!(matches!(check(true, Some(0)), Err(Objection::Outdated(_))), loosens, "{order:?}");
        assert_eq!(matches!(check(true, Some(99)), Err(Objection::Outdated(_))), loosens, "{order:?}");
        assert_eq!(
            [check(true, Some(rig.bench.engine.status().revision)), check(true, None)],
            [Ok(()), Ok(())]
        );
    }
}

#[test]
fn an_approval_survives_a_wobble_and_covers_no_more_than_was_seen() {
    let site = "cooling_loops: [{ id: c, supply_temp: { min: 18 C, max: 30 C, safe: 20 C } }]
act: { supply_temp: { mode: approve, heartbeat: none, step: 5 K } }";
    for (later, written) in [(23.5, 23.0), (22.5, 22.5)] {
        let policy = "fn on_cooling_loop(c) { propose_supply_temp(c, c.site.wet_bulb.now); }";
        let mut rig = TestRig::new(site, policy, &[("c.supply_setpoint", 20.0), ("site.wet_bulb", 23.0)], 1);
        let seen = rig.run(10).recommendations()[0].id.to_string();
        assert_ne!(rig.set("site.wet_bulb", later).run(10).recommendations()[0].id, seen);
        assert_eq!(rig.order(Order::Approve(vec![seen])).run(300).supplies(), [written]);
    }
}
