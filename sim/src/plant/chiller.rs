//! A variable-speed chiller with its cooling tower and, where fitted, a waterside economiser.

/// The share of the ideal efficiency that real chillers reach.
const CARNOT_SHARE: f64 = 0.6;
const MIN_LIFT: f64 = 12.0;
/// Below this fraction of its rated load the chiller cycles on and off, and keeps the efficiency that it has
/// at this load.
const MIN_LOAD: f64 = 0.2;
/// Tower fans and condenser pumps, as a share of the heat.
pub const AUXILIARY_SHARE: f64 = 0.04;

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

/// The compressor's power, in watts.
pub fn power(duty: Duty, tower: Tower) -> f64 {
    let share = if tower.has_economiser {
        ((tower.water + 1.5 - duty.supply) / duty.rise.max(0.1)).clamp(0.0, 1.0)
    } else {
        1.0
    };
    let (evaporating, condensing) = (duty.supply - 2.0, tower.water.max(15.0) + 6.0);
    let cop = CARNOT_SHARE * (evaporating + 273.15) / (condensing - evaporating).max(MIN_LIFT);
    let load = (share * duty.heat / duty.rated_heat).max(0.0);
    let running = load.max(MIN_LOAD);
    duty.rated_heat / cop * (0.12 + 0.08 * running + 0.80 * running * running) * load / running
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(supply: f64, wet_bulb: f64, has_economiser: bool) -> f64 {
        power(
            Duty { heat: 1e6, rated_heat: 1e6, supply, rise: 8.0 },
            Tower { water: wet_bulb + 4.0, has_economiser },
        )
    }

    #[test]
    fn each_kelvin_of_warmer_supply_saves_about_four_percent() {
        assert!((1e6 / at(7.0, 20.0, false) - 6.68).abs() < 0.01);
        assert!((0.035..0.05).contains(&(1.0 - at(8.0, 20.0, false) / at(7.0, 20.0, false))));
    }

    #[test]
    fn in_cold_weather_the_economiser_takes_the_whole_load() {
        assert_eq!(at(18.0, 5.0, true), 0.0);
        assert!(at(18.0, 5.0, false) > 0.0);
    }
}
