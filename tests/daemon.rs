use serde_json::json;

use crate::one_feed::{Hall, finding, peak_over};
use crate::support::{Folder, distinct, project_file};

#[test]
fn after_kill_9_windows_and_open_findings_are_back() {
    let mut hall = Hall::new("pdu", &peak_over("1h"));
    let daemon = hall.start();
    hall.publish(90.0, 55);
    hall.publish(10.0, 30);
    let before = finding(&daemon, |finding| finding["stranded_watts"] == 90e3);
    // The store is written in order, so once a finding shows as ended there, the samples before it are in too.
    hall.folder.write("rules/marker.rhai", "fn on_site(site) { finding(\"MARKER\", \"\"); }");
    daemon.wait_for("findings", |found| distinct(&found["findings"], "pattern").len() == 2);
    std::fs::remove_file(hall.folder.path("rules/marker.rhai")).unwrap();
    daemon.wait_for("ended", |ended| ended["findings"][0]["pattern"] == "MARKER");
    drop(daemon);

    let daemon = hall.start();
    let recalled = daemon.api("findings")["findings"][0].take();
    assert_eq!((&recalled["pattern"], &recalled["since"]), (&json!("PEAK"), &before["since"]));
    assert_eq!(daemon.api("signals")["signals"]["pdu.power"]["value"], 10e3);
    let judged_again = finding(&daemon, |finding| finding["confirmed"] != recalled["confirmed"]);
    assert_eq!((&judged_again["stranded_watts"], &judged_again["since"]), (&json!(90e3), &before["since"]));
}

#[test]
fn an_edit_is_loaded_with_its_window_filled_and_a_broken_one_is_not() {
    let mut hall = Hall::new("pdu", &peak_over("10m"));
    let daemon = hall.start();
    hall.publish(90.0, 115);
    hall.publish(10.0, 30);
    finding(&daemon, |finding| finding["stranded_watts"] == 10e3);

    hall.folder.write("rules/peak.rhai", &peak_over("2h").replace("finding(", "finding(("));
    let found = daemon.wait_for("findings", |found| !found["policy_errors"][0].is_null());
    assert_eq!(
        (&found["findings"][0]["message"], &found["policy_errors"][0]["line"]),
        (&json!("over 10m"), &json!(2))
    );
    daemon.process.wait_for_output("rules/peak.rhai:2: ");
    let assessed = daemon.api("assessment");
    assert!(
        assessed["policy_errors"][0].is_null() && assessed["findings"][0]["pattern"] == "PEAK",
        "{assessed}"
    );

    hall.folder.write("rules/peak.rhai", &peak_over("2h"));
    assert_eq!(finding(&daemon, |finding| finding["message"] == "over 2h")["stranded_watts"], 90e3);
}

#[test]
fn a_steady_plant_gives_a_quiet_log_and_ids_stay_text() {
    let mut hall = Hall::new("<b>\"x\\</b>", &peak_over("1m"));
    let daemon = hall.start();
    hall.publish(50.0, 5);
    daemon.process.wait_for_output("finding open");
    let log = daemon.process.output();
    daemon.wait_for_ticks(10);
    assert_eq!(daemon.process.output(), log);

    let metrics = daemon.get("/metrics");
    assert!(
        metrics
            .contains(r#"unstrand_stranded_watts{entity="<b>\"x\\</b>",pattern="PEAK",policy="peak"} 50000"#),
        "{metrics}"
    );
    assert!(daemon.get("/healthz").contains("\"ok\""));
}

#[test]
fn a_taken_port_or_folder_is_a_clear_error_and_sigterm_a_clean_stop() {
    let hall = Hall::new("pdu", &peak_over("1m"));
    let mut daemon = hall.start();
    hall.folder
        .run(&format!("run site.yaml --data other --listen {}", daemon.address))
        .assert_fails(1, &format!("cannot listen on {}", daemon.address));
    hall.folder
        .run("run site.yaml --listen 127.0.0.1:0")
        .assert_fails(1, "unstrand-data is in use by another unstrand");
    assert_eq!(daemon.process.terminate(), Some(0));
    daemon.process.wait_for_output("stopped");
}

#[test]
fn the_simulator_as_a_source_brings_readings_jobs_and_recommendations() {
    let policy = "fn on_job(job) { finding(\"JOB\", job.state); for node in job.nodes { propose_power_cap(node, 700); } }";
    let folder =
        Folder::with(&[("site.yaml", &project_file("deploy/simulated.yaml")), ("rules/jobs.rhai", policy)]);
    let daemon = folder.daemon("--policies rules");
    let recommended =
        daemon.wait_for("recommendations", |found| !found["recommendations"][0].is_null())["recommendations"]
            [0]
        .take();
    assert_eq!(
        (&recommended["kind"], &recommended["from"], &recommended["status"]),
        (&json!("power_cap"), &json!(420.0), &json!("proposed"))
    );
    assert_eq!(distinct(&daemon.api("findings")["findings"], "message"), ["running", "waiting"]);
}
