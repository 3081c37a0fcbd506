//! What has changed since the derived signals were last brought up to date, so that only that is computed again.

use unstrand_model::entity::{Entity, GpuId, JobId, NodeId};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::Site;

use crate::lists::Marks;

#[derive(Debug, Default)]
pub(super) struct Changes {
    /// By GPU. It is looked up for every sample, and is far smaller than the site's own table.
    node_of: Vec<NodeId>,
    /// The nodes on which a GPU's reading is new or has gone stale since their caps were gathered.
    pub caps: Marks,
    /// The nodes on which that has happened since their roll-ups were derived.
    pub read: Marks,
    /// The nodes whose roll-ups are out of date for another reason.
    pub roll_ups: Marks,
    /// The nodes whose draw is out of date.
    pub draws: Marks,
    /// The slots of the jobs that have appeared, changed or ended.
    pub jobs: Marks,
    /// Whether the queue has changed.
    pub queue: bool,
    /// Whether anything has changed that the feeds' signals or the cross-checks depend on.
    pub building: bool,
    /// False while no source supplies GPU readings. A job's start or end then need not mark its nodes.
    pub has_roll_ups: bool,
}

impl Changes {
    pub fn new(site: &Site) -> Self {
        let mut changes = Self { node_of: site.gpus.iter().map(|gpu| gpu.node).collect(), ..Self::default() };
        changes.everything(site);
        changes
    }

    pub fn everything(&mut self, site: &Site) {
        self.caps.mark_all(site.nodes.len());
        (self.queue, self.building) = (true, true);
    }

    /// Notes that a measured signal has a new reading, or has gone stale.
    #[inline]
    pub fn reading(&mut self, SignalId { entity, signal }: SignalId) {
        self.building = true;
        match entity {
            Entity::Gpu(gpu) => self.caps.mark(self.node_of[gpu.index()].index()),
            Entity::Node(node) if signal == Signal::Power => self.draws.mark(node.index()),
            Entity::Node(node) => self.roll_ups.mark(node.index()),
            _ => {}
        }
    }

    /// Passes the nodes whose caps have been gathered on to all that depends on their readings.
    pub fn on_caps_gathered(&mut self) {
        self.read.extend(self.caps.iter());
        self.draws.extend(self.caps.iter());
        self.caps.clear();
    }

    /// Notes that a job has taken or left these GPUs.
    pub fn job(&mut self, slot: JobId, gpus: &[GpuId]) {
        self.queue = true;
        self.jobs.mark(slot.index());
        if self.has_roll_ups {
            gpus.iter().for_each(|gpu| self.roll_ups.mark(self.node_of[gpu.index()].index()));
        }
    }

    /// Whether a job's roll-ups are out of date, given the nodes whose roll-ups are.
    pub fn affect_job(&self, slot: JobId, gpus: &[GpuId]) -> bool {
        self.jobs.has(slot.index())
            || gpus.iter().any(|gpu| self.roll_ups.has(self.node_of[gpu.index()].index()))
    }
}
