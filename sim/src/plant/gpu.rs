//! A GPU model. Speed depends on the cap and the die temperature, and the die temperature depends on power
//! and coolant.

/// Clocks start to fall here, in °C.
const THROTTLE_AT: f64 = 87.0;
pub const SLOWDOWN_AT: f64 = 89.0;
/// The idle draw, as a fraction of the maximum cap. `DRAW_AT_CAP` is the draw of a capped GPU, as a fraction
/// of its present cap.
const IDLE_DRAW: f64 = 0.10;
const DRAW_AT_CAP: f64 = 0.975;
/// The power, in watts, of the GPU for which the thermal resistances are given. A more powerful GPU is
/// modelled with a proportionally larger cold plate.
const REFERENCE_WATTS: f64 = 700.0;

/// How a kind of work responds to power. Fitted to Emerald AI's published sweep of caps.
#[derive(Clone, Copy, Debug)]
pub struct Curve {
    /// The share of the maximum cap at which speed would be zero.
    stall: f64,
    knee: f64,
    /// The uncapped draw, as a fraction of the maximum cap.
    demand: f64,
    /// The divisor that normalises the speed to 1 at the maximum cap.
    full: f64,
}

impl Curve {
    pub fn pre_training() -> Self {
        Self::new(0.179, 0.404, 0.955)
    }

    pub fn fine_tuning() -> Self {
        Self::new(0.196, 0.205, 0.83)
    }

    pub fn inference() -> Self {
        Self::new(0.195, 0.222, 0.92)
    }

    /// A stress test, which draws as much as its cap allows.
    pub fn burn() -> Self {
        Self::new(0.179, 0.404, 1.0)
    }

    fn new(stall: f64, knee: f64, demand: f64) -> Self {
        let unscaled = Self { stall, knee, demand, full: 1.0 };
        Self { full: unscaled.speed(1.0), ..unscaled }
    }

