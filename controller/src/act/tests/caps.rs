use unstrand_model::message::JobState::Running;

use super::{Desk, Devices};
use crate::policy::PolicyFile;

fn caps(desk: &Desk) -> [f64; 2] {
    ["n1/gpu0.power_cap", "n2/gpu0.power_cap"].map(|point| desk.bench.value(point).unwrap())
}

#[test]
fn caps_fill_the_feed_and_then_stay() {
    let mut desk = Desk::caps("mode: auto");
    assert_eq!((caps(desk.run(600)), desk.sent.len()), ([500.0; 2], 2));
}

#[test]
fn a_gpu_outside_act_is_never_written_and_counts_at_its_maximum() {
    let mut desk = Desk::caps("mode: auto, only: [n1]");
    assert_eq!(caps(desk.run(60)), [300.0, 400.0]);
    assert!(desk.sent_to("n2/gpu0.power_cap").is_empty());
}

#[test]
fn a_raise_waits_until_the_lowering_that_pays_for_it_is_read_back() {
    let mut desk = Desk::caps("mode: auto");
    desk.run(30).sent.clear();
    desk.bench.job("urgent", Running, 9, &["n2"]).job("other", Running, 0, &["n1"]);
    desk.devices = Devices::Ignore;
    assert!(desk.run(120).sent.iter().all(|(_, cap)| *cap <= 500.0), "{:?}", desk.sent);
    assert_eq!(desk.alerts(), ["ignored"]);
    desk.devices = Devices::Obey;
    assert_eq!(caps(desk.run(400)), [300.0, 700.0]);
}

#[test]
fn an_overload_is_answered_between_ticks_without_journal_or_approval() {
    let mut desk = Desk::caps("mode: approve");
    desk.run(31).is_disk_full = true;
    assert_eq!(desk.set("f.power", 3100.0).run(1).sent_to("n1/gpu0.power_cap"), [300.0]);
    assert_eq!(caps(desk.run(7)), [200.0; 2]);
    assert!(desk.alerts().contains(&"limit".into()));
}

#[test]
fn an_unconfirmed_cut_is_not_replaced_by_a_milder_one() {
    let mut desk = Desk::caps("mode: auto");
    desk.run(31).devices = Devices::Ignore;
    desk.set("f.power", 3100.0).run(1).set("f.power", 2500.0);
    desk.bench
        .controller
        .load_policies(&[PolicyFile::new("test", "fn on_node(n) { propose_power_cap(n, 450); }")]);
    let sent = desk.run(8).sent_to("n1/gpu0.power_cap");
    assert!(sent[1..].iter().all(|&cap| cap == 300.0), "{sent:?}");
}

#[test]
fn a_cap_that_a_reboot_undid_is_put_back() {
    let mut desk = Desk::caps("mode: auto");
    desk.run(31).set("n1/gpu0.power_cap", 700.0);
    assert_eq!(desk.run(1).sent_to("n1/gpu0.power_cap"), [500.0, 300.0]);
}

#[test]
fn a_stale_meter_raises_nothing() {
    let mut desk = Desk::caps("mode: auto");
    desk.bench.silence("f.power");
    assert_eq!(desk.run(120).sent, []);
}

#[test]
fn the_sites_limit_is_met_at_once_stands_when_silent_and_lifts_gently() {
    let mut desk = Desk::caps("mode: auto");
    assert_eq!(caps(desk.run(30).set("site.power_limit", 2400.0).run(7)), [200.0; 2]);
    desk.bench.unset("site.power_limit");
    assert_eq!(caps(desk.run(600)), [200.0; 2]);
    assert!(desk.alerts().contains(&"limit".into()));
    let after_two_minutes = caps(desk.set("site.power_limit", 1e6).run(120));
    assert!(after_two_minutes.iter().all(|&cap| cap < 300.0), "{after_two_minutes:?}");
    assert_eq!(caps(desk.run(1800)), [500.0; 2]);
}
