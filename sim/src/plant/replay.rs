//! A training job's draw, replayed from the recorded nodes of a real one.

use super::rng::Rng;
use crate::scenario::Trace;

pub struct Replay {
    /// One for each of the job's nodes.
    traces: Vec<Trace>,
    node_size: usize,
    /// The time in the recording at which the job starts, in seconds.
    offset: f64,
}

impl Replay {
    /// Returns `None` if nothing was recorded.
    pub fn draw(recorded: &[Trace], nodes: usize, node_size: usize, rng: &mut Rng) -> Option<Self> {
        let offset = recorded.first()?.seconds() * rng.between(0.0, 1.0);
        let traces = recorded.iter().cycle().skip(rng.below(recorded.len())).take(nodes);
        Some(Self { traces: traces.cloned().collect(), node_size, offset })
    }

    /// The share of this second in which the job's GPU of this index computes.
    pub fn computing(&self, gpu: usize, age: f64) -> f64 {
        self.traces[gpu / self.node_size].at(self.offset + age)
    }

    /// That share for the whole job, in each second of the recording.
    pub fn shares(&self) -> impl Iterator<Item = f64> {
        let sum = |second: u32| self.traces.iter().map(|trace| trace.at(second.into())).sum::<f64>();
        (0..self.traces[0].seconds() as u32).map(move |second| sum(second) / self.traces.len() as f64)
    }

    pub fn mean(&self) -> f64 {
        self.traces.iter().map(Trace::mean).sum::<f64>() / self.traces.len() as f64
    }
}
