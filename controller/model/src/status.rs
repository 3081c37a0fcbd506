//! What the controller is doing to the plant. These field names are public JSON: add, but never rename.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::journal::{Hold, Stop};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ControlStatus {
    /// `standby`, `stopped`, or else the boldest mode of any point that can be written.
    pub mode: String,
    pub stopped: Option<Stop>,
    pub holds: Vec<Hold>,
    pub alerts: Vec<Alert>,
    /// Where there are two controllers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease: Option<LeaseStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LeaseStatus {
    /// This controller's: its host's name, and a number that is new at each start.
    pub identity: String,
    pub holder: Option<String>,
}

impl ControlStatus {
    pub const STANDBY: &str = "standby";

    /// That this is the standby, if so, and where to turn.
    pub fn standby_notice(&self) -> Option<String> {
        let lease = self.lease.as_ref().filter(|_| self.mode == Self::STANDBY)?;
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
    pub kind: String,
    pub entities: Vec<String>,
    pub message: String,
}

impl Alert {
    pub const KINDS: [&str; 13] = [
        "journal",
        "refused",
        "ignored",
        "overridden",
        "out_of_writes",
        "agent",
        "heartbeat",
        "limit",
        "dew_point",
        "scheduler",
        "reload",
        "lease",
        "redundancy",
    ];
}
