//! Runs one of Slurm's commands, without a shell.

use std::path::PathBuf;
use std::process::Stdio;

use tokio::io::AsyncReadExt;
use tokio::process::Command;
use unstrand_model::text_file::MIB;
use unstrand_model::time::Span;

const MAX_OUTPUT_BYTES: u64 = 256 * MIB;

#[derive(Clone)]
pub(super) struct Programs {
    /// Without it, they are looked for on the `PATH`.
    pub folder: Option<PathBuf>,
    pub conf: Option<PathBuf>,
    pub timeout: Span,
}

impl Programs {
    /// Returns what it printed.
    pub async fn run(&self, name: &str, arguments: &[&str]) -> Result<String, String> {
        let mut command = Command::new(self.folder.clone().unwrap_or_default().join(name));
        // An account's own defaults would hide jobs and nodes.
        for (variable, _) in std::env::vars_os() {
            if ["SQUEUE_", "SINFO_", "SCONTROL_"]
                .iter()
                .any(|prefix| variable.to_string_lossy().starts_with(prefix))
            {
                command.env_remove(variable);
            }
        }
        command
            .args(arguments)
            .env("SLURM_TIME_FORMAT", "%s")
            .envs(self.conf.iter().map(|conf| ("SLURM_CONF", conf)));
        // In a group of its own, a Ctrl-C that is meant for us does not end it halfway.
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .process_group(0);
        let finished = tokio::time::timeout(self.timeout.into(), output(command)).await;
        match finished
            .map_err(|_| format!("{name} did not end within {}; check that slurmctld runs", self.timeout))?
        {
            Ok(Ok(text)) => Ok(text),
            Ok(Err(why)) => Err(format!("{name} failed: {why:.300}")),
            Err(cause) => {
                Err(format!("cannot run {name}: {cause}; install Slurm's client, or set `programs`"))
            }
        }
    }
}

async fn output(mut command: Command) -> std::io::Result<Result<String, String>> {
    let mut child = command.spawn()?;
    let Some((stdout, stderr)) = child.stdout.take().zip(child.stderr.take()) else {
        return Ok(Ok(String::new()));
    };
    let (mut printed, mut complaint) = (Vec::new(), Vec::new());
    let read_stdout = async { stdout.take(MAX_OUTPUT_BYTES).read_to_end(&mut printed).await };
    let read_stderr = async { stderr.take(MIB).read_to_end(&mut complaint).await };
    tokio::try_join!(read_stdout, read_stderr)?;
    Ok(if printed.len() as u64 == MAX_OUTPUT_BYTES {
        Err(format!("it printed more than the limit of {} MiB", MAX_OUTPUT_BYTES / MIB))
    } else if child.wait().await?.success() {
        Ok(String::from_utf8_lossy(&printed).into())
    } else {
        Err(String::from_utf8_lossy(&complaint).trim().lines().last().unwrap_or("it gave no reason").into())
    })
}
