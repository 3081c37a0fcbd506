//! `notify` against Alertmanager.

use serde_json::Value;

use super::{free_port, listening, program};
use crate::support::{Folder, Process, answer, broker, client, eventually};

fn alertmanager(folder: &Folder, port: u16) -> Process {
    folder.write("alertmanager.yml", "route: { receiver: nobody }\nreceivers: [{ name: nobody }]");
    let line = format!(
        "prometheus-alertmanager --config.file=alertmanager.yml --storage.path=alerts --cluster.listen-address= --web.listen-address=127.0.0.1:{port}"
    );
    listening(port, &mut program(folder, &line))
}

#[test]
#[ignore = "needs prometheus-alertmanager"]
fn it_gets_a_lost_feed_and_its_end_and_our_death_ends_nothing() {
    let (broker, port) = (broker(), free_port());
    let site = format!(
        "name: hall\ntick: 200ms\nfeeds: [{{ id: a, limit: 40 kW }}, {{ id: b, limit: 40 kW }}]
racks: [{{ id: r, feeds: [a, b] }}]\nnotify: {{ kind: alertmanager, url: 'http://127.0.0.1:{port}' }}
sources: [{{ id: bms, kind: mqtt, address: '{}', points: {{ a.off: {{ topic: off }} }} }}]",
        broker.address
    );
    let folder = Folder::with(&[("site.yaml", &site)]);
    let daemon = folder.daemon("");
    let lost_feeds = |is_off: &str| -> Vec<Value> {
        broker.publish("off", is_off.into());
        let url = format!("http://127.0.0.1:{port}/api/v2/alerts?filter=alertname%3D%22redundancy%22");
        serde_json::from_value(answer(client().get(url)).1).unwrap()
    };

    // What opens while the receiver is down reaches it later.
    eventually(
        || (broker.publish("off", "1".into()), daemon.api("control")).1,
        |control| control["alerts"][0]["kind"] == "redundancy",
    );
    daemon.wait_for("signals", |signals| {
        signals["sources"].to_string().contains(r#""id":"notify","up":false"#)
    });
    let _alertmanager = alertmanager(&folder, port);
    let alert = eventually(|| lost_feeds("1"), |alerts| alerts.len() == 1).remove(0);
    let labels = ["site", "entity", "severity"].map(|name| alert["labels"][name].as_str().unwrap());
    assert_eq!(labels, ["hall", "a", "critical"]);
    assert_eq!(alert["generatorURL"], format!("http://{}/health", daemon.address));
    eventually(|| lost_feeds("0"), Vec::is_empty);

    eventually(|| lost_feeds("1"), |alerts| alerts.len() == 1);
    drop(daemon);
    let alert = lost_feeds("1").remove(0);
    let year = |key: &str| alert[key].as_str().unwrap()[..4].parse::<u32>().unwrap();
    assert!(
        year("endsAt") > year("startsAt") || alert["startsAt"].as_str().unwrap().contains("-01-01T"),
        "{alert}"
    );
}
