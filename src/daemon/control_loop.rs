//! The thread that owns the engine, and does the I/O around each of its steps.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use tokio::sync::{OwnedMutexGuard, oneshot, watch};
use unstrand_adapters::kubernetes::Election;
use unstrand_adapters::{Clock, CommandRouter, Inbox, Sink};
use unstrand_controller::dispatch::{Authority, Dispatcher, Objection, Order, OverloadTrip};
use unstrand_controller::policy::RunMode;
use unstrand_controller::state::Ingest;
use unstrand_controller::{Engine, Event};
use unstrand_model::change::added;
use unstrand_model::entity::Entity;
use unstrand_model::journal::{AuditEntry, Batch};
use unstrand_model::message::Command;
use unstrand_model::site::Site;
use unstrand_model::status::{Alert, AlertKind, ControlStatus};
use unstrand_model::time::Span;
use unstrand_model::wiring::Wiring;
use unstrand_store::Store;

use super::Cycle;
use super::backfill::Backfill;
use super::journal::Journal;
use super::leadership::Leadership;
use super::metrics::Metrics;
use super::policy_watch::PolicyWatch;
use super::prepare::WarmEngine;
use super::results::Results;
use super::store_writer::StoreWriter;
use crate::snapshot::Snapshot;

/// The same stack size as the main thread's, so that a script's depth limits work the same in every command.
pub(super) const STACK_BYTES: usize = 8 * 1024 * 1024;

pub(super) enum Message {
    Cycle(Cycle, oneshot::Sender<()>),
    Order(GivenOrder),
    /// The journal has handled a batch: the batch's number, and the error if it was not stored.
    Journalled(u64, Option<String>),
    /// The audit entries from updating Slurm's node weights, and the reason if they do not follow the
    /// ranking.
    WeightsSynced(Vec<AuditEntry>, Option<String>),
    Ask(Box<dyn FnOnce(&Engine) + Send>),
    /// Asks whether this site may replace the running one. The reply is the reason against it, if any.
    MayReload(Arc<Site>, oneshot::Sender<Option<String>>),
    /// Returns these targets to their safe values before a reload.
    Release(BTreeSet<Entity>),
    /// `Ok` if this loop was started by a reload, or the reason why a reload was refused.
    Reloaded(Result<(), String>),
    /// The next cycle is the last one.
    Close,
    Exit,
}

pub(super) struct GivenOrder {
    pub order: Order,
    pub by: String,
    pub why: String,
    pub authority: Authority,
    pub reply: oneshot::Sender<Reply>,
    /// Keeps other orders out of the queue until this one has been handled.
    pub _turn: OwnedMutexGuard<()>,
}

pub(super) enum Reply {
    Done(String),
    Refused(String),
    Objected(Objection),
    /// The order is in force but was not stored, so it may not survive a restart.
    NotStored(String),
    /// This controller is the standby. The message names the active controller, which takes the orders.
    Standby(String),
}

pub(super) struct Parts {
    pub store: Store,
    pub inbox: Inbox,
    pub clock: Clock,
    pub metrics: Metrics,
    pub wiring: Wiring,
    pub router: Option<CommandRouter>,
    pub trip: OverloadTrip,
    pub sinks: Vec<Arc<dyn Sink>>,
    /// The leader election, and after a reload, the leadership term that continues.
    pub election: Option<(Election, Option<u64>)>,
    pub messages: mpsc::Sender<Message>,
}

pub(super) struct ControlLoop {
    engine: Engine,
    inbox: Inbox,
    clock: Clock,
    /// `None` in a dry run.
    router: Option<CommandRouter>,
    journal: Journal,
    store_writer: StoreWriter,
    results: Results,
    metrics: Metrics,
    leadership: Option<Leadership>,
    policy_watch: Option<PolicyWatch>,
    backfill: Backfill,
    /// Replies to orders, each held back until its journal batch has been handled.
    unanswered: Vec<(u64, String, oneshot::Sender<Reply>)>,
    refused_reload: Option<String>,
    /// Whether the last step asked for a tick at once.
    needs_tick: bool,
}

