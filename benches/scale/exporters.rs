//! The daemon and Prometheus, one after the other, on the same pages of `dcgm-exporter`.

use std::fmt::Write;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::extract::Path;
use serde_json::{Value, json};
use unstrand_model::message::Sample;
use unstrand_model::signal::Signal;

use crate::live::LiveHall;
use crate::process::{Daemon, Process, cores, locked, wait_for};
use crate::readings::EVERY;
use crate::{figure, measured, site};

const WARM_UP: Duration = Duration::from_secs(20);
const MEASURED: Duration = Duration::from_secs(120);
const RULES: &str = include_str!("rules.yml");

/// The two throttle flags are bits of one DCGM field, so these eight fields give nine signals.
const FIELDS: [(&str, Signal, f64); 8] = [
    ("DEV_POWER_USAGE", Signal::Power, 1.0),
    ("DEV_ENFORCED_POWER_LIMIT", Signal::PowerCap, 1.0),
    ("DEV_GPU_TEMP", Signal::Temp, 1.0),
    ("DEV_GPU_UTIL", Signal::Util, 100.0),
    ("DEV_SM_CLOCK", Signal::Clock, 1.0),
    ("PROF_SM_ACTIVE", Signal::SmActive, 1.0),
    ("DEV_CLOCKS_EVENT_REASONS", Signal::PowerThrottle, 4.0),
    ("DEV_MEMORY_TEMP", Signal::MemoryTemp, 1.0),
];
const THERMAL_REASON: f64 = 32.0;

/// Renders a node's `dcgm-exporter` page from the samples of its GPUs.
pub fn page(node: &str, samples: &[Sample]) -> Result<String> {
    let mut page = String::with_capacity(20_000);
    for (field, signal, factor) in FIELDS {
        writeln!(page, "# HELP DCGM_FI_{field} As DCGM reads it.\n# TYPE DCGM_FI_{field} gauge")?;
        for (gpu, own) in samples.chunk_by(|a, b| a.signal.entity == b.signal.entity).enumerate() {
            let read = |signal| {
                own.iter().find(|each| each.signal.signal == signal).and_then(|each| each.value.ok())
            };
            let thermal =
                read(Signal::ThermalThrottle).filter(|_| signal == Signal::PowerThrottle).unwrap_or(0.0)
                    * THERMAL_REASON;
            let value =
                ((read(signal).context("a GPU lacks a reading")? * factor + thermal) * 1e6).round() / 1e6;
            writeln!(
                page,
                r#"DCGM_FI_{field}{{gpu="{gpu}",UUID="GPU-5e1d03a7-91c2-4b68-a0f3-{node}00000{gpu}",pci_bus_id="00000000:{gpu}B:00.0",device="nvidia{gpu}",modelName="NVIDIA H100 80GB HBM3",Hostname="{node}",DCGM_FI_DRIVER_VERSION="570.86.15"}} {value}"#
            )?;
        }
    }
    Ok(page)
}

pub fn measure(hall: &LiveHall) -> Result<()> {
    let (runtime, shared) = (
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?,
        hall.shared.clone(),
    );
    let listener = runtime.block_on(async {
        let socket = tokio::net::TcpSocket::new_v4()?;
        socket.bind(([127, 0, 0, 1], 0).into()).and_then(|()| socket.listen(u16::MAX.into()))
    })?;
    let address = listener.local_addr()?.to_string();
    let serve = async move |Path(number): Path<usize>| locked(&shared.nodes[number - 1]).page.clone();
    runtime.spawn(
        axum::serve(listener, axum::Router::new().route("/{number}", axum::routing::get(serve)))
            .into_future(),
    );
    hall.shared.is_scraped.store(true, Ordering::Relaxed);
    wait_for("the pages", || {
        hall.shared.nodes.iter().all(|node| !locked(node).page.is_empty()).then_some(())
    })?;

    let ((ours, our_memory), (theirs, their_memory, their_share)) =
        (unstrand(hall, &address)?, prometheus(hall, &address)?);
    hall.shared.is_scraped.store(false, Ordering::Relaxed);
    let gpus = hall.site.gpus.len();
    figure(gpus, "scraping: unstrand", format!("{ours:.4} cores, {our_memory:.0} MB"));
    figure(
        gpus,
        "scraping: Prometheus",
        format!("{theirs:.4} cores, {their_memory:.0} MB, for {:.1}% of the scrapes", their_share * 100.0),
    );
    figure(
        gpus,
        "scraping: ratios",
        format!("{:.2} of its CPU, {:.2} of its memory", ours / theirs, our_memory / their_memory),
    );
    Ok(())
}

fn cost(process: &Process) -> Result<(f64, f64)> {
    std::thread::sleep(WARM_UP);
    let cores = cores([process], || {
        std::thread::sleep(measured(MEASURED));
        Ok(())
    })?;
    Ok((cores[0], process.peak_megabytes()?))
}

/// Returns the daemon's CPU cores and peak megabytes. It reuses the previous run's store, so its windows are
/// full.
fn unstrand(hall: &LiveHall, address: &str) -> Result<(f64, f64)> {
    let url = format!("http://{address}/{{number}}");
    let source = json!({ "id": "gpus", "kind": "dcgm", "node": site::all_nodes(&hall.site), "url": url, "every": EVERY });
    hall.write_site("scraping", &json!({ "sources": [source] }))?;
    let daemon = Daemon::start(hall.folder.path(), "scraping.yaml --data data")?;
    let cost = cost(&daemon.process)?;
    ensure!(
        daemon.metric(r#"unstrand_points{quality="good"}"#)? == 9.0 * hall.site.gpus.len() as f64,
        "not every point is read"
    );
    daemon.check_kept_up().map(|()| cost)
}

/// Returns Prometheus's CPU cores and peak megabytes, and the fraction of the scheduled scrapes that it
/// completed.
fn prometheus(hall: &LiveHall, address: &str) -> Result<(f64, f64, f64)> {
    let (site, folder) = (&hall.site, hall.folder.path());
    let target = |id: unstrand_model::entity::NodeId| {
        let rack = &site[site[id].rack];
        let path = format!("/{}", id.index() + 1);
        json!({ "targets": [address], "labels": { "__metrics_path__": path, "instance": site[id].id, "rack": rack.id, "row": rack.zone } })
    };
    let job =
        json!({ "job_name": "dcgm", "static_configs": site.node_ids().map(target).collect::<Vec<_>>() });
    let settings = json!({ "global": { "scrape_interval": EVERY }, "rule_files": ["rules.yml"], "scrape_configs": [job] });
    std::fs::write(folder.join("rules.yml"), RULES)?;
    let (process, api) = crate::prometheus::start(folder, &settings)?;
    let client = reqwest::blocking::Client::builder().no_proxy().build()?;
    let ask = |query: &str| -> Option<f64> {
        let answer = client.get(format!("{api}/query")).query(&[("query", query)]).send().ok()?;
        serde_json::from_slice::<Value>(&answer.bytes().ok()?).ok()?["data"]["result"][0]["value"][1]
            .as_str()?
            .parse()
            .ok()
    };
    wait_for("Prometheus's rules", || ask("count(rack:gpu_temp)"))?;
    let (cores, megabytes) = cost(&process)?;
    let seconds = measured(MEASURED).as_secs_f64();
    let scrapes = wait_for("Prometheus's count", || ask(&format!("sum(sum_over_time(up[{seconds}s]))")))?;
    Ok((cores, megabytes, scrapes * EVERY.as_seconds() / seconds / site.nodes.len() as f64))
}
