//! `status`, `findings`, `explain` and `history`, and silencing findings.

use serde_json::json;
use unstrand_model::version;

use crate::one_feed::{Hall, finding, peak_over};

#[test]
fn a_finding_is_listed_explained_and_silenced_across_a_restart() {
    let mut hall = Hall::new("pdu", &peak_over("1h"));
    let mut daemon = hall.start();
    hall.publish(90.0, 59);
    let found = finding(&daemon, |_| true);
    let (id, folder) = (found["id"].as_str().unwrap(), &hall.folder);
    assert_eq!(
        [&found["policy_version"], &found["site_version"]],
        ["rules/peak.rhai", "site.yaml"].map(|file| json!(version::of(folder.read(file)))).each_ref()
    );
    folder.ask(&daemon, "status").assert_prints(0, &["hall", "90.0 kW"]);
    folder.ask(&daemon, "findings").assert_prints(0, &[id, "PEAK", "90.0 kW"]);
    let explained = folder.ask(&daemon, &format!("explain {id}"));
    explained.assert_prints(0, &[">    2 |  finding(\"PEAK\"", "pdu.power (max 1h) is 90.0 kW"]);
    folder.ask(&daemon, "explain 0000").assert_fails(2, "unstrand findings");

    folder.ask(&daemon, &format!("silence {id}")).assert_fails(2, "needs `for`");
    folder.ask(&daemon, &format!("silence {id} --for 8h --by night-shift --note known --json")).json(0);
    daemon.process.terminate();
    let daemon = hall.start();
    let listed = |flags| folder.ask(&daemon, &format!("findings --json{flags}")).json(0)["findings"].take();
    assert_eq!((listed(""), &listed(" --all")[0]["silenced"]["note"]), (json!([]), &json!("known")));
    folder.ask(&daemon, &format!("reopen {id} --json")).json(0);
    assert_eq!(listed("")[0]["id"], id);
}

#[test]
fn history_gives_each_reading_and_leaves_an_absurd_one_empty() {
    let mut hall = Hall::new("pdu", &peak_over("1m"));
    let daemon = hall.start();
    let mut publish = |kw, condition: &dyn Fn(&serde_json::Value) -> bool| {
        hall.publish(kw, 0);
        daemon.wait_for("history?signal=pdu.power", |past| {
            past["rows"].as_array().and_then(|rows| rows.last()).is_some_and(condition)
        });
    };
    publish(41.2505, &|row| row["value"] == 41_250.5);
    publish(9e9, &|row| row["quality"] == "bad");
    publish(60.0, &|row| row["value"] == 60e3);

    let columns = |arguments| -> Vec<String> {
        let csv = hall.folder.ask(&daemon, arguments).stdout;
        csv.lines().map(|line| line.split_once(',').unwrap().1.into()).collect()
    };
    assert_eq!(
        columns("history pdu.power --csv"),
        ["value,unit,quality", "41250.5,W,good", ",W,bad", "60000,W,good"]
    );
    assert_eq!(columns("history pdu.headroom --csv").last().unwrap(), "940000,W,good");
    hall.folder.ask(&daemon, "history pdu.power --step 1d").assert_prints(0, &["mean", "60.0 kW"]);
    hall.folder.ask(&daemon, "history pdu.powr").assert_fails(2, "did you mean `power`?");
    hall.folder.ask(&daemon, "history pdu.power --last 90d --step 1s").assert_fails(2, "1000000 rows");
}
