//! The table of every signal's series. It grows as jobs arrive.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use unstrand_model::entity::{Entity, EntityKind};
use unstrand_model::signal::{Signal, SignalId, Signals};
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};

use super::Readings;
use super::series::Series;
use super::window::Window;

/// A window that some policy reads, kept for every entity of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WindowSpec {
    pub kind: EntityKind,
    pub signal: Signal,
    pub span: Span,
    pub quantiles: bool,
}

/// Per kind of entity, one column of series for each of its signals. A column is empty until it is first written to, since
/// most sites have few of the signals.
#[derive(Debug)]
pub(super) struct Table {
    signals: Arc<Signals>,
    columns: Vec<Vec<Series>>,
    /// By column, a time before which none of its measured readings goes stale, apart from those known to be stale.
    fresh_until: Vec<Time>,
    windows: Vec<WindowSpec>,
    /// By kind, the number of entities. For jobs it is the number of slots that have series.
    rows: [usize; EntityKind::ALL.len()],
    /// The smallest kind of entity whose series keep totals.
    totals_down_to: Option<EntityKind>,
}

impl Table {
    pub fn new(site: &Site) -> Self {
        let count = EntityKind::ALL.len() * site.signals.all().len();
        Self {
            signals: site.signals.clone(),
            columns: vec![Vec::new(); count],
            fresh_until: vec![Time::LONG_AGO; count],
            windows: Vec::new(),
            rows: EntityKind::ALL.map(|kind| site.count(kind)),
            totals_down_to: None,
        }
    }

    /// A table to be filled from a checkpoint, whose series have these windows.
    pub fn for_checkpoint(site: &Site, windows: Vec<WindowSpec>) -> Self {
        Self { windows, ..Self::new(site) }
    }

    /// Puts in the series of one signal, from the row `first` on.
    pub fn restore(&mut self, kind: EntityKind, signal: Signal, first: usize, series: Vec<Series>) {
        if !series.is_empty() {
            self.rows[kind as usize] = self.rows(kind).max(first + series.len());
            self.column(kind, signal)
                .iter_mut()
                .skip(first)
                .zip(series)
                .for_each(|(row, series)| *row = series);
        }
    }

    fn blank(&self, kind: EntityKind, signal: Signal) -> Series {
        let mut blank = Series::default();
        blank.keeps_totals = Some(kind) <= self.totals_down_to;
        let specs = self.windows.iter().filter(|spec| spec.kind == kind && spec.signal == signal);
        specs.for_each(|spec| blank.add_window(Window::new(spec.span, spec.quantiles)));
        blank
    }

    #[inline]
    pub fn get(&self, id: SignalId) -> Option<&Series> {
        self.columns[place(id.entity.kind(), id.signal)].get(id.entity.index())
    }

    #[inline]
    pub fn get_mut(&mut self, id: SignalId) -> Option<&mut Series> {
        self.column(id.entity.kind(), id.signal).get_mut(id.entity.index())
    }

    /// The series, to record a measured reading that is fresh until `until`.
    #[inline]
    pub fn get_to_record(&mut self, id: SignalId, until: Time) -> Option<&mut Series> {
        let place = place(id.entity.kind(), id.signal);
        self.fresh_until[place] = self.fresh_until[place].min(until);
        self.get_mut(id)
    }

    /// Visits each measured signal whose reading has gone stale since the last call.
    pub fn visit_newly_stale(&mut self, now: Time, mut visit: impl FnMut(SignalId)) {
        for (place, fresh_until) in self.fresh_until.iter_mut().enumerate().filter(|(_, until)| **until < now)
        {
            let kinds = EntityKind::ALL.len();
            let (kind, signal) = (EntityKind::ALL[place % kinds], self.signals.all()[place / kinds]);
            let since = std::mem::replace(fresh_until, Time::FAR_AHEAD);
            for (row, series) in self.columns[place].iter().enumerate().filter(|_| !signal.is_derived()) {
                match series.fresh_until() {
                    Some(until) if until >= now => *fresh_until = until.min(*fresh_until),
                    Some(until) if until >= since => visit(signal.of(kind.entity(row))),
                    _ => {}
                }
            }
        }
    }

    #[inline]
    pub fn column(&mut self, kind: EntityKind, signal: Signal) -> &mut [Series] {
        if self.of_all(kind, signal).len() < self.rows(kind) {
            self.fill_column(kind, signal);
        }
        &mut self.columns[place(kind, signal)]
    }

    #[cold]
    fn fill_column(&mut self, kind: EntityKind, signal: Signal) {
        if kind.has(signal) {
            let (rows, blank) = (self.rows(kind), self.blank(kind, signal));
            self.columns[place(kind, signal)].resize(rows, blank);
        }
    }

