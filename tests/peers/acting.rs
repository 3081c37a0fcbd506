//! Closed-loop control over real sockets: pymodbus, mosquitto, and the agent on the stand-in NVML library.

use std::process::Command;

use serde_json::Value;

use super::{OPEN, broker, free_port, listening, mosquitto, program};
use crate::nvml::with_library;
use crate::support::{Daemon, Folder, Outcome, Process, ROOT, eventually, value};

pub const ACT: &str = "act:
  power_cap: { mode: auto, power_mode: measured }
  supply_temp:
    - { mode: auto, only: [cdu], step: 0.5 C, every: 1s }
    - { mode: auto, only: [room], heartbeat: none }";
const POLICY: &str = "fn on_node(node) { propose_power_cap(node, 700); }
fn on_cooling_loop(cooling) { propose_supply_temp(cooling, 21); }";

pub struct Hall {
    pub folder: Folder,
    broker_port: u16,
    modbus_port: u16,
    pub cdu: Process,
    pub agent: Process,
    /// Prints every message that the broker passes on.
    pub listener: Process,
    _broker: Process,
}

impl Hall {
    /// The feed carries both GPUs at their safe 420 W, and not at 700 W.
    pub fn start(act: &str) -> Self {
        let (folder, modbus_port, broker_port) = (with_library(&[]), free_port(), free_port());
        let site = format!(
            "name: hall\ntick: 500ms\nfeeds: [{{ id: pdu, limit: 2300 W }}]\nracks: [{{ id: r, feeds: [pdu] }}]
nodes: [{{ id: n1, rack: r, gpus: 2, overhead: 1 kW, gpu_cap: {{ min: 200 W, max: 700 W, safe: 420 W }} }}]
cooling_loops:
  - {{ id: cdu, supply_temp: {{ min: 18 C, max: 30 C, safe: 20 C }} }}
  - {{ id: room, medium: air, supply_temp: {{ min: 18 C, max: 27 C, safe: 20 C }} }}
sources:
  - {{ id: agents, kind: agents, address: '127.0.0.1:{broker_port}', key: {{ file: site.key }} }}
  - id: bms
    kind: mqtt
    address: 127.0.0.1:{broker_port}
    points:
      room.supply_setpoint: {{ topic: room/is, unit: F, writable: true, write_topic: room/set, write_json: /to }}
  - id: plant
    kind: modbus
    address: 127.0.0.1:{modbus_port}
    every: 500ms
    stale_after: 3s
    points:
      pdu.power: {{ holding: 0, type: u16, unit: W }}
      cdu.supply_setpoint: {{ holding: 1, type: i16, scale: 0.1, unit: C, writable: true }}
      cdu.heartbeat: {{ holding: 2, type: u16, writable: true }}
      cdu.supply_temp: {{ holding: 3, type: i16, scale: 0.1, unit: C }}
      site.dew_point: {{ holding: 4, type: i16, scale: 0.1, unit: C }}
{act}"
        );
        folder.write("site.yaml", &site);
        folder.write("rules/bold.rhai", POLICY);
        folder.write("site.key", "a key of the whole site");
        folder.write("n1.key", &folder.run("agent-key n1 --key-file site.key").stdout);

        let flags = "--node n1 --key-file n1.key --safe-cap 420W --library lib/libnvidia-ml.so.1";
        let mut agent = folder.command(&format!("agent --broker 127.0.0.1:{broker_port} {flags}"));
        let agent = Process::start(agent.env("STAND_IN_GPUS", "ok,ok"));
        // The agent applies its safe cap before the broker has started.
        agent.wait_for_output("GPU 1 is capped at 420000");
        let broker = broker(&folder, broker_port, OPEN);
        let listener = Process::start(&mut mosquitto("sub", broker_port, &["-v", "-t", "#"]));
        listener.wait_for_output("unstrand/n1/status");
        let mut cdu = Command::new("python3");
        cdu.arg(format!("{ROOT}/tests/peers/cdu.py")).arg(modbus_port.to_string());
        Self {
            cdu: listening(modbus_port, &mut cdu),
            folder,
            broker_port,
            modbus_port,
            agent,
            listener,
            _broker: broker,
        }
    }

    pub fn daemon(&self, flags: &str) -> Daemon {
        let daemon = self.folder.daemon(&format!("--policies rules {flags}"));
        daemon.wait_for("signals", |signals| signals["sources"][1]["up"] == true);
        self.publish("room/is", "68");
        daemon
    }

    pub fn publish(&self, topic: &str, payload: &str) {
        assert_eq!(
            Outcome::of(&mut mosquitto("pub", self.broker_port, &["-t", topic, "-m", payload])).status,
            0
        );
    }

    pub fn cap_in_watts(&self) -> f64 {
        let output = self.agent.output();
        let latest = output.rsplit_once("GPU 0 is capped at ").unwrap().1.lines().next().unwrap();
        latest.parse::<f64>().unwrap() / 1000.0
    }

    /// The agent reports once a second.
    pub fn wait_for_reports(&self, count: usize) {
        let seen = || self.listener.output().matches("unstrand/n1/status").count();
        let before = seen();
        eventually(seen, |&now| now >= before + count);
    }
}

