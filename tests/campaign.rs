//! A slice of the fault campaign. `unstrand sim --sweep` runs it whole.

use crate::support::Folder;

#[test]
fn no_fault_does_harm_and_the_gain_returns() {
    let summary = Folder::with(&[]).run("sim --sweep 60 --json").json(0)["summary"].take();
    assert!(summary["failed"][0].is_null() && summary["work_returned"].as_f64() >= Some(0.9), "{summary}");
}

#[test]
fn a_run_replays_from_its_seed() {
    let [first, again, other] =
        [3, 3, 4].map(|seed| Folder::with(&[]).run(&format!("sim --sweep 1 --seed {seed} --json")).json(0));
    assert!(first == again && first["audit"] != other["audit"]);
}
