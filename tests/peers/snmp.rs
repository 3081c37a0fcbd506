//! SNMP against recordings of real devices that snmpsim serves, and against net-snmp's agent.

use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use super::{free_udp_port, program};
use crate::support::{Folder, Process, ROOT, value};

/// Serves each `NAME.snmprec` in the folder `walks` under the community `NAME`.
fn snmpsim(folder: &Folder) -> (u16, Process) {
    let port = free_udp_port();
    let line = format!(
        "snmpsim-command-responder --data-dir=walks --cache-dir=cache --agent-udpv4-endpoint=127.0.0.1:{port}"
    );
    let process = Process::start(program(folder, &line).env("SNMPSIM_ALLOW_ROOT", "true"));
    process.wait_for_output("Listening at UDP/IPv4 endpoint");
    (port, process)
}

fn recordings() -> Folder {
    let folder = Folder::with(&[]);
    for entry in std::fs::read_dir(format!("{ROOT}/../shared/data/snmp")).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if let Some(community) = name.strip_suffix(".snmprec") {
            folder.write(&format!("walks/{name}"), &std::fs::read(entry.path()).unwrap());
            write_secret(&folder, community, community);
        }
    }
    folder
}

fn write_secret(folder: &Folder, name: &str, text: &str) {
    folder.write(name, text);
    std::fs::set_permissions(folder.path(name), PermissionsExt::from_mode(0o600)).unwrap();
}

/// Reads the feeds `f1` to `f3` through one source with these keys.
fn read(folder: &Folder, port: u16, keys: &str) -> Value {
    let site = format!(
        "name: hall\ntick: 100ms\nfeeds: [{{ id: f1, limit: 80 kW }}, {{ id: f2, limit: 80 kW }}, {{ id: f3, limit: 80 kW }}]
sources: [{{ id: s, kind: snmp, address: '127.0.0.1:{port}', {keys} }}]"
    );
    folder.write("site.yaml", &site);
    let data = tempfile::tempdir().unwrap();
    let daemon = folder.daemon(&format!("--data {}", data.path().display()));
    daemon.wait_for("signals", |signals| {
        signals["sources"][0]["up"] == true || signals["sources"][0]["problem"].is_string()
    });
    daemon.wait_for_ticks(2);
    daemon.api("signals")
}

#[track_caller]
fn assert_values(read: &Value, points: &[&str], expected: &[Option<f64>]) {
    let rounded = |point: &&str| value(read, point).map(|value| (value * 1e6).round() / 1e6);
    assert_eq!(Vec::from_iter(points.iter().map(rounded)), expected, "{read}");
}

