//! NVIDIA's recording of a building system, replayed through mosquitto.

use std::collections::HashMap;

use rumqttc::{Client, Event, MqttOptions, Packet, QoS};
use serde_json::{Value, json};

use super::{OPEN, broker, free_port};
use crate::support::{Folder, assert_within, project_file, value};

/// Returns once the broker has every row. Metadata is retained, as the specification requires.
fn replay(port: u16, rows: Vec<(String, String)>) {
    let (client, mut connection) = Client::new(MqttOptions::new("bms", "127.0.0.1", port), rows.len());
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis().to_string();
    for (topic, payload) in &rows {
        client
            .publish(
                topic,
                QoS::AtLeastOnce,
                topic.contains("/Metadata/"),
                payload.replace("{{timestamp_ms}}", &now),
            )
            .unwrap();
    }
    let confirmations = connection
        .iter()
        .filter(|event| matches!(event.as_ref().unwrap(), Event::Incoming(Packet::PubAck(_))));
    assert_eq!(confirmations.take(rows.len()).count(), rows.len());
}

#[test]
#[ignore = "needs mosquitto and ../shared/data"]
fn the_recording_gives_a_site_file_its_values_and_its_contradictions() {
    let (folder, port) = (Folder::with(&[]), free_port());
    let _broker = broker(&folder, port, &format!("{OPEN}\nmax_queued_messages 0"));
    let recording = project_file("../shared/data/dsx/dsx_exemplar.csv");
    let rows = csv::Reader::from_reader(recording.as_bytes()).into_records().map(Result::unwrap);
    let (metadata, values): (Vec<_>, Vec<_>) = rows
        .map(|row| (row[1].to_owned(), row[2].to_owned()))
        .partition(|(topic, _)| topic.contains("/Metadata/"));
    replay(port, metadata);

    let drafted = folder.run(&format!("discover --broker 127.0.0.1:{port} --quiet 2s --json")).json(0);
    let draft = drafted["site_file"].as_str().unwrap();
    for line in [
        "{ id: C-E05-TAP-E1, parent: C-E-BUS-E1, limit: FILL_IN }",
        "{ id: C-F00-CDU-05, partial: true }",
        "{ id: Pod1C-E05, feeds: [C-E05-TAP-E1, C-E05-TAP-E2], cooling_loop: C-F00-CDU-05 }",
        "{ id: Pod1C-E01 }   # guess: no meter says that it serves it",
    ] {
        assert!(draft.contains(line), "{line} is not in\n{draft}");
    }
    folder.write("site.yaml", draft);
    folder.run("check site.yaml").assert_fails(2, "replace FILL_IN");
    let limit =
        |line: &str| line.replace("FILL_IN", if line.contains("parent") { "70 kW" } else { "280 kW" });
    folder.write("site.yaml", &draft.lines().map(limit).collect::<Vec<_>>().join("\n"));
    assert_eq!(folder.run("check site.yaml --json").json(0)["writable"], json!([]));

    let daemon = folder.daemon("");
    daemon.wait_for("signals", |signals| signals["sources"][0]["up"] == true);
    let last: HashMap<_, _> = values.iter().cloned().collect();
    let recorded = |end: &str| {
        let (_, payload) = last.iter().find(|(topic, _)| topic.ends_with(end)).unwrap();
        serde_json::from_str::<Value>(&payload.replace("{{timestamp_ms}}", "0")).unwrap()["value"]
            .as_f64()
            .unwrap()
    };
    let expected = [
        ("C-E-BUS-E1.power", 1e3 * recorded("BUS-E1/info/activePower/value")),
        ("C-E05-TAP-E2.current_l2", recorded("TAP-E2/current/phase2/value")),
        ("Pod1C-E05.power", 1e3 * recorded("rack05/info/power/power/value")),
        ("Pod1C-E05.flow", recorded("rack05/energyValve/flow/feedback/value")),
        ("C-F00-CDU-05.supply_temp", recorded("secondary/supply/temperature/feedback/value")),
        ("C-F00-CDU-05.dp", recorded("secondary/dp/feedback/value")),
        ("C-F00-CDU-05.supply_setpoint", 32.0),
        ("Pod1C-E05.alarm", 0.0),
    ];
    let flagged = [
        "C-E-BUS-E1 reads 16",
        "on one phase, over the limit of 100.0 A that its meter states",
        "C-E05-TAP-E1 reads 28.7 kW at no voltage",
        "C-E05-TAP-E2 reads 19.1 kW at no voltage",
        "C-F00-CDU-05 reads 0.0 L/min, but what it supplies takes",
    ];
    replay(port, values);
    let seen = daemon.wait_for("signals", |signals| {
        expected.iter().all(|&(point, number)| value(signals, point) == Some(number))
            && flagged.iter().all(|words| signals["mismatches"].to_string().contains(words))
    });
    assert_within(&seen["signals"]["site.dew_point"]["value"], 10.1, 0.03);
}

#[test]
#[ignore = "needs mosquitto"]
fn a_draft_follows_power_through_other_equipment_and_keeps_odd_ids_as_text() {
    let (folder, port) = (Folder::with(&[]), free_port());
    let _broker = broker(&folder, port, OPEN);
    let rack = "r: [1] #\"x\"";
    let objects = [
        json!({ "objectType": "PowerMeter", "objectId": "main", "servesId": ["ups", "cdu", "far\nact: {}"] }),
        json!({ "objectType": "UPS", "objectId": "ups", "servesId": [rack, "ups"] }),
        json!({ "objectType": "CDU", "objectId": "cdu", "servesId": [rack] }),
        json!({ "objectType": "PowerMeter", "objectId": "site" }),
        json!({ "objectType": "Rack", "rackLocationId": rack }),
        json!({ "objectType": 7 }),
    ];
    let row = |(number, mut object): (usize, Value)| {
        object["pointType"] = "Any".into();
        (format!("BMS/v1/PUB/Metadata/{number}"), object.to_string())
    };
    replay(port, objects.into_iter().enumerate().map(row).collect());
    let outcome = folder.run(&format!("discover --broker 127.0.0.1:{port} --quiet 2s"));
    for words in [
        "feeds: [main], cooling_loop: cdu }",
        "{ id: cdu }",
        "what is not listed (cdu)",
        "ids: { site-feed: site }",
    ] {
        assert!(outcome.stdout.contains(words), "{words} is not in\n{}", outcome.stdout);
    }
    assert!(outcome.stderr.contains("metadata that cannot be read: 1"));
    folder.write("site.yaml", &outcome.stdout.replace("FILL_IN", "50 kW"));
    folder.run("check site.yaml --json").json(0);
}
