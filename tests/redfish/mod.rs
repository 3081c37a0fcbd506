//! Redfish, against mocks whose resources were written from the DMTF's schemas.

mod vendors;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use headers::authorization::Basic;
use headers::{Authorization, HeaderMapExt};
use serde_json::{Value, json};
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;

use crate::certificates::add_certificates;
use crate::mock::Mock;
use crate::support::{Daemon, Folder, eventually, project_file, value};

const PASSWORD: &str = "correct horse";
/// In place of a resource, this makes the device answer with an error.
const FAILS: &str = "fails";
const LOGIN: &str = "username: ops, password: { file: password }, tls: { ca: ca.pem }";
const GPU: &str = "/redfish/v1/Systems/HGX_Baseboard_0/Processors/GPU_SXM_2/EnvironmentMetrics";
const POWER: &str = "/redfish/v1/Chassis/1/Power";

struct Device {
    folder: Folder,
    mock: Mock,
    state: Arc<Mutex<State>>,
}

struct State {
    resources: Value,
    patches: usize,
    wrong_logins: usize,
    requests: usize,
    quirks: Quirks,
}

#[derive(Default)]
struct Quirks {
    /// Every third request is refused although its login is right.
    has_stray_401s: bool,
    /// The ETag is new with every request, as if it covered live readings.
    has_moving_etag: bool,
    /// A change is accepted as a task, which shows from the second request after it.
    has_tasks: bool,
    tasks: Vec<(usize, String, Value)>,
}

/// Merges `change` into `resource` as a PATCH does, including into the items of a list.
fn merge(resource: &mut Value, change: &Value) {
    match change {
        Value::Object(keys) => {
            keys.iter().for_each(|(key, inner)| merge(resource.get_mut(key).unwrap(), inner))
        }
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, inner)| merge(&mut resource[index], inner))
        }
        _ => *resource = change.clone(),
    }
}

impl Device {
    /// Starts a mock device that requires a login, and `If-Match` on every change.
    fn start(name: &str) -> Self {
        Self::with(serde_json::from_str(&project_file(&format!("tests/redfish/{name}.json"))).unwrap())
    }

    fn with(resources: Value) -> Self {
        let folder = Folder::with(&[
            ("password", &format!("{PASSWORD}\r\n")),
            ("rules/caps.rhai", "fn on_node(node) { propose_power_cap(node, 700); }"),
        ]);
        add_certificates(&folder);
        let state = Arc::new(Mutex::new(State {
            resources,
            patches: 0,
            wrong_logins: 0,
            requests: 0,
            quirks: Quirks::default(),
        }));
        let shared = state.clone();
        let mock = Mock::start(Some(&folder), move |request, body| {
            let State { resources, patches, wrong_logins, requests, quirks } = &mut *shared.lock().unwrap();
            if request.headers.typed_get::<Authorization<Basic>>()
                != Some(Authorization::basic("ops", PASSWORD))
            {
                *wrong_logins += 1;
                return StatusCode::UNAUTHORIZED.into_response();
            }
            *requests += 1;
            if quirks.has_stray_401s && *requests % 3 == 0 {
                return StatusCode::UNAUTHORIZED.into_response();
            }
            for (_, path, change) in quirks.tasks.extract_if(.., |task| task.0 <= *requests) {
                merge(&mut resources[path], &change);
            }
            let path = request.uri.path_and_query().unwrap().as_str().trim_end_matches('/');
            let etag = format!(
                "\"{}\"",
                BuildHasherDefault::<DefaultHasher>::default().hash_one((
                    resources.get(path).map(Value::to_string),
                    quirks.has_moving_etag.then_some(*requests)
                ))
            );
            match resources.get_mut(path) {
                None => StatusCode::NOT_FOUND.into_response(),
                Some(resource) if *resource == FAILS => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
                Some(resource) if request.method == Method::GET => {
                    ([("etag", etag)], Json(&*resource)).into_response()
                }
                Some(_)
                    if request
                        .headers
                        .get("if-match")
                        .is_none_or(|given| *given != etag && *given != "*") =>
                {
                    StatusCode::PRECONDITION_FAILED.into_response()
                }
                Some(_) if quirks.has_tasks => {
                    quirks.tasks.push((*requests + 2, path.into(), serde_json::from_slice(body).unwrap()));
                    StatusCode::ACCEPTED.into_response()
                }
                Some(resource) => {
                    merge(resource, &serde_json::from_slice(body).unwrap());
                    *patches += 1;
                    StatusCode::NO_CONTENT.into_response()
                }
            }
        });
        Self { folder, mock, state }
    }

