//! The log, on stderr.

use std::io::{IsTerminal, stderr};

use tracing_subscriber::EnvFilter;

use crate::cli::{Cli, Command, LogFormat};

pub fn start(cli: &Cli) {
    // Other commands say in their result what the daemon says in its log.
    let usual = if matches!(cli.command, Command::Run(_) | Command::Agent(_)) {
        "off,unstrand=info,policy=info"
    } else {
        "off,unstrand=error,policy=info"
    };
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(usual));
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(stderr)
        .with_target(false)
        .log_internal_errors(false);
    match cli.log_format {
        LogFormat::Text => log.with_ansi(stderr().is_terminal()).init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
}
