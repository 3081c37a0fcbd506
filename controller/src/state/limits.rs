//! The limits that apply now, and the present value and allowed range of each action.

use std::collections::BTreeMap;

use unstrand_model::entity::{Entity, FeedId};
use unstrand_model::signal::Signal;
use unstrand_model::site::power::LimitKind;
use unstrand_model::site::{ActionKind, Range};
use unstrand_model::units::Watts;

use super::State;

impl State {
    pub(crate) fn set_hold_limits(&mut self, limits: &BTreeMap<Entity, Watts>) {
        self.changes.building |= self.hold_limits != *limits;
        self.hold_limits.clone_from(limits);
    }

    /// The most that may be drawn under this limit now, including any lower limit set by a hold.
    pub fn ceiling(&self, of: LimitKind) -> Option<Watts> {
        let held = || self.hold_limits.get(&of.entity()).copied();
        match of {
            LimitKind::Feed(feed) => Some(self.feed_limit(feed)),
            LimitKind::Contract => self.site.contracted_power.into_iter().chain(held()).reduce(Watts::min),
            LimitKind::Grid => self.learning.power_limit,
        }
    }

    /// A feed's limit, or the limit of a hold on it if that is lower.
    pub fn feed_limit(&self, feed: FeedId) -> Watts {
        self.hold_limits
            .get(&feed.into())
            .map_or(self.site[feed].limit, |held| held.min(self.site[feed].limit))
    }

    /// The bounds of an action: the site file's, narrowed for a cap to what the device accepts.
    #[inline]
    pub fn range(&self, kind: ActionKind, target: Entity) -> Range<f64> {
        match kind {
            ActionKind::PowerCap if let Entity::Gpu(gpu) = target => self.cap_range(gpu),
            ActionKind::PowerCap | ActionKind::SupplyTemp | ActionKind::Flow | ActionKind::Placement => {
                self.site.range(kind, target)
            }
        }
    }

    /// The value that an action would change: its setpoint, or the measurement where no setpoint is mapped.
    #[inline]
    pub fn present(&self, kind: ActionKind, target: Entity) -> Option<f64> {
        let setpoint = kind.setpoint()?.of(target);
        match kind {
            ActionKind::PowerCap if let Entity::Gpu(gpu) = target => self.enforced_cap(gpu),
            ActionKind::SupplyTemp if !self.is_mapped(setpoint) => self.value(Signal::SupplyTemp.of(target)),
            ActionKind::Flow if !self.is_mapped(setpoint) => self.value(Signal::Flow.of(target)),
            ActionKind::PowerCap | ActionKind::SupplyTemp | ActionKind::Flow | ActionKind::Placement => {
                self.value(setpoint).filter(|_| !self.is_implausible(setpoint))
            }
        }
    }

    /// The value to hold when not in control. Falling back never raises a cap.
    pub(crate) fn fall_back(&self, kind: ActionKind, target: Entity, present: Option<f64>) -> Option<f64> {
        let safe = self.site().range(kind, target).safe;
        match kind {
            ActionKind::PowerCap => safe.into_iter().chain(present).reduce(f64::min),
            ActionKind::SupplyTemp | ActionKind::Flow | ActionKind::Placement => safe.or(present),
        }
    }
}
