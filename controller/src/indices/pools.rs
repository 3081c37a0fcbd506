//! Attributes GPU usage to the jobs for which the scheduler does not say which GPUs they hold.

use unstrand_model::message::Job;
use unstrand_model::site::Site;

use super::usage::Usage;
use crate::state::State;

/// GPUs that no job names: their usage, their number, and how many of them jobs hold.
#[derive(Clone, Copy, Default)]
struct Pool {
    usage: Usage,
    size: f64,
    held: f64,
    /// How many of the pool's GPUs are computing.
    busy: f64,
}

impl Pool {
    fn part(&self, gpus: f64) -> Usage {
        if self.size == 0.0 || self.held == 0.0 {
            return Usage::default();
        }
        self.usage.concentrated(self.size, self.held.min(self.size)) * (gpus / self.held)
    }
}

pub(super) struct Pools {
    /// By node, the GPUs that jobs hold, named or not.
    pub held: Vec<f64>,
    /// By node, the GPUs that compute though no known job holds them.
    pub unscheduled: Vec<f64>,
    on_nodes: Vec<Pool>,
    /// By node, the factor that scales the jobs' claims. It is below 1 where jobs together claim more GPUs
    /// than the node has.
    granted: Vec<f64>,
    /// The pool for jobs whose nodes are not known.
    elsewhere: Pool,
}

impl Pools {
    pub fn new(state: &State, usages: &[Usage], running: &[(usize, &Job)]) -> Self {
        let (site, nodes) = (state.site(), state.site().nodes.len());
        let mut pools = Self {
            held: vec![0.0; nodes],
            unscheduled: vec![0.0; nodes],
            on_nodes: vec![Pool::default(); nodes],
            elsewhere: Pool::default(),
            granted: Vec::new(),
        };
        for (_, job) in running {
            job.gpus.iter().for_each(|&gpu| pools.held[site[gpu].node.index()] += job.gpu_share);
            for &(node, count) in &job.unnamed_gpus {
                pools.held[node.index()] += f64::from(count) * job.gpu_share;
                pools.on_nodes[node.index()].held += f64::from(count) * job.gpu_share;
            }
            pools.elsewhere.held += if job.is_located() { 0.0 } else { job.held() };
        }
        for (gpu, usage) in site.gpu_ids().zip(usages).filter(|&(gpu, _)| state.jobs().on_gpu(gpu).is_none())
        {
            let on_node = &mut pools.on_nodes[site[gpu].node.index()];
            let pool = if on_node.held > 0.0 { on_node } else { &mut pools.elsewhere };
            pool.usage += *usage;
            pool.size += 1.0;
            if usage.is_active() {
                pool.busy += 1.0;
                pools.unscheduled[site[gpu].node.index()] += 1.0;
            }
        }
        // Jobs that do not name their GPUs are taken to be on the busy ones.
        let beyond_jobs =
            |pool: &Pool| super::ratio((pool.busy - pool.held.ceil()).max(0.0), pool.busy).unwrap_or(0.0);
        for (gpus, on_node) in pools.unscheduled.iter_mut().zip(&pools.on_nodes) {
            *gpus *= beyond_jobs(if on_node.held > 0.0 { on_node } else { &pools.elsewhere });
        }
        let granted =
            site.nodes.iter().zip(&pools.held).map(|(node, held)| (node.gpus.len() as f64 / held).min(1.0));
        pools.granted = granted.collect();
        pools
    }

    pub fn usage_of(&self, site: &Site, job: &Job, usages: &[Usage], seconds: f64) -> Usage {
        if !job.is_located() {
            return Usage { total: job.held() * seconds, ..self.elsewhere.part(job.held()) };
        }
        let named = job
            .gpus
            .iter()
            .map(|&gpu| usages[gpu.index()] * (job.gpu_share * self.granted[site[gpu].node.index()]));
        let unnamed = job.unnamed_gpus.iter().map(|&(node, count)| {
            let gpus = f64::from(count) * job.gpu_share;
            Usage {
                total: gpus * self.granted[node.index()] * seconds,
                ..self.on_nodes[node.index()].part(gpus)
            }
        });
        named.chain(unnamed).sum()
    }
}
