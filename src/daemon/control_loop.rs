//! The thread that owns the controller.

use std::collections::BTreeSet;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use tokio::sync::{oneshot, watch};
use unstrand_adapters::kubernetes::Election;
use unstrand_adapters::{Clock, CommandRouter, Inbox};
use unstrand_controller::Controller;
use unstrand_controller::dispatch::{Dispatcher, Gains, Order};
use unstrand_controller::policy::{PolicyFile, PolicyStatus};
use unstrand_model::entity::Entity;
use unstrand_model::journal::AuditEntry;
use unstrand_model::report::Report;
use unstrand_model::site::Site;
use unstrand_model::status::{Alert, ControlStatus};
use unstrand_model::time::Time;
use unstrand_model::wiring::Wiring;
use unstrand_store::Store;

use super::backfill::Backfill;
use super::intake::Intake;
use super::journal::Journal;
use super::leadership::Leadership;
use super::metrics::Metrics;
use super::policy_watch::PolicyWatch;
use super::prepare::Warm;
use super::store_writer::StoreWriter;
use super::{Cycle, Snapshot, SourceView, changes};

/// As much as the main thread has, so that a script's depth limits mean the same in every command.
pub(super) const STACK_BYTES: usize = 8 * 1024 * 1024;

pub(super) enum Message {
    Cycle(Cycle, oneshot::Sender<()>),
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
    /// It is for the active controller, which this names.
    Standby(String),
}

pub(super) struct Parts {
    pub store: Store,
    pub inbox: Inbox,
    pub clock: Clock,
    pub metrics: Metrics,
    pub wiring: Wiring,
    pub router: Option<CommandRouter>,
    /// With the term that a reload goes on in.
    pub election: Option<(Election, Option<u64>)>,
    pub messages: mpsc::Sender<Message>,
}

pub(super) struct ControlLoop {
    controller: Controller,
    dispatcher: Dispatcher,
    router: Option<CommandRouter>,
    leadership: Option<Leadership>,
    journal: Journal,
    /// Orders that are answered once their batch is stored.
    unanswered: Vec<(u64, String, oneshot::Sender<Reply>)>,
    intake: Intake,
    refused_reload: Option<String>,
    policies: Arc<[PolicyStatus]>,
    policy_files: Arc<[PolicyFile]>,
    gains: Arc<Gains>,
    status: Arc<ControlStatus>,
    inbox: Inbox,
    clock: Clock,
    metrics: Metrics,
    store_writer: StoreWriter,
    backfill: Backfill,
    policy_watch: Option<PolicyWatch>,
    report: Arc<Report>,
    last_tick: Option<Time>,
    snapshots: watch::Sender<Arc<Snapshot>>,
}

