//! How the dispatcher's hold on the plant has changed. It is stored in postcard, so the order of fields is the format.

use serde::{Deserialize, Serialize};
use unstrand_model::entity::{Entity, EntityKind, LoopId};
use unstrand_model::site::ActionKind;
use unstrand_model::units::Watts;

use crate::state::{CapStatus, Control, SetpointStatus};

/// An entity's kind and index.
type Place = (u8, usize);

/// `None` is no change.
#[derive(Serialize, Deserialize)]
pub struct ControlChange {
    is_acting: bool,
    is_stopped: bool,
    let_go: Option<Vec<Place>>,
    /// Those that changed, by GPU.
    caps: Vec<(usize, CapStatus)>,
    setpoints: Option<Vec<(ActionKind, usize, SetpointStatus)>>,
    limits: Option<Vec<(Place, f64)>>,
    to_restore: Option<Vec<(ActionKind, Place, f64)>>,
}

fn place(entity: Entity) -> Place {
    (entity.kind() as u8, entity.index())
}

fn entity((kind, index): Place) -> Option<Entity> {
    Some(EntityKind::ALL.get(usize::from(kind))?.entity(index))
}

impl ControlChange {
    pub fn between(old: &Control, new: &Control) -> Option<Self> {
        let Control { is_acting, is_stopped, let_go, caps, setpoints, limits, to_restore } = new;
        (old != new).then(|| Self {
            is_acting: *is_acting,
            is_stopped: *is_stopped,
            let_go: (old.let_go != *let_go).then(|| let_go.iter().copied().map(place).collect()),
            caps: caps.iter().copied().enumerate().filter(|&(gpu, grip)| old.caps[gpu] != grip).collect(),
            setpoints: (old.setpoints != *setpoints)
                .then(|| setpoints.iter().map(|(&(kind, id), &grip)| (kind, id.index(), grip)).collect()),
            limits: (old.limits != *limits)
                .then(|| limits.iter().map(|(&of, limit)| (place(of), limit.0)).collect()),
            to_restore: (old.to_restore != *to_restore)
                .then(|| to_restore.iter().map(|(&(kind, of), &value)| (kind, place(of), value)).collect()),
        })
    }

    pub fn apply(&self, control: &mut Control) {
        (control.is_acting, control.is_stopped) = (self.is_acting, self.is_stopped);
        for &(gpu, grip) in &self.caps {
            control.caps.get_mut(gpu).into_iter().for_each(|its| *its = grip);
        }
        if let Some(let_go) = &self.let_go {
            control.let_go = let_go.iter().copied().filter_map(entity).collect();
        }
        if let Some(setpoints) = &self.setpoints {
            control.setpoints =
                setpoints.iter().map(|&(kind, id, grip)| ((kind, LoopId::new(id)), grip)).collect();
        }
        if let Some(limits) = &self.limits {
            control.limits =
                limits.iter().filter_map(|&(of, watts)| Some((entity(of)?, Watts(watts)))).collect();
        }
        if let Some(to_restore) = &self.to_restore {
            control.to_restore = to_restore
                .iter()
                .filter_map(|&(kind, of, value)| Some(((kind, entity(of)?), value)))
                .collect();
        }
    }
}
