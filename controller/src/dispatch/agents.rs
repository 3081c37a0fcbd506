//! The controller's side of each agent: what it last said, and the orders that it is sent.

use unstrand_model::agent::{AgentStatus, CapOrder, Lease, MAX_ORDER_AGE};
use unstrand_model::entity::NodeId;
use unstrand_model::message::Command;
use unstrand_model::time::{Span, Time};

use super::Dispatcher;
use super::point::{Purpose, Stage};
use super::points::AgentPoints;
use crate::Rule;
use crate::state::State;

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

    pub fn highest_epoch(&self) -> u64 {
        self.0.iter().filter_map(|link| Some(link.heard?.0.epoch)).max().unwrap_or(0)
    }

    /// Unless it is too old for an order to rest on.
    pub fn status(&self, node: NodeId, now: Time) -> Option<AgentStatus> {
        self.0[node.index()].heard.filter(|&(_, time)| now - time < MAX_ORDER_AGE).map(|heard| heard.0)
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

    pub(super) fn cut_order(&self, node: NodeId, ceiling: f64, now: Time) -> Option<Command> {
        let AgentStatus { boot, uptime_ms, .. } =
            self.agents.status(node, now).filter(|status| status.safe_cap.is_some())?;
        let (epoch, cut) = (self.orders.epoch, Some(ceiling));
        Some(Command::Agent {
            node,
            order: CapOrder { epoch, sequence: 0, boot, uptime_ms, caps: Vec::new(), lease: None, cut },
        })
    }

    /// After a takeover, whether an agent would still carry out an order of the controller before.
    pub(super) fn has_unfenced_agents(&self, state: &State) -> bool {
        let is_unfenced = |status: AgentStatus| status.safe_cap.is_some() && status.epoch < self.orders.epoch;
        let mut nodes = self.points.agents.iter().map(|agent| agent.node);
        self.is_fencing(state.now())
            && nodes.any(|node| self.agents.status(node, state.now()).is_some_and(is_unfenced))
    }

    /// Later on, every order of the controller before is refused as too late.
    fn is_fencing(&self, now: Time) -> bool {
        self.is_successor && now - self.started < MAX_ORDER_AGE
    }

    /// An order carries every cap that is not yet confirmed, so that a lost one costs only a second.
    pub(super) fn send_orders(&mut self, state: &State, send: &mut impl FnMut(Command)) {
        let (site, now) = (state.site(), state.now());
        let is_fencing = self.is_fencing(now);
        for agent in 0..self.points.agents.len() {
            let AgentPoints { node, indices, leasing } = self.points.agents[agent].clone();
            let stirred: Vec<_> = indices.filter(|&index| self.points.calm(index).is_none()).collect();
            if stirred.is_empty() && leasing.is_none() && !is_fencing {
                continue;
            }
            let Some(status) = self.agents.status(node, now).filter(|status| status.safe_cap.is_some())
            else {
                // Unsent, it still runs out of patience, so that the GPU counts as stuck.
                let sequence = self.agents.0[node.index()].sequence + 1;
                for index in stirred {
                    let due =
                        self.points[index].pending.as_mut().filter(|pending| pending.stage == Stage::Due);
                    due.into_iter()
                        .for_each(|pending| pending.stage = Stage::Sent { first: now, last: now, sequence });
                }
                continue;
            };
            let link = &mut self.agents.0[node.index()];
            let lease = leasing.filter(|_| {
                self.protection.may_lease(site[node].rack) && self.sabotaged != Some(Rule::Leases)
            });
            let mut stages = stirred.iter().filter_map(|&index| Some(self.points[index].pending?.stage));
            // Even an empty order makes the agent refuse every older epoch.
            let is_open = stages.clone().any(|stage| matches!(stage, Stage::Sent { .. }))
                || (is_fencing && status.epoch < self.orders.epoch);
            if !stages.any(|stage| stage == Stage::Due)
                && !((is_open || lease.is_some()) && now - link.sent >= REPEAT)
            {
                continue;
            }
            (link.sent, link.sequence) = (now, link.sequence + 1);
            let mut caps = vec![None; site[node].gpus.len()];
            for index in stirred {
                let point = &mut self.points[index];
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
                cut: None,
            };
            send(Command::Agent { node, order });
        }
    }
}
