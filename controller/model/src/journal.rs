//! The audit log, and the state that must survive a crash. These field names are stored and public: add, but
//! never rename.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::report::{Finding, Mark, Name, Recommendation};
use crate::signal::Signal;
use crate::site::ActionKind;
use crate::time::Time;
use crate::version::Version;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Event")]
pub enum AuditEvent {
    /// Spends margin, so it is stored before it is sent.
    Write,
    /// Sent at once, and stored afterwards.
    ProtectiveWrite,
    Confirmed,
    Cancelled,
    Refused,
    Ignored,
    Overridden,
    FellBack,
    Approved,
    Stopped,
    Resumed,
    Held,
    Rejected,
    Acknowledged,
    Silenced,
    Reopened,
    /// An edited policy, or the site file.
    Loaded,
    /// A BACnet setpoint was handed back to the building system.
    Relinquished,
    HoldScheduled,
    FloorYielded,
    FloorRestored,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    pub time: Time,
    pub event: AuditEvent,
    /// A policy, a person, or a part of unstrand.
    pub by: String,
    pub kind: Option<ActionKind>,
    pub targets: Vec<String>,
    pub from: Option<f64>,
    pub to: Option<f64>,
    pub unit: Option<String>,
    pub why: String,
    /// Of the policy that it follows from, if any.
    pub policy_version: Option<Version>,
    pub site_version: Option<Version>,
}

/// The originator in an audit entry's `by` field. It is stored as its display text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Actor<'a> {
    Unstrand,
    /// The protective cuts made between ticks in response to an overload, a silent meter, a stop or a hold.
    Protection,
    Guard,
    Device,
    Agent,
    Slurm,
    /// `unstrand restore`.
    Restore,
    SomeoneElse,
    PreviousController,
    Operator(&'a str),
    Policy {
        name: &'a str,
        version: Option<&'a Version>,
        approved_by: Option<&'a str>,
    },
}

impl std::fmt::Display for Actor<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self {
            Self::Unstrand => "unstrand",
            Self::Protection => "protection",
            Self::Guard => "guard",
            Self::Device => "the device",
            Self::Agent => "its agent",
            Self::Slurm => "Slurm",
            Self::Restore => "restore",
            Self::SomeoneElse => "someone else",
            Self::PreviousController => "the controller before",
            Self::Operator(name) | Self::Policy { name, approved_by: None, .. } => name,
            Self::Policy { name, approved_by: Some(operator), .. } => {
                return write!(f, "{name}, approved by {operator}");
            }
        })
    }
}

/// Whether `target` is `entity` itself or one of that node's GPUs.
pub fn is_part_of(target: &str, entity: &str) -> bool {
    target.strip_prefix(entity).is_some_and(|rest| rest.is_empty() || rest.starts_with("/gpu"))
}

impl AuditEntry {
    /// An entry about an operator's decision on a recommendation.
    pub fn about(advice: &Recommendation, now: Time, event: AuditEvent, by: &str, why: &str) -> Self {
        Self {
            kind: Some(advice.kind),
            from: advice.from,
            to: Some(advice.to),
            unit: Some(advice.unit.to_string()),
            policy_version: advice.policy_version.clone(),
            ..Self::new(now, event, Actor::Operator(by), vec![advice.target.to_string()], why)
        }
    }

    /// Creates an entry that records no change of value.
    pub fn new(time: Time, event: AuditEvent, by: Actor, targets: Vec<String>, why: &str) -> Self {
        let policy_version = if let Actor::Policy { version, .. } = by { version.cloned() } else { None };
        let (by, why) = (by.to_string(), crate::problem::printable(why));
        Self {
            time,
            event,
            by,
            kind: None,
            targets,
            from: None,
            to: None,
            unit: None,
            why,
            policy_version,
            site_version: None,
        }
    }
}

/// The operators' orders that are in force. They refer to entities by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Orders {
    pub epoch: u64,
    pub stopped: Option<Stop>,
    pub holds: Vec<Hold>,
    #[serde(default)]
    pub scheduled_holds: Vec<ScheduledHold>,
    #[serde(default)]
    pub rejections: Vec<Rejection>,
    #[serde(default)]
    pub findings: Vec<MarkedFinding>,
    /// Rises with every order. Each order in force has the revision at which it was given.
    #[serde(default)]
    pub revision: u64,
    /// The controller's clock when these orders were stored. The next start compares its own clock with it.
    #[serde(default)]
    pub stored_at: Option<Time>,
    /// Whether a controller was acting. If it is set at a start, the last run did not end in order.
    #[serde(default)]
    pub is_acting: bool,
    /// By point, the limits, dew points and alarms that stay in force while their sources are silent.
    #[serde(default)]
    pub remembered: BTreeMap<String, Remembered>,
}

