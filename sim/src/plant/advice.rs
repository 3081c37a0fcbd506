//! The scheduler as a client of the placement service.

use std::sync::Arc;

use unstrand_controller::placement::{Candidate, HallView, Placer, Request, WHOLE};
use unstrand_model::entity::{GpuId, NodeId};

use super::Plant;
use super::job::Job;

pub(super) struct Advisor {
    hall: Arc<HallView>,
    placer: Placer,
}

impl Advisor {
    /// Asks the placement service for GPUs. The request holds only what a real scheduler knows: the job's
    /// size, and the free GPUs on each of `nodes`.
    pub fn place(
        &mut self,
        job: &Job,
        node_count: usize,
        nodes: &[(NodeId, Vec<GpuId>)],
    ) -> Option<Vec<GpuId>> {
        let candidate = |(node, free): &(NodeId, Vec<GpuId>)| {
            let shares =
                self.hall.site[*node].gpus.iter().map(|gpu| if free.contains(gpu) { WHOLE } else { 0 });
            Candidate { free_gpus: Some(shares.collect()), ..Candidate::new(*node) }
        };
        let request = Request {
            node_count: Some(node_count as u32),
            training: job.training().is_some(),
            candidates: Some(nodes.iter().map(candidate).collect()),
            ..Request::new(job.gpus_wanted as u32)
        };
        let chosen = self.placer.place(&self.hall, &request).chosen?;
        Some(chosen.offers.into_iter().flat_map(|offer| offer.gpus).collect())
    }
}

impl Plant {
    /// From now on the schedulers ask the placement service about each job, and it answers from `hall`.
    pub fn advise(&mut self, hall: HallView) {
        let hall = Arc::new(hall);
        for scheduler in &mut self.schedulers {
            let placer = scheduler.advisor.take().map(|advisor| advisor.placer).unwrap_or_default();
            scheduler.advisor = Some(Advisor { hall: hall.clone(), placer });
        }
    }

    /// A view for the oracle, with every GPU's true thermal margin, which no sensor measures.
    pub fn true_view(&self) -> HallView {
        let site = &self.hall.site;
        let mut view = HallView::blank(site.clone());
        for (id, gpu) in site.gpu_ids().zip(&self.hall.gpus) {
            let at_cap = gpu.temp_at_cap(self.hall.sink(site.rack_of(id)));
            view.margins[id.index()] = site.node_of(id).gpu_temp.max.map(|limit| limit.0 - at_cap);
        }
        view
    }
}
