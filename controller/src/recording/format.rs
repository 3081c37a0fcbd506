//! What the history stores beside the inputs. It is in postcard, so the order of fields and variants is the
//! format.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use unstrand_model::entity::EntityKind;
use unstrand_model::journal::Remembered;
use unstrand_model::report::{Finding, Recommendation};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};
use unstrand_model::version::Version;

use super::{ActuationChange, DerivedValues, WindowFill};
use crate::policy::StoredProposal;
use crate::state::WindowSpec;

/// Each policy's name, with its version unless its file could not be read.
pub type Versions = Vec<(String, Option<Version>)>;

/// The data that is stored with the inputs of one record.
#[derive(Default)]
pub struct Recording {
    /// The engine's setup before the record, if a replay can begin at this record.
    pub replay_header: Option<ReplayHeader>,
    /// The policies and site files that the header and the events name by version.
    pub texts: Vec<Arc<str>>,
    pub events: Vec<RecordedEvent>,
    /// Without these, reading a derived signal takes a replay of the whole site.
    pub derived: Option<DerivedValues>,
}

#[derive(Serialize, Deserialize)]
pub enum RecordedEvent {
    Actuation(ActuationChange),
    /// The engine ingested this many of the record's samples.
    FastIngest {
        time: i64,
        samples: usize,
    },
    /// The engine ingested the rest of the record.
    FullIngest,
    Policies(Versions),
    WindowsFilled(Vec<RecordedWindow>, WindowFill),
    Tick {
        fingerprint: u64,
    },
    Recall(RecalledValues),
}

/// The remembered values that the state was given from the store: each one's column, entity, value and time.
#[derive(Serialize, Deserialize)]
pub struct RecalledValues(Vec<(Column, usize, Option<f64>, i64)>);

impl RecalledValues {
    pub(super) fn new(values: &[(SignalId, Remembered)]) -> Self {
        let stored = |&(SignalId { entity, signal }, Remembered { value, time }): &(SignalId, Remembered)| {
            (Column::new(entity.kind(), signal), entity.index(), value, time.0)
        };
        Self(values.iter().map(stored).collect())
    }

    pub(crate) fn read(&self, site: &Site) -> Vec<(SignalId, Remembered)> {
        let read = |(column, index, value, time): &(Column, usize, Option<f64>, i64)| {
            let (kind, signal) = column.read(site)?;
            Some((signal.of(kind.entity(*index)), Remembered { value: *value, time: Time(*time) }))
        };
        self.0.iter().filter_map(read).collect()
    }
}

/// All that a replay needs to begin. Entities are given by their index in that version of the site file.
#[derive(Serialize, Deserialize)]
pub struct ReplayHeader {
    pub time: i64,
    /// Whether the daemon started here, or records were lost before it.
    pub is_break: bool,
    pub site: Version,
    pub policies: Versions,
    pub points: PointList,
    pub optional: PointList,
    pub actuation: Option<ActuationChange>,
    /// Present if the daemon started here: how it filled its windows, and its [`SavedResults`] as JSON.
    pub start: Option<(WindowFill, String)>,
}

/// The results that are restored after a restart. These field names are stored as JSON: add, but never
/// rename.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedResults {
    pub findings: Vec<Finding>,
    pub recommendations: Vec<Recommendation>,
    pub proposals: Vec<StoredProposal>,
}

/// A kind of entity, and the name of one of its signals.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Column(u8, String);

impl Column {
    fn new(kind: EntityKind, signal: Signal) -> Self {
        Self(kind as u8, signal.name().into())
    }

    fn read(&self, site: &Site) -> Option<(EntityKind, Signal)> {
        Some((*EntityKind::ALL.get(usize::from(self.0))?, site.signals.named(&self.1)?))
    }
}

#[derive(Serialize, Deserialize)]
pub struct RecordedWindow {
    column: Column,
    span: i64,
    quantiles: bool,
}

impl RecordedWindow {
    pub(super) fn new(spec: &WindowSpec) -> Self {
        Self { column: Column::new(spec.kind, spec.signal), span: spec.span.0, quantiles: spec.quantiles }
    }

    pub fn spec(&self, site: &Site) -> Option<WindowSpec> {
        let (kind, signal) = self.column.read(site)?;
        Some(WindowSpec { kind, signal, span: Span(self.span), quantiles: self.quantiles })
    }
}

/// For each column, runs of entities from a first index to a last one.
#[derive(Clone, Serialize, Deserialize)]
pub struct PointList(BTreeMap<Column, Vec<(usize, usize)>>);

impl PointList {
    pub(super) fn new(points: &[SignalId]) -> Self {
        let (mut sorted, mut runs) = (points.to_vec(), BTreeMap::<_, Vec<(usize, usize)>>::new());
        sorted.sort_unstable();
        for SignalId { entity, signal } in sorted {
            let runs = runs.entry((entity.kind(), signal)).or_default();
            match runs.last_mut() {
                Some(run) if entity.index() <= run.1 + 1 => run.1 = entity.index(),
                _ => runs.push((entity.index(), entity.index())),
            }
        }
        Self(runs.into_iter().map(|((kind, signal), runs)| (Column::new(kind, signal), runs)).collect())
    }

    pub fn of(&self, site: &Site) -> Vec<SignalId> {
        let mut points = Vec::new();
        for ((kind, signal), runs) in
            self.0.iter().filter_map(|(column, runs)| Some((column.read(site)?, runs)))
        {
            let indices = runs.iter().flat_map(|&(first, last)| first..site.count(kind).min(last + 1));
            points.extend(indices.map(|index| signal.of(kind.entity(index))));
        }
        points
    }
}
