//! Writes the moves that reduce the safety margin, or that are optional: only with consent, in limited steps, and after the guard
//! has checked exactly the writes that will be sent.

use unstrand_model::report::{Recommendation, RecommendationStatus as Status};
use unstrand_model::site::{ActMode, DEFAULT_SUPPLY_STEP};

use super::actuator::Actuator;
use super::agent_links::AgentLinks;
use super::order_book::OrderBook;
use super::point::{Point, Purpose};
use super::protection::Protection;
use super::writes::Writes;
use crate::by_target::ByTarget;
use crate::guard::{self, Rule};
use crate::plan::{Fallbacks, LimitReason, Move, Plan, PlanningInput, reason};

/// The share of the flow that one write may take away, where `act` gives no step.
const DEFAULT_FLOW_STEP: f64 = 0.05;
/// Further writes wait for the next step, so that raising every cap of a large site does not overrun a tick.
const MAX_WRITES_AT_ONCE: usize = 4096;

/// All that can hold back a relaxing write, apart from the guard.
pub(super) struct Interlocks<'a> {
    pub input: PlanningInput<'a>,
    pub orders: &'a OrderBook,
    pub agents: &'a AgentLinks,
    pub protection: &'a Protection,
    pub fallbacks: &'a Fallbacks,
}

impl Interlocks<'_> {
    /// Why a point may not be relaxed now, if it may not.
    fn obstacle(&self, writes: &Writes, index: usize) -> Option<Status> {
        let (point, site, now) = (&writes.points[index], self.input.site(), self.input.now());
        let interval = point.consent.every.unwrap_or(point.actuator.default_interval());
        let is_early = point.record.last_write.is_some_and(|last| now - last < interval);
        let is_unapproved = point.consent.mode == ActMode::Approve && !writes.approvals.contains_key(&index);
        let is_overloaded =
            point.actuator.capped_gpu().is_some_and(|gpu| self.protection.is_overloaded(site.rack_of(gpu)));
        // The loop's heartbeat would stop as soon as anything on it was loosened.
        let mut on_loop = point.actuator.cooling_loop().into_iter().flat_map(|id| writes.points.of_loop(id));
        let has_loop_failed =
            on_loop.any(|other| writes.points[other].has_failed(now) || writes.points[other].is_implausible);
        let obstacles = [
            (self.input.actuation.stops(point.target()) || self.orders.is_stopped(), Status::Stopped),
            (self.orders.rejection((point.kind(), point.target()), now).is_some(), Status::Rejected),
            (is_unapproved, Status::AwaitingApproval),
            (writes.journal.failure.is_some() || !writes.journal.has_room(), Status::JournalFailed),
            (point.is_out_of_writes(now), Status::OutOfWrites),
            (now < point.retry_at || !point.is_controlled() || has_loop_failed, Status::Failed),
            (point.has_rival, Status::Overridden),
            (point.pending.is_some() || is_early || is_overloaded, Status::Applying),
        ];
        obstacles.into_iter().find_map(|(applies, status)| applies.then_some(status))
    }

    /// The status of the write for a recommendation that has not been rejected.
    pub fn status(&self, writes: &Writes, index: usize, recommendation: &Recommendation) -> Status {
        let point = &writes.points[index];
        let is_beyond_approval = writes.approvals.get(&index).is_some_and(|approval| {
            point.kind().relaxes(approval.to, recommendation.to)
                != (approval.is_cut && recommendation.optional)
                && !point.is_same(approval.to, recommendation.to)
        });
        match point.pending {
            _ if point.record.is_yielded => Status::Overridden,
            Some(pending) if pending.has_failed => Status::Failed,
            Some(_) => Status::Applying,
            None if is_beyond_approval || writes.waiting_cuts.contains(&index) => Status::AwaitingApproval,
            None => self
                .obstacle(writes, index)
                .filter(|&status| status != Status::Rejected)
                .unwrap_or(Status::Applying),
        }
    }

    /// A raise may use watts that a lower cap frees, so no cap rises until every lower one has been read
    /// back.
    fn are_caps_falling(&self, writes: &Writes) -> bool {
        let is_falling = |point: &Point| {
            point.is_cap()
                && point.pending.is_some_and(|pending| pending.purpose != Purpose::Relax)
                && !self.agents.is_stuck(&self.input, point, self.orders.epoch())
        };
        writes.points.active_points().any(is_falling)
    }

    /// Shortens a move to the default step, to what was approved, and to what is safe without a lease.
    fn limit_step(&self, writes: &Writes, index: usize, step: &mut Move) {
        let Some(from) = step.from else { return };
        let (point, site) = (&writes.points[index], self.input.site());
        match point.actuator {
            // The guard enforces a step that the site file gives.
            _ if point.consent.step.is_some() => {}
            Actuator::GpuCap(_) => {}
            Actuator::SupplyTemp(_) => step.shorten_to(DEFAULT_SUPPLY_STEP, LimitReason::Step),
            Actuator::Flow(_) | Actuator::PumpPressure(_) => {
                step.limit_to(from * (1.0 - DEFAULT_FLOW_STEP), LimitReason::Step)
            }
        }
        match writes.approvals.get(&index).zip(step.to) {
            // An approval of the other direction allows nothing.
            Some((approval, to)) if step.is_optional => {
                step.shorten_to(((approval.to - from) * (to - from).signum()).max(0.0), LimitReason::Step)
            }
            Some((approval, _)) => step.limit_to(approval.to, LimitReason::Step),
            None => {}
        }
        if let Some(gpu) = point.actuator.capped_gpu().filter(|_| point.consent.leasing.is_some())
            && !self.protection.may_lease(site.rack_of(gpu))
        {
            step.limit_to(self.fallbacks.of(site, site[gpu].node).unwrap_or(from), LimitReason::Step);
        }
    }
}

