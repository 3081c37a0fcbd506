//! Jobs reported over HTTP and MQTT, and the daemon's analysis of its own history.

use std::process::Command;

use serde_json::{Value, json};

use crate::manual::examples;
use crate::support::{Daemon, Folder, Outcome, assert_within, broker, distinct, eventually, project_file};

const HALL: &str =
    "name: hall\ntick: 100ms\nracks: [{ id: r }]\nnodes: [{ id: 'n[1-2]', rack: r, gpus: 8 }]\n";

fn post(daemon: &Daemon, message: Value) -> Value {
    let (status, answer) = daemon.post("jobs", "application/json; charset=utf-8", &message.to_string());
    assert_eq!(status, 200, "{answer}");
    answer
}

#[test]
fn posted_jobs_are_listed_measured_and_still_there_after_a_restart() {
    let folder = Folder::with(&[("site.yaml", HALL)]);
    let mut daemon = folder.daemon("");
    let running =
        json!({ "id": "<b>x</b>", "state": "running", "tenant": "=1+1", "gpus": 12, "nodes": "n[1-2],n9" });
    let answer = post(&daemon, json!([running, { "id": 2, "state": "waiting", "gpus": 8 }]));
    assert_eq!(answer["unknown_nodes"], json!(["n9"]));
    daemon.wait_for("jobs", |jobs| jobs["jobs"][1]["state"] == "waiting");
    post(&daemon, json!({ "id": "<b>x</b>", "phases": { "compute": 45, "data_loading": 15 } }));
    let assessment =
        daemon.wait_for("assessment?last=1h", |found| found["ett"]["fleet"]["source"] == "reported");
    assert_within(&assessment["ett"]["fleet"]["ett"], 0.75, 1e-9);
    assert_within(&assessment["funnel"]["ftr"], 0.5, 1e-9);
    assert_eq!(assessment["ett"]["jobs"][0]["largest_loss"], "data_loading");
    let page = daemon.get("/report");
    assert!(page.contains("<td>&lt;b&gt;x&lt;/b&gt;</td><td>=1+1</td>") && page.contains("Prefetch"));

    assert_eq!(daemon.process.terminate(), Some(0));
    let daemon = folder.daemon("");
    daemon.wait_for("jobs", |jobs| jobs["jobs"][0]["nodes"] == json!(["n1", "n2"]));
    post(&daemon, json!({ "jobs": [{ "id": 3, "state": "waiting", "gpus": 1 }], "complete": true }));
    daemon.wait_for("jobs", |jobs| distinct(&jobs["jobs"], "id") == ["3"]);
}

#[test]
fn a_bad_request_is_refused_with_its_cause() {
    let folder = Folder::with(&[("site.yaml", HALL)]);
    let daemon = folder.daemon("");
    for (media_type, body, status, words) in [
        ("text/plain", "{}", 415, "Content-Type: application/json"),
        ("application/json", r#"{ "id": 1, "state": "waiting", "gpus": "many" }"#, 400, "job 1: gpus: "),
    ] {
        let answer = daemon.post("jobs", media_type, body);
        assert!(answer.0 == status && answer.1["error"].as_str().unwrap().contains(words), "{answer:?}");
    }
    assert!(daemon.get("/report?last=soon").contains("not a length of time"));
    assert!(daemon.get("/report").contains("No readings"));
}

#[test]
fn a_job_reports_its_phases_over_mqtt() {
    let broker = broker();
    let source =
        format!("sources: [{{ id: bus, kind: mqtt, address: '{}', jobs_topic: hall/jobs }}]", broker.address);
    let folder = Folder::with(&[("site.yaml", &format!("{HALL}{source}"))]);
    let daemon = folder.daemon("");
    daemon.wait_for("signals", |signals| signals["sources"][0]["up"] == true);
    broker.publish("hall/jobs", "nonsense".into());
    broker.publish(
        "hall/jobs",
        json!({ "id": 1, "gpus": 8, "phases": { "compute": 810, "sync": 90 } }).to_string(),
    );
    let assessment = daemon.wait_for("assessment", |found| !found["ett"]["fleet"].is_null());
    assert_within(&assessment["ett"]["fleet"]["ett"], 0.9, 1e-9);
    assert_within(&assessment["ett"]["fleet"]["gpu_hours"], 2.0, 1e-9);
    daemon.process.wait_for_output("was ignored: the message is not JSON");
}

#[test]
fn the_dry_runs_report_lists_the_writes_that_stand_and_those_that_ended() {
    let raise = |watts: u32| {
        format!("fn on_node(node) {{ if node.id == \"n01\" {{ propose_power_cap(node, {watts}); }} }}")
    };
    let site =
        project_file("deploy/simulated.yaml").replace("name: simulated", "name: simulated\ntick: 100ms");
    let folder = Folder::with(&[("site.yaml", &site), ("rules/raise.rhai", &raise(450))]);
    let daemon = folder.daemon("--policies rules");
    daemon.wait_for("recommendations", |found| found["recommendations"][0]["to"] == 450.0);
    folder.write("rules/raise.rhai", &raise(300));
    let page = eventually(
        || daemon.get("/report").split("</footer>").next().unwrap().to_owned(),
        |page| page.contains("420 W → 450 W") && page.contains("420 W → 300 W"),
    );
    assert!(page.contains("nothing was written") && page.contains("until ") && page.contains("n01/gpu7"));
}

#[test]
#[ignore = "needs python3"]
fn the_manuals_training_script_reports_its_phases() {
    let folder = Folder::with(&[("site.yaml", HALL)]);
    let daemon = folder.daemon("");
    // Each stub function advances a fake clock instead of taking real time.
    let training = "import time
now = 0.0
time.monotonic = lambda: now
def taking(seconds, result=None):
    def work(*_):
        global now
        now += seconds
        return result
    return work
load_checkpoint, next_batch, forward_and_backward = taking(50, 0), taking(1), taking(7)
all_reduce, save_checkpoint, STEPS, WORLD_SIZE = taking(2), taking(50), 1000, 8
";
    let script = examples("python").concat().replace("127.0.0.1:9750", &daemon.address);
    let outcome = Outcome::of(
        Command::new("python3")
            .args(["-c", &format!("{training}{script}")])
            .env("SLURM_JOB_ID", "7")
            .env("no_proxy", "*"),
    );
    assert_eq!(outcome.status, 0, "{}", outcome.stderr);
    let is_whole =
        |found: &Value| found["ett"]["fleet"]["gpu_hours"].as_f64() > Some(8.0 * 10_149.0 / 3600.0);
    assert_within(&daemon.wait_for("assessment", is_whole)["ett"]["fleet"]["ett"], 7000.0 / 10_150.0, 1e-9);
}
