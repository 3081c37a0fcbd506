//! The thread that owns the controller.

use std::collections::BTreeSet;
use std::sync::{Arc, mpsc};

use tokio::sync::{oneshot, watch};
use unstrand_adapters::{Clock, Inbox, Outbox};
use unstrand_controller::Controller;
use unstrand_controller::act::{Alert, AuditEntry, ControlStatus, Dispatcher, Gains, Order, Wiring};
use unstrand_controller::entity::Entity;
use unstrand_controller::input::Inputs;
use unstrand_controller::policy::PolicyStatus;
use unstrand_controller::report::Report;
use unstrand_controller::site::Site;
use unstrand_controller::store::Store;
use unstrand_controller::time::Time;

use super::backfill::Backfill;
use super::intake::Intake;
use super::journal::Journal;
use super::metrics::Metrics;
use super::policy_watch::PolicyWatch;
use super::prepare::Warm;
use super::recorder::Recorder;
use super::{Pulse, Snapshot, SourceView, changes};
use crate::signals;

/// As much as the main thread has, so that a script's depth limits mean the same in every command.
pub(super) const STACK_BYTES: usize = 8 * 1024 * 1024;

pub(super) enum Message {
    Pulse(Pulse, oneshot::Sender<()>),
    Order {
        order: Order,
        by: String,
        why: String,
        reply: oneshot::Sender<Reply>,
    },
    /// A batch's number, and why it was not stored.
    Journalled(u64, Option<String>),
    /// What became of a scheduler's weights, and why they do not follow, if so.
    Steered(Vec<AuditEntry>, Option<String>),
    Ask(Box<dyn FnOnce(&Controller) + Send>),
    /// Is answered with why this site cannot take over, if so.
    MayReload(Arc<Site>, oneshot::Sender<Option<String>>),
    /// Before a reload.
    LetGo(BTreeSet<Entity>),
    /// That this is a reload, or why one was refused.
    Reloaded(Result<(), String>),
    Exit,
}

pub(super) enum Reply {
    Done(String),
    Refused(String),
    /// It holds until the daemon restarts.
    NotStored(String),
}

pub(super) struct Parts {
    pub store: Store,
    pub inbox: Inbox,
    pub clock: Clock,
    pub metrics: Metrics,
    pub wiring: Wiring,
    pub outbox: Option<Outbox>,
    pub messages: mpsc::Sender<Message>,
}

pub(super) struct ControlLoop {
    controller: Controller,
    dispatcher: Dispatcher,
    outbox: Option<Outbox>,
    journal: Journal,
    /// Orders that are answered once their batch is stored.
    unanswered: Vec<(u64, String, oneshot::Sender<Reply>)>,
    intake: Intake,
    refused_reload: Option<String>,
    policies: Arc<[PolicyStatus]>,
    gains: Arc<Gains>,
    status: Arc<ControlStatus>,
    inbox: Inbox,
    clock: Clock,
    metrics: Metrics,
    recorder: Recorder,
    backfill: Backfill,
    policy_watch: Option<PolicyWatch>,
    report: Arc<Report>,
    last_tick: Option<Time>,
    snapshots: watch::Sender<Arc<Snapshot>>,
}

