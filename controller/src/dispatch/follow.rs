//! Turns a tick's plan into writes. Margin is restored at once, and spent only with consent, at a pace, and
//! after the guard has judged exactly the writes that will be sent.

use unstrand_model::entity::GpuId;
use unstrand_model::journal::AuditEvent;
use unstrand_model::signal::Signal;
use unstrand_model::site::{ActMode, ActionKind, DEFAULT_SUPPLY_STEP};
use unstrand_model::time::Span;

use super::point::{Point, Purpose, Stage};
use super::{Author, Dispatcher, UNSTRAND};
use crate::by_target::ByTarget;
use crate::explain::reason;
use crate::guard;
use crate::plan::{LimitReason, Move, Plan};
use crate::state::State;

/// Each wait outlasts the lag of what it changes, so a step is measured before the next is taken.
const SUPPLY_EVERY: Span = Span::minutes(2);
const FLOW_STEP_SHARE: f64 = 0.05;
const FLOW_EVERY: Span = Span::minutes(1);
/// A pump needs this long to show what a new pressure does to the flow.
const PUMP_SETTLES: Span = Span::seconds(30);
/// More wait for the next step, so that raising every cap of a large site makes no tick long and no batch huge.
const MAX_WRITES_AT_ONCE: usize = 4096;

impl Dispatcher {
    pub(super) fn follow(&mut self, state: &State, plan: &Plan) {
        self.fallbacks.clone_from(&plan.fallbacks);
        self.wanted.clear();
        for index in 0..self.points.len() {
            let stays =
                |(gpu, _): (GpuId, _)| plan.get(ActionKind::PowerCap, gpu).and_then(Move::change).is_none();
            if self.points.calm(index).is_some_and(stays) {
                continue;
            }
            let point = &self.points[index];
            let Some(step) = plan.get(point.kind, point.signal.entity).filter(|_| !point.record.is_yielded)
            else {
                continue;
            };
            let Some(to) = step.to else { continue };
            let least_warm = dew_floor(state, point, step);
            if step.relaxes() && !step.is_ordered_to_safe() && least_warm.is_none() {
                self.wanted.insert(index, step.clone());
            }
            // A write on its way that is now too bold is overtaken, even where the device still shows a good value.
            let is_too_bold = point.signal.signal != Signal::DpSetpoint
                && point.pending.is_some_and(|pending| point.kind.relaxes(to, pending.value));
            let is_protective = step.change().is_some() && (!step.relaxes() || step.is_ordered_to_safe());
            let to = match least_warm {
                Some(floor) => floor.min(to),
                None if is_protective || is_too_bold => {
                    step.from.filter(|_| step.relaxes() && !is_protective).unwrap_or(to)
                }
                None => continue,
            };
            let side = step.from.map_or(to, |from| 2.0 * to - from);
            let Some(value) = point.device_value(state, step.from, to, side) else { continue };
            let is_settling = point.signal.signal == Signal::DpSetpoint
                && Some(to) != state.site().range(point.kind, point.signal.entity).safe
                && point.record.last_write.is_some_and(|last| state.now() - last < PUMP_SETTLES);
            // A lower cap that is not yet confirmed may hold already, and then this would raise it.
            let would_raise = point.gpu().is_some()
                && point.pending.is_some_and(|sent| sent.purpose == Purpose::Protect && sent.value < value);
            if is_settling || would_raise || point.aim().is_some_and(|aim| point.is_same(aim, value)) {
                continue;
            }
            if &*step.proposal.policy == "guard"
                && step.bound.is_some()
                && !step.is_ordered_to_safe()
                && (point.gpu().is_some() || !point.record.is_ours)
            {
                self.owe(state, index);
            }
            let target = self.points[index].signal.entity;
            let (by, why) = match step.bound {
                _ if least_warm.is_some() => ("guard".into(), "needed for the dew point".into()),
                Some(LimitReason::Stopped) if let Some(why) = self.parting(target) => {
                    (UNSTRAND.into(), why.into())
                }
                _ => (
                    Author(&step.proposal.policy, step.proposal.version.as_ref()),
                    reason(step, to, target, state),
                ),
            };
            self.protect(state, index, value, by, &why);
        }
    }

