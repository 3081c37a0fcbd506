//! What the dispatcher tells people and programs. These field names are public JSON: add, but never rename.

use indexmap::IndexMap;
use unstrand_model::agent::MAX_ORDER_AGE;
use unstrand_model::entity::{Entity, LoopId};
use unstrand_model::journal::AuditEvent;
use unstrand_model::report::Recommendation;
use unstrand_model::signal::Signal;
use unstrand_model::site::{ActMode, ActionKind};
use unstrand_model::status::{Alert, ControlStatus};

use super::Dispatcher;
use crate::Controller;
use crate::state::FeedState;

/// In kelvin: what the dew point may gain while a write that follows it is on its way.
pub const DEW_SLACK: f64 = 0.5;

impl Dispatcher {
    pub fn status(&self, controller: &Controller) -> ControlStatus {
        let state = controller.state();
        let (site, now) = (state.site(), state.now());
        let mut alerts: IndexMap<(&str, String), Vec<String>> = IndexMap::new();
        let mut raise = |kind, message: String, entity: &str| {
            let entities = alerts.entry((kind, message)).or_default();
            if entities.last().is_none_or(|last| last != entity) {
                entities.push(entity.into());
            }
        };
        if let Some(why) = &self.journal.failure {
            raise(
                "journal",
                format!("nothing is loosened, because {why}. If this stays once that is mended, restart"),
                "site",
            );
        }
        if let Some(why) = &self.helm.trouble {
            raise("scheduler", why.clone(), "site");
        }
        for node in self.points.agents.iter().map(|agent| agent.node) {
            // At a start, agents have yet to be heard.
            let is_due = self.agents.status(node, now).is_some() || now - self.started >= MAX_ORDER_AGE;
            self.agent_fault(&state, node)
                .filter(|_| is_due)
                .into_iter()
                .for_each(|fault| raise("agent", fault.into(), &site[node].id));
        }
        for point in self.points.stirred_points() {
            let (name, what) = (site.name_of(point.signal.entity), point.signal.signal.name());
            if point.agent(site).is_some_and(|node| self.agent_fault(&state, node).is_some()) {
                continue;
            }
            if point.record.is_yielded {
                raise(
                    "overridden",
                    format!("someone else changed its {what}; `unstrand resume {name}` takes it back"),
                    name,
                );
            }
            match point.trouble.as_ref().map(|trouble| (trouble.event, &trouble.why)) {
                Some((AuditEvent::Refused, why)) => {
                    raise("refused", format!("a write of its {what} was refused: {why}"), name)
                }
                Some((AuditEvent::Ignored, why)) => {
                    raise("ignored", format!("a write of its {what} had no effect: {why}"), name)
                }
                Some((_, why)) => raise("overridden", why.clone(), name),
                None => {}
            }
            if point.writes_today(now) >= point.consent.writes_per_day {
                raise(
                    "out_of_writes",
                    format!("its {what} has had its `writes_per_day`, so only protective ones are made"),
                    name,
                );
            }
        }
        for id in self.heartbeats.unanswered(now) {
            raise(
                "heartbeat",
                "its heartbeat is not read back; check that the point is writable".into(),
                &site[id].id,
            );
        }
        for &(feed, its_state) in state.abnormal_feeds() {
            let consequence = if its_state == FeedState::Off && !site[feed].backups.is_empty() {
                "redundancy is lost, and one more failure could drop load"
            } else {
                "its supply is not normal"
            };
            let message = format!(
                "it is {}, so {consequence}. Until it is back, no cap in its redundant group rises and no room is offered there",
                its_state.describe()
            );
            raise("redundancy", message, &site[feed].id);
        }
        if self.can_write() {
            for (kind, message, entity) in self.dangers(controller) {
                raise(kind, message.into(), site.name_of(entity));
            }
        }
        let boldest = self.points.boldest.max(self.helm.boldest()).unwrap_or(ActMode::DryRun);
        ControlStatus {
            mode: if self.orders.stopped.is_some() { "stopped" } else { boldest.name() }.into(),
            lease: None,
            stopped: self.orders.stopped.clone(),
            holds: self.orders.holds.iter().filter(|hold| hold.until > now).cloned().collect(),
            alerts: alerts
                .into_iter()
                .map(|((kind, message), entities)| Alert { kind: kind.into(), entities, message })
                .collect(),
        }
    }

    /// What our writes cannot mend. The words stay the same while it lasts, which keeps the log quiet.
    fn dangers(&self, controller: &Controller) -> Vec<(&'static str, &'static str, Entity)> {
        let state = controller.state();
        let site = state.site();
        let short = controller.plan().shortfalls.iter().map(|short| {
            (
                "limit",
                "even the lowest caps in reach could exceed its limit; see `shortfalls`",
                short.of.entity(),
            )
        });
        let overloaded = self.protection.lasting_overloads(&state).into_iter().map(|feed| {
            ("limit", "it stays over its limit, or would with a partner lost; shed load", feed.into())
        });
        let is_blind = state.is_silent(Signal::PowerLimit.of(Entity::Site))
            && state.now() - self.started >= MAX_ORDER_AGE;
        let blind = ("limit", "its `power_limit` has no fresh value, so a cut would be missed", Entity::Site);
        let is_too_cold = |&id: &LoopId| {
            let supply = state.present(ActionKind::SupplyTemp, id.into()).zip(state.dew_floor());
            site[id].can_condense() && supply.is_some_and(|(supply, floor)| supply < floor.0 - DEW_SLACK)
        };
        let cold = site.loop_ids().filter(is_too_cold).map(|id| {
            ("dew_point", "its supply is within `dew_point_margin` of the dew point, or below it", id.into())
        });
        short.chain(overloaded).chain(is_blind.then_some(blind)).chain(cold).collect()
    }

    /// Says how far each recommendation has come. One that is out of reach stays `proposed`.
    pub fn annotate(&self, controller: &Controller, recommendations: &mut [Recommendation]) {
        let state = controller.state();
        for recommendation in recommendations {
            recommendation.rejected = self.rejection_of(&state, recommendation).cloned();
            if recommendation.rejected.is_some() {
                recommendation.status = "rejected".into();
                continue;
            } else if !self.can_write() && !self.helm.can_steer() {
                continue;
            } else if let Some(status) = self.steering_status(&state, recommendation) {
                recommendation.status = status.into();
            }
            let Some(index) = self.index_for(&state, recommendation) else { continue };
            let point = &self.points[index];
            let is_beyond_approval = self.approvals.get(&index).is_some_and(|approval| {
                point.kind.relaxes(approval.to, recommendation.to)
                    && !point.is_same(approval.to, recommendation.to)
            });
            let status = match point.pending {
                _ if point.record.is_yielded => "overridden",
                Some(pending) if pending.has_failed => "failed",
                Some(_) => "applying",
                None if is_beyond_approval => "awaiting_approval",
                None => {
                    self.obstacle(&state, index).filter(|&status| status != "rejected").unwrap_or("applying")
                }
            };
            recommendation.status = status.into();
        }
    }
}
