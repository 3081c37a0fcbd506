//! Which running jobs hold each node's GPUs, and what that leaves free.
//!
//! Where the scheduler does not say which GPUs a job holds, the job is given its part of those that no job names.

use std::ops::AddAssign;

use unstrand_model::entity::{JobId, NodeId};
use unstrand_model::message::Job;
use unstrand_model::site::Site;

use super::fragmentation::FreeGpus;
use super::gpus::{Activity, Gpus};
use super::ratio;
use super::sum_tree::SumTree;
use super::usage::Usage;
use crate::lists::Marks;

/// One second of GPUs that no job names.
#[derive(Clone, Copy, Default)]
struct Pool {
    usage: Usage,
    /// How many of them run kernels.
    busy: f64,
}

impl Pool {
    /// The usage of each of the `held` GPUs that jobs hold in the pool.
    fn per_held_gpu(&self, held: f64) -> Usage {
        let size = self.usage.total;
        if size == 0.0 || held == 0.0 {
            return Usage::default();
        }
        self.usage.concentrated(size, held.min(size)) * held.recip()
    }

    /// The busy GPUs that no job accounts for. Jobs that do not name their GPUs are taken to be on the busy ones.
    fn unscheduled(&self, held: f64) -> f64 {
        (self.busy - held.ceil()).max(0.0)
    }
}

/// What some nodes leave for jobs whose nodes are not known.
#[derive(Clone, Copy, Default)]
struct Rest {
    pool: Pool,
    /// The busy GPUs beyond those that jobs hold, on the nodes that are not in `pool`.
    unscheduled: f64,
}

impl AddAssign for Rest {
    fn add_assign(&mut self, other: Self) {
        self.pool.usage += other.pool.usage;
        self.pool.busy += other.pool.busy;
        self.unscheduled += other.unscheduled;
    }
}

#[derive(Clone, Copy)]
struct Holder {
    job: JobId,
    /// The GPUs that it names, and those of which only the number is known.
    named: f64,
    unnamed: f64,
}

#[derive(Clone, Default)]
struct Node {
    holders: Vec<Holder>,
    /// The factor that scales the jobs' claims. It is below 1 where they claim more GPUs than the node has.
    granted: f64,
    per_unnamed_gpu: Usage,
    free: Option<usize>,
}

#[derive(Clone, Default)]
pub(super) struct Allocation {
    nodes: Vec<Node>,
    /// By GPU, how many jobs name it.
    names: Vec<u32>,
    changed: Marks,
    rest: SumTree<Rest>,
    pub free: FreeGpus,
}

impl Allocation {
    pub fn new(site: &Site) -> Self {
        let (nodes, names) = (vec![Node::default(); site.nodes.len()], vec![0; site.gpus.len()]);
        let mut allocation = Self { nodes, names, ..Self::default() };
        allocation.changed.mark_all(site.nodes.len());
        allocation
    }

    pub fn add(&mut self, site: &Site, slot: JobId, job: &Job) {
        job.gpus.iter().for_each(|gpu| self.names[gpu.index()] += 1);
        for (node, holder) in holdings(site, slot, job) {
            self.nodes[node.index()].holders.push(holder);
            self.on_change(node);
        }
    }

    pub fn remove(&mut self, site: &Site, slot: JobId, job: &Job) {
        job.gpus.iter().for_each(|gpu| self.names[gpu.index()] -= 1);
        for (node, _) in holdings(site, slot, job) {
            self.nodes[node.index()].holders.retain(|holder| holder.job != slot);
            self.on_change(node);
        }
    }

    pub fn on_change(&mut self, node: NodeId) {
        self.changed.mark(node.index());
    }

    /// Brings the nodes that changed up to date, and marks the slots of their jobs.
    pub fn update(&mut self, site: &Site, gpus: &Gpus, jobs: &mut Marks) {
        for index in self.changed.iter() {
            let (node, own) = (&mut self.nodes[index], &site.nodes[index].gpus);
            jobs.extend(node.holders.iter().map(|holder| holder.job.index()));
            let [named, unnamed] =
                node.holders.iter().fold([0.0; 2], |sum, each| [sum[0] + each.named, sum[1] + each.unnamed]);
            let not_named = own.iter().copied().filter(|gpu| self.names[gpu.index()] == 0);
            let Activity { usage, busy, .. } = gpus.on_node(site, NodeId::new(index), not_named);
            let pool = Pool { usage, busy };
            node.granted = ratio(own.len() as f64, named + unnamed).map_or(1.0, |factor| factor.min(1.0));
            node.per_unnamed_gpu = pool.per_held_gpu(unnamed);
            let unscheduled = pool.unscheduled(unnamed);
            let free = (own.len() as f64 - named - unnamed - unscheduled + 1e-9) as usize;
            self.free.change(node.free.replace(free), free);
            let rest = if unnamed > 0.0 {
                Rest { unscheduled, ..Rest::default() }
            } else {
                Rest { pool, unscheduled: 0.0 }
            };
            self.rest.set(index, rest);
        }
        self.changed.clear();
    }

    /// For a job whose nodes are known: its usage per second, and the whole activity of the GPUs that it names.
    pub fn of_job(&self, site: &Site, gpus: &Gpus, job: &Job) -> (Usage, Activity) {
        let (mut usage, mut named) = (Usage::default(), Activity::default());
        for on_node in job.gpus.chunk_by(|&a, &b| site[a].node == site[b].node) {
            let node = site[on_node[0]].node;
            let activity = gpus.on_node(site, node, on_node.iter().copied());
            usage += activity.usage * (job.gpu_share * self.nodes[node.index()].granted);
            named += activity;
        }
        for &(node, count) in &job.unnamed_gpus {
            let (node, held) = (&self.nodes[node.index()], f64::from(count) * job.gpu_share);
            usage += Usage { total: held * node.granted, ..node.per_unnamed_gpu * held };
        }
        (usage, named)
    }

    /// `held` is the number of GPUs that jobs on unknown nodes hold. Returns the usage per second of one such GPU,
    /// and the number of the site's busy GPUs that no job accounts for.
    pub fn elsewhere(&mut self, held: f64) -> (Usage, f64) {
        let Rest { pool, unscheduled } = self.rest.total();
        (Usage { total: 1.0, ..pool.per_held_gpu(held) }, unscheduled + pool.unscheduled(held))
    }
}

fn holdings(site: &Site, slot: JobId, job: &Job) -> impl Iterator<Item = (NodeId, Holder)> {
    let holder = move |named: f64, unnamed: f64| Holder {
        job: slot,
        named: named * job.gpu_share,
        unnamed: unnamed * job.gpu_share,
    };
    let named = job.gpus.chunk_by(|&a, &b| site[a].node == site[b].node);
    let named = named.map(move |on_node| (site[on_node[0]].node, holder(on_node.len() as f64, 0.0)));
    named.chain(job.unnamed_gpus.iter().map(move |&(node, count)| (node, holder(0.0, count.into()))))
}
