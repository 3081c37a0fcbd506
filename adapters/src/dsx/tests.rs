use std::path::Path;

use serde_json::{Value, json};
use tokio::net::TcpListener;
use unstrand_model::problem::KeyPath;
use unstrand_model::reading::Quality;
use unstrand_model::time::Span;

use super::bus::Bus;
use super::{File, Metadata};
use crate::clock::Clock;
use crate::inbox::Inbox;
use crate::testing::broker::Session;
use crate::testing::{Harness, START, site_with_gpus};

struct Bms {
    harness: Harness,
    broker: Session,
    marks: u32,
}

impl Bms {
    async fn start(keys: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let harness = Harness::start(&format!(
            "  - {{ id: bms, kind: dsx, address: '{}', {keys} }}",
            listener.local_addr().unwrap()
        ));
        let mut bms = Self { harness, broker: Session::accept(&listener, 2).await, marks: 0 };
        bms.describe("mark", "PowerMeter/ActivePower", json!({ "objectId": "c", "engUnit": "W" })).await;
        bms
    }

    async fn describe(&mut self, tag: &str, kind: &str, mut metadata: Value) {
        let (object, point) = kind.split_once('/').unwrap();
        (metadata["objectType"], metadata["pointType"]) = (object.into(), point.into());
        self.broker.publish(&format!("BMS/v1/PUB/Metadata/x/{tag}"), &metadata.to_string(), true).await;
    }

    /// Publishes a value, and returns once the source has processed it.
    async fn send(&mut self, tag: &str, value: impl Into<Value>, quality: i32) {
        self.marks += 1;
        for (tag, value, quality) in [(tag, value.into(), quality), ("mark", self.marks.into(), 1)] {
            let message = json!({ "value": value, "timestamp": self.harness.now().0, "quality": quality });
            self.broker.publish(&format!("BMS/v1/PUB/Value/x/{tag}"), &message.to_string(), false).await;
        }
        let mark = f64::from(self.marks);
        self.harness.until(|harness| harness.value("c.power") == Some(mark)).await;
    }

    async fn describe_setpoint(&mut self, tag: &str) {
        let metadata = json!({ "objectId": "cdu", "engUnit": "C", "processArea": ["Supply", "Seccondary"], "isSetpoint": true });
        self.describe(tag, "CDU/LiquidTemperature", metadata).await;
    }

    /// The next message that the source publishes.
    async fn next_published(&mut self) -> (String, Value) {
        let packet = self.broker.receive().await;
        let (topic, payload) = packet[2..].split_at(packet[1].into());
        (String::from_utf8(topic.into()).unwrap(), serde_json::from_slice(payload).unwrap())
    }
}

#[tokio::test]
async fn a_value_counts_once_its_metadata_has_come_and_only_at_quality_1() {
    let mut bms = Bms::start("ids: { r: Hall-R1 }").await;
    bms.send("p", 47.8, 1).await;
    assert_eq!(bms.harness.quality("r.power"), Quality::Missing);
    bms.describe("p", "Rack/RackPower", json!({ "rackLocationId": "Hall-R1", "engUnit": "kW" })).await;
    bms.harness.until(|harness| harness.value("r.power") == Some(47_800.0)).await;
    for (value, quality, words) in [
        (json!(50), 0, "quality 0"),
        (json!(50), 192, "quality 192"),
        (Value::Null, 1, "null"),
        (json!(-5), 1, "impossible"),
    ] {
        bms.send("p", value, quality).await;
        assert!(
            bms.harness.quality("r.power") == Quality::Bad && bms.harness.note("r.power").contains(words),
            "{words}"
        );
    }
    bms.send("p", 48, 1).await;
    bms.harness.advance(Span::seconds(200));
    assert_eq!(bms.harness.value("r.power"), Some(48_000.0));
    bms.harness.advance(Span::seconds(60));
    assert_eq!(bms.harness.quality("r.power"), Quality::Stale);

    bms.describe("q", "PowerMeter/ActivePower", json!({ "objectId": "a", "engUnit": "kVA" })).await;
    bms.send("q", 10, 1).await;
    assert!(bms.harness.note("a.power").contains("`kVA` is no power"));
}

