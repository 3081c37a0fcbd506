//! How soon the console's views open on a simulated hall of 10,240 GPUs. It needs the browser that `.ci/run`
//! installs.

mod hall;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const GPUS: usize = 20 * hall::GPUS_IN_A_ROW;
const TIMEOUT: Duration = Duration::from_secs(600);

fn main() -> Result<()> {
    let (folder, scenario) = (tempfile::tempdir()?, hall::scenario(GPUS));
    let mut site = scenario["site"].clone();
    site["sources"] = json!([{ "id": "plant", "kind": "sim", "scenario": "scenario.yaml" }]);
    site["act"] = json!({ "power_cap": { "mode": "approve" } });
    // Short windows fill the pages with findings within minutes.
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
        ensure!(started.elapsed() < TIMEOUT, "no finding came");
        std::thread::sleep(Duration::from_secs(2));
    }
    let findings = list("findings")?;
    let id = findings.iter().find(|each| each["pattern"] == "PDS").and_then(|each| each["id"].as_str());
    println!("{} findings, {} recommendations\n", findings.len(), list("recommendations")?.len());
    println!("| view | in an open tab | in a new profile |\n|---|---|---|");
    let views = format!(
        "/ /power /cooling /floor /floor?rack=r002-1 /floor?node=n00001 /jobs /findings /finding?id={} /recommendations \
         /audit /policies /policy?name=pds&entity=pdu-002a /health /history?signal=pdu-002a.power",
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
