use unstrand_model::site::ActionKind::{Flow, PowerCap, SupplyTemp};
use unstrand_model::time::Span;

use crate::testing::{Bench, assert_near};

const SITE: &str = "feeds: [{ id: f, limit: 100 kW }]
cooling_loops:
  - { id: plant, supply_temp: { min: 7 C, max: 30 C } }
  - { id: c, parent: plant, supply_temp: { min: 10 C, max: 45 C, safe: 22 C }, flow: { min: 10 L/min, max: 100 L/min } }
racks: [{ id: r, feeds: [f], cooling_loop: c }]
nodes: [{ id: n, rack: r, gpus: 2, overhead: 1 kW, gpu_cap: { min: 200 W, max: 700 W }, gpu_temp: { max: 85 C } }]";

/// The GPUs run 0.06 K/W above a 20 °C supply: 50 °C at their cap of 500 W.
fn bench(body: &str) -> Bench {
    bench_on(SITE, body)
}

fn bench_on(site: &str, body: &str) -> Bench {
    let mut bench = Bench::new(site, &format!("fn on_rack(r) {{ let c = r.cooling_loop; {body} }}"));
    bench.set(&[
        ("c.supply_temp", 20.0),
        ("c.flow", 80.0),
        ("plant.supply_temp", 10.0),
        ("site.dew_point", 5.0),
    ]);
    bench.set(&[("gpus.power_cap", 500.0), ("gpus.power", 400.0), ("gpus.temp", 44.0)]);
    bench
}

#[test]
fn supply_is_trimmed_for_the_cap_and_not_for_the_draw() {
    let mut bench = bench("propose_supply_temp(c, 99);");
    assert_eq!(bench.tick().to(SupplyTemp, "c"), Some(45.0));
    assert_near(bench.set(&[("gpus.power_cap", 700.0)]).tick().to(SupplyTemp, "c"), 85.0 - 5.0 - 42.0, 0.15);
}

#[test]
fn the_solver_keeps_the_reserve_that_the_site_gives_the_policy() {
    for reserve in [2.0, 8.0] {
        let site = format!("{SITE}\nparams: {{ sth: {{ reserve: {reserve} K }} }}");
        let report = bench_on(&site, "propose_supply_temp(c, 99);").set(&[("gpus.power_cap", 700.0)]).tick();
        assert_near(report.to(SupplyTemp, "c"), 85.0 - reserve - 42.0, 0.15);
    }
}

#[test]
fn caps_supply_and_flow_spend_one_margin() {
    let report =
        bench("propose_supply_temp(c, 45); propose_flow(c, 10); propose_power_cap(r.nodes[0], 700);").tick();
    let (supply, flow) = (report.to(SupplyTemp, "c").unwrap(), report.to(Flow, "c").unwrap());
    assert_eq!(report.to(PowerCap, "n/gpu0"), Some(700.0));
    assert!(supply > 22.0 && flow < 70.0);
    assert_near(Some(supply + 42.0 * (80.0 / flow).sqrt()), 79.5, 0.5);
}

#[test]
fn without_margin_cooling_responds_at_once_and_a_cap_waits_for_it() {
    let mut bench =
        bench("propose_supply_temp(c, 45); propose_flow(c, 10); propose_power_cap(r.nodes[0], 700);");
    let report = bench.set(&[("c.supply_temp", 44.0), ("gpus.temp", 68.0)]).run(Span::minutes(1));
    assert_eq!((report.to(SupplyTemp, "c"), report.to(Flow, "c")), (Some(38.0), Some(100.0)));
    assert_eq!(report.to(PowerCap, "n/gpu0"), Some(630.0));
}

#[test]
fn first_readings_that_lag_call_for_no_cooling_but_a_hot_gpu_does() {
    let mut bench = bench("propose_supply_temp(c, 45);");
    // The power reading is still that of a pause, so the rise per watt seems far too steep.
    bench.set(&[("c.supply_temp", 30.0), ("gpus.power", 210.0), ("gpus.temp", 60.0)]);
    assert_eq!(bench.tick().to(SupplyTemp, "c"), None);
    assert!(bench.set(&[("gpus.temp", 84.0)]).tick().to(SupplyTemp, "c").is_some_and(|to| to < 30.0));
}

#[test]
fn one_silent_gpu_holds_its_loop() {
    let mut bench = bench("propose_supply_temp(c, 30); propose_flow(c, 50);");
    assert_eq!(bench.tick().recommendations.len(), 2);
    let report = bench.silence("n/gpu1.temp");
    assert!(report.recommendations.is_empty() && report.held_by().contains("n/gpu1"));
}

