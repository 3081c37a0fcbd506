//! The catalogue of signals: their names, what they measure, and which entities have them.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::entity::{Entity, EntityKind};
use crate::problem::suggest;
use crate::units::Dimension;

macro_rules! signals {
    ($($variant:ident $name:literal $dimension:ident $meaning:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Signal {
            $($variant,)*
        }

        impl Signal {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub fn meaning(self) -> &'static str {
                match self {
                    $(Self::$variant => $meaning,)*
                }
            }

            pub fn dimension(self) -> Dimension {
                match self {
                    $(Self::$variant => Dimension::$dimension,)*
                }
            }
        }
    };
}

signals! {
    Power "power" Power "What it draws. A site's includes its cooling.",
    ItPower "it_power" Power "What the IT equipment draws.",
    CoolingPower "cooling_power" Power "What the cooling plant draws.",
    ChillerPower "chiller_power" Power "What its chiller draws.",
    PowerLimit "power_limit" Power "The most that the grid or the operator lets the site draw now.",
    WetBulb "wet_bulb" Temperature "The wet bulb temperature outdoors.",
    DewPoint "dew_point" Temperature "The highest dew point indoors. Without a source, it is derived from `air_temp` and `humidity`.",
    AirTemp "air_temp" Temperature "The air indoors.",
    Humidity "humidity" Fraction "The relative humidity indoors.",
    CurrentL1 "current_l1" Current "The current on the first phase.",
    CurrentL2 "current_l2" Current "The current on the second phase.",
    CurrentL3 "current_l3" Current "The current on the third phase.",
    CurrentLimit "current_limit" Current "Its limit, as its meter states it.",
    LineVoltage "line_voltage" Voltage "The mean voltage between lines.",
    Off "off" Count "1 while it is switched off or has failed.",
    OnBattery "on_battery" Count "1 while it runs on its battery.",
    OnBypass "on_bypass" Count "1 while its load is on the bypass.",
    OnGenerator "on_generator" Count "1 while a generator supplies it.",
    SupplyTemp "supply_temp" Temperature "The coolant or air on its way in.",
    ReturnTemp "return_temp" Temperature "The coolant or air on its way back.",
    InletTemp "inlet_temp" Temperature "The air that it takes in.",
    Flow "flow" Flow "The flow of coolant or air.",
    Dp "dp" Pressure "The differential pressure.",
    SupplySetpoint "supply_setpoint" Temperature "The setpoint of the supply temperature.",
    FlowSetpoint "flow_setpoint" Flow "The setpoint of the flow.",
    DpSetpoint "dp_setpoint" Pressure "The setpoint of the differential pressure.",
    Heartbeat "heartbeat" Count "The counter that shows the plant that unstrand is alive.",
    Alarm "alarm" Count "Any value but 0 holds it at its safe values.",
    Maintenance "maintenance" Count "1 during a hold.",
    Drained "drained" Count "1 while its scheduler gives it no work.",
    FabricUtil "fabric_util" Fraction "Its traffic over its links' capacity.",
    FabricLatency "fabric_latency" Duration "Its tail latency to other racks.",
    PowerCap "power_cap" Power "The cap, as enforced.",
    PowerCapMin "power_cap_min" Power "The lowest cap that it accepts.",
    PowerCapMax "power_cap_max" Power "The highest cap that it accepts.",
    Temp "temp" Temperature "The temperature of the die.",
    Util "util" Fraction "The share of time in which some kernel runs.",
    SmActive "sm_active" Fraction "The share of time in which its multiprocessors compute.",
    TensorActive "tensor_active" Fraction "The share of time in which its tensor cores compute.",
    Clock "clock" Frequency "The clock of its multiprocessors.",
    MemoryUsed "memory_used" Bytes "The memory in use.",
    ThermalThrottle "thermal_throttle" Fraction "1 while heat slows it, else 0.",
    PowerThrottle "power_throttle" Fraction "1 while its cap slows it, else 0.",
    FailoverPower "failover_power" Power "What it would carry after the worst loss of one other feed, as if every phase carried what its worst does.",
    Headroom "headroom" Power "The least of limit minus `failover_power`, over it and its ancestors.",
    Spare "spare" Power "Its part of the headroom when each watt counts once.",
    Room "room" Power "The new load that fits in the group of feeds that it heads, within the contract and with any one feed lost.",
    Heat "heat" Power "Flow times temperature rise.",
    QueuedGpus "queued_gpus" Count "GPUs that waiting jobs ask for; for a rack, those that may run in its partition.",
    GpuTemp "gpu_temp" Temperature "The hottest GPU.",
    GpuPower "gpu_power" Power "The sum of the GPUs' power.",
    GpuUtil "gpu_util" Fraction "The mean of the GPUs' `util`.",
    ThermalMargin "thermal_margin" Temperature "The least distance to `gpu_temp.max`, if each GPU ran at its cap.",
    ThrottledGpus "throttled_gpus" Count "GPUs that heat slows.",
    ThrottledPower "throttled_power" Power "The part of their caps that thermally throttled GPUs leave unused.",
    IdleGpus "idle_gpus" Count "GPUs under 5% utilisation.",
    IdlePower "idle_power" Power "The part of their caps that idle GPUs leave unused.",
    UnusedPower "unused_power" Power "The part of all caps that is not drawn.",
    UntriedGpus "untried_gpus" Count "GPUs not yet seen under load, whose margin is a cautious guess.",
    FreeGpus "free_gpus" Count "Idle GPUs that no job names.",
    PinnedGpus "pinned_gpus" Count "GPUs that their cap holds back. Without `power_throttle`, those that draw 95% of it.",
    PinnedPower "pinned_power" Power "How far the caps of pinned GPUs are below the maximum.",
    BusyClock "busy_clock" Frequency "The mean clock of the GPUs that are not idle.",
    StragglerGpus "straggler_gpus" Count "The GPU time that training jobs lose waiting for it, in GPUs.",
    StragglerPower "straggler_power" Power "The caps of the GPUs that wait for it.",
    FabricWaitGpus "fabric_wait_gpus" Count "The GPU time lost waiting for the fabric, in jobs whose highest latency is in this rack.",
    FabricWaitPower "fabric_wait_power" Power "The caps of the GPUs that wait for the fabric.",
    FabricBusyGpus "fabric_busy_gpus" Count "The sum of `fabric_util` over the GPUs of the jobs that `fabric_wait_gpus` counts.",
}

