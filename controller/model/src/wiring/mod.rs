//! Which points can be written, and how.

mod checks;

use std::collections::BTreeMap;

use crate::entity::{Entity, NodeId};
use crate::signal::{Signal, SignalId};
use crate::site::{ActMode, ActionKind, Consent, Site};
use crate::time::Span;

#[derive(Clone, Debug, Default)]
pub struct Wiring {
    pub routes: BTreeMap<SignalId, Route>,
    /// The time after which each live point of a feed or loop goes stale.
    pub stale_after: BTreeMap<SignalId, Span>,
    /// Whether a scheduler can be steered.
    pub has_scheduler: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    /// The write goes to the device itself, which may accept only certain values.
    Direct(Option<RegisterResolution>),
    /// The write goes to our slot in a BACnet priority array, and stays there until it is relinquished.
    PriorityArray,
    Agent,
}

/// The values that a whole-number register can hold: `origin` plus any multiple of `step`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RegisterResolution {
    pub origin: f64,
    pub step: f64,
}

/// The resolution for a device that accepts any number. It keeps the device's log and the audit log readable.
const HUNDREDTHS: RegisterResolution = RegisterResolution { origin: 0.0, step: 0.01 };

impl Route {
    /// Rounds `value` towards `side`, to the nearest value that the device can hold.
    pub fn round(self, value: f64, side: f64) -> f64 {
        let RegisterResolution { origin, step } =
            if let Self::Direct(Some(resolution)) = self { resolution } else { HUNDREDTHS };
        let steps = (value - origin) / step;
        // The tolerance keeps a value such as 20.3, which is not exact in binary, from rounding to the next
        // step.
        let steps = if side > value { (steps - 1e-6).ceil() } else { (steps + 1e-6).floor() };
        ((origin + steps * step) * 1e6).round() / 1e6
    }
}

impl Wiring {
    pub fn route(&self, point: SignalId) -> Option<Route> {
        self.routes.get(&point).copied()
    }

    /// The writable point that an action would set. Flow is set through differential pressure if a CDU
    /// accepts only that.
    pub fn setpoint(&self, kind: ActionKind, target: Entity) -> Option<SignalId> {
        let by_pressure = (kind == ActionKind::Flow).then_some(Signal::DpSetpoint);
        let mut points = kind.setpoint().into_iter().chain(by_pressure).map(|signal| signal.of(target));
        points.find(|point| self.routes.contains_key(point))
    }

    /// Each GPU node for which `act` allows the controller to steer the scheduler, with its consent.
    pub fn steered<'a>(&'a self, site: &'a Site) -> impl Iterator<Item = (NodeId, &'a Consent)> {
        site.node_ids().filter(|&node| self.has_scheduler && !site[node].gpus.is_empty()).filter_map(|node| {
            let consent = site.consent(ActionKind::Placement, node.into())?;
            (consent.mode != ActMode::DryRun).then_some((node, consent))
        })
    }

    /// Each target that `act` allows writes to, with its consent, and its point if it has one.
    pub fn permitted_targets<'a>(
        &'a self,
        site: &'a Site,
    ) -> impl Iterator<Item = (Entity, &'a Consent, Option<SignalId>)> {
        let is_partial = move |target| matches!(target, Entity::CoolingLoop(id) if site[id].partial);
        let written =
            ActionKind::ALL.iter().filter(|kind| kind.setpoint().is_some()).flat_map(move |&kind| {
                kind.target_kinds()
                    .iter()
                    .flat_map(move |&of| site.entities(of))
                    .map(move |target| (kind, target))
            });
        written.filter(move |&(_, target)| !is_partial(target)).filter_map(|(kind, target)| {
            let consent = site.consent(kind, target).filter(|consent| consent.mode != ActMode::DryRun)?;
            site.range(kind, target).safe.map(|_| (target, consent, self.setpoint(kind, target)))
        })
    }
}