    pub fn speed(self, cap_share: f64) -> f64 {
        ((1.0 - ((self.stall - cap_share) / self.knee).exp()) / self.full).max(0.01)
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
    /// `flow` is a share of the design flow. The terms are the solid path, convection and coolant warming.
    pub fn cold_plate(coolant: f64, flow: f64) -> Self {
        Self { coolant, resistance: 0.030 + 0.015 / flow.sqrt() + 0.007 / flow, capacity: 200.0 }
    }

    /// The server's own fans set the airflow.
    pub fn air(inlet: f64) -> Self {
        Self { coolant: inlet, resistance: 0.065, capacity: 700.0 }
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

#[derive(Debug)]
pub struct Gpu {
    pub cap: f64,
    pub min_cap: f64,
    pub max_cap: f64,
    /// This GPU's thermal resistance as a multiple of the nominal one.
    spread: f64,
    pub temp: f64,
    pub power: f64,
    /// Leakage power at the present temperature, minus the leakage at 65 °C.
    leakage: f64,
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

/// The time spent running any kernel, computing, using the tensor cores, and saturating the link.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub kernel: f64,
    pub computing: f64,
    pub tensor: f64,
    pub link: f64,
}

impl Counters {
    pub fn plus(self, other: Self, factor: f64) -> Self {
        Self {
            kernel: self.kernel + other.kernel * factor,
            computing: self.computing + other.computing * factor,
            tensor: self.tensor + other.tensor * factor,
            link: self.link + other.link * factor,
        }
    }
}

impl Gpu {
    pub fn new(cap: f64, min_cap: f64, max_cap: f64, spread: f64) -> Self {
        Self {
            cap,
            min_cap,
            max_cap,
            spread,
            temp: 30.0,
            power: 0.0,
            leakage: 0.0,
            health: 1.0,
            activity: None,
            counters: Counters::default(),
        }
    }

    fn resistance(&self, sink: Sink) -> f64 {
        sink.resistance * self.spread * REFERENCE_WATTS / self.max_cap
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
        IDLE_DRAW * self.max_cap
    }

    /// The speed and the draw while computing under `cap`, ignoring thermal throttling.
    pub fn merged_with_shared(&self, cap: f64, curve: Curve) -> (f64, f64) {
        let speed = curve.speed(((cap - self.leakage) / self.max_cap).min(1.0)) * self.health;
        (speed, (curve.demand * self.max_cap + self.leakage).min(DRAW_AT_CAP * cap))
    }

    pub fn most_draw(&self) -> f64 {
        DRAW_AT_CAP * self.cap
    }

    /// The steady-state die temperature at this power.
    pub fn temp_at(&self, power: f64, sink: Sink) -> f64 {
        sink.coolant + power * self.resistance(sink)
    }

    /// Leakage power at `temp`, minus the leakage at 65 °C.
    pub fn leakage_at(&self, temp: f64) -> f64 {
        0.10 * self.max_cap * (((temp - 65.0) / 40.0).exp2() - 1.0)
    }

    pub fn at_full_load(&self, curve: Curve, sink: Sink, seconds: f64) -> FullLoad {
        // Thermal throttling acts as a second cap, at the power that just brings the die to the threshold.
        let coolable = (self.temp - sink.coolant) / self.resistance(sink)
            + (THROTTLE_AT - self.temp) * self.capacity(sink) / seconds;
        let wanted = curve.demand * self.max_cap + self.leakage;
        let allowed = DRAW_AT_CAP * self.cap;
        let is_hot = coolable < wanted.min(allowed);
        let cap = if is_hot { (coolable / DRAW_AT_CAP).max(self.min_cap.min(self.cap)) } else { self.cap };
        // Leakage uses part of the cap, which leaves less for computing.
        let speed = curve.speed(((cap - self.leakage) / self.max_cap).min(1.0))
            * if self.temp > SLOWDOWN_AT { 0.5 } else { 1.0 };
        FullLoad {
            speed,
            draw: wanted.min(DRAW_AT_CAP * cap),
            is_hot,
            is_capped: !is_hot && allowed < wanted,
        }
    }

    pub fn draw_for(&mut self, power: f64, sink: Sink, seconds: f64) {
        self.power = power;
        let (resistance, capacity) = (self.resistance(sink), self.capacity(sink));
        self.temp += (power - (self.temp - sink.coolant) / resistance) * seconds / capacity;
        self.leakage = self.leakage_at(self.temp);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settled(cap: f64, sink: Sink) -> (Gpu, FullLoad) {
        let mut gpu = Gpu::new(cap, 200.0, 700.0, 1.0);
        for _ in 0..600 {
            gpu.draw_for(gpu.at_full_load(Curve::pre_training(), sink, 1.0).draw, sink, 1.0);
        }
        let full_load = gpu.at_full_load(Curve::pre_training(), sink, 1.0);
        (gpu, full_load)
    }

    #[test]
    fn speed_follows_the_fitted_curves() {
        for (curve, expected) in [
            (Curve::pre_training(), [0.63, 0.83, 0.96]),
            (Curve::fine_tuning(), [0.79, 0.93, 0.99]),
            (Curve::inference(), [0.77, 0.92, 0.98]),
        ] {
            for (cap, speed) in [0.5, 0.7, 0.9].into_iter().zip(expected) {
                assert!((curve.speed(cap) - speed).abs() < 0.01, "{curve:?} at {cap}");
            }
        }
    }

    #[test]
    fn less_flow_lifts_the_die() {
        for (flow, rise_at_700_watts) in [(1.0, 36.4), (0.7, 40.5), (0.5, 45.6)] {
            let (gpu, _) = settled(700.0, Sink::cold_plate(25.0, flow));
            assert!(((gpu.temp - 25.0) * 700.0 / gpu.power - rise_at_700_watts).abs() < 0.1, "at {flow}");
        }
    }

    #[test]
    fn a_hot_gpu_holds_87_degrees_by_slowing() {
        let ((hot, throttled), (_, free)) =
            (settled(700.0, Sink::air(52.0)), settled(700.0, Sink::air(22.0)));
        assert!((hot.temp - 87.0).abs() < 0.01 && (hot.power - 35.0 / 0.065).abs() < 1.0);
        assert!(throttled.is_hot && !free.is_hot && throttled.speed < 0.9 * free.speed);
    }

    #[test]
    fn at_its_cap_a_warmer_gpu_is_slower() {
        let ((warm, slower), (cold, faster)) =
            (settled(450.0, Sink::cold_plate(45.0, 1.0)), settled(450.0, Sink::cold_plate(20.0, 1.0)));
        assert!(slower.is_capped && slower.speed < faster.speed && warm.power == cold.power);
    }
}
