//! Turns plans, readings and operators' orders into commands and batches for the journal.
//!
//! ```text
//! relaxing write:    plan -> interlocks, step limit, guard -> journal -> sent -> read back
//! protective write:  plan, overload or order -> sent -> read back, and journalled meanwhile
//! ```

mod actuation_updates;
mod actuator;
mod agent_links;
mod alerts;
mod approvals;
mod floors;
mod gains;
mod heartbeat;
mod journal;
mod ledger;
mod not_safe;
mod order_book;
mod order_checks;
mod orders;
mod overload_trip;
mod placement;
mod point;
mod points;
mod priority_arrays;
mod protection;
mod protective;
mod read_back;
mod relaxing;
mod remembered_values;
#[cfg(test)]
mod tests;
mod waiting_cuts;
mod weights;
mod writes;

use std::collections::BTreeSet;
use std::ops::Range;

use unstrand_model::agent::{MAX_ORDER_AGE, ROUNDING};
use unstrand_model::entity::{Entity, FeedId, NodeId};
use unstrand_model::journal::{Actor, AuditEntry, AuditEvent, Batch, DispatcherState, Orders, Remembered};
use unstrand_model::ledger::LedgerEntry;
use unstrand_model::message::{Command, Feedback, Sample};
use unstrand_model::problem::printable;
use unstrand_model::report::{Finding, Recommendation, RecommendationStatus};
use unstrand_model::signal::SignalId;
use unstrand_model::site::{ActMode, Site};
use unstrand_model::status::{AlertKind, ControlMode, ControlStatus};
use unstrand_model::time::Time;
use unstrand_model::version::Version;
use unstrand_model::wiring::{Route, Wiring};

use self::agent_links::AgentLinks;
use self::alerts::Alerts;
pub use self::alerts::DEW_SLACK;
use self::floors::YieldedFloors;
pub use self::gains::{Gain, GainTotal, Gains};
use self::heartbeat::Heartbeats;
use self::journal::Journal;
use self::ledger::Ledger;
pub use self::not_safe::CONFIRMATION_TIME;
use self::order_book::OrderBook;
pub use self::order_checks::{Authority, Objection};
use self::orders::OrderContext;
pub use self::orders::{Marking, Order, Reply};
pub use self::overload_trip::OverloadTrip;
use self::overload_trip::TripTable;
pub use self::placement::PlacementBands;
use self::placement::PlacementControl;
use self::points::Points;
use self::protection::Protection;
use self::read_back::ReadBack;
use self::relaxing::{Interlocks, Relaxer};
pub use self::weights::{WeightPlan, WeightRecords};
use self::writes::Writes;
use crate::actuation::Actuation;
use crate::guard::Rule;
use crate::plan::{Fallbacks, Plan, PlanningInput};
use crate::state::State;

pub struct Dispatcher {
    writes: Writes,
    orders: OrderBook,
    agents: AgentLinks,
    heartbeats: Heartbeats,
    protection: Protection,
    trip: OverloadTrip,
    relaxer: Relaxer,
    placement: PlacementControl,
    yielded_floors: YieldedFloors,
    ledger: Ledger,
    /// The fallback caps of the latest plan.
    fallbacks: Fallbacks,
    started: Time,
    /// What was amiss at the start. Each is an alert for some minutes.
    start_notices: Vec<&'static str>,
    /// Whether the stored remembered values have changed in a way that the state has not seen.
    has_values_to_recall: bool,
    disabled_rule: Option<Rule>,
}

/// The phases of a step, in the order in which the engine calls them.
impl Dispatcher {
    /// Returns the samples that report the holds to the state, and removes the holds that have expired.
    pub(crate) fn hold_samples(&mut self, site: &Site, now: Time) -> Vec<Sample> {
        self.orders.begin_scheduled_holds(now, &mut self.writes.journal);
        let samples = self.orders.hold_samples(site, now);
        self.orders.expire_holds(site, now, &mut self.writes.points, &mut self.writes.journal);
        samples
    }

    /// The stored remembered values, after a start or an operator's order to clear one. Otherwise it is empty.
    pub(crate) fn take_values_to_recall(&mut self, site: &Site) -> Vec<(SignalId, Remembered)> {
        let is_due = std::mem::take(&mut self.has_values_to_recall);
        if is_due { remembered_values::stored(site, &self.orders) } else { Vec::new() }
    }

