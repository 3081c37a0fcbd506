//! What a scheduler asks for.

use unstrand_model::entity::NodeId;
use unstrand_model::job::{Job, may_run_in};
use unstrand_model::site::Site;

/// A part of one GPU, in thousandths, so that parts add up exactly.
pub type Share = u16;
pub const WHOLE: Share = 1000;

pub fn share_of(fraction: f64) -> Share {
    (fraction.clamp(0.0, 1.0) * f64::from(WHOLE)).round() as Share
}

#[derive(Clone, Debug)]
pub struct Request {
    /// The total number of GPUs, which may be zero.
    pub gpus: u32,
    /// The share of each GPU that the job needs.
    pub gpu_share: Share,
    /// The number of nodes. The default is the fewest nodes that hold the job's GPUs.
    pub node_count: Option<u32>,
    /// The CPU needed on each node. `memory` is also per node, in bytes.
    pub millicores: u64,
    pub memory: u64,
    /// A comma-separated list of the partitions that the job may run in.
    pub partition: Option<String>,
    /// Whether its GPUs advance together, so that the slowest of them and the fabric set the pace.
    pub training: bool,
    /// The only nodes to consider, each at most once.
    pub candidates: Option<Vec<Candidate>>,
}

/// A node as the scheduler knows it. If `free_gpus` is given, it overrides the controller's own view.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub node: NodeId,
    pub free_millicores: Option<u64>,
    pub free_memory: Option<u64>,
    /// The free share of each of the node's GPUs, in GPU order.
    pub free_gpus: Option<Vec<Share>>,
}

/// What a job needs of each of its nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Shape {
    pub gpus: usize,
    pub share: Share,
    pub millicores: u64,
    pub memory: u64,
}

impl Request {
    /// A training job on whole GPUs, which may run anywhere.
    pub fn new(gpus: u32) -> Self {
        Self {
            gpus,
            gpu_share: WHOLE,
            node_count: None,
            millicores: 0,
            memory: 0,
            partition: None,
            training: true,
            candidates: None,
        }
    }

    pub(super) fn may_run_on(&self, site: &Site, node: NodeId) -> bool {
        may_run_in(self.partition.as_deref(), site[site[node].rack].partition.as_deref())
    }
}

impl Candidate {
    pub fn new(node: NodeId) -> Self {
        Self { node, free_millicores: None, free_memory: None, free_gpus: None }
    }
}

impl Shape {
    /// Returns the number of nodes that the request takes, and its shape on each.
    pub fn of_request(request: &Request, largest_node: usize) -> (usize, Self) {
        let (nodes, gpus) = divide(request.gpus, request.node_count, largest_node);
        let Request { gpu_share, millicores, memory, .. } = *request;
        (nodes, Self { gpus, share: gpu_share.clamp(1, WHOLE), millicores, memory })
    }

    pub fn of_job(job: &Job, largest_node: usize) -> Self {
        let (_, gpus) = divide(job.gpus_requested, job.nodes_requested, largest_node);
        Self { gpus, share: share_of(job.gpu_share).max(1), millicores: 0, memory: 0 }
    }

    /// The job's size on one node, in whole GPUs.
    pub fn size(self) -> f64 {
        self.gpus as f64 * f64::from(self.share) / f64::from(WHOLE)
    }
}

/// Returns the number of nodes, and the most GPUs that any one of them gets.
fn divide(gpus: u32, node_count: Option<u32>, largest_node: usize) -> (usize, usize) {
    let gpus = gpus as usize;
    let nodes = node_count.map_or(gpus.div_ceil(largest_node.max(1)), |count| count as usize).max(1);
    (nodes, gpus.div_ceil(nodes))
}
