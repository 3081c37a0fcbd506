//! All writable points.
//!
//! Nearly all of a large site's points are caps to which nothing is happening, and fetching them from memory
//! would take most of each step. Such points are marked as idle. Borrowing one mutably makes it active again.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut, Range};
use std::rc::Rc;

use unstrand_model::entity::{Entity, GpuId, LoopId, NodeId};
use unstrand_model::journal::PointRecord;
use unstrand_model::report::Recommendation;
use unstrand_model::signal::SignalId;
use unstrand_model::site::{ActMode, ActionKind, Consent, Leasing, Site};
use unstrand_model::time::Time;
use unstrand_model::wiring::{Route, Wiring};

use super::actuator::Actuator;
use super::point::Point;
use crate::by_target::{ByTarget, Target};

pub(super) struct Points {
    /// Sorted by kind and target.
    list: Vec<Point>,
    indices: ByTarget<usize>,
    /// For each idle point, its GPU and that GPU's known cap.
    idle: Vec<Option<(GpuId, f64)>>,
    /// The indices of all other points, in no order. Setpoints are always active.
    active: Vec<usize>,
    pub agents: Vec<AgentPoints>,
    /// The most permissive mode of any point.
    pub highest_mode: Option<ActMode>,
}

/// The caps that one node's agent writes.
#[derive(Clone)]
pub(super) struct AgentPoints {
    pub node: NodeId,
    pub indices: Range<usize>,
    pub leasing: Option<Leasing>,
}

impl Points {
    /// Creates a [`Point`] for each writable signal that `act` covers, with its stored record if it has one.
    pub fn new(site: &Site, wiring: &Wiring, records: &BTreeMap<String, PointRecord>, now: Time) -> Self {
        let consents: Vec<_> =
            site.act.consents().iter().map(|consent| (consent, Rc::new(consent.clone()))).collect();
        let point = |(_, consent, signal): (_, &Consent, Option<SignalId>)| {
            let (_, consent) = consents.iter().find(|shared| std::ptr::eq(shared.0, consent))?;
            let record = records.get(&site.signal_name(signal?)).copied().unwrap_or_default();
            Some(Point::new(
                site,
                consent,
                Actuator::new(consent.kind, signal?)?,
                wiring.route(signal?)?,
                record,
                now,
            ))
        };
        let mut list: Vec<_> = wiring.permitted_targets(site).filter_map(point).collect();
        list.sort_by_key(|point| (point.kind(), point.target()));

        let (mut indices, mut agents) = (ByTarget::default(), Vec::<AgentPoints>::new());
        for (index, point) in list.iter().enumerate() {
            indices.insert((point.kind(), point.target()), index);
            let leasing = point.consent.leasing;
            match (point.agent(site), agents.last_mut()) {
                (Some(node), Some(last)) if last.node == node => {
                    (last.indices.end, last.leasing) = (index + 1, last.leasing.or(leasing))
                }
                (Some(node), _) => agents.push(AgentPoints { node, indices: index..index + 1, leasing }),
                (None, _) => {}
            }
        }
        Self {
            highest_mode: list.iter().map(|point| point.consent.mode).max(),
            idle: vec![None; list.len()],
            active: (0..list.len()).collect(),
            list,
            indices,
            agents,
        }
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Point> {
        self.list.iter()
    }

    pub fn index_of(&self, target: Target) -> Option<usize> {
        self.indices.get(target).copied()
    }

    /// The indices of a loop's setpoints.
    pub fn of_loop(&self, id: LoopId) -> impl Iterator<Item = usize> + Clone {
        [ActionKind::SupplyTemp, ActionKind::Flow]
            .into_iter()
            .filter_map(move |kind| self.index_of((kind, id.into())))
    }

    pub fn index_of_signal(&self, signal: SignalId) -> Option<usize> {
        let mut indices = ActionKind::ALL.iter().filter_map(|&kind| self.index_of((kind, signal.entity)));
        indices.find(|&index| self[index].signal() == signal)
    }

    pub fn index_for(&self, site: &Site, recommendation: &Recommendation) -> Option<usize> {
        self.index_of((recommendation.kind, site.entity(&recommendation.target)?))
    }

    /// Whether a recommendation will be written at once because it restores margin.
    pub fn is_protective(&self, site: &Site, recommendation: &Recommendation) -> bool {
        self.index_for(site, recommendation).is_some() && recommendation.is_protective()
    }

    /// Takes back the setpoints of a loop that someone else had changed and no longer commands. Returns whether there were any.
    pub fn reclaim(&mut self, entity: Entity) -> bool {
        let mut has_any = false;
        self.update_active(|point| {
            if point.target() == entity && point.record.is_yielded && point.slot.outranked_at().is_none() {
                (point.record.is_yielded, point.is_dirty, has_any) = (false, true, true);
            }
        });
        has_any
    }

    /// An idle point's GPU and known cap.
    pub fn idle(&self, index: usize) -> Option<(GpuId, f64)> {
        self.idle[index]
    }

    /// The indices of the active points, in order.
    pub fn active(&self) -> Vec<usize> {
        let mut indices = self.active.clone();
        indices.sort();
        indices
    }

    pub fn active_points(&self) -> impl Iterator<Item = &Point> {
        self.active().into_iter().map(|index| &self.list[index])
    }

    pub fn update_active(&mut self, mut update: impl FnMut(&mut Point)) {
        self.active().into_iter().for_each(|index| update(&mut self.list[index]));
    }

    /// Marks as idle each agent's cap that has no write, failure or unstored change.
    pub fn mark_idle(&mut self, now: Time) {
        self.active.retain(|&index| {
            let (point, record) = (&self.list[index], &self.list[index].record);
            // A point that is back at its baseline stays active, because baselines are cleared only on active
            // points.
            let is_back_at_baseline = record
                .known
                .zip(record.origin)
                .is_some_and(|(known, baseline)| point.is_same(known, baseline.value));
            let is_idle = point.route == Route::Agent
                && (point.pending.is_none() && record.unconfirmed.is_none() && point.failure.is_none())
                && !(point.is_dirty || is_back_at_baseline || point.is_out_of_writes(now));
            self.idle[index] = point.actuator.capped_gpu().zip(record.known).filter(|_| is_idle);
            self.idle[index].is_none()
        });
    }
}

impl Index<usize> for Points {
    type Output = Point;

    fn index(&self, index: usize) -> &Point {
        &self.list[index]
    }
}

impl IndexMut<usize> for Points {
    fn index_mut(&mut self, index: usize) -> &mut Point {
        self.active.extend(self.idle[index].take().map(|_| index));
        &mut self.list[index]
    }
}
