//! BACnet/IP against bacpypes3.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::Value;

use super::{free_port, free_udp_port, listening};
use crate::support::{Folder, Process, ROOT, distinct, eventually, value};

struct Building {
    port: u16,
    control_port: u16,
    _process: Process,
}

impl Building {
    fn start(sensors: usize) -> Self {
        let (port, control_port) = (free_udp_port(), free_port());
        let mut python = Command::new("python3");
        python.arg(format!("{ROOT}/tests/peers/building.py"));
        python.args([port.into(), control_port.into(), sensors].map(|number| number.to_string()));
        Self { port, control_port, _process: listening(control_port, &mut python) }
    }

    /// Returns the setpoint's priority array.
    fn control(&self, line: &str) -> Vec<Option<f64>> {
        let (mut stream, mut answer) =
            (TcpStream::connect(("127.0.0.1", self.control_port)).unwrap(), Vec::new());
        writeln!(stream, "{line}").and_then(|()| stream.read_to_end(&mut answer)).unwrap();
        serde_json::from_slice(&answer).unwrap()
    }

    #[track_caller]
    fn wait_for_priority_12(&self, fahrenheit: Option<f64>) {
        eventually(|| self.control("")[11], |&ours| ours == fahrenheit);
    }

    /// A site that acts on the object `setpoint`, with a policy that asks for 25 °C, which is 77 °F.
    fn acting_site(&self, name: &str, setpoint: &str) -> Folder {
        let site = format!(
            "name: {name}\ntick: 500ms
cooling_loops: [{{ id: cdu, supply_temp: {{ min: 15 C, max: 32 C, safe: 20 C }} }}]
act: {{ supply_temp: {{ mode: auto, step: 10 K, every: 1s }} }}
sources:
  - id: bms
    kind: bacnet
    address: 127.0.0.1:{}
    every: 200ms
    stale_after: 30s
    timeout: 10s
    points:
      cdu.supply_setpoint: {{ object: '{setpoint}', writable: true, priority: 12 }}
      cdu.heartbeat: {{ object: 'analog-value,2', writable: true, priority: 12 }}",
            self.port
        );
        let policy = "const EVERY = \"1s\";\nfn on_cooling_loop(c) { propose_supply_temp(c, 25); }";
        Folder::with(&[("site.yaml", &site), ("rules/warm.rhai", policy)])
    }
}

fn has_alert(control: &Value, kind: &str) -> bool {
    distinct(&control["alerts"], "kind").iter().any(|each| each == kind)
}

#[test]
#[ignore = "needs python3 with bacpypes3"]
fn objects_are_read_in_their_own_units_with_their_flags_and_through_a_router() {
    let building = Building::start(500);
    let racks = Vec::from_iter((1..=500).map(|number| format!("{{ id: r{number} }}"))).join(", ");
    let site = format!(
        "name: hall\ntick: 500ms\nsignals: {{ valve: {{ unit: '%' }} }}
cooling_loops: [{{ id: a }}, {{ id: b }}]\nracks: [{racks}]
sources:
  - id: bms
    kind: bacnet
    address: &router 127.0.0.1:{}
    stale_after: 60s
    timeout: 20s
    points:
      a.supply_temp: {{ object: 'analog-input,1' }}
      a.return_temp: {{ object: 'analog-input,2' }}
      a.flow: {{ object: 'analog-input,3' }}
      a.valve: {{ object: 'analog-input,4' }}
      a.leak: {{ object: 'binary-input,1' }}
      a.dp: {{ object: 'analog-input,99' }}
      b.dp: {{ object: 'analog-input,1' }}
      r[1-500].inlet_temp: {{ object: analog-input, instance: {{ from: 101 }} }}
  - {{ id: cdu, kind: bacnet, address: *router, network: 2, mac: 7, timeout: 20s, points: {{ b.flow: {{ object: AI 1 }} }} }}",
        building.port
    );
    let folder = Folder::with(&[("site.yaml", &site)]);
    let read = folder.run("read site.yaml --json --timeout 60s").json(1);
    let good = ["a.supply_temp", "a.valve", "a.leak", "b.flow"].map(|point| value(&read, point));
    assert_eq!(good, [20.0, 0.425, 0.0, 150.0].map(Some));
    for (point, why) in [
        ("a.return_temp", "faulty"),
        ("a.flow", "out of service"),
        ("a.dp", "unknown-object"),
        ("b.dp", "unit is F"),
    ] {
        let signal = &read["signals"][point];
        assert!(signal["quality"] == "bad" && signal["note"].as_str().unwrap().contains(why), "{signal}");
    }

    let daemon = folder.daemon("");
    for shift in [0.0, 2.0] {
        building.control(&format!("shift {shift}"));
        daemon.wait_for("signals", |signals| {
            (1..=500).all(|number| {
                let expected = 20.0 + shift + f64::from(number - 1) / 100.0;
                value(signals, &format!("r{number}.inlet_temp"))
                    .is_some_and(|read| (read - expected).abs() < 1e-4)
            })
        });
    }
}

