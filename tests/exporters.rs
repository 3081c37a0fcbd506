//! dcgm-exporter, and any other exporter.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use crate::mock::Mock;
use crate::support::{Folder, project_file, value};

fn site(gpus: u8, source: &str) -> Folder {
    let site = format!(
        "name: hall\ntick: 200ms\nfeeds: [{{ id: pdu-01, limit: 9 kW }}, {{ id: pdu-02, limit: 9 kW }}]\nracks: [{{ id: r }}]
nodes: [{{ id: 'n[1-2]', rack: r, gpus: {gpus} }}]\nsources:\n  - {{ id: s, {source} }}"
    );
    Folder::with(&[("site.yaml", &site)])
}

fn note<'a>(read: &'a Value, point: &str) -> &'a str {
    read["signals"][point]["note"].as_str().unwrap()
}

#[test]
#[ignore = "needs ../shared/data"]
fn a_real_page_of_dcgm_exporter_is_read_rightly() {
    let exporter =
        Mock::pages(&[("/metrics", &project_file("../shared/data/gpu-telemetry/dcgm-exporter-l40s.prom"))]);
    let read = site(1, &format!("kind: dcgm, node: n2, url: '{}/metrics', every: 30s", exporter.url))
        .run("read site.yaml --json")
        .json(0);
    let values = ["power", "temp", "clock", "util", "tensor_active", "memory_used"]
        .map(|signal| value(&read, &format!("n2/gpu0.{signal}")));
    assert_eq!(values, [35.686, 32.0, 210.0, 0.0, 0.0, 0.0].map(Some));
    assert!(
        ["power_cap", "sm_active", "thermal_throttle"]
            .iter()
            .all(|signal| read["signals"][format!("n2/gpu0.{signal}")]["quality"] == "missing")
    );
}

const FIRST_NODE: &str = r#"
DCGM_FI_DEV_POWER_USAGE{gpu="0",hostname="pod-x",hpc_job="77"} 650.5
DCGM_FI_DEV_POWER_USAGE{gpu="1",hostname="pod-x",GPU_I_ID="1",namespace="web",pod="a"} 300
DCGM_FI_DEV_POWER_USAGE{gpu="1",hostname="pod-x",GPU_I_ID="2",namespace="web",pod="b"} 300
DCGM_FI_DEV_GPU_TEMP{gpu="0",hostname="pod-x"} 71
DCGM_FI_DEV_GPU_TEMP{gpu="1",hostname="pod-x"} 2147483634
DCGM_FI_DEV_GPU_UTIL{gpu="0",hostname="pod-x"} 57
DCGM_FI_DEV_FB_USED{gpu="0",hostname="pod-x"} 1024
DCGM_FI_DEV_POWER_MGMT_LIMIT{gpu="0",hostname="pod-x"} 700
DCGM_FI_DEV_ENFORCED_POWER_LIMIT{gpu="0",hostname="pod-x"} 660
DCGM_FI_DEV_ENFORCED_POWER_LIMIT{gpu="1",hostname="pod-x"} 1.40737488355328e+14
DCGM_FI_DEV_CLOCKS_EVENT_REASONS{gpu="0",hostname="pod-x"} 5
DCGM_FI_PROF_SM_ACTIVE{gpu="0",hostname="pod-x"} 0.9
DCGM_FI_PROF_PIPE_TENSOR_ACTIVE{gpu="0",hostname="pod-x"} 0.41
DCGM_FI_PROF_PIPE_TENSOR_ACTIVE{gpu="1",hostname="pod-x",GPU_I_ID="1"} 0.8
"#;
const TWO_NODES: &str = r#"
DCGM_FI_DEV_POWER_USAGE{gpu="0",Hostname="n2.example",hpc_job="77"} 120
DCGM_FI_DEV_POWER_USAGE{gpu="0",Hostname="n22"} 999
"#;

