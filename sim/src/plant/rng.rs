//! Seeded randomness.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

/// Each use has its own stream, so that control changes neither the hardware nor the jobs that arrive.
#[derive(Clone, Copy)]
pub enum Stream {
    Hardware,
    /// Draws the plant's physical constants.
    Constants,
    Sensors,
    Workload(usize),
    /// Draws a random hall.
    Design,
    /// Draws how a random hall is supplied.
    Scheme,
    /// Draws faults. `Wires` draws their effects on readings and messages.
    Faults,
    Wires,
    /// Draws how quick the daemon is.
    Timing,
}

pub struct Rng(Xoshiro256PlusPlus);

impl Rng {
    pub fn new(seed: u64, stream: Stream) -> Self {
        let number = match stream {
            Stream::Hardware => 0,
            Stream::Sensors => 1,
            Stream::Design => u64::MAX,
            Stream::Faults => u64::MAX - 1,
            Stream::Wires => u64::MAX - 2,
            Stream::Scheme => u64::MAX - 3,
            Stream::Timing => u64::MAX - 4,
            Stream::Constants => u64::MAX - 5,
            Stream::Workload(index) => 2 + index as u64,
        };
        Self(Xoshiro256PlusPlus::seed_from_u64(seed ^ number.wrapping_mul(0x9e37_79b9_7f4a_7c15)))
    }

    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * self.0.random::<f64>()
    }

    /// A uniform integer in `0..count`.
    pub fn below(&mut self, count: usize) -> usize {
        self.between(0.0, count as f64) as usize
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.between(0.0, 1.0) < probability
    }

    /// Normally distributed noise, clamped at 2.5 standard deviations.
    pub fn noise(&mut self, deviation: f64) -> f64 {
        deviation * self.0.sample::<f64, _>(StandardNormal).clamp(-2.5, 2.5)
    }
}