#[test]
#[ignore = "needs python3 with bacpypes3"]
fn a_setpoint_is_relinquished_on_a_stop_to_an_operator_at_exit_and_after_a_crash() {
    let building = Building::start(0);
    let folder = building.acting_site("hall", "analog-value,1");
    let daemon = folder.daemon("--policies rules");
    daemon.wait_for("audit", |log| {
        log["entries"].as_array().unwrap().iter().any(|its| its["event"] == "confirmed" && its["to"] == 25.0)
    });
    let filled = building.control("").into_iter().zip(1..).filter_map(|(slot, number)| Some((number, slot?)));
    assert_eq!(Vec::from_iter(filled), [(12, 77.0)]);

    folder.ask(&daemon, "stop").assert_prints(0, &[]);
    building.wait_for_priority_12(None);
    daemon.wait_for("control", |control| control["not_safe"].as_array().unwrap().is_empty());
    folder.ask(&daemon, "resume").assert_prints(0, &[]);
    building.wait_for_priority_12(Some(77.0));

    building.control("operator 66");
    building.wait_for_priority_12(None);
    daemon.wait_for("control", |control| has_alert(control, "overridden"));
    building.control("operator none");
    daemon.wait_for("signals", |signals| value(signals, "cdu.supply_setpoint") == Some(20.0));
    daemon.wait_for_ticks(6);
    assert_eq!(building.control(""), [None; 16]);
    folder.ask(&daemon, "resume cdu").assert_prints(0, &[]);
    building.wait_for_priority_12(Some(77.0));

    drop(daemon);
    assert_eq!(building.control("")[11], Some(77.0));
    let mut watcher = folder.daemon("--policies rules --dry-run");
    watcher.wait_for_ticks(4);
    assert_eq!((watcher.process.terminate(), building.control("")[11]), (Some(0), Some(77.0)));
    let mut daemon = folder.daemon("--policies rules");
    daemon.wait_for("audit", |log| log.to_string().contains("an earlier run left a value"));
    daemon.wait_for("audit", |log| {
        log["entries"][0]["event"] == "confirmed" && log["entries"][0]["to"] == 25.0
    });
    assert_eq!((daemon.process.terminate(), building.control("")), (Some(0), vec![None; 16]));
}

#[test]
#[ignore = "needs python3 with bacpypes3"]
fn a_value_that_could_not_be_relinquished_is_never_written() {
    let building = Building::start(0);
    let folder = building.acting_site("plain", "analog-value,3");
    let daemon = folder.daemon("--policies rules");
    daemon.wait_for("control", |control| control.to_string().contains("has no priority array"));
    assert_eq!(value(&daemon.api("signals"), "cdu.supply_setpoint"), Some(20.0));
}

#[test]
#[ignore = "needs python3 with bacpypes3"]
fn discover_lists_the_objects_and_a_wrong_address_says_what_to_check() {
    let (building, folder) = (Building::start(300), Folder::with(&[]));
    let discover =
        |flags: &str| folder.run(format!("discover --bacnet 127.0.0.1:{} {flags}", building.port).trim());
    let lines = [
        "Plant, with 308 objects",
        "{ object: \"analog-value,1\" }   # \"Supply setpoint\": 68 F, commandable",
        "{ object: \"analog-input,2\" }   # Return: the object is faulty; in C",
        "{ object: \"analog-input,400\" }   # \"Rack 300\": 22.99 C",
    ];
    discover("").assert_prints(0, &lines);
    discover("--network 2 --mac 7").assert_prints(0, &["network: 2", "Flow: 2.5 L/s"]);
    discover("--network 2 --mac 8").assert_fails(1, "check the `address`, `network` and `mac`");
    folder
        .run(&format!("discover --bacnet 127.0.0.1:{}", free_udp_port()))
        .assert_fails(1, "check the `address`");
}

#[test]
#[ignore = "needs python3 with bacpypes3"]
fn damaged_answers_do_no_lasting_harm() {
    let (building, folder) = (Building::start(0), Folder::with(&[]));
    let source = "kind: bacnet, points: { cdu.supply_temp: { object: AI 1 }, cdu.leak: { object: BI 1 } }";
    super::assert_survives_damaged_answers(&folder, building.port, source, "cdu.supply_temp", 20.0);
}
