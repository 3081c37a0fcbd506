//! What the controller has a hold on, as the dispatcher last found it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use unstrand_model::entity::{Entity, GpuId, LoopId};
use unstrand_model::site::{ActionKind, Site};
use unstrand_model::units::Watts;

use super::State;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Control {
    /// Whether the plan being made will be carried out, so that it may count only on what can be written.
    pub is_acting: bool,
    pub is_stopped: bool,
    /// Those that count as stopped, since the next site file will not reach them.
    pub let_go: BTreeSet<Entity>,
    /// By GPU.
    pub caps: Vec<CapStatus>,
    /// Those that can be written, and that nobody else has taken over.
    pub setpoints: BTreeMap<(ActionKind, LoopId), SetpointStatus>,
    /// Lower limits on feeds and on the site, for the time of a hold.
    pub limits: BTreeMap<Entity, Watts>,
    /// The values from before protection changed them, which are asked back as soon as they fit.
    pub to_restore: BTreeMap<(ActionKind, Entity), f64>,
}

/// History keeps the fields of both grips by position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CapStatus {
    pub is_writable: bool,
    /// It does not follow commands at present.
    pub is_stuck: bool,
    /// The highest command that may still take effect.
    pub unconfirmed: Option<f64>,
    /// These two are the site file's, whether or not anything is written.
    pub is_shared: bool,
    pub is_leased: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SetpointStatus {
    /// Whether it stands away from its safe value because of us.
    pub is_ours: bool,
    pub has_heartbeat: bool,
}

impl Control {
    pub fn new(site: &Site) -> Self {
        let grip = |gpu: GpuId| {
            let consent = site.consent(ActionKind::PowerCap, gpu.into());
            CapStatus {
                is_shared: consent.is_some_and(|consent| consent.shares_power),
                is_leased: consent.is_some_and(|consent| consent.leasing.is_some()),
                ..CapStatus::default()
            }
        };
        Self { caps: site.gpu_ids().map(grip).collect(), ..Self::default() }
    }

    pub fn stops(&self, target: Entity) -> bool {
        self.is_stopped || self.let_go.contains(&target)
    }

    pub fn reaches(&self, kind: ActionKind, target: Entity) -> bool {
        match target {
            Entity::Gpu(gpu) => self.caps[gpu.index()].is_writable,
            _ => self.setpoint(kind, target).is_some(),
        }
    }

    pub fn is_ours(&self, kind: ActionKind, target: Entity) -> bool {
        self.setpoint(kind, target).is_some_and(|grip| grip.is_ours)
    }

    /// In a plan that is only advice, none.
    fn setpoint(&self, kind: ActionKind, target: Entity) -> Option<&SetpointStatus> {
        let Entity::CoolingLoop(id) = target else { return None };
        self.setpoints.get(&(kind, id)).filter(|_| self.is_acting)
    }
}

impl State {
    pub fn grip(&self, gpu: GpuId) -> CapStatus {
        self.control.caps[gpu.index()]
    }

    /// The cap that a plan must reckon with where it leaves a GPU alone. When acting, that is the highest of its
    /// read-back and any unconfirmed command, and for a GPU outside `act` its maximum.
    #[inline]
    pub fn counted_cap(&self, gpu: GpuId) -> Option<Watts> {
        let (grip, present) = (self.grip(gpu), self.worst_cap(gpu));
        match grip.unconfirmed {
            _ if !self.control.is_acting => present,
            _ if !grip.is_writable => Some(self.highest_cap(gpu)?.max(present?)),
            Some(commanded) => Some(present?.max(Watts(commanded))),
            None => present,
        }
    }

    /// The cap that cooling is sized for. It is the maximum where caps move faster than cooling can, and where
    /// no heartbeat would bring cooling back once nobody watches the caps.
    pub fn cap_to_cool(&self, gpu: GpuId) -> Option<Watts> {
        let lacks_heartbeat = self.site[self.site.rack_of(gpu)].gpu_loop().is_some_and(|id| {
            let grips =
                [ActionKind::SupplyTemp, ActionKind::Flow].map(|kind| self.control.setpoint(kind, id.into()));
            grips.into_iter().flatten().any(|grip| !grip.has_heartbeat)
        });
        let counted = self.counted_cap(gpu)?;
        Some(if lacks_heartbeat || self.grip(gpu).is_shared {
            self.highest_cap(gpu)?.max(counted)
        } else {
            counted
        })
    }
}
