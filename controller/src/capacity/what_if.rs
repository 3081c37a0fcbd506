//! Replays a site's own history with more racks. At each moment, a new rack draws the mean of the existing
//! racks of the same build.

use serde::Serialize;
use unstrand_model::entity::RackId;
use unstrand_model::site::Site;
use unstrand_model::units::Watts;

use super::hookups::Hookups;
use super::racks::RackKind;
use crate::assessment::LoadHistory;
use crate::state::estimates::SpeedCurve;

#[derive(Clone, Debug, Serialize)]
pub struct WhatIf {
    pub racks: u64,
    /// Of the feeds that new racks would load, the one that comes closest to its limit when the feed named in
    /// `lost` is out.
    pub worst_feed: Option<String>,
    pub lost: Option<String>,
    pub worst_watts: Option<f64>,
    pub limit: Option<f64>,
    /// The minutes in which, without capping, a feed would have been over its limit with one feed lost, or
    /// the site over its contract.
    pub minutes_over: f64,
    /// The highest cap on all GPUs of that build at which no limit can be exceeded. `None` if there is no
    /// such cap, or it is not known.
    pub cap_watts: Option<f64>,
    /// The share of those GPUs' work that capping them only in those minutes would cost.
    pub work_lost: Option<f64>,
    pub gpu_hours_lost: Option<f64>,
    /// The GPU-hours of the new racks over the period.
    pub gpu_hours_gained: Option<f64>,
    /// The cooling loops whose `capacity` the peak would pass.
    pub loops_over: Vec<String>,
}

/// The model rack's GPUs and power, if the site file describes them fully enough.
struct Build {
    gpus: f64,
    /// The rack's draw with its GPUs at 0 W. `per_cap_watt` is the further draw when every GPU draws one more
    /// watt.
    base: f64,
    per_cap_watt: f64,
    min_cap: f64,
    max_cap: f64,
}

impl Build {
    fn of(site: &Site, rack: RackId) -> Option<Self> {
        let nodes = || site[rack].nodes.iter().map(|&node| &site[node]).filter(|node| !node.gpus.is_empty());
        let draw = |cap: f64| site.rack_draw_at(rack, |_| Some(Watts(cap))).map(|watts| watts.0);
        Some(Self {
            gpus: site.gpus_in(rack).count() as f64,
            base: draw(0.0)?,
            per_cap_watt: draw(1.0)? - draw(0.0)?,
            min_cap: nodes().filter_map(|node| node.gpu_cap.min).fold(0.0, |least, cap| cap.0.max(least)),
            max_cap: nodes().filter_map(|node| node.gpu_cap.max).reduce(Watts::max)?.0,
        })
    }

    /// The share of their work that GPUs lose if their rack's `draw` must fall by `cut` watts.
    fn slowdown(&self, draw: f64, cut: f64) -> f64 {
        let speed = |draw: f64| {
            SpeedCurve::DEFAULT
                .speed(((draw - self.base) / self.per_cap_watt / self.max_cap).min(1.0))
                .max(0.0)
        };
        if speed(draw) > 0.0 { 1.0 - speed(draw - cut) / speed(draw) } else { 1.0 }
    }
}

struct Replay<'a> {
    site: &'a Site,
    kind: &'a RackKind,
    hookups: &'a Hookups,
    history: &'a LoadHistory,
    peaks: &'a [Option<f64>],
    build: Option<Build>,
    models: Vec<RackId>,
    /// By constraint, how many of the existing model racks it carries. `without_gpus` is its declared load
    /// with those racks' GPUs at 0 W.
    present: Vec<f64>,
    without_gpus: Vec<Option<f64>>,
    /// By row of the series, what a new rack draws.
    draws: Vec<f64>,
    highest_draw: f64,
    /// By limit, whether a new rack could load it.
    is_loaded: Vec<bool>,
}

