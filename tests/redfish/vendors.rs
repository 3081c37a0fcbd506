//! Trees in the shapes that vendors ship, and their BMCs' habits.

use serde_json::{Value, json};

use super::{Device, FAILS, GPU, LOGIN, POWER};
use crate::support::value;

const V1: &str = "/redfish/v1";

fn link(path: &str) -> Value {
    json!({ "@odata.id": format!("{V1}{path}") })
}

fn members(paths: &[&str]) -> Value {
    json!({ "Members": Vec::from_iter(paths.iter().map(|path| link(path))) })
}

fn tree(resources: Value) -> Value {
    resources
        .as_object()
        .unwrap()
        .iter()
        .map(|(path, resource)| (format!("{V1}{path}"), resource.clone()))
        .collect()
}

/// A server whose total is only in a sensor, with a GPU baseboard that lies in no chassis, and GPUs whose temperature is a
/// distance to their limit. Its list of GPUs has two pages, and one of its chassis cannot be read.
fn server_with_baseboard() -> Value {
    let own_system = json!({ "ComputerSystems": [link("/Systems/Host")] });
    let mut resources = json!({
        "": { "Chassis": link("/Chassis"), "Systems": link("/Systems") },
        "/Chassis": members(&["/Chassis/Broken", "/Chassis/Board", "/Chassis/Part", "/Chassis/Box"]),
        "/Chassis/Board": { "ChassisType": "Zone", "EnvironmentMetrics": link("/Chassis/Board/Metrics"), "Links": own_system },
        "/Chassis/Board/Metrics": { "PowerWatts": { "Reading": 700 } },
        "/Chassis/Part": { "ChassisType": "Component", "EnvironmentMetrics": link("/Chassis/Board/Metrics") },
        "/Chassis/Box": { "ChassisType": "Other", "Sensors": link("/Chassis/Box/Sensors"), "LeakDetectors": link("/Chassis/Box/Leaks"), "Links": own_system },
        "/Chassis/Box/Sensors": members(&["/Chassis/Box/Sensors/PWR_CPU0", "/Chassis/Box/Sensors/PWR_SYSTEM"]),
        "/Chassis/Box/Sensors/PWR_SYSTEM": { "Reading": 2100 },
        "/Chassis/Box/Leaks": members(&["/Chassis/Box/Leaks/Plate"]),
        "/Chassis/Box/Leaks/Plate": { "DetectorState": "Critical" },
        "/Systems": members(&["/Systems/Host"]),
        "/Systems/Host": { "Processors": link("/Systems/Host/Processors") },
        "/Systems/Host/Processors": members(&["/Systems/Host/Processors/GPU_1"]),
        "/Systems/Host/Processors?$skip=1": members(&["/Systems/Host/Processors/GPU_2"]),
    });
    resources["/Systems/Host/Processors"]["Members@odata.nextLink"] =
        format!("{V1}/Systems/Host/Processors?$skip=1").into();
    for (number, die) in [(1, 30), (2, 84)] {
        let (gpu, sensors) =
            (format!("/Systems/Host/Processors/GPU_{number}"), format!("/Chassis/GPU_{number}/Sensors"));
        let [real, margin, memory] =
            ["Temp_0", "Temp_1", "DRAM_0_Temp_0"].map(|name| format!("{sensors}/GPU_{number}_{name}"));
        resources[&gpu] =
            json!({ "ProcessorType": "GPU", "EnvironmentMetrics": link(&format!("{gpu}/Metrics")) });
        resources[format!("{gpu}/Metrics")] = json!({
            "PowerWatts": { "Reading": 300 + number },
            "TemperatureCelsius": { "Reading": 87 - die, "DataSourceUri": format!("{V1}{margin}") },
        });
        resources[&sensors] = members(&[&memory, &real, &margin]);
        resources[real] = json!({ "Reading": die });
        resources[memory] =
            json!({ "Reading": die + 5, "Thresholds": { "UpperCritical": { "Reading": 95 } } });
        resources[margin] = match number {
            1 => json!({ "Reading": 87 - die, "ReadingBasis": "Headroom" }),
            _ => json!({ "Reading": 87 - die, "Thresholds": { "LowerCritical": { "Reading": -2 } } }),
        };
    }
    tree(resources)
}

#[test]
fn the_whole_server_and_its_gpus_true_temperatures_are_found() {
    let device = Device::with(server_with_baseboard());
    for path in ["", ", path: /redfish/v1/Chassis/Board"] {
        let read = device.read(&format!("entity: n, {LOGIN}{path}"), 0);
        let points = ["n.power", "n.leak", "n/gpu0.temp", "n/gpu1.temp", "n/gpu1.memory_temp"];
        assert_eq!(points.map(|point| value(&read, point)), [2100.0, 1.0, 30.0, 84.0, 89.0].map(Some));
        assert_eq!(read["signals"]["n/gpu0.power_cap"]["note"], "the device does not offer this value");
    }
}

