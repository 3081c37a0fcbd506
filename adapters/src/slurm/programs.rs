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
    /// The folder of Slurm's programs. Without it, they are looked up on the `PATH`.
    pub folder: Option<PathBuf>,
    pub conf: Option<PathBuf>,
    pub timeout: Span,
}

impl Programs {
    /// Returns the program's standard output.
    pub async fn run(&self, name: &str, arguments: &[&str]) -> Result<String, String> {
        let mut command = Command::new(self.folder.clone().unwrap_or_default().join(name));
        // The user's own defaults in these variables could hide jobs and nodes.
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
        // The child gets its own process group, so that a Ctrl-C meant for us does not interrupt it.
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
    let (mut printed, mut error_output) = (Vec::new(), Vec::new());
    let read_stdout = async { stdout.take(MAX_OUTPUT_BYTES).read_to_end(&mut printed).await };
    let read_stderr = async { stderr.take(MIB).read_to_end(&mut error_output).await };
    tokio::try_join!(read_stdout, read_stderr)?;
    Ok(if printed.len() as u64 == MAX_OUTPUT_BYTES {
        Err(format!("it printed more than the limit of {} MiB", MAX_OUTPUT_BYTES / MIB))
    } else if child.wait().await?.success() {
        Ok(String::from_utf8_lossy(&printed).into())
    } else {
        Err(String::from_utf8_lossy(&error_output)
            .trim()
            .lines()
            .last()
            .unwrap_or("it gave no reason")
            .into())
    })
}
