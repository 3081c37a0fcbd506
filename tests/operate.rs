//! `approve`, `stop`, `resume`, `hold` and `audit`, against a daemon that acts on a simulated hall.

use serde_json::{Value, json};

use crate::support::{Daemon, Folder, eventually, project_file};

pub fn hall() -> Folder {
    let site = project_file("deploy/acting.yaml") + "tick: 1s";
    Folder::with(&[
        ("site.yaml", &site),
        ("rules/caps.rhai", "fn on_node(node) { propose_power_cap(node, 500); }"),
    ])
}

fn ask(folder: &Folder, daemon: &Daemon, command: &str) -> Value {
    folder.ask(daemon, &format!("{command} --json")).json(0)
}

/// Waits for the caps of two nodes: one in the automatic row, and one in the row that needs approval.
#[track_caller]
pub fn wait_for_caps(daemon: &Daemon, caps: [f64; 2]) {
    let read = || {
        let signals = daemon.api("signals");
        ["n01", "n09"].map(|node| signals["signals"][format!("{node}/gpu0.power_cap")]["value"].as_f64())
    };
    eventually(read, |found| *found == caps.map(Some));
}

#[test]
fn one_row_acts_and_one_waits_for_approval_and_a_stop_outlives_kill_9() {
    let folder = hall();
    let daemon = folder.daemon("--policies rules");
    wait_for_caps(&daemon, [500.0, 420.0]);
    let waiting = || ask(&folder, &daemon, "approve")["recommendations"].as_array().unwrap().len();
    eventually(waiting, |&count| count == 64);
    ask(&folder, &daemon, "approve --all --by night-shift");
    wait_for_caps(&daemon, [500.0, 500.0]);
    let audit = ask(&folder, &daemon, "audit n09");
    let write = audit["entries"].as_array().unwrap().iter().find(|entry| entry["event"] == "write").unwrap();
    assert_eq!(
        [&write["by"], &write["from"], &write["to"]],
        [&json!("caps, approved by night-shift"), &json!(420.0), &json!(500.0)]
    );

    ask(&folder, &daemon, "stop --by night-shift");
    wait_for_caps(&daemon, [420.0, 420.0]);
    drop(daemon);
    let daemon = folder.daemon("--policies rules");
    assert_eq!(daemon.api("control")["stopped"]["by"], "night-shift");
    assert!(daemon.get("/metrics").contains(r#"unstrand_mode{mode="stopped"} 1"#));
    ask(&folder, &daemon, "resume");
    wait_for_caps(&daemon, [500.0, 420.0]);
    assert_eq!(ask(&folder, &daemon, "hold r01 --for 4h")["control"]["holds"][0]["entity"], "r01");
    wait_for_caps(&daemon, [420.0, 420.0]);
}

#[test]
fn a_mistaken_order_is_refused_with_its_cause() {
    let folder = hall();
    let mut daemon = folder.daemon("");
    let run = |command: &str, address: &str| folder.run(&format!("{command} --daemon {address}"));
    run("hold r1 --for 4h", &daemon.address).assert_fails(2, "r01");
    run("approve 123", &daemon.address).assert_fails(2, "look again");
    // What a form on another origin's page could send.
    assert_eq!(daemon.post("resume", "text/plain", "{}").0, 415);
    assert_eq!(daemon.post("stop", "application/json", r#"{"entity": "r01"}"#).0, 400);
    assert_eq!(daemon.api("control")["mode"], "auto");
    daemon.process.terminate();
    run("stop", &daemon.address).assert_fails(1, "no answer from the daemon");
}
