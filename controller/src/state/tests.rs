use proptest::prelude::*;
use unstrand_model::message::Sample;
use unstrand_model::reading::Quality;

use super::*;
use crate::testing::{Bench, START, TICK, assert_near, seeded, site};

const PAIR: &str =
    "feeds: [{ id: a, limit: 56.5 kW }, { id: b, limit: 56.5 kW }]\nracks: [{ id: r, feeds: [a, b] }]";
const NODE: &str = "feeds: [{ id: f, limit: 10 kW }]\nracks: [{ id: r, feeds: [f] }]
nodes: [{ id: n, rack: r, gpus: 4, overhead: 1 kW, gpu_cap: { max: 700 W }, gpu_temp: { max: 85 C } }]";

fn after(site: &str, values: &[(&str, f64)]) -> Bench {
    let mut bench = Bench::new(site, "");
    bench.set(values).tick();
    bench
}

/// Returns a state with one window on one feed's power, and that signal. The state has received `samples`,
/// each at its given second.
fn metered(window: Span, fresh_for: Span, samples: &[(i64, f64)], now: i64) -> (State, SignalId) {
    let mut state = State::new(site("feeds: [{ id: f, limit: 100 kW }]"));
    let signal = state.site().point("f.power").unwrap();
    state.set_windows(vec![WindowSpec {
        kind: EntityKind::Feed,
        signal: Signal::Power,
        span: window,
        quantiles: false,
    }]);
    let sample = |&(second, value): &(i64, f64)| Sample {
        signal,
        time: START + Span::seconds(second),
        value: Ok(value),
        fresh_for,
    };
    state.observe(
        &Inputs { samples: samples.iter().map(sample).collect(), ..Inputs::default() },
        START + Span::seconds(now),
    );
    (state, signal)
}

#[test]
fn a_redundant_pair_has_its_spare_watts_once() {
    let bench = after(PAIR, &[("a.power", 28_700.0), ("b.power", 19_100.0)]);
    for feed in ["a", "b"] {
        assert_eq!(bench.value(&format!("{feed}.failover_power")), Some(47_800.0));
        assert_eq!(bench.value(&format!("{feed}.headroom")), Some(8700.0));
    }
    assert_eq!((bench.value("a.spare"), bench.value("b.spare")), (Some(8700.0), Some(0.0)));
}

#[test]
fn a_rack_with_unknown_cords_leaves_redundant_feeds_no_spare_watts() {
    let site = "feeds: [{ id: a, limit: 70 kW }, { id: b, limit: 70 kW }, { id: lone, limit: 70 kW }]
racks: [{ id: r1, feeds: [a, b] }, { id: r2 }]";
    let bench = after(site, &["a.power", "b.power", "lone.power"].map(|name| (name, 20e3)));
    assert_eq!((bench.value("a.spare"), bench.value("lone.spare")), (None, Some(50e3)));
}

#[test]
fn a_silent_partner_leaves_headroom_unknown() {
    let mut bench = after(PAIR, &[("a.power", 28_700.0), ("b.power", 19_100.0)]);
    bench.silence("b.power");
    assert_eq!(bench.value("a.headroom"), None);
}

#[test]
fn losing_a_whole_side_counts_and_its_spare_is_not_counted_again() {
    let site = "feeds:
  - { id: ups-a, limit: 100 kW }
  - { id: ups-b, limit: 100 kW }
  - { id: a1, parent: ups-a, limit: 70 kW }
  - { id: b1, parent: ups-b, limit: 70 kW }
  - { id: a2, parent: ups-a, limit: 70 kW }
  - { id: b2, parent: ups-b, limit: 70 kW }
racks: [{ id: r1, feeds: [a1, b1] }, { id: r2, feeds: [a2, b2] }]";
    let pdus = ["a1.power", "b1.power", "a2.power", "b2.power"].map(|name| (name, 20e3));
    let bench = after(site, &[&pdus[..], &[("ups-a.power", 40e3), ("ups-b.power", 40e3)]].concat());
    assert_eq!((bench.value("ups-a.failover_power"), bench.value("a1.headroom")), (Some(80e3), Some(20e3)));
    let spare =
        ["ups-a", "ups-b", "a1", "b1", "a2", "b2"].map(|feed| bench.value(&format!("{feed}.spare")).unwrap());
    assert_eq!(spare, [0.0, 0.0, 10e3, 0.0, 10e3, 0.0]);
}

