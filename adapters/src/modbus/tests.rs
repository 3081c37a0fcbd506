use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use proptest::prelude::*;
use proptest::sample::select;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use unstrand_model::message::Fault;
use unstrand_model::reading::Quality;
use unstrand_model::time::Span;

use super::encoding::{Encoding, Order, Type};
use super::profile::BUILT_IN;
use crate::testing::{Harness, parse, seeded};

const TYPES: [Type; 8] =
    [Type::U16, Type::I16, Type::U32, Type::I32, Type::U64, Type::I64, Type::F32, Type::F64];

#[derive(Clone, Copy, Debug, PartialEq)]
struct Query {
    unit: u8,
    function: u8,
    start: u16,
    count: u16,
}

enum Reply {
    Words(Vec<u16>),
    Exception(u8),
    /// Sent only once another request has come on the same connection.
    Late(Vec<u16>),
    Never,
    HangUp,
}

/// A device written from the protocol's frame layout, so that it can misbehave.
struct Device {
    port: u16,
    queries: Arc<Mutex<Vec<Query>>>,
    connections: Arc<AtomicUsize>,
}

impl Device {
    /// `answer` also gets the number of requests before this one.
    async fn start(answer: fn(Query, usize) -> Reply) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let device = Self {
            port: listener.local_addr().unwrap().port(),
            queries: Arc::default(),
            connections: Arc::default(),
        };
        let (queries, connections) = (device.queries.clone(), device.connections.clone());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                connections.fetch_add(1, Ordering::Relaxed);
                tokio::spawn(serve(stream, answer, queries.clone()));
            }
        });
        device
    }

    fn source(&self, id: &str, keys: &str, points: &str) -> String {
        format!(
            "  - {{ id: {id}, kind: modbus, address: '127.0.0.1:{}', {keys} points: {{ {points} }} }}\n",
            self.port
        )
    }

    fn queries(&self) -> Vec<(u8, u16, u16)> {
        self.queries.lock().unwrap().iter().map(|query| (query.function, query.start, query.count)).collect()
    }
}

async fn serve(
    mut stream: TcpStream,
    answer: fn(Query, usize) -> Reply,
    queries: Arc<Mutex<Vec<Query>>>,
) -> std::io::Result<()> {
    let (mut frame, mut delayed) = ([0; 12], Vec::new());
    loop {
        stream.read_exact(&mut frame).await?;
        stream.write_all(&std::mem::take(&mut delayed)).await?;
        let word = |at: usize| u16::from_be_bytes([frame[at], frame[at + 1]]);
        let query = Query { unit: frame[6], function: frame[7], start: word(8), count: word(10) };
        let earlier = {
            let mut queries = queries.lock().unwrap();
            queries.push(query);
            queries.len() - 1
        };
        let framed = |body: Vec<u8>| {
            [&frame[..4], &(body.len() as u16 + 1).to_be_bytes(), &[query.unit], &body].concat()
        };
        let of_words = |words: Vec<u16>| {
            framed(
                [query.function, 2 * words.len() as u8]
                    .into_iter()
                    .chain(words.into_iter().flat_map(u16::to_be_bytes))
                    .collect(),
            )
        };
        match answer(query, earlier) {
            Reply::Words(words) => stream.write_all(&of_words(words)).await?,
            Reply::Exception(code) => stream.write_all(&framed(vec![query.function | 0x80, code])).await?,
            Reply::Late(words) => delayed = of_words(words),
            Reply::Never => {}
            Reply::HangUp => return Ok(()),
        }
    }
}

/// Each register holds 1000 more than its address.
fn counting(query: Query) -> Reply {
    Reply::Words((0..query.count).map(|offset| 1000 + query.start + offset).collect())
}

fn watts(feed: &str, place: &str) -> String {
    format!("{feed}.power: {{ {place}, type: u16, unit: W }},")
}

