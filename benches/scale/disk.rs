//! The same two hours of the GPUs' readings in our store, and in one compacted block of Prometheus.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use unstrand_model::entity::Entity;
use unstrand_model::message::Inputs;
use unstrand_model::time::Span;
use unstrand_sim::plant::Plant;
use unstrand_sim::trial::START;
use unstrand_store::Store;

use crate::readings::{self, EVERY};
use crate::{MIN_GPUS, figure, site};

const BLOCK: Span = Span::minutes(120);

pub fn measure() -> Result<()> {
    let (folder, mut rng) = (tempfile::tempdir()?, fastrand::Rng::with_seed(1));
    let (scenario, store) =
        (site::scenario(MIN_GPUS, folder.path())?, Store::open(&folder.path().join("data"))?);
    let (mut plant, mut history) = (
        Plant::new(&scenario, 1, START).without_loss_tracking(),
        store.history(scenario.site.clone()).writer()?,
    );
    let (mut text, mut count) = (BufWriter::new(File::create(folder.path().join("samples"))?), 0);
    while plant.elapsed() < BLOCK {
        let mut samples = readings::next(&mut plant, &scenario.site, &mut rng).samples;
        samples.retain(|sample| matches!(sample.signal.entity, Entity::Gpu(_)));
        // To be fair to Prometheus, its samples are aligned like scrapes and have the shortest labels that
        // tell the series apart.
        for sample in &samples {
            let (name, gpu, seconds) =
                (sample.signal.signal.name(), sample.signal.entity.index(), (plant.now() - EVERY).0 / 1000);
            writeln!(text, r#"{name}{{gpu="{gpu}"}} {} {seconds}"#, sample.value?)?;
        }
        count += samples.len();
        history.append(&Inputs { samples, ..Inputs::default() }, plant.now())?;
    }
    history.finish()?;
    writeln!(text, "# EOF").and_then(|()| text.flush())?;
    let mut promtool = Command::new("promtool");
    promtool.args(["tsdb", "create-blocks-from", "openmetrics", "samples", "blocks"]).current_dir(&folder);
    ensure!(promtool.stdout(Stdio::null()).status()?.success(), "promtool failed");

    let [ours, theirs] =
        [store.bytes(), bytes_in(&folder.path().join("blocks"))?].map(|bytes| bytes as f64 / count as f64);
    figure(
        MIN_GPUS,
        "disk for each sample",
        format!("{ours:.2} bytes; Prometheus {theirs:.2}; ratio {:.2}", ours / theirs),
    );
    Ok(())
}

fn bytes_in(path: &Path) -> Result<u64> {
    if path.is_file() {
        Ok(path.metadata()?.len())
    } else {
        path.read_dir()?.map(|entry| bytes_in(&entry?.path())).sum()
    }
}
