//! Keeps the engine's latest results, and passes them on: to the sinks as changes, and to HTTP as a snapshot.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::watch;
use unstrand_adapters::{Inbox, Sink};
use unstrand_controller::Engine;
use unstrand_controller::dispatch::Gains;
use unstrand_controller::policy::{PolicyFile, PolicyStatus};
use unstrand_controller::state::State;
use unstrand_model::change::{self, Change, Update};
use unstrand_model::entity::JobId;
use unstrand_model::journal::AuditEntry;
use unstrand_model::message::{Inputs, Job};
use unstrand_model::report::{PolicyError, Report};
use unstrand_model::status::ControlStatus;
use unstrand_model::time::Time;

use crate::snapshot::{Snapshot, SourceView};

pub(super) struct Results {
    pub report: Arc<Report>,
    pub last_tick: Option<Time>,
    pub policy_files: Arc<[PolicyFile]>,
    pub is_exiting: bool,
    status: Arc<ControlStatus>,
    policies: Arc<[PolicyStatus]>,
    gains: Arc<Gains>,
    /// The open jobs are copied only when they change.
    jobs: Option<Arc<[Job]>>,
    job_slots: Arc<HashMap<String, JobId>>,
    sinks: Vec<Arc<dyn Sink>>,
    snapshots: watch::Sender<Arc<Snapshot>>,
}

impl Results {
    /// Also sends the sinks the results and the status that were restored from before a restart.
    pub fn new(engine: &Engine, status: ControlStatus, sinks: Vec<Arc<dyn Sink>>) -> Self {
        let now = engine.state().now();
        let results = Self {
            report: Arc::new(engine.report()),
            last_tick: None,
            policy_files: engine.policies().running().into(),
            is_exiting: false,
            status: Arc::new(status),
            policies: engine.policies().statuses().into(),
            gains: Arc::default(),
            jobs: None,
            job_slots: Arc::default(),
            sinks,
            snapshots: watch::Sender::new(Arc::new(Snapshot::empty(now, engine.hall_view()))),
        };
        let (no_report, no_status) = (Report::default(), ControlStatus::default());
        let mut changes = change::between_reports(&no_report, &results.report, Time::LONG_AGO);
        changes.extend(change::between_statuses(&no_status, &results.status));
        results.send(now, &changes);
        results
    }

    pub fn snapshots(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.snapshots.subscribe()
    }

    /// Sends a step's audit entries to the sinks. A step that only protects sends nothing else, because it
    /// leaves the results unchanged.
    pub fn send_audit(&self, now: Time, entries: &[AuditEntry]) {
        self.send(now, &Vec::from_iter(entries.iter().map(Change::Audited)));
    }

    /// Updates the results after a step that made a record. The report changes only on a tick.
    pub fn update(&mut self, engine: &Engine, status: ControlStatus, is_tick: bool) {
        let now = engine.state().now();
        let (report_before, policies_before) = (self.report.clone(), self.policies.clone());
        let status_before = std::mem::replace(&mut self.status, Arc::new(status));
        let mut changes = Vec::new();
        if is_tick {
            (self.report, self.last_tick) = (Arc::new(engine.report()), Some(now));
            self.policies = engine.policies().statuses().into();
            changes = change::between_reports(&report_before, &self.report, now);
            let shadows = change::new_errors(shadow_errors(&policies_before), shadow_errors(&self.policies));
            changes.extend(shadows.map(Change::ShadowFailed));
        }
        changes.extend(change::between_statuses(&status_before, &self.status));
        self.send(now, &changes);
    }

    /// `inputs` come from the record that the state has just ingested.
    pub fn update_jobs(&mut self, state: &State, inputs: &Inputs) {
        if state.jobs().has_source()
            && (self.jobs.is_none() || inputs.has_every_job || !inputs.jobs.is_empty())
        {
            self.jobs = Some(state.jobs().iter().map(|(_, job)| job.clone()).collect());
            self.job_slots =
                Arc::new(state.jobs().iter().map(|(slot, job)| (job.id.clone(), slot)).collect());
        }
    }

    /// `term` is set while this is the active one of two controllers.
    pub fn publish_snapshot(&mut self, engine: &Engine, inbox: &Inbox, term: Option<u64>) {
        let (state, Some(dispatcher)) = (engine.state(), engine.dispatcher()) else { return };
        if self.last_tick == Some(state.now()) {
            self.gains = Arc::new(dispatcher.gains(&state));
        }
        self.snapshots.send_replace(Arc::new(Snapshot {
            time: state.now(),
            last_tick: self.last_tick,
            report: self.report.clone(),
            control: self.status.clone(),
            steering: dispatcher.steering(&state, engine.plan()),
            is_settled: dispatcher.is_settled(),
            jobs: self.jobs.clone().unwrap_or_default(),
            job_slots: self.job_slots.clone(),
            policies: self.policies.clone(),
            policy_files: self.policy_files.clone(),
            gains: self.gains.clone(),
            hall: engine.hall_view(),
            closed_feeds: state.site().feed_ids().filter(|&feed| state.is_closed_to_new_load(feed)).collect(),
            abnormal_feeds: state.abnormal_feeds().into(),
            readings: state.readings(),
            inbox: inbox.clone(),
            term,
            sources: SourceView::all(inbox),
            samples_received: inbox.received(),
            samples_dropped: inbox.dropped(),
        }));
    }

    fn send(&self, time: Time, changes: &[Change]) {
        let report = self.last_tick.map(|_| &self.report);
        let update = Update { time, report, status: &self.status, changes, is_exiting: self.is_exiting };
        self.sinks.iter().for_each(|sink| sink.send(&update));
    }
}

fn shadow_errors(policies: &[PolicyStatus]) -> impl Iterator<Item = &PolicyError> {
    policies.iter().flat_map(|policy| &policy.shadow).flat_map(|shadow| &shadow.policy_errors)
}
