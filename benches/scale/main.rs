//! The daemon at 1,000, 10,000 and 100,000 GPUs, beside its peers. It needs Linux, mosquitto, Prometheus,
//! snmpd and snmp_exporter.
//!
//! Words on the command line pick parts: `1k`, `10k`, `100k`, `disk`, `history`, `simulator`, `crashes`, `month` and `snmp`.
//! `ticks` compares the tick with that of another build, which `BASELINE` names.
//! With `sources`, a hall is only scraped and read over MQTT, which leaves out the daemon that acts.
//! With `quick`, each measurement takes a fifth of its time, which serves for profiling.

mod acting;
mod crashes;
mod disk;
mod exporters;
#[path = "../hall/mod.rs"]
mod hall;
mod history;
mod intake;
mod live;
mod month;
mod process;
mod prometheus;
mod readings;
mod recorder;
mod site;
mod snmp;
mod ticks;

use std::time::{Duration, Instant};

use anyhow::Result;
use unstrand_sim::trial::{START, Trial};

use self::hall::GPUS_IN_A_ROW;
use self::live::LiveHall;

const MIN_GPUS: usize = 2 * GPUS_IN_A_ROW;

fn measured(usually: Duration) -> Duration {
    if std::env::args().any(|word| word == "quick") { usually / 5 } else { usually }
}

/// Prints one figure as a row of a table.
fn figure(gpus: usize, what: &str, value: impl std::fmt::Display) {
    println!("| {gpus} | {what} | {value} |");
}

/// Formats the median, the 99th percentile and the maximum, in milliseconds.
fn spread(mut seconds: Vec<f64>) -> String {
    if seconds.is_empty() {
        return "none".into();
    }
    seconds.sort_by(f64::total_cmp);
    let at = |share: f64| seconds[(share * seconds.len() as f64).ceil() as usize - 1] * 1e3;
    format!("{:.1}, {:.1}, {:.1} ms of {}", at(0.5), at(0.99), at(1.0), seconds.len())
}

fn main() -> Result<()> {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if let [role, port] = &words[..]
        && role == intake::BARE_CLIENT
    {
        return intake::parse_and_discard(port.parse()?);
    }
    rlimit::increase_nofile_limit(u64::MAX)?;
    let is_given = |part: &str| words.iter().any(|word| word == part);
    let is_wanted = |part: &str| words.is_empty() || is_given(part);
    println!("| GPUs | measure | result |\n|---|---|---|");
    for (name, gpus) in [("1k", MIN_GPUS), ("10k", 10 * MIN_GPUS), ("100k", 100 * MIN_GPUS)] {
        if is_wanted(name) {
            let hall = LiveHall::start(gpus)?;
            if !is_given("sources") {
                acting::measure(&hall)?;
            }
            exporters::measure(&hall)?;
            intake::measure(&hall)?;
        }
    }
    if is_given("ticks") {
        ticks::compare(&LiveHall::start(100 * MIN_GPUS)?)?;
    }
    type Part = fn() -> Result<()>;
    let parts: [(&str, Part); 6] = [
        ("disk", disk::measure),
        ("history", history::measure),
        ("simulator", simulator),
        ("crashes", crashes::measure),
        ("month", month::measure),
        ("snmp", snmp::measure),
    ];
    parts.into_iter().filter(|(name, _)| is_wanted(name)).try_for_each(|(_, measure)| measure())
}

fn simulator() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (scenario, policies) = (
        site::scenario(MIN_GPUS, folder.path())?,
        unstrand::policies::load(None).map_err(anyhow::Error::msg)?,
    );
    let started = Instant::now();
    let (totals, control) =
        Trial { scenario: &scenario, policies: &policies, seed: 1, start: START }.control();
    let outcome = format!(
        "{:.1} s, with {} writes and {} violations",
        started.elapsed().as_secs_f64(),
        control.writes,
        totals.violations
    );
    figure(MIN_GPUS, &format!("simulating {} under control", scenario.duration), outcome);
    Ok(())
}
