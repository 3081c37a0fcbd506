//! Optimisers that read the plant's true state and change it without delay. They keep the limits and the reserves that the
//! controller keeps, and so show what perfect knowledge would gain.

use std::collections::HashMap;

use unstrand_model::entity::GpuId;
use unstrand_model::time::Span;

use super::cooling_search::{CoolingSearch, Ranges};
use super::electrical::Case;
use super::job::Job;
use super::margins::Margins;
use super::{Hall, Plant, STEP};
use crate::scenario::{Oracle, Scenario};

const CAP_STEP: f64 = 5.0;
/// The intervals between optimisations. A job's start, pause or end also triggers one immediately.
const CAPS_EVERY: Span = Span::seconds(5);
const COOLING_EVERY: Span = Span::seconds(30);
/// A training job's response to its cap changes only with its GPUs' temperatures, so it is worked out this seldom.
const TRAINING_STEPS_LAST: Span = Span::minutes(2);
/// The expected draw stays this many standard deviations of its swings below each limit.
const SWING_MARGIN_SIGMAS: f64 = 2.5;
const RESERVES: Margins = [5.0, 2.0, 1.0];

/// How a job runs at one cap.
#[derive(Clone, Copy)]
struct CapStep {
    cap: f64,
    work: f64,
    /// The mean draw of its GPUs, and the standard deviation of that draw from second to second.
    watts: f64,
    swing: f64,
    /// The work for each watt that this step adds, averaged with later steps wherever those gain more.
    gain: f64,
}

impl Plant {
    /// Runs the whole scenario under an oracle.
    pub fn run_under(&mut self, oracle: Oracle, scenario: &Scenario) {
        let (ranges, cases) = (
            Ranges::of(scenario, scenario.site.dew_point_margin),
            self.hall.power_tree.cases(&scenario.site),
        );
        let (mut known_steps, mut cooling) = (HashMap::new(), ranges.most_cooling(&scenario.site));
        let working = |plant: &Self| plant.running().filter(|job| job.is_working()).count();
        while self.elapsed() < scenario.duration {
            let before = working(self);
            let jobs_changed = !self.advance_by(STEP).jobs.is_empty() || before != working(self);
            let elapsed = self.elapsed();
            let is_time = |every: Span| elapsed.0 % every.0 == 0;
            match oracle {
                Oracle::Caps if jobs_changed || is_time(CAPS_EVERY) => {
                    if is_time(TRAINING_STEPS_LAST) {
                        known_steps.clear();
                    }
                    self.set_best_caps(&cases, &mut known_steps);
                }
                Oracle::Cooling if jobs_changed || is_time(COOLING_EVERY) => {
                    let caps: Vec<_> = self.hall.gpus.iter().map(|gpu| gpu.cap).collect();
                    let totals = self.ground_truth.totals;
                    let mut search = CoolingSearch {
                        hall: self.hall.clone(),
                        ranges: &ranges,
                        moments: vec![self.moment(&caps)],
                        reserves: vec![RESERVES; cooling.len()],
                        watts_per_work: if totals.work > 0.0 {
                            1000.0 * totals.energy_kwh / totals.work
                        } else {
                            0.0
                        },
                    };
                    cooling = search.best_from(cooling);
                    self.hall
                        .loops
                        .iter_mut()
                        .zip(&cooling)
                        .for_each(|(each, &settings)| each.jump_to(settings));
                }
                _ => {}
            }
        }
    }

