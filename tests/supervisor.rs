//! The readiness and liveness signals that the daemon and the agent give systemd and container probes.

use std::os::unix::net::UnixDatagram;
use std::process::Command;

use crate::nvml::with_library;
use crate::support::{Daemon, Folder, Process, RUN, WAIT_TIMEOUT, broker, eventually};

const READY: &str = "READY=1\nWATCHDOG_USEC=30000000\n";
const ALIVE: &str = "WATCHDOG=1\n";

struct Systemd(UnixDatagram);

impl Systemd {
    fn supervising(folder: &Folder, command: &mut Command) -> Self {
        let socket = UnixDatagram::bind(folder.path("notices")).unwrap();
        socket.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        command.env("NOTIFY_SOCKET", folder.path("notices")).env("WATCHDOG_USEC", "30000000");
        Self(socket)
    }

    fn next(&self) -> String {
        let mut notice = [0; 256];
        let length = self.0.recv(&mut notice).unwrap();
        String::from_utf8_lossy(&notice[..length]).into()
    }

    fn next_change(&self) -> String {
        eventually(|| self.next(), |notice| notice != ALIVE)
    }
}

#[test]
fn the_daemon_is_ready_again_after_any_reload_and_pauses_the_watchdog_for_a_restore() {
    let folder = Folder::with(&[]);
    folder.write("site.yaml", "name: hall");
    let mut command = folder.command(RUN);
    let systemd = Systemd::supervising(&folder, &mut command);
    let daemon = Daemon::start(&mut command);
    assert_eq!([systemd.next(), systemd.next()], [READY, ALIVE]);
    for site in ["nme: hall", "name: hall"] {
        folder.write("site.yaml", site);
        daemon.process.signal("HUP");
        assert_eq!([systemd.next_change(), systemd.next_change()], ["RELOADING=1\n", READY]);
    }
    folder.ask(&daemon, "backup all.tar --json").json(0);
    let _restore = Process::start(&mut folder.command("restore all.tar"));
    assert_eq!([systemd.next_change(), systemd.next_change()], ["RELOADING=1\nWATCHDOG_USEC=0\n", READY]);
    daemon.process.signal("TERM");
    assert_eq!(systemd.next_change(), "STOPPING=1\n");
}

#[test]
fn the_agent_is_ready_once_it_has_set_the_safe_cap_and_outlives_a_hangup() {
    let (folder, broker) = (with_library(&[]), broker().address);
    let flags = "--node n1 --safe-cap 420W --library lib/libnvidia-ml.so.1 --alive-file alive";
    let mut command = folder.command(&format!("agent --broker {broker} {flags}"));
    let systemd = Systemd::supervising(&folder, command.env("STAND_IN_GPUS", "ok,ok"));
    let agent = Process::start(&mut command);
    assert_eq!(systemd.next(), READY);
    // Freeze the agent, so that any output seen from here on is of work done before it reported ready.
    agent.signal("STOP");
    agent.wait_for_output("GPU 1 is capped at 420000");
    ["CONT", "HUP"].iter().for_each(|name| agent.signal(name));
    for _ in 0..3 {
        assert_eq!(systemd.next(), ALIVE);
        eventually(|| std::fs::remove_file(folder.path("alive")).is_ok(), |&was_there| was_there);
    }
}
