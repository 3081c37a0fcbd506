//! Runs one engine through the recorded events.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use unstrand_controller::policy::{PolicyFile, RunMode};
use unstrand_controller::recording::{HistoryPosition, RecordedEvent, ReplayHeader, Versions};
use unstrand_controller::state::{Ingest, State, WindowSpec};
use unstrand_controller::{Engine, Event};
use unstrand_model::message::Inputs;
use unstrand_model::problem::FileError;
use unstrand_model::signal::SignalId;
use unstrand_model::site::{Params, SiteFile};
use unstrand_model::time::Time;
use unstrand_model::yaml::Document;

use super::ReplayError;
use crate::error::StoreError;
use crate::history::History;
use crate::store::Store;

/// The replacement for the recorded policies, and optionally for their parameters.
#[derive(Clone, Copy)]
pub(super) struct Edit<'a> {
    pub policies: &'a [PolicyFile],
    pub params: Option<&'a Params>,
}

pub(super) struct Rerun {
    pub engine: Engine,
    pub history: History,
    /// Whether this engine has received all the inputs that the daemon had.
    pub is_exact: bool,
    is_edited: bool,
    points: Vec<SignalId>,
    filled: Vec<WindowSpec>,
}

impl Rerun {
    /// Builds an engine in the state that the daemon's engine had at `place`.
    pub fn begin(
        store: &Store,
        place: HistoryPosition,
        replay_header: &ReplayHeader,
        edit: Option<Edit>,
    ) -> Result<Self, ReplayError> {
        let unreadable = |why: String| {
            ReplayError::Refused(format!(
                "the site file of that time cannot be read: {why}; choose a later period"
            ))
        };
        let text = store.text(&replay_header.site)?.ok_or_else(|| unreadable("it was not stored".into()))?;
        let document =
            Document::parse(Path::new("site.yaml"), text).map_err(|error| unreadable(error.one_line()))?;
        let mut site =
            SiteFile::from_document(&document).map_err(|errors| unreadable(errors.to_string()))?.site;
        edit.and_then(|edit| edit.params).into_iter().for_each(|params| site.params.clone_from(params));

        let (site, now) = (Arc::new(site), Time(replay_header.time));
        let (history, points) = (
            store.history(site.clone()).with_optional(replay_header.optional.of(&site).into()),
            replay_header.points.of(&site),
        );
        let recorded = files(&history, &replay_header.policies)?;
        let mut engine = Engine::new(site, edit.map_or(&recorded, |edit| edit.policies), &points);
        let is_exact = match &replay_header.start {
            Some((fill, _)) => engine.restore_state(|state| history.refill(state, *fill))?,
            None => {
                let before = history.between(HistoryPosition::default(), place);
                engine.restore_state(|state| before.fill_windows(state, now)).map(|_| false)?
            }
        };

        let ledger = store.ledger_with_memory(now, now)?;
        engine.restore_state(|state| state.restore_cooling_model(&ledger));
        let saved_results = replay_header
            .start
            .as_ref()
            .and_then(|(_, saved_results)| serde_json::from_str(saved_results).ok());
        engine.restore_results(saved_results.unwrap_or_default(), now);
        replay_header.actuation.iter().for_each(|change| engine.replay_actuation(change));
        Ok(Self { engine, history, is_exact, is_edited: edit.is_some(), points, filled: Vec::new() })
    }

    /// `inputs` is the part of the record that belongs to this event.
    pub fn play(&mut self, event: &RecordedEvent, inputs: &Inputs, now: Time) -> Result<(), StoreError> {
        match event {
            RecordedEvent::Actuation(change) => self.engine.replay_actuation(change),
            RecordedEvent::FastIngest { time, .. } => self.step(
                Event { arrived: Some((Cow::Borrowed(inputs), Ingest::Fast)), ..Event::default() },
                Time(*time),
            ),
            RecordedEvent::Recall(values) => self.engine.replay_recall(values),
            RecordedEvent::FullIngest => self.step(Event::readings(inputs), now),
            RecordedEvent::Policies(_) if self.is_edited => {}
            RecordedEvent::Policies(versions) => self.engine.load_policies(&files(&self.history, versions)?),
            RecordedEvent::WindowsFilled(windows, fill) => {
                let mut state = self.empty_state(
                    windows.iter().filter_map(|window| window.spec(&self.history.site)).collect(),
                );
                self.is_exact &= self.history.refill(&mut state, *fill)?;
                self.engine.adopt_windows(state, *fill);
            }
            RecordedEvent::Tick { .. } => self.step(Event::tick(RunMode::Bounded), now),
        }
        Ok(())
    }

    /// Fills the windows that only the edited policies read, from the history before `place`.
    pub fn fill_extra_windows(&mut self, recorded: &Self, place: HistoryPosition) -> Result<(), StoreError> {
        let mut new = self.engine.state().windows().to_vec();
        new.retain(|spec| !self.filled.contains(spec) && !recorded.engine.state().windows().contains(spec));
        if !new.is_empty() {
            self.filled.extend(&new);
            let (mut state, now) = (self.empty_state(new), self.engine.state().now());
            let fill =
                self.history.between(HistoryPosition::default(), place).fill_windows(&mut state, now)?;
            self.engine.adopt_windows(state, fill);
        }
        Ok(())
    }

    fn step(&mut self, event: Event, now: Time) {
        self.engine.step(event, now, &mut drop);
    }

    fn empty_state(&self, windows: Vec<WindowSpec>) -> State {
        self.engine.state().for_backfill(&self.points, windows)
    }
}

fn files(history: &History, versions: &Versions) -> Result<Vec<PolicyFile>, StoreError> {
    let file = |(name, version): &(String, Option<Arc<str>>)| {
        let text = version.as_ref().map(|version| history.store.text(version)).transpose()?.flatten();
        let file = PolicyFile::new(name, "");
        Ok(PolicyFile {
            text: text.ok_or_else(|| FileError::new(&file.path, None, "could not be read")),
            ..file
        })
    };
    versions.iter().map(file).collect()
}
