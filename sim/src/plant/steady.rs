//! A quick estimate of what recorded moments of a run would have cost under other cooling settings.
//!
//! The jobs stay where they were, and every temperature has settled. Cooling changes the GPUs' leakage, and with it their
//! work and their draw, which are taken to be linear in the leakage.

use super::gpu::{Chip, Gpu, Sink};
use super::margins::{Margins, UNLIMITED, gpu_limits};
use super::{Hall, Plant};
use crate::scenario::LoopSettings;

/// The watts of leakage by which its effect is measured. So few do not change which GPU of a job is the slowest.
const NUDGE: f64 = 1e-3;

pub struct Moment {
    wet_bulb: f64,
    /// In full-speed GPUs.
    work: f64,
    /// The power of everything but cooling, for each watt of the racks.
    supply_factor: f64,
    racks: Vec<RackMoment>,
}

#[derive(Clone, Default)]
struct RackMoment {
    watts: f64,
    /// The work that leakage displaces, and the watts that it adds.
    lost_work: Leakage,
    added_watts: Leakage,
    /// The watts that it saves, because the other GPUs of a job wait for its slowest.
    saved_watts: Leakage,
    /// The GPU whose die or memory would come nearest to its limit at its cap.
    hottest: Option<Hottest>,
}

/// A weighted sum of the leakage of a rack's GPUs.
#[derive(Clone, Copy, Default)]
struct Leakage {
    /// The weights, each multiplied by its GPU's maximum cap.
    weight: f64,
    /// The weighted sum of the GPUs' thermal loads.
    load: f64,
    recorded: f64,
}

#[derive(Clone, Copy)]
struct Hottest {
    load: f64,
    /// The highest temperature that its heat sink may have.
    sink_limit: f64,
}

pub struct Estimate {
    /// The means over the moments, in watts and in full-speed GPUs.
    pub watts: f64,
    pub work: f64,
    /// For each loop, the least margins, with every busy GPU at its cap.
    pub margins: Vec<Margins>,
}

impl Leakage {
    fn add(&mut self, per_watt: f64, gpu: &Gpu, watts: f64, sink: Sink) {
        self.weight += per_watt * gpu.max_cap;
        self.load += per_watt * gpu.max_cap * gpu.thermal_load(watts);
        self.recorded += per_watt * gpu.leakage_at(gpu.temp_at(watts, sink));
    }

    fn change(self, chip: Chip, sink: Sink) -> f64 {
        if self.weight <= 0.0 {
            return 0.0;
        }
        self.weight * chip.leakage_at(sink.die_temp(self.load / self.weight)) - self.recorded
    }
}

impl Hottest {
    fn margin(self, sink: Sink) -> f64 {
        self.sink_limit - sink.temp(self.load)
    }
}

impl Plant {
    /// The present moment as it would be under these caps, which are indexed by GPU.
    pub(crate) fn moment(&self, caps: &[f64]) -> Moment {
        let (site, mut hall) = (&self.hall.site, self.hall.clone());
        let (mut racks, mut work) = (vec![RackMoment::default(); site.racks.len()], 0.0);
        let jobs = self
            .schedulers
            .iter()
            .flat_map(|each| each.running.iter().map(|job| (job, each.queue.is_empty())));
        for (job, has_time_to_spare) in jobs.filter(|(job, _)| job.is_working()) {
            let expected = |gpus: &[Gpu]| job.expected_under(gpus, |gpu| caps[gpu.index()]);
            let (jobs_work, jobs_watts) = expected(&hall.gpus);
            work += jobs_work;
            for &id in job.gpus_at_work() {
                let (rack, watts) = (site.rack_of(id), jobs_watts / job.gpus_at_work().len() as f64);
                hall.gpus[id.index()].leakage += NUDGE;
                let leakier = expected(&hall.gpus);
                hall.gpus[id.index()].leakage -= NUDGE;
                hall.gpus[id.index()].power = watts;

                let (gpu, sink, moment) = (&hall.gpus[id.index()], hall.sink(rack), &mut racks[rack.index()]);
                let (mut lost, mut added) =
                    ((jobs_work - leakier.0) / NUDGE, (leakier.1 - jobs_watts) / NUDGE);
                // While no job waits, a slower training job loses no work. It keeps its GPUs busy for longer.
                if has_time_to_spare && job.training().is_some() {
                    let above_idle = jobs_watts - gpu.idle_draw() * job.gpus_at_work().len() as f64;
                    added += above_idle * std::mem::take(&mut lost) / jobs_work;
                }
                moment.lost_work.add(lost, gpu, watts, sink);
                let sum = if added > 0.0 { &mut moment.added_watts } else { &mut moment.saved_watts };
                sum.add(hall.server(rack).slope * added.abs(), gpu, watts, sink);
                let hottest = Hottest {
                    load: gpu.thermal_load(caps[id.index()]),
                    sink_limit: gpu.sink_limit(caps[id.index()], job.memory_active(), gpu_limits(site, id)),
                };
                if moment.hottest.is_none_or(|other| hottest.margin(sink) < other.margin(sink)) {
                    moment.hottest = Some(hottest);
                }
            }
        }
        for (id, rack) in site.rack_ids().zip(&mut racks) {
            rack.watts = hall.rack_draw(id, |gpu| gpu.power);
        }
        let supply_factor =
            (hall.total_power() - hall.cooling_power()) / hall.rack_power.iter().sum::<f64>().max(1.0);
        Moment { wet_bulb: hall.wet_bulb, work, supply_factor, racks }
    }
}

/// `hall` is a copy to calculate in.
pub(super) fn estimate(hall: &mut Hall, moments: &[Moment], settings: &[LoopSettings]) -> Estimate {
    let (site, chip) = (hall.site.clone(), hall.constants.chip);
    for (cooling, settings) in hall.loops.iter_mut().zip(settings) {
        cooling.jump_to(*settings);
    }
    let mut sum = Estimate { watts: 0.0, work: 0.0, margins: vec![UNLIMITED; settings.len()] };
    for moment in moments {
        hall.wet_bulb = moment.wet_bulb;
        hall.rack_power.iter_mut().zip(&moment.racks).for_each(|(watts, rack)| *watts = rack.watts);
        hall.settle_cooling();
        sum.work += moment.work;
        for (id, rack) in site.rack_ids().zip(&moment.racks) {
            let sink = hall.sink(id);
            sum.work -= rack.lost_work.change(chip, sink);
            hall.rack_power[id.index()] +=
                rack.added_watts.change(chip, sink) - rack.saved_watts.change(chip, sink);
        }
        hall.settle_cooling();
        sum.watts += moment.supply_factor * hall.rack_power.iter().sum::<f64>() + hall.cooling_power();
        hall.lower_to_margins(&mut sum.margins, |id| {
            moment.racks[id.index()].hottest.map_or(f64::INFINITY, |gpu| gpu.margin(hall.sink(id)))
        });
    }
    let count = moments.len().max(1) as f64;
    Estimate { watts: sum.watts / count, work: sum.work / count, ..sum }
}
