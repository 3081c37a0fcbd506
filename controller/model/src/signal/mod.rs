//! The catalogue of signals: their names, what they measure, and which entities have them.

mod own;
pub mod roll_ups;
mod set;

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

pub use self::own::OwnSignal;
pub use self::set::Signals;
pub(crate) use self::set::{SignalFile, check_name};
use crate::entity::{Entity, EntityKind};
use crate::units::Dimension;

macro_rules! signals {
    ($($variant:ident $dimension:ident $meaning:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Signal {
            $($variant,)*
            Own(OwnSignal),
        }

        /// Numbers and names the built-in signals.
        #[derive(strum::IntoStaticStr, strum::EnumString)]
        #[strum(serialize_all = "snake_case")]
        enum BuiltIn {
            $($variant,)*
        }

        impl Signal {
            pub const BUILT_IN: &[Self] = &[$(Self::$variant,)*];

            /// Its place among all of its site's signals.
            #[inline]
            pub fn index(self) -> usize {
                self.variant_index() + if let Self::Own(own) = self { usize::from(own.place) } else { 0 }
            }

            /// Every arm is a constant, so this compiles to a read of the tag. Adding an own signal's place in the same
            /// `match` would make it a jump table, which every lookup of a reading would go through.
            #[inline]
            fn variant_index(self) -> usize {
                match self {
                    $(Self::$variant => BuiltIn::$variant as usize,)*
                    Self::Own(_) => Self::BUILT_IN.len(),
                }
            }

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => BuiltIn::$variant.into(),)*
                    Self::Own(own) => &own.definition().name,
                }
            }

            pub fn meaning(self) -> &'static str {
                match self {
                    $(Self::$variant => $meaning,)*
                    Self::Own(_) => "A signal of the site's own.",
                }
            }

            pub fn dimension(self) -> Dimension {
                match self {
                    $(Self::$variant => Dimension::$dimension,)*
                    Self::Own(own) => own.definition().unit.dimension,
                }
            }
        }
    };
}

signals! {
    Power Power "What it draws. A site's includes its cooling.",
    ItPower Power "What the IT equipment draws.",
    CoolingPower Power "What the cooling plant draws.",
    ChillerPower Power "What its chiller draws.",
    PowerLimit Power "The most that the grid or the operator lets the site draw now.",
    WetBulb Temperature "The wet bulb temperature outdoors.",
    DewPoint Temperature "The highest dew point indoors. Without a source, it is derived from `air_temp` and `humidity`.",
    AirTemp Temperature "The air indoors.",
    Humidity Fraction "The relative humidity indoors.",
    CurrentL1 Current "The current on the first phase.",
    CurrentL2 Current "The current on the second phase.",
    CurrentL3 Current "The current on the third phase.",
    CurrentLimit Current "Its limit, as its meter states it.",
    LineVoltage Voltage "The mean voltage between lines.",
    Voltage Voltage "The voltage of the first phase as its meter gives it, to neutral or between lines.",
    Off Count "1 while it is switched off or has failed.",
    OnBattery Count "1 while it runs on its battery.",
    OnBypass Count "1 while its load is on the bypass.",
    OnGenerator Count "1 while a generator supplies it.",
    SupplyTemp Temperature "The coolant or air on its way in.",
    ReturnTemp Temperature "The coolant or air on its way back.",
    InletTemp Temperature "The air that it takes in.",
    Flow Flow "The flow of coolant or air.",
    Dp Pressure "The differential pressure.",
    SupplySetpoint Temperature "The setpoint of the supply temperature.",
    FlowSetpoint Flow "The setpoint of the flow.",
    DpSetpoint Pressure "The setpoint of the differential pressure.",
    Heartbeat Count "The counter that shows the plant that unstrand is alive.",
    Alarm Count "Any value but 0 holds it at its safe values.",
    Leak Count "Any value but 0 is an alarm under which its loop's flow and pressure never rise.",
    Maintenance Count "1 during a hold.",
    Drained Count "1 while its scheduler gives it no work.",
    FabricUtil Fraction "Its traffic over its links' capacity.",
    FabricLatency Duration "Its tail latency to other racks.",
    PowerCap Power "The cap, as enforced.",
    PowerCapRequested Power "The cap that its host asks for. Another limiter, such as the BMC, may enforce a lower one.",
    PowerCapMin Power "The lowest cap that it accepts.",
    PowerCapMax Power "The highest cap that it accepts.",
    Temp Temperature "The temperature of the die.",
    MemoryTemp Temperature "The temperature of the memory.",
    Energy Energy "What it has used since its driver was loaded.",
    Util Fraction "The share of time in which some kernel runs.",
    SmActive Fraction "The share of time in which its multiprocessors compute.",
    TensorActive Fraction "The share of time in which its tensor cores compute.",
    MemoryActive Fraction "The share of time in which its memory moves data.",
    Clock Frequency "The clock of its multiprocessors.",
    MemoryUsed Bytes "The memory in use.",
    ThermalThrottle Fraction "1 while heat slows it, else 0.",
    PowerThrottle Fraction "The share of time in which its cap slows it. A source with only a flag gives 1 or 0.",
    FailoverPower Power "What it would carry after the worst loss of one other feed, as if every phase carried what its worst does.",
    Headroom Power "The least of limit minus `failover_power`, over it and its ancestors.",
    Spare Power "Its part of the headroom when each watt counts once.",
    Room Power "The new load that fits in the group of feeds that it heads, within the contract and with any one feed lost.",
    Heat Power "Flow times temperature rise.",
    QueuedGpus Count "GPUs that waiting jobs ask for; for a rack, those that may run in its partition.",
    GpuTemp Temperature "The hottest GPU.",
    GpuPower Power "The sum of the GPUs' power.",
    GpuUtil Fraction "The mean of the GPUs' `util`.",
    ThermalMargin Temperature "The least distance of a die or a memory to its limit, if each GPU ran at its cap.",
    ThrottledGpus Count "GPUs that heat slows.",
    ThrottledPower Power "The part of their caps that thermally throttled GPUs leave unused.",
    IdleGpus Count "GPUs whose utilisation is under `idle_util`, a parameter of `opja`.",
    IdlePower Power "The part of their caps that idle GPUs leave unused.",
    UnusedPower Power "The part of all caps that is not drawn. A feed's is of the same peak as its `headroom`.",
    UntriedGpus Count "GPUs not yet seen under load, whose margin is a cautious guess.",
    FreeGpus Count "Idle GPUs that no job names.",
    PinnedGpus Count "GPUs that their cap holds back. Without `power_throttle`, those that draw the share `pinned_draw` of it, a parameter of `pcb`.",
    PinnedPower Power "How far the caps of pinned GPUs are below the maximum.",
    BusyClock Frequency "The mean clock of the GPUs that are not idle.",
    StragglerGpus Count "The GPU time that training jobs lose waiting for it, in GPUs.",
    StragglerPower Power "The caps of the GPUs that wait for it.",
    FabricWaitGpus Count "The GPU time lost waiting for the fabric, in jobs whose highest latency is in this rack.",
    FabricWaitPower Power "The caps of the GPUs that wait for the fabric.",
    FabricBusyGpus Count "The sum of `fabric_util` over the GPUs of the jobs that `fabric_wait_gpus` counts.",
}

