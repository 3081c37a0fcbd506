//! The tick of this build and of another, one after the other on the same hall.
//!
//! An older build cannot read this one's history, so both start with an empty store, and every window is short.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::acting::judges_all;
use crate::live::LiveHall;
use crate::process::{Daemon, THIS_BUILD, cores, wait_for};
use crate::{figure, measured, spread};

const POLICIES: [&str; 9] = ["bsi", "lcfm", "nats", "opja", "pcb", "pds", "sth", "uib", "utt"];
/// Long enough for the first ticks, which raise most caps, to be over.
const WARM_UP: Duration = Duration::from_secs(60);
const MEASURED: Duration = Duration::from_secs(300);

pub fn compare(hall: &LiveHall) -> Result<()> {
    let baseline =
        PathBuf::from(std::env::var_os("BASELINE").context("set BASELINE to the other build's program")?);
    let params: Value = POLICIES.into_iter().map(|policy| (policy, json!({ "window": "1m" }))).collect();
    let act = json!({ "power_cap": { "mode": "auto" } });
    hall.write_site("ticks", &json!({ "sources": hall.sources, "act": act, "params": params }))?;
    for (name, program) in [("this-build", Path::new(THIS_BUILD)), ("baseline", &baseline.canonicalize()?)] {
        hall.restart_agents();
        let daemon =
            Daemon::spawn_program(program, hall.folder.path(), &format!("ticks.yaml --data {name}"))?;
        wait_for("every policy to judge", || judges_all(&daemon).ok())?;
        std::thread::sleep(WARM_UP);
        let began = Instant::now();
        let cores = cores([&daemon.process], || {
            std::thread::sleep(measured(MEASURED));
            Ok(())
        })?;
        let ticks = daemon.events("tick").into_iter().filter(|(time, _)| *time >= began);
        let seconds = ticks.filter_map(|(_, event)| event["seconds"].as_f64()).collect();
        let cost =
            format!("{}; {:.3} cores, {:.0} MB", spread(seconds), cores[0], daemon.process.peak_megabytes()?);
        figure(hall.site.gpus.len(), &format!("a tick of {name}"), cost);
    }
    Ok(())
}
