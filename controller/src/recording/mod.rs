//! Records the engine's inputs and events, so that a replay can repeat them on another engine.

mod actuation_change;
mod derived;
mod fill;
mod format;

use std::sync::Arc;

use ring::digest::{SHA256, digest};
use unstrand_model::journal::Remembered;
use unstrand_model::message::{Inputs, Sample};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::time::{Span, Time};
use unstrand_model::version;

pub use self::actuation_change::ActuationChange;
pub use self::derived::{DerivedValues, EntityValues};
pub use self::fill::{HistoryPosition, WindowFill};
use self::format::PointList;
pub use self::format::{
    RecalledValues, RecordedEvent, RecordedWindow, Recording, ReplayHeader, SavedResults, Versions,
};
use crate::actuation::Actuation;
use crate::plan::Plan;
use crate::policy::{Policies, PolicyFile};
use crate::state::{Ingest, State, WindowSpec};

/// The interval between replay headers, which are the points at which a replay can begin.
const HEADER_INTERVAL: Span = Span::minutes(5);
/// All open jobs are listed again this often, so that a replay that begins anywhere soon knows them.
pub const JOB_LIST_INTERVAL: Span = Span::minutes(5);

/// One entry of the history. A record ends with each step that has a full ingest.
pub struct Record {
    pub inputs: Inputs,
    pub recording: Recording,
}

pub(crate) struct Recorder {
    site_text: Arc<str>,
    points: PointList,
    optional_points: PointList,
    derives_dew_point: bool,
    /// The actuation as it was last recorded.
    actuation: Actuation,
    last_header: Time,
    jobs_listed: Option<Time>,
    /// The record being built: the samples of the fast ingests so far, and the events in that time.
    samples: Vec<Sample>,
    recording: Recording,
    /// The most samples that a recent record had.
    usual_samples: usize,
    /// Job updates, which protection does not need, wait here for the next full ingest.
    deferred: Inputs,
}

impl Recorder {
    pub fn new(
        site_text: Arc<str>,
        points: &[SignalId],
        start: (WindowFill, String),
        state: &State,
        policies: &Policies,
    ) -> Self {
        let mut recorder = Self {
            site_text,
            points: PointList::new(points),
            optional_points: PointList::new(&state.allowed()),
            derives_dew_point: points.iter().all(|point| point.signal != Signal::DewPoint),
            actuation: Actuation::new(state.site()),
            last_header: state.now(),
            jobs_listed: None,
            samples: Vec::new(),
            recording: Recording::default(),
            usual_samples: 0,
            deferred: Inputs::default(),
        };
        recorder.add_header(state, policies, true, Some(start));
        recorder
    }

    /// Records the ingest, and returns the inputs that the state should ingest now.
    pub fn before_ingest(
        &mut self,
        mut inputs: Inputs,
        depth: Ingest,
        now: Time,
        actuation: &Actuation,
    ) -> Inputs {
        match depth {
            Ingest::Fast => {
                let samples = std::mem::take(&mut inputs.samples);
                self.add(RecordedEvent::FastIngest { time: now.0, samples: samples.len() }, actuation);
                self.deferred.append(inputs);
                Inputs { samples, ..Inputs::default() }
            }
            Ingest::Full => {
                self.add(RecordedEvent::FullIngest, actuation);
                self.deferred.append(inputs);
                std::mem::take(&mut self.deferred)
            }
        }
    }

    /// After a full ingest, returns all the inputs of the record.
    pub fn after_ingest(&mut self, mut inputs: Inputs, depth: Ingest, state: &State) -> Option<Inputs> {
        if depth == Ingest::Fast || !self.samples.is_empty() {
            self.gather(&mut inputs.samples);
            if depth == Ingest::Fast {
                return None;
            }
            inputs.samples = std::mem::take(&mut self.samples);
        }
        self.usual_samples = inputs.samples.len().max(self.usual_samples - self.usual_samples / 16);
        if state.jobs().has_source()
            && self.jobs_listed.is_none_or(|listed| state.now() - listed >= JOB_LIST_INTERVAL)
        {
            self.jobs_listed = Some(state.now());
            let jobs = state.jobs().iter().map(|(_, job)| job.clone()).collect();
            self.deferred = Inputs { jobs, has_every_job: true, ..Inputs::default() };
        }
        Some(inputs)
    }

