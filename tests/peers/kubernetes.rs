//! A real kube-apiserver and kube-scheduler, with nodes that exist only as API objects. The scheduler uses
//! the settings from the manual.

use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};

use super::{free_port, listening, program};
use crate::certificates::{add_certificates, tls_client};
use crate::manual::example;
use crate::support::{Folder, Process, answer, eventually, value};

const ADMIN: &str = "the-administrators-token";
const READER: &str = "the-token-of-unstrand";
const OPERATOR: &str = "the-token-of-an-operator";
const POLICY: &str =
    r#"fn on_node(node) { propose_placement(node, if node.id == "n5" { 0.9 } else { 0.5 }); }"#;

pub struct Cluster {
    pub servers: [Process; 2],
    pub folder: Folder,
    pub url: String,
    client: Client,
}

impl Cluster {
    pub fn start() -> Self {
        let users =
            format!("{ADMIN},admin,1,system:masters\n{READER},system:serviceaccount:unstrand:unstrand,2\n");
        let folder = Folder::with(&[
            ("users.csv", &users),
            ("reader", READER),
            ("operator", OPERATOR),
            ("rules/prefer.rhai", POLICY),
        ]);
        add_certificates(&folder);
        let [store, peer, port] = [(); 3].map(|()| free_port());
        let [store_url, peer_url] = [store, peer].map(|port| format!("http://127.0.0.1:{port}"));
        let etcd = format!(
            "etcd --listen-client-urls={store_url} --advertise-client-urls={store_url} --listen-peer-urls={peer_url}
            --initial-advertise-peer-urls={peer_url} --initial-cluster=default={peer_url} --unsafe-no-fsync"
        );
        let api = format!(
            "kube-apiserver --etcd-servers={store_url} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port}
            --endpoint-reconciler-type=none --disable-admission-plugins=ServiceAccount,TaintNodesByCondition --authorization-mode=RBAC
            --tls-cert-file=server.pem --tls-private-key-file=server.key --token-auth-file=users.csv --service-cluster-ip-range=10.0.0.0/24
            --service-account-key-file=other/server.pem --service-account-signing-key-file=other/server.key --service-account-issuer=test"
        );
        let servers =
            [listening(store, &mut program(&folder, &etcd)), listening(port, &mut program(&folder, &api))];
        let url = format!("https://127.0.0.1:{port}");
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{ "name": "test", "cluster": { "server": url, "certificate-authority": "ca.pem" } }],
            "users": [{ "name": "test", "user": { "token": ADMIN } }],
            "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test" } }],
        });
        folder.write("kubeconfig", &kubeconfig.to_string());
        let cluster = Self { client: tls_client(&folder, "ca.pem", None), url, servers, folder };
        // The API server answers before it has created its built-in roles, and is ready only after that.
        let readiness = || cluster.client.get(format!("{}/readyz", cluster.url)).bearer_auth(ADMIN).send();
        eventually(|| readiness().is_ok_and(|reply| reply.status().is_success()), |&is_ready| is_ready);
        eventually(
            || cluster.get("/api/v1/namespaces/default"),
            |namespace| namespace["kind"] == "Namespace",
        );
        cluster
    }

    pub fn get(&self, path: &str) -> Value {
        answer(self.client.get(format!("{}{path}", self.url)).bearer_auth(ADMIN)).1
    }

    /// `object` may be YAML or JSON, since JSON is valid YAML.
    pub fn create(&self, path: &str, object: impl ToString) {
        let request =
            self.client.post(format!("{}{path}", self.url)).header("Content-Type", "application/yaml");
        let (status, reply) = answer(request.bearer_auth(ADMIN).body(object.to_string()));
        assert_eq!(status, 201, "{reply}");
    }

    fn grant_the_manuals_rights(&self) {
        let objects = example("kubernetes", "kind: ClusterRole");
        for (object, kind) in objects.split("---\n").zip(["clusterroles", "clusterrolebindings"]) {
            self.create(&format!("/apis/rbac.authorization.k8s.io/v1/{kind}"), object);
        }
    }

    /// Creates a pod, and returns the node that the pod is bound to.
    fn schedule(&self, name: &str) -> String {
        let container = json!({ "name": "main", "image": "none", "resources": { "limits": { "nvidia.com/gpu": 2 }, "requests": { "cpu": 8 } } });
        let pods = "/api/v1/namespaces/default/pods";
        self.create(pods, json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name }, "spec": { "containers": [container] } }));
        let pod =
            eventually(|| self.get(&format!("{pods}/{name}")), |pod| pod["spec"]["nodeName"].is_string());
        pod["spec"]["nodeName"].as_str().unwrap().into()
    }
}

