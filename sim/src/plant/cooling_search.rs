//! Finds the supply temperatures and flows that use the least energy for each unit of work, by a pattern search.

use unstrand_model::entity::LoopId;
use unstrand_model::site::{ActionKind, Site};
use unstrand_model::units::{Celsius, Kelvin};

use super::Hall;
use super::margins::Margins;
use super::steady::{Estimate, Moment, estimate};
use crate::scenario::{LoopSettings, Scenario};

/// The steps of the search, in kelvin.
const STEPS: [f64; 7] = [6.4, 3.2, 1.6, 0.8, 0.4, 0.2, 0.1];
/// The step of the flow for each kelvin of a step, as a share of the design flow.
const FLOW_PER_KELVIN: f64 = 0.04;
const BISECTIONS: usize = 7;
const ROUNDING: f64 = 1e-6;

/// The least and the most of each setting. They are equal where it may not be changed.
pub struct Ranges(Vec<[LoopSettings; 2]>);

pub struct CoolingSearch<'a> {
    /// A copy of the hall to calculate in.
    pub hall: Hall,
    pub ranges: &'a Ranges,
    pub moments: Vec<Moment>,
    /// For each loop, the margins that must be left.
    pub reserves: Vec<Margins>,
    /// The power that a full-speed GPU's work is worth, which is the run's energy for each unit of work.
    pub watts_per_work: f64,
}

/// Settings with their score: first the kelvins by which they miss limits, and then their cost in watts.
struct Candidate {
    settings: Vec<LoopSettings>,
    score: (f64, f64),
}

impl Ranges {
    /// A liquid that reaches racks stays `dew_margin` above the dew point.
    pub fn of(scenario: &Scenario, dew_margin: Kelvin) -> Self {
        let each = scenario.site.loop_ids().zip(&scenario.loops).map(|(id, &today)| {
            let (spec, [mut least, mut most]) = (&scenario.site[id], [today; 2]);
            let may_write = |kind| scenario.may_write(kind, id.into());
            if let Some(ends) =
                spec.supply_temp.min.zip(spec.supply_temp.max).filter(|_| may_write(ActionKind::SupplyTemp))
            {
                (least.supply_temp, most.supply_temp) = ends;
                if spec.can_condense() {
                    least.supply_temp = (scenario.weather.dew_point + dew_margin).max(ends.0).min(ends.1);
                }
            }
            if let Some(ends) = spec.flow.min.zip(spec.flow.max).filter(|_| may_write(ActionKind::Flow)) {
                (least.flow, most.flow) = ends;
            }
            [least, most]
        });
        Self(each.collect())
    }

    /// The coldest supplies and the highest flows.
    pub fn most_cooling(&self, site: &Site) -> Vec<LoopSettings> {
        let ends = self.0.iter().map(|[least, most]| LoopSettings { flow: most.flow, ..*least });
        let mut settings: Vec<_> = ends.collect();
        self.warm_children(site, &mut settings);
        settings
    }

    /// Whether the settings lie within their ranges, and each loop is its stated approach above its parent.
    pub fn allow(&self, site: &Site, settings: &[LoopSettings]) -> bool {
        let is_within = |(each, [least, most]): (&LoopSettings, &[LoopSettings; 2])| {
            (least.supply_temp..=most.supply_temp).contains(&each.supply_temp)
                && (least.flow..=most.flow).contains(&each.flow)
        };
        settings.iter().zip(&self.0).all(is_within)
            && site.loop_ids().all(|id| approach_missed(site, settings, id) == 0.0)
    }

    fn shift(&self, settings: &mut [LoopSettings], id: LoopId, kelvin: f64, flow_share: f64) {
        let (each, [least, most]) = (&mut settings[id.index()], self.0[id.index()]);
        each.supply_temp = Celsius(each.supply_temp.0 + kelvin).min(most.supply_temp).max(least.supply_temp);
        each.flow = (each.flow + each.design_flow * flow_share).min(most.flow).max(least.flow);
    }

    /// Warms each loop to its approach above its parent, as far as its range allows.
    fn warm_children(&self, site: &Site, settings: &mut [LoopSettings]) {
        let mut pending: Vec<_> = site.loop_ids().filter(|&id| site[id].parent.is_none()).collect();
        while let Some(id) = pending.pop() {
            self.shift(settings, id, approach_missed(site, settings, id), 0.0);
            pending.extend(&site[id].children);
        }
    }
}

