//! `policy test`, `why` and `reference`, and shadows.

use serde_json::json;

use crate::manual::block;
use crate::one_feed::{Hall, finding, peak_over};
use crate::support::{Folder, distinct, project_file};

#[test]
fn every_built_in_policy_passes_cases_that_fire_and_cases_that_do_not() {
    let result = Folder::with(&[]).run("policy test --json").json(0);
    assert_eq!((result["policies"].as_array().unwrap().len(), &result["untested"]), (9, &json!([])));
    for policy in result["policies"].as_array().unwrap() {
        let count = |fires: bool| {
            policy["cases"].as_array().unwrap().iter().filter(|case| case["fires"] == fires).count()
        };
        assert!(count(true) >= 1 && count(false) >= 2, "{policy}");
    }
}

#[test]
fn the_manuals_policy_passes_its_cases_and_its_mistakes_print_as_shown() {
    let shown = |language, words| block("policy-tools", language, words);
    let (policy, cases) = (shown("rhai", "SWING"), shown("yaml", "cases:"));
    let folder = Folder::with(&[
        ("rules/swing.rhai", &policy),
        ("rules/swing.test.yaml", &cases),
        ("site.yaml", "name: hall"),
    ]);
    folder.run("policy test --policies rules").assert_prints(0, &["2 passed, 0 failed."]);
    folder.run("policy test swng --policies rules").assert_fails(2, "did you mean `swing`?");

    folder.write("rules/swing.rhai", &policy.replace("0.05", "0.5"));
    folder
        .run("policy test --policies rules")
        .assert_prints(1, &[&shown("text", "- expected"), "1 passed, 1 failed."]);
    folder.write("rules/swing.rhai", &policy.replace("power.max", "powr.max"));
    folder.run("check site.yaml --policies rules").assert_fails(2, &shown("text", "powr"));

    folder.write("rules/swing.rhai", &policy);
    folder.write("rules/swnig.test.yaml", &cases);
    folder.run("policy test --policies rules").assert_fails(2, "swnig.test.yaml: belongs to no policy");
}

#[test]
fn the_reference_in_the_manual_is_the_engines() {
    let printed = Folder::with(&[]).run("policy reference").stdout;
    assert!(
        printed == project_file("docs/policy-api.md"),
        "run `unstrand policy reference > docs/policy-api.md`"
    );
}

#[test]
fn a_shadow_runs_to_no_effect_and_why_tells_what_it_lacks() {
    let mut hall = Hall::new("pdu", &peak_over("1h"));
    hall.folder.write("rules/shadow/peak.rhai", &peak_over("1h").replace("PEAK", "OTHER"));
    let daemon = hall.start();
    let why = "policy why shadow/peak pdu";
    hall.folder.ask(&daemon, why).assert_prints(0, &["abstains", "pdu.power", "2 | finding("]);
    hall.publish(90.0, 59);
    let active = finding(&daemon, |_| true);
    hall.folder.ask(&daemon, why).assert_prints(0, &["OTHER", "pdu.power (max 1h) is 90.0 kW"]);
    hall.folder.ask(&daemon, "policy why peak pdx").assert_fails(2, "did you mean `pdu`?");

    let shadow = daemon.api("policies")["policies"][1]["shadow"].take();
    assert_eq!(
        [&shadow["findings"][0]["pattern"], &shadow["dropped"][0]["id"]],
        [&json!("OTHER"), &active["id"]]
    );
    assert_eq!(distinct(&daemon.api("findings")["findings"], "pattern"), ["PEAK"]);
    assert!(!daemon.get("/metrics").contains("OTHER"));
    hall.folder.ask(&daemon, "findings --all").assert_prints(0, &["PEAK", "OTHER"]);
}
