//! Writes to the store on a thread of its own. A slow or full disk loses history, and never a tick.

use std::sync::mpsc::{Receiver, Sender, SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::Instant;

use unstrand_controller::Engine;
use unstrand_controller::policy::LastGoodPolicy;
use unstrand_controller::recording::{Record, SavedResults, WindowFill};
use unstrand_model::ledger::LedgerEntry;
use unstrand_model::report::Report;
use unstrand_model::time::{Span, Time};
use unstrand_store::{
    Checkpoint, CheckpointPiece, History, HistoryWriter, LastReadings, LedgerWriter, SavedResultsWriter,
    Store, StoreError,
};

use super::control_loop::Message;
use super::metrics::Metrics;

/// The queue holds about a minute of writes. At a large site, `MAX_SAMPLES_QUEUED` limits it to a few ticks.
const QUEUE_LENGTH: usize = 64;
const MAX_SAMPLES_QUEUED: i64 = 5_000_000;
/// A start replays about this many samples at most, which takes a second or two.
const SAMPLES_PER_CHECKPOINT: u64 = 20_000_000;
/// When a record is replayed, its derived signals cost as much time as this many samples for each GPU.
const DERIVATION_COST_PER_GPU: u64 = 4;
/// Open findings and recommendations are saved in full each time, so the interval grows with their number.
const SAVE_INTERVAL_PER_RESULT: Span = Span(10);
const MAX_SAVE_INTERVAL: Span = Span::minutes(1);
const SIZE_CHECK_INTERVAL: Span = Span::minutes(1);

const LAST_KNOWN_INTERVAL: Span = Span::minutes(1);

enum Write {
    Record(Box<Record>, Time),
    SavedResults(SavedResults, Time),
    Checkpoint(Box<Checkpoint>),
    Ledger(Box<LedgerEntry>),
    LastKnown(LastReadings, Vec<LastGoodPolicy>),
}

pub(super) struct StoreWriter {
    queue: SyncSender<Write>,
    thread: JoinHandle<()>,
    metrics: Metrics,
    is_behind: bool,
    /// The replay work that a restart would need, counted in samples.
    since_checkpoint: u64,
    next_save: Time,
    next_last_known: Time,
}

impl StoreWriter {
    /// `saved_results` are the results that the store holds, and `fill` describes the replay done at this
    /// start.
    pub fn start(
        store: Store,
        history: &History,
        saved_results: SavedResults,
        fill: WindowFill,
        metrics: Metrics,
        control: Sender<Message>,
    ) -> anyhow::Result<Self> {
        let writer = WriterThread {
            history: history.writer()?,
            saved_results: store.saved_results_writer(saved_results)?,
            ledger: store.ledger_writer(history.retention())?,
            store,
            metrics: metrics.clone(),
            last_size_check: Time::LONG_AGO,
            control,
        };
        let (queue, writes) = sync_channel(QUEUE_LENGTH);
        let thread = std::thread::Builder::new().name("store".into()).spawn(move || writer.run(&writes))?;
        Ok(Self {
            queue,
            thread,
            metrics,
            is_behind: false,
            since_checkpoint: fill.samples,
            next_save: Time::LONG_AGO,
            next_last_known: Time::LONG_AGO,
        })
    }

    pub fn store_record(&mut self, engine: &mut Engine, record: Record, now: Time) {
        let samples = record.inputs.samples.len();
        self.since_checkpoint +=
            samples as u64 + DERIVATION_COST_PER_GPU * engine.state().site().gpus.len() as u64;
        let has_room = self.metrics.store_waiting.get() < MAX_SAMPLES_QUEUED;
        self.metrics.store_waiting.add(samples as i64);
        let write = Write::Record(record.into(), now);
        if !self.send(has_room.then_some(write)) {
            self.metrics.store_waiting.sub(samples as i64);
            engine.on_record_lost();
        }
    }

    pub fn store_ledger(&mut self, entry: Option<LedgerEntry>) {
        if let Some(entry) = entry {
            self.send(Some(Write::Ledger(entry.into())));
        }
    }

    /// Saves the results if a save is due. `report` must be the current tick's report.
    pub fn save_results(&mut self, engine: &Engine, report: &Report, now: Time) {
        if now >= self.next_save {
            let results = report.findings.len() + report.recommendations.len();
            self.next_save = now + (SAVE_INTERVAL_PER_RESULT * results as i64).min(MAX_SAVE_INTERVAL);
            self.send(Some(Write::SavedResults(engine.saved_results(report), now)));
        }
    }

    /// Saves the last good readings and policies once a minute, and at once if `is_urgent`.
    pub fn save_last_known(&mut self, engine: &Engine, is_urgent: bool) {
        let state = engine.state();
        if is_urgent || state.now() >= self.next_last_known {
            self.next_last_known = state.now() + LAST_KNOWN_INTERVAL;
            let readings = state.last_good_readings().into_iter();
            let readings =
                readings.map(|(point, value, time)| (state.signal_name(point), (value, time))).collect();
            self.send(Some(Write::LastKnown(readings, engine.policies().last_good())));
        }
    }

    /// Writes a checkpoint if one is due. The engine must not have ingested anything since its last record.
    pub fn keep_checkpoint(&mut self, engine: &Engine) {
        if self.since_checkpoint >= SAMPLES_PER_CHECKPOINT && !self.is_behind {
            self.since_checkpoint = 0;
            let started = Instant::now();
            self.send(Some(Write::Checkpoint(Checkpoint::of(&engine.state()).into())));
            tracing::debug!(seconds = started.elapsed().as_secs_f64(), "checkpoint");
        }
    }

    /// Returns whether the write was queued. `None` counts as a dropped write.
    fn send(&mut self, write: Option<Write>) -> bool {
        let is_behind = write.is_none_or(|write| self.queue.try_send(write).is_err());
        self.metrics.store_failures.inc_by(is_behind.into());
        if is_behind && !self.is_behind {
            tracing::warn!("the store cannot keep up, so history has gaps; check the data folder's disk");
        }
        self.is_behind = is_behind;
        !is_behind
    }

    /// Returns once all queued writes are done, followed by `last`, the final results if any tick has run.
    pub fn finish(self, last: Option<(SavedResults, Time)>) {
        last.into_iter()
            .for_each(|(saved_results, now)| drop(self.queue.send(Write::SavedResults(saved_results, now))));
        drop(self.queue);
        if self.thread.join().is_err() {
            tracing::error!("the store's writer did not stop cleanly");
        }
    }
}

struct WriterThread {
    store: Store,
    history: HistoryWriter,
    saved_results: SavedResultsWriter,
    ledger: LedgerWriter,
    metrics: Metrics,
    last_size_check: Time,
    control: Sender<Message>,
}

impl WriterThread {
    fn run(mut self, writes: &Receiver<Write>) {
        let mut was_failing = false;
        for write in writes {
            let is_history = matches!(write, Write::Record(..));
            let written = self.write(write);
            self.metrics.store_failures.inc_by(written.is_err().into());
            match &written {
                Err(error) if !was_failing => tracing::error!("{error}"),
                Ok(()) if was_failing && is_history => tracing::info!("the store can be written again"),
                _ => {}
            }
            was_failing = written.is_err() || (was_failing && !is_history);
        }
        self.history.finish().unwrap_or_else(|error| tracing::error!("{error}"));
    }

    fn write(&mut self, write: Write) -> Result<(), StoreError> {
        match write {
            Write::Record(record, now) => {
                let Record { inputs, recording } = *record;
                self.metrics.store_waiting.sub(inputs.samples.len() as i64);
                if now - self.last_size_check >= SIZE_CHECK_INTERVAL {
                    self.last_size_check = now;
                    self.metrics.store_bytes.set(self.store.bytes() as i64);
                }
                self.history.append_with(&inputs, &recording, now)
            }
            Write::SavedResults(saved_results, now) => self.saved_results.save(saved_results, now),
            Write::Ledger(entry) => self.ledger.append(&entry),
            Write::LastKnown(readings, policies) => {
                if self.store.last_good_policies()? != policies {
                    self.store.save_policies(&policies)?;
                }
                self.store.save_readings(readings)
            }
            Write::Checkpoint(checkpoint) => self.history.keep(*checkpoint, |piece| self.fetch(piece)),
        }
    }

    /// Asks the control loop for a piece of a checkpoint. If the loop exits, it drops the query, which ends
    /// the wait.
    fn fetch(&self, piece: CheckpointPiece) -> Option<Vec<u8>> {
        let (answer, copied) = sync_channel(1);
        let copy = move |engine: &Engine| {
            let started = Instant::now();
            _ = answer.send(piece.copy(&engine.state()));
            tracing::debug!(seconds = started.elapsed().as_secs_f64(), "piece of a checkpoint");
        };
        self.control.send(Message::Ask(Box::new(copy))).ok()?;
        copied.recv().ok()?
    }
}
