//! Notes what is done to a controller. It is stored in postcard, so the order of fields and variants is the format.

mod control_change;
mod fill;
mod saved_results;

use std::collections::BTreeMap;
use std::sync::Arc;

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use unstrand_model::entity::EntityKind;
use unstrand_model::message::{Inputs, Sample};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};
use unstrand_model::version::{self, Version};

pub use self::control_change::ControlChange;
pub use self::fill::{HistoryPosition, WindowFill};
pub use self::saved_results::{SavedResults, StoredProposal};
use crate::Controller;
use crate::policy::PolicyFile;
use crate::state::{Control, State, WindowSpec};

const HEADER_INTERVAL: Span = Span::minutes(5);

/// Each file's name, with its version unless it could not be read.
pub type Versions = Vec<(String, Option<Version>)>;
/// A kind of entity and one of its signals.
pub type Column = (u8, String);

/// What goes with one record of history.
#[derive(Default)]
pub struct Recording {
    /// As things stood before the record.
    pub replay_header: Option<ReplayHeader>,
    pub texts: Vec<Arc<str>>,
    pub events: Vec<RecordedEvent>,
    /// The building's derived signals. Only thinned history keeps them, as it has no inputs to derive them from.
    pub derived: Vec<Sample>,
}

#[derive(Serialize, Deserialize)]
pub enum RecordedEvent {
    Control(ControlChange),
    /// At the next so many of the record's samples.
    Glance {
        time: i64,
        samples: usize,
    },
    /// The rest of the record.
    Observe,
    Policies(Versions),
    /// Windows, each with its span and whether it has quantiles, were filled from history.
    Filled(Vec<(Column, i64, bool)>, WindowFill),
    Tick {
        decided: u64,
    },
}

/// All that a replay needs to begin. Entities go by their place in that version of the site file.
#[derive(Serialize, Deserialize)]
pub struct ReplayHeader {
    pub time: i64,
    pub is_break: bool,
    pub site: Version,
    pub policies: Versions,
    pub points: Points,
    pub optional: Points,
    pub control: Option<ControlChange>,
    /// Where the daemon started: how it filled its windows, and its memory as JSON.
    pub start: Option<(WindowFill, String)>,
}

pub struct Recorder {
    site_text: Arc<str>,
    points: Points,
    optional: Points,
    /// As last noted.
    control: Control,
    recording: Recording,
    set: Time,
}

/// With runs of entities, each from its first to its last.
#[derive(Clone, Serialize, Deserialize)]
pub struct Points(BTreeMap<Column, Vec<(usize, usize)>>);

impl Points {
    fn new(points: &[SignalId]) -> Self {
        let (mut sorted, mut runs) = (points.to_vec(), BTreeMap::<_, Vec<(usize, usize)>>::new());
        sorted.sort_unstable();
        for SignalId { entity, signal } in sorted {
            let runs = runs.entry((entity.kind(), signal)).or_default();
            match runs.last_mut() {
                Some(run) if entity.index() <= run.1 + 1 => run.1 = entity.index(),
                _ => runs.push((entity.index(), entity.index())),
            }
        }
        Self(runs.into_iter().map(|((kind, signal), runs)| (column(kind, signal), runs)).collect())
    }

    pub fn of(&self, site: &Site) -> Vec<SignalId> {
        let mut points = Vec::new();
        for ((kind, signal), runs) in self.0.iter().filter_map(|(column, runs)| Some((read(column)?, runs))) {
            let indices = runs.iter().flat_map(|&(first, last)| first..site.count(kind).min(last + 1));
            points.extend(indices.map(|index| signal.of(kind.entity(index))));
        }
        points
    }
}

fn column(kind: EntityKind, signal: Signal) -> Column {
    (kind as u8, signal.name().into())
}

pub fn read((kind, signal): &Column) -> Option<(EntityKind, Signal)> {
    Some((*EntityKind::ALL.get(usize::from(*kind))?, Signal::named(signal)?))
}

impl Recorder {
    fn versions(&mut self, files: &[PolicyFile]) -> Versions {
        self.recording.texts.extend(files.iter().filter_map(|file| file.text.as_deref().ok().map(Arc::from)));
        files.iter().map(|file| (file.name.clone(), file.version())).collect()
    }
}

