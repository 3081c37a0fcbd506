//! The way from the controller to the sources that write. A dry run has none.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use tokio::sync::watch;
use unstrand_controller::input::Command;
use unstrand_controller::signal::{Signal, SignalId};

/// What has waited longer rests on readings that are no longer fresh, and is dropped.
const LONGEST_WAIT: Duration = Duration::from_secs(3);

/// By point, or for an agent by its node's `power_cap`.
#[derive(Default)]
pub struct Outbox(pub(crate) HashMap<SignalId, Mailbox<Command>>);

impl Outbox {
    /// Never waits.
    pub fn send(&self, command: Command) {
        let key = match command {
            Command::Set { point, .. } => point,
            Command::Agent { node, .. } => Signal::PowerCap.of(node),
        };
        self.0.get(&key).into_iter().for_each(|mailbox| mailbox.put(key, command.clone()));
    }
}

/// Holds only the latest message for each point, so that an outage leaves no queue of old ones.
#[derive(Clone)]
pub(crate) struct Mailbox<T> {
    waiting: Arc<Mutex<IndexMap<SignalId, (T, Instant)>>>,
    bell: watch::Sender<()>,
}

impl<T> Mailbox<T> {
    pub fn new() -> Self {
        Self { waiting: Arc::default(), bell: watch::Sender::new(()) }
    }

    pub fn put(&self, key: SignalId, message: T) {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner).insert(key, (message, Instant::now()));
        self.bell.send_replace(());
    }

    pub fn try_take(&self, is_mine: impl Fn(SignalId) -> bool) -> Option<T> {
        let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        let mut mine = waiting.extract_if(.., |&key, _| is_mine(key)).map(|(_, message)| message);
        mine.find(|(_, since)| since.elapsed() < LONGEST_WAIT).map(|(message, _)| message)
    }
}

/// Waits for ever where there is no mailbox. Nothing is lost if it is cancelled.
pub(crate) async fn next<T>(mailbox: Option<&Mailbox<T>>, is_mine: impl Fn(SignalId) -> bool) -> T {
    let Some(mailbox) = mailbox else { return std::future::pending().await };
    let mut bell = mailbox.bell.subscribe();
    loop {
        if let Some(message) = mailbox.try_take(&is_mine) {
            return message;
        }
        _ = bell.changed().await;
    }
}
