use std::path::Path;

use crate::testing::parse;

#[test]
fn a_mistake_in_a_source_is_reported_at_its_line() {
    let modbus = "  - id: m\n    kind: modbus\n    address: 127.0.0.1:5020\n    points:\n      ";
    let mqtt = modbus.replace("modbus", "mqtt");
    let good = "a.power: { holding: 0, type: u16, unit: W }";
    for (sources, line, words) in [
        ("  - id: m\n    kind: modbuss".into(), 8, "did you mean `modbus`?"),
        ("  - id: m\n    knid: modbus".into(), 8, "did you mean `kind`?"),
        (format!("{modbus}{good}\n    unitid: 3"), 12, "did you mean `unit_id`?"),
        (format!("{modbus}{good}\n    every: 5s\n    stale_after: 1s"), 13, "shorter than `every`"),
        (format!("{modbus}a.power: {{ holding: 0, type: u16 }}"), 11, "needs a `unit`"),
        (
            format!("{modbus}a.power:\n        holding: 0\n        type: u16\n        unit: C"),
            14,
            "is a temperature, but `power` is a power",
        ),
        (format!("{modbus}a.power: {{ holding: 70000, type: u16, unit: W }}"), 11, "from 0 to 65535"),
        (format!("{modbus}a.power: {{ holding: 65535, type: f32, unit: W }}"), 11, "past register 65535"),
        (format!("{modbus}a.power: {{ type: f32, unit: W }}"), 11, "exactly one of"),
        (
            format!("{modbus}a.power: {{ holding: 0, type: f32, unit: W, writable: true }}"),
            11,
            "is a measurement",
        ),
        (
            format!("{modbus}{good}\n      cdv.flow: {{ holding: 1, type: u16, unit: gpm }}"),
            12,
            "did you mean `cdu`?",
        ),
        (
            format!("{modbus}{good}\n{}{good}", modbus.replace("id: m", "id: other")),
            16,
            "already comes from the source `m`",
        ),
        (
            format!(
                "{modbus}cdu.supply_setpoint: {{ holding: 4, type: f32, unit: C, writable: true }}
      cdu.heartbeat: {{ holding: 5, type: u16, writable: true }}"
            ),
            12,
            "would both be written to register 5 of unit 1",
        ),
        (
            format!(
                "{mqtt}cdu.supply_setpoint: {{ topic: a, unit: C, writable: true, write_topic: set }}
      cdu.heartbeat: {{ topic: b, writable: true, write_topic: set }}"
            ),
            12,
            "would both be written to the topic set",
        ),
        (format!("{mqtt}a.power: {{ topic: 'hall/#', unit: W }}"), 11, "one exact topic"),
        (format!("{mqtt}a.power: {{ topic: t, json: $.data.kw, unit: W }}"), 11, "did you mean `/data/kw`?"),
        (
            format!("{}a.power: {{ topic: t, unit: W }}", mqtt.replace("127", "tcp://127")),
            9,
            "write host:port",
        ),
        (format!("{mqtt}n[1-4].power: {{ topic: t, unit: W }}"), 11, "would be read from one place"),
        (
            format!(
                "{mqtt}n[1-4].power: {{ topic: '{{id}}', unit: W }}\n      n2.power: {{ topic: t, unit: W }}"
            ),
            12,
            "listed twice",
        ),
        (
            format!("{modbus}n[1-9].power: {{ holding: {{ from: 65530 }}, type: u16, unit: W }}"),
            11,
            "from 0 to 65535",
        ),
        (
            "  - { id: m, kind: modbus, address: x, profile: eastron-sdm63, entity: a }".into(),
            7,
            "did you mean `eastron-sdm630`?",
        ),
        (
            "  - { id: m, kind: modbus, address: x, profile: abb-b23, entity: 'n[1-300]' }".into(),
            7,
            "would run past 255",
        ),
        ("  - { id: m, kind: modbus, address: x, profile: abb-b23 }".into(), 7, "go together"),
        (
            "  - { id: d, kind: dcgm, node: 'g[1-2]', url: 'http://x/metrics' }".into(),
            7,
            "put {id} or {n} in it",
        ),
        ("  - { id: d, kind: dcgm, node: g1, url: 'x:9400' }".into(), 7, "is not a URL"),
        (
            "  - { id: d, kind: dcgm, node: g1, url: 'http://x', signals: [tensor] }".into(),
            7,
            "no signal `tensor`",
        ),
        (
            "  - { id: b, kind: redfish, entity: g1, url: 'http://x', tls: {} }".into(),
            7,
            "starts with https://",
        ),
        (
            "  - { id: b, kind: redfish, entity: g1, url: 'https://x', limit: server }".into(),
            7,
            "needs the `overhead`",
        ),
        ("  - { id: b, kind: dsx, address: x, tls: }".into(), 7, "tls: the value is empty"),
        (format!("{modbus}{good}\n    unit_id:"), 12, "unit_id: the value is empty"),
        (
            format!("{modbus}n[1-9].power: {{ holding: {{ from: 0 }}, type: f32, unit: W }}"),
            11,
            "a `step` of at least 2",
        ),
        ("  - { id: b, kind: dsx, address: x, integration: a/b }".into(), 7, "one level of a topic"),
        ("  - { id: g, kind: nvml, node: r }".into(), 7, "`r` is a rack; name a node"),
    ] {
        let error = parse(&sources, Path::new("site.yaml")).err().unwrap();
        assert!(
            error.starts_with(&format!("site.yaml:{line}: ")) && error.contains(words),
            "{sources}\n{error}"
        );
    }
}

