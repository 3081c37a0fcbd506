//! For tests: a short stored history, and a way to abandon a request in the middle of its replay.

use std::cell::Cell;
use std::path::Path;
use std::sync::{Arc, mpsc};

use tempfile::TempDir;
use tokio::sync::{Notify, oneshot};
use unstrand_model::message::{Inputs, Sample};
use unstrand_model::time::{Span, Time};
use unstrand_model::yaml::Document;
use unstrand_store::Store;

use super::review::Request;
use crate::setup::Setup;

pub(super) const START: Time = Time(1_772_366_400_000);
pub(super) const RECORDS: i64 = 20;
const INTERVAL: Span = Span::minutes(1);
/// The replay pauses after this many records.
const PAUSE_AFTER: i64 = 5;

pub(super) struct TestHistory {
    pub setup: Setup,
    pub store: Store,
    _folder: TempDir,
}

impl TestHistory {
    pub fn new() -> Self {
        let text = "name: test\nfeeds: [{ id: f, limit: 100 kW }]".to_owned();
        let setup =
            Setup::from_document(&Document::parse(Path::new("site.yaml"), text).unwrap(), None).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        let mut writer = store.history(setup.site.clone()).writer().unwrap();
        let signal = setup.site.find_point("f.power").unwrap();
        for time in (0..RECORDS).map(|record| START + INTERVAL * record) {
            let samples = vec![Sample { signal, time, value: Ok(50e3), fresh_for: INTERVAL * 3 }];
            writer.append(&Inputs { samples, ..Inputs::default() }, time).unwrap();
        }
        writer.finish().unwrap();
        Self { setup, store, _folder: folder }
    }

    /// A request just after the last record.
    pub fn request(&self, last: Span) -> Request {
        let end = START + INTERVAL * RECORDS;
        Request {
            start: end - last,
            end,
            live: Arc::default(),
            policies: Arc::default(),
            closed_feeds: Vec::new(),
        }
    }
}

pub(super) struct ReplaySide {
    paused: Arc<Notify>,
    resume: mpsc::Receiver<()>,
    /// Whether the replay failed, and how often it asked whether to continue.
    outcome: oneshot::Sender<(bool, i64)>,
}

pub(super) struct CallerSide {
    paused: Arc<Notify>,
    resume: mpsc::Sender<()>,
    outcome: oneshot::Receiver<(bool, i64)>,
}

pub(super) fn pause() -> (ReplaySide, CallerSide) {
    let (paused, resume, outcome) = (Arc::new(Notify::new()), mpsc::channel(), oneshot::channel());
    (
        ReplaySide { paused: paused.clone(), resume: resume.1, outcome: outcome.0 },
        CallerSide { paused, resume: resume.0, outcome: outcome.1 },
    )
}

impl ReplaySide {
    /// Runs `replay`, and holds it after a few records until the request has been dropped.
    pub fn run<T>(
        self,
        should_continue: &dyn Fn() -> bool,
        replay: impl FnOnce(&dyn Fn() -> bool) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let calls = Cell::new(0);
        let result = replay(&|| {
            calls.set(calls.get() + 1);
            if calls.get() == PAUSE_AFTER {
                self.paused.notify_one();
                self.resume.recv().unwrap();
            }
            should_continue()
        });
        self.outcome.send((result.is_err(), calls.get())).unwrap();
        result
    }
}

/// Drops `request` while its replay is held, as the server does when a client leaves, and asserts that the replay stops.
pub(super) async fn abandon(request: impl Future, caller: CallerSide) {
    tokio::select! {
        _ = request => panic!("the request ended before the pause"),
        () = caller.paused.notified() => {}
    }
    caller.resume.send(()).unwrap();
    let (has_failed, calls) = caller.outcome.await.unwrap();
    // The replay asks once or twice more, to tell why it has ended.
    assert!(has_failed && calls <= PAUSE_AFTER + 2, "failed: {has_failed}, after {calls} calls");
}
