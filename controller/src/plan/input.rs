//! All that the solvers and the guard may read.

use std::ops::Deref;

use unstrand_model::entity::{Entity, GpuId};
use unstrand_model::site::ActionKind;
use unstrand_model::units::Watts;

use crate::actuation::{Actuation, SetpointStatus};
use crate::state::State;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// The plan is only shown, and assumes that someone will follow all of it.
    Advise,
    /// The plan will be carried out, so it may count only on what can be written.
    Act,
}

/// The input of one planning pass. It dereferences to the [`State`], which gives the site and its readings.
#[derive(Clone, Copy)]
pub(crate) struct PlanningInput<'a> {
    state: &'a State,
    pub actuation: &'a Actuation,
    pub mode: Mode,
}

impl Deref for PlanningInput<'_> {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        self.state
    }
}

impl<'a> PlanningInput<'a> {
    pub fn new(state: &'a State, actuation: &'a Actuation) -> Self {
        Self { state, actuation, mode: if actuation.can_write { Mode::Act } else { Mode::Advise } }
    }

    pub fn for_advice(self) -> Self {
        Self { mode: Mode::Advise, ..self }
    }

    #[inline]
    pub fn is_acting(&self) -> bool {
        self.mode == Mode::Act
    }

    /// Whether this plan's value for the target will be written to a device.
    #[inline]
    pub fn will_write(&self, kind: ActionKind, target: Entity) -> bool {
        match kind {
            ActionKind::PowerCap => {
                self.is_acting() && matches!(target, Entity::Gpu(gpu) if self.actuation.cap(gpu).is_writable)
            }
            ActionKind::SupplyTemp | ActionKind::Flow => self.setpoint(kind, target).is_some(),
            ActionKind::Placement => false,
        }
    }

    /// Returns a function that gives the index of a freeze that now keeps a target from being loosened.
    pub fn freezes(&self) -> impl Fn(Entity) -> Option<usize> + use<'a> {
        let (site, now) = (self.state.site(), self.now());
        let freezes = site.act.freezes.iter().enumerate();
        let in_force =
            Vec::from_iter(freezes.filter(|(_, its)| self.is_acting() && its.is_in_force(site, now)));
        move |target| in_force.iter().find(|(_, freeze)| freeze.covers(target)).map(|&(index, _)| index)
    }

    /// Whether a stop or a hold sends the target to its safe value.
    pub fn is_ordered_to_safe(&self, target: Entity) -> bool {
        (self.is_acting() && self.actuation.stops(target)) || self.hold_on(target).is_some()
    }

    /// Whether a cooling setpoint is away from its safe value because of a write of ours.
    pub fn is_ours(&self, kind: ActionKind, target: Entity) -> bool {
        self.setpoint(kind, target).is_some_and(|setpoint| setpoint.is_ours)
    }

    fn setpoint(&self, kind: ActionKind, target: Entity) -> Option<&SetpointStatus> {
        let Entity::CoolingLoop(id) = target else { return None };
        self.actuation.setpoints.get(&(kind, id)).filter(|_| self.is_acting())
    }

    /// The cap that a plan must budget for when it does not change a GPU's cap.
    #[inline]
    pub fn counted_cap(&self, gpu: GpuId) -> Option<Watts> {
        let present = self.worst_cap(gpu)?;
        match self.mode {
            Mode::Advise => Some(present),
            Mode::Act => self.actuation.highest_possible_cap(gpu, present, self.highest_cap(gpu)),
        }
    }

    /// The cap that cooling is sized for. That is the maximum where caps move faster than cooling can follow,
    /// and where no heartbeat would bring cooling back if the controller died.
    pub fn cap_to_cool(&self, gpu: GpuId) -> Option<Watts> {
        let lacks_heartbeat = self.site()[self.site().rack_of(gpu)].gpu_loop().is_some_and(|id| {
            let setpoints =
                [ActionKind::SupplyTemp, ActionKind::Flow].map(|kind| self.setpoint(kind, id.into()));
            setpoints.into_iter().flatten().any(|setpoint| !setpoint.has_heartbeat)
        });
        let counted = self.counted_cap(gpu)?;
        Some(if lacks_heartbeat || self.cap_consent(gpu).is_shared {
            self.highest_cap(gpu)?.max(counted)
        } else {
            counted
        })
    }
}
