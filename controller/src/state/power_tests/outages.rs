//! Feeds that are not normal, by their meters or by their status signals.

use unstrand_model::site::ActionKind::PowerCap;
use unstrand_model::time::Span;

use super::room;
use crate::state::FeedState;
use crate::testing::{Bench, TICK};

const ALL_THE_WAY: &str = "fn on_node(node) { propose_power_cap(node, 9999); }";
const NODE: &str = "gpus: 8, overhead: 1 kW, gpu_cap: { min: 200 W, max: 700 W, safe: 300 W }";

/// Three UPS of 9 kW with a rack on each pair, whose GPUs draw their caps of 500 W.
fn three_make_two() -> Bench {
    let site = format!(
        "feeds: [{{ id: a, limit: 9 kW }}, {{ id: b, limit: 9 kW }}, {{ id: c, limit: 9 kW }}, {{ id: lone, limit: 9 kW }}]
racks: [{{ id: ab, feeds: [a, b] }}, {{ id: bc, feeds: [b, c] }}, {{ id: ca, feeds: [c, a] }}]
nodes: [{{ id: n1, rack: ab, {NODE} }}, {{ id: n2, rack: bc, {NODE} }}, {{ id: n3, rack: ca, {NODE} }}]"
    );
    let mut bench = Bench::new(&site, ALL_THE_WAY);
    bench.set(&[("gpus.power_cap", 500.0), ("gpus.power", 500.0), ("lone.power", 1e3)]);
    bench.set(&["a.power", "b.power", "c.power"].map(|name| (name, 5e3))).run(Span::minutes(1));
    bench
}

fn abnormal(bench: &Bench) -> Vec<(String, FeedState)> {
    let state = bench.engine.state();
    state.abnormal_feeds().iter().map(|&(feed, state)| (bench.site[feed].id.clone(), state)).collect()
}

#[test]
fn a_feed_is_out_when_its_partners_took_its_load_and_no_second_loss_is_added() {
    let mut bench = three_make_two();
    assert_eq!(bench.tick().to(PowerCap, "n1/gpu0"), Some(625.0));
    let report = bench.set(&[("a.power", 0.0), ("b.power", 7.5e3), ("c.power", 7.5e3)]).run(Span::minutes(5));
    assert_eq!(abnormal(&bench), [("a".into(), FeedState::Off)]);
    assert_eq!((report.recommendations.len(), report.shortfalls.len()), (0, 0));
    assert_eq!(bench.value("b.failover_power"), Some(7.5e3));
    assert_eq!(room(&bench), 8e3, "only the feed outside the group has room");

    let report = bench.set(&["a.power", "b.power", "c.power"].map(|name| (name, 5e3))).run(Span::minutes(1));
    assert_eq!((abnormal(&bench), report.to(PowerCap, "n1/gpu0")), (vec![], Some(625.0)));
}

#[test]
fn meters_that_show_a_loss_one_after_another_cut_no_cap() {
    let steps = [("b.power", 7.5e3), ("c.power", 7.5e3), ("a.power", 0.0)];
    for first in 0..3 {
        let mut bench = three_make_two();
        steps.iter().for_each(|&(name, _)| bench.unset(name));
        for step in steps.iter().cycle().skip(first).take(3) {
            bench.set(&[*step]).observe_after(Span::seconds(2));
            bench.decide();
            let lowest = bench.engine.report().recommendations.iter().map(|each| each.to).reduce(f64::min);
            assert!(lowest.is_none_or(|cap| cap >= 500.0), "{lowest:?} after {step:?}");
        }
        assert_eq!(abnormal(&bench), [("a".into(), FeedState::Off)]);
    }
}

#[test]
fn a_feed_that_is_back_counts_as_out_until_its_partners_have_been_read_again() {
    let mut bench = three_make_two();
    bench.set(&[("a.power", 0.0), ("b.power", 7.5e3), ("c.power", 7.5e3)]).run(Span::minutes(1));
    ["b.power", "c.power"].into_iter().for_each(|name| bench.unset(name));
    let report = bench.set(&[("a.power", 5e3)]).run(TICK * 2);
    assert_eq!((abnormal(&bench).len(), report.recommendations.len()), (1, 0));
    bench.set(&[("b.power", 5e3), ("c.power", 5e3)]).tick();
    assert_eq!(abnormal(&bench), []);
}

#[test]
fn a_reading_from_before_a_feed_was_switched_off_does_not_count() {
    let mut bench = three_make_two();
    bench.unset("a.power");
    let report = bench.set(&[("a.off", 1.0), ("b.power", 7.5e3), ("c.power", 7.5e3)]).tick();
    assert_eq!((bench.value("b.failover_power"), report.recommendations.len()), (Some(7.5e3), 0));
}

#[test]
fn a_meter_that_reads_zero_alone_or_goes_silent_is_no_outage() {
    let mut bench = three_make_two();
    bench.set(&[("a.power", 0.0)]).run(Span::minutes(5));
    assert_eq!(abnormal(&bench), []);

    let mut bench = three_make_two();
    bench.set(&[("b.power", 7.5e3), ("c.power", 7.5e3)]).silence("a.power");
    assert_eq!((abnormal(&bench), bench.value("b.headroom")), (vec![], None));
}

#[test]
fn no_cap_rises_on_a_feed_that_fell_to_zero_as_its_work_dropped() {
    let mut bench = three_make_two();
    bench.set(&[("gpus.power", 250.0), ("a.power", 0.0), ("b.power", 4.5e3), ("c.power", 4.5e3)]);
    let report = bench.run(Span::minutes(5));
    let caps = ["n1/gpu0", "n2/gpu0", "n3/gpu0"].map(|gpu| report.to(PowerCap, gpu));
    // With `c` lost, `b` carries half of the 5 kW that `ab` may draw, which leaves 6.5 kW for `bc`.
    assert_eq!((abnormal(&bench), caps), (vec![], [None, Some(685.0), None]));
}

#[test]
fn an_idle_catcher_is_no_outage() {
    let site = "feeds: [{ id: a, limit: 100 kW }, { id: c, limit: 100 kW, catcher: true }]\nracks: [{ id: r, feeds: [a, c] }]";
    let mut bench = Bench::new(site, "");
    bench.set(&[("a.power", 60e3), ("c.power", 0.0)]).run(TICK * 4);
    bench.set(&[("a.power", 0.0), ("c.power", 60e3)]).run(TICK * 4);
    assert_eq!(abnormal(&bench), [("a".into(), FeedState::Off)]);
    bench.set(&[("a.power", 60e3), ("c.power", 0.0)]).run(TICK * 4);
    assert_eq!((abnormal(&bench), room(&bench)), (vec![], 40e3));
}

#[test]
fn each_status_signal_holds_the_caps_of_its_group_and_stands_if_it_goes_silent() {
    for (signal, state) in FeedState::SIGNALS {
        let name = format!("c.{}", signal.name());
        let mut bench = three_make_two();
        bench.set(&[(&name, 1.0)]).tick();
        let report = bench.silence(&name);
        assert_eq!(abnormal(&bench), [("c".into(), state)]);
        assert_eq!((report.recommendations.len(), room(&bench)), (0, 8e3), "{name}");
        assert_eq!(bench.set(&[(&name, 0.0)]).run(TICK * 4).to(PowerCap, "n1/gpu0"), Some(625.0));
    }
}
