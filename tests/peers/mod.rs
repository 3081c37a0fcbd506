//! Tests against third-party programs. `.ci/run` installs them.

mod acting;
mod alertmanager;
mod bacnet;
mod chart;
mod dsx;
mod duckdb;
mod kubernetes;
mod mqtt_security;
mod openapi;
mod packages;
mod prometheus;
mod schema;
mod slurm;
mod snmp;
mod standby;

use std::net::{TcpListener, TcpStream, UdpSocket};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::Value;

use crate::support::{Folder, Outcome, Process, ROOT, assert_within, eventually, value};

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn free_udp_port() -> u16 {
    UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn listening(port: u16, command: &mut Command) -> Process {
    let process = Process::start(command);
    eventually(|| (TcpStream::connect(("127.0.0.1", port)).is_ok(), process.output()), |seen| seen.0);
    process
}

/// A program and its arguments, to be run in the folder.
fn program(folder: &Folder, line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).current_dir(folder.path(""));
    command
}

/// Starts mosquitto, with `settings` after the `listener` line of its configuration.
fn broker(folder: &Folder, port: u16, settings: &str) -> Process {
    // Without `user root`, mosquitto started as root switches to a user who cannot read the folder.
    folder.write("broker.conf", &format!("user root\nlistener {port} 127.0.0.1\n{settings}\n"));
    listening(port, Command::new("mosquitto").args(["-c", "broker.conf"]).current_dir(folder.path("")))
}

/// One of mosquitto's clients.
fn mosquitto(program: &str, port: u16, arguments: &[&str]) -> Command {
    let mut command = Command::new(format!("mosquitto_{program}"));
    command.args(["-h", "127.0.0.1", "-p", &port.to_string()]).args(arguments);
    command
}

const OPEN: &str = "allow_anonymous true";

#[test]
#[ignore = "needs python3 with pymodbus"]
fn pymodbus_is_read_rightly_across_a_restart() {
    ["tcp", "rtu"].into_iter().for_each(read_pymodbus);
}

fn read_pymodbus(framing: &str) {
    let port = free_port();
    let meter = |kilowatts: &str| {
        listening(
            port,
            Command::new("python3").arg(format!("{ROOT}/tests/peers/meter.py")).args([
                &port.to_string(),
                kilowatts,
                framing,
            ]),
        )
    };
    let site = format!(
        "name: hall\ntick: 200ms\nfeeds: [{{ id: a, limit: 120 kW }}, {{ id: b, limit: 120 kW }}]\ncooling_loops: [{{ id: c }}]
sources:
  - id: meter
    kind: modbus
    address: 127.0.0.1:{port}
    framing: {framing}
    unit_id: 7
    every: 200ms
    stale_after: 3s
    points:
      a.power: {{ holding: 3059, type: f32, unit: kW }}
      b.power: {{ holding: 3063, type: u32, order: CDAB, unit: W }}
      site.wet_bulb: {{ holding: 3065, type: i16, scale: 0.1, unit: C }}
      site.power: {{ holding: 3066, type: i64, order: CDAB, unit: mW }}
      c.flow: {{ input: 52, type: f64, unit: L/min }}"
    );
    let folder = Folder::with(&[("site.yaml", &site)]);
    let values = |document: &Value| {
        ["a.power", "b.power", "site.wet_bulb", "site.power", "c.flow"].map(|point| value(document, point))
    };
    let expected = |watts| [watts, 70e3, -1.3, 5e6, 151.25].map(Some);

    let server = meter("81.2");
    assert_eq!(values(&folder.run("read site.yaml --json --timeout 60s").json(0)), expected(81_200.0));
    let daemon = folder.daemon("");
    daemon.wait_for("signals", |signals| values(signals) == expected(81_200.0));
    drop(server);
    daemon.wait_for("signals", |signals| {
        signals["signals"]["a.power"]["quality"] == "stale" && signals["sources"][0]["up"] == false
    });
    let _server = meter("64.5");
    daemon.wait_for("signals", |signals| values(signals) == expected(64_500.0));
}