    /// Gives each further watt to the job that gains the most work from it, until the expected draw and the margin for its
    /// swings reach a limit with any other feed lost. The swings of unrelated jobs add as the root of the sum of squares.
    fn set_best_caps(&mut self, cases: &[Case], known_steps: &mut HashMap<String, Vec<CapStep>>) {
        let (hall, site) = (&self.hall, &self.hall.site);
        let jobs: Vec<_> = self.running().filter(|job| job.is_working()).collect();
        for job in &jobs {
            if job.training().is_none() || !known_steps.contains_key(&job.id) {
                known_steps.insert(job.id.clone(), cap_steps(hall, job));
            }
        }
        let steps: Vec<_> = jobs.iter().map(|job| &known_steps[&job.id]).collect();
        // For each job and case, the watts there for each watt of the job's GPUs.
        let weights = jobs.iter().map(|job| {
            let racks = || job.gpus_at_work().iter().map(|&gpu| site.rack_of(gpu));
            let weight = |case: &Case| {
                racks().map(|rack| case.weights[rack.index()] * hall.server(rack).slope).sum::<f64>()
            };
            Vec::from_iter(cases.iter().map(|case| weight(case) / racks().len() as f64))
        });
        let weights: Vec<_> = weights.collect();

        // For each case, the watts left and the variance of the load.
        let mut budgets: Vec<_> = cases.iter().map(|case| (case.room(&hall.rack_power), 0.0)).collect();
        let after = |(room, variance): (f64, f64), weight: f64, from: CapStep, to: CapStep| {
            (
                room - weight * (to.watts - from.watts),
                variance + weight.powi(2) * (to.swing.powi(2) - from.swing.powi(2)),
            )
        };
        for ((job, steps), weights) in jobs.iter().zip(&steps).zip(&weights) {
            let watts = job.gpus_at_work().iter().map(|gpu| hall.gpus[gpu.index()].power).sum();
            let now = CapStep { watts, swing: 0.0, ..steps[0] };
            budgets
                .iter_mut()
                .zip(weights)
                .for_each(|(each, &weight)| *each = after(*each, weight, now, steps[0]));
        }
        let each_step = steps
            .iter()
            .enumerate()
            .flat_map(|(job, steps)| (1..steps.len()).map(move |step| (steps[step].gain, job, step)));
        let mut by_gain: Vec<_> = each_step.collect();
        by_gain.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut reached = vec![0; jobs.len()];
        for (_, job, step) in by_gain {
            let raised = |budget, weight| after(budget, weight, steps[job][step - 1], steps[job][step]);
            let fits = |(&budget, &weight): (&(f64, f64), &f64)| {
                let (room, variance) = raised(budget, weight);
                weight <= 0.0 || room >= SWING_MARGIN_SIGMAS * variance.max(0.0).sqrt()
            };
            if reached[job] + 1 == step && budgets.iter().zip(&weights[job]).all(fits) {
                reached[job] = step;
                budgets
                    .iter_mut()
                    .zip(&weights[job])
                    .for_each(|(each, &weight)| *each = raised(*each, weight));
            }
        }
        let caps = jobs
            .iter()
            .zip(steps)
            .zip(reached)
            .flat_map(|((job, steps), step)| job.gpus.iter().map(move |&gpu| (gpu, steps[step].cap)));
        let caps: Vec<(GpuId, f64)> = caps.collect();
        self.hall.gpus.iter_mut().for_each(|gpu| gpu.cap = gpu.max_cap);
        caps.into_iter().for_each(|(gpu, cap)| self.hall.gpus[gpu.index()].cap = cap);
    }
}

/// The job at each cap from its least to its most. The gains never rise from one step to the next.
fn cap_steps(hall: &Hall, job: &Job) -> Vec<CapStep> {
    let gpu = &hall.gpus[job.gpus[0].index()];
    let resting = gpu.held_draw() * job.gpus_at_work().len() as f64;
    let swing = job.training().map_or(0.0, |training| training.relative_swing());
    let caps = (0..=((gpu.max_cap - gpu.min_cap) / CAP_STEP).ceil() as u32)
        .map(|step| (gpu.min_cap + CAP_STEP * f64::from(step)).min(gpu.max_cap));
    let mut steps = Vec::from_iter(caps.map(|cap| {
        let (work, watts) = job.expected_under(&hall.gpus, |_| cap);
        CapStep { cap, work, watts, swing: swing * (watts - resting), gain: f64::INFINITY }
    }));
    // The upper convex hull of work against watts. A step that adds no work sorts last, and still helps if the load rises.
    let gain = |from: CapStep, to: CapStep| (to.work - from.work) / (to.watts - from.watts).max(1e-9);
    let mut hull = vec![0];
    for index in 1..steps.len() {
        while let [.., first, last] = hull[..]
            && gain(steps[first], steps[last]) < gain(steps[last], steps[index])
        {
            hull.pop();
        }
        hull.push(index);
    }
    for ends in hull.windows(2) {
        let mean = gain(steps[ends[0]], steps[ends[1]]).min(steps[ends[0]].gain);
        steps[ends[0] + 1..=ends[1]].iter_mut().for_each(|step| step.gain = mean);
    }
    steps
}
