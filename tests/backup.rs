//! `backup` and `restore` beside a running daemon, and a start on a store that must be left alone.

use crate::one_feed::{Hall, finding, peak_over};
use crate::support::eventually;

#[test]
fn a_running_daemon_is_backed_up_and_restored_and_stays_stopped() {
    let mut hall = Hall::new("pdu", &peak_over("1h"));
    let daemon = hall.start();
    hall.publish(50.0, 59);
    finding(&daemon, |_| true);
    daemon.wait_for("history?signal=pdu.power&last=2h", |history| history["rows"][0]["value"] == 50_000.0);
    hall.folder.ask(&daemon, "backup site.yaml").assert_fails(2, "is no backup");
    hall.folder.run("backup first.tar --data unstrand-data").assert_fails(1, "a daemon is using");
    for _ in 0..2 {
        assert!(hall.folder.ask(&daemon, "backup first.tar --json").json(0)["bytes"].as_u64() > Some(0));
    }

    hall.publish(70.0, 1);
    finding(&daemon, |found| found["stranded_watts"] == 70_000.0);
    hall.folder.ask(&daemon, "stop --by night-shift --json").json(0);
    hall.folder.run("restore site.yaml").assert_fails(2, "cannot be restored");
    assert_eq!(hall.folder.run("restore first.tar --json").json(0)["daemon_restarted"], true);
    eventually(|| daemon.process.output(), |log| log.matches("listening on").count() == 2);
    daemon.wait_for_ticks(1);
    assert_eq!(finding(&daemon, |_| true)["stranded_watts"], 50_000.0);
    assert_eq!(daemon.api("control")["stopped"]["by"], "night-shift");

    drop(daemon);
    hall.folder.run("backup second.tar --data unstrand-data --json").json(0);
    assert_eq!(hall.folder.run("restore second.tar --data other --json").json(0)["daemon_restarted"], false);
    assert_eq!(
        finding(&hall.folder.daemon("--policies rules --data other"), |_| true)["stranded_watts"],
        50_000.0
    );
}

#[test]
fn a_damaged_store_or_a_newer_one_is_refused_and_a_restore_mends_only_the_first() {
    let hall = Hall::new("pdu", &peak_over("1h"));
    let mut daemon = hall.start();
    hall.folder.ask(&daemon, "backup good.tar --json").json(0);
    assert_eq!(daemon.process.terminate(), Some(0));
    hall.folder.write("unstrand-data/sled/db", "not a database");
    hall.folder.run("run site.yaml --listen 127.0.0.1:0").assert_fails(1, "unstrand-data/sled is damaged");
    hall.folder.run("restore good.tar --json").json(0);
    assert_eq!(hall.folder.read("unstrand-data/replaced-1/sled/db"), "not a database");
    drop(hall.start());

    hall.folder.write("unstrand-data/format", "99\n");
    for command in ["run site.yaml --listen 127.0.0.1:0", "restore good.tar"] {
        hall.folder.run(command).assert_fails(1, "has format 99");
    }
}
