//! The operators' orders that are in force: a stop, holds, rejections, and marks on findings.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use unstrand_model::entity::{Entity, EntityKind};
use unstrand_model::journal::{Actor, AuditEntry, AuditEvent, Hold, Orders, Rejection, ScheduledHold, Stop};
use unstrand_model::message::Sample;
use unstrand_model::report::{Finding, Mark, Name, Recommendation};
use unstrand_model::signal::Signal;
use unstrand_model::site::{ActionKind, Site};
use unstrand_model::time::{Span, Time};
use unstrand_model::units::Watts;

use super::journal::Journal;
use super::points::Points;
use crate::by_target::Target;

/// A hold's sample is repeated with every record, so it only has to stay fresh across a restart.
const HOLD_FRESH_FOR: Span = Span::minutes(10);
/// The end time given to a hold that an operator has lifted, which the audit log records already.
const LIFTED: Time = Time(0);

/// While an order has a length, the clock is stored this often.
const CLOCK_INTERVAL: Span = Span::minutes(1);
/// A start whose clock is further than this from the stored one cannot tell a long pause from a wrong clock.
const MAX_CLOCK_GAP: Span = Span::minutes(5);

pub(super) struct OrderBook {
    stored: Orders,
    /// Whether `stored` has changed since it was last handed to the journal.
    is_dirty: bool,
    /// The rejections of `stored`, by target.
    rejected: BTreeMap<Target, Mark>,
    /// These three act like a stop that is not stored. The first two stop everything, before an exit or before the Lease
    /// runs out. The third stops some targets before a reload.
    pub is_exiting: bool,
    pub is_losing_lease: bool,
    pub released: BTreeSet<Entity>,
    /// When each entity's hold last ended, or its setpoints were last taken back, on an operator's order.
    pub resumed: BTreeMap<String, Time>,
}

impl OrderBook {
    pub fn new(site: &Site, stored: Orders, is_dirty: bool) -> Self {
        let mut book = Self {
            stored,
            is_dirty,
            rejected: BTreeMap::new(),
            is_exiting: false,
            is_losing_lease: false,
            released: BTreeSet::new(),
            resumed: BTreeMap::new(),
        };
        book.index_rejections(site);
        book
    }

    pub fn stored(&self) -> &Orders {
        &self.stored
    }

    /// Borrows the orders for a change, which goes into the journal's next batch. Rejections must be changed
    /// through their own methods.
    pub fn edit(&mut self) -> &mut Orders {
        self.is_dirty = true;
        &mut self.stored
    }

    pub fn is_dirty(&self) -> bool {
        self.is_dirty
    }

    pub fn mark_dirty(&mut self) {
        self.is_dirty = true;
    }

    pub fn take_if_changed(&mut self, now: Time) -> Option<Orders> {
        let has_lengths = !(self.stored.holds.is_empty() && self.stored.rejections.is_empty());
        let is_clock_due =
            has_lengths && self.stored.stored_at.is_none_or(|then| now - then >= CLOCK_INTERVAL);
        (std::mem::take(&mut self.is_dirty) || is_clock_due).then(|| {
            self.stored.stored_at = Some(now);
            self.stored.clone()
        })
    }

    /// At a start, gives each hold and rejection the time that it had left when it was stored, unless the clock shows only
    /// a short pause. Returns whether any end was moved.
    pub fn allow_for_clock_gap(&mut self, site: &Site, now: Time, journal: &mut Journal) -> bool {
        let Some(then) = self.stored.stored_at.filter(|&then| (now - then).0.abs() > MAX_CLOCK_GAP.0) else {
            return false;
        };
        let mut has_moved = false;
        for hold in self.stored.holds.iter_mut().filter(|hold| hold.until > then) {
            let left = hold.until - then;
            (hold.until, has_moved) = (now + left, true);
            let why =
                format!("it lasts until {}, since only the time in which unstrand runs counts", hold.until);
            journal.add(AuditEntry::new(
                now,
                AuditEvent::Held,
                Actor::Unstrand,
                vec![hold.entity.clone()],
                &why,
            ));
        }
        self.stored.rejections.retain(|rejection| rejection.mark.is_active(then));
        for until in self.stored.rejections.iter_mut().flat_map(|rejection| &mut rejection.mark.until) {
            (*until, has_moved) = (now + (*until - then), true);
        }
        self.index_rejections(site);
        self.is_dirty |= has_moved;
        has_moved
    }

    /// Agents obey only the controller with the highest epoch.
    pub fn epoch(&self) -> u64 {
        self.stored.epoch
    }

    /// Sets the epoch. The change is journalled only if this controller can write.
    pub fn set_epoch(&mut self, epoch: u64, can_write: bool) {
        (self.stored.epoch, self.is_dirty) = (epoch, self.is_dirty || can_write);
    }

