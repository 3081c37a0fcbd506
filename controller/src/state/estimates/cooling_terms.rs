//! The terms of the regression for the cooling plant's power. They assume no chiller's or tower's curve, only that curves
//! are smooth and which quantities they depend on. A term's size is how large its effect may be, as a share of the
//! plant's usual power.

use unstrand_model::entity::LoopId;
use unstrand_model::site::Site;

/// Only the first so many loops without a parent are modelled.
const MAX_MODELLED_LOOPS: usize = 32;
/// With more chillers or more towers than this, one meter cannot tell the shapes of their curves apart, so each gets
/// only a parabola.
const MAX_DETAILED_LOOPS: usize = 2;

const SLOPE_PER_KELVIN: f64 = 0.02;
const CHILLER_CURVE: f64 = 0.045;
const TOWER_CURVE: f64 = 0.1;
/// How much a tower's curve may change with the weather and the load, as a share of itself.
const TOWER_SPREAD: f64 = 0.6;
const WEATHER_CURVE: f64 = 0.05;
const CHILD_SLOPE_PER_KELVIN: f64 = 0.003;
/// How far the pumps may differ from the site's stated constants, as a share of their own power.
const PUMP_ERROR: f64 = 0.25;
const FANS: f64 = 0.3;
/// The heat that the water stores or releases while its temperature changes by a kelvin in an interval.
const STORAGE_PER_KELVIN: f64 = 0.02;
/// The share of a change of load that reaches the cooling plant an interval early or late.
const LOAD_LAG: f64 = 0.2;

/// The kelvin between the knots of a curve.
const SUPPLY_KNOT_SPACING: f64 = 1.9;
const CONDENSER_KNOT_SPACING: f64 = 3.7;
const WET_BULBS: Knots = Knots { first: -15.0, last: 30.0, count: 8 };
const TOWER_DUTIES: Knots = Knots { first: -5.2, last: -2.0, count: 17 };
/// How much warmer a tower's water comes back, at the usual load.
const TOWER_RANGE: f64 = 4.0;

/// A loop whose supply temperature is an input of the model.
#[derive(Clone, Debug)]
pub(crate) struct ModelledLoop {
    pub id: LoopId,
    pub name: String,
    pub is_condenser: bool,
    pub min: f64,
    pub max: f64,
}

/// The state of the plant. Loads and powers are shares of the usual ones.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Conditions {
    pub load: f64,
    pub wet_bulb: f64,
    /// By modelled loop.
    pub supplies: Vec<Option<f64>>,
    pub above_parents: f64,
    pub pumps: f64,
    pub fans: f64,
}

/// The centres of overlapping bell curves, whose weighted sum can follow any smooth curve.
#[derive(Clone, Copy)]
struct Knots {
    first: f64,
    last: f64,
    count: usize,
}

impl Knots {
    fn spaced(first: f64, last: f64, spacing: f64) -> Self {
        Self { first, last, count: (((last - first) / spacing).round() as usize + 1).clamp(3, 8) }
    }

    fn at(self, value: f64) -> Vec<f64> {
        let place = (value - self.first) / (self.last - self.first).max(1.0) * (self.count - 1) as f64;
        let place = place.clamp(-1.0, self.count as f64);
        let height = |knot: usize| ((-0.6 * (place - knot as f64).powi(2)).exp() - 0.004).max(0.0);
        let length = (0..self.count).map(|knot| height(knot).powi(2)).sum::<f64>().sqrt();
        (0..self.count).map(|knot| height(knot) / length).collect()
    }
}

/// The loops that have no parent and a range for their supply.
pub(crate) fn modelled_loops(site: &Site) -> Vec<ModelledLoop> {
    let modelled = |id: LoopId| {
        let (cooling, range) = (&site[id], site[id].supply_temp.to_f64());
        let (min, max) = range.min.zip(range.max).filter(|_| cooling.parent.is_none())?;
        Some(ModelledLoop { id, name: cooling.id.clone(), is_condenser: cooling.is_condenser, min, max })
    };
    site.loop_ids().filter_map(modelled).take(MAX_MODELLED_LOOPS).collect()
}

