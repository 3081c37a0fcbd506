//! The values that each signal can physically take. Anything else is a fault, not a reading.

use std::ops::RangeInclusive;

use super::Site;
use crate::entity::{Entity, GpuId};
use crate::signal::{Signal, SignalId};

pub(super) const MAX_GPU_WATTS: f64 = 5000.0;
/// No breaker holds this multiple of its limit long enough for a meter to report it.
const IMPOSSIBLE_OVERLOAD: f64 = 10.0;

/// [`Site::plausible`] for every sample of a stream. The GPUs' ranges are cached, because nearly all samples come
/// from GPUs.
#[derive(Debug)]
pub struct PlausibleRanges {
    /// By signal.
    of_gpus: Vec<RangeInclusive<f64>>,
}

impl PlausibleRanges {
    pub fn new(site: &Site) -> Self {
        let signals = site.signals.all().iter();
        Self { of_gpus: signals.map(|signal| site.plausible(signal.of(GpuId::new(0)))).collect() }
    }

    #[inline]
    pub fn contain(&self, site: &Site, id: SignalId, value: f64) -> bool {
        match id.entity {
            Entity::Gpu(_) => self.of_gpus[id.signal.index()].contains(&value),
            _ => site.plausible(id).contains(&value),
        }
    }
}

impl Site {
    /// The physically possible range of a signal. All GPUs have the same ranges.
    pub fn plausible(&self, id: SignalId) -> RangeInclusive<f64> {
        use Signal::*;
        match (id.signal, id.entity) {
            (Power, Entity::Gpu(_)) => 0.0..=MAX_GPU_WATTS,
            (Power, Entity::Node(_)) => 0.0..=1e6,
            (Power, Entity::Rack(_)) => 0.0..=2e7,
            (Power, Entity::Feed(feed)) => 0.0..=self[feed].limit.0 * IMPOSSIBLE_OVERLOAD,
            (Power | ItPower | CoolingPower | ChillerPower | PowerLimit, _) => 0.0..=1e10,
            (PowerCap | PowerCapRequested | PowerCapMax, _) => 1.0..=MAX_GPU_WATTS,
            (PowerCapMin, _) => 0.0..=MAX_GPU_WATTS,
            (CurrentL1 | CurrentL2 | CurrentL3, Entity::Feed(feed)) => {
                0.0..=self[feed].phase_limit.map_or(5e4, |limit| limit.0 * IMPOSSIBLE_OVERLOAD)
            }
            (CurrentLimit, _) => 0.1..=1e5,
            (LineVoltage | Voltage, _) => 0.0..=1e6,
            // Drivers report an absent sensor as 0 °C.
            (Temp | MemoryTemp, _) => 1.0..=130.0,
            (Energy, _) => 0.0..=1e13,
            (SupplyTemp | ReturnTemp | SupplySetpoint | InletTemp, _) => -30.0..=100.0,
            (WetBulb, _) => -60.0..=45.0,
            // No hall is more humid than this, so a higher reading is in °F.
            (DewPoint, _) => -60.0..=35.0,
            (AirTemp, _) => -60.0..=70.0,
            // No room is perfectly dry, and a dead sensor would otherwise remove the dew point floor.
            (Humidity, _) => 0.005..=1.0,
            (FabricLatency, _) => 0.0..=60.0,
            (Util | SmActive | TensorActive | MemoryActive | FabricUtil, _) => 0.0..=1.0,
            (ThermalThrottle | PowerThrottle, _) => 0.0..=1.0,
            (Flow | FlowSetpoint, Entity::CoolingLoop(id)) => {
                0.0..=self[id].flow.max.map_or(1e8, |max| max.0 * IMPOSSIBLE_OVERLOAD)
            }
            (Flow, _) => 0.0..=1e6,
            (Dp | DpSetpoint, _) => -100.0..=5000.0,
            (Clock, _) => 0.0..=2e4,
            (MemoryUsed, _) => 0.0..=1e13,
            (Own(own), _) => own.definition().plausible.clone(),
            _ => f64::MIN..=f64::MAX,
        }
    }
}
