//! Compares each meter with the loads below it and with its limit, since a wrong point mapping would
//! invalidate everything else.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use unstrand_model::entity::{Entity, EntityKind, FeedId, LoopId};
use unstrand_model::report::MismatchKind;
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::power::Bounds;
use unstrand_model::time::{Span, Time};
use unstrand_model::units::Celsius;

use super::{METER_TOLERANCE, Mismatch, State};
use crate::lists::grown_to;

/// Readings are averaged over this time. Meters are read at different moments, so after a load step single
/// readings would disagree.
const AVERAGING: Span = Span::minutes(2);
/// The longest lag that is allowed for. A meter that reports only on change is treated as if it were read
/// this often.
const MAX_LAG: Span = Span::minutes(30);
/// A feed below this share of its limit is more likely read in the wrong unit than empty.
const MIN_PLAUSIBLE_LOAD: f64 = 0.002;
/// Sensor error can make the return read up to this many kelvin colder than the supply.
const SENSOR_ERROR: f64 = 2.0;
/// No live feed has a lower voltage than this.
const DEAD_VOLTS: f64 = 30.0;
/// The watts that each volt-ampere can carry. The lower end allows for a poor power factor and a voltage between lines
/// together, and the upper end for rounding. A scale that is wrong by a factor of ten falls outside.
const WATTS_PER_VOLT_AMP: RangeInclusive<f64> = 0.15..=1.3;
/// Below this current, idle power supplies have any power factor, and a meter's rounding is most of its reading.
const MIN_COMPARED_AMPS: f64 = 2.0;

#[derive(Clone, Copy, Debug, Default)]
struct Average {
    samples: f64,
    measured: f64,
    expected: f64,
    /// The largest time difference seen between the compared readings.
    lag: Option<Span>,
    /// When the readings last agreed.
    agreed: Option<Time>,
}

#[derive(Debug, Default)]
pub(super) struct CrossChecks {
    /// Indexed by kind of entity, then by kind of comparison, and then by entity.
    averages: [Vec<Vec<Average>>; EntityKind::ALL.len()],
    pub mismatches: Vec<Mismatch>,
    weight: f64,
    now: Option<Time>,
    /// When each feed was last over its limit, or would have been with a partner lost.
    pub overloads: HashMap<FeedId, Time>,
}

impl CrossChecks {
    pub fn update(&mut self, state: &State, elapsed: Span) {
        let site = &state.site;
        self.weight = (elapsed.as_seconds() / AVERAGING.as_seconds()).min(1.0);
        self.mismatches.clear();
        self.now = Some(state.now);
        self.check_site(state);
        site.feed_ids().filter(|&feed| !state.is_dead(feed)).for_each(|feed| self.check_feed(state, feed));
        for set in
            site.redundant_sets.iter().filter(|set| set.iter().any(|&feed| !site[feed].own_racks.is_empty()))
        {
            if let [first, _, ..] = set[..] {
                let are_all_dead = set.iter().all(|&feed| state.is_dead(feed));
                let measured = state.feeds_power(set.iter().copied()).filter(|_| !are_all_dead);
                self.check_parts(first.into(), true, measured, || on_feeds(state, set));
            }
        }
        for (rack, draw) in site.rack_ids().zip(&state.power.racks) {
            self.check_temperature(state, Signal::InletTemp.of(rack), site[rack].inlet_temp.max);
            self.check_parts(rack.into(), false, state.metered(rack), || {
                widened(draw.parts, state.swing(rack))
            });
        }
        for node in site.node_ids() {
            self.check_parts(node.into(), false, state.metered(node), || state.node_draw(node).parts);
        }
        site.loop_ids().for_each(|id| self.check_loop(state, id));
    }

    fn check_site(&mut self, state: &State) {
        let it_power = state.bounds(Signal::ItPower.of(Entity::Site));
        self.check_parts(Entity::Site, false, state.metered(Entity::Site), || {
            it_power.map_or(Bounds::UNKNOWN, |watts| watts.with(watts.least, f64::INFINITY))
        });
        let Some((it_power, at_top)) = it_power.zip(state.top_feeds_power()) else { return };
        let least = state.it_load_by_feeds(&state.power.flow).map_or(0.0, |load| load.least.min(at_top.most));
        let kinds = [MismatchKind::BelowTopFeeds, MismatchKind::AboveTopFeeds];
        self.check_within((Entity::Site, kinds, false), it_power, at_top.with(least, at_top.most));
    }

