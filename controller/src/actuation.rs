//! Which points the dispatcher can write, and which writes are in progress. Only the dispatcher changes this
//! state. A replay reads it from history.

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
    /// The targets that are treated as stopped, because the next site file no longer controls them.
    pub released: BTreeSet<Entity>,
    /// Indexed by GPU.
    pub caps: Vec<CapStatus>,
    /// The cooling setpoints that can be written, and that nobody has overridden.
    pub setpoints: BTreeMap<(ActionKind, LoopId), SetpointStatus>,
    /// The reduced power limits that holds put on feeds and on the site.
    pub hold_limits: BTreeMap<Entity, Watts>,
    /// The values from before a protective change. They are requested again as soon as they fit the limits.
    pub to_restore: BTreeMap<(ActionKind, Entity), f64>,
}

/// History stores the fields of this struct and of [`SetpointStatus`] by position, so their order matters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CapStatus {
    pub is_writable: bool,
    /// Whether the GPU is currently failing to follow commands.
    pub is_stuck: bool,
    /// The highest commanded cap that is unconfirmed and may still take effect.
    pub unconfirmed: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SetpointStatus {
    /// Whether this controller has moved the setpoint away from its safe value.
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

    /// The highest cap that a GPU has or may soon have. This allows for an unconfirmed command, and for the
    /// GPU's `maximum` if the controller cannot write its cap.
    #[inline]
    pub fn highest_possible_cap(&self, gpu: GpuId, present: Watts, maximum: Option<Watts>) -> Option<Watts> {
        match self.cap(gpu) {
            CapStatus { is_writable: false, .. } => Some(maximum?.max(present)),
            CapStatus { unconfirmed: Some(commanded), .. } => Some(present.max(Watts(commanded))),
            CapStatus { unconfirmed: None, .. } => Some(present),
        }
    }
}
