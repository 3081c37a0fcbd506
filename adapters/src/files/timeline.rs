//! Merges readings and job events into one sequence of time steps, called moments.

use std::fmt;
use std::sync::mpsc::sync_channel;

use unstrand_model::message::{Inputs, Sample};
use unstrand_model::time::{Span, Time};

use super::jobs::events::Events;
use super::merge::Readings;
use super::{JobRecord, Track};

/// Readings of different points form one moment if they lie within this span and within every point's
/// sampling interval. Otherwise a thousand points, each read at a different second, would cost a thousand
/// steps a minute.
const MAX_MOMENT_WIDTH: Span = Span::seconds(60);
/// With a job history, a moment is emitted at least this often, so that policies run and the queue stays
/// fresh.
const IDLE_INTERVAL: Span = Span::minutes(30);
/// The interval is stretched to keep to this many idle moments, in case a wrong date makes the period huge.
const MAX_IDLE_MOMENTS: i64 = 100_000;

/// The number of readings and job events that are passed between the two threads in one batch.
const BATCH_SIZE: usize = 8_000;

/// A time range that includes both ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    pub start: Time,
    pub end: Time,
}

impl Period {
    pub fn covering(periods: impl Iterator<Item = Self>) -> Option<Self> {
        periods.reduce(|a, b| Self { start: a.start.min(b.start), end: a.end.max(b.end) })
    }

    pub fn overlap(self, other: Self) -> Option<Self> {
        Some(Self { start: self.start.max(other.start), end: self.end.min(other.end) })
            .filter(|both| both.start <= both.end)
    }

    pub fn length(self) -> Span {
        self.end - self.start
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} to {}", self.start, self.end)
    }
}

pub struct Timeline<'a> {
    pub tracks: &'a [Track],
    pub jobs: &'a [JobRecord],
    /// The period must cover every reading of the tracks.
    pub period: Period,
}

impl Timeline<'_> {
    /// Visits each moment of the period in order, with what happened since the one before, and the maxima of those readings that
    /// are means.
    pub fn play(&self, mut visit: impl FnMut(Time, &Inputs, &[Sample])) {
        // Unpacking and visiting each fill the CPU cache, so they are faster on separate threads.
        std::thread::scope(|scope| {
            let (sender, receiver) = sync_channel(1);
            scope.spawn(move || {
                let (mut batch, mut size) = (Vec::new(), 0);
                self.moments(|now, inputs, maxima| {
                    size += 1 + inputs.samples.len() + inputs.jobs.len();
                    batch.push((now, inputs, maxima));
                    if size >= BATCH_SIZE || now >= self.period.end {
                        size = 0;
                        // Sending fails only if the visitor has panicked, and the scope propagates that
                        // panic.
                        _ = sender.send(std::mem::take(&mut batch));
                    }
                });
            });
            receiver.into_iter().flatten().for_each(|(now, inputs, maxima)| visit(now, &inputs, &maxima));
        });
    }

    fn moments(&self, mut emit: impl FnMut(Time, Inputs, Vec<Sample>)) {
        let mut readings = Readings::new(self.tracks.iter().map(Track::samples));
        let mut maxima = Readings::new(self.tracks.iter().filter_map(Track::maxima));
        let mut events = Events::new(self.jobs, self.period);
        let gaps = self.tracks.iter().filter_map(Track::shortest_gap);
        let width = gaps.fold(MAX_MOMENT_WIDTH, Span::min);
        let idle_stride = IDLE_INTERVAL.max(Span(self.period.length().0 / MAX_IDLE_MOMENTS));
        let first_job = JobRecord::period(self.jobs).map(|jobs| jobs.start);

        let (mut inputs, mut now) = (Inputs::default(), self.period.start);
        // A history that shows no jobs at this time is different from having no job data.
        inputs.has_every_job = first_job.is_some_and(|first| first <= now);
        readings.take(now, width, &mut inputs.samples);
        loop {
            events.emit_until(now, &mut inputs);
            let mut highest = Vec::new();
            while maxima.take(now, width, &mut highest).is_some() {}
            emit(now, std::mem::take(&mut inputs), highest);
            if now >= self.period.end {
                return;
            }
            let next_idle = first_job.map(|_| now + idle_stride);
            now = events.next_time().into_iter().chain(next_idle).fold(self.period.end, Time::min);
            if let Some(first) = readings.next_time().filter(|&first| first <= now) {
                now = readings
                    .take(now.min(first + Span((width.0 - 1).max(0))), width, &mut inputs.samples)
                    .unwrap_or(now);
            }
        }
    }
}
