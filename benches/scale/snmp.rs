//! The daemon and `snmp_exporter`, one after the other, polling the same PDUs. net-snmp's agent plays the PDUs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use unstrand_model::time::Time;

use crate::process::{Daemon, Process, cores, free_port, locked, wait_for};
use crate::{figure, measured, spread};

const PDUS: usize = 2000;
const PDUS_PER_AGENT: usize = 100;
const EVERY: Duration = Duration::from_secs(5);
const WARM_UP: Duration = Duration::from_secs(20);
const MEASURED: Duration = Duration::from_secs(60);
const APC: &str = "1.3.6.1.4.1.318.1.1.26";
/// A three-phase APC PDU at 8.2 kW, and whether each variable is a reading or only names a row.
const VARIABLES: [(&str, u32, bool); 12] = [
    ("4.3.1.2.1", 1, false),
    ("4.3.1.5.1", 820, true),
    ("6.3.1.2.1", 1, false),
    ("6.3.1.2.2", 1, false),
    ("6.3.1.2.3", 1, false),
    ("6.3.1.3.1", 1, false),
    ("6.3.1.3.2", 2, false),
    ("6.3.1.3.3", 3, false),
    ("6.3.1.5.1", 121, true),
    ("6.3.1.5.2", 118, true),
    ("6.3.1.5.3", 123, true),
    ("6.3.1.6.1", 230, true),
];

fn address(pdu: usize) -> String {
    format!("127.77.{}.{}:16100", pdu / 250, pdu % 250 + 1)
}