/// Replays the history with 0 to `most` added racks. `peaks` is the load on each limit, and `fitting` is the
/// number of racks that fit at each hookup above those loads. The first steps place racks within `fitting`.
pub(super) fn replay(
    site: &Site,
    kind: &RackKind,
    hookups: &Hookups,
    history: &LoadHistory,
    (peaks, fitting): (&[Option<f64>], &[u64]),
    most: u64,
) -> Vec<WhatIf> {
    let replay = Replay::new(site, kind, hookups, history, peaks);
    let mut racks = vec![0; hookups.all.len()];
    let mut steps = vec![replay.step(&racks)];
    while (steps.len() as u64) <= most {
        let Some(next) = replay.next_place(&racks, fitting) else { break };
        racks[next] += 1;
        steps.push(replay.step(&racks));
    }
    steps
}

impl<'a> Replay<'a> {
    fn new(
        site: &'a Site,
        kind: &'a RackKind,
        hookups: &'a Hookups,
        history: &'a LoadHistory,
        peaks: &'a [Option<f64>],
    ) -> Self {
        let models = kind.question(site).models;
        let is_model = |rack: RackId| models.binary_search(&rack).is_ok();
        let one_each: Vec<_> =
            site.rack_ids().map(|rack| Watts(f64::from(u8::from(is_model(rack))))).collect();
        let without_gpus = history.weights.declared_loads(site, |rack| match is_model(rack) {
            true => site.rack_draw_at(rack, |_| Some(Watts::ZERO)),
            false => site.guaranteed_rack_draw(rack),
        });
        // Where the model racks have no history, a new rack is assumed to draw its maximum.
        let draw = |(_, row): (f64, &[f32])| {
            row.last().copied().filter(|watts| !watts.is_nan()).map_or(kind.watts, f64::from)
        };
        let draws: Vec<_> = history.series.rows().map(draw).collect();
        let mut is_loaded = vec![false; hookups.limits.len()];
        hookups.shares.iter().flatten().for_each(|share| is_loaded[share.constraint] = true);
        Self {
            build: kind.like.and_then(|rack| Build::of(site, rack)),
            present: history.weights.spread(site, &one_each).into_iter().map(|load| load.worst()).collect(),
            highest_draw: draws.iter().copied().fold(0.0, f64::max),
            draws,
            site,
            kind,
            hookups,
            history,
            peaks,
            models,
            without_gpus,
            is_loaded,
        }
    }

    /// The hookup where one more rack leaves the limits least loaded. Hookups are compared by their fullest
    /// limit first.
    fn next_place(&self, racks: &[u64], fitting: &[u64]) -> Option<usize> {
        let (hookups, added) = (self.hookups, self.hookups.added(racks));
        let is_full = racks.iter().zip(fitting).all(|(placed, fits)| placed >= fits);
        let with_one_more = |index: usize| {
            let shares = hookups.shares[index].iter();
            let loads = shares.map(|each| {
                Some(
                    (self.peaks[each.constraint]? + added[each.constraint] + each.weight)
                        / hookups.limits[each.constraint],
                )
            });
            let mut loads = loads.collect::<Option<Vec<_>>>()?;
            loads.sort_by(|a, b| b.total_cmp(a));
            Some((index, loads))
        };
        let open = (0..racks.len()).filter(|&index| is_full || racks[index] < fitting[index]);
        open.filter_map(with_one_more)
            .min_by(|a, b| a.1.partial_cmp(&b.1).unwrap_or(std::cmp::Ordering::Equal))
            .map(|each| each.0)
    }

