//! Collects the alerts of the dispatcher's parts. An alert's message does not change while the alert is
//! active, so the log does not repeat it.

use indexmap::IndexMap;
use unstrand_model::entity::{Entity, FeedId};
use unstrand_model::journal::AuditEvent;
use unstrand_model::signal::Signal;
use unstrand_model::site::ActionKind;
use unstrand_model::status::{Alert, AlertKind};

use super::point::Point;
use crate::plan::Plan;
use crate::state::{FeedState, State};

/// In kelvin: how far the dew point may rise while the write that follows it is under way.
pub const DEW_SLACK: f64 = 0.5;

pub(super) struct Alerts<'a> {
    state: &'a State,
    /// The entities that share each kind and message.
    entities: IndexMap<(AlertKind, String), Vec<String>>,
}

impl<'a> Alerts<'a> {
    pub fn new(state: &'a State) -> Self {
        Self { state, entities: IndexMap::new() }
    }

    pub fn raise(&mut self, kind: AlertKind, entity: impl Into<Entity>, message: impl Into<String>) {
        let name = self.state.site().name_of(entity.into());
        let entities = self.entities.entry((kind, message.into())).or_default();
        if entities.last().is_none_or(|last| last != name) {
            entities.push(name.into());
        }
    }

    pub fn check_point(&mut self, point: &Point) {
        let (target, what) = (point.target(), point.signal().signal.name());
        if point.record.is_yielded {
            let name = self.state.site().name_of(target);
            let message = format!("someone else changed its {what}; `unstrand resume {name}` takes it back");
            self.raise(AlertKind::Overridden, target, message);
        }
        match point.failure.as_ref().map(|failure| (failure.event, &failure.why)) {
            Some((AuditEvent::Refused, why)) => {
                self.raise(AlertKind::Refused, target, format!("a write of its {what} was refused: {why}"))
            }
            Some((AuditEvent::Ignored, why)) => {
                self.raise(AlertKind::Ignored, target, format!("a write of its {what} had no effect: {why}"))
            }
            Some((_, why)) => self.raise(AlertKind::Overridden, target, why),
            None => {}
        }
        if point.is_out_of_writes(self.state.now()) {
            let message =
                format!("its {what} has had its `writes_per_day`, so only protective ones are made");
            self.raise(AlertKind::OutOfWrites, target, message);
        }
    }

    pub fn check_redundancy(&mut self) {
        for &(feed, feed_state) in self.state.abnormal_feeds() {
            let consequence = if feed_state == FeedState::Off && !self.state.site()[feed].backups.is_empty() {
                "redundancy is lost, and one more failure could drop load"
            } else {
                "its supply is not normal"
            };
            let message = format!(
                "it is {}, so {consequence}. Until it is back, no cap in its redundant group rises and no room is offered there",
                feed_state.describe()
            );
            self.raise(AlertKind::Redundancy, feed, message);
        }
    }

    /// Raises alerts for the dangers that our writes cannot remove. A missing `power_limit` counts only after
    /// the sources have had time to connect.
    pub fn check_limits(
        &mut self,
        plan: &Plan,
        overloaded: impl IntoIterator<Item = FeedId>,
        are_sources_due: bool,
    ) {
        let (state, site) = (self.state, self.state.site());
        for shortfall in &plan.shortfalls {
            let message = "even the lowest caps in reach could exceed its limit; see `shortfalls`";
            self.raise(AlertKind::Limit, shortfall.of.entity(), message);
        }
        for feed in overloaded {
            self.raise(
                AlertKind::Limit,
                feed,
                "it stays over its limit, or would with a partner lost; shed load",
            );
        }
        if are_sources_due && state.is_silent(Signal::PowerLimit.of(Entity::Site)) {
            let message = "its `power_limit` has no fresh value, so a cut would be missed";
            self.raise(AlertKind::Limit, Entity::Site, message);
        }
        for id in site.loop_ids().filter(|&id| site[id].can_condense()) {
            let supply = state.present(ActionKind::SupplyTemp, id.into()).zip(state.dew_floor());
            if supply.is_some_and(|(supply, floor)| supply < floor.0 - DEW_SLACK) {
                let message = "its supply is within `dew_point_margin` of the dew point, or below it";
                self.raise(AlertKind::DewPoint, id, message);
            }
        }
    }

    pub fn finish(self) -> Vec<Alert> {
        self.entities
            .into_iter()
            .map(|((kind, message), entities)| Alert { kind, entities, message })
            .collect()
    }
}
