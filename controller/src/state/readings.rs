//! A copy of the latest readings, which any thread may keep.

use std::sync::Arc;

use unstrand_model::entity::EntityKind;
use unstrand_model::reading::Reading;
use unstrand_model::signal::{SignalId, Signals};

#[derive(Clone, Debug, Default)]
pub struct Readings {
    /// Indexed by kind of entity, then signal, then entity. An entry is `None` if no source supplies the signal.
    pub(super) columns: [Vec<Vec<Option<Reading>>>; EntityKind::ALL.len()],
    pub(super) signals: Arc<Signals>,
}

impl Readings {
    pub fn get(&self, id: SignalId) -> Option<Reading> {
        *self.columns[id.entity.kind() as usize].get(id.signal.index())?.get(id.entity.index())?
    }

    /// Iterates over the readings one entity at a time, in the order of the site file.
    pub fn iter(&self) -> impl Iterator<Item = (SignalId, Reading)> {
        EntityKind::ALL.into_iter().flat_map(|kind| self.of_kind(kind))
    }

    fn of_kind(&self, kind: EntityKind) -> impl Iterator<Item = (SignalId, Reading)> {
        let entities = self.columns[kind as usize].iter().map(Vec::len).max().unwrap_or(0);
        let ids = (0..entities).flat_map(move |index| {
            self.signals.of(kind).iter().map(move |signal| signal.of(kind.entity(index)))
        });
        ids.filter_map(|id| Some((id, self.get(id)?)))
    }

    pub(super) fn remove(&mut self, id: SignalId) {
        let column = &mut self.columns[id.entity.kind() as usize][id.signal.index()];
        column.get_mut(id.entity.index()).into_iter().for_each(|reading| *reading = None);
    }
}
