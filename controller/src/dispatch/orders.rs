//! Carries out the orders that operators give: stop, resume and hold, and marks on findings.

use std::collections::{BTreeMap, HashMap};

use unstrand_model::entity::{Entity, EntityKind};
use unstrand_model::journal::{Actor, AuditEntry, AuditEvent, Hold, MarkedFinding, ScheduledHold, Stop};
use unstrand_model::problem::printable;
use unstrand_model::report::{Finding, Mark};
use unstrand_model::signal::SignalId;
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};
use unstrand_model::units::Watts;

use super::order_book::OrderBook;
use super::placement::PlacementControl;
use super::remembered_values;
use super::writes::Writes;
use crate::state::State;

const MAX_HOLD: Span = Span::days(90);
const MAX_SCHEDULED_HOLDS: usize = 1000;
/// A second `resume` of one entity within this time is taken for a repeat of the first, and clears nothing.
const REPEAT_TIME: Span = Span::minutes(1);
const HOLDABLE: [EntityKind; 5] =
    [EntityKind::Site, EntityKind::Feed, EntityKind::CoolingLoop, EntityKind::Rack, EntityKind::Node];

#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    Stop,
    /// Ends the stop. With an entity, it instead ends that entity's hold and takes back control of its
    /// overridden setpoints. If it has neither, its remembered values are cleared. With a point, only
    /// that point's remembered value is cleared.
    Resume(Option<String>),
    Hold {
        entity: String,
        span: Span,
        limit: Option<Watts>,
    },
    /// A hold that begins at a later time, which is written as [`Site::parse_time`] reads it.
    ScheduleHold {
        entity: String,
        from: String,
        span: Span,
        limit: Option<Watts>,
    },
    /// Cancels the entity's hold that is scheduled for this time.
    CancelHold {
        entity: String,
        from: String,
    },
    /// Each id names a recommendation, or an entity with all the recommendations within it.
    Approve(Vec<String>),
    /// The ids are as for `Approve`. Their targets are not relaxed for a time.
    Reject(Vec<String>, Option<Span>),
    /// Each id names a finding.
    Mark(Marking, Vec<String>, Option<Span>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marking {
    Acknowledge,
    Silence,
    /// Removes an acknowledgement or a silence.
    Reopen,
}

/// What was done, or why nothing was, in words for the operator.
pub type Reply = Result<String, String>;

/// Who gives an order, why and when, with the parts of the dispatcher that orders change.
pub(super) struct OrderContext<'a> {
    pub by: &'a str,
    pub why: &'a str,
    pub now: Time,
    /// The revision that the orders will have if this one is taken.
    pub revision: u64,
    pub site: &'a Site,
    pub orders: &'a mut OrderBook,
    pub writes: &'a mut Writes,
    pub placement: &'a mut PlacementControl,
}

impl OrderContext<'_> {
    fn entry(&self, event: AuditEvent, target: &str, why: &str) -> AuditEntry {
        AuditEntry::new(self.now, event, Actor::Operator(self.by), vec![target.into()], why)
    }

    /// Returns the order as a [`Mark`], with the text for its audit entry.
    pub fn mark(&self, span: Option<Span>) -> Result<(Mark, String), String> {
        if span > Some(MAX_HOLD) {
            return Err(format!("that lasts at most {MAX_HOLD}"));
        }
        let (by, note, until) = (self.by.into(), self.why.to_owned(), span.map(|span| self.now + span));
        let parts = span.map(|span| format!("for {span}")).into_iter();
        let words = Vec::from_iter(parts.chain((!note.is_empty()).then(|| note.clone()))).join(": ");
        Ok((Mark { by, note, time: self.now, until }, words))
    }
}

pub(super) fn stop(cx: OrderContext) -> Reply {
    cx.orders.edit().stopped = Some(Stop { since: cx.now, by: cx.by.into(), revision: cx.revision });
    cx.writes.approvals.clear();
    cx.placement.set_approved(None);
    let entry = cx.entry(AuditEvent::Stopped, "site", cx.why);
    cx.writes.journal.add(entry);
    Ok("Stopped: what unstrand has loosened goes back to its safe value, until `unstrand resume`. No flow rises on a loop that leaks.".into())
}