#[test]
fn rack_meters_tell_how_a_lost_feed_divides_among_several_partners() {
    let site = "feeds: [{ id: a, limit: 40 kW }, { id: b, limit: 40 kW }, { id: c, limit: 40 kW }]
racks: [{ id: ab, feeds: [a, b] }, { id: bc, feeds: [b, c] }, { id: ca, feeds: [c, a] }]";
    let mut bench = after(site, &["a.power", "b.power", "c.power"].map(|name| (name, 20e3)));
    assert_eq!(bench.value("a.failover_power"), Some(40e3));
    bench.set(&["ab.power", "bc.power", "ca.power"].map(|name| (name, 20e3))).tick();
    assert_eq!(bench.value("a.failover_power"), Some(30e3));
}

#[test]
fn the_worst_phase_sets_the_headroom() {
    let site = "feeds: [{ id: f, limit: 100 A, voltage: 400 V, phases: 3 }]";
    let bench = after(
        site,
        &[("f.power", 41_569.0), ("f.current_l1", 90.0), ("f.current_l2", 45.0), ("f.current_l3", 45.0)],
    );
    assert_near(bench.value("f.headroom"), 0.1 * 69_282.0, 1.0);
}

#[test]
fn an_unmetered_parent_is_unknown_until_its_other_load_is_declared() {
    let site = |other| {
        format!("feeds: [{{ id: ups, limit: 100 kW{other} }}, {{ id: pdu, parent: ups, limit: 80 kW }}]")
    };
    assert_eq!(after(&site(""), &[("pdu.power", 30e3)]).value("pdu.headroom"), None);
    assert_eq!(after(&site(", other_load: 60 kW"), &[("pdu.power", 30e3)]).value("pdu.headroom"), Some(10e3));
}

#[test]
fn a_spike_between_two_looks_reaches_headroom() {
    let (state, signal) = metered(TICK, TICK, &[(0, 50e3), (1, 99e3), (2, 50e3)], 2);
    assert_eq!(state.value(Signal::Headroom.of(signal.entity)), Some(1e3));
}

#[test]
fn a_value_repeated_every_100_seconds_stays_fresh_and_means_weigh_time() {
    let mut samples = vec![(0, 10e3), (100, 10e3), (200, 10e3)];
    samples.extend((290..300).map(|second| (second, 40e3)));
    let (state, signal) = metered(Span::minutes(5), Span::minutes(5), &samples, 300);
    assert_near(state.statistic(signal, Statistic::Mean, Span::minutes(5)).ok(), 11e3, 1e-6);
}

#[test]
fn a_window_needs_four_fifths_covered() {
    let mean = |first: i64| {
        let samples: Vec<_> = (first..=100).map(|second| (second, 5e3)).collect();
        let (state, signal) = metered(Span::seconds(100), TICK, &samples, 100);
        state.statistic(signal, Statistic::Mean, Span::seconds(100))
    };
    assert_eq!((mean(20), mean(21)), (Ok(5e3), Err(WindowGap::TooLittleHistory)));
}

#[test]
fn a_sample_from_the_future_is_bad_and_a_late_one_changes_nothing() {
    let (state, signal) = metered(TICK, TICK, &[(60, 5e3)], 0);
    assert_eq!(state.reading(signal).quality(), Quality::Bad);
    let (state, signal) = metered(TICK, TICK, &[(2, 5e3), (1, 7e3)], 2);
    assert_eq!(state.value(signal), Some(5e3));
}

#[test]
fn absurd_gpu_data_is_bad() {
    let values = [
        ("n/gpu0.util", 42_949_672.95),
        ("n/gpu0.power", 1.4e14),
        ("n/gpu0.memory_used", 1.4e14),
        ("n/gpu0.temp", 0.0),
        ("f.power", f64::NAN),
    ];
    let bench = after(NODE, &values);
    for (name, _) in values {
        assert_eq!(
            bench.engine.state().reading(bench.site.point(name).unwrap()).quality(),
            Quality::Bad,
            "{name}"
        );
    }
}