    /// Checks the results of earlier commands. Returns the feeds for which the overload trip has fired since
    /// the last step.
    pub(crate) fn read_back(
        &mut self,
        state: &State,
        actuation: &mut Actuation,
        feedback: &Feedback,
    ) -> Vec<FeedId> {
        // Only an agent's first report can raise the epoch, or two controllers would outbid each other for
        // ever.
        let mut agents_epoch = self.agents.receive(&feedback.agents, self.orders.epoch(), state.now());
        // An operator's stop outbids another controller too, but only while some cap is above its safe value.
        if self.orders.stored().stopped.is_some() && self.agents.highest_epoch() > self.orders.epoch() {
            let mut raised =
                not_safe::points(state, &self.orders, &self.writes.points).filter(|point| point.is_cap());
            agents_epoch = raised.next().map(|_| self.agents.highest_epoch()).or(agents_epoch);
        }
        if let Some(epoch) = agents_epoch.filter(|&epoch| epoch > self.orders.epoch()) {
            self.orders.set_epoch(epoch.saturating_add(1), self.can_write());
        }
        if !self.has_values_to_recall {
            remembered_values::store_changes(state, &mut self.orders);
        }
        // Register the trip's cuts as our own writes first, or the read-back would treat them as outside
        // changes.
        let tripped = self.trip.take_overloads();
        if !tripped.is_empty() {
            self.cut_caps(state, actuation, &tripped);
        }
        priority_arrays::update(state, &self.orders, &feedback.priorities, self.started, &mut self.writes);
        let Self { writes, agents, heartbeats, started, .. } = self;
        ReadBack { state, writes, agents, heartbeats, epoch: self.orders.epoch(), started: *started }
            .run(&feedback.refusals);
        self.update_actuation(state, actuation);
        tripped
    }

    /// Responds to overloads, silent meters, stops and holds, none of which can wait for the policies.
    pub(crate) fn protect(
        &mut self,
        state: &State,
        actuation: &mut Actuation,
        tripped: &[FeedId],
        send: &mut dyn FnMut(Command),
    ) {
        self.cut_caps(state, actuation, tripped);
        protection::undo_loosened_setpoints(
            &PlanningInput::new(state, actuation),
            &self.orders,
            &mut self.writes,
        );
        protection::warm_unread_supplies(state, &mut self.writes);
        self.writes.expire_approvals(state);
        self.send(state, send);
        actuation_updates::update_values_to_restore(actuation, state, &self.orders, &mut self.writes);
    }

    /// Begins the writes that the latest plan calls for. A tick passes that plan as `new_plan`. Returns the
    /// batch that must be journalled.
    pub(crate) fn dispatch(
        &mut self,
        state: &State,
        actuation: &mut Actuation,
        new_plan: Option<&Plan>,
        send: &mut dyn FnMut(Command),
    ) -> Option<Batch> {
        if let Some(plan) = new_plan {
            gains::clear_baselines(state, &mut self.writes.points);
            self.fallbacks.clone_from(&plan.fallbacks);
            protective::apply_plan(
                &PlanningInput::new(state, actuation),
                plan,
                &self.orders,
                &mut self.writes,
            );
        }
        actuation_updates::update_values_to_restore(actuation, state, &self.orders, &mut self.writes);
        let Self { orders, agents, protection, fallbacks, .. } = self;
        let interlocks =
            Interlocks { input: PlanningInput::new(state, actuation), orders, agents, protection, fallbacks };
        self.relaxer.apply(&interlocks, &mut self.writes, self.disabled_rule);
        self.send(state, send);
        self.yielded_floors.update(&PlanningInput::new(state, actuation), new_plan, &mut self.writes);
        let batch = self.writes.take_batch(state, &mut self.orders, new_plan.is_some());
        if self.disabled_rule != Some(Rule::Overload) {
            let (points, epoch) = (&self.writes.points, self.orders.epoch());
            self.trip.arm(TripTable::new(state, points, &self.agents, &self.fallbacks, epoch));
        }
        batch
    }

    /// Returns the ledger's entry for an interval that has just ended.
    pub(crate) fn follow_ledger(&mut self, state: &State) -> Option<LedgerEntry> {
        self.ledger.follow(state, &self.writes.points)
    }

    pub(crate) fn take_need_for_tick(&mut self, state: &State) -> bool {
        self.can_write() && self.protection.take_need_for_tick(state)
    }

