//! GPU time, broken down by how much of it did useful work.

use std::iter::Sum;
use std::ops::{AddAssign, Mul, Sub};

use unstrand_model::entity::GpuId;
use unstrand_model::reading::Reading;
use unstrand_model::signal::Signal;
use unstrand_model::time::Time;
use unstrand_model::units::Dimension;

use super::ratio;
use crate::state::{IDLE_UTIL, MIN_COVERAGE, State};

macro_rules! usage {
    ($($(#[$doc:meta])* $field:ident,)*) => {
        /// In GPU-seconds.
        #[derive(Clone, Copy, Debug, Default)]
        pub(super) struct Usage {
            $($(#[$doc])* pub $field: f64,)*
        }

        impl AddAssign for Usage {
            fn add_assign(&mut self, other: Self) {
                $(self.$field += other.$field;)*
            }
        }

        impl Sub for Usage {
            type Output = Self;
            fn sub(self, other: Self) -> Self {
                Self { $($field: self.$field - other.$field,)* }
            }
        }

        impl Mul<f64> for Usage {
            type Output = Self;
            fn mul(self, factor: f64) -> Self {
                Self { $($field: self.$field * factor,)* }
            }
        }
    };
}

usage! {
    total,
    /// With a reading of `util` or `sm_active`.
    measured,
    /// With a reading of `sm_active`, which tells computing from waiting in a kernel.
    profiled,
    /// While any kernel ran. It is never less than `computing`.
    kernel,
    /// The same, as `util` gives it. That covers only a moment, so it may be less, but its mean is right.
    util,
    computing,
    /// Computing, with a reading of `tensor_active`.
    rated,
    /// The work done, as the time that it would take at peak FLOPS.
    achieved,
    /// Computing, at a known share of the top clock.
    clocked,
    /// Computing, with a reading of `thermal_throttle` as well.
    explained,
    /// The computing time lost to a lower clock: `heat` under thermal throttling, and `caps` otherwise.
    heat,
    caps,
    /// The time with a known draw. `joules` is the energy in that time, including a share of the node's
    /// overhead, and `resting_joules` is the part of it that was used while not computing.
    powered,
    joules,
    resting_joules,
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        parts.for_each(|part| sum += part);
        sum
    }
}

impl Usage {
    /// One second of a GPU whose use is measured, and when that reading goes stale.
    #[inline]
    pub fn of(state: &State, gpu: GpuId) -> Option<(Self, Time)> {
        let read = |signal: Signal| state.value(signal.of(gpu));
        let sm_active = read(Signal::SmActive);
        let lead = if sm_active.is_some() { Signal::SmActive } else { Signal::Util };
        let Reading::Good { value: lead, until, .. } = state.reading(lead.of(gpu)) else {
            return None;
        };

        let top_clock = state.site().node_of(gpu).gpu_clock;
        let speed = read(Signal::Clock).zip(top_clock).map(|(clock, top)| (clock / top.0).min(1.0));
        let (tensor_active, throttled) = (read(Signal::TensorActive), read(Signal::ThermalThrottle));
        let computing = lead.max(tensor_active.unwrap_or(0.0));
        let util = read(Signal::Util).unwrap_or(computing);
        let slowed = computing * (1.0 - speed.unwrap_or(1.0));
        let heat = slowed * throttled.unwrap_or(0.0);
        let computing_with = |reading: Option<f64>| if reading.is_some() { computing } else { 0.0 };
        let shares = Self {
            total: 1.0,
            measured: 1.0,
            profiled: f64::from(u8::from(sm_active.is_some())),
            kernel: util.max(computing),
            util,
            computing,
            rated: computing_with(tensor_active),
            // The counter is a share of cycles, so a slower clock does fewer FLOPS at the same reading.
            achieved: tensor_active.map_or(0.0, |share| share * speed.unwrap_or(1.0)),
            clocked: computing_with(speed),
            explained: computing_with(speed.and(throttled)),
            heat,
            caps: slowed - heat,
            ..Self::default()
        };
        Some((shares, until))
    }

    /// Records one GPU's draw over its measured time. A GPU that computes part of the time is assumed to draw
    /// `idle` for the rest.
    pub fn add_draw(&mut self, watts: f64, idle: f64) {
        (self.powered, self.joules) = (self.measured, self.measured * watts);
        let resting = self.measured - self.computing;
        self.resting_joules = resting * if self.is_active() { watts.min(idle) } else { watts };
    }

    pub fn is_active(&self) -> bool {
        self.measured > 0.0 && self.kernel >= IDLE_UTIL * self.measured
    }

    /// The usage of the `held` GPUs in a pool of `size` GPUs whose other GPUs were free. It is not known
    /// which GPUs were held, so the pool's work is attributed to them.
    pub fn concentrated(self, size: f64, held: f64) -> Self {
        let time = self * (held / size);
        let work = self * ratio(time.measured, self.kernel).map_or(1.0, |most| most.min(1.0));
        let resting_watts = ratio(self.resting_joules, self.measured - self.computing).unwrap_or(0.0);
        let resting_joules = resting_watts * (time.measured - work.computing).max(0.0);
        let joules = work.joules - work.resting_joules + resting_joules;
        Self {
            total: time.total,
            measured: time.measured,
            profiled: time.profiled,
            powered: time.powered,
            joules,
            resting_joules,
            ..work
        }
    }

    /// Fails if too little of the time was measured to be representative.
    pub fn check_coverage(self) -> Result<(), String> {
        match ratio(self.measured, self.total) {
            Some(share) if share >= MIN_COVERAGE => Ok(()),
            Some(share) if share > 0.0 => Err(format!(
                "the GPUs' util or sm_active for 80% of their time, not {}; map more GPUs, or narrow the period",
                Dimension::Fraction.show(share)
            )),
            _ => Err("the GPUs' util, or better their sm_active".into()),
        }
    }

    pub fn duty_cycle(self) -> Result<f64, String> {
        self.check_coverage().map(|()| self.computing / self.measured)
    }

    pub fn throughput_ratio(self) -> Result<f64, String> {
        let etr = ratio(self.achieved, self.rated).filter(|_| self.covers(self.rated));
        let etr = etr.ok_or("the GPUs' tensor_active while they compute, with their util or sm_active")?;
        self.check_coverage().map(|()| etr)
    }

    /// Whether `part` is most of the computing time.
    pub fn covers(self, part: f64) -> bool {
        part >= MIN_COVERAGE * self.computing
    }

    pub fn is_profiled(self) -> bool {
        self.profiled >= 0.99 * self.measured
    }
}