impl ControlLoop {
    pub fn restore(
        WarmEngine { mut engine, history, fill, site_text, points, policy_watch }: WarmEngine,
        Parts { store, inbox, clock, metrics, wiring, router, trip, sinks, election, messages }: Parts,
    ) -> anyhow::Result<Self> {
        let now = clock.now();
        let fill = engine.restore_state(|state| history.catch_up(state, fill, now))?;
        // During a reload, the previous control loop may have added entries since the warm-up read the ledger.
        let ledger = store.ledger(now - Span::days(1), now)?;
        engine.restore_state(|state| state.restore_cooling_model(&ledger));
        for (name, (value, time)) in store.last_readings()? {
            engine.restore_state(|state| {
                state.site().point(&name).map(|point| state.restore_reading(point, value, time))
            });
        }
        let (saved, stored, retention) =
            (store.saved_results()?, store.dispatcher_state()?, engine.state().site().history);
        engine.start_recording(site_text, &points, fill, saved.clone(), now);
        // In an active/standby pair, a controller writes nothing until it holds the Lease.
        let is_active = election.as_ref().is_none_or(|(_, term)| term.is_some());
        let unwired = Wiring::default();
        engine.start_dispatcher(if is_active { &wiring } else { &unwired }, stored.clone(), trip);
        let leadership =
            election.clone().map(|(election, term)| Leadership::new(election, term, wiring, stored));

        let backfill = Backfill::new(history.clone(), points, &engine.state());
        let mut results = Results::new(&engine, status(&engine, leadership.as_ref(), None), sinks);
        results.publish_snapshot(&engine, &inbox, leadership.as_ref().and_then(Leadership::term));
        Ok(Self {
            journal: Journal::start(
                store.clone(),
                retention,
                election.map(|(election, _)| election),
                messages.clone(),
            )?,
            store_writer: StoreWriter::start(store, &history, saved, fill, metrics.clone(), messages)?,
            engine,
            inbox,
            clock,
            router,
            results,
            metrics,
            leadership,
            policy_watch,
            backfill,
            unanswered: Vec::new(),
            refused_reload: None,
            needs_tick: false,
        })
    }

    pub fn snapshots(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.results.snapshots()
    }

    /// Handles messages until `Message::Exit`, and then flushes the journal and the store.
    pub fn serve(mut self, messages: mpsc::Receiver<Message>) {
        for message in messages {
            match message {
                Message::Cycle(cycle, done) => {
                    self.follow_leadership();
                    self.run_cycle(cycle);
                    if self.needs_tick {
                        self.run_cycle(Cycle::Tick);
                    }
                    if matches!(cycle, Cycle::Record | Cycle::Tick) {
                        self.store_writer.keep_checkpoint(&self.engine);
                    }
                    _ = done.send(());
                }
                Message::Order(given) => self.take_order(given),
                Message::Journalled(number, failure) => self.on_journalled(number, failure),
                Message::WeightsSynced(entries, failure) => {
                    self.with_dispatcher(|each| each.on_weights_synced(entries, failure))
                }
                Message::Ask(question) => question(&self.engine),
                Message::MayReload(next, reply) => {
                    self.follow_leadership();
                    self.run_cycle(Cycle::Record);
                    let (state, dispatcher) = (self.engine.state(), self.engine.dispatcher());
                    drop(reply.send(dispatcher.and_then(|each| each.reload_blocker(state.site(), &next))));
                }
                Message::Release(targets) => self.with_dispatcher(|each| each.release(targets)),
                Message::Reloaded(Ok(())) => {
                    let now = self.clock.now();
                    self.with_dispatcher(|each| {
                        each.audit_load(now, "site", None, "the site file was reloaded")
                    })
                }
                Message::Reloaded(Err(why)) => self.refused_reload = Some(why),
                Message::Close => self.store_writer.store_ledger(self.engine.close()),
                Message::Exit => break,
            }
        }
        self.journal.finish();
        self.store_writer.save_last_known(&self.engine, true);
        let Results { last_tick, report, .. } = &self.results;
        self.store_writer.finish(last_tick.map(|tick| (self.engine.saved_results(report), tick)));
    }

    /// Returns the number of the journal's batch, if the step made one.
    fn run_cycle(&mut self, cycle: Cycle) -> Option<u64> {
        let (is_tick, started) = (matches!(cycle, Cycle::Tick | Cycle::Exit), Instant::now());
        if cycle == Cycle::Exit {
            self.results.is_exiting = true;
            self.with_dispatcher(Dispatcher::prepare_exit);
        }
        let ((inputs, feedback), depth) = if cycle == Cycle::Protect {
            (self.inbox.take_arrivals(), Ingest::Fast)
        } else {
            self.reload_policies();
            (self.inbox.take_all(), Ingest::Full)
        };
        // The clock is read after the inbox, so that no sample is from the future.
        let now = self.clock.now();
        let event = Event {
            arrived: Some((Cow::Owned(inputs), depth)),
            feedback,
            tick: is_tick.then_some(RunMode::Bounded),
        };
        let effects = self.engine.step(event, now, &mut sender(self.router.as_ref()));

        let number = effects.journal.map(|batch| self.store_batch(batch));
        self.needs_tick = effects.needs_tick;
        self.store_writer.store_ledger(effects.ledger);
        let Some(record) = effects.record else { return number };
        self.store_writer.save_last_known(&self.engine, false);
        self.results.update_jobs(&self.engine.state(), &record.inputs);
        self.store_writer.store_record(&mut self.engine, record, now);
        let status = status(&self.engine, self.leadership.as_ref(), self.refused_reload.as_deref());
        self.results.update(&self.engine, status, is_tick);
        if is_tick {
            self.store_writer.save_results(&self.engine, &self.results.report, now);
        }
        let seconds = started.elapsed().as_secs_f64();
        self.results.publish_snapshot(
            &self.engine,
            &self.inbox,
            self.leadership.as_ref().and_then(Leadership::term),
        );
        if is_tick {
            self.metrics.tick_seconds.observe(seconds);
            tracing::debug!(seconds, with_snapshot = started.elapsed().as_secs_f64(), "tick");
        }
        number
    }