    /// Sends the writes that waited for a batch to be stored. Batches must be acknowledged in the order in
    /// which they were issued.
    pub(crate) fn on_journalled(
        &mut self,
        state: &State,
        number: u64,
        failure: Option<String>,
        send: &mut dyn FnMut(Command),
    ) {
        if failure.is_some() {
            self.orders.mark_dirty();
        }
        self.writes.on_journalled(state, &self.orders, number, failure);
        self.send(state, send);
    }

    fn cut_caps(&mut self, state: &State, actuation: &Actuation, tripped: &[FeedId]) {
        self.protection.update(state, tripped, self.disabled_rule != Some(Rule::Overload));
        self.protection.cut_caps(
            &PlanningInput::new(state, actuation),
            &self.orders,
            &self.fallbacks,
            &mut self.writes,
        );
    }

    fn update_actuation(&mut self, state: &State, actuation: &mut Actuation) {
        actuation_updates::update_points(
            actuation,
            state,
            &self.orders,
            &mut self.writes.points,
            &self.agents,
            &self.heartbeats,
        );
    }

    fn send(&mut self, state: &State, send: &mut dyn FnMut(Command)) {
        let send = &mut |command| self.trip.send_unless_cut(command, send);
        let site = state.site();
        // A lease on raised caps needs a fresh reading within the limit. Caps that have been cut keep their lease,
        // or they would fall further, to its end.
        let lease_end = |node: NodeId, points: &Points, mut caps: Range<usize>| {
            let cut = self.fallbacks.of(site, node).filter(|_| self.disabled_rule != Some(Rule::Leases))?;
            let is_cut = |index: usize| points[index].intended().is_some_and(|cap| cap <= cut + ROUNDING);
            let end = if self.orders.is_stopped() { cut } else { self.fallbacks.at_lease_end(site, node)? };
            (self.protection.may_lease(site[node].rack) || caps.all(is_cut)).then_some(end)
        };
        self.writes.send_direct(state, send);
        priority_arrays::send(state.now(), &mut self.writes, send);
        self.agents.send_orders(state, &mut self.writes.points, self.orders.epoch(), lease_end, send);
        self.heartbeats.send(state, &self.writes.points, &self.orders, send);
    }
}

/// Starting, changing roles, and stopping.
impl Dispatcher {
    /// The state must be at the present time. A dry run passes empty wiring.
    pub(crate) fn new(
        state: &State,
        actuation: &mut Actuation,
        wiring: &Wiring,
        DispatcherState { mut orders, points }: DispatcherState,
        trip: OverloadTrip,
        disabled_rule: Option<Rule>,
    ) -> Self {
        let (site, now) = (state.site(), state.now());
        let (points, mut journal) =
            (Points::new(site, wiring, &points, now), Journal::new(site.version.clone()));
        // The date keeps the epoch rising even if the data folder was lost.
        orders.epoch = (orders.epoch + 1).max((now.0 / 1000).max(0).unsigned_abs());
        let was_interrupted = orders.is_acting && !points.is_empty();
        orders.is_acting = !points.is_empty();
        let mut orders = OrderBook::new(site, orders, !points.is_empty());
        let start_notices = [
            was_interrupted.then_some(
                "the controller before this one ended without confirming safe values. Meanwhile only the agents and the plant's own fall-back protected the hall; check it, and why that controller ended",
            ),
            orders.allow_for_clock_gap(site, now, &mut journal).then_some(
                "the clock is more than 5 minutes from where it last stood, so each hold and rejection keeps the time that it had left; check the clock, and end those that are no longer needed",
            ),
        ];
        if !points.is_empty() {
            orders.stop_for_unknown_entities(site, now, &mut journal);
        }
        let mut dispatcher = Self {
            heartbeats: Heartbeats::new(&points, wiring, orders.epoch(), now),
            writes: Writes::new(points, journal),
            orders,
            agents: AgentLinks::new(site, now),
            protection: Protection::new(site),
            trip,
            relaxer: Relaxer::default(),
            placement: PlacementControl::new(site, wiring),
            yielded_floors: YieldedFloors::default(),
            ledger: Ledger::default(),
            fallbacks: Fallbacks::default(),
            started: now,
            start_notices: start_notices.into_iter().flatten().collect(),
            has_values_to_recall: true,
            disabled_rule,
        };
        priority_arrays::mark_leftovers(&mut dispatcher.writes, was_interrupted);
        *actuation = Actuation::new(site);
        dispatcher.update_actuation(state, actuation);
        dispatcher
    }

