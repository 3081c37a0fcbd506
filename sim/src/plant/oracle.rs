//! Optimisers that read the plant's true state and change it without delay. They give an upper bound on what
//! control could gain.

use unstrand_model::entity::LoopId;
use unstrand_model::site::Medium;

use super::gpu::Sink;
use super::job::Job;
use super::{Plant, STEP};
use crate::scenario::Oracle;

const CAP_STEP: f64 = 10.0;
/// The interval between optimisations, in seconds. A job's start or end also triggers one immediately.
const CAPS_EVERY: i64 = 5;
const COOLING_EVERY: i64 = 30;
const SUPPLY_STEP: f64 = 0.5;
const FLOW_STEPS: u32 = 18;

impl Plant {
    /// Runs for one step under an oracle.
    pub fn advance_under(&mut self, oracle: Oracle) {
        let second = self.elapsed().0 / STEP.0;
        let is_working = |job: &&Job| job.is_working();
        let working = self.running().filter(is_working).count();
        let jobs_changed =
            !self.advance_by(STEP).jobs.is_empty() || working != self.running().filter(is_working).count();
        match oracle {
            Oracle::Caps if jobs_changed || second % CAPS_EVERY == 0 => self.set_best_caps(),
            Oracle::Cooling if jobs_changed || second % COOLING_EVERY == 0 => {
                self.hall.site.clone().loop_ids().for_each(|id| self.set_best_cooling(id));
            }
            _ => {}
        }
    }

    /// Gives each further watt to the job that gains the most work from it, until the mean draw reaches a
    /// feed's limit with any other feed lost. No margin is kept for swings, so a full feed is over its limit
    /// about half the time.
    fn set_best_caps(&mut self) {
        let (hall, site) = (&self.hall, self.hall.site.clone());
        let jobs: Vec<_> = self.running().filter(|job| job.is_working()).collect();
        let limits =
            |job: &Job| (hall.gpus[job.gpus[0].index()].min_cap, hall.gpus[job.gpus[0].index()].max_cap);
        let add = |racks: &mut [f64], job: &Job, watts: f64| {
            for rack in job.gpus.iter().map(|&gpu| site.rack_of(gpu)) {
                racks[rack.index()] += hall.server(rack).slope * watts / job.gpus.len() as f64;
            }
        };
        let (mut racks, mut steps) = (hall.rack_power.clone(), Vec::new());
        for (index, job) in jobs.iter().enumerate() {
            let (mut cap, most) = limits(job);
            let mut before = job.expected_under(&hall.gpus, |_| cap);
            add(
                &mut racks,
                job,
                before.1 - job.gpus.iter().map(|gpu| hall.gpus[gpu.index()].power).sum::<f64>(),
            );
            let mut work_per_watt = f64::INFINITY;
            while cap < most {
                cap = (cap + CAP_STEP).min(most);
                let after = job.expected_under(&hall.gpus, |_| cap);
                work_per_watt = work_per_watt.min((after.0 - before.0) / (after.1 - before.1).max(1e-9));
                // A step that adds no work now sorts last. It still helps if the load rises before the next
                // optimisation.
                steps.push((work_per_watt, index, cap, after.1 - before.1));
                before = after;
            }
        }
        steps.sort_by(|a, b| b.0.total_cmp(&a.0));
        let fits = |racks: &[f64]| !hall.overloads(racks).contains(&true);
        let mut caps: Vec<_> = jobs.iter().map(|job| (limits(job).0, false)).collect();
        for (_, index, cap, watts) in steps {
            if !caps[index].1 {
                add(&mut racks, jobs[index], watts);
                caps[index] = if fits(&racks) { (cap, false) } else { (caps[index].0, true) };
                add(&mut racks, jobs[index], if caps[index].1 { -watts } else { 0.0 });
            }
        }
        let chosen: Vec<_> = jobs
            .iter()
            .zip(caps)
            .flat_map(|(job, (cap, _))| job.gpus.iter().map(move |&gpu| (gpu, cap)))
            .collect();
        self.hall.gpus.iter_mut().for_each(|gpu| gpu.cap = gpu.max_cap);
        chosen.into_iter().for_each(|(gpu, cap)| self.hall.gpus[gpu.index()].cap = cap);
    }

