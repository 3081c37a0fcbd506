//! The simulator as a live source. It supplies each of its points that the site lists too, by name.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use unstrand_controller::entity::{Entity, GpuId};
use unstrand_controller::input::{Inputs, Job, Sample};
use unstrand_controller::problem::{KeyPath, Problem};
use unstrand_controller::signal::SignalId;
use unstrand_controller::site::Site;
use unstrand_sim::plant::Plant;
use unstrand_sim::scenario::Scenario;
use unstrand_sim::trial::START;

use crate::inbox::Outlet;
use crate::point::Point;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    scenario: String,
    seed: Option<u64>,
}

#[derive(Clone)]
pub(crate) struct Config {
    scenario: Arc<Scenario>,
    seed: u64,
    /// The plant's points, each with the site's point of the same name.
    points: Vec<(SignalId, SignalId)>,
}

impl File {
    pub fn resolve(self, site: &Site, site_path: &Path, at: &KeyPath) -> Result<Config, Problem> {
        let refuse = |message: String| at.key("scenario").problem(message);
        let scenario = Scenario::open(&self.scenario, site_path).map_err(|errors| {
            refuse(errors.0.iter().map(|error| error.one_line()).collect::<Vec<_>>().join("; "))
        })?;
        let seed = self.seed.unwrap_or(1);
        let offered = Plant::new(&scenario, seed, START).points();
        let points: Vec<_> = offered
            .into_iter()
            .filter_map(|point| Some((point, site.point(&scenario.site.signal_name(point))?)))
            .collect();
        if points.iter().all(|(point, _)| point.entity == Entity::Site) {
            return Err(refuse(format!(
                "the scenario `{}` shares no id with this site; give both the same entities",
                self.scenario
            )));
        }
        Ok(Config { scenario: Arc::new(scenario), seed, points })
    }
}

impl Config {
    pub fn points(&self) -> Vec<Point> {
        self.points.iter().map(|&(_, ours)| Point::plain(ours)).collect()
    }
}

pub(crate) async fn run(config: Config, site: Arc<Site>, outlet: Outlet) {
    let plant_site = &config.scenario.site;
    let points: HashMap<_, _> = config.points.iter().copied().collect();
    let our_gpu = |gpu: &GpuId| {
        if let Entity::Gpu(ours) = site.entity(&plant_site[*gpu].id)? { Some(ours) } else { None }
    };
    // Started one tick ago, so that the first readings are due at once.
    let mut plant = Plant::new(&config.scenario, config.seed, outlet.clock.now() - plant_site.tick);
    outlet.up();
    loop {
        let inputs = plant.advance();
        outlet.clock.sleep_until(plant.now()).await;
        let ours = |job: Job| Job { gpus: job.gpus.iter().filter_map(our_gpu).collect(), ..job };
        let jobs = inputs.jobs.into_iter().map(ours).collect();
        outlet.inbox.add_jobs(Inputs { samples: Vec::new(), jobs, ..inputs });
        outlet.send(
            inputs
                .samples
                .into_iter()
                .filter_map(|sample| Some((Sample { signal: *points.get(&sample.signal)?, ..sample }, None))),
        );
    }
}