#[test]
fn a_gpu_or_a_sensor_that_cannot_be_read_gives_no_value_and_hides_no_other() {
    for (gone, expected) in
        [("Processors/GPU_1", [None, None, Some(302.0)]), ("GPU_1_Temp_0", [Some(301.0), None, Some(302.0)])]
    {
        let mut resources = server_with_baseboard();
        resources.as_object_mut().unwrap().retain(|path, _| !path.ends_with(gone));
        let read = Device::with(resources).read(&format!("entity: n, {LOGIN}"), 0);
        assert_eq!(
            ["n/gpu0.power", "n/gpu0.temp", "n/gpu1.power"].map(|point| value(&read, point)),
            expected
        );
    }
}

#[test]
fn a_resource_that_fails_is_named_and_is_not_taken_for_one_that_the_device_lacks() {
    for (failing, status, expected) in [
        ("/Chassis/Broken", 0, [Some(2100.0), Some(301.0), Some(84.0)]),
        ("/Chassis/Box/Sensors", 1, [None, Some(301.0), Some(84.0)]),
        ("/Systems/Host/Processors?$skip=1", 1, [Some(2100.0), None, None]),
        ("/Systems/Host/Processors/GPU_1", 1, [Some(2100.0), None, Some(84.0)]),
        ("/Chassis/GPU_2/Sensors/GPU_2_Temp_0", 1, [Some(2100.0), Some(301.0), None]),
    ] {
        let mut resources = server_with_baseboard();
        resources[format!("{V1}{failing}")] = FAILS.into();
        let read = Device::with(resources).read(&format!("entity: n, {LOGIN}"), status);
        assert_eq!(["n.power", "n/gpu0.power", "n/gpu1.temp"].map(|point| value(&read, point)), expected);
        let is_named = read["sources"].to_string().contains(failing.split('?').next().unwrap());
        assert_eq!(is_named, status == 1, "{read}");
    }
}

#[test]
fn there_is_no_all_clear_while_some_leak_detectors_cannot_be_listed() {
    let cdu = json!({ "SupplyTemperatureCelsius": { "Reading": 30 }, "LeakDetection": link("/Leaks") });
    for (health, expected) in [("OK", None), ("Critical", Some(1.0))] {
        let detection = json!({ "Status": { "Health": health }, "LeakDetectors": link("/Detectors") });
        let device =
            Device::with(tree(json!({ "": {}, "/CDU": cdu, "/Leaks": detection, "/Detectors": FAILS })));
        let read = device.read(&format!("entity: cdu, path: {V1}/CDU, {LOGIN}"), 1);
        assert_eq!(value(&read, "cdu.leak"), expected);
    }
}

#[test]
fn a_leak_is_read_in_each_of_its_forms() {
    let group = |detector: Value| json!({ "Status": { "Health": "OK" }, "LeakDetectorGroups": [{ "Detectors": [detector] }] });
    for (detection, expected) in [
        (group(json!({ "DetectorState": "OK" })), Some(0.0)),
        (group(json!({ "DetectorState": "Critical" })), Some(1.0)),
        (group(json!({ "DataSourceUri": format!("{V1}/Rope") })), Some(1.0)),
        (group(json!({ "DetectorState": "Unavailable" })), None),
        (json!({ "Status": { "Health": "OK", "HealthRollup": "Warning" } }), Some(1.0)),
    ] {
        let cdu = json!({ "SupplyTemperatureCelsius": { "Reading": 30 }, "LeakDetection": link("/Leaks") });
        let device = Device::with(tree(
            json!({ "": {}, "/CDU": cdu, "/Leaks": detection, "/Rope": { "DetectorState": "Warning" } }),
        ));
        let read =
            device.read(&format!("entity: cdu, path: {V1}/CDU, {LOGIN}"), i32::from(expected.is_none()));
        assert_eq!(value(&read, "cdu.leak"), expected, "{detection}");
    }
}

#[test]
fn a_servers_limit_is_believed_only_while_it_is_in_force() {
    // The server draws 2,210 W.
    for (watts, exception, cap) in
        [(2300, "LogEventOnly", 400.0), (2300, "HardPowerOff", 700.0), (1900, "NoAction", 700.0)]
    {
        let device = Device::start("old-server");
        device.change(POWER, json!({ "PowerControl": [{ "PowerLimit": { "LimitInWatts": watts, "LimitException": exception } }] }));
        assert_eq!(
            value(&device.read(&format!("entity: n, limit: server, {LOGIN}"), 0), "n/gpu0.power_cap"),
            Some(cap)
        );
    }
}

#[test]
fn a_limit_is_set_despite_stray_401s_a_moving_etag_and_tasks() {
    let device = Device::start("server");
    let quirks =
        super::Quirks { has_stray_401s: true, has_moving_etag: true, has_tasks: true, tasks: Vec::new() };
    device.state.lock().unwrap().quirks = quirks;
    // No ordinary poll comes in time to confirm the write.
    let daemon = device.act("every: 10m", "");
    daemon.wait_for("signals", |signals| {
        [0, 1].iter().all(|gpu| value(signals, &format!("n/gpu{gpu}.power_cap")) == Some(600.0))
    });
    assert_eq!(device.holds(GPU, "/PowerLimitWatts/SetPoint"), Some(600.0));
}
