//! Acting, as a state machine: plans, readings and orders in; commands and journal batches out. It reads no
//! clock, socket or disk, so the daemon and the simulator's fault campaign drive the same one.
//!
//! ```text
//! loosening:   plan -> consent, pace, guard -> journal -> sent -> read back
//! protective:  plan, overload or order -> sent -> read back, and journalled meanwhile
//! ```

mod agents;
mod approval;
mod batches;
mod control;
mod follow;
mod gains;
mod handover;
mod heartbeat;
mod journal;
mod marks;
mod orders;
mod point;
mod points;
mod protection;
mod read_back;
mod reflex;
mod status;
mod steering;
mod succession;
#[cfg(test)]
mod tests;
mod weights;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use unstrand_model::entity::{Entity, LoopId};
use unstrand_model::journal::{AuditEntry, AuditEvent, Batch, DispatcherState, Orders};
use unstrand_model::message::{Command, Feedback};
use unstrand_model::report::{Mark, Recommendation};
use unstrand_model::signal::Signal;
use unstrand_model::site::{ActionKind, Consent};
use unstrand_model::time::{Span, Time};
use unstrand_model::version::Version;
use unstrand_model::wiring::{Route, Wiring};

use self::agents::Agents;
use self::approval::Approval;
use self::gains::Overhead;
pub use self::gains::{Gain, GainTotal, Gains};
use self::heartbeat::Heartbeats;
use self::journal::Journal;
pub use self::marks::Marking;
pub use self::orders::Order;
use self::point::{Point, Purpose, Stage};
use self::points::Points;
use self::protection::Protection;
pub use self::reflex::{OverloadTrip, TripTable};
pub use self::status::DEW_SLACK;
use self::steering::Helm;
pub use self::steering::Steering;
pub use self::weights::{WeightPlan, WeightRecords};
use crate::plan::{Fallbacks, Move};
use crate::state::State;
use crate::{Controller, Rule};

const UNSTRAND: &str = "unstrand";
const EXITING: &str = "unstrand is exiting";
const LETTING_GO: &str = "the new site file reaches it no longer, or in another way";
/// A protective write that is not confirmed is repeated, ever more rarely, to spare the device's memory.
const REPEATS: [Span; 2] = [Span::seconds(3), Span::minutes(5)];

pub struct Dispatcher {
    /// Without consent there are none, and so nothing can be written.
    points: Points,
    started: Time,
    orders: Orders,
    has_new_orders: bool,
    is_leaving: bool,
    /// Whether it has taken over from another controller.
    is_successor: bool,
    let_go: BTreeSet<Entity>,
    /// Those of the orders, by target.
    rejected: BTreeMap<(ActionKind, Entity), Mark>,
    overhead: Overhead,
    /// By point, as are the next.
    approvals: BTreeMap<usize, Approval>,
    /// The latest plan's loosenings that have not been written.
    wanted: BTreeMap<usize, Move>,
    /// Where those go on, so that some that the guard refuses cannot keep the rest waiting.
    next_turn: usize,
    fallbacks: Fallbacks,
    /// Values that protection has just changed, with what they were.
    to_restore: Vec<((ActionKind, Entity), f64)>,
    journal: Journal,
    agents: Agents,
    heartbeats: Heartbeats,
    helm: Helm,
    protection: Protection,
    sabotaged: Option<Rule>,
}

/// Who asks for a write: a part of unstrand, a person, or one version of a policy.
#[derive(Clone, Copy)]
struct Author<'a>(&'a str, Option<&'a Version>);

impl<'a> From<&'a str> for Author<'a> {
    fn from(name: &'a str) -> Self {
        Self(name, None)
    }
}

impl Dispatcher {
    /// The controller must have observed the present time. A dry run passes no wiring.
    pub fn new(controller: &mut Controller, wiring: &Wiring, dispatcher_state: DispatcherState) -> Self {
        let DispatcherState { mut orders, points: records } = dispatcher_state;
        let (sabotaged, mut state) = (controller.sabotage.without, controller.state_mut());
        let (site, now) = (state.site().clone(), state.now());
        let consents: Vec<_> =
            site.act.consents().iter().map(|consent| (consent, Rc::new(consent.clone()))).collect();
        let point = |(_, consent, signal): (_, &Consent, Option<_>)| {
            let (_, consent) = consents.iter().find(|shared| std::ptr::eq(shared.0, consent))?;
            let record = records.get(&site.signal_name(signal?)).copied().unwrap_or_default();
            Some(Point::new(&site, consent, signal?, wiring.route(signal?)?, record, now))
        };
        let points = Points::new(&site, wiring.consented(&site).filter_map(point).collect());
        let beating = site.loop_ids().filter(|&id| {
            wiring.route(Signal::Heartbeat.of(id)).is_some()
                && ActionKind::ALL.into_iter().any(|kind| points.index_of((kind, id.into())).is_some())
        });
        // The date keeps the epoch rising even where the data folder was lost.
        orders.epoch = (orders.epoch + 1).max((now.0 / 1000).max(0).unsigned_abs());
        let mut dispatcher = Self {
            heartbeats: Heartbeats::new(beating, now),
            helm: Helm::new(&site, wiring),
            has_new_orders: !points.is_empty(),
            points,
            started: now,
            orders,
            is_leaving: false,
            is_successor: false,
            let_go: BTreeSet::new(),
            rejected: BTreeMap::new(),
            overhead: Overhead::default(),
            approvals: BTreeMap::new(),
            wanted: BTreeMap::new(),
            next_turn: 0,
            fallbacks: Fallbacks::default(),
            to_restore: Vec::new(),
            journal: Journal::new(site.version.clone()),
            agents: Agents::new(site.nodes.len()),
            protection: Protection::new(&state),
            sabotaged,
        };
        dispatcher.index_rejections(&site);
        dispatcher.stop_for_lost_holds(&site, now);
        dispatcher.tell(&mut state);
        dispatcher
    }

