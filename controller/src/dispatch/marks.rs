//! What operators say of results: findings acknowledged or silenced, and recommendations rejected.
//! These field names are stored: add, but never rename.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use unstrand_model::entity::Entity;
use unstrand_model::journal::{AuditEntry, AuditEvent, MarkedFinding, Rejection};
use unstrand_model::problem::printable;
use unstrand_model::report::{Finding, Mark, Name, Recommendation};
use unstrand_model::site::{ActionKind, Site};
use unstrand_model::time::{Span, Time};

use super::Dispatcher;
use super::approval::named;
use super::orders::MAX_HOLD;
use crate::Controller;
use crate::state::State;

const DEFAULT_REJECTION: Span = Span::minutes(24 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marking {
    Acknowledge,
    Silence,
    /// Takes either back.
    Reopen,
}

fn new_mark(by: &str, note: &str, now: Time, span: Option<Span>) -> Result<Mark, String> {
    if span > Some(MAX_HOLD) {
        return Err(format!("that lasts at most {MAX_HOLD}"));
    }
    Ok(Mark { by: by.into(), note: note.into(), time: now, until: span.map(|span| now + span) })
}

/// For the audit log.
fn describe(mark: &Mark) -> String {
    let span = mark.until.map(|until| format!("for {}", until - mark.time));
    span.into_iter()
        .chain(Some(mark.note.clone()).filter(|note| !note.is_empty()))
        .collect::<Vec<_>>()
        .join(": ")
}

impl Dispatcher {
    pub(super) fn mark(
        &mut self,
        controller: &Controller,
        marking: Marking,
        ids: &[String],
        span: Option<Span>,
        by: &str,
        why: &str,
    ) -> Result<String, String> {
        let now = controller.state().now();
        let (open, mark): (HashMap<_, _>, _) =
            (controller.findings().map(|each| (&each.id, each)).collect(), new_mark(by, why, now, span)?);
        let unknown = |id: &String| {
            format!("no open finding has the id `{}`; `unstrand findings` lists them", printable(id))
        };
        let named =
            ids.iter().map(|id| open.get(id).map(|&finding| (id, finding)).ok_or_else(|| unknown(id)));
        let named: BTreeMap<_, _> = named.collect::<Result<_, _>>()?;
        let (event, done) = match marking {
            Marking::Silence if span.is_none() => return Err("a silence needs `for`, such as 4h".into()),
            Marking::Silence => (AuditEvent::Silenced, "Silenced"),
            Marking::Acknowledge => (AuditEvent::Acknowledged, "Acknowledged"),
            Marking::Reopen => (AuditEvent::Reopened, "Reopened"),
        };
        self.orders.findings.retain(|marked| {
            let is_in_use =
                open.get(&marked.id).map_or(marked.is_silenced && marked.mark.stands(now), |finding| {
                    marked.applies(finding, now)
                });
            is_in_use && !named.contains_key(&marked.id)
        });
        for finding in named.values() {
            let why = format!("{} {}", finding.pattern, describe(&mark));
            let entry = AuditEntry::new(now, event, by, vec![finding.entity.clone()], why.trim());
            self.journal.note(AuditEntry { policy_version: finding.policy_version.clone(), ..entry });
            let (id, since, is_silenced) = (finding.id.clone(), finding.since, marking == Marking::Silence);
            self.orders.findings.extend((marking != Marking::Reopen).then(|| MarkedFinding {
                id,
                since,
                is_silenced,
                mark: mark.clone(),
            }));
        }
        self.has_new_orders = true;
        Ok(format!("{done} {}.", named.len()))
    }

    pub fn mark_findings(&self, findings: &mut [Finding], now: Time) {
        let by_id: HashMap<_, _> = self.orders.findings.iter().map(|marked| (&marked.id, marked)).collect();
        for finding in findings {
            let marked = by_id.get(&finding.id).filter(|marked| marked.applies(finding, now));
            let mark = |is_silenced| {
                marked.filter(|marked| marked.is_silenced == is_silenced).map(|marked| marked.mark.clone())
            };
            (finding.acknowledged, finding.silenced) = (mark(false), mark(true));
        }
    }

    pub(super) fn reject(
        &mut self,
        controller: &Controller,
        ids: &[String],
        span: Option<Span>,
        by: &str,
        why: &str,
    ) -> Result<String, String> {
        let (state, standing, span) =
            (controller.state(), controller.recommendations(), span.unwrap_or(DEFAULT_REJECTION));
        let (site, now) = (state.site(), state.now());
        let (mark, mut rejected) = (new_mark(by, why, now, Some(span))?, BTreeMap::new());
        for (id, mut named) in named(site, &standing, ids)? {
            named.retain(|each| !self.is_protective(&state, each));
            if named.is_empty() {
                return Err(format!(
                    "`{id}` has no recommendation, or only one that restores margin, which needs no consent"
                ));
            }
            rejected.extend(named.into_iter().map(|each| (&each.id, each)));
        }
        self.lift_rejections(site, rejected.values().copied());
        self.orders.rejections.retain(|rejection| rejection.mark.stands(now));
        for advice in rejected.values() {
            self.journal.note(AuditEntry::about(advice, now, AuditEvent::Rejected, by, &describe(&mark)));
            self.index_for(&state, advice).into_iter().for_each(|index| _ = self.approvals.remove(&index));
        }
        let targets = rejected.values().map(|each| (each.kind, each.target.clone())).collect();
        let parts: BTreeSet<_> = ids.iter().filter(|id| site.entity(id).is_some()).cloned().collect();
        self.orders.rejections.push(Rejection { parts, targets, mark });
        self.index_rejections(site);
        self.has_new_orders = true;
        Ok(format!("Rejected {}. For {span}, these values are not loosened.", rejected.len()))
    }

    /// A ranking is one decision, so any placement stands for all of them.
    pub(super) fn lift_rejections<'a>(
        &mut self,
        site: &Site,
        advice: impl Iterator<Item = &'a Recommendation>,
    ) {
        let lifted: HashSet<_> = advice.map(|each| (each.kind, &each.target)).collect();
        let lifts_ranking = lifted.iter().any(|each| each.0 == ActionKind::Placement);
        for rejection in &mut self.orders.rejections {
            let is_lifted = |(kind, target): &mut (ActionKind, Name)| {
                lifted.contains(&(*kind, target)) || (lifts_ranking && *kind == ActionKind::Placement)
            };
            self.has_new_orders |= rejection.targets.extract_if(.., is_lifted).count() > 0;
        }
        self.orders.rejections.retain(|rejection| !rejection.targets.is_empty());
        self.index_rejections(site);
    }

    pub(super) fn index_rejections(&mut self, site: &Site) {
        self.rejected.clear();
        for Rejection { targets, mark, .. } in &self.orders.rejections {
            let keys = targets.iter().filter_map(|(kind, target)| Some(key(*kind, site.entity(target)?)));
            self.rejected.extend(keys.map(|key| (key, mark.clone())));
        }
    }

    pub(super) fn rejection(&self, kind: ActionKind, target: Entity, now: Time) -> Option<&Mark> {
        self.rejected.get(&key(kind, target)).filter(|mark| mark.stands(now))
    }

    pub(super) fn was_rejected_whole(&self, id: &str, now: Time) -> bool {
        self.orders.rejections.iter().any(|each| each.mark.stands(now) && each.parts.contains(id))
    }

    pub(super) fn is_ranking_rejected(&self, now: Time) -> bool {
        self.rejection(ActionKind::Placement, Entity::Site, now).is_some()
    }

    pub(super) fn rejection_of(&self, state: &State, advice: &Recommendation) -> Option<&Mark> {
        let target = (!self.rejected.is_empty()).then(|| state.site().entity(&advice.target))??;
        self.rejection(advice.kind, target, state.now()).filter(|_| !self.is_protective(state, advice))
    }

    fn is_protective(&self, state: &State, advice: &Recommendation) -> bool {
        self.index_for(state, advice).is_some()
            && advice.from.is_some_and(|from| !advice.kind.relaxes(from, advice.to))
    }
}

fn key(kind: ActionKind, target: Entity) -> (ActionKind, Entity) {
    (kind, if kind == ActionKind::Placement { Entity::Site } else { target })
}
