//! Freezes, scheduled holds and floors. The tests begin on Sunday, 1 March 2026, at 12:00 UTC.

use unstrand_model::journal::AuditEvent::{FloorRestored, FloorYielded, Held, HoldScheduled};
use unstrand_model::message::JobState::Running;
use unstrand_model::time::Span;

use super::TestRig;
use crate::dispatch::Order;
use crate::testing::Bench;

/// Two nodes of one GPU on a feed that leaves them 1,000 W, with the keys `act` and `more`.
fn hall(act: &str, more: &str) -> TestRig {
    let gpu = "rack: r, gpus: 1, overhead: 1 kW, gpu_cap: { min: 200 W, max: 700 W, safe: 300 W }";
    let site = format!(
        "time_zone: Asia/Tokyo\nfeeds: [{{ id: f, limit: 3 kW }}]\nracks: [{{ id: r, feeds: [f] }}]
nodes: [{{ id: n1, {gpu}, labels: {{ tier: gold }} }}, {{ id: n2, {gpu} }}]
act: {{ power_cap: {{ mode: auto }}, {act} }}\n{more}"
    );
    let values = [
        ("n1/gpu0.power_cap", 300.0),
        ("n2/gpu0.power_cap", 300.0),
        ("gpus.power", 290.0),
        ("f.power", 2500.0),
    ];
    TestRig::new(&site, "fn on_node(node) { propose_power_cap(node, 700); }", &values, 2)
}

fn caps(rig: &TestRig) -> [f64; 2] {
    ["n1/gpu0.power_cap", "n2/gpu0.power_cap"].map(|point| rig.bench.value(point).unwrap())
}

#[test]
fn a_freeze_raises_nothing_until_it_ends() {
    for freeze in [
        "{ from: '2026-03-01 20:00', until: '2026-03-01 21:10' }",
        "{ from: 2026-03-01T11:00Z, until: '2026-03-01T13:10+01:00' }",
        "{ days: [sat], from: '22:00', until: '21:10' }",
        "[{ days: mon }, { from: '9:00', until: '21:10' }]",
    ] {
        let mut rig = hall(&format!("freeze: {freeze}"), "");
        assert_eq!(rig.run(595).sent, [], "{freeze}");
        assert_eq!(rig.bench.engine.status().freezes.len(), 1);
        assert_eq!((caps(rig.run(60)), rig.bench.engine.status().freezes), ([500.0; 2], vec![]), "{freeze}");
    }
}

#[test]
fn a_freeze_covers_only_what_it_names_and_never_protection() {
    let mut rig = hall("freeze: { days: sun, only: n1 }", "");
    assert_eq!(caps(rig.run(60)), [300.0, 700.0]);
    assert_eq!(caps(rig.set("f.power", 3400.0).run(10)), [200.0; 2]);
}

#[test]
fn a_frozen_gpu_is_not_cut_to_pay_for_another() {
    let mut rig = hall("freeze: { days: sun, from: '21:05', until: '23:00', only: n1 }", "");
    assert_eq!(caps(rig.job("launch", Running, 0, &["n1"]).run(400)), [700.0, 300.0]);
    assert_eq!(caps(rig.job("urgent", Running, 9, &["n2"]).run(120)), [700.0, 300.0]);
}

#[test]
fn a_freeze_has_no_gap_when_the_clocks_go_back() {
    let site =
        Bench::new("time_zone: Europe/Berlin\nact: { freeze: { from: '02:30', until: '06:00' } }", "").site;
    let is_frozen =
        |utc| site.act.freezes[0].is_in_force(&site, format!("2027-10-31T{utc}:00Z").parse().unwrap());
    assert_eq!(
        ["00:29", "00:30", "01:15", "04:59", "05:00"].map(is_frozen),
        [false, true, true, true, false]
    );
}

#[test]
fn a_floor_needs_no_policy_and_none_can_break_it() {
    for policy in ["", "fn on_node(node) { propose_power_cap(node, 250); }"] {
        let mut rig = hall("", "floors: [{ label: { tier: gold }, gpu_cap: 450 W }]");
        rig.policy = policy.into();
        rig.restart();
        rig.job("training", Running, 0, &["n1", "n2"]).jobs[0].synchronous = true;
        assert_eq!((caps(rig.run(120))[0], rig.has_alert("floor")), (450.0, false), "{policy}");
    }
}

