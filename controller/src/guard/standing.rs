//! Values that need attention though no policy has proposed anything for them.

use crate::entity::Entity;
use crate::plan::{Move, Plan};
use crate::policy::Proposal;
use crate::site::ActionKind::{self, Flow, PowerCap, SupplyTemp};
use crate::state::State;

/// Puts them in the plan at their present value, so that the solvers and the guard's rules reach them.
pub(crate) fn add_endangered(state: &State, plan: &mut Plan) {
    let site = state.site();
    let mut add = |kind: ActionKind, target: Entity, reason: &str| {
        let Some(present) = state.present(kind, target) else { return };
        plan.moves.entry((kind, target)).or_insert_with(|| {
            let proposal = Proposal { value: None, gain: None, reason: reason.into(), author: None };
            Move {
                kind,
                from: Some(present),
                to: Some(present),
                asked: present,
                bound: None,
                policy: "guard".into(),
                proposal,
            }
        });
    };
    let has_alarm = |target: Entity| super::alarm_on(state, target).is_some();

    let mut rack_reasons: Vec<_> =
        site.rack_ids().map(|rack| has_alarm(rack.into()).then_some("an alarm is set")).collect();
    for feed in site.feed_ids().filter(|&feed| state.was_lately_overloaded(feed)) {
        site[feed].racks.iter().for_each(|rack| {
            rack_reasons[rack.index()] =
                Some("a feed was over its limit, or would have been with a partner lost")
        });
    }
    for id in site.loop_ids() {
        if has_alarm(id.into()) {
            [SupplyTemp, Flow].into_iter().for_each(|kind| add(kind, id.into(), "an alarm is set"));
        }
        let is_too_cold = state
            .present(SupplyTemp, id.into())
            .zip(state.dew_floor())
            .is_some_and(|(supply, floor)| supply < floor.0);
        if is_too_cold && site[id].can_condense() {
            add(SupplyTemp, id.into(), "water could condense in its racks");
            site.racks_cooled_by(id)
                .for_each(|rack| _ = rack_reasons[rack.index()].get_or_insert("its coolant must get warmer"));
        }
    }
    for (rack, reason) in site.rack_ids().zip(rack_reasons).filter_map(|(rack, reason)| Some((rack, reason?)))
    {
        site.gpus_in(rack).for_each(|gpu| add(PowerCap, gpu.into(), reason));
    }
}