    /// A large site's record takes tens of megabytes, so its list gets only a little more room than it will need.
    fn gather(&mut self, samples: &mut Vec<Sample>) {
        let needed = self.samples.len() + samples.len();
        if needed > self.samples.capacity() {
            let room = needed.max(self.usual_samples);
            self.samples.reserve_exact(room + room / 8 - self.samples.len());
        }
        self.samples.append(samples);
    }

    pub fn finish_record(&mut self, inputs: Inputs, state: &State, policies: &Policies) -> Record {
        let is_tick = self.recording.events.iter().any(|event| matches!(event, RecordedEvent::Tick { .. }));
        let derived = Some(DerivedValues::of(state, is_tick, self.derives_dew_point));
        let recording = Recording { derived, ..std::mem::take(&mut self.recording) };
        if state.now() - self.last_header >= HEADER_INTERVAL {
            self.add_header(state, policies, false, None);
        }
        Record { inputs, recording }
    }

    pub fn on_tick(&mut self, fingerprint: u64, actuation: &Actuation) {
        self.add(RecordedEvent::Tick { fingerprint }, actuation);
    }

    pub fn on_recall(&mut self, values: &[(SignalId, Remembered)]) {
        self.recording
            .events
            .extend((!values.is_empty()).then(|| RecordedEvent::Recall(RecalledValues::new(values))));
    }

    pub fn on_policies(&mut self, files: &[PolicyFile], actuation: &Actuation) {
        let versions = self.keep_texts(files);
        self.add(RecordedEvent::Policies(versions), actuation);
    }

    pub fn on_windows_filled(&mut self, windows: &[WindowSpec], fill: WindowFill, actuation: &Actuation) {
        self.add(
            RecordedEvent::WindowsFilled(windows.iter().map(RecordedWindow::new).collect(), fill),
            actuation,
        );
    }

    /// Adds a header after a lost record, because a replay cannot cross the gap and must restart after it.
    pub fn on_record_lost(&mut self, state: &State, policies: &Policies) {
        self.add_header(state, policies, true, None);
    }

    /// Records an event. Any change of the actuation is recorded first, since the event depends on it.
    fn add(&mut self, event: RecordedEvent, actuation: &Actuation) {
        if let Some(change) = ActuationChange::between(&self.actuation, actuation) {
            change.apply(&mut self.actuation);
            self.recording.events.push(RecordedEvent::Actuation(change));
        }
        self.recording.events.push(event);
    }

    fn add_header(
        &mut self,
        state: &State,
        policies: &Policies,
        is_break: bool,
        start: Option<(WindowFill, String)>,
    ) {
        self.recording.texts.push(self.site_text.clone());
        self.last_header = state.now();
        // A replay that begins here may not reach back to the last reading of a silent point.
        let silent = state.remembered().iter().filter(|(point, _)| state.value(**point).is_none());
        self.on_recall(&Vec::from_iter(silent.map(|(&point, &remembered)| (point, remembered))));
        self.recording.replay_header = Some(ReplayHeader {
            time: state.now().0,
            is_break,
            site: version::of(&*self.site_text),
            policies: self.keep_texts(&policies.running()),
            points: self.points.clone(),
            optional: self.optional_points.clone(),
            actuation: ActuationChange::between(&Actuation::new(state.site()), &self.actuation),
            start,
        });
    }

    fn keep_texts(&mut self, files: &[PolicyFile]) -> Versions {
        self.recording.texts.extend(files.iter().filter_map(|file| file.text.as_deref().ok().map(Arc::from)));
        files.iter().map(|file| (file.name.clone(), file.version())).collect()
    }
}

/// A hash of the findings and the planned values, by which a replay tells whether it decided as the daemon
/// did.
pub(crate) fn fingerprint(policies: &Policies, plan: &Plan) -> u64 {
    let mut bytes = Vec::new();
    let number = |value: Option<f64>| value.map_or(u64::MAX, f64::to_bits).to_le_bytes();
    for finding in policies.findings() {
        let watts = [finding.stranded_watts, finding.wasted_watts].map(number);
        for part in [finding.id.as_bytes(), finding.message.as_bytes(), watts.as_flattened()] {
            bytes.extend(part);
        }
    }
    for ((kind, target), step) in plan.moves.iter() {
        bytes.extend([kind as u8, target.kind() as u8]);
        bytes.extend(
            [(target.index() as u64).to_le_bytes(), number(step.from), number(step.to)].as_flattened(),
        );
    }
    digest(&SHA256, &bytes).as_ref().first_chunk().copied().map_or(0, u64::from_le_bytes)
}
