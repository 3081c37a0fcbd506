//! The sites in `deploy/sites`, against the simulator.

use crate::support::{Folder, distinct, project_folder};

#[test]
fn each_shows_its_pattern_and_is_controlled_without_a_violation() {
    let expected = [("dsx-hall", "STH"), ("one-server", "PDS"), ("slurm-room", "NATS")];
    assert_eq!(project_folder("deploy/sites"), expected.map(|(site, _)| format!("deploy/sites/{site}")));
    for (site, pattern) in expected {
        let result = Folder::copy_of(&format!("deploy/sites/{site}")).run("sim scenario.yaml --json").json(0);
        let [unchanged, controlled] = ["static", "unstrand"].map(|run| &result["runs"][run]);
        assert!(distinct(&result["findings"], "pattern").contains(&pattern.into()), "{site}");
        assert!(controlled["work"].as_f64() > unchanged["work"].as_f64(), "{site}");
        assert_eq!(controlled["violations"], 0, "{site}");
    }
}
