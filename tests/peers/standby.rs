//! Two controllers on one hall, with leader election through a Lease on a real kube-apiserver. They have the
//! permissions that the manual lists.

use serde_json::{Value, json};

use super::acting::{ACT, Hall};
use super::kubernetes::Cluster;
use crate::manual::example;
use crate::support::{Daemon, answer, client, eventually};

fn start() -> (Cluster, Hall) {
    let cluster = Cluster::start();
    cluster.create(
        "/api/v1/namespaces",
        json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "unstrand" } }),
    );
    for (object, kind) in example("standby", "kind: Role").split("---\n").zip(["roles", "rolebindings"]) {
        cluster.create(&format!("/apis/rbac.authorization.k8s.io/v1/namespaces/unstrand/{kind}"), object);
    }
    let [token, ca] = ["reader", "ca.pem"].map(|name| cluster.folder.path(name));
    let standby = json!({ "lease": "hall-a", "namespace": "unstrand", "url": cluster.url, "token": { "file": token }, "tls": { "ca": ca } });
    let hall = Hall::start(&format!("{ACT}\nstandby: {standby}"));
    hall.folder.write("caps/only.rhai", "fn on_node(node) { propose_power_cap(node, 500); }");
    (cluster, hall)
}

#[track_caller]
fn wait_for_mode(daemon: &Daemon, mode: &str) -> Value {
    daemon.wait_for("control", |control| control["mode"] == mode)
}

fn time(text: &Value) -> f64 {
    text.as_str().unwrap().parse::<unstrand_model::time::Time>().unwrap().0 as f64 / 1000.0
}

/// The time of the latest audit entry whose reason contains `words`.
fn logged(daemon: &Daemon, words: &str) -> f64 {
    let find = |audit: &Value| {
        let mut entries = audit["entries"].as_array().unwrap().iter();
        entries.find(|entry| entry["why"].as_str().unwrap().contains(words)).map(|entry| time(&entry["time"]))
    };
    find(&daemon.wait_for("audit?last=1000", |audit| find(audit).is_some())).unwrap()
}

#[test]
#[ignore = "needs etcd, kube-apiserver, mosquitto, its clients, and python3 with pymodbus"]
fn the_standby_takes_over_from_a_paused_leader_which_then_changes_nothing() {
    let (_cluster, hall) = start();
    let first = hall.daemon("");
    // The room's controller has not applied this yet.
    assert_eq!(hall.listener.wait_for_output("room/set "), r#"{"to":68.9}"#);
    eventually(|| hall.cap_in_watts(), |&cap| cap > 420.0);
    let second = hall.folder.daemon("--data second --policies caps");
    let holder =
        second.wait_for("control", |control| control["lease"]["holder"].is_string())["lease"]["holder"]
            .take();
    hall.folder
        .ask(&second, "stop")
        .assert_fails(1, &format!("{} holds the Lease", holder.as_str().unwrap()));
    let readiness = |daemon: &Daemon| answer(client().get(format!("http://{}/readyz", daemon.address))).0;
    assert_eq!([&first, &second].map(readiness), [200, 503]);

    let paused = time(&first.api("status")["time"]);
    first.process.signal("STOP");
    wait_for_mode(&second, "auto");
    let takeover = logged(&second, "now the active one") - paused;
    println!("the standby took over {takeover:.1} s after the leader's last snapshot");
    assert!(takeover >= 7.0, "the leader could still have been writing");
    eventually(|| hall.cap_in_watts(), |&cap| cap == 500.0);

    hall.publish("room/is", "68.9");
    hall.listener.wait_for_output(r#"room/set {"to":68}"#);
    assert_eq!(logged(&second, "undoes a late write"), logged(&second, "arrived after the takeover"));
    hall.publish("room/is", "68");

    let (heard, capped) = (hall.listener.output(), hall.agent.output());
    first.process.signal("CONT");
    wait_for_mode(&first, "standby");
    hall.wait_for_reports(3);
    let since = &hall.listener.output()[heard.len()..];
    assert!(!since.contains("68.9"), "{since}");
    assert!(!hall.agent.output()[capped.len()..].contains("is capped at") && hall.cap_in_watts() == 500.0);

    for order in ["hold r --for 4h", "stop --by night-shift"] {
        hall.folder.ask(&second, &format!("{order} --json")).json(0);
    }
    drop(second);
    let control = wait_for_mode(&first, "stopped");
    assert_eq!(
        (&control["stopped"]["by"], &control["holds"][0]["entity"]),
        (&json!("night-shift"), &json!("r"))
    );
    eventually(|| hall.cap_in_watts(), |&cap| cap == 420.0);
}

#[test]
#[ignore = "needs etcd, kube-apiserver, mosquitto, its clients, and python3 with pymodbus"]
fn a_reload_keeps_the_lease_an_exit_hands_it_over_and_without_the_api_server_nobody_writes() {
    let (cluster, hall) = start();
    let mut first = hall.daemon("");
    wait_for_mode(&first, "auto");
    let (second, watching) = (hall.daemon("--data second"), hall.daemon("--data third --dry-run"));
    first.process.signal("HUP");
    logged(&first, "was reloaded");
    assert_eq!(
        [&first, &second, &watching].map(|daemon| daemon.api("control")["mode"].take()),
        ["auto", "standby", "dry-run"]
    );
    assert_eq!(first.process.terminate(), Some(0));
    wait_for_mode(&second, "auto");
    eventually(|| hall.cap_in_watts(), |&cap| cap > 420.0);

    cluster.servers[1].signal("STOP");
    second.wait_for("control", |control| {
        control["mode"] == "standby" && control["alerts"].to_string().contains("without the Lease")
    });
    eventually(|| hall.cap_in_watts(), |&cap| cap == 420.0);
    let writes = hall.cdu.output();
    hall.wait_for_reports(3);
    assert_eq!(hall.cdu.output(), writes);
    cluster.servers[1].signal("CONT");
    eventually(|| hall.cap_in_watts(), |&cap| cap > 420.0);
}
