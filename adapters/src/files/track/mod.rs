//! One point's readings over time.

mod builder;
mod gathered;

use unstrand_model::message::{Fault, Sample};
use unstrand_model::reading::GAPS_UNTIL_STALE;
use unstrand_model::signal::SignalId;
use unstrand_model::time::{Span, Time};

pub(super) use self::builder::TrackBuilder;
pub(super) use self::gathered::Gathered;
use super::packed::Packed;
use super::timeline::Period;
use super::warnings::WarningKind;
use crate::point::Point;

/// A time and its raw value.
type Cell = (Time, f64);

pub(super) const NO_NUMBER: WarningKind =
    WarningKind { what: "cells that hold no number count as bad readings", advice: "none is taken for zero" };
#[derive(Debug)]
pub struct Track {
    point: Point,
    /// The raw values, sorted by time. NaN marks a cell that holds no number.
    cells: Packed,
    /// One entry for each of `cells`.
    maxima: Option<Packed>,
    period: Option<Period>,
    /// The sampling interval from each time onwards, since files may differ in it. Never empty.
    intervals: Vec<(Time, Span)>,
    stale_after: Option<Span>,
}

impl Track {
    pub fn signal(&self) -> SignalId {
        self.point.signal
    }

    /// The period from the first reading to the last.
    pub fn period(&self) -> Option<Period> {
        self.period
    }

    pub(super) fn shortest_gap(&self) -> Option<Span> {
        self.intervals.iter().map(|entry| entry.1).min()
    }

    /// The readings in order of time. Where each row sums up an interval, these are its means.
    pub fn samples(&self) -> impl Iterator<Item = Sample> {
        self.samples_of(&self.cells)
    }

    /// The highest value within the interval of each of [`Self::samples`], if the export has a column of them.
    pub fn maxima(&self) -> Option<impl Iterator<Item = Sample>> {
        Some(self.samples_of(self.maxima.as_ref()?))
    }

    fn samples_of(&self, cells: &Packed) -> impl Iterator<Item = Sample> {
        let mut intervals = &self.intervals[..];
        cells.iter().map(move |(time, raw)| {
            while intervals.get(1).is_some_and(|next| next.0 <= time) {
                intervals = &intervals[1..];
            }
            Sample {
                signal: self.point.signal,
                time,
                value: if raw.is_nan() { Err(Fault::Unreadable) } else { Ok(self.point.value(raw)) },
                fresh_for: self.stale_after.unwrap_or(intervals[0].1 * GAPS_UNTIL_STALE),
            }
        })
    }
}
