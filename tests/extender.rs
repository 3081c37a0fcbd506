//! The Kubernetes scheduler's extender, against a mock of the API server.

use serde_json::{Value, json};

use crate::mock::Mock;
use crate::support::{Daemon, Folder, value};

const NODES: [&str; 4] = ["n1", "n2", "n3", "stranger"];

fn cluster() -> Mock {
    let node = |name| json!({ "metadata": { "name": name }, "spec": { "unschedulable": name == "n4" } });
    let first = json!({ "metadata": { "continue": "next" }, "items": [node("n1"), node("n2")] });
    let second = json!({ "metadata": {}, "items": [node("n3"), node("n4")] });
    Mock::start(None, move |request, _| {
        let page = match (request.uri.path(), request.uri.query().unwrap().ends_with("continue=next")) {
            ("/api/v1/nodes", is_second) => {
                if is_second {
                    &second
                } else {
                    &first
                }
            }
            _ => &json!({ "metadata": {}, "items": [] }),
        };
        axum::response::Response::new(page.to_string().into())
    })
}

fn start(cluster: &Mock, flags: &str) -> (Folder, Daemon) {
    let site = format!(
        "name: hall\ntick: 200ms\nracks: [{{ id: r }}]\nnodes: [{{ id: 'n[1-4]', rack: r, gpus: 8 }}]
sources: [{{ id: kube, kind: kubernetes, url: '{}' }}]\nact: {{ placement: {{ mode: auto }} }}",
        cluster.url
    );
    let policy = r#"fn on_node(node) { propose_placement(node, if node.id == "n2" { 0.9 } else { 0.5 }); }"#;
    let folder = Folder::with(&[("site.yaml", &site), ("rules/prefer.rhai", policy)]);
    let daemon = folder.daemon(&format!("--policies rules {flags}"));
    daemon.wait_for("signals", |signals| value(signals, "n4.drained") == Some(1.0));
    daemon.wait_for("recommendations", |found| found["node_ranking"] == json!(["n2", "n1", "n3"]));
    assert_eq!(daemon.post("hold", "application/json", r#"{ "entity": "n3", "for": "1h" }"#).0, 200);
    (folder, daemon)
}

/// Returns the nodes that pass the filter, and each node's score.
fn ask(daemon: &Daemon, gpus: &str) -> (Value, Vec<u64>) {
    let pod =
        json!({ "spec": { "containers": [{ "resources": { "limits": { "nvidia.com/gpu": gpus } } }] } });
    let post =
        |verb, body: Value| daemon.post(&format!("extender/{verb}"), "application/json", &body.to_string()).1;
    let by_name = json!({ "Pod": pod, "Nodes": null, "NodeNames": NODES });
    let whole = json!({ "Pod": pod, "Nodes": { "items": NODES.map(|name| json!({ "metadata": { "name": name } })) }, "NodeNames": null });
    let passed = post("filter", by_name.clone())["NodeNames"].take();
    let passed_whole = post("filter", whole.clone())["Nodes"]["items"].take();
    assert_eq!(
        Value::from_iter(
            passed_whole.as_array().unwrap().iter().map(|node| node["metadata"]["name"].clone())
        ),
        passed
    );
    assert_eq!(post("prioritize", whole), post("prioritize", by_name.clone()));
    (
        passed,
        post("prioritize", by_name)
            .as_array()
            .unwrap()
            .iter()
            .map(|each| each["Score"].as_u64().unwrap())
            .collect(),
    )
}

#[test]
fn only_gpu_pods_are_steered_and_only_while_act_allows_it() {
    let (cluster, unchanged) = (cluster(), (json!(NODES), vec![0; 4]));
    let (_folder, daemon) = start(&cluster, "");
    assert_eq!(ask(&daemon, "8"), (json!(["n1", "n2", "stranger"]), vec![0, 10, 5, 5]));
    assert_eq!(ask(&daemon, "0"), unchanged);
    assert_eq!(daemon.post("extender/filter", "application/json", "[]").0, 400);
    daemon.post("stop", "application/json", "{}");
    assert_eq!(ask(&daemon, "8"), unchanged);
    let (_folder, dry) = start(&cluster, "--dry-run");
    assert_eq!(ask(&dry, "8"), unchanged);
}
