//! Collects the data for a report's charts, in bounded memory.

use std::collections::BTreeMap;

use unstrand_model::entity::Entity;
use unstrand_model::reading::Reading;
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::Site;
use unstrand_model::time::Time;

use super::efficiency::Power;
use super::timeline::{Series, Timeline};
use super::usage::Usage;
use crate::state::State;

/// The heat chart shows the first of these signals that any rack has.
const HEAT_SIGNALS: [Signal; 4] = [Signal::GpuTemp, Signal::InletTemp, Signal::ReturnTemp, Signal::Power];
/// The width of a clock bin, in MHz.
const CLOCK_STEP: f64 = 15.0;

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

#[derive(Default)]
pub(super) struct Recorder {
    capacity: Timeline<240>,
    heat: [Timeline<96>; HEAT_SIGNALS.len()],
    clocks: BTreeMap<(bool, i32, i32), f64>,
}

impl Recorder {
    pub fn advance(&mut self, state: &State, end: Time, usages: &[Usage], all: Usage, power: Power) {
        let (site, now) = (state.site(), state.now());
        let good_reading = |id: SignalId| match state.reading(id) {
            Reading::Good { value, until, .. } => Some((value, until.min(end))),
            _ => None,
        };
        let top_feeds = || {
            let tops = site.root_feeds().map(|feed| good_reading(Signal::Power.of(feed)));
            tops.reduce(|sum, feed| Some((sum?.0 + feed?.0, sum?.1.min(feed?.1))))?
        };
        let it_power = Signal::ItPower.of(Entity::Site);
        if let Some((watts, until)) =
            if state.is_mapped(it_power) { good_reading(it_power) } else { top_feeds() }
        {
            self.capacity.add(0, now, until, watts);
        }
        if let Some(watts) = power.mean(site, all) {
            self.capacity.add(1, now, end, watts);
            if let Ok(etr) =
                all.throughput_ratio().or_else(|needs| if watts == 0.0 { Ok(0.0) } else { Err(needs) })
            {
                self.capacity.add(2, now, end, watts * etr);
            }
        }
        for rack in site.rack_ids() {
            let mut readings = HEAT_SIGNALS.iter().zip(&mut self.heat);
            let first =
                readings.find_map(|(signal, timeline)| Some((good_reading(signal.of(rack))?, timeline)));
            if let Some(((value, until), timeline)) = first {
                timeline.add(rack.index(), now, until, value);
            }
        }
        for (gpu, usage) in
            site.gpu_ids().zip(usages).filter(|(_, usage)| usage.kernel > 0.5 * usage.measured)
        {
            let read = |signal: Signal| state.value(signal.of(gpu));
            let Some((temp, clock)) = read(Signal::Temp).zip(read(Signal::Clock)) else { continue };
            let is_throttled = read(Signal::ThermalThrottle).is_some_and(|share| share >= 0.5);
            let clock = (clock / CLOCK_STEP).round() * CLOCK_STEP;
            *self.clocks.entry((is_throttled, temp.round() as i32, clock as i32)).or_default() +=
                usage.measured;
        }
    }

    pub fn finish(self, site: &Site, steps: Option<Steps>) -> Charts {
        let mut heat = (HEAT_SIGNALS.into_iter().zip(&self.heat))
            .map(|(signal, timeline)| Heat { signal, series: timeline.series(site.racks.len()) });
        let heat = heat.find(|heat| !heat.series.times.is_empty());
        let provisioned = site
            .contracted_power
            .or((!site.feeds.is_empty()).then(|| site.power.total_capacity()))
            .map(|power| power.0);
        Charts { provisioned, capacity: self.capacity.series(3), heat, clocks: self.clocks, steps }
    }
}