/// The last good reading of a point that restricts what the controller may do.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remembered {
    /// `None` once an operator has cleared it.
    pub value: Option<f64>,
    pub time: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Stop {
    pub since: Time,
    pub by: String,
    #[serde(default)]
    pub revision: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Hold {
    pub entity: String,
    pub until: Time,
    /// In watts.
    pub limit: Option<f64>,
    pub by: String,
    #[serde(default)]
    pub revision: u64,
}

/// A hold that has not begun.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ScheduledHold {
    pub from: Time,
    #[serde(flatten)]
    pub hold: Hold,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MarkedFinding {
    pub id: String,
    /// When the finding opened. An acknowledgement does not carry over to a later occurrence of the finding.
    pub since: Time,
    pub is_silenced: bool,
    pub mark: Mark,
    #[serde(default)]
    pub revision: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rejection {
    /// The entities that the order named.
    pub parts: BTreeSet<String>,
    pub targets: Vec<(ActionKind, Name)>,
    pub mark: Mark,
    #[serde(default)]
    pub revision: u64,
}

/// The state of a point before the controller's first write to it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    pub time: Time,
    pub value: f64,
    /// The policy's estimate of the watts gained per unit of change.
    pub watts_per_unit: Option<f64>,
}

/// The stored state of one writable point.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PointRecord {
    /// What the device was last known to hold.
    pub known: Option<f64>,
    /// The highest written value that the device has not confirmed.
    pub unconfirmed: Option<f64>,
    pub is_ours: bool,
    pub is_yielded: bool,
    pub last_write: Option<Time>,
    /// When the point's current day of writes began, and the number of writes in that day.
    pub day: Option<(Time, u32)>,
    /// Set while the controller's writes keep the point away from its original value.
    pub origin: Option<Baseline>,
}

/// A set of journal changes that must be stored atomically.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch {
    pub number: u64,
    pub entries: Vec<AuditEntry>,
    pub points: Vec<(String, PointRecord)>,
    pub orders: Option<Orders>,
}

/// The combined result of all stored batches, without their audit entries.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DispatcherState {
    pub orders: Orders,
    pub points: BTreeMap<String, PointRecord>,
}

impl DispatcherState {
    pub fn add(&mut self, batch: Batch) {
        self.points.extend(batch.points);
        batch.orders.into_iter().for_each(|orders| self.orders = orders);
    }
}

impl DispatcherState {
    /// The part of a batch that another controller needs to take over. Caps are left out: there are too many
    /// to share, they can be read back, and agents refuse orders from an older epoch.
    pub fn shared_part(batch: &Batch) -> Batch {
        let setpoints =
            batch.points.iter().filter(|(name, _)| Signal::from_point_name(name) != Some(Signal::PowerCap));
        Batch { points: setpoints.cloned().collect(), orders: batch.orders.clone(), ..Batch::default() }
    }

    /// The effective state: `shared` if there is one, or else `self`. If `self` has the later epoch, its
    /// controller has run alone since, so its restrictions are kept too.
    pub fn merged_with_shared(&self, shared: Option<&Self>) -> Self {
        let mut effective = shared.unwrap_or(self).clone();
        if self.orders.epoch > effective.orders.epoch {
            effective.orders.keep_restrictions_of(self.orders.clone());
        }
        effective
    }

    pub fn add_shared(&mut self, batch: Batch) {
        self.add(batch);
        self.points.retain(|_, record| record.is_ours || record.is_yielded || record.unconfirmed.is_some());
    }
}

impl Orders {
    pub fn stopped(stopped: Option<Stop>) -> Self {
        Self { stopped, ..Self::default() }
    }

    /// Drops the marks on findings, which are the only orders that restrict nothing.
    pub fn forget_findings(&mut self) {
        self.findings.clear();
    }

    /// Adds a hold without shortening or loosening one that its entity already has.
    pub fn add_hold(&mut self, mut hold: Hold) {
        for own in self.holds.extract_if(.., |own| own.entity == hold.entity) {
            hold.until = hold.until.max(own.until);
            hold.limit = hold.limit.into_iter().chain(own.limit).reduce(f64::min);
        }
        self.holds.push(hold);
    }

    /// Merges in `other`, so that every stop, hold and rejection of either side stays in force.
    pub fn keep_restrictions_of(&mut self, other: Self) {
        other.holds.into_iter().for_each(|hold| self.add_hold(hold));
        self.scheduled_holds.retain(|own| !other.scheduled_holds.contains(own));
        self.scheduled_holds.extend(other.scheduled_holds);
        for (point, theirs) in other.remembered {
            let ours = self.remembered.entry(point).or_insert(theirs);
            *ours = if theirs.time > ours.time { theirs } else { *ours };
        }
        self.revision = self.revision.max(other.revision);
        self.stored_at = self.stored_at.max(other.stored_at);
        self.rejections.retain(|rejection| !other.rejections.contains(rejection));
        self.rejections.extend(other.rejections);
        (self.stopped, self.epoch) = (other.stopped.or(self.stopped.take()), self.epoch.max(other.epoch));
    }
}

impl Stop {
    /// A stop that unstrand orders itself.
    pub fn automatic(since: Time, by: impl ToString) -> Self {
        Self { since, by: by.to_string(), revision: 0 }
    }
}

impl MarkedFinding {
    pub fn applies(&self, finding: &Finding, now: Time) -> bool {
        self.mark.is_active(now) && (self.is_silenced || self.since == finding.since)
    }
}
