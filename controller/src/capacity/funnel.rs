//! The funnel's arithmetic: `yield = GPUs x (1 - FTR) x UDC x ETR`.

use serde::Serialize;

use crate::assessment::HOURS_PER_YEAR;
use crate::indices::UDC_ALONE;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Factors {
    pub ftr: f64,
    pub udc: f64,
    pub etr: f64,
}

#[derive(Clone, Copy, Debug)]
pub enum Size {
    Installed(u64),
    /// In effective GPUs.
    Needed(f64),
}

/// Prices are per GPU-hour.
#[derive(Clone, Copy, Debug)]
pub struct Question {
    pub size: Size,
    pub factors: Factors,
    pub better: Option<Factors>,
    pub rental_price: Option<f64>,
    pub rental_yield: f64,
    pub own_cost: Option<f64>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct FunnelPlan {
    pub gpus: u64,
    pub effective_gpus: f64,
    #[serde(flatten)]
    pub factors: Factors,
    #[serde(rename = "yield")]
    pub share: f64,
    pub better: Option<Better>,
    pub costs: Option<Costs>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Better {
    #[serde(flatten)]
    pub factors: Factors,
    pub effective_gpus: f64,
    pub gained_gpus: f64,
    /// What the gain would cost to rent.
    pub worth_per_year: Option<f64>,
    /// The GPUs needed with these factors to deliver the effective GPUs that exist, or are needed, today.
    pub gpus_needed: Option<u64>,
}

/// The costs of one effective GPU-hour.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Costs {
    pub owned: Option<f64>,
    pub rented: Option<f64>,
    pub rented_yield: f64,
    /// The yield above which owning is the cheaper.
    pub break_even_yield: Option<f64>,
}

pub fn udc_with_tenants(tenants: u32, alpha: f64) -> f64 {
    (UDC_ALONE * (1.0 - alpha * f64::from(tenants).log2())).clamp(0.0, 1.0)
}

impl Factors {
    fn share(self) -> f64 {
        (1.0 - self.ftr) * self.udc * self.etr
    }

    fn gpus_for(self, effective: f64) -> Option<u64> {
        // The small factor stops a rounding error in a whole quotient from adding one more GPU.
        let gpus = (effective / self.share() * (1.0 - 1e-12)).ceil();
        (gpus < 1e15).then_some(gpus as u64)
    }
}

impl Question {
    /// `None` where the factors leave so little that no number of GPUs meets the need.
    pub fn answer(self) -> Option<FunnelPlan> {
        let share = self.factors.share();
        let (gpus, wanted) = match self.size {
            Size::Installed(gpus) => (gpus, gpus as f64 * share),
            Size::Needed(effective) => (self.factors.gpus_for(effective)?, effective),
        };
        let rented = self.rental_price.map(|price| price / self.rental_yield);
        let better = self.better.map(|factors| {
            let gained_gpus = gpus as f64 * (factors.share() - share);
            Better {
                factors,
                effective_gpus: gpus as f64 * factors.share(),
                gained_gpus,
                worth_per_year: rented.map(|price| gained_gpus * price * HOURS_PER_YEAR),
                gpus_needed: factors.gpus_for(wanted),
            }
        });
        let costs = self.own_cost.map(|cost| Costs {
            owned: (share > 0.0).then(|| cost / share),
            rented,
            rented_yield: self.rental_yield,
            break_even_yield: rented.filter(|&price| price > 0.0).map(|price| cost / price),
        });
        Some(FunnelPlan {
            gpus,
            effective_gpus: gpus as f64 * share,
            factors: self.factors,
            share,
            better,
            costs,
        })
    }
}