fn decode(r#type: Type, order: Order, words: &[u16]) -> Result<f64, Fault> {
    Encoding { r#type, order, not_available: None }.decode(words)
}

#[test]
fn every_type_decodes_and_encodes_in_every_order() {
    let cases: [(Type, &[u16], f64); 8] = [
        (Type::U16, &[0xC350], 50_000.0),
        (Type::I16, &[0xFFF3], -13.0),
        (Type::U32, &[0xB2D0, 0x5E01], 3_000_000_001.0),
        (Type::I32, &[0xFFFE, 0x1DC0], -123_456.0),
        (Type::U64, &[0x0001, 0x0203, 0x0405, 0x0607], 283_686_952_306_183.0),
        (Type::I64, &[0xFFFF, 0xFFFE, 0xD5FA, 0x0E00], -5_000_000_000.0),
        (Type::F32, &[0x42A2, 0x6666], 81.2),
        (Type::F64, &[0x4009, 0x21FB, 0x5444, 0x2D18], std::f64::consts::PI),
    ];
    for (r#type, words, expected) in cases {
        let reversed: Vec<_> = words.iter().rev().copied().collect();
        let swapped = |words: &[u16]| words.iter().map(|word| word.swap_bytes()).collect::<Vec<_>>();
        for (order, wire) in [
            (Order::Abcd, words.to_vec()),
            (Order::Badc, swapped(words)),
            (Order::Dcba, swapped(&reversed)),
            (Order::Cdab, reversed),
        ] {
            assert_eq!(decode(r#type, order, &wire), Ok(expected), "{type:?} {order:?}");
            assert_eq!(Encoding { r#type, order, not_available: None }.encode(expected), Some(wire));
        }
    }
}

#[test]
fn a_value_that_its_register_cannot_hold_is_not_written_as_another() {
    let cases = [
        (Type::U16, -1.0),
        (Type::U16, 70e3),
        (Type::U16, 65_535.0),
        (Type::I16, 40e3),
        (Type::F32, 1e39),
        (Type::I32, f64::NAN),
        (Type::U16, f64::NEG_INFINITY),
        (Type::U64, f64::INFINITY),
    ];
    for (r#type, raw) in cases {
        assert_eq!(
            Encoding { r#type, order: Order::Abcd, not_available: None }.encode(raw),
            None,
            "{type:?} {raw}"
        );
    }
}

#[test]
fn marks_for_no_value_are_neither_huge_nor_zero() {
    for r#type in TYPES {
        let count = r#type.registers().into();
        for words in [&[0xFFFF; 4][..count], &[0x8000, 0, 0, 0][..count]] {
            assert_eq!(decode(r#type, Order::Abcd, words), Err(Fault::NotAvailable), "{type:?} {words:X?}");
        }
    }
    assert_eq!(decode(Type::F32, Order::Cdab, &[0, 0x7FC0]), Err(Fault::NotAvailable));
    assert_eq!(decode(Type::I16, Order::Abcd, &[0x7FFF]), Err(Fault::NotAvailable));

    let own_marks = Encoding { r#type: Type::I16, order: Order::Abcd, not_available: Some(vec![0.0]) };
    assert_eq!((own_marks.decode(&[0]), own_marks.decode(&[0xFFFF])), (Err(Fault::NotAvailable), Ok(-1.0)));
}

fn any_encoding() -> impl Strategy<Value = Encoding> {
    (select(TYPES.to_vec()), select(Order::ALL.to_vec())).prop_map(|(r#type, order)| Encoding {
        r#type,
        order,
        not_available: None,
    })
}

/// Random words alone would seldom make an infinity or a "no value" marker.
fn any_word() -> impl Strategy<Value = u16> {
    prop_oneof![any::<u16>(), select(vec![0_u16, 0x7F80, 0x7FF0, 0x7FFF, 0x8000, 0xFFFF])]
}

proptest! {
    #![proptest_config(seeded(5000))]

    #[test]
    fn any_words_give_a_fault_or_a_finite_value_that_can_be_written_back(
        encoding in any_encoding(),
        words in prop::array::uniform4(any_word()),
    ) {
        if let Ok(value) = encoding.decode(&words[..encoding.r#type.registers().into()]) {
            prop_assert!(value.is_finite());
            // Whole numbers are written by way of an `i64`.
            if matches!(encoding.r#type, Type::F32 | Type::F64) || value.abs() < i64::MAX as f64 {
                prop_assert_eq!(encoding.encode(value).map(|words| encoding.decode(&words)), Some(Ok(value)));
            }
        }
    }
}

#[tokio::test]
async fn values_are_scaled_offset_and_converted() {
    let device = Device::start(|_, _| Reply::Words(vec![0xFFF3, 0x42A2, 0x6666, 270])).await;
    let points = "site.wet_bulb: { holding: 0, type: i16, scale: 0.1, unit: C }, a.power: { holding: 1, type: f32, unit: kW },
      cdu.supply_temp: { holding: 3, type: u16, scale: 0.1, offset: 50, unit: F }";
    let mut harness = Harness::start(&device.source("m", "", points));
    harness.until_received(3).await;
    assert_eq!(
        ["site.wet_bulb", "a.power", "cdu.supply_temp"].map(|point| harness.value(point)),
        [Some(-1.3), Some(81_200.0), Some(25.0)]
    );
}

#[tokio::test]
async fn neighbours_share_a_request_within_the_devices_limits() {
    let device = Device::start(|query, _| counting(query)).await;
    let mut points: String =
        (1..=200).map(|node| watts(&format!("n{node}"), &format!("holding: {node}"))).collect();
    points.extend([watts("a", "holding: 205"), watts("b", "holding: 300"), watts("c", "input: 300")]);
    let mut harness = Harness::start(&device.source("m", "", &points));
    harness.until_received(203).await;
    assert_eq!(device.queries(), [(3, 1, 125), (3, 126, 80), (3, 300, 1), (4, 300, 1)]);
    assert_eq!((harness.value("n126.power"), harness.value("a.power")), (Some(1126.0), Some(1205.0)));
}

#[tokio::test]
async fn a_refused_address_or_gap_spoils_only_its_own_point() {
    let device = Device::start(|query, _| {
        if [2, 5].iter().any(|hole| (query.start..query.start + query.count).contains(hole)) {
            Reply::Exception(2)
        } else {
            counting(query)
        }
    })
    .await;
    let points = [
        watts("a", "holding: 1"),
        watts("b", "holding: 2"),
        watts("c", "holding: 4"),
        watts("r", "holding: 6"),
    ]
    .concat();
    let mut harness = Harness::start(&device.source("m", "", &points));
    harness.until_received(4).await;
    assert_eq!(
        ["a", "b", "c", "r"].map(|id| harness.value(&format!("{id}.power"))),
        [Some(1001.0), None, Some(1004.0), Some(1006.0)]
    );
    assert!(harness.quality("b.power") == Quality::Bad && harness.note("b.power").starts_with("exception 2"));

    let asked = device.queries().len();
    harness.advance(Span::seconds(1));
    harness.until_received(8).await;
    assert_eq!(device.queries().len() - asked, 4);
}

#[tokio::test]
async fn a_late_reply_is_never_taken_for_another_and_the_link_recovers() {
    let device =
        Device::start(|query, earlier| if earlier == 0 { Reply::Late(vec![9999]) } else { counting(query) })
            .await;
    let mut harness = Harness::start(&device.source(
        "m",
        "timeout: 300ms,",
        &[watts("a", "holding: 1"), watts("b", "holding: 100")].concat(),
    ));
    harness
        .until(|harness| {
            assert!(harness.value("a.power") != Some(9999.0) && harness.value("b.power") != Some(9999.0));
            harness.value("a.power") == Some(1001.0)
                && harness.value("b.power") == Some(1100.0)
                && harness.is_up("m")
        })
        .await;
}

#[tokio::test]
async fn a_short_reply_or_a_hang_up_gives_no_value_and_the_link_recovers() {
    let device = Device::start(|query, earlier| match earlier {
        0 => Reply::Words(vec![7]),
        1 => Reply::HangUp,
        _ => counting(query),
    })
    .await;
    let mut harness = Harness::start(&device.source(
        "m",
        "",
        &[watts("a", "holding: 1"), watts("b", "holding: 2")].concat(),
    ));
    harness.until_received(2).await;
    assert_eq!((harness.value("a.power"), harness.value("b.power")), (Some(1001.0), Some(1002.0)));
}

#[tokio::test]
async fn dead_units_behind_a_gateway_do_not_slow_a_live_one() {
    let device = Device::start(|query, _| match query.unit {
        1 => Reply::Never,
        2 => Reply::Exception(0x0B),
        _ => counting(query),
    })
    .await;
    let source = |id, unit| {
        device.source(
            &format!("unit{unit}"),
            &format!("unit_id: {unit}, timeout: 2s,"),
            &watts(id, "holding: 1"),
        )
    };
    let mut harness = Harness::start(&[source("a", 1), source("b", 2), source("c", 3)].concat());
    for _ in 0..20 {
        harness.until(|harness| harness.age("c.power") == Some(Span::ZERO)).await;
        harness.advance(Span::seconds(1));
    }
    harness.until(|harness| harness.is_down("unit2", "cannot reach unit 2")).await;
    assert_eq!((harness.quality("a.power"), harness.quality("b.power")), (Quality::Missing, Quality::Bad));
    // With equal turns, the silent unit would have been asked as often as the live one.
    assert!(device.queries.lock().unwrap().iter().filter(|query| query.unit == 1).count() < 10);
}

#[tokio::test]
async fn an_absurd_value_gets_the_order_or_address_that_would_be_plausible() {
    let device = Device::start(|query, _| {
        let register = |address| match address {
            0 | 20 | 22 => 0x6666,
            1 | 21 | 41 => 0x42A2,
            _ => 0,
        };
        Reply::Words((query.start..query.start + query.count).map(register).collect())
    })
    .await;
    let point = |feed, address| format!("{feed}.power: {{ holding: {address}, type: f32, unit: kW }},");
    let mut harness =
        Harness::start(&device.source("m", "", &[point("a", 0), point("b", 20), point("c", 40)].concat()));
    harness.until_received(3).await;
    assert!(
        harness.note("a.power").contains("with order CDAB it would be 81.2 kW"),
        "{}",
        harness.note("a.power")
    );
    assert!(harness.note("b.power").contains("at address 21 it would be 81.2 kW"));
    assert!(
        harness.quality("c.power") == Quality::Bad
            && harness.note("c.power").contains("CDAB it would be 81.0 kW")
    );
}

#[tokio::test]
async fn a_row_of_units_takes_a_line_and_one_connection() {
    let device = Device::start(|query, _| {
        Reply::Words(
            (query.start..query.start + query.count).map(|at| 1000 * u16::from(query.unit) + at).collect(),
        )
    })
    .await;
    let by_unit = "'n[1-40].power': { unit_id: { from: 11 }, holding: 7, type: u16, unit: W }";
    let by_register = "'n[41-43].power': { holding: { from: 100, step: 2 }, type: u16, unit: W }";
    let mut harness = Harness::start(
        &[device.source("x", "", by_unit), device.source("y", "unit_id: 2,", by_register)].concat(),
    );
    harness.until(|harness| harness.is_up("x") && harness.is_up("y")).await;
    let powers = ["n1", "n40", "n41", "n43"].map(|node| harness.value(&format!("{node}.power")));
    assert_eq!(powers, [11_007.0, 50_007.0, 2100.0, 2104.0].map(Some));
    assert_eq!(device.connections.load(Ordering::Relaxed), 1);
}

#[tokio::test]
async fn a_profile_stands_for_its_map_at_each_unit_and_a_point_replaces_its_own() {
    // 81.2 kW, and 120 A on L1.
    let device = Device::start(|query, _| {
        let register = |address| match (query.unit, address) {
            (4 | 5, 3059) => 0x42A2,
            (4 | 5, 3060) => 0x6666,
            (4, 2999) => 0x42F0,
            (5, 9) => 77,
            _ => 0,
        };
        Reply::Words((query.start..query.start + query.count).map(register).collect())
    })
    .await;
    let keys = "profile: Schneider-PM5000, entity: 'a,b', unit_id: 4,";
    let mut harness =
        Harness::start(&device.source("m", keys, "b.current_l1: { holding: 9, type: u16, unit: A }"));
    harness.until(|harness| harness.is_up("m")).await;
    let values = ["a.power", "b.power", "a.current_l1", "b.current_l1"].map(|point| harness.value(point));
    assert_eq!(values, [81_200.0, 81_200.0, 120.0, 77.0].map(Some));
}

#[test]
fn every_profile_in_the_folder_is_built_in_names_its_source_and_measures_power() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../profiles");
    let files = std::fs::read_dir(folder).unwrap().filter(|entry| entry.as_ref().unwrap().path().is_file());
    assert_eq!(files.count(), BUILT_IN.len());
    for (name, text) in BUILT_IN {
        let source = format!("  - {{ id: m, kind: modbus, address: x, profile: {name}, entity: r }}");
        let (site, sources) = parse(&source, Path::new("site.yaml")).unwrap();
        assert_eq!(
            Vec::from_iter(sources.live_points().map(|point| site.signal_name(point.signal))),
            ["r.power"]
        );
        assert!(text.contains("checked_against:"), "{name}");
    }
}

#[test]
fn a_users_profile_comes_first_and_its_mistakes_name_its_own_line() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("profiles")).unwrap();
    let open = |text: &str| {
        std::fs::write(folder.path().join("profiles/abb-b23.yaml"), text).unwrap();
        parse(
            "  - { id: m, kind: modbus, address: x, profile: abb-b23, entity: cdu }",
            &folder.path().join("site.yaml"),
        )
    };
    assert_eq!(
        open("points:\n  flow: { input: 3, type: u16, unit: gpm }").unwrap().1.live_points().count(),
        1
    );
    for (point, words) in [
        (
            "flwo: { input: 3, type: u16, unit: gpm }",
            "abb-b23.yaml:2: there is no signal `flwo`; did you mean `flow`?",
        ),
        ("heartbeat: { holding: 3, type: u16, writable: true }", "belong in the site file's own `points`"),
        ("power: { input: 3, type: u16, unit: W }", "has no signal of a cooling loop"),
    ] {
        let error = open(&format!("points:\n  {point}")).err().unwrap();
        assert!(error.contains(words), "{error}");
    }
}

#[tokio::test]
async fn a_write_goes_ahead_of_the_reads_that_queue_for_a_gateway() {
    let device =
        Device::start(|query, _| if query.function == 6 { Reply::Exception(4) } else { counting(query) })
            .await;
    let points = "'n[1-200].power': { unit_id: { from: 1 }, holding: 7, type: u16, unit: W },
      cdu.heartbeat: { unit_id: 200, holding: 1, type: u16, writable: true }";
    let mut harness = Harness::start(&device.source("x", "", points));
    harness.until_received(1).await;
    let before = device.queries().len();
    harness.set("cdu.heartbeat", 1.0);
    harness.until(|harness| harness.is_up("x")).await;
    let place = device.queries().iter().position(|query| query.0 == 6).unwrap();
    assert!(place <= before + 3 && before < 100, "{before} {place}");
}
