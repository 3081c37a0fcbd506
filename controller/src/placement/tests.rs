use proptest::prelude::*;
use unstrand_model::message::{Inputs, Job, JobState};

use super::*;
use crate::testing::{Bench, seeded};

const SITE: &str = "feeds: [{ id: f, limit: 90 kW }, { id: g, limit: 90 kW }, { id: h, limit: 90 kW }]
racks:
  - { id: r1, feeds: [f], zone: west, partition: small }
  - { id: r2, feeds: [g], zone: east, partition: large }
  - { id: r3, feeds: [h], zone: east, partition: large }
nodes:
  - &node { id: 'a[1-2]', rack: r1, gpus: 8, gpu_cap: { max: 700 W }, gpu_temp: { max: 85 C } }
  - { <<: *node, id: 'b[1-2]', rack: r2 }
  - { <<: *node, id: 'c[1-2]', rack: r3 }";

/// A hall whose scheduler says that nothing runs.
fn empty_hall(policy: &str) -> Bench {
    let mut bench = Bench::new(SITE, policy);
    bench.observe(&Inputs { has_every_job: true, ..Inputs::default() });
    bench
}

impl Bench {
    fn start(&mut self, list: &str, count: Option<u32>, gpu_share: f64) -> &mut Self {
        let mut job = Job { gpu_share, ..Job::new(format!("{list} {gpu_share}"), JobState::Running, 0) };
        self.site.allocate(&mut job, list, count).unwrap();
        job.gpus_requested = count.unwrap_or(job.gpus.len() as u32);
        self.observe(&Inputs { jobs: vec![job], ..Inputs::default() });
        self
    }

    fn place(&mut self, request: &Request) -> Placement {
        self.tick();
        Placer::default().place(&self.engine.hall_view(), request)
    }

    fn nodes_for(&mut self, request: &Request) -> String {
        let offers = self.place(request).chosen.map(|group| group.offers).unwrap_or_default();
        offers.iter().map(|offer| self.site.name_of(offer.node)).collect::<Vec<_>>().join(" ")
    }

    fn gpus_for(&mut self, request: &Request) -> String {
        let gpus = self.place(request).chosen.unwrap().offers.into_iter().flat_map(|offer| offer.gpus);
        gpus.map(|gpu| self.site.name_of(gpu)).collect::<Vec<_>>().join(" ")
    }

    /// Every GPU draws 600 W at 55 °C, which is 23 K below its limit at its cap.
    fn warm_up(&mut self) -> &mut Self {
        self.set(&[("gpus.power", 600.0), ("gpus.temp", 55.0)])
    }
}

fn among(gpus: u32, candidates: Vec<Candidate>) -> Request {
    Request { candidates: Some(candidates), ..Request::new(gpus) }
}

fn with_cores(node: usize, cores: u64, free_gpus: &[Share; 8]) -> Candidate {
    Candidate {
        free_millicores: Some(cores * 1000),
        free_gpus: Some(free_gpus.into()),
        ..Candidate::new(NodeId::new(node))
    }
}

#[test]
fn a_hot_gpu_is_avoided_and_an_unread_one_ranks_between_cool_and_hot() {
    let mut bench = empty_hall("");
    bench.warm_up().set(&[("a1/gpu0.temp", 84.0)]).silence("a2/gpu0.temp");
    let ranking = bench.place(&Request::new(8)).ranking;
    let names: Vec<_> = ranking.iter().map(|offer| bench.site.name_of(offer.node)).collect();
    assert_eq!(names, ["b1", "b2", "c1", "c2", "a2", "a1"]);
    let hall = bench.engine.hall_view();
    assert_eq!(ranking[4].reasons(&hall)[0], "its thermal margin is not known");
    assert_eq!(ranking[5].reasons(&hall)[0], "at its cap, the hottest GPU would pass its limit by 10.5 K");
    assert_eq!(bench.gpus_for(&Request::new(2)), "a1/gpu1 a1/gpu2");
}

