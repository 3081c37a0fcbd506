//! A rule on a signal of the site's own, from its test to the webhook that it reaches.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::Value;

use crate::cdu::Cdu;
use crate::mock::Mock;
use crate::support::{Folder, broker, eventually};

const HALL: &str = "name: hall\ntick: 200ms\ntime_zone: America/New_York
signals: { valve: { unit: '%', min: 0, max: 100 }, pump_speed: { unit: rpm } }
cooling_loops: [{ id: cdu, labels: { room: '<east>' } }, { id: other }]\n";
const RULE: &str = r#"fn on_cooling_loop(cooling) {
    if cooling.labels.room != "" && cooling.valve.max("2s") > 0.95 {
        finding("VALVE", `is wide open in ${cooling.labels.room}`, #{ severity: "warning" });
    }
    if cooling.valve.known { finding("QUIET", "is only for the console"); }
}"#;

struct Webhook {
    mock: Mock,
    messages: Arc<Mutex<Vec<Value>>>,
    is_down: Arc<AtomicBool>,
}

impl Webhook {
    fn start() -> Self {
        let (messages, is_down) = (Arc::<Mutex<Vec<Value>>>::default(), Arc::<AtomicBool>::default());
        let (kept, fails) = (messages.clone(), is_down.clone());
        let mock = Mock::start(None, move |_, body| match fails.load(Ordering::Relaxed) {
            true => StatusCode::SERVICE_UNAVAILABLE.into_response(),
            false => {
                kept.lock().unwrap().push(serde_json::from_slice(body).unwrap());
                StatusCode::OK.into_response()
            }
        });
        Self { mock, messages, is_down }
    }

    /// All notices that have come in one list of the messages.
    fn notices(&self, list: &str) -> Vec<Value> {
        self.messages
            .lock()
            .unwrap()
            .iter()
            .flat_map(|message| message[list].as_array().unwrap().clone())
            .collect()
    }
}

#[test]
fn a_valves_position_reaches_a_webhook_the_history_the_console_and_the_metrics() {
    let (broker, webhook) = (broker(), Webhook::start());
    let site = format!(
        "{HALL}notify: [{{ kind: webhook, url: '{}/secret-path' }}]
sources: [{{ id: bms, kind: mqtt, address: '{}', points: {{ cdu.valve: {{ topic: v }}, cdu.pump_speed: {{ topic: p }} }} }}]",
        webhook.mock.url, broker.address
    );
    let folder = Folder::with(&[("site.yaml", &site), ("rules/valve.rhai", RULE)]);
    let daemon = folder.daemon("--policies rules");
    let publish = |percent: &str| {
        [("v", percent), ("p", "1450")].map(|(topic, text)| broker.publish(topic, text.into()))
    };
    let opened = eventually(|| (publish("98"), webhook.notices("opened")).1, |opened| !opened.is_empty());
    let fields =
        ["type", "name", "entity", "severity", "message"].map(|key| opened[0][key].as_str().unwrap());
    assert_eq!(fields, ["finding", "VALVE", "cdu", "warning", "is wide open in <east>"]);
    let route =
        opened[0]["link"].as_str().unwrap().strip_prefix(&format!("http://{}", daemon.address)).unwrap();
    assert!(daemon.get(route).contains("is wide open in &lt;east&gt;"));

    let (metrics, page) = (daemon.get("/metrics"), daemon.get("/cooling"));
    for line in [
        "unstrand_cooling_loop_own_valve_ratio{entity=\"cdu\"} 0.98",
        "unstrand_cooling_loop_own_pump_speed{entity=\"cdu\"} 1450",
        "unstrand_label{entity=\"cdu\",name=\"room\",value=\"<east>\"} 1",
    ] {
        assert!(metrics.contains(line), "{metrics}");
    }
    assert!(page.contains("&lt;east&gt;") && page.contains("rpm"), "{page}");
    eventually(|| folder.ask(&daemon, "history cdu.valve --last 1m").stdout, |rows| rows.contains("98%"));

    webhook.is_down.store(true, Ordering::Relaxed);
    let health = eventually(
        || (publish("40"), daemon.api("signals")["sources"].to_string()).1,
        |sources| sources.contains("503"),
    );
    assert!(!health.contains("secret-path") && !daemon.process.output().contains("secret-path"), "{health}");
    daemon.wait_for_ticks(3);
    webhook.is_down.store(false, Ordering::Relaxed);
    let ended = eventually(|| webhook.notices("ended"), |ended| !ended.is_empty());
    assert_eq!((ended.len(), &ended[0]["name"], webhook.notices("opened").len()), (1, &opened[0]["name"], 1));

    publish("140");
    daemon.wait_for("signals", |signals| signals["signals"]["cdu.valve"]["quality"] == "bad");
}

