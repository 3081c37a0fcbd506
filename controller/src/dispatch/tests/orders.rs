use unstrand_model::journal::AuditEvent;
use unstrand_model::time::Span;
use unstrand_model::units::Watts;

use super::TestRig;
use crate::dispatch::Order;

fn approve_all(rig: &mut TestRig) -> &mut TestRig {
    let ids = rig.recommendations().into_iter().map(|each| each.id.into()).collect();
    rig.order(Order::Approve(ids))
}

fn hold(entity: &str, minutes: i64, limit: Option<f64>) -> Order {
    Order::Hold { entity: entity.into(), span: Span::minutes(minutes), limit: limit.map(Watts) }
}

#[test]
fn an_approval_is_for_one_change_and_names_who_gave_it() {
    let mut rig = TestRig::cooling("mode: approve");
    assert_eq!(
        rig.run(100).recommendations()[0].status,
        unstrand_model::report::RecommendationStatus::AwaitingApproval
    );
    assert!(rig.supplies().is_empty());
    assert_eq!(approve_all(&mut rig).run(300).supplies(), [21.0]);
    assert_eq!(rig.audit[1].by, "test, approved by operator");
}

#[test]
fn an_entitys_name_approves_only_what_waits_in_it() {
    let mut rig = TestRig::caps("mode: approve");
    rig.run(10).order(Order::Approve(vec!["n2".into()])).run(30);
    assert_eq!(rig.sent, [("n2/gpu0.power_cap".into(), 500.0)]);
}

#[test]
fn an_approval_is_guarded_again_and_expires() {
    let mut rig = TestRig::cooling("mode: approve, approval_lasts: 1m");
    approve_all(rig.run(10)).set("c.alarm", 1.0).run(70).set("c.alarm", 0.0).run(100);
    assert_eq!((rig.supplies(), rig.events()), (vec![], vec![AuditEvent::Approved, AuditEvent::Cancelled]));
}

#[test]
fn a_stop_outlives_a_restart_and_ends_the_heartbeat() {
    let mut rig = TestRig::cooling("mode: auto");
    assert_eq!(rig.run(60).order(Order::Stop).run(10).supplies(), [21.0, 22.0, 20.0]);
    rig.sent.clear();
    rig.restart();
    assert_eq!(rig.run(300).sent, []);
    assert_eq!(rig.order(Order::Resume(None)).run(10).supplies(), [21.0]);
}

#[test]
fn a_stop_raises_no_cap_to_its_safe_value() {
    let mut rig = TestRig::caps("mode: approve");
    rig.set("n1/gpu0.power_cap", 250.0).run(10).order(Order::Stop).run(60);
    assert_eq!(rig.sent, [("n2/gpu0.power_cap".into(), 300.0)]);
}

#[test]
fn a_hold_keeps_its_part_safe_across_a_restart_and_ends_by_itself() {
    let mut rig = TestRig::caps("mode: auto");
    rig.run(30).order(hold("n1", 5, None)).run(60).restart();
    assert_eq!(rig.run(200).sent_to("n1/gpu0.power_cap"), [500.0, 300.0]);
    assert_eq!(rig.run(100).bench.value("n1/gpu0.power_cap"), Some(500.0));
    assert!(rig.events().contains(&AuditEvent::Resumed));
}

#[test]
fn a_holds_limit_takes_caps_below_their_safe_value() {
    let mut rig = TestRig::caps("mode: auto");
    rig.set("f.power", 2300.0).set("gpus.power", 200.0).run(30).order(hold("f", 60, Some(2500.0))).run(30);
    assert_eq!(rig.bench.value("n1/gpu0.power_cap"), Some(250.0));
    assert_eq!(rig.order(hold("f", 120, None)).run(30).bench.value("n1/gpu0.power_cap"), Some(250.0));
}

#[test]
fn what_is_on_hold_raises_no_finding() {
    let policy = "fn on_feed(feed) { if feed.power.max(\"1m\") < 100 { finding(\"IDLE\", \"\"); } }";
    let mut rig = TestRig::new("feeds: [{ id: f, limit: 3 kW }]", policy, &[("f.power", 2000.0)], 0);
    rig.run(60).order(hold("f", 5, None)).run(5).set("f.power", 50.0);
    for _ in 0..62 {
        assert_eq!(rig.run(5).bench.engine.report().findings, []);
    }
    assert_eq!(rig.run(60).bench.engine.report().findings.len(), 1);
}

#[test]
fn a_mistaken_order_says_what_to_do_and_changes_nothing() {
    let mut rig = TestRig::caps("mode: auto");
    let id = rig.run(5).recommendations().remove(0).id;
    let mistakes = [
        (hold("n11", 5, None), "n1"),
        (hold("n1", 5, Some(100.0)), "only a feed"),
        (hold("f", 5, Some(4000.0)), "can only lower"),
        (hold("f", 999_999, None), "at most"),
        (Order::Approve(vec!["old".into()]), "look again"),
        (Order::Approve(vec![id.into()]), "not under `mode: approve`"),
    ];
    for (order, words) in mistakes {
        let why = rig.bench.engine.order(&order, "", "").unwrap_err();
        assert!(why.contains(words), "{why}");
    }
    assert_eq!(rig.bench.engine.status().holds, []);
}