impl Controller {
    /// A controller whose sources supply these points.
    pub fn expecting(site: Arc<Site>, policies: &[PolicyFile], points: &[SignalId]) -> Self {
        let mut controller = Self::new(site, policies);
        points.iter().for_each(|&point| controller.state_mut().expect(point));
        controller
    }

    /// Takes up where an earlier run stopped, once its windows are filled, and starts the tape.
    pub fn resume(
        &mut self,
        site_text: Arc<str>,
        points: &[SignalId],
        fill: WindowFill,
        saved_results: SavedResults,
        now: Time,
    ) {
        // Nothing in it is beyond JSON.
        let start = (fill, serde_json::to_string(&saved_results).unwrap_or_default());
        self.observe(&Inputs::default(), now);
        self.recall(saved_results);

        let (points, optional) = (Points::new(points), Points::new(&self.state().allowed()));
        let control = self.state().control.clone();
        self.tape = Some(Recorder {
            site_text,
            points,
            optional,
            control,
            recording: Recording::default(),
            set: now,
        });
        self.set_scene(true, Some(start));
    }

    /// Those of the record that ends now.
    pub fn take_cues(&mut self) -> Recording {
        let now = self.state().now();
        let Some(tape) = &mut self.tape else { return Recording::default() };
        let recording = std::mem::take(&mut tape.recording);
        if now - tape.set >= HEADER_INTERVAL {
            self.set_scene(false, None);
        }
        Recording { derived: self.state().derived_samples(), ..recording }
    }

    /// Says, between two records, that an earlier one was not stored.
    pub fn note_lost_record(&mut self) {
        self.set_scene(true, None);
    }

    /// Takes the windows of a state that `fill` has filled.
    pub fn adopt_windows(&mut self, filled: State, fill: WindowFill) {
        let stored = |spec: &WindowSpec| (column(spec.kind, spec.signal), spec.span.0, spec.quantiles);
        self.event(RecordedEvent::Filled(filled.windows().iter().map(stored).collect(), fill));
        self.state_mut().adopt_windows(filled);
    }

    fn set_scene(&mut self, is_break: bool, start: Option<(WindowFill, String)>) {
        let (files, now, blank) =
            (self.policy_files(), self.state().now(), Control::new(self.state().site()));
        let Some(tape) = &mut self.tape else { return };
        tape.recording.texts.push(tape.site_text.clone());
        tape.set = now;
        tape.recording.replay_header = Some(ReplayHeader {
            time: now.0,
            is_break,
            site: version::of(&*tape.site_text),
            policies: tape.versions(&files),
            points: tape.points.clone(),
            optional: tape.optional.clone(),
            control: ControlChange::between(&blank, &tape.control),
            start,
        });
    }

    pub fn tape_policies(&mut self, files: &[PolicyFile]) {
        if let Some(versions) = self.tape.as_mut().map(|tape| tape.versions(files)) {
            self.event(RecordedEvent::Policies(versions));
        }
    }

    pub fn event(&mut self, event: RecordedEvent) {
        let Some(mut tape) = self.tape.take() else { return };
        if let Some(change) = ControlChange::between(&tape.control, &self.state().control) {
            change.apply(&mut tape.control);
            tape.recording.events.push(RecordedEvent::Control(change));
        }
        tape.recording.events.push(event);
        self.tape = Some(tape);
    }

    /// Differs whenever a finding or a planned value does, down to the last bit.
    pub fn fingerprint(&self) -> u64 {
        let mut bytes = Vec::new();
        let number = |value: Option<f64>| value.map_or(u64::MAX, f64::to_bits).to_le_bytes();
        for finding in self.findings() {
            let watts = [finding.stranded_watts, finding.wasted_watts].map(number);
            [finding.id.as_bytes(), finding.message.as_bytes(), watts.as_flattened()]
                .into_iter()
                .for_each(|part| bytes.extend(part));
        }
        for ((kind, target), step) in self.plan().moves.iter() {
            bytes.extend([kind as u8, target.kind() as u8]);
            bytes.extend(
                [(target.index() as u64).to_le_bytes(), number(step.from), number(step.to)].as_flattened(),
            );
        }
        digest(&SHA256, &bytes).as_ref().first_chunk().copied().map_or(0, u64::from_le_bytes)
    }
}
