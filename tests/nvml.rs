//! The real NVML wrapper, against the stand-in library.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Daemon, Folder, Outcome, Process, ROOT, RUN, value};

/// A folder with the stand-in as `lib/libnvidia-ml.so.1`, and nothing under the unversioned name.
pub fn with_library(rustc_flags: &[&str]) -> Folder {
    let folder = Folder::with(&[("lib/.keep", "")]);
    let mut rustc = Command::new(std::env::var("RUSTC").unwrap_or("rustc".into()));
    // A driver keeps its limits while the library is closed, so the stand-in is never unloaded.
    rustc
        .args([
            "--edition=2024",
            "--crate-type=cdylib",
            "-Clink-arg=-Wl,-z,nodelete",
            "tests/nvml-stand-in/lib.rs",
            "-o",
        ])
        .arg(folder.path("lib/libnvidia-ml.so.1"));
    let built = Outcome::of(rustc.args(rustc_flags).current_dir(ROOT));
    assert_eq!(built.status, 0, "{}", built.stderr);
    folder
}

fn read(folder: &Folder, gpus: usize, keys: &str, behaviours: Option<&str>) -> Outcome {
    let site = format!(
        "name: n\nracks: [{{ id: r }}]\nnodes: [{{ id: n, rack: r, gpus: {gpus} }}]\nsources: [{{ id: g, kind: nvml, node: n, {keys} }}]"
    );
    folder.write("site.yaml", &site);
    // `read` waits for the whole timeout only if a source is down.
    let mut command = folder.command(&format!(
        "read site.yaml --json --timeout {}",
        if behaviours.is_some() { "60s" } else { "3s" }
    ));
    Outcome::of(
        command
            .env("LD_LIBRARY_PATH", folder.path("lib"))
            .envs(behaviours.map(|list| ("STAND_IN_GPUS", list))),
    )
}

fn field<'a>(result: &'a Value, gpu: usize, signal: &str, key: &str) -> &'a Value {
    &result["signals"][format!("n/gpu{gpu}.{signal}")][key]
}

#[test]
fn every_field_is_read_in_its_unit_and_the_cap_as_enforced() {
    let result = read(&with_library(&[]), 2, "", Some("ok,limited")).json(0);
    let expected = [
        ("power", 401.5),
        ("power_cap", 350.0),
        ("power_cap_requested", 450.0),
        ("memory_temp", 73.0),
        ("energy", 7.2e6),
        ("sm_active", 0.84),
        ("tensor_active", 0.415),
        ("memory_active", 0.24),
        ("power_cap_min", 200.0),
        ("power_cap_max", 700.0),
        ("temp", 61.0),
        ("util", 0.97),
        ("clock", 1755.0),
        ("memory_used", 64_424_509_440.0),
        ("thermal_throttle", 0.0),
        ("power_throttle", 1.0),
    ];
    for (signal, value) in expected {
        assert_eq!(field(&result, 1, signal, "value"), &json!(value), "{signal}");
    }
}

#[test]
fn gpus_can_be_pinned_by_uuid_and_the_library_by_path() {
    let result =
        read(&with_library(&[]), 2, "library: lib/libnvidia-ml.so.1, uuids: [GPU-1, GPU-0]", Some("ok,ok"))
            .json(0);
    assert_eq!([0, 1].map(|gpu| field(&result, gpu, "power", "value").as_f64()), [Some(401.5), Some(400.5)]);
}

#[test]
fn what_an_older_driver_or_a_gpu_lacks_is_missing() {
    let result = read(&with_library(&["--cfg", "old_driver"]), 1, "", Some("mig")).json(0);
    assert_eq!(
        ["memory_used", "memory_temp", "sm_active", "util", "power"]
            .map(|signal| field(&result, 0, signal, "quality")),
        ["missing", "missing", "missing", "missing", "good"]
    );
}