#[tokio::test]
async fn two_points_for_one_signal_must_agree_unless_one_is_ignored() {
    for (keys, after_change) in [("", None), ("ignore: [old/sp]", Some(30.0))] {
        let mut bms = Bms::start(keys).await;
        for tag in ["old/sp", "new/sp"] {
            bms.describe_setpoint(tag).await;
            bms.send(tag, 32, 1).await;
        }
        assert_eq!(bms.harness.value("cdu.supply_setpoint"), Some(32.0));
        bms.send("new/sp", 30, 1).await;
        assert_eq!(bms.harness.value("cdu.supply_setpoint"), after_change);
        assert_eq!(
            bms.harness.note("cdu.supply_setpoint").contains("32.0 °C at x/old/sp"),
            after_change.is_none()
        );
    }
}

#[tokio::test]
async fn any_leak_is_an_alarm_and_an_unread_detector_is_no_all_clear() {
    let mut bms = Bms::start("").await;
    bms.describe("leak", "Rack/RackLeakDetect", json!({ "rackLocationId": "r" })).await;
    bms.describe("fault", "Rack/RackLeakSensorFault", json!({ "rackLocationId": "r" })).await;
    for (tag, value, quality, alarm) in
        [("leak", 0, 1, None), ("fault", 0, 1, Some(0.0)), ("fault", 0, 0, None), ("leak", 1, 1, Some(1.0))]
    {
        bms.send(tag, value, quality).await;
        assert_eq!(bms.harness.value("r.alarm"), alarm, "{tag} {value} {quality}");
        assert_eq!(bms.harness.value("r.leak"), Some(f64::from(value)), "{tag} {value} {quality}");
    }
}

#[tokio::test]
async fn the_dew_point_is_the_highest_of_the_indoor_sensors_that_belong_together() {
    let mut bms = Bms::start("").await;
    for (area, temp, humidity) in [("ColdAisle", 25, 60), ("HotAisle", 35, 25), ("Outdoor", 30, 95)] {
        for (point, unit, value) in [("AirTemperature", "C", temp), ("AirRelativeHumidity", "%RH", humidity)]
        {
            let (tag, metadata) = (
                format!("{area}/{point}"),
                json!({ "objectId": "s", "engUnit": unit, "processArea": [area] }),
            );
            bms.describe(&tag, &format!("Sensor/{point}"), metadata).await;
            bms.send(&tag, value, 1).await;
        }
    }
    assert!((bms.harness.value("site.dew_point").unwrap() - 16.7).abs() < 0.05);
    bms.describe("lone", "Sensor/AirRelativeHumidity", json!({ "objectId": "t", "engUnit": "%" })).await;
    bms.send("lone", 50, 1).await;
    let on_rack = json!({ "associateId": "r", "engUnit": "C" });
    bms.describe("rear", "Sensor/AirTemperature", on_rack).await;
    bms.send("rear", 44, 1).await;
    assert!((bms.harness.value("site.dew_point").unwrap() - 16.7).abs() < 0.05);
    // Two instruments in one area measure the same air.
    let humid = json!({ "objectId": "u", "engUnit": "%", "processArea": ["ColdAisle"] });
    bms.describe("second", "Sensor/AirRelativeHumidity", humid).await;
    bms.send("second", 80, 1).await;
    assert!((bms.harness.value("site.dew_point").unwrap() - 21.3).abs() < 0.05);
}

#[tokio::test]
async fn values_are_lost_with_the_building_systems_heartbeat() {
    let mut bms = Bms::start("").await;
    bms.describe("beat", "System/HeartbeatTimestampBms", json!({ "objectId": "BMS" })).await;
    bms.describe("other", "System/HeartbeatTimestampBms", json!({ "objectId": "BMS", "scope": "cooling" }))
        .await;
    bms.send("beat", 1, 1).await;
    bms.harness.advance(Span::seconds(30));
    bms.send("other", 1, 1).await;
    bms.harness.until(|harness| harness.is_up("bms")).await;
    assert_eq!(bms.harness.quality("c.power"), Quality::Good);
    bms.harness.advance(Span::seconds(10));
    bms.harness.until(|harness| harness.is_down("bms", "heartbeat has stopped")).await;
    assert_eq!(bms.harness.quality("c.power"), Quality::Bad);
}

