use tokio::net::{TcpListener, TcpSocket};
use unstrand_model::reading::Quality;
use unstrand_model::time::Span;

use crate::testing::broker::Session;
use crate::testing::{Harness, START};

fn source(port: u16, points: &str) -> String {
    format!("  - {{ id: m, kind: mqtt, address: '127.0.0.1:{port}', points: {{ {points} }} }}")
}

async fn connected(points: &str, topics: usize) -> (Harness, Session) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    (
        Harness::start(&source(listener.local_addr().unwrap().port(), points)),
        Session::accept(&listener, topics).await,
    )
}

const TIMED: &str = "a.power: { topic: t, json: /kw, time: /at, unit: kW }";

#[tokio::test]
async fn plain_and_json_payloads_are_read() {
    let points =
        "a.power: { topic: plain, unit: kW }, cdu.supply_temp: { topic: doc, json: /supply, unit: F },
      cdu.flow: { topic: doc, json: /pumps/1/flow, unit: L/s }, cdu.alarm: { topic: doc, json: /leak }";
    let (mut harness, mut broker) = connected(points, 2).await;
    broker.publish("plain", " 81.2\r\n", false).await;
    broker.publish("doc", r#"{"supply": 77, "pumps": [{}, {"flow": "2.5"}], "leak": true}"#, false).await;
    harness.until_received(4).await;
    assert_eq!(
        ["a.power", "cdu.supply_temp", "cdu.flow", "cdu.alarm"].map(|point| harness.value(point)),
        [81_200.0, 25.0, 150.0, 1.0].map(Some)
    );
}

#[tokio::test]
async fn what_is_no_number_is_bad_and_never_zero() {
    let (mut harness, mut broker) =
        connected("a.power: { topic: t, json: /kw, unit: kW }, b.power: { topic: t, unit: kW }", 1).await;
    let payloads = [
        "",
        "NaN",
        "false",
        "1e400",
        "-5",
        "{",
        r#"{"kw": null}"#,
        r#"{"kw": ""}"#,
        r#"{"kw": false}"#,
        r#"{"kw": [1]}"#,
        r#"{"kW": 1}"#,
        r#"{"kw": 1.4e14}"#,
    ];
    for (index, payload) in (1..).zip(payloads) {
        broker.publish("t", payload, false).await;
        harness.until_received(2 * index).await;
        assert_eq!(
            (harness.quality("a.power"), harness.quality("b.power")),
            (Quality::Bad, Quality::Bad),
            "{payload}"
        );
    }
}

#[tokio::test]
async fn a_retained_value_of_unknown_age_is_not_fresh_and_displaces_nothing() {
    let (mut harness, mut broker) = connected("a.power: { topic: t, unit: kW }", 1).await;
    for (count, payload, is_retained, expected) in
        [(1, "10", true, None), (2, "20", false, Some(20e3)), (3, "10", true, Some(20e3))]
    {
        broker.publish("t", payload, is_retained).await;
        harness.until_received(count).await;
        assert_eq!(
            (harness.value("a.power"), harness.quality("a.power") == Quality::Stale),
            (expected, expected.is_none())
        );
    }
}

#[tokio::test]
async fn a_value_is_aged_by_its_own_timestamp() {
    let seconds = START.0 / 1000;
    for (stamp, age, quality) in [
        (format!("{}", seconds - 30), 30, Quality::Good),
        (format!("{}", (seconds - 30) * 1000), 30, Quality::Good),
        (format!("\"{}\"", (seconds - 30) * 1_000_000), 30, Quality::Good),
        ("\"2026-03-01T12:59:30+01:00\"".into(), 30, Quality::Good),
        (format!("{}", seconds - 3600), 3600, Quality::Stale),
        (format!("{}", seconds + 2), 0, Quality::Good),
        (format!("{}", seconds + 3600), 0, Quality::Bad),
        ("\"2026-03-01T12:00:00\"".into(), 0, Quality::Bad),
        ("0".into(), 0, Quality::Bad),
    ] {
        let (mut harness, mut broker) = connected(TIMED, 1).await;
        broker.publish("t", &format!(r#"{{"kw": 5, "at": {stamp}}}"#), true).await;
        harness.until_received(1).await;
        assert_eq!(
            (harness.age("a.power"), harness.quality("a.power")),
            (Some(Span::seconds(age)), quality),
            "{stamp}"
        );
    }
}

#[tokio::test]
async fn a_value_repeated_every_100_seconds_is_not_stale_in_between() {
    let (mut harness, mut broker) = connected("a.power: { topic: t, unit: kW }", 1).await;
    broker.publish("t", "5", false).await;
    harness.until_received(1).await;
    harness.advance(Span::seconds(205));
    assert_eq!(harness.quality("a.power"), Quality::Good);
    harness.advance(Span::seconds(100));
    assert_eq!(harness.quality("a.power"), Quality::Stale);
}

#[tokio::test]
async fn a_large_message_is_read_and_one_past_the_limit_stops_nothing_else() {
    let (mut harness, mut broker) =
        connected("a.power: { topic: big, json: /kw, unit: kW }, b.power: { topic: small, unit: kW }", 2)
            .await;
    let padded = |size: usize| format!(r#"{{"kw": 5}}{}"#, " ".repeat(size - 9));
    broker.publish("big", &padded(1 << 20), false).await;
    harness.until_received(1).await;
    assert_eq!(harness.value("a.power"), Some(5e3));

    broker.publish("big", &padded((1 << 20) + 1), true).await;
    broker.publish("small", "7", false).await;
    harness.until_received(3).await;
    assert!(harness.value("a.power").is_none() && harness.note("a.power").contains("limit of 1 MiB"));
    assert_eq!(harness.value("b.power"), Some(7e3));
}

#[tokio::test]
async fn thousands_of_topics_are_subscribed_to_a_late_broker_and_again_after_its_restart() {
    // Bound but not listening, so the port is ours and refuses connections.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let points: String =
        (1..=3000).map(|node| format!("n{node}.power: {{ topic: hall/n{node}, unit: W }},")).collect();
    let mut harness = Harness::start(&source(socket.local_addr().unwrap().port(), &points));
    harness.until(|harness| harness.is_down("m", "no connection to the broker")).await;

    let listener = socket.listen(8).unwrap();
    for watts in [100, 200] {
        let mut broker = Session::accept(&listener, 3000).await;
        broker.publish("hall/n3000", &watts.to_string(), false).await;
        harness
            .until(|harness| harness.is_up("m") && harness.value("n3000.power") == Some(watts.into()))
            .await;
    }
}

#[tokio::test]
async fn a_refused_subscription_is_reported_on_its_point() {
    let (mut harness, _broker) =
        connected("a.power: { topic: open, unit: W }, b.power: { topic: secret, unit: W }", 2).await;
    harness.until_received(1).await;
    assert!(
        harness.note("b.power").contains("refused the subscription")
            && harness.quality("a.power") == Quality::Missing
    );
}

#[test]
fn a_local_timestamp_is_read_in_the_sources_zone() {
    let zone = unstrand_model::site::time_zone("Europe/Berlin").unwrap();
    // The clocks go back at 01:00 UTC, so 02:29 comes twice.
    for now in ["2026-10-25T00:30:00Z", "2026-10-25T01:30:00Z"] {
        let (clock, _hand) = crate::clock::Clock::driven(now.parse().unwrap());
        let age = |zone| crate::values::age_in_zone(&"2026-10-25T02:29:00".into(), zone, &clock);
        assert_eq!(age(Some(&zone)), Ok(Span::minutes(1)), "{now}");
        assert!(age(None).unwrap_err().1.contains("`zone`"));
    }
}