/// The terms for a plant that has settled in these conditions. `before` adds those for the way from other conditions.
pub(super) fn terms(loops: &[ModelledLoop], now: &Conditions, before: &Conditions) -> Vec<f64> {
    let x = now.load.max(0.05).ln() / 0.3;
    let by_load = [0.5 + 0.5 * now.load, 0.35 * x, 0.14 * x * x];
    let mut terms =
        vec![1.0, now.load - 1.0, 0.1 * x * x, 0.03 * x.powi(3), LOAD_LAG * (now.load - before.load)];
    terms.extend([
        CHILD_SLOPE_PER_KELVIN * now.above_parents * now.load,
        PUMP_ERROR * now.pumps,
        FANS * now.fans,
    ]);
    push_products(&mut terms, WEATHER_CURVE, &WET_BULBS.at(now.wet_bulb), &by_load);

    // A chiller rejects its heat to the condenser water. Where no such loop is listed, the weather stands in for that.
    let towers = || loops.iter().zip(&now.supplies).filter(|each| each.0.is_condenser);
    let (sink_knots, sink) = match towers().next() {
        Some((first, _)) => {
            let (sum, count) =
                towers().filter_map(|each| *each.1).fold((0.0, 0.0), |sum, each| (sum.0 + each, sum.1 + 1.0));
            let knots = Knots::spaced(first.min - 2.0, first.max + 9.0, CONDENSER_KNOT_SPACING);
            (knots, if count > 0.0 { sum / count } else { now.wet_bulb + TOWER_RANGE })
        }
        None => (WET_BULBS, now.wet_bulb),
    };
    let (by_sink, warm_sink) = (sink_knots.at(sink), (sink - 20.0) / 20.0);
    push_products(&mut terms, CHILLER_CURVE, &by_sink, &by_load);

    for (index, each) in loops.iter().enumerate() {
        let alike = loops.iter().filter(|other| other.is_condenser == each.is_condenser).count();
        let (start, share) = (terms.len(), (alike as f64).recip());
        let supply = now.supplies[index].unwrap_or(each.min);
        let warmer = supply - f64::midpoint(each.min, each.max);
        let trend = [warmer, warmer * warm_sink, warmer * warmer / (each.max - each.min).max(1.0)];
        let slope = SLOPE_PER_KELVIN * if each.is_condenser { 0.6 } else { 1.0 };
        push_products(&mut terms, slope * share, &trend, &by_load);
        terms.push(STORAGE_PER_KELVIN * share * (supply - before.supplies[index].unwrap_or(supply)));
        if each.is_condenser && alike <= MAX_DETAILED_LOOPS {
            let spread = [1.0, TOWER_SPREAD * (now.wet_bulb - 15.0) / 15.0, TOWER_SPREAD * by_load[1]];
            push_products(
                &mut terms,
                TOWER_CURVE * share,
                &TOWER_DUTIES.at(tower_duty(supply, now)),
                &spread,
            );
        } else if alike <= MAX_DETAILED_LOOPS {
            let by_supply = Knots::spaced(each.min, each.max, SUPPLY_KNOT_SPACING).at(supply);
            let mut by_both = by_supply.clone();
            push_products(&mut by_both, 1.0, &by_supply, &by_sink);
            push_products(&mut terms, CHILLER_CURVE * share, &by_both, &by_load);
        }
        if now.supplies[index].is_none() {
            terms[start..].fill(0.0);
        }
    }
    terms
}

fn push_products(terms: &mut Vec<f64>, size: f64, first: &[f64], second: &[f64]) {
    terms.extend(first.iter().flat_map(|a| second.iter().map(move |b| size * a * b)));
}

/// The logarithm of the air flow that a tower needs, up to a constant: its heat over the difference in enthalpy that drives
/// it (Merkel). The fans' power depends on little else, so what is learnt in one season holds in the next.
pub(super) fn tower_duty(supply: f64, conditions: &Conditions) -> f64 {
    let saturated_air = |celsius: f64| 9.36 + celsius * (1.786 + celsius * (0.01135 + celsius * 0.000_989));
    let drive = saturated_air(supply + TOWER_RANGE * conditions.load) - saturated_air(conditions.wet_bulb);
    (conditions.load.max(0.05) / drive.max(2.0)).ln()
}
