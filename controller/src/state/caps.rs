//! The known facts about each GPU's cap. A tick reads them a dozen times, so they are collected once per
//! ingest.

use unstrand_model::agent::ROUNDING;
use unstrand_model::entity::{EntityKind, GpuId};
use unstrand_model::reading::Reading;
use unstrand_model::signal::Signal;
use unstrand_model::site::{ActionKind, Range, Site};
use unstrand_model::time::{Span, Time};
use unstrand_model::units::Watts;

use super::{PINNED_DRAW, State};

/// An exporter may serve a power reading for this long after it was measured, without saying so.
const MAX_UNSTATED_AGE: Span = Span::minutes(1);

/// Values are in watts. NaN means unknown, which takes half the space of `Option<f64>`.
#[derive(Clone, Copy, Debug)]
pub(super) struct CapReadings {
    enforced: f64,
    highest: f64,
    /// The site file's range, narrowed to what the device accepts.
    min: f64,
    max: f64,
    /// When the enforced cap was read, and when it was last seen to fall.
    read_at: Time,
    lowered_at: Time,
    is_below_requested: bool,
}

impl CapReadings {
    const UNKNOWN: Self = Self {
        enforced: f64::NAN,
        highest: f64::NAN,
        min: f64::NAN,
        max: f64::NAN,
        read_at: Time::LONG_AGO,
        lowered_at: Time::LONG_AGO,
        is_below_requested: false,
    };
}

/// What the site file's `act` says of a GPU's cap, whether or not anything is written.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CapConsent {
    pub is_shared: bool,
    pub is_leased: bool,
}

impl CapConsent {
    pub(super) fn new(site: &Site, gpu: GpuId) -> Self {
        let consent = site.consent(ActionKind::PowerCap, gpu.into());
        Self {
            is_shared: consent.is_some_and(|consent| consent.shares_power),
            is_leased: consent.is_some_and(|consent| consent.leasing.is_some()),
        }
    }
}

fn known(watts: f64) -> Option<f64> {
    Some(watts).filter(|watts| !watts.is_nan())
}

impl State {
    pub(super) fn gather_caps(&mut self) {
        let mut caps = std::mem::take(&mut self.caps);
        caps.resize(self.site.gpus.len(), CapReadings::UNKNOWN);
        let columns = [Signal::PowerCap, Signal::PowerCapRequested, Signal::PowerCapMin, Signal::PowerCapMax]
            .map(|signal| self.table.of_all(EntityKind::Gpu, signal));
        for node in self.changes.caps.iter().map(|node| &self.site.nodes[node]) {
            let [min, max] =
                [node.gpu_cap.min, node.gpu_cap.max].map(|end| end.map_or(f64::NAN, |end| end.0));
            for gpu in &node.gpus {
                let [(enforced, read_at), (requested, requested_at), (lowest, _), (highest, _)] = columns
                    .map(|column| match column.get(gpu.index()).map(|series| series.reading(self.now)) {
                        Some(Reading::Good { value, time, .. }) => (value, time),
                        _ => (f64::NAN, Time::LONG_AGO),
                    });
                // `f64::min` and `f64::max` ignore NaN.
                let (min, narrowed, before) = (min.max(lowest), max.min(highest), caps[gpu.index()]);
                caps[gpu.index()] = CapReadings {
                    enforced,
                    highest: known(highest).unwrap_or(max),
                    min,
                    max: known(narrowed).map_or(f64::NAN, |max| max.max(min)),
                    read_at,
                    lowered_at: if enforced < before.enforced { self.now } else { before.lowered_at },
                    is_below_requested: requested_at == read_at && requested > enforced + ROUNDING,
                };
            }
        }
        self.caps = caps;
        self.changes.on_caps_gathered();
    }

    #[inline]
    pub(crate) fn cap_consent(&self, gpu: GpuId) -> CapConsent {
        self.cap_consents[gpu.index()]
    }

    #[inline]
    pub(crate) fn enforced_cap(&self, gpu: GpuId) -> Option<f64> {
        known(self.caps[gpu.index()].enforced)
    }

    /// Whether another limiter holds the cap below what the GPU's host asks for, according to the cap's own source.
    #[inline]
    pub(crate) fn is_cap_below_requested(&self, gpu: GpuId) -> bool {
        self.caps[gpu.index()].is_below_requested
    }

    /// The most that a power reading dated `time` counts for. If it did not come together with the cap, it may have been
    /// measured before the cap fell.
    #[inline]
    pub(super) fn believable_draw(&self, gpu: GpuId, time: Time) -> f64 {
        let CapReadings { enforced, read_at, lowered_at, .. } = self.caps[gpu.index()];
        known(enforced)
            .filter(|_| time != read_at && time < lowered_at + MAX_UNSTATED_AGE)
            .unwrap_or(f64::INFINITY)
    }

    /// Whether its cap slows a GPU. A cap slows a bursty job long before the mean draw reaches it, so the draw is only
    /// used where the GPU does not say.
    pub(crate) fn is_held_by_cap(&self, gpu: GpuId) -> Option<bool> {
        let by_draw = || Some(self.steady_power(gpu)? >= PINNED_DRAW * self.enforced_cap(gpu)?);
        self.value(Signal::PowerThrottle.of(gpu)).map(|share| share > 0.0).or_else(by_draw)
    }

    #[inline]
    pub fn highest_cap(&self, gpu: GpuId) -> Option<Watts> {
        known(self.caps[gpu.index()].highest).map(Watts)
    }

    /// The most that a GPU can draw as things stand: its cap as read back, or else its maximum.
    #[inline]
    pub fn worst_cap(&self, gpu: GpuId) -> Option<Watts> {
        self.enforced_cap(gpu).map(Watts).or_else(|| self.highest_cap(gpu))
    }

    #[inline]
    pub(super) fn cap_range(&self, gpu: GpuId) -> Range<f64> {
        let CapReadings { min, max, .. } = self.caps[gpu.index()];
        Range {
            min: known(min),
            max: known(max),
            safe: self.site.node_of(gpu).gpu_cap.safe.map(|safe| safe.0),
        }
    }
}
