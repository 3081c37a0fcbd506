//! The site file's `nodes`, each range expanded into nodes and their GPUs.

use super::Builder;
use crate::entity::{EntityKind, GpuId, NodeId, RackId};
use crate::problem::KeyPath;
use crate::site::plausible::MAX_GPU_WATTS;
use crate::site::{Gpu, Node, Range, file, id_ranges};

const MAX_ENTITIES: usize = 1_000_000;

impl Builder {
    pub(super) fn add_nodes(&mut self, groups: Vec<file::Node>, at: &KeyPath) {
        for (index, written) in groups.into_iter().enumerate() {
            let at = at.index(index);
            self.check_range(&written.gpu_cap, &at, "gpu_cap");
            self.check_range(&written.gpu_temp, &at, "gpu_temp");
            self.check_range(&written.gpu_memory_temp, &at, "gpu_memory_temp");
            let caps = [written.gpu_cap.min, written.gpu_cap.safe, written.gpu_cap.max];
            if caps.into_iter().flatten().any(|cap| cap.0 > MAX_GPU_WATTS) {
                self.refuse(&at, "gpu_cap", "gpu_cap: is for one GPU, so at most 5 kW; check the unit");
            }
            if let Some(idle) = written.idle_overhead {
                let has_max = written.gpu_cap.max.is_some_and(|max| max.0 > 0.0) && written.gpus > 0;
                if !has_max || written.overhead.is_none_or(|most| most < idle) {
                    let why = "idle_overhead: needs GPUs with a `gpu_cap.max`, and an `overhead` that is no smaller";
                    self.refuse(&at, "idle_overhead", why);
                }
            }
            if written.gpu_clock.is_some_and(|clock| !(100.0..=2e4).contains(&clock.0)) {
                self.refuse(
                    &at,
                    "gpu_clock",
                    "gpu_clock: must lie between 100 MHz and 20 GHz; check the unit",
                );
            }
            let Some(rack) =
                self.reference(Some(&written.rack), EntityKind::Rack, &at, "rack").map(RackId::new)
            else {
                continue;
            };
            let ids = id_ranges::expand(&written.id.0)
                .map_err(|why| self.refuse(&at, "id", why))
                .unwrap_or_default();
            if self.site.names.len() + ids.len() * (usize::from(written.gpus) + 1) > MAX_ENTITIES {
                return self.refuse(
                    &at,
                    "id",
                    format!("a site has at most {MAX_ENTITIES} entities, GPUs included; split it"),
                );
            }
            self.label((self.site.nodes.len()..).take(ids.len()).map(NodeId::new), &written.labels, &at);
            let problems_before = self.problems.len();
            for id in ids {
                self.add_node(id, rack, &written, &at);
            }
            // A duplicated range would otherwise be reported once for each of its nodes and GPUs.
            self.problems.truncate(problems_before + 1);
        }
    }

    fn add_node(&mut self, id: String, rack: RackId, written: &file::Node, at: &KeyPath) {
        let node = NodeId::new(self.site.nodes.len());
        self.declare(&id, node, at);
        let gpus: Vec<_> =
            (0..usize::from(written.gpus)).map(|slot| GpuId::new(self.site.gpus.len() + slot)).collect();
        for (slot, &gpu) in gpus.iter().enumerate() {
            let id = format!("{id}/gpu{slot}");
            self.declare(&id, gpu, at);
            self.site.gpus.push(Gpu { id, node, rack });
        }
        self.site.racks[rack.index()].nodes.push(node);
        let file::Node { overhead, idle_overhead, gpu_cap, gpu_temp, gpu_clock, .. } = *written;
        let growth = || Some((overhead? - idle_overhead?) / (gpu_cap.max? * gpus.len() as f64));
        let (per_gpu_watt, base_load) = (1.0 + growth().unwrap_or(0.0), idle_overhead.or(overhead));
        self.site.nodes.push(Node {
            id,
            rack,
            gpus,
            overhead,
            per_gpu_watt,
            base_load,
            gpu_cap,
            gpu_temp,
            gpu_memory_temp: Range {
                max: written.gpu_memory_temp.max.or(gpu_temp.max),
                ..written.gpu_memory_temp
            },
            gpu_clock,
        });
    }
}
