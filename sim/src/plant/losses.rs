//! The true cost of each pattern for each entity, computed from values that no sensor shows. Every loss
//! counts, however small.
//!
//! What counts as a loss is the policies' own definition, and the margins below are their defaults. So a comparison with these
//! figures shows how well a loss is measured through the sensors, and not whether it is well defined.

use std::collections::{BTreeMap, BTreeSet};

use unstrand_model::entity::{Entity, EntityKind, FeedId, LoopId, RackId};
use unstrand_model::site::Medium;
use unstrand_model::units::{Kelvin, LitresPerMinute};

use super::Hall;
use super::gpu::Gpu;
use super::scheduler::Scheduler;

/// The margin that a careful operator keeps, as a fraction of a feed's limit. The two reserves below are in
/// kelvin, at the die and at the return.
const FEED_MARGIN: f64 = 0.05;
const DIE_RESERVE: f64 = 5.0;
const RETURN_RESERVE: f64 = 2.0;
/// The step of the search for surplus power, as a fraction of a feed's limit.
const SURPLUS_STEP: f64 = 0.0005;
const DESIGN_RISE: Kelvin = Kelvin(10.0);

/// Losses, keyed by pattern and entity name.
pub type Losses = BTreeMap<(&'static str, String), Loss>;

#[derive(Clone, Copy, Debug, Default)]
pub struct Loss {
    /// For PDS, the surplus that was available throughout the run. For other patterns, the mean over the run.
    pub watts: f64,
    /// The time for which the loss was above zero.
    pub seconds: f64,
}

#[derive(Default)]
pub struct LossTruth {
    seconds: f64,
    /// Keyed by pattern and kind of entity, and then indexed by entity.
    sums: BTreeMap<(&'static str, EntityKind), Vec<Sum>>,
    of_jobs: BTreeMap<String, Sum>,
    /// By rack, the most that it would have drawn with every GPU at its cap.
    peaks: Vec<f64>,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    joules: f64,
    seconds: f64,
    /// The end of the last step that added to this sum, so that a step with several additions counts its time
    /// once.
    until: f64,
}

impl Sum {
    fn add(&mut self, watts: f64, seconds: f64, until: f64) {
        if watts > 0.0 {
            self.joules += watts * seconds;
            self.seconds += if std::mem::replace(&mut self.until, until) < until { seconds } else { 0.0 };
        }
    }
}

impl LossTruth {
    fn add(&mut self, pattern: &'static str, entity: impl Into<Entity>, watts: f64, seconds: f64) {
        let entity = entity.into();
        let sums = self.sums.entry((pattern, entity.kind())).or_default();
        sums.resize(sums.len().max(entity.index() + 1), Sum::default());
        sums[entity.index()].add(watts, seconds, self.seconds);
    }

    pub(super) fn record(&mut self, hall: &Hall, schedulers: &[Scheduler], seconds: f64) {
        self.seconds += seconds;
        schedulers.iter().for_each(|scheduler| self.record_racks(hall, scheduler, seconds));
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
                self.of_jobs.entry(job.id.clone()).or_default().add(watts, seconds, self.seconds);
            }
        }
    }

    /// Work can move only among the nodes of one scheduler.
    fn record_racks(&mut self, hall: &Hall, scheduler: &Scheduler, seconds: f64) {
        let mut racks: BTreeMap<RackId, (usize, usize)> = BTreeMap::new();
        for (node, free) in &scheduler.nodes {
            let (all_free, held) = racks.entry(hall.site[*node].rack).or_default();
            (*all_free, *held) = (*all_free + free.len(), *held + hall.site[*node].gpus.len() - free.len());
        }
        let (mut room, mut overheated) = (0, 0);
        for (&rack, &(free, held)) in &racks {
            let margin = margin(hall, rack);
            room += if margin >= DIE_RESERVE { free } else { 0 };
            overheated += if margin < 0.0 { held } else { 0 };
        }
        // While jobs are queued, the free GPUs are ones that they cannot use, and moving a job would only
        // displace another.
        let movable =
            if scheduler.queue.is_empty() { (room as f64 / overheated.max(1) as f64).min(1.0) } else { 0.0 };
        for (node, _) in &scheduler.nodes {
            let node = &hall.site[*node];
            let gpus = || node.gpus.iter().map(|gpu| &hall.gpus[gpu.index()]);
            let throttled: f64 = gpus().filter(|gpu| gpu.is_hot()).map(|gpu| gpu.cap - gpu.power).sum();
            self.add("UTT", node.rack, throttled, seconds);
            self.add("NATS", node.rack, throttled * movable, seconds);
            self.add(
                "PCB",
                node.rack,
                gpus().filter(|gpu| gpu.is_capped()).map(|gpu| gpu.max_cap - gpu.cap).sum(),
                seconds,
            );
        }
    }

    fn record_feeds(&mut self, hall: &Hall) {
        let site = &hall.site;
        let wanted: Vec<_> = (site.rack_ids())
            .map(|rack| {
                hall.rack_power[rack.index()]
                    + hall.server(rack).slope * sum_over_gpus(hall, rack, |gpu| gpu.cap - gpu.power)
            })
            .collect();
        self.peaks.resize(site.racks.len(), 0.0);
        self.peaks.iter_mut().zip(wanted).for_each(|(peak, watts)| *peak = peak.max(watts));
    }

    /// Finds the surplus by a greedy search. Each step adds a little load to the rack that leaves the most
    /// loaded feed with the most headroom, until no step fits.
    fn surplus(&self, hall: &Hall, feeds: &[FeedId], racks: &[RackId]) -> f64 {
        let (site, mut loads) = (&hall.site, self.peaks.clone());
        let step = SURPLUS_STEP * site[feeds[0]].limit.0;
        loop {
            let fullest_with_more_on = |&rack: &RackId| {
                let mut loads = loads.clone();
                loads[rack.index()] += step;
                let worst = hall.power_tree.worst_loads(site, &loads);
                let mut shares: Vec<_> =
                    feeds.iter().map(|&feed| worst[feed.index()] / site[feed].limit.0).collect();
                shares.sort_by(|a, b| b.total_cmp(a));
                (shares, rack)
            };
            let best =
                racks.iter().map(fullest_with_more_on).filter(|(shares, _)| shares[0] <= 1.0 - FEED_MARGIN);
            match best.min_by(|a, b| a.0.partial_cmp(&b.0).unwrap_or(std::cmp::Ordering::Equal)) {
                Some((_, rack)) => loads[rack.index()] += step,
                None => return loads.iter().zip(&self.peaks).map(|(load, peak)| load - peak).sum(),
            }
        }
    }

    fn record_loop(&mut self, hall: &Hall, id: LoopId, seconds: f64) {
        let (spec, cooling) = (&hall.site[id], &hall.loops[id.index()]);
        if spec.medium == Medium::Liquid {
            let per_litre = spec.coolant.heat(LitresPerMinute(1.0), DESIGN_RISE).0;
            let needed = (cooling.heat / per_litre).max(spec.flow.min.map_or(0.0, |min| min.0));
            let [now, then] = [cooling.flow, needed].map(|flow| cooling.pump_power(flow));
            self.add("LCFM", id, now - then, seconds);
        }
        // A chiller saving can be attributed only to a loop that has its own chiller and no child loops.
        let Some(max) = spec.supply_temp.max.filter(|_| spec.parent.is_none() && spec.children.is_empty())
        else {
            return;
        };
        let at_dies = hall.site.racks_cooled_by(id).map(|rack| margin(hall, rack) - DIE_RESERVE);
        let at_return = spec.return_temp.max.map(|max| max.0 - cooling.return_temp - RETURN_RESERVE);
        let room = at_dies.chain(at_return).fold(max.0 - cooling.supply, f64::min);
        self.add(
            "STH",
            id,
            cooling.chiller - cooling.chiller_power(spec, hall.tower(), room.max(0.0)),
            seconds,
        );
    }

    pub(super) fn summarise(&self, hall: &Hall) -> Losses {
        let (site, mut losses) = (&hall.site, Losses::new());
        let mean = |&Sum { joules, seconds, .. }: &Sum| Loss { watts: joules / self.seconds, seconds };
        for (&(pattern, kind), sums) in &self.sums {
            let named = sums
                .iter()
                .enumerate()
                .map(|(index, sum)| ((pattern, site.name_of(kind.entity(index)).into()), mean(sum)));
            losses.extend(named);
        }
        losses.extend(self.of_jobs.iter().map(|(job, sum)| (("OPJA", job.clone()), mean(sum))));

        for feeds in site
            .redundant_sets
            .iter()
            .filter(|set| site[set[0]].children.is_empty() && !self.peaks.is_empty())
        {
            let racks = Vec::from_iter(BTreeSet::from_iter(
                feeds.iter().flat_map(|&feed| site[feed].racks.iter().copied()),
            ));
            let surplus = self.surplus(hall, feeds, &racks);
            losses.insert(("PDS", site[feeds[0]].id.clone()), Loss { watts: surplus, seconds: self.seconds });
            let keys: Vec<_> = racks.iter().map(|&rack| ("PCB", site[rack].id.clone())).collect();
            let wanted: f64 = keys.iter().filter_map(|key| losses.get(key)).map(|loss| loss.watts).sum();
            let at_gpus = racks.first().map_or(0.0, |&rack| surplus / hall.server(rack).slope);
            for key in keys.into_iter().filter(|_| wanted > at_gpus) {
                losses.entry(key).and_modify(|loss| loss.watts *= at_gpus / wanted);
            }
        }
        losses
    }
}

fn sum_over_gpus(hall: &Hall, rack: RackId, amount: impl Fn(&Gpu) -> f64) -> f64 {
    hall.site.gpus_in(rack).map(|gpu| amount(&hall.gpus[gpu.index()])).sum()
}

/// How far the rack's hottest GPU would stay below its temperature limit when drawing its cap.
fn margin(hall: &Hall, rack: RackId) -> f64 {
    let (site, sink) = (&hall.site, hall.sink(rack));
    let margins = site
        .gpus_in(rack)
        .filter_map(|gpu| Some(site.node_of(gpu).gpu_temp.max?.0 - hall.gpus[gpu.index()].temp_at_cap(sink)));
    margins.fold(f64::INFINITY, f64::min)
}
