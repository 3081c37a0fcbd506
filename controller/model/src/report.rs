//! What the controller tells people and programs. These field names are public JSON: add, but never rename.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::entity::EntityKind;
use crate::problem::FileError;
use crate::signal::Signal;
use crate::site::ActionKind;
use crate::time::Time;
use crate::units::Watts;
use crate::version::Version;

/// A string type for text that a report may hold a million times. Short strings need no allocation, and long
/// ones are shared.
pub type Name = smol_str::SmolStr;

#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Report {
    pub findings: Vec<Finding>,
    pub abstained: Vec<Abstention>,
    pub policy_errors: Vec<PolicyError>,
    pub mismatches: Vec<MeterMismatch>,
    pub recommendations: Vec<Recommendation>,
    pub held: Vec<Held>,
    pub shortfalls: Vec<FeedShortfall>,
    /// The order in which a scheduler should try nodes, while some policy proposes a placement.
    pub node_ranking: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// The same whenever its policy finds this pattern on this entity.
    #[serde(default)]
    pub id: String,
    pub pattern: String,
    pub entity: String,
    /// A job's id may match one of the site's.
    #[serde(default)]
    pub entity_kind: String,
    pub policy: String,
    pub policy_version: Option<Version>,
    pub site_version: Option<Version>,
    /// Where that version of its policy raised it.
    pub line: Option<usize>,
    pub message: String,
    #[serde(default)]
    pub severity: Severity,
    pub remedy: Option<String>,
    pub since: Time,
    /// When its policy last saw it. This falls behind while the policy abstains.
    pub confirmed: Time,
    pub stranded_watts: Option<f64>,
    pub wasted_watts: Option<f64>,
    /// What would truly be saved of those, if its policy says how uncertain that is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wasted_range: Option<SavingRange>,
    /// Its stranded watts less those that its `cause` has counted, as far as they fit beside all others. These add up.
    pub counted_watts: Option<f64>,
    /// Further watts that are unused, but that its policy leaves to GPUs that may still draw them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_back_watts: Option<f64>,
    /// For a finding that claims a feed's room, the share of every limit that it leaves free.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub margin: Option<f64>,
    pub cause: Option<Cause>,
    /// Whether it rests on peaks that the readings are too far apart to show.
    #[serde(default)]
    pub upper_bound: bool,
    pub evidence: Vec<Evidence>,
    /// In an assessment, the share of the policy's judgements that found it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share_of_period: Option<f64>,
    /// In an assessment, the share of the period that the policy could judge.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share_judged: Option<f64>,
    /// In an assessment, the mean over the period, where `stranded_watts` is the least.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mean_stranded_watts: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub acknowledged: Option<Mark>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub silenced: Option<Mark>,
}

/// The range that a saving is expected to lie in, in watts. Below zero, the change would cost power.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SavingRange {
    pub low: f64,
    pub high: f64,
    /// Whether the cooling meter has shown it. Otherwise it is an estimate.
    pub measured: bool,
}

impl SavingRange {
    /// The range for a saving that has been scaled by this factor, which must not be negative.
    pub fn times(self, factor: f64) -> Self {
        Self { low: self.low * factor, high: self.high * factor, ..self }
    }

    /// The range of the sum of two savings, whose errors may well have the same cause.
    pub fn plus(self, other: Self) -> Self {
        Self {
            low: self.low + other.low,
            high: self.high + other.high,
            measured: self.measured && other.measured,
        }
    }
}

impl std::fmt::Display for SavingRange {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let basis = if self.measured { "measured" } else { "an estimate" };
        write!(f, "{basis}, between {} and {}", Watts(self.low), Watts(self.high))
    }
}

/// How urgent a finding is. All but `info` are sent to `notify`.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Severity {
    #[default]
    Info,
    Warning,
    Critical,
}

/// What an operator has said of a finding or a recommendation.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Mark {
    pub by: String,
    pub note: String,
    pub time: Time,
    /// Without it, the mark lasts as long as the finding.
    pub until: Option<Time>,
}

impl Mark {
    pub fn is_active(&self, now: Time) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}

impl Finding {
    pub fn is_on(&self, kind: EntityKind) -> bool {
        self.entity_kind == kind.key()
    }

