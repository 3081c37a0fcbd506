//! The `unstrand` program: its commands, the daemon's wiring, and what it prints.
//! Internal: the program's behaviour is stable, and this library's API is not.

mod allocator;
mod charts;
pub mod cli;
mod commands;
mod console;
pub mod daemon;
pub mod failure;
mod insight;
mod logging;
mod output;
mod period;
pub mod policies;
mod progress;
mod replay;
mod report;
pub mod setup;
mod show;
mod signals;
mod supervisor;
mod yaml_lines;

use std::process::ExitCode;

use clap::Parser;

pub fn main() -> ExitCode {
    allocator::set_up();
    let cli = cli::Cli::parse();
    logging::start(&cli);
    let outcome = commands::dispatch(cli);
    logging::finish();
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}
