//! `unstrand policy export`.

use std::path::Path;

use anyhow::Context;
use serde_json::json;
use unstrand_model::problem::FileError;

use crate::failure::Failure;
use crate::output::Output;
use crate::policies::{BUILT_IN, CASES};

pub fn export(folder: &Path, force: bool, output: Output) -> Result<(), Failure> {
    let both = BUILT_IN.map(|policy| {
        [(format!("{}.rhai", policy.name), policy.text), (format!("{}{CASES}", policy.name), policy.cases)]
    });
    let files: Vec<_> = both.into_iter().flatten().map(|(name, text)| (folder.join(name), text)).collect();
    let edited =
        files.iter().find(|(path, text)| std::fs::read(path).is_ok_and(|present| present != text.as_bytes()));
    if let Some((path, _)) = edited.filter(|_| !force) {
        return Err(FileError::new(
            path,
            None,
            "has been edited, so nothing was written; export elsewhere, or overwrite it with --force",
        )
        .into());
    }
    std::fs::create_dir_all(folder)
        .with_context(|| format!("cannot make the folder {}", folder.display()))?;
    for (path, text) in &files {
        std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    let paths: Vec<_> = files.iter().map(|(path, _)| path.display().to_string()).collect();
    let text = || {
        format!(
            "Wrote the policies {} and their tests to {folder}.\nEdit them, and pass --policies {folder} to any command.",
            BUILT_IN.map(|policy| policy.name).join(", "),
            folder = folder.display()
        )
    };
    Ok(output.result(&json!({ "files": paths }), text)?)
}