#[test]
fn one_dead_gpu_neither_blinds_a_roll_up_nor_counts_as_zero() {
    let mut bench = after(NODE, &[("gpus.temp", 60.0), ("n/gpu1.temp", 71.0), ("gpus.power", 500.0)]);
    bench.silence("n/gpu3.temp");
    bench.silence("n/gpu3.power");
    assert_eq!((bench.value("r.gpu_temp"), bench.value("f.gpu_power")), (Some(71.0), Some(2000.0)));
    assert_eq!(bench.engine.state().coverage(bench.site.point("r.gpu_temp").unwrap()), 0.75);
}

#[test]
fn thermal_margin_is_judged_at_the_cap_and_outlasts_the_job() {
    let mut bench = after(NODE, &[("r.inlet_temp", 25.0), ("gpus.power", 500.0), ("gpus.temp", 60.0)]);
    assert_near(bench.value("r.thermal_margin"), 85.0 - 25.0 - 49.0, 1e-9);
    bench.run(Span::minutes(5));
    bench.set(&[("gpus.power", 70.0), ("gpus.temp", 30.0)]).run(Span::minutes(30));
    assert_near(bench.value("r.thermal_margin"), 11.0, 1e-9);
}

#[test]
fn heat_and_dew_point_follow_the_physics() {
    let site = "cooling_loops: [{ id: c, coolant: pg25 }]";
    let bench = after(
        site,
        &[
            ("c.flow", 149.0),
            ("c.supply_temp", 30.0),
            ("c.return_temp", 40.0),
            ("site.air_temp", 25.0),
            ("site.humidity", 0.5),
        ],
    );
    assert_near(bench.value("c.heat"), 100e3, 400.0);
    assert_near(bench.value("site.dew_point"), 13.9, 0.06);
}

#[test]
fn meters_are_compared_with_their_parts_and_their_limit() {
    let site = "feeds: [{ id: ups, limit: 100 kW }, { id: pdu, parent: ups, limit: 50 kW }]
cooling_loops: [{ id: c }]\nracks: [{ id: r1, cooling_loop: c }, { id: r2, cooling_loop: c }]";
    let agreeing = [
        ("ups.power", 41e3),
        ("pdu.power", 40e3),
        ("c.flow", 100.0),
        ("r1.flow", 48.0),
        ("r2.flow", 50.0),
        ("c.supply_temp", 25.0),
        ("c.return_temp", 35.0),
    ];
    assert_eq!(after(site, &agreeing).engine.report().mismatches, []);
    for (wrong, words) in [
        (&[("ups.power", 20e3)][..], "ups reads 20.0 kW, but what it supplies takes 40.0 kW"),
        (&[("ups.power", 80e3)], "declare `other_load`"),
        (&[("ups.power", 60e3), ("pdu.power", 60e3)], "pdu reads 60.0 kW, over its limit of 50.0 kW"),
        (&[("ups.power", 41.0), ("pdu.power", 40.0)], "next to nothing"),
        (&[("c.flow", 26.4)], "c reads 26.4 L/min, but what it supplies takes 98.0 L/min"),
        (&[("c.flow", 378.0)], "mark the loop `partial`"),
        (&[("c.return_temp", 15.0)], "may be swapped"),
    ] {
        let mismatches = after(site, &[&agreeing, wrong].concat()).engine.report().mismatches;
        assert!(
            mismatches.iter().any(|mismatch| mismatch.message.contains(words)),
            "{words}: {mismatches:?}"
        );
    }
    assert_eq!(after(site, &[("ups.power", 20e3), ("pdu.power", 40e3)]).value("pdu.spare"), None);
}

#[test]
fn a_step_that_two_meters_see_a_tick_apart_is_no_mismatch() {
    let mut bench =
        Bench::new("feeds: [{ id: ups, limit: 100 kW }, { id: pdu, parent: ups, limit: 90 kW }]", "");
    bench.set(&[("ups.power", 40e3), ("pdu.power", 40e3)]).run(Span::minutes(3));
    assert_eq!(bench.set(&[("pdu.power", 80e3)]).tick().mismatches, []);
    assert_eq!(bench.run(Span::minutes(1)).mismatches.len(), 1);
}

