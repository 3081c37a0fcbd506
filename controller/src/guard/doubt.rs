//! Finds reasons to distrust the data that a relaxing move depends on.

use std::collections::BTreeMap;

use unstrand_model::entity::{Entity, EntityKind, GpuId, LoopId, RackId};
use unstrand_model::signal::{Signal, SignalId};

use super::alarm_sources;
use crate::plan::{LimitReason, PlanningInput};
use crate::state::FeedState;

/// The readings that a loop's cooling is judged by: its sensors, and every setpoint that a loop can have.
fn loop_signals() -> impl Iterator<Item = Signal> {
    let settable =
        EntityKind::CoolingLoop.built_in_signals().iter().copied().filter(|signal| signal.is_settable());
    let setpoints = settable.filter(|&signal| signal != Signal::Heartbeat);
    [Signal::SupplyTemp, Signal::ReturnTemp, Signal::Flow].into_iter().chain(setpoints)
}

pub(super) struct Doubts<'a> {
    input: &'a PlanningInput<'a>,
    /// Each entity that fails a cross-check, with the index of its first entry in the state's mismatches.
    mismatched: BTreeMap<Entity, usize>,
    /// The cached result for the last rack checked, which applies to all of its GPUs: any abnormal feed or
    /// silent signal, and the index of any mismatch.
    rack: Option<(RackId, Option<LimitReason>, Option<usize>)>,
}

impl<'a> Doubts<'a> {
    pub fn new(input: &'a PlanningInput<'a>) -> Self {
        let indexed = input.mismatches().iter().enumerate().rev();
        Self {
            input,
            mismatched: indexed.map(|(index, mismatch)| (mismatch.entity, index)).collect(),
            rack: None,
        }
    }

    pub fn about(&mut self, target: Entity) -> Option<LimitReason> {
        let (silent, mismatch) = match target {
            Entity::Gpu(gpu) => self.about_gpu(gpu),
            Entity::CoolingLoop(id) if self.input.site()[id].partial => {
                return Some(LimitReason::PartialLoop);
            }
            Entity::CoolingLoop(id) => self.about_loop(id),
            _ => (self.silent(self.alarms(target)), self.mismatch([target])),
        };
        silent.or(mismatch.map(|index| LimitReason::Mismatch(self.input.mismatches()[index].entity)))
    }

    /// A loop's margin is judged by its GPUs, so a doubtful one holds the whole loop.
    fn about_loop(&self, id: LoopId) -> (Option<LimitReason>, Option<usize>) {
        let (input, gpus) = (self.input, || self.input.site().gpus_cooled_by(id));
        let silent = self.silent(self.alarms(id.into()).chain(loop_signals().map(|signal| signal.of(id))));
        let stuck = || gpus().find(|&gpu| input.is_acting() && input.actuation.cap(gpu).is_stuck);
        let doubted_gpus = gpus().take_while(|_| !self.mismatched.is_empty()).map(Entity::from);
        (
            silent.or_else(|| stuck().map(LimitReason::StuckGpu)),
            self.mismatch(doubted_gpus.chain([id.into()])),
        )
    }

    fn about_gpu(&mut self, gpu: GpuId) -> (Option<LimitReason>, Option<usize>) {
        let (site, rack) = (self.input.site(), self.input.site().rack_of(gpu));
        let (_, silent, mismatch) = self.rack.filter(|known| known.0 == rack).unwrap_or_else(|| {
            let feeds = site.feeds_above(rack);
            let statuses = FeedState::SIGNALS.map(|status| status.0);
            let signals = [Signal::Power].into_iter().chain(Signal::PHASE_CURRENTS).chain(statuses);
            let meters = signals.flat_map(|signal| feeds.iter().map(move |&feed| signal.of(feed)));
            let above = feeds
                .iter()
                .map(|&feed| feed.into())
                .chain([rack.into()])
                .chain(site[rack].gpu_loop().map(Entity::from));
            let abnormal = self.input.abnormal_feed_of(rack).map(LimitReason::AbnormalFeed);
            (
                rack,
                abnormal.or_else(|| self.silent(self.alarms(rack.into()).chain(meters))),
                self.mismatch(above),
            )
        });
        self.rack = Some((rack, silent, mismatch));
        let own = [
            Signal::PowerCap.of(gpu),
            Signal::Temp.of(gpu),
            Signal::Leak.of(site[gpu].node),
            Signal::PowerLimit.of(Entity::Site),
        ];
        (
            silent.or_else(|| self.silent(own)),
            mismatch.into_iter().chain(self.mismatch([gpu.into(), site[gpu].node.into()])).min(),
        )
    }

    fn alarms(&self, target: Entity) -> impl Iterator<Item = SignalId> {
        alarm_sources(self.input, target)
            .flat_map(|source| [Signal::Alarm.of(source), Signal::Leak.of(source)])
    }

    fn silent(&self, signals: impl IntoIterator<Item = SignalId>) -> Option<LimitReason> {
        signals.into_iter().find(|&signal| self.input.is_silent(signal)).map(LimitReason::Silent)
    }

    fn mismatch(&self, meters: impl IntoIterator<Item = Entity>) -> Option<usize> {
        meters.into_iter().filter_map(|meter| self.mismatched.get(&meter).copied()).min()
    }
}
