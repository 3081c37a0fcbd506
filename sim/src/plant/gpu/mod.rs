//! A GPU model. Speed depends on the cap and the die temperature, and the die temperature depends on power
//! and coolant.

mod curve;
#[cfg(test)]
mod tests;

pub use self::curve::{Curve, Curves};
use super::rng::Rng;

/// Clocks start to fall here, in °C.
pub const THROTTLE_AT: f64 = 87.0;
pub const SLOWDOWN_AT: f64 = 89.0;
/// A cap bounds only the mean over seconds. After a step below half of it, a burst draws this fraction of the cap.
const DRAW_AFTER_PAUSE: f64 = 1.035;
/// The power reading is a moving mean, which still holds this share of the step before.
const READING_LAG: f64 = 0.1;
/// The thermal resistance from the die to its heat sink, in K/W. The die follows its power within a step.
const DIE_RESISTANCE: f64 = 0.030;
/// How busy the memory is in a large matrix product, for which the thermal resistances are given.
pub const USUAL_MEMORY_ACTIVE: f64 = 0.24;
/// The watts that fully busy memory draws, which do not pass through the die.
const MEMORY_WATTS: f64 = 230.0;
/// The memory's rise over the heat sink: at rest, for each watt of the GPU, and when it is fully busy.
const MEMORY_RISE: [f64; 3] = [11.8, 0.008, 20.0];
const MEMORY_TIME_CONSTANT: f64 = 2.0;
/// The power, in watts, of the GPU for which the thermal resistances are given. A more powerful GPU is
/// modelled with a proportionally larger cold plate.
const REFERENCE_WATTS: f64 = 700.0;

/// The constants that all GPUs of a plant share. Draws are fractions of the maximum cap.
#[derive(Clone, Copy, Debug)]
pub struct Chip {
    idle_draw: f64,
    /// The draw of a GPU that a program has open but that computes nothing. It is the same whether or not a waiting kernel runs.
    held_draw: f64,
    /// The draw of a capped GPU, as a fraction of its present cap.
    draw_at_cap: f64,
    /// The leakage at 65 °C, and the kelvins in which it doubles.
    leakage: f64,
    leakage_doubles: f64,
    /// Speed goes with this power of the clock, since work that waits for memory gains less from a faster clock.
    clock_exponent: f64,
}

impl Chip {
    pub fn draw(rng: &mut Rng) -> Self {
        let idle_draw = rng.between(0.08, 0.13);
        Self {
            idle_draw,
            held_draw: idle_draw + rng.between(0.05, 0.09),
            draw_at_cap: rng.between(0.97, 1.0),
            leakage: rng.between(0.07, 0.12),
            leakage_doubles: rng.between(35.0, 50.0),
            clock_exponent: rng.between(0.9, 1.0),
        }
    }

    /// The leakage at `temp` minus that at 65 °C, as a fraction of the maximum cap.
    pub fn leakage_at(self, temp: f64) -> f64 {
        self.leakage * (((temp - 65.0) / self.leakage_doubles).exp2() - 1.0)
    }

    /// The share of the top clock that gives this speed.
    pub fn clock_at(self, speed: f64) -> f64 {
        speed.powf(self.clock_exponent.recip())
    }
}

/// What carries a GPU's heat away.
#[derive(Clone, Copy, Debug)]
pub struct Sink {
    pub coolant: f64,
    /// The thermal resistance in K/W, for the reference GPU. `capacity` is in J/K.
    resistance: f64,
    capacity: f64,
}

impl Sink {
    /// `flow` is a share of the design flow. The terms are the die, convection and coolant warming.
    pub fn cold_plate(coolant: f64, flow: f64) -> Self {
        Self { coolant, resistance: DIE_RESISTANCE + 0.015 / flow.sqrt() + 0.007 / flow, capacity: 200.0 }
    }

    /// The server's own fans set the airflow.
    pub fn air(inlet: f64) -> Self {
        Self { coolant: inlet, resistance: 0.065, capacity: 700.0 }
    }

