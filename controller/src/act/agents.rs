//! The controller's side of each agent: what it last said, and the orders that it is sent.

use super::Dispatcher;
use super::point::{Purpose, Stage};
use crate::Rule;
use crate::agent::{AgentStatus, CapOrder, LATEST_ORDER, Lease};
use crate::entity::NodeId;
use crate::input::Command;
use crate::state::State;
use crate::time::{Span, Time};

/// A little under the second between pulses, which jitter.
const REPEAT: Span = Span(900);

pub(super) struct Agents(Vec<Link>);

#[derive(Clone, Copy)]
struct Link {
    heard: Option<(AgentStatus, Time)>,
    sent: Time,
    sequence: u64,
}

impl Agents {
    pub fn new(nodes: usize) -> Self {
        Self(vec![Link { heard: None, sent: Time::LONG_AGO, sequence: 0 }; nodes])
    }

    /// Returns the highest epoch among agents that had not been heard before.
    pub fn hear(&mut self, statuses: &[(NodeId, AgentStatus)], now: Time) -> Option<u64> {
        let mut highest = None;
        for &(node, status) in statuses {
            let heard = &mut self.0[node.index()].heard;
            highest = highest.max(heard.is_none().then_some(status.epoch));
            if heard.is_none_or(|(last, _)| last.boot != status.boot || last.uptime_ms <= status.uptime_ms) {
                *heard = Some((status, now));
            }
        }
        highest
    }

    /// Unless it is too old for an order to rest on.
    pub fn status(&self, node: NodeId, now: Time) -> Option<AgentStatus> {
        self.0[node.index()].heard.filter(|&(_, time)| now - time < LATEST_ORDER).map(|heard| heard.0)
    }

    pub fn has_carried_out(&self, node: NodeId, epoch: u64, sequence: u64) -> bool {
        self.0[node.index()]
            .heard
            .is_some_and(|(status, _)| status.epoch == epoch && status.sequence >= sequence)
    }
}

impl Dispatcher {
    /// Why a node's agent cannot be relied on, if so.
    pub(super) fn agent_fault(&self, state: &State, node: NodeId) -> Option<&'static str> {
        let Some(status) = self.agents.status(node, state.now()) else {
            return Some("its agent is silent; check that it runs, and reaches the broker");
        };
        let allowed = state.site()[node].gpu_cap.safe.map_or(0.0, |safe| safe.0 + 0.5);
        match status.safe_cap {
            None => Some("its agent only reads; start it with --safe-cap"),
            Some(safe) if safe > allowed => Some("its agent's --safe-cap is above `gpu_cap.safe`; lower it"),
            _ if status.epoch > self.orders.epoch => {
                Some("its agent obeys a newer controller; stop one of the two")
            }
            _ => None,
        }
    }

    /// An order carries every cap that is not yet confirmed, so that a lost one costs only a second.
    pub(super) fn send_orders(&mut self, state: &State, send: &mut impl FnMut(Command)) {
        let (site, now) = (state.site(), state.now());
        let node_of = |point: &super::point::Point| point.gpu().map(|gpu| site[gpu].node);
        for points in self.points.chunk_by_mut(|a, b| node_of(a) == node_of(b)) {
            let Some(node) = points[0].agent(site) else {
                continue;
            };
            let Some(status) = self.agents.status(node, now).filter(|status| status.safe_cap.is_some())
            else {
                // Unsent, it still runs out of patience, so that the GPU counts as stuck.
                for pending in points
                    .iter_mut()
                    .flat_map(|point| &mut point.pending)
                    .filter(|pending| pending.stage == Stage::Due)
                {
                    pending.stage = Stage::Sent {
                        first: now,
                        last: now,
                        sequence: self.agents.0[node.index()].sequence + 1,
                    };
                }
                continue;
            };
            let link = &mut self.agents.0[node.index()];
            let leasing = points.iter().find_map(|point| point.consent.leasing);
            let lease = leasing.filter(|_| {
                self.protection.may_lease(site[node].rack) && self.sabotaged != Some(Rule::Leases)
            });
            let mut stages = points.iter().filter_map(|point| Some(point.pending?.stage));
            let is_open = stages.clone().any(|stage| matches!(stage, Stage::Sent { .. }));
            if !stages.any(|stage| stage == Stage::Due)
                && !((is_open || lease.is_some()) && now - link.sent >= REPEAT)
            {
                continue;
            }
            (link.sent, link.sequence) = (now, link.sequence + 1);
            let mut caps = vec![None; site[node].gpus.len()];
            for point in points.iter_mut() {
                let Some(pending) =
                    point.pending.as_mut().filter(|pending| pending.purpose != Purpose::Recover)
                else {
                    continue;
                };
                if pending.stage == Stage::Due {
                    pending.stage = Stage::Sent { first: now, last: now, sequence: link.sequence };
                }
                if matches!(pending.stage, Stage::Sent { .. }) {
                    caps[point.signal.entity.index() - site[node].gpus[0].index()] = Some(pending.value);
                }
            }
            let fallback = self.fallbacks.of(site, node);
            let order = CapOrder {
                epoch: self.orders.epoch,
                sequence: link.sequence,
                boot: status.boot,
                uptime_ms: status.uptime_ms,
                caps,
                lease: lease.zip(fallback).map(|(leasing, fallback)| Lease { ms: leasing.lease.0, fallback }),
            };
            send(Command::Agent { node, order });
        }
    }
}
