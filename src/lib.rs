//! The `unstrand` program: its commands, the daemon's wiring, and what it prints.
//! Internal: the program's behaviour is stable, and this library's API is not.

mod charts;
mod cli;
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
mod yaml_lines;

use std::process::ExitCode;

use clap::Parser;

/// Each tick makes and drops lists of megabytes, which the system's allocator would fetch from the kernel every time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// They speed up the work on a large site, and would nearly double the memory of a small one.
fn use_huge_pages(are_wanted: bool) {
    _ = rustix::thread::disable_transparent_huge_pages(!are_wanted);
}

pub fn main() -> ExitCode {
    use_huge_pages(false);
    let cli = cli::Cli::parse();
    logging::start(&cli);
    let outcome = commands::dispatch(cli);
    logging::finish();
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}
