//! The physical constants of one plant. Each seed draws its own, so that no controller can be written to match them.

use super::chiller::Chiller;
use super::gpu::{Chip, Curves};
use super::pump::Pump;
use super::rng::{Rng, Stream};

/// The watts of eight GPUs at full load, for which a server's overhead is given.
const FULL_GPU_LOAD: f64 = 8.0 * 700.0;

#[derive(Clone, Copy, Debug)]
pub struct Constants {
    pub chip: Chip,
    pub curves: Curves,
    pub liquid_server: Server,
    pub air_server: Server,
    /// The share of a liquid-cooled server's heat that its cold plates take.
    pub heat_to_liquid: f64,
    pub liquid_loop: LoopConstants,
    pub air_loop: LoopConstants,
    /// How far the tower's water stays above the wet bulb.
    pub tower_approach: f64,
    /// The efficiency of the room units, which take the heat that reaches no listed loop.
    pub room_cop: f64,
}

/// What an 8-GPU server draws.
#[derive(Clone, Copy, Debug)]
pub struct Server {
    /// The draw without the GPUs, in watts.
    pub base: f64,
    /// The server's extra input power per watt of GPU power.
    pub slope: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct LoopConstants {
    pub pump: Pump,
    /// The chiller of a loop that has no parent.
    pub chiller: Chiller,
    /// The heat exchanger's approach at the rated load, in kelvin.
    pub approach: f64,
    pub lags: Lags,
}

/// Time constants, and pipe delays at the design flow, in seconds.
#[derive(Clone, Copy, Debug)]
pub struct Lags {
    pub valve: f64,
    pub chiller: f64,
    pub pump: f64,
    pub return_temp: f64,
    pub to_racks: f64,
    pub to_children: f64,
}

impl Constants {
    pub fn draw(seed: u64) -> Self {
        let rng = &mut Rng::new(seed, Stream::Constants);
        Self {
            chip: Chip::draw(rng),
            curves: Curves::draw(rng),
            liquid_server: Server { base: 900.0, slope: 1.10 }.varied(rng),
            air_server: Server { base: 1100.0, slope: 1.30 }.varied(rng),
            heat_to_liquid: rng.between(0.7, 0.8),
            liquid_loop: LoopConstants::draw(250.0, 4.0, rng),
            air_loop: LoopConstants::draw(0.3, 7.0, rng),
            tower_approach: rng.between(3.0, 5.0),
            room_cop: rng.between(3.5, 4.5),
        }
    }
}

impl Server {
    /// A server that draws no more than this one at any load, since scenarios declare this one's overhead as a maximum.
    fn varied(self, rng: &mut Rng) -> Self {
        let base = self.base * rng.between(0.85, 1.0);
        let overhead = (self.base + (self.slope - 1.0) * FULL_GPU_LOAD) * rng.between(0.96, 1.0);
        Self { base, slope: 1.0 + (overhead - base) / FULL_GPU_LOAD }
    }
}

impl LoopConstants {
    fn draw(usual_pressure: f64, usual_approach: f64, rng: &mut Rng) -> Self {
        Self {
            pump: Pump::draw(usual_pressure, rng),
            chiller: Chiller::draw(rng),
            approach: usual_approach + rng.between(-1.0, 1.0),
            lags: Lags {
                valve: rng.between(30.0, 90.0),
                chiller: rng.between(150.0, 450.0),
                pump: rng.between(4.0, 12.0),
                return_temp: rng.between(30.0, 60.0),
                to_racks: rng.between(10.0, 60.0),
                to_children: rng.between(120.0, 600.0),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_stays_just_under_the_overhead_that_scenarios_declare() {
        for constants in (0..200).map(Constants::draw) {
            for (server, idle, full) in
                [(constants.liquid_server, 900.0, 1500.0), (constants.air_server, 1100.0, 2800.0)]
            {
                let overhead = server.base + (server.slope - 1.0) * FULL_GPU_LOAD;
                assert!(server.base <= idle && (0.93 * full..=full).contains(&overhead), "{server:?}");
            }
        }
    }
}
