//! Runs the program, in the foreground or as a server.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use reqwest::blocking::{Client, RequestBuilder};
use serde_json::Value;
use tempfile::TempDir;
use unstrand_sim::served::Broker;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const PROGRAM: &str = env!("CARGO_BIN_EXE_unstrand");
pub const RUN: &str = "run site.yaml --listen 127.0.0.1:0";
/// The timeout for waits. Only a failing test reaches it.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(90);

/// A temporary working folder.
pub struct Folder(TempDir);

pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Folder {
    pub fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        files.iter().for_each(|(name, text)| folder.write(name, text));
        folder
    }

    /// A temporary folder with a copy of the contents of one of the project's folders.
    pub fn copy_of(folder: &str) -> Self {
        let copy = Self::with(&[]);
        let copied =
            Outcome::of(Command::new("cp").arg("-R").arg(format!("{ROOT}/{folder}/.")).arg(copy.path("")));
        copied.assert_prints(0, &[]);
        copy
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &(impl AsRef<[u8]> + ?Sized)) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(PROGRAM);
        command
            .args(arguments.split(' '))
            .current_dir(self.0.path())
            .env_remove("RUST_LOG")
            .env_remove("UNSTRAND_TOKEN");
        command
    }

    pub fn run(&self, arguments: &str) -> Outcome {
        Outcome::of(&mut self.command(arguments))
    }

    /// Runs a command that talks to the daemon.
    pub fn ask(&self, daemon: &Daemon, arguments: &str) -> Outcome {
        self.run(&format!("{arguments} --daemon {}", daemon.address))
    }

    /// Starts `run` on `site.yaml` and a free port.
    pub fn daemon(&self, flags: &str) -> Daemon {
        Daemon::start(&mut self.command(format!("{RUN} {flags}").trim()))
    }
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            // Death by a signal gives 128 plus the signal's number, as in a shell.
            status: output.status.code().or(output.status.signal().map(|signal| 128 + signal)).unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// Asserts the exit status, and returns the JSON that the program printed.
    #[track_caller]
    pub fn json(&self, status: i32) -> Value {
        assert_eq!(self.status, status, "{}", self.stderr);
        serde_json::from_str(&self.stdout).unwrap()
    }

    #[track_caller]
    pub fn assert_prints(&self, status: i32, phrases: &[&str]) {
        let has_all = phrases.iter().all(|words| self.stdout.contains(words));
        assert!(self.status == status && has_all, "status {}: {}{}", self.status, self.stdout, self.stderr);
    }

    #[track_caller]
    pub fn assert_fails(&self, status: i32, words: &str) {
        assert!(
            self.status == status && self.stderr.contains(words),
            "status {}: {}",
            self.status,
            self.stderr
        );
    }
}

/// A process that is killed when dropped. Its stdout and stderr are collected together.
pub struct Process {
    child: Child,
    output: Arc<Mutex<String>>,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let started = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = started.unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
        let output = Arc::<Mutex<String>>::default();
        let streams: [Box<dyn Read + Send>; 2] =
            [Box::new(child.stdout.take().unwrap()), Box::new(child.stderr.take().unwrap())];
        for stream in streams {
            let output = output.clone();
            std::thread::spawn(move || {
                BufReader::new(stream)
                    .lines()
                    .map_while(Result::ok)
                    .for_each(|line| output.lock().unwrap().push_str(&format!("{line}\n")))
            });
        }
        Self { child, output }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn output(&self) -> String {
        self.output.lock().unwrap().clone()
    }

    /// Waits until the output contains `words`, and returns the rest of that line.
    #[track_caller]
    pub fn wait_for_output(&self, words: &str) -> String {
        let output = eventually(|| self.output(), |output| output.contains(words));
        output.split_once(words).unwrap().1.lines().next().unwrap().into()
    }

    pub fn signal(&self, name: &str) {
        Command::new("sh").args(["-c", &format!("kill -{name} {}", self.child.id())]).status().unwrap();
    }

