//! What each rack and node draws, as far as its own readings and the site file tell.

use unstrand_model::entity::{Entity, NodeId, RackId};
use unstrand_model::reading::Reading;
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::power::Bounds;
use unstrand_model::units::Watts;

use super::State;
use crate::actuation::Actuation;

/// A running server draws at least this share of its declared overhead, for its processors, fans and power supplies.
/// Only the cross-checks assume this.
const LEAST_OVERHEAD_SHARE: f64 = 0.25;

#[derive(Clone, Copy, Debug)]
pub(super) struct RackDraw {
    /// The draw according to the nodes' meters, or their GPUs' readings and least overhead where a node has no meter.
    pub parts: Bounds,
    /// The draw according to the rack's own meter, or else `without_meter`.
    pub whole: Bounds,
    /// `parts` without the least overhead.
    pub without_meter: Bounds,
    /// The draw of the GPUs that report, plus the declared overheads at their maximum.
    pub listed: Watts,
    /// The draw of the GPUs that report.
    pub gpus: f64,
    /// Whether any of its GPUs does not report.
    pub has_silent_gpus: bool,
}

pub(super) struct NodeDraw {
    pub parts: Bounds,
    least_overhead: f64,
    listed: Watts,
    gpus: f64,
    has_silent_gpus: bool,
}

impl State {
    /// A signal's value with its times, if it is good now.
    #[inline]
    pub(super) fn bounds(&self, id: SignalId) -> Option<Bounds> {
        let Reading::Good { value, time, until } = self.reading(id) else { return None };
        Some(Bounds::read(value, time, until))
    }

    pub(super) fn metered(&self, entity: impl Into<Entity>) -> Option<Bounds> {
        self.bounds(Signal::Power.of(entity))
    }

    pub(super) fn node_draw(&self, id: NodeId) -> NodeDraw {
        let node = &self.site[id];
        let (mut reported, mut at_caps, mut has_silent_gpus) = (Bounds::NOTHING, 0.0, false);
        if self.has_gpu_points {
            for &gpu in &node.gpus {
                match self.metered(gpu) {
                    Some(watts) => {
                        let believed = watts.most.min(self.believable_draw(gpu, watts.oldest));
                        reported = reported + watts.with(believed, believed);
                    }
                    None => {
                        at_caps += self.worst_cap(gpu).map_or(f64::INFINITY, |cap| cap.0);
                        has_silent_gpus = true;
                    }
                }
            }
        } else if !node.gpus.is_empty() {
            at_caps = node.gpu_cap.max.map_or(f64::INFINITY, |cap| cap.0) * node.gpus.len() as f64;
            has_silent_gpus = true;
        }
        let most = node.draw(Watts(reported.most + at_caps)).map_or(f64::INFINITY, |most| most.0);
        let overhead = if most.is_finite() && !has_silent_gpus && reported.least > 0.0 {
            most - reported.most
        } else {
            0.0
        };
        let least_overhead = LEAST_OVERHEAD_SHARE * overhead;
        NodeDraw {
            parts: reported.with(reported.least + least_overhead, most),
            least_overhead,
            listed: node.draw(Watts(reported.most)).unwrap_or(Watts(reported.most)),
            gpus: reported.most,
            has_silent_gpus,
        }
    }

    pub(super) fn rack_draw(&self, id: RackId) -> RackDraw {
        let rack = &self.site[id];
        let mut listed = rack.other_load.unwrap_or(Watts::ZERO);
        let is_unknown = rack.nodes.is_empty() && rack.other_load.is_none();
        let (mut parts, mut has_silent_gpus) =
            (if is_unknown { Bounds::UNKNOWN } else { Bounds::up_to(listed.0) }, false);
        let (mut least_overhead, mut gpus) = (0.0, 0.0);
        for &node in &rack.nodes {
            let draw = self.node_draw(node);
            least_overhead += if self.metered(node).is_none() { draw.least_overhead } else { 0.0 };
            gpus += draw.gpus;
            parts = parts + self.metered(node).unwrap_or(draw.parts);
            (listed, has_silent_gpus) = (listed + draw.listed, has_silent_gpus || draw.has_silent_gpus);
        }
        let without_meter = parts.with(parts.least - least_overhead, parts.most);
        RackDraw { parts, whole: without_meter, without_meter, listed, gpus, has_silent_gpus }
    }

    /// The most that a rack's silent GPUs could add to its `listed` draw. An unknown cap counts as 1 W, so
    /// that the sum is not zero.
    pub(super) fn silent_draw(&self, rack: RackId, actuation: &Actuation) -> Watts {
        let cap = |gpu| match self.worst_cap(gpu)? {
            present if actuation.can_write => {
                actuation.highest_possible_cap(gpu, present, self.highest_cap(gpu))
            }
            present => Some(present),
        };
        let nodes = self.site[rack].nodes.iter().map(|&node| {
            let node = &self.site[node];
            let silent = node.gpus.iter().filter(|&&gpu| self.metered(gpu).is_none());
            let gpus = match self.has_gpu_points {
                true => silent.map(|&gpu| cap(gpu).unwrap_or(Watts(1.0))).sum(),
                false => node.gpu_cap.max.unwrap_or(Watts(1.0)) * node.gpus.len() as f64,
            };
            gpus * node.per_gpu_watt
        });
        nodes.sum()
    }
}