    /// The heat sink's steady-state temperature under a GPU's [thermal load](Gpu::thermal_load).
    pub fn temp(self, load: f64) -> f64 {
        self.coolant + load * (self.resistance - DIE_RESISTANCE)
    }

    pub fn die_temp(self, load: f64) -> f64 {
        self.coolant + load * self.resistance
    }
}

/// How a GPU would run if it computed for a whole step.
#[derive(Clone, Copy, Debug)]
pub struct FullLoad {
    pub speed: f64,
    pub draw: f64,
    pub is_hot: bool,
    pub is_capped: bool,
}

#[derive(Clone, Debug)]
pub struct Gpu {
    chip: Chip,
    pub cap: f64,
    pub min_cap: f64,
    pub max_cap: f64,
    /// This GPU's thermal resistance as a multiple of the nominal one.
    spread: f64,
    /// The temperatures of the die, the memory and the heat sink.
    pub temp: f64,
    pub memory_temp: f64,
    sink_temp: f64,
    pub power: f64,
    /// The power as its driver reports it.
    pub power_reading: f64,
    /// Leakage power at the present temperature, minus the leakage at 65 °C.
    pub leakage: f64,
    /// Work per clock cycle, as a fraction of a healthy GPU's.
    pub health: f64,
    /// What the GPU did in the last step, or `None` if no job used it.
    pub activity: Option<Activity>,
    /// Cumulative activity since the start, in seconds.
    pub counters: Counters,
}

#[derive(Clone, Copy, Debug)]
pub struct Activity {
    pub full_load: FullLoad,
    /// The fraction of the step spent in each activity.
    pub shares: Counters,
    pub holds_memory: bool,
}

/// The time spent running any kernel, computing, using the tensor cores, using the memory, and saturating the link.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub kernel: f64,
    pub computing: f64,
    pub tensor: f64,
    pub memory: f64,
    pub link: f64,
}

impl Counters {
    pub fn plus(self, other: Self, factor: f64) -> Self {
        Self {
            kernel: self.kernel + other.kernel * factor,
            computing: self.computing + other.computing * factor,
            tensor: self.tensor + other.tensor * factor,
            memory: self.memory + other.memory * factor,
            link: self.link + other.link * factor,
        }
    }
}

impl Gpu {
    pub fn new(chip: Chip, cap: f64, min_cap: f64, max_cap: f64, spread: f64) -> Self {
        Self {
            chip,
            cap,
            min_cap,
            max_cap,
            spread,
            temp: 30.0,
            memory_temp: 30.0,
            sink_temp: 30.0,
            power: 0.0,
            power_reading: 0.0,
            leakage: 0.0,
            health: 1.0,
            activity: None,
            counters: Counters::default(),
        }
    }

    fn resistance(&self, sink: Sink) -> f64 {
        sink.resistance * self.spread * REFERENCE_WATTS / self.max_cap
    }

    fn die_resistance(&self) -> f64 {
        DIE_RESISTANCE * self.spread * REFERENCE_WATTS / self.max_cap
    }

    /// The watts that the heat sink passes to the coolant.
    fn heat_removed(&self, sink: Sink) -> f64 {
        (self.sink_temp - sink.coolant) / (self.resistance(sink) - self.die_resistance())
    }

    fn capacity(&self, sink: Sink) -> f64 {
        sink.capacity * self.max_cap / REFERENCE_WATTS
    }

    pub fn is_hot(&self) -> bool {
        self.activity.is_some_and(|activity| activity.full_load.is_hot)
    }

    pub fn is_capped(&self) -> bool {
        self.activity.is_some_and(|activity| activity.full_load.is_capped)
    }

    /// The steady-state die temperature at the cap, without thermal throttling.
    pub fn temp_at_cap(&self, sink: Sink) -> f64 {
        self.temp_at(self.cap, sink)
    }

    pub fn idle_draw(&self) -> f64 {
        self.chip.idle_draw * self.max_cap
    }

    pub fn held_draw(&self) -> f64 {
        self.chip.held_draw * self.max_cap
    }

