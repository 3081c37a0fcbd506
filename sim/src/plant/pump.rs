//! The pressure and the power of a loop's pumps or fans.

use super::rng::Rng;

#[derive(Clone, Copy, Debug)]
pub struct Pump {
    /// The pressure at the design flow, in kPa.
    pub design_pressure: f64,
    /// The share of the design pressure that it maintains at any flow.
    pub fixed_pressure: f64,
    /// The rest of the pressure goes with this power of the flow.
    friction_exponent: f64,
    /// The efficiency at the design flow.
    efficiency: f64,
    part_load: PartLoad,
}

#[derive(Clone, Copy, Debug)]
enum PartLoad {
    /// The drive draws this share of the design power even without flow.
    StandingLoss(f64),
    /// The efficiency falls with the square of the distance from the design flow, by this share at no flow.
    FallingEfficiency(f64),
}

impl Pump {
    /// `usual_pressure` is in kPa.
    pub fn draw(usual_pressure: f64, rng: &mut Rng) -> Self {
        let (friction_exponent, part_load) = if rng.chance(0.5) {
            (2.0, PartLoad::StandingLoss(rng.between(0.02, 0.08)))
        } else {
            (rng.between(1.75, 2.0), PartLoad::FallingEfficiency(rng.between(0.4, 0.8)))
        };
        Self {
            design_pressure: usual_pressure * rng.between(0.7, 1.3),
            // Most loops hold about a third of their pressure, and few hold nearly all of it.
            fixed_pressure: 0.1 + 0.9 * rng.between(0.0, 1.0).powi(2),
            friction_exponent,
            efficiency: rng.between(0.55, 0.8),
            part_load,
        }
    }

    /// The pressure in kPa at a share of the design flow.
    pub fn pressure(self, flow_share: f64) -> f64 {
        let friction = (1.0 - self.fixed_pressure) * flow_share.powf(self.friction_exponent);
        self.design_pressure * (self.fixed_pressure + friction)
    }

    pub fn flow_share_at(self, kilopascals: f64) -> f64 {
        let friction =
            (kilopascals / self.design_pressure - self.fixed_pressure) / (1.0 - self.fixed_pressure);
        friction.max(0.0).powf(self.friction_exponent.recip())
    }

    /// The power in watts. `design_flow` is in L/min.
    pub fn power(self, design_flow: f64, flow_share: f64) -> f64 {
        let power_at = |share: f64| share * design_flow / 60.0 * self.pressure(share) / self.efficiency;
        match self.part_load {
            PartLoad::StandingLoss(share) => share * power_at(1.0) + (1.0 - share) * power_at(flow_share),
            PartLoad::FallingEfficiency(by) => power_at(flow_share) / (1.0 - by * (1.0 - flow_share).powi(2)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plant::rng::Stream;

    #[test]
    fn every_drawn_pump_takes_less_power_for_less_flow_and_follows_its_pressure() {
        for seed in 0..200 {
            let pump = Pump::draw(250.0, &mut Rng::new(seed, Stream::Constants));
            let powers = [0.4, 0.6, 0.8, 1.0].map(|share| pump.power(60.0, share));
            assert!(powers.is_sorted() && (215.0..595.0).contains(&powers[3]), "{pump:?}: {powers:?}");
            assert!((pump.flow_share_at(pump.pressure(0.6)) - 0.6).abs() < 1e-6, "{pump:?}");
        }
    }
}
