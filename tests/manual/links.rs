//! What the manual points to must exist.

use std::path::Path;

use unstrand_model::pattern;

use super::pages;
use crate::support::{ROOT, project_file};

fn anchor(heading: &str) -> String {
    heading
        .trim()
        .to_lowercase()
        .replace(' ', "-")
        .replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
}

#[test]
fn every_link_leads_to_a_page_and_a_heading() {
    for (path, text) in pages() {
        for link in pattern(r"\]\(([^)#:]*)#?([^):]*)\)").captures_iter(&text) {
            let target = if link[1].is_empty() {
                path.clone().into()
            } else {
                Path::new(&path).with_file_name(&link[1])
            };
            assert!(Path::new(ROOT).join(&target).exists(), "{path}: {}", &link[0]);
            let has_heading = || {
                let text = project_file(target.to_str().unwrap());
                text.lines()
                    .filter(|line| line.starts_with('#'))
                    .any(|line| anchor(line.trim_start_matches('#')) == link[2])
            };
            assert!(link[2].is_empty() || has_heading(), "{path}: {}", &link[0]);
        }
    }
}

#[test]
fn every_page_is_in_the_readme_and_every_file_that_is_named_exists() {
    let readme = project_file("README.md");
    for (path, text) in pages() {
        assert!(path == "README.md" || readme.contains(&format!("({path})")), "{path}");
        for file in pattern(r"[` =]((adapters|benches|controller|deploy|docs|sim|src|tests)/[\w/.-]*\w)")
            .captures_iter(&text)
        {
            assert!(Path::new(ROOT).join(&file[1]).exists(), "{path}: {}", &file[1]);
        }
    }
}
