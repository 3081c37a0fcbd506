//! Adds the values that must be checked even though no policy has proposed anything for them.

use std::rc::Rc;

use unstrand_model::entity::Entity;
use unstrand_model::site::ActionKind::{self, Flow, PowerCap, SupplyTemp};
use unstrand_model::site::power::LimitKind;

use crate::plan::{Move, Plan, PlanningInput};
use crate::policy::{Origin, Proposal};

/// Adds these values to the plan, so that the solvers and the guard's rules apply to them. When the
/// controller is acting, that includes every writable value. Each keeps its present value, with two
/// exceptions: a value that a protective write replaced is restored, and a setpoint of ours returns to its
/// safe value once no policy proposes another.
pub(crate) fn add_standing_values(input: &PlanningInput, plan: &mut Plan) {
    let (site, mut shared) = (input.site(), None::<Rc<Proposal>>);
    let mut add = |kind: ActionKind, target: Entity, reason: &str| {
        if plan.get(kind, target).is_some() {
            return;
        }
        let from = input.present(kind, target);
        let (value, asked, reason) = match input.actuation.to_restore.get(&(kind, target)) {
            Some(&to_restore) => (Some(to_restore), Some(to_restore), "giving back what protection took"),
            _ if input.is_ours(kind, target) => {
                (None, site.range(kind, target).safe, "no policy asks for another value")
            }
            _ => (None, from, reason),
        };
        let Some(asked) = asked else { return };
        shared.take_if(|last| (last.value, &*last.reason) != (value, reason));
        let new = || {
            Proposal {
                origin: Origin::Guard,
                value,
                gain: None,
                gain_range: None,
                is_tuned: false,
                reason: reason.into(),
                author: None,
                version: None,
            }
            .into()
        };
        let step = Move {
            kind,
            from,
            to: Some(asked),
            asked,
            limited_by: None,
            proposal: shared.get_or_insert_with(new).clone(),
            is_optional: false,
        };
        plan.moves.insert((kind, target), step);
    };
    let safe_hold_reason =
        |target: Entity| super::safe_hold_reason(input, target).map(|_| "it must be at its safe value");
    let written = |kind, target| input.will_write(kind, target).then_some("it must stay within its limits");

    let is_limited = input.ceiling(LimitKind::Grid).is_some();
    let mut rack_reasons = vec![is_limited.then_some("the site has a power limit"); site.racks.len()];
    for feed in site.feed_ids().filter(|&feed| input.was_lately_overloaded(feed)) {
        site[feed].racks.iter().for_each(|rack| {
            rack_reasons[rack.index()] =
                Some("a feed was over its limit, or would have been with a partner lost")
        });
    }
    for id in site.loop_ids() {
        let is_too_cold = input
            .present(SupplyTemp, id.into())
            .zip(input.dew_floor())
            .is_some_and(|(supply, floor)| supply < floor.0);
        if is_too_cold && site[id].can_condense() {
            add(SupplyTemp, id.into(), "water could condense in its racks");
            site.racks_cooled_by(id)
                .for_each(|rack| _ = rack_reasons[rack.index()].get_or_insert("its coolant must get warmer"));
        }
        for kind in [SupplyTemp, Flow] {
            safe_hold_reason(id.into())
                .or(written(kind, id.into()))
                .into_iter()
                .for_each(|reason| add(kind, id.into(), reason));
        }
    }
    for (id, node) in site.node_ids().zip(&site.nodes) {
        let reason = rack_reasons[node.rack.index()].or_else(|| safe_hold_reason(id.into()));
        for &gpu in &node.gpus {
            reason
                .or(written(PowerCap, gpu.into()))
                .into_iter()
                .for_each(|reason| add(PowerCap, gpu.into(), reason));
        }
    }
}