    /// Becomes the standby controller, which writes nothing and copies the active controller's orders.
    pub(crate) fn stand_by(&mut self, state: &State, actuation: &mut Actuation, orders: Orders) {
        if self.can_write() || self.placement.is_enabled() {
            let why = "this controller is now the standby";
            self.restart(state, actuation, &Wiring::default(), DispatcherState::default(), why);
        }
        self.orders.replace(state.site(), orders);
        self.has_values_to_recall = true;
        self.update_actuation(state, actuation);
    }

    /// Becomes the active controller, starting from the state that the previous one has `shared`.
    pub(crate) fn take_over(
        &mut self,
        state: &State,
        actuation: &mut Actuation,
        wiring: &Wiring,
        mut shared: DispatcherState,
    ) {
        shared.orders.holds.extend(self.orders.holds_lifted_in(&shared.orders));
        self.restart(state, actuation, wiring, shared, "this controller is now the active one");
        self.agents.challenge_all(state.now());
        self.orders.mark_dirty();
        self.writes.points.update_active(|point| {
            if point.actuator.cooling_loop().is_some() {
                point.inherited = point.record.unconfirmed;
                // This also journals the record, so a record that came from our own store reaches the shared
                // Lease.
                point.settle(point.record.known);
            }
        });
    }

    /// Rebuilds the dispatcher from `stored`. It keeps the journal, since batches may be in flight, the ledger, and the
    /// agents' last reports.
    fn restart(
        &mut self,
        state: &State,
        actuation: &mut Actuation,
        wiring: &Wiring,
        stored: DispatcherState,
        why: &str,
    ) {
        let next = Self::new(state, actuation, wiring, stored, self.trip.clone(), self.disabled_rule);
        let before = std::mem::replace(self, next);
        let unsent = std::mem::replace(&mut self.writes.journal, before.writes.journal);
        self.writes.journal.adopt(unsent);
        self.audit_load(state.now(), "site", None, why);
        (self.agents, self.ledger) = (before.agents, before.ledger);
        let epoch = self.orders.epoch().max(self.agents.highest_epoch().saturating_add(1));
        self.orders.set_epoch(epoch, self.can_write());
    }

    /// Prepares a clean exit. This acts like an operator's stop, but is not stored.
    pub fn prepare_exit(&mut self) {
        self.orders.is_exiting = true;
    }

    /// Notes that this run ends in order, unless some value is still not safe. Returns the ledger's entry for the
    /// unfinished interval.
    pub fn close(&mut self, state: &State) -> Option<LedgerEntry> {
        if self.can_write() && not_safe::points(state, &self.orders, &self.writes.points).next().is_none() {
            self.orders.edit().is_acting = false;
        }
        self.ledger.close(state)
    }

    /// While the Lease is about to run out, acts as on a stop, so that safe values are in place once it may not write.
    pub fn set_losing_lease(&mut self, is_losing_lease: bool) {
        self.orders.is_losing_lease = is_losing_lease;
    }

    /// Prepares a reload by applying an unstored stop to `targets`, which the next site file does not reach
    /// in the same way.
    pub fn release(&mut self, targets: BTreeSet<Entity>) {
        self.orders.released = targets;
    }

    /// Why the `next` site file cannot replace the running one now, if it cannot.
    pub fn reload_blocker(&self, site: &Site, next: &Site) -> Option<String> {
        let scheduled = self.orders.stored().scheduled_holds.iter().map(|its| &its.hold);
        let mut held = self.orders.stored().holds.iter().chain(scheduled).map(|hold| &hold.entity);
        let mut alarms = self.orders.remembered_alarms();
        // An agent returns to its safe cap by itself.
        let unconfirmed = self.writes.points.iter().find(|point| {
            (point.pending.is_some() || point.slot.relinquishing.is_some())
                && point.route != Route::Agent
                && self.orders.released.contains(&point.target())
        });
        if let Some(name) = held.find(|name| site.entity(name).is_some() && next.entity(name).is_none()) {
            Some(format!(
                "{name} is on hold, and the new file has no such id; `unstrand resume {name}` first"
            ))
        } else if let Some(name) = alarms.find(|name| next.point(name).is_none()) {
            Some(format!(
                "{name} is set, and the new file has no such id; wait until it clears, or `unstrand resume {name}` if its source is silent"
            ))
        } else if let Some(point) = unconfirmed {
            let name = site.signal_name(point.signal());
            Some(format!(
                "{name} has not confirmed its safe value; mend the device, or restart the daemon to give it up"
            ))
        } else {
            (self.writes.journal.failure.is_some() || self.has_unstored_orders())
                .then(|| "operators' orders cannot be stored now; mend the data folder's disk".into())
        }
    }
}

