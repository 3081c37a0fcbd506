//! Decides whether an order that loosens something may be taken: by who gives it, and by what its giver had seen.

use unstrand_model::journal::{MarkedFinding, Rejection};
use unstrand_model::report::Recommendation;
use unstrand_model::time::Span;

use super::approvals::{DEFAULT_REJECTION, find_named};
use super::order_book::OrderBook;
use super::orders::{Marking, Order};
use crate::state::State;

/// What is known of an order's giver.
#[derive(Clone, Copy, Debug)]
pub struct Authority {
    pub may_loosen: bool,
    /// The revision of the orders that the giver had seen.
    pub seen: Option<u64>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Objection {
    NotAllowed,
    /// It would undo a newer order, which the text names.
    Outdated(String),
}

/// An order in force that the new one would end or weaken: its revision, and its description.
type Undone = (u64, String);

pub(super) fn check(
    state: &State,
    orders: &OrderBook,
    order: &Order,
    authority: Authority,
    recommendations: impl FnOnce() -> Vec<Recommendation>,
) -> Result<(), Objection> {
    let undone = undone_by(state, orders, order, recommendations);
    let loosens = match order {
        Order::Resume(_) | Order::CancelHold { .. } | Order::Approve(_) => true,
        Order::Stop | Order::Hold { .. } | Order::Reject(..) => !undone.is_empty(),
        Order::ScheduleHold { .. } | Order::Mark(..) => false,
    };
    if loosens && !authority.may_loosen {
        return Err(Objection::NotAllowed);
    }
    if loosens && authority.seen > Some(orders.stored().revision) {
        return Err(Objection::Outdated(
            "`seen` is a revision that the orders have not reached; look again".into(),
        ));
    }
    let newer =
        undone.into_iter().filter(|&(revision, _)| authority.seen.is_some_and(|seen| revision > seen)).max();
    newer.map_or(Ok(()), |(_, what)| {
        Err(Objection::Outdated(format!("it would undo a newer order, {what}; look again")))
    })
}

fn undone_by(
    state: &State,
    orders: &OrderBook,
    order: &Order,
    recommendations: impl FnOnce() -> Vec<Recommendation>,
) -> Vec<Undone> {
    let (now, stored) = (state.now(), orders.stored());
    let holds_on = |name: &str, weakens: &dyn Fn(_, _) -> bool| {
        let holds = orders.holds(now).filter(|hold| hold.entity == name && weakens(hold.until, hold.limit));
        holds.map(|hold| (hold.revision, format!("the hold on {name} by {}", hold.by))).collect()
    };
    // The rejections of the named recommendations that would last longer than `span`.
    let rejections_of = |ids: &[String], span: Span| {
        let lasting = Vec::from_iter(stored.rejections.iter().filter(|each| each.mark.is_active(now + span)));
        let current = if lasting.is_empty() { Vec::new() } else { recommendations() };
        let named = find_named(state.site(), &current, ids).unwrap_or_default().into_values().flatten();
        let named: std::collections::HashSet<_> = named.map(|each| (each.kind, &each.target)).collect();
        let is_named =
            |each: &&Rejection| each.targets.iter().any(|(kind, target)| named.contains(&(*kind, target)));
        let describe = |each: &Rejection| {
            (each.revision, format!("the rejection by {} at {}", each.mark.by, each.mark.time))
        };
        lasting.into_iter().filter(is_named).map(describe).collect()
    };
    match order {
        Order::Stop | Order::ScheduleHold { .. } | Order::Mark(Marking::Silence, ..) => Vec::new(),
        Order::Resume(None) => stored
            .stopped
            .iter()
            .map(|stop| (stop.revision, format!("the stop by {} at {}", stop.by, stop.since)))
            .collect(),
        Order::CancelHold { entity, .. } => {
            let holds =
                stored.scheduled_holds.iter().map(|its| &its.hold).filter(|hold| hold.entity == *entity);
            holds
                .map(|hold| (hold.revision, format!("the scheduled hold on {entity} by {}", hold.by)))
                .collect()
        }
        Order::Resume(Some(name)) => holds_on(name, &|_, _| true),
        Order::Hold { entity, span, limit } => holds_on(entity, &|until, earlier: Option<f64>| {
            now + *span < until || limit.zip(earlier).is_some_and(|(limit, earlier)| limit.0 > earlier)
        }),
        Order::Approve(ids) => rejections_of(ids, Span::ZERO),
        Order::Reject(ids, span) => rejections_of(ids, span.unwrap_or(DEFAULT_REJECTION)),
        Order::Mark(_, ids, _) => {
            let describe = |MarkedFinding { revision, is_silenced, mark, .. }: &MarkedFinding| {
                let kind = if *is_silenced { "silence" } else { "acknowledgement" };
                (*revision, format!("the {kind} by {} at {}", mark.by, mark.time))
            };
            stored
                .findings
                .iter()
                .filter(|marked| marked.mark.is_active(now) && ids.contains(&marked.id))
                .map(describe)
                .collect()
        }
    }
}
