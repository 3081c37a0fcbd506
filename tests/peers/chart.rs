//! The Helm chart, installed as the manual says on a real kube-apiserver, which runs no pods.

use clap::Parser;
use serde_json::{Value, json};
use unstrand::cli::Cli;

use super::kubernetes::Cluster;
use super::program;
use crate::manual::block;
use crate::support::{Folder, Outcome, ROOT, project_file};

const CHART: &str = "deploy/helm/unstrand";

fn container(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]["containers"][0]
}

#[test]
#[ignore = "needs etcd, kube-apiserver, kubectl and helm"]
fn the_api_server_takes_the_chart_and_grants_only_what_the_site_needs() {
    let cluster = Cluster::start();
    let folder = &cluster.folder;
    for name in ["site.yaml", "values.yaml"] {
        folder.write(name, &project_file(&format!("deploy/sites/dsx-hall/{name}")));
    }
    ["secrets/agents.key", "secrets/ca.pem", "rules/pds.rhai"]
        .iter()
        .for_each(|name| folder.write(name, "text"));
    let shell = |script: &str| {
        let script = script.replace(
            &format!("unstrand-chart-{}.tgz", env!("CARGO_PKG_VERSION")),
            &format!("{ROOT}/{CHART}"),
        );
        let mut shell = program(folder, "sh -e -c");
        Outcome::of(
            shell.arg(script).env("KUBECONFIG", folder.path("kubeconfig")).env("HOME", folder.path("")),
        )
    };
    shell(&format!("helm lint --strict {ROOT}/{CHART} -f values.yaml --set-file site=site.yaml"))
        .assert_prints(0, &[]);
    shell(&block("install", "sh", "helm install")).assert_prints(0, &["deployed"]);
    let get = |path: &str| cluster.get(&path.replace('*', "/namespaces/unstrand/"));
    let cautious =
        [get("/apis/apps/v1*statefulsets/unstrand"), get("/apis/apps/v1*daemonsets/unstrand-agent-gpu")];
    let [controller, agent] = cautious.each_ref().map(|workload| container(workload)["args"].to_string());
    assert!(
        cautious[0]["spec"]["replicas"] == 1
            && controller.contains("--dry-run")
            && !agent.contains("--safe-cap")
    );

    folder.write(
        "values.yaml",
        &folder.read("values.yaml").replace("dryRun: true", "dryRun: false").replace("# safeCap", "safeCap"),
    );
    shell(block("install", "sh", "helm upgrade").split("kubectl").next().unwrap())
        .assert_prints(0, &["deployed"]);
    assert_eq!(get("/api/v1*configmaps/unstrand")["data"]["site.yaml"], folder.read("site.yaml"));
    let (controllers, agents) =
        (get("/apis/apps/v1*statefulsets/unstrand"), get("/apis/apps/v1*daemonsets/unstrand-agent-gpu"));
    assert_eq!(controllers["spec"]["replicas"], 2);
    let probe = json!({ "path": "/readyz", "port": "web", "scheme": "HTTPS" });
    assert_eq!(container(&controllers)["readinessProbe"]["httpGet"], probe);
    for (workload, flag) in
        [(&controllers, "--policies=/etc/unstrand/policies"), (&agents, "--safe-cap=450W")]
    {
        let arguments: Vec<String> = serde_json::from_value(container(workload)["args"].clone()).unwrap();
        assert!(
            arguments.contains(&flag.into())
                && container(workload)["image"].to_string().contains(env!("CARGO_PKG_VERSION"))
        );
        Cli::try_parse_from(["unstrand".into()].into_iter().chain(arguments)).map(drop).unwrap();
    }
    for (request, answer) in [
        ("update leases/dsx-hall", "yes"),
        ("create leases", "yes"),
        ("list pods --all-namespaces", "yes"),
        ("update leases/another", "no"),
        ("get secrets", "no"),
        ("patch nodes", "no"),
    ] {
        let asked = shell(&format!(
            "kubectl auth can-i {request} -n unstrand --as system:serviceaccount:unstrand:unstrand"
        ));
        assert_eq!(asked.stdout.trim(), answer, "{request}: {}", asked.stderr);
    }
}

#[test]
#[ignore = "needs helm"]
fn a_plain_site_gets_one_controller_and_no_rights_and_a_mistake_is_refused() {
    let tokens = "name: hall\nhttp: { tokens: [{ name: a, role: view, token: { file: a } }] }";
    let folder = Folder::with(&[("plain.yaml", tokens), ("open.yaml", "name: hall")]);
    let render = |flags| Outcome::of(&mut program(&folder, &format!("helm template {ROOT}/{CHART} {flags}")));
    let plain = render("--set-file site=plain.yaml");
    plain.assert_prints(0, &["replicas: 1", "scheme: HTTP }"]);
    assert!(
        ["Role", "DaemonSet", "automountServiceAccountToken: true"]
            .iter()
            .all(|words| !plain.stdout.contains(words))
    );
    render("--set-file site=plain.yaml --set files.policies/shadow/new=text")
        .assert_fails(1, "beside a shadow");
    render("").assert_fails(1, "--set-file site=");
    render("--set-file site=open.yaml").assert_fails(1, "add `http.tokens`");
    render("--set-file site=plain.yaml --set controller.dryrun=true").assert_fails(1, "dryrun");
}
