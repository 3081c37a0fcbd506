//! The examples that we ship must work.

use crate::support::{Folder, ROOT, project_file};

/// The blocks of one language in the README and the manual.
pub fn examples(language: &str) -> Vec<String> {
    let pages = std::fs::read_dir(format!("{ROOT}/docs"))
        .unwrap()
        .map(|page| page.unwrap().path())
        .filter(|path| path.extension().is_some_and(|ending| ending == "md"))
        .map(|path| std::fs::read_to_string(path).unwrap());
    let text: String = pages.chain([project_file("README.md")]).collect();
    blocks(&text, language)
}

fn blocks(text: &str, language: &str) -> Vec<String> {
    text.split(&format!("```{language}\n"))
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap().to_owned())
        .collect()
}

/// The first block of YAML on a page that holds these words.
pub fn example(page: &str, words: &str) -> String {
    block(page, "yaml", words)
}

pub fn block(page: &str, language: &str, words: &str) -> String {
    let found = blocks(&project_file(&format!("docs/{page}.md")), language)
        .into_iter()
        .find(|block| block.contains(words));
    found.unwrap_or_else(|| panic!("docs/{page}.md has no example with `{words}`"))
}

#[test]
fn each_integration_has_a_whole_site_as_its_example() {
    for (page, words) in [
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

/// Those of the manual, and those in `deploy`.
pub fn example_sites() -> Vec<String> {
    let deployed = std::fs::read_dir(format!("{ROOT}/deploy"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file())
        .map(|site| std::fs::read_to_string(site).unwrap());
    examples("yaml").into_iter().filter(|yaml| yaml.starts_with("name:")).chain(deployed).collect()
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
    let policies = examples("rhai");
    assert!(!policies.is_empty());
    for policy in policies {
        let result = Folder::with(&[("mine.yaml", &scenario), ("rules/mine.rhai", &policy)])
            .run("sim mine.yaml --policies rules --json")
            .json(0);
        assert!(result["policy_errors"][0].is_null() && !result["findings"][0].is_null(), "{policy}");
    }
}
