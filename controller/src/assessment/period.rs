//! What a whole period's readings show.

use foldhash::HashSet;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;
use unstrand_model::entity::{Entity, FeedId};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::Site;
use unstrand_model::time::Span;

use super::room::PeriodRoom;
use crate::state::Summary;

/// A breaker rides through an overload this short, so readings that come as often miss no peak that matters.
const MAX_PEAK_SAMPLING_INTERVAL: Span = Span::seconds(10);

/// How well the power readings show peaks.
#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
pub struct Peaks {
    /// Between the readings of the slowest meter.
    pub interval_seconds: Option<f64>,
    /// Whether they are averages, or so far apart that the true peaks are higher and the headroom is less.
    pub upper_bound: bool,
}

/// What one feed carried against what it may, in watts.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct FeedUse {
    pub id: String,
    pub limit: f64,
    pub static_cap: Option<f64>,
    pub mean: Option<f64>,
    pub peak: Option<f64>,
    /// With a redundant partner lost, on the worst phase.
    pub failover_peak: Option<f64>,
}

pub(super) fn shows_peaks(id: SignalId) -> bool {
    match id.entity {
        Entity::Site => id.signal == Signal::ItPower,
        Entity::Feed(_) => id.signal == Signal::Power || Signal::PHASE_CURRENTS.contains(&id.signal),
        _ => false,
    }
}

impl Peaks {
    /// Data gaps inflate the mean interval, and a long `stale_after` inflates `usual_gap`, so the shorter of
    /// the two is used.
    pub(super) fn of(
        summaries: &IndexMap<SignalId, Summary>,
        with_maxima: &HashSet<SignalId>,
        length: Span,
        usual_gap: Span,
    ) -> Self {
        let meters = || summaries.iter().filter(|(id, _)| shows_peaks(**id));
        let fewest = meters().map(|(_, summary)| summary.samples).min();
        let interval = fewest.map(|count| match count {
            ..=1 => usual_gap,
            _ => usual_gap.min(Span(length.0 / (count - 1) as i64)),
        });
        Self {
            interval_seconds: interval.map(Span::as_seconds),
            upper_bound: interval > Some(MAX_PEAK_SAMPLING_INTERVAL)
                && meters().any(|(id, _)| !with_maxima.contains(id)),
        }
    }
}

pub(super) struct Period<'a> {
    pub site: &'a Site,
    pub length: Span,
    pub peaks: Peaks,
    pub summaries: &'a IndexMap<SignalId, Summary>,
    pub room: PeriodRoom<'a>,
    /// Whether any feed was abnormal during the period. No room is offered at such times, which closes the
    /// findings on feeds.
    pub had_abnormal_feeds: bool,
    /// `spare` and `rooms` are by feed, with every load at its peak.
    spare: Vec<Option<f64>>,
    rooms: Vec<Option<f64>>,
}

impl<'a> Period<'a> {
    pub fn new(
        site: &'a Site,
        length: Span,
        peaks: Peaks,
        summaries: &'a IndexMap<SignalId, Summary>,
        room: PeriodRoom<'a>,
    ) -> Self {
        let at_peaks = room.at(&room.peaks, 0.0);
        let places = at_peaks.share_out();
        let (spare, rooms) = (at_peaks.spare_by_feed(&places), at_peaks.by_head(&places));
        Self { site, length, peaks, summaries, room, had_abnormal_feeds: false, spare, rooms }
    }

    pub fn summary(&self, signal: Signal, entity: impl Into<Entity>) -> Option<Summary> {
        self.summaries.get(&signal.of(entity)).copied()
    }

    pub fn feed_use(&self, feed: FeedId) -> FeedUse {
        let power = self.summary(Signal::Power, feed);
        FeedUse {
            id: self.site[feed].id.clone(),
            limit: self.site[feed].limit.0,
            static_cap: self.site[feed].static_cap.map(|cap| cap.0),
            mean: power.map(|power| power.mean),
            peak: power.map(|power| power.max),
            failover_peak: self.room.history.worst_of(self.site, feed),
        }
    }

    /// The value of a feed's `headroom`, `spare` or `room` with every limit's load at its peak.
    pub fn least(&self, id: SignalId) -> Option<f64> {
        let Entity::Feed(feed) = id.entity else { return None };
        match id.signal {
            Signal::Spare => self.spare[feed.index()],
            Signal::Room => self.rooms[feed.index()],
            _ => self.site.upstream(feed).try_fold(f64::INFINITY, |least, above| {
                Some(least.min(self.site[above].limit.0 - self.room.history.worst_of(self.site, above)?))
            }),
        }
    }
}
