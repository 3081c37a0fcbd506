//! What each limit of the power model carried over a period: its peak, and its load from moment to moment.

use unstrand_model::entity::{Entity, FeedId, RackId};
use unstrand_model::signal::Signal;
use unstrand_model::site::Site;
use unstrand_model::site::power::{Corrections, LimitKind, PerPhase, Weights};
use unstrand_model::time::Time;
use unstrand_model::units::Watts;

use super::load_series::{LoadSeries, MAX_CELLS};
use crate::state::State;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Peak {
    pub watts: f64,
    pub time: Time,
}

impl Peak {
    fn raise(peak: &mut Option<Self>, other: Self) {
        if peak.is_none_or(|peak| other.watts > peak.watts) {
            *peak = Some(other);
        }
    }
}

/// The kind of new rack that `unstrand plan` will ask about, which decides what is recorded of the existing
/// racks.
#[derive(Clone, Debug)]
pub struct NewRackSpec {
    /// The existing racks whose mean draw is used as the draw of a new rack.
    pub models: Vec<RackId>,
    /// The share of a rack's heat that goes to its `cooling_loop`, if the rack also has an `air_loop`.
    pub to_liquid: f64,
}

impl NewRackSpec {
    pub const DEFAULT_TO_LIQUID: f64 = 0.75;

    /// Asks about adding more racks like the site's most common one.
    pub fn most_common(site: &Site) -> Self {
        let models = site.most_common_rack().map_or(Vec::new(), |rack| site.racks_built_like(rack));
        Self { models, to_liquid: Self::DEFAULT_TO_LIQUID }
    }
}

#[derive(Clone, Debug)]
pub struct LoadHistory {
    /// The power model's weights, with the metered corrections averaged over the period.
    pub(crate) weights: Weights,
    /// By constraint. `None` where its load was never known.
    pub(crate) peaks: Vec<Option<Peak>>,
    /// Whether `site.it_power` was read. Without it, the contract's peak counts a feed of unknown load at its
    /// limit.
    pub(crate) has_it_power: bool,
    /// By cooling loop, the highest heat that its meters showed, or else the highest draw of its racks.
    pub(crate) loop_peaks: Vec<Option<f64>>,
    /// The constraint of each column of `series`. One more column has the mean draw of the model racks.
    pub(crate) columns: Vec<usize>,
    pub(crate) series: LoadSeries,
    /// The feeds that are closed to new load at present, sorted.
    pub(crate) closed: Vec<FeedId>,
}

impl LoadHistory {
    /// Frees the loads of each moment, which only a replay with more racks needs.
    pub fn forget_series(&mut self) {
        self.series = LoadSeries::default();
    }

    /// The most that a feed carried in any case of failure.
    pub(crate) fn worst_of(&self, site: &Site, feed: FeedId) -> Option<f64> {
        site.power.of_feed(feed).try_fold(0.0, |worst: f64, case| Some(worst.max(self.peaks[case]?.watts)))
    }
}

/// How far one moment's load of a constraint can be relied on.
enum Reliability {
    Known(f64),
    /// The load counts unless a feed turns out to have been failing, in which case its load showed on two
    /// meters at once.
    Provisional(f64),
    /// Only a lower bound is known. It counts toward the peak, provided that the load is known properly at
    /// some other time.
    AtLeast(f64),
}

#[derive(Clone)]
pub(super) struct LoadRecorder {
    question: NewRackSpec,
    columns: Vec<usize>,
    series: LoadSeries,
    /// By column.
    peaks: Vec<Option<Peak>>,
    was_known: Vec<bool>,
    provisional: Vec<Option<Peak>>,
    has_it_power: bool,
    /// By rack, the loops with a `capacity` that take its heat, each with its share.
    heat_shares: Vec<Vec<(usize, f64)>>,
    /// By loop, the peaks of its heat meter and of its racks.
    loop_peaks: Vec<[Option<f64>; 2]>,
    /// The running mean of the corrections. `unlisted_moments` counts the moments in which each feed had
    /// unlisted load, and `moments` counts all moments.
    corrections: Corrections,
    unlisted_moments: Vec<f64>,
    moments: f64,
}

impl LoadRecorder {
    /// The memory limit for recorded loads is divided among `recorders`, the number that exist at once.
    pub fn new(site: &Site, question: NewRackSpec, recorders: usize) -> Self {
        let limits = site.power.declared_limits(site);
        let columns: Vec<_> = (0..limits.len())
            .filter(|&index| site.power.can_bind(index) && limits[index].is_finite())
            .collect();
        let heat_shares = |rack: RackId| {
            let shares = site
                .heat_shares(site[rack].gpu_loop(), site.second_loop(rack), question.to_liquid)
                .into_iter();
            shares
                .filter(|&(id, _)| site[id].capacity.is_some())
                .map(|(id, share)| (id.index(), share))
                .collect()
        };
        Self {
            series: LoadSeries::new(columns.len() + 1, MAX_CELLS / recorders),
            peaks: vec![None; columns.len()],
            was_known: vec![false; columns.len()],
            provisional: vec![None; columns.len()],
            has_it_power: false,
            heat_shares: site.rack_ids().map(heat_shares).collect(),
            loop_peaks: vec![[None; 2]; site.cooling_loops.len()],
            corrections: Corrections::none(site),
            unlisted_moments: vec![0.0; site.feeds.len()],
            moments: 0.0,
            columns,
            question,
        }
    }

    pub fn add_duration(&mut self, seconds: f64) {
        self.series.add_duration(seconds);
    }

