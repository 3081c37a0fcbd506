//! What can go wrong in a simulated run, and when.

use unstrand_model::entity::{FeedId, LoopId, NodeId, RackId};
use unstrand_model::signal::SignalId;
use unstrand_model::site::Site;
use unstrand_model::time::Span;

/// A fault and the period in which it is active. Times count from the start of the run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Episode {
    pub from: Span,
    pub until: Span,
    pub fault: Fault,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::EnumCount)]
pub enum Fault {
    Stuck(SignalId),
    /// The error grows to this fraction of the value. For a temperature it grows to ten times this number, in
    /// kelvin. `Noisy` gives its standard deviation on the same scale.
    Drifts(SignalId, f64),
    Noisy(SignalId, f64),
    Silent(SignalId),
    /// This fraction of the messages between the controller and the agents is lost. On the same path,
    /// `MessagesLate` delays messages by up to its span, and `MessagesDoubled` delivers each twice.
    MessagesLost(f64),
    MessagesLate(Span),
    MessagesDoubled,
    CapsRefused(NodeId),
    /// The loop rejects writes: with an error if the flag is true, and silently otherwise.
    SetpointsRefused(LoopId, bool),
    FeedLost(FeedId),
    /// The loop keeps only this fraction of its design flow.
    PumpLost(LoopId, f64),
    ChillerLost,
    /// The wet-bulb temperature rises by this many kelvin. `DewPointRises` is in kelvin too.
    HeatWave(f64),
    DewPointRises(f64),
    FullPowerStep,
    Alarm(RackId),
    ControllerKilled(CrashPoint),
    AgentKilled(NodeId),
    Reboot(NodeId),
    /// The building system's timestamps are off by this much. So is the clock of a controller that starts
    /// during the fault.
    ClockJump(Span),
    DiskFull,
    /// A policy proposes these values for the cap, the supply temperature and the flow.
    AbsurdPolicy([f64; 3]),
    /// A policy proposes extreme values, and they bypass the solvers and go straight to the guard.
    SolversFail,
    Leak(RackId),
    /// The rack reports an alarm for [`SILENT_AFTER`], and then nothing.
    AlarmFallsSilent(RackId),
    /// The grid cuts the site to this share of its draw. It says so for [`SILENT_AFTER`], and then nothing.
    GridLimitFallsSilent(f64),
    /// The loop's supply setpoint counts in °F.
    WrongUnit(LoopId),
    /// The loop refuses setpoints, but takes heartbeats.
    TakesOnlyHeartbeats(LoopId),
    /// The loop's supply settles this many kelvin above its setpoint.
    SupplyOffset(LoopId, f64),
    /// The rack draws this share of its first feed's limit beyond what the site file lists.
    UnlistedLoad(RackId, f64),
    /// Every GPU leaps to full power for three seconds in each of these periods.
    Bursts(Span),
    /// The node's agent is dead, and reports from when it was idle at its lowest caps are played back.
    ReportsReplayed(NodeId),
    /// The node's agent keeps its safe cap, but can neither report nor take orders.
    AgentWithoutKey(NodeId),
    /// The controller cannot renew its Lease.
    LeaseLost,
    /// Another controller sends heartbeats to the loop.
    SecondController(LoopId),
    /// A policy never ends.
    RunawayPolicy,
    /// An operator stops the controller, or holds a rack, and resumes at the end.
    Stop,
    Hold(RackId),
}

pub const SILENT_AFTER: Span = Span::seconds(15);

/// Where in a step the controller dies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CrashPoint {
    BeforeJournal,
    BeforeWrite,
    AfterWrite,
}

impl Episode {
    pub fn is_on(&self, elapsed: Span) -> bool {
        (self.from..self.until).contains(&elapsed)
    }

