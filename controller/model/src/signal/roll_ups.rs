//! The table of roll-ups: the signals that summarise the GPUs under a node, rack, feed, loop, job or site.

use super::Signal;

pub struct RollUp {
    pub signal: Signal,
    pub combine: Combine,
    pub made_from: &'static str,
}

/// How the values of several GPUs become one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Combine {
    Max,
    Min,
    Mean,
    /// A GPU that is silent counts as the mean of the others, and never as zero.
    Sum,
}

impl Combine {
    /// The starting value, before any GPU is added.
    #[inline]
    pub const fn identity(self) -> f64 {
        match self {
            Self::Max => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
            Self::Mean | Self::Sum => 0.0,
        }
    }

    #[inline]
    fn add(self, total: f64, value: f64) -> f64 {
        match self {
            Self::Max => total.max(value),
            Self::Min => total.min(value),
            Self::Mean | Self::Sum => total + value,
        }
    }
}

/// A value of one GPU, and whether a source supplies the signals that it is computed from.
#[derive(Clone, Copy)]
pub struct GpuValue {
    pub now: Option<f64>,
    pub is_mapped: bool,
}

impl GpuValue {
    #[inline]
    fn times(self, factor: Option<f64>) -> Self {
        Self { now: self.now.zip(factor).map(|(value, factor)| value * factor), ..self }
    }

    #[inline]
    fn map(self, change: impl FnOnce(f64) -> f64) -> Self {
        Self { now: self.now.map(change), ..self }
    }

    #[inline]
    fn filter(self, is_counted: bool) -> Self {
        Self { now: self.now.filter(|_| is_counted), ..self }
    }

    #[inline]
    fn needing(self, other: Self) -> Self {
        Self { is_mapped: self.is_mapped && other.is_mapped, ..self }
    }
}

/// The values of one GPU from which the roll-ups are computed.
pub struct GpuValues {
    pub temp: GpuValue,
    pub power: GpuValue,
    pub util: GpuValue,
    pub clock: GpuValue,
    /// The thermal margin in kelvin if the GPU ran at its cap.
    pub margin: GpuValue,
    /// The part of its cap that it does not draw.
    pub unused: GpuValue,
    /// `throttled`, `idle` and `pinned` are 1 or 0. They say whether the GPU is thermally throttled, idle, or
    /// limited by its power cap.
    pub throttled: GpuValue,
    pub idle: GpuValue,
    pub pinned: GpuValue,
    /// How far its cap is below the maximum.
    pub below_maximum: Option<f64>,
    pub has_job: bool,
    pub was_seen_under_load: bool,
}

/// Defines the roll-ups. The macro expands to straight-line code, because that code runs for every GPU on
/// every tick.
macro_rules! roll_ups {
    (|$gpu:ident| $($signal:ident, $combine:ident, $value:expr, $made_from:expr;)*) => {
        pub const COUNT: usize = [$(Signal::$signal),*].len();

        pub const ALL: [RollUp; COUNT] =
            [$(RollUp { signal: Signal::$signal, combine: Combine::$combine, made_from: $made_from }),*];

        /// What one GPU adds to each roll-up, in the order of [`ALL`].
        #[inline]
        pub fn contributions($gpu: &GpuValues) -> [GpuValue; COUNT] {
            [$($value),*]
        }

        /// Combines each value of `more` into its total, by that roll-up's [`Combine`] rule.
        #[inline]
        pub fn add(totals: &mut [f64; COUNT], more: &[f64; COUNT]) {
            let mut pairs = totals.iter_mut().zip(more);
            $(if let Some((total, &value)) = pairs.next() {
                *total = Combine::$combine.add(*total, value);
            })*
        }
    };
}

const OF_PINNED: &str = "gpu_cap.max in the site file, and the GPUs' power_cap with power_throttle or power";

roll_ups! { |gpu|
    GpuTemp, Max, gpu.temp, "the GPUs' temp";
    GpuPower, Sum, gpu.power, "the GPUs' power";
    GpuUtil, Mean, gpu.util, "the GPUs' util";
    ThermalMargin, Min, gpu.margin, "gpu_temp.max in the site file, and the GPUs' temp and power under load";
    ThrottledGpus, Sum, gpu.throttled, "the GPUs' thermal_throttle";
    ThrottledPower, Sum, gpu.throttled.times(gpu.unused.now), "the GPUs' thermal_throttle, power and power_cap";
    IdleGpus, Sum, gpu.idle, "the GPUs' util";
    IdlePower, Sum, gpu.idle.times(gpu.unused.now).needing(gpu.unused), "the GPUs' util, power and power_cap";
    FreeGpus, Sum, gpu.idle.map(|idle| if gpu.has_job { 0.0 } else { idle }), "the GPUs' util";
    UntriedGpus, Sum, gpu.temp.map(|_| f64::from(!gpu.was_seen_under_load)), "the GPUs' temp";
    UnusedPower, Sum, gpu.unused, "the GPUs' power and power_cap";
    PinnedGpus, Sum, gpu.pinned, OF_PINNED;
    PinnedPower, Sum, gpu.pinned.times(gpu.below_maximum), OF_PINNED;
    BusyClock, Mean, gpu.clock.filter(gpu.idle.now == Some(0.0)).needing(gpu.util), "the GPUs' clock and util, while some are busy";
}