#[test]
fn profiling_fields_blanks_instances_and_job_labels_are_understood() {
    let exporter = Mock::pages(&[("/n1", FIRST_NODE), ("/n2", TWO_NODES)]);
    let folder = site(2, &format!("kind: dcgm, node: 'n[1-2]', url: '{}/{{id}}'", exporter.url));
    let read = folder.run("read site.yaml --json --timeout 60s").json(1);
    let signals = [
        "power",
        "power_cap",
        "util",
        "memory_used",
        "power_throttle",
        "thermal_throttle",
        "sm_active",
        "tensor_active",
    ];
    let first = signals.map(|signal| value(&read, &format!("n1/gpu0.{signal}")));
    assert_eq!(first, [650.5, 660.0, 0.57, 1_073_741_824.0, 1.0, 0.0, 0.9, 0.41].map(Some));
    let others = ["n1/gpu1.power", "n1/gpu1.tensor_active", "n2/gpu0.power"].map(|point| value(&read, point));
    assert_eq!(others, [Some(300.0), None, Some(120.0)]);
    assert!(
        ["n1/gpu1.temp", "n1/gpu1.power_cap"]
            .iter()
            .all(|point| note(&read, point).contains("could not read"))
    );
    assert!(note(&read, "n2/gpu1.power").contains("does not list this GPU"));

    let jobs = folder.daemon("").wait_for("jobs", |jobs| jobs["jobs"][0]["gpus"] == 2);
    assert_eq!(
        (&jobs["jobs"][0]["id"], &jobs["jobs"][0]["nodes"], &jobs["jobs"][1]),
        (&json!("77"), &json!(["n1", "n2"]), &Value::Null)
    );
}

#[test]
fn the_names_and_units_of_dcgm_exporter_4_9_are_read() {
    let metrics = [
        ("DEV_BOARD_POWER_WATTS", "612.5", "power", 612.5),
        ("DEV_GPU_TEMP_CELSIUS", "64", "temp", 64.0),
        ("DEV_MEMORY_TEMP_CELSIUS", "77", "memory_temp", 77.0),
        ("DEV_GPU_UTIL_RATIO", "0.930000", "util", 0.93),
        ("DEV_SM_CLOCK_HERTZ", "2400000000", "clock", 2400.0),
        ("DEV_FB_USED_BYTES", "7e10", "memory_used", 7e10),
        ("DEV_GPU_ENERGY_JOULES_TOTAL", "3e9", "energy", 3e9),
        ("PROF_DRAM_UTIL_RATIO", "0.3", "memory_active", 0.3),
    ];
    let mut page: String =
        metrics.map(|(name, raw, ..)| format!("DCGM_FI_{name}{{gpu=\"0\"}} {raw}\n")).concat();
    // This GPU has no sensor on its memory, and DCGM could not read its temperature.
    page += "DCGM_FI_DEV_GPU_UTIL_RATIO{gpu=\"1\"} 93\nDCGM_FI_DEV_MEMORY_TEMP{gpu=\"1\"} 0\n";
    let exporter = Mock::pages(&[("/", &page)]);
    let read = site(2, &format!("kind: dcgm, node: n1, url: '{}'", exporter.url))
        .run("read site.yaml --json")
        .json(1);
    for (.., signal, expected) in metrics {
        assert_eq!(value(&read, &format!("n1/gpu0.{signal}")), Some(expected), "{signal}");
    }
    assert_eq!(value(&read, "n1/gpu1.util"), Some(0.93));
    assert_eq!(read["signals"]["n1/gpu1.memory_temp"]["quality"], "missing");
    assert!(note(&read, "n1/gpu1.temp").contains("could not read"));
}