#[test]
fn a_gpu_that_is_lost_hangs_or_talks_nonsense_is_flagged_and_the_others_are_served() {
    let result = read(&with_library(&[]), 5, "", Some("hangs,lost,blank,ok")).json(1);
    assert_eq!(
        [0, 1, 2, 3, 4].map(|gpu| field(&result, gpu, "util", "quality")),
        ["bad", "bad", "bad", "good", "bad"]
    );
    assert_eq!(field(&result, 3, "memory_active", "quality"), "bad");
    for (gpu, words) in [(0, "no answer"), (1, "lost"), (4, "no such GPU")] {
        assert!(
            field(&result, gpu, "power", "note").as_str().unwrap().contains(words)
                && field(&result, gpu, "power", "value").is_null()
        );
    }
}

#[test]
fn no_driver_or_no_library_is_a_clear_status() {
    let folder = with_library(&[]);
    for (keys, words) in [("", "NVML does not start"), ("library: ./absent.so", "cannot load")] {
        let result = read(&folder, 1, keys, None).json(1);
        assert!(result["sources"][0]["problem"].as_str().unwrap().contains(words));
        assert_eq!(field(&result, 0, "power", "quality"), "missing");
    }
}

/// Each test needs a `name` of its own, since two daemons may not act on one site at once.
fn acting_site(name: &str) -> Folder {
    let folder = with_library(&[]);
    let site = format!(
        "name: {name}\ntick: 200ms\nfeeds: [{{ id: f, limit: 1600 W }}]\nracks: [{{ id: r, feeds: [f] }}]
nodes: [{{ id: n, rack: r, gpus: 1, overhead: 1 kW, gpu_cap: {{ min: 200 W, max: 700 W, safe: 400 W }} }}]
sources: [{{ id: g, kind: nvml, node: n, library: lib/libnvidia-ml.so.1, writable: true }}]
act: {{ power_cap: {{ mode: auto }} }}"
    );
    folder.write("site.yaml", &site);
    folder
}

#[test]
fn a_writable_source_sets_caps_and_a_clean_exit_takes_them_back() {
    let folder = acting_site("capped");
    folder.write("rules/caps.rhai", "fn on_node(node) { propose_power_cap(node, 700); }");
    let mut command = folder.command("run site.yaml --listen 127.0.0.1:0 --policies rules");
    let mut daemon = Process::start(command.env("STAND_IN_GPUS", "ok"));
    assert_eq!(daemon.wait_for_output("GPU 0 is capped at "), "600000");
    assert_eq!(daemon.terminate(), Some(0));
    daemon.wait_for_output("GPU 0 is capped at 400000");
}

/// An agent that has no broker to talk to.
fn agent(folder: &Folder, behaviours: &str) -> Process {
    let nobody = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let flags = format!(
        "--node n --broker {nobody} --safe-cap 400W --library lib/libnvidia-ml.so.1 --state caps.json"
    );
    Process::start(folder.command(&format!("agent {flags}")).env("STAND_IN_GPUS", behaviours))
}

#[test]
fn the_agent_sets_its_safe_cap_behind_a_lower_limit_and_does_not_adopt_that() {
    let folder = with_library(&[]);
    let mut agent = agent(&folder, "limited");
    assert_eq!(agent.wait_for_output("GPU 0 is capped at "), "400000");
    assert_eq!(agent.terminate(), Some(0));
    assert_eq!(std::fs::read_to_string(folder.path("caps.json")).unwrap(), "[400.0]");
}

#[test]
fn the_agent_lets_go_of_idle_gpus_and_warns_if_a_cap_would_not_last() {
    let folder = with_library(&[]);
    agent(&folder, "idle,idle").wait_for_output("NVML is closed");
    agent(&folder, "transient").wait_for_output("persistence mode is off");
}

#[test]
fn a_source_reads_the_time_held_and_lowers_a_limit_that_another_hides() {
    let folder = acting_site("limited");
    let daemon = Daemon::start(folder.command(RUN).env("STAND_IN_GPUS", "limited"));
    assert_eq!(daemon.process.wait_for_output("GPU 0 is capped at "), "350000");
    daemon.wait_for("signals", |signals| {
        value(signals, "n/gpu0.power_throttle").is_some_and(|held| (0.45..0.55).contains(&held))
    });
}