#[test]
#[ignore = "needs etcd, kube-apiserver and kube-scheduler"]
fn a_gpu_pod_is_bound_to_the_node_ranked_first_and_still_bound_without_us() {
    let cluster = Cluster::start();
    let Cluster { folder, url, .. } = &cluster;
    cluster.grant_the_manuals_rights();
    let room = json!({ "cpu": 64, "memory": "500Gi", "pods": 100, "nvidia.com/gpu": 8 });
    for number in 1..=6 {
        let (metadata, status) =
            (json!({ "name": format!("n{number}") }), json!({ "capacity": room, "allocatable": room }));
        cluster.create(
            "/api/v1/nodes",
            json!({ "apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status }),
        );
    }
    let site = format!(
        "name: hall\ntick: 200ms\nracks: [{{ id: r }}]\nnodes: [{{ id: 'n[1-6]', rack: r, gpus: 8 }}]
sources: [{{ id: kube, kind: kubernetes, url: '{url}', token: {{ file: reader }}, tls: {{ ca: ca.pem }}, every: 500ms }}]
act: {{ placement: {{ mode: auto }} }}
http:\n  tls: {{ cert: server.pem, key: server.key, client_ca: ca.pem }}\n  tokens: [{{ name: ops, role: operate, token: {{ file: operator }} }}]"
    );
    folder.write("site.yaml", &site);
    let mut daemon = folder.daemon("--policies rules");
    let api = format!("https://{}/api/v1", daemon.address);
    let ask = |request: RequestBuilder| {
        answer(request.bearer_auth(OPERATOR).header("Content-Type", "application/json")).1
    };
    let first = || {
        ask(cluster.client.post(format!("{api}/placement")).body(r#"{ "gpus": 2 }"#))["ranking"][0]["node"]
            .clone()
    };
    eventually(first, |node| node == "n5");

    let settings = example("kubernetes", "kind: KubeSchedulerConfiguration")
        .replace("unstrand.example:9750", &daemon.address)
        .replace("/etc/unstrand/", "");
    folder.write("scheduler.yaml", &format!("{settings}clientConnection: {{ kubeconfig: kubeconfig }}\nleaderElection: {{ leaderElect: false }}\n"));
    let _scheduler =
        Process::start(&mut program(folder, "kube-scheduler --config=scheduler.yaml --secure-port=0"));

    // Without the extender, the scheduler would spread the pods over several nodes.
    assert_eq!(["first", "second"].map(|pod| cluster.schedule(pod)), ["n5", "n5"]);
    let jobs = eventually(
        || ask(cluster.client.get(format!("{api}/jobs"))),
        |jobs| jobs["jobs"][1]["state"] == "running",
    );
    assert!(
        jobs["jobs"].as_array().unwrap().iter().all(|job| job["gpus"] == 2 && job["nodes"] == json!(["n5"])),
        "{jobs}"
    );
    ask(cluster.client.post(format!("{api}/stop")));
    assert_ne!(cluster.schedule("while-stopped"), "n5");
    assert_eq!(daemon.process.terminate(), Some(0));
    assert_ne!(cluster.schedule("while-down"), "n5");
}

#[test]
#[ignore = "needs etcd and kube-apiserver"]
fn claims_slices_and_taints_are_followed_through_a_kubeconfig_with_a_plugin() {
    let cluster = Cluster::start();
    cluster.grant_the_manuals_rights();
    let (folder, pods) = (&cluster.folder, "/api/v1/namespaces/default/pods");
    let credential = json!({ "apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": { "token": READER } });
    let mut kubeconfig: Value = serde_json::from_str(&folder.read("kubeconfig")).unwrap();
    kubeconfig["users"][0]["user"] = json!({
        "exec": { "apiVersion": credential["apiVersion"], "command": "echo", "args": [credential.to_string()], "interactiveMode": "Never" }
    });
    folder.write("own.kubeconfig", &kubeconfig.to_string());
    for (name, room, taints) in [
        ("sliced", json!({ "nvidia.com/gpu": 16 }), json!([])),
        ("dra", json!({}), json!([{ "key": "repair", "effect": "NoSchedule" }])),
    ] {
        let status = json!({ "capacity": room, "allocatable": room });
        cluster.create(
            "/api/v1/nodes",
            json!({ "metadata": { "name": name }, "spec": { "taints": taints }, "status": status }),
        );
    }
    folder.write(
        "site.yaml",
        "name: hall\ntick: 200ms\nracks: [{ id: r }]\nnodes: [{ id: sliced, rack: r, gpus: 4 }, { id: dra, rack: r, gpus: 4 }]
sources: [{ id: kube, kind: kubernetes, kubeconfig: own.kubeconfig, every: 200ms }]",
    );
    let daemon = folder.daemon("");
    daemon.wait_for("signals", |signals| {
        [value(signals, "sliced.drained"), value(signals, "dra.drained")] == [Some(0.0), Some(1.0)]
    });

    let request = json!({ "name": "gpus", "exactly": { "deviceClassName": "gpu.nvidia.com", "count": 3 } });
    let claim = json!({ "metadata": { "name": "three" }, "spec": { "devices": { "requests": [request] } } });
    cluster.create("/apis/resource.k8s.io/v1/namespaces/default/resourceclaims", claim);
    let container = |resources: Value| json!([{ "name": "main", "image": "none", "resources": resources }]);
    let notebook = json!({ "nodeName": "sliced", "containers": container(json!({ "limits": { "nvidia.com/gpu": 1 } })) });
    let trainer = json!({
        "nodeName": "dra", "containers": container(json!({ "claims": [{ "name": "own" }] })),
        "resourceClaims": [{ "name": "own", "resourceClaimName": "three" }],
    });
    for (name, spec) in [("notebook", notebook), ("trainer", trainer)] {
        cluster.create(pods, json!({ "metadata": { "name": name }, "spec": spec }));
    }
    let held = |jobs: &Value| {
        let running = jobs["jobs"].as_array().unwrap().iter().filter(|job| job["state"] == "running");
        running.map(|job| job["gpus"].as_f64().unwrap() * job["gpu_share"].as_f64().unwrap()).sum::<f64>()
    };
    daemon.wait_for("jobs", |jobs| held(jobs) == 3.25);
    answer(
        cluster
            .client
            .delete(format!("{}{pods}/trainer?gracePeriodSeconds=0", cluster.url))
            .bearer_auth(ADMIN),
    );
    daemon.wait_for("jobs", |jobs| held(jobs) == 0.25);

    // The API server's own counters show that the changes came through watches.
    let metrics = cluster
        .client
        .get(format!("{}/metrics", cluster.url))
        .bearer_auth(ADMIN)
        .send()
        .unwrap()
        .text()
        .unwrap();
    let is_pod_watch = |line: &str| {
        line.starts_with("apiserver_request_total{code=\"200\"")
            && line.contains(r#"resource="pods""#)
            && line.contains("WATCH")
    };
    assert!(metrics.lines().any(is_pod_watch));
}
