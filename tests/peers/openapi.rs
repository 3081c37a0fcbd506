//! The OpenAPI description, checked by third-party validators against the standard and real responses.

use std::process::Command;

use crate::support::{Folder, Outcome, ROOT, project_file};

#[test]
#[ignore = "needs python3 with openapi-spec-validator"]
fn the_description_is_valid_and_every_answer_fits_it() {
    let policy =
        r#"fn on_node(node) { finding("ANY", "text", node.gpu_power.now); propose_placement(node, 0.9); }"#;
    let folder =
        Folder::with(&[("site.yaml", &project_file("deploy/simulated.yaml")), ("rules/any.rhai", policy)]);
    let daemon = folder.daemon("--policies rules");
    daemon.wait_for("findings", |found| found["findings"][0].is_object());
    daemon.wait_for_ticks(1);
    assert_eq!(daemon.api("openapi.json"), folder.run("openapi").json(0));
    let outcome = Outcome::of(
        Command::new("python3").args([&format!("{ROOT}/tests/peers/openapi.py"), &daemon.address]),
    );
    assert!(
        outcome.status == 0 && outcome.stdout.contains("post /api/v1/hold 200"),
        "{}{}",
        outcome.stdout,
        outcome.stderr
    );
}