    pub fn can_write(&self) -> bool {
        !self.points.is_empty()
    }

    /// Follows whatever the controller has just taken in, and lets it decide if this `is_tick`. Protection comes
    /// first. The batch must be stored, and [`Self::journalled`] told how that went.
    pub fn step(
        &mut self,
        controller: &mut Controller,
        feedback: &Feedback,
        is_tick: bool,
        send: &mut impl FnMut(Command),
    ) -> Option<Batch> {
        {
            let state = &mut *controller.state_mut();
            // Only an agent's first word counts, or two controllers would outbid each other for ever.
            if let Some(epoch) =
                self.agents.hear(&feedback.agents, state.now()).filter(|&epoch| epoch > self.orders.epoch)
            {
                (self.orders.epoch, self.has_new_orders) = (epoch.saturating_add(1), self.can_write());
            }
            // Before the read-back, which would take the reflex's cuts for someone else's.
            if !feedback.overloads.is_empty() {
                self.protect_at_once(state, &feedback.overloads);
            }
            self.read_back(state, &feedback.refusals);
            self.tell(state);
            self.protect_at_once(state, &feedback.overloads);
            self.expire_approvals(state);
            self.send(state, send);
            self.tell_owed(state);
        }
        if is_tick {
            controller.tick();
            self.review_gains(&controller.state());
            self.follow(&controller.state(), controller.plan());
        }
        let state = &mut *controller.state_mut();
        self.tell_owed(state);
        self.spend(state);
        self.send(state, send);
        self.take_batch(state, is_tick)
    }

    /// Before a clean exit: like a stop that is not remembered.
    pub fn leave(&mut self) {
        self.is_leaving = true;
    }

    /// Whether every write has been confirmed, or has failed.
    pub fn is_settled(&self) -> bool {
        self.points.stirred_points().all(|point| point.pending.is_none_or(|pending| pending.has_failed))
    }

    fn is_halted(&self) -> bool {
        self.is_leaving || self.orders.stopped.is_some()
    }

    /// Why unstrand itself gives a target up, if it does.
    fn parting(&self, target: Entity) -> Option<&'static str> {
        self.is_leaving.then_some(EXITING).or(self.let_go.contains(&target).then_some(LETTING_GO))
    }

    fn index_of(&self, kind: ActionKind, target: Entity) -> Option<usize> {
        self.points.index_of((kind, target))
    }

    fn index_for(&self, state: &State, recommendation: &Recommendation) -> Option<usize> {
        self.index_of(recommendation.kind, state.site().entity(&recommendation.target)?)
    }

    fn is_stuck(&self, state: &State, point: &Point) -> bool {
        point.pending.is_some_and(|pending| pending.has_failed)
            || point.agent(state.site()).is_some_and(|node| self.agent_fault(state, node).is_some())
    }

    fn audit<'a>(
        &mut self,
        state: &State,
        index: usize,
        event: AuditEvent,
        to: Option<f64>,
        by: impl Into<Author<'a>>,
        why: &str,
    ) {
        let Author(by, version) = by.into();
        let entry = self.points[index].entry(state.site(), state.now(), event, to, by, why);
        self.journal.note(AuditEntry { policy_version: version.cloned(), ..entry });
    }

    /// Waits for no journal, approval, step or budget.
    fn protect<'a>(&mut self, state: &State, index: usize, value: f64, by: impl Into<Author<'a>>, why: &str) {
        self.note_origin(state, index, None);
        let point = &self.points[index];
        let is_undoing = point.pending.is_some() && point.record.known == Some(value);
        let why = if is_undoing { &format!("undoes an unconfirmed write; {why}") } else { why };
        self.audit(state, index, AuditEvent::ProtectiveWrite, Some(value), by, why);
        self.points[index].begin(value, Purpose::Protect, Stage::Due, state.now());
        self.approvals.remove(&index);
        self.wanted.remove(&index);
    }

    fn send(&mut self, state: &State, send: &mut impl FnMut(Command)) {
        let now = state.now();
        for index in self.points.stirred() {
            let point = &mut self.points[index];
            let Some(pending) = point.pending.as_mut().filter(|_| point.route != Route::Agent) else {
                continue;
            };
            let first = match pending.stage {
                Stage::Due => now,
                Stage::Sent { first, last, .. }
                    if pending.purpose == Purpose::Protect
                        && now - last >= (last - first).clamp(REPEATS[0], REPEATS[1]) =>
                {
                    first
                }
                _ => continue,
            };
            pending.stage = Stage::Sent { first, last: now, sequence: 0 };
            send(Command::Set { point: point.signal, value: pending.value });
        }
        self.send_orders(state, send);
        let is_halted = self.is_halted();
        // Without our heartbeat the plant would go to its safe supply, which the dew point outranks.
        let would_condense = |id: LoopId| {
            let cooling = &state.site()[id];
            cooling.can_condense()
                && cooling.supply_temp.safe.zip(state.dew_floor()).is_some_and(|(safe, floor)| safe < floor)
        };
        self.heartbeats.beat(
            state,
            |id| (!is_halted && state.hold_on(id).is_none()) || would_condense(id),
            send,
        );
    }
}
