//! How soon the console's views open on a simulated hall of 10,240 GPUs. It needs the browser that `.ci/run` installs.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const ROWS: usize = 20;
const RACKS_IN_A_ROW: usize = 8;
const NODES_IN_A_RACK: usize = 8;
const PATIENCE: Duration = Duration::from_secs(600);

fn main() -> Result<()> {
    let (folder, scenario) = (tempfile::tempdir()?, scenario());
    let mut site = scenario["site"].clone();
    site["sources"] = json!([{ "id": "plant", "kind": "sim", "scenario": "scenario.yaml" }]);
    site["act"] = json!({ "power_cap": { "mode": "approve" } });
    // So that the pages are full of findings within minutes.
    for policy in unstrand::policies::BUILT_IN {
        site["params"][policy.name] = json!({ "window": "1m" });
    }
    std::fs::write(folder.path().join("scenario.yaml"), scenario.to_string())?;
    std::fs::write(folder.path().join("site.yaml"), site.to_string())?;

    let mut daemon = Command::new(env!("CARGO_BIN_EXE_unstrand"))
        .args(["run", "site.yaml", "--listen", "127.0.0.1:0"])
        .current_dir(folder.path())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut log = BufReader::new(daemon.stderr.take().context("no log")?).lines().map_while(Result::ok);
    let origin = log.find_map(|line| Some(line.split_once("listening on ")?.1.split(' ').next()?.to_owned()));
    std::thread::spawn(move || log.count());
    let measured = origin.context("the daemon did not start").and_then(|origin| measure(&origin));
    daemon.kill()?;
    daemon.wait()?;
    measured
}

fn measure(origin: &str) -> Result<()> {
    let (client, started) = (reqwest::blocking::Client::builder().no_proxy().build()?, Instant::now());
    let get = |route: &str| client.get(format!("{origin}{route}")).send()?.text();
    let list = |name: &str| -> Result<Vec<Value>> {
        Ok(serde_json::from_value(
            serde_json::from_str::<Value>(&get(&format!("/api/v1/{name}"))?)?[name].take(),
        )?)
    };
    while !["pattern=PDS", "Indices cover"]
        .iter()
        .all(|words| get("/").is_ok_and(|page| page.contains(words)))
    {
        ensure!(started.elapsed() < PATIENCE, "no finding came");
        std::thread::sleep(Duration::from_secs(2));
    }
    let findings = list("findings")?;
    let id = findings.iter().find(|each| each["pattern"] == "PDS").and_then(|each| each["id"].as_str());
    println!("{} findings, {} recommendations\n", findings.len(), list("recommendations")?.len());
    println!("| view | in an open tab | in a new profile |\n|---|---|---|");
    let views = format!(
        "/ /power /cooling /floor /floor?rack=r02-1 /floor?node=n0001 /jobs /findings /finding?id={} /recommendations \
         /audit /policies /policy?name=pds&entity=pdu-02a /health /history?signal=pdu-02a.power",
        id.context("no PDS finding")?
    );
    let status = Command::new("node")
        .arg(Path::new(ROOT).join("tests/peers/console.js"))
        .args(["time", origin].into_iter().chain(views.split(' ')))
        .env("NODE_PATH", Path::new(ROOT).join("target/npm/node_modules"))
        .status()?;
    ensure!(status.success(), "the browser failed");
    Ok(())
}

/// Each row has a pair of feeds and a cooling loop, and is capped low.
fn scenario() -> Value {
    let range = |min, max, safe| json!({ "min": min, "max": max, "safe": safe });
    let (mut feeds, mut racks, mut nodes, mut workloads) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let mut loops = vec![
        json!({ "id": "facility", "supply_temp": range("7 C", "24 C", "12 C"), "flow": { "max": "12000 L/min" } }),
    ];
    let node_ids = |first: usize, count: usize| format!("n[{:04}-{:04}]", first + 1, first + count);
    for row in 0..ROWS {
        let (name, first) = (format!("{:02}", row + 1), row * RACKS_IN_A_ROW * NODES_IN_A_RACK);
        let (pair, cdu) = (["a", "b"].map(|side| format!("pdu-{name}{side}")), format!("cdu-{name}"));
        feeds.extend(pair.iter().map(|id| json!({ "id": id, "limit": "432 kW", "static_cap": "290 kW" })));
        loops.push(json!({
            "id": cdu, "parent": "facility", "supply_temp": range("17 C", "32 C", "20 C"),
            "flow": range("240 L/min", "600 L/min", "600 L/min"),
        }));
        for place in 0..RACKS_IN_A_ROW {
            let rack = format!("r{name}-{}", place + 1);
            racks.push(
                json!({ "id": rack, "feeds": pair, "cooling_loop": cdu, "zone": format!("row {name}") }),
            );
            nodes.push(json!({
                "id": node_ids(first + place * NODES_IN_A_RACK, NODES_IN_A_RACK), "rack": rack, "gpus": 8, "overhead": "1.5 kW",
                "gpu_clock": "1980 MHz", "gpu_cap": range("200 W", "700 W", "420 W"), "gpu_temp": { "max": "85 C" },
            }));
        }
        let ids = node_ids(first, RACKS_IN_A_ROW * NODES_IN_A_RACK);
        workloads.push(json!({ "nodes": ids, "load": 1.3, "largest_job": 4, "over_asking": 0.1 }));
    }
    json!({
        "description": "A large hall.", "duration": "4h", "workloads": workloads,
        "nodes": { node_ids(0, ROWS * RACKS_IN_A_ROW * NODES_IN_A_RACK): { "gpu_cap": "420 W" } },
        "site": {
            "name": "hall", "contracted_power": "8640 kW", "feeds": feeds, "cooling_loops": loops, "racks": racks, "nodes": nodes,
        },
    })
}