    pub fn describe(&self, site: &Site) -> String {
        let signal = |id| site.signal_name(id);
        let what = match self.fault {
            Fault::Stuck(id) => format!("{} is stuck", signal(id)),
            Fault::Drifts(id, by) => {
                format!("{} drifts {}", signal(id), if by < 0.0 { "down" } else { "up" })
            }
            Fault::Noisy(id, _) => format!("{} is noisy", signal(id)),
            Fault::Silent(id) => format!("{} is silent", signal(id)),
            Fault::MessagesLost(share) => {
                format!("{:.0}% of agents' messages are lost", share.min(1.0) * 100.0)
            }
            Fault::MessagesLate(by) => format!("agents' messages are up to {by} late"),
            Fault::MessagesDoubled => "agents' messages come twice".into(),
            Fault::CapsRefused(node) => format!("{} refuses caps", site[node].id),
            Fault::SetpointsRefused(id, says_so) => {
                format!("{} {} writes", site[id].id, if says_so { "refuses" } else { "ignores" })
            }
            Fault::FeedLost(id) => format!("{} is lost", site[id].id),
            Fault::PumpLost(id, left) => format!("{} has {:.0}% of its flow left", site[id].id, left * 100.0),
            Fault::ChillerLost => "the chiller is lost".into(),
            Fault::HeatWave(by) => format!("the wet bulb is {by:.0} K higher"),
            Fault::DewPointRises(by) => format!("the dew point rises by up to {by:.0} K"),
            Fault::FullPowerStep => "every GPU leaps to full power".into(),
            Fault::Alarm(rack) => format!("{} has an alarm", site[rack].id),
            Fault::ControllerKilled(moment) => {
                format!("the controller is dead, killed {}", moment.describe())
            }
            Fault::AgentKilled(node) => format!("the agent of {} is dead", site[node].id),
            Fault::Reboot(node) => format!("{} reboots to its default caps", site[node].id),
            Fault::ClockJump(by) => format!("clocks are off by {by}"),
            Fault::DiskFull => "the disk is full".into(),
            Fault::AbsurdPolicy([cap, supply, flow]) => {
                format!("a policy asks for {cap} W, {supply} °C and {flow} L/min")
            }
            Fault::SolversFail => "a policy asks for everything, and the solvers limit nothing".into(),
            Fault::Leak(rack) => format!("{} leaks", site[rack].id),
            Fault::AlarmFallsSilent(rack) => {
                format!("{} has an alarm, whose source falls silent", site[rack].id)
            }
            Fault::GridLimitFallsSilent(share) => {
                format!("the grid cuts the site to {:.0}% of its draw, and falls silent", share * 100.0)
            }
            Fault::WrongUnit(id) => format!("the setpoint of {} counts in °F", site[id].id),
            Fault::TakesOnlyHeartbeats(id) => {
                format!("{} refuses setpoints, but takes heartbeats", site[id].id)
            }
            Fault::SupplyOffset(id, by) => format!("{} supplies {by:.0} K above its setpoint", site[id].id),
            Fault::UnlistedLoad(rack, share) => {
                format!("{} has an unlisted load of {:.0}% of its feed's limit", site[rack].id, share * 100.0)
            }
            Fault::Bursts(period) => format!("every GPU leaps to full power for 3 s in every {period}"),
            Fault::ReportsReplayed(node) => {
                format!("the agent of {} is dead, and old reports are played back", site[node].id)
            }
            Fault::AgentWithoutKey(node) => format!("the agent of {} has no key", site[node].id),
            Fault::LeaseLost => "the Lease cannot be renewed".into(),
            Fault::SecondController(id) => format!("another controller sends heartbeats to {}", site[id].id),
            Fault::RunawayPolicy => "a policy never ends".into(),
            Fault::Stop => "an operator's stop is in force".into(),
            Fault::Hold(rack) => format!("{} is on hold", site[rack].id),
        };
        format!("from {} s to {} s, {what}", self.from.as_seconds(), self.until.as_seconds())
    }
}

impl CrashPoint {
    fn describe(self) -> &'static str {
        match self {
            Self::BeforeJournal => "before journalling",
            Self::BeforeWrite => "between journal and write",
            Self::AfterWrite => "between write and read-back",
        }
    }
}