    fn change(&self, path: &str, change: Value) {
        merge(&mut self.state.lock().unwrap().resources[path], &change);
    }

    fn holds(&self, path: &str, pointer: &str) -> Option<f64> {
        self.state.lock().unwrap().resources[path].pointer(pointer).unwrap().as_f64()
    }

    /// The feed leaves the node's two GPUs 600 W each.
    fn site(&self, keys: &str, rest: &str) -> &Folder {
        let every = if keys.contains("every") { "" } else { "every: 200ms, " };
        let site = format!(
            "name: hall\ntick: 200ms\nfeeds: [{{ id: f, limit: 2700 W }}, {{ id: pdu, limit: 30 kW }}]\ncooling_loops: [{{ id: cdu }}]\nracks: [{{ id: r, feeds: [f] }}]
nodes: [{{ id: n, rack: r, gpus: 2, overhead: 1500 W, gpu_cap: {{ min: 200 W, max: 700 W, safe: 400 W }} }}]
sources:\n  - {{ id: bmc, kind: redfish, url: '{}', {every}{keys} }}\n{rest}",
            self.mock.url
        );
        self.folder.write("site.yaml", &site);
        &self.folder
    }

    fn read(&self, keys: &str, status: i32) -> Value {
        let timeout = if status == 0 { "60s" } else { "3s" };
        self.site(keys, "").run(&format!("read site.yaml --json --timeout {timeout}")).json(status)
    }

    fn act(&self, keys: &str, flags: &str) -> Daemon {
        self.site(
            &format!("entity: n, writable: true, {LOGIN}, {keys}"),
            "act: { power_cap: { mode: auto } }",
        )
        .daemon(&format!("--policies rules {flags}"))
    }
}

#[test]
fn servers_pdus_and_cdus_are_read_without_a_list_of_points() {
    let intake = "points: { r.inlet_temp: { path: /redfish/v1/Chassis/1/Thermal, json: /Temperatures/0/ReadingCelsius, unit: C } }";
    let server = [
        ("n.power", 1840.0),
        ("n/gpu0.power", 412.5),
        ("n/gpu1.power", 388.0),
        ("n/gpu0.temp", 61.0),
        ("n/gpu1.power_cap", 700.0),
        ("r.inlet_temp", 23.5),
    ];
    let cdu = [
        ("cdu.supply_temp", 30.5),
        ("cdu.return_temp", 41.2),
        ("cdu.flow", 310.0),
        ("cdu.dp", 92.0),
        ("cdu.supply_setpoint", 30.0),
        ("cdu.alarm", 0.0),
        ("cdu.leak", 0.0),
    ];
    for (name, keys, expected) in [
        ("server", &*format!("entity: n, {intake}"), &server[..]),
        ("old-server", "entity: n", &[("n.power", 2210.0)]),
        (
            "pdu",
            "entity: pdu",
            &[("pdu.power", 17_250.0), ("pdu.current_l1", 24.1), ("pdu.current_l3", 25.0)],
        ),
        ("cdu", "entity: cdu", &cdu),
    ] {
        let read = Device::start(name).read(&format!("{keys}, {LOGIN}"), 0);
        expected.iter().for_each(|&(point, number)| assert_eq!(value(&read, point), Some(number), "{point}"));
    }
}

#[test]
fn a_leak_a_null_and_a_limit_that_is_not_enforced_are_not_taken_at_face_value() {
    let cdu = Device::start("cdu");
    let unit = "/redfish/v1/ThermalEquipment/CDUs/1";
    cdu.change(&format!("{unit}/LeakDetection/LeakDetectors/2"), json!({ "DetectorState": "Critical" }));
    cdu.change(
        &format!("{unit}/SecondaryCoolantConnectors/A"),
        json!({ "FlowLitersPerMinute": { "Reading": null } }),
    );
    let read = cdu.read(&format!("entity: cdu, {LOGIN}"), 1);
    assert_eq!(
        (value(&read, "cdu.alarm"), &read["signals"]["cdu.flow"]["quality"]),
        (Some(1.0), &json!("bad"))
    );
    assert_eq!(value(&read, "cdu.leak"), Some(1.0));

    let server = Device::start("server");
    server.change(GPU, json!({ "PowerLimitWatts": { "SetPoint": 300, "ControlMode": "Disabled" } }));
    assert_eq!(value(&server.read(&format!("entity: n, {LOGIN}"), 0), "n/gpu0.power_cap"), Some(700.0));
}

