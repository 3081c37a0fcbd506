use proptest::prelude::*;
use unstrand_model::message::JobState::Running;
use unstrand_model::site::ActionKind::PowerCap;

use crate::testing::{Bench, seeded};

const ALL_THE_WAY: &str = "fn on_node(node) { propose_power_cap(node, 9999); }";
const CAPS: &str = "gpu_cap: { min: 200 W, max: 700 W, safe: 300 W }";

/// Two nodes of four GPUs on a redundant pair, capped at 400 W.
fn pair(limit: u32, node_extra: &str) -> Bench {
    let site = format!(
        "feeds: [{{ id: a, limit: {limit} W }}, {{ id: b, limit: {limit} W }}]\nracks: [{{ id: r, feeds: [a, b] }}]
nodes: [{{ id: 'n[1-2]', rack: r, gpus: 4, {CAPS}, {node_extra} }}]"
    );
    let mut bench = Bench::new(&site, ALL_THE_WAY);
    bench.set(&[("gpus.power_cap", 400.0)]);
    bench
}

#[test]
fn a_pair_is_filled_to_what_one_feed_carries() {
    let report = pair(6000, "overhead: 1 kW").tick();
    assert_eq!(report.recommendations.len(), 8);
    assert!(
        report
            .recommendations
            .iter()
            .all(|each| (each.from, each.to, each.gain_watts) == (Some(400.0), 500.0, Some(100.0)))
    );
}

#[test]
fn a_settled_site_stays_settled() {
    let mut bench = pair(6000, "overhead: 1 kW");
    let first = bench.tick().recommendations;
    assert_eq!(bench.tick().recommendations, first);
    assert_eq!(bench.set(&[("gpus.power_cap", 500.0)]).tick().recommendations, []);
    assert_eq!(bench.set(&[("gpus.power_cap", 495.0)]).tick().recommendations, []);
}

#[test]
fn priority_goes_first_and_idle_gpus_keep_their_safe_cap() {
    let mut bench = pair(6000, "overhead: 1 kW");
    let report = bench.job("urgent", Running, 9, &["n2"]).job("other", Running, 0, &["n1"]).tick();
    assert_eq!((report.to(PowerCap, "n2/gpu0"), report.to(PowerCap, "n1/gpu0")), (Some(700.0), Some(300.0)));
    let report = pair(5600, "overhead: 1 kW").job("only", Running, 0, &["n1"]).tick();
    assert_eq!((report.to(PowerCap, "n1/gpu0"), report.to(PowerCap, "n2/gpu0")), (Some(600.0), Some(300.0)));
}

#[test]
fn a_synchronous_job_is_capped_evenly() {
    let mut bench = pair(9000, "overhead: 1 kW");
    let report =
        bench.set(&[("n2/gpu3.power_cap_max", 550.0)]).job("train", Running, 0, &["n1", "n2"]).tick();
    assert!(report.recommendations.len() == 8 && report.recommendations.iter().all(|each| each.to == 550.0));
}

#[test]
fn a_request_below_the_devices_minimum_is_clamped_to_it() {
    let mut bench = pair(9000, "overhead: 1 kW");
    bench.engine.load_policies(&[crate::policy::PolicyFile::new(
        "low",
        "fn on_node(node) { propose_power_cap(node, 50); }",
    )]);
    let report = bench.set(&[("n1/gpu0.power_cap_min", 260.0)]).tick();
    assert_eq!((report.to(PowerCap, "n1/gpu0"), report.to(PowerCap, "n1/gpu1")), (Some(260.0), Some(200.0)));
}

#[test]
fn an_undeclared_overhead_raises_nothing() {
    let report = pair(90_000, "").tick();
    assert!(report.recommendations.is_empty() && report.held_by().contains("unknown load of n1"));
}

#[test]
fn a_cap_that_cannot_be_read_back_counts_at_its_maximum() {
    let mut bench = pair(6200, "overhead: 1 kW");
    bench.tick();
    let report = bench.silence("n1/gpu0.power_cap");
    assert_eq!((report.to(PowerCap, "n1/gpu0"), report.to(PowerCap, "n1/gpu1")), (None, Some(500.0)));
}

#[test]
fn caps_fit_the_worst_phase() {
    let currents = [("a.current_l1", 12.0), ("a.current_l2", 9.0), ("a.current_l3", 9.0)];
    assert_eq!(pair(7200, "overhead: 1 kW").set(&currents).tick().to(PowerCap, "n1/gpu0"), Some(500.0));
}

#[derive(Clone, Debug)]
struct Tree {
    /// Parent, limit and other load. A parent comes before its children.
    feeds: Vec<(Option<usize>, f64, f64)>,
    /// Feeds, GPUs of its one node, that node's overhead, and its job's priority.
    racks: Vec<(Vec<usize>, usize, f64, i32)>,
}

impl Tree {
    fn is_under(&self, feed: usize, top: usize) -> bool {
        feed == top || self.feeds[feed].0.is_some_and(|parent| self.is_under(parent, top))
    }