#[test]
fn a_scheduled_hold_outlives_a_restart_begins_and_ends() {
    let mut rig = hall("", "");
    let order = |from: &str| Order::ScheduleHold {
        entity: "f".into(),
        from: from.into(),
        span: Span::minutes(5),
        limit: None,
    };
    assert!(
        rig.bench
            .engine
            .order(&order("2026-03-01 20:00"), "operator", "")
            .unwrap_err()
            .contains("has passed")
    );
    rig.order(order("2026-03-01 21:05")).run(10).restart();
    assert_eq!(caps(rig.run(280)), [500.0; 2]);
    assert_eq!(caps(rig.run(30)), [300.0; 2]);
    assert_eq!(caps(rig.run(400)), [500.0; 2]);
    assert!(rig.events().contains(&HoldScheduled) && rig.events().contains(&Held));

    rig.order(order("2026-03-01 21:15"))
        .order(order("2026-03-01 21:40"))
        .order(Order::Resume(Some("f".into())));
    rig.order(Order::CancelHold { entity: "f".into(), from: "2026-03-01T12:15Z".into() }).sent.clear();
    assert_eq!(rig.run(900).sent, []);
    assert_eq!(rig.bench.engine.status().scheduled_holds.len(), 1);
}

#[test]
fn a_floor_is_kept_against_a_higher_priority_and_yields_only_to_a_limit() {
    let mut rig = hall("", "floors: [{ label: { tier: gold }, gpu_cap: 600 W }]");
    rig.job("urgent", Running, 9, &["n2"]).job("other", Running, 0, &["n1"]);
    assert_eq!(caps(rig.run(120)), [600.0, 400.0]);
    rig.bench.set(&[("n1/gpu0.power", 590.0), ("n2/gpu0.power", 390.0)]);
    rig.bench.unset("f.power");
    assert_eq!(caps(rig.set("site.power_limit", 2800.0).run(60)), [600.0, 200.0]);
    assert!(!rig.has_alert("floor"));
    assert_eq!(caps(rig.set("site.power_limit", 2600.0).run(60)), [400.0, 200.0]);
    assert!(rig.has_alert("floor"));
    assert!(rig.order(Order::Stop).run(20).has_alert("floor"));
    rig.order(Order::Resume(None));
    rig.set("f.power", 2500.0).set("site.power_limit", 1e6).run(1800);
    assert_eq!((caps(&rig)[0], rig.has_alert("floor")), (600.0, false));
    assert!((390.0..=400.0).contains(&caps(&rig)[1]), "within the dead band");
    let records = rig.events().into_iter().filter(|event| [FloorYielded, FloorRestored].contains(event));
    assert_eq!(Vec::from_iter(records), [FloorYielded, FloorRestored]);
}

#[test]
fn a_grid_limit_that_the_lowest_caps_meet_is_no_shortfall() {
    let mut rig = hall("", "");
    rig.bench.set(&[("gpus.power", 200.0), ("f.power", 2400.0)]);
    assert_eq!(
        (caps(rig.set("site.power_limit", 2410.0).run(10)), rig.has_alert("limit")),
        ([200.0; 2], false)
    );
    assert!(rig.set("site.power_limit", 2390.0).run(10).has_alert("limit"));
}

#[test]
fn a_tenants_floor_follows_its_job() {
    let mut rig = hall("", "floors: [{ tenant: acme, gpu_cap: 650 W }]");
    rig.job("urgent", Running, 9, &["n1"]).job("theirs", Running, 0, &["n2"]).jobs[1].tenant =
        Some("acme".into());
    assert_eq!(caps(rig.run(120)), [350.0, 650.0]);
}

#[test]
fn an_even_cut_ignores_priority() {
    for (shedding, expected) in [("priority", [700.0, 300.0]), ("even", [500.0; 2])] {
        let mut rig = hall("", &format!("shedding: {shedding}"));
        rig.job("urgent", Running, 9, &["n1"]).job("other", Running, 0, &["n2"]);
        assert_eq!(caps(rig.run(120)), expected);
    }
}
