//! Fuzz tests with malformed inputs. Set `FUZZ_ROUNDS` and `FUZZ_SEED` for a longer run.

mod files;
mod limits;
mod messages;
mod mutants;

use std::process::Command;

use crate::support::{Folder, PROGRAM};

const MAX_MEMORY_KIB: u64 = 2 << 20;
/// The limit is on CPU time, which does not grow on a busy machine.
const MAX_SECONDS: u64 = 60;

/// A command that runs the program under the memory and CPU limits.
fn capped(folder: &Folder, arguments: &str) -> Command {
    capped_at(MAX_MEMORY_KIB, MAX_SECONDS, folder, arguments)
}

fn capped_at(memory_kib: u64, seconds: u64, folder: &Folder, arguments: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("ulimit -d {memory_kib}; ulimit -t {seconds}; exec \"$@\""), "sh", PROGRAM]);
    // The allocator's reserved arena and each thread's stack count towards the limit, so keep both small.
    command
        .env("MIMALLOC_ARENA_RESERVE", "32MiB")
        .envs(["TOKIO_WORKER_THREADS", "RAYON_NUM_THREADS"].map(|name| (name, "2")));
    command.args(arguments.split(' ')).current_dir(folder.path("")).env_remove("RUST_LOG");
    command
}