    fn yaml(&self) -> String {
        let mut yaml = String::from("feeds:");
        for (index, (parent, limit, other)) in self.feeds.iter().enumerate() {
            let parent = parent.map(|parent| format!(", parent: f{parent}")).unwrap_or_default();
            yaml += &format!("\n  - {{ id: f{index}, limit: {limit} W, other_load: {other} W{parent} }}");
        }
        let (mut racks, mut nodes) = (String::from("\nracks:"), String::from("\nnodes:"));
        for (index, (feeds, gpus, overhead, _)) in self.racks.iter().enumerate() {
            racks += &format!(
                "\n  - {{ id: r{index}, feeds: {:?} }}",
                feeds.iter().map(|feed| format!("f{feed}")).collect::<Vec<_>>()
            );
            nodes += &format!(
                "\n  - {{ id: n{index}, rack: r{index}, gpus: {gpus}, overhead: {overhead} W, {CAPS} }}"
            );
        }
        [yaml, racks, nodes].concat()
    }

    /// The most that a feed carries with any one other feed lost, at one cap per rack.
    fn worst_load(&self, feed: usize, caps: &[f64]) -> f64 {
        let with_lost = |lost: Option<usize>| {
            let is_live = |cord: &&usize| lost.is_none_or(|lost| !self.is_under(**cord, lost));
            let others = (0..self.feeds.len())
                .filter(|other| is_live(&other) && self.is_under(*other, feed))
                .map(|other| self.feeds[other].2);
            let racks = self.racks.iter().zip(caps).map(|((cords, gpus, overhead, _), cap)| {
                let here = cords.iter().filter(is_live).filter(|&&cord| self.is_under(cord, feed)).count();
                (overhead + *gpus as f64 * cap) * here as f64
                    / cords.iter().filter(is_live).count().max(1) as f64
            });
            others.chain(racks).sum::<f64>()
        };
        (0..self.feeds.len()).map(Some).chain([None]).map(with_lost).fold(0.0, f64::max)
    }
}

fn trees() -> impl Strategy<Value = Tree> {
    let feeds =
        prop::collection::vec((prop::option::weighted(0.6, 0..100usize), 2000..24_000u32, 0..800u32), 1..9);
    let racks = prop::collection::vec(
        (prop::collection::vec(0..100usize, 1..4), 1..9usize, 200..1500u32, 0..3i32),
        1..7,
    );
    (feeds, racks).prop_map(|(feeds, racks)| {
        let feeds = feeds.into_iter().enumerate().map(|(index, (parent, limit, other))| {
            (parent.and_then(|parent| parent.checked_rem(index)), limit.into(), other.into())
        });
        let mut tree = Tree { feeds: feeds.collect(), racks: Vec::new() };
        for (picks, gpus, overhead, priority) in racks {
            let mut cords: Vec<usize> = Vec::new();
            for cord in picks.into_iter().map(|pick| pick % tree.feeds.len()) {
                if cords.iter().all(|&other| !tree.is_under(cord, other) && !tree.is_under(other, cord)) {
                    cords.push(cord);
                }
            }
            tree.racks.push((cords, gpus, overhead.into(), priority));
        }
        tree
    })
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn caps_fit_every_feed_with_any_one_lost_or_are_the_minimum(tree in trees(), present in 200..=700u32) {
        let mut bench = Bench::new(&tree.yaml(), ALL_THE_WAY);
        for (index, rack) in tree.racks.iter().enumerate() {
            bench.job(&format!("job{index}"), Running, rack.3, &[&format!("n{index}")]);
        }
        let report = bench.set(&[("gpus.power_cap", present.into())]).tick();
        let cap = |rack: usize, gpu: usize| report.to(PowerCap, &format!("n{rack}/gpu{gpu}")).unwrap_or(present.into());
        let caps: Vec<_> = (0..tree.racks.len()).map(|rack| cap(rack, 0)).collect();
        let racks_on = |feed| (0..tree.racks.len()).filter(|&rack| tree.racks[rack].0.iter().any(|&cord| tree.is_under(cord, feed))).collect::<Vec<_>>();

        for (feed, &(_, limit, _)) in tree.feeds.iter().enumerate().filter(|(feed, _)| !racks_on(*feed).is_empty()) {
            let excess = tree.worst_load(feed, &caps) - limit;
            let reported = report.shortfalls.iter().find(|short| short.feed == format!("f{feed}")).map(|short| short.watts);
            if excess > 1e-6 {
                prop_assert!(racks_on(feed).iter().all(|&rack| caps[rack] == 200.0));
                prop_assert!(reported.is_some_and(|watts| (watts - excess).abs() < 1e-6), "{reported:?}, not {excess}");
            } else {
                prop_assert!(reported.is_none_or(|watts| watts < 1e-6));
            }
        }
        // Doing nothing would fit too, so each rack must also be at its maximum or close to some limit.
        let bolder: Vec<_> = caps.iter().map(|cap| cap + 15.0).collect();
        for (rack, &level) in caps.iter().enumerate() {
            prop_assert!((0..tree.racks[rack].1).all(|gpu| cap(rack, gpu) == level) && (200.0..=700.0).contains(&level));
            let is_full = |feed| racks_on(feed).contains(&rack) && tree.worst_load(feed, &bolder) > tree.feeds[feed].1;
            prop_assert!(level > 690.0 || (0..tree.feeds.len()).any(is_full), "r{rack} was left at {}", level);
        }
    }
}
