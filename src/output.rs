//! Results go to stdout, and everything else to stderr. A closed pipe is no error.

use std::fmt::Display;
use std::io::{ErrorKind, Write, stderr, stdout};

use anyhow::Context;
use serde::Serialize;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints a command's result, as JSON or as text.
    pub fn result(self, document: &impl Serialize, text: impl FnOnce() -> String) -> anyhow::Result<()> {
        let text = if self.json { serde_json::to_string_pretty(document)? } else { text() };
        match writeln!(stdout(), "{}", text.trim_end()) {
            Err(cause) if cause.kind() == ErrorKind::BrokenPipe => Ok(()),
            written => written.context("cannot write the result"),
        }
    }
}

/// Prints progress, a warning or an error on stderr.
pub fn note(text: impl Display) {
    // With stderr gone there is nowhere left to complain.
    drop(writeln!(stderr(), "{text}"));
}