#[test]
fn a_source_without_a_list_supplies_what_no_other_does() {
    let written = "  - { id: exporter, kind: dcgm, node: 'g[1-2]', url: 'http://{id}:9400' }
  - { id: bms, kind: dsx, address: x }
  - { id: bmc, kind: redfish, entity: g2, url: 'https://x', writable: true }
  - { id: pdu, kind: redfish, entity: a, url: 'https://y' }
  - { id: unit, kind: redfish, entity: cdu, url: 'https://z' }
  - { id: agents, kind: agents, address: x, nodes: g1 }
  - { id: listed, kind: mqtt, address: x, points: { g1/gpu0.sm_active: { topic: t, unit: fraction } } }";
    let (site, sources) = parse(written, Path::new("site.yaml")).unwrap();
    for (point, supplier) in [
        ("g1/gpu0.power", "agents"),
        ("g1/gpu0.tensor_active", "exporter"),
        ("g1/gpu0.sm_active", "listed"),
        ("g2/gpu0.power", "exporter"),
        ("g2/gpu0.power_cap", "bmc"),
        ("a.power", "pdu"),
        ("b.power", "bms"),
        ("cdu.alarm", "unit"),
    ] {
        let suppliers = sources
            .live()
            .filter(|source| source.points.iter().any(|each| site.signal_name(each.signal) == point));
        assert_eq!(Vec::from_iter(suppliers.map(|source| &source.id)), [supplier], "{point}");
    }
    assert!(
        sources.warnings(&site).any(|warning| warning.starts_with("source bms: its cdu.alarm is left out"))
    );
}

#[test]
fn a_secret_that_is_written_into_the_file_is_refused_and_not_repeated() {
    for keys in [
        "kind: dsx, address: x, username: u, password: hunter2",
        "kind: dsx, address: x, username: u, pasword: hunter2",
        "kind: dsx, address: x, username: u, password: { value: hunter2 }",
        "kind: dsx, address: 'mqtt://u:hunter2@x'",
        "kind: dsx, address: 'u:hunter2@x:1883'",
        "kind: agents, address: x, key: hunter2",
        "kind: kubernetes, token: hunter2",
        "kind: redfish, entity: a, url: 'https://u:hunter2@x'",
    ] {
        let error = parse(&format!("  - {{ id: s, {keys} }}"), Path::new("site.yaml")).err().unwrap();
        assert!(error.starts_with("site.yaml:7: ") && !error.contains("hunter2"), "{error}");
    }
}
