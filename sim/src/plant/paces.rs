//! How much caps slow each job.

use indexmap::IndexMap;
use serde::Serialize;

use super::Plant;

#[derive(Clone, Debug, Serialize)]
pub struct Pace {
    pub id: String,
    pub training: bool,
    pub gpus: usize,
    pub priority: i32,
    /// The share of its work that caps cost it, against running uncapped.
    pub slowdown: f64,
    /// The job's work without caps and with them, summed over all samples.
    #[serde(skip)]
    pub sums: (f64, f64),
}

#[derive(Clone, Debug, Default)]
pub struct Paces(pub IndexMap<String, Pace>);

impl Paces {
    pub fn sample(&mut self, plant: &Plant) {
        let gpus = &plant.hall.gpus;
        for job in plant.running() {
            let pace = self.0.entry(job.id.clone()).or_insert_with(|| Pace {
                id: job.id.clone(),
                training: job.training().is_some(),
                gpus: job.gpus.len(),
                priority: job.priority,
                slowdown: 0.0,
                sums: (0.0, 0.0),
            });
            if job.is_working() {
                pace.sums.0 += job.expected_under(gpus, |id| gpus[id.index()].max_cap).0;
                pace.sums.1 += job.expected_under(gpus, |id| gpus[id.index()].cap).0;
                pace.slowdown = 1.0 - pace.sums.1 / pace.sums.0;
            }
        }
    }
}

/// The combined slowdown of these jobs.
pub fn slowdown<'a>(paces: impl IntoIterator<Item = &'a Pace>) -> f64 {
    let (uncapped, capped) =
        paces.into_iter().fold((0.0, 0.0), |sum, pace| (sum.0 + pace.sums.0, sum.1 + pace.sums.1));
    1.0 - capped / uncapped
}
