//! The site file's `labels`, which describe entities in the site's own terms.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;
use std::sync::Arc;

use super::Site;
use crate::entity::Entity;
use crate::signal::check_name;
use crate::yaml::Scalar;

const MAX_NAMES: usize = 64;
const MAX_VALUE_LENGTH: usize = 200;

pub(super) type LabelsFile = BTreeMap<String, Scalar>;

#[derive(Debug, Default)]
pub struct Labels {
    /// The nodes of one range share theirs.
    by_entity: BTreeMap<Entity, Arc<LabelsFile>>,
    names: BTreeSet<String>,
}

impl Labels {
    pub(super) fn add(
        &mut self,
        entities: impl IntoIterator<Item = Entity>,
        written: &LabelsFile,
    ) -> Result<(), String> {
        for (name, Scalar(value)) in written {
            check_name(name).map_err(|why| format!("labels: {why}"))?;
            if value.is_empty() || value.len() > MAX_VALUE_LENGTH || value.contains(char::is_control) {
                return Err(format!("labels: a value is one line of 1 to {MAX_VALUE_LENGTH} characters"));
            }
            self.names.insert(name.clone());
            if self.names.len() > MAX_NAMES {
                return Err(format!("labels: a site has at most {MAX_NAMES} different names"));
            }
        }
        if !written.is_empty() {
            let shared = Arc::new(written.clone());
            self.by_entity.extend(entities.into_iter().map(|entity| (entity, shared.clone())));
        }
        Ok(())
    }

    /// Every name that some entity has.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str)
    }
}

impl Site {
    /// A GPU has its node's labels, and a node has its rack's unless it gives another value.
    pub fn label(&self, entity: Entity, name: &str) -> Option<&str> {
        let holder = |entity: &Entity| match *entity {
            Entity::Gpu(gpu) => Some(self[gpu].node.into()),
            Entity::Node(node) => Some(self[node].rack.into()),
            _ => None,
        };
        successors(Some(entity), holder)
            .find_map(|its| Some(self.labels.by_entity.get(&its)?.get(name)?.0.as_str()))
    }

    pub fn labels_of(&self, entity: Entity) -> impl Iterator<Item = (&str, &str)> {
        self.labels.names().filter_map(move |name| Some((name, self.label(entity, name)?)))
    }
}
