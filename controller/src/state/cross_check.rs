//! Compares each meter with what lies below it and with its limit, since a wrong map defeats all else.

use std::collections::HashMap;
use std::iter::Sum;

use super::{Mismatch, MismatchKind, State};
use crate::entity::{Entity, EntityKind, FeedId, LoopId, NodeId, RackId};
use crate::grown_to;
use crate::signal::{Signal, SignalId};
use crate::time::{Span, Time};
use crate::units::{Celsius, Watts};

/// Meters are read at different moments, so a load that steps would set off a comparison of single readings.
const AVERAGING: Span = Span::minutes(2);
/// Conversion losses and meter error explain a difference of this share.
const TOLERANCE: f64 = 0.1;
/// A feed below this share of its limit is more likely read in the wrong unit than empty.
const NEXT_TO_NOTHING: f64 = 0.002;
/// Sensor error explains a return this much colder than the supply, in kelvin.
const SENSOR_ERROR: f64 = 2.0;
/// No feed runs at less.
const DEAD_VOLTS: f64 = 30.0;

/// The least and the most that something draws or passes.
#[derive(Clone, Copy, Debug)]
struct Bounds(f64, f64);

impl Bounds {
    const UNKNOWN: Self = Self(0.0, f64::INFINITY);

    fn exactly(value: f64) -> Self {
        Self(value, value)
    }

    fn up_to(most: Option<Watts>) -> Self {
        Self(0.0, most.map_or(0.0, |most| most.0))
    }
}

impl Sum for Bounds {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self(0.0, 0.0), |sum, part| Self(sum.0 + part.0, sum.1 + part.1))
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Average {
    samples: f64,
    measured: f64,
    expected: f64,
}

#[derive(Debug, Default)]
pub(super) struct CrossChecks {
    /// By the kinds of entity and of comparison, and then by entity.
    averages: [Vec<Vec<Average>>; EntityKind::ALL.len()],
    mismatches: Vec<Mismatch>,
    weight: f64,
    /// When each feed was last over its limit, or would have been with a partner lost.
    pub overloads: HashMap<FeedId, Time>,
}

impl CrossChecks {
    pub fn mismatches(&self) -> &[Mismatch] {
        &self.mismatches
    }

    pub fn update(&mut self, state: &State, elapsed: Span) {
        let site = &state.site;
        self.weight = (elapsed.as_seconds() / AVERAGING.as_seconds()).min(1.0);
        self.mismatches.clear();
        let it_power = || {
            state
                .value(Signal::ItPower.of(Entity::Site))
                .map_or(Bounds::UNKNOWN, |watts| Bounds(watts, f64::INFINITY))
        };
        self.check_parts(Entity::Site, false, state.value(Signal::Power.of(Entity::Site)), it_power);
        site.feed_ids().for_each(|feed| self.check_feed(state, feed));
        for set in
            site.redundant_sets.iter().filter(|set| set.iter().any(|&feed| !site[feed].own_racks.is_empty()))
        {
            if let [first, _, ..] = set[..] {
                let measured = set.iter().map(|&feed| state.value(Signal::Power.of(feed))).sum();
                self.check_parts(first.into(), true, measured, || on_feeds(state, set));
            }
        }
        for rack in site.rack_ids() {
            self.check_temperature(state, Signal::InletTemp.of(rack), site[rack].inlet_temp.max);
            self.check_parts(rack.into(), false, state.value(Signal::Power.of(rack)), || {
                in_rack(state, rack)
            });
        }
        for node in site.node_ids() {
            self.check_parts(node.into(), false, state.value(Signal::Power.of(node)), || {
                in_node(state, node)
            });
        }
        site.loop_ids().for_each(|id| self.check_loop(state, id));
    }

    fn check_feed(&mut self, state: &State, id: FeedId) {
        let (feed, power) = (&state.site[id], state.value(Signal::Power.of(id)));
        self.check_parts(id.into(), false, power, || on_feeds(state, &[id]));
        self.check_meter(state, id);
        let mismatch = |kind, measured| Mismatch {
            entity: id.into(),
            kind,
            with_partners: false,
            measured,
            expected: feed.limit.0,
        };
        // A standby feed may rightly carry nothing, so its partner's load counts here.
        let failover_power = state.value(Signal::FailoverPower.of(id));
        if failover_power.or(power).is_some_and(|power| power > feed.limit.0) {
            self.overloads.insert(id, state.now);
        }
        match power {
            Some(power) if power > feed.limit.0 => {
                self.mismatches.push(mismatch(MismatchKind::OverLimit, power))
            }
            Some(power) if failover_power.unwrap_or(power) < NEXT_TO_NOTHING * feed.limit.0 => {
                self.mismatches.push(mismatch(MismatchKind::NextToNothing, power));
            }
            _ => {
                let excessive = failover_power.filter(|&power| power > feed.limit.0);
                self.mismatches
                    .extend(excessive.map(|power| mismatch(MismatchKind::OverLimitOnFailover, power)));
            }
        }
    }

    /// A meter against its own other readings.
    fn check_meter(&mut self, state: &State, id: FeedId) {
        let read = |signal: Signal| state.value(signal.of(id));
        let current = Signal::PHASE_CURRENTS.into_iter().filter_map(read).reduce(f64::max);
        if let Some((current, limit)) = current.zip(read(Signal::CurrentLimit)) {
            self.compare((id.into(), MismatchKind::OverCurrentLimit, false), current, limit, |is, most| {
                is > most
            });
        }
        let load = read(Signal::Power).filter(|&power| power > NEXT_TO_NOTHING * state.site[id].limit.0);
        if let Some((power, volts)) = load.zip(read(Signal::LineVoltage)) {
            self.compare((id.into(), MismatchKind::NoVoltage, false), power, volts, |_, volts| {
                volts < DEAD_VOLTS
            });
        }
    }