impl Signal {
    /// Summaries of the GPUs under an entity.
    pub const ROLL_UPS: [Self; 14] = [
        Self::GpuTemp,
        Self::GpuPower,
        Self::GpuUtil,
        Self::ThermalMargin,
        Self::ThrottledGpus,
        Self::ThrottledPower,
        Self::IdleGpus,
        Self::IdlePower,
        Self::FreeGpus,
        Self::UntriedGpus,
        Self::UnusedPower,
        Self::PinnedGpus,
        Self::PinnedPower,
        Self::BusyClock,
    ];
    pub const PHASE_CURRENTS: [Self; 3] = [Self::CurrentL1, Self::CurrentL2, Self::CurrentL3];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|signal| signal.name() == name)
    }

    /// The signal of a name such as `pdu-1.power`.
    pub fn ending(name: &str) -> Option<Self> {
        Self::named(name.rsplit('.').next()?)
    }

    /// A value as people read it. A margin is a difference of temperatures.
    pub fn show(self, value: f64) -> String {
        if self == Self::ThermalMargin { format!("{value:.1} K") } else { self.dimension().show(value) }
    }

    /// What a derived signal is computed from; `None` for one that sources supply.
    pub fn made_from(self) -> Option<&'static str> {
        Some(match self {
            Self::FailoverPower | Self::Headroom => "the power of the feed, its partners and its parents",
            Self::Spare | Self::Room => {
                "headroom, on meters that pass the cross-checks; where feeds are redundant, every rack's `feeds`"
            }
            Self::Heat => "flow, supply_temp and return_temp",
            Self::QueuedGpus => "jobs",
            Self::GpuTemp | Self::UntriedGpus => "the GPUs' temp",
            Self::GpuPower => "the GPUs' power",
            Self::GpuUtil | Self::IdleGpus | Self::FreeGpus => "the GPUs' util",
            Self::ThermalMargin => "gpu_temp.max in the site file, and the GPUs' temp and power under load",
            Self::ThrottledGpus => "the GPUs' thermal_throttle",
            Self::ThrottledPower => "the GPUs' thermal_throttle, power and power_cap",
            Self::UnusedPower => "the GPUs' power and power_cap",
            Self::IdlePower => "the GPUs' util, power and power_cap",
            Self::PinnedGpus | Self::PinnedPower => {
                "gpu_cap.max in the site file, and the GPUs' power_cap with power_throttle or power"
            }
            Self::BusyClock => "the GPUs' clock and util, while some are busy",
            Self::StragglerGpus | Self::StragglerPower => "jobs, and the GPUs' util with sm_active or clock",
            Self::FabricWaitGpus | Self::FabricWaitPower | Self::FabricBusyGpus => {
                "jobs, the nodes' fabric_util, and the GPUs' util and sm_active"
            }
            _ => return None,
        })
    }

    pub fn is_derived(self) -> bool {
        self.made_from().is_some()
    }

    /// Whether a point for this signal may be marked `writable`.
    pub fn is_settable(self) -> bool {
        matches!(
            self,
            Self::SupplySetpoint | Self::FlowSetpoint | Self::DpSetpoint | Self::Heartbeat | Self::PowerCap
        )
    }

    /// Its own prefix keeps a job apart, since a scheduler's ids may match the site's.
    pub fn name_for_job(self, job: &str) -> String {
        format!("job/{job}.{}", self.name())
    }

    pub fn of(self, entity: impl Into<Entity>) -> SignalId {
        SignalId { entity: entity.into(), signal: self }
    }
}