    /// Sends SIGTERM, and returns the exit status.
    pub fn terminate(&mut self) -> Option<i32> {
        self.signal("TERM");
        self.child.wait().unwrap().code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

pub struct Daemon {
    pub process: Process,
    pub address: String,
}

impl Daemon {
    pub fn start(command: &mut Command) -> Self {
        let process = Process::start(command);
        let address =
            process.wait_for_output("listening on http").split(['/', ' ']).nth(2).unwrap().to_owned();
        Self { process, address }
    }

    pub fn get(&self, route: &str) -> String {
        client().get(format!("http://{}{route}", self.address)).send().unwrap().text().unwrap()
    }

    /// Returns the HTTP status and the response body.
    pub fn post(&self, name: &str, media_type: &str, body: &str) -> (u16, Value) {
        let request = client().post(format!("http://{}/api/v1/{name}", self.address));
        answer(request.header("Content-Type", media_type).body(body.to_owned()))
    }

    pub fn api(&self, name: &str) -> Value {
        serde_json::from_str(&self.get(&format!("/api/v1/{name}"))).unwrap()
    }

    pub fn wait_for_ticks(&self, count: u32) {
        let ticks = || {
            let metrics = self.get("/metrics");
            metrics
                .lines()
                .find_map(|line| line.strip_prefix("unstrand_tick_seconds_count ")?.parse::<u32>().ok())
                .unwrap()
        };
        let since = ticks();
        eventually(ticks, |&ticks| ticks >= since + count);
    }

    #[track_caller]
    pub fn wait_for(&self, name: &str, condition: impl Fn(&Value) -> bool) -> Value {
        eventually(|| self.api(name), condition)
    }
}

pub fn client() -> Client {
    static CLIENT: LazyLock<Client> = LazyLock::new(|| {
        Client::builder().no_proxy().pool_max_idle_per_host(0).timeout(WAIT_TIMEOUT).build().unwrap()
    });
    CLIENT.clone()
}

/// The status, and the body as JSON or else as text.
#[track_caller]
pub fn answer(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().unwrap();
    let (status, text) = (response.status().as_u16(), response.text().unwrap());
    (status, serde_json::from_str(&text).unwrap_or(text.into()))
}

/// Polls `look` until its result meets the condition, and returns that result.
#[track_caller]
pub fn eventually<T: std::fmt::Debug>(mut look: impl FnMut() -> T, condition: impl Fn(&T) -> bool) -> T {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    loop {
        let seen = look();
        if condition(&seen) {
            return seen;
        }
        assert!(Instant::now() < deadline, "gave up waiting; last saw {seen:?}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// The distinct values of one field in a list of objects, sorted.
pub fn distinct(list: &Value, field: &str) -> Vec<String> {
    let values: std::collections::BTreeSet<_> =
        list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap().to_owned()).collect();
    values.into_iter().collect()
}

#[track_caller]
pub fn assert_within(found: &Value, expected: f64, share: f64) {
    assert!(
        found.as_f64().is_some_and(|found| (found - expected).abs() <= share * expected.abs()),
        "{found} is not near {expected}"
    );
}

/// A point's value in what `read` or the daemon gives.
pub fn value(document: &Value, point: &str) -> Option<f64> {
    document["signals"][point]["value"].as_f64()
}

pub fn project_file(name: &str) -> String {
    std::fs::read_to_string(Path::new(ROOT).join(name)).unwrap()
}

/// The sorted entries of one of the project's folders, as paths from the project's root.
pub fn project_folder(name: &str) -> Vec<String> {
    let entries = std::fs::read_dir(Path::new(ROOT).join(name)).unwrap();
    let mut paths: Vec<_> =
        entries.map(|entry| format!("{name}/{}", entry.unwrap().file_name().display())).collect();
    paths.sort();
    paths
}

pub fn broker() -> Broker {
    Broker::start(0).unwrap()
}
