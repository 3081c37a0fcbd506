//! What the control loop last published. HTTP reads this, so no slow client can hold up a tick.

use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use unstrand_adapters::{Inbox, SourceStatus};
use unstrand_controller::act::{ControlStatus, Gains, Steering};
use unstrand_controller::input::Job;
use unstrand_controller::placement::HallView;
use unstrand_controller::policy::PolicyStatus;
use unstrand_controller::report::{Finding, PolicyError, Report};
use unstrand_controller::signal::SignalId;
use unstrand_controller::state::Reading;
use unstrand_controller::time::Time;

use crate::signals::SignalView;

pub struct Snapshot {
    pub time: Time,
    pub last_tick: Option<Time>,
    pub report: Arc<Report>,
    pub control: Arc<ControlStatus>,
    pub policies: Arc<[PolicyStatus]>,
    pub gains: Arc<Gains>,
    pub steering: Steering,
    /// Whether no write is on its way.
    pub is_settled: bool,
    pub jobs: Arc<[Job]>,
    pub hall: HallView,
    pub signals: IndexMap<String, SignalView>,
    /// In the order of their entities.
    pub(super) readings: Vec<(SignalId, Reading)>,
    pub sources: Vec<SourceView>,
    pub samples_received: u64,
    pub samples_dropped: u64,
}

impl Snapshot {
    pub(super) fn empty(time: Time, hall: HallView) -> Self {
        Self {
            time,
            last_tick: None,
            report: Arc::default(),
            control: Arc::default(),
            policies: Arc::default(),
            gains: Arc::default(),
            readings: Vec::new(),
            steering: Steering::default(),
            is_settled: true,
            jobs: Arc::default(),
            hall,
            signals: IndexMap::new(),
            sources: Vec::new(),
            samples_received: 0,
            samples_dropped: 0,
        }
    }

    /// `None` where nothing supplies it.
    pub fn reading(&self, id: SignalId) -> Option<Reading> {
        let own = &self.readings[self.readings.partition_point(|each| each.0.entity < id.entity)..];
        own.iter().take_while(|each| each.0.entity == id.entity).find(|each| each.0 == id).map(|each| each.1)
    }

    pub fn finding(&self, id: &str) -> Option<&Finding> {
        let of_shadows =
            self.policies.iter().flat_map(|policy| &policy.shadow).flat_map(|shadow| &shadow.findings);
        self.report.findings.iter().chain(of_shadows).find(|finding| finding.id.eq_ignore_ascii_case(id))
    }

    /// With those of shadows.
    pub fn policy_errors(&self) -> impl Iterator<Item = &PolicyError> {
        let of_shadows =
            self.policies.iter().flat_map(|policy| &policy.shadow).flat_map(|shadow| &shadow.policy_errors);
        self.report.policy_errors.iter().chain(of_shadows)
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct SourceView {
    pub id: String,
    pub up: bool,
    pub problem: Option<String>,
}

impl SourceView {
    pub fn all(inbox: &Inbox) -> Vec<Self> {
        let view = |(id, status)| match status {
            SourceStatus::Down(problem) => Self { id, up: false, problem: Some(problem) },
            status => Self { id, up: status == SourceStatus::Up, problem: None },
        };
        inbox.sources().into_iter().map(view).collect()
    }
}