#[test]
fn a_jobs_nodes_share_their_feeds_headroom() {
    let mut bench = empty_hall("");
    // Each node adds 4.8 kW, so every feed has room for one, and none for two.
    bench.set(&[("gpus.power", 100.0), ("f.power", 85_000.0), ("g.power", 84_000.0), ("h.power", 84_000.0)]);
    assert_eq!(bench.nodes_for(&Request::new(16)), "b1 c1");
    assert_eq!(bench.place(&Request::new(24)).chosen.unwrap().shortfalls, []);
    let shortfalls = bench.place(&Request::new(32)).chosen.unwrap().shortfalls;
    assert_eq!(shortfalls, [(bench.site.racks[1].feeds[0], 3600.0)]);
}

#[test]
fn a_silent_feed_ranks_below_one_with_room() {
    let mut bench = empty_hall("");
    bench.set(&[("f.power", 1000.0), ("g.power", 1000.0), ("h.power", 1000.0)]);
    assert_eq!(bench.nodes_for(&Request::new(8)), "a1");
    bench.silence("f.power");
    assert_eq!(bench.nodes_for(&Request::new(8)), "b1");
}

#[test]
fn training_keeps_to_one_rack_and_else_to_one_zone() {
    let mut bench = empty_hall("");
    bench.start("a1", None, 1.0).start("b1", None, 1.0);
    assert_eq!(bench.nodes_for(&Request::new(16)), "c1 c2");
    assert_eq!(bench.nodes_for(&Request { training: false, ..Request::new(16) }), "a2 b2");
    assert_eq!(bench.nodes_for(&Request::new(24)), "c1 c2 b2");
    let spreads =
        [8, 16, 24, 32, 40].map(|gpus| bench.place(&Request::new(gpus)).chosen.map(|group| group.spread));
    assert_eq!(
        spreads,
        [Some(Extent::Node), Some(Extent::Rack), Some(Extent::Zone), Some(Extent::Site), None]
    );
}

#[test]
fn a_small_job_fills_a_gap_and_a_part_of_a_gpu_joins_another() {
    let mut bench = empty_hall("");
    bench.start("c2/gpu[0-5]", None, 1.0).start("b1/gpu3", None, 0.6);
    assert_eq!(bench.gpus_for(&Request::new(2)), "c2/gpu6 c2/gpu7");
    assert_eq!(bench.gpus_for(&Request { gpu_share: 400, ..Request::new(1) }), "b1/gpu3");
    assert_ne!(bench.gpus_for(&Request { gpu_share: 401, ..Request::new(1) }), "b1/gpu3");
}

#[test]
fn a_job_gets_a_node_to_itself_where_the_premium_exceeds_what_stays_idle() {
    let mut bench = empty_hall("");
    bench.start("a1/gpu0", None, 1.0);
    let whole = [8, 7, 6].map(|gpus| {
        let ranking = bench.place(&Request::new(gpus)).ranking;
        ranking.iter().filter(|offer| offer.whole_node && offer.costs.sharing == 0.0).count()
    });
    assert_eq!(whole, [5, 5, 0]);
    assert_eq!(bench.nodes_for(&Request::new(7)), "a2");
}

#[test]
fn earlier_requests_decide_which_gaps_are_worth_keeping() {
    let hall = empty_hall("").engine.hall_view();
    let gaps =
        vec![with_cores(0, 9, &[700, 0, 0, 0, 0, 0, 0, 0]), with_cores(1, 9, &[900, 0, 0, 0, 0, 0, 0, 0])];
    let part = |gpu_share| Request { gpu_share, ..among(1, gaps.clone()) };
    let node_after = |usual: Share| {
        let mut placer = Placer::default();
        (0..20).for_each(|_| drop(placer.place(&hall, &part(usual))));
        placer.place(&hall, &part(200)).ranking[0].node.index()
    };
    assert_eq!((node_after(900), node_after(700)), (0, 1));
}

#[test]
fn a_job_without_gpus_takes_cpu_that_no_gpu_needs() {
    let (hall, mut placer) = (empty_hall("").engine.hall_view(), Placer::default());
    let nodes = vec![
        with_cores(0, 16, &[WHOLE, 0, 0, 0, 0, 0, 0, 0]),
        with_cores(1, 64, &[WHOLE, WHOLE, 0, 0, 0, 0, 0, 0]),
    ];
    let needing = |gpus, cores: u64| Request { millicores: cores * 1000, ..among(gpus, nodes.clone()) };
    placer.place(&hall, &needing(1, 12));
    assert_eq!(placer.place(&hall, &needing(0, 8)).ranking[0].node.index(), 1);
    assert_eq!(placer.place(&hall, &needing(0, 17)).refused, [(NodeId::new(0), Refusal::TooLittleCpu)]);
}