#[test]
fn cords_that_share_unevenly_still_move_their_whole_load() {
    let site = "feeds: [{ id: a, limit: 56.5 kW }, { id: b, limit: 80 kW }]\nracks: [{ id: both, feeds: [a, b] }, { id: one, feeds: [b] }]";
    let bench = after(
        site,
        &[("a.power", 19_100.0), ("b.power", 48_700.0), ("both.power", 47_800.0), ("one.power", 20e3)],
    );
    assert_eq!(bench.value("a.headroom"), Some(8700.0));
}

#[test]
fn a_silent_childs_spare_does_not_pass_to_its_parent() {
    let site = "feeds: [{ id: ups, limit: 100 kW }, { id: pdu, parent: ups, limit: 100 kW }]";
    let mut bench = after(site, &[("ups.power", 40e3), ("pdu.power", 40e3)]);
    bench.silence("pdu.power");
    assert_eq!((bench.value("pdu.spare"), bench.value("ups.spare")), (None, Some(0.0)));
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn children_and_parent_together_never_claim_more_than_the_parent_has(
        children in prop::collection::vec((10.0..100.0, 0.1..1.0), 1..6),
        parent_room in 0.0..200.0f64,
    ) {
        let draw: f64 = children.iter().map(|(limit, share): &(f64, f64)| limit * share).sum();
        let mut yaml = format!("feeds:\n  - {{ id: ups, limit: {} kW }}", draw + parent_room);
        let mut values = vec![("ups.power".to_owned(), draw * 1e3)];
        for (index, (limit, share)) in children.iter().enumerate() {
            yaml += &format!("\n  - {{ id: p{index}, parent: ups, limit: {limit} kW }}");
            values.push((format!("p{index}.power"), limit * share * 1e3));
        }
        let bench = after(&yaml, &values.iter().map(|(name, value)| (name.as_str(), *value)).collect::<Vec<_>>());
        let of = |feed: &unstrand_model::site::Feed, signal| bench.value(&format!("{}.{signal}", feed.id)).unwrap();
        prop_assert!(bench.site.feeds.iter().all(|feed| of(feed, "spare") <= of(feed, "headroom") + 1e-6));
        // If the UPS has several children, a new PDU can be added beside them. If it has one, all load must
        // pass through that child.
        let room = if let [(limit, share)] = children[..] { parent_room.min(limit * (1.0 - share)) } else { parent_room };
        prop_assert!((bench.site.feeds.iter().map(|feed| of(feed, "spare")).sum::<f64>() - room * 1e3).abs() < 1e-3);
    }
}

#[test]
fn a_mended_meter_leaves_no_loss_behind() {
    let site = "feeds: [{ id: ups, limit: 100 kW }, { id: pdu, parent: ups, limit: 100 kW }]\nracks: [{ id: r, feeds: [pdu] }]";
    let mut bench = Bench::new(site, "");
    bench.set(&[("ups.power", 60e3), ("pdu.power", 40e3)]).run(Span::minutes(5));
    bench.set(&[("pdu.power", 60e3)]).run(Span::minutes(1));
    for _ in 0..10 {
        bench.run(Span::minutes(1));
        assert_eq!(bench.engine.state().weights().corrections().losses, [1.0, 1.0]);
    }
}

/// Lets every GPU alternate between two draws for 20 minutes. Its die is at 36 °C plus 0.036 K for each watt, and its power
/// reading is a tick late.
fn swing(bench: &mut Bench, watts: [f64; 2]) {
    for tick in 0..240 {
        let [now, before] = [tick + 1, tick].map(|tick| watts[tick / 8 % 2]);
        bench.set(&[("gpus.temp", (36.0 + 0.036 * now).round()), ("gpus.power", before)]).tick();
    }
}

#[test]
fn the_margin_is_learnt_from_a_changing_load_without_a_coolant_sensor() {
    let mut bench = Bench::new(NODE, "");
    swing(&mut bench, [350.0, 350.0]);
    // The rise is taken to begin at 15 °C, and to double at the cap.
    assert_near(bench.value("r.thermal_margin"), 85.0 - 15.0 - 2.0 * 34.0, 0.1);
    let mut bench = Bench::new(NODE, "");
    swing(&mut bench, [500.0, 200.0]);
    let margin = bench.value("r.thermal_margin").unwrap();
    assert!((16.0..=23.8).contains(&margin), "{margin}, where the true margin is 23.8");
}

