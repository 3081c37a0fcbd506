//! Writes to the store on a thread of its own. A slow or full disk loses history, and never a tick.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;

use prometheus::IntCounter;
use unstrand_controller::input::Inputs;
use unstrand_controller::replay::Cues;
use unstrand_controller::store::{History, HistoryWriter, Memory, MemoryWriter, Store, StoreError};
use unstrand_controller::time::Time;

/// About a minute of writes.
const QUEUE_LENGTH: usize = 64;

enum Write {
    Inputs(Inputs, Box<Cues>, Time),
    Memory(Memory, Time),
}

pub(super) struct Recorder {
    queue: SyncSender<Write>,
    thread: JoinHandle<()>,
    failures: IntCounter,
    is_behind: bool,
}

impl Recorder {
    pub fn start(store: Store, history: &History, failures: IntCounter) -> anyhow::Result<Self> {
        let writer = Writer {
            history: history.writer()?,
            memory: store.memory_writer()?,
            store,
            failures: failures.clone(),
        };
        let (queue, writes) = sync_channel(QUEUE_LENGTH);
        let thread = std::thread::Builder::new().name("store".into()).spawn(move || writer.run(&writes))?;
        Ok(Self { queue, thread, failures, is_behind: false })
    }

    /// Returns whether it was taken.
    pub fn record_inputs(&mut self, inputs: Inputs, cues: Cues, now: Time) -> bool {
        self.send(Write::Inputs(inputs, cues.into(), now));
        !self.is_behind
    }

    pub fn record_memory(&mut self, memory: Memory, now: Time) {
        self.send(Write::Memory(memory, now));
    }

    fn send(&mut self, write: Write) {
        let is_behind = self.queue.try_send(write).is_err();
        self.failures.inc_by(is_behind.into());
        if is_behind && !self.is_behind {
            tracing::warn!("the store cannot keep up, so history has gaps; check the data folder's disk");
        }
        self.is_behind = is_behind;
    }

    /// Returns once everything queued is written.
    pub fn finish(self) {
        drop(self.queue);
        if self.thread.join().is_err() {
            tracing::error!("the store's writer did not stop cleanly");
        }
    }
}

struct Writer {
    store: Store,
    history: HistoryWriter,
    memory: MemoryWriter,
    failures: IntCounter,
}

impl Writer {
    fn run(mut self, writes: &Receiver<Write>) {
        let mut was_failing = false;
        for first in writes {
            let mut waiting = [first].into_iter().chain(writes.try_iter().take(QUEUE_LENGTH));
            let written = waiting.try_for_each(|write| self.write(write)).and_then(|()| self.store.flush());
            self.failures.inc_by(written.is_err().into());
            match &written {
                Err(error) if !was_failing => tracing::error!("{error}"),
                Ok(()) if was_failing => tracing::info!("the store can be written again"),
                _ => {}
            }
            was_failing = written.is_err();
        }
    }

    fn write(&mut self, write: Write) -> Result<(), StoreError> {
        match write {
            Write::Inputs(inputs, cues, now) => self.history.append_with(&inputs, &cues, now),
            Write::Memory(memory, now) => self.memory.save(memory, now),
        }
    }
}
