//! Stores the journal on a thread of its own, so that a slow disk delays no protective write.

use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;

use unstrand_controller::act::Batch;
use unstrand_controller::store::Store;

use super::control_loop::Message;

pub(super) struct Journal {
    /// The dispatcher bounds how many are on their way.
    batches: Sender<Batch>,
    thread: JoinHandle<()>,
}

impl Journal {
    pub fn start(store: Store, answers: Sender<Message>) -> std::io::Result<Self> {
        let (batches, queue) = channel::<Batch>();
        let store_each = move || {
            for batch in queue {
                let failure = store.journal(&batch).err().map(|error| error.to_string());
                drop(answers.send(Message::Journalled(batch.number, failure)));
            }
        };
        Ok(Self { batches, thread: std::thread::Builder::new().name("journal".into()).spawn(store_each)? })
    }

    pub fn store(&self, batch: Batch) {
        drop(self.batches.send(batch));
    }

    /// Returns once every batch is stored.
    pub fn finish(self) {
        drop(self.batches);
        if self.thread.join().is_err() {
            tracing::error!("the journal's writer did not stop cleanly");
        }
    }
}
