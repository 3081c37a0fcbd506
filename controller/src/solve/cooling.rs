//! Trim-and-respond control of supply temperature and flow: cooling is trimmed while every rack has thermal
//! margin, and increased when one has none. While the learnt models are trusted, the trim minimises total
//! energy.

use std::cmp::Reverse;

use unstrand_model::entity::LoopId;
use unstrand_model::signal::Signal;
use unstrand_model::site::ActionKind::{Flow, SupplyTemp};
use unstrand_model::units::{Celsius, Kelvin, LitresPerMinute};

use super::economy::{Arrivals, Economy};
use super::thermal::{Budget, MIN_RESERVE_SHARE};
use crate::plan::{LimitReason, Plan, PlanningInput};

/// A loop this far above its setpoint is short of cooling from its parent.
const OFF_SETPOINT: f64 = 1.0;
const SEARCH_STEPS: u32 = 20;

pub(super) fn fit_setpoints(input: &PlanningInput, caps: &Plan, plan: &mut Plan) {
    let site = input.site();
    let mut loops: Vec<_> =
        site.loop_ids().filter(|&id| plan.get(SupplyTemp, id).or(plan.get(Flow, id)).is_some()).collect();
    // Child loops are solved first, since a parent must be cold enough for their chosen setpoints.
    loops.sort_by_key(|&id| Reverse(site.loops_upstream(id).count()));
    let mut arrivals = Arrivals::new();
    for id in loops.into_iter().filter(|&id| !site[id].is_condenser) {
        // A colder supply that is only optional may never come, so the limits are fitted without it.
        let optional = plan.get_mut(SupplyTemp, id).filter(|step| step.is_optional && !step.relaxes());
        let colder = optional.and_then(|step| std::mem::replace(&mut step.to, step.from));
        serve_children(input, id, plan);
        keep_above_dew_point(input, id, plan);
        let budget = Budget::of(input, id, caps);
        if let Some(reason) = budget.missing_data {
            plan.hold_loop(id, reason);
        }
        let economy = Economy::of(input, id, plan, &mut arrivals);
        let is_held = budget.missing_data.is_some()
            || !site[id].children.is_empty()
            || input.freezes()(id.into()).is_some();
        economy.iter().for_each(|economy| stop_at_least_energy(input, id, economy, is_held, plan));
        fit_thermal_budget(input, id, &budget, economy.as_ref(), plan);
        let unlimited =
            plan.get_mut(SupplyTemp, id).filter(|step| step.is_optional && step.change().is_none());
        if let Some((step, colder)) = unlimited.zip(colder) {
            step.to = Some(colder);
        }
        keep_above_dew_point(input, id, plan);
    }
}

fn serve_children(input: &PlanningInput, id: LoopId, plan: &mut Plan) {
    let site = input.site();
    for &child in &site[id].children {
        let (sensor, reason) = (Signal::SupplyTemp.of(child), LimitReason::ChildLoop(child));
        if !input.is_mapped(sensor) && site[child].racks.is_empty() && site[child].children.is_empty() {
            continue;
        }
        // The effect of lower flow on a heat exchanger is not modelled, so a parent's flow is not reduced.
        plan.hold(Flow, id, reason);
        let needed_by_limits =
            plan.get(SupplyTemp, child).filter(|step| !step.is_optional).and_then(|step| step.to);
        let aims = input.present(SupplyTemp, child.into()).into_iter().chain(needed_by_limits);
        let Some(step) = plan.get_mut(SupplyTemp, id) else { continue };
        let Some(supply) = input.value(sensor) else {
            step.hold(LimitReason::Silent(sensor));
            continue;
        };
        let aim = aims.fold(supply, f64::min);
        let needed = tenths_below(aim - site[child].approach.0)
            .max(site[id].supply_temp.min.map_or(f64::MIN, |min| min.0));
        let is_served = supply <= aim + OFF_SETPOINT;
        step.limit_to(step.from.filter(|_| is_served).map_or(needed, |present| present.max(needed)), reason);
    }
}

fn keep_above_dew_point(input: &PlanningInput, id: LoopId, plan: &mut Plan) {
    let cooling = &input.site()[id];
    let Some(step) = plan.get_mut(SupplyTemp, id).filter(|_| cooling.can_condense()) else { return };
    let known = input.dew_floor().map(|floor| (floor.0, LimitReason::DewPoint));
    let without_dew_point =
        cooling.supply_temp.safe.map(|safe| safe.0).into_iter().chain(step.from).reduce(f64::min);
    let assumed = without_dew_point
        .filter(|_| !input.has_live_dew_point())
        .map(|floor| (floor, LimitReason::NoDewPoint));
    let Some((floor, reason)) = assumed.into_iter().chain(known).max_by(|a, b| a.0.total_cmp(&b.0)) else {
        return;
    };
    let floor = cooling.supply_temp.max.map_or(floor, |max| floor.min(max.0));
    if step.to.is_some_and(|to| to < floor) {
        (step.to, step.limited_by) = (Some(floor), Some(reason));
    }
}

/// The range in which a setpoint may end up, from its safest value at 0 to its most relaxed value at 1.
#[derive(Clone, Copy)]
struct SetpointRange {
    start: f64,
    end: f64,
}

impl SetpointRange {
    fn at(self, share: f64) -> f64 {
        self.start + share * (self.end - self.start)
    }
}

/// The share from 0 to 1 that costs least.
fn cheapest(cost: impl Fn(f64) -> f64) -> f64 {
    let costs = (0..=SEARCH_STEPS)
        .map(|step| f64::from(step) / f64::from(SEARCH_STEPS))
        .map(|share| (cost(share), share));
    costs.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(0.0, |(_, share)| share)
}

