//! The history of one signal. These field names are public JSON: add, but never rename.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use unstrand_controller::recording::HistoryPosition;
use unstrand_controller::state::State;
use unstrand_model::entity::EntityKind;
use unstrand_model::message::Sample;
use unstrand_model::reading::Reading;
use unstrand_model::signal::{Signal, SignalId, split_job_signal};
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};

use super::ReplayError;
use super::rows::{Row, Rows};
use crate::block::{BlockReader, LogName};
use crate::error::StoreError;
use crate::fill::LEAD_IN;
use crate::history::{History, Record};
use crate::history_files::FileKind;
use crate::legend::job_name;
use crate::sample_coding::StoredSample;
use crate::segment_dir::{Segment, SegmentDir};
use crate::store::{Catalog, Store};
use crate::thinned::{Tier, Wanted};

const MAX_ROWS: usize = 1_000_000;
/// Only a longer period is answered from the thinned steps while its samples are still kept.
const MAX_UNTHINNED_SPAN: Span = Span::minutes(6 * 60);
const MIN_STEP: Span = Span::seconds(1);

pub struct SignalQuery<'a> {
    pub site: &'a Arc<Site>,
    pub points: &'a [SignalId],
    pub signal: &'a str,
    pub start: Time,
    pub end: Time,
    /// The interval to aggregate over. If `None`, every reading is a row.
    pub step: Option<Span>,
    /// The query stops early when this returns `false`.
    pub should_continue: &'a dyn Fn() -> bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SignalHistory {
    pub signal: String,
    pub unit: String,
    pub step_seconds: Option<f64>,
    pub rows: Vec<Row>,
}

impl SignalQuery<'_> {
    pub fn signal_of(site: &Site, name: &str) -> Result<Signal, String> {
        wanted(site, name).map(|wanted| wanted.signal)
    }

    /// The step that divides `period` into about `count` parts, and lets the thinned steps serve if it is long.
    pub fn chart_step(site: &Site, name: &str, period: Span, count: i64) -> Span {
        let unit = match wanted(site, name) {
            Ok(wanted) if period > MAX_UNTHINNED_SPAN => wanted.tier().step(),
            _ => return Span(period.0 / count).max(MIN_STEP),
        };
        unit * ((period.0 / count + unit.0 / 2) / unit.0).max(1)
    }

    pub fn run(&self, store: &Store) -> Result<SignalHistory, ReplayError> {
        let wanted = wanted(self.site, self.signal).map_err(ReplayError::Refused)?;
        if self.step.is_some_and(|step| step < MIN_STEP) {
            return Err(ReplayError::Refused(format!(
                "a step is at least {MIN_STEP}; without one, every reading is a row"
            )));
        } else if self.step.is_some_and(|step| (self.end - self.start).0 / step.0 >= MAX_ROWS as i64) {
            return Err(ReplayError::Refused(too_many()));
        }
        let (signal, is_supplied) = (wanted.signal, |id: &SignalId| self.points.contains(id));
        let measured = wanted
            .point()
            .filter(|id| !signal.is_derived() && (signal != Signal::DewPoint || is_supplied(id)));
        let mut reader = Reader {
            query: self,
            history: store.history(self.site.clone()),
            catalog: store.catalog()?,
            wanted,
            measured,
            rows: Rows::new(self.start, self.end, self.step),
            latest: Time::LONG_AGO,
        };
        reader.add_thinned()?;
        reader.add_readings()?;
        let rows = Some(reader.rows.finish())
            .filter(|rows| rows.len() <= MAX_ROWS)
            .ok_or_else(|| ReplayError::Refused(too_many()))?;
        Ok(SignalHistory {
            signal: self.signal.into(),
            unit: signal.symbol().into(),
            step_seconds: self.step.map(Span::as_seconds),
            rows,
        })
    }
}

fn wanted(site: &Site, name: &str) -> Result<Wanted, String> {
    match split_job_signal(name) {
        Some((job, signal)) if site.point(name).is_none() => {
            let signal = site.signals.find(EntityKind::Job, signal, |_| true)?;
            Ok(Wanted { name: job_name(job), entity: None, signal })
        }
        _ => {
            let SignalId { entity, signal } = site.find_signal(name)?;
            Ok(Wanted { name: site.name_of(entity).into(), entity: Some(entity), signal })
        }
    }
}

fn too_many() -> String {
    format!("that is more than the limit of {MAX_ROWS} rows; take a longer step, or a shorter period")
}

struct Reader<'a> {
    query: &'a SignalQuery<'a>,
    history: History,
    catalog: Catalog,
    wanted: Wanted,
    /// The signal, if a source supplies it.
    measured: Option<SignalId>,
    rows: Rows,
    /// The time of the latest record so far.
    latest: Time,
}

