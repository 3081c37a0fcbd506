//! All writable points. Nearly all of a large site's are caps that nothing is happening to, and each step would spend
//! its time fetching those from memory. So they are marked as calm, until anything changes one.

use std::ops::{Index, IndexMut, Range};

use unstrand_model::entity::{GpuId, NodeId};
use unstrand_model::site::{ActMode, Leasing, Site};
use unstrand_model::time::Time;
use unstrand_model::wiring::Route;

use super::point::Point;
use crate::by_target::{ByTarget, Target};

pub(super) struct Points {
    /// Sorted by kind and target.
    list: Vec<Point>,
    indices: ByTarget<usize>,
    /// For an agent's cap with no write, trouble or news: its GPU, and what that is known to hold.
    calm: Vec<Option<(GpuId, f64)>>,
    /// The indices of all others, in no order.
    stirred: Vec<usize>,
    pub agents: Vec<AgentPoints>,
    pub boldest: Option<ActMode>,
}

/// The caps that one node's agent writes.
#[derive(Clone)]
pub(super) struct AgentPoints {
    pub node: NodeId,
    pub indices: Range<usize>,
    pub leasing: Option<Leasing>,
}

impl Points {
    pub fn new(site: &Site, mut list: Vec<Point>) -> Self {
        list.sort_by_key(|point| (point.kind, point.signal.entity));
        let (mut indices, mut agents) = (ByTarget::default(), Vec::<AgentPoints>::new());
        for (index, point) in list.iter().enumerate() {
            indices.insert((point.kind, point.signal.entity), index);
            match (point.agent(site), agents.last_mut()) {
                (Some(node), Some(last)) if last.node == node => {
                    (last.indices.end, last.leasing) = (index + 1, last.leasing.or(point.consent.leasing))
                }
                (Some(node), _) => agents.push(AgentPoints {
                    node,
                    indices: index..index + 1,
                    leasing: point.consent.leasing,
                }),
                (None, _) => {}
            }
        }
        let boldest = list.iter().map(|point| point.consent.mode).max();
        Self {
            boldest,
            calm: vec![None; list.len()],
            stirred: (0..list.len()).collect(),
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

    pub fn index_of(&self, target: Target) -> Option<usize> {
        self.indices.get(target).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Point> {
        self.list.iter()
    }

    pub fn calm(&self, index: usize) -> Option<(GpuId, f64)> {
        self.calm[index]
    }

    /// The indices of those that are not calm, in order.
    pub fn stirred(&self) -> Vec<usize> {
        let mut indices = self.stirred.clone();
        indices.sort();
        indices
    }

    pub fn stirred_points(&self) -> impl Iterator<Item = &Point> {
        self.stirred().into_iter().map(|index| &self.list[index])
    }

    /// Setpoints are always among them.
    pub fn change_stirred(&mut self, mut change: impl FnMut(&mut Point)) {
        self.stirred().into_iter().for_each(|index| change(&mut self.list[index]));
    }

    /// The state must have been told of every change by now.
    pub fn calm_down(&mut self, now: Time) {
        self.stirred.retain(|&index| {
            let point = &self.list[index];
            let is_calm = point.route == Route::Agent
                && (point.pending.is_none() && point.trouble.is_none() && !point.is_dirty)
                && !point
                    .record
                    .known
                    .zip(point.record.origin)
                    .is_some_and(|(known, origin)| point.is_same(known, origin.value))
                && (point.record.unconfirmed.is_none()
                    && point.writes_today(now) < point.consent.writes_per_day);
            self.calm[index] = point.gpu().zip(point.record.known).filter(|_| is_calm);
            self.calm[index].is_none()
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
        self.stirred.extend(self.calm[index].take().map(|_| index));
        &mut self.list[index]
    }
}
