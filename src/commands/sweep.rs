//! `unstrand sim --sweep`: the fault campaign.

use std::path::Path;

use anyhow::anyhow;
use rayon::prelude::*;
use serde_json::json;
use unstrand_sim::campaign::{Run, Summary};

use crate::cli::Sim;
use crate::failure::Failure;
use crate::output::Output;
use crate::policies;
use crate::progress::Progress;
use crate::show::{campaign, control};

/// The number of runs in a batch. Progress is updated after each batch.
const BATCH: usize = 50;

pub fn sweep(options: &Sim, runs: u64, policy_folder: Option<&Path>, output: Output) -> Result<(), Failure> {
    let (policies, progress) = (policies::load(policy_folder)?, Progress::new("runs", runs));
    let (mut outcomes, mut entries) = (Vec::new(), Vec::new());
    let seeds: Vec<_> = (0..runs).map(|run| options.seed.wrapping_add(run)).collect();
    if let [seed] = seeds[..] {
        outcomes.push(Run::draw(seed)?.play(&policies, options.without, |entry| entries.push(entry.clone())));
    } else {
        for batch in seeds.chunks(BATCH) {
            let played = batch
                .par_iter()
                .map(|&seed| Run::draw(seed).map(|run| run.play(&policies, options.without, |_| {})));
            outcomes.extend(played.collect::<Result<Vec<_>, _>>()?);
            progress.advance(batch.len() as u64);
        }
    }
    drop(progress);
    let summary = Summary::of(&outcomes);
    if let [outcome] = &outcomes[..] {
        let document = json!({ "simulated": true, "summary": summary, "run": outcome, "audit": entries });
        output.result(&document, || [control::log(entries.iter()), campaign::run(outcome)].concat())?;
    } else {
        output.result(&json!({ "simulated": true, "summary": summary }), || {
            campaign::summary(&summary, options.seed)
        })?;
    }
    if summary.has_passed() {
        Ok(())
    } else {
        Err(anyhow!("the campaign failed; replay a run with `--sweep 1 --seed N`").into())
    }
}
