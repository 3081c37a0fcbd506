//! Sends `kill -9` at random moments, including during start-up, to a daemon that is writing setpoints and
//! taking orders.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::process::{Daemon, Process};
use crate::{MIN_GPUS, figure, hall, site};

const ROUNDS: usize = 200;
const MAX_LIFETIME: Duration = Duration::from_secs(6);
const ARGUMENTS: &str = "site.yaml --data data --policies rules";
const CAP_CHURN_POLICY: &str = "fn on_node(node) { propose_power_cap(node, 430 + node.gpu_power.now % 70); }";

pub fn measure() -> Result<()> {
    let (folder, mut rng) = (tempfile::tempdir()?, fastrand::Rng::with_seed(3));
    let (auto, flow) = (json!({ "mode": "auto" }), json!({ "mode": "auto", "only": ["cdu-[001-002]"] }));
    let keys = json!({ "tick": "1s", "act": { "power_cap": auto, "supply_temp": auto, "flow": flow } });
    site::write_simulated(MIN_GPUS, folder.path(), keys)?;
    // The simulated sensors report once per tick, and the daemon writes nothing until they have reported.
    let mut scenario = hall::scenario(MIN_GPUS);
    scenario["site"]["tick"] = "1s".into();
    std::fs::write(folder.path().join("scenario.yaml"), scenario.to_string())?;
    std::fs::create_dir(folder.path().join("rules"))?;
    std::fs::write(folder.path().join("rules/restless.rhai"), CAP_CHURN_POLICY)?;
    // The audit entries that the daemon has served, by number, and the orders that it has confirmed.
    let (mut shown, mut confirmed) = (BTreeMap::new(), Vec::new());
    for round in 0..ROUNDS {
        let (mut daemon, life) = (Daemon::spawn(folder.path(), ARGUMENTS)?, MAX_LIFETIME.mul_f64(rng.f64()));
        let process = daemon.process.id();
        std::thread::scope(|scope| {
            let killer = scope.spawn(|| Process::kill_after(process, life));
            for count in (0..).take_while(|_| !killer.is_finished()) {
                let why = format!("order {count} of round {round}");
                let order = json!({ "entity": "r001-1", "for": "1s", "why": why });
                confirmed.extend(daemon.post("hold", &order).ok().map(|_| why));
                shown.extend(entries(&daemon, u64::MAX, 200).unwrap_or_default());
                std::thread::sleep(Duration::from_millis(rng.u64(..100)));
            }
        });
        if let Some(ending) = daemon.process.has_ended()?.filter(|ending| !ending.starts_with("signal: 9")) {
            bail!("in round {round} the daemon ended by itself: {ending}");
        }
    }

    let (daemon, mut stored) = (Daemon::start(folder.path(), ARGUMENTS)?, BTreeMap::new());
    while let page @ [_, ..] =
        &entries(&daemon, stored.keys().next().copied().unwrap_or(u64::MAX), 10_000)?[..]
    {
        stored.extend(page.iter().cloned());
    }
    let reasons: std::collections::HashSet<_> =
        stored.values().filter_map(|entry| entry["why"].as_str()?.strip_prefix("for 1s: ")).collect();
    let lost = shown.iter().filter(|&(number, entry)| stored.get(number) != Some(entry)).count()
        + confirmed.iter().filter(|why| !reasons.contains(why.as_str())).count();
    let writes = shown
        .values()
        .filter(|entry| entry["event"] == "write" || entry["event"] == "protective_write")
        .count();
    let outcome = format!(
        "{lost} lost of {} confirmed orders and {} entries shown, {writes} of them writes",
        confirmed.len(),
        shown.len()
    );
    figure(MIN_GPUS, &format!("{ROUNDS} times `kill -9`"), outcome);
    ensure!(lost == 0 && writes > 0, "the journal has lost something, or was not tried");
    Ok(())
}

fn entries(daemon: &Daemon, before: u64, last: usize) -> Result<Vec<(u64, Value)>> {
    let log = daemon.get(&format!("audit?before={before}&last={last}"))?;
    log["entries"]
        .as_array()
        .context("no entries")?
        .iter()
        .map(|entry| Ok((entry["number"].as_u64().context("no number")?, entry.clone())))
        .collect()
}
