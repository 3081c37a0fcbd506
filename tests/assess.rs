use crate::support::{Folder, assert_within, distinct};

const PAIR: &str = "name: pair
feeds: [{ id: a, limit: 56.5 kW }, { id: b, limit: 56.5 kW }]
racks: [{ id: e05, feeds: [a, b] }]
sources:
  - { id: file, kind: csv, path: day.csv, time: { column: t, unit: s },
      points: { a.power: { column: a, unit: kW }, b.power: { column: b, unit: kW } } }
";

const LOOP: &str = "name: loop
cooling_loops: [{ id: c, supply_temp: { min: 10 C, max: 27 C }, flow: { min: 60 L/min, max: 240 L/min, safe: 120 L/min } }]
sources:
  - { id: file, kind: csv, path: day.csv, time: { column: t, unit: s }, points: {
      c.supply_temp: { column: out, unit: C }, c.return_temp: { column: back, unit: C }, c.flow: { column: flow, unit: L/min } } }";

/// Three hours of the same values, a minute apart.
fn steady(header: &str, values: &str) -> String {
    (0..180).fold(format!("t,{header}\n"), |rows, minute| format!("{rows}{},{values}\n", minute * 60))
}

fn pair(extra: &str, values: &str) -> Folder {
    Folder::with(&[("site.yaml", &format!("{PAIR}{extra}")), ("day.csv", &steady("a,b", values))])
}

#[test]
fn a_rack_on_two_feeds_has_its_spare_watts_counted_once() {
    for (params, stranded) in [("", 8700.0 - 2825.0), ("params: { pds: { margin: 0 } }", 8700.0)] {
        let result = pair(params, "28.7,19.1").run("assess site.yaml --json").json(0);
        assert_eq!(result["findings"].as_array().unwrap().len(), 1);
        assert_within(&result["findings"][0]["stranded_watts"], stranded, 1e-9);
        assert_within(&result["signals"]["b.headroom"]["min"], 8700.0, 1e-9);
        assert_eq!(result["signals"]["a.power"]["samples"], 180);
    }
}

#[test]
fn a_pair_at_half_its_limit_each_has_nothing_to_spare() {
    assert_eq!(
        distinct(&pair("", "28,28").run("assess site.yaml --json").json(0)["findings"], "pattern"),
        [""; 0]
    );
}

#[test]
fn missing_or_wrongly_scaled_readings_are_no_headroom() {
    for values in ["28.7,N/A", "28.7,", "0.0287,0.0191", "28.7,-19.1"] {
        let result = pair("", values).run("assess site.yaml --json").json(1);
        assert!(result["findings"][0].is_null() && result["abstained"][0]["policy"] == "pds", "{values}");
    }
}

#[test]
fn a_failing_policy_is_reported_and_the_others_still_judge() {
    let folder = pair("", "10,10");
    folder.run("policy export rules");
    folder.write("rules/endless.rhai", "fn on_feed(feed) {\n  loop {}\n}");
    folder.write("rules/typo.rhai", "fn on_feed(feed) {\n\n  let = 1;\n}");
    let outcome = folder.run("assess site.yaml --policies rules --json");
    assert_eq!(distinct(&outcome.json(0)["findings"], "pattern"), ["PDS"]);
    assert!(
        outcome.stderr.contains("endless.rhai:1: ") && outcome.stderr.contains("typo.rhai:3: "),
        "{}",
        outcome.stderr
    );
}

#[test]
fn a_loop_alone_is_judged_by_its_own_ranges() {
    let result = Folder::with(&[("site.yaml", LOOP), ("day.csv", &steady("out,back,flow", "18,22,240"))])
        .run("assess site.yaml --json")
        .json(0);
    assert_eq!(distinct(&result["findings"], "pattern"), ["LCFM", "STH"]);
    assert_within(&result["signals"]["c.heat"]["mean"], 996.0 * 4180.0 * 0.004 * 4.0, 1e-9);
    for (recommendation, to) in result["recommendations"].as_array().unwrap().iter().zip([27.0, 96.0]) {
        assert_within(&recommendation["to"], to, 1e-9);
        assert!(recommendation["gain_watts"].as_f64().unwrap() > 0.0);
    }
}

#[test]
fn a_peak_while_the_partners_meter_is_blank_still_bounds_the_claim() {
    for peak in ["50,N/A", "N/A,50"] {
        let folder = pair("", "10,10");
        folder.write("day.csv", &steady("a,b", "10,10").replace("\n6000,10,10", &format!("\n6000,{peak}")));
        assert_within(
            &folder.run("assess site.yaml --json").json(0)["findings"][0]["stranded_watts"],
            6500.0 - 2825.0,
            1e-9,
        );
    }
}

#[test]
fn less_flow_is_no_longer_recommended_once_the_load_is_back() {
    for (back, flow) in [(27.5, 240), (33.0, 200)] {
        let busy: String = (180..300).map(|minute| format!("{},18,{back},{flow}\n", minute * 60)).collect();
        let folder = Folder::with(&[
            ("site.yaml", LOOP),
            ("day.csv", &format!("{}{busy}", steady("out,back,flow", "18,20,240"))),
        ]);
        assert_eq!(
            distinct(&folder.run("assess site.yaml --json").json(0)["recommendations"], "kind"),
            ["supply_temp"]
        );
    }
}

/// Eight days of a plant whose supply was moved every six hours, and whose power changes by this share for each kelvin.
fn assess_moved_supply(per_kelvin: f64) -> serde_json::Value {
    let mut rng = fastrand::Rng::with_seed(3);
    let (mut rows, mut supply) = ("time,it,cooling,chiller,wet,supply\n".to_owned(), 18.0);
    for step in 0..8 * 96 {
        if step % 24 == 0 {
            supply = if step < 7 * 96 { f64::from(rng.u8(16..=24)) } else { 18.0 };
        }
        let (it, wet) =
            (800.0 + 60.0 * (f64::from(step) / 21.0).sin(), 22.0 + 3.0 * (f64::from(step) / 15.3).sin());
        let cooling =
            (0.2 * it + 2.0 * wet + 200.0 * per_kelvin * (supply - 18.0)) * (0.99 + 0.02 * rng.f64());
        rows += &format!("{},{it},{cooling},{},{wet},{supply}\n", 1_780_000_200 + step * 900, 0.6 * cooling);
    }
    let site = "name: plant
cooling_loops: [{ id: water, supply_temp: { min: 15 C, max: 25 C } }]
sources:
  - id: export
    kind: csv
    path: plant.csv
    time: { column: time, unit: s }
    points:
      site.it_power: { column: it, unit: kW }
      site.cooling_power: { column: cooling, unit: kW }
      site.wet_bulb: { column: wet, unit: C }
      water.chiller_power: { column: chiller, unit: kW }
      water.supply_temp: { column: supply, unit: C }";
    Folder::with(&[("site.yaml", site), ("plant.csv", &rows)]).run("assess site.yaml --json").json(0)
}

#[test]
fn what_the_meter_shows_takes_the_place_of_the_estimate() {
    let saves = assess_moved_supply(-0.02);
    let (advice, finding) = (&saves["recommendations"][0], &saves["findings"][0]);
    assert_eq!((&advice["to"], &finding["wasted_range"]["measured"]), (&25.0.into(), &true.into()));
    assert_within(&advice["gain_watts"], 7.0 * 4000.0, 0.3);

    let costs = assess_moved_supply(0.02);
    assert_eq!(costs["recommendations"], serde_json::json!([]));
    assert!(costs["recoverable"]["wasted"]["watts"].as_f64() < Some(500.0), "{}", costs["recoverable"]);
}
