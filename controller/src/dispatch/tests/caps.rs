use unstrand_model::message::JobState::Running;

use super::{Devices, TestRig};
use crate::policy::PolicyFile;

fn caps(rig: &TestRig) -> [f64; 2] {
    ["n1/gpu0.power_cap", "n2/gpu0.power_cap"].map(|point| rig.bench.value(point).unwrap())
}

#[test]
fn caps_fill_the_feed_and_then_stay() {
    let mut rig = TestRig::caps("mode: auto");
    assert_eq!((caps(rig.run(600)), rig.sent.len()), ([500.0; 2], 2));
}

#[test]
fn a_gpu_outside_act_is_never_written_and_counts_at_its_maximum() {
    let mut rig = TestRig::caps("mode: auto, only: [n1]");
    assert_eq!(caps(rig.run(60)), [300.0, 400.0]);
    assert!(rig.sent_to("n2/gpu0.power_cap").is_empty());
}

#[test]
fn a_raise_waits_until_the_lowering_that_pays_for_it_is_read_back() {
    let mut rig = TestRig::caps("mode: auto");
    rig.run(30).sent.clear();
    rig.job("urgent", Running, 9, &["n2"]).job("other", Running, 0, &["n1"]);
    rig.devices = Devices::Ignore;
    assert!(rig.run(120).sent.iter().all(|(_, cap)| *cap <= 500.0), "{:?}", rig.sent);
    assert_eq!(rig.alerts(), ["ignored"]);
    rig.devices = Devices::Obey;
    assert_eq!(caps(rig.run(400)), [300.0, 700.0]);
}

#[test]
fn an_overload_is_answered_between_ticks_without_journal_or_approval() {
    let mut rig = TestRig::caps("mode: approve");
    rig.run(31).is_disk_full = true;
    assert_eq!(rig.set("f.power", 3100.0).run(1).sent_to("n1/gpu0.power_cap"), [300.0]);
    assert_eq!(caps(rig.run(7)), [200.0; 2]);
    assert!(rig.alerts().contains(&"limit".into()));
}

#[test]
fn an_unconfirmed_cut_is_not_replaced_by_a_milder_one() {
    let mut rig = TestRig::caps("mode: auto");
    rig.run(31).devices = Devices::Ignore;
    rig.set("f.power", 3100.0).run(1).set("f.power", 2500.0);
    rig.bench
        .engine
        .load_policies(&[PolicyFile::new("test", "fn on_node(n) { propose_power_cap(n, 450); }")]);
    let sent = rig.run(8).sent_to("n1/gpu0.power_cap");
    assert!(sent[1..].iter().all(|&cap| cap <= 300.0), "{sent:?}");
}

#[test]
fn a_cap_that_a_reboot_undid_is_put_back() {
    let mut rig = TestRig::caps("mode: auto");
    rig.run(31).set("n1/gpu0.power_cap", 700.0);
    assert_eq!(rig.run(1).sent_to("n1/gpu0.power_cap"), [500.0, 300.0]);
}

#[test]
fn a_stale_meter_raises_nothing() {
    let mut rig = TestRig::caps("mode: auto");
    rig.bench.silence("f.power");
    assert_eq!(rig.run(120).sent, []);
}

#[test]
fn the_sites_limit_is_met_at_once_stands_when_silent_and_lifts_gently() {
    let mut rig = TestRig::caps("mode: auto");
    assert_eq!(caps(rig.run(30).set("site.power_limit", 2400.0).run(7)), [200.0; 2]);
    rig.bench.unset("site.power_limit");
    assert_eq!(caps(rig.run(600)), [200.0; 2]);
    assert!(rig.alerts().contains(&"limit".into()));
    let after_two_minutes = caps(rig.set("site.power_limit", 1e6).run(120));
    assert!(after_two_minutes.iter().all(|&cap| cap < 300.0), "{after_two_minutes:?}");
    assert_eq!(caps(rig.run(1800)), [500.0; 2]);
}