#[test]
#[ignore = "needs snmpsim, and the recordings in ../shared/data"]
fn each_recording_gives_its_known_answer_over_v1_and_v2c() {
    let folder = recordings();
    let (port, _snmpsim) = snmpsim(&folder);
    let points = ["f1.power", "f1.current_l1", "f1.current_l2", "f1.current_l3", "f1.on_battery"];
    for (walk, profile, expected) in [
        ("apc-ap8641", "apc-pdu", [Some(1210.0), Some(6.5), None, None, None]),
        ("apc-ap7902b", "apc-pdu", [None, Some(1.6), None, None, None]),
        ("raritan-pdu2", "raritan-pdu", [Some(242.0), Some(1.626), None, None, None]),
        ("eaton-93e", "rfc1628-ups", [11_400.0, 27.0, 18.0, 15.0, 0.0].map(Some)),
        ("apc-galaxy-vs", "apc-ups", [6632.0, 12.1, 11.8, 9.2, 0.0].map(Some)),
    ] {
        for version in ["1", "2c"] {
            let keys = format!(
                "version: {version}, community: {{ file: {walk} }}, timeout: 20s, profile: {profile}, entity: f1"
            );
            assert_values(&read(&folder, port, &keys), &points, &expected);
        }
        let draft = folder.run(&format!("discover --snmp 127.0.0.1:{port} --community-file {walk}"));
        draft.assert_prints(0, &[&format!("profile: {profile}")]);
    }

    let wrong =
        read(&folder, port, "community: { file: eaton-93e }, timeout: 20s, profile: apc-pdu, entity: f1");
    assert!(wrong["sources"][0]["problem"].to_string().contains("check the `profile`"), "{wrong}");

    let banks_and_outlets = "community: { file: apc-ap8641 }, timeout: 20s, points: {
        'f[1-2].current_l1': { oid: '1.3.6.1.4.1.318.1.1.26.8.3.1.5.{number}', scale: 0.1, unit: A },
        f1.power: { oid: 1.3.6.1.4.1.318.1.1.26.9.4.3.1.7, sum: true, unit: W },
        f3.power: { oid: 1.3.6.1.2.1.33.1.4.4.1.4, sum: true, unit: W } }";
    let apc = read(&folder, port, banks_and_outlets);
    assert_values(&apc, &["f1.current_l1", "f2.current_l1", "f1.power"], &[3.8, 2.4, 1117.0].map(Some));
    assert_eq!(apc["signals"]["f3.power"]["quality"], "missing");
    let outlets = "community: { file: raritan-pdu2 }, timeout: 20s, points: { f1.power: { sum: true, unit: W,
        oid: 1.3.6.1.4.1.13742.6.5.4.3.1.4, digits: 1.3.6.1.4.1.13742.6.3.5.4.1.7,
        where: { 1.3.6.1.4.1.13742.6.3.5.4.1.6: 3 } } }";
    assert_values(&read(&folder, port, outlets), &["f1.power"], &[Some(242.0)]);
}

#[test]
#[ignore = "needs snmpsim, and the recordings in ../shared/data"]
fn watts_that_contradict_volts_and_amps_are_a_mismatch() {
    let folder = recordings();
    let (port, _snmpsim) = snmpsim(&folder);
    let walks = ["huawei-ups5000", "eaton-93e", "apc-galaxy-vs", "apc-ap8641"];
    let mismatches =
        walks.into_iter().zip(["rfc1628-ups", "rfc1628-ups", "apc-ups", "apc-pdu"]).map(|(walk, profile)| {
            let keys = format!("community: {{ file: {walk} }}, timeout: 20s, profile: {profile}, entity: f1");
            read(&folder, port, &keys)["mismatches"].to_string().contains("volts_and_amps")
        });
    assert_eq!(Vec::from_iter(mismatches), [true, false, false, false]);
}

/// The recordings hold no linked units, so this walk is made from the MIB.
#[test]
#[ignore = "needs snmpsim"]
fn linked_units_are_found_by_their_ids_and_an_absent_one_is_missing() {
    let rows = ["2.1|2|2", "2.2|2|1", "5.1|2|300", "5.2|2|100"];
    let walk = rows.map(|row| format!("1.3.6.1.4.1.318.1.1.26.4.3.1.{row}\n")).concat();
    let folder = Folder::with(&[("walks/chain.snmprec", &walk)]);
    write_secret(&folder, "chain", "chain");
    let (port, _snmpsim) = snmpsim(&folder);
    let chain =
        read(&folder, port, "community: { file: chain }, timeout: 20s, profile: apc-pdu, entity: 'f[1-3]'");
    assert_values(&chain, &["f1.power", "f2.power", "f3.power"], &[Some(1000.0), Some(3000.0), None]);
    let draft = folder.run(&format!("discover --snmp 127.0.0.1:{port} --community-file chain"));
    draft.assert_prints(0, &["power 1.0 kW", "power 3.0 kW", "device-1-[1-2]"]);
}

const WATTS: &str = "points: { f1.power: { oid: 1.3.6.1.4.1.8072.9999.1.0, unit: W } }";

