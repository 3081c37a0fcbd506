//! Whatever a peer sends, the daemon keeps running and then reads a valid message correctly.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::response::Response;
use serde_json::{Value, json};

use super::mutants::{mutant, pick, rounds, seeds};
use super::{MAX_MEMORY_KIB, MAX_SECONDS, capped, capped_at};
use crate::mock::Mock;
use crate::support::{
    Daemon, Folder, Outcome, RUN, answer, broker, client, distinct, eventually, project_file, value,
};

const HALL: &str = "name: hall\ntick: 100ms\nfeeds: [{ id: pdu, limit: 40 kW }, { id: bus, limit: 40 kW }]
cooling_loops: [{ id: cdu }]\nracks: [{ id: r, feeds: [pdu], cooling_loop: cdu }]
nodes: [{ id: 'n[1-2]', rack: r, gpus: 2, overhead: 1 kW, gpu_cap: { min: 200 W, max: 700 W, safe: 450 W } }]";
const JOBS: &str = r#"{ "complete": true, "jobs": [
{ "id": 7, "state": "running", "gpus": 2, "nodes": "n[1-2]/gpu0", "priority": 1, "started": "2026-03-01T12:00:00Z", "step": 40,
  "phases": { "compute": 50, "sync": 9.5 }, "checkpoints": 1, "restarts": 0 },
{ "id": "b", "state": "waiting", "gpus": 3, "gpu_share": 0.5, "node_count": 2, "submitted": "2026-03-01T12:00:00Z" } ] }"#;
const POD: &str = r#"{ "metadata": { "name": "a", "namespace": "b", "creationTimestamp": "2026-03-01T12:00:00Z" },
"spec": { "nodeName": "n1", "priority": 5, "containers": [{ "resources": { "limits": { "nvidia.com/gpu": "2" } } }] },
"status": { "startTime": "2026-03-01T12:00:05Z" } }"#;

fn start(folder: &Folder, sources: &str) -> Daemon {
    folder.write("site.yaml", &format!("{HALL}\nsources: [{sources}]"));
    Daemon::start(&mut capped_at(MAX_MEMORY_KIB, MAX_SECONDS + rounds(), folder, RUN))
}

/// The data that the daemon has ingested must also survive being stored, replayed and shown.
#[track_caller]
fn assert_sound(mut daemon: Daemon) {
    daemon.wait_for_ticks(2);
    for route in ["healthz", "api/v1/assessment", "report", "metrics", "", "jobs", "floor", "health"] {
        let status =
            client().get(format!("http://{}/{route}", daemon.address)).send().map(|reply| reply.status());
        assert!(status.is_ok_and(|status| status.is_success()), "/{route}: {}", daemon.process.output());
    }
    let (status, log) = (daemon.process.terminate(), daemon.process.output());
    assert!(status == Some(0) && !log.contains("panicked"), "{log}");
}

/// Mutates every second response until the rounds are over, so that a poll of several pages reaches each
/// page.
fn serve(pages: Value) -> (Mock, Arc<AtomicU64>) {
    let count = Arc::new(AtomicU64::new(0));
    let counter = count.clone();
    let mock = Mock::start(None, move |request, _| {
        let page = &pages[request.uri.path().trim_end_matches('/')];
        let (page, seed) = (
            page.as_str().map_or(page.to_string(), Into::into),
            seeds().start + counter.fetch_add(1, Ordering::Relaxed) / 2,
        );
        let is_varied = seeds().contains(&seed) && counter.load(Ordering::Relaxed) % 2 == 1;
        Response::new(if is_varied { mutant(&page, seed) } else { page.into() }.into())
    });
    (mock, count)
}

/// Waits for `count` to reach `last`. The timeout restarts at each increase, so a long run does not time out.
#[track_caller]
fn wait_for_count(daemon: &Daemon, count: impl Fn() -> u64, last: u64) {
    let mut seen = 0;
    while seen < last {
        seen = eventually(|| (count(), daemon.process.output()), |now| now.0 > seen).0;
    }
}

