//! The free GPUs, and how many of them the jobs that ask for GPUs could not use.

use std::collections::BTreeMap;

use unstrand_model::message::Job;

use crate::lists::grown_to;

/// What a job needs: a number of nodes, each with a number of free GPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Shape {
    nodes: u32,
    per_node: u32,
}

impl Shape {
    /// Unless a job says otherwise, it fills as few of the largest nodes as it can.
    pub fn of(job: &Job, largest_node: u32) -> Self {
        let gpus = job.gpus_requested.max(1);
        let nodes = job.nodes_requested.unwrap_or(0).max(gpus.div_ceil(largest_node.max(1))).min(gpus);
        Self { nodes, per_node: gpus.div_ceil(nodes) }
    }
}

/// How many nodes have each number of whole GPUs free.
#[derive(Clone, Default)]
pub(super) struct FreeGpus(Vec<u32>);

impl FreeGpus {
    /// Notes a change in one node's free GPUs. `before` is `None` for a node that has not been counted yet.
    pub fn change(&mut self, before: Option<usize>, now: usize) {
        before.into_iter().for_each(|free| self.0[free] -= 1);
        *grown_to(&mut self.0, now) += 1;
    }

    /// The free GPUs that a job of this shape cannot use: those on nodes with too few free, or all of them if
    /// too few nodes have enough.
    fn unusable(&self, shape: Shape) -> f64 {
        let fits = self.0.iter().skip(shape.per_node as usize).sum::<u32>() >= shape.nodes;
        let unusable = self.0.iter().zip(0..).take(if fits { shape.per_node as usize } else { usize::MAX });
        f64::from(unusable.map(|(nodes, free)| free * nodes).sum::<u32>())
    }
}

/// A set of jobs that ask for GPUs. Each second is divided among them by the size of their requests.
///
/// Time is added for each shape and not for each job. A job takes its part when it leaves.
#[derive(Clone, Default)]
pub(super) struct Demand {
    by_shape: BTreeMap<Shape, SameShape>,
}

#[derive(Clone, Default)]
struct SameShape {
    jobs: usize,
    requested: f64,
    /// What each requested GPU has been given so far.
    given: DemandTime,
}

/// Seconds in which a job was part of the demand, weighted by its share of the demand. `unusable` is the same sum
/// multiplied by the free GPUs that the job could not use.
#[derive(Clone, Copy, Default)]
pub(super) struct DemandTime {
    pub seconds: f64,
    pub unusable: f64,
}

/// One job's place in a [`Demand`].
#[derive(Clone)]
pub(super) struct Member {
    shape: Shape,
    request: f64,
    given_before: DemandTime,
}

impl Demand {
    pub fn is_empty(&self) -> bool {
        self.by_shape.is_empty()
    }

    pub fn join(&mut self, shape: Shape, request: f64) -> Member {
        let alike = self.by_shape.entry(shape).or_default();
        (alike.jobs, alike.requested) = (alike.jobs + 1, alike.requested + request);
        Member { shape, request, given_before: alike.given }
    }

    /// Adds the member's part to `time`.
    pub fn leave(&mut self, Member { shape, request, given_before }: Member, time: &mut DemandTime) {
        let Some(alike) = self.by_shape.get_mut(&shape) else { return };
        time.seconds += request * (alike.given.seconds - given_before.seconds);
        time.unusable += request * (alike.given.unusable - given_before.unusable);
        (alike.jobs, alike.requested) = (alike.jobs - 1, alike.requested - request);
        if alike.jobs == 0 {
            self.by_shape.remove(&shape);
        }
    }

    /// Divides `seconds` among the members, and returns the GPU-seconds that were free but of no use to them.
    pub fn advance(&mut self, free: &FreeGpus, seconds: f64) -> f64 {
        let asked = self.by_shape.values().map(|alike| alike.requested).sum();
        let (per_gpu, mut fragmented) = (super::ratio(seconds, asked).unwrap_or(0.0), 0.0);
        for (&shape, alike) in &mut self.by_shape {
            let unusable = per_gpu * free.unusable(shape);
            (alike.given.seconds, alike.given.unusable) =
                (alike.given.seconds + per_gpu, alike.given.unusable + unusable);
            fragmented += unusable * alike.requested;
        }
        fragmented
    }
}
