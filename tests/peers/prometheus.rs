//! A real Prometheus scrapes the daemon, `promtool` checks the shipped files, and `assess` reads its history.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::process::Command;

use serde_json::Value;

use super::{free_port, listening};
use crate::certificates::add_certificates;
use crate::manual::example;
use crate::support::{
    Folder, Outcome, Process, ROOT, answer, assert_within, client, eventually, project_file,
};

fn promtool(folder: &Folder, arguments: &str) {
    let outcome = Outcome::of(
        Command::new("sh").args(["-c", &format!("promtool {arguments}")]).current_dir(folder.path("")),
    );
    assert_eq!(outcome.status, 0, "{}{}", outcome.stdout, outcome.stderr);
}

fn server(folder: &Folder) -> (Process, String) {
    let port = free_port();
    let flags = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=tsdb",
        &format!("--web.listen-address=127.0.0.1:{port}"),
    ];
    let process = listening(port, Command::new("prometheus").args(flags).current_dir(folder.path("")));
    let url = format!("http://127.0.0.1:{port}");
    eventually(|| answer(client().get(format!("{url}/-/ready"))).0, |&status| status == 200);
    (process, url)
}

fn query(url: &str, query: &str) -> Value {
    answer(client().get(format!("{url}/api/v1/query")).query(&[("query", query)])).1
}

fn expressions(dashboard: &Value) -> Vec<String> {
    match dashboard {
        Value::Object(keys) => keys
            .get("expr")
            .and_then(Value::as_str)
            .map(String::from)
            .into_iter()
            .chain(keys.values().flat_map(expressions))
            .collect(),
        Value::Array(items) => items.iter().flat_map(expressions).collect(),
        _ => Vec::new(),
    }
}

#[test]
#[ignore = "needs prometheus and promtool"]
fn it_scrapes_us_as_the_manual_says_and_assess_reads_that_back() {
    let http = "\nhttp:\n  tls: { cert: server.pem, key: server.key }\n  tokens: [{ name: prometheus, role: view, token: { file: view.token } }]\n";
    let folder = Folder::with(&[
        ("site.yaml", &[&project_file("deploy/simulated.yaml"), http].concat()),
        ("view.token", "a-token-for-prometheus"),
    ]);
    add_certificates(&folder);
    let daemon = folder.daemon("");
    let scraping = example("monitoring", "scrape_configs")
        .replace("unstrand.example:9750", &daemon.address)
        .replace("/etc/prometheus/", "");
    folder.write("alerts.yml", &project_file("deploy/monitoring/alerts.yml"));
    folder.write("prometheus.yml", &format!("global: {{ scrape_interval: 1s }}\n{scraping}"));
    let (_server, url) = server(&folder);
    let number = |text: &str| {
        query(&url, text)["data"]["result"][0]["value"][1]
            .as_str()
            .map(|number| number.parse::<f64>().unwrap())
    };
    eventually(
        || number("count_over_time(unstrand_feed_power_watts[5m]) and on () unstrand_gpus"),
        |&count| count >= Some(5.0),
    );

    let tls = crate::certificates::tls_client(&folder, "ca.pem", None);
    let page =
        answer(tls.get(format!("https://{}/metrics", daemon.address)).bearer_auth(folder.read("view.token")))
            .1;
    folder.write("page.txt", page.as_str().unwrap());
    promtool(&folder, "check metrics < page.txt");
    promtool(&folder, &format!("test rules '{ROOT}/deploy/monitoring/alerts.test.yml'"));

    let panels =
        expressions(&serde_json::from_str(&project_file("deploy/monitoring/dashboard.json")).unwrap());
    for panel in &panels {
        assert_eq!(
            query(&url, &panel.replace("$instance", ".*").replace("$__rate_interval", "1m"))["status"],
            "success",
            "{panel}"
        );
    }
    // Some metrics appear only during a fault, or after a first measurement. The manual lists those too.
    let (shipped, known) = (
        [panels.concat(), folder.read("alerts.yml")].concat(),
        [folder.read("page.txt"), project_file("docs/monitoring.md")].concat(),
    );
    let names = shipped
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("unstrand_"));
    assert_eq!(names.filter(|name| !known.contains(name)).collect::<BTreeSet<_>>(), BTreeSet::new());

    let feed = query(&url, "unstrand_feed_power_watts")["data"]["result"][0]["metric"]["entity"].take();
    let points = format!("{{ f.power: {{ query: 'unstrand_feed_power_watts{{entity={feed}}}', unit: W }} }}");
    let source =
        format!("{{ id: p, kind: prometheus-history, url: '{url}', last: 5m, step: 1s, points: {points} }}");
    folder.write("past.yaml", &format!("name: hall\nfeeds: [{{ id: f, limit: 1 MW }}]\nsources: [{source}]"));
    folder.write("rules/any.rhai", "fn on_feed(feed) { feed.power.now; }");
    let power = folder.run("assess past.yaml --json --policies rules").json(0)["signals"]["f.power"].take();
    let [least, most] = ["min", "max"]
        .map(|end| number(&format!("{end}_over_time(unstrand_feed_power_watts{{entity={feed}}}[5m])")));
    assert!(
        power["samples"].as_u64() >= Some(4)
            && least <= power["min"].as_f64()
            && power["max"].as_f64() <= most,
        "{power}"
    );
}