    /// Changes its wasted watts, and their range in proportion.
    pub fn set_wasted(&mut self, watts: f64) {
        let factor = self.wasted_watts.map(|before| watts / before).filter(|factor| factor.is_finite());
        self.wasted_range = self.wasted_range.map(|range| range.times(factor.unwrap_or(1.0).abs()));
        self.wasted_watts = Some(watts);
    }
}

/// The finding that another one follows from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cause {
    pub pattern: String,
    pub entity: String,
    /// Whether the cause's watts include the other's.
    pub includes_this: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Evidence {
    pub signal: String,
    pub statistic: String,
    pub value: f64,
    /// Where the policy read it.
    pub line: Option<usize>,
}

impl Evidence {
    pub fn shown(&self) -> String {
        self.shown_as().map_or(self.value.to_string(), |signal| signal.show(self.value))
    }

    /// The signal whose unit is used to show the value. A standard deviation of temperatures is a difference,
    /// so it is shown like a thermal margin.
    pub fn shown_as(&self) -> Option<Signal> {
        let signal = Signal::from_point_name(&self.signal)?;
        let is_difference = signal.dimension() == crate::units::Dimension::Temperature
            && self.statistic.starts_with("stddev");
        Some(if is_difference { Signal::ThermalMargin } else { signal })
    }

    /// The window of the statistic, or `None` for a current value.
    pub fn window(&self) -> Option<crate::time::Span> {
        self.statistic.rsplit_once(' ')?.1.parse().ok()
    }

    pub fn describe(&self) -> String {
        format!("{} ({}) is {}", self.signal, self.statistic, self.shown())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Abstention {
    pub policy: String,
    pub entities: Vec<String>,
    pub needs: String,
    pub why: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PolicyError {
    pub policy: String,
    #[serde(flatten)]
    pub error: FileError,
    /// The entities whose calls failed; none if the file itself was refused.
    pub entities: Vec<String>,
    pub last_good_version_runs: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MismatchKind {
    BelowParts,
    AboveParts,
    BelowTopFeeds,
    AboveTopFeeds,
    OverLimit,
    OverLimitOnFailover,
    NextToNothing,
    ReturnBelowSupply,
    TooHot,
    OverCurrentLimit,
    NoVoltage,
    Frozen,
    OutOfRange,
    VoltsAndAmps,
}

impl MismatchKind {
    pub fn overstates_headroom(self) -> bool {
        matches!(
            self,
            Self::BelowParts
                | Self::NextToNothing
                | Self::OverCurrentLimit
                | Self::NoVoltage
                | Self::Frozen
                | Self::VoltsAndAmps
        )
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MeterMismatch {
    pub entity: String,
    pub kind: MismatchKind,
    pub message: String,
    /// In an assessment: when it was first and last seen, and for how long in all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seconds: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Recommendation {
    pub id: Name,
    pub kind: ActionKind,
    pub target: Name,
    pub from: Option<f64>,
    pub to: f64,
    pub unit: Name,
    pub status: RecommendationStatus,
    pub policy: Name,
    /// None for the guard's own.
    pub policy_version: Option<Version>,
    pub site_version: Option<Version>,
    pub reason: Name,
    pub gain: Name,
    pub gain_watts: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gain_range: Option<SavingRange>,
    /// Whether it is made only to save energy, so that it needs consent even if it makes a supply colder.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub optional: bool,
    /// For a placement, where the target's best node stands in `node_ranking`, from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<usize>,
    pub since: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rejected: Option<Mark>,
}

impl Recommendation {
    /// Whether it restores margin, and so needs no consent.
    pub fn is_protective(&self) -> bool {
        !self.optional && self.from.is_some_and(|from| !self.kind.relaxes(from, self.to))
    }
}

/// How far a recommendation has come.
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
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RecommendationStatus {
    Proposed,
    AwaitingApproval,
    Applying,
    Rejected,
    Stopped,
    Overridden,
    Failed,
    JournalFailed,
    OutOfWrites,
}

/// Proposals that led to no recommendation, and why.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Held {
    pub kind: ActionKind,
    pub targets: Vec<Name>,
    pub by: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct FeedShortfall {
    pub feed: String,
    /// The feed whose loss makes it worst, if any.
    pub lost: Option<String>,
    pub watts: f64,
}
