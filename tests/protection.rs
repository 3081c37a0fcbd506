//! What keeps a hall safe beyond the control step: one daemon and one site for a store, and what outlives a restart.

use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::cdu::Cdu;
use crate::nvml::with_library;
use crate::support::{Daemon, Folder, Outcome, PROGRAM, RUN, distinct, value};

#[test]
fn a_second_daemon_on_the_same_devices_is_refused_unless_it_is_a_dry_run() {
    let (cdu, folder) = Cdu::start("auto", 20.0, 29.0);
    let first = folder.daemon("--policies rules");
    cdu.wait_for_setpoint(29.0);
    folder.run(&format!("{RUN} --data other")).assert_fails(1, "already acts on hall");
    drop((folder.daemon("--data other --dry-run"), first));
    assert_eq!(folder.daemon("--data other").api("control")["mode"], "auto");
}

#[test]
fn a_store_and_a_backup_belong_to_one_site_until_another_adopts_them() {
    let folder = Folder::with(&[("site.yaml", "name: hall-a")]);
    let mut daemon = folder.daemon("");
    folder.ask(&daemon, "stop").assert_prints(0, &["Stopped"]);
    folder.ask(&daemon, "backup a.tar").assert_prints(0, &["Wrote"]);
    folder.write("site.yaml", "name: hall-b");
    daemon.process.signal("HUP");
    daemon.process.wait_for_output("takes a restart with --adopt");
    daemon.process.terminate();

    folder.run(RUN).assert_fails(1, "belongs to the site `hall-a`, and not to `hall-b`");
    assert_eq!(folder.daemon("--adopt").api("control")["mode"], "stopped");
    folder.run("restore a.tar").assert_fails(1, "a.tar belongs to the site `hall-a`");
    folder.run("restore a.tar --adopt").assert_prints(0, &["Restored"]);
    assert_eq!(folder.daemon("").api("status")["site"], "hall-b");
    folder.run("restore a.tar --data fresh").assert_prints(0, &["Restored"]);
    folder.run(&format!("{RUN} --data fresh")).assert_fails(1, "belongs to the site `hall-a`");
}

#[test]
fn a_backup_of_an_acting_daemon_does_not_look_like_a_crash_when_it_is_restored() {
    let (cdu, folder) = Cdu::start("auto", 20.0, 29.0);
    let mut daemon = folder.daemon("--policies rules");
    cdu.wait_for_setpoint(29.0);
    folder.ask(&daemon, "backup a.tar").assert_prints(0, &["Wrote"]);
    assert_eq!(daemon.process.terminate(), Some(0));
    folder.run("restore a.tar").assert_prints(0, &["Restored"]);
    let daemon = folder.daemon("--policies rules");
    daemon.wait_for_ticks(1);
    let alerts = daemon.api("control")["alerts"].as_array().unwrap().clone();
    assert!(alerts.iter().all(|alert| alert["kind"] != "restart"), "{alerts:?}");
}

#[test]
fn a_broken_policy_and_a_silent_point_keep_their_last_good_state_across_a_restart() {
    let (cdu, folder) = Cdu::start("auto", 20.0, 29.0);
    let mut daemon = folder.daemon("--policies rules");
    cdu.wait_for_setpoint(29.0);
    daemon.process.terminate();
    folder.write("rules/warm.rhai", "fn on_cooling_loop(c) {");
    let mut daemon = folder.daemon("--policies rules");
    cdu.wait_for_setpoint(29.0);
    assert_eq!(daemon.api("findings")["policy_errors"][0]["last_good_version_runs"], true);
    assert_eq!(distinct(&daemon.api("control")["alerts"], "kind"), ["policy"]);
    daemon.process.terminate();

    cdu.hangs.store(true, std::sync::atomic::Ordering::Relaxed);
    std::fs::remove_dir_all(folder.path("unstrand-data/history")).unwrap();
    let signals = folder.daemon("--policies rules").api("signals");
    let wet_bulb = &signals["signals"]["site.wet_bulb"];
    assert!(
        wet_bulb["quality"] == "stale"
            && wet_bulb["time"].is_string()
            && value(&signals, "site.wet_bulb").is_none()
    );
}

