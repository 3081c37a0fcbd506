//! The thread that owns the controller.

use std::sync::{Arc, mpsc};

use tokio::sync::{oneshot, watch};
use unstrand_adapters::{Clock, Inbox};
use unstrand_controller::Controller;
use unstrand_controller::input::{Inputs, Job};
use unstrand_controller::report::Report;
use unstrand_controller::store::Store;
use unstrand_controller::time::{Span, Time};

use super::backfill::Backfill;
use super::metrics::Metrics;
use super::policy_watch::PolicyWatch;
use super::recorder::Recorder;
use super::{Pulse, Snapshot, SourceView, changes};
use crate::setup::Setup;
use crate::signals;

/// As much as the main thread has, so that a script's depth limits mean the same in every command.
pub(super) const STACK_BYTES: usize = 8 * 1024 * 1024;

/// So that a replay that starts anywhere soon knows every job.
pub(super) const JOBS_LISTED_EVERY: Span = Span::minutes(5);

pub(super) struct Parts {
    pub setup: Setup,
    pub store: Store,
    pub inbox: Inbox,
    pub clock: Clock,
    pub metrics: Metrics,
}

pub(super) struct ControlLoop {
    controller: Controller,
    inbox: Inbox,
    clock: Clock,
    metrics: Metrics,
    recorder: Recorder,
    backfill: Backfill,
    policy_watch: Option<PolicyWatch>,
    report: Arc<Report>,
    last_tick: Option<Time>,
    /// When every open job was last written to history.
    jobs_listed: Time,
    jobs: Option<Arc<[Job]>>,
    snapshots: watch::Sender<Arc<Snapshot>>,
}

impl ControlLoop {
    pub fn restore(Parts { setup, store, inbox, clock, metrics }: Parts) -> anyhow::Result<Self> {
        let (history, now) = (store.history(setup.site.clone())?, clock.now());
        let points: Vec<_> = setup.sources.live_points().map(|point| point.signal).collect();
        let mut controller = Controller::new(setup.site.clone(), &setup.policies);
        points.iter().for_each(|&point| controller.state_mut().expect(point));
        history.fill_windows(&mut controller.state_mut(), now)?;
        controller.observe(&Inputs::default(), now);
        controller.recall(store.memory()?);

        let report = Arc::new(controller.report());
        changes::log(&Report::default(), &report);
        let backfill = Backfill::new(history.clone(), points, &controller.state());
        let control = Self {
            recorder: Recorder::start(store, &history, metrics.store_failures.clone())?,
            backfill,
            policy_watch: setup.policy_folder.map(|folder| PolicyWatch::new(folder, setup.policies)),
            snapshots: watch::Sender::new(Arc::new(Snapshot::empty(now))),
            last_tick: None,
            jobs_listed: Time::LONG_AGO,
            jobs: None,
            controller,
            inbox,
            clock,
            metrics,
            report,
        };
        control.publish();
        Ok(control)
    }

    pub fn snapshots(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.snapshots.subscribe()
    }

    /// Handles pulses until their sender is gone, then finishes writing.
    pub fn serve(mut self, pulses: mpsc::Receiver<(Pulse, oneshot::Sender<()>)>) {
        for (pulse, done) in pulses {
            let timer = (pulse == Pulse::Tick).then(|| self.metrics.tick_seconds.start_timer());
            self.take_in();
            self.reload_policies();
            if pulse == Pulse::Tick {
                self.decide();
            }
            self.publish();
            drop(timer);
            _ = done.send(());
        }
        self.recorder.finish();
    }

    fn take_in(&mut self) {
        // The clock is read second, so that no sample is from the future.
        let (mut inputs, now) = (self.inbox.take(), self.clock.now());
        self.controller.observe(&inputs, now);
        let state = self.controller.state();
        let open = || state.jobs().iter().map(|(_, job)| job.clone());
        if state.jobs().is_fed() && (self.jobs.is_none() || inputs.has_every_job || !inputs.jobs.is_empty()) {
            self.jobs = Some(open().collect());
        }
        if state.jobs().is_fed() && now - self.jobs_listed >= JOBS_LISTED_EVERY {
            self.jobs_listed = now;
            inputs.append(Inputs { jobs: open().collect(), has_every_job: true, ..Inputs::default() });
        }
        self.recorder.record_inputs(inputs, now);
    }

    fn reload_policies(&mut self) {
        if let Some(files) = self.policy_watch.as_mut().and_then(PolicyWatch::changed) {
            tracing::info!("the policy files have changed");
            self.controller.load_policies(files);
        }
        self.backfill.advance(&mut self.controller.state_mut());
    }

    fn decide(&mut self) {
        self.controller.tick();
        let (report, now) = (self.controller.report(), self.controller.state().now());
        changes::log(&self.report, &report);
        self.recorder.record_memory(self.controller.memory(&report), now);
        (self.report, self.last_tick) = (Arc::new(report), Some(now));
    }

    fn publish(&self) {
        let state = self.controller.state();
        self.snapshots.send_replace(Arc::new(Snapshot {
            time: state.now(),
            last_tick: self.last_tick,
            report: self.report.clone(),
            jobs: self.jobs.clone().unwrap_or_default(),
            signals: signals::views(&state, &self.inbox.notes()),
            sources: SourceView::all(&self.inbox),
            samples_received: self.inbox.received(),
            samples_dropped: self.inbox.dropped(),
        }));
    }
}
