//! `assess` on published measurements, which are not part of this project.

use serde_json::Value;

use crate::support::{Folder, ROOT, assert_within};

fn assess(site: &str) -> Value {
    Folder::with(&[("site.yaml", &site.replace("DATA", &format!("{ROOT}/../shared/data")))])
        .run("assess site.yaml --json")
        .json(0)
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
