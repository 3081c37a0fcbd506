//! Turns a scheduler's list of nodes into the GPUs that a job holds.

use std::collections::BTreeSet;

use super::{Site, id_ranges};
use crate::entity::{Entity, NodeId, RackId};
use crate::job::Job;

impl Site {
    /// Allocates to a job the GPUs of a list such as `n[01-04],n09`, which may also name single GPUs. `count`
    /// GPUs are spread evenly over the nodes. Without `count`, the job gets whole nodes. Returns the names
    /// that the site does not have.
    pub fn allocate(&self, job: &mut Job, list: &str, count: Option<u32>) -> Result<Vec<String>, String> {
        let mut names = id_ranges::expand_list(list)?;
        names.sort_unstable();
        names.dedup();
        let listed = names.len() as u32;
        let mut unknown = Vec::new();
        for (place, name) in (0..).zip(names) {
            match self.entity(&name) {
                Some(Entity::Gpu(gpu)) => job.gpus.push(gpu),
                Some(Entity::Node(node)) => {
                    let share = count.map(|count| count / listed + u32::from(place < count % listed));
                    self.give_gpus(job, node, share);
                }
                _ => unknown.push(name),
            }
        }
        job.gpus.sort_unstable();
        job.gpus.dedup();
        Ok(unknown)
    }

    /// Gives a job this many of a node's GPUs, or all of them.
    pub fn give_gpus(&self, job: &mut Job, node: NodeId, count: Option<u32>) {
        match count.filter(|&count| (count as usize) < self[node].gpus.len()) {
            Some(0) => {}
            Some(count) => job.unnamed_gpus.push((node, count)),
            None => job.gpus.extend(&self[node].gpus),
        }
    }

    /// Sorted, and each node once.
    pub fn nodes_of(&self, job: &Job) -> Vec<NodeId> {
        let named = job.gpus.chunk_by(|&a, &b| self[a].node == self[b].node).map(|gpus| self[gpus[0]].node);
        let mut nodes: Vec<_> = named.chain(job.unnamed_gpus.iter().map(|held| held.0)).collect();
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }

    pub fn racks_of(&self, job: &Job) -> BTreeSet<RackId> {
        self.nodes_of(job).into_iter().map(|node| self[node].rack).collect()
    }
}

#[cfg(test)]
mod tests {
    use crate::job::{Job, JobState};
    use crate::testing::site;

    #[test]
    fn only_whole_nodes_and_named_gpus_are_known_by_name() {
        let site = site("racks: [{ id: r }]\nnodes: [{ id: 'n[1-3]', rack: r, gpus: 4 }]");
        for (list, count, named, unnamed, unknown) in [
            ("n[1-2]", Some(8), 8, vec![], 0),
            ("n1,n3", None, 8, vec![], 0),
            ("n[1,3]", Some(5), 0, vec![3, 2], 0),
            ("n2/gpu[0-1], n2/gpu1", None, 2, vec![], 0),
            ("n1,other[1-2]", Some(12), 4, vec![], 2),
        ] {
            let mut job = Job::new("j", JobState::Running, 0);
            assert_eq!(site.allocate(&mut job, list, count).unwrap().len(), unknown, "{list}");
            let counts: Vec<_> = job.unnamed_gpus.iter().map(|held| held.1).collect();
            assert_eq!((job.gpus.len(), counts), (named, unnamed), "{list}");
        }
    }
}
