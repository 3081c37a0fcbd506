//! A change of the [`Actuation`]. It is stored in postcard, so the order of fields is the format.

use serde::{Deserialize, Serialize};
use unstrand_model::entity::{Entity, EntityKind, LoopId};
use unstrand_model::site::ActionKind;
use unstrand_model::units::Watts;

use crate::actuation::{Actuation, CapStatus, SetpointStatus};

/// An entity's kind and index.
type EntityKey = (u8, usize);

/// A field that is `None` has not changed.
#[derive(Serialize, Deserialize)]
pub struct ActuationChange {
    can_write: bool,
    is_stopped: bool,
    released: Option<Vec<EntityKey>>,
    /// The cap statuses that changed, by GPU index. The format has two more flags for each, which are not
    /// used.
    caps: Vec<(usize, CapStatus, [bool; 2])>,
    setpoints: Option<Vec<(ActionKind, usize, SetpointStatus)>>,
    hold_limits: Option<Vec<(EntityKey, f64)>>,
    to_restore: Option<Vec<(ActionKind, EntityKey, f64)>>,
}

fn entity_key(entity: Entity) -> EntityKey {
    (entity.kind() as u8, entity.index())
}

fn entity((kind, index): EntityKey) -> Option<Entity> {
    Some(EntityKind::ALL.get(usize::from(kind))?.entity(index))
}

impl ActuationChange {
    pub fn between(old: &Actuation, new: &Actuation) -> Option<Self> {
        let Actuation { can_write, is_stopped, released, caps, setpoints, hold_limits, to_restore } = new;
        (old != new).then(|| Self {
            can_write: *can_write,
            is_stopped: *is_stopped,
            released: (old.released != *released).then(|| released.iter().copied().map(entity_key).collect()),
            caps: caps
                .iter()
                .copied()
                .enumerate()
                .filter(|&(gpu, status)| old.caps[gpu] != status)
                .map(|(gpu, status)| (gpu, status, [false; 2]))
                .collect(),
            setpoints: (old.setpoints != *setpoints)
                .then(|| setpoints.iter().map(|(&(kind, id), &status)| (kind, id.index(), status)).collect()),
            hold_limits: (old.hold_limits != *hold_limits)
                .then(|| hold_limits.iter().map(|(&of, limit)| (entity_key(of), limit.0)).collect()),
            to_restore: (old.to_restore != *to_restore).then(|| {
                to_restore.iter().map(|(&(kind, of), &value)| (kind, entity_key(of), value)).collect()
            }),
        })
    }

    pub fn apply(&self, actuation: &mut Actuation) {
        (actuation.can_write, actuation.is_stopped) = (self.can_write, self.is_stopped);
        for &(gpu, status, _) in &self.caps {
            actuation.caps.get_mut(gpu).into_iter().for_each(|cap| *cap = status);
        }
        if let Some(released) = &self.released {
            actuation.released = released.iter().copied().filter_map(entity).collect();
        }
        if let Some(setpoints) = &self.setpoints {
            actuation.setpoints =
                setpoints.iter().map(|&(kind, id, status)| ((kind, LoopId::new(id)), status)).collect();
        }
        if let Some(hold_limits) = &self.hold_limits {
            actuation.hold_limits =
                hold_limits.iter().filter_map(|&(of, watts)| Some((entity(of)?, Watts(watts)))).collect();
        }
        if let Some(to_restore) = &self.to_restore {
            actuation.to_restore = to_restore
                .iter()
                .filter_map(|&(kind, of, value)| Some(((kind, entity(of)?), value)))
                .collect();
        }
    }
}