fn snmpd(folder: &Folder, port: u16, engine: &str, watts: u32) -> Process {
    let settings = format!(
        "engineID {engine}\nrocommunity hall-read 127.0.0.1\noverride 1.3.6.1.4.1.8072.9999.1.0 integer {watts}
createUser sha SHA first-secret AES second-secret\ncreateUser strong SHA-256 first-secret AES-256 second-secret
createUser cisco SHA first-secret AES-256-C second-secret\ncreateUser signed MD5 first-secret
rouser sha priv\nrouser strong priv\nrouser cisco priv\nrouser signed auth\n"
    );
    folder.write("snmpd.conf", &settings);
    let mut command =
        program(folder, &format!("snmpd -f -Lo -C -c snmpd.conf -I -smux udp:127.0.0.1:{port}"));
    let process = Process::start(command.env("MIBS", "").env("SNMP_PERSISTENT_DIR", folder.path(engine)));
    process.wait_for_output("NET-SNMP version");
    process
}

fn with_secrets() -> Folder {
    let folder = Folder::with(&[]);
    for (name, text) in [("auth", "first-secret"), ("privacy", "second-secret"), ("wrong", "another-secret")]
    {
        write_secret(&folder, name, text);
    }
    folder
}

fn user(name: &str, auth: &str, privacy: &str) -> String {
    format!(
        "username: {name}, auth: {auth}, password: {{ file: auth }}, privacy: {privacy}, privacy_password: {{ file: privacy }}"
    )
}

#[test]
#[ignore = "needs snmpd"]
fn snmpd_is_read_over_v3_and_a_wrong_login_says_what_to_check() {
    let (folder, port) = (with_secrets(), free_udp_port());
    let _snmpd = snmpd(&folder, port, "first", 4100);
    for login in [
        user("sha", "SHA", "AES"),
        user("strong", "SHA-256", "AES-256"),
        user("cisco", "sha", "AES-256-C"),
        "username: signed, auth: MD5, password: { file: auth }".into(),
    ] {
        assert_values(
            &read(&folder, port, &format!("{login}, timeout: 20s, {WATTS}")),
            &["f1.power"],
            &[Some(4100.0)],
        );
    }
    let right = user("sha", "SHA", "AES");
    for (port, login, advice) in [
        (port, "community: { file: wrong }".into(), "`community`"),
        (port, right.replace("file: auth", "file: wrong"), "`password`"),
        (port, right.replace("file: privacy", "file: wrong"), "`privacy_password`"),
        (port, user("nobody", "SHA", "AES"), "`username`"),
        (free_udp_port(), right.clone(), "`address`"),
    ] {
        let source =
            read(&folder, port, &format!("{login}, timeout: 500ms, {WATTS}"))["sources"][0].to_string();
        assert!(
            source.contains("check") && source.contains(advice) && !source.contains("secret"),
            "{source}"
        );
    }
}

#[test]
#[ignore = "needs snmpd"]
fn a_v3_device_is_read_again_after_its_network_card_is_replaced() {
    let (folder, port) = (with_secrets(), free_udp_port());
    let first = snmpd(&folder, port, "first", 4100);
    read(&folder, port, &format!("{}, every: 200ms, timeout: 1s, {WATTS}", user("sha", "SHA", "AES")));
    let daemon = folder.daemon("");
    daemon.wait_for("signals", |signals| value(signals, "f1.power") == Some(4100.0));
    drop(first);
    let _second = snmpd(&folder, port, "second", 5200);
    daemon.wait_for("signals", |signals| value(signals, "f1.power") == Some(5200.0));
}

#[test]
#[ignore = "needs snmpd"]
fn damaged_answers_do_no_lasting_harm() {
    let (folder, port) = (Folder::with(&[("community", "hall-read")]), free_udp_port());
    let _snmpd = snmpd(&folder, port, "first", 4100);
    let source = format!("kind: snmp, community: {{ file: community }}, {WATTS}");
    super::assert_survives_damaged_answers(&folder, port, &source, "f1.power", 4100.0);
}
