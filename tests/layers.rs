//! Crates and modules depend on each other in one direction only.

use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::ROOT;

const CRATES: [(&str, &[&str]); 6] = [
    ("controller/model", &[]),
    ("controller", &["model"]),
    ("controller/store", &["controller", "model"]),
    ("adapters", &["model"]),
    ("sim", &["adapters", "controller", "model"]),
    (".", &["adapters", "controller", "model", "sim", "store"]),
];

/// The code of each file under a path, without comments and tests.
fn sources(path: &Path) -> Vec<(PathBuf, String)> {
    if path.file_stem().is_some_and(|name| {
        ["tests", "power_tests", "change_tests", "history_tests"].iter().any(|tests| name == *tests)
    }) {
        return Vec::new();
    } else if path.is_dir() {
        return std::fs::read_dir(path).unwrap().flat_map(|entry| sources(&entry.unwrap().path())).collect();
    }
    let text = std::fs::read_to_string(path).unwrap_or_default();
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
    let code = code.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
    Vec::from_iter(path.extension().is_some_and(|extension| extension == "rs").then(|| (path.into(), code)))
}

fn captures(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

#[test]
fn each_crate_depends_only_on_those_below_it() {
    for (folder, allowed) in CRATES {
        let manifest = std::fs::read_to_string(Path::new(ROOT).join(folder).join("Cargo.toml")).unwrap();
        let mut used = captures(r"(?m)^unstrand-(\w+)(?:\.workspace| = \{ workspace)", &manifest);
        used.sort();
        used.dedup();
        assert_eq!(used, allowed, "{folder}");
    }
}

#[test]
fn each_module_imports_only_those_that_its_crate_lists_before_it() {
    for (folder, _) in CRATES {
        let src = Path::new(ROOT).join(folder).join("src");
        let lib = std::fs::read_to_string(src.join("lib.rs")).unwrap();
        let modules = captures(r"(?m)^(?:pub )?mod (\w+);", &lib);
        // A re-export from the crate's root would hide which module an item comes from.
        let reexported = captures(r"(?m)^pub use ([^;]+);", &lib).join(" ");
        for (index, module) in modules.iter().enumerate() {
            let files =
                [sources(&src.join(module)), sources(&src.join(module).with_extension("rs"))].concat();
            assert!(!files.is_empty() || module.ends_with("tests"), "{folder}: {module} was not found");
            for (path, code) in files {
                let is_top = path.parent() == Some(&src) || path == src.join(module).join("mod.rs");
                let code = if is_top { code.replace("super::", "crate::") } else { code };
                for name in captures(r"\bcrate::(\{[^}]*\}|\w+)", &code)
                    .iter()
                    .flat_map(|list| captures(r"(\w+)", list))
                {
                    let is_later = modules[index + 1..].contains(&name);
                    let is_hidden = name.starts_with(char::is_uppercase) && reexported.contains(&name);
                    assert!(!is_later && !is_hidden, "{} imports crate::{name}", path.display());
                }
            }
        }
    }
}

#[test]
fn the_controller_reads_no_file_socket_or_clock() {
    let files = sources(&Path::new(ROOT).join("controller/src"));
    assert!(files.len() > 50);
    for (path, code) in files {
        let found =
            captures(r"(std::(?:fs|net|env|process)|text_file::|Document::open|Instant::|SystemTime)", &code);
        assert_eq!(found, [""; 0], "{}", path.display());
    }
}
