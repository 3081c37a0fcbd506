//! The known facts about each GPU's cap. A tick reads them a dozen times, so they are collected once per
//! ingest.

use unstrand_model::entity::{EntityKind, GpuId};
use unstrand_model::signal::Signal;
use unstrand_model::site::{ActionKind, Range, Site};
use unstrand_model::units::Watts;

use super::State;

/// Values are in watts. NaN means unknown, which takes half the space of `Option<f64>`.
#[derive(Clone, Copy, Debug)]
pub(super) struct CapReadings {
    enforced: f64,
    highest: f64,
    /// The site file's range, narrowed to what the device accepts.
    min: f64,
    max: f64,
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
        caps.clear();
        let [enforced, lowest, highest] = [Signal::PowerCap, Signal::PowerCapMin, Signal::PowerCapMax]
            .map(|signal| self.table.of_all(EntityKind::Gpu, signal));
        for node in &self.site.nodes {
            let [min, max] =
                [node.gpu_cap.min, node.gpu_cap.max].map(|end| end.map_or(f64::NAN, |end| end.0));
            // `f64::min` and `f64::max` ignore NaN.
            caps.extend(node.gpus.iter().map(|gpu| {
                let [enforced, lowest, highest] = [enforced, lowest, highest]
                    .map(|column| column[gpu.index()].reading(self.now).value().unwrap_or(f64::NAN));
                let (min, narrowed) = (min.max(lowest), max.min(highest));
                CapReadings {
                    enforced,
                    highest: known(highest).unwrap_or(max),
                    min,
                    max: known(narrowed).map_or(f64::NAN, |max| max.max(min)),
                }
            }));
        }
        self.caps = caps;
    }

    #[inline]
    pub(crate) fn cap_consent(&self, gpu: GpuId) -> CapConsent {
        self.cap_consents[gpu.index()]
    }

    #[inline]
    pub(crate) fn enforced_cap(&self, gpu: GpuId) -> Option<f64> {
        known(self.caps[gpu.index()].enforced)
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
