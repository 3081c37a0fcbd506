//! The `unstrand` program: its commands, the daemon's wiring, and what it prints.
//! Internal: the program's behaviour is stable, and this library's API is not.

// Each module imports only those that are listed before it.
mod allocator;
mod resource_use;
mod supervisor;
mod output;
pub mod failure;
mod progress;
mod period;
pub mod cli;
mod logging;
pub mod policies;
mod http_settings;
pub mod setup;
mod replay;
mod signals;
pub mod snapshot;
mod insight;
mod show;
mod yaml_lines;
mod charts;
mod report;
mod console;
pub mod daemon;
mod commands;

use std::process::ExitCode;

use clap::Parser;

pub fn main() -> ExitCode {
    allocator::set_up();
    let cli = cli::Cli::try_parse().unwrap_or_else(|error| commands::refuse(&error));
    resource_use::watch_policies();
    logging::start(&cli);
    let outcome = commands::dispatch(cli);
    logging::finish();
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}
