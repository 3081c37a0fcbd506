//! The work that a scenario gives to a set of nodes.

use serde::Deserialize;
use unstrand_model::entity::{EntityKind, NodeId};
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::site::Site;
use unstrand_model::time::Span;
use unstrand_model::yaml::Scalar;

use super::{Recorded, find_all};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Workload {
    nodes: Option<Scalar>,
    /// The work offered, as a share of what the nodes could do at full speed. Above 1, jobs queue.
    pub load: f64,
    /// The load rises and falls by this much over `period`.
    pub swing: f64,
    pub period: Span,
    /// The share of jobs that serve inference. The rest train.
    pub inference: f64,
    /// The range of a server's usual load, as a share of what it could serve.
    pub offered: [f64; 2],
    pub priority: i32,
    /// The usual length of a job at full speed.
    pub job_length: Span,
    /// The most nodes that a training job asks for.
    pub largest_job: u8,
    pub tenants: u16,
    /// The usual wait for data, as a share of a training step.
    pub data_wait: f64,
    pub gpu_hours_per_failure: f64,
    /// The shares of training jobs that use only some of their GPUs, and that report their phases.
    pub over_asking: f64,
    pub reporting: f64,
    /// The range of the share of its GPUs that a job uses when it asks for too many.
    #[serde(skip)]
    pub share_used: [f64; 2],
    #[serde(skip)]
    pub recorded: Recorded,
}

impl Default for Workload {
    fn default() -> Self {
        let (period, job_length) = (Span::minutes(120), Span::minutes(30));
        Self {
            nodes: None,
            load: 1.2,
            swing: 0.0,
            period,
            inference: 0.2,
            offered: [0.8, 1.0],
            priority: 0,
            job_length,
            largest_job: 2,
            tenants: 6,
            data_wait: 0.04,
            gpu_hours_per_failure: 100.0,
            over_asking: 0.0,
            reporting: 0.5,
            share_used: [0.25, 0.6],
            recorded: Recorded::default(),
        }
    }
}

pub(super) fn resolve(
    site: &Site,
    written: Vec<Workload>,
    at: &KeyPath,
) -> Result<Vec<(Vec<NodeId>, Workload)>, Problem> {
    let mut is_taken = vec![false; site.nodes.len()];
    let mut workloads = Vec::new();
    for (index, workload) in written.into_iter().enumerate() {
        let at = at.index(index);
        let in_range = (0.0..=10.0).contains(&workload.load)
            && (0.0..=10.0).contains(&workload.swing)
            && (0.0..=1.0).contains(&workload.inference);
        if !in_range || workload.largest_job == 0 || workload.job_length < Span::minutes(1) {
            return Err(at.problem("load and swing lie between 0 and 10, inference between 0 and 1; a job takes at least one node and 1m"));
        }
        if !(0.1 <= workload.offered[0] && workload.offered.is_sorted() && workload.offered[1] <= 1.0) {
            return Err(at
                .key("offered")
                .problem("offered: give a range within 0.1 to 1, such as [0.4, 0.8]"));
        }
        let shares = [workload.data_wait, workload.over_asking, workload.reporting];
        if !shares.iter().all(|share| (0.0..=1.0).contains(share))
            || workload.tenants == 0
            || !(1.0..).contains(&workload.gpu_hours_per_failure)
        {
            return Err(at.problem("data_wait, over_asking and reporting lie between 0 and 1; tenants and gpu_hours_per_failure are at least 1"));
        }
        let mut nodes: Vec<_> = match &workload.nodes {
            Some(Scalar(pattern)) => find_all(site, EntityKind::Node, pattern, &at.key("nodes"))?
                .iter()
                .map(|node| NodeId::new(node.index()))
                .collect(),
            None => site.node_ids().collect(),
        };
        if let Some(&node) = nodes.iter().find(|node| std::mem::replace(&mut is_taken[node.index()], true)) {
            return Err(at.problem(format!(
                "{} already belongs to a workload; give each its own `nodes`",
                site[node].id
            )));
        }
        nodes.retain(|&node| !site[node].gpus.is_empty());
        workloads.extend((!nodes.is_empty()).then_some((nodes, workload)));
    }
    Ok(workloads)
}
