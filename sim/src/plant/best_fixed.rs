//! The best constant settings for one scenario and seed that break no limit.
//!
//! The caps are the highest that no load can take past a limit, since a fixed cap cannot react. The cooling is then searched
//! for the least energy for each unit of work, on moments of a run, and the result is checked by a whole run.

use indexmap::IndexMap;
use serde::Serialize;
use unstrand_model::time::{Span, Time};
use unstrand_model::units::Kelvin;

use super::cooling_search::{CoolingSearch, Ranges};
use super::margins::{Margins, UNLIMITED};
use super::steady::Moment;
use super::{Hall, Plant, STEP, Totals};
use crate::scenario::{Oracle, Scenario};

/// How many moments of a run the search sees. It is prime, so that they do not keep step with a periodic load.
const MOMENTS: i64 = 97;
/// The most runs that check a search. Each gives the next search its moments, and corrects its margins.
const MAX_CHECKS: usize = 4;
/// The margin that the search leaves, because jobs land differently in each run. It grows with each run that breaks a limit.
const SLACK: Kelvin = Kelvin(0.1);
/// A further run is made only for an estimated saving of this share of the energy.
const WORTHWHILE_SAVING: f64 = 0.0002;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct BestFixed {
    #[serde(flatten)]
    pub totals: Totals,
    /// False if no constant settings were found that keep every limit. These then come nearest.
    pub keeps_limits: bool,
    pub settings: FixedSettings,
}

/// By id, under the keys of a scenario file.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FixedSettings {
    pub cooling_loops: IndexMap<String, FixedLoop>,
    pub nodes: IndexMap<String, FixedNode>,
}

/// In °C and L/min.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct FixedLoop {
    pub supply_temp: f64,
    pub flow: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct FixedNode {
    pub gpu_cap: f64,
}

impl BestFixed {
    pub fn find(scenario: &Scenario, seed: u64, start: Time) -> Self {
        let (site, hall, ranges) = (&scenario.site, Hall::new(scenario, seed), Ranges::of(scenario, SLACK));
        let mut tried = Scenario { loops: ranges.most_cooling(site), ..scenario.clone() };
        // Higher caps spend more energy on each unit of work, which would make this an easy baseline for cooling.
        if scenario.compare.oracle != Some(Oracle::Cooling) {
            tried.nodes = hall.clone().highest_fixed_caps(scenario, &tried.loops);
        }
        let caps: Vec<_> = site.gpus.iter().map(|gpu| tried.nodes[gpu.node.index()].cap.0).collect();
        let unchanged = Run::of(scenario, &ranges, Plant::new(scenario, seed, start), &caps);
        let reserves = vec![[SLACK.0; 3]; site.cooling_loops.len()];
        let mut search = CoolingSearch {
            hall,
            ranges: &ranges,
            moments: unchanged.moments,
            reserves,
            watts_per_work: 0.0,
        };
        let (mut best, mut slack): (Option<Self>, _) = (None, SLACK.0);
        for _ in 0..MAX_CHECKS {
            let before = search.estimate(&tried.loops);
            search.watts_per_work = before.watts / before.work.max(1.0);
            let loops = search.best_from(ranges.most_cooling(site));
            let after = search.estimate(&loops);
            let is_worthwhile =
                after.watts * before.work < (1.0 - WORTHWHILE_SAVING) * before.watts * after.work;
            if best.as_ref().is_some_and(|best| loops == tried.loops || (best.keeps_limits && !is_worthwhile))
            {
                break;
            }
            tried.loops = loops;
            let Run { result, margins, moments } =
                Run::of(&tried, &ranges, Plant::new(&tried, seed, start), &caps);
            slack *= if result.keeps_limits { 1.0 } else { 3.0 };
            search.moments = moments;
            let estimated = search.estimate(&tried.loops).margins;
            for ((reserves, estimated), found) in search.reserves.iter_mut().zip(estimated).zip(margins) {
                let error =
                    |kind: usize| Some(estimated[kind] - found[kind]).filter(|error| error.is_finite());
                *reserves = std::array::from_fn(|kind| slack + error(kind).unwrap_or(0.0));
            }
            best = best.filter(|best| best.beats(&result)).or(Some(result));
        }
        best.filter(|best| !unchanged.result.beats(best)).unwrap_or(unchanged.result)
    }

    /// Only a run that keeps the limits beats another. Caps are judged by work, and cooling by energy for each unit of it.
    fn beats(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.totals, other.totals);
        let is_better = if self.settings.nodes == other.settings.nodes {
            ours.energy_kwh * theirs.work < theirs.energy_kwh * ours.work
        } else {
            ours.work > theirs.work
        };
        self.keeps_limits && (is_better || !other.keeps_limits)
    }
}

/// A whole run under constant settings.
struct Run {
    result: BestFixed,
    /// Each loop's least true margins.
    margins: Vec<Margins>,
    moments: Vec<Moment>,
}

