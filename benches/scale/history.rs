//! What it costs to read one signal's history over HTTP, beside Prometheus, and how soon the console has its chart and the
//! daemon its report.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use reqwest::blocking::Client;
use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};
use unstrand_adapters::Clock;
use unstrand_model::entity::Entity;
use unstrand_model::reading::GAPS_UNTIL_STALE;
use unstrand_model::signal::Signal;
use unstrand_model::time::{Span, Time};
use unstrand_sim::plant::Plant;
use unstrand_store::Store;

use crate::process::{Daemon, Process, wait_for};
use crate::prometheus::{self, Backfill};
use crate::readings::{self, EVERY};
use crate::recorder::Recorder;
use crate::{MIN_GPUS, figure, measured, site};

const HOUR: Span = Span::minutes(60);
const DAY: Span = Span::days(1);
const WEEK: Span = Span::days(7);
/// How often the hall is read before the period that is compared. A week of readings every 5 s would take an hour
/// to write, and a chart of a week reads only the thinned steps of that time, which are as many either way.
const SPARSE: Span = Span::minutes(5);
/// Prometheus gets only the first rack's GPUs, since it takes hours to load them all. That can only help it.
const PEER_GPUS: usize = 64;
/// The two are asked in turns, so that other work on the machine falls on both alike.
const TURNS: u32 = 5;
const TURN: Duration = Duration::from_secs(3);
/// The daemon brings the day's assessment up to date every five minutes, so just before that a report has most to do.
const BEFORE_NEXT_UPDATE: Duration = Duration::from_secs(280);

pub fn measure() -> Result<()> {
    let small = Hall::start(MIN_GPUS, HOUR, HOUR)?.compare("an hour", HOUR)?;
    let large = Hall::start(10 * MIN_GPUS, HOUR, HOUR)?.compare("an hour", HOUR)?;
    let [time, memory] = [0, 1].map(|index| large[index] / small[index]);
    figure(
        10 * MIN_GPUS,
        "an hour, over a tenth of the GPUs",
        format!("{time:.1} times the CPU, {memory:.1} times the memory"),
    );
    Hall::start(MIN_GPUS, DAY, DAY)?.compare("a day", DAY)?;
    let week = Hall::start(10 * MIN_GPUS, WEEK, HOUR)?;
    week.time_charts()?;
    week.time_report()
}

struct Hall {
    gpus: usize,
    daemon: Daemon,
    peer: (Process, String),
    client: Client,
    /// Where the written history ends. The daemon goes on from there.
    end: Time,
    /// A job that was running then.
    job: String,
    _folder: tempfile::TempDir,
}

impl Hall {
    /// Writes `kept` of history, whose last `dense` has a reading every 5 s, and starts both programs on it.
    fn start(gpus: usize, kept: Span, dense: Span) -> Result<Self> {
        let (folder, end) = (tempfile::tempdir()?, Clock::steady().now().floor(EVERY));
        site::write_simulated(gpus, folder.path(), json!({ "http": { "requests_per_second": 1_000_000 } }))?;
        let job = write_history(gpus, folder.path(), [end - kept, end - dense, end])?;
        let (daemon, peer) = (
            Daemon::start(folder.path(), "site.yaml --data data")?,
            prometheus::start(folder.path(), &json!({}))?,
        );
        Ok(Self {
            gpus,
            daemon,
            peer,
            client: Client::builder().no_proxy().build()?,
            end,
            job,
            _folder: folder,
        })
    }

    fn get(&self, url: &str) -> Result<Vec<u8>> {
        Ok(self.client.get(url).send()?.error_for_status()?.bytes()?.into())
    }