#[test]
fn policies_steer_and_alarms_and_partitions_exclude() {
    let mut bench = empty_hall("fn on_node(node) { if node.id == \"c2\" { propose_placement(node, 0.9); } }");
    assert_eq!(bench.nodes_for(&Request::new(8)), "c2");
    let large = Request { partition: Some("other, large".into()), ..Request::new(8) };
    let placement = bench.set(&[("r3.alarm", 1.0)]).place(&large);
    let hall = bench.engine.hall_view();
    let mut reasons: Vec<_> = placement.refused.iter().map(|(_, why)| why.reason(&hall)).collect();
    reasons.dedup();
    assert_eq!(reasons, ["it is in another partition", "r3 has an alarm"]);
    assert_eq!(bench.nodes_for(&large), "b1");
}

#[test]
fn a_gpu_is_offered_only_when_something_shows_that_it_is_free() {
    let mut bench = Bench::new(SITE, "");
    let unknown = Refusal::TooFewGpus { needed: 1, free: 0, unknown: 8 };
    assert_eq!(bench.place(&Request::new(1)).refused[0].1, unknown);
    assert_eq!(
        bench.set(&[("a1/gpu0.util", 0.9), ("a1/gpu1.util", 0.0)]).gpus_for(&Request::new(1)),
        "a1/gpu1"
    );
    assert_eq!(bench.nodes_for(&among(8, vec![with_cores(0, 1, &[WHOLE; 8])])), "a1");

    // A job whose nodes are not known could be on any GPU.
    let mut bench = empty_hall("");
    assert_eq!(bench.start("", Some(8), 1.0).place(&Request::new(1)).refused[0].1, unknown);
}

#[test]
fn unnamed_gpus_are_taken_to_be_the_busy_ones() {
    let mut bench = empty_hall("");
    bench.set(&[("gpus.util", 0.0), ("a1/gpu1.util", 0.9), ("a1/gpu6.util", 0.9)]).start("a1", Some(3), 1.0);
    assert_eq!(bench.gpus_for(&Request::new(5)), "a1/gpu2 a1/gpu3 a1/gpu4 a1/gpu5 a1/gpu7");
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_job_that_fits_gets_exactly_its_gpus_and_only_free_ones(
        free in prop::array::uniform6(prop::array::uniform8(prop::sample::select(vec![0, 300, 500, WHOLE, WHOLE]))),
        (gpus, nodes) in (1..=6_u32).prop_flat_map(|nodes| (nodes..=nodes * 8, Just(nodes))),
        gpu_share in prop::sample::select(vec![1, 300, 450, WHOLE]),
        training: bool,
    ) {
        let hall = HallView::blank(crate::testing::site(SITE));
        let candidates = free.iter().enumerate().map(|(node, shares)| with_cores(node, 1, shares)).collect();
        let request = Request { gpu_share, training, node_count: Some(nodes), ..among(gpus, candidates) };
        let has_room = |shares: &&[Share; 8]| {
            shares.iter().filter(|&&share| share >= gpu_share).count() >= gpus.div_ceil(nodes) as usize
        };
        let chosen = Placer::default().place(&hall, &request).chosen;
        prop_assert_eq!(chosen.is_some(), free.iter().filter(has_room).count() >= nodes as usize);
        if let Some(Group { offers, .. }) = chosen {
            let given: std::collections::BTreeSet<_> = offers.iter().flat_map(|offer| &offer.gpus).collect();
            prop_assert_eq!((offers.len(), given.len()), (nodes as usize, gpus as usize));
            prop_assert!(given.iter().all(|gpu| free.as_flattened()[gpu.index()] >= gpu_share));
            prop_assert!(offers.iter().all(|offer| !offer.gpus.is_empty() && offer.costs.total().is_finite()));
        }
    }
}