/// One signal of one entity, such as `pdu-1.power`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SignalId {
    pub entity: Entity,
    pub signal: Signal,
}

/// The job and the signal in a name such as `job/ID.gpu_power`.
pub fn split_job_signal(name: &str) -> Option<(&str, &str)> {
    name.strip_prefix("job/")?.rsplit_once('.')
}

impl EntityKind {
    /// The signals that every entity of this kind has, derived ones included.
    pub fn signals(self) -> &'static [Signal] {
        static SIGNALS: LazyLock<[Vec<Signal>; 7]> = LazyLock::new(|| {
            EntityKind::ALL.map(|kind| {
                let roll_ups: &[Signal] = if kind == EntityKind::Gpu { &[] } else { &Signal::ROLL_UPS };
                [kind.own_signals(), roll_ups].concat()
            })
        });
        &SIGNALS[self as usize]
    }

    pub fn find_signal(self, name: &str, is_suggested: fn(Signal) -> bool) -> Result<Signal, String> {
        let offered = self.signals().iter().copied();
        offered.clone().find(|signal| signal.name() == name).ok_or_else(|| {
            let names = offered.filter(|&signal| is_suggested(signal)).map(Signal::name);
            format!("a {} has no signal `{name}`; {}", self.name(), suggest(name, names))
        })
    }

    fn own_signals(self) -> &'static [Signal] {
        use Signal::*;
        match self {
            Self::Site => &[
                Power,
                ItPower,
                CoolingPower,
                PowerLimit,
                WetBulb,
                DewPoint,
                AirTemp,
                Humidity,
                Maintenance,
                QueuedGpus,
            ],
            Self::Feed => &[
                Power,
                CurrentL1,
                CurrentL2,
                CurrentL3,
                CurrentLimit,
                LineVoltage,
                Off,
                OnBattery,
                OnBypass,
                OnGenerator,
                Maintenance,
                FailoverPower,
                Headroom,
                Spare,
                Room,
            ],
            Self::CoolingLoop => &[
                SupplyTemp,
                ReturnTemp,
                Flow,
                Dp,
                SupplySetpoint,
                FlowSetpoint,
                DpSetpoint,
                Heartbeat,
                Alarm,
                Maintenance,
                ChillerPower,
                Heat,
            ],
            Self::Rack => &[
                Power,
                InletTemp,
                SupplyTemp,
                ReturnTemp,
                Flow,
                Alarm,
                Maintenance,
                QueuedGpus,
                FabricWaitGpus,
                FabricWaitPower,
                FabricBusyGpus,
            ],
            Self::Node => {
                &[Power, FabricUtil, FabricLatency, Maintenance, Drained, StragglerGpus, StragglerPower]
            }
            Self::Gpu => &[
                Power,
                PowerCap,
                PowerCapMin,
                PowerCapMax,
                Temp,
                Util,
                SmActive,
                TensorActive,
                Clock,
                MemoryUsed,
                ThermalThrottle,
                PowerThrottle,
            ],
            Self::Job => &[],
        }
    }
}
