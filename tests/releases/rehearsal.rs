//! Runs a daemon that acts and takes orders for twenty simulated minutes, and collects all its outputs.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rumqttc::{Client, Event, MqttOptions, Packet, QoS};
use serde_json::{Value, json};
use unstrand::daemon::{Cycle, Daemon};
use unstrand::setup::Setup;
use unstrand_adapters::Clock;
use unstrand_model::time::Span;
use unstrand_sim::trial::START;
use unstrand_store::Store;

use crate::nvml::with_library;
use crate::support::{Folder, Process, answer, broker, client, eventually};

/// The routes that show each kind of thing in the store, with the key that holds it.
pub const STORED: [(&str, &str); 8] = [
    ("history?signal=pdu.power&from=2026-01-01T00:00:00Z&to=2026-01-02T00:00:00Z", "rows"),
    ("history?signal=n1/gpu0.power_cap&from=2026-01-01T00:00:00Z&to=2026-01-02T00:00:00Z", "rows"),
    // A period this long is served from the downsampled history.
    ("history?signal=pdu.power&from=2025-12-31T00:00:00Z&to=2026-01-01T00:15:00Z&step=5m", "rows"),
    ("history?signal=n1/gpu0.temp&from=2025-12-31T00:00:00Z&to=2026-01-01T00:15:00Z&step=15m", "rows"),
    ("audit?last=10000", "entries"),
    ("ended", "recommendations"),
    ("ended?", "findings"),
    ("control", "stopped"),
];
const ACT: &str = "sources: [{ id: plant, kind: sim, scenario: samples/scenario.yaml }]
act: { power_cap: { mode: auto }, supply_temp: { mode: auto }, flow: { mode: approve } }
prices: { currency: EUR, per_kwh: 0.14 }\n";

/// Writes `site.yaml`, unless the folder has one.
pub fn rehearse(folder: &Folder, data: &str) -> Value {
    if !folder.path("site.yaml").exists() {
        let scenario = folder.read("samples/scenario.yaml");
        let site =
            scenario.split_once("site:\n").unwrap().1.lines().map_while(|line| line.strip_prefix("  "));
        folder.write("site.yaml", &(site.map(|line| format!("{line}\n")).collect::<String>() + ACT));
    }
    let (broker, runtime) = (broker().address, tokio::runtime::Runtime::new().unwrap());
    let messages = listen(broker);
    let path = format!("{data}.yaml");
    folder.write(&path, &format!("{}publish: {{ address: '{broker}' }}", folder.read("site.yaml")));
    let setup = Setup::open(&folder.path(&path), Some(&folder.path("policies"))).unwrap();
    std::fs::remove_file(folder.path(&path)).unwrap();
    let (store, (clock, hand)) = (Store::open(&folder.path(data)).unwrap(), Clock::driven(START));
    let started =
        runtime.block_on(Daemon::start(setup, store, ([127, 0, 0, 1], 0).into(), clock.clone(), false));
    let daemon = started.unwrap_or_else(|failure| panic!("{failure}"));
    let url = |route: &str| format!("http://{}/{route}", daemon.address);
    let get = |route: &str| answer(client().get(url(route))).1;
    let order = |name: &str, body: Value| {
        let request =
            client().post(url(&format!("api/v1/{name}"))).header("Content-Type", "application/json");
        assert_eq!(answer(request.body(body.to_string())).0, 200, "{name}");
    };
    let pass = |seconds: i64| {
        runtime.block_on(async {
            for second in 1..=seconds {
                let before = daemon.inbox.received();
                hand.set(clock.now() + Span::seconds(1));
                // The plant's first seconds bring no readings.
                let arrival = daemon.inbox.wait_until(|inbox| inbox.received() > before);
                _ = tokio::time::timeout(Duration::from_secs(1), arrival).await;
                daemon.run_cycle(if second % 5 == 0 { Cycle::Tick } else { Cycle::Record }).await.unwrap();
                while daemon.metrics().store_waiting.get() > 0 {
                    tokio::task::yield_now().await;
                }
            }
        })
    };

    pass(13 * 60);
    order(
        "acknowledge",
        json!({ "ids": [get("api/v1/findings")["findings"][0]["id"]], "by": "day-shift", "why": "seen" }),
    );
    pass(10);
    let page = eventually(|| get("metrics"), |page| page.to_string().contains("unstrand_psci_ratio"));
    let agents = with_library(&[]);
    let mut agent = agents.command(&format!(
        "agent --node n9 --broker {broker} --safe-cap 420W --library lib/libnvidia-ml.so.1"
    ));
    let _agent = Process::start(agent.env("STAND_IN_GPUS", "ok"));
    let is_whole =
        |heard: &Value| heard.as_object().unwrap().len() >= 4 && heard.to_string().contains("day-shift");
    let mqtt = eventually(|| messages.lock().unwrap().clone(), is_whole);

    order("hold", json!({ "entity": "n2", "for": "1m", "by": "day-shift" }));
    pass(6 * 60);
    order("stop", json!({ "by": "night-shift", "why": "the rehearsal is over" }));
    pass(55);
    let stored = STORED.map(|(route, key)| {
        let found = get(&format!("api/v1/{route}"))[key].take();
        assert!(found.to_string().len() > 20, "{route} gave {found}");
        (route, json!({ key: found }))
    });
    runtime.block_on(daemon.stop()).unwrap();
    json!({ "metrics": metrics(page.as_str().unwrap()), "mqtt": mqtt, "stored": Value::from_iter(stored) })
}

/// The latest message on each topic.
fn listen(broker: std::net::SocketAddr) -> Arc<Mutex<Value>> {
    let mut options = MqttOptions::new("listener", broker.ip().to_string(), broker.port());
    options.set_max_packet_size(1 << 20, 1 << 20);
    let (client, mut connection) = Client::new(options, 10);
    client.subscribe("#", QoS::AtMostOnce).unwrap();
    connection.iter().find(|event| matches!(event.as_ref().unwrap(), Event::Incoming(Packet::SubAck(_))));
    let messages = Arc::new(Mutex::new(json!({})));
    let heard = messages.clone();
    std::thread::spawn(move || {
        let _client = client;
        for event in connection.iter().map_while(Result::ok) {
            if let Event::Incoming(Packet::Publish(message)) = event {
                heard.lock().unwrap()[&message.topic] = serde_json::from_slice(&message.payload).unwrap();
            }
        }
    });
    messages
}

/// The labels of each metric, keyed by metric name.
fn metrics(page: &str) -> Value {
    let label = unstrand_model::pattern(r#"[{,](\w+)=""#);
    let series = page.lines().filter(|line| !line.starts_with('#'));
    let labels =
        |line| label.captures_iter(line).map(|found| (found[1].to_owned(), Value::Null)).collect::<Value>();
    series.map(|line| (line.split(['{', ' ']).next().unwrap(), labels(line))).collect()
}