impl ControlLoop {
    pub fn restore(
        Warm { mut controller, history, fill, site_text, points, policy_watch }: Warm,
        Parts { store, inbox, clock, metrics, wiring, router, election, messages }: Parts,
    ) -> anyhow::Result<Self> {
        let now = clock.now();
        let fill = history.catch_up(&mut controller.state_mut(), fill, now)?;
        let (saved_results, dispatcher_state, retention) =
            (store.saved_results()?, store.dispatcher_state()?, controller.state().site().history);
        controller.resume(site_text, &points, fill, saved_results.clone(), now);

        let (leadership, dispatcher) = match election.clone() {
            Some((election, term)) => {
                let (leadership, dispatcher) =
                    Leadership::begin(election, term, &mut controller, wiring, dispatcher_state);
                (Some(leadership), dispatcher)
            }
            None => (None, Dispatcher::new(&mut controller, &wiring, dispatcher_state)),
        };
        let mut report = controller.report();
        dispatcher.mark_findings(&mut report.findings, now);
        let report = Arc::new(report);
        changes::log(&Report::default(), &report, Time::LONG_AGO);
        let backfill = Backfill::new(history.clone(), points, &controller.state());
        let mut control = Self {
            journal: Journal::start(
                store.clone(),
                retention,
                election.map(|(election, _)| election),
                messages.clone(),
            )?,
            leadership,
            dispatcher,
            router,
            unanswered: Vec::new(),
            intake: Intake::default(),
            refused_reload: None,
            policies: controller.policies().into(),
            policy_files: controller.policy_files().into(),
            gains: Arc::default(),
            status: Arc::default(),
            store_writer: StoreWriter::start(
                store,
                &history,
                saved_results,
                fill,
                metrics.clone(),
                messages,
            )?,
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
        control.publish(false);
        Ok(control)
    }

    pub fn snapshots(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.snapshots.subscribe()
    }

    /// Handles messages until it is told to exit, then finishes writing.
    pub fn serve(mut self, messages: mpsc::Receiver<Message>) {
        for message in messages {
            match message {
                Message::Cycle(cycle, done) => {
                    self.run_cycle(cycle);
                    if matches!(cycle, Cycle::Record | Cycle::Tick) {
                        self.store_writer.keep_checkpoint(&self.controller);
                    }
                    _ = done.send(());
                }
                Message::Order { order, by, why, reply } => self.take_order(&order, &by, &why, reply),
                Message::Journalled(number, failure) => {
                    self.metrics.store_failures.inc_by(failure.is_some().into());
                    for (_, done, reply) in self.unanswered.extract_if(.., |(batch, ..)| *batch == number) {
                        _ = reply.send(failure.clone().map_or(Reply::Done(done), Reply::NotStored));
                    }
                    let mut send = |command| self.router.as_ref().map_or((), |router| router.send(command));
                    self.dispatcher.journalled(&self.controller, number, failure, &mut send);
                }
                Message::Steered(entries, trouble) => self.dispatcher.note_steering(entries, trouble),
                Message::Ask(question) => question(&self.controller),
                Message::MayReload(next, reply) => {
                    self.run_cycle(Cycle::Record);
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
        self.store_writer
            .finish(self.last_tick.map(|tick| (self.controller.saved_results(&self.report), tick)));
    }

    fn take_order(&mut self, order: &Order, by: &str, why: &str, reply: oneshot::Sender<Reply>) {
        self.follow_leadership();
        if let Some(notice) = self.standby_notice() {
            return drop(reply.send(Reply::Standby(notice)));
        }
        let answer = match self.dispatcher.order(&self.controller, order, by, why) {
            Err(why) => Reply::Refused(why),
            Ok(done) => match self.step(Cycle::Tick) {
                Some(batch) => return self.unanswered.push((batch, done, reply)),
                None if self.dispatcher.is_journalled() => Reply::Done(done),
                None => Reply::NotStored("the data folder's disk is too slow".into()),
            },
        };
        drop(reply.send(answer));
    }

    fn standby_notice(&self) -> Option<String> {
        let mut status = ControlStatus::default();
        self.leadership.as_ref()?.describe(&mut status);
        status.standby_notice()
    }

    fn follow_leadership(&mut self) {
        self.leadership
            .iter_mut()
            .for_each(|leadership| leadership.follow(&mut self.controller, &mut self.dispatcher));
    }

    fn run_cycle(&mut self, cycle: Cycle) {
        self.follow_leadership();
        self.step(cycle);
    }

    /// Returns the number of the journal's batch, if it made one.
    fn step(&mut self, cycle: Cycle) -> Option<u64> {
        let (is_tick, started) = (matches!(cycle, Cycle::Tick | Cycle::Leave), Instant::now());
        if cycle == Cycle::Leave {
            self.dispatcher.leave();
        }
        // The clock is read second, so that no sample is from the future.
        let (mut inputs, mut feedback) =
            if cycle == Cycle::Protect { self.inbox.take_arrivals() } else { self.inbox.take_all() };
        let now = self.clock.now();
        let record = if cycle == Cycle::Protect {
            self.intake.glance(&mut self.controller, inputs, now);
            None
        } else {
            inputs.samples.extend(self.dispatcher.hold_samples(self.controller.state().site(), now));
            let record = self.intake.observe(&mut self.controller, inputs, now);
            self.reload_policies(now);
            Some(record)
        };
        let mut send = |command| self.router.as_ref().map_or((), |router| router.send(command));
        feedback.overloads.extend(self.router.iter().flat_map(CommandRouter::take_overloads));
        let batch = self.dispatcher.step(&mut self.controller, &feedback, is_tick, &mut send);
        self.router.iter().for_each(|router| router.arm(self.dispatcher.arming(&self.controller)));
        let number = batch.map(|batch| {
            batch.entries.iter().for_each(|entry| self.metrics.count(entry));
            batch.entries.iter().for_each(changes::log_entry);
            let number = batch.number;
            self.journal.store(batch, self.leadership.as_ref().and_then(Leadership::term));
            number
        });
        record
            .into_iter()
            .for_each(|inputs| self.store_writer.record_inputs(&mut self.controller, inputs, now));
        if is_tick {
            self.report_tick();
        }
        let seconds = started.elapsed().as_secs_f64();
        if cycle != Cycle::Protect {
            self.publish(is_tick);
        }
        if is_tick {
            self.metrics.tick_seconds.observe(seconds);
            tracing::debug!(seconds, with_snapshot = started.elapsed().as_secs_f64(), "tick");
        }
        number
    }

    fn reload_policies(&mut self, now: Time) {
        if let Some(files) = self.policy_watch.as_ref().and_then(PolicyWatch::changed) {
            tracing::info!("the policy files have changed");
            let before = self.controller.policies();
            self.controller.load_policies(&files);
            self.policy_files = self.controller.policy_files().into();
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
        changes::log(&self.report, &report, now);
        self.store_writer.save_results(&self.controller, &report, now);
        (self.report, self.last_tick) = (Arc::new(report), Some(now));
    }

    fn publish(&mut self, is_tick: bool) {
        if is_tick {
            let policies = self.controller.policies();
            changes::log_shadows(&self.policies, &policies);
            (self.policies, self.gains) =
                (policies.into(), Arc::new(self.dispatcher.gains(&self.controller)));
        }
        let mut status = self.dispatcher.status(&self.controller);
        status.alerts.extend(self.refused_reload.iter().map(|why| Alert {
            kind: "reload".into(),
            entities: vec!["site".into()],
            message: format!("the site file was not reloaded, and the one before still runs: {why}"),
        }));
        self.leadership.iter().for_each(|leadership| leadership.describe(&mut status));
        changes::log_alerts(&self.status, &status);
        self.status = Arc::new(status);
        let state = self.controller.state();
        self.snapshots.send_replace(Arc::new(Snapshot {
            time: state.now(),
            last_tick: self.last_tick,
            report: self.report.clone(),
            control: self.status.clone(),
            steering: self.dispatcher.steering(&self.controller),
            is_settled: self.dispatcher.is_settled(),
            jobs: self.intake.jobs.clone(),
            job_slots: self.intake.job_slots.clone(),
            policies: self.policies.clone(),
            policy_files: self.policy_files.clone(),
            gains: self.gains.clone(),
            hall: self.controller.hall_view(),
            closed_feeds: state.site().feed_ids().filter(|&feed| state.is_closed_to_new_load(feed)).collect(),
            abnormal_feeds: state.abnormal_feeds().into(),
            readings: state.readings(),
            inbox: self.inbox.clone(),
            term: self.leadership.as_ref().and_then(Leadership::term),
            sources: SourceView::all(&self.inbox),
            samples_received: self.inbox.received(),
            samples_dropped: self.inbox.dropped(),
        }));
    }
}