    /// Records the present loads. `is_confirmed` says whether other meters confirm a feed's reading.
    pub fn observe(&mut self, state: &State, is_confirmed: impl Fn(FeedId) -> bool) {
        let (site, time) = (state.site(), state.now());
        let rebuilt = std::cell::LazyCell::new(|| state.rebuilt_loads());
        let is_set_aside =
            |feed: FeedId| state.hold_on(feed).is_some() && !state.is_dead(feed) && !is_confirmed(feed);
        let reliability = |index: usize| {
            let load = state.trusted_load(index);
            let LimitKind::Feed(feed) = site.power.constraints[index].of else {
                return load.map_or(Reliability::AtLeast(0.0), Reliability::Known);
            };
            let present = || {
                state
                    .trusted_load(site.power.of_feed(feed).start)
                    .or(state.value(Signal::Power.of(feed)))
                    .unwrap_or(0.0)
            };
            match load {
                _ if state.has_holds() && is_set_aside(feed) => Reliability::AtLeast(0.0),
                _ if state.has_holds() && site[feed].backups.iter().any(|&backup| is_set_aside(backup)) => {
                    Reliability::AtLeast(present())
                }
                Some(watts) if state.is_taking_over(feed) && !state.is_affected_by_outage(feed) => {
                    Reliability::Provisional(watts)
                }
                Some(watts) => Reliability::Known(watts),
                None => Reliability::AtLeast(present().max(rebuilt[index])),
            }
        };
        let mut row = vec![f32::NAN; self.columns.len() + 1];
        for (column, &index) in self.columns.iter().enumerate() {
            let (peak, provisional) = (&mut self.peaks[column], &mut self.provisional[column]);
            if provisional.is_some()
                && site.power.constraints[index].of.feed().is_some_and(|feed| {
                    state.is_affected_by_outage(feed) || state.has_taken_over_unseen(feed)
                })
            {
                *provisional = None;
            }
            match reliability(index) {
                Reliability::Known(watts) => {
                    let highest =
                        provisional.take().filter(|each| each.watts > watts).unwrap_or(Peak { watts, time });
                    Peak::raise(peak, highest);
                    (row[column], self.was_known[column]) = (highest.watts as f32, true);
                }
                Reliability::Provisional(watts) => Peak::raise(provisional, Peak { watts, time }),
                Reliability::AtLeast(watts) => {
                    Peak::raise(peak, Peak { watts, time });
                    row[column] = if watts > 0.0 { watts as f32 } else { f32::NAN };
                }
            }
        }
        row[self.columns.len()] = self.observe_racks(state).map_or(f32::NAN, |watts| watts.0 as f32);
        self.series.push(&row);
        self.has_it_power |= state.value(Signal::ItPower.of(Entity::Site)).is_some();
        self.add_corrections(state.weights().corrections());
    }

    /// Updates the loops' heat peaks, and returns the mean draw of the model racks.
    fn observe_racks(&mut self, state: &State) -> Option<Watts> {
        let site = state.site();
        if self.question.models.is_empty() && site.cooling_loops.iter().all(|each| each.capacity.is_none()) {
            return None;
        }
        let draws = state.likely_rack_draws();
        let mut heat: Vec<_> = site.cooling_loops.iter().map(|each| (!each.partial).then_some(0.0)).collect();
        for (shares, draw) in self.heat_shares.iter().zip(&draws) {
            for &(index, share) in shares {
                heat[index] = heat[index].zip(*draw).map(|(sum, draw)| sum + share * draw.0);
            }
        }
        for ((id, peaks), of_racks) in site.loop_ids().zip(&mut self.loop_peaks).zip(heat) {
            for (peak, watts) in peaks.iter_mut().zip([state.value(Signal::Heat.of(id)), of_racks]) {
                *peak = peak.iter().copied().chain(watts).reduce(f64::max);
            }
        }
        let models = self.question.models.iter().filter_map(|rack| draws[rack.index()]);
        Some(models.clone().count() as f64)
            .filter(|&count| count > 0.0)
            .map(|count| models.sum::<Watts>() * count.recip())
    }

    fn add_corrections(&mut self, now: &Corrections) {
        self.moments += 1.0;
        let (mean, weight) = (&mut self.corrections, self.moments.recip());
        for (mean, now) in
            mean.losses.iter_mut().chain(&mut mean.current).zip(now.losses.iter().chain(&now.current))
        {
            *mean += weight * (now - *mean);
        }
        mean.phases
            .iter_mut()
            .zip(&now.phases)
            .for_each(|(mean, &now): (&mut PerPhase, _)| *mean += (now - *mean) * weight);
        self.unlisted_moments
            .iter_mut()
            .zip(&now.has_unlisted_load)
            .for_each(|(count, &has)| *count += f64::from(u8::from(has)));
    }

    /// Moves the series into the returned history. Nothing may be recorded afterwards.
    pub fn finish(&mut self, site: &Site, closed: &[FeedId]) -> LoadHistory {
        // A constraint that cannot bind has no column.
        let mut peaks = vec![Some(Peak { watts: 0.0, time: Time::LONG_AGO }); site.power.constraints.len()];
        for (column, &index) in self.columns.iter().enumerate() {
            self.provisional[column].into_iter().for_each(|last| Peak::raise(&mut self.peaks[column], last));
            peaks[index] = self.peaks[column].filter(|_| self.was_known[column]);
        }
        let has_unlisted_load =
            self.unlisted_moments.iter().map(|count| *count > self.moments / 2.0).collect();
        let mut weights = Weights::new(site);
        weights.correct(site, Corrections { has_unlisted_load, ..self.corrections.clone() });
        LoadHistory {
            weights,
            peaks,
            has_it_power: self.has_it_power,
            loop_peaks: self.loop_peaks.iter().map(|&[metered, of_racks]| metered.or(of_racks)).collect(),
            columns: std::mem::take(&mut self.columns),
            series: std::mem::take(&mut self.series),
            closed: closed.into(),
        }
    }
}
