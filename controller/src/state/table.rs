//! The table of every signal's series. It grows as jobs arrive.

use super::series::Series;
use super::window::{Moments, Window};
use crate::entity::{Entity, EntityKind};
use crate::signal::{Signal, SignalId};
use crate::site::Site;
use crate::time::{Span, Time};

/// A window that some policy reads, kept for every entity of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WindowSpec {
    pub kind: EntityKind,
    pub signal: Signal,
    pub span: Span,
    pub quantiles: bool,
}

/// Per kind of entity, one column of series for each of its signals.
#[derive(Debug)]
pub(super) struct Table {
    columns: [Vec<Vec<Series>>; EntityKind::ALL.len()],
    windows: Vec<WindowSpec>,
}

impl Table {
    pub fn new(site: &Site) -> Self {
        let columns = EntityKind::ALL.map(|kind| {
            let rows = |signal| if kind.signals().contains(signal) { site.count(kind) } else { 0 };
            Signal::ALL.iter().map(|signal| vec![Series::default(); rows(signal)]).collect()
        });
        Self { columns, windows: Vec::new() }
    }

    pub fn get(&self, id: SignalId) -> Option<&Series> {
        self.columns[id.entity.kind() as usize][id.signal as usize].get(id.entity.index())
    }

    pub fn get_mut(&mut self, id: SignalId) -> Option<&mut Series> {
        self.column(id.entity.kind(), id.signal).get_mut(id.entity.index())
    }

    pub fn column(&mut self, kind: EntityKind, signal: Signal) -> &mut Vec<Series> {
        &mut self.columns[kind as usize][signal as usize]
    }

    /// Entity by entity, in the order of the site file.
    pub fn iter(&self) -> impl Iterator<Item = (SignalId, &Series)> {
        EntityKind::ALL.into_iter().flat_map(move |kind| {
            let rows = self.columns[kind as usize][kind.signals()[0] as usize].len();
            let ids = (0..rows)
                .flat_map(move |row| kind.signals().iter().map(move |signal| signal.of(kind.entity(row))));
            ids.filter_map(|id| Some((id, self.get(id)?)))
        })
    }

    /// Gives a job's slot empty series, so that nothing passes from one job to the next.
    pub fn clear(&mut self, entity: Entity) {
        let kind = entity.kind();
        for &signal in kind.signals() {
            let mut blank = Series::default();
            let specs = self.windows.iter().filter(|spec| spec.kind == kind && spec.signal == signal);
            blank.windows = specs.map(|spec| Window::new(spec.span, spec.quantiles)).collect();
            let column = self.column(kind, signal);
            if column.len() <= entity.index() {
                column.resize(entity.index() + 1, blank.clone());
            }
            column[entity.index()] = blank;
        }
    }

    pub fn keep_totals(&mut self) {
        self.columns
            .iter_mut()
            .flatten()
            .flatten()
            .for_each(|series| series.totals = Some((0, Moments::EMPTY)));
    }

    pub fn windows(&self) -> &[WindowSpec] {
        &self.windows
    }

    /// Keeps exactly `wanted`. Windows that were kept before keep their contents.
    pub fn set_windows(&mut self, wanted: Vec<WindowSpec>) {
        let before = std::mem::replace(&mut self.windows, wanted.clone());
        for spec in before.iter().filter(|spec| !wanted.contains(spec)) {
            self.column(spec.kind, spec.signal)
                .iter_mut()
                .for_each(|series| series.windows.retain(|window| !is(window, spec)));
        }
        for spec in wanted.iter().filter(|spec| !before.contains(spec)) {
            let column = self.column(spec.kind, spec.signal);
            for series in column {
                series.windows.reserve_exact(1);
                series.windows.push(Window::new(spec.span, spec.quantiles));
            }
        }
    }

    pub fn rest_window(&mut self, spec: WindowSpec, until: Time) {
        let windows = self.column(spec.kind, spec.signal).iter_mut().flat_map(|series| &mut series.windows);
        windows.filter(|window| is(window, &spec)).for_each(|window| window.wanted_from = until);
    }

    /// Takes the contents of every window that `other` keeps too.
    pub fn adopt_windows(&mut self, mut other: Self) {
        for spec in other.windows.clone() {
            for (ours, theirs) in
                self.column(spec.kind, spec.signal).iter_mut().zip(other.column(spec.kind, spec.signal))
            {
                let mut windows =
                    [ours, theirs].map(|series| series.windows.iter_mut().find(|window| is(window, &spec)));
                if let [Some(ours), Some(theirs)] = &mut windows {
                    std::mem::swap(*ours, *theirs);
                }
            }
        }
    }
}

fn is(window: &Window, spec: &WindowSpec) -> bool {
    window.span == spec.span && window.has_quantiles() == spec.quantiles
}