#[test]
fn polled_pages() {
    let dcgm = r#"# HELP DCGM_FI_DEV_POWER_USAGE Watts.
DCGM_FI_DEV_POWER_USAGE{gpu="0",Hostname="n1",hpc_job="77"} 440.5
DCGM_FI_DEV_CLOCKS_EVENT_REASONS{gpu="0",GPU_I_ID="1"} 5
DCGM_FI_DEV_FB_USED{gpu="1",namespace="a\"b",pod="c"} 1024 1772366400000
"#;
    let nodes = json!({ "metadata": { "continue": "" }, "items": [{ "metadata": { "name": "n1" }, "spec": { "unschedulable": true } }] });
    let pods = format!(r#"{{ "metadata": {{}}, "items": [{POD}, {POD}] }}"#);
    let redfish = |name| serde_json::from_str(&project_file(&format!("tests/redfish/{name}.json"))).unwrap();
    let exporter = "kind: prometheus, points: { pdu.power: { metric: 'watts{inlet=\"1\"}', unit: W } }";
    for (keys, pages, point) in [
        ("kind: dcgm, node: n1", json!({ "": dcgm }), "n1/gpu0.power"),
        (
            exporter,
            json!({ "": "watts{inlet=\"1\"} 4100\nwatts{inlet=\"2\"} 7 1772366400000\n" }),
            "pdu.power",
        ),
        ("kind: kubernetes", json!({ "/api/v1/nodes": nodes, "/api/v1/pods": pods }), "n1.drained"),
        ("kind: redfish, entity: n1", redfish("server"), "n1.power"),
        ("kind: redfish, entity: pdu", redfish("pdu"), "pdu.power"),
        ("kind: redfish, entity: cdu", redfish("cdu"), "cdu.flow"),
    ] {
        let ((mock, count), folder) = (serve(pages), Folder::with(&[]));
        let daemon = start(&folder, &format!("{{ id: s, url: '{}', every: 10ms, {keys} }}", mock.url));
        wait_for_count(&daemon, || count.load(Ordering::Relaxed), 2 * rounds());
        daemon.wait_for("signals", |signals| {
            signals["sources"][0]["up"] == true && value(signals, point).is_some()
        });
        assert_sound(daemon);
    }
}

#[test]
fn answers_of_a_prometheus_server() {
    let values = r#"[[1772366400, "4100"], [1772366460, "4200.5"], [1772366520.000, "4300"]]"#;
    let page = format!(
        r#"{{ "data": {{ "result": [{{ "metric": {{ "Hostname": "n1", "gpu": "0" }}, "values": {values} }}] }} }}"#
    );
    for seed in seeds() {
        let page = mutant(&page, seed);
        let server = Mock::start(None, move |_, _| Response::new(page.clone().into()));
        let source = format!(
            "kind: prometheus-history, url: '{}', dcgm: true, points: {{ pdu.power: {{ query: w, unit: W }} }}",
            server.url
        );
        let folder = Folder::with(&[("site.yaml", &format!("{HALL}\nsources: [{{ id: s, {source} }}]"))]);
        let outcome = Outcome::of(&mut capped(&folder, "assess site.yaml --from 2026-03-01 --to 2026-03-02"));
        assert!(outcome.status <= 2, "seed {seed}: {}", outcome.stderr);
    }
}

#[test]
fn what_slurm_prints() {
    let sinfo = "n1|1|allocated|\nn2|20|drained*|\n";
    let squeue =
        "1|1|RUNNING|lab|ada|gpu|high|2|2|cpu=2,node=2|gres:gpu:2|N/A|N/A|1772366400|1772366460|n[1-2]|None|
3_1|3|PENDING|lab|ada|gpu|(null)|2-4|3|cpu=2|N/A|N/A|gres/gpu=1|1772366400|N/A||Resources|\n";
    let folder = Folder::with(&[("polls", "")]);
    for (program, sample, count) in [("sinfo", sinfo, "echo >> polls"), ("squeue", squeue, "")] {
        folder.write(&format!("{program}.d/good"), sample);
        for (poll, seed) in (1..).zip(seeds()).filter(|(poll, _)| (poll % 4 == 0) == (program == "sinfo")) {
            folder.write(&format!("{program}.d/{poll}"), &mutant(sample, seed));
        }
        folder.write(
            program,
            &format!("#!/bin/sh\n{count}\ncat {program}.d/$(wc -l < polls) || cat {program}.d/good\n"),
        );
        std::fs::set_permissions(folder.path(program), PermissionsExt::from_mode(0o755)).unwrap();
    }
    let daemon = start(
        &folder,
        &format!("{{ id: s, kind: slurm, programs: '{}', every: 10ms }}", folder.path("").display()),
    );
    wait_for_count(&daemon, || folder.read("polls").len() as u64, rounds() + 2);
    daemon.wait_for("jobs", |jobs| distinct(&jobs["jobs"], "id") == ["1", "3_1"]);
    assert_sound(daemon);
}

#[test]
fn mqtt_messages() {
    let (broker, folder) = (broker(), Folder::with(&[]));
    let points = "pdu.power: { topic: pdu, json: /kw, time: /at, unit: kW }, r.inlet_temp: { topic: inlet, unit: C }, \
                  site.wet_bulb: { topic: mark, unit: C, scale: 1e-6 }";
    let sources = [
        format!("id: m, kind: mqtt, jobs_topic: jobs, points: {{ {points} }}"),
        "id: a, kind: agents".into(),
        "id: d, kind: dsx".into(),
    ];
    let daemon = start(
        &folder,
        &sources.map(|keys| format!("{{ {keys}, address: '{}' }}", broker.address)).join(", "),
    );
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis();
    let status = |uptime| {
        let gpu = json!({ "readings": { "power": 440.5, "power_cap": 450, "temp": 61, "util": "lost" } });
        json!({ "boot": 1, "uptime_ms": uptime, "epoch": 2, "sequence": 3, "safe_cap": 450, "gpus": [gpu, gpu] }).to_string()
    };
    let meter = json!({ "objectType": "PowerMeter", "pointType": "ActivePower", "objectId": "bus", "engUnit": "kW", "servesId": [1] });
    // DSX is up only once a point is described.
    let describe = || {
        broker.publish("BMS/v1/PUB/Metadata/x/bus", meter.to_string());
        daemon.api("signals")["sources"].take()
    };
    eventually(describe, |sources| (0..3).all(|source| sources[source]["up"] == true));
    let reading = json!({ "value": 12.5, "timestamp": now, "quality": 1 }).to_string();
    let samples = [
        ("pdu", json!({ "kw": "4.5", "at": now }).to_string()),
        ("inlet", "21.5".into()),
        ("jobs", JOBS.into()),
        ("unstrand/n1/status", status(0)),
        ("BMS/v1/PUB/Metadata/x/bus", meter.to_string()),
        ("BMS/v1/PUB/Value/x/bus", reading),
    ];
    for seed in seeds() {
        for (topic, sample) in &samples {
            broker.publish(topic, String::from_utf8_lossy(&mutant(sample, seed)).into());
        }
        // Wait for the daemon to catch up, so that the broker drops no messages and ticks see some.
        if seed % 20 == 19 {
            broker.publish("mark", seed.to_string());
            daemon.wait_for("signals", |signals| {
                value(signals, "site.wet_bulb").is_some_and(|mark| (mark * 1e6).round() == seed as f64)
            });
        }
    }
    // Use another agent, since a forged `boot` or `uptime_ms` may block real reports for a time.
    for (topic, sample) in samples.into_iter().chain([("unstrand/n2/status", status(5))]) {
        broker.publish(topic, sample);
    }
    daemon.wait_for("signals", |signals| {
        ["r.inlet_temp", "bus.power", "n2/gpu0.power"].map(|point| value(signals, point))
            == [21.5, 12_500.0, 440.5].map(Some)
    });
    assert_sound(daemon);
}

#[test]
fn http_requests() {
    let folder = Folder::with(&[]);
    let daemon = start(&folder, "");
    let extender = format!(r#"{{ "Pod": {POD}, "NodeNames": ["n1", "n2"] }}"#);
    let bodies = [
        ("jobs", JOBS),
        (
            "placement",
            r#"{ "gpus": 2, "gpu_share": 0.5, "node_count": 2, "cpu": 4, "memory": 16e9, "limit": 5,
            "candidates": [{ "node": "n1", "free_cpu": 40, "free_memory": 200e9, "free_gpus": [0.25, 1] }, "n[2-2]"] }"#,
        ),
        ("hold", r#"{ "entity": "pdu", "for": "4h 30m", "limit": "20.5 kW", "by": "a", "why": "b" }"#),
        (
            "backtest",
            r#"{ "policies": { "p": "fn on_feed(f) { f.power.quantile(\"5m\", 0.5); }" }, "params": { "p": {} }, "last": "2s" }"#,
        ),
        ("extender/prioritize", &extender),
    ];
    let queries = [
        "history?signal=pdu.power&from=2026-03-01T12:00:00%2B01:00&to=2026-03-01T13:00:00Z&step=5m",
        "history?signal=job/7.gpu_power&last=2s",
        "audit?entity=n1&last=10&before=5",
        "why?policy=pds&entity=pdu",
        "assessment?last=2s",
    ];
    let (api, mut taken) = (format!("http://{}/api/v1", daemon.address), 0);
    for seed in seeds() {
        let ((route, body), query) = (pick(&bodies, seed), mutant(pick(&queries, seed), seed));
        let post = client().post(format!("{api}/{route}")).header("Content-Type", "application/json");
        for request in [
            post.body(mutant(body, seed)),
            client().get(format!("{api}/{}", String::from_utf8_lossy(&query))),
        ] {
            let reply = match request.send() {
                // The mutated text is not a valid URL.
                Err(cause) if cause.is_builder() => continue,
                sent => sent.unwrap_or_else(|cause| {
                    panic!("seed {seed}: {:?}: {}", cause.without_url(), daemon.process.output())
                }),
            };
            taken += u32::from(reply.status().is_success());
            assert!(!reply.status().is_server_error(), "seed {seed}: {:?}", reply.text());
        }
    }
    assert!(rounds() < 20 || taken > 0);
    for (route, body) in bodies {
        assert_eq!(daemon.post(route, "application/json", body).0, 200, "{route}");
    }
    assert_eq!(answer(client().get(format!("{api}/{}", queries[2]))).0, 200);
    assert_sound(daemon);
}
