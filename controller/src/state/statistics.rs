//! Statistics of a signal's history, from its windows and totals.

use std::fmt;

use unstrand_model::entity::EntityKind;
use unstrand_model::reading::Quality;
use unstrand_model::signal::SignalId;
use unstrand_model::time::{Span, Time};

use super::{HistoryBucket, MIN_COVERAGE, State, Totals, WindowSpec};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statistic {
    Mean,
    Min,
    Max,
    Stddev,
    Quantile(f64),
}

impl fmt::Display for Statistic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Mean => f.write_str("mean"),
            Self::Min => f.write_str("min"),
            Self::Max => f.write_str("max"),
            Self::Stddev => f.write_str("stddev"),
            Self::Quantile(q) => write!(f, "quantile {q}"),
        }
    }
}

/// Why a window gave no statistic.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WindowGap {
    NotGood(Quality),
    TooLittleHistory,
    NotKept(WindowSpec),
}

impl State {
    pub fn statistic(&self, id: SignalId, statistic: Statistic, span: Span) -> Result<f64, WindowGap> {
        let quantiles = matches!(statistic, Statistic::Quantile(_));
        let not_good = || WindowGap::NotGood(self.reading(id).quality());
        let series = self.table.get(id).filter(|_| self.value(id).is_some()).ok_or_else(not_good)?;
        let latest = series.open_stretch(self.now).ok_or_else(not_good)?;
        let window = (series
            .windows()
            .iter()
            .find(|window| window.span == span && window.has_quantiles() == quantiles))
        .ok_or(WindowGap::NotKept(WindowSpec {
            kind: id.entity.kind(),
            signal: id.signal,
            span,
            quantiles,
        }))?;
        let moments = window.moments(latest);
        if moments.weight + 0.5 < MIN_COVERAGE * span.0 as f64 {
            return Err(WindowGap::TooLittleHistory);
        }
        Ok(match statistic {
            Statistic::Mean => moments.mean,
            Statistic::Min => moments.min,
            Statistic::Max => moments.max,
            Statistic::Stddev => moments.stddev(),
            Statistic::Quantile(q) => window.quantile(latest, q),
        })
    }

    /// The signal's history, oldest first, from the window with this span or else from its longest window.
    pub fn history(&self, id: SignalId, span: Option<Span>) -> Vec<HistoryBucket> {
        let Some(series) = self.table.get(id) else { return Vec::new() };
        let window = series.windows().iter().max_by_key(|window| (Some(window.span) == span, window.span));
        window.map_or(Vec::new(), |window| window.history(series.open_stretch(self.now), self.now))
    }

    pub fn windows(&self) -> &[WindowSpec] {
        self.table.windows()
    }

    pub fn set_windows(&mut self, wanted: Vec<WindowSpec>) {
        self.table.set_windows(wanted);
    }

    /// Declares that nothing will read the window before `next_read`, so that it can skip samples that will
    /// have expired by then.
    pub(crate) fn skip_window_until(&mut self, spec: WindowSpec, next_read: Time) {
        self.table.skip_window_until(spec, next_read - spec.span);
    }

    /// Fills windows from a state of the same site that has replayed history.
    pub(crate) fn adopt_windows(&mut self, replayed: Self) {
        self.table.adopt_windows(replayed.table);
    }

    /// Starts to keep the totals of the signals of the site and of every kind of entity down to `smallest`.
    pub(crate) fn keep_totals(&mut self, smallest: EntityKind) {
        self.table.keep_totals(smallest);
    }

    /// The totals so far, if the period ends now.
    pub(crate) fn totals(&self) -> impl Iterator<Item = (SignalId, Totals)> {
        self.table.iter().filter_map(|(id, series)| Some((id, series.totals(self.now)?)))
    }

    /// Takes the totals up to now, and starts new ones.
    pub(crate) fn take_totals(&mut self) -> Vec<(SignalId, Totals)> {
        let ids: Vec<_> = self.totals().map(|(id, _)| id).collect();
        ids.into_iter().filter_map(|id| Some((id, self.table.get_mut(id)?.take_totals(self.now)?))).collect()
    }

    /// How long a signal's latest reading counts for, if it is the last of a period.
    pub(crate) fn last_interval(&self, id: SignalId) -> Span {
        self.table.get(id).map_or(Span::ZERO, |series| series.last_interval())
    }
}
