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
    /// Of the live points of feeds and loops.
    pub stale_after: BTreeMap<SignalId, Span>,
    /// Whether a scheduler can be steered.
    pub has_scheduler: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    /// To the device itself, which may hold only some values.
    Direct(Option<RegisterResolution>),
    Agent,
}

/// The values that a whole-number register can hold: `origin` plus any multiple of `step`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RegisterResolution {
    pub origin: f64,
    pub step: f64,
}

/// For a device that takes any number, so that its log and ours stay readable.
const HUNDREDTHS: RegisterResolution = RegisterResolution { origin: 0.0, step: 0.01 };

impl Route {
    /// The nearest value that the device can hold, on the side of `value` where `side` lies.
    pub fn round(self, value: f64, side: f64) -> f64 {
        let RegisterResolution { origin, step } =
            if let Self::Direct(Some(resolution)) = self { resolution } else { HUNDREDTHS };
        let notch = (value - origin) / step;
        // The nudge keeps 20.3, which is not exact in binary, on its own notch.
        let notch = if side > value { (notch - 1e-6).ceil() } else { (notch + 1e-6).floor() };
        ((origin + notch * step) * 1e6).round() / 1e6
    }
}

impl Wiring {
    pub fn route(&self, point: SignalId) -> Option<Route> {
        self.routes.get(&point).copied()
    }

    /// The writable point that an action would set. Flow goes by pressure where a CDU takes only that.
    pub fn setpoint(&self, kind: ActionKind, target: Entity) -> Option<SignalId> {
        let by_pressure = (kind == ActionKind::Flow).then_some(Signal::DpSetpoint);
        let mut points = kind.setpoint().into_iter().chain(by_pressure).map(|signal| signal.of(target));
        points.find(|point| self.routes.contains_key(point))
    }

    /// Each node whose scheduler `act` allows to be steered, with its consent.
    pub fn steered<'a>(&'a self, site: &'a Site) -> impl Iterator<Item = (NodeId, &'a Consent)> {
        site.node_ids().filter(|&node| self.has_scheduler && !site[node].gpus.is_empty()).filter_map(|node| {
            let consent = site.consent(ActionKind::Placement, node.into())?;
            (consent.mode != ActMode::DryRun).then_some((node, consent))
        })
    }

    /// Each target that `act` allows writes to, with its consent, and its point if it has one.
    pub fn consented<'a>(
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
