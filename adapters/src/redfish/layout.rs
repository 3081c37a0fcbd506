//! Where one device keeps each value.

use unstrand_model::entity::Entity;
use unstrand_model::signal::{Signal, SignalId};

use super::binding::Binding;
use super::service::Resource;
use crate::point::Point;

#[derive(Default)]
pub(super) struct Layout {
    pub bindings: Vec<Binding>,
    /// With `limit: server`, the path of the resource that holds the limit.
    pub server_limit: Option<String>,
    /// Why values are left out that the device may have.
    pub problem: Option<String>,
    /// Whether a resource that may hold values could not be read.
    pub is_partial: bool,
    /// The leak signals that may have more detectors than were found, so that they cannot be known to be clear.
    pub incomplete_leaks: Vec<SignalId>,
}

impl Layout {
    pub fn binding(&self, id: SignalId) -> Option<&Binding> {
        self.bindings.iter().find(|binding| binding.point.signal == id)
    }

    pub fn add(&mut self, id: SignalId, path: &str, pointer: &str) {
        self.bindings.push(Binding { point: Point::plain(id), path: path.into(), pointer: pointer.into() });
    }

    /// Binds each of `places` that the resource has.
    pub fn bind(
        &mut self,
        entity: impl Into<Entity> + Copy,
        resource: Option<&Resource>,
        places: &[(Signal, &str)],
    ) {
        let Some(resource) = resource else { return };
        for (signal, pointer) in places.iter().filter(|(_, pointer)| resource.json.pointer(pointer).is_some())
        {
            self.add(signal.of(entity), &resource.path, pointer);
        }
    }
}
