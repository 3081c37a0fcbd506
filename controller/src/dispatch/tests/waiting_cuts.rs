//! Cuts that only pay for someone else's raise.

use unstrand_model::message::JobState::Running;
use unstrand_model::report::RecommendationStatus::AwaitingApproval;

use super::TestRig;
use crate::dispatch::Order;

fn caps(rig: &TestRig) -> [f64; 2] {
    ["n1/gpu0.power_cap", "n2/gpu0.power_cap"].map(|point| rig.bench.value(point).unwrap())
}

/// Both GPUs stand at 500 W, which fills the feed, and the job on the first matters more.
fn rig() -> TestRig {
    let mut rig = TestRig::caps("mode: approve, share: true");
    rig.set("gpus.power_cap", 500.0)
        .job("urgent", Running, 9, &["n1"])
        .job("other", Running, 0, &["n2"])
        .run(60);
    rig
}

#[test]
fn a_cut_waits_for_the_approval_of_the_raise_that_it_pays_for() {
    let mut rig = rig();
    let waiting = rig.recommendations().into_iter().map(|each| (each.to, each.status));
    assert_eq!(Vec::from_iter(waiting), [(700.0, AwaitingApproval), (300.0, AwaitingApproval)]);
    assert_eq!(rig.sent, []);
    assert_eq!(caps(rig.order(Order::Approve(vec!["n1".into()])).run(30)), [700.0, 300.0]);
}

#[test]
fn a_cut_that_a_limit_needs_waits_for_nobody_and_goes_no_further() {
    let mut rig = rig();
    rig.bench.unset("f.power");
    rig.run(30).set("site.power_limit", 2900.0).run(60);
    assert_eq!(caps(&rig), [500.0, 400.0]);
}
