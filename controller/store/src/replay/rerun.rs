//! One controller that is put through what the tape says.

use std::path::Path;
use std::sync::Arc;

use unstrand_controller::Controller;
use unstrand_controller::policy::PolicyFile;
use unstrand_controller::recording::{self as tape, HistoryPosition, RecordedEvent, ReplayHeader, Versions};
use unstrand_controller::state::{State, WindowSpec};
use unstrand_model::message::Inputs;
use unstrand_model::problem::FileError;
use unstrand_model::signal::SignalId;
use unstrand_model::site::{Params, SiteFile};
use unstrand_model::time::{Span, Time};
use unstrand_model::yaml::Document;

use super::ReplayError;
use crate::{History, Store, StoreError};

/// What takes the place of the recorded policies, and perhaps of their parameters.
#[derive(Clone, Copy)]
pub(super) struct Edit<'a> {
    pub policies: &'a [PolicyFile],
    pub params: Option<&'a Params>,
}

pub(super) struct Rerun {
    pub controller: Controller,
    pub history: History,
    /// Whether it has had all that the daemon had.
    pub is_exact: bool,
    is_edited: bool,
    points: Vec<SignalId>,
    filled: Vec<WindowSpec>,
}

impl Rerun {
    /// Brings a controller to where the daemon's stood at `place`.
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
        let mut controller =
            Controller::expecting(site, edit.map_or(&recorded, |edit| edit.policies), &points);
        let is_exact = match &replay_header.start {
            Some((fill, _)) => history.refill(&mut controller.state_mut(), *fill)?,
            None => history
                .between(HistoryPosition::default(), place)
                .fill_windows(&mut controller.state_mut(), now)
                .map(|_| false)?,
        };
        controller.observe(&Inputs::default(), now);
        let saved_results = replay_header
            .start
            .as_ref()
            .and_then(|(_, saved_results)| serde_json::from_str(saved_results).ok());
        controller.recall(saved_results.unwrap_or_default());
        replay_header.control.iter().for_each(|change| change.apply(&mut controller.state_mut().control));
        Ok(Self { controller, history, is_exact, is_edited: edit.is_some(), points, filled: Vec::new() })
    }

    /// `inputs` are the cue's own share of the record.
    pub fn play(&mut self, event: &RecordedEvent, inputs: &Inputs, now: Time) -> Result<(), StoreError> {
        match event {
            RecordedEvent::Control(change) => change.apply(&mut self.controller.state_mut().control),
            RecordedEvent::Glance { time, .. } => self.controller.glance(inputs, Time(*time)),
            RecordedEvent::Observe => self.controller.observe(inputs, now),
            RecordedEvent::Policies(_) if self.is_edited => {}
            RecordedEvent::Policies(versions) => {
                self.controller.load_policies(&files(&self.history, versions)?)
            }
            RecordedEvent::Filled(windows, fill) => {
                let spec = |(column, span, quantiles): &(_, i64, bool)| {
                    tape::read(column).map(|(kind, signal)| WindowSpec {
                        kind,
                        signal,
                        span: Span(*span),
                        quantiles: *quantiles,
                    })
                };
                let mut state = self.blank(windows.iter().filter_map(spec).collect());
                self.is_exact &= self.history.refill(&mut state, *fill)?;
                self.controller.adopt_windows(state, *fill);
            }
            RecordedEvent::Tick { .. } => self.controller.tick(),
        }
        Ok(())
    }

    /// Fills the windows that only the edited policies read, from the history before `place`.
    pub fn fill_beyond(&mut self, recorded: &Self, place: HistoryPosition) -> Result<(), StoreError> {
        let mut new = self.controller.state().windows().to_vec();
        new.retain(|spec| {
            !self.filled.contains(spec) && !recorded.controller.state().windows().contains(spec)
        });
        if !new.is_empty() {
            self.filled.extend(&new);
            let (mut state, now) = (self.blank(new), self.controller.state().now());
            let fill =
                self.history.between(HistoryPosition::default(), place).fill_windows(&mut state, now)?;
            self.controller.adopt_windows(state, fill);
        }
        Ok(())
    }

    fn blank(&self, windows: Vec<WindowSpec>) -> State {
        State::keeping(self.controller.state().site().clone(), &self.points, windows)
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
