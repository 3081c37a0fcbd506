//! A queue of outgoing messages that keeps only the latest for each key.

use std::collections::VecDeque;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio::sync::watch;
use unstrand_model::signal::SignalId;

/// A message that has waited longer than this is dropped, because it is based on stale readings.
const MAX_WAIT: Duration = Duration::from_secs(3);

/// The deadline until which commands may be sent. It depends only on the clock, so it also stops a process
/// that resumes from a pause and has not yet noticed. By default there is no deadline.
#[derive(Clone, Default)]
pub struct Fence(Arc<Mutex<Option<Instant>>>);

impl Fence {
    pub(crate) fn close_at(&self, time: Instant) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(time);
    }

    pub(crate) fn is_open(&self) -> bool {
        self.is_open_at(Instant::now())
    }

    pub(crate) fn is_open_at(&self, time: Instant) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).is_none_or(|closing| time < closing)
    }
}

/// Holds only the latest message for each key (usually a point), so that an outage leaves no backlog.
#[derive(Clone)]
pub(crate) struct LatestQueue<T, K = SignalId> {
    waiting: Arc<Mutex<Waiting<T, K>>>,
    wakeup: watch::Sender<()>,
    pub fence: Fence,
}

struct Waiting<T, K> {
    messages: HashMap<(K, Urgency), (T, Instant)>,
    order: VecDeque<(K, Urgency)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Urgency {
    Ordinary,
    Urgent,
}

impl<T, K: Copy + Eq + Hash> LatestQueue<T, K> {
    pub fn new() -> Self {
        Self::behind(Fence::default())
    }

    pub fn behind(fence: Fence) -> Self {
        let waiting = Waiting { messages: HashMap::default(), order: VecDeque::new() };
        Self { waiting: Arc::new(waiting.into()), wakeup: watch::Sender::new(()), fence }
    }

    fn waiting(&self) -> MutexGuard<'_, Waiting<T, K>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn put(&self, key: K, message: T) {
        let (mut waiting, key) = (self.waiting(), (key, Urgency::Ordinary));
        if waiting.messages.insert(key, (message, Instant::now())).is_none() {
            waiting.order.push_back(key);
        }
        self.wakeup.send_replace(());
    }

    /// Queues a message ahead of all the waiting ones. It replaces those with its key, but a later ordinary message does
    /// not replace it: a cut lowers every cap of a node, and the order that follows may name only some of them.
    pub fn put_first(&self, key: K, message: T) {
        let mut waiting = self.waiting();
        let ordinary = waiting.messages.remove(&(key, Urgency::Ordinary));
        if waiting.messages.insert((key, Urgency::Urgent), (message, Instant::now())).or(ordinary).is_some() {
            waiting.order.retain(|other| other.0 != key);
        }
        waiting.order.push_front((key, Urgency::Urgent));
        self.wakeup.send_replace(());
    }

    pub fn try_take(&self, is_mine: impl Fn(K) -> bool) -> Option<T> {
        let Waiting { messages, order } = &mut *self.waiting();
        loop {
            let key = order.remove(order.iter().position(|entry| is_mine(entry.0))?)?;
            let (message, since) = messages.remove(&key)?;
            if since.elapsed() < MAX_WAIT && self.fence.is_open() {
                return Some(message);
            }
        }
    }
}

/// Waits for the next message, or for ever if there is no queue. This is cancellation-safe.
pub(crate) async fn next<T, K: Copy + Eq + Hash>(
    queue: Option<&LatestQueue<T, K>>,
    is_mine: impl Fn(K) -> bool,
) -> T {
    let Some(queue) = queue else { return std::future::pending().await };
    let mut wakeup = queue.wakeup.subscribe();
    loop {
        if let Some(message) = queue.try_take(&is_mine) {
            return message;
        }
        _ = wakeup.changed().await;
    }
}

#[cfg(test)]
mod tests {
    use unstrand_model::entity::GpuId;
    use unstrand_model::signal::Signal;

    use super::*;

    #[test]
    fn the_latest_message_keeps_its_place_an_urgent_one_goes_first_whatever_follows_and_none_passes_a_closed_fence()
     {
        let (queue, key) = (LatestQueue::new(), |gpu| Signal::PowerCap.of(GpuId::new(gpu)));
        [(0, 'a'), (1, 'b'), (2, 'c'), (0, 'd')]
            .into_iter()
            .for_each(|(gpu, message)| queue.put(key(gpu), message));
        queue.put_first(key(2), 'e');
        queue.put(key(2), 'g');
        assert_eq!(std::iter::from_fn(|| queue.try_take(|_| true)).collect::<String>(), "edbg");
        queue.put(key(0), 'f');
        queue.fence.close_at(Instant::now());
        assert_eq!(queue.try_take(|_| true), None);
    }
}
