//! The log, on stderr.

use std::io::{IsTerminal, stderr};
use std::sync::{Mutex, PoisonError};

use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::writer::BoxMakeWriter;

use crate::cli::{Cli, Command, LogFormat};

/// The daemon drops log lines once this many are buffered, so that a full pipe or a slow disk delays no
/// write.
const MAX_BUFFERED_LINES: usize = 20_000;

static WRITER: Mutex<Option<WorkerGuard>> = Mutex::new(None);

pub fn start(cli: &Cli) {
    // Only the daemon and the agent log at info level. Other commands put the same information in their
    // result.
    let default_filter = if matches!(cli.command, Command::Run(_) | Command::Agent(_)) {
        "off,unstrand=info,policy=info"
    } else {
        "off,unstrand=error,policy=info"
    };
    let writer = if matches!(cli.command, Command::Run(_)) {
        let (writer, guard) =
            NonBlockingBuilder::default().buffered_lines_limit(MAX_BUFFERED_LINES).finish(stderr());
        *WRITER.lock().unwrap_or_else(PoisonError::into_inner) = Some(guard);
        BoxMakeWriter::new(writer)
    } else {
        BoxMakeWriter::new(stderr)
    };
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(default_filter));
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(writer)
        .with_target(false)
        .log_internal_errors(false);
    match cli.log_format {
        LogFormat::Text => log.with_ansi(stderr().is_terminal()).init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
}

/// Flushes the buffered lines.
pub fn finish() {
    drop(WRITER.lock().unwrap_or_else(PoisonError::into_inner).take());
}
