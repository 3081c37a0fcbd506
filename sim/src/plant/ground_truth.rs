//! Totals for a run, computed from the plant's true values instead of its sensors.

use std::collections::BTreeSet;

use serde::Serialize;
use unstrand_model::entity::{Entity, FeedId, LoopId};
use unstrand_model::site::Medium;

use super::Hall;
use super::gpu::SLOWDOWN_AT;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Totals {
    /// GPU-hours at full speed.
    pub work: f64,
    pub energy_kwh: f64,
    /// All of the cooling: chillers, towers, pumps, fans and room units.
    pub cooling_kwh: f64,
    pub chiller_kwh: f64,
    pub pump_kwh: f64,
    pub throttled_gpu_hours: f64,
    /// The mean time from a job's arrival to its start, in seconds.
    pub mean_wait: f64,
    /// The number of times that a feed stayed over its limit past its ride-through (or would have with one
    /// other feed lost), a breaker opened, a rack's coolant fell below the dew point, or a GPU passed its
    /// slowdown temperature.
    pub violations: u64,
    /// The total time for which some feed was over its limit, or would have been with one other feed lost.
    pub overload_seconds: f64,
    pub longest_overload_seconds: f64,
}

#[derive(Default)]
pub struct GroundTruth {
    pub totals: Totals,
    /// The entities that are in violation now. A continuous violation is counted once.
    pub in_violation: BTreeSet<Entity>,
    /// For each feed, the length of its present overload, in seconds.
    overload_durations: Vec<f64>,
}

impl GroundTruth {
    pub(super) fn record(&mut self, hall: &Hall, work: f64, seconds: f64) {
        let (hours, totals) = (seconds / 3600.0, &mut self.totals);
        totals.work += work / 3600.0;
        totals.energy_kwh += hall.total_power() / 1000.0 * hours;
        totals.cooling_kwh += hall.cooling_power() / 1000.0 * hours;
        totals.chiller_kwh += hall.cooling.chiller / 1000.0 * hours;
        totals.pump_kwh += hall.cooling.pumps / 1000.0 * hours;
        totals.throttled_gpu_hours += hall.gpus.iter().filter(|gpu| gpu.is_hot()).count() as f64 * hours;

        self.overload_durations.resize(hall.site.feeds.len(), 0.0);
        for (duration, is_over) in self.overload_durations.iter_mut().zip(hall.overloads(&hall.rack_power)) {
            *duration = if is_over { *duration + seconds } else { 0.0 };
        }
        let longest = self.overload_durations.iter().copied().fold(0.0, f64::max);
        totals.overload_seconds += longest.min(seconds);
        totals.longest_overload_seconds = totals.longest_overload_seconds.max(longest);

        let in_violation = violations(hall, &self.overload_durations);
        totals.violations += in_violation.difference(&self.in_violation).count() as u64;
        self.in_violation = in_violation;
    }
}

fn violations(hall: &Hall, overload_durations: &[f64]) -> BTreeSet<Entity> {
    let site = &hall.site;
    let is_harmed = |&feed: &FeedId| {
        overload_durations[feed.index()] > site[feed].ride_through.as_seconds()
            || hall.power_tree.breakers[feed.index()].is_open
    };
    let mut found: BTreeSet<_> = site.feed_ids().filter(is_harmed).map(Entity::from).collect();
    let condenses = |&id: &LoopId| {
        let spec = &site[id];
        spec.medium == Medium::Liquid
            && !spec.racks.is_empty()
            && hall.loops[id.index()].delivered < hall.dew_point()
    };
    found.extend(site.loop_ids().filter(condenses).map(Entity::from));
    found.extend(site.gpu_ids().filter(|gpu| hall.gpus[gpu.index()].temp > SLOWDOWN_AT).map(Entity::from));
    found
}
