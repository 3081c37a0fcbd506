//! The parameters of built-in policies that the controller reads too, because a derived signal or a solver must agree
//! with the policy's finding.

use unstrand_model::site::{Param, Site};
use unstrand_model::units::{Dimension, Kelvin, Quantity};
use unstrand_model::yaml::Scalar;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Thresholds {
    /// Below this utilisation, a GPU counts in `idle_gpus` and takes no part in its job.
    pub idle_util: f64,
    /// Where no source says that a GPU is held by its cap, a draw of this share of the cap says so.
    pub pinned_draw: f64,
    /// The counters of a job's GPUs may differ by this much although none waits for another.
    pub in_step: f64,
    /// Cooling is reduced only until a GPU, a rack's inlet or a loop's return is this far below its limit.
    pub gpu_reserve: Kelvin,
    pub inlet_reserve: Kelvin,
    pub return_reserve: Kelvin,
    /// A working GPU's extra leakage for each kelvin, as a share of its maximum cap.
    pub leakage: f64,
    /// The weight of leakage for a capped GPU, where it costs speed instead of power.
    pub leakage_at_cap: f64,
    /// A pump's pressure at its maximum flow, where no `dp` is measured.
    pub pump_kpa: f64,
    pub pump_efficiency: f64,
    /// The share of a pump's pressure that does not fall with the flow, until the pump's curve has been seen.
    pub fixed_pressure: f64,
    /// What it takes to remove a pump's heat, as a share of its power.
    pub pump_heat: f64,
}

impl Thresholds {
    /// `declared` gives a policy's parameter. Where no policy declares it, the site file's value or the default holds.
    pub fn new(site: &Site, declared: impl Fn(&str, &str) -> Option<f64>) -> Self {
        let in_site_file = |policy: &str, name: &str| match site.params.get(policy)?.get(name)? {
            Param::Whole(whole) => Some(*whole as f64),
            Param::Number(number) => Some(*number),
            Param::Text(text) => Kelvin::try_from(Scalar(text.clone()))
                .map(|kelvin| kelvin.0)
                .ok()
                .or_else(|| Some(Quantity::of(text, Dimension::Fraction).ok()?.in_base_unit())),
            Param::Flag(_) => None,
        };
        let read = |policy, name, default: f64| {
            declared(policy, name).or_else(|| in_site_file(policy, name)).unwrap_or(default).max(0.0)
        };
        Self {
            idle_util: read("opja", "idle_util", super::IDLE_UTIL),
            pinned_draw: read("pcb", "pinned_draw", super::PINNED_DRAW),
            in_step: read("bsi", "in_step", 0.02),
            gpu_reserve: Kelvin(read("sth", "reserve", 5.0)),
            inlet_reserve: Kelvin(read("sth", "inlet_reserve", 1.0)),
            return_reserve: Kelvin(read("sth", "return_reserve", 2.0)),
            leakage: read("sth", "leakage", 0.0014),
            leakage_at_cap: read("sth", "leakage_at_cap", 0.8),
            pump_kpa: read("lcfm", "pump_kpa", 250.0),
            pump_efficiency: read("lcfm", "pump_efficiency", 0.65).max(0.05),
            fixed_pressure: read("lcfm", "fixed_pressure", 0.3).min(1.0),
            pump_heat: read("lcfm", "pump_heat", 0.15),
        }
    }
}
