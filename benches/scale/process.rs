//! Programs under measurement.

use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use reqwest::blocking::Client;
use serde_json::Value;

pub const THIS_BUILD: &str = env!("CARGO_BIN_EXE_unstrand");
const TIMEOUT: Duration = Duration::from_secs(900);
/// Linux reports CPU time in clock ticks, at this many per second.
const TICKS_A_SECOND: f64 = 100.0;

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn wait_for<T>(what: &str, mut poll: impl FnMut() -> Option<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match poll() {
            Some(found) => return Ok(found),
            None if started.elapsed() > TIMEOUT => bail!("gave up waiting for {what}"),
            None => std::thread::sleep(
                (started.elapsed() / 50).clamp(Duration::from_millis(5), Duration::from_millis(200)),
            ),
        }
    }
}

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

/// Reads a memory figure from `/proc`. `VmHWM` is the peak resident size, and `VmRSS` is the present one.
pub fn megabytes(process: &str, measure: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status"))?;
    let line = status.lines().find(|line| line.starts_with(measure)).context("no memory")?;
    Ok(line.split_whitespace().nth(1).context("no memory")?.parse::<f64>()? * 1024.0 / 1e6)
}

/// A child process that is killed when dropped.
pub struct Process {
    child: Child,
    /// Each line of standard error, with its arrival time.
    pub log: Arc<Mutex<Vec<(Instant, String)>>>,
    pub started: Instant,
}

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        let (started, log) = (Instant::now(), Arc::<Mutex<Vec<_>>>::default());
        let mut child = command
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .with_context(|| format!("{command:?}"))?;
        let (lines, kept) = (BufReader::new(child.stderr.take().context("no log")?).lines(), log.clone());
        std::thread::spawn(move || {
            lines.map_while(Result::ok).for_each(|line| locked(&kept).push((Instant::now(), line)))
        });
        Ok(Self { child, log, started })
    }

    pub fn listening(command: &mut Command, port: u16) -> Result<Self> {
        let process = Self::start(command)?;
        wait_for("a port", || TcpStream::connect(("127.0.0.1", port)).ok()).map(|_| process)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Kills the process after a delay, and can be called from another thread. The process must not have been
    /// reaped, or its id could have been reused.
    pub fn kill_after(id: u32, life: Duration) -> std::io::Result<std::process::ExitStatus> {
        std::thread::sleep(life);
        Command::new("sh").args(["-c", &format!("kill -9 {id}")]).status()
    }

    /// The exit status and the last log line, if the process has ended.
    pub fn has_ended(&mut self) -> Result<Option<String>> {
        Ok(self
            .child
            .try_wait()?
            .map(|status| format!("{status}: {:?}", locked(&self.log).last().map(|line| &line.1))))
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.child.id()))?;
        let times = stat.rsplit(") ").next().context("no times")?.split(' ').skip(11).take(2);
        Ok(times.map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_A_SECOND)
    }

    pub fn peak_megabytes(&self) -> Result<f64> {
        megabytes(&self.child.id().to_string(), "VmHWM")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// The mean number of cores that each process uses while `meanwhile` runs.
pub fn cores<const N: usize>(
    processes: [&Process; N],
    meanwhile: impl FnOnce() -> Result<()>,
) -> Result<Vec<f64>> {
    let seconds = || processes.iter().map(|process| process.cpu_seconds()).collect::<Result<Vec<_>>>();
    let (before, started) = (seconds()?, Instant::now());
    meanwhile()?;
    Ok(seconds()?
        .iter()
        .zip(before)
        .map(|(after, before)| (after - before) / started.elapsed().as_secs_f64())
        .collect())
}

pub struct Daemon {
    pub process: Process,
    pub origin: String,
    client: Client,
}

impl Daemon {
    /// Starts the daemon without waiting for it to listen.
    pub fn spawn(folder: &Path, arguments: &str) -> Result<Self> {
        Self::spawn_program(Path::new(THIS_BUILD), folder, arguments)
    }

    pub fn spawn_program(program: &Path, folder: &Path, arguments: &str) -> Result<Self> {
        let address = format!("127.0.0.1:{}", free_port()?);
        let mut command = Command::new(program);
        command
            .args(["run", "--log-format", "json", "--listen", &address])
            .args(arguments.split(' '))
            .current_dir(folder);
        command.env(
            "RUST_LOG",
            "unstrand=info,unstrand::daemon::control_loop=debug,unstrand::daemon::store_writer=debug",
        );
        let client = Client::builder().no_proxy().timeout(TIMEOUT).build()?;
        Ok(Self { process: Process::start(&mut command)?, origin: format!("http://{address}"), client })
    }

    /// Returns once its first tick has been published.
    pub fn start(folder: &Path, arguments: &str) -> Result<Self> {
        let mut daemon = Self::spawn(folder, arguments)?;
        let outcome = wait_for("the first tick", || match daemon.process.has_ended() {
            Ok(None) => (!daemon.events("tick").is_empty()).then_some(Ok(())),
            ended => Some(Err(anyhow::anyhow!("the daemon has ended: {ended:?}"))),
        });
        outcome?.map(|()| daemon)
    }

    /// The daemon's log lines with this message, each with its arrival time.
    pub fn events(&self, message: &str) -> Vec<(Instant, Value)> {
        let (log, mark) = (locked(&self.process.log), format!(r#""message":"{message}""#));
        let lines = log.iter().filter(|(_, line)| line.contains(&mark));
        lines.filter_map(|(time, line)| Some((*time, serde_json::from_str(line).ok()?))).collect()
    }

    pub fn get(&self, route: &str) -> Result<Value> {
        Ok(serde_json::from_slice(
            &self
                .client
                .get(format!("{}/api/v1/{route}", self.origin))
                .send()?
                .error_for_status()?
                .bytes()?,
        )?)
    }

    pub fn post(&self, route: &str, body: &Value) -> Result<Vec<u8>> {
        let request = self
            .client
            .post(format!("{}/api/v1/{route}", self.origin))
            .header("Content-Type", "application/json");
        Ok(request.body(body.to_string()).send()?.error_for_status()?.bytes()?.into())
    }

    /// A scrape also starts a replay for the indices, so call this only after a measurement.
    pub fn metric(&self, name: &str) -> Result<f64> {
        let text = self.client.get(format!("{}/metrics", self.origin)).send()?.text()?;
        text.lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
            .with_context(|| format!("no {name}"))
    }

    /// Fails if the daemon has dropped samples, failed to store any, or has stale points.
    pub fn check_kept_up(&self) -> Result<()> {
        let stale = r#"unstrand_points{quality="stale"}"#;
        for name in ["unstrand_samples_dropped_total", "unstrand_store_failures_total", stale] {
            let count = self.metric(name)?;
            anyhow::ensure!(count == 0.0, "{name} is {count}");
        }
        Ok(())
    }
}
