//! Collects the data for a report's charts, in bounded memory.

use std::collections::BTreeMap;

use unstrand_model::entity::Entity;
use unstrand_model::message::Phases;
use unstrand_model::reading::Reading;
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::Site;
use unstrand_model::time::Time;

use super::gpus::Activity;
use super::timeline::{Series, Timeline};
use crate::state::State;

/// The heat chart shows the first of these signals that any rack has.
const HEAT_SIGNALS: [Signal; 4] = [Signal::GpuTemp, Signal::InletTemp, Signal::ReturnTemp, Signal::Power];
const MAX_LOGGED_PHASES: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct Charts {
    /// The contracted power, or else what the feeds can carry with any one lost.
    pub provisioned: Option<f64>,
    /// In watts: the IT load, the part of it that computes, and the part that does so at peak FLOPS.
    pub capacity: Series,
    pub heat: Option<Heat>,
    /// The GPU-seconds of busy GPUs, by whether they were throttled, their temperature and their clock.
    pub clocks: BTreeMap<(bool, i32, i32), f64>,
    pub steps: Option<Steps>,
}

/// One row per rack.
#[derive(Clone, Debug)]
pub struct Heat {
    pub signal: Signal,
    pub series: Series,
}

/// One job's time, with a row for each phase's share.
#[derive(Clone, Debug)]
pub struct Steps {
    pub job: String,
    pub series: Series,
}

/// A job's phases over time. Only one job is drawn, so the first entries are put into steps only if that is needed.
#[derive(Clone, Default)]
pub(super) struct PhaseLog {
    entries: Vec<(Time, Time, Phases)>,
    timeline: Timeline<120>,
}

impl PhaseLog {
    pub fn add(&mut self, from: Time, to: Time, phases: Phases) {
        self.entries.push((from, to, phases));
        if self.entries.len() == MAX_LOGGED_PHASES {
            self.flush();
        }
    }

    fn flush(&mut self) {
        for (from, to, phases) in self.entries.drain(..) {
            for (row, part) in phases.parts().into_iter().enumerate() {
                super::ratio(part, phases.total())
                    .into_iter()
                    .for_each(|share| self.timeline.add(row, from, to, share));
            }
        }
    }

    pub fn series(&mut self) -> Series {
        self.flush();
        self.timeline.series(Phases::NAMES.len())
    }
}

/// A reading, and when it goes stale.
type Fresh = (f64, Time);

#[derive(Clone, Default)]
pub(super) struct Recorder {
    capacity: Timeline<240>,
    heat: [Timeline<96>; HEAT_SIGNALS.len()],
    /// The readings that are in force: the IT load, and for each rack an index into [`HEAT_SIGNALS`] with its reading.
    it_load: Option<Fresh>,
    racks: Vec<Option<(usize, Fresh)>>,
}

impl Recorder {
    /// Takes the readings of the IT load and of the racks.
    pub fn read(&mut self, state: &State) {
        let site = state.site();
        let good_reading = |id: SignalId| match state.reading(id) {
            Reading::Good { value, until, .. } => Some((value, until)),
            _ => None,
        };
        let top_feeds = || {
            let tops = site.root_feeds().map(|feed| good_reading(Signal::Power.of(feed)));
            tops.reduce(|sum, feed| Some((sum?.0 + feed?.0, sum?.1.min(feed?.1))))?
        };
        let it_power = Signal::ItPower.of(Entity::Site);
        self.it_load = if state.is_mapped(it_power) { good_reading(it_power) } else { top_feeds() };
        let first_signal = |rack| {
            HEAT_SIGNALS
                .iter()
                .enumerate()
                .find_map(|(index, signal)| Some((index, good_reading(signal.of(rack))?)))
        };
        self.racks = site.rack_ids().map(first_signal).collect();
    }

    /// Adds the readings that were last taken, for the time in which they were fresh.
    pub fn add_readings(&mut self, from: Time, to: Time) {
        self.it_load.into_iter().for_each(|(watts, until)| self.capacity.add(0, from, to.min(until), watts));
        for (rack, reading) in self.racks.iter().enumerate() {
            reading.iter().for_each(|&(signal, (value, until))| {
                self.heat[signal].add(rack, from, to.min(until), value)
            });
        }
    }

    pub fn add_gpus(&mut self, site: &Site, from: Time, to: Time, gpus: Activity) {
        let Some(watts) = gpus.power.mean(site, gpus.usage) else { return };
        self.capacity.add(1, from, to, watts);
        if let Some(etr) = gpus.usage.throughput_ratio().ok().or((watts == 0.0).then_some(0.0)) {
            self.capacity.add(2, from, to, watts * etr);
        }
    }

    pub fn finish(
        &self,
        site: &Site,
        clocks: BTreeMap<(bool, i32, i32), f64>,
        steps: Option<Steps>,
    ) -> Charts {
        let mut heat = (HEAT_SIGNALS.into_iter().zip(&self.heat))
            .map(|(signal, timeline)| Heat { signal, series: timeline.series(site.racks.len()) });
        let heat = heat.find(|heat| !heat.series.times.is_empty());
        let provisioned = site
            .contracted_power
            .or((!site.feeds.is_empty()).then(|| site.power.total_capacity()))
            .map(|power| power.0);
        Charts { provisioned, capacity: self.capacity.series(3), heat, clocks, steps }
    }
}
