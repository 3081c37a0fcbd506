//! What the dispatcher can write, and what it has under way. Only the dispatcher changes it; a replay reads it from history.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use unstrand_model::entity::{Entity, GpuId, LoopId};
use unstrand_model::site::{ActionKind, Site};
use unstrand_model::units::Watts;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Actuation {
    /// Whether any point at all can be written.
    pub can_write: bool,
    pub is_stopped: bool,
    /// The targets that count as stopped, because the next site file will not reach them.
    pub released: BTreeSet<Entity>,
    /// By GPU.
    pub caps: Vec<CapStatus>,
    /// The cooling setpoints that can be written, and that nobody has overridden.
    pub setpoints: BTreeMap<(ActionKind, LoopId), SetpointStatus>,
    /// The lower limits that holds put on feeds and on the site.
    pub hold_limits: BTreeMap<Entity, Watts>,
    /// The values from before protection changed them. They are asked for again as soon as they fit.
    pub to_restore: BTreeMap<(ActionKind, Entity), f64>,
}

/// History stores the fields of this and of [`SetpointStatus`] by position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CapStatus {
    pub is_writable: bool,
    /// Whether it fails to follow commands at present.
    pub is_stuck: bool,
    /// The highest command that may still take effect.
    pub unconfirmed: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SetpointStatus {
    /// Whether it is away from its safe value because of a write of ours.
    pub is_ours: bool,
    pub has_heartbeat: bool,
}

impl Actuation {
    pub fn new(site: &Site) -> Self {
        Self { caps: vec![CapStatus::default(); site.gpus.len()], ..Self::default() }
    }

    pub fn stops(&self, target: Entity) -> bool {
        self.is_stopped || self.released.contains(&target)
    }

    #[inline]
    pub fn cap(&self, gpu: GpuId) -> CapStatus {
        self.caps[gpu.index()]
    }

    /// The highest cap that a GPU may have or come to have: that of an unconfirmed command, or its `maximum` if we cannot
    /// write to it.
    #[inline]
    pub fn highest_possible_cap(&self, gpu: GpuId, present: Watts, maximum: Option<Watts>) -> Option<Watts> {
        match self.cap(gpu) {
            CapStatus { is_writable: false, .. } => Some(maximum?.max(present)),
            CapStatus { unconfirmed: Some(commanded), .. } => Some(present.max(Watts(commanded))),
            CapStatus { unconfirmed: None, .. } => Some(present),
        }
    }
}
