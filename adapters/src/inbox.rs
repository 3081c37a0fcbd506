//! The shared buffer in which sources put their readings and their health.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use tokio::sync::watch;
use unstrand_model::agent::AgentStatus;
use unstrand_model::entity::NodeId;
use unstrand_model::message::{Command, Fault, Feedback, Inputs, Priorities, Sample};
use unstrand_model::problem::printable;
use unstrand_model::signal::SignalId;
use unstrand_model::time::{Span, Time};

use crate::clock::Clock;
use crate::command_router::CommandRouter;
use crate::job_board::JobBoard;
use crate::latest_queue::{Fence, LatestQueue};

/// Beyond this many waiting samples, or three for each signal if that is more, only each signal's newest is
/// kept.
const MAX_WAITING: usize = 500_000;
const MAX_JOB_UPDATES: usize = 1_000_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SourceStatus {
    Starting,
    Up,
    /// What went wrong, and what to check.
    Down(String),
}

#[derive(Clone)]
pub struct Inbox {
    contents: Arc<Mutex<Contents>>,
    /// The job board has its own lock, since merging the jobs of a large site is slow.
    board: Arc<Mutex<JobBoard>>,
    changes: watch::Sender<()>,
}

#[derive(Default)]
struct Contents {
    inputs: Inputs,
    feedback: Feedback,
    received: u64,
    dropped: u64,
    sources: IndexMap<String, SourceStatus>,
    notes: HashMap<SignalId, String>,
    /// The number of signals that had samples waiting when samples were last dropped.
    signals: usize,
}

impl Contents {
    /// Keeps each signal's newest sample, so that a flood on one point cannot push out another point's
    /// reading.
    fn keep_the_newest(&mut self) {
        let (samples, mut seen) = (&mut self.inputs.samples, HashSet::default());
        let before = samples.len();
        samples.reverse();
        samples.retain(|sample| seen.insert(sample.signal));
        samples.reverse();
        (self.signals, self.dropped) = (samples.len(), self.dropped + (before - samples.len()) as u64);
    }
}

impl Default for Inbox {
    fn default() -> Self {
        Self { contents: Arc::default(), board: Arc::default(), changes: watch::Sender::new(()) }
    }
}

impl Inbox {
    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Everything that has arrived since the last call.
    pub fn take(&self) -> Inputs {
        self.take_all().0
    }

    /// Like `take`, but with the feedback. Both are taken together, so an agent's status never precedes its
    /// readings.
    pub fn take_all(&self) -> (Inputs, Feedback) {
        let job_updates = self.board.lock().unwrap_or_else(PoisonError::into_inner).take_changes();
        let (mut inputs, feedback) = self.take_arrivals();
        inputs.append(job_updates.unwrap_or_default());
        (inputs, feedback)
    }

    /// Like `take_all`, but without the changes in the schedulers' job lists.
    pub fn take_arrivals(&self) -> (Inputs, Feedback) {
        let mut contents = self.contents();
        (std::mem::take(&mut contents.inputs), std::mem::take(&mut contents.feedback))
    }

    /// A receiver that is marked as changed whenever something arrives.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Adds the jobs and their progress, and ignores any samples. Returns whether there was room for them.
    pub fn add_jobs(&self, job_updates: Inputs) -> bool {
        let inputs = &mut self.contents().inputs;
        let has_room = inputs.jobs.len() + inputs.progress.len() < MAX_JOB_UPDATES;
        if has_room {
            inputs.append(Inputs { samples: Vec::new(), ..job_updates });
        }
        has_room
    }

    /// The total number of samples received.
    pub fn received(&self) -> u64 {
        self.contents().received
    }

    pub fn dropped(&self) -> u64 {
        self.contents().dropped
    }

    pub fn sources(&self) -> IndexMap<String, SourceStatus> {
        self.contents().sources.clone()
    }

    /// The source's explanation for each point that has a fault.
    pub fn notes(&self) -> HashMap<SignalId, String> {
        self.contents().notes.clone()
    }

    /// Returns once `condition` holds, testing it whenever something arrives.
    pub async fn wait_until(&self, mut condition: impl FnMut(&Self) -> bool) {
        let mut changes = self.changes.subscribe();
        while !condition(self) && changes.changed().await.is_ok() {}
    }

    pub(crate) fn sender(&self, source: &str, clock: Clock) -> SampleSender {
        self.contents().sources.insert(source.into(), SourceStatus::Starting);
        SampleSender {
            inbox: self.clone(),
            source: source.into(),
            clock,
            queue: None,
            router: None,
            left_out: Arc::default(),
        }
    }
}

/// What is wrong with a value, and what to check.
pub type Flaw = (Fault, String);
pub type Reading = Result<f64, Flaw>;

/// Turns a value and its age, or a fault, into the sample and note that [`SampleSender::send`] takes.
pub(crate) fn sample_with_note(
    signal: SignalId,
    read: Result<(f64, Span), Flaw>,
    now: Time,
    fresh_for: Span,
) -> (Sample, Option<String>) {
    match read {
        Ok((value, age)) => (Sample { signal, time: now - age, value: Ok(value), fresh_for }, None),
        Err((fault, note)) => (Sample { signal, time: now, value: Err(fault), fresh_for }, Some(note)),
    }
}

