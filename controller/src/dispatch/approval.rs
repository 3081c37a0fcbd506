//! An operator's consent to particular recommendations.

use std::collections::{BTreeMap, HashMap};

use indexmap::{IndexMap, IndexSet};
use unstrand_model::entity::Entity;
use unstrand_model::journal::{AuditEntry, AuditEvent, is_part_of};
use unstrand_model::problem::printable;
use unstrand_model::report::Recommendation;
use unstrand_model::site::{ActMode, Site};
use unstrand_model::time::Time;

use super::Dispatcher;
use crate::Controller;
use crate::state::State;

pub(super) struct Approval {
    pub to: f64,
    pub by: String,
    pub expires: Time,
}

/// Each id once, with the recommendation that has it, or all within the entity that has it.
pub(super) fn named<'a>(
    site: &Site,
    standing: &'a [Recommendation],
    ids: &'a [String],
) -> Result<IndexMap<&'a String, Vec<&'a Recommendation>>, String> {
    let by_id: HashMap<_, _> = standing.iter().map(|each| (&*each.id, each)).collect();
    let mut by_target = HashMap::<_, Vec<_>>::new();
    standing.iter().for_each(|each| by_target.entry(each.target.as_str()).or_default().push(each));
    let within = |parts: Vec<Entity>| {
        parts.into_iter().filter_map(|part| by_target.get(site.name_of(part))).flatten().copied().collect()
    };
    let find = |id: &'a String| match (by_id.get(&**id), site.entity(id)) {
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

impl Dispatcher {
    pub(super) fn approve(
        &mut self,
        controller: &Controller,
        ids: &[String],
        by: &str,
        why: &str,
    ) -> Result<String, String> {
        let (state, standing) = (controller.state(), controller.recommendations());
        if self.is_halted() {
            return Err("unstrand is stopped; resume it first".into());
        }
        let (site, now) = (state.site(), state.now());
        let approvable = |recommendation: &Recommendation| {
            let index = self.index_for(&state, recommendation)?;
            (self.points[index].consent.mode == ActMode::Approve).then_some(index)
        };
        let (mut approved, mut placements, mut restored) =
            (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        for (id, mut named) in named(site, &standing, ids)? {
            // To approve a rack is not to overrule what someone has rejected in it.
            let is_rejected = |each: &Recommendation| self.rejection_of(&state, each).is_some();
            let is_meant = |each: &Recommendation| {
                each.id == *id || is_part_of(&each.target, id) || self.was_rejected_whole(id, now)
            };
            named.retain(|each| !is_rejected(each) || is_meant(each));
            let lifted: Vec<_> =
                named.iter().filter(|each| is_rejected(each)).map(|&each| (&each.id, each)).collect();
            let steered: Vec<_> = named.iter().filter(|each| self.helm.takes_approval(site, each)).collect();
            let found: Vec<_> = named.iter().filter_map(|&each| Some((approvable(each)?, each))).collect();
            if found.is_empty() && steered.is_empty() && lifted.is_empty() {
                return Err(format!(
                    "`{id}` has no recommendation but rejected ones, is not under `mode: approve`, or has no writable point"
                ));
            }
            restored.extend(lifted);
            approved.extend(found);
            placements.extend(steered.into_iter().map(|&each| (&each.target, each)));
        }
        let placements: Vec<_> = placements.into_values().collect();
        self.lift_rejections(site, restored.values().copied());
        approved.values().chain(&placements).for_each(|each| _ = restored.remove(&each.id));
        for advice in restored.values() {
            self.journal.note(AuditEntry::about(advice, now, AuditEvent::Approved, by, why));
        }
        self.approve_steering(now, &placements, by, why);
        for (&index, advice) in &approved {
            let why = if why.is_empty() { &advice.reason } else { why };
            self.journal.note(AuditEntry::about(advice, now, AuditEvent::Approved, by, why));
            let expires = now + self.points[index].consent.approval_lasts;
            self.approvals.insert(index, Approval { to: advice.to, by: by.into(), expires });
        }
        Ok(format!(
            "Approved {}. Each is judged by the guard again as it is applied.",
            approved.len() + placements.len() + restored.len()
        ))
    }

    /// An approval is for one change: it ends once that is made, or protection has undone it.
    pub(super) fn expire_approvals(&mut self, state: &State) {
        for (index, approval) in std::mem::take(&mut self.approvals) {
            let point = &self.points[index];
            let present = state.present(point.kind, point.signal.entity);
            if present.is_some_and(|present| {
                point.is_same(present, approval.to) || !point.kind.relaxes(present, approval.to)
            }) {
                continue;
            } else if state.now() < approval.expires {
                self.approvals.insert(index, approval);
            } else {
                self.audit(
                    state,
                    index,
                    AuditEvent::Cancelled,
                    Some(approval.to),
                    super::UNSTRAND,
                    "its approval expired",
                );
            }
        }
    }
}
