//! The whole cooling plant's power, learnt from its meter as a function of the IT load, the weather and the setpoints.

use unstrand_model::ledger::{CoolingReadings, CoolingSettings, INTERVAL};
use unstrand_model::report::SavingRange;
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};

use super::cooling_terms::{Conditions, ModelledLoop, modelled_loops, terms};
use super::regression::{Noise, Normal, Regression, add, dot};
use super::tower_reach::TowerReach;

/// What was learnt this long ago still has a third of its weight. A restart learns this much of the ledger again.
pub const COOLING_MEMORY: Span = Span::days(120);
const DAY: Span = Span::days(1);
/// What the terms do not explain lasts for about this long, so that many intervals in a row are less evidence than
/// the same number far apart.
const RESIDUAL_MEMORY: Span = Span::minutes(2 * 60);

/// The noise of an interval's mean, as a share of the usual power, that is assumed at first and at the least: in a steady
/// plant, for a change of the whole load, and for a change of a supply by a kelvin.
const NOISES: [(f64, f64); 3] = [(0.01, 0.002), (0.15, 0.02), (0.004, 0.001)];
/// The share of the transient after a change that is left an interval later.
const TRANSIENT_DECAY: f64 = 0.3;
/// The weight of each interval in the estimate of how far a supply is off its setpoint.
const OFFSET_LEARNING_RATE: f64 = 0.03;

/// What a chiller's warmer water is assumed to save for each kelvin, until the meter says otherwise.
const FIRST_SLOPE: f64 = 0.012;
/// The wet bulb of a site that does not measure it.
const UNKNOWN_WET_BULB: f64 = 15.0;

/// The half-width of a 95% interval, in standard deviations.
const INTERVAL_SIGMAS: f64 = 1.96;
/// The regression cannot know what its own terms leave out. So an interval is widened by a factor, and by a share of
/// the saving.
const WIDENING: f64 = 1.5;
const WIDENING_WITH_TOWERS: f64 = 2.1;
const SHAPE_ERROR: f64 = 0.08;
/// A figure counts as measured once the meter has cut its variance to this share of what was assumed.
const MEASURED_VARIANCE: f64 = 0.25;

/// The changes whose savings are added up apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Changes {
    Supplies,
    Flows,
    All,
}

/// A saving in watts or in joules, with what is known of its error.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Saving {
    pub mean: f64,
    pub deviation: f64,
    widening: f64,
    is_measured: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct CoolingModel {
    loops: Vec<ModelledLoop>,
    usual_power: f64,
    usual_it_power: f64,
    /// Its last weight is the residual that carries over from one interval to the next.
    power: Regression,
    /// In the order of [`NOISES`], each with how much of its cause there is now.
    noises: [(Noise, f64); 3],
    /// By loop.
    towers: Vec<TowerReach>,
    /// By loop, how far its supply usually is above its setpoint.
    offsets: Vec<f64>,
    latest: Latest,
    /// What the pumps draw, as a multiple of what the site's stated constants give.
    pump_factor: f64,
    last_drift: Time,
    intervals: u32,
    /// For each of [`Changes`], the sum of all the terms that its total was given.
    summed_terms: [Vec<f64>; 3],
}

#[derive(Clone, Debug)]
struct Latest {
    end: Time,
    conditions: Conditions,
    /// By loop.
    setpoints: Vec<Option<f64>>,
    /// By loop, the coldest supply that it could have reached.
    coldest: Vec<f64>,
}

impl CoolingModel {
    /// A model that has learnt nothing. `sample` sets its scale, and must not be empty.
    pub fn new(site: &Site, sample: &[(Time, &CoolingReadings)]) -> Self {
        let mean = |figure: fn(&CoolingReadings) -> f64| {
            sample.iter().map(|each| figure(each.1)).sum::<f64>() / sample.len() as f64
        };
        let loops = modelled_loops(site);
        let conditions = Conditions {
            load: 1.0,
            wet_bulb: UNKNOWN_WET_BULB,
            supplies: vec![None; loops.len()],
            above_parents: 0.0,
            pumps: 0.0,
            fans: 0.0,
        };
        let count = terms(&loops, &conditions, &conditions).len() + 1;
        let (setpoints, coldest) = (vec![None; loops.len()], vec![f64::MIN; loops.len()]);
        Self {
            usual_power: mean(|readings| readings.power),
            usual_it_power: mean(|readings| readings.it_power),
            power: Regression::new(count, 3),
            noises: NOISES.map(|(first, least)| (Noise::new(first, least), 0.0)),
            towers: vec![TowerReach::default(); loops.len()],
            offsets: vec![0.0; loops.len()],
            latest: Latest { end: Time::LONG_AGO, conditions, setpoints, coldest },
            pump_factor: 1.0,
            intervals: 0,
            last_drift: sample.first().map_or(Time::LONG_AGO, |first| first.0),
            summed_terms: std::array::from_fn(|_| vec![0.0; count]),
            loops,
        }
    }

