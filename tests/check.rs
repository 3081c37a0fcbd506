use crate::support::{Folder, distinct};

const SITE: &str = "name: hall
feeds: [{ id: pdu, limit: 100 kW }]
cooling_loops: [{ id: cdu }]
sources:
  - id: plc
    kind: modbus
    address: 127.0.0.1:5020
    points:
      pdu.power: { holding: 0, type: f32, unit: kW }
      cdu.supply_setpoint: { holding: 100, type: i16, scale: 0.1, unit: C, writable: true }
";

#[test]
fn check_lists_writable_points_and_what_is_left_out() {
    let folder = Folder::with(&[("site.yaml", SITE)]);
    assert_eq!(
        distinct(&folder.run("check site.yaml --json").json(0)["writable"], "point"),
        ["cdu.supply_setpoint"]
    );
    let text = folder.run("check site.yaml").stdout;
    assert!(
        text.contains("cdu.supply_setpoint (source plc)") && text.contains("its temperature is not judged"),
        "{text}"
    );
}

#[test]
fn a_bad_file_is_status_2_with_its_line_and_nothing_on_stdout() {
    let folder = Folder::with(&[
        ("site.yaml", SITE),
        ("bad.yaml", &SITE.replace("unit: kW", "unit: gpm")),
        ("rules/mine.rhai", "fn on_feed(feed) {\n  feed.powr.now\n}"),
    ]);
    for command in ["check", "read", "run", "assess"] {
        let outcome = folder.run(&format!("{command} bad.yaml --json"));
        outcome.assert_fails(2, "bad.yaml:9: ");
        assert_eq!(outcome.stdout, "");
    }
    folder.run("check absent.yaml").assert_fails(2, "absent.yaml: cannot be read");
    folder.run("check site.yaml --policies absent").assert_fails(2, "absent: cannot be listed");
    folder
        .run("check site.yaml --policies rules")
        .assert_fails(2, "rules/mine.rhai:2: a feed has no `powr`; did you mean `power`?");
    folder.write("params.yaml", "name: hall\nparams:\n  lcfm: { rise: 10 kW }");
    folder.run("check params.yaml").assert_fails(2, "params.yaml:3: the value of `rise` cannot be used");
    folder.run("assess site.yaml").assert_fails(2, "add a source with `kind: csv`");
    folder.run("sim tunde").assert_fails(2, "did you mean `tuned`?");
}

#[test]
fn a_table_in_the_place_of_yaml_is_not_printed_back() {
    let table = format!("time,power{}", "\n  2026-03-01T00:00:00Z,71.2".repeat(1000));
    let folder =
        Folder::with(&[("export.csv", &table), ("site.yaml", &format!("name: hall\nfeeds: {table}"))]);
    for (command, advice) in [
        ("assess export.csv", "export.csv:1: expected YAML's `key: value` lines; if this is an export"),
        ("sim export.csv", "`unstrand init` drafts a site file"),
        ("check site.yaml", "...\", expected a list"),
    ] {
        let refusal = folder.run(command);
        refusal.assert_fails(2, advice);
        assert!(refusal.stderr.len() < 300, "{}", refusal.stderr);
    }
}

#[test]
fn files_past_their_limit_are_refused() {
    let folder = Folder::with(&[
        ("site.yaml", SITE),
        ("big.yaml", &"#".repeat((16 << 20) + 1)),
        ("rules/big.rhai", &" ".repeat((1 << 20) + 1)),
    ]);
    folder.run("check big.yaml").assert_fails(2, "limit of 16 MiB");
    folder.run("check site.yaml --policies rules").assert_fails(2, "limit of 1 MiB");
}

#[test]
fn export_keeps_an_edited_policy_unless_forced() {
    let folder = Folder::with(&[("site.yaml", SITE)]);
    assert_eq!(folder.run("policy export rules --json").json(0)["files"].as_array().unwrap().len(), 18);
    assert_eq!(folder.run("check site.yaml --policies rules").status, 0);
    folder.write("rules/pds.rhai", "// mine");
    folder.run("policy export rules").assert_fails(2, "pds.rhai: has been edited");
    assert_eq!(folder.run("policy export rules --force").status, 0);
    assert!(std::fs::read_to_string(folder.path("rules/pds.rhai")).unwrap().contains("fn on_feed"));
}

#[test]
fn a_folder_with_only_a_shadow_gets_a_warning() {
    let folder =
        Folder::with(&[("site.yaml", "name: hall"), ("rules/shadow/new.rhai", "fn on_site(site) {}")]);
    folder.run("check site.yaml --policies rules").assert_prints(0, &["no active policy"]);
}

#[test]
fn a_simulated_source_suggests_the_scenario_that_was_meant() {
    let folder = Folder::with(&[("site.yaml", "name: a\nsources: [{ id: s, kind: sim, scenario: tunde }]")]);
    folder.run("check site.yaml").assert_fails(2, "did you mean `tuned`?");
}