fn is_confirmed(audit: &Value, target: &str, is_right: impl Fn(f64) -> bool) -> bool {
    audit["entries"].as_array().unwrap().iter().any(|entry| {
        entry["event"] == "confirmed"
            && entry["targets"][0] == target
            && is_right(entry["to"].as_f64().unwrap())
    })
}

#[test]
#[ignore = "needs mosquitto, its clients, and python3 with pymodbus"]
fn writes_are_read_back_and_after_kill_9_the_heartbeat_stops_and_leases_end() {
    let hall = Hall::start(ACT);
    let daemon = hall.daemon("");
    assert_eq!(hall.listener.wait_for_output("room/set "), r#"{"to":68.9}"#);
    hall.publish("room/is", "68.9");
    daemon.wait_for("audit?last=1000", |audit| {
        is_confirmed(audit, "cdu", |to| to == 21.0)
            && is_confirmed(audit, "room", |to| (to - 20.5).abs() < 1e-6)
            && is_confirmed(audit, "n1/gpu0", |to| to > 420.0)
    });
    let writes = hall.cdu.output();
    assert!(["1 = [205]", "1 = [210]", "write 2 = "].iter().all(|write| writes.contains(write)), "{writes}");
    eventually(|| hall.cap_in_watts(), |&cap| cap > 420.0);
    let leased = hall.listener.output().lines().rfind(|line| line.contains("/order")).unwrap().to_owned();

    drop(daemon);
    eventually(|| hall.cap_in_watts(), |&cap| cap == 420.0);
    let (writes, (topic, payload)) = (hall.cdu.output(), leased.split_once(' ').unwrap());
    hall.publish(topic, payload);
    hall.agent.wait_for_output("an order was rejected");
    hall.wait_for_reports(3);
    assert_eq!((hall.cdu.output(), hall.cap_in_watts()), (writes, 420.0));

    let mut daemon = hall.daemon("");
    eventually(|| hall.cap_in_watts(), |&cap| cap > 420.0);
    assert_eq!(daemon.process.terminate(), Some(0));
    eventually(|| hall.cap_in_watts(), |&cap| cap == 420.0);
    hall.cdu.wait_for_output("write 1 = [200]");
}

#[test]
#[ignore = "needs mosquitto, its clients, and python3 with pymodbus"]
fn without_act_or_with_dry_run_the_servers_log_not_one_write() {
    for (act, flags) in [("", ""), (ACT, "--dry-run")] {
        let hall = Hall::start(act);
        let mut daemon = hall.daemon(flags);
        daemon.wait_for("recommendations", |found| found["recommendations"].as_array().unwrap().len() == 4);
        hall.wait_for_reports(3);
        assert_eq!(value(&daemon.api("signals"), "n1/gpu0.power_cap"), Some(420.0));
        hall.folder.run(&format!("stop --json --daemon {}", daemon.address)).json(0);
        assert_eq!(daemon.process.terminate(), Some(0));
        hall.wait_for_reports(2);
        let messages = hall.listener.output();
        assert!(
            messages
                .lines()
                .all(|line| line.starts_with("unstrand/n1/status") || line.starts_with("room/is"))
        );
        assert!(!hall.cdu.output().contains("write"), "{}", hall.cdu.output());
    }
}

#[test]
#[ignore = "needs mosquitto, its clients, and python3 with pymodbus"]
fn another_client_of_the_broker_can_neither_command_an_agent_nor_speak_for_it() {
    let hall = Hall::start("");
    let daemon = hall.daemon("");
    daemon.wait_for("signals", |signals| value(signals, "n1/gpu0.power_cap") == Some(420.0));
    let heard = hall.listener.output();
    let mut status: Value =
        serde_json::from_str(heard.rsplit_once("n1/status ").unwrap().1.lines().next().unwrap()).unwrap();
    let order = serde_json::json!({
        "epoch": 1, "sequence": 1, "boot": status["boot"], "uptime_ms": status["uptime_ms"], "caps": [700, 700], "mac": status["mac"],
    });
    hall.publish("unstrand/n1/order", &order.to_string());
    hall.agent.wait_for_output("it is not signed with this agent's key");
    // If this forged report were accepted, its high uptime would make every real report look older.
    (status["uptime_ms"], status["gpus"][0]["readings"]["power_cap"]) = (1_000_000_000.into(), 200.into());
    hall.publish("unstrand/n1/status", &status.to_string());
    hall.wait_for_reports(3);
    assert_eq!(
        (hall.cap_in_watts(), value(&daemon.api("signals"), "n1/gpu0.power_cap")),
        (420.0, Some(420.0))
    );
}

#[test]
#[ignore = "needs mosquitto, its clients, mbpoll, and python3 with pymodbus"]
fn an_overload_is_cut_as_its_reading_arrives_and_journalled_afterwards() {
    let hall = Hall::start(ACT);
    let daemon = hall.daemon("");
    daemon.wait_for("audit?last=1000", |audit| is_confirmed(audit, "n1/gpu0", |to| to > 420.0));
    let overload = format!("mbpoll -0 -r 0 -p {} 127.0.0.1 2400", hall.modbus_port);
    assert_eq!(Outcome::of(&mut program(&hall.folder, &overload)).status, 0);
    hall.listener.wait_for_output(r#""cut":420"#);
    eventually(|| hall.cap_in_watts(), |&cap| cap <= 420.0);
    daemon.wait_for("audit?last=1000", |audit| audit.to_string().contains("pdu is over its limit"));
}
