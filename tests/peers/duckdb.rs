//! History in DuckDB, by the commands that the manual shows.

use std::process::Command;

use crate::manual::block;
use crate::one_feed::{Hall, peak_over};
use crate::support::{Outcome, PROGRAM};

#[test]
#[ignore = "needs duckdb"]
fn history_loads_into_duckdb_as_the_manual_says() {
    let mut hall = Hall::new("pdu", &peak_over("1m"));
    let daemon = hall.start();
    hall.publish(41.2505, 0);
    daemon.wait_for("history?signal=pdu.headroom", |past| past["rows"][0]["value"].is_number());
    let (address, walk) = (&daemon.address, block("commands", "sh", "duckdb"));
    let script = format!("unstrand() {{ {PROGRAM} \"$@\" --daemon {address}; }}\n{walk}");
    Outcome::of(Command::new("bash").args(["-e", "-c", &script]).current_dir(hall.folder.path("")))
        .assert_prints(0, &["pdu.power", "41250.5", "pdu.headroom", "958750"]);
}