/// Orders from operators, feedback from schedulers, and status queries.
impl Dispatcher {
    pub(crate) fn order<'a>(
        &mut self,
        state: &State,
        (order, by, why): (&Order, &str, &str),
        findings: impl Iterator<Item = &'a Finding>,
        recommendations: impl FnOnce() -> Vec<Recommendation>,
    ) -> Reply {
        let (by, why) = (&printable(by), &printable(why));
        let Self { orders, writes, placement, .. } = self;
        let revision = orders.stored().revision + 1;
        let cx = OrderContext {
            by,
            why,
            now: state.now(),
            revision,
            site: state.site(),
            orders,
            writes,
            placement,
        };
        let done = match order {
            Order::Stop => orders::stop(cx),
            Order::Resume(None) => orders::resume(cx),
            Order::Resume(Some(entity)) => orders::resume_entity(cx, state, entity),
            Order::Hold { entity, span, limit } => orders::hold(cx, entity, *span, *limit),
            Order::ScheduleHold { entity, from, span, limit } => {
                orders::schedule_hold(cx, entity, from, *span, *limit)
            }
            Order::CancelHold { entity, from } => orders::cancel_hold(cx, entity, from),
            Order::Mark(marking, ids, span) => orders::mark_findings(cx, findings, *marking, ids, *span),
            Order::Approve(ids) => approvals::approve(cx, &recommendations(), ids),
            Order::Reject(ids, span) => approvals::reject(cx, &recommendations(), ids, *span),
        }?;
        self.orders.edit().revision = revision;
        self.has_values_to_recall |= matches!(order, Order::Resume(Some(_)));
        Ok(done)
    }

    pub(crate) fn check_order(
        &self,
        state: &State,
        order: &Order,
        authority: Authority,
        recommendations: impl FnOnce() -> Vec<Recommendation>,
    ) -> Result<(), Objection> {
        order_checks::check(state, &self.orders, order, authority, recommendations)
    }

    /// Adds to the audit log that a policy or the site file was loaded.
    pub fn audit_load(&mut self, now: Time, name: &str, version: Option<Version>, why: &str) {
        let entry = AuditEntry::new(now, AuditEvent::Loaded, Actor::Unstrand, vec![name.into()], why);
        self.writes.journal.add(AuditEntry { policy_version: version, ..entry });
    }

    /// Journals the changes that were made to a scheduler's weights, and records the failure if the weights
    /// could not be set.
    pub fn on_weights_synced(&mut self, entries: Vec<AuditEntry>, failure: Option<String>) {
        entries.into_iter().for_each(|entry| self.writes.journal.add(entry));
        self.placement.failure = failure;
    }

    pub fn can_write(&self) -> bool {
        !self.writes.points.is_empty()
    }

    /// Whether every write has been confirmed, or has failed.
    pub fn is_settled(&self) -> bool {
        self.writes.is_settled()
    }

    /// Whether some order has not been handed to the journal yet.
    pub fn has_unstored_orders(&self) -> bool {
        self.orders.is_dirty()
    }

    /// The points that a stop or a hold sends to safe values, and that have not confirmed them.
    pub fn not_safe(&self, state: &State) -> Vec<String> {
        not_safe::names(state, not_safe::points(state, &self.orders, &self.writes.points))
    }

    pub fn gains(&self, state: &State) -> Gains {
        Gains::new(state, &self.writes.points)
    }

    pub fn steering(&self, state: &State, plan: &Plan) -> PlacementBands {
        self.placement.steering(state, plan, &self.orders)
    }

    pub(crate) fn status(&self, state: &State, plan: &Plan) -> ControlStatus {
        let highest =
            self.writes.points.highest_mode.max(self.placement.highest_mode()).unwrap_or(ActMode::DryRun);
        let stopped = self.orders.stored().stopped.clone();
        ControlStatus {
            mode: if stopped.is_some() { ControlMode::Stopped } else { highest.into() },
            stopped,
            holds: self.orders.holds(state.now()).cloned().collect(),
            scheduled_holds: self.orders.stored().scheduled_holds.clone(),
            freezes: (state.site().act.freezes.iter())
                .filter(|freeze| freeze.is_in_force(state.site(), state.now()))
                .map(|freeze| freeze.description.clone())
                .collect(),
            alerts: self.alerts(state, plan).finish(),
            not_safe: self.not_safe(state),
            revision: self.orders.stored().revision,
            lease: None,
        }
    }

    fn alerts<'a>(&self, state: &'a State, plan: &Plan) -> Alerts<'a> {
        let (mut alerts, now) = (Alerts::new(state), state.now());
        let agent_fault = |node| self.agents.fault(state, node, self.orders.epoch());
        // Right after a start, agents and sources have had no time to report.
        let are_reports_due = now - self.started >= MAX_ORDER_AGE;
        if let Some(why) = &self.writes.journal.failure {
            let message = format!("nothing is loosened, because {why}. It is tried again at every tick");
            alerts.raise(AlertKind::Journal, Entity::Site, message);
        }
        if let Some(why) = &self.placement.failure {
            alerts.raise(AlertKind::Scheduler, Entity::Site, why);
        }
        for node in self.writes.points.agents.iter().map(|agent| agent.node) {
            if let Some(fault) =
                agent_fault(node).filter(|_| are_reports_due || self.agents.status(node, now).is_some())
            {
                alerts.raise(AlertKind::Agent, node, fault);
            }
        }
        let points = self.writes.points.active_points();
        points
            .filter(|point| point.agent(state.site()).and_then(agent_fault).is_none())
            .for_each(|point| alerts.check_point(point));
        for id in self.heartbeats.unanswered(now) {
            alerts.raise(
                AlertKind::Heartbeat,
                id,
                "its heartbeat is not read back; check that the point is writable",
            );
        }
        for &notice in self.start_notices.iter().filter(|_| now - self.started < alerts::EVENT_SHOWN_FOR) {
            alerts.raise(AlertKind::Restart, Entity::Site, notice);
        }
        for point in not_safe::points(state, &self.orders, &self.writes.points) {
            if (point.pending.and(point.record.last_write))
                .or(point.slot.relinquishing.map(|pending| pending.since))
                .map_or(are_reports_due, |sent| now - sent >= CONFIRMATION_TIME)
            {
                let what = point.signal().signal.name();
                let message = format!(
                    "its {what} has not confirmed the safe value that a stop or a hold asks for; set it at the device"
                );
                alerts.raise(AlertKind::NotSafe, not_safe::entity(state, point), message);
            }
        }
        self.yielded_floors.raise_alerts(state.site(), &mut alerts);
        alerts.check_redundancy();
        alerts.check_alarms(are_reports_due);
        if self.can_write() {
            alerts.check_limits(plan, self.protection.persistent_overloads(state), are_reports_due);
            alerts.check_dew_point(are_reports_due);
            alerts.check_cooling(plan);
            alerts.check_sensors(are_reports_due);
        }
        alerts
    }

    /// Adds operators' marks to findings.
    pub(crate) fn mark_findings(&self, findings: &mut [Finding], now: Time) {
        self.orders.mark_findings(findings, now);
    }

    /// Sets the status of each recommendation. A recommendation that nothing can carry out stays `proposed`.
    pub(crate) fn set_statuses(&self, input: PlanningInput, recommendations: &mut [Recommendation]) {
        let (site, now) = (input.site(), input.now());
        let Self { writes, orders, agents, protection, fallbacks, .. } = self;
        let interlocks = Interlocks { input, orders, agents, protection, fallbacks };
        for recommendation in recommendations {
            recommendation.rejected = orders.rejection_of(site, &writes.points, recommendation, now).cloned();
            if recommendation.rejected.is_some() {
                recommendation.status = RecommendationStatus::Rejected;
            } else if let Some(status) = self.placement.status(site, orders, recommendation, now) {
                recommendation.status = status;
            } else if let Some(index) =
                self.can_write().then(|| writes.points.index_for(site, recommendation)).flatten()
            {
                recommendation.status = interlocks.status(writes, index, recommendation);
            }
        }
    }
}
