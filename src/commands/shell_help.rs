//! `unstrand completions` and `unstrand man`: shell completions and man pages.

use std::path::Path;

use anyhow::Context;
use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use crate::cli::Cli;
use crate::failure::Failure;
use crate::output::Output;

pub fn completions(shell: Shell, output: Output) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "unstrand", &mut script);
    let script = String::from_utf8_lossy(&script);
    Ok(output.result(&json!({ "script": script }), || script.to_string())?)
}

pub fn man(folder: &Path, output: Output) -> Result<(), Failure> {
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Cli::command().propagate_version(true), folder))
        .with_context(|| format!("cannot write the man pages to {}", folder.display()))?;
    let folder = folder.display().to_string();
    Ok(output.result(&json!({ "folder": folder }), || format!("Wrote the man pages to {folder}."))?)
}
