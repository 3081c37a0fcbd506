//! The controller's side of the link to each node's agent: what the agent last reported, and the orders sent
//! to it.

use std::ops::Range;

use unstrand_model::agent::{AgentStatus, CapOrder, Lease, MAX_ORDER_AGE};
use unstrand_model::entity::NodeId;
use unstrand_model::message::Command;
use unstrand_model::site::Site;
use unstrand_model::time::{Span, Time};

use super::point::{Point, Purpose, Stage};
use super::points::{AgentPoints, Points};
use crate::state::State;

/// Orders are repeated once a second. This is a little less, since steps jitter.
const REPEAT_INTERVAL: Span = Span(900);

pub(super) struct AgentLinks {
    /// By node.
    links: Vec<Link>,
    /// After a start or a takeover, agents have until this time to answer our first order. Until they do, they would
    /// still obey the previous controller.
    answers_due: Time,
}

#[derive(Clone, Copy)]
struct Link {
    last_report: Option<(AgentStatus, Time)>,
    last_sent: Time,
    sequence: u64,
    /// Set until a report shows that the agent has received the order with this number. Only that proves that its
    /// reports are new, and not recorded ones that someone plays back.
    challenge: Option<u64>,
}

impl AgentLinks {
    pub fn new(site: &Site, now: Time) -> Self {
        let link = Link { last_report: None, last_sent: Time::LONG_AGO, sequence: 0, challenge: None };
        Self { links: vec![link; site.nodes.len()], answers_due: now + MAX_ORDER_AGE }
    }

    /// Returns the highest epoch among the agents that report for the first time.
    pub fn receive(&mut self, statuses: &[(NodeId, AgentStatus)], epoch: u64, now: Time) -> Option<u64> {
        let mut highest = None;
        for &(node, status) in statuses {
            let Link { last_report: report, sequence, challenge, .. } = &mut self.links[node.index()];
            highest = highest.max(report.is_none().then_some(status.epoch));
            if report.is_none_or(|(last, time)| last.boot != status.boot || now - time >= MAX_ORDER_AGE) {
                *challenge = Some(*sequence + 1);
            }
            challenge.take_if(|&mut challenge| status.epoch == epoch && status.sequence >= challenge);
            if report.is_none_or(|(last, _)| last.boot != status.boot || last.uptime_ms <= status.uptime_ms) {
                *report = Some((status, now));
            }
        }
        highest
    }

    /// Whether a node's reports arrive, but its agent has not answered the order that would prove them new.
    pub fn is_unproven(&self, node: NodeId, now: Time) -> bool {
        self.links[node.index()].challenge.is_some()
            && now >= self.answers_due
            && self.status(node, now).is_some()
    }

    pub fn highest_epoch(&self) -> u64 {
        self.links.iter().filter_map(|link| Some(link.last_report?.0.epoch)).max().unwrap_or(0)
    }

    /// The agent's last report, unless it is too old to base an order on.
    pub fn status(&self, node: NodeId, now: Time) -> Option<AgentStatus> {
        let report = self.links[node.index()].last_report;
        report.filter(|&(_, time)| now - time < MAX_ORDER_AGE).map(|(status, _)| status)
    }

    /// Like [`Self::status`], but only for an agent that may set caps.
    fn writer_status(&self, node: NodeId, now: Time) -> Option<AgentStatus> {
        self.status(node, now).filter(|status| status.safe_cap.is_some())
    }

    pub fn has_carried_out(&self, node: NodeId, epoch: u64, sequence: u64) -> bool {
        let report = self.links[node.index()].last_report;
        report.is_some_and(|(status, _)| status.epoch == epoch && status.sequence >= sequence)
    }