pub fn measure() -> Result<()> {
    for (case, dead_one_in) in [("all answer", None), ("a tenth are dead", Some(10))] {
        let folder = tempfile::tempdir()?;
        let live = Vec::from_iter((0..PDUS).filter(|pdu| dead_one_in.is_none_or(|every| pdu % every != 0)));
        let agents = live.chunks(PDUS_PER_AGENT).map(|pdus| agent(folder.path(), pdus));
        let _agents = agents.collect::<Result<Vec<_>>>()?;
        let show = |what: &str, value| figure(0, &format!("{PDUS} SNMP PDUs, {case}: {what}"), value);

        let daemon = start(folder.path(), "5s")?;
        let ours = cores([&daemon.process], || {
            std::thread::sleep(measured(MEASURED));
            Ok(())
        })?[0];
        let good = daemon.metric(r#"unstrand_points{quality="good"}"#)?;
        ensure!(good == 5.0 * live.len() as f64, "only {good} points are good");
        show("unstrand", format!("{ours:.3} cores, {:.0} MB", daemon.process.peak_megabytes()?));
        drop(daemon);
        show("time between a PDU's readings", spread(gaps(&start(folder.path(), "1s")?)?));
        if dead_one_in.is_none() {
            let theirs = snmp_exporter(folder.path())?;
            show(
                "snmp_exporter alone",
                format!("{theirs:.3} cores, of which unstrand needs {:.2}", ours / theirs),
            );
        }
    }
    Ok(())
}

fn agent(folder: &Path, pdus: &[usize]) -> Result<Process> {
    let values = VARIABLES.map(|(oid, value, _)| format!("override {APC}.{oid} integer {value}\n"));
    let addresses = pdus.iter().map(|&pdu| format!("agentaddress udp:{}\n", address(pdu)));
    let settings = String::from_iter(values.into_iter().chain(addresses));
    let file = folder.join(format!("snmpd-{}.conf", pdus[0]));
    std::fs::write(&file, settings + "rocommunity hall 127.0.0.0/8\ndontLogTCPWrappersConnects yes\n")?;
    let mut command = Command::new("snmpd");
    command.args(["-f", "-Le", "-C", "-I", "override,vacm_conf", "-c"]).arg(file);
    let agent = Process::start(command.env("MIBS", "").env("SNMP_PERSISTENT_DIR", folder.join("agents")))?;
    wait_for("snmpd", || {
        locked(&agent.log).iter().any(|line| line.1.contains("NET-SNMP version")).then_some(())
    })?;
    Ok(agent)
}

/// Each PDU has its own source, as `discover` drafts it.
fn start(folder: &Path, tick: &str) -> Result<Daemon> {
    let feed = |pdu| json!({ "id": format!("pdu-{pdu}"), "limit": "17 kW" });
    let source = |pdu| {
        json!({ "id": format!("snmp-{pdu}"), "kind": "snmp", "address": address(pdu), "community": { "file": "community" },
            "profile": "apc-pdu", "entity": format!("pdu-{pdu}") })
    };
    let (feeds, sources) = (Vec::from_iter((0..PDUS).map(feed)), Vec::from_iter((0..PDUS).map(source)));
    let site = json!({ "name": "hall", "tick": tick, "feeds": feeds, "sources": sources });
    std::fs::write(folder.join("community"), "hall")?;
    std::fs::write(folder.join("site.yaml"), site.to_string())?;
    let daemon = Daemon::start(folder, &format!("site.yaml --data data-{tick}"))?;
    std::thread::sleep(WARM_UP);
    Ok(daemon)
}

/// The seconds between successive readings of each PDU's power.
fn gaps(daemon: &Daemon) -> Result<Vec<f64>> {
    let (mut times, started) = (BTreeMap::<String, BTreeSet<Time>>::new(), Instant::now());
    while started.elapsed() < measured(MEASURED) {
        let Value::Object(signals) = daemon.get("signals")?["signals"].take() else { continue };
        for (name, mut signal) in signals.into_iter().filter(|(name, _)| name.ends_with(".power")) {
            times
                .entry(name)
                .or_default()
                .extend(serde_json::from_value::<Option<Time>>(signal["time"].take())?);
        }
        std::thread::sleep(Duration::from_secs(2));
    }
    let of_pdu = |times: BTreeSet<Time>| {
        Vec::from_iter(
            times.iter().zip(times.iter().skip(1)).map(|(&first, &next)| (next - first).as_seconds()),
        )
    };
    Ok(times.into_values().flat_map(of_pdu).collect())
}

/// Returns its CPU cores. It is asked for only the five readings, and no Prometheus stores them.
fn snmp_exporter(folder: &Path) -> Result<f64> {
    let oids = Vec::from_iter(VARIABLES.iter().filter(|each| each.2).map(|each| format!("{APC}.{}", each.0)));
    let metric = |(index, oid): (usize, &String)| json!({ "name": format!("reading_{index}"), "oid": oid, "type": "gauge" });
    let metrics = Vec::from_iter(oids.iter().enumerate().map(metric));
    let module = json!({ "get": oids, "metrics": metrics, "version": 2, "auth": { "community": "hall" } });
    std::fs::write(folder.join("snmp.yml"), json!({ "pdu": module }).to_string())?;
    let port = free_port()?;
    let flags = ["--config.file=snmp.yml", &format!("--web.listen-address=127.0.0.1:{port}")];
    let exporter =
        Process::listening(Command::new("prometheus-snmp-exporter").args(flags).current_dir(folder), port)?;
    let client = reqwest::blocking::Client::builder().no_proxy().build()?;
    let scrape_all = || {
        let (started, spacing) = (Instant::now(), EVERY / PDUS as u32);
        for scrape in 0..measured(MEASURED).div_duration_f64(spacing) as usize {
            std::thread::sleep((spacing * scrape as u32).saturating_sub(started.elapsed()));
            let url = format!("http://127.0.0.1:{port}/snmp?module=pdu&target={}", address(scrape % PDUS));
            let page = client.get(url).send()?.text()?;
            ensure!(page.contains("reading_0 820"), "snmp_exporter answered {page}");
        }
        ensure!(started.elapsed() < measured(MEASURED) + EVERY, "snmp_exporter fell behind");
        Ok(())
    };
    Ok(cores([&exporter], scrape_all)?[0])
}