#[test]
fn the_margin_is_the_memorys_if_that_is_nearer_its_limit_and_unknown_if_its_sensor_fails() {
    for (limit, margin) in
        [("", 12.0), (", gpu_memory_temp: { max: 95 C }", 22.0), (", gpu_memory_temp: { max: 105 C }", 23.6)]
    {
        let mut bench =
            Bench::new(&NODE.replace("85 C }", &format!("85 C }}{limit}")).replace("gpus: 4", "gpus: 1"), "");
        bench
            .set(&[("gpus.power", 513.0), ("gpus.temp", 49.0), ("gpus.memory_temp", 73.0)])
            .run(Span::minutes(5));
        assert_near(bench.value("r.thermal_margin"), margin, 0.1);
        bench.silence("n/gpu0.memory_temp");
        assert_eq!(bench.value("r.thermal_margin"), None);
    }
}

#[test]
fn memory_that_warms_with_the_power_is_judged_at_the_cap() {
    let mut bench = Bench::new(NODE, "");
    for tick in 0..480 {
        let watts = [300.0, 500.0][tick / 24 % 2];
        let die = 30.0 + 0.05 * watts;
        bench.set(&[("gpus.power", watts), ("gpus.temp", die), ("gpus.memory_temp", die + 15.0)]).tick();
    }
    let margin = bench.value("r.thermal_margin").unwrap();
    assert!((0.0..=5.0).contains(&margin), "{margin}, where the true margin is 5");
}

#[test]
fn a_cap_holds_a_bursty_job_although_its_mean_draw_is_far_below() {
    let bench =
        after(NODE, &[("gpus.power", 350.0), ("gpus.power_cap", 600.0), ("gpus.power_throttle", 0.54)]);
    assert_near(bench.value("r.pinned_gpus"), 4.0 * 0.54, 1e-9);
    assert_eq!(bench.engine.state().is_held_by_cap(GpuId::new(0)), Some(true));
}

#[test]
fn an_older_power_reading_counts_for_no_more_than_a_cap_that_has_since_fallen() {
    let mut bench = after(NODE, &[("gpus.power", 700.0), ("gpus.power_cap", 700.0)]);
    let draw =
        |bench: &Bench| bench.engine.state().rack_draw(unstrand_model::entity::RackId::new(0)).listed.0;
    (0..4).for_each(|gpu| bench.unset(&format!("n/gpu{gpu}.power")));
    bench.set(&[("gpus.power_cap", 400.0)]).tick();
    assert_eq!(draw(&bench), 2600.0);
    // A reading that comes with the cap shows a GPU that ignores it.
    bench.set(&[("gpus.power", 700.0)]).tick();
    assert_eq!(draw(&bench), 3800.0);
}

#[test]
fn a_leak_in_a_node_is_its_racks() {
    let bench = after(NODE, &[("n.leak", 1.0)]);
    assert!(bench.engine.state().has_alarm(unstrand_model::entity::RackId::new(0)));
}

#[test]
fn a_feeds_unused_power_is_of_the_same_peak_as_its_headroom() {
    let site = format!("{NODE}\nact: {{ power_cap: {{ mode: dry-run }} }}")
        .replace("max: 700 W", "min: 200 W, max: 700 W, safe: 500 W");
    let mut bench = after(&site, &[("gpus.power_cap", 500.0), ("gpus.power", 150.0), ("f.power", 1600.0)]);
    let burst = bench.set(&[("gpus.power", 490.0), ("f.power", 2960.0)]).readings_after(Span::seconds(1));
    let event = crate::engine::Event {
        arrived: Some((std::borrow::Cow::Owned(burst), Ingest::Fast)),
        feedback: Default::default(),
        tick: None,
    };
    bench.engine.step(event, bench.now, &mut drop);
    bench.set(&[("gpus.power", 150.0), ("f.power", 1600.0)]).tick();
    assert_eq!([bench.value("f.headroom"), bench.value("f.unused_power")], [Some(7040.0), Some(40.0)]);
}
