//! The README, the manual and the examples that we ship must be true.

mod commands;
mod examples;
mod links;

use crate::support::{project_file, project_folder};

/// Each one's path and text.
fn pages() -> Vec<(String, String)> {
    let paths = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md"]
        .map(String::from)
        .into_iter()
        .chain(project_folder("docs"));
    paths.filter(|path| path.ends_with(".md")).map(|path| (path.clone(), project_file(&path))).collect()
}

pub fn page(name: &str) -> String {
    project_file(&format!("docs/{name}.md"))
}

/// The blocks of one language on every page.
pub fn examples(language: &str) -> Vec<String> {
    pages().iter().flat_map(|(_, text)| blocks(text, language)).collect()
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

pub fn block(name: &str, language: &str, words: &str) -> String {
    let found = blocks(&page(name), language).into_iter().find(|block| block.contains(words));
    found.unwrap_or_else(|| panic!("docs/{name}.md has no example with `{words}`"))
}

/// Those of the manual, and those in `deploy`.
pub fn example_sites() -> Vec<String> {
    let whole = project_folder("deploy/sites").into_iter().map(|folder| format!("{folder}/site.yaml"));
    let deployed = project_folder("deploy").into_iter().filter(|path| path.ends_with(".yaml")).chain(whole);
    let shown = examples("yaml").into_iter().filter(|yaml| yaml.starts_with("name:"));
    shown.chain(deployed.map(|path| project_file(&path))).collect()
}