    fn check_feed(&mut self, state: &State, id: FeedId) {
        let (feed, power) = (&state.site[id], state.value(Signal::Power.of(id)));
        self.check_parts(id.into(), false, state.metered(id), || on_feeds(state, &[id]));
        self.check_meter(state, id);
        let mismatch = |kind, measured| Mismatch {
            entity: id.into(),
            kind,
            signal: Signal::Power,
            agreed: None,
            with_partners: false,
            measured,
            expected: feed.limit.0,
        };
        // A standby feed can legitimately carry nothing, so the near-zero check includes its partner's load.
        let failover_power = state.value(Signal::FailoverPower.of(id));
        // During a transfer from another feed, the load briefly shows on both meters.
        let is_excessive = |watts: &f64| *watts > feed.limit.0 && !state.is_taking_over(id);
        if failover_power.is_some_and(|watts| is_excessive(&watts)) || power > Some(feed.limit.0) {
            self.overloads.insert(id, state.now);
        }
        match power {
            Some(power) if power > feed.limit.0 => {
                self.mismatches.push(mismatch(MismatchKind::OverLimit, power))
            }
            Some(power)
                if failover_power.unwrap_or(power) < MIN_PLAUSIBLE_LOAD * feed.limit.0
                    && !is_known_empty(state, id) =>
            {
                self.mismatches.push(mismatch(MismatchKind::NextToNothing, power));
            }
            _ => {
                let excessive = failover_power.filter(is_excessive);
                self.mismatches
                    .extend(excessive.map(|power| mismatch(MismatchKind::OverLimitOnFailover, power)));
            }
        }
    }

