//! Stores the journal on a thread of its own, so that a slow disk delays no protective write.

use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;

use unstrand_adapters::kubernetes::Election;
use unstrand_model::journal::Batch;
use unstrand_model::site::Retention;
use unstrand_store::Store;

use super::control_loop::Message;

pub(super) struct Journal {
    /// The dispatcher bounds how many are on their way.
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
                let unshared = election
                    .as_ref()
                    .zip(term)
                    .and_then(|(election, term)| election.share(term, &batch).err());
                // The entries of a batch that fails come again, but a stop should be on this disk meanwhile.
                batch.entries.retain(|_| unshared.is_none());
                let unstored = store.journal(&batch, retention).err().map(|error| error.to_string());
                drop(answers.send(Message::Journalled(batch.number, unshared.or(unstored))));
            }
        };
        Ok(Self { batches, thread: std::thread::Builder::new().name("journal".into()).spawn(store_each)? })
    }

    /// With the `term` of an active controller, it counts as stored only once the standby could know of it too.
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