    pub fn loops(&self) -> &[ModelledLoop] {
        &self.loops
    }

    /// The end of the last interval that was learnt.
    pub fn learnt_until(&self) -> Time {
        self.latest.end
    }

    pub fn latest(&self) -> &Conditions {
        &self.latest.conditions
    }

    pub fn usual_power(&self) -> f64 {
        self.usual_power
    }

    /// How long the intervals that it has learnt from are together.
    pub fn experience(&self) -> Span {
        INTERVAL * self.intervals.into()
    }

    pub fn pump_factor(&self) -> f64 {
        self.pump_factor
    }

    /// The coldest supply that the weather and the load have lately allowed a loop.
    pub fn coldest(&self, index: usize) -> f64 {
        self.latest.coldest[index]
    }

    /// An interval that is no later than the last one is ignored.
    pub fn learn(&mut self, end: Time, readings: &CoolingReadings) {
        if end <= self.latest.end {
            return;
        }
        let by_loop = |values: &std::collections::BTreeMap<String, f64>| {
            Vec::from_iter(self.loops.iter().map(|each| values.get(&each.name).copied()))
        };
        let (settings, setpoints) = (&readings.settings, by_loop(&readings.settings.supplies));
        let now = Conditions {
            load: readings.it_power / self.usual_it_power,
            wet_bulb: readings.wet_bulb.unwrap_or(UNKNOWN_WET_BULB),
            supplies: by_loop(&readings.supplies),
            above_parents: settings.above_parents,
            pumps: settings.pumps / self.usual_power,
            fans: settings.fans,
        };
        let elapsed = end - self.latest.end;
        let before = if elapsed <= INTERVAL { self.latest.conditions.clone() } else { now.clone() };
        let supplies =
            now.supplies.iter().zip(&before.supplies).filter_map(|(now, before)| Some((*now)? - (*before)?));
        let [steady, after_load, after_supply] = &mut self.noises;
        steady.1 = 1.0;
        after_load.1 = TRANSIENT_DECAY * after_load.1 + (now.load - before.load).powi(2);
        after_supply.1 =
            TRANSIENT_DECAY * after_supply.1 + supplies.map(|kelvin| kelvin * kelvin).sum::<f64>();

        let mut terms = terms(&self.loops, &now, &before);
        if end - self.last_drift >= DAY {
            let correlation =
                (-0.5 * (end - self.last_drift).as_seconds() / COOLING_MEMORY.as_seconds()).exp();
            (0..terms.len()).for_each(|index| self.power.drift(index, correlation));
            self.last_drift = end;
        }
        self.power.drift(terms.len(), (-elapsed.as_seconds() / RESIDUAL_MEMORY.as_seconds()).exp());
        terms.push(self.noises[0].0.variance.sqrt());
        let value = readings.power / self.usual_power - self.assumed(&now);
        let noise = self.noises.iter().map(|(noise, amount)| noise.variance * amount).sum();
        let error = self.power.observe(&terms, value, noise);
        self.noises.iter_mut().for_each(|(noise, amount)| noise.learn(*amount, error));

        let mut coldest = vec![f64::MIN; self.loops.len()];
        for (index, each) in self.loops.iter().enumerate() {
            let Some((supply, setpoint)) = now.supplies[index].zip(setpoints[index]) else { continue };
            if each.is_condenser {
                coldest[index] = self.towers[index].follow(&now, supply, setpoint);
            } else {
                self.offsets[index] += OFFSET_LEARNING_RATE * (supply - setpoint - self.offsets[index]);
            }
        }
        self.intervals += 1;
        self.latest = Latest { end, conditions: now.clone(), setpoints, coldest };
        let saved_by_less_pumping = self.savings()(&Conditions { pumps: now.pumps - 1.0, ..now }).mean;
        self.pump_factor = (saved_by_less_pumping / self.usual_power).clamp(0.5, 2.0);
    }

