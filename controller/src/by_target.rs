//! A map keyed by action kind and target. There can be hundreds of thousands of keys, so it is stored as
//! vectors indexed by entity.

use unstrand_model::entity::{Entity, EntityKind};
use unstrand_model::site::{ActionKind, Site};

pub type Target = (ActionKind, Entity);

/// The columns are listed in the sort order of `Target`.
const COLUMNS: [(ActionKind, EntityKind); 5] = [
    (ActionKind::PowerCap, EntityKind::Gpu),
    (ActionKind::SupplyTemp, EntityKind::CoolingLoop),
    (ActionKind::Flow, EntityKind::CoolingLoop),
    (ActionKind::Placement, EntityKind::Rack),
    (ActionKind::Placement, EntityKind::Node),
];

// Fails to compile if a kind of action has no column.
const _: () = {
    let (mut columns, mut index) = (0, 0);
    while index < ActionKind::ALL.len() {
        columns += ActionKind::ALL[index].target_kinds().len();
        index += 1;
    }
    assert!(columns == COLUMNS.len(), "give each kind of action a column for each kind of target");
};

#[derive(Clone, Debug)]
pub struct ByTarget<T>([Vec<Option<T>>; COLUMNS.len()]);

impl<T> Default for ByTarget<T> {
    fn default() -> Self {
        Self(Default::default())
    }
}

fn column((kind, entity): Target) -> Option<usize> {
    COLUMNS.iter().position(|&column| column == (kind, entity.kind()))
}

fn target(column: usize, index: usize) -> Target {
    (COLUMNS[column].0, COLUMNS[column].1.entity(index))
}

impl<T> ByTarget<T> {
    /// Reserves capacity for every GPU, so that the GPU column is never reallocated.
    pub fn sized_for(site: &Site) -> Self {
        Self(
            COLUMNS.map(|(_, kind)| {
                Vec::with_capacity(if kind == EntityKind::Gpu { site.gpus.len() } else { 0 })
            }),
        )
    }

    pub fn get(&self, target: Target) -> Option<&T> {
        self.0[column(target)?].get(target.1.index())?.as_ref()
    }

    pub fn get_mut(&mut self, target: Target) -> Option<&mut T> {
        self.0[column(target)?].get_mut(target.1.index())?.as_mut()
    }

    /// Does nothing if the action does not apply to that kind of target.
    pub fn insert(&mut self, target: Target, value: T) {
        match column(target).map(|column| &mut self.0[column]) {
            Some(slots) if slots.len() == target.1.index() => slots.push(Some(value)),
            Some(slots) => *crate::lists::grown_to(slots, target.1.index()) = Some(value),
            None => {}
        }
    }

    pub fn retain(&mut self, is_kept: impl Fn(Target) -> bool) {
        for (column, slots) in self.0.iter_mut().enumerate() {
            slots
                .iter_mut()
                .enumerate()
                .for_each(|(index, slot)| drop(slot.take_if(|_| !is_kept(target(column, index)))));
        }
    }

    pub fn take(&mut self, kind: ActionKind) -> Self {
        Self(std::array::from_fn(|column| {
            if COLUMNS[column].0 == kind { std::mem::take(&mut self.0[column]) } else { Vec::new() }
        }))
    }

    pub fn has(&self, kind: ActionKind) -> bool {
        COLUMNS
            .iter()
            .zip(&self.0)
            .any(|(column, slots)| column.0 == kind && slots.iter().any(Option::is_some))
    }

    pub fn is_empty(&self) -> bool {
        self.values().next().is_none()
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flatten().flatten()
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().flatten().flatten()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Target, &T)> {
        keyed(self.0.iter().map(|slots| slots.iter().map(Option::as_ref)))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Target, &mut T)> {
        keyed(self.0.iter_mut().map(|slots| slots.iter_mut().map(Option::as_mut)))
    }

    pub fn into_entries(self) -> impl Iterator<Item = (Target, T)> {
        keyed(self.0.into_iter().map(Vec::into_iter))
    }
}

fn keyed<T>(
    columns: impl Iterator<Item = impl Iterator<Item = Option<T>>>,
) -> impl Iterator<Item = (Target, T)> {
    columns.enumerate().flat_map(|(column, slots)| {
        slots.enumerate().filter_map(move |(index, slot)| Some((target(column, index), slot?)))
    })
}