#[test]
#[ignore = "needs mosquitto and mosquitto_pub"]
fn mosquitto_is_read_rightly_across_a_restart() {
    let port = free_port();
    let site = format!(
        "name: hall\ntick: 200ms\nfeeds: [{{ id: a, limit: 120 kW }}]\ncooling_loops: [{{ id: c }}]
sources:
  - id: bms
    kind: mqtt
    address: 127.0.0.1:{port}
    points:
      a.power: {{ topic: bms/a, unit: kW }}
      c.supply_temp: {{ topic: bms/c, json: /supply, time: /at, unit: F }}"
    );
    let folder = Folder::with(&[("site.yaml", &site)]);
    let broker = || broker(&folder, port, OPEN);
    let retain = |topic, payload: &str| {
        assert_eq!(
            Outcome::of(&mut mosquitto("pub", port, &["-q", "1", "-r", "-t", topic, "-m", payload])).status,
            0
        );
    };
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();

    let first = broker();
    retain("bms/a", "50");
    retain("bms/c", &format!(r#"{{"supply": 77, "at": {now}, "padding": "{}"}}"#, "x".repeat(50_000)));
    let read = folder.run("read site.yaml --json").json(1);
    assert_eq!(
        (
            read["signals"]["a.power"]["quality"].as_str(),
            value(&read, "a.power"),
            value(&read, "c.supply_temp")
        ),
        (Some("stale"), None, Some(25.0))
    );

    let daemon = folder.daemon("");
    let is_up = |up: bool| drop(daemon.wait_for("signals", |signals| signals["sources"][0]["up"] == up));
    is_up(true);
    retain("bms/a", "81.2");
    daemon.wait_for("signals", |signals| value(signals, "a.power") == Some(81_200.0));
    drop(first);
    is_up(false);
    let _second = broker();
    is_up(true);
    retain("bms/a", "64.5");
    daemon.wait_for("signals", |signals| value(signals, "a.power") == Some(64_500.0));
}

#[test]
#[ignore = "needs mbpoll and mosquitto_sub"]
fn other_clients_read_our_simulator() {
    let folder = Folder::with(&[]);
    let plant = Process::start(&mut folder.command("sim sth --serve --write-site site.yaml"));
    let port = |label| plant.wait_for_output(label).rsplit(':').next().unwrap().to_owned();
    let (modbus, mqtt) = (port("Modbus TCP"), port("  MQTT"));
    let site = std::fs::read_to_string(folder.path("site.yaml")).unwrap();

    for (point, expected, share) in
        [("facility.supply_setpoint", 10.0, 0.0), ("cdu-2.flow", 53.0, 0.02), ("site.dew_point", 10.0, 0.02)]
    {
        let address =
            site.split_once(&format!("\"{point}\": {{ holding: ")).unwrap().1.split(',').next().unwrap();
        let polled = Outcome::of(Command::new("mbpoll").args([
            "-1",
            "-0",
            "-B",
            "-o",
            "10",
            "-t",
            "4:float",
            "-r",
            address,
            "-p",
            &modbus,
            "127.0.0.1",
        ]));
        let number = polled.stdout.split_once(&format!("[{address}]:")).unwrap().1.trim();
        assert_within(&number.parse().unwrap(), expected, share);
    }
    let message = Outcome::of(&mut mosquitto(
        "sub",
        mqtt.parse().unwrap(),
        &["-t", "hall/nodes/1", "-C", "1", "-W", "60"],
    ));
    assert_eq!(message.json(0)["gpu7"]["power_cap"], 590.0);
}

/// Passes datagrams on to a port, and damages the first `count` answers, except every third. Returns its own port, and
/// how many answers have passed.
fn damaging_relay(server_port: u16, count: u64) -> (u16, Arc<AtomicU64>) {
    let (socket, passed) = (UdpSocket::bind("127.0.0.1:0").unwrap(), Arc::<AtomicU64>::default());
    let (port, counter) = (socket.local_addr().unwrap().port(), passed.clone());
    std::thread::spawn(move || {
        let (mut random, mut buffer, mut client) = (fastrand::Rng::with_seed(1), [0; 9000], None);
        while let Ok((mut length, sender)) = socket.recv_from(&mut buffer) {
            if sender.port() != server_port {
                client = Some(sender);
                _ = socket.send_to(&buffer[..length], ("127.0.0.1", server_port));
                continue;
            }
            let number = counter.fetch_add(1, Ordering::Relaxed);
            if number < count && number % 3 != 0 {
                buffer[random.usize(..length)] = random.u8(..);
                length = if random.u8(..8) == 0 { random.usize(..length) } else { length };
            }
            _ = socket.send_to(&buffer[..length], client.unwrap());
        }
    });
    (port, passed)
}

/// Damaged answers must end neither the daemon nor the source.
fn assert_survives_damaged_answers(folder: &Folder, server: u16, source: &str, point: &str, expected: f64) {
    const DAMAGED: u64 = 100;
    let (port, passed) = damaging_relay(server, DAMAGED);
    let site = format!(
        "name: hall\ntick: 200ms\nfeeds: [{{ id: f1, limit: 80 kW }}]\ncooling_loops: [{{ id: cdu }}]
sources: [{{ id: s, address: '127.0.0.1:{port}', every: 10ms, timeout: 300ms, {source} }}]"
    );
    folder.write("site.yaml", &site);
    let daemon = folder.daemon("");
    for step in 1..=DAMAGED / 10 + 1 {
        eventually(|| (passed.load(Ordering::Relaxed), daemon.process.output()), |seen| seen.0 > step * 10);
    }
    daemon.wait_for("signals", |signals| value(signals, point) == Some(expected));
    assert!(!daemon.process.output().contains("panicked"), "{}", daemon.process.output());
}