    /// The speed and the draw while computing under `cap`, ignoring thermal throttling.
    pub fn expected_under(&self, cap: f64, curve: Curve) -> (f64, f64) {
        let speed = curve.speed(((cap - self.leakage) / self.max_cap).min(1.0)) * self.health;
        (speed, (curve.demand * self.max_cap + self.leakage).min(self.chip.draw_at_cap * cap))
    }

    pub fn most_draw(&self) -> f64 {
        self.chip.draw_at_cap * self.cap
    }

    /// The steady-state die temperature at this power.
    pub fn temp_at(&self, power: f64, sink: Sink) -> f64 {
        sink.die_temp(self.thermal_load(power))
    }

    /// The watts at which the reference GPU would be as hot as this one is at `power`.
    pub fn thermal_load(&self, power: f64) -> f64 {
        power * self.spread * REFERENCE_WATTS / self.max_cap
    }

    /// The highest temperature of the heat sink at which the die and the memory keep their limits.
    pub fn sink_limit(&self, power: f64, memory_active: f64, [die, memory]: [f64; 2]) -> f64 {
        (die - power * self.die_resistance()).min(memory - self.memory_rise(power, memory_active))
    }

    fn memory_rise(&self, power: f64, memory_active: f64) -> f64 {
        let [at_rest, per_watt, when_busy] = MEMORY_RISE;
        at_rest + per_watt * power * REFERENCE_WATTS / self.max_cap + when_busy * memory_active
    }

    /// Leakage power at `temp`, minus the leakage at 65 °C.
    pub fn leakage_at(&self, temp: f64) -> f64 {
        self.max_cap * self.chip.leakage_at(temp)
    }

    pub fn at_full_load(&self, curve: Curve, sink: Sink, seconds: f64) -> FullLoad {
        // Thermal throttling acts as a second cap, at the power that just brings the die to the threshold.
        let kelvin_per_watt = seconds / self.capacity(sink);
        let coolable = (THROTTLE_AT - self.sink_temp + self.heat_removed(sink) * kelvin_per_watt)
            / (self.die_resistance() + kelvin_per_watt);
        let wanted = curve.demand * self.max_cap + self.leakage;
        let allowed = self.chip.draw_at_cap * self.cap;
        let is_hot = coolable < wanted.min(allowed);
        let cap = if is_hot {
            (coolable / self.chip.draw_at_cap).max(self.min_cap.min(self.cap))
        } else {
            self.cap
        };
        let burst = if self.power < 0.5 * self.cap { DRAW_AFTER_PAUSE * self.cap } else { 0.0 };
        // Leakage uses part of the cap, which leaves less for computing.
        let speed = curve.speed(((cap - self.leakage) / self.max_cap).min(1.0))
            * if self.temp > SLOWDOWN_AT { 0.5 } else { 1.0 };
        FullLoad {
            speed,
            draw: wanted.min((self.chip.draw_at_cap * cap).max(burst.min(coolable))),
            is_hot,
            is_capped: !is_hot && allowed < wanted,
        }
    }

    /// `shares` is how the GPU spent the step.
    pub fn draw_for(&mut self, power: f64, shares: Counters, sink: Sink, seconds: f64) {
        (self.power, self.power_reading) = (power, power + READING_LAG * (self.power - power));
        self.sink_temp += (power - self.heat_removed(sink)) * seconds / self.capacity(sink);
        let size = self.max_cap / REFERENCE_WATTS;
        let past_the_die =
            MEMORY_WATTS * size * (shares.memory - USUAL_MEMORY_ACTIVE * shares.computing).max(0.0);
        self.temp = self.sink_temp + (power - past_the_die).max(0.0) * self.die_resistance();
        let settled = self.sink_temp + self.memory_rise(power, shares.memory);
        self.memory_temp += (settled - self.memory_temp) * (seconds / MEMORY_TIME_CONSTANT).min(1.0);
        self.leakage = self.leakage_at(self.temp);
    }
}