#[tokio::test]
async fn requests_and_heartbeats_go_only_where_metadata_grants_them() {
    let mut bms = Bms::start("integration: us").await;
    let request = |owner| json!({ "objectId": "cdu", "engUnit": "F", "integration": owner });
    bms.describe("theirs", "CDU/LiquidTemperatureSpRequest", request("them")).await;
    bms.describe(
        "beat",
        "System/HeartbeatTimestampIntegration",
        json!({ "objectId": "us", "integration": "us" }),
    )
    .await;
    bms.describe(
        "echo",
        "System/HeartbeatEchoIntegration",
        json!({ "objectId": "BMS", "integration": "us" }),
    )
    .await;
    bms.describe("pulse", "System/HeartbeatTimestampBms", json!({ "objectId": "BMS" })).await;
    bms.send("pulse", 1234, 1).await;
    assert_eq!(bms.harness.value("cdu.heartbeat"), Some(1234.0));

    bms.harness.set("cdu.supply_setpoint", 25.0);
    bms.harness.set("cdu.heartbeat", 1.0);
    let now = bms.harness.now().0;
    assert_eq!(
        bms.next_published().await,
        ("BMS/v1/us/Value/x/beat".into(), json!({ "value": now, "timestamp": now, "quality": 1 }))
    );
    assert_eq!(bms.next_published().await.1["value"], 1234);
    assert!(
        bms.harness.inbox.take_all().1.refusals[0]
            .1
            .contains("LiquidTemperatureSpRequest of this CDU for `us`")
    );

    bms.describe("ours", "CDU/LiquidTemperatureSpRequest", request("us")).await;
    bms.describe_setpoint("sp").await;
    bms.send("sp", 24, 1).await;
    // It is too soon for another heartbeat to be published.
    bms.harness.set("cdu.heartbeat", 2.0);
    bms.harness.set("cdu.supply_setpoint", 25.0);
    let expected =
        ("BMS/v1/us/Value/x/ours".to_owned(), json!({ "value": 77.0, "timestamp": now, "quality": 1 }));
    assert_eq!(bms.next_published().await, expected);

    // The request is repeated while it is in force, but not after an operator has set another value.
    for (in_force, topics) in [(25, &["beat", "echo", "ours"][..]), (22, &["beat", "echo"]), (22, &["beat"])]
    {
        for _ in 0..4 {
            bms.harness.advance(Span::seconds(25));
            bms.send("pulse", 1, 1).await;
        }
        bms.send("sp", in_force, 1).await;
        bms.harness.set("cdu.heartbeat", 3.0);
        for topic in topics {
            assert_eq!(bms.next_published().await.0, format!("BMS/v1/us/Value/x/{topic}"));
        }
    }
}

#[tokio::test]
async fn a_misspelt_id_or_integration_takes_the_source_down() {
    for (keys, words) in
        [("ids: { r: R-1 }", "no metadata names `R-1`"), ("integration: unstand", "for `unstand`")]
    {
        let mut bms = Bms::start(keys).await;
        bms.send("any", 1, 1).await;
        bms.harness.advance(Span::seconds(5));
        bms.harness.until(|harness| harness.is_down("bms", words)).await;
    }
}

#[test]
fn the_millionth_point_is_followed_and_the_next_is_not() {
    let site = site_with_gpus();
    let file: File = serde_json::from_value(json!({ "address": "127.0.0.1" })).unwrap();
    let config = file.resolve(&site, Path::new("site.yaml"), &KeyPath::default()).unwrap();
    let sender = Inbox::default().sender("bms", Clock::driven(START).0);
    let mut bus = Bus::new(&config, &site, &sender);
    (1..1_000_000).for_each(|number: u32| bus.describe(&number.to_string(), None));

    let mut power_after_message = |tag: &str, feed: &str| {
        let metadata = json!({ "objectType": "PowerMeter", "pointType": "ActivePower", "objectId": feed, "engUnit": "W" });
        bus.describe(tag, Metadata::parse(metadata.to_string().as_bytes()));
        bus.take(tag, json!({ "value": 7, "timestamp": START.0, "quality": 1 }).to_string().as_bytes());
        bus.value(site.point(&format!("{feed}.power")).unwrap())
    };
    assert_eq!(power_after_message("last", "a"), Some(7.0));
    assert_eq!(power_after_message("one too many", "b"), None);
    // A point that was seen before the limit was reached is still tracked.
    assert_eq!(power_after_message("1", "c"), Some(7.0));
}
