//! The changes under consideration in one tick. Policies propose them, and the solvers and the guard limit
//! them.

mod explain;
mod input;

use std::collections::BTreeMap;
use std::rc::Rc;

use unstrand_model::entity::{Entity, FeedId, GpuId, LoopId, NodeId};
use unstrand_model::report::FeedShortfall;
use unstrand_model::signal::SignalId;
use unstrand_model::site::power::LimitKind;
use unstrand_model::site::{ActionKind, Site};
use unstrand_model::units::Watts;

pub(crate) use self::explain::{describe_gain, gain_range, gain_watts, reason};
pub(crate) use self::input::PlanningInput;
use crate::by_target::ByTarget;
use crate::policy::{Policies, Proposal};
use crate::state::State;

/// The placement score of a rack or node that no policy has an opinion on.
pub const NEUTRAL_SCORE: f64 = 0.5;

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub moves: ByTarget<Move>,
    pub shortfalls: Vec<Shortfall>,
    pub fallbacks: Fallbacks,
    /// Nodes that can take work, best first, each with the band of its expected loss. Empty while no policy
    /// proposes a placement.
    pub ranking: Vec<(NodeId, i32)>,
}

#[derive(Clone, Debug)]
pub struct Move {
    pub kind: ActionKind,
    pub from: Option<f64>,
    /// The planned value, or `None` if no safe value can be determined.
    pub to: Option<f64>,
    pub asked: f64,
    /// The reason why `to` differs from `asked`.
    pub limited_by: Option<LimitReason>,
    pub proposal: Rc<Proposal>,
    /// Whether the move is made only to save energy, so that it counts as loosening in either direction.
    pub is_optional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LimitReason {
    Range,
    NoRange,
    Step,
    Power(LimitKind),
    NoLease(LimitKind),
    DemandMet,
    LeastEnergy,
    Stuck,
    Stopped,
    Maintenance(Entity),
    SynchronousJob,
    UnknownLoad(Entity),
    Temperature(Entity),
    NoTemperature(Entity),
    DewPoint,
    NoDewPoint,
    ChildLoop(LoopId),
    PartialLoop,
    Silent(SignalId),
    Mismatch(Entity),
    Alarm(Entity),
    Leak(Entity),
    PastLimit(SignalId),
    StuckGpu(GpuId),
    AbnormalFeed(FeedId),
    UnreadCap,
    /// These two hold an index into the site's freezes and floors.
    Frozen(usize),
    Floor(usize),
}

/// The caps to which nodes fall back, where those are below the safe cap.
#[derive(Clone, Debug, Default)]
pub struct Fallbacks {
    /// What protection cuts to. It is lower to make up for GPUs that are known not to follow commands.
    cuts: BTreeMap<NodeId, f64>,
    /// What an agent falls to when its lease ends. It also leaves room for one more node to keep its leased caps.
    lease_ends: BTreeMap<NodeId, f64>,
}

impl Fallbacks {
    pub fn lower(&mut self, node: NodeId, watts: f64) {
        self.cuts.insert(node, watts);
    }

    pub fn lower_lease_end(&mut self, node: NodeId, watts: f64) {
        self.lease_ends.insert(node, watts);
    }

    /// The cap to which protection cuts a node. Whatever a solver has asked, it lies between the minimum and the safe cap.
    pub fn of(&self, site: &Site, node: NodeId) -> Option<f64> {
        Self::within_range(site, node, self.cuts.get(&node).copied())
    }

    /// The highest value that a leased cap of this node can have once its lease has ended.
    pub fn at_lease_end(&self, site: &Site, node: NodeId) -> Option<f64> {
        let lowered = [&self.cuts, &self.lease_ends].into_iter().filter_map(|caps| caps.get(&node).copied());
        Self::within_range(site, node, lowered.reduce(f64::min))
    }

    fn within_range(site: &Site, node: NodeId, watts: Option<f64>) -> Option<f64> {
        let range = site[node].gpu_cap.to_f64();
        let safe = range.safe?;
        Some(watts.map_or(safe, |watts| watts.max(range.min.unwrap_or(watts)).min(safe)))
    }
}

/// A limit that would be exceeded even with every managed GPU at its minimum cap.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shortfall {
    pub of: LimitKind,
    pub lost: Option<FeedId>,
    pub watts: Watts,
}

impl Shortfall {
    pub(crate) fn reported(&self, site: &Site) -> FeedShortfall {
        let (feed, lost) =
            (site.name_of(self.of.entity()).into(), self.lost.map(|lost| site[lost].id.clone()));
        FeedShortfall { feed, lost, watts: self.watts.0 }
    }
}

impl Move {
    /// Whether both moves have the same explanation. A hall's caps come in long runs of such moves.
    pub fn reads_like(&self, target: Entity, (other, other_target): (&Self, Entity), state: &State) -> bool {
        let (Entity::Gpu(ours), Entity::Gpu(theirs)) = (target, other_target) else { return false };
        let names_a_gpu = matches!(
            self.limited_by,
            Some(
                LimitReason::Temperature(Entity::Gpu(_))
                    | LimitReason::NoTemperature(Entity::Gpu(_))
                    | LimitReason::Silent(SignalId { entity: Entity::Gpu(_), .. })
            )
        );
        (self.from, self.to, self.limited_by) == (other.from, other.to, other.limited_by)
            && Rc::ptr_eq(&self.proposal, &other.proposal)
            && state.cap_consent(ours).is_leased == state.cap_consent(theirs).is_leased
            && !names_a_gpu
    }

