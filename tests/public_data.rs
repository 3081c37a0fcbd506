//! `assess` on published measurements, which are not part of this project.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::{Folder, Outcome, ROOT, assert_within};

fn data() -> String {
    format!("{ROOT}/../shared/data")
}

fn assess(site: &str) -> Value {
    Folder::with(&[("site.yaml", &site.replace("DATA", &data()))]).run("assess site.yaml --json").json(0)
}

/// A folder with the draft that `init` makes of some files, in which each feed has `limit`.
fn drafted(files: &[&str], limit: &str) -> Folder {
    let folder = Folder::with(&[]);
    let draft =
        Outcome::of(folder.command("init").args(files.iter().map(|file| format!("{}/{file}", data()))));
    folder.write("site.yaml", &draft.stdout.replace("limit: FILL_IN", &format!("limit: {limit}")));
    folder
}

#[test]
#[ignore = "needs Google's PDU traces in ../shared/data"]
fn pds_is_found_on_googles_pdus_and_never_overstated() {
    for (pdu, mean, highest) in [(6, 0.71535, 0.771), (7, 0.70222, 0.757), (8, 0.70638, 0.749)] {
        let result = assess(&format!(
            "name: cell-a\nfeeds: [{{ id: pdu, limit: 1 MW }}]
sources:
  - {{ id: trace, kind: csv, path: 'DATA/google-pdu/cella_pdu{pdu}.csv', time: {{ column: time, unit: us }},
      points: {{ pdu.power: {{ column: measured_power_util, unit: MW }} }} }}"
        ));
        assert_eq!(
            (result["signals"]["pdu.power"]["samples"].as_u64(), result["findings"][0]["pattern"].as_str()),
            (Some(8928), Some("PDS"))
        );
        assert_within(&result["signals"]["pdu.power"]["mean"], mean * 1e6, 1e-4);
        // The limit, less the highest draw, less the default margin.
        assert_within(&result["findings"][0]["stranded_watts"], (1.0 - highest - 0.05) * 1e6, 1e-9);
    }
}

#[test]
#[ignore = "needs Frontier's day in ../shared/data"]
fn frontiers_loop_heat_and_pue_match_the_published_values() {
    let points = |id| {
        format!(
            "      {id}.supply_temp: {{ column: common_supply_C, unit: C }}
      {id}.return_temp: {{ column: {id}_return_C, unit: C }}
      {id}.flow: {{ column: {id}_flow_gpm, unit: gpm }}\n"
        )
    };
    let result = assess(&format!(
        "name: frontier
cooling_loops: [&loop {{ id: loop1, coolant: {{ density: 1060, specific_heat: 3500 }} }}, {{ <<: *loop, id: loop2 }}, {{ <<: *loop, id: loop3 }}]
sources:
  - id: day
    kind: csv
    path: 'DATA/frontier/frontier-jan08.csv'
    time: {{ column: timestamp }}
    points:
      site.power: {{ column: total_power_MW, unit: MW }}
      site.it_power: {{ column: compute_power_MW, unit: MW }}
{}",
        ["loop1", "loop2", "loop3"].map(points).concat()
    ));
    for (id, megawatts) in [("loop1", 2.153), ("loop2", 2.397), ("loop3", 8.619)] {
        assert_within(&result["signals"][format!("{id}.heat")]["mean"], megawatts * 1e6, 0.001);
    }
    assert_within(&result["pue"], 1.0413, 0.0001);
}

