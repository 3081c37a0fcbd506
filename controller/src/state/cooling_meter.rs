//! Averages the cooling plant's readings over each interval of the ledger, and teaches them to the cooling model.

use unstrand_model::entity::{Entity, LoopId};
use unstrand_model::ledger::{CoolingReadings, CoolingSettings, INTERVAL, LedgerEntry, interval_end};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::ActionKind::{self, Flow, SupplyTemp};
use unstrand_model::site::{Medium, Site};
use unstrand_model::time::{Span, Time};

use super::estimates::{CoolingModel, ModelledLoop, PumpCurve, modelled_loops};
use super::{MIN_COVERAGE, State};
use crate::actuation::Actuation;

/// The least time between two samples. More would add nothing to the mean of an interval.
pub(crate) const SAMPLE_EVERY: Span = Span::seconds(30);
/// The model takes its scale from its first interval, and is then fitted anew to the scale of this many.
const FIRST_DAY: usize = 96;

#[derive(Debug)]
pub(super) struct CoolingMeter {
    loops: Vec<ModelledLoop>,
    /// The loops whose supply is chosen by the meter.
    tuned: Vec<LoopId>,
    /// By loop.
    pumps: Vec<Option<PumpCurve>>,
    /// Whether jobs had waited long at the last sample.
    pub has_backlog: bool,
    sampled: Time,
    /// The last sample at which the meter was good.
    metered: Time,
    /// The sum of the good samples of the open interval, how many they are, and how many were taken.
    open: (CoolingReadings, f64, f64),
    latest: Option<(Time, CoolingReadings)>,
    /// The intervals so far, or `None` once there have been a day's.
    first_day: Option<Vec<(Time, CoolingReadings)>>,
    model: Option<CoolingModel>,
}

impl CoolingMeter {
    pub fn new(site: &Site) -> Self {
        Self {
            loops: modelled_loops(site),
            tuned: Vec::new(),
            pumps: vec![None; site.cooling_loops.len()],
            has_backlog: false,
            sampled: Time::LONG_AGO,
            metered: Time::LONG_AGO,
            open: Default::default(),
            latest: None,
            first_day: Some(Vec::new()),
            model: None,
        }
    }

    fn learn(&mut self, site: &Site, end: Time, readings: &CoolingReadings) {
        if self.model.as_ref().is_some_and(|model| end <= model.learnt_until()) {
            return;
        }
        self.model.get_or_insert_with(|| CoolingModel::new(site, &[(end, readings)])).learn(end, readings);
        self.first_day.iter_mut().for_each(|intervals| intervals.push((end, readings.clone())));
        if let Some(intervals) = self.first_day.take_if(|intervals| intervals.len() == FIRST_DAY) {
            let intervals = Vec::from_iter(intervals.iter().map(|(end, readings)| (*end, readings)));
            let model = self.model.insert(CoolingModel::new(site, &intervals));
            intervals.into_iter().for_each(|(end, readings)| model.learn(end, readings));
        }
    }
}

impl State {
    /// Learns from the entries that an earlier run stored, oldest first.
    pub fn restore_cooling_model(&mut self, entries: &[LedgerEntry]) {
        for (end, readings) in entries.iter().filter_map(|entry| Some((entry.end, entry.cooling.as_ref()?))) {
            self.cooling_meter.learn(&self.site, end, readings);
        }
    }

    /// Takes a sample if one is due, and closes the interval if it has ended.
    pub(crate) fn follow_cooling_meter(&mut self, actuation: &Actuation) {
        let (now, sampled) = (self.now, self.cooling_meter.sampled);
        let has_meter = self.meter_points().iter().all(|&signal| self.is_mapped(signal.of(Entity::Site)));
        let is_tuned = |&id: &LoopId| {
            let root = self.site.loops_upstream(id).last();
            has_meter
                && self.is_mapped(Signal::SupplyTemp.of(id))
                && actuation.setpoints.contains_key(&(SupplyTemp, id))
                && self.cooling_meter.loops.iter().any(|each| Some(each.id) == root)
                && root.is_some_and(|root| actuation.setpoints.contains_key(&(SupplyTemp, root)))
        };
        self.cooling_meter.tuned = self.site.loop_ids().filter(is_tuned).collect();
        if interval_end(now) != interval_end(sampled) {
            let (sum, good, taken) = std::mem::take(&mut self.cooling_meter.open);
            if good > 0.0 && good >= MIN_COVERAGE * taken {
                let mut means = CoolingReadings::default();
                means.add(&sum, good.recip());
                self.cooling_meter.learn(&self.site, interval_end(sampled), &means);
                self.cooling_meter.latest = Some((interval_end(sampled), means));
            }
        } else if now - sampled < SAMPLE_EVERY {
            return;
        }
        self.learn_pump_curves();
        self.cooling_meter.has_backlog = self.has_backlog();
        let readings = self.cooling_readings().filter(|_| !self.has_holds());
        if self.metered_powers().is_some() {
            self.cooling_meter.metered = now;
        }
        let (sum, good, taken) = &mut self.cooling_meter.open;
        readings.iter().for_each(|readings| sum.add(readings, 1.0));
        (*good, *taken) = (*good + f64::from(readings.is_some()), *taken + 1.0);
        self.cooling_meter.sampled = now;
    }

    /// The model, if it has learnt from one of the last two intervals.
    pub(crate) fn cooling_model(&self) -> Option<&CoolingModel> {
        self.cooling_meter.model.as_ref().filter(|model| self.now - model.learnt_until() <= INTERVAL * 2)
    }

    pub(crate) fn cooling_readings_until(&self, end: Time) -> Option<&CoolingReadings> {
        self.cooling_meter.latest.as_ref().filter(|latest| latest.0 == end).map(|latest| &latest.1)
    }

