//! The same two hours of the GPUs' readings in our store, and in one compacted block of Prometheus.

use std::path::Path;

use anyhow::Result;
use unstrand_model::entity::Entity;
use unstrand_model::message::Inputs;
use unstrand_model::time::Span;
use unstrand_sim::plant::Plant;
use unstrand_sim::trial::START;
use unstrand_store::Store;

use crate::prometheus::Backfill;
use crate::readings::{self, EVERY};
use crate::recorder::Recorder;
use crate::{MIN_GPUS, figure, site};

const BLOCK: Span = Span::minutes(120);

pub fn measure() -> Result<()> {
    let (folder, mut rng) = (tempfile::tempdir()?, fastrand::Rng::with_seed(1));
    let scenario = site::scenario(MIN_GPUS, folder.path())?;
    let (alone, whole) =
        (Store::open(&folder.path().join("alone"))?, Store::open(&folder.path().join("whole"))?);
    let (mut history, mut recorder) =
        (alone.history(scenario.site.clone()).writer()?, Recorder::new(&whole, &scenario.site)?);
    let (mut plant, mut peer) =
        (Plant::new(&scenario, 1, START).without_loss_tracking(), Backfill::new(folder.path())?);
    let mut count = 0;
    while plant.elapsed() < BLOCK {
        let mut inputs = readings::next(&mut plant, &scenario.site, &mut rng);
        recorder.append(&inputs, plant.now(), EVERY)?;
        inputs.samples.retain(|sample| matches!(sample.signal.entity, Entity::Gpu(_)));
        // To be fair to Prometheus, its samples are aligned like scrapes.
        inputs.samples.iter().try_for_each(|sample| peer.add(sample, plant.now() - EVERY))?;
        count += inputs.samples.len();
        history.append(&Inputs { samples: inputs.samples, ..Inputs::default() }, plant.now())?;
    }
    history.finish()?;
    recorder.finish()?;
    let theirs = bytes_in(&peer.finish()?)? as f64 / count as f64;
    for (what, store) in [("", alone), (", with the building, the jobs and every derived signal", whole)] {
        let ours = store.bytes() as f64 / count as f64;
        figure(
            MIN_GPUS,
            &format!("disk for each sample of a GPU{what}"),
            format!("{ours:.2} bytes; Prometheus {theirs:.2}; ratio {:.2}", ours / theirs),
        );
    }
    Ok(())
}

fn bytes_in(path: &Path) -> Result<u64> {
    if path.is_file() {
        Ok(path.metadata()?.len())
    } else {
        path.read_dir()?.map(|entry| bytes_in(&entry?.path())).sum()
    }
}
