//! Turns recommendations into commands at a safe pace: margin is spent slowly, and restored at once.

use std::collections::BTreeMap;

use crate::Controller;
use crate::entity::{Entity, NodeId};
use crate::input::Command;
use crate::site::ActionKind;
use crate::time::{Span, Time};

/// Each wait outlasts the lag of what it changes, so a step is measured before the next is taken.
const SUPPLY_STEP: f64 = 0.5;
const SUPPLY_EVERY: Span = Span::minutes(2);
const FLOW_STEP_SHARE: f64 = 0.05;
const FLOW_EVERY: Span = Span::minutes(1);

#[derive(Default)]
pub struct Pacer {
    last_change: BTreeMap<(ActionKind, Entity), Time>,
    ranking: Vec<NodeId>,
}

impl Pacer {
    /// The commands that follow from the controller's latest tick.
    pub fn commands(&mut self, controller: &Controller) -> Vec<Command> {
        let (state, plan) = (controller.state(), controller.plan());
        // A raise may rest on watts that a lower cap frees, so it waits until that has been read back.
        let is_lowering_caps = plan
            .moves
            .values()
            .any(|step| step.kind == ActionKind::PowerCap && step.change().is_some() && !step.loosens());

        let mut commands = Vec::new();
        for (&(kind, target), step) in &plan.moves {
            let (Some(signal), Some(from), Some(to)) = (kind.setpoint(), step.from, step.change()) else {
                continue;
            };
            let (furthest, usual_wait) = match kind {
                ActionKind::SupplyTemp => (from + SUPPLY_STEP, SUPPLY_EVERY),
                ActionKind::Flow => (from * (1.0 - FLOW_STEP_SHARE), FLOW_EVERY),
                _ => (to, Span::ZERO),
            };
            let consent = state.site().consent(kind, target);
            let wait = consent.and_then(|consent| consent.every).unwrap_or(usual_wait);
            let is_early =
                self.last_change.get(&(kind, target)).is_some_and(|&last| state.now() - last < wait);
            let value = if !step.loosens() || step.bound == Some(crate::plan::Bound::DewPoint) {
                to
            } else if is_early || (kind == ActionKind::PowerCap && is_lowering_caps) {
                continue;
            } else if consent.is_some_and(|consent| consent.step.is_some()) {
                // The guard has held the operator's own step.
                to
            } else {
                kind.safer(to, furthest)
            };
            self.last_change.insert((kind, target), state.now());
            commands.push(Command::Set { point: signal.of(target), value });
        }
        if plan.ranking != self.ranking {
            self.ranking.clone_from(&plan.ranking);
            commands.push(Command::PreferNodes(plan.ranking.clone()));
        }
        commands
    }
}
