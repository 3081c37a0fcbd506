//! Stores the journal on a thread of its own, so that a slow disk delays no protective write.

use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;

use unstrand_adapters::kubernetes::Election;
use unstrand_model::journal::Batch;
use unstrand_model::site::Retention;
use unstrand_store::Store;

use super::control_loop::Message;

pub(super) struct Journal {
    /// The channel is unbounded, because the dispatcher limits the number of batches in flight.
    batches: Sender<(Batch, Option<u64>)>,
    thread: JoinHandle<()>,
}

impl Journal {
    pub fn start(
        store: Store,
        retention: Retention,
        election: Option<Election>,
        answers: Sender<Message>,
    ) -> std::io::Result<Self> {
        let (batches, queue) = channel::<(Batch, Option<u64>)>();
        let store_each = move || {
            for (mut batch, term) in queue {
                let share_error = election
                    .as_ref()
                    .zip(term)
                    .and_then(|(election, term)| election.share(term, &batch).err());
                // If sharing failed, the entries are left out, because they will be sent again. The rest of
                // the batch is still stored, so that a stop is on the local disk in the meantime.
                batch.entries.retain(|_| share_error.is_none());
                let store_error = store.journal(&batch, retention).err().map(|error| error.to_string());
                drop(answers.send(Message::Journalled(batch.number, share_error.or(store_error))));
            }
        };
        Ok(Self { batches, thread: std::thread::Builder::new().name("journal".into()).spawn(store_each)? })
    }

    /// Queues a batch. If `term` is set, this is the active controller of a pair, and the batch counts as
    /// stored only once it has also been shared with the standby.
    pub fn store(&self, batch: Batch, term: Option<u64>) {
        drop(self.batches.send((batch, term)));
    }

    /// Returns once every batch is stored.
    pub fn finish(self) {
        drop(self.batches);
        if self.thread.join().is_err() {
            tracing::error!("the journal's writer did not stop cleanly");
        }
    }
}