#[test]
fn the_dew_point_is_a_floor_and_caps_give_way_to_it() {
    let mut bench = bench("propose_supply_temp(c, 10); propose_power_cap(r.nodes[0], 500);");
    assert_eq!(bench.tick().to(SupplyTemp, "c"), None);
    assert_eq!(bench.set(&[("site.dew_point", 12.0)]).tick().to(SupplyTemp, "c"), Some(15.0));
    bench.set(&[("gpus.temp", 68.0)]).run(Span::minutes(120));
    let report = bench.set(&[("site.dew_point", 24.0)]).tick();
    assert_eq!((report.to(SupplyTemp, "c"), report.to(PowerCap, "n/gpu0")), (Some(27.0), Some(455.0)));
}

#[test]
fn with_the_dew_point_unknown_the_supply_stays_at_or_above_safe() {
    let mut bench = bench("propose_supply_temp(c, 10);");
    bench.set(&[("c.supply_temp", 28.0)]).tick();
    assert_eq!(bench.silence("site.dew_point").to(SupplyTemp, "c"), Some(22.0));
    assert_eq!(bench.set(&[("c.supply_temp", 20.0)]).tick().to(SupplyTemp, "c"), None);
}

#[test]
fn a_parent_stays_an_approach_below_its_child() {
    assert_eq!(bench("propose_supply_temp(c.parent, 30);").tick().to(SupplyTemp, "plant"), Some(15.0));
}

#[test]
fn noise_does_not_renew_a_recommendation() {
    let mut bench = bench("propose_supply_temp(c, c.supply_temp.now + 5);");
    let first = bench.tick().recommendations.remove(0);
    for supply in [20.1, 19.95, 20.15] {
        let now = bench.set(&[("c.supply_temp", supply)]).tick().recommendations.remove(0);
        assert!(now.id == first.id && now.to <= first.to);
    }
    assert_ne!(bench.set(&[("c.supply_temp", 23.0)]).tick().recommendations[0].id, first.id);
}

#[test]
fn air_is_bounded_by_the_hottest_inlet_and_water_by_its_return() {
    let site = "cooling_loops:
  - { id: room, medium: air, supply_temp: { min: 15 C, max: 30 C } }
  - { id: water, return_temp: { max: 42 C }, flow: { min: 10 L/min, max: 100 L/min } }
racks: [{ id: r, air_loop: room, inlet_temp: { max: 27 C } }]";
    let mut bench = Bench::new(
        site,
        "fn on_cooling_loop(c) { if c.medium == \"air\" { propose_supply_temp(c, 30) } else { propose_flow(c, 10) } }",
    );
    let report = bench
        .set(&[
            ("room.supply_temp", 18.0),
            ("r.inlet_temp", 22.0),
            ("water.supply_temp", 20.0),
            ("water.return_temp", 30.0),
            ("water.flow", 100.0),
        ])
        .tick();
    assert_near(report.to(SupplyTemp, "room"), 21.95, 0.06);
    assert_near(report.to(Flow, "water"), 50.5, 0.5);
}

#[test]
fn a_gpu_that_has_just_turned_hot_gets_no_higher_cap() {
    let mut bench = bench("propose_power_cap(r.nodes[0], 700);");
    assert_eq!(bench.run(Span::minutes(30)).to(PowerCap, "n/gpu0"), Some(700.0));
    assert_eq!(bench.set(&[("gpus.power", 495.0), ("gpus.temp", 82.0)]).tick().to(PowerCap, "n/gpu0"), None);
}

#[test]
fn caps_rise_only_as_far_as_the_return_allows() {
    let site = SITE.replace("parent: plant,", "return_temp: { max: 50 C },");
    let site = unstrand_model::pattern(r"min: \d+ L/min").replace_all(&site, "min: 1 L/min");
    let mut bench = Bench::new(&site, "fn on_node(node) { propose_power_cap(node, 700); }");
    bench.set(&[
        ("c.supply_temp", 20.0),
        ("c.return_temp", 47.0),
        ("c.flow", 2.0),
        ("gpus.power_cap", 500.0),
        ("gpus.power", 490.0),
        ("gpus.temp", 50.0),
    ]);
    // 1.8 K at 2 L/min carry 250 W, for two GPUs.
    assert_eq!(bench.tick().to(PowerCap, "n/gpu0"), Some(620.0));
}

#[test]
fn flow_returns_to_safe_when_its_only_meter_dies() {
    let site = "cooling_loops: [{ id: c, flow: { min: 60 L/min, max: 240 L/min, safe: 200 L/min } }]";
    let mut bench = Bench::new(site, "fn on_cooling_loop(c) { propose_flow(c, c.flow.now); }");
    bench.set(&[("c.flow", 60.0)]).tick();
    assert_eq!(bench.silence("c.flow").to(Flow, "c"), Some(200.0));
}