#[test]
fn a_write_to_a_sensors_register_is_refused() {
    let (_, folder) = Cdu::start("auto", 20.0, 29.0);
    folder.write(
        "site.yaml",
        &folder.read("site.yaml").replace("heartbeat: { holding: 1", "heartbeat: { holding: 2"),
    );
    folder.run("check site.yaml").assert_fails(2, "where `site.wet_bulb` is read");
}

#[test]
fn an_agent_that_cannot_start_sets_its_safe_cap_first() {
    let folder = with_library(&[]);
    for mistake in
        ["--broker b --key-file absent.key", "--broker no:such:broker", "--broker b --every 9s", "--brokr b"]
    {
        let mut agent = folder
            .command(&format!("agent --node n {mistake} --safe-cap 420W --library=lib/libnvidia-ml.so.1"));
        let Outcome { status, stdout, stderr } = Outcome::of(agent.env("STAND_IN_GPUS", "ok"));
        assert!(
            status == 2 && format!("{stdout}{stderr}").contains("GPU 0 is capped at 420000"),
            "{mistake}: {status} {stderr}"
        );
    }
}

#[test]
fn a_secret_in_place_of_its_location_is_not_echoed() {
    for (key, secret) in [
        ("file", "hunter2"),
        ("env", "HUNTER2"),
        ("file", "Zm9v/YmFy+0123456789="),
        ("env", "0f3a9c77d2e1b4a6"),
    ] {
        let site = format!(
            "name: hall\nhttp: {{ tokens: [{{ name: a, role: view, token: {{ {key}: {secret} }} }}] }}"
        );
        let Outcome { stdout, stderr, .. } = Folder::with(&[("site.yaml", &site)]).run("check site.yaml");
        let printed = format!("{stdout}{stderr}");
        assert!(printed.contains("not shown") && !printed.contains(secret), "{printed}");
    }
}

#[test]
#[ignore = "needs root, to give orders as another user"]
fn without_tokens_another_user_may_stop_and_hold_but_not_loosen() {
    let folder = crate::operate::hall();
    let daemon = folder.daemon("");
    // The other user may have no right to the folders above the program.
    let program = std::fs::File::open(PROGRAM).unwrap();
    let as_nobody = |order: &str| {
        let mut command = Command::new("/proc/self/fd/0");
        command.stdin(program.try_clone().unwrap()).uid(65534).current_dir("/");
        Outcome::of(command.args(order.split(' ')).args(["--daemon", &daemon.address]))
    };
    ["stop", "hold r01 --for 4h", "hold r01 --for 5h"]
        .into_iter()
        .for_each(|order| as_nobody(order).assert_prints(0, &[]));
    for order in ["resume", "resume r01", "hold r01 --for 1s", "approve n09"] {
        as_nobody(order).assert_fails(1, "only the daemon's own user and root");
    }
    folder.ask(&daemon, "resume").assert_prints(0, &["Resumed"]);
}

/// A limit on the size of files stands in for a full disk, and needs no root.
#[test]
fn a_stop_outlives_a_full_disk_and_the_journal_recovers_by_itself() {
    let (cdu, folder) = Cdu::start("auto", 20.0, 29.0);
    let mut command = Command::new("sh");
    command
        .args(["-c", &format!("trap '' XFSZ; exec \"$0\" {RUN} --policies rules"), PROGRAM])
        .current_dir(folder.path(""));
    let daemon = Daemon::start(&mut command);
    let limit_files = |bytes| {
        let limits = Some((bytes, rlimit::INFINITY));
        rlimit::prlimit(daemon.process.id() as i32, rlimit::Resource::FSIZE, limits, None).unwrap();
    };
    let order = |verb, body: Value| daemon.post(verb, "application/json", &body.to_string()).0;

    cdu.wait_for_setpoint(29.0);
    limit_files(1024);
    assert_eq!(order("hold", json!({ "entity": "cdu", "for": "1s" })), 507);
    cdu.wait_for_setpoint(20.0);
    limit_files(rlimit::INFINITY);
    cdu.wait_for_setpoint(29.0);
    daemon.wait_for("control", |control| control["alerts"] == json!([]));

    limit_files(1024);
    assert_eq!(order("stop", json!({})), 507);
    drop(daemon);
    assert_eq!(folder.daemon("--policies rules").api("control")["mode"], "stopped");
}