#[derive(Default)]
pub(super) struct Relaxer {
    /// The point at which the next round begins, so that moves that the guard refuses cannot starve the
    /// others.
    next_index: usize,
}

impl Relaxer {
    pub fn apply(&mut self, interlocks: &Interlocks, writes: &mut Writes, disabled_rule: Option<Rule>) {
        if writes.wanted.is_empty()
            || interlocks.agents.awaits_answers(&writes.points, interlocks.input.now())
        {
            return;
        }
        let input = &interlocks.input;
        let (mut plan, mut indices) = self.candidates(interlocks, writes);
        if indices.is_empty() {
            return;
        }
        guard::check(input, &mut plan, disabled_rule);
        indices.sort_unstable();
        for index in indices {
            let point = &writes.points[index];
            let Some(step) = plan.get(point.kind(), point.target()).filter(|step| step.needs_consent())
            else {
                continue;
            };
            let Some((from, to)) = step.from.zip(step.to) else { continue };
            let Some(wanted) = writes.wanted.remove(&index) else { continue };
            let is_new = |value: &f64| point.record.known.is_some_and(|known| !point.is_same(known, *value));
            if let Some(value) = point.device_value(input.site(), Some(from), to, from).filter(is_new) {
                let why = reason(&wanted, to, point.target(), input);
                writes.begin_relaxing(input, index, value, step, &why);
            }
        }
    }

    /// The wanted moves that no interlock holds back, as a plan for the guard, with the indices of their
    /// points.
    fn candidates(&mut self, interlocks: &Interlocks, writes: &Writes) -> (Plan, Vec<usize>) {
        let (state, are_caps_falling) = (&interlocks.input, interlocks.are_caps_falling(writes));
        let (moves, fallbacks) = (ByTarget::sized_for(state.site()), interlocks.fallbacks.clone());
        let (mut plan, mut indices) = (Plan { moves, fallbacks, ..Plan::default() }, Vec::new());
        let in_turn = writes.wanted.range(self.next_index..).chain(writes.wanted.range(..self.next_index));
        for (&index, step) in in_turn {
            if indices.len() == MAX_WRITES_AT_ONCE {
                self.next_index = index;
                break;
            }
            let point = &writes.points[index];
            if interlocks.obstacle(writes, index).is_some() || (point.is_cap() && are_caps_falling) {
                continue;
            }
            let mut step = Move { from: point.present(state), ..step.clone() };
            interlocks.limit_step(writes, index, &mut step);
            if step.from.is_some() && step.needs_consent() {
                plan.moves.insert((point.kind(), point.target()), step);
                indices.push(index);
            }
        }
        (plan, indices)
    }
}
