//! The derived signals that are stored with a record, so that reading one needs no replay.

use unstrand_model::entity::{Entity, EntityKind};
use unstrand_model::reading::{GAPS_UNTIL_STALE, Reading};
use unstrand_model::signal::Signal;
use unstrand_model::time::Span;

use crate::state::State;

/// The values of the derived signals at one moment.
pub struct DerivedValues {
    /// How long they stay valid if no later record has newer ones.
    pub fresh_for: Span,
    /// Each entity, with how many of `values` are its own.
    entities: Vec<(Entity, usize)>,
    /// The ids of the jobs among `entities`, in the same order.
    jobs: Vec<String>,
    /// A signal's index and its value. A signal that has lost its value has NaN.
    values: Vec<(u8, f64)>,
}

/// The derived values of one entity.
pub struct EntityValues<'a> {
    pub entity: Entity,
    /// Its id, if it is a job.
    pub job: Option<&'a str>,
    values: &'a [(u8, f64)],
}

impl DerivedValues {
    /// Takes those of the site, its feeds and its loops. Racks, nodes and jobs are many, so they are taken only
    /// on a tick.
    pub fn of(state: &State, is_tick: bool, derives_dew_point: bool) -> Self {
        let fresh_for = state.site().tick * GAPS_UNTIL_STALE;
        let mut taken = Self { fresh_for, entities: Vec::new(), jobs: Vec::new(), values: Vec::new() };
        let is_derived =
            |signal: &Signal| signal.is_derived() || (*signal == Signal::DewPoint && derives_dew_point);
        for kind in EntityKind::ALL.into_iter().filter(|&kind| is_tick || kind < EntityKind::Rack) {
            let signals: Vec<_> = kind.built_in_signals().iter().copied().filter(is_derived).collect();
            if !signals.is_empty() {
                let entities = state.entities(kind);
                taken.values.reserve_exact(entities.len() * signals.len());
                entities.into_iter().for_each(|entity| taken.add(state, entity, &signals));
            }
        }
        taken
    }

    fn add(&mut self, state: &State, entity: Entity, signals: &[Signal]) {
        let before = self.values.len();
        for signal in signals {
            let reading = state.reading(signal.of(entity));
            if !matches!(reading, Reading::NeverSeen) {
                self.values.push((signal.index() as u8, reading.value().unwrap_or(f64::NAN)));
            }
        }
        if self.values.len() > before {
            self.entities.push((entity, self.values.len() - before));
            self.jobs.extend((entity.kind() == EntityKind::Job).then(|| state.name_of(entity).into()));
        }
    }

    pub fn by_entity(&self) -> impl Iterator<Item = EntityValues<'_>> {
        let (mut values, mut jobs) = (&self.values[..], self.jobs.iter());
        self.entities.iter().map_while(move |&(entity, count)| {
            let job = if entity.kind() == EntityKind::Job { Some(&**jobs.next()?) } else { None };
            Some(EntityValues { entity, job, values: values.split_off(..count)? })
        })
    }
}

impl EntityValues<'_> {
    /// Each signal's index, and its value unless it has lost it.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (u8, Option<f64>)> {
        self.values.iter().map(|&(signal, value)| (signal, value.is_finite().then_some(value)))
    }
}
