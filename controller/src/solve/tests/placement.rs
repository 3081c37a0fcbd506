use unstrand_model::message::{Inputs, Job, JobState};
use unstrand_model::site::ActionKind::Placement;

use crate::testing::Bench;

const SITE: &str = "feeds: [{ id: f, limit: 9 kW }, { id: g, limit: 9 kW }]
racks: [{ id: r1, feeds: [f] }, { id: r2, feeds: [g] }]
nodes:
  - &node { id: 'a[1-2]', rack: r1, gpus: 2, gpu_cap: { max: 700 W }, gpu_temp: { max: 85 C } }
  - { <<: *node, id: 'b[1-2]', rack: r2 }";
const NO_PREFERENCE: &str = "fn on_rack(rack) { propose_placement(rack, 0.5); }";

#[test]
fn scores_rank_first_and_are_clamped() {
    let report =
        Bench::new(SITE, "fn on_node(node) { if node.id == \"b2\" { propose_placement(node, 7); } }").tick();
    assert_eq!(report.node_ranking, ["b2", "a1", "a2", "b1"]);
    assert_eq!((report.to(Placement, "b2"), report.recommendations[0].rank), (Some(1.0), Some(1)));
}

#[test]
fn among_equals_thermal_margin_and_power_decide() {
    let hot = [
        ("gpus.power", 600.0),
        ("r1.inlet_temp", 45.0),
        ("r2.inlet_temp", 20.0),
        ("gpus.temp", 55.0),
        ("a1/gpu0.temp", 80.0),
    ];
    assert_eq!(Bench::new(SITE, NO_PREFERENCE).set(&hot).tick().node_ranking, ["a2", "b1", "b2", "a1"]);
    let full = [("gpus.power", 70.0), ("gpus.util", 0.0), ("f.power", 8500.0), ("g.power", 1000.0)];
    assert_eq!(Bench::new(SITE, NO_PREFERENCE).set(&full).tick().node_ranking, ["b1", "b2", "a1", "a2"]);
}

#[test]
fn a_part_used_node_fills_first_and_an_alarm_takes_a_rack_out() {
    let mut bench = Bench::new(SITE, NO_PREFERENCE);
    let gpus = vec![bench.site.nodes[3].gpus[0]];
    let job = Job { synchronous: false, gpus, ..Job::new("small", JobState::Running, 1) };
    bench.observe(&Inputs { jobs: vec![job], ..Inputs::default() });
    assert_eq!(bench.tick().node_ranking, ["b2", "a1", "a2", "b1"]);
    let report = bench.set(&[("r2.alarm", 1.0)]).tick();
    assert_eq!(
        (report.to(Placement, "r2"), report.node_ranking),
        (Some(0.0), vec!["a1".into(), "a2".into()])
    );
}
