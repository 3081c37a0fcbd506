//! What crosses the controller's boundary: samples and jobs in, commands out.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::agent::{AgentStatus, CapOrder};
use crate::entity::{Entity, FeedId, NodeId};
pub use crate::job::{Job, JobState, Phases, Progress};
use crate::signal::{Signal, SignalId};
use crate::time::{Span, Time};

/// One reading, in the signal's own unit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub signal: SignalId,
    pub time: Time,
    pub value: Result<f64, Fault>,
    /// How long the value stays valid if no newer sample arrives.
    pub fresh_for: Span,
}

impl Sample {
    /// The feed, if this sample is a reading of a feed's power.
    #[inline]
    pub fn metered_feed(&self) -> Option<FeedId> {
        match self.signal {
            SignalId { signal: Signal::Power, entity: Entity::Feed(feed) } => Some(feed),
            _ => None,
        }
    }
}

/// Why a point that answered gave no value. The store keeps these by position: add new ones last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Fault {
    #[error("the value is not physically possible")]
    Absurd,
    #[error("the device marks the value as not available")]
    NotAvailable,
    #[error("the device refused the read")]
    Refused,
    #[error("the value is not a number")]
    Unreadable,
    #[error("the value is dated in the future; check both clocks")]
    FromFuture,
    #[error("a retained value of unknown age")]
    UnknownAge,
    #[error("the device does not offer this value")]
    Unsupported,
    #[error("the device is lost or does not answer")]
    Lost,
    #[error("its source marks the value as not to be trusted")]
    Distrusted,
    #[error("two points give different values for it")]
    Contradicted,
}

/// Everything that arrived since the controller last ingested its inputs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inputs {
    pub samples: Vec<Sample>,
    pub jobs: Vec<Job>,
    /// Whether `jobs` is the complete list, so that any job not in it has ended.
    pub has_every_job: bool,
    pub progress: Vec<Progress>,
}

impl Inputs {
    /// Appends inputs that arrived later.
    pub fn append(&mut self, mut later: Self) {
        if later.has_every_job {
            self.jobs.retain(|job| job.state == JobState::Ended);
            self.has_every_job = true;
        }
        self.samples.append(&mut later.samples);
        self.jobs.append(&mut later.jobs);
        self.progress.append(&mut later.progress);
    }
}

/// What devices and agents say about commands. Unlike [`Inputs`], it is not recorded.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Feedback {
    pub agents: Vec<(NodeId, AgentStatus)>,
    /// The points whose write failed, each with the reason.
    pub refusals: Vec<(SignalId, String)>,
    pub priorities: BTreeMap<SignalId, Priorities>,
}

/// What a BACnet setpoint's priority array shows. The value at the highest priority that has one is in force.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Priorities {
    /// When the device was asked.
    pub time: Time,
    /// The value at our priority. It is NaN if that value is not a number.
    pub ours: Option<f64>,
    /// The highest priority that has a value, if that is above ours.
    pub outranked_at: Option<u8>,
    /// The building system's own value, which is in force once we and all above us have relinquished.
    pub without_ours: Option<f64>,
}

/// A command to a device or to a node's agent.
#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    Set {
        point: SignalId,
        value: f64,
    },
    /// Removes our value from a priority array.
    Relinquish {
        point: SignalId,
    },
    Agent {
        node: NodeId,
        order: CapOrder,
    },
}
