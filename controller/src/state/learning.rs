//! Keeps the learnt models and the live loads up to date, at sites whose control needs them.

use unstrand_model::entity::{Entity, GpuId, RackId};
use unstrand_model::signal::Signal;
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};
use unstrand_model::units::Watts;

use super::loads::{self, Load};
use super::{State, power_limit};
use crate::actuation::Actuation;
use crate::state::estimates::{GpuResponseModel, RackHeat};

/// Swings and draws are averaged over readings about a second apart, however often they come.
const SAMPLING: Span = Span(900);

#[derive(Debug)]
pub(super) struct Learning {
    gpu_responses: Vec<GpuResponseModel>,
    racks: Vec<RackHeat>,
    loads: Vec<Load>,
    sampled: Option<Time>,
    pub power_limit: Option<Watts>,
    /// The nodes' declared draw with their GPUs at 0 W. It is at least 1 kW, so that a limit can ramp up from
    /// it.
    least_draw: Watts,
}

impl Learning {
    pub fn new(site: &Site) -> Self {
        Self {
            gpu_responses: vec![GpuResponseModel::default(); site.gpus.len()],
            racks: vec![RackHeat::default(); site.racks.len()],
            loads: vec![Load::default(); site.power.constraints.len()],
            least_draw: site
                .nodes
                .iter()
                .filter_map(|node| {
                    node.draw(node.gpu_cap.min.unwrap_or(Watts::ZERO) * node.gpus.len() as f64)
                })
                .chain(site.racks.iter().filter_map(|rack| rack.other_load))
                .sum::<Watts>()
                .max(Watts(1000.0)),
            sampled: None,
            power_limit: None,
        }
    }
}

impl State {
    pub(crate) fn gpu_response(&self, gpu: GpuId) -> &GpuResponseModel {
        &self.learning.gpu_responses[gpu.index()]
    }

    /// The GPU's expected draw, as a base and a slope per watt of cap. Power that a paused job leaves unused
    /// is given to other GPUs only under leases, where an overload triggers an immediate cut. The same holds for an idle
    /// GPU, on which a job may start at any moment.
    pub(crate) fn expected_draw(&self, gpu: GpuId, highest_cap: Watts) -> (Watts, f64) {
        let gpu_response = self.gpu_response(gpu);
        if self.cap_consent(gpu).is_leased {
            gpu_response.next_draw(highest_cap)
        } else if self.value(Signal::Util.of(gpu)).is_some_and(|util| util < super::IDLE_UTIL) {
            GpuResponseModel::default().draw(highest_cap)
        } else {
            gpu_response.draw(highest_cap)
        }
    }

    pub(crate) fn rack_heat(&self, rack: RackId) -> &RackHeat {
        &self.learning.racks[rack.index()]
    }

    /// The GPU's power. If readings come faster than ticks this is their recent mean, since single readings
    /// could keep falling in a job's pauses.
    pub(crate) fn steady_power(&self, gpu: GpuId) -> Option<f64> {
        self.value(Signal::Power.of(gpu)).map(|latest| self.gpu_response(gpu).recent_draw().unwrap_or(latest))
    }

    /// The live load on each of the power model's constraints, in their order.
    pub(crate) fn loads(&self) -> &[Load] {
        &self.learning.loads
    }

    pub(super) fn is_controlled(&self) -> bool {
        !self.site.act.consents().is_empty() || self.learning.power_limit.is_some()
    }

    /// Updates the power limit, the loads and the GPU draw models. It uses only power readings, so it is
    /// cheap enough to run whenever samples arrive.
    pub(super) fn follow_power(&mut self, actuation: &Actuation) {
        let since = self.learning.sampled.map_or(SAMPLING, |sampled| self.now - sampled);
        let elapsed = Some(since).filter(|&since| since >= SAMPLING);
        let (point, followed) = (Signal::PowerLimit.of(Entity::Site), self.learning.power_limit);
        self.learning.power_limit = match self.measure(point) {
            Some(asked) => Some(power_limit::follow(
                followed,
                asked,
                self.learning.least_draw,
                elapsed.unwrap_or(Span::ZERO),
            )),
            None if self.is_cleared(point) => None,
            None => followed.into_iter().chain(self.last_known(point).map(Watts)).reduce(Watts::min),
        };
        self.changes.building |= self.learning.power_limit != followed;
        if !self.is_controlled() {
            return;
        }
        self.update_rack_draws();
        let mut loads = std::mem::take(&mut self.learning.loads);
        loads::update(self, actuation, &mut loads, elapsed);
        self.learning.loads = loads;
        if elapsed.is_some() {
            self.learning.sampled = Some(self.now);
            self.update_gpu_responses(|gpu_response, state, gpu| gpu_response.follow_draw(state, gpu));
        }
    }

    pub(super) fn learn(&mut self, elapsed: Span) {
        if !self.is_controlled() {
            return;
        }
        let seconds = elapsed.as_seconds();
        self.update_gpu_responses(|gpu_response, state, gpu| gpu_response.follow_speed(state, gpu, seconds));
        let mut racks = std::mem::take(&mut self.learning.racks);
        for (rack, heat) in
            self.site.rack_ids().zip(&mut racks).filter(|(rack, _)| self.hold_on(*rack).is_none())
        {
            heat.follow(self, rack, seconds);
        }
        self.learning.racks = racks;
    }

    fn update_gpu_responses(&mut self, update: impl Fn(&mut GpuResponseModel, &Self, GpuId) -> Option<()>) {
        let mut gpu_responses = std::mem::take(&mut self.learning.gpu_responses);
        for (gpu, gpu_response) in self.site.gpu_ids().zip(&mut gpu_responses) {
            update(gpu_response, self, gpu);
        }
        self.learning.gpu_responses = gpu_responses;
    }
}
