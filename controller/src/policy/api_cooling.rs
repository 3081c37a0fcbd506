//! What scripts call to use the cooling meter's evidence.

use std::rc::Rc;

use rhai::{Dynamic, Engine, Map};
use unstrand_model::entity::{Entity, LoopId};
use unstrand_model::site::ActionKind;

use super::api::define;
use super::call::{Context, Fallible, Gain, Proposed, number};
use crate::state::State;

pub(super) fn register(engine: &mut Engine, context: &Rc<Context>) {
    let cx = context.clone();
    define(
        engine,
        "propose_best_supply(cooling_loop: entity, warmest: ?)",
        "Leaves the supply temperature of a loop that `is_tuned` to [the cooling meter](how-it-decides.md#cooling-that-follows-the-meter), between its `min` and `warmest`. It abstains once the meter has been silent for 15 minutes.",
        move |target: Entity, warmest: Dynamic| propose_best_supply(&cx, target, &warmest),
    );
    let cx = context.clone();
    define(
        engine,
        "propose_best_flow(cooling_loop: entity, otherwise: ?, gain: ?)",
        "Where the flow may be written, leaves it to [the solver](how-it-decides.md#solvers), between its `min` and its `safe` value. Elsewhere, and until the solver has learnt the loop, it is `propose_flow` with the same arguments.",
        move |target: Entity, otherwise: Dynamic, gain: Dynamic| -> Fallible<()> {
            loop_of(target, "propose_best_flow")?;
            let (value, gain) =
                (number(&otherwise, "the proposed value")?, Some(Gain::read(&gain, "the gain")?));
            cx.trace_step(|| format!("proposes the best flow, or else {}", ActionKind::Flow.show(value)));
            cx.call.borrow_mut().proposals.push(Proposed {
                kind: ActionKind::Flow,
                target,
                value,
                gain,
                is_tuned: true,
            });
            Ok(())
        },
    );
    let cx = context.clone();
    define(
        engine,
        "measured_saving(cooling_loop: entity, kelvin: ?) -> ?",
        "What the whole cooling plant would save now if a loop without a parent were so much warmer, as a map of `watts`, `low`, `high` and `measured`. It is `()` until the meter has shown that.",
        move |target: Entity, kelvin: Dynamic| -> Fallible<Dynamic> {
            let (id, kelvin) = (loop_of(target, "measured_saving")?, number(&kelvin, "the change")?);
            let saving = measured_saving(&cx.state.borrow(), id, kelvin);
            cx.trace_step(|| match &saving {
                Some(saving) => format!("the meter shows that {kelvin:.1} K warmer would save {saving:?}"),
                None => format!("the meter has not shown what {kelvin:.1} K warmer would save"),
            });
            Ok(saving.map_or(Dynamic::UNIT, Dynamic::from))
        },
    );
}

fn loop_of(target: Entity, function: &str) -> Fallible<LoopId> {
    match target {
        Entity::CoolingLoop(id) => Ok(id),
        _ => Err(format!("{function} takes a cooling loop, not a {}", target.kind().name()).into()),
    }
}

fn propose_best_supply(context: &Context, target: Entity, warmest: &Dynamic) -> Fallible<()> {
    let (id, value) = (loop_of(target, "propose_best_supply")?, number(warmest, "the warmest supply")?);
    let (state, kind) = (context.state.borrow(), ActionKind::SupplyTemp);
    if !state.is_tuned(id) {
        return Err(
            format!("the supply of {} is not tuned; test `is_tuned` first", state.name_of(target)).into()
        );
    } else if !state.was_cooling_metered_lately() {
        let why = "the cooling power or the IT power has had no reading above zero for 15 minutes";
        return context.abstain(state.meter_points()[0].name(), why.into());
    }
    context.trace_step(|| {
        format!("leaves the supply of {} to the meter, up to {}", state.name_of(target), kind.show(value))
    });
    context.call.borrow_mut().proposals.push(Proposed { kind, target, value, gain: None, is_tuned: true });
    Ok(())
}

fn measured_saving(state: &State, id: LoopId, kelvin: f64) -> Option<Map> {
    let model = state.cooling_model()?;
    let mut warmer = model.latest().clone();
    *warmer.supplies[model.loops().iter().position(|each| each.id == id)?].as_mut()? += kelvin;
    let saving = model.savings()(&warmer);
    let range = Some(saving.range()).filter(|range| range.measured && kelvin != 0.0)?;
    let figures = [("watts", saving.mean), ("low", range.low), ("high", range.high)];
    Some(
        figures
            .into_iter()
            .map(|(key, watts)| (key.into(), watts.into()))
            .chain([("measured".into(), true.into())])
            .collect(),
    )
}
