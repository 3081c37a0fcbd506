//! What depends on an entity.

use super::Site;
use crate::entity::{Entity, EntityKind};

impl Site {
    /// An entity with all that it supplies, cools or contains.
    pub fn with_dependants(&self, entity: Entity) -> Vec<Entity> {
        fn all<T: Copy + Into<Entity>>(ids: &[T]) -> Vec<Entity> {
            ids.iter().map(|&id| id.into()).collect()
        }
        let (mut found, mut pending) = (Vec::new(), vec![entity]);
        while let Some(entity) = pending.pop() {
            found.push(entity);
            pending.extend(match entity {
                Entity::Site => {
                    return EntityKind::ALL.into_iter().flat_map(|kind| self.entities(kind)).collect();
                }
                Entity::Feed(id) => [all(&self[id].children), all(&self[id].own_racks)].concat(),
                Entity::CoolingLoop(id) => [all(&self[id].children), all(&self[id].racks)].concat(),
                Entity::Rack(id) => all(&self[id].nodes),
                Entity::Node(id) => all(&self[id].gpus),
                Entity::Gpu(_) | Entity::Job(_) => Vec::new(),
            });
        }
        found
    }
}