    fn store_batch(&self, batch: Batch) -> u64 {
        batch.entries.iter().for_each(|entry| self.metrics.count(entry));
        self.results.send_audit(self.engine.state().now(), &batch.entries);
        let number = batch.number;
        self.journal.store(batch, self.leadership.as_ref().and_then(Leadership::term));
        number
    }

    fn on_journalled(&mut self, number: u64, failure: Option<String>) {
        self.metrics.store_failures.inc_by(failure.is_some().into());
        for (_, done, reply) in self.unanswered.extract_if(.., |(batch, ..)| *batch == number) {
            _ = reply.send(failure.clone().map_or(Reply::Done(done), Reply::NotStored));
        }
        self.engine.on_journalled(number, failure, &mut sender(self.router.as_ref()));
    }

    fn take_order(&mut self, GivenOrder { order, by, why, authority, reply, _turn }: GivenOrder) {
        self.follow_leadership();
        if let Some((notice, leadership)) =
            self.leadership.as_mut().and_then(|each| Some((each.standby_notice()?, each)))
        {
            let is_kept = order == Order::Stop && leadership.keep_stop(&mut self.engine, &by, &why);
            let unshared = "no controller is active, so give the other one the same order";
            return drop(reply.send(if is_kept {
                Reply::NotStored(unshared.into())
            } else {
                Reply::Standby(notice)
            }));
        }
        if let Err(objection) = self.engine.check_order(&order, authority) {
            return drop(reply.send(Reply::Objected(objection)));
        }
        let answer = match self.engine.order(&order, &by, &why) {
            Err(why) => Reply::Refused(why),
            Ok(done) => match self.run_cycle(Cycle::Tick) {
                Some(batch) => return self.unanswered.push((batch, done, reply)),
                None if self.engine.dispatcher().is_some_and(Dispatcher::has_unstored_orders) => {
                    Reply::NotStored("the data folder's disk is too slow".into())
                }
                None => Reply::Done(done),
            },
        };
        drop(reply.send(answer));
    }

    fn follow_leadership(&mut self) {
        self.leadership.iter_mut().for_each(|leadership| leadership.follow(&mut self.engine));
    }

    fn with_dispatcher(&mut self, change: impl FnOnce(&mut Dispatcher)) {
        if let Some(dispatcher) = self.engine.dispatcher_mut() {
            change(dispatcher);
        }
    }

    fn reload_policies(&mut self) {
        if let Some(files) = self.policy_watch.as_ref().and_then(PolicyWatch::changed) {
            tracing::info!("the policy files have changed");
            let before = self.engine.policies().statuses();
            self.engine.load_policies(&files);
            self.store_writer.save_last_known(&self.engine, true);
            self.results.policy_files = self.engine.policies().running().into();
            let (after, now) = (self.engine.policies().statuses(), self.clock.now());
            self.with_dispatcher(|dispatcher| {
                let loaded = added(&before, &after, |policy| (&policy.name, &policy.version));
                for policy in loaded.filter(|policy| policy.version.is_some()) {
                    dispatcher.audit_load(
                        now,
                        &policy.name,
                        policy.version.clone(),
                        "the policy is new or edited",
                    );
                }
                for policy in added(&after, &before, |policy| &policy.name) {
                    dispatcher.audit_load(now, &policy.name, None, "the policy was removed");
                }
            });
        }
        self.backfill.advance(&mut self.engine);
    }
}

fn sender(router: Option<&CommandRouter>) -> impl FnMut(Command) {
    move |command| router.map_or((), |router| router.send(command))
}

/// The engine's status, with what only the daemon knows.
fn status(engine: &Engine, leadership: Option<&Leadership>, refused_reload: Option<&str>) -> ControlStatus {
    let mut status = engine.status();
    status.alerts.extend(refused_reload.map(|why| Alert {
        kind: AlertKind::Reload,
        entities: vec!["site".into()],
        message: format!("the site file was not reloaded, and the one before still runs: {why}"),
    }));
    leadership.into_iter().for_each(|leadership| leadership.describe(&mut status));
    status
}