impl Reader<'_> {
    fn should_continue(&self) -> bool {
        self.rows.len() <= MAX_ROWS && (self.query.should_continue)()
    }

    /// Whether the file has the signal's own samples. Otherwise they take a replay of its records.
    fn has_signal(&self, file: &Segment) -> bool {
        matches!(FileKind::of(file), Some(FileKind::Block { has_derived }) if has_derived || self.measured.is_some())
    }

    /// Adds rows from the thinned history. It is used for the time before full history begins, and for the
    /// whole of a long period if the requested step is a multiple of the thinned step.
    fn add_thinned(&mut self) -> Result<(), StoreError> {
        let (&SignalQuery { start, end, step, should_continue, .. }, tier) = (self.query, self.wanted.tier());
        // A derived signal has steps only where it was stored, and format 2 stored only the building's.
        let has_steps = |file| self.has_signal(file) || self.measured.is_some() || tier == Tier::Building;
        let is_coarse = step.is_some_and(|step| step.0 % tier.step().0 == 0)
            && end - start > MAX_UNTHINNED_SPAN
            && SegmentDir::during(&self.catalog.files, start, end).all(has_steps);
        let cut_off = self.catalog.files.first().filter(|first| first.number > 1).map(|first| first.time);
        let end = if is_coarse { end } else { end.min(cut_off.unwrap_or(Time::LONG_AGO)) };
        if self.rows.start >= end {
            return Ok(());
        }
        let period = (self.rows.start, end);
        self.history.thinned(&self.wanted, period, should_continue, |step, good_for| {
            self.rows.add_thinned(step, good_for)
        })
    }

    fn add_readings(&mut self) -> Result<(), StoreError> {
        // A reading is stored some time after it was taken.
        let (start, end, all) =
            (self.rows.thinned_to - LEAD_IN, self.rows.end + LEAD_IN, self.catalog.files.clone());
        let mut files = SegmentDir::during(&all, start, end).peekable();
        while let Some(file) = files.next().filter(|_| self.should_continue()) {
            if self.has_signal(file) {
                self.add_block(file)?;
                continue;
            }
            while files.next_if(|file| !self.has_signal(file)).is_some() {}
            let exit = files.peek().map_or(HistoryPosition::END, |next| HistoryPosition(next.number, 0));
            self.add_replayed(&self.history.between(HistoryPosition(file.number, 0), exit), start, end)?;
        }
        Ok(())
    }

    fn add_block(&mut self, file: &Segment) -> Result<(), StoreError> {
        let name = LogName { entity: self.wanted.name.clone(), is_derived: self.measured.is_none() };
        let (header, log) = match self.catalog.open_block.upgrade().filter(|open| open.number == file.number)
        {
            Some(open) => open.find(&name),
            None if let Some(block) = BlockReader::open(&file.path)? => block.find(&name)?,
            None => return Ok(()),
        };
        // A block that starts before the latest record was begun after the clock was set back.
        let earliest = if header.start < self.latest { self.latest } else { Time::LONG_AGO };
        self.latest = self.latest.max(header.end);
        let Some((log, signal)) = log.zip(header.signals.number_of(self.wanted.signal)) else {
            return Ok(());
        };
        let plausible = self.measured.map(|id| self.query.site.plausible(id));
        let (mut decoder, malformed) =
            (log.decoder(&header), || StoreError::damaged(&file.path, "a sample makes no sense"));
        for _ in 0..decoder.left() {
            let decoded = decoder.next().ok_or_else(malformed)?;
            if decoded.signal != signal {
                continue;
            }
            match (decoded.sample().ok_or_else(malformed)?, &plausible) {
                (sample, _) if sample.time < earliest => {}
                (sample, Some(plausible)) => self.rows.add_sample(sample, plausible),
                (StoredSample { value: Ok(value), time, fresh_for, .. }, None) => {
                    self.rows.add(value, time, time + fresh_for)
                }
                (sample, None) => self.rows.cut(sample.time),
            }
        }
        Ok(())
    }

    /// Reads the signal from files of format 2, or derives it where only its inputs were stored.
    fn add_replayed(&mut self, history: &History, start: Time, end: Time) -> Result<(), StoreError> {
        let (&SignalQuery { site, points, signal, .. }, start) = (self.query, start.max(self.latest));
        if let Some(id) = self.measured {
            let plausible = site.plausible(id);
            return history.of_signal(Some(id)).records(start, end, |Record { inputs, now, .. }| {
                for Sample { time, value, fresh_for, .. } in inputs.samples {
                    let ahead = (time - now).max(Span::ZERO);
                    self.rows
                        .add_sample(StoredSample { signal: 0, time, value, fresh_for, ahead }, &plausible);
                }
                self.latest = now;
                Ok(self.should_continue())
            });
        }
        let mut state = State::with_windows(site.clone(), points, Vec::new());
        history.records(start, end, |Record { inputs, now, .. }| {
            state.observe(&inputs, now);
            match state.signal_named(signal).map(|id| state.reading(id)) {
                Some(Reading::Good { value, time, until }) => self.rows.add(value, time, until),
                _ => self.rows.cut(now),
            }
            self.latest = now;
            Ok(now < self.rows.end && self.should_continue())
        })
    }
}
