use unstrand_model::journal::AuditEvent;
use unstrand_model::report::Finding;
use unstrand_model::time::Span;

use super::TestRig;
use crate::dispatch::{Marking, Order};

fn reject(target: &str, minutes: i64) -> Order {
    Order::Reject(vec![target.into()], Some(Span::minutes(minutes)))
}

#[test]
fn a_rejection_holds_even_auto_back_across_a_restart_until_it_ends() {
    let mut rig = TestRig::cooling("mode: auto");
    rig.run(10).order(reject("c", 5)).run(60).restart();
    assert_eq!(rig.run(200).supplies(), [21.0]);
    assert_eq!(rig.recommendations()[0].status, unstrand_model::report::RecommendationStatus::Rejected);
    assert_eq!(rig.run(100).supplies(), [21.0, 22.0]);
}

#[test]
fn a_rejection_ends_an_approval_and_an_approval_a_rejection() {
    let mut rig = TestRig::caps("mode: approve");
    let approve = || Order::Approve(vec!["r".into()]);
    rig.run(10).order(approve()).order(reject("n1", 60)).run(30);
    assert_eq!(rig.sent, [("n2/gpu0.power_cap".into(), 500.0)]);
    assert_eq!(rig.order(Order::Approve(vec!["n1".into()])).run(30).sent_to("n1/gpu0.power_cap"), [500.0]);
    let rejected = rig.audit.iter().find(|entry| entry.event == AuditEvent::Rejected).unwrap();
    assert_eq!(
        (&*rejected.why, rejected.policy_version.clone()),
        ("for 1h: a test", Some(unstrand_model::version::of(&rig.policy)))
    );
}

#[test]
fn approving_a_rack_leaves_what_was_rejected_in_it() {
    let mut rig = TestRig::caps("mode: approve");
    rig.run(10).order(reject("n1", 60)).order(Order::Approve(vec!["r".into()])).run(30);
    assert_eq!(rig.sent, [("n2/gpu0.power_cap".into(), 500.0)]);
    assert!(rig.bench.engine.order(&Order::Approve(vec!["r".into()]), "", "").is_err());
    rig.order(reject("r", 60)).order(Order::Approve(vec!["r".into()]));
    assert_eq!(rig.run(30).sent_to("n1/gpu0.power_cap"), [500.0]);
}

#[test]
fn under_auto_an_approval_takes_a_rejection_back() {
    let mut rig = TestRig::cooling("mode: auto");
    assert_eq!(rig.run(10).order(reject("c", 600)).run(400).supplies(), [21.0]);
    assert_eq!(rig.order(Order::Approve(vec!["c".into()])).run(10).supplies(), [21.0, 22.0]);
}

#[test]
fn a_rejection_never_stands_in_the_way_of_protection() {
    let mut rig = TestRig::cooling("mode: auto");
    assert_eq!(rig.run(10).order(reject("c", 60)).set("c.alarm", 1.0).run(10).supplies(), [21.0, 20.0]);
}

fn finding(rig: &mut TestRig) -> Finding {
    let mut findings = rig.run(10).bench.engine.report().findings;
    rig.dispatcher().mark_findings(&mut findings, rig.bench.now);
    findings.remove(0)
}

#[test]
fn an_acknowledgement_ends_with_its_finding_and_a_silence_with_its_time() {
    let policy = "fn on_feed(feed) { if feed.power.now < 100 { finding(\"IDLE\", \"\"); } }";
    let mut rig = TestRig::new("feeds: [{ id: f, limit: 3 kW }]", policy, &[("f.power", 50.0)], 0);
    let ids = vec![finding(&mut rig).id];
    let reopened = |rig: &mut TestRig| finding(rig.set("f.power", 500.0).run(10).set("f.power", 50.0));

    rig.order(Order::Mark(Marking::Acknowledge, ids.clone(), None));
    assert_eq!(finding(&mut rig).acknowledged.unwrap().note, "a test");
    assert_eq!(reopened(&mut rig).acknowledged, None);

    rig.order(Order::Mark(Marking::Silence, ids.clone(), Some(Span::minutes(5)))).run(1).restart();
    assert!(reopened(&mut rig).silenced.is_some());
    assert_eq!(finding(rig.run(300)).silenced, None);

    rig.order(Order::Mark(Marking::Silence, ids.clone(), Some(Span::minutes(5)))).order(Order::Mark(
        Marking::Reopen,
        ids,
        None,
    ));
    assert_eq!(finding(&mut rig).silenced, None);
}