    fn step(&self, racks: &[u64]) -> WhatIf {
        let (site, limits, count) = (self.site, &self.hookups.limits, racks.iter().sum::<u64>());
        // By limit, how many of the new racks it carries.
        let new: Vec<_> =
            self.hookups.added(racks).into_iter().map(|watts| watts / self.kind.watts).collect();
        let at_most =
            |limit: usize| self.peaks[limit].map_or(0.0, |peak| peak + new[limit] * self.highest_draw);
        let columns = || self.history.columns.iter().copied().enumerate();
        let may_be_over: Vec<_> = columns().filter(|&(_, limit)| at_most(limit) > limits[limit]).collect();

        let (mut seconds_over, mut seconds_lost, mut seconds_in_all) = (0.0, 0.0, 0.0);
        for ((seconds, row), &draw) in self.history.series.rows().zip(&self.draws) {
            let excess = |&(column, limit): &(usize, usize)| {
                (f64::from(row[column]) + new[limit] * draw - limits[limit], limit)
            };
            let cuts = may_be_over.iter().map(excess).filter(|each| each.0 > 0.0);
            if let Some(cut) =
                cuts.map(|(watts, limit)| watts / (self.present[limit] + new[limit])).reduce(f64::max)
            {
                seconds_over += seconds;
                seconds_lost += seconds * self.build.as_ref().map_or(0.0, |build| build.slowdown(draw, cut));
            }
            seconds_in_all += seconds;
        }

        let mut feeds: Vec<_> = columns()
            .filter(|&(_, limit)| self.is_loaded[limit] && site.power.constraints[limit].of.feed().is_some())
            .collect();
        feeds.sort_by(|a, b| (at_most(b.1) / limits[b.1]).total_cmp(&(at_most(a.1) / limits[a.1])));
        let mut worst: Option<(usize, f64)> = None;
        for (column, limit) in feeds {
            if worst.is_some_and(|(worst_limit, watts)| {
                watts / limits[worst_limit] >= at_most(limit) / limits[limit]
            }) {
                break;
            }
            let Some(peak) = self.peaks[limit] else { continue };
            let loads = self
                .history
                .series
                .rows()
                .zip(&self.draws)
                .map(|((_, row), draw)| f64::from(row[column]) + new[limit] * draw);
            let watts = loads.fold(peak, f64::max);
            worst = worst
                .filter(|&(worst_limit, before)| before / limits[worst_limit] >= watts / limits[limit])
                .or(Some((limit, watts)));
        }

        let worst_constraint = worst.map(|(limit, _)| &site.power.constraints[limit]);
        let gpu_hours =
            |racks: f64, seconds: f64| self.build.as_ref().map(|build| racks * build.gpus * seconds / 3600.0);
        let loops = (site.power.constraints.len()..limits.len())
            .filter(|&limit| new[limit] > 0.0 && at_most(limit) > limits[limit]);
        WhatIf {
            racks: count,
            worst_feed: worst_constraint.map(|each| site.limit_id(each.of).into()),
            lost: worst_constraint.and_then(|each| each.lost).map(|lost| site[lost].id.clone()),
            worst_watts: worst.map(|each| each.1),
            limit: worst.map(|each| limits[each.0]),
            minutes_over: seconds_over / 60.0,
            cap_watts: self.cap_that_always_fits(&new),
            work_lost: self
                .build
                .as_ref()
                .filter(|_| seconds_in_all > 0.0)
                .map(|_| seconds_lost / seconds_in_all),
            gpu_hours_lost: gpu_hours((self.models.len() as u64 + count) as f64, seconds_lost),
            gpu_hours_gained: gpu_hours(count as f64, seconds_in_all),
            loops_over: loops.map(|limit| Hookups::name(site, limit).into()).collect(),
        }
    }

    /// The highest cap on the GPUs of this build that fits every limit, using the declared loads and with all
    /// other GPUs at their safe caps.
    fn cap_that_always_fits(&self, new: &[f64]) -> Option<f64> {
        let build = self.build.as_ref()?;
        let mut cap = build.max_cap;
        for &limit in self.history.columns.iter().filter(|&&limit| self.present[limit] + new[limit] > 0.0) {
            let left = self.hookups.limits[limit] - self.without_gpus[limit]? - new[limit] * build.base;
            cap = cap.min(left / ((self.present[limit] + new[limit]) * build.per_cap_watt));
        }
        Some((cap + 1e-6).floor()).filter(|&cap| cap >= build.min_cap.max(1.0))
    }
}
