//! What one node can offer a job: which of its GPUs, and at what cost.

use schemars::JsonSchema;
use serde::Serialize;
use unstrand_model::entity::{GpuId, NodeId};

use super::condition::{ClosedReason, heat_loss, power_loss};
use super::fragments::{Fragments, PerGpu, Room};
use super::request::{Candidate, Request, Shape, Share, WHOLE};
use super::{HallView, cost_key};

/// How much more a job gets from GPUs on a node of its own. The GPU Efficiency Funnel gives 15 to 30%.
const FULL_NODE_PREMIUM: f64 = 0.2;

#[derive(Clone, Debug)]
pub struct Offer {
    pub node: NodeId,
    pub gpus: Vec<GpuId>,
    pub costs: Costs,
    /// Whether the job should have the node to itself.
    pub whole_node: bool,
    /// The job's size on this node, in whole GPUs.
    pub(super) size: f64,
    pub(super) watts: Option<f64>,
    pub(super) free_before: u32,
    /// Whether the job needs CPU or memory, and the scheduler has not reported how much is free.
    pub(super) is_unchecked: bool,
}

/// The GPUs' worth of computing that each cause is expected to lose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Costs {
    pub heat: f64,
    pub power: f64,
    pub policy: f64,
    /// Negative where the job fills a gap that others could not.
    pub fragmentation: f64,
    /// The full-node premium, where it is forgone.
    pub sharing: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    Closed(ClosedReason),
    OtherPartition,
    /// Counts of GPUs. The `unknown` ones may or may not be free.
    TooFewGpus {
        needed: usize,
        free: usize,
        unknown: usize,
    },
    TooLittleCpu,
    TooLittleMemory,
}

impl Costs {
    pub fn total(self) -> f64 {
        self.heat + self.power + self.policy + self.fragmentation + self.sharing
    }
}

/// A GPU that is at least partly free.
struct Vacant {
    gpu: GpuId,
    share: Share,
    heat_loss: f64,
}

impl Offer {
    pub(super) fn make(
        hall: &HallView,
        request: &Request,
        shape: Shape,
        candidate: &Candidate,
        fragments: &mut Fragments,
    ) -> Result<Self, Refusal> {
        check(hall, request, shape, candidate)?;
        let (node, vacant) = (candidate.node, vacant_gpus(hall, candidate));
        let room = Room {
            shares: vacant.iter().map(|each| each.share).collect(),
            millicores: candidate.free_millicores,
            memory: candidate.free_memory,
        };
        let (size, fragments_before) = (shape.size(), fragments.within(&room));
        let (premium, left_idle) = (FULL_NODE_PREMIUM * size, room.size() - size);
        let is_empty = room.size() == hall.site[node].gpus.len() as f64;
        let whole_node = is_empty && premium > left_idle;

        let mut price = |first: usize| {
            let left = if whole_node { left_idle } else { fragments.within(&room.after(shape, first)) };
            let heat = size * mean_heat_loss(&vacant[first..first + shape.gpus], request.training);
            (first, heat, left - fragments_before)
        };
        // Of GPUs that are equally free the coolest come first, so only the start of each such run is tried.
        let smallest = room.shares.partition_point(|&share| share < shape.share);
        let others = (smallest + 1..=vacant.len() - shape.gpus)
            .filter(|&first| shape.gpus > 0 && room.shares[first] != room.shares[first - 1]);
        let (first, heat, fragmentation) = others.fold(price(smallest), |best, first| {
            std::cmp::min_by_key(best, price(first), |&(_, heat, fragments)| cost_key(heat + fragments))
        });

        let condition = hall.conditions[node.index()];
        let watts = condition.watts_per_gpu.map(|watts| watts * size);
        let costs = Costs {
            heat,
            power: size * power_loss(hall.feeds_of(node).map(|(_, headroom)| headroom), watts),
            policy: size * condition.policy_loss(),
            fragmentation,
            sharing: if whole_node { 0.0 } else { premium },
        };
        Ok(Self {
            node,
            gpus: vacant[first..first + shape.gpus].iter().map(|each| each.gpu).collect(),
            costs,
            whole_node,
            size,
            watts,
            free_before: room.shares.iter().map(|&share| u32::from(share)).sum(),
            is_unchecked: (shape.millicores > 0 && room.millicores.is_none())
                || (shape.memory > 0 && room.memory.is_none()),
        })
    }
}

fn check(hall: &HallView, request: &Request, shape: Shape, candidate: &Candidate) -> Result<(), Refusal> {
    let shares = || free_shares(hall, candidate).map(|(_, share)| share);
    let free = shares().filter(|&share| share >= Some(shape.share)).count();
    if let Some(closure) = hall.conditions[candidate.node.index()].closure {
        Err(Refusal::Closed(closure))
    } else if !request.may_run_on(&hall.site, candidate.node) {
        Err(Refusal::OtherPartition)
    } else if free < shape.gpus {
        Err(Refusal::TooFewGpus {
            needed: shape.gpus,
            free,
            unknown: shares().filter(Option::is_none).count(),
        })
    } else if candidate.free_millicores.is_some_and(|free| free < shape.millicores) {
        Err(Refusal::TooLittleCpu)
    } else if candidate.free_memory.is_some_and(|free| free < shape.memory) {
        Err(Refusal::TooLittleMemory)
    } else {
        Ok(())
    }
}

fn free_shares(hall: &HallView, candidate: &Candidate) -> impl Iterator<Item = (GpuId, Option<Share>)> {
    hall.site[candidate.node].gpus.iter().enumerate().map(|(index, &gpu)| match &candidate.free_gpus {
        Some(reported) => (gpu, reported.get(index).map(|&share| share.min(WHOLE))),
        None => (gpu, hall.free[gpu.index()]),
    })
}

/// The node's GPUs that have room, sorted fullest first and then coolest first.
fn vacant_gpus(hall: &HallView, candidate: &Candidate) -> PerGpu<Vacant> {
    let vacant = |(gpu, share): (GpuId, Option<Share>)| {
        let share = share.filter(|&share| share > 0)?;
        Some(Vacant { gpu, share, heat_loss: heat_loss(hall.margins[gpu.index()]) })
    };
    let mut gpus: PerGpu<_> = free_shares(hall, candidate).filter_map(vacant).collect();
    gpus.sort_by(|a, b| a.share.cmp(&b.share).then(a.heat_loss.total_cmp(&b.heat_loss)));
    gpus
}

/// The mean share of work that the GPUs lose to heat. In training, every GPU runs at the pace of the hottest.
fn mean_heat_loss(gpus: &[Vacant], training: bool) -> f64 {
    let losses = gpus.iter().map(|each| each.heat_loss);
    if training { losses.fold(0.0, f64::max) } else { losses.sum::<f64>() / gpus.len().max(1) as f64 }
}
