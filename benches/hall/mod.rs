//! A simulated hall with any number of rows. Every pair of rows contains all nine patterns.

use serde_json::{Value, json};

const RACKS_IN_A_ROW: usize = 8;
const NODES_IN_A_RACK: usize = 8;
const NODES_IN_A_ROW: usize = RACKS_IN_A_ROW * NODES_IN_A_RACK;
pub const GPUS_IN_A_ROW: usize = 8 * NODES_IN_A_ROW;
const ROWS_ON_A_UPS: usize = 10;

/// Each row has a pair of feeds and a cooling loop, and is capped low. Odd rows are busy, and have slow
/// uplinks and a faulty node. Even ones are half empty, and have a rack that lacks coolant.
pub fn scenario(gpus: usize) -> Value {
    let rows = gpus / GPUS_IN_A_ROW;
    let range = |min, max, safe| json!({ "min": min, "max": max, "safe": safe });
    let node_ids = |first: usize, count: usize| format!("n[{:05}-{:05}]", first + 1, first + count);
    let (mut feeds, mut racks, mut nodes, mut workloads) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let (mut rack_faults, mut node_settings) = (json!({}), json!({}));
    let mut loops = vec![json!({
        "id": "facility", "supply_temp": range("7 C", "24 C", "12 C"), "flow": { "max": format!("{} L/min", 600 * rows) },
    })];
    for row in 0..rows {
        let (name, first, is_busy) = (format!("{:03}", row + 1), row * NODES_IN_A_ROW, row % 2 == 0);
        let (pair, cdu) = (["a", "b"].map(|side| format!("pdu-{name}{side}")), format!("cdu-{name}"));
        for (id, side) in pair.iter().zip(["a", "b"]) {
            let ups = format!("ups-{:02}{side}", row / ROWS_ON_A_UPS + 1);
            if row % ROWS_ON_A_UPS == 0 {
                feeds.push(
                    json!({ "id": ups, "limit": format!("{} kW", 432 * ROWS_ON_A_UPS.min(rows - row)) }),
                );
            }
            feeds.push(json!({ "id": id, "parent": ups, "limit": "432 kW", "static_cap": "290 kW" }));
        }
        loops.push(json!({
            "id": cdu, "parent": "facility", "supply_temp": range("17 C", "32 C", "20 C"),
            "flow": range("240 L/min", "600 L/min", "600 L/min"),
        }));
        for place in 0..RACKS_IN_A_ROW {
            let rack = format!("r{name}-{}", place + 1);
            racks.push(json!({
                "id": rack, "feeds": pair, "cooling_loop": cdu, "zone": format!("row {name}"),
                "partition": if is_busy { "busy" } else { "quiet" },
            }));
            nodes.push(json!({
                "id": node_ids(first + place * NODES_IN_A_RACK, NODES_IN_A_RACK), "rack": rack, "gpus": 8, "overhead": "1.5 kW",
                "gpu_clock": "1980 MHz", "gpu_cap": range("200 W", "700 W", "420 W"), "gpu_temp": { "max": "85 C" },
                "gpu_memory_temp": { "max": "95 C" },
            }));
        }
        let speed = if is_busy { 0.75 } else { 1.0 };
        node_settings[node_ids(first, 1)] = json!({ "gpu_cap": "420 W", "speed": speed });
        node_settings[node_ids(first + 1, NODES_IN_A_ROW - 1)] = json!({ "gpu_cap": "420 W" });
        rack_faults[format!("r{name}-1")] =
            if is_busy { json!({ "uplink_share": 0.35 }) } else { json!({ "flow_share": 0.06 }) };
        workloads.push(json!({
            "nodes": node_ids(first, NODES_IN_A_ROW), "load": if is_busy { 1.1 } else { 0.5 }, "largest_job": 4, "over_asking": 0.1,
        }));
    }
    json!({
        "description": "A large hall.", "duration": "24h", "workloads": workloads, "racks": rack_faults, "nodes": node_settings,
        "site": {
            "name": "hall", "contracted_power": format!("{} kW", 432 * rows), "feeds": feeds, "cooling_loops": loops,
            "racks": racks, "nodes": nodes,
        },
    })
}
