//! The thermal budget: which temperatures a loop must keep in bounds, and what a change would do to them.

use crate::entity::{Entity, GpuId, LoopId};
use crate::plan::{Bound, Plan};
use crate::signal::{Signal, SignalId};
use crate::site::{ActionKind, Medium};
use crate::state::{Heating, State};
use crate::units::{Celsius, Kelvin, LitresPerMinute, Watts};

/// Trimming stops this far below a limit.
const GPU_RESERVE: Kelvin = Kelvin(5.0);
const INLET_RESERVE: Kelvin = Kelvin(1.0);
const RETURN_RESERVE: Kelvin = Kelvin(2.0);
/// Cooling responds once less than this share of a reserve is left. In between it rests, so it does not hunt.
pub(super) const RESPOND_BELOW: f64 = 0.6;

/// One temperature with a limit.
struct Part {
    entity: Entity,
    /// Moves with the supply temperature.
    base: Celsius,
    /// Grows as flow falls: in full for the coolant itself, and less for a die.
    rise: Kelvin,
    is_die: bool,
    limit: Celsius,
    reserve: Kelvin,
}

pub(super) struct Budget {
    parts: Vec<Part>,
    flow: Option<LitresPerMinute>,
    /// The first thing that should be judged and cannot be.
    pub blind: Option<Bound>,
}

impl Budget {
    /// A loop's temperatures, with each GPU at the higher of its present cap and the one in `caps`.
    pub fn of(state: &State, id: LoopId, caps: &Plan) -> Self {
        let (site, cooling) = (state.site(), &state.site()[id]);
        let mut budget = Self { parts: Vec::new(), flow: state.measure(Signal::Flow.of(id)), blind: None };
        let mut full_load = Watts::ZERO;
        for gpu in site.racks_cooled_by(id).flat_map(|rack| site.gpus_in(rack)) {
            let cap = state
                .worst_cap(gpu)
                .into_iter()
                .chain(caps.planned(ActionKind::PowerCap, gpu).map(Watts))
                .reduce(Watts::max);
            full_load += cap.unwrap_or(Watts::ZERO);
            budget.add(Part::die(state, gpu, cap), Bound::NoTemperature(gpu.into()));
        }
        let supply = state.measure::<Celsius>(Signal::SupplyTemp.of(id));
        let stream = |sensor: SignalId, limit, reserve| {
            let rise = (state.measure::<Celsius>(sensor)? - supply?).max(Kelvin::ZERO);
            Some(Part { entity: sensor.entity, base: supply?, rise, is_die: false, limit, reserve })
        };
        for &rack in cooling.racks.iter().filter(|_| cooling.medium == Medium::Air) {
            if let Some(limit) = site[rack].inlet_temp.max {
                budget.add(
                    stream(Signal::InletTemp.of(rack), limit, INLET_RESERVE),
                    Bound::Silent(Signal::InletTemp.of(rack)),
                );
            }
        }
        if let Some(limit) = cooling.return_temp.max {
            let sensor = Signal::ReturnTemp.of(id);
            if state.is_mapped(sensor) {
                budget.add(stream(sensor, limit, RETURN_RESERVE), Bound::Silent(sensor));
            }
            // An idle loop returns cold, but every GPU may leap to its cap at once.
            if let Some((base, flow)) =
                supply.zip(budget.flow).filter(|(_, flow)| flow.0 > 0.0 && full_load > Watts::ZERO)
            {
                let rise = cooling.coolant.rise(flow, full_load);
                budget.parts.push(Part {
                    entity: id.into(),
                    base,
                    rise,
                    is_die: false,
                    limit,
                    reserve: RETURN_RESERVE,
                });
            }
        }
        budget
    }

    fn add(&mut self, part: Option<Part>, otherwise: Bound) {
        match part {
            Some(part) => self.parts.push(part),
            None => self.blind = self.blind.or(Some(otherwise)),
        }
    }

    /// The part furthest into that share of its reserve, and how far, if supply rose by `warmer` at `flow`.
    pub fn worst(
        &self,
        warmer: Kelvin,
        flow: Option<LitresPerMinute>,
        reserve_share: f64,
    ) -> Option<(Entity, Kelvin)> {
        let die_penalty =
            self.flow.zip(flow).map_or(1.0, |(before, after)| Heating::flow_penalty(before.0, after.0));
        let excesses = self.parts.iter().map(|part| {
            let rise = part.rise * if part.is_die { die_penalty } else { die_penalty * die_penalty };
            (part.entity, part.base + warmer + rise + part.reserve * reserve_share - part.limit)
        });
        excesses.filter(|(_, excess)| *excess > Kelvin::ZERO).max_by(|a, b| a.1.0.total_cmp(&b.1.0))
    }
}

impl Part {
    fn die(state: &State, gpu: GpuId, cap: Option<Watts>) -> Option<Self> {
        let heating = state.heating(gpu)?;
        let rise =
            heating.rise_at(cap?).max(state.measure::<Celsius>(Signal::Temp.of(gpu))? - heating.coolant);
        let limit = state.site().node_of(gpu).gpu_temp.max?;
        Some(Self {
            entity: gpu.into(),
            base: heating.coolant,
            rise,
            is_die: true,
            limit,
            reserve: GPU_RESERVE,
        })
    }
}

/// Lets a cap rise only as far as the worse of the present and the planned cooling allows.
pub(super) fn limit_caps(state: &State, plan: &mut Plan) {
    let site = state.site();
    for rack in site.rack_ids() {
        let change = |kind, sensor: Signal| {
            let id = site[rack].gpu_loop()?;
            Some((state.value(sensor.of(id))?, plan.planned(kind, id)?, plan.get(kind, id)?.bound))
        };
        let supply = change(ActionKind::SupplyTemp, Signal::SupplyTemp);
        let warmer = Kelvin(supply.map_or(0.0, |(now, planned, _)| (planned - now).max(0.0)));
        let penalty = change(ActionKind::Flow, Signal::Flow)
            .map_or(1.0, |(now, planned, _)| Heating::flow_penalty(now, planned));
        // The dew point outranks cooling, so there the caps give way instead.
        let must_fall = supply.is_some_and(|(.., bound)| bound == Some(Bound::DewPoint));

        for gpu in site.gpus_in(rack) {
            let Some((step, limit)) =
                plan.get_mut(ActionKind::PowerCap, gpu).zip(site.node_of(gpu).gpu_temp.max)
            else {
                continue;
            };
            let Some(heating) = state.heating(gpu) else { continue };
            let room = limit - GPU_RESERVE * RESPOND_BELOW - warmer - heating.coolant;
            let allowed = (room.0 / (heating.kelvin_per_watt * penalty) / 5.0).floor() * 5.0;
            let least = state
                .range(ActionKind::PowerCap, gpu.into())
                .min
                .into_iter()
                .chain(step.from.filter(|_| !must_fall));
            step.limit_to(least.fold(allowed, f64::max), Bound::Temperature(gpu.into()));
        }
    }
}
