//! The room for new load that a period leaves. These field names are public JSON: add, but never rename.

use schemars::JsonSchema;
use serde::Serialize;
use unstrand_model::site::Site;
use unstrand_model::site::power::{LimitKind, Room};
use unstrand_model::time::Time;

use super::load_history::LoadHistory;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct RoomSummary {
    /// The share of every limit that is kept free, as the findings on feeds ask.
    pub margin: f64,
    /// With each limit's load at its highest, and at what it stayed under for 99.9% and 99% of the time.
    pub peak: RoomAt,
    pub p99_9: RoomAt,
    pub p99: RoomAt,
    /// What stops more at the peak.
    pub binds: Option<Binding>,
    /// Feeds whose load was never known, so that nothing is counted on or below them.
    pub unknown: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct RoomAt {
    pub watts: f64,
    pub watts_without_margin: f64,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Binding {
    /// A feed, or `contracted_power`.
    pub feed: String,
    pub lost: Option<String>,
    pub time: Option<Time>,
    pub watts: f64,
    pub limit: f64,
}

impl Binding {
    pub(crate) fn new(site: &Site, constraint: usize, watts: f64, time: Option<Time>) -> Self {
        let definition = &site.power.constraints[constraint];
        Self {
            feed: site.limit_id(definition.of).into(),
            lost: definition.lost.map(|lost| site[lost].id.clone()),
            time,
            watts,
            limit: site.power.declared_limits(site)[constraint],
        }
    }
}

/// By constraint, its load over the period by several measures.
pub(super) struct PeriodRoom<'a> {
    site: &'a Site,
    pub history: &'a LoadHistory,
    pub peaks: Vec<Option<f64>>,
    pub means: Vec<Option<f64>>,
    percentiles: [Vec<Option<f64>>; 2],
}

impl<'a> PeriodRoom<'a> {
    pub fn new(site: &'a Site, history: &'a LoadHistory) -> Self {
        let peaks: Vec<_> = history.peaks.iter().map(|peak| peak.map(|peak| peak.watts)).collect();
        let (mut means, mut percentiles) = (peaks.clone(), [peaks.clone(), peaks.clone()]);
        for (column, &index) in history.columns.iter().enumerate() {
            let Some((mean, loads)) = history.series.statistics(column, [0.999, 0.99]) else { continue };
            let below_peak = |watts: f64| peaks[index].map(|peak| peak.min(watts));
            means[index] = below_peak(mean);
            percentiles.iter_mut().zip(loads).for_each(|(all, watts)| all[index] = below_peak(watts));
        }
        Self { site, history, peaks, means, percentiles }
    }

    pub fn at(&self, loads: &[Option<f64>], margin: f64) -> Room<'a> {
        let limits = self.site.power.declared_limits(self.site).into_iter().zip(&self.site.power.constraints);
        let slack = limits.zip(loads).map(|((limit, constraint), load)| match constraint.of {
            LimitKind::Feed(feed) if self.history.closed.binary_search(&feed).is_ok() => Some(0.0),
            _ => Some(limit * (1.0 - margin) - (*load)?),
        });
        Room::new(self.site, &self.history.weights, slack.collect())
    }

    /// `None` if the load is unknown at every place where load could be added.
    pub fn summary(&self, margin: f64) -> Option<RoomSummary> {
        let (site, room) = (self.site, self.at(&self.peaks, margin));
        let places = room.best(|_| true);
        let heads = || site.feed_ids().filter(|&feed| site.power.capacity(site, feed).0 > 0.0);
        let by_head = room.by_head(&places);
        heads().find(|head| by_head[head.index()].is_some())?;
        let sum = |places: &[Option<f64>]| places.iter().flatten().sum::<f64>() + 0.0;
        let total = |loads, margin| sum(&self.at(loads, margin).best(|_| true));
        let at = |loads| RoomAt { watts: total(loads, margin), watts_without_margin: total(loads, 0.0) };
        let binding = |index: usize| {
            self.history.peaks[index].map(|peak| Binding::new(site, index, peak.watts, Some(peak.time)))
        };
        let unknown = site.feed_ids().filter(|&feed| self.history.worst_of(site, feed).is_none());
        Some(RoomSummary {
            margin,
            peak: RoomAt { watts: sum(&places), watts_without_margin: total(&self.peaks, 0.0) },
            p99_9: at(&self.percentiles[0]),
            p99: at(&self.percentiles[1]),
            binds: room.binding(&places).and_then(binding),
            unknown: unknown.map(|feed| site[feed].id.clone()).collect(),
        })
    }
}
