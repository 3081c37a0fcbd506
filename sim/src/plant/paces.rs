//! How much caps slow each job, and what control is winning at one moment.

use indexmap::IndexMap;
use serde::Serialize;
use unstrand_controller::site::Medium;

use super::Plant;
use super::job::Job;
use crate::scenario::Scenario;

#[derive(Clone, Debug, Serialize)]
pub struct Pace {
    pub id: String,
    pub training: bool,
    pub gpus: usize,
    pub priority: i32,
    /// The share of its work that caps cost it, against running uncapped.
    pub slowdown: f64,
    /// Its work without caps and with them, summed over the looks at it.
    #[serde(skip)]
    pub sums: (f64, f64),
}

#[derive(Clone, Debug, Default)]
pub struct Paces(pub IndexMap<String, Pace>);

impl Paces {
    pub fn look(&mut self, plant: &Plant) {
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
            if job.training().is_none_or(|training| training.is_stepping()) {
                pace.sums.0 += job.under(gpus, |id| gpus[id.index()].max_cap).0;
                pace.sums.1 += job.under(gpus, |id| gpus[id.index()].cap).0;
                pace.slowdown = 1.0 - pace.sums.1 / pace.sums.0;
            }
        }
    }
}

/// Of jobs together.
pub fn slowdown<'a>(paces: impl IntoIterator<Item = &'a Pace>) -> f64 {
    let (uncapped, capped) =
        paces.into_iter().fold((0.0, 0.0), |sum, pace| (sum.0 + pace.sums.0, sum.1 + pace.sums.1));
    1.0 - capped / uncapped
}

impl Plant {
    pub(super) fn running(&self) -> impl Iterator<Item = &Job> {
        self.schedulers.iter().flat_map(|scheduler| &scheduler.running)
    }

    /// Against the scenario's own settings, for the jobs that run now: GPUs' worth of work, and watts of pumps
    /// and chillers.
    pub fn gain(&self, scenario: &Scenario) -> [f64; 2] {
        let (hall, site) = (&self.hall, &self.hall.site);
        let work = self.running().map(|job| {
            let fixed = job.under(&hall.gpus, |id| scenario.nodes[site[id].node.index()].cap.0).0;
            job.under(&hall.gpus, |id| hall.gpus[id.index()].cap).0 - fixed
        });
        let cooling =
            site.cooling_loops.iter().zip(&hall.loops).zip(&scenario.loops).map(|((spec, now), fixed)| {
                let pump = |flow| {
                    if spec.medium == Medium::Liquid { now.pump_power(spec.medium, flow) } else { 0.0 }
                };
                let chiller = |warmer| {
                    if spec.parent.is_none() { now.chiller_power(spec, hall.tower(), warmer) } else { 0.0 }
                };
                pump(fixed.flow.0) - pump(now.flow) + chiller(fixed.supply_temp.0 - now.supply) - chiller(0.0)
            });
        [work.sum(), cooling.sum()]
    }
}
