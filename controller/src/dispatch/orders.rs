//! What operators tell the controller: stop, resume and hold, and what they think of its results.

use unstrand_model::entity::{Entity, EntityKind};
use unstrand_model::journal::{AuditEntry, AuditEvent, Hold, Orders, Stop};
use unstrand_model::message::Sample;
use unstrand_model::problem::printable;
use unstrand_model::signal::Signal;
use unstrand_model::time::{Span, Time};
use unstrand_model::units::Watts;

use super::{Dispatcher, Marking};
use crate::Controller;
use crate::state::State;

pub(super) const MAX_HOLD: Span = Span::minutes(90 * 24 * 60);
/// A hold is said again at every look, so this only has to outlast a restart.
const HOLD_STANDS: Span = Span::minutes(10);
/// The end of a hold that an operator has lifted, which the audit log has already.
const RESUMED: Time = Time(0);
const HOLDABLE: [EntityKind; 5] =
    [EntityKind::Site, EntityKind::Feed, EntityKind::CoolingLoop, EntityKind::Rack, EntityKind::Node];

#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    Stop,
    /// Ends the stop, or else an entity's hold and our yielding of its setpoints.
    Resume(Option<String>),
    Hold {
        entity: String,
        span: Span,
        limit: Option<Watts>,
    },
    /// Recommendations by id, or all that wait in an entity by its id.
    Approve(Vec<String>),
    /// The same, to keep their targets from being loosened for a time.
    Reject(Vec<String>, Option<Span>),
    /// Findings by id.
    Mark(Marking, Vec<String>, Option<Span>),
}

impl Dispatcher {
    /// Returns what was done, or why nothing was. The next step must be a tick.
    pub fn order(
        &mut self,
        controller: &Controller,
        order: &Order,
        by: &str,
        why: &str,
    ) -> Result<String, String> {
        let (state, by) = (controller.state(), printable(by));
        let (site, now) = (state.site(), state.now());
        let mut entry = AuditEntry::new(now, AuditEvent::Resumed, &by, vec!["site".into()], why);
        let done = match order {
            Order::Approve(ids) => return self.approve(controller, ids, &by, &entry.why),
            Order::Reject(ids, span) => return self.reject(controller, ids, *span, &by, &entry.why),
            Order::Mark(marking, ids, span) => {
                return self.mark(controller, *marking, ids, *span, &by, &entry.why);
            }
            Order::Stop => {
                entry.event = AuditEvent::Stopped;
                self.orders.stopped.get_or_insert(Stop { since: now, by });
                self.approvals.clear();
                self.helm.approve(None);
                "Stopped: every value in reach goes to its safe one, until `unstrand resume`.".into()
            }
            Order::Resume(None) if self.orders.stopped.take().is_some() => "Resumed.".into(),
            Order::Resume(None) => return Ok("It was not stopped. To end a hold, name its entity.".into()),
            Order::Resume(Some(name)) => {
                let was_held = self.orders.holds.iter().any(|hold| hold.entity == *name && hold.until > now);
                // A hold may have outlived its entity.
                let entity = if was_held { site.entity(name) } else { Some(site.find(name, &HOLDABLE)?) };
                if !entity.is_some_and(|entity| self.release(entity)) && !was_held {
                    return Ok(format!("{name} was neither on hold nor taken over."));
                }
                self.orders
                    .holds
                    .iter_mut()
                    .filter(|hold| hold.entity == *name)
                    .for_each(|hold| hold.until = RESUMED);
                entry.targets = vec![name.clone()];
                format!("{name} is back under control.")
            }
            Order::Hold { entity: name, span, limit } => {
                let entity = site.find(name, &HOLDABLE)?;
                check_hold(&state, entity, *span, *limit)?;
                // To extend a hold must not lift its limit.
                let earlier = self.orders.holds.extract_if(.., |hold| hold.entity == *name).last();
                let (until, limit) =
                    (now + *span, limit.map(|limit| limit.0).or(earlier.and_then(|hold| hold.limit)));
                self.orders.holds.push(Hold { entity: name.clone(), until, limit, by });
                (entry.event, entry.targets, entry.to, entry.unit) =
                    (AuditEvent::Held, vec![name.clone()], limit, limit.map(|_| "W".into()));
                entry.why = format!("for {span}{}{}", if why.is_empty() { "" } else { ": " }, entry.why);
                let within =
                    limit.map(|limit| format!(" Its limit is {}.", Watts(limit))).unwrap_or_default();
                format!("{name} is on hold for {span}, with all that depends on it.{within}")
            }
        };
        self.journal.note(entry);
        self.has_new_orders = true;
        Ok(done)
    }

    /// Takes back the setpoints of a loop that someone else had changed. Returns whether there were any.
    fn release(&mut self, entity: Entity) -> bool {
        let mut has_any = false;
        self.points.change_stirred(|point| {
            if point.signal.entity == entity && point.record.is_yielded {
                (point.record.is_yielded, point.is_dirty, has_any) = (false, true, true);
            }
        });
        has_any
    }

    /// Holds reach the controller as readings, so that history has them and a replay leaves the same time out.
    pub fn hold_samples(&mut self, site: &unstrand_model::site::Site, now: Time) -> Vec<Sample> {
        let sample = |hold: &Hold| {
            let value = Ok(f64::from(u8::from(now < hold.until)));
            Some(Sample {
                signal: Signal::Maintenance.of(site.entity(&hold.entity)?),
                time: now,
                value,
                fresh_for: HOLD_STANDS,
            })
        };
        let samples = self.orders.holds.iter().filter_map(sample).collect();
        let ended: Vec<_> = self.orders.holds.extract_if(.., |hold| now >= hold.until).collect();
        self.has_new_orders |= !ended.is_empty();
        for hold in ended.iter().filter(|hold| hold.until != RESUMED) {
            self.journal.note(AuditEntry::new(
                now,
                AuditEvent::Resumed,
                super::UNSTRAND,
                vec![hold.entity.clone()],
                "its hold has run out",
            ));
        }
        // What a technician set during the hold was no takeover.
        for entity in ended
            .iter()
            .filter_map(|hold| site.entity(&hold.entity))
            .flat_map(|top| site.with_dependants(top))
        {
            if entity.kind() == EntityKind::CoolingLoop {
                self.release(entity);
            }
        }
        samples
    }
}

fn check_hold(state: &State, entity: Entity, span: Span, limit: Option<Watts>) -> Result<(), String> {
    let usual = match entity {
        Entity::Feed(feed) => Some(state.site()[feed].limit),
        _ => state.site().contracted_power,
    };
    match limit {
        _ if span > MAX_HOLD => Err(format!("a hold lasts at most {MAX_HOLD}")),
        Some(_) if !matches!(entity, Entity::Feed(_) | Entity::Site) => {
            Err("only a feed or `site` takes a limit".into())
        }
        Some(limit) if let Some(usual) = usual.filter(|&usual| limit > usual) => {
            Err(format!("{limit} is above its usual limit of {usual}; a hold can only lower that"))
        }
        _ => Ok(()),
    }
}

/// Our holds that `later` has no more, as lifted ones, so that the state hears of their end.
pub(super) fn lifted_holds(ours: &Orders, later: &Orders) -> Vec<Hold> {
    let lifted = ours.holds.iter().filter(|hold| later.holds.iter().all(|kept| kept.entity != hold.entity));
    lifted.map(|hold| Hold { until: RESUMED, ..hold.clone() }).collect()
}