    /// Returns the daemon's CPU seconds for one GPU's history, and its peak memory.
    fn compare(&self, name: &str, period: Span) -> Result<[f64; 2]> {
        // Prometheus includes the end of a period, and we do not.
        let (from, to, last) = (self.end - period, self.end, self.end - Span(1));
        let ours =
            |rest: &str| format!("{}/api/v1/history?from={from}&to={to}&signal={rest}", self.daemon.origin);
        let range = (period - Span(1)).0;
        let urls = [
            ours("n00002/gpu3.power"),
            format!(r#"{}/query?time={last}&query=power{{gpu="11"}}[{range}ms]"#, self.peer.1),
        ];
        let [our_values, their_values] = self.values(&urls)?;
        ensure!(
            our_values.len() as i64 == period.0 / EVERY.0 && our_values == their_values,
            "the answers differ"
        );
        let seconds = self.report(&format!("{name} of a GPU's power"), &urls)?;
        let memory = self.daemon.process.peak_megabytes()?;

        let step = (period.0 / 288).max(EVERY.0 * 3) / 1000;
        let theirs =
            format!("{}/query_range?start={from}&end={last}&step={step}&query=max(temp)", self.peer.1);
        let urls = [ours(&format!("r001-1.gpu_temp&step={step}s")), theirs];
        ensure!(self.values(&urls)?.iter().all(|values| values.len() >= 239), "a rack's history has gaps");
        self.report(&format!("{name} of a rack's gpu_temp, in steps of {step} s"), &urls)?;
        Ok([seconds, memory])
    }

    fn values(&self, [ours, theirs]: &[String; 2]) -> Result<[Vec<f64>; 2]> {
        let (ours, theirs) = (self.get(ours)?, wait_for("Prometheus", || self.get(theirs).ok())?);
        let (ours, theirs): (Value, Value) =
            (serde_json::from_slice(&ours)?, serde_json::from_slice(&theirs)?);
        let (ours, theirs) = (ours["rows"].as_array(), theirs["data"]["result"][0]["values"].as_array());
        Ok([
            ours.context("no rows")?.iter().filter_map(|row| row["value"].as_f64()).collect(),
            theirs.context("no values")?.iter().filter_map(|pair| pair[1].as_str()?.parse().ok()).collect(),
        ])
    }

    /// Prints the CPU that each whole process takes for an answer, and returns the daemon's.
    fn report(&self, what: &str, urls: &[String; 2]) -> Result<f64> {
        let (processes, mut totals) = ([&self.daemon.process, &self.peer.0], [(0.0, 0.0); 2]);
        for _ in 0..TURNS {
            for ((process, url), (seconds, answers)) in processes.iter().zip(urls).zip(&mut totals) {
                let (before, started) = (process.cpu_seconds()?, Instant::now());
                while started.elapsed() < measured(TURN) {
                    self.get(url)?;
                    *answers += 1.0;
                }
                *seconds += process.cpu_seconds()? - before;
            }
        }
        let [ours, theirs] = totals.map(|(seconds, answers)| seconds / answers);
        figure(
            self.gpus,
            what,
            format!(
                "{:.2} ms of CPU; Prometheus {:.2}; ratio {:.2}",
                ours * 1e3,
                theirs * 1e3,
                ours / theirs
            ),
        );
        Ok(ours)
    }

    /// Times the first report after the start, which replays the day, and a later one.
    fn time_report(&self) -> Result<()> {
        let waits =
            [("the first report for a day", Duration::ZERO), ("a later one", measured(BEFORE_NEXT_UPDATE))];
        for (what, wait) in waits {
            std::thread::sleep(wait.saturating_sub(self.daemon.process.started.elapsed()));
            let started = Instant::now();
            let page = wait_for("a report", || self.get(&format!("{}/report", self.daemon.origin)).ok())?;
            ensure!(String::from_utf8(page)?.contains("PDS"), "the report lacks its findings");
            figure(self.gpus, what, format!("{:.2} s", started.elapsed().as_secs_f64()));
        }
        Ok(())
    }

    /// Times the first request for each chart, until a page has it.
    fn time_charts(&self) -> Result<()> {
        let of_job = Signal::GpuPower.name_for_job(&self.job);
        let signals = "site.gpu_power pdu-002a.power pdu-002a.headroom r002-1.gpu_temp n00100.thermal_margin n00100/gpu3.power";
        for signal in signals.split(' ').chain([&*of_job]) {
            let (url, started) =
                (format!("{}/history?signal={signal}&last=7d", self.daemon.origin), Instant::now());
            wait_for("a chart", || {
                String::from_utf8(self.get(&url).ok()?).ok().filter(|page| page.contains("Pale lines"))
            })?;
            figure(
                self.gpus,
                &format!("a week's chart of {signal}"),
                format!("{:.0} ms", started.elapsed().as_secs_f64() * 1e3),
            );
        }
        Ok(())
    }
}

/// The readings are sparse from `start`, and dense from `dense` to `end`. Returns the id of a running job.
fn write_history(gpus: usize, folder: &Path, [start, dense, end]: [Time; 3]) -> Result<String> {
    let (scenario, store) = (site::scenario(gpus, folder)?, Store::open(&folder.join("data"))?);
    let (sparse_ticks, mut rng) = ((dense - start).0 / SPARSE.0, fastrand::Rng::with_seed(1));
    let mut plant = Plant::new(&scenario, 1, dense - EVERY * sparse_ticks).without_loss_tracking();
    let (mut recorder, mut peer) = (Recorder::new(&store, &scenario.site)?, Backfill::new(folder)?);
    for now in (0..sparse_ticks).map(|tick| start + SPARSE * tick) {
        let mut inputs = readings::next(&mut plant, &scenario.site, &mut rng);
        inputs
            .samples
            .iter_mut()
            .for_each(|sample| (sample.time, sample.fresh_for) = (now, SPARSE * GAPS_UNTIL_STALE));
        recorder.append(&inputs, now, SPARSE)?;
    }
    while plant.now() < end {
        let inputs = readings::next(&mut plant, &scenario.site, &mut rng);
        recorder.append(&inputs, plant.now(), EVERY)?;
        for sample in inputs
            .samples
            .iter()
            .filter(|sample| [Signal::Power, Signal::Temp].contains(&sample.signal.signal))
        {
            if matches!(sample.signal.entity, Entity::Gpu(gpu) if gpu.index() < PEER_GPUS) {
                peer.add(sample, sample.time)?;
            }
        }
    }
    recorder.finish()?;
    peer.finish()?;

    let seconds = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).map(|time| time.as_secs_f64());
    let (before, mut samples) = (seconds()?, 0);
    store.history(scenario.site.clone()).replay_while(dense, end, |inputs, _| {
        samples += inputs.samples.len();
        true
    })?;
    figure(
        gpus,
        "replaying the whole site",
        format!("{:.1} ns of CPU a sample", (seconds()? - before) * 1e9 / samples as f64),
    );
    Ok(plant.all_jobs().jobs.into_iter().find(|job| !job.gpus.is_empty()).context("no job runs")?.id)
}