    fn check_temperature(&mut self, state: &State, sensor: SignalId, limit: Option<Celsius>) {
        if let Some((temp, limit)) = state.value(sensor).zip(limit) {
            self.compare((sensor.entity, MismatchKind::TooHot, false), temp, limit.0, |temp, limit| {
                temp > limit
            });
        }
    }

    fn check_loop(&mut self, state: &State, id: LoopId) {
        let (site, cooling) = (&state.site, &state.site[id]);
        self.check_parts(id.into(), false, state.value(Signal::Flow.of(id)), || {
            let racks = site
                .racks_cooled_by(id)
                .map(|rack| state.value(Signal::Flow.of(rack)).map_or(Bounds::UNKNOWN, Bounds::exactly));
            let serves_only_these = !cooling.partial
                && cooling.children.is_empty()
                && site.racks_cooled_by(id).count() == cooling.racks.len().max(1);
            racks.chain((!serves_only_these).then_some(Bounds::UNKNOWN)).sum()
        });
        self.check_temperature(state, Signal::ReturnTemp.of(id), cooling.return_temp.max);
        if let Some((back, out)) =
            state.value(Signal::ReturnTemp.of(id)).zip(state.value(Signal::SupplyTemp.of(id)))
        {
            self.compare((id.into(), MismatchKind::ReturnBelowSupply, false), back, out, |back, out| {
                back < out - SENSOR_ERROR
            });
        }
    }

    fn check_parts(
        &mut self,
        entity: Entity,
        with_partners: bool,
        measured: Option<f64>,
        parts: impl Fn() -> Bounds,
    ) {
        let Some(measured) = measured else { return };
        let Bounds(least, most) = parts();
        self.compare((entity, MismatchKind::BelowParts, with_partners), measured, least, |is, least| {
            is < least * (1.0 - TOLERANCE)
        });
        if most.is_finite() {
            self.compare((entity, MismatchKind::AboveParts, with_partners), measured, most, |is, most| {
                is > most * (1.0 + TOLERANCE)
            });
        }
    }

    fn compare(
        &mut self,
        key: (Entity, MismatchKind, bool),
        measured: f64,
        expected: f64,
        disagree: fn(f64, f64) -> bool,
    ) {
        let (entity, kind, with_partners) = key;
        let comparisons = &mut self.averages[entity.kind() as usize];
        let average =
            grown_to(grown_to(comparisons, 2 * kind as usize + usize::from(with_partners)), entity.index());
        average.samples += 1.0;
        let weight = self.weight.max(average.samples.recip());
        average.measured += weight * (measured - average.measured);
        average.expected += weight * (expected - average.expected);
        let Average { measured, expected, .. } = *average;
        if disagree(measured, expected) {
            self.mismatches.push(Mismatch { entity, kind, with_partners, measured, expected });
        }
    }
}

/// An entity's own meter, or else what its parts add up to.
fn draw(state: &State, entity: impl Into<Entity>, parts: impl Fn() -> Bounds) -> Bounds {
    state.value(Signal::Power.of(entity)).map_or_else(parts, Bounds::exactly)
}

fn in_node(state: &State, id: NodeId) -> Bounds {
    let node = &state.site[id];
    let gpus = node.gpus.iter().map(|&gpu| {
        draw(state, gpu, || Bounds(0.0, state.worst_cap(gpu).map_or(f64::INFINITY, |cap| cap.0)))
    });
    gpus.chain([node.overhead.map_or(Bounds::UNKNOWN, |overhead| Bounds(0.0, overhead.0))]).sum()
}

fn in_rack(state: &State, id: RackId) -> Bounds {
    let rack = &state.site[id];
    if rack.nodes.is_empty() && rack.other_load.is_none() {
        return Bounds::UNKNOWN;
    }
    rack.nodes
        .iter()
        .map(|&node| draw(state, node, || in_node(state, node)))
        .chain([Bounds::up_to(rack.other_load)])
        .sum()
}

/// What `feeds` supply together. A rack with a cord elsewhere may draw any part of its load there.
fn on_feeds(state: &State, feeds: &[FeedId]) -> Bounds {
    let site = &state.site;
    let own_parts = feeds.iter().map(|&id| {
        let feed = &site[id];
        if feed.is_bare() && feed.other_load.is_none() {
            return Bounds::UNKNOWN;
        }
        let children = feed.children.iter().map(|&child| draw(state, child, || on_feeds(state, &[child])));
        // Each rack counts once, at the first of its cords among these feeds.
        let racks = feed
            .own_racks
            .iter()
            .filter(|&&rack| site[rack].feeds.iter().find(|cord| feeds.contains(cord)) == Some(&id));
        let racks = racks.map(|&rack| {
            let Bounds(least, most) = draw(state, rack, || in_rack(state, rack));
            Bounds(if site[rack].feeds.iter().all(|cord| feeds.contains(cord)) { least } else { 0.0 }, most)
        });
        children.chain(racks).chain([Bounds::up_to(feed.other_load)]).sum()
    });
    own_parts.sum()
}