/// The handle through which one source sends to the inbox.
#[derive(Clone)]
pub struct SampleSender {
    pub inbox: Inbox,
    pub source: String,
    pub clock: Clock,
    /// The source's commands. This is `None` unless the source may write.
    pub(crate) queue: Option<LatestQueue<Command>>,
    /// Receives each feed power reading before the inbox does. This is `None` unless writing is enabled.
    pub(crate) router: Option<CommandRouter>,
    /// The signals that the source can read but does not supply. Their samples are discarded.
    pub(crate) left_out: Arc<HashSet<SignalId>>,
}

impl SampleSender {
    /// Each sample comes with an optional note. `None` clears the point's previous note.
    pub fn send(&self, samples: impl IntoIterator<Item = (Sample, Option<String>)>) {
        let mut contents = self.inbox.contents();
        for (sample, note) in
            samples.into_iter().filter(|(sample, _)| !self.left_out.contains(&sample.signal))
        {
            if let Some(router) = self.router.as_ref().filter(|_| sample.metered_feed().is_some()) {
                router.on_feed_power(sample, self.clock.now());
            }
            match note {
                Some(note) => contents.notes.insert(sample.signal, printable(&note)),
                None if contents.notes.is_empty() => None,
                None => contents.notes.remove(&sample.signal),
            };
            contents.inputs.samples.push(sample);
            contents.received += 1;
        }
        if contents.inputs.samples.len() > MAX_WAITING.max(3 * contents.signals) {
            contents.keep_the_newest();
        }
        drop(contents);
        self.inbox.changes.send_replace(());
    }

    /// Like `send`, for readings that were all taken just now.
    pub fn send_now(&self, fresh_for: Span, readings: impl IntoIterator<Item = (SignalId, Reading)>) {
        let now = self.clock.now();
        self.send(readings.into_iter().map(|(signal, reading)| {
            sample_with_note(signal, reading.map(|value| (value, Span::ZERO)), now, fresh_for)
        }));
    }

    pub fn can_write(&self) -> bool {
        self.queue.is_some()
    }

    /// The command that has waited longest, if there is any.
    pub fn next_command(&self) -> Option<Command> {
        self.queue.as_ref()?.try_take(|_| true)
    }

    pub fn fence(&self) -> Fence {
        self.queue.as_ref().map(|queue| queue.fence.clone()).unwrap_or_default()
    }

    pub(crate) fn update_board(&self, change: impl FnOnce(&mut JobBoard)) {
        change(&mut self.inbox.board.lock().unwrap_or_else(PoisonError::into_inner));
    }

    /// Passes on an agent's status. Call this after sending the readings that came with the status.
    pub fn send_agent_status(&self, node: NodeId, status: AgentStatus) {
        if self.can_write() {
            let statuses = &mut self.inbox.contents().feedback.agents;
            statuses.drain(..if statuses.len() < MAX_WAITING { 0 } else { MAX_WAITING / 2 });
            statuses.push((node, status));
            self.inbox.changes.send_replace(());
        }
    }

    /// Passes on who commands a setpoint. Call this before sending the reading that came with it.
    pub fn send_priorities(&self, point: SignalId, priorities: Priorities) {
        if self.can_write() {
            self.inbox.contents().feedback.priorities.insert(point, priorities);
        }
    }

    pub fn refuse(&self, point: SignalId, why: &str) {
        if self.can_write() {
            self.inbox.contents().feedback.refusals.push((point, printable(why)));
        }
    }

    pub fn up(&self) {
        if self.set_status(SourceStatus::Up) {
            tracing::info!(source = self.source, "source is up");
        }
    }

    /// Polls for ever. A failed poll is not retried early, since a scheduler that does not answer may be
    /// overloaded.
    pub async fn poll<Read>(&self, every: Span, read: impl Fn() -> Read)
    where
        Read: Future<Output = Result<(), String>>,
    {
        loop {
            let next = self.clock.now() + every;
            read().await.map_or_else(|why| self.down(why), |()| self.up());
            self.clock.sleep_until(next).await;
        }
    }

    pub fn down(&self, why: String) {
        let why = printable(&why);
        if self.set_status(SourceStatus::Down(why.clone())) {
            tracing::warn!(source = self.source, "source is down: {why}");
        }
    }

    /// Returns whether the status changed.
    fn set_status(&self, status: SourceStatus) -> bool {
        let is_changed =
            self.inbox.contents().sources.insert(self.source.clone(), status.clone()) != Some(status);
        if is_changed {
            self.inbox.changes.send_replace(());
        }
        is_changed
    }
}

#[cfg(test)]
mod tests {
    use unstrand_model::entity::FeedId;
    use unstrand_model::signal::Signal;

    use super::*;

    #[test]
    fn a_flood_on_one_point_keeps_the_newest_of_every_point_and_counts_the_rest() {
        let (inbox, [quiet, loud]) =
            (Inbox::default(), [0, 1].map(|feed| Signal::Power.of(FeedId::new(feed))));
        let sender = inbox.sender("meters", Clock::driven(Time(0)).0);
        sender.send_now(Span::ZERO, [(quiet, Ok(7.0))]);
        sender.send_now(Span::ZERO, (1..=MAX_WAITING).map(|count| (loud, Ok(count as f64))));
        let kept: Vec<_> = inbox.take().samples.iter().map(|sample| (sample.signal, sample.value)).collect();
        assert_eq!(kept, [(quiet, Ok(7.0)), (loud, Ok(MAX_WAITING as f64))]);
        assert_eq!((inbox.received(), inbox.dropped()), (MAX_WAITING as u64 + 1, MAX_WAITING as u64 - 1));
    }
}
