//! `policy backtest`, on what a real daemon recorded.

use serde_json::{Value, json};

use crate::operate::{hall, wait_for_caps};
use crate::reload::reload;
use crate::support::{distinct, eventually};

const MEAN: &str =
    r#"fn on_feed(feed) { finding("MEAN", "", feed.power.mean("3s") * param("share", 1.0)); }"#;

#[track_caller]
fn assert_reproduced(result: &Value) {
    let ticks = &result["ticks"];
    assert!(
        ticks.as_u64() > Some(0) && [&result["checked_ticks"], &result["reproduced_ticks"]] == [ticks; 2],
        "{result:#}"
    );
}

#[test]
fn unchanged_policies_give_the_same_decisions_and_edited_ones_show_what_differs() {
    let folder = hall();
    folder.run("policy export rules");
    folder.write("rules/mean.rhai", MEAN);
    let daemon = folder.daemon("--policies rules");
    let order = |command: &str| folder.ask(&daemon, &format!("{command} --json")).json(0);
    wait_for_caps(&daemon, [500.0, 420.0]);
    eventually(|| order("approve")["recommendations"].as_array().unwrap().len(), |&count| count == 64);
    order("approve --all");
    wait_for_caps(&daemon, [500.0, 500.0]);
    order("hold r01 --for 1h");
    wait_for_caps(&daemon, [420.0, 500.0]);
    let unchanged = order("policy backtest --policies rules");
    assert_reproduced(&unchanged);
    assert_eq!(
        ["differing_ticks", "policies", "findings", "recommendations"].map(|key| &unchanged[key]),
        [&json!(0), &json!([]), &json!([]), &json!([])]
    );

    folder.write("other/caps.rhai", &folder.read("rules/caps.rhai").replace("500", "450"));
    let edited = order("policy backtest --policies other");
    assert_eq!(
        [distinct(&edited["findings"], "change"), distinct(&edited["findings"], "pattern")],
        [["dropped"], ["MEAN"]]
    );
    let changes = edited["recommendations"].as_array().unwrap();
    assert!(!changes.is_empty() && changes.iter().all(|each| each["edited"] == 450.0), "{edited}");

    // A new window, a reload and a crash are each a point at which a replay could diverge from the run.
    folder
        .write("rules/mean.rhai", &MEAN.replace("mean(\"3s\")", "max(\"7s\")").replace("\"\"", "\"edited\""));
    daemon.wait_for("findings", |found| distinct(&found["findings"], "message").contains(&"edited".into()));
    reload(&folder, &daemon, "params:", "params:\n  mean: { share: 0.5 }");
    daemon.wait_for_ticks(3);
    drop(daemon);
    let mut daemon = folder.daemon("--policies rules");
    daemon.wait_for_ticks(3);
    let offline = || folder.run("policy backtest --policies rules --data unstrand-data --json");
    offline().assert_fails(1, "leave out --data");
    daemon.process.terminate();
    let whole = offline().json(0);
    assert_reproduced(&whole);
    assert!(
        whole["ticks"].as_u64() > edited["ticks"].as_u64() && whole["differing_ticks"].as_u64() > Some(0)
    );
}
