//! Explains a plan to operators: why a value moves or is held, and what the move would gain.

use std::collections::BTreeMap;
use std::sync::Arc;

use unstrand_model::entity::Entity;
use unstrand_model::report::{Held, SavingRange};
use unstrand_model::site::ActionKind;
use unstrand_model::site::power::LimitKind;
use unstrand_model::units::Dimension;

use crate::plan::{LimitReason, Move, Plan, PlanningInput};
use crate::policy::Origin;

impl Plan {
    pub(crate) fn held(&self, input: &PlanningInput) -> Vec<Held> {
        // A value at the edge of its range has nothing left to gain, so it is not reported as held.
        let is_held = |step: &Move| step.change().is_none() && step.limited_by != Some(LimitReason::Range);
        let moves: Vec<_> = self
            .moves
            .iter()
            .filter(|(_, step)| is_held(step))
            .map(|((_, target), step)| (step, target))
            .collect();
        let mut held: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for alike in moves.chunk_by(|&(step, target), &next| step.reads_like(target, next, input)) {
            let (step, target) = alike[0];
            let Some(limit) = step.limited_by else { continue };
            let names = alike.iter().map(|&(_, target)| input.name_of(target).into());
            held.entry((step.kind, limit.describe(input, target))).or_default().extend(names);
        }
        held.into_iter().map(|((kind, by), targets)| Held { kind, targets, by }).collect()
    }

    /// The watts that each relaxing cooling move would save, with its policy's name. The solver has already
    /// divided the thermal margin among these moves.
    pub(crate) fn cooling_gains(&self) -> impl Iterator<Item = (&Arc<str>, f64)> {
        let cooling = self.moves.values().filter(|step| step.kind.is_cooling());
        cooling.filter(|step| step.relaxes()).filter_map(|step| match &step.proposal.origin {
            Origin::Policy(name) => Some((name, gain_watts(step, step.to?)?)),
            Origin::Guard => None,
        })
    }
}

pub(crate) fn reason(step: &Move, to: f64, target: Entity, input: &PlanningInput) -> String {
    let motive = &step.proposal.reason;
    // A limit may move the value against the policy's request, and then the policy's reason would mislead.
    let is_reversed =
        step.proposal.value.zip(step.from).is_some_and(|(asked, from)| (to - from) * (asked - from) <= 0.0);
    match step.limited_by {
        Some(limit) if is_reversed => format!("needed for {}", limit.describe(input, target)),
        Some(LimitReason::Range) | None => motive.to_string(),
        Some(limit) => format!("{motive}; set by {}", limit.describe(input, target)),
    }
}

/// A cap's gain is its change in watts. Any other gain is the policy's estimate, scaled by the fraction of
/// the requested change that is granted.
pub(crate) fn gain_watts(step: &Move, to: f64) -> Option<f64> {
    if step.kind == ActionKind::PowerCap {
        return Some(to - step.from?);
    }
    Some(step.proposal.gain? * share_granted(step, to)?)
}

pub(crate) fn gain_range(step: &Move, to: f64) -> Option<SavingRange> {
    Some(step.proposal.gain_range?.times(share_granted(step, to)?))
}

fn share_granted(step: &Move, to: f64) -> Option<f64> {
    let share = (to - step.from?) / (step.proposal.value? - step.from?);
    (share > 0.0 && share.is_finite()).then_some(share.min(1.0))
}

pub(crate) fn describe_gain(step: &Move, watts: Option<f64>, range: Option<SavingRange>) -> String {
    let show = |watts: f64| Dimension::Power.show(watts.abs());
    match (step.kind, watts) {
        (ActionKind::PowerCap, Some(watts)) if watts > 0.0 => format!("{} more for computing", show(watts)),
        (ActionKind::PowerCap, Some(watts)) => format!("frees {} on its feeds", show(watts)),
        (ActionKind::Placement, Some(watts)) if watts > 0.0 => {
            format!("regains up to {} of computing", show(watts))
        }
        (ActionKind::SupplyTemp | ActionKind::Flow, _) if !step.needs_consent() => {
            "restores cooling margin".into()
        }
        (ActionKind::SupplyTemp | ActionKind::Flow, Some(watts)) if let Some(range) = range => {
            let verb = if watts < 0.0 { "costs" } else { "saves" };
            format!("{verb} about {} ({range})", show(watts))
        }
        (ActionKind::SupplyTemp | ActionKind::Flow, Some(watts)) if watts > 0.0 => {
            format!("saves about {} (an estimate)", show(watts))
        }
        _ if step.limited_by == Some(LimitReason::DewPoint) => "prevents condensation".into(),
        _ => "not estimated".into(),
    }
}

