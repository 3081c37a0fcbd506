//! The time and the memory that one run of a program takes.

use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use wait4::Wait4;

#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub megabytes: f64,
}

impl Cost {
    /// Runs the command, which must succeed.
    pub fn of(command: &mut Command) -> Result<Self> {
        let (started, program) = (Instant::now(), command.get_program().display().to_string());
        let mut child =
            command.stderr(Stdio::null()).spawn().with_context(|| format!("cannot run {program}"))?;
        let used = child.wait4()?;
        ensure!(used.status.success(), "{program} failed: {}", used.status);
        Ok(Self {
            seconds: started.elapsed().as_secs_f64(),
            cpu_seconds: (used.rusage.utime + used.rusage.stime).as_secs_f64(),
            megabytes: used.rusage.maxrss as f64 / 1e6,
        })
    }
}