#[test]
#[ignore = "needs Frontier's CDUs in ../shared/data"]
fn the_load_on_frontiers_cdus_adds_up_to_the_published_total() {
    let folder = drafted(&["frontier-cdus/input_04-07-24.csv"], "1.6 MW, parent: all");
    let draft = std::fs::read_to_string(folder.path("site.yaml")).unwrap();
    folder.write(
        "site.yaml",
        &draft.replacen("  - { id", "  - { id: all, limit: 40 MW, other_load: 0 W }\n  - { id", 1),
    );
    let result = folder.run("assess site.yaml --json").json(0);
    let signals = &result["signals"];
    for (statistic, megawatts) in [("min", 5.204), ("mean", 16.125), ("max", 26.606)] {
        assert_within(&signals["all.failover_power"][statistic], megawatts * 1e6, 1e-4);
    }
    let peaks = (1..=25).map(|unit| signals[format!("feed-{unit}.power")]["max"].as_f64().unwrap());
    assert_within(&peaks.fold(0.0, f64::max).into(), 1.286e6, 5e-4);
    assert_within(&signals["site.wet_bulb"]["min"], 2.89, 2e-3);
    assert_within(&signals["site.wet_bulb"]["max"], 13.17, 5e-4);
    let stranded = result["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| finding["stranded_watts"].as_f64().unwrap());
    assert!((1e6..=40e6 - 26.606e6).contains(&stranded.sum()));
}

#[test]
#[ignore = "needs Emerald AI's grid event in ../shared/data"]
fn the_grid_event_shows_between_from_and_to() {
    let folder = drafted(&["power-curves/SRP_total_power.csv"], "120 kW");
    let power = |period: &str| {
        folder.run(&format!("assess site.yaml --json{period}")).json(0)["signals"]["srp-total-power.power"]
            .clone()
    };
    assert_eq!(power("")["samples"], 400);
    assert_within(&power("")["min"], 46_564.0, 2e-5);
    assert_within(&power(" --to 2025-05-04T16:00-07:00")["mean"], 93_343.0, 1e-5);
    assert_within(
        &power(" --from 2025-05-04T16:30-07:00 --to 2025-05-04T19:30-07:00")["mean"],
        63_880.0,
        1e-5,
    );
}

#[test]
#[ignore = "needs the A100's log in ../shared/data"]
fn an_a100s_log_gives_its_power_and_energy() {
    // Thirteen seconds are too few for any policy.
    let result = drafted(&["gpu-telemetry/nvidia-smi-a100.csv"], "").run("assess site.yaml --json").json(1);
    let power = &result["signals"]["nvidia-smi-a100/gpu0.power"];
    assert_eq!(
        (&power["samples"], &power["min"], &power["max"]),
        (&965.into(), &56.12.into(), &181.39.into())
    );
    assert_within(&power["mean"], 1308.8 / 12.678, 1e-3);
}

#[test]
#[ignore = "needs Alibaba's trace in ../shared/data"]
fn alibabas_pods_ask_for_the_published_gpus() {
    let folder =
        drafted(&["alibaba-gpu/openb_node_list_gpu_node.csv", "alibaba-gpu/openb_pod_list_default.csv"], "");
    assert!(folder.run("check site.yaml").stdout.contains("1213 nodes, 6212 GPUs"));
    let jobs = &folder.run("assess site.yaml --json").json(0)["jobs"];
    assert_eq!(jobs["count"], 8152);
    assert_within(&jobs["requested_gpus"], 6086.8, 1e-9);
}

#[test]
#[ignore = "needs the DSX row in ../shared/data"]
fn the_racks_of_the_dsx_row_add_up_to_its_busways() {
    let (mut long, mut points) = (String::from("seconds,topic,value\n"), BTreeSet::new());
    for line in std::fs::read_to_string(format!("{}/dsx/dsx_exemplar.csv", data())).unwrap().lines() {
        let [offset, topic, payload] = line.splitn(3, ',').collect::<Vec<_>>()[..] else { continue };
        let Some((_, value)) = payload.split_once("value\"\":") else { continue };
        let (minutes, rest) = offset.split_once('m').filter(|split| split.1 != "s").unwrap_or(("0", offset));
        let (count, unit) =
            rest.strip_suffix("ms").map_or((rest.trim_end_matches('s'), 1.0), |millis| (millis, 1e-3));
        let seconds = minutes.parse::<f64>().unwrap() * 60.0 + count.parse::<f64>().unwrap() * unit;
        long += format!("{seconds},{topic},{}\n", value.split(',').next().unwrap()).as_str();
        let is_power =
            topic.contains("/RackPower/") || (topic.contains("/ActivePower/") && topic.contains("BUS"));
        let id = topic.split('/').find(|part| part.starts_with("rack") || part.contains("BUS"));
        points.extend(id.filter(|_| is_power).map(|id| format!("{id}.power: {{ name: {topic}, unit: kW }}")));
    }
    let racks = (1..=6).map(|rack| format!("{{ id: rack0{rack}, feeds: [C-E-BUS-E1, C-E-BUS-E2] }}"));
    let site = format!(
        "name: row\nfeeds: [{{ id: C-E-BUS-E1, limit: 400 kW }}, {{ id: C-E-BUS-E2, limit: 400 kW }}]\nracks: [{}]
sources: [{{ id: bms, kind: csv, path: long.csv, time: {{ column: seconds, unit: s }}, long: {{ point: topic, value: value }},
  stale_after: 100s, points: {{ {} }} }}]",
        racks.collect::<Vec<_>>().join(", "),
        Vec::from_iter(points).join(", ")
    );
    // A hundred seconds are too few for any policy.
    let result =
        Folder::with(&[("site.yaml", &site), ("long.csv", &long)]).run("assess site.yaml --json").json(1);
    let published = [
        ("rack01", 0.096),
        ("rack02", 35.206),
        ("rack03", 46.907),
        ("rack04", 47.756),
        ("rack05", 47.831),
        ("rack06", 36.279),
    ];
    // The published means are averages over rows, while ours are weighted by time.
    for (id, kilowatts) in published.into_iter().chain([("C-E-BUS-E1", 103.009), ("C-E-BUS-E2", 111.061)]) {
        assert_within(&result["signals"][format!("{id}.power")]["mean"], kilowatts * 1e3, 0.005);
    }
    assert_eq!(result["mismatches"].as_array().unwrap().len(), 0);
}

#[test]
#[ignore = "needs Frontier's CDUs in ../shared/data"]
fn what_frontiers_cdus_strand_fits_under_its_contract() {
    let folder = drafted(&["frontier-cdus/input_04-07-24.csv"], "1.6 MW");
    folder.write("site.yaml", &format!("contracted_power: 28 MW\n{}", folder.read("site.yaml")));
    let result = folder.run("assess site.yaml --json").json(0);
    let findings = result["findings"].as_array().unwrap().iter();
    let of_findings = findings.filter_map(|finding| finding["stranded_watts"].as_f64()).sum();
    for watts in [of_findings, result["recoverable"]["stranded"]["watts"].as_f64().unwrap()] {
        assert!((0.0..=28e6 - 26.606e6).contains(&watts), "{watts}");
    }
    assert_within(&result["room"]["peak"]["watts_without_margin"], 28e6 - 26.606e6, 1e-3);
}