impl Signal {
    pub const PHASE_CURRENTS: [Self; 3] = [Self::CurrentL1, Self::CurrentL2, Self::CurrentL3];

    pub fn built_in(name: &str) -> Option<Self> {
        name.parse().ok().map(|signal: BuiltIn| Self::BUILT_IN[signal as usize])
    }

    /// The signal of a name such as `pdu-1.power`, for showing a value where the site is not at hand.
    pub fn from_point_name(name: &str) -> Option<Self> {
        let name = name.rsplit('.').next()?;
        Self::built_in(name).or_else(|| OwnSignal::latest(name, None).map(Self::Own))
    }

    /// The unit of its values in policies and in JSON.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::ThermalMargin => "K",
            Self::Own(own) if self.dimension() == Dimension::Count => &own.definition().other_unit,
            _ => self.dimension().symbol(),
        }
    }

    /// Formats a value for display. A thermal margin is a temperature difference, so it is shown in kelvin.
    pub fn show(self, value: f64) -> String {
        match self {
            Self::ThermalMargin => format!("{value:.1} K"),
            Self::Own(own) => {
                format!("{} {}", self.dimension().show(value), own.definition().other_unit).trim_end().into()
            }
            _ => self.dimension().show(value),
        }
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
            Self::StragglerGpus | Self::StragglerPower => "jobs, and the GPUs' util with sm_active or clock",
            Self::FabricWaitGpus | Self::FabricWaitPower | Self::FabricBusyGpus => {
                "jobs, the nodes' fabric_util, and the GPUs' util and sm_active"
            }
            _ => return roll_ups::ALL.iter().find(|each| each.signal == self).map(|each| each.made_from),
        })
    }

    pub fn is_derived(self) -> bool {
        self.made_from().is_some()
    }

    pub fn is_alarm(self) -> bool {
        matches!(self, Self::Alarm | Self::Leak)
    }

    /// Whether a point for this signal may be marked `writable`.
    pub fn is_settable(self) -> bool {
        matches!(
            self,
            Self::SupplySetpoint | Self::FlowSetpoint | Self::DpSetpoint | Self::Heartbeat | Self::PowerCap
        )
    }

    /// The full name of a job's signal. It has the prefix `job/`, because a scheduler's ids may clash with
    /// the site's.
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
    /// Whether entities of this kind have the signal. All but jobs have each of the site's own.
    pub fn has(self, signal: Signal) -> bool {
        match signal {
            Signal::Own(_) => self != Self::Job,
            _ => self.built_in_signals().contains(&signal),
        }
    }

    /// Derived ones are included. [`Signals::of`] adds the site's own.
    pub fn built_in_signals(self) -> &'static [Signal] {
        static SIGNALS: LazyLock<[Vec<Signal>; EntityKind::ALL.len()]> = LazyLock::new(|| {
            EntityKind::ALL.map(|kind| {
                let roll_ups =
                    roll_ups::ALL.iter().filter(|_| kind != EntityKind::Gpu).map(|each| each.signal);
                kind.signals_without_roll_ups().iter().copied().chain(roll_ups).collect()
            })
        });
        &SIGNALS[self as usize]
    }

    fn signals_without_roll_ups(self) -> &'static [Signal] {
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
                Voltage,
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
                Leak,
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
                Leak,
                Maintenance,
                QueuedGpus,
                FabricWaitGpus,
                FabricWaitPower,
                FabricBusyGpus,
            ],
            Self::Node => {
                &[Power, FabricUtil, FabricLatency, Leak, Maintenance, Drained, StragglerGpus, StragglerPower]
            }
            Self::Gpu => &[
                Power,
                PowerCap,
                PowerCapRequested,
                PowerCapMin,
                PowerCapMax,
                Temp,
                MemoryTemp,
                Energy,
                Util,
                SmActive,
                TensorActive,
                MemoryActive,
                Clock,
                MemoryUsed,
                ThermalThrottle,
                PowerThrottle,
            ],
            Self::Job => &[],
        }
    }
}
