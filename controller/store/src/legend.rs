//! The names of the entities and signals that a file refers to by number.

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use unstrand_model::entity::{Entity, EntityKind};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::Site;

#[derive(Serialize, Deserialize)]
pub(crate) struct Legend {
    pub entities: Vec<SmolStr>,
    pub signals: SignalNames,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SignalNames(Vec<SmolStr>);

impl SignalNames {
    /// A signal's number is its index.
    pub fn of(site: &Site) -> Self {
        Self(site.signals.all().iter().map(|signal| signal.name().into()).collect())
    }

    pub fn number_of(&self, signal: Signal) -> Option<u8> {
        self.0.iter().position(|name| name == signal.name())?.try_into().ok()
    }
}

impl Legend {
    pub fn of(site: &Site) -> Self {
        let entities = EntityKind::ALL.into_iter().flat_map(|kind| site.entities(kind));
        let entities = entities.map(|entity| site.name_of(entity).into()).collect();
        Self { entities, signals: SignalNames::of(site) }
    }

    pub fn resolve(&self, site: &Site) -> Resolved {
        let with_kinds = |signal| (signal, EntityKind::ALL.map(|kind| kind.has(signal)));
        Resolved {
            entities: self.entities.iter().map(|name| site.entity(name)).collect(),
            signals: self.signals.0.iter().map(|name| site.signals.named(name).map(with_kinds)).collect(),
        }
    }
}

/// What a legend's numbers mean in a site that may have changed since the file was written.
pub(crate) struct Resolved {
    pub entities: Vec<Option<Entity>>,
    /// Each signal, with the entity kinds that have it.
    signals: Vec<Option<(Signal, [bool; EntityKind::ALL.len()])>>,
}

impl Resolved {
    /// Returns `None` if the site no longer lists it.
    #[inline]
    pub fn entity(&self, number: usize) -> Option<Entity> {
        *self.entities.get(number)?
    }

    #[inline]
    pub fn signal(&self, number: u8) -> Option<Signal> {
        Some(self.signals.get(usize::from(number))?.as_ref()?.0)
    }

    #[inline]
    pub fn point(&self, entity: Entity, signal: u8) -> Option<SignalId> {
        let (signal, kinds) = self.signals.get(usize::from(signal))?.as_ref()?;
        kinds[entity.kind() as usize].then_some(SignalId { entity, signal: *signal })
    }
}

/// Numbers a site's entities as its legend does.
#[derive(Clone, Copy)]
pub(crate) struct Numbering([usize; EntityKind::ALL.len()]);

impl Numbering {
    pub fn new(site: &Site) -> Self {
        Self(
            EntityKind::ALL
                .map(|kind| EntityKind::ALL[..kind as usize].iter().map(|&each| site.count(each)).sum()),
        )
    }

    #[inline]
    pub fn of(&self, entity: Entity) -> usize {
        self.0[entity.kind() as usize] + entity.index()
    }

    /// How many entities the site has. Jobs come last, and are in no legend.
    pub fn count(&self) -> usize {
        self.0[EntityKind::Job as usize]
    }
}

/// The name under which a job's signals are stored. A scheduler's ids may clash with the site's.
pub(crate) fn job_name(id: &str) -> SmolStr {
    smol_str::format_smolstr!("job/{id}")
}