    /// Sets the supply temperatures and flows of a chilled-water loop and its CDUs for the least energy per
    /// unit of work.
    fn set_best_cooling(&mut self, root: LoopId) {
        let (hall, spec) = (&self.hall, &self.hall.site[root]);
        let Some((min, max)) =
            spec.supply_temp.min.zip(spec.supply_temp.max).filter(|_| spec.parent.is_none())
        else {
            return;
        };
        let chilled = &hall.loops[root.index()];
        let waters =
            (0..=((max - min).0 / SUPPLY_STEP) as u32).map(|step| min.0 + SUPPLY_STEP * f64::from(step));
        let options = waters.filter_map(|water| {
            let cdus = spec.children.iter().filter(|&&child| hall.site[child].medium == Medium::Liquid);
            let cdus: Vec<_> = cdus.map(|&child| self.best_for_cdu(child, water)).collect::<Option<_>>()?;
            let cost = chilled.chiller_power(spec, hall.tower(), water - chilled.supply)
                + cdus.iter().map(|cdu| cdu.0).sum::<f64>();
            Some((cost, water, cdus))
        });
        let Some((_, water, cdus)) = options.min_by(|a, b| a.0.total_cmp(&b.0)) else { return };
        let flow = chilled.flow;
        for (id, supply, flow) in
            cdus.into_iter().map(|(_, id, supply, flow)| (id, supply, flow)).chain([(root, water, flow)])
        {
            let cooling = &mut self.hall.loops[id.index()];
            (cooling.supply, cooling.supply_setpoint, cooling.flow, cooling.flow_setpoint) =
                (supply, supply, flow, flow);
        }
    }

    /// Returns the CDU's lowest cost in watts, its id, and the supply temperature and flow that give that
    /// cost. Returns `None` if no setting keeps its GPUs within their temperature limit.
    fn best_for_cdu(&self, id: LoopId, water: f64) -> Option<(f64, LoopId, f64, f64)> {
        let (hall, site) = (&self.hall, &self.hall.site);
        let (spec, cooling) = (&site[id], &hall.loops[id.index()]);
        let supply = (water + cooling.approach(spec)).max(spec.supply_temp.min?.0).max(hall.dew_point());
        let work: f64 = self
            .running()
            .map(|job| job.expected_under(&hall.gpus, |gpu| hall.gpus[gpu.index()].cap).0)
            .sum();
        let (watts_per_work, with_cooling) =
            (hall.total_power() / work.max(1.0), hall.total_power() / hall.it_power());
        // The price of a watt of leakage is the extra power, or for a capped GPU the work that the watt
        // displaces.
        let mut busy = Vec::new();
        for job in self.running() {
            for &gpu_id in job.gpus.iter().filter(|&&gpu| site[site.rack_of(gpu)].gpu_loop() == Some(id)) {
                let (gpu, rack) = (&hall.gpus[gpu_id.index()], site.rack_of(gpu_id));
                let lost = gpu.expected_under(gpu.cap, job.profile.curve).0
                    - gpu.expected_under(gpu.cap - 1.0, job.profile.curve).0;
                let share = gpu.activity.map_or(0.0, |activity| activity.shares.computing);
                busy.push((
                    gpu_id,
                    if gpu.is_capped() {
                        lost * watts_per_work
                    } else {
                        share * hall.server(rack).slope * with_cooling
                    },
                ));
            }
        }
        let least = spec.flow.min?.0;
        let flows = (0..=FLOW_STEPS)
            .map(|step| least + (cooling.design_flow - least) * f64::from(step) / f64::from(FLOW_STEPS));
        let cost = |flow: f64| {
            let leaks = busy.iter().map(|&(gpu_id, price)| {
                let gpu = &hall.gpus[gpu_id.index()];
                let sink = Sink::cold_plate(
                    supply,
                    flow / cooling.design_flow * hall.racks[site.rack_of(gpu_id).index()].flow_share,
                );
                let is_cool =
                    site.node_of(gpu_id).gpu_temp.max.is_none_or(|max| gpu.temp_at_cap(sink) <= max.0);
                is_cool.then(|| price * gpu.leakage_at(gpu.temp_at(gpu.power, sink)))
            });
            Some((
                leaks.sum::<Option<f64>>()? + with_cooling * cooling.pump_power(spec.medium, flow),
                id,
                supply,
                flow,
            ))
        };
        flows
            .filter_map(cost)
            .filter(|_| spec.supply_temp.max.is_none_or(|max| supply <= max.0))
            .min_by(|a, b| a.0.total_cmp(&b.0))
    }
}