    /// The series of a signal, as far as any have been written to.
    #[inline]
    pub fn of_all(&self, kind: EntityKind, signal: Signal) -> &[Series] {
        &self.columns[place(kind, signal)]
    }

    #[inline]
    pub fn rows(&self, kind: EntityKind) -> usize {
        self.rows[kind as usize]
    }

    /// Iterates over the series one entity at a time, in the order of the site file.
    pub fn iter(&self) -> impl Iterator<Item = (SignalId, &Series)> {
        EntityKind::ALL.into_iter().flat_map(move |kind| {
            let ids = (0..self.rows(kind)).flat_map(move |row| {
                self.signals.of(kind).iter().map(move |signal| signal.of(kind.entity(row)))
            });
            ids.filter_map(|id| Some((id, self.get(id)?)))
        })
    }

    /// Gives a job's slot empty series, so that nothing passes from one job to the next.
    pub fn clear(&mut self, entity: Entity) {
        let kind = entity.kind();
        self.rows[kind as usize] = self.rows(kind).max(entity.index() + 1);
        for &signal in self.signals.clone().of(kind) {
            if self.get(signal.of(entity)).is_some_and(|series| series.is_mapped) {
                self.columns[place(kind, signal)][entity.index()] = self.blank(kind, signal);
            }
        }
    }

    pub fn readings(&self, now: Time) -> Readings {
        let column = |column: &Vec<Series>| {
            let is_used = column.iter().any(|series| series.is_mapped);
            column
                .iter()
                .take(if is_used { usize::MAX } else { 0 })
                .map(|series| series.is_mapped.then(|| series.reading(now)))
                .collect()
        };
        let columns = EntityKind::ALL.map(|kind| {
            self.signals.all().iter().map(|&signal| column(&self.columns[place(kind, signal)])).collect()
        });
        Readings { columns, signals: self.signals.clone() }
    }

    /// Unmutes every series, so that holds can be applied again from scratch.
    pub fn unmute(&mut self, now: Time) {
        self.columns
            .iter_mut()
            .flatten()
            .filter(|series| series.is_muted)
            .for_each(|series| series.mute(false, now));
    }

    pub fn keep_totals(&mut self, smallest: EntityKind) {
        self.totals_down_to = Some(smallest);
        for of_signal in self.columns.chunks_mut(EntityKind::ALL.len()) {
            of_signal[..=smallest as usize]
                .iter_mut()
                .flatten()
                .for_each(|series| series.keeps_totals = true);
        }
    }

    pub fn windows(&self) -> &[WindowSpec] {
        &self.windows
    }

    /// Keeps exactly `wanted`. Windows that were kept before keep their contents.
    pub fn set_windows(&mut self, wanted: Vec<WindowSpec>) {
        let before = std::mem::replace(&mut self.windows, wanted.clone());
        for spec in before.iter().filter(|spec| !wanted.contains(spec)) {
            let column = &mut self.columns[place(spec.kind, spec.signal)];
            column.iter_mut().for_each(|series| series.kept().windows.retain(|window| !is(window, spec)));
        }
        for spec in wanted.iter().filter(|spec| !before.contains(spec)) {
            let column = &mut self.columns[place(spec.kind, spec.signal)];
            column.iter_mut().for_each(|series| series.add_window(Window::new(spec.span, spec.quantiles)));
        }
    }

    pub fn skip_window_until(&mut self, spec: WindowSpec, until: Time) {
        let windows = self.columns[place(spec.kind, spec.signal)]
            .iter_mut()
            .flat_map(|series| &mut series.kept().windows);
        windows.filter(|window| is(window, &spec)).for_each(|window| window.wanted_from = until);
    }

    /// Takes the contents of every window that `other` keeps too.
    pub fn adopt_windows(&mut self, mut other: Self) {
        for spec in other.windows.clone() {
            for (ours, theirs) in
                self.column(spec.kind, spec.signal).iter_mut().zip(other.column(spec.kind, spec.signal))
            {
                let mut windows = [ours, theirs]
                    .map(|series| series.kept().windows.iter_mut().find(|window| is(window, &spec)));
                if let [Some(ours), Some(theirs)] = &mut windows {
                    std::mem::swap(*ours, *theirs);
                }
            }
        }
    }
}

fn place(kind: EntityKind, signal: Signal) -> usize {
    signal.index() * EntityKind::ALL.len() + kind as usize
}

fn is(window: &Window, spec: &WindowSpec) -> bool {
    window.span == spec.span && window.has_quantiles() == spec.quantiles
}
