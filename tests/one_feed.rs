//! A daemon with one feed, whose readings come from a broker that the test runs.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};
use unstrand_sim::served::Broker;

use crate::support::{Daemon, Folder, broker};

pub struct Hall {
    pub folder: Folder,
    broker: Broker,
}

impl Hall {
    pub fn new(feed: &str, policy: &str) -> Self {
        let broker = broker();
        let site = json!({
            "name": "hall", "tick": "100ms", "feeds": [{ "id": feed, "limit": "1 MW" }],
            "sources": [{ "id": "bms", "kind": "mqtt", "address": broker.address, "stale_after": "1d",
                "points": { format!("{feed}.power"): { "topic": "pdu", "json": "/kw", "time": "/at", "unit": "kW" } } }],
        });
        Self {
            folder: Folder::with(&[("site.yaml", &site.to_string()), ("rules/peak.rhai", policy)]),
            broker,
        }
    }

    pub fn start(&self) -> Daemon {
        let daemon = self.folder.daemon("--policies rules");
        daemon.wait_for("signals", |signals| signals["sources"][0]["up"] == true);
        daemon
    }

    /// A reading dated in the past fills a long window without a wait.
    pub fn publish(&mut self, kw: f64, minutes_ago: u32) {
        let at = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
            - 60.0 * f64::from(minutes_ago);
        self.broker.publish("pdu", json!({ "kw": kw, "at": at }).to_string());
    }
}

pub fn peak_over(window: &str) -> String {
    format!("fn on_feed(feed) {{\n finding(\"PEAK\", \"over {window}\", feed.power.max(\"{window}\"));\n}}")
}

pub fn finding(daemon: &Daemon, condition: impl Fn(&Value) -> bool) -> Value {
    daemon.wait_for("findings", |found| !found["findings"][0].is_null() && condition(&found["findings"][0]))["findings"][0].take()
}
