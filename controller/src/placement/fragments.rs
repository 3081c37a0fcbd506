//! How many of a node's free GPUs the jobs to come could not use.
//!
//! The measure follows Weng et al., "Beware of Fragmentation" (USENIX ATC 2023), which asks what the next job
//! could reach. This one also asks whether the node's CPU and memory would last until its GPUs are full.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::request::{Shape, Share, WHOLE};

/// The weight of the check that CPU and memory suffice to fill the GPUs. It is below 1 because real jobs are
/// mixed, so assuming a run of one shape overstates the shortage.
const HOST_SHORTAGE_WEIGHT: f64 = 0.25;

/// One value per GPU. A typical node needs no heap allocation, which matters when every node of a hall is
/// priced.
pub(super) type PerGpu<T> = SmallVec<[T; 8]>;

/// What is free on one node. CPU or memory that is not known limits nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Room {
    /// The free share of each GPU that is not full, smallest first.
    pub shares: PerGpu<Share>,
    pub millicores: Option<u64>,
    pub memory: Option<u64>,
}

impl Room {
    /// The total free capacity, in whole GPUs.
    pub fn size(&self) -> f64 {
        self.shares.iter().map(|&share| f64::from(share)).sum::<f64>() / f64::from(WHOLE)
    }

    /// What is left once a job has taken its part of the GPUs from `first` on. It must fit.
    pub fn after(&self, shape: Shape, first: usize) -> Self {
        let mut shares = self.shares.clone();
        shares[first..first + shape.gpus].iter_mut().for_each(|share| *share -= shape.share);
        shares.retain(|share| *share > 0);
        shares.sort_unstable();
        Self {
            shares,
            millicores: self.millicores.map(|free| free - shape.millicores),
            memory: self.memory.map(|free| free - shape.memory),
        }
    }

    /// The GPUs that jobs of one shape could use.
    fn usable_by(&self, shape: Shape) -> f64 {
        let large_enough = &self.shares[self.shares.partition_point(|&share| share < shape.share)..];
        let jobs_that_fit = |free: Option<u64>, each: u64| {
            free.filter(|_| each > 0).map_or(f64::INFINITY, |free| free as f64 / each as f64)
        };
        let jobs_hosted =
            jobs_that_fit(self.millicores, shape.millicores).min(jobs_that_fit(self.memory, shape.memory));
        if large_enough.len() < shape.gpus || jobs_hosted < 1.0 {
            return 0.0;
        }
        let (reachable, slots) = large_enough.iter().fold((0, 0), |(reachable, slots), &share| {
            (reachable + u32::from(share), slots + usize::from(share / shape.share))
        });
        let filled = (jobs_hosted / (slots / shape.gpus) as f64).min(1.0);
        f64::from(reachable) / f64::from(WHOLE) * (1.0 - HOST_SHORTAGE_WEIGHT * (1.0 - filled))
    }
}

pub(super) struct Fragments {
    demand: Vec<(Shape, f64)>,
    /// Results by free capacity. Caching pays because most nodes of a large hall are alike.
    cache: HashMap<Room, f64>,
}

impl Fragments {
    pub fn new(demand: Vec<(Shape, f64)>) -> Self {
        Self { demand, cache: HashMap::default() }
    }

    /// The free capacity in `room` that jobs could not use, in whole GPUs, averaged over the demand.
    pub fn within(&mut self, room: &Room) -> f64 {
        if room.shares.is_empty() {
            return 0.0;
        } else if let Some(&known) = self.cache.get(room) {
            return known;
        }
        let size = room.size();
        let unusable =
            self.demand.iter().map(|&(shape, weight)| weight * (size - room.usable_by(shape))).sum();
        self.cache.insert(room.clone(), unusable);
        unusable
    }
}
