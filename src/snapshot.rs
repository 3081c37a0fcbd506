//! What the control loop last published. HTTP reads this, so no slow client can hold up a tick.

use std::collections::HashMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use unstrand_adapters::{Inbox, SourceStatus};
use unstrand_controller::dispatch::{Gains, PlacementBands};
use unstrand_controller::placement::HallView;
use unstrand_controller::policy::{PolicyFile, PolicyStatus};
use unstrand_controller::state::{FeedState, Readings};
use unstrand_model::entity::{Entity, FeedId, JobId};
use unstrand_model::message::Job;
use unstrand_model::reading::{Quality, Reading};
use unstrand_model::report::{Finding, PolicyError, Report};
use unstrand_model::signal::SignalId;
use unstrand_model::status::ControlStatus;
use unstrand_model::time::Time;
use unstrand_store::replay::SignalHistory;

use crate::signals::{self, SignalView};

pub struct Snapshot {
    pub time: Time,
    pub last_tick: Option<Time>,
    pub report: Arc<Report>,
    pub control: Arc<ControlStatus>,
    pub policies: Arc<[PolicyStatus]>,
    pub policy_files: Arc<[PolicyFile]>,
    pub gains: Arc<Gains>,
    pub steering: PlacementBands,
    /// Whether no write is pending.
    pub is_settled: bool,
    pub jobs: Arc<[Job]>,
    pub hall: HallView,
    /// The feeds that are currently closed to new load, sorted.
    pub closed_feeds: Vec<FeedId>,
    pub abnormal_feeds: Vec<(FeedId, FeedState)>,
    pub job_slots: Arc<HashMap<String, JobId>>,
    pub readings: Readings,
    /// Gives access to the sources' notes on faulty readings.
    pub(crate) inbox: Inbox,
    /// The leadership term. It is set while this is the active controller of a pair.
    pub(crate) term: Option<u64>,
    pub sources: Vec<SourceView>,
    pub samples_received: u64,
    pub samples_dropped: u64,
}

impl Snapshot {
    pub(crate) fn empty(time: Time, hall: HallView) -> Self {
        Self {
            time,
            last_tick: None,
            report: Arc::default(),
            control: Arc::default(),
            policies: Arc::default(),
            policy_files: Arc::default(),
            gains: Arc::default(),
            readings: Readings::default(),
            job_slots: Arc::default(),
            inbox: Inbox::default(),
            term: None,
            steering: PlacementBands::default(),
            is_settled: true,
            jobs: Arc::default(),
            hall,
            closed_feeds: Vec::new(),
            abnormal_feeds: Vec::new(),
            sources: Vec::new(),
            samples_received: 0,
            samples_dropped: 0,
        }
    }

    /// Returns `None` if nothing supplies the signal.
    pub fn reading(&self, id: SignalId) -> Option<Reading> {
        self.readings.get(id)
    }

    pub fn points(&self) -> impl Iterator<Item = (SignalId, Reading)> {
        self.readings.iter().filter(|&(id, _)| signals::is_point(id))
    }

    /// How many points there are of each quality, in the order of [`Quality::ALL`].
    pub fn qualities(&self) -> [usize; Quality::ALL.len()] {
        let mut counts = [0; Quality::ALL.len()];
        self.points().for_each(|(_, reading)| counts[reading.quality() as usize] += 1);
        counts
    }

    /// Turns readings into views, each with its signal's name.
    pub fn views(
        &self,
        readings: impl Iterator<Item = (SignalId, Reading)>,
    ) -> impl Iterator<Item = (String, SignalView)> {
        let jobs: HashMap<_, _> = self.job_slots.iter().map(|(name, &slot)| (slot, name)).collect();
        let notes = self.inbox.notes();
        readings.filter_map(move |(id, reading)| {
            let name = match id.entity {
                Entity::Job(slot) => id.signal.name_for_job(jobs.get(&slot)?),
                _ => self.hall.site.signal_name(id),
            };
            Some((name, SignalView::new((id, reading), self.time, notes.get(&id))))
        })
    }

    pub fn finding(&self, id: &str) -> Option<&Finding> {
        let of_shadows =
            self.policies.iter().flat_map(|policy| &policy.shadow).flat_map(|shadow| &shadow.findings);
        self.report.findings.iter().chain(of_shadows).find(|finding| finding.id.eq_ignore_ascii_case(id))
    }

    /// All policy errors, including those of shadow policies.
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

/// A signal's history for a chart, with the time at which that history ends.
pub type CachedHistory = Result<(Arc<SignalHistory>, Time), String>;