    /// Whether the loop's supply may be written, and the cooling meter can show what that costs.
    pub(crate) fn is_tuned(&self, id: LoopId) -> bool {
        self.cooling_meter.tuned.contains(&id)
    }

    /// The site's two signals from which its cooling power is known.
    pub(crate) fn meter_points(&self) -> [Signal; 2] {
        let has_own_meter = self.is_mapped(Signal::CoolingPower.of(Entity::Site));
        [if has_own_meter { Signal::CoolingPower } else { Signal::Power }, Signal::ItPower]
    }

    /// The site's points that the cooling model learns from.
    pub(crate) fn cooling_model_points(&self) -> [SignalId; 3] {
        let [power, it_power] = self.meter_points();
        [power, it_power, Signal::WetBulb].map(|signal| signal.of(Entity::Site))
    }

    /// The cooling power and the IT power. Neither is ever zero in a hall that runs.
    pub(crate) fn metered_powers(&self) -> Option<(f64, f64)> {
        let points = self.meter_points();
        let [power, it_power] = points.map(|signal| self.value(signal.of(Entity::Site)));
        let cooling = power? - if points[0] == Signal::Power { it_power? } else { 0.0 };
        Some((cooling, it_power?)).filter(|&(cooling, it_power)| cooling > 0.0 && it_power > 0.0)
    }

    pub(crate) fn was_cooling_metered_lately(&self) -> bool {
        self.now - self.cooling_meter.metered <= INTERVAL
    }

    fn cooling_readings(&self) -> Option<CoolingReadings> {
        let (power, it_power) = self.metered_powers()?;
        let (wet_bulb, settings) = (Signal::WetBulb.of(Entity::Site), self.cooling_settings(|_, _| None)?);
        let mut supplies = settings.supplies.clone();
        for each in
            self.cooling_meter.loops.iter().filter(|each| self.is_mapped(Signal::SupplyTemp.of(each.id)))
        {
            supplies.insert(each.name.clone(), self.value(Signal::SupplyTemp.of(each.id))?);
        }
        let readings =
            CoolingReadings { power, it_power, wet_bulb: self.value(wet_bulb), supplies, settings };
        (!self.is_silent(wet_bulb)).then_some(readings)
    }

    /// The present settings, but with each value that `instead` gives. It is `None` while one of them is silent.
    pub(crate) fn cooling_settings(
        &self,
        instead: impl Fn(ActionKind, LoopId) -> Option<f64>,
    ) -> Option<CoolingSettings> {
        let (site, mut settings) = (&self.site, CoolingSettings::default());
        let value = |kind, id: LoopId| instead(kind, id).or_else(|| self.present(kind, id.into()));
        let has =
            |id: LoopId, signals: [Signal; 2]| signals.iter().any(|signal| self.is_mapped(signal.of(id)));
        let has_supply = |id: LoopId| has(id, [Signal::SupplySetpoint, Signal::SupplyTemp]);
        for each in self.cooling_meter.loops.iter().filter(|each| has_supply(each.id)) {
            settings.supplies.insert(each.name.clone(), value(SupplyTemp, each.id)?);
        }
        let (mut children, mut air_loops) = (0.0_f64, 0.0_f64);
        for (id, cooling) in site.loop_ids().zip(&site.cooling_loops) {
            if let Some(parent) = cooling.parent
                && self.is_mapped(Signal::SupplySetpoint.of(id))
                && site.consent(SupplyTemp, id.into()).is_some()
            {
                let parents = if has_supply(parent) { value(SupplyTemp, parent)? } else { 0.0 };
                settings.above_parents += value(SupplyTemp, id)? - parents;
                children += 1.0;
            }
            // A flow without a setpoint follows the supply temperature, and its cost belongs to that.
            if !has(id, [Signal::FlowSetpoint, Signal::DpSetpoint]) {
                continue;
            }
            let flow = value(Flow, id)?;
            if cooling.medium == Medium::Liquid {
                settings.pumps += self.pump_power(id, flow).unwrap_or(0.0);
            } else if let Some(max) = cooling.flow.max.filter(|max| max.0 > 0.0) {
                settings.fans += (flow / max.0).powi(3);
                air_loops += 1.0;
            }
        }
        settings.above_parents /= children.max(1.0);
        settings.fans /= air_loops.max(1.0);
        Some(settings)
    }

    fn learn_pump_curves(&mut self) {
        for id in self.site.loop_ids() {
            let read = |signal: Signal| self.value(signal.of(id)).filter(|&value| value > 0.0);
            let Some((flow, pressure)) = read(Signal::Flow).zip(read(Signal::Dp)) else { continue };
            let new = || PumpCurve::through(flow, pressure, self.thresholds.fixed_pressure);
            self.cooling_meter.pumps[id.index()].get_or_insert_with(new).learn(flow, pressure);
        }
    }

    /// What a liquid loop's pump costs at a flow, with the removal of its heat, by the site's stated efficiency.
    pub(crate) fn pump_power(&self, id: LoopId, flow: f64) -> Option<f64> {
        let stated = &self.thresholds;
        let pressure = match &self.cooling_meter.pumps[id.index()] {
            Some(curve) => curve.pressure(flow),
            None => {
                let max = self.site[id].flow.max.filter(|max| max.0 > 0.0 && stated.pump_kpa > 0.0)?;
                PumpCurve::through(max.0, stated.pump_kpa, stated.fixed_pressure).pressure(flow)
            }
        };
        Some(flow / 60.0 * pressure / stated.pump_efficiency * (1.0 + stated.pump_heat))
    }
}