/// How much warmer a loop's setpoint would have to be to lie its stated approach above its parent's.
fn approach_missed(site: &Site, settings: &[LoopSettings], id: LoopId) -> f64 {
    let least = site[id].parent.map(|parent| settings[parent.index()].supply_temp + site[id].approach);
    least.map(|least| (least - settings[id.index()].supply_temp).0).filter(|&by| by > ROUNDING).unwrap_or(0.0)
}

impl CoolingSearch<'_> {
    pub fn estimate(&mut self, settings: &[LoopSettings]) -> Estimate {
        estimate(&mut self.hall, &self.moments, settings)
    }

    pub fn best_from(&mut self, start: Vec<LoopSettings>) -> Vec<LoopSettings> {
        let site = self.hall.site.clone();
        let mut best = self.candidate(start);
        for step in STEPS {
            let mut has_improved = true;
            while std::mem::take(&mut has_improved) {
                for id in site.loop_ids() {
                    // A colder supply is also tried with less flow, since the two spend the same margin.
                    for (warmer, more_flow) in
                        [(step, 0.0), (-step, 0.0), (0.0, -step), (0.0, step), (-step, -4.0 * step)]
                    {
                        let moved = self.moved(&best.settings, id, warmer, more_flow * FLOW_PER_KELVIN);
                        let tried = (moved != best.settings).then(|| self.candidate(moved));
                        if let Some(better) =
                            tried.filter(|tried| (tried.score.0, tried.score.1 + ROUNDING) < best.score)
                        {
                            (best, has_improved) = (better, true);
                        }
                    }
                }
            }
        }
        best.settings
    }

    /// The loops below follow a colder supply, and give way to a warmer one.
    fn moved(
        &self,
        settings: &[LoopSettings],
        id: LoopId,
        kelvin: f64,
        flow_share: f64,
    ) -> Vec<LoopSettings> {
        let (site, mut settings) = (&self.hall.site, settings.to_vec());
        let follows = |&other: &LoopId| {
            other == id || (kelvin < 0.0 && site.loops_upstream(other).any(|above| above == id))
        };
        site.loop_ids()
            .filter(follows)
            .for_each(|each| self.ranges.shift(&mut settings, each, kelvin, flow_share));
        self.ranges.warm_children(site, &mut settings);
        settings
    }

    /// Scores the settings, after giving each loop that misses a reserve the least flow that keeps it.
    fn candidate(&mut self, mut settings: Vec<LoopSettings>) -> Candidate {
        let (mut missed, mut cost) = self.judge(&settings);
        let short = (0..settings.len()).filter(|&index| missed[index] > 0.0);
        let mut brackets: Vec<_> = short
            .map(|index| (index, settings[index].flow, self.ranges.0[index][1].flow))
            .filter(|(_, low, high)| low < high)
            .collect();
        if !brackets.is_empty() {
            for _ in 0..BISECTIONS {
                brackets.iter().for_each(|&(index, low, high)| settings[index].flow = (low + high) * 0.5);
                let (missed, _) = self.judge(&settings);
                for (index, low, high) in &mut brackets {
                    *(if missed[*index] > 0.0 { low } else { high }) = settings[*index].flow;
                }
            }
            brackets.iter().for_each(|&(index, _, high)| settings[index].flow = high);
            (missed, cost) = self.judge(&settings);
        }
        let site = &self.hall.site;
        let approaches: f64 = site.loop_ids().map(|id| approach_missed(site, &settings, id)).sum();
        Candidate { score: (missed.iter().sum::<f64>() + approaches, cost), settings }
    }

    /// The kelvins by which each loop misses its reserves, and the cost.
    fn judge(&mut self, settings: &[LoopSettings]) -> (Vec<f64>, f64) {
        let Estimate { watts, work, margins } = self.estimate(settings);
        let missed = margins.iter().zip(&self.reserves).map(|(margins, reserves)| {
            margins.iter().zip(reserves).map(|(margin, reserve)| reserve - margin).fold(0.0, f64::max)
        });
        (missed.collect(), watts - self.watts_per_work * work)
    }
}
