//! What each pattern truly costs each entity, from values that no sensor shows. Nothing here has a threshold.

use std::collections::BTreeMap;

use unstrand_controller::entity::{Entity, EntityKind, LoopId, RackId};
use unstrand_controller::site::Medium;
use unstrand_controller::units::{Kelvin, LitresPerMinute};

use super::Hall;
use super::gpu::Gpu;
use super::scheduler::Scheduler;

/// What a careful operator keeps in hand: of a feed's limit, and in kelvin at the die and at the return.
const FEED_MARGIN: f64 = 0.05;
const DIE_RESERVE: f64 = 5.0;
const RETURN_RESERVE: f64 = 2.0;
const DESIGN_RISE: Kelvin = Kelvin(10.0);

/// By pattern and entity.
pub type Losses = BTreeMap<(&'static str, String), Loss>;

#[derive(Clone, Copy, Debug, Default)]
pub struct Loss {
    /// Throughout the run for PDS and PCB, and else the mean over it.
    pub watts: f64,
    /// For how long there was any.
    pub seconds: f64,
}

#[derive(Default)]
pub struct LossBooks {
    seconds: f64,
    /// Joules and seconds, by pattern and the entity's index.
    sums: BTreeMap<(&'static str, EntityKind), Vec<(f64, f64)>>,
    of_jobs: BTreeMap<String, (f64, f64)>,
    /// By feed, the most that it would have carried alone, with no GPU idle or throttled.
    peaks: Vec<f64>,
}

impl LossBooks {
    fn add(&mut self, pattern: &'static str, entity: impl Into<Entity>, watts: f64, seconds: f64) {
        let entity = entity.into();
        let sums = self.sums.entry((pattern, entity.kind())).or_default();
        sums.resize(sums.len().max(entity.index() + 1), (0.0, 0.0));
        if watts > 0.0 {
            let sum = &mut sums[entity.index()];
            *sum = (sum.0 + watts * seconds, sum.1 + seconds);
        }
    }

    pub(super) fn record(&mut self, hall: &Hall, schedulers: &[Scheduler], seconds: f64) {
        self.seconds += seconds;
        self.record_racks(hall, schedulers, seconds);
        self.record_feeds(hall);
        hall.site.loop_ids().for_each(|id| self.record_loop(hall, id, seconds));
        let has_queue = schedulers.iter().any(|scheduler| !scheduler.queue.is_empty());
        for job in schedulers.iter().flat_map(|scheduler| &scheduler.running) {
            let Some(training) = job.training() else { continue };
            training
                .last
                .straggler
                .into_iter()
                .for_each(|(node, watts)| self.add("BSI", node, watts, seconds));
            training
                .last
                .bottleneck
                .into_iter()
                .for_each(|(rack, watts)| self.add("UIB", rack, watts, seconds));
            let unused = job.gpus[training.gpus_used..].iter().map(|gpu| &hall.gpus[gpu.index()]);
            let watts: f64 = unused.map(|gpu| gpu.cap - gpu.power).sum();
            if has_queue && watts > 0.0 {
                let sum = self.of_jobs.entry(job.id.clone()).or_default();
                *sum = (sum.0 + watts * seconds, sum.1 + seconds);
            }
        }
    }

    fn record_racks(&mut self, hall: &Hall, schedulers: &[Scheduler], seconds: f64) {
        let site = &hall.site;
        let margins: Vec<_> = site.rack_ids().map(|rack| margin(hall, rack)).collect();
        let nodes = schedulers.iter().flat_map(|scheduler| &scheduler.nodes);
        let free: usize = nodes
            .filter(|(node, _)| margins[site[*node].rack.index()] >= DIE_RESERVE)
            .map(|(_, free)| free.len())
            .sum();
        let hot = site.rack_ids().filter(|rack| margins[rack.index()] < 0.0);
        let overheated: f64 =
            hot.map(|rack| over(hall, rack, |gpu| f64::from(u8::from(gpu.activity.is_some())))).sum();
        for rack in site.rack_ids() {
            let throttled = over(hall, rack, |gpu| if gpu.is_hot() { gpu.cap - gpu.power } else { 0.0 });
            self.add("UTT", rack, throttled, seconds);
            self.add("NATS", rack, throttled * (free as f64 / overheated.max(1.0)).min(1.0), seconds);
            self.add(
                "PCB",
                rack,
                over(hall, rack, |gpu| if gpu.is_capped() { gpu.max_cap - gpu.cap } else { 0.0 }),
                seconds,
            );
        }
    }

    fn record_feeds(&mut self, hall: &Hall) {
        let site = &hall.site;
        let held_back = |gpu: &Gpu| {
            let is_idle = gpu.activity.is_none_or(|activity| activity.shares.kernel == 0.0);
            if is_idle || gpu.is_hot() { gpu.full_draw() - gpu.power } else { 0.0 }
        };
        let wanted: Vec<_> = (site.rack_ids())
            .map(|rack| hall.rack_power[rack.index()] + hall.server(rack).1 * over(hall, rack, held_back))
            .collect();
        self.peaks.resize(site.feeds.len(), 0.0);
        for (peak, feed) in self.peaks.iter_mut().zip(&site.feeds) {
            *peak = peak.max(feed.racks.iter().map(|rack| wanted[rack.index()]).sum());
        }
    }

    fn record_loop(&mut self, hall: &Hall, id: LoopId, seconds: f64) {
        let (spec, cooling) = (&hall.site[id], &hall.loops[id.index()]);
        if spec.medium == Medium::Liquid {
            let per_litre = spec.coolant.heat(LitresPerMinute(1.0), DESIGN_RISE).0;
            let needed = (cooling.heat / per_litre).max(spec.flow.min.map_or(0.0, |min| min.0));
            let [now, then] = [cooling.flow, needed].map(|flow| cooling.pump_power(spec.medium, flow));
            self.add("LCFM", id, now - then, seconds);
        }
        // Only a loop with a chiller of its own has a saving that is its alone.
        let Some(max) = spec.supply_temp.max.filter(|_| spec.parent.is_none() && spec.children.is_empty())
        else {
            return;
        };
        let at_dies = hall.site.racks_cooled_by(id).map(|rack| margin(hall, rack) - DIE_RESERVE);
        let at_return = spec.return_temp.max.map(|max| max.0 - cooling.back - RETURN_RESERVE);
        let room = at_dies.chain(at_return).fold(max.0 - cooling.supply, f64::min);
        self.add(
            "STH",
            id,
            cooling.chiller - cooling.chiller_power(spec, hall.tower(), room.max(0.0)),
            seconds,
        );
    }

    pub(super) fn close(&self, hall: &Hall) -> Losses {
        let (site, mut losses) = (&hall.site, Losses::new());
        let mean = |&(joules, seconds): &(f64, f64)| Loss { watts: joules / self.seconds, seconds };
        for (&(pattern, kind), sums) in &self.sums {
            let named = sums
                .iter()
                .enumerate()
                .map(|(index, sum)| ((pattern, site.name_of(kind.entity(index)).into()), mean(sum)));
            losses.extend(named);
        }
        losses.extend(self.of_jobs.iter().map(|(job, sum)| (("OPJA", job.clone()), mean(sum))));

        for feed in
            site.redundant_sets.iter().map(|set| set[0]).filter(|&feed| site[feed].children.is_empty())
        {
            let Some(peak) = self.peaks.get(feed.index()) else { continue };
            let surplus = ((1.0 - FEED_MARGIN) * site[feed].limit.0 - peak).max(0.0);
            losses.insert(("PDS", site[feed].id.clone()), Loss { watts: surplus, seconds: self.seconds });
            let keys: Vec<_> = site[feed].racks.iter().map(|&rack| ("PCB", site[rack].id.clone())).collect();
            let wanted: f64 = keys.iter().filter_map(|key| losses.get(key)).map(|loss| loss.watts).sum();
            for key in keys.into_iter().filter(|_| wanted > surplus) {
                losses.entry(key).and_modify(|loss| loss.watts *= surplus / wanted);
            }
        }
        losses
    }
}

fn over(hall: &Hall, rack: RackId, amount: impl Fn(&Gpu) -> f64) -> f64 {
    hall.site.gpus_in(rack).map(|gpu| amount(&hall.gpus[gpu.index()])).sum()
}

/// How far its hottest GPU would stay below its limit, at its cap.
fn margin(hall: &Hall, rack: RackId) -> f64 {
    let (site, sink) = (&hall.site, hall.sink(rack));
    let margins = site
        .gpus_in(rack)
        .filter_map(|gpu| Some(site.node_of(gpu).gpu_temp.max?.0 - hall.gpus[gpu.index()].temp_at_cap(sink)));
    margins.fold(f64::INFINITY, f64::min)
}