    /// Why a point may spend no margin now, if so.
    pub(super) fn obstacle(&self, state: &State, index: usize) -> Option<&'static str> {
        let (point, now) = (&self.points[index], state.now());
        let usual_wait = match point.kind {
            ActionKind::SupplyTemp => SUPPLY_EVERY,
            ActionKind::Flow => FLOW_EVERY,
            _ => Span::ZERO,
        };
        let is_early = point
            .record
            .last_write
            .is_some_and(|last| now - last < point.consent.every.unwrap_or(usual_wait));
        let is_unapproved = point.consent.mode == ActMode::Approve && !self.approvals.contains_key(&index);
        let is_overloaded =
            point.gpu().is_some_and(|gpu| self.protection.is_overloaded(state.site().rack_of(gpu)));
        let obstacles = [
            (state.control.stops(point.signal.entity) || self.is_halted(), "stopped"),
            (self.rejection(point.kind, point.signal.entity, now).is_some(), "rejected"),
            (is_unapproved, "awaiting_approval"),
            (self.journal.failure.is_some() || !self.journal.has_room(), "journal_failed"),
            (point.writes_today(now) >= point.consent.writes_per_day, "out_of_writes"),
            (now < point.rests_until, "failed"),
            (point.pending.is_some() || is_early || is_overloaded, "applying"),
        ];
        obstacles.into_iter().find(|obstacle| obstacle.0).map(|obstacle| obstacle.1)
    }

    pub(super) fn spend(&mut self, state: &State) {
        // A raise may rest on watts that a lower cap frees, so it waits until that has been read back.
        let is_lowering = |point: &Point| {
            point.gpu().is_some()
                && point
                    .pending
                    .is_some_and(|pending| pending.purpose != Purpose::Relax && !pending.has_failed)
        };
        if self.wanted.is_empty() {
            return;
        }
        let is_lowering = self.has_unfenced_agents(state)
            || self.points.stirred_points().any(|point| is_lowering(point) && !self.is_stuck(state, point));
        let mut writes = Plan {
            moves: ByTarget::sized_for(state.site()),
            fallbacks: self.fallbacks.clone(),
            ..Plan::default()
        };
        let mut tried = Vec::new();
        let in_turn = self.wanted.range(self.next_turn..).chain(self.wanted.range(..self.next_turn));
        for (index, step) in in_turn {
            if tried.len() == MAX_WRITES_AT_ONCE {
                self.next_turn = *index;
                break;
            }
            let point = &self.points[*index];
            if self.obstacle(state, *index).is_some() || (point.gpu().is_some() && is_lowering) {
                continue;
            }
            let from = state.present(point.kind, point.signal.entity);
            let mut step = Move { from, ..step.clone() };
            self.pace(state, *index, &mut step);
            if from.is_some() && step.relaxes() {
                writes.moves.insert((point.kind, point.signal.entity), step);
                tried.push(*index);
            }
        }
        if writes.moves.is_empty() {
            return;
        }
        guard::check(state, &mut writes, self.sabotaged);
        tried.sort_unstable();
        for index in tried {
            let point = &self.points[index];
            let step = writes.get(point.kind, point.signal.entity).filter(|step| step.relaxes());
            let Some((step, (from, to))) = step.and_then(|step| Some((step, step.from.zip(step.to)?))) else {
                continue;
            };
            let Some(wanted) = self.wanted.remove(&index) else { continue };
            let is_new = |value: &f64| point.record.known.is_some_and(|known| !point.is_same(known, *value));
            let Some(value) = point.device_value(state, Some(from), to, from).filter(is_new) else {
                continue;
            };
            let by = match self.approvals.get(&index) {
                Some(approval) => format!("{}, approved by {}", step.proposal.policy, approval.by),
                None => step.proposal.policy.to_string(),
            };
            self.audit(
                state,
                index,
                AuditEvent::Write,
                Some(value),
                Author(&by, step.proposal.version.as_ref()),
                &reason(&wanted, to, point.signal.entity, state),
            );
            self.note_origin(state, index, Some(step));
            let stage = Stage::Journalling(self.journal.next_number(), state.now());
            self.points[index].begin(value, Purpose::Relax, stage, state.now());
        }
    }

    fn pace(&self, state: &State, index: usize, step: &mut Move) {
        let (point, Some(from)) = (&self.points[index], step.from) else { return };
        // The guard holds a step that the operator has set.
        match point.kind {
            _ if point.consent.step.is_some() => {}
            ActionKind::SupplyTemp => step.limit_to(from + DEFAULT_SUPPLY_STEP, LimitReason::Step),
            ActionKind::Flow => step.limit_to(from * (1.0 - FLOW_STEP_SHARE), LimitReason::Step),
            _ => {}
        }
        self.approvals
            .get(&index)
            .into_iter()
            .for_each(|approval| step.limit_to(approval.to, LimitReason::Step));
        let Some(gpu) = point.gpu().filter(|_| point.consent.leasing.is_some()) else { return };
        if !self.protection.may_lease(state.site().rack_of(gpu)) {
            let fallback = self.fallbacks.of(state.site(), state.site()[gpu].node);
            step.limit_to(fallback.unwrap_or(from), LimitReason::Step);
        }
    }
}

/// How warm a supply must get at once, where it is too cold for the dew point and the plan makes it warmer.
fn dew_floor(state: &State, point: &Point, step: &Move) -> Option<f64> {
    let unstrand_model::entity::Entity::CoolingLoop(id) = point.signal.entity else { return None };
    let is_at_risk =
        point.kind == ActionKind::SupplyTemp && state.site()[id].can_condense() && step.relaxes();
    let floor = match state.dew_floor() {
        Some(floor) => (floor.0 * 10.0).ceil() / 10.0,
        None => point.range.safe.filter(|_| point.record.is_ours)?,
    };
    (is_at_risk && step.from? < floor - 0.05).then_some(floor)
}

impl Point {
    /// What to write to get from `from` to `to`, rounded toward `side`.
    fn device_value(&self, state: &State, from: Option<f64>, to: f64, side: f64) -> Option<f64> {
        let (value, side) = if self.signal.signal != Signal::DpSetpoint {
            (to, side)
        } else if Some(to) == state.site().range(self.kind, self.signal.entity).safe {
            (self.range.safe?, f64::MAX)
        } else {
            // Pressure goes with at most the square of the flow, so either way this errs toward more flow.
            let ratio = to / from?.max(f64::MIN_POSITIVE);
            (
                (self.record.known? * ratio.max(ratio * ratio)).clamp(self.range.min?, self.range.max?),
                f64::MAX,
            )
        };
        let rounded = self.route.round(value, side);
        let is_outside = self.range.min.is_some_and(|min| rounded < min)
            || self.range.max.is_some_and(|max| rounded > max);
        Some(if is_outside { self.route.round(value, 2.0 * value - rounded) } else { rounded })
    }
}