    /// Checks a meter's readings against each other.
    fn check_meter(&mut self, state: &State, id: FeedId) {
        let read = |signal: Signal| state.value(signal.of(id));
        let current = Signal::PHASE_CURRENTS.into_iter().filter_map(read).reduce(f64::max);
        if let Some((current, limit)) = current.zip(read(Signal::CurrentLimit)) {
            self.compare((id.into(), MismatchKind::OverCurrentLimit, false), current, limit, |is, most| {
                is > most
            });
        }
        let load = read(Signal::Power).filter(|&power| power > MIN_PLAUSIBLE_LOAD * state.site[id].limit.0);
        if let Some((power, volts)) = load.zip(read(Signal::LineVoltage)) {
            self.compare((id.into(), MismatchKind::NoVoltage, false), power, volts, |_, volts| {
                volts < DEAD_VOLTS
            });
        }
        // A single-phase meter gives one current. Of a three-phase feed that gives fewer than three, only the least that
        // it must carry is known.
        let currents = || Signal::PHASE_CURRENTS.into_iter().filter_map(read);
        let amps = Some(currents().sum::<f64>()).filter(|&amps| amps >= MIN_COMPARED_AMPS);
        if let Some(((power, volts), amps)) = read(Signal::Power).zip(read(Signal::Voltage)).zip(amps) {
            let disagree: fn(f64, f64) -> bool = match currents().count() >= state.site[id].phases.into() {
                true => |watts, volt_amps| !WATTS_PER_VOLT_AMP.contains(&(watts / volt_amps)),
                false => |watts, volt_amps| watts < volt_amps * WATTS_PER_VOLT_AMP.start(),
            };
            self.compare((id.into(), MismatchKind::VoltsAndAmps, false), power, volts * amps, disagree);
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
        self.check_parts(id.into(), false, state.bounds(Signal::Flow.of(id)), || {
            let racks = site
                .racks_cooled_by(id)
                .map(|rack| state.bounds(Signal::Flow.of(rack)).unwrap_or(Bounds::UNKNOWN));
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
        measured: Option<Bounds>,
        parts: impl Fn() -> Bounds,
    ) {
        let Some(measured) = measured else { return };
        self.check_within(
            (entity, [MismatchKind::BelowParts, MismatchKind::AboveParts], with_partners),
            measured,
            parts(),
        );
    }

    fn check_within(
        &mut self,
        (entity, [below, above], with_partners): (Entity, [MismatchKind; 2], bool),
        measured: Bounds,
        expected: Bounds,
    ) {
        let lag = (measured + expected).lag();
        self.compare_lagging(
            (entity, below, with_partners),
            (measured.most, expected.least),
            lag,
            |is, least| is < least * (1.0 - METER_TOLERANCE),
        );
        if expected.most.is_finite() {
            self.compare_lagging(
                (entity, above, with_partners),
                (measured.most, expected.most),
                lag,
                |is, most| is > most * (1.0 + METER_TOLERANCE),
            );
        }
    }

    fn compare(
        &mut self,
        key: (Entity, MismatchKind, bool),
        measured: f64,
        expected: f64,
        disagree: fn(f64, f64) -> bool,
    ) {
        self.compare_lagging(key, (measured, expected), None, disagree);
    }

    /// Meters that are read at different times disagree after each load change, until the slowest has caught
    /// up. If that meter reports averages, catching up takes two of its readings.
    fn compare_lagging(
        &mut self,
        (entity, kind, with_partners): (Entity, MismatchKind, bool),
        (measured, expected): (f64, f64),
        lag: Option<Span>,
        disagree: fn(f64, f64) -> bool,
    ) {
        let comparisons = &mut self.averages[entity.kind() as usize];
        let average =
            grown_to(grown_to(comparisons, 2 * kind as usize + usize::from(with_partners)), entity.index());
        average.samples += 1.0;
        average.lag = average.lag.max(lag.map(|lag| lag.min(MAX_LAG)));
        if !disagree(measured, expected) {
            average.agreed = self.now;
        }
        let weight = self.weight.max(average.samples.recip());
        average.measured += weight * (measured - average.measured);
        average.expected += weight * (expected - average.expected);
        let Average { measured, expected, lag, agreed, .. } = *average;
        let may_catch_up = lag
            .zip(agreed)
            .zip(self.now)
            .is_some_and(|((lag, agreed), now)| now - agreed - AVERAGING <= lag * 2);
        if disagree(measured, expected) && !may_catch_up {
            self.mismatches.push(Mismatch {
                entity,
                kind,
                signal: Signal::Power,
                agreed,
                with_partners,
                measured,
                expected,
            });
        }
    }
}

fn widened(watts: Bounds, by: f64) -> Bounds {
    watts.with((watts.least - by).max(0.0), watts.most + by)
}

/// Whether the site file declares that the feed carries nothing, so that a zero reading is expected.
fn is_known_empty(state: &State, id: FeedId) -> bool {
    let feed = &state.site[id];
    feed.has_nothing_listed() && feed.other_load.is_some_and(|load| load.0 == 0.0)
}

/// What `feeds` supply together. A rack with a cord elsewhere may draw any part of its load there.
pub(super) fn on_feeds(state: &State, feeds: &[FeedId]) -> Bounds {
    let site = &state.site;
    let own_parts = feeds.iter().map(|&id| {
        let feed = &site[id];
        if feed.has_nothing_listed() && feed.other_load.is_none() {
            return Bounds::UNKNOWN;
        }
        let children = feed.children.iter().map(|&child| {
            // A feed that is considered out of service may have returned before its readings show it.
            if state.is_dead(child) {
                return Bounds::up_to(site[child].limit.0);
            }
            let output = state.metered(child).unwrap_or_else(|| on_feeds(state, &[child]));
            output.with(output.least, output.most / site[child].efficiency)
        });
        // Each rack counts once, at the first of its cords among these feeds.
        let racks = feed
            .own_racks
            .iter()
            .filter(|&&rack| site[rack].feeds.iter().find(|cord| feeds.contains(cord)) == Some(&id));
        let racks = racks.map(|&rack| {
            let metered = state.metered(rack).map(|watts| widened(watts, state.swing(rack)));
            let draw = metered.unwrap_or(state.power.racks[rack.index()].parts);
            draw.with(
                if site[rack].feeds.iter().all(|cord| feeds.contains(cord)) { draw.least } else { 0.0 },
                draw.most,
            )
        });
        children.chain(racks).chain([Bounds::up_to(feed.other_load.map_or(0.0, |most| most.0))]).sum()
    });
    own_parts.sum()
}
