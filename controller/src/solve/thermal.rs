//! The thermal budget: which temperatures a loop must keep in bounds, and what a change would do to them.

use unstrand_model::entity::{Entity, GpuId, LoopId};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::{ActionKind, Medium};
use unstrand_model::units::{Celsius, Kelvin, LitresPerMinute, Watts};

use crate::plan::{LimitReason, Plan, PlanningInput};
use crate::state::Heating;

/// Cooling is increased once less than this share of a temperature reserve is left. Above that share the
/// setpoints stay as they are, so that the loop does not hunt.
pub(super) const MIN_RESERVE_SHARE: f64 = 0.6;

/// One temperature with a limit.
struct Part {
    entity: Entity,
    /// The coolant temperature, which moves with the supply temperature.
    base: Celsius,
    /// The rise above `base`. It is inversely proportional to flow for coolant, and less sensitive for a die.
    rise: Kelvin,
    is_die: bool,
    limit: Celsius,
    reserve: Kelvin,
}

pub(super) struct Budget {
    parts: Vec<Part>,
    flow: Option<LitresPerMinute>,
    /// The first reading that the budget needs and does not have.
    pub missing_data: Option<LimitReason>,
}

impl Budget {
    /// A loop's temperatures, with each GPU at the higher of its present cap and the one in `caps`.
    pub fn of(input: &PlanningInput, id: LoopId, caps: &Plan) -> Self {
        let (site, cooling) = (input.site(), &input.site()[id]);
        let mut budget =
            Self { parts: Vec::new(), flow: input.measure(Signal::Flow.of(id)), missing_data: None };
        let sensors = [Signal::SupplyTemp, Signal::Flow].map(|signal| signal.of(id));
        budget.missing_data =
            sensors.into_iter().find(|&sensor| input.is_silent(sensor)).map(LimitReason::Silent);
        let (mut full_load, mut raised) = (Watts::ZERO, Watts::ZERO);
        for gpu in site.gpus_cooled_by(id) {
            let cap = input
                .cap_to_cool(gpu)
                .into_iter()
                .chain(caps.planned(ActionKind::PowerCap, gpu).map(Watts))
                .reduce(Watts::max);
            full_load += cap.unwrap_or(Watts::ZERO);
            raised += cap.zip(input.worst_cap(gpu)).map_or(Watts::ZERO, |(cap, present)| cap - present);
            let sensor = Signal::Temp.of(gpu);
            let missing_reason = if input.is_silent(sensor) {
                LimitReason::Silent(sensor)
            } else {
                LimitReason::NoTemperature(gpu.into())
            };
            budget.add(Part::die(input, gpu, cap), missing_reason);
        }
        let supply = input.measure::<Celsius>(Signal::SupplyTemp.of(id));
        let stream = |sensor: SignalId, limit, reserve| {
            let rise = (input.measure::<Celsius>(sensor)? - supply?).max(Kelvin::ZERO);
            Some(Part { entity: sensor.entity, base: supply?, rise, is_die: false, limit, reserve })
        };
        for &rack in cooling.racks.iter().filter(|_| cooling.medium == Medium::Air) {
            if let Some(limit) = site[rack].inlet_temp.max {
                budget.add(
                    stream(Signal::InletTemp.of(rack), limit, input.thresholds.inlet_reserve),
                    LimitReason::Silent(Signal::InletTemp.of(rack)),
                );
            }
        }
        if let Some(limit) = cooling.return_temp.max {
            let sensor = Signal::ReturnTemp.of(id);
            if input.is_mapped(sensor) {
                let added = budget
                    .flow
                    .filter(|flow| flow.0 > 0.0)
                    .map_or(Kelvin::ZERO, |flow| cooling.coolant.rise(flow, raised));
                let part = stream(sensor, limit, input.thresholds.return_reserve)
                    .map(|part| Part { rise: part.rise + added, ..part });
                budget.add(part, LimitReason::Silent(sensor));
            }
            // An idle loop has a cold return, but all GPUs may jump to their caps at once.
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
                    reserve: input.thresholds.return_reserve,
                });
            }
        }
        budget
    }

    fn add(&mut self, part: Option<Part>, otherwise: LimitReason) {
        match part {
            // Among consecutive dies with the same coolant temperature and limit, only the hottest matters.
            Some(part) if let Some(last) = self.parts.last_mut().filter(|last| last.is_die_beside(&part)) => {
                if part.rise >= last.rise {
                    *last = part;
                }
            }
            Some(part) => self.parts.push(part),
            None => self.missing_data = self.missing_data.or(Some(otherwise)),
        }
    }

    /// Predicts the temperatures at `flow` with the supply raised by `warmer`. Returns the part that most
    /// exceeds its limit less `reserve_share` of its reserve, with the excess, or `None` if no part does.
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
    fn is_die_beside(&self, other: &Self) -> bool {
        self.is_die && other.is_die && (self.base, self.limit) == (other.base, other.limit)
    }

    fn die(input: &PlanningInput, gpu: GpuId, cap: Option<Watts>) -> Option<Self> {
        let heating = input.heating(gpu)?;
        let (limit, reserve) = (input.site().node_of(gpu).gpu_temp.max?, input.thresholds.gpu_reserve);
        let mut expected = heating.rise_at(cap?);
        // Cooling is slow to give back. So a rough estimate may leave no room to loosen, but calls for no more cooling.
        if input.is_heating_rough(gpu) {
            expected = expected.min(limit - heating.coolant - reserve);
        }
        let rise = expected.max(input.hottest_temp(gpu)? - heating.coolant);
        Some(Self { entity: gpu.into(), base: heating.coolant, rise, is_die: true, limit, reserve })
    }
}
