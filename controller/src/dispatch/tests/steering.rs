use unstrand_model::time::Span;

use super::{Order, TestRig};

fn rig(consent: &str) -> TestRig {
    let site = format!(
        "racks: [{{ id: r1 }}, {{ id: r2 }}]\nnodes: [{{ id: a, rack: r1, gpus: 1 }}, {{ id: b, rack: r2, gpus: 1 }}]
act: {{ placement: {{ {consent} }} }}"
    );
    let mut rig =
        TestRig::new(&site, r#"fn on_rack(r) { if r.id == "r2" { propose_placement(r, 0.9); } }"#, &[], 0);
    rig.wiring.has_scheduler = true;
    rig.restart();
    rig.run(10);
    rig
}

/// The steered nodes, best first.
fn steered(rig: &TestRig) -> Vec<&str> {
    let mut bands: Vec<_> = rig
        .dispatcher()
        .steering(&rig.bench.engine.state(), rig.bench.engine.plan())
        .bands
        .into_iter()
        .collect();
    bands.sort_by_key(|&(_, band)| band);
    bands.into_iter().map(|(node, _)| rig.bench.site.name_of(node)).collect()
}

#[test]
fn only_what_act_covers_is_steered_and_a_stop_ends_it() {
    assert!(steered(&rig("mode: dry-run")).is_empty());
    assert_eq!(steered(&rig("mode: auto, only: [r1]")), ["a"]);
    let mut rig = rig("mode: auto");
    assert_eq!(steered(&rig), ["b", "a"]);
    assert_eq!(steered(rig.set("b.drained", 1.0).run(10)), ["a", "b"]);
    assert!(steered(rig.order(Order::Stop).run(5)).is_empty());
    rig.order(Order::Resume(None)).order(Order::Hold {
        entity: "site".into(),
        span: Span::minutes(5),
        limit: None,
    });
    assert!(steered(rig.run(5)).is_empty());
}

#[test]
fn an_approval_lets_the_ranking_stand_for_as_long_as_it_lasts() {
    let mut rig = rig("mode: approve, approval_lasts: 1m");
    assert!(
        steered(&rig).is_empty()
            && rig.recommendations()[0].status
                == unstrand_model::report::RecommendationStatus::AwaitingApproval
    );
    rig.order(Order::Approve(vec!["r2".into()])).run(50);
    assert_eq!(
        (steered(&rig), rig.recommendations()[0].status),
        (vec!["b", "a"], unstrand_model::report::RecommendationStatus::Applying)
    );
    assert!(steered(rig.run(15)).is_empty());
}
