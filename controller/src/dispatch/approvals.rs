//! Carries out an operator's approval or rejection of recommendations.

use std::collections::{BTreeMap, HashMap};

use indexmap::{IndexMap, IndexSet};
use unstrand_model::entity::Entity;
use unstrand_model::journal::{AuditEntry, AuditEvent, Rejection, is_part_of};
use unstrand_model::problem::printable;
use unstrand_model::report::Recommendation;
use unstrand_model::site::{ActMode, Site};
use unstrand_model::time::Span;

use super::orders::{OrderContext, Reply};
use super::writes::Approval;
use crate::planner::split_id;

pub(super) const DEFAULT_REJECTION: Span = Span::days(1);

pub(super) fn approve(cx: OrderContext, current: &[Recommendation], ids: &[String]) -> Reply {
    let OrderContext { by, why, now, site, orders, writes, placement, .. } = cx;
    if orders.is_stopped() {
        return Err("unstrand is stopped; resume it first".into());
    }
    let points = &writes.points;
    let approvable = |recommendation| {
        let index = points.index_for(site, recommendation)?;
        (points[index].consent.mode == ActMode::Approve).then_some((index, recommendation))
    };
    let is_rejected =
        |recommendation: &Recommendation| orders.rejection_of(site, points, recommendation, now).is_some();
    let (mut approved, mut placements, mut unrejected) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    let mut seen_values = HashMap::new();
    for (id, mut named) in find_named(site, current, ids)? {
        if let ([only], Some((_, seen))) = (&named[..], split_id(id).filter(|_| site.entity(id).is_none())) {
            seen_values.extend((only.id != *id).then_some((&only.id, seen)));
        }
        // Approving a rack does not overrule someone's rejection of one node in it.
        let is_named_itself = |each: &Recommendation| {
            each.id == *id || is_part_of(&each.target, id) || orders.was_rejected_by_name(id, now)
        };
        named.retain(|each| !is_rejected(each) || is_named_itself(each));
        let lifted = Vec::from_iter(named.iter().copied().filter(|each| is_rejected(each)));
        let ranked =
            Vec::from_iter(named.iter().copied().filter(|each| placement.needs_approval(site, each)));
        let written = Vec::from_iter(named.iter().copied().filter_map(approvable));
        if written.is_empty() && ranked.is_empty() && lifted.is_empty() {
            return Err(format!(
                "`{id}` has no recommendation but rejected ones, is not under `mode: approve`, or has no writable point"
            ));
        }
        unrejected.extend(lifted.into_iter().map(|each| (&each.id, each)));
        placements.extend(ranked.into_iter().map(|each| (&each.target, each)));
        approved.extend(written);
    }

    let entry = |recommendation, why| AuditEntry::about(recommendation, now, AuditEvent::Approved, by, why);
    orders.lift_rejections(site, unrejected.values().copied());
    approved.values().chain(placements.values()).for_each(|each| _ = unrejected.remove(&each.id));
    unrejected.values().for_each(|recommendation| writes.journal.add(entry(recommendation, why)));
    for recommendation in placements.values() {
        placement.set_approved(Some(now));
        writes.journal.add(AuditEntry { from: None, to: None, unit: None, ..entry(recommendation, why) });
    }
    for (&index, recommendation) in &approved {
        // If the recommendation has changed since the operator saw it, the approval covers no more than what was seen.
        let Recommendation { kind, from, to, optional, .. } = **recommendation;
        let is_cut = from.is_some_and(|from| !kind.relaxes(from, to));
        let shorter = |&seen: &f64| if optional && is_cut { to.max(seen) } else { kind.safer(to, seen) };
        let to = seen_values.get(&recommendation.id).map_or(to, shorter);
        let entry = entry(recommendation, if why.is_empty() { &recommendation.reason } else { why });
        writes.journal.add(AuditEntry { to: Some(to), ..entry });
        let expires = now + writes.points[index].consent.approval_lasts;
        writes.approvals.insert(index, Approval { to, is_cut, by: by.into(), expires });
    }
    let count = approved.len() + placements.len() + unrejected.len();
    Ok(format!("Approved {count}. Each is judged by the guard again as it is applied."))
}

pub(super) fn reject(
    cx: OrderContext,
    current: &[Recommendation],
    ids: &[String],
    span: Option<Span>,
) -> Reply {
    let span = span.unwrap_or(DEFAULT_REJECTION);
    let ((mark, audit_text), mut rejected) = (cx.mark(Some(span))?, BTreeMap::new());
    let OrderContext { by, now, revision, site, orders, writes, .. } = cx;
    for (id, mut named) in find_named(site, current, ids)? {
        named.retain(|each| !writes.points.is_protective(site, each));
        if named.is_empty() {
            return Err(format!(
                "`{id}` has no recommendation, or only one that restores margin, which needs no consent"
            ));
        }
        rejected.extend(named.into_iter().map(|each| (&each.id, each)));
    }
    // The new rejection replaces earlier ones of the same targets.
    orders.lift_rejections(site, rejected.values().copied());
    for recommendation in rejected.values() {
        writes.journal.add(AuditEntry::about(recommendation, now, AuditEvent::Rejected, by, &audit_text));
        if let Some(index) = writes.points.index_for(site, recommendation) {
            writes.approvals.remove(&index);
        }
    }
    let targets = rejected.values().map(|each| (each.kind, each.target.clone())).collect();
    let parts = ids.iter().filter(|id| site.entity(id).is_some()).cloned().collect();
    orders.add_rejection(site, Rejection { parts, targets, mark, revision });
    Ok(format!("Rejected {}. For {span}, these values are not loosened.", rejected.len()))
}

/// Resolves each distinct id to the recommendation with that id, or to all recommendations within the entity
/// with that id.
pub(super) fn find_named<'a>(
    site: &Site,
    current: &'a [Recommendation],
    ids: &'a [String],
) -> Result<IndexMap<&'a String, Vec<&'a Recommendation>>, String> {
    fn stem(id: &str) -> &str {
        split_id(id).map_or(id, |(stem, _)| stem)
    }
    let by_id: HashMap<_, _> = current.iter().map(|each| (stem(&each.id), each)).collect();
    let mut by_target = HashMap::<_, Vec<_>>::new();
    current.iter().for_each(|each| by_target.entry(each.target.as_str()).or_default().push(each));
    let within = |parts: Vec<Entity>| {
        parts.into_iter().filter_map(|part| by_target.get(site.name_of(part))).flatten().copied().collect()
    };
    let find = |id: &'a String| match (by_id.get(stem(id)), site.entity(id)) {
        (Some(&recommendation), _) => Ok((id, vec![recommendation])),
        (None, Some(entity @ Entity::CoolingLoop(_))) => Ok((id, within(vec![entity]))),
        (None, Some(entity)) => Ok((id, within(site.with_dependants(entity)))),
        (None, None) => Err(format!(
            "`{}` is no entity, and no recommendation that stands now; one may have changed, so look again",
            printable(id)
        )),
    };
    ids.iter().collect::<IndexSet<_>>().into_iter().map(find).collect()
}
