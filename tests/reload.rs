//! Reloading the site file on SIGHUP.

use serde_json::json;
use unstrand_model::version;

use crate::one_feed::{Hall, finding, peak_over};
use crate::operate::hall;
use crate::support::{Daemon, Folder, distinct};

/// Returns once the daemon runs the site file with `from` replaced.
pub fn reload(folder: &Folder, daemon: &Daemon, from: &str, to: &str) {
    let text = folder.read("site.yaml").replace(from, to);
    assert_ne!(text, folder.read("site.yaml"));
    folder.write("site.yaml", &text);
    daemon.process.signal("HUP");
    daemon.wait_for("status", |status| status["site_version"] == json!(version::of(&text)));
}

#[test]
fn a_reload_keeps_windows_and_findings_though_the_entities_move() {
    let mut hall = Hall::new("pdu", &peak_over("1h"));
    let daemon = hall.start();
    hall.publish(90.0, 55);
    hall.publish(10.0, 30);
    let before = finding(&daemon, |finding| finding["stranded_watts"] == 90e3);

    reload(&hall.folder, &daemon, r#""feeds":["#, r#""feeds":[{"id":"new","limit":"5 kW"},"#);
    let after = finding(&daemon, |finding| finding["site_version"] != before["site_version"]);
    assert_eq!(
        [&after["entity"], &after["stranded_watts"], &after["since"]],
        [&json!("pdu"), &json!(90e3), &before["since"]]
    );
    daemon.wait_for("signals", |signals| signals["sources"][0]["up"] == true);
    hall.publish(95.0, 0);
    finding(&daemon, |finding| finding["stranded_watts"] == 95e3);
    let past = daemon.api("history?signal=pdu.power&last=2h");
    assert_eq!(past["rows"][0]["value"], 90e3);
}

#[test]
fn a_file_with_any_mistake_changes_nothing_and_stands_as_an_alert() {
    let hall = Hall::new("pdu", &peak_over("1m"));
    let (daemon, folder) = (hall.start(), &hall.folder);
    let good = folder.read("site.yaml");
    for (tail, words) in [
        (r#","racks":[{"id":"r","feeds":["pdux"]}]}"#, "did you mean `pdu`?"),
        (r#","params":{"peak":{"windw":"1m"}}}"#, "windw"),
        (r#","http":{"tokens":[{"name":"a","role":"view","token":{"file":"absent.token"}}]}}"#, "absent"),
    ] {
        folder
            .write("site.yaml", &(good.replace("1 MW", "2 MW").strip_suffix('}').unwrap().to_owned() + tail));
        daemon.process.signal("HUP");
        let is_told = |status: &serde_json::Value| {
            status["control"]["alerts"][0]["message"].as_str().is_some_and(|text| text.contains(words))
        };
        let status = daemon.wait_for("status", is_told);
        assert_eq!(status["site_version"], json!(version::of(&good)));
    }
    folder.write("site.yaml", &good);
    reload(folder, &daemon, "1 MW", "900 kW");
    assert_eq!(daemon.api("control")["alerts"], json!([]));
}

#[test]
fn caps_that_the_new_file_no_longer_allows_go_to_their_safe_values_first() {
    let folder = hall();
    let daemon = folder.daemon("--policies rules");
    let before = daemon.wait_for("audit?last=10000", |audit| {
        let entries = audit["entries"].as_array().unwrap().iter();
        let raised = entries.filter(|entry| entry["event"] == "confirmed" && entry["to"] == 500.0);
        raised.flat_map(|entry| entry["targets"].as_array().unwrap()).count() >= 64
    });
    reload(&folder, &daemon, "{ mode: auto, only: [pdu-1a] }", "{ mode: auto, only: [r02] }");

    let entries = daemon.wait_for("audit?last=10000", |audit| {
        distinct(&audit["entries"], "event").contains(&"loaded".into())
    })["entries"]
        .take();
    let lowered = entries
        .as_array()
        .unwrap()
        .iter()
        .filter(|entry| !before["entries"].as_array().unwrap().contains(entry))
        .filter(|entry| entry["event"] == "confirmed" && entry["to"] == 420.0);
    let nodes: std::collections::BTreeSet<_> = lowered
        .flat_map(|entry| entry["targets"].as_array().unwrap())
        .map(|gpu| &gpu.as_str().unwrap()[..3])
        .collect();
    assert_eq!(Vec::from_iter(nodes), ["n01", "n02", "n03", "n04"]);
}

#[test]
fn a_hold_on_an_id_that_is_gone_refuses_a_reload_and_stops_a_restart() {
    let folder = hall();
    let daemon = folder.daemon("--policies rules");
    folder.ask(&daemon, "hold r01 --for 4h --json").json(0);
    folder.write("site.yaml", &folder.read("site.yaml").replace("r01", "r01x"));
    daemon.process.signal("HUP");
    daemon.process.wait_for_output("r01 is on hold, and the new file has no such id");
    drop(daemon);
    assert_eq!(folder.daemon("--policies rules").api("control")["stopped"]["by"], "unstrand");
}