    /// The reason why a node's agent cannot be relied on, or `None` if the agent is healthy.
    pub fn fault(&self, state: &State, node: NodeId, epoch: u64) -> Option<&'static str> {
        let Some(status) = self.status(node, state.now()) else {
            return Some("its agent is silent; check that it runs, and reaches the broker");
        };
        let allowed = state.site()[node].gpu_cap.safe.map_or(0.0, |safe| safe.0 + 0.5);
        match status.safe_cap {
            None => Some("its agent only reads; start it with --safe-cap"),
            Some(safe) if safe > allowed => Some("its agent's --safe-cap is above `gpu_cap.safe`; lower it"),
            _ if status.epoch > epoch => Some("its agent obeys a newer controller; stop one of the two"),
            _ if self.is_unproven(node, state.now()) => Some(
                "its agent does not answer orders, so its reports may be old ones and its GPUs count at their maximum; check its --key-file, and who publishes on its topic",
            ),
            _ => None,
        }
    }

    /// Whether a point does not follow commands now, because a write failed or its agent has a fault.
    pub fn is_stuck(&self, state: &State, point: &Point, epoch: u64) -> bool {
        point.pending.is_some_and(|pending| pending.has_failed)
            || point.agent(state.site()).is_some_and(|node| self.fault(state, node, epoch).is_some())
    }

    /// Starts sending the new epoch to every agent after a takeover. An agent that has received it refuses
    /// the previous controller.
    pub fn challenge_all(&mut self, now: Time) {
        self.links.iter_mut().for_each(|link| link.challenge = Some(link.sequence + 1));
        self.answers_due = now + MAX_ORDER_AGE;
    }

    /// Whether some agent still has time to answer our first order.
    pub fn awaits_answers(&self, points: &Points, now: Time) -> bool {
        let is_awaited = |agent: &AgentPoints| {
            self.writer_status(agent.node, now).is_some()
                && self.links[agent.node.index()].challenge.is_some()
        };
        now < self.answers_due && points.agents.iter().any(is_awaited)
    }

    /// An order that lowers every cap of a node to at most `ceiling`.
    pub fn cut_order(&self, node: NodeId, ceiling: f64, epoch: u64, now: Time) -> Option<Command> {
        let AgentStatus { boot, uptime_ms, .. } = self.writer_status(node, now)?;
        let order = CapOrder {
            epoch,
            sequence: 0,
            boot,
            uptime_ms,
            caps: Vec::new(),
            lease: None,
            cut: Some(ceiling),
        };
        Some(Command::Agent { node, order })
    }

    /// Sends the orders that are due. Each order carries every unconfirmed cap of its node, so a lost order
    /// delays a write by only a second. `lease_end` gives the cap to which a node's renewed lease would end, or `None` if
    /// it may not be renewed.
    pub fn send_orders(
        &mut self,
        state: &State,
        points: &mut Points,
        epoch: u64,
        lease_end: impl Fn(NodeId, &Points, Range<usize>) -> Option<f64>,
        send: &mut dyn FnMut(Command),
    ) {
        let (site, now) = (state.site(), state.now());
        for agent in 0..points.agents.len() {
            let AgentPoints { node, indices, leasing } = points.agents[agent].clone();
            let active: Vec<_> = indices.clone().filter(|&index| points.idle(index).is_none()).collect();
            let is_challenged = self.links[node.index()].challenge.is_some();
            if active.is_empty() && leasing.is_none() && !is_challenged {
                continue;
            }
            let (status, link) = (self.writer_status(node, now), &mut self.links[node.index()]);
            let sent = Stage::Sent { first: now, last: now, sequence: link.sequence + 1 };
            let Some(status) = status else {
                // Nothing can be sent, but the write must still time out, so that the GPU counts as stuck.
                for index in active {
                    let due = points[index].pending.as_mut().filter(|pending| pending.stage == Stage::Due);
                    due.into_iter().for_each(|pending| pending.stage = sent);
                }
                continue;
            };

            let lease = leasing.and_then(|leasing| {
                Some(Lease { ms: leasing.lease.0, fallback: lease_end(node, points, indices)? })
            });
            let mut stages = active.iter().filter_map(|&index| Some(points[index].pending?.stage));
            // Even an order without caps makes the agent refuse every older epoch.
            let needs_repeating = stages.clone().any(|stage| matches!(stage, Stage::Sent { .. }))
                || is_challenged
                || lease.is_some();
            if !(stages.any(|stage| stage == Stage::Due)
                || (needs_repeating && now - link.last_sent >= REPEAT_INTERVAL))
            {
                continue;
            }

            (link.last_sent, link.sequence) = (now, link.sequence + 1);
            let mut caps = vec![None; site[node].gpus.len()];
            for index in active {
                let point = &mut points[index];
                let Some((gpu, pending)) = point.actuator.capped_gpu().zip(point.pending.as_mut()) else {
                    continue;
                };
                if pending.stage == Stage::Due {
                    pending.stage = sent;
                }
                if matches!(pending.stage, Stage::Sent { .. }) && pending.purpose != Purpose::Recover {
                    caps[gpu.index() - site[node].gpus[0].index()] = Some(pending.value);
                }
            }
            let order = CapOrder {
                epoch,
                sequence: link.sequence,
                boot: status.boot,
                uptime_ms: status.uptime_ms,
                caps,
                lease,
                cut: None,
            };
            send(Command::Agent { node, order });
        }
    }
}
