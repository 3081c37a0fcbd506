//! Checks that the rest of the site file supports what `act` asks for.

use super::{RegisterResolution, Route, Wiring};
use crate::entity::{Entity, GpuId, LoopId};
use crate::problem::Problem;
use crate::signal::Signal;
use crate::site::{ActionKind, Consent, DEFAULT_SUPPLY_STEP, Leasing, Site};
use crate::time::Span;

/// Leases are renewed once a second, and one lost message should not end them.
const MIN_LEASE: Span = Span::seconds(3);

impl Site {
    pub fn act_problems(&self, wiring: &Wiring) -> Vec<Problem> {
        let mut problems: Vec<_> =
            self.act.consents().iter().filter_map(|consent| self.shadowing(consent)).collect();
        for consent in self.act.allowing_writes() {
            let is_covered =
                |target| self.consent(consent.kind, target).is_some_and(|its| std::ptr::eq(its, consent));
            let messages: Vec<String> = match consent.kind {
                ActionKind::Placement => Vec::new(),
                ActionKind::PowerCap => {
                    let gpus: Vec<_> = self.gpu_ids().filter(|&gpu| is_covered(gpu.into())).collect();
                    let leases =
                        consent.leasing.and_then(|leasing| self.lease_problem(leasing, &gpus, wiring));
                    self.cap_problems(&gpus).chain(leases).collect()
                }
                ActionKind::SupplyTemp | ActionKind::Flow => (self.loop_ids())
                    .filter(|&id| is_covered(id.into()))
                    .flat_map(|id| self.cooling_problems(consent, id, wiring))
                    .collect(),
            };
            problems.extend(messages.into_iter().map(|message| consent.at.problem(message)));
        }
        problems
    }

    /// Reports a consent that earlier ones fully cover. An exception listed after its general rule would
    /// otherwise be silently ignored.
    fn shadowing(&self, consent: &Consent) -> Option<Problem> {
        let targets: Vec<Entity> = match consent.kind {
            ActionKind::PowerCap => self.gpu_ids().map(Entity::from).collect(),
            ActionKind::Placement => self.node_ids().map(Entity::from).collect(),
            ActionKind::SupplyTemp | ActionKind::Flow => self.loop_ids().map(Entity::from).collect(),
        };
        let mut firsts = (targets.into_iter().filter(|&target| consent.covers(self, target)))
            .filter_map(|target| self.consent(consent.kind, target))
            .peekable();
        (firsts.peek().is_some() && firsts.all(|first| !std::ptr::eq(first, consent))).then(|| {
            consent
                .at
                .problem("this entry never applies, as earlier ones cover all that it does; put it first")
        })
    }

    fn cap_problems(&self, gpus: &[GpuId]) -> impl Iterator<Item = String> {
        let overload = self.overloaded_at_safe_caps().pop_first().map(|(part, excess)| {
            let name = self.limit_name(part);
            format!("at their safe caps, the GPUs could overload {name} by {excess}; lower `gpu_cap.safe`")
        });
        let unsafe_node = gpus.iter().map(|&gpu| self.node_of(gpu)).find(|node| node.gpu_cap.safe.is_none());
        overload.into_iter().chain(
            unsafe_node
                .map(|node| format!("acting on caps needs `gpu_cap.safe` on node {}; add it", node.id)),
        )
    }

    fn lease_problem(
        &self,
        Leasing { lease, cap_delay }: Leasing,
        gpus: &[GpuId],
        wiring: &Wiring,
    ) -> Option<String> {
        if lease < MIN_LEASE {
            return Some(format!("a `lease` under {MIN_LEASE} would lapse between renewals; lengthen it"));
        }
        let is_direct = |&&gpu: &&GpuId| wiring.route(Signal::PowerCap.of(gpu)) != Some(Route::Agent);
        if let Some(&gpu) = gpus.iter().find(is_direct) {
            return Some(format!(
                "`measured` needs an agent on {} to take leased caps back; add it to an `agents` source that has a `key`",
                self.node_of(gpu).id
            ));
        }
        let mut racks: Vec<_> = gpus.iter().map(|&gpu| self.rack_of(gpu)).collect();
        racks.dedup();
        racks.into_iter().flat_map(|rack| self.feeds_above(rack)).find_map(|id| {
            let feed = &self[id];
            let Some(&stale_after) = wiring.stale_after.get(&Signal::Power.of(id)) else {
                return Some(format!("`measured` needs a live {}.power point; add one", feed.id));
            };
            let total = Span(stale_after.0 + lease.0 + cap_delay.0);
            (total >= feed.ride_through).then(|| {
                format!(
                    "an overload of {} could last {total}: `stale_after` {stale_after}, `lease` {lease} and \
                     `cap_delay` {cap_delay}. That must be less than its `ride_through` of {}; shorten one",
                    feed.id, feed.ride_through
                )
            })
        })
    }

    fn cooling_problems(&self, consent: &Consent, id: LoopId, wiring: &Wiring) -> Vec<String> {
        let (cooling, kind) = (&self[id], consent.kind);
        let name = &cooling.id;
        if cooling.partial {
            let message = format!("{name} is `partial`, so it is never written to; take it out of `only`");
            return consent.only.iter().map(|_| message.clone()).collect();
        }
        let is_by_pressure =
            wiring.setpoint(kind, id.into()).is_some_and(|point| point.signal == Signal::DpSetpoint);
        let step = consent.step.or((kind == ActionKind::SupplyTemp).then_some(DEFAULT_SUPPLY_STEP));
        let route = wiring.setpoint(kind, id.into()).and_then(|point| wiring.route(point));
        let resolution = match route {
            Some(Route::Direct(Some(RegisterResolution { step, .. }))) if !is_by_pressure => step,
            _ => 0.0,
        };
        let requirements = [
            (
                step.is_some_and(|step| step < resolution - 1e-6),
                format!(
                    "a `step` of at least {}, the least that its register can change by",
                    (resolution * 1e3).ceil() / 1e3
                ),
            ),
            (self.range(kind, id.into()).safe.is_none(), format!("its `{}.safe`; add it", kind.name())),
            (
                cooling.is_condenser && self.range(kind, id.into()).min.is_none(),
                format!("its `{}.min`, the least that its chillers allow; add it", kind.name()),
            ),
            (
                consent.without_heartbeat && route == Some(Route::PriorityArray),
                "a heartbeat, since a BACnet value would outlast a crash; remove `heartbeat: none`".into(),
            ),
            (
                !consent.without_heartbeat && wiring.route(Signal::Heartbeat.of(id)).is_none(),
                match route {
                    Some(Route::PriorityArray) => format!("a writable {name}.heartbeat point; add one"),
                    _ => format!("a writable {name}.heartbeat point, or `heartbeat: none`"),
                },
            ),
            (
                is_by_pressure && cooling.dp.min.and(cooling.dp.max).and(cooling.dp.safe).is_none(),
                "`dp: { min, max, safe }`, as its flow is set by pressure; add it".into(),
            ),
            (
                is_by_pressure && !wiring.stale_after.contains_key(&Signal::Flow.of(id)),
                format!("a live {name}.flow point, as its flow is set by pressure; add one"),
            ),
        ];
        requirements
            .into_iter()
            .filter(|requirement| requirement.0)
            .map(|(_, what)| format!("acting on {name} needs {what}"))
            .collect()
    }
}
