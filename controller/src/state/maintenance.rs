//! The parts of the site that are on hold. Their readings stay out of windows and of learning.

use std::collections::BTreeMap;

use unstrand_model::entity::Entity;
use unstrand_model::signal::Signal;

use super::State;

/// Tracks each entity that is on hold, and the entity named by the hold that covers it.
#[derive(Debug, Default)]
pub(super) struct Maintenance {
    /// The entities whose `maintenance` signal has ever had a sample.
    pub flagged: Vec<Entity>,
    named: Vec<Entity>,
    held: BTreeMap<Entity, Entity>,
}

impl State {
    pub(crate) fn has_holds(&self) -> bool {
        !self.maintenance.held.is_empty()
    }

    /// The entities that holds name.
    pub(crate) fn holds(&self) -> &[Entity] {
        &self.maintenance.named
    }

    /// The entity whose hold covers this one. A job is on hold if any of its GPUs is.
    #[inline]
    pub fn hold_on(&self, entity: impl Into<Entity>) -> Option<Entity> {
        let held = Some(&self.maintenance.held).filter(|held| !held.is_empty())?;
        match entity.into() {
            Entity::Job(id) => self.jobs.get(id)?.gpus.iter().find_map(|&gpu| held.get(&gpu.into()).copied()),
            entity => held.get(&entity).copied(),
        }
    }

    pub(super) fn update_maintenance(&mut self) {
        let is_set =
            |&entity: &Entity| self.value(Signal::Maintenance.of(entity)).is_some_and(|flag| flag != 0.0);
        let named: Vec<_> = self.maintenance.flagged.iter().copied().filter(is_set).collect();
        if named == self.maintenance.named {
            return;
        }
        let covered =
            |&top: &Entity| self.site.with_dependants(top).into_iter().map(move |entity| (entity, top));
        let held: BTreeMap<_, _> = named.iter().flat_map(covered).collect();
        for &entity in self.maintenance.held.keys().chain(held.keys()) {
            for &signal in self.site.signals.of(entity.kind()) {
                if let Some(series) = self.table.get_mut(signal.of(entity)) {
                    series.mute(held.contains_key(&entity), self.now);
                }
            }
        }
        (self.maintenance.named, self.maintenance.held) = (named, held);
        self.changes.everything(&self.site);
    }
}
