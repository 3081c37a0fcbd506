//! The plant's own account of a run, from its true values.

use std::collections::BTreeSet;

use serde::Serialize;
use unstrand_controller::entity::{Entity, FeedId, LoopId};
use unstrand_controller::site::Medium;

use super::Hall;
use super::gpu::SLOWDOWN_AT;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Totals {
    /// GPU-hours at full speed.
    pub work: f64,
    pub energy_kwh: f64,
    pub chiller_kwh: f64,
    pub pump_kwh: f64,
    pub throttled_gpu_hours: f64,
    /// How often a feed went over its limit, or would have with one other lost; a breaker opened;
    /// a rack's liquid fell below the dew point; or a GPU passed its slowdown temperature.
    pub violations: u64,
}

#[derive(Default)]
pub struct Books {
    pub totals: Totals,
    /// A violation counts once for as long as it lasts.
    in_violation: BTreeSet<Entity>,
}

impl Books {
    pub(super) fn record(&mut self, hall: &Hall, work: f64, seconds: f64) {
        let (hours, totals) = (seconds / 3600.0, &mut self.totals);
        totals.work += work / 3600.0;
        totals.energy_kwh += hall.total_power() / 1000.0 * hours;
        totals.chiller_kwh += hall.cooling.chiller / 1000.0 * hours;
        totals.pump_kwh += hall.cooling.pumps / 1000.0 * hours;
        totals.throttled_gpu_hours += hall.gpus.iter().filter(|gpu| gpu.is_hot()).count() as f64 * hours;

        let in_violation = violations(hall);
        totals.violations += in_violation.difference(&self.in_violation).count() as u64;
        self.in_violation = in_violation;
    }
}

fn violations(hall: &Hall) -> BTreeSet<Entity> {
    let site = &hall.site;
    let mut found = BTreeSet::new();
    for lost in site.feed_ids().map(Some).chain([None]) {
        let loads = hall.grid.loads_without(site, &hall.rack_power, lost);
        let is_over = |&feed: &FeedId| {
            loads[feed.index()] > site[feed].limit.0 || hall.grid.breakers[feed.index()].is_open
        };
        found.extend(site.feed_ids().filter(is_over).map(Entity::from));
    }
    let condenses = |&id: &LoopId| {
        let spec = &site[id];
        spec.medium == Medium::Liquid
            && !spec.racks.is_empty()
            && hall.loops[id.index()].delivered < hall.weather.dew_point.0
    };
    found.extend(site.loop_ids().filter(condenses).map(Entity::from));
    found.extend(site.gpu_ids().filter(|gpu| hall.gpus[gpu.index()].temp > SLOWDOWN_AT).map(Entity::from));
    found
}