#[test]
#[ignore = "needs prometheus and promtool"]
fn assess_finds_what_is_stranded_in_hours_of_a_servers_history() {
    let start = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() / 3600 * 3600 - 30 * 3600;
    let mut history = String::new();
    let mut add = |series: &str, minutes: &mut dyn Iterator<Item = u64>, value: fn(u64) -> f64| {
        minutes.for_each(|minute| {
            writeln!(history, "{series} {} {}", value(minute), start + 60 * minute + 10).unwrap()
        });
    };
    add(r#"pdu_kw{pdu="1"}"#, &mut (0..300), |minute| 60.0 + 10.0 * (minute % 2) as f64);
    add(r#"pdu_kw{pdu="2"}"#, &mut (0..100).chain(110..300), |_| 115.0);
    // The GPU's exporter moves to another pod halfway through.
    add(r#"DCGM_FI_DEV_GPU_UTIL{Hostname="n1.example",gpu="0",pod="a"}"#, &mut (0..150), |_| 100.0);
    add(r#"DCGM_FI_DEV_GPU_UTIL{Hostname="n1.example",gpu="0",pod="b"}"#, &mut (150..300), |_| 50.0);
    add(r#"DCGM_FI_DEV_GPU_UTIL{hostname="far",gpu="0"}"#, &mut (0..300), |_| 1.0);
    add(r#"DCGM_FI_PROF_PIPE_TENSOR_ACTIVE{hostname="n1",gpu="0"}"#, &mut (0..300), |_| 0.3);
    // A spike that starts and ends between two query steps.
    let usual = format!("pdu_kw{{pdu=\"1\"}} 60 {}\n", start + 610);
    let history = history.replace(&usual, &format!("pdu_kw{{pdu=\"1\"}} 90 {}\n{usual}", start + 605));
    let folder = Folder::with(&[("history.txt", &format!("{history}# EOF\n")), ("prometheus.yml", "")]);
    promtool(&folder, "tsdb create-blocks-from openmetrics history.txt tsdb");
    let (server, url) = server(&folder);
    let site = format!(
        "name: hall\nfeeds: [{{ id: pdu-1, limit: 120 kW, static_cap: 78 kW }}, {{ id: pdu-2, limit: 120 kW }}]\nracks: [{{ id: r }}]\nnodes: [{{ id: n1, rack: r, gpus: 1 }}]
sources:\n  - id: past\n    kind: prometheus-history\n    url: {url}\n    last: 8d\n    dcgm: true\n    points:\n      pdu-[1-2].power: {{ query: 'pdu_kw{{pdu=\"{{n}}\"}}', unit: kW }}"
    );
    folder.write("site.yaml", &site);
    let outcome = folder.run("assess site.yaml --json");
    let (assessment, signals) = (outcome.json(0), &outcome.json(0)["signals"]);
    assert_eq!(signals["pdu-1.power"]["max"], 90e3);
    for (signal, samples, mean) in [
        ("pdu-1.power", 300, 65e3),
        ("pdu-2.power", 290, 115e3),
        ("n1/gpu0.util", 300, 0.75),
        ("n1/gpu0.tensor_active", 300, 0.3),
    ] {
        assert_eq!(signals[signal]["samples"], samples, "{signal}");
        assert_within(&signals[signal]["mean"], mean, 0.01);
    }
    assert!(
        assessment["findings"][0]["entity"] == "pdu-1" && outcome.stderr.contains("such as far/gpu0"),
        "{}",
        outcome.stderr
    );

    for (query, words) in [("pdu_kw > {n}", "gives several series"), ("pdu_kw{{n}", "parse error")] {
        folder.write("wrong.yaml", &site.replace(r#"pdu_kw{pdu="{n}"}"#, query));
        folder.run("assess wrong.yaml").assert_fails(2, words);
    }
    drop(server);
    assert_eq!(folder.run("check site.yaml --json").json(0)["warnings"], serde_json::json!([]));
    folder.run("assess site.yaml").assert_fails(2, "check the address, and that it runs");
}