/// The largest share from 0 to 1 that fits.
fn furthest(fits: impl Fn(f64) -> bool) -> f64 {
    let (mut good, mut too_far) = (0.0, 1.0);
    for _ in 0..10 {
        let middle = f64::midpoint(good, too_far);
        *(if fits(middle) { &mut good } else { &mut too_far }) = middle;
    }
    good
}

/// `is_held` says that nothing on the loop may be loosened.
fn stop_at_least_energy(
    input: &PlanningInput,
    id: LoopId,
    economy: &Economy,
    is_held: bool,
    plan: &mut Plan,
) {
    if let Some(step) = plan
        .get_mut(SupplyTemp, id)
        .filter(|step| step.relaxes() && step.proposal.value.is_some() && !step.is_optional)
        && let Some((start, end)) = step.from.zip(step.to)
    {
        let range = SetpointRange { start, end };
        let share = cheapest(|share| economy.supply_cost(range.at(share)));
        step.limit_to(
            if share < 1.0 { tenths_below(range.at(share)).max(start) } else { end },
            LimitReason::LeastEnergy,
        );
    }
    if let Some(step) = plan.get_mut(Flow, id)
        && let Some((present, end)) = step.from.zip(step.to)
    {
        // Flow that the controller has reduced may rise again before a load arrives. Flow that the operator
        // chose is not raised to save energy.
        let limits = input.site()[id].flow.to_f64();
        let safe = limits.safe.filter(|_| input.is_ours(Flow, id.into()));
        let is_free =
            step.proposal.is_tuned && step.proposal.value.is_some() && input.will_write(Flow, id.into());
        let end = limits.min.filter(|_| is_free && !is_held).unwrap_or(end);
        let range = SetpointRange { start: safe.unwrap_or(present).max(end), end };
        let share = cheapest(|share| economy.flow_cost(range.at(share)));
        let best = if share < 1.0 { range.at(share).ceil().min(range.start) } else { end };
        let is_worthwhile = present < end || economy.is_worth_a_write(present, best);
        step.to = Some(end);
        step.limit_to(if is_worthwhile { best } else { present }, LimitReason::LeastEnergy);
    }
}

/// Moves the supply temperature and the flow toward the proposed values, as far as the thermal budget allows.
/// The budget is split between the two at the lowest energy cost. Without an `economy`, both move by the same
/// fraction of their ranges.
fn fit_thermal_budget(
    input: &PlanningInput,
    id: LoopId,
    budget: &Budget,
    economy: Option<&Economy>,
    plan: &mut Plan,
) {
    let range = |kind| {
        let present = input.present(kind, id.into())?;
        let end = plan.planned(kind, id).unwrap_or(present);
        Some(SetpointRange { start: kind.safer(present, end), end })
    };
    let (supply, flow) = (range(SupplyTemp), range(Flow));
    let measured = input.measure::<Celsius>(Signal::SupplyTemp.of(id));
    let warmer = |share| {
        supply.zip(measured).map_or(Kelvin::ZERO, |(supply, measured)| Celsius(supply.at(share)) - measured)
    };
    let flow_at = |share| flow.map(|flow| LitresPerMinute(flow.at(share)));

    if budget.worst(warmer(0.0), flow_at(0.0), MIN_RESERVE_SHARE).is_some() {
        let Some((part, excess)) = budget.worst(warmer(0.0), flow_at(0.0), 1.0) else { return };
        let cooling = &input.site()[id];
        if let Some((step, supply)) = plan.get_mut(SupplyTemp, id).zip(supply) {
            let coldest = cooling.supply_temp.min.map_or(supply.start, |min| min.0);
            step.limit_to(tenths_below(supply.start - excess.0).max(coldest), LimitReason::Temperature(part));
        }
        if let Some((step, flow)) = plan.get_mut(Flow, id).zip(flow) {
            step.limit_to(cooling.flow.max.map_or(flow.start, |max| max.0), LimitReason::Temperature(part));
        }
        return;
    }

    // A colder supply adds no thermal margin until it has been measured.
    let over_at =
        |of_supply, of_flow| budget.worst(warmer(of_supply).max(Kelvin::ZERO), flow_at(of_flow), 1.0);
    let Some((part, _)) = over_at(1.0, 1.0) else { return };
    let (of_supply, of_flow) = match economy.zip(supply.zip(flow)) {
        Some((economy, (supply, flow))) => {
            let most_flow = furthest(|share| over_at(0.0, share).is_none());
            let split = |share: f64| {
                (furthest(|of_supply| over_at(of_supply, share * most_flow).is_none()), share * most_flow)
            };
            split(cheapest(|share| {
                let (of_supply, of_flow) = split(share);
                economy.supply_cost(supply.at(of_supply)) + economy.flow_cost(flow.at(of_flow))
            }))
        }
        None => {
            let share = furthest(|share| over_at(share, share).is_none());
            (share, share)
        }
    };
    if let Some((step, supply)) = plan.get_mut(SupplyTemp, id).zip(supply) {
        step.limit_to(tenths_below(supply.at(of_supply)).max(supply.start), LimitReason::Temperature(part));
    }
    if let Some((step, flow)) = plan.get_mut(Flow, id).zip(flow) {
        step.limit_to(flow.at(of_flow).ceil().min(flow.start), LimitReason::Temperature(part));
    }
}

fn tenths_below(celsius: f64) -> f64 {
    // The nudge keeps 20.3, which is not exact in binary, from becoming 20.2.
    (celsius * 10.0 + 1e-6).floor() / 10.0
}
