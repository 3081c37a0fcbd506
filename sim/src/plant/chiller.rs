//! A chiller with its cooling tower and, where fitted, a waterside economiser.

use super::rng::Rng;

/// Below this fraction of its rated load the chiller cycles on and off, and keeps the efficiency that it has
/// at this load.
const MIN_LOAD: f64 = 0.2;
/// The power as a share of that at full load: the coefficients of a polynomial in the load.
const FIXED_SPEED: [f64; 3] = [0.25, 0.22, 0.53];
const VARIABLE_SPEED: [f64; 3] = [0.12, 0.08, 0.80];
/// The supply and the tower water, in °C, and the share of the rated load, at which a polynomial chiller is rated.
const RATED_SUPPLY: f64 = 7.0;
const RATED_TOWER_WATER: f64 = 24.0;
const RATED_LOAD: f64 = 0.75;
/// The tower's water is held at or above this temperature.
const MIN_TOWER_WATER: f64 = 15.0;

#[derive(Clone, Copy, Debug)]
pub struct Chiller {
    efficiency: Efficiency,
    part_load: [f64; 3],
    /// Tower fans and condenser pumps, as a share of the heat.
    pub auxiliary_share: f64,
}

#[derive(Clone, Copy, Debug)]
enum Efficiency {
    /// A share of the ideal efficiency between the evaporator and the condenser. The other fields are in kelvin.
    Carnot { share: f64, evaporator_approach: f64, condenser_approach: f64, min_lift: f64 },
    /// A quadratic in both temperatures, as makers' curves are. At the rating, a kelvin of warmer supply saves `saving` of the
    /// power, and a kelvin of warmer tower water adds `cost`. The power levels off at `floor` of the rated one.
    Polynomial { rated_cop: f64, saving: f64, cost: f64, floor: f64 },
}

#[derive(Clone, Copy)]
pub struct Duty {
    pub heat: f64,
    pub rated_heat: f64,
    pub supply: f64,
    pub rise: f64,
}

/// The cooling tower that rejects the chiller's heat.
#[derive(Clone, Copy)]
pub struct Tower {
    pub water: f64,
    pub has_economiser: bool,
}

impl Chiller {
    pub fn draw(rng: &mut Rng) -> Self {
        let is_variable_speed = rng.chance(0.5);
        let efficiency = if rng.chance(0.5) {
            Efficiency::Carnot {
                share: rng.between(0.5, 0.68),
                evaporator_approach: rng.between(1.0, 3.0),
                condenser_approach: rng.between(4.0, 8.0),
                min_lift: rng.between(8.0, 16.0),
            }
        } else {
            Efficiency::Polynomial {
                rated_cop: rng.between(6.1, 8.4),
                saving: if is_variable_speed { rng.between(0.025, 0.041) } else { rng.between(0.012, 0.025) },
                cost: rng.between(0.015, 0.035),
                floor: rng.between(0.4, 0.7),
            }
        };
        Self {
            efficiency,
            part_load: if is_variable_speed { VARIABLE_SPEED } else { FIXED_SPEED },
            auxiliary_share: rng.between(0.03, 0.05),
        }
    }

    /// The compressor's power, in watts.
    pub fn power(self, duty: Duty, tower: Tower) -> f64 {
        let share = if tower.has_economiser {
            ((tower.water + 1.5 - duty.supply) / duty.rise.max(0.1)).clamp(0.0, 1.0)
        } else {
            1.0
        };
        let heat = (share * duty.heat).max(0.0);
        let cop = self.full_load_cop(duty.supply, tower.water.max(MIN_TOWER_WATER));
        heat / cop * self.part_load_factor(heat / duty.rated_heat)
    }

    fn full_load_cop(self, supply: f64, tower_water: f64) -> f64 {
        match self.efficiency {
            Efficiency::Carnot { share, evaporator_approach, condenser_approach, min_lift } => {
                let (evaporating, condensing) =
                    (supply - evaporator_approach, tower_water + condenser_approach);
                share * (evaporating + 273.15) / (condensing - evaporating).max(min_lift)
            }
            Efficiency::Polynomial { rated_cop, saving, cost, floor } => {
                let relief = saving * (supply - RATED_SUPPLY) - cost * (tower_water - RATED_TOWER_WATER);
                let to_floor = (1.0 - relief / (2.0 * (1.0 - floor))).max(0.0);
                rated_cop * self.part_load_factor(RATED_LOAD) / (floor + (1.0 - floor) * to_floor * to_floor)
            }
        }
    }

    /// The power for each watt of heat at this load, as a multiple of that at full load.
    fn part_load_factor(self, load: f64) -> f64 {
        let ([constant, linear, square], running) = (self.part_load, load.max(MIN_LOAD));
        constant / running + linear + square * running
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plant::rng::Stream;

    fn chillers() -> impl Iterator<Item = Chiller> {
        (0..200).map(|seed| Chiller::draw(&mut Rng::new(seed, Stream::Constants)))
    }

    fn at(chiller: Chiller, supply: f64, water: f64, has_economiser: bool) -> f64 {
        chiller
            .power(Duty { heat: 0.75e6, rated_heat: 1e6, supply, rise: 8.0 }, Tower { water, has_economiser })
    }

    #[test]
    fn drawn_chillers_span_the_efficiencies_and_savings_of_real_ones() {
        let mut savings = Vec::new();
        for chiller in chillers() {
            let [rated, warmer] = [7.0, 8.0].map(|supply| at(chiller, supply, 24.0, false));
            assert!((5.0..10.5).contains(&(0.75e6 / rated)), "{chiller:?}");
            savings.push(1.0 - warmer / rated);
        }
        savings.sort_by(f64::total_cmp);
        assert!((0.011..0.015).contains(&savings[0]) && (0.04..0.05).contains(&savings[199]), "{savings:?}");
    }

    #[test]
    fn in_cold_weather_the_economiser_takes_the_whole_load() {
        assert!(chillers().all(|each| at(each, 18.0, 9.0, true) == 0.0 && at(each, 18.0, 9.0, false) > 0.0));
    }
}
