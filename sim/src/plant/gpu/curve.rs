//! How the speed of a kind of work follows the GPU's cap.

use crate::plant::rng::Rng;

/// The cap's share of the maximum and the speed of saturated inference on an H200, as MLPerf Inference 4.1 gives them at
/// 350, 400, 450 and 500 W of 700 W. The first point is an assumption, since nothing was measured below 350 W.
const H200: [(f64, f64); 6] = [
    (0.19, 0.0),
    (350.0 / 700.0, 0.70),
    (400.0 / 700.0, 0.73),
    (450.0 / 700.0, 0.75),
    (500.0 / 700.0, 0.78),
    (1.0, 1.0),
];
/// The share of the maximum cap at which a power law gives no speed.
const POWER_LAW_STALL: f64 = 0.22;

#[derive(Clone, Copy, Debug)]
pub struct Curve {
    form: Form,
    /// The uncapped draw, as a fraction of the maximum cap.
    pub(super) demand: f64,
}

#[derive(Clone, Copy, Debug)]
enum Form {
    /// `stall` is the share of the maximum cap at which speed would be zero, and `scale` makes the speed 1 at the maximum.
    Exponential {
        stall: f64,
        knee: f64,
        scale: f64,
    },
    PowerLaw {
        exponent: f64,
    },
    H200,
}

/// Both forms of curve, fitted to one kind of work in Emerald AI's published sweep of caps.
#[derive(Clone, Copy)]
pub(super) struct Fit {
    stall: f64,
    knee: f64,
    exponent: f64,
    demand: f64,
}

impl Fit {
    pub const PRE_TRAINING: Self = Self { stall: 0.179, knee: 0.404, exponent: 0.44, demand: 0.955 };
    pub const FINE_TUNING: Self = Self { stall: 0.196, knee: 0.205, exponent: 0.22, demand: 0.83 };
    pub const INFERENCE: Self = Self { stall: 0.195, knee: 0.222, exponent: 0.24, demand: 0.92 };

    pub fn exponential(self) -> Curve {
        let Self { stall, knee, demand, .. } = self;
        let scale = (1.0 - ((stall - 1.0) / knee).exp()).recip();
        Curve { form: Form::Exponential { stall, knee, scale }, demand }
    }

    pub fn power_law(self) -> Curve {
        Curve { form: Form::PowerLaw { exponent: self.exponent }, demand: self.demand }
    }

    pub fn h200(self) -> Curve {
        Curve { form: Form::H200, demand: self.demand }
    }

    fn varied(self, rng: &mut Rng) -> Self {
        let steepness = rng.between(0.8, 1.2);
        Self {
            stall: self.stall + rng.between(-0.02, 0.03),
            knee: self.knee * steepness,
            exponent: self.exponent * steepness,
            demand: self.demand * rng.between(0.96, 1.04),
        }
    }
}

/// The curves of one plant.
#[derive(Clone, Copy, Debug)]
pub struct Curves {
    pub pre_training: Curve,
    pub fine_tuning: Curve,
    pub inference: Curve,
}

impl Curves {
    pub fn draw(rng: &mut Rng) -> Self {
        let forms = [Fit::exponential, Fit::power_law, Fit::h200];
        let (training, inference) = (forms[rng.below(2)], forms[rng.below(3)]);
        Self {
            pre_training: training(Fit::PRE_TRAINING.varied(rng)),
            fine_tuning: training(Fit::FINE_TUNING.varied(rng)),
            inference: inference(Fit::INFERENCE.varied(rng)),
        }
    }
}

impl Curve {
    /// A stress test, which draws as much as its cap allows.
    pub fn burn() -> Self {
        Fit { demand: 1.1, ..Fit::PRE_TRAINING }.exponential()
    }

    pub fn speed(self, cap_share: f64) -> f64 {
        let speed = match self.form {
            Form::Exponential { stall, knee, scale } => scale * (1.0 - ((stall - cap_share) / knee).exp()),
            Form::PowerLaw { exponent } => {
                ((cap_share - POWER_LAW_STALL).max(0.0) / (1.0 - POWER_LAW_STALL)).powf(exponent)
            }
            Form::H200 => {
                let above = H200.partition_point(|point| point.0 < cap_share).clamp(1, H200.len() - 1);
                let (from, to) = (H200[above - 1], H200[above]);
                from.1 + (to.1 - from.1) * (cap_share - from.0) / (to.0 - from.0)
            }
        };
        speed.max(0.01)
    }
}