#[test]
fn a_frozen_page_goes_stale_and_an_outage_ends_no_job() {
    // The energy grows by this much with each request. The exporter is down at the highest value.
    let (step, energy) = (Arc::new(AtomicU64::new(0)), AtomicU64::new(1000));
    let shared = step.clone();
    let exporter = Mock::start(None, move |_, _| match shared.load(SeqCst) {
        u64::MAX => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        step => {
            let (labels, energy) = (r#"{gpu="0",hpc_job="77"}"#, energy.fetch_add(step, SeqCst));
            format!(
                "DCGM_FI_DEV_POWER_USAGE{labels} 650\nDCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{labels} {energy}\n"
            )
            .into_response()
        }
    });
    let folder =
        site(1, &format!("kind: dcgm, node: n1, url: '{}', every: 100ms, stale_after: 1s", exporter.url));
    let daemon = folder.daemon("");
    let power_is = |quality: &str| {
        daemon.wait_for("signals", |signals| signals["signals"]["n1/gpu0.power"]["quality"] == quality)
    };
    power_is("stale");
    daemon.wait_for("status", |status| status["sources"].to_string().contains("has stood still"));
    step.store(1000, SeqCst);
    power_is("good");
    step.store(u64::MAX, SeqCst);
    power_is("stale");
    daemon.wait_for("jobs", |jobs| jobs["jobs"][0]["state"] == "running");
}

#[test]
fn a_prometheus_servers_warning_is_passed_on() {
    let answer = json!({ "warnings": ["store eu-1 did not answer"], "data": { "result": [{ "metric": {}, "values": [[1772366400, "5"], [1772366460, "6"]] }] } });
    let server = Mock::start(None, move |_, _| answer.to_string().into_response());
    let keys = format!(
        "kind: prometheus-history, url: '{}', points: {{ pdu-01.power: {{ query: w, unit: kW }} }}",
        server.url
    );
    let result =
        site(1, &keys).run("assess site.yaml --json --from 2026-03-01T12:00:00Z --to 2026-03-01T13:00:00Z");
    assert!(result.stderr.contains("store eu-1 did not answer"), "{}", result.stderr);
}

#[test]
fn a_wrong_page_or_count_of_gpus_is_named() {
    let exporter = Mock::pages(&[("/gpus", FIRST_NODE), ("/node", "node_load1 3\n"), ("/", "<html>")]);
    for (path, words) in [
        ("gpus", "correct `gpus`"),
        ("node", "no GPU of n1"),
        ("", "is not Prometheus text"),
        ("typo", "404"),
    ] {
        let read = site(1, &format!("kind: dcgm, node: n1, url: '{}/{path}'", exporter.url))
            .run("read site.yaml --json --timeout 2s")
            .json(1);
        assert!(read["sources"][0]["problem"].as_str().unwrap().contains(words), "{read}");
    }
}

#[test]
fn any_exporter_is_read_by_selector_and_an_ambiguous_one_gives_no_value() {
    let page = "watts{pdu=\"1\",inlet=\"a\"} 4100\nwatts{pdu=\"2\",inlet=\"a\"} 4200\namps{pdu=\"1\",phase=\"1\"} 5\namps{pdu=\"1\",phase=\"2\"} 6\nold 20 1600000000000\ndead NaN\n";
    let exporter =
        Mock::pages(&[("/metrics", page), ("/snmp?target=n1", "w 1.5"), ("/snmp?target=n2", "w 2.5")]);
    let points = format!(
        r#"'pdu-[01-02].power': {{ metric: 'watts{{pdu="{{number}}"}}', unit: W }}, pdu-01.current_l1: {{ metric: 'amps{{pdu="1"}}', unit: A }},
      site.air_temp: {{ metric: old, unit: C }}, site.wet_bulb: {{ metric: dead, unit: C }},
      'n[1-2].power': {{ url: '{}/snmp?target={{id}}', metric: w, unit: kW }}"#,
        exporter.url
    );
    let read = site(1, &format!("kind: prometheus, url: '{}/metrics', points: {{ {points} }}", exporter.url))
        .run("read site.yaml --json --timeout 3s")
        .json(1);
    assert_eq!(
        ["pdu-01", "pdu-02", "n1", "n2"].map(|id| value(&read, &format!("{id}.power"))),
        [4100.0, 4200.0, 1500.0, 2500.0].map(Some)
    );
    assert!(note(&read, "pdu-01.current_l1").contains(r#"add a label, such as phase="1""#));
    assert_eq!(
        ["site.air_temp", "site.wet_bulb"].map(|point| &read["signals"][point]["quality"]),
        ["stale", "bad"]
    );
}