impl Run {
    /// The moments are recorded as they would be under `caps`.
    fn of(scenario: &Scenario, ranges: &Ranges, plant: Plant, caps: &[f64]) -> Self {
        let mut plant = plant.without_loss_tracking().without_sensors();
        let (mut margins, mut moments) = (vec![UNLIMITED; scenario.loops.len()], Vec::new());
        let every = STEP * (scenario.duration.0 / STEP.0 / MOMENTS).max(1);
        while plant.elapsed() < whole_ticks(scenario) {
            plant.advance_by(STEP);
            plant.hall.lower_to_margins(&mut margins, |rack| plant.hall.gpu_margin(rack));
            moments.extend((plant.elapsed().0 % every.0 == 0).then(|| plant.moment(caps)));
        }
        let totals = plant.totals();
        let keeps_limits = totals.violations == 0
            && totals.throttled_gpu_hours == 0.0
            && margins.as_flattened().iter().all(|&margin| margin >= 0.0)
            && ranges.allow(&scenario.site, &scenario.loops)
            && plant.hall.carries_worst_case();
        Self {
            result: BestFixed { totals, keeps_limits, settings: FixedSettings::of(scenario) },
            margins,
            moments,
        }
    }
}

/// The other runs end on a tick.
fn whole_ticks(scenario: &Scenario) -> Span {
    let tick = scenario.site.tick;
    tick * ((scenario.duration.0 + tick.0 - 1) / tick.0)
}

impl FixedSettings {
    fn of(scenario: &Scenario) -> Self {
        let loops = scenario.site.cooling_loops.iter().zip(&scenario.loops).map(|(spec, settings)| {
            (spec.id.clone(), FixedLoop { supply_temp: settings.supply_temp.0, flow: settings.flow.0 })
        });
        let nodes = scenario.site.nodes.iter().zip(&scenario.nodes).filter(|(node, _)| !node.gpus.is_empty());
        let nodes = nodes.map(|(node, settings)| (node.id.clone(), FixedNode { gpu_cap: settings.cap.0 }));
        Self { cooling_loops: loops.collect(), nodes: nodes.collect() }
    }
}

#[cfg(test)]
mod tests {
    use unstrand_model::units::{Celsius, Watts};

    use super::*;

    /// No job ends within the run, so every run has the same jobs on the same GPUs.
    fn with_lasting_jobs(name: &str) -> Scenario {
        let mut scenario = Scenario::open(name, "".as_ref()).unwrap();
        scenario.duration = Span::minutes(30);
        scenario.workloads.iter_mut().for_each(|(_, workload)| workload.job_length = Span::minutes(60_000));
        scenario
    }

    fn run(scenario: &Scenario, seed: u64) -> BestFixed {
        let caps = vec![700.0; scenario.site.gpus.len()];
        Run::of(scenario, &Ranges::of(scenario, SLACK), Plant::new(scenario, seed, Time(0)), &caps).result
    }

    #[test]
    fn no_cooling_on_a_grid_of_whole_runs_beats_the_search() {
        let mut scenario = with_lasting_jobs("sth");
        for seed in 1..=4 {
            let best = BestFixed::find(&with_lasting_jobs("sth"), seed, Time(0));
            assert!(best.keeps_limits && best.settings.nodes["n01"].gpu_cap == 590.0);
            for (water, flow) in
                [12.0, 18.0, 24.0].into_iter().flat_map(|water| [45.0, 60.0, 75.0].map(|flow| (water, flow)))
            {
                scenario.loops[0].supply_temp = Celsius(water);
                for cdu in &mut scenario.loops[1..] {
                    (cdu.supply_temp, cdu.flow.0) = (Celsius(water + 5.0), flow);
                }
                let [ours, theirs] =
                    [best.totals, run(&scenario, seed).totals].map(|run| run.energy_kwh / run.work);
                assert!(
                    ours < 1.0003 * theirs,
                    "seed {seed}, {water} C, {flow} L/min: {ours} against {theirs}"
                );
            }
        }
    }

    #[test]
    fn the_caps_are_the_highest_that_the_feeds_carry_at_worst() {
        let mut scenario = with_lasting_jobs("dense");
        let best = BestFixed::find(&scenario, 1, Time(0));
        let cap = best.settings.nodes["n01"].gpu_cap;
        assert!(best.keeps_limits && (510.0..550.0).contains(&cap), "{cap}");
        scenario.nodes.iter_mut().for_each(|node| node.cap = Watts(cap + 1.0));
        assert!(!run(&scenario, 1).keeps_limits);
    }

    #[test]
    fn a_hot_rack_is_capped_and_cooled_until_it_keeps_its_limit() {
        let scenario = with_lasting_jobs("utt");
        let best = BestFixed::find(&scenario, 1, Time(0));
        assert!(
            !run(&scenario, 1).keeps_limits && best.keeps_limits && best.totals.throttled_gpu_hours == 0.0
        );
        assert!(best.settings.nodes["n01"].gpu_cap < best.settings.nodes["n16"].gpu_cap - 50.0, "{best:?}");
    }
}
