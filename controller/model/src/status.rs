//! What the controller is doing to the plant. These field names are public JSON: add, but never rename.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::journal::{Hold, ScheduledHold, Stop};
use crate::site::ActMode;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ControlStatus {
    pub mode: ControlMode,
    pub stopped: Option<Stop>,
    pub holds: Vec<Hold>,
    #[serde(default)]
    pub scheduled_holds: Vec<ScheduledHold>,
    /// The freezes of `act` that are in force, in words.
    #[serde(default)]
    pub freezes: Vec<String>,
    pub alerts: Vec<Alert>,
    /// The nodes and setpoints that a stop or a hold sends to safe values, and that have not confirmed them.
    #[serde(default)]
    pub not_safe: Vec<String>,
    /// Rises with every order. An order may carry it as `seen`.
    #[serde(default)]
    pub revision: u64,
    /// Where there are two controllers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease: Option<LeaseStatus>,
}

/// `standby`, `stopped`, or else the most permissive mode of any point that can be written.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::IntoStaticStr,
    strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ControlMode {
    #[default]
    DryRun,
    Approve,
    Auto,
    Stopped,
    Standby,
}

impl From<ActMode> for ControlMode {
    fn from(mode: ActMode) -> Self {
        match mode {
            ActMode::DryRun => Self::DryRun,
            ActMode::Approve => Self::Approve,
            ActMode::Auto => Self::Auto,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LeaseStatus {
    /// This controller's: its host's name, and a number that is new at each start.
    pub identity: String,
    pub holder: Option<String>,
}

impl ControlStatus {
    /// If this controller is the standby, a message that says so and names the active controller, if any.
    pub fn standby_notice(&self) -> Option<String> {
        let lease = self.lease.as_ref().filter(|_| self.mode == ControlMode::Standby)?;
        Some(match lease.holder.as_ref().filter(|&holder| *holder != lease.identity) {
            Some(holder) => {
                format!("this controller is the standby, and {holder} holds the Lease; ask that one")
            }
            None => "this controller is the standby, and none is active now; see its alerts".into(),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Alert {
    pub kind: AlertKind,
    pub entities: Vec<String>,
    pub message: String,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::IntoStaticStr,
    strum::Display,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AlertKind {
    Journal,
    Refused,
    Ignored,
    Overridden,
    OutOfWrites,
    Agent,
    Heartbeat,
    Limit,
    DewPoint,
    Scheduler,
    Reload,
    Lease,
    Redundancy,
    Sensor,
    Alarm,
    Leak,
    Temperature,
    Overload,
    NotSafe,
    Restart,
    Policy,
    OtherController,
    Floor,
    FallBack,
}
