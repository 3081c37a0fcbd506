//! Inputs that no sound program would send. `FUZZ_ROUNDS` and `FUZZ_SEED` make a longer run of them.

mod files;
mod limits;
mod messages;
mod mutants;

use std::process::Command;

use crate::support::{Folder, PROGRAM};

const MAX_MEMORY_KIB: u64 = 2 << 20;
/// Of CPU, which a busy machine does not stretch.
const MAX_SECONDS: u64 = 60;

/// The program, to be killed if it passes the caps.
fn capped(folder: &Folder, arguments: &str) -> Command {
    capped_at(MAX_MEMORY_KIB, MAX_SECONDS, folder, arguments)
}

fn capped_at(memory_kib: u64, seconds: u64, folder: &Folder, arguments: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("ulimit -d {memory_kib}; ulimit -t {seconds}; exec \"$@\""), "sh", PROGRAM]);
    // What the allocator reserves would count as used, and so would the stack of each core's thread.
    command
        .env("MIMALLOC_ARENA_RESERVE", "32MiB")
        .envs(["TOKIO_WORKER_THREADS", "RAYON_NUM_THREADS"].map(|name| (name, "2")));
    command.args(arguments.split(' ')).current_dir(folder.path("")).env_remove("RUST_LOG");
    command
}