impl LimitReason {
    /// Completes "held by ...". The text does not name `target` itself, so that similar moves get the same
    /// text.
    pub(crate) fn describe(self, input: &PlanningInput, target: Entity) -> String {
        let name = |entity: Entity| input.name_of(entity);
        match self {
            Self::Temperature(Entity::Gpu(gpu)) if target == gpu.into() => "its own temperature limit".into(),
            Self::NoTemperature(entity) if entity == target => {
                "its temperature, which is not known to be within its limit".into()
            }
            Self::Silent(id) if id.entity == target => {
                format!("its {}, which is {}", id.signal.name(), input.reading(id).quality().name())
            }
            Self::UnreadCap => {
                "its present cap, which is not read, so no gain is known; map the GPUs' `power_cap`".into()
            }
            Self::Frozen(index) => input.site().act.freezes[index].description.clone(),
            Self::Floor(index) => input.site().floors[index].description.clone(),
            Self::Range => "its range".into(),
            Self::NoRange => "the lack of a min or max in the site file".into(),
            Self::Step => "the step that `act` allows".into(),
            Self::Power(LimitKind::Feed(feed)) if matches!(target, Entity::Gpu(gpu) if input.cap_consent(gpu).is_leased) =>
            {
                format!("what {} has to spare", name(feed.into()))
            }
            Self::Power(LimitKind::Feed(feed)) => {
                format!("what {} can carry in the worst case", name(feed.into()))
            }
            Self::Power(of) => input.site().limit_name(of).into(),
            Self::NoLease(of) => format!("the lack of a fresh reading of {}", input.site().limit_name(of)),
            Self::DemandMet => "what its work can use".into(),
            Self::LeastEnergy => "the leakage of warmer GPUs, which would cost more than it saves".into(),
            Self::Stuck => "its failure to follow commands".into(),
            Self::Stopped => "`unstrand stop`".into(),
            Self::Maintenance(entity) => format!("the hold on {}", name(entity)),
            Self::SynchronousJob => "the slowest GPU of its synchronous job".into(),
            Self::UnknownLoad(entity) => {
                format!("the unknown load of {}; `unstrand check` says what to add", name(entity))
            }
            Self::Temperature(Entity::Gpu(gpu))
                if let Some(cap) = input.cap_to_cool(gpu).filter(|&cap| Some(cap) > input.worst_cap(gpu)) =>
            {
                format!("the temperature limit of {}, should it draw {cap}", name(gpu.into()))
            }
            Self::Temperature(entity) => format!("the temperature limit of {}", name(entity)),
            Self::NoTemperature(entity) => {
                format!("{}, which has no temperature limit or no reading under load", name(entity))
            }
            Self::DewPoint => "the dew point".into(),
            Self::NoDewPoint => "the dew point, which is unknown or has not been seen to change".into(),
            Self::ChildLoop(child) => format!("the needs of {}", name(child.into())),
            Self::PartialLoop => "the unlisted racks of a partial loop".into(),
            Self::Silent(signal) => {
                format!("{}, which is {}", input.signal_name(signal), input.reading(signal).quality().name())
            }
            Self::Mismatch(entity) => format!("the doubtful or excessive reading of {}", name(entity)),
            Self::Alarm(entity) if !input.has_leak(entity) => {
                format!("the alarm on {}", name(entity))
            }
            Self::Alarm(entity) | Self::Leak(entity) => format!("the leak on {}", name(entity)),
            Self::PastLimit(sensor) => format!("{}, which is past its limit", input.signal_name(sensor)),
            Self::StuckGpu(gpu) => format!("{}, which does not follow commands", name(gpu.into())),
            Self::AbnormalFeed(feed) => {
                let abnormal = input.abnormal_feeds().iter().find(|each| each.0 == feed);
                format!(
                    "{}, which is {}",
                    name(feed.into()),
                    abnormal.map_or("at zero and may be out", |each| each.1.describe())
                )
            }
        }
    }
}