    /// Limits the move so that it relaxes no further than `value`.
    pub fn limit_to(&mut self, value: f64, reason: LimitReason) {
        // What a limit needs must not wait behind an optional move in the same direction.
        let is_needed = self.is_optional && self.from.is_some_and(|from| self.kind.relaxes(value, from));
        if is_needed || self.to.is_some_and(|to| self.kind.relaxes(value, to)) {
            (self.to, self.limited_by) = (Some(value), Some(reason));
            self.is_optional &= !is_needed;
        }
    }

    /// Shortens the move, in whichever direction it goes, so that it ends within `distance` of the present value.
    pub fn shorten_to(&mut self, distance: f64, reason: LimitReason) {
        if let Some((from, to)) = self.from.zip(self.to).filter(|(from, to)| (to - from).abs() > distance) {
            (self.to, self.limited_by) = (Some(from + distance.copysign(to - from)), Some(reason));
        }
    }

    /// Whether the move needs the operator's consent, and is made in paced steps.
    pub fn needs_consent(&self) -> bool {
        self.relaxes() || (self.is_optional && self.change().is_some())
    }

    /// Stops the move from reducing the safety margin. It may still add margin.
    pub fn hold(&mut self, reason: LimitReason) {
        match self.from {
            Some(from) => self.limit_to(from, reason),
            None if self.relaxes() => (self.to, self.limited_by) = (None, Some(reason)),
            None => {}
        }
    }

    /// Whether the move may reduce the safety margin. From an unknown value any move may, except the return
    /// of a cooling setpoint to its safe value.
    pub fn relaxes(&self) -> bool {
        let is_return_to_safe = self.proposal.value.is_none() && self.kind != ActionKind::PowerCap;
        self.to.is_some_and(|to| self.from.map_or(!is_return_to_safe, |from| self.kind.relaxes(from, to)))
    }

    /// Whether a stop or a hold is what limits the move.
    pub fn is_ordered_to_safe(&self) -> bool {
        matches!(self.limited_by, Some(LimitReason::Stopped | LimitReason::Maintenance(_)))
    }

    /// The value to recommend, unless that is the present one.
    pub fn change(&self) -> Option<f64> {
        self.to.filter(|_| self.to != self.from)
    }
}

impl Plan {
    /// Creates one move per proposed target. In a conflict the safer proposal wins.
    pub(crate) fn from_proposals(state: &State, policies: &Policies) -> Self {
        let mut plan = Self { moves: ByTarget::sized_for(state.site()), ..Self::default() };
        // A removed policy's fall-backs come last, and yield to any policy that still runs.
        let (removed, running): (Vec<_>, Vec<_>) =
            policies.by_name.iter().partition(|(_, policy)| policy.is_removed());
        for (_, policy) in running.into_iter().chain(removed) {
            for (kind, target, proposal) in policy.verdicts.proposals.iter() {
                let from = if kind == ActionKind::Placement {
                    Some(NEUTRAL_SCORE)
                } else {
                    state.present(kind, target)
                };
                let Some(asked) = proposal.value.or_else(|| state.fall_back(kind, target, from)) else {
                    continue;
                };
                let earlier = plan.moves.get((kind, target));
                if earlier.is_none_or(|earlier| !policy.is_removed() && kind.relaxes(asked, earlier.asked)) {
                    let step = Move {
                        kind,
                        from,
                        to: Some(asked),
                        asked,
                        limited_by: None,
                        proposal: proposal.clone(),
                        // Colder water is no protection on a condenser loop.
                        is_optional: proposal.value.is_some()
                            && kind == ActionKind::SupplyTemp
                            && state.site().is_condenser(target),
                    };
                    plan.moves.insert((kind, target), step);
                }
            }
        }
        plan
    }

    pub fn get(&self, kind: ActionKind, target: impl Into<Entity>) -> Option<&Move> {
        self.moves.get((kind, target.into()))
    }

    pub fn get_mut(&mut self, kind: ActionKind, target: impl Into<Entity>) -> Option<&mut Move> {
        self.moves.get_mut((kind, target.into()))
    }

    /// Holds a target's move, if it has one.
    pub fn hold(&mut self, kind: ActionKind, target: impl Into<Entity>, reason: LimitReason) {
        if let Some(step) = self.get_mut(kind, target) {
            step.hold(reason);
        }
    }

    pub fn hold_loop(&mut self, id: LoopId, reason: LimitReason) {
        self.hold(ActionKind::SupplyTemp, id, reason);
        self.hold(ActionKind::Flow, id, reason);
    }

    /// The planned value of a target, if the plan has one.
    pub fn planned(&self, kind: ActionKind, target: impl Into<Entity>) -> Option<f64> {
        self.get(kind, target)?.to
    }

    pub fn has(&self, kind: ActionKind) -> bool {
        self.moves.has(kind)
    }
}