pub(super) fn resume(cx: OrderContext) -> Reply {
    if cx.orders.stored().stopped.is_none() {
        return Ok("It was not stopped. To end a hold, name its entity.".into());
    }
    cx.orders.edit().stopped = None;
    let entry = cx.entry(AuditEvent::Resumed, "site", cx.why);
    cx.writes.journal.add(entry);
    Ok("Resumed.".into())
}

pub(super) fn resume_entity(cx: OrderContext, state: &State, name: &str) -> Reply {
    let was_held = cx.orders.holds(cx.now).any(|hold| hold.entity == name);
    if let Some(point) = cx.site.point(name).filter(|_| !was_held && cx.site.entity(name).is_none()) {
        return Ok(clear_remembered(cx, state, name, |each| *each == point)
            .unwrap_or_else(|| format!("{name} has no remembered value.")));
    }
    // The site file may no longer have the entity that a hold names.
    let entity = if was_held { cx.site.entity(name) } else { Some(cx.site.find(name, &HOLDABLE)?) };
    let own_points = cx.writes.points.active_points().filter(|point| Some(point.target()) == entity);
    let outranked = own_points.filter_map(|point| point.slot.outranked_at()).min().map(|priority| {
        format!("a setpoint of {name} is still commanded at priority {priority}; release that in the building system, and resume again")
    });
    if !entity.is_some_and(|entity| cx.writes.points.reclaim(entity)) && !was_held {
        if let Some(why) = outranked {
            return Err(why);
        }
        if cx.orders.resumed.get(name).is_some_and(|&time| cx.now - time < REPEAT_TIME) {
            return Ok(format!("{name} has just been resumed. To clear a remembered value, name its point."));
        }
        return Ok(clear_remembered(cx, state, name, |each| Some(each.entity) == entity).unwrap_or_else(
            || format!("{name} was neither on hold nor taken over, and has no remembered value."),
        ));
    }
    cx.orders.lift_hold(name);
    cx.orders.resumed.insert(name.into(), cx.now);
    let entry = cx.entry(AuditEvent::Resumed, name, cx.why);
    cx.writes.journal.add(entry);
    let stop = if cx.orders.stored().stopped.is_some() { " The stop of the whole site goes on." } else { "" };
    let exception = outranked.map(|why| format!(" But {why}.")).unwrap_or_default();
    Ok(format!("{name} is back under control.{exception}{stop}"))
}

/// Returns what was cleared in words, if anything was.
fn clear_remembered(
    cx: OrderContext,
    state: &State,
    name: &str,
    is_named: impl Fn(&SignalId) -> bool,
) -> Option<String> {
    let cleared = Some(remembered_values::clear(state, cx.orders, is_named).join(" and "))
        .filter(|names| !names.is_empty())?;
    let why = format!("cleared the remembered {cleared}: {}", cx.why);
    let entity = cx.site.point(name).map_or(name, |point| state.name_of(point.entity));
    let entry = cx.entry(AuditEvent::Resumed, entity, why.trim_end_matches(": "));
    cx.writes.journal.add(entry);
    Some(format!(
        "Cleared the remembered {cleared}. Until its source reports again, unstrand acts without it, even during a stop."
    ))
}

pub(super) fn hold(cx: OrderContext, name: &str, span: Span, limit: Option<Watts>) -> Reply {
    check_hold(cx.site, cx.site.find(name, &HOLDABLE)?, span, limit)?;
    // Extending a hold must not lift its limit.
    let holds = &mut cx.orders.edit().holds;
    let earlier = holds.extract_if(.., |hold| hold.entity == name).last();
    let limit = limit.map(|limit| limit.0).or(earlier.and_then(|hold| hold.limit));
    holds.push(Hold {
        entity: name.into(),
        until: cx.now + span,
        limit,
        by: cx.by.into(),
        revision: cx.revision,
    });

    let entry = cx.entry(AuditEvent::Held, name, "");
    let (unit, why) = (limit.map(|_| "W".into()), cx.mark(Some(span))?.1);
    cx.writes.journal.add(AuditEntry { to: limit, unit, why, ..entry });
    let within = limit.map(|limit| format!(" Its limit is {}.", Watts(limit))).unwrap_or_default();
    Ok(format!("{name} is on hold for {span}, with all that depends on it.{within}"))
}

