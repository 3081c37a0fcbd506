//! The instantaneous gain from control.

use unstrand_model::site::Medium;

use super::Plant;
use crate::scenario::Scenario;

impl Plant {
    /// The gain over the scenario's static settings for the jobs that are running now: extra work in
    /// full-speed GPUs, and watts saved in pumps and chillers.
    pub fn gain(&self, scenario: &Scenario) -> [f64; 2] {
        let (hall, site) = (&self.hall, &self.hall.site);
        let work = self.running().map(|job| {
            let fixed = job.expected_under(&hall.gpus, |id| scenario.nodes[site[id].node.index()].cap.0).0;
            job.expected_under(&hall.gpus, |id| hall.gpus[id.index()].cap).0 - fixed
        });
        let cooling =
            site.cooling_loops.iter().zip(&hall.loops).zip(&scenario.loops).map(|((spec, now), fixed)| {
                let pump = |flow| {
                    if spec.medium == Medium::Liquid { now.pump_power(flow) } else { 0.0 }
                };
                let chiller = |warmer| {
                    if spec.parent.is_none() { now.chiller_power(spec, hall.tower(), warmer) } else { 0.0 }
                };
                pump(fixed.flow.0) - pump(now.flow) + chiller(fixed.supply_temp.0 - now.supply) - chiller(0.0)
            });
        [work.sum(), cooling.sum()]
    }
}