    /// The power that is assumed before anything has been learnt.
    fn assumed(&self, conditions: &Conditions) -> f64 {
        let chillers = || self.loops.iter().zip(&conditions.supplies).filter(|each| !each.0.is_condenser);
        let warmer: f64 = chillers().filter_map(|(each, supply)| Some((*supply)? - each.min)).sum();
        conditions.pumps - FIRST_SLOPE * warmer / chillers().count().max(1) as f64
    }

    fn settled_terms(&self, conditions: &Conditions) -> Vec<f64> {
        let mut terms = terms(&self.loops, conditions, conditions);
        terms.push(0.0);
        terms
    }

    /// The latest conditions' terms and assumed power, minus those of `conditions`.
    fn saved_terms(&self, conditions: &Conditions, latest_terms: &[f64]) -> (Vec<f64>, f64) {
        let mut terms = self.settled_terms(conditions);
        terms.iter_mut().zip(latest_terms).for_each(|(term, latest)| *term = latest - *term);
        (terms, self.assumed(self.latest()) - self.assumed(conditions))
    }

    /// Returns a function that gives the watts that other conditions would save against the latest ones.
    pub fn savings(&self) -> impl Fn(&Conditions) -> Saving {
        let latest_terms = self.settled_terms(self.latest());
        move |conditions| {
            let (terms, assumed) = self.saved_terms(conditions, &latest_terms);
            let learnt = self.power.predict(&terms);
            self.saving(Normal { mean: learnt.mean + assumed, ..learnt }, &terms)
        }
    }

    fn saving(&self, value: Normal, terms: &[f64]) -> Saving {
        Saving {
            mean: self.usual_power * value.mean,
            deviation: self.usual_power * value.variance.max(0.0).sqrt(),
            widening: if self.loops.iter().any(|each| each.is_condenser) {
                WIDENING_WITH_TOWERS
            } else {
                WIDENING
            },
            is_measured: value.variance <= MEASURED_VARIANCE * dot(terms, terms),
        }
    }

    /// The latest interval's conditions with our `changes` undone. `undo` is what to add to the settings for that.
    pub fn undone(&self, undo: &CoolingSettings, changes: Changes) -> Conditions {
        let mut conditions = self.latest().clone();
        if changes != Changes::Supplies {
            conditions.pumps += undo.pumps / self.usual_power;
            conditions.fans += undo.fans;
        }
        if changes == Changes::Flows {
            return conditions;
        }
        conditions.above_parents += undo.above_parents;
        for (index, each) in self.loops.iter().enumerate() {
            let Some(&kelvin) = undo.supplies.get(&each.name).filter(|&&kelvin| kelvin != 0.0) else {
                continue;
            };
            let offset = self.offsets[index];
            conditions.supplies[index] = self.latest.setpoints[index]
                .map(|setpoint| (setpoint + kelvin + offset).max(self.coldest(index)));
        }
        conditions
    }

    /// Adds to the totals what the changes that `undo` takes back have saved in the latest interval.
    pub fn add_to_totals(&mut self, undo: &CoolingSettings, seconds: f64) {
        let latest_terms = self.settled_terms(self.latest());
        for changes in [Changes::Supplies, Changes::Flows, Changes::All] {
            let (mut terms, assumed) = self.saved_terms(&self.undone(undo, changes), &latest_terms);
            terms.iter_mut().for_each(|term| *term *= -seconds);
            self.power.add_to_total(changes as usize, &terms, -seconds * assumed);
            add(&mut self.summed_terms[changes as usize], &terms, 1.0);
        }
    }

    /// The joules saved in all the intervals that were added to the totals.
    pub fn total(&self, changes: Changes) -> Saving {
        self.saving(self.power.total(changes as usize), &self.summed_terms[changes as usize])
    }
}

impl Saving {
    /// The 95% interval.
    pub fn range(self) -> SavingRange {
        let error = INTERVAL_SIGMAS * (self.widening * self.deviation).hypot(SHAPE_ERROR * self.mean);
        SavingRange { low: self.mean - error, high: self.mean + error, measured: self.is_measured }
    }
}