pub(super) fn schedule_hold(
    cx: OrderContext,
    name: &str,
    from: &str,
    span: Span,
    limit: Option<Watts>,
) -> Reply {
    check_hold(cx.site, cx.site.find(name, &HOLDABLE)?, span, limit)?;
    let from = cx.site.parse_time(from).map_err(|why| printable(&why))?;
    if from <= cx.now {
        return Err(format!("{from} has passed; for a hold that begins now, give no start"));
    } else if cx.orders.stored().scheduled_holds.len() >= MAX_SCHEDULED_HOLDS {
        return Err(format!(
            "at most {MAX_SCHEDULED_HOLDS} holds can be scheduled; cancel some with `unstrand hold --cancel`"
        ));
    }
    let (until, limit) = (from + span, limit.map(|limit| limit.0));
    let hold = Hold { entity: name.into(), until, limit, by: cx.by.into(), revision: cx.revision };
    cx.orders.edit().scheduled_holds.push(ScheduledHold { from, hold });
    let entry = cx.entry(AuditEvent::HoldScheduled, name, &format!("from {from} {}", cx.mark(Some(span))?.1));
    cx.writes.journal.add(AuditEntry { to: limit, unit: limit.map(|_| "W".into()), ..entry });
    Ok(format!(
        "{name} will be on hold from {from} until {until}. `unstrand hold {name} --from {from} --cancel` cancels that."
    ))
}

pub(super) fn cancel_hold(cx: OrderContext, name: &str, from: &str) -> Reply {
    let from = cx.site.parse_time(from).map_err(|why| printable(&why))?;
    let is_named = |its: &ScheduledHold| its.hold.entity == name && its.from == from;
    if !cx.orders.stored().scheduled_holds.iter().any(is_named) {
        return Err(printable(&format!(
            "{name} has no hold that is scheduled for {from}; `unstrand status` lists them"
        )));
    }
    cx.orders.edit().scheduled_holds.retain(|its| !is_named(its));
    let why = format!("its hold from {from}: {}", cx.why);
    let entry = cx.entry(AuditEvent::Cancelled, name, why.trim_end_matches(": "));
    cx.writes.journal.add(entry);
    Ok(format!("Cancelled the hold of {name} from {from}."))
}

fn check_hold(site: &Site, entity: Entity, span: Span, limit: Option<Watts>) -> Result<(), String> {
    let usual = if let Entity::Feed(feed) = entity { Some(site[feed].limit) } else { site.contracted_power };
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

pub(super) fn mark_findings<'a>(
    cx: OrderContext,
    open: impl Iterator<Item = &'a Finding>,
    marking: Marking,
    ids: &[String],
    span: Option<Span>,
) -> Reply {
    let (open, (mark, words)): (HashMap<_, _>, _) =
        (open.map(|each| (&each.id, each)).collect(), cx.mark(span)?);
    let unknown = |id: &String| {
        format!("no open finding has the id `{}`; `unstrand findings` lists them", printable(id))
    };
    let named = ids.iter().map(|id| open.get(id).map(|&finding| (id, finding)).ok_or_else(|| unknown(id)));
    let named: BTreeMap<_, _> = named.collect::<Result<_, _>>()?;
    let (event, done) = match marking {
        Marking::Silence if span.is_none() => return Err("a silence needs `for`, such as 4h".into()),
        Marking::Silence => (AuditEvent::Silenced, "Silenced"),
        Marking::Acknowledge => (AuditEvent::Acknowledged, "Acknowledged"),
        Marking::Reopen => (AuditEvent::Reopened, "Reopened"),
    };
    // Drop the marks that are being replaced, and those that no longer apply to anything.
    cx.orders.edit().findings.retain(|marked| {
        let is_in_use = match open.get(&marked.id) {
            Some(finding) => marked.applies(finding, cx.now),
            None => marked.is_silenced && marked.mark.is_active(cx.now),
        };
        let outlasts_silence = marking == Marking::Silence && !marked.is_silenced;
        is_in_use && (outlasts_silence || !named.contains_key(&marked.id))
    });
    for finding in named.values() {
        let entry = cx.entry(event, &finding.entity, format!("{} {words}", finding.pattern).trim());
        cx.writes.journal.add(AuditEntry { policy_version: finding.policy_version.clone(), ..entry });
        if marking != Marking::Reopen {
            let (id, since, is_silenced) = (finding.id.clone(), finding.since, marking == Marking::Silence);
            cx.orders.edit().findings.push(MarkedFinding {
                id,
                since,
                is_silenced,
                mark: mark.clone(),
                revision: cx.revision,
            });
        }
    }
    Ok(format!("{done} {}.", named.len()))
}
