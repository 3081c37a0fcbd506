//! The files that the manual shows.

use std::path::Path;

use unstrand::setup::Setup;
use unstrand_model::yaml::Document;

use super::{block, example, example_sites, examples, page, pages};
use crate::support::Folder;

#[test]
fn each_integration_has_a_whole_site_as_its_example() {
    for (page, words) in [
        ("snmp", "kind: snmp"),
        ("bacnet", "kind: bacnet"),
        ("dsx", "kind: dsx"),
        ("profiles", "profile:"),
        ("prometheus", "kind: dcgm"),
        ("slurm", "kind: slurm"),
        ("kubernetes", "kind: kubernetes"),
        ("redfish", "kind: redfish"),
        ("monitoring", "publish:"),
        ("security", "tokens:"),
        ("standby", "standby:"),
    ] {
        assert!(example(page, words).starts_with("name:"), "{page}");
    }
    let site = "name: hall\ncooling_loops: [{ id: cdu }]\nsources: [{ id: m, kind: modbus, address: x, profile: my-cdu, entity: cdu }]";
    let folder =
        Folder::with(&[("site.yaml", site), ("profiles/my-cdu.yaml", &example("profiles", "device:"))]);
    assert_eq!(folder.run("check site.yaml --json").json(0)["points"], 3);
}

#[test]
fn every_example_site_passes_check() {
    let sites = example_sites();
    assert!(sites.len() >= 3);
    for site in sites {
        Folder::with(&[("site.yaml", &site)]).run("check site.yaml --json").json(0);
    }
}

#[test]
fn every_example_policy_and_scenario_runs() {
    let scenario = examples("yaml").into_iter().find(|yaml| yaml.starts_with("description:")).unwrap();
    let policies = Vec::from_iter(examples("rhai").into_iter().filter(|policy| *policy != valve_rule()));
    assert!(!policies.is_empty());
    for policy in policies {
        let result = Folder::with(&[("mine.yaml", &scenario), ("rules/mine.rhai", &policy)])
            .run("sim mine.yaml --policies rules --json")
            .json(0);
        assert!(result["policy_errors"][0].is_null() && !result["findings"][0].is_null(), "{policy}");
    }
}

fn valve_rule() -> String {
    block("notify", "rhai", "valve")
}

#[test]
fn the_rule_on_a_valve_passes_its_test_and_suits_its_site() {
    let folder = Folder::with(&[
        ("site.yaml", &example("notify", "name: hall")),
        ("rules/valve.rhai", &valve_rule()),
        ("rules/valve.test.yaml", &example("notify", "cases:")),
    ]);
    folder.run("policy test --policies rules").assert_prints(0, &[]);
    folder.run("check site.yaml --policies rules").assert_prints(0, &[]);
}

#[test]
fn every_part_of_a_site_file_fits_into_one() {
    let hall = "name: hall\nfeeds: [{ id: pdu-1, limit: 1 MW }]\ncooling_loops: [{ id: cdu-1 }]\nracks: [{ id: r01 }]
nodes: [{ id: n01, rack: r01, gpus: 8 }]\n";
    // Each of these has a test of its own.
    let others = ["name:", "description:", "device:", "site:", "apiVersion:", "rule_files:"];
    for part in
        examples("yaml").into_iter().filter(|yaml| !others.iter().any(|start| yaml.starts_with(start)))
    {
        let site = format!("{hall}{}{part}", if part.starts_with("- ") { "sources:\n" } else { "" });
        let document = Document::parse(Path::new("site.yaml"), site).unwrap();
        assert_eq!(Setup::from_document(&document, None).err().map(|errors| errors.one_line()), None);
    }
}

#[test]
fn no_block_is_of_a_kind_that_goes_unchecked() {
    for (path, text) in pages() {
        for language in text.split("```").skip(1).step_by(2).map(|block| block.lines().next().unwrap()) {
            assert!(
                ["sh", "yaml", "rhai", "python", "ini", "csv", "text"].contains(&language),
                "{path}: {language}"
            );
        }
    }
}

#[test]
fn the_first_steps_print_what_they_show() {
    let folder = Folder::with(&[
        ("site.yaml", &example("first-steps", "name:")),
        ("export.csv", &block("first-steps", "csv", ",")),
    ]);
    folder.run("assess site.yaml").assert_prints(0, &[&block("first-steps", "text", "PDS")]);
}

#[test]
fn each_power_scheme_takes_the_racks_that_its_page_says() {
    let page = page("power-schemes");
    let example =
        unstrand_model::pattern(r"(?s)```yaml\n(name:.*?)```\s+[^#]*?(\d+) more racks? of (\d+) kW");
    let examples: Vec<_> = example.captures_iter(&page).collect();
    assert_eq!(examples.len(), page.matches("```yaml\nname:").count());
    for example in examples {
        let folder = Folder::with(&[("site.yaml", &example[1])]);
        let plan =
            folder.run(&format!("plan --site site.yaml --rack-power {}kW --json", &example[3])).json(0);
        assert_eq!(plan["racks"]["guaranteed"]["racks"].to_string(), example[2], "{}", &example[1]);
    }
}

#[test]
fn each_question_of_planning_gets_its_answer() {
    let (page, number) = (page("plan"), unstrand_model::pattern(r"\d([\d,.]*\d)?"));
    let rows: Vec<_> =
        page.lines().filter_map(|line| line.split_once("? | `")?.1.split_once("` |")).collect();
    assert!(!rows.is_empty());
    for (flags, answer) in rows {
        let numbers: Vec<_> = number.find_iter(answer).map(|found| found.as_str()).collect();
        Folder::with(&[]).run(&format!("plan {flags}")).assert_prints(0, &numbers);
    }
}

#[test]
fn the_table_of_parameters_is_what_the_policies_declare() {
    let declared = Folder::with(&[]).run("policy params --json").json(0)["params"].take();
    let (text, mut policy) = (page("policies"), "");
    let rows: Vec<_> =
        text.lines().skip_while(|line| !line.starts_with("| policy | parameter")).skip(2).collect();
    let rows: Vec<_> = rows.into_iter().take_while(|line| line.starts_with('|')).collect();
    assert_eq!(rows.len(), declared.as_array().unwrap().len());
    for (row, param) in rows.iter().zip(declared.as_array().unwrap()) {
        let cells: Vec<_> = row.split('|').skip(1).map(str::trim).collect();
        policy = if cells[0].is_empty() { policy } else { cells[0].trim_matches('`') };
        let default =
            cells[2].parse::<f64>().map_or(cells[2].trim_matches('`').into(), serde_json::Value::from);
        let listed = serde_json::json!({
            "policy": policy, "name": cells[1].trim_matches('`'), "default": default, "unit": cells[3], "meaning": cells[4]
        });
        assert_eq!(&listed, param);
    }
}
