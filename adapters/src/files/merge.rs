//! Merges the readings of many points into the order of time.

use std::collections::BTreeMap;
use std::iter::Peekable;

use unstrand_model::message::Sample;
use unstrand_model::time::{Span, Time};

/// A point's readings are unpacked this many at a time. With thousands of points, each visit to one is a cache miss.
const UNPACKED_AT_ONCE: usize = 8;

pub(super) struct Readings<I: Iterator<Item = Sample>> {
    cursors: Vec<Peekable<I>>,
    /// The cursors by the time of their next reading. Most cursors share a time, so this is cheaper than a heap.
    due: BTreeMap<Time, Vec<usize>>,
    unpacked: BTreeMap<Time, Vec<Sample>>,
}

impl<I: Iterator<Item = Sample>> Readings<I> {
    /// Each of `tracks` must be in the order of time.
    pub fn new(tracks: impl Iterator<Item = I>) -> Self {
        let cursors: Vec<_> = tracks.map(Iterator::peekable).collect();
        Self {
            due: [(Time::LONG_AGO, (0..cursors.len()).collect())].into(),
            cursors,
            unpacked: BTreeMap::new(),
        }
    }

    /// The time of the next readings, all of which are then unpacked.
    pub fn next_time(&mut self) -> Option<Time> {
        loop {
            let next = self.unpacked.keys().next().copied();
            match self.due.first_entry().filter(|due| next.is_none_or(|next| *due.key() <= next)) {
                Some(due) => {
                    let cursors = due.remove();
                    self.unpack(&cursors);
                }
                None => return next,
            }
        }
    }

    /// Adds the readings up to `end`, and returns the time of the last. A gap of half the `width` ends the
    /// moment early. Otherwise two meters that are read together could be paired with readings from different
    /// polls.
    pub fn take(&mut self, end: Time, width: Span, samples: &mut Vec<Sample>) -> Option<Time> {
        let mut last: Option<Time> = None;
        while let Some(time) =
            self.next_time().filter(|&time| time <= end && last.is_none_or(|last| (time - last) * 2 < width))
        {
            join(samples, self.unpacked.remove(&time).unwrap_or_default());
            last = Some(time);
        }
        last
    }

    fn unpack(&mut self, cursors: &[usize]) {
        // Each row gathers readings of one time, for as long as the cursors have the same times.
        let mut rows: [Vec<Sample>; UNPACKED_AT_ONCE] = Default::default();
        let mut next_times = Vec::with_capacity(cursors.len());
        for (done, &cursor) in cursors.iter().enumerate() {
            for (row, sample) in (0..UNPACKED_AT_ONCE).zip(&mut self.cursors[cursor]) {
                match rows[row].first() {
                    Some(first) if first.time != sample.time => put_away(&mut rows, &mut self.unpacked),
                    None if done == 0 => rows[row].reserve_exact(cursors.len()),
                    _ => {}
                }
                rows[row].push(sample);
            }
            next_times.extend(self.cursors[cursor].peek().map(|sample| (sample.time, cursor)));
        }
        put_away(&mut rows, &mut self.unpacked);
        for alike in next_times.chunk_by(|a, b| a.0 == b.0) {
            self.due.entry(alike[0].0).or_default().extend(alike.iter().map(|each| each.1));
        }
    }
}

fn put_away(rows: &mut [Vec<Sample>], unpacked: &mut BTreeMap<Time, Vec<Sample>>) {
    for mut row in rows.iter_mut().map(std::mem::take).filter(|row| !row.is_empty()) {
        if row.len() < row.capacity() / 2 {
            row.shrink_to_fit();
        }
        join(unpacked.entry(row[0].time).or_default(), row);
    }
}

fn join(samples: &mut Vec<Sample>, mut more: Vec<Sample>) {
    if samples.is_empty() {
        *samples = more;
    } else {
        samples.append(&mut more);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use unstrand_model::entity::FeedId;
    use unstrand_model::signal::Signal;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(64))]

        #[test]
        fn every_reading_comes_once_by_time_and_in_the_order_of_its_track(
            gaps in prop::collection::vec(prop::collection::vec(prop_oneof![4 => Just(10), 1 => 0..30i64], 0..40), 1..6)
        ) {
            let track = |(feed, gaps): (usize, &Vec<i64>)| -> Vec<_> {
                let times = gaps.iter().scan(0, |time, gap| { *time += gap; Some(Time(*time)) });
                let signal = Signal::Power.of(FeedId::new(feed));
                times.zip(0..).map(|(time, row)| Sample { signal, time, value: Ok(row.into()), fresh_for: Span(1) }).collect()
            };
            let tracks: Vec<_> = gaps.iter().enumerate().map(track).collect();
            let (mut readings, mut merged) = (Readings::new(tracks.iter().map(|track| track.iter().copied())), Vec::new());
            while readings.take(Time::FAR_AHEAD, Span(8), &mut merged).is_some() {}
            prop_assert!(merged.is_sorted_by_key(|sample| sample.time));
            merged.sort_by_key(|sample| sample.signal);
            prop_assert_eq!(merged, tracks.concat());
        }
    }
}
