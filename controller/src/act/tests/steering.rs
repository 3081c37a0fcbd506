use unstrand_model::time::Span;

use super::{Desk, Order};

fn desk(consent: &str) -> Desk {
    let site = format!(
        "racks: [{{ id: r1 }}, {{ id: r2 }}]\nnodes: [{{ id: a, rack: r1, gpus: 1 }}, {{ id: b, rack: r2, gpus: 1 }}]
act: {{ placement: {{ {consent} }} }}"
    );
    let mut desk =
        Desk::new(&site, r#"fn on_rack(r) { if r.id == "r2" { propose_placement(r, 0.9); } }"#, &[], 0);
    desk.wiring.has_scheduler = true;
    desk.restart();
    desk.run(10);
    desk
}

/// The steered nodes, best first.
fn steered(desk: &Desk) -> Vec<&str> {
    let mut bands: Vec<_> = desk.dispatcher.steering(&desk.bench.controller).bands.into_iter().collect();
    bands.sort_by_key(|&(_, band)| band);
    bands.into_iter().map(|(node, _)| desk.bench.site.name_of(node)).collect()
}

#[test]
fn only_what_act_covers_is_steered_and_a_stop_ends_it() {
    assert!(steered(&desk("mode: dry-run")).is_empty());
    assert_eq!(steered(&desk("mode: auto, only: [r1]")), ["a"]);
    let mut desk = desk("mode: auto");
    assert_eq!(steered(&desk), ["b", "a"]);
    assert_eq!(steered(desk.set("b.drained", 1.0).run(10)), ["a", "b"]);
    assert!(steered(desk.order(Order::Stop).run(5)).is_empty());
    desk.order(Order::Resume(None)).order(Order::Hold {
        entity: "site".into(),
        span: Span::minutes(5),
        limit: None,
    });
    assert!(steered(desk.run(5)).is_empty());
}

#[test]
fn an_approval_lets_the_ranking_stand_for_as_long_as_it_lasts() {
    let mut desk = desk("mode: approve, approval_lasts: 1m");
    assert!(steered(&desk).is_empty() && desk.recommendations()[0].status == "awaiting_approval");
    desk.order(Order::Approve(vec!["r2".into()])).run(50);
    assert_eq!((steered(&desk), &*desk.recommendations()[0].status), (vec!["b", "a"], "applying"));
    assert!(steered(desk.run(15)).is_empty());
}
