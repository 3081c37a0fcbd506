use std::path::Path;

use unstrand_model::yaml::Document;

use super::{CaseResult, run};
use crate::policy::PolicyFile;

const POLICY: &str = r#"fn on_feed(feed) {
    let spare = feed.headroom.min(param("window", "10m"));
    if spare > 20000 {
        finding("ROOMY", `has ${watts(spare)}`, spare);
        for node in feed.nodes { propose_power_cap(node, 700); }
    }
}
fn on_job(job) { if job.idle_gpus.known { finding("IDLE", `${job.idle_gpus.min("5m")} of ${job.gpu_count}`); } }"#;
const SITE: &str = "site:
  feeds: [{ id: f, limit: 100 kW }]
  racks: [{ id: r, feeds: [f] }]
  nodes: [{ id: 'n[1-2]', rack: r, gpus: 2 }]
cases:
  - name: it
    ";

fn one(keys: &str) -> Result<CaseResult, String> {
    let text = format!("{SITE}{}", keys.replace('\n', "\n    "));
    let document = Document::parse(Path::new("t.yaml"), text).map_err(|error| error.to_string())?;
    run(&PolicyFile::new("p", POLICY), &document)
        .map(|mut all| all.remove(0))
        .map_err(|errors| errors.to_string())
}

fn diff(keys: &str) -> Vec<String> {
    one(keys).unwrap().failure.map_or(Vec::new(), |failure| failure.diff)
}

#[test]
fn every_form_of_a_series_gives_its_values() {
    for (series, stranded) in [
        ("f.power: 60 kW for 20m", "40 kW"),
        ("f.power: 90 KW  FOR 5m,  60000 W for 15m,", "40 kW"),
        ("f.power: 40 kW to 70 kW for 20m", "30 kW"),
        ("f.power: 70 kW for 1m, missing for 4m, 50 kW for 15m", "50 kW"),
        ("f.power: 95 kW\n  f.headroom: 25 kW for 20m", "25 kW"),
    ] {
        let keys = format!(
            "series:\n  {series}\nexpect: {{ findings: [{{ pattern: ROOMY, entity: f, stranded: {stranded} }}] }}"
        );
        assert_eq!(diff(&keys), [""; 0], "{series}");
    }
}

#[test]
fn jobs_take_derived_signals_from_their_gpus_or_from_a_series() {
    for (series, words) in
        [("'n1/gpu[0-1].util': 0, 'n2/gpu[0-1].util': 90%", "2.0 of 4"), ("job/j.idle_gpus: 3", "3.0 of 4")]
    {
        let keys = format!(
            "jobs: [{{ id: j, nodes: 'n[1-2]' }}]\nseries: {{ f.power: 99 kW for 20m, {series} }}
expect: {{ findings: [{{ pattern: IDLE, entity: j, message: {words} }}] }}"
        );
        assert_eq!(diff(&keys), [""; 0], "{series}");
    }
}

#[test]
fn a_failure_shows_what_was_expected_and_what_came_instead() {
    let keys = "series: { f.power: 60 kW for 20m }
expect:
  findings: [{ pattern: ROOMY, entity: f, stranded: 39 kW }]
  proposals: [{ kind: power_cap, target: n1, value: 700 W }]";
    let expected = [
        "- finding ROOMY on f, stranded 39.00 kW",
        "+ finding ROOMY on f, stranded 40.00 kW: has 40.0 kW",
        "  proposes power_cap 700 W for n1/gpu0 and 1 more",
        "+ proposes power_cap 700 W for n2/gpu0 and 1 more",
    ];
    assert_eq!(diff(keys), expected);
    assert_eq!(
        diff(&keys.replace("39 kW", "40 kW, remedy: wait"))[0],
        "- finding ROOMY on f, stranded 40.00 kW; remedy: wait"
    );
    let result = one(keys).unwrap();
    assert_eq!(
        (result.line, result.failure.unwrap().why[0].outcome),
        (Some(6), crate::policy::WhyOutcome::Fires)
    );
}

#[test]
fn a_policy_that_could_not_judge_does_not_pass_for_one_that_found_nothing() {
    let keys = "series: { f.power: 90 kW for 5m }\nexpect:\n  findings: []";
    assert!(diff(keys)[0].starts_with("+ abstains on f: needs ") && diff(keys)[0].contains("headroom"));
    assert_eq!(diff(&format!("{keys}\n  abstained: f")), [""; 0]);
    assert_eq!(diff(&format!("params: {{ window: 2m }}\n{keys}\n  abstained: f")), ["- abstains on f"]);
}

#[test]
fn a_mistake_in_the_file_names_its_line_and_the_fix() {
    for (key, words) in [
        ("series: { f.powr: 1 kW }", "did you mean `power`?"),
        ("series: { f.power: 60 }", "has no unit"),
        ("series: { f.power: '1,500 W' }", "no thousands separator"),
        ("series: { f.power: '1 kW, 2 kW' }", "say how long `1 kW` lasts"),
        ("series: { f.power: 1 kW for 5 }", "not a length of time"),
        ("series: { n1/gpu0.util: 90 }", "write `90%`"),
        ("series: { n1/gpu0.temp: 900 C }", "not physically possible"),
        ("series: { f.power: 1 kW for 5m, 2 kW for 5m }", "in quotes"),
        ("series: { job/x.idle_gpus: 1 }", "add it to `jobs`"),
        ("params: { windw: 5m }", "did you mean `window`?"),
        ("site: { racks: [{ id: r, feeds: [ff] }] }", "did you mean `f`?"),
        ("jobs: [{ id: j }]", "the `nodes` that it runs on"),
    ] {
        let error = one(&format!("{key}\nexpect: {{ at: 1h, findings: [] }}")).unwrap_err();
        assert!(error.starts_with("t.yaml:7: ") && error.contains(words), "{error}");
    }
    for (expect, words) in [
        ("{ at: 1h }", "expects nothing"),
        ("{ findings: [] }", "add `at`"),
        ("[]", "is empty"),
        ("{ at: 999d, findings: [] }", "at most 100000 steps"),
        ("{ at: 1h, findings: [{ pattern: X, entity: ff }] }", "did you mean `f`?"),
        ("{ at: 1h, proposals: [{ kind: flow, target: f, value: 1 L/min }] }", "takes no flow"),
    ] {
        let error = one(&format!("expect: {expect}")).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
}