#[test]
fn a_wrong_certificate_or_password_is_a_clear_error_and_no_secret_is_shown() {
    let device = Device::start("pdu");
    device.folder.write("wrong", "hunter2");
    for (keys, words) in [
        (LOGIN.replace("ca.pem", "other/ca.pem"), "its certificate is not trusted"),
        (
            LOGIN.replace("ca: ca.pem", &format!("fingerprints: {}", "ab".repeat(32))),
            "none of the `fingerprints`",
        ),
        (LOGIN.replace("file: password", "file: absent.txt"), "absent.txt: cannot be read"),
        (
            LOGIN.replace("file: password", "file: wrong"),
            "401 Unauthorized; check the `username` and `password`",
        ),
    ] {
        let read = device.read(&format!("entity: pdu, {keys}"), 1).to_string();
        assert!(read.contains(words) && !read.contains("hunter2") && !read.contains(PASSWORD), "{read}");
    }
    // Repeated failed logins would lock the account.
    assert_eq!(device.state.lock().unwrap().wrong_logins, 1);

    let certificate = CertificateDer::from_pem_file(device.folder.path("server.pem")).unwrap();
    let digest = ring::digest::digest(&ring::digest::SHA256, &certificate);
    let pin: Vec<_> = digest.as_ref().iter().map(|byte| format!("{byte:02X}")).collect();
    device.read(
        &format!(
            "entity: pdu, {}",
            LOGIN.replace("ca: ca.pem", &format!("fingerprints: ['{}']", pin.join(":")))
        ),
        0,
    );
}

#[test]
fn a_gpus_limit_is_set_and_taken_back_but_never_in_a_dry_run() {
    let device = Device::start("server");
    let mut dry = device.act("", "--dry-run --data dry");
    dry.wait_for("recommendations", |found| found["recommendations"][1]["to"] == 600.0);
    assert_eq!((dry.process.terminate(), device.state.lock().unwrap().patches), (Some(0), 0));

    let mut daemon = device.act("", "");
    daemon.wait_for("signals", |signals| value(signals, "n/gpu0.power_cap") == Some(600.0));
    assert_eq!(
        (daemon.process.terminate(), device.holds(GPU, "/PowerLimitWatts/SetPoint")),
        (Some(0), Some(400.0))
    );
}

#[test]
fn a_servers_limit_is_set_only_while_it_could_not_switch_the_server_off() {
    let device = Device::start("old-server");
    let limit = || device.holds(POWER, "/PowerControl/0/PowerLimit/LimitInWatts");
    let daemon = device.act("limit: server", "");
    daemon.wait_for("control", |control| {
        control["alerts"].to_string().contains("its LimitException is HardPowerOff")
    });
    assert_eq!((limit(), device.state.lock().unwrap().patches), (None, 0));

    device.change(POWER, json!({ "PowerControl": [{ "PowerLimit": { "LimitException": "LogEventOnly" } }] }));
    eventually(limit, |&limit| limit == Some(2700.0));
    daemon.wait_for("signals", |signals| value(signals, "n/gpu1.power_cap") == Some(600.0));
}

#[test]
fn gpus_that_appear_later_are_found_and_a_lost_one_does_not_keep_the_others_uncapped() {
    let (device, processors) = (Device::start("server"), "/redfish/v1/Systems/HGX_Baseboard_0/Processors");
    let swap =
        |path: &str, other| std::mem::replace(&mut device.state.lock().unwrap().resources[path], other);
    let when_on = swap(processors, json!({ "Members": [] }));
    let mut daemon = device.act("", "");
    daemon.wait_for("signals", |signals| signals["signals"]["n/gpu0.power_cap"]["quality"] == "bad");
    swap(processors, when_on);
    daemon.wait_for("signals", |signals| value(signals, "n/gpu0.power_cap") == Some(600.0));

    device
        .state
        .lock()
        .unwrap()
        .resources
        .as_object_mut()
        .unwrap()
        .retain(|path, _| !path.contains("GPU_SXM_10"));
    daemon.wait_for("signals", |signals| signals["signals"]["n/gpu1.power"]["quality"] == "bad");
    assert_eq!(daemon.process.terminate(), Some(0));
    assert!(device.holds(GPU, "/PowerLimitWatts/SetPoint") <= Some(400.0));
}