#[test]
fn an_approval_that_waits_too_long_is_sent_and_ends_when_it_is_given_but_not_at_an_exit() {
    let ((_cdu, folder), webhook) = (Cdu::start("approve", 20.0, 25.0), Webhook::start());
    let notify = format!("\nnotify: {{ kind: webhook, url: '{}', approval_wait: 2s }}", webhook.mock.url);
    folder.write(
        "site.yaml",
        &[folder.read("site.yaml").replace("name: hall", "name: waiting"), notify].concat(),
    );
    let mut first = folder.daemon("--policies rules");
    let has_approval = |notices: &Vec<Value>| notices.iter().any(|notice| notice["type"] == "approval");
    eventually(|| webhook.notices("opened"), has_approval);
    first.wait_for_ticks(10);
    assert_eq!((first.process.terminate(), has_approval(&webhook.notices("ended"))), (Some(0), false));
    webhook.messages.lock().unwrap().clear();
    let daemon = folder.daemon("--policies rules");
    eventually(|| webhook.notices("opened"), has_approval);
    folder.ask(&daemon, "approve --all").assert_prints(0, &[]);
    eventually(|| webhook.notices("ended"), has_approval);
}

#[test]
fn a_rule_on_the_local_time_is_tested_on_the_sites_clock() {
    let rule = r#"fn on_cooling_loop(c) {
    let now = c.site.local_time;
    if now.weekday == "sunday" && now.hour == 3 && c.valve.now > 0.5 { finding("NIGHT", "is open"); }
}"#;
    // The clocks go forward at 2:00 on that day.
    let test = "site: { time_zone: America/New_York, signals: { valve: { unit: '%' } }, cooling_loops: [{ id: cdu }] }
cases:
  - name: an hour is skipped
    start: 2027-03-14 01:58
    series: { cdu.valve: 60% }
    expect: [{ at: 1m, findings: [] }, { at: 3m, findings: [{ pattern: NIGHT, entity: cdu }] }]";
    let folder = Folder::with(&[("rules/night.rhai", rule), ("rules/night.test.yaml", test)]);
    folder.run("policy test --policies rules").assert_prints(0, &[]);
}

#[test]
fn an_export_supplies_a_signal_of_the_sites_own() {
    let source = "sources: [{ id: bms, kind: csv, path: v.csv, time: { column: time }, points: { cdu.valve: { column: valve } } }]";
    let rows = "time,valve\n2026-03-01T12:00:00Z,20\n2026-03-01T12:01:00Z,60\n";
    let folder = Folder::with(&[
        ("site.yaml", &format!("{HALL}{source}")),
        ("v.csv", rows),
        ("rules/valve.rhai", RULE),
    ]);
    assert_eq!(
        folder.run("assess site.yaml --policies rules --json").json(0)["signals"]["cdu.valve"]["max"],
        0.6
    );
}

#[test]
fn check_lists_freezes_and_floors_and_warns_of_those_that_do_nothing() {
    let site = "name: hall\nracks: [{ id: r }]\nnodes: [{ id: n, rack: r, gpus: 1, gpu_cap: { max: 700 W } }]
act: { freeze: { from: 2020-03-01T00:00Z, until: 2020-03-02T00:00Z, why: launch } }
floors: [{ partition: bach, gpu_cap: 500 W }]";
    let words = ["Freezes and floors", "(launch) is over", "no rack has the partition"];
    Folder::with(&[("site.yaml", site)]).run("check site.yaml").assert_prints(0, &words);
}

#[test]
fn a_mistake_in_the_sites_own_keys_says_what_to_do() {
    let bacnet =
        "sources: [{ id: b, kind: bacnet, address: localhost, points: { cdu.supply_setpoint: { object: AV 1,";
    for (keys, advice) in [
        ("signals: { flow: { unit: '%' } }".into(), "is a built-in signal"),
        ("signals: { racks: {} }".into(), "already means something"),
        ("signals: { Valve Position: {} }".into(), "small letters"),
        (
            "feeds: [{ id: p1, limit: 9 kW }, { id: p2, limit: 9 kW }]\nsources: [{ id: s, kind: snmp, address: 'pdu{n}', community: { env: C },
              profile: apc-pdu, entity: 'p[1-2]', points: { site.power: { oid: 1.3.6.1.4.1.1.0, unit: W } } }]".into(),
            "could be on any of this source's devices",
        ),
        ("time_zone: Mars/Olympus".into(), "not a known zone"),
        ("act: { freeze: { days: [sat] } }".into(), "needs the site's `time_zone`"),
        ("act: { freeze: { from: 2027-03-01, until: 2027-03-02 } }".into(), "could be in any zone"),
        ("floors: [{ label: { tier: gold }, gpu_cap: 500 W }]".into(), "check its spelling"),
        (format!("{bacnet} writable: true, priority: 8 }} }} }}]"), "between 9 and 14"),
        (format!("{bacnet} writable: true }} }} }}]"), "needs a `priority`"),
        (
            format!(
                "act: {{ supply_temp: {{ mode: auto, heartbeat: none }} }}\n{bacnet} writable: true, priority: 9 }} }} }}]"
            ),
            "would outlast a crash",
        ),
    ] {
        let site: String = format!(
            "name: hall\ncooling_loops: [{{ id: cdu, supply_temp: {{ safe: 20 C }} }}]\n{keys}",
            keys = keys as String
        );
        Folder::with(&[("site.yaml", &site)]).run("check site.yaml").assert_fails(2, advice);
    }
}
