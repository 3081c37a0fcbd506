//! The things that unstrand can set on a device, and how each of them behaves.

use unstrand_model::agent::ROUNDING;
use unstrand_model::entity::{Entity, GpuId, LoopId};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::{ActionKind, Range, Site};
use unstrand_model::time::Span;

/// Matches on this enum have no default arm, so the compiler lists every place that must handle a new
/// variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Actuator {
    GpuCap(GpuId),
    SupplyTemp(LoopId),
    Flow(LoopId),
    /// Sets the flow of a CDU that accepts only a differential pressure.
    PumpPressure(LoopId),
}

impl Actuator {
    /// The actuator that carries out an action through a writable point.
    pub fn new(kind: ActionKind, point: SignalId) -> Option<Self> {
        let gpu = if let Entity::Gpu(id) = point.entity { Some(id) } else { None };
        let cooling = if let Entity::CoolingLoop(id) = point.entity { Some(id) } else { None };
        match kind {
            ActionKind::PowerCap => gpu.map(Self::GpuCap),
            ActionKind::SupplyTemp => cooling.map(Self::SupplyTemp),
            ActionKind::Flow if point.signal == Signal::DpSetpoint => cooling.map(Self::PumpPressure),
            ActionKind::Flow if point.signal == Signal::FlowSetpoint => cooling.map(Self::Flow),
            ActionKind::Flow | ActionKind::Placement => None,
        }
    }

    #[inline]
    pub fn kind(self) -> ActionKind {
        match self {
            Self::GpuCap(_) => ActionKind::PowerCap,
            Self::SupplyTemp(_) => ActionKind::SupplyTemp,
            Self::Flow(_) | Self::PumpPressure(_) => ActionKind::Flow,
        }
    }

    /// The point that is written, and read back.
    #[inline]
    pub fn signal(self) -> SignalId {
        match self {
            Self::GpuCap(gpu) => Signal::PowerCap.of(gpu),
            Self::SupplyTemp(id) => Signal::SupplySetpoint.of(id),
            Self::Flow(id) => Signal::FlowSetpoint.of(id),
            Self::PumpPressure(id) => Signal::DpSetpoint.of(id),
        }
    }

    /// The site file's range, in the unit of [`Self::signal`].
    pub fn range(self, site: &Site) -> Range<f64> {
        match self {
            Self::GpuCap(_) | Self::SupplyTemp(_) | Self::Flow(_) => {
                site.range(self.kind(), self.signal().entity)
            }
            Self::PumpPressure(id) => site[id].dp.to_f64(),
        }
    }

    /// How far a read-back may differ from `value` through the device's rounding.
    #[inline]
    pub fn tolerance(self, value: f64) -> f64 {
        match self {
            Self::GpuCap(_) => ROUNDING,
            Self::SupplyTemp(_) => 0.06,
            Self::Flow(_) | Self::PumpPressure(_) => 0.006 * value.abs(),
        }
    }

    /// The time between two relaxing writes, where `act` gives none. It is longer than the plant takes to
    /// respond, so each step is measured before the next is taken.
    pub fn default_interval(self) -> Span {
        match self {
            Self::GpuCap(_) => Span::ZERO,
            Self::SupplyTemp(_) => Span::minutes(2),
            Self::Flow(_) | Self::PumpPressure(_) => Span::minutes(1),
        }
    }

    /// How long relaxing writes are suspended after a failed write.
    pub fn retry_delay(self) -> Span {
        match self {
            Self::GpuCap(_) => Span::seconds(30),
            Self::SupplyTemp(_) | Self::Flow(_) | Self::PumpPressure(_) => Span::minutes(2),
        }
    }

    /// The actuator's loop, if it is a cooling setpoint. Operators also change setpoints, so unstrand gives
    /// up control of a setpoint that someone else changes.
    #[inline]
    pub fn cooling_loop(self) -> Option<LoopId> {
        match self {
            Self::GpuCap(_) => None,
            Self::SupplyTemp(id) | Self::Flow(id) | Self::PumpPressure(id) => Some(id),
        }
    }

    /// The actuator's GPU, if it is a power cap. A cap's values are in watts.
    #[inline]
    pub fn capped_gpu(self) -> Option<GpuId> {
        match self {
            Self::GpuCap(gpu) => Some(gpu),
            Self::SupplyTemp(_) | Self::Flow(_) | Self::PumpPressure(_) => None,
        }
    }
}