impl ControlLoop {
    pub fn restore(
        Warm { mut controller, history, fill, site_text, points, policy_watch }: Warm,
        Parts { store, inbox, clock, metrics, wiring, outbox, messages }: Parts,
    ) -> anyhow::Result<Self> {
        let now = clock.now();
        let fill = history.catch_up(&mut controller.state_mut(), fill, now)?;
        controller.resume(site_text, &points, fill, store.memory()?, now);

        let dispatcher = Dispatcher::new(&mut controller, &wiring, store.recollection()?);
        let mut report = controller.report();
        dispatcher.mark_findings(&mut report.findings, now);
        let report = Arc::new(report);
        changes::log(&Report::default(), &report);
        let backfill = Backfill::new(history.clone(), points, &controller.state());
        let mut control = Self {
            journal: Journal::start(store.clone(), messages)?,
            dispatcher,
            outbox,
            unanswered: Vec::new(),
            intake: Intake::default(),
            refused_reload: None,
            policies: controller.policies().into(),
            gains: Arc::default(),
            status: Arc::default(),
            recorder: Recorder::start(store, &history, metrics.store_failures.clone())?,
            backfill,
            policy_watch,
            snapshots: watch::Sender::new(Arc::new(Snapshot::empty(now, controller.hall_view()))),
            last_tick: None,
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

    /// Handles messages until it is told to exit, then finishes writing.
    pub fn serve(mut self, messages: mpsc::Receiver<Message>) {
        for message in messages {
            match message {
                Message::Pulse(pulse, done) => {
                    self.pulse(pulse);
                    _ = done.send(());
                }
                Message::Order { order, by, why, reply } => {
                    match self.dispatcher.order(&self.controller, &order, &by, &why) {
                        Ok(done) => match self.pulse(Pulse::Tick) {
                            Some(batch) => self.unanswered.push((batch, done, reply)),
                            None if self.dispatcher.is_journalled() => _ = reply.send(Reply::Done(done)),
                            None => {
                                _ = reply.send(Reply::NotStored("the data folder's disk is too slow".into()))
                            }
                        },
                        Err(why) => _ = reply.send(Reply::Refused(why)),
                    }
                }
                Message::Journalled(number, failure) => {
                    self.metrics.store_failures.inc_by(failure.is_some().into());
                    for (_, done, reply) in self.unanswered.extract_if(.., |(batch, ..)| *batch == number) {
                        _ = reply.send(failure.clone().map_or(Reply::Done(done), Reply::NotStored));
                    }
                    let mut send = |command| self.outbox.as_ref().map_or((), |outbox| outbox.send(command));
                    self.dispatcher.journalled(&self.controller, number, failure, &mut send);
                }
                Message::Steered(entries, trouble) => self.dispatcher.note_steering(entries, trouble),
                Message::Ask(question) => question(&self.controller),
                Message::MayReload(next, reply) => {
                    self.pulse(Pulse::Intake);
                    drop(
                        reply
                            .send(self.dispatcher.objection_to_reload(self.controller.state().site(), &next)),
                    );
                }
                Message::LetGo(entities) => self.dispatcher.let_go(entities),
                Message::Reloaded(Ok(())) => {
                    self.dispatcher.note_loaded(self.clock.now(), "site", None, "the site file was reloaded")
                }
                Message::Reloaded(Err(why)) => self.refused_reload = Some(why),
                Message::Exit => break,
            }
        }
        self.journal.finish();
        self.recorder.finish();
    }

    /// Returns the number of the journal's batch, if it made one.
    fn pulse(&mut self, pulse: Pulse) -> Option<u64> {
        let is_tick = matches!(pulse, Pulse::Tick | Pulse::Leave);
        let _timer = is_tick.then(|| self.metrics.tick_seconds.start_timer());
        if pulse == Pulse::Leave {
            self.dispatcher.leave();
        }
        // The clock is read second, so that no sample is from the future.
        let ((mut inputs, feedback), now) = (self.inbox.take_all(), self.clock.now());
        let record = if pulse == Pulse::Glance {
            self.intake.glance(&mut self.controller, inputs, now);
            None
        } else {
            inputs.samples.extend(self.dispatcher.hold_samples(self.controller.state().site(), now));
            let record = self.intake.observe(&mut self.controller, inputs, now);
            self.reload_policies(now);
            Some(record)
        };
        let mut send = |command| self.outbox.as_ref().map_or((), |outbox| outbox.send(command));
        let batch = self.dispatcher.step(&mut self.controller, &feedback, is_tick, &mut send);
        let number = batch.map(|batch| {
            batch.entries.iter().for_each(|entry| self.metrics.count(entry));
            batch.entries.iter().for_each(changes::log_entry);
            let number = batch.number;
            self.journal.store(batch);
            number
        });
        record.into_iter().for_each(|inputs| self.record(inputs, now));
        if is_tick {
            self.report_tick();
        }
        if pulse != Pulse::Glance {
            self.publish();
        }
        number
    }

    fn record(&mut self, inputs: Inputs, now: Time) {
        if !self.recorder.record_inputs(inputs, self.controller.take_cues(), now) {
            self.controller.note_lost_record();
        }
    }

    fn reload_policies(&mut self, now: Time) {
        if let Some(files) = self.policy_watch.as_mut().and_then(PolicyWatch::changed) {
            tracing::info!("the policy files have changed");
            let before = self.controller.policies();
            self.controller.load_policies(files);
            for (name, version, what) in changes::of_policies(&before, &self.controller.policies()) {
                self.dispatcher.note_loaded(now, name, version, what);
            }
        }
        self.backfill.advance(&mut self.controller);
    }

    fn report_tick(&mut self) {
        let (mut report, now) = (self.controller.report(), self.controller.state().now());
        self.dispatcher.annotate(&self.controller, &mut report.recommendations);
        self.dispatcher.mark_findings(&mut report.findings, now);
        changes::log(&self.report, &report);
        let policies = self.controller.policies();
        changes::log_shadows(&self.policies, &policies);
        (self.policies, self.gains) = (policies.into(), Arc::new(self.dispatcher.gains(&self.controller)));
        self.recorder.record_memory(self.controller.memory(&report), now);
        (self.report, self.last_tick) = (Arc::new(report), Some(now));
    }

    fn publish(&mut self) {
        let mut status = self.dispatcher.status(&self.controller);
        status.alerts.extend(self.refused_reload.iter().map(|why| Alert {
            kind: "reload".into(),
            entities: vec!["site".into()],
            message: format!("the site file was not reloaded, and the one before still runs: {why}"),
        }));
        changes::log_alerts(&self.status, &status);
        self.status = Arc::new(status);
        let state = self.controller.state();
        let readings: Vec<_> = state.readings().collect();
        self.snapshots.send_replace(Arc::new(Snapshot {
            time: state.now(),
            last_tick: self.last_tick,
            report: self.report.clone(),
            control: self.status.clone(),
            steering: self.dispatcher.steering(&self.controller),
            is_settled: self.dispatcher.is_settled(),
            jobs: self.intake.jobs(),
            policies: self.policies.clone(),
            gains: self.gains.clone(),
            hall: self.controller.hall_view(),
            signals: signals::views(&state, readings.iter().copied(), &self.inbox.notes()),
            readings,
            sources: SourceView::all(&self.inbox),
            samples_received: self.inbox.received(),
            samples_dropped: self.inbox.dropped(),
        }));
    }
}
