//! Keeps the state's `Control` up to date: what is in reach, and what protection has taken and owes back.

use unstrand_model::entity::Entity;
use unstrand_model::units::Watts;

use super::{Dispatcher, REPEATS};
use crate::solve::dead_band;
use crate::state::{SetpointStatus, State};

impl Dispatcher {
    /// Lets the solvers and the guard know what they may count on.
    pub(super) fn tell(&mut self, state: &mut State) {
        let mut control = std::mem::take(&mut state.control);
        (control.is_acting, control.is_stopped) = (self.can_write(), self.is_halted());
        control.let_go.clone_from(&self.let_go);
        let limits = self.orders.holds.iter().filter(|hold| hold.until > state.now());
        control.limits = limits
            .filter_map(|hold| Some((state.site().entity(&hold.entity)?, Watts(hold.limit?))))
            .collect();
        control.setpoints.clear();
        for agent in &self.points.agents {
            let is_stuck = self.agent_fault(state, agent.node).is_some();
            let calm = agent.indices.clone().filter_map(|index| self.points.calm(index));
            calm.for_each(|(gpu, _)| control.caps[gpu.index()].is_stuck = is_stuck);
        }
        for index in self.points.stirred() {
            let is_stuck = self.is_stuck(state, &self.points[index]);
            let point = &mut self.points[index];
            point
                .trouble
                .take_if(|_| point.pending.is_none() && point.rests_until + REPEATS[1] <= state.now());
            match point.signal.entity {
                Entity::Gpu(gpu) => {
                    let grip = &mut control.caps[gpu.index()];
                    (grip.is_writable, grip.is_stuck, grip.unconfirmed) =
                        (true, is_stuck, point.record.unconfirmed);
                }
                Entity::CoolingLoop(id) if !point.record.is_yielded => {
                    let grip = SetpointStatus {
                        is_ours: point.record.is_ours,
                        has_heartbeat: self.heartbeats.has(id),
                    };
                    control.setpoints.insert((point.kind, id), grip);
                }
                _ => {}
            }
        }
        state.control = control;
    }

    pub(super) fn owe(&mut self, state: &State, index: usize) {
        let (kind, target) = (self.points[index].kind, self.points[index].signal.entity);
        self.to_restore.extend(state.present(kind, target).map(|value| ((kind, target), value)));
    }

    /// A debt ends when it is repaid, and on an operator's order.
    pub(super) fn tell_owed(&mut self, state: &mut State) {
        let mut to_restore = std::mem::take(&mut state.control.to_restore);
        self.to_restore.drain(..).for_each(|(key, value)| _ = to_restore.entry(key).or_insert(value));
        to_restore.retain(|&(kind, target), &mut value| {
            let is_ordered =
                self.is_halted() || self.let_go.contains(&target) || state.hold_on(target).is_some();
            let Some(point) = self.index_of(kind, target).map(|index| &mut self.points[index]) else {
                return false;
            };
            let is_back = state
                .present(kind, target)
                .is_some_and(|present| (present - value).abs() < dead_band(kind, value));
            let is_repaid = is_back && point.pending.is_none();
            // It is the operator's own value again.
            point.is_dirty |= is_repaid;
            point.record.is_ours &= !is_repaid;
            !is_repaid && !is_ordered && !point.record.is_yielded
        });
        state.control.to_restore = to_restore;
    }
}
