//! The examples that we ship must work.

use crate::support::{Folder, ROOT, project_file};

/// The blocks of one language in the README and the manual.
pub fn examples(language: &str) -> Vec<String> {
    let pages = std::fs::read_dir(format!("{ROOT}/docs"))
        .unwrap()
        .map(|page| std::fs::read_to_string(page.unwrap().path()).unwrap());
    let text: String = pages.chain([project_file("README.md")]).collect();
    text.split(&format!("```{language}\n"))
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap().to_owned())
        .collect()
}

#[test]
fn every_example_site_passes_check() {
    let deployed = std::fs::read_dir(format!("{ROOT}/deploy"))
        .unwrap()
        .map(|site| std::fs::read_to_string(site.unwrap().path()).unwrap());
    let sites: Vec<_> =
        examples("yaml").into_iter().filter(|yaml| yaml.starts_with("name:")).chain(deployed).collect();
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