    /// Replaces these orders with another controller's.
    pub fn replace(&mut self, site: &Site, mut orders: Orders) {
        orders.holds.extend(self.holds_lifted_in(&orders));
        *self.edit() = orders;
        self.index_rejections(site);
    }

    pub fn is_stopped(&self) -> bool {
        self.is_exiting || self.is_losing_lease || self.stored.stopped.is_some()
    }

    pub fn stops(&self, target: Entity) -> bool {
        self.is_stopped() || self.released.contains(&target)
    }

    /// Whether a stop or a rejection rules out a relaxing write.
    pub fn forbids(&self, target: Target, now: Time) -> bool {
        self.stops(target.1) || self.rejection(target, now).is_some()
    }

    /// Why unstrand gives up a target without an operator's order, if it does.
    pub fn release_reason(&self, target: Entity) -> Option<&'static str> {
        let is_released = self.released.contains(&target);
        (self.is_exiting.then_some("unstrand is exiting"))
            .or(self.is_losing_lease.then_some("the Lease cannot be renewed"))
            .or(is_released.then_some("the new site file reaches it no longer, or in another way"))
    }

    pub fn holds(&self, now: Time) -> impl Iterator<Item = &Hold> {
        self.stored.holds.iter().filter(move |hold| hold.until > now)
    }

    pub fn hold_limits(&self, site: &Site, now: Time) -> BTreeMap<Entity, Watts> {
        self.holds(now).filter_map(|hold| Some((site.entity(&hold.entity)?, Watts(hold.limit?)))).collect()
    }

    pub fn lift_hold(&mut self, entity: &str) {
        self.edit()
            .holds
            .iter_mut()
            .filter(|hold| hold.entity == entity)
            .for_each(|hold| hold.until = LIFTED);
    }

    /// Returns the holds that `later` no longer has, marked as lifted, so that one last sample reports their
    /// end to the state.
    pub fn holds_lifted_in(&self, later: &Orders) -> Vec<Hold> {
        let is_gone = |hold: &&Hold| later.holds.iter().all(|kept| kept.entity != hold.entity);
        self.stored.holds.iter().filter(is_gone).map(|hold| Hold { until: LIFTED, ..hold.clone() }).collect()
    }

    /// Holds reach the state as samples, so that the history records them and a replay excludes the same
    /// periods.
    pub fn hold_samples(&self, site: &Site, now: Time) -> Vec<Sample> {
        let sample = |hold: &Hold| {
            let (signal, is_on) = (Signal::Maintenance.of(site.entity(&hold.entity)?), now < hold.until);
            Some(Sample { signal, time: now, value: Ok(f64::from(is_on)), fresh_for: HOLD_FRESH_FOR })
        };
        self.stored.holds.iter().filter_map(sample).collect()
    }

    /// Turns each scheduled hold whose time has come into a hold. One whose whole period was missed is dropped.
    pub fn begin_scheduled_holds(&mut self, now: Time, journal: &mut Journal) {
        for ScheduledHold { hold, .. } in
            Vec::from_iter(self.stored.scheduled_holds.extract_if(.., |its| its.from <= now))
        {
            let (event, why) = match hold.until > now {
                true => (AuditEvent::Held, format!("as scheduled, until {}", hold.until)),
                false => {
                    (AuditEvent::Cancelled, "its scheduled hold passed while unstrand was not running".into())
                }
            };
            let entry =
                AuditEntry::new(now, event, Actor::Operator(&hold.by), vec![hold.entity.clone()], &why);
            journal.add(AuditEntry { to: hold.limit, unit: hold.limit.map(|_| "W".into()), ..entry });
            self.is_dirty = true;
            if hold.until > now {
                self.stored.holds.retain(|earlier| earlier.entity != hold.entity || earlier.until > now);
                self.stored.add_hold(hold);
            }
        }
    }

    pub fn expire_holds(&mut self, site: &Site, now: Time, points: &mut Points, journal: &mut Journal) {
        for hold in self.stored.holds.extract_if(.., |hold| now >= hold.until) {
            self.is_dirty = true;
            // What a technician set during the hold was not meant to override us.
            let covered = site.entity(&hold.entity).into_iter().flat_map(|top| site.with_dependants(top));
            for cooling in covered.filter(|entity| entity.kind() == EntityKind::CoolingLoop) {
                points.reclaim(cooling);
            }
            if hold.until != LIFTED {
                let why = "its hold has run out";
                journal.add(AuditEntry::new(
                    now,
                    AuditEvent::Resumed,
                    Actor::Unstrand,
                    vec![hold.entity],
                    why,
                ));
            }
        }
    }

    /// The points whose last known alarm or leak is set.
    pub fn remembered_alarms(&self) -> impl Iterator<Item = &String> {
        let is_alarm = |name: &str| Signal::from_point_name(name).is_some_and(Signal::is_alarm);
        let alarms =
            self.stored.remembered.iter().filter(move |(name, each)| each.value.is_some() && is_alarm(name));
        alarms.map(|(name, _)| name)
    }

    /// Stops all control if a hold or an alarm names an entity that the site file no longer has. The equipment may have
    /// been renamed, and its new name is unknown.
    pub fn stop_for_unknown_entities(&mut self, site: &Site, now: Time, journal: &mut Journal) {
        let unknown = self.stored.holds.extract_if(.., |hold| site.entity(&hold.entity).is_none());
        let scheduled =
            self.stored.scheduled_holds.extract_if(.., |its| site.entity(&its.hold.entity).is_none());
        let unknown = unknown.chain(scheduled.map(|its| its.hold));
        let why = "it is on hold, but the site file no longer has it; hold what took its place, and resume";
        let mut unknown =
            Vec::from_iter(unknown.filter(|hold| hold.until > now).map(|hold| (hold.entity, why)));
        let why = "it was set, but the site file no longer has it; check the equipment, and resume";
        unknown.extend(
            self.remembered_alarms()
                .filter(|name| site.point(name).is_none())
                .map(|name| (name.clone(), why)),
        );
        for (name, why) in unknown {
            journal.add(AuditEntry::new(now, AuditEvent::Stopped, Actor::Unstrand, vec![name], why));
            self.stored.stopped.get_or_insert(Stop::automatic(now, Actor::Unstrand));
        }
    }

    pub fn rejection(&self, target: Target, now: Time) -> Option<&Mark> {
        self.rejected.get(&rejection_key(target)).filter(|mark| mark.is_active(now))
    }

    /// The rejection that applies to a recommendation, if any. A protective recommendation is never rejected.
    pub fn rejection_of(
        &self,
        site: &Site,
        points: &Points,
        recommendation: &Recommendation,
        now: Time,
    ) -> Option<&Mark> {
        let target = (!self.rejected.is_empty()).then(|| site.entity(&recommendation.target))??;
        self.rejection((recommendation.kind, target), now)
            .filter(|_| !points.is_protective(site, recommendation))
    }

    /// Whether a rejection that is still in force named this entity itself.
    pub fn was_rejected_by_name(&self, id: &str, now: Time) -> bool {
        self.stored.rejections.iter().any(|each| each.mark.is_active(now) && each.parts.contains(id))
    }

    pub fn add_rejection(&mut self, site: &Site, rejection: Rejection) {
        let (now, rejections) = (rejection.mark.time, &mut self.edit().rejections);
        rejections.retain(|earlier| earlier.mark.is_active(now));
        rejections.push(rejection);
        self.index_rejections(site);
    }

    pub fn lift_rejections<'a>(
        &mut self,
        site: &Site,
        recommendations: impl Iterator<Item = &'a Recommendation>,
    ) {
        let lifted: HashSet<_> = recommendations.map(|each| (each.kind, &each.target)).collect();
        let lifts_ranking = lifted.iter().any(|each| each.0 == ActionKind::Placement);
        for rejection in &mut self.stored.rejections {
            let is_lifted = |(kind, target): &mut (ActionKind, Name)| {
                lifted.contains(&(*kind, target)) || (lifts_ranking && *kind == ActionKind::Placement)
            };
            self.is_dirty |= rejection.targets.extract_if(.., is_lifted).count() > 0;
        }
        self.stored.rejections.retain(|rejection| !rejection.targets.is_empty());
        self.index_rejections(site);
    }

    fn index_rejections(&mut self, site: &Site) {
        self.rejected.clear();
        for Rejection { targets, mark, .. } in &self.stored.rejections {
            let keys =
                targets.iter().filter_map(|(kind, name)| Some(rejection_key((*kind, site.entity(name)?))));
            self.rejected.extend(keys.map(|key| (key, mark.clone())));
        }
    }

    /// Adds to each finding its acknowledgement or its silence.
    pub fn mark_findings(&self, findings: &mut [Finding], now: Time) {
        let by_id: HashMap<_, _> =
            self.stored.findings.iter().map(|marked| ((&*marked.id, marked.is_silenced), marked)).collect();
        for finding in findings {
            let mark = |is_silenced| {
                let marked =
                    by_id.get(&(&*finding.id, is_silenced)).filter(|marked| marked.applies(finding, now));
                marked.map(|marked| marked.mark.clone())
            };
            // An acknowledgement shows again once a silence has ended.
            let silenced = mark(true);
            (finding.acknowledged, finding.silenced) = (mark(false).filter(|_| silenced.is_none()), silenced);
        }
    }
}

/// The ranking of nodes is one decision, so all placements share one key.
fn rejection_key((kind, target): Target) -> Target {
    (kind, if kind == ActionKind::Placement { Entity::Site } else { target })
}
