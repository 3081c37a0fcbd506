//! The `act` block: which kinds of action the operator consents to, and where.

use serde::{Deserialize, Serialize};

use super::{Range, Site};
use crate::entity::{Entity, EntityKind};
use crate::problem::{KeyPath, Problem};
use crate::signal::{Signal, SignalId};
use crate::time::Span;
use crate::units::{Kelvin, LitresPerMinute, Measure, Watts};
use crate::yaml::{Scalar, any_case};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ActionKind {
    PowerCap,
    SupplyTemp,
    Flow,
    Placement,
}

impl ActionKind {
    pub const ALL: [Self; 4] = [Self::PowerCap, Self::SupplyTemp, Self::Flow, Self::Placement];

    pub fn name(self) -> &'static str {
        match self {
            Self::PowerCap => "power_cap",
            Self::SupplyTemp => "supply_temp",
            Self::Flow => "flow",
            Self::Placement => "placement",
        }
    }

    /// The signal that holds the value that this action sets.
    pub fn setpoint(self) -> Option<Signal> {
        match self {
            Self::PowerCap => Some(Signal::PowerCap),
            Self::SupplyTemp => Some(Signal::SupplySetpoint),
            Self::Flow => Some(Signal::FlowSetpoint),
            Self::Placement => None,
        }
    }

    pub fn applies_to(self, target: Entity) -> bool {
        match self {
            Self::PowerCap => matches!(target, Entity::Gpu(_)),
            Self::SupplyTemp | Self::Flow => matches!(target, Entity::CoolingLoop(_)),
            Self::Placement => matches!(target, Entity::Rack(_) | Entity::Node(_)),
        }
    }

    /// Of two values, the one that leaves more margin: more flow, and less of everything else.
    pub fn safer(self, a: f64, b: f64) -> f64 {
        if self == Self::Flow { a.max(b) } else { a.min(b) }
    }

    /// Whether going from `from` to `to` spends margin.
    pub fn loosens(self, from: f64, to: f64) -> bool {
        self.safer(from, to) != to
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ActMode {
    DryRun,
    Approve,
    Auto,
}

/// The operator's consent to one kind of action.
#[derive(Clone, Debug)]
pub struct Consent {
    pub kind: ActionKind,
    pub mode: ActMode,
    /// The parts of the site that it covers; `None` for all.
    only: Option<Vec<Entity>>,
    /// The most margin that one change may spend.
    pub step: Option<f64>,
    pub every: Option<Span>,
    without_heartbeat: bool,
}

#[derive(Debug, Default)]
pub struct Act(Vec<Consent>);

impl Act {
    /// The consents that go beyond a dry run.
    pub fn allowing_writes(&self) -> impl Iterator<Item = &Consent> {
        self.0.iter().filter(|consent| consent.mode != ActMode::DryRun)
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ActFile {
    power_cap: Option<ConsentFile<Watts>>,
    supply_temp: Option<ConsentFile<Kelvin>>,
    flow: Option<ConsentFile<LitresPerMinute>>,
    placement: Option<PlacementFile>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConsentFile<T> {
    #[serde(deserialize_with = "any_case")]
    mode: ActMode,
    only: Option<Vec<Scalar>>,
    step: Option<T>,
    every: Option<Span>,
    heartbeat: Option<NoHeartbeat>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PlacementFile {
    #[serde(deserialize_with = "any_case")]
    mode: ActMode,
    only: Option<Vec<Scalar>>,
}

#[derive(Deserialize)]
enum NoHeartbeat {
    #[serde(rename = "none")]
    OnPurpose,
}

impl ActFile {
    pub(super) fn resolve(self, site: &Site, at: &KeyPath, problems: &mut Vec<Problem>) -> Act {
        let placement = self.placement.map(|PlacementFile { mode, only }| ConsentFile::<Watts> {
            mode,
            only,
            step: None,
            every: None,
            heartbeat: None,
        });
        let consents = [
            self.power_cap.map(|file| file.resolve(ActionKind::PowerCap, site, at, problems)),
            self.supply_temp.map(|file| file.resolve(ActionKind::SupplyTemp, site, at, problems)),
            self.flow.map(|file| file.resolve(ActionKind::Flow, site, at, problems)),
            placement.map(|file| file.resolve(ActionKind::Placement, site, at, problems)),
        ];
        Act(consents.into_iter().flatten().collect())
    }
}

impl<T: Measure> ConsentFile<T> {
    fn resolve(self, kind: ActionKind, site: &Site, act: &KeyPath, problems: &mut Vec<Problem>) -> Consent {
        let at = act.key(kind.name());
        let scopes: &[EntityKind] = match kind {
            ActionKind::SupplyTemp | ActionKind::Flow => &[EntityKind::CoolingLoop],
            _ => &[EntityKind::Feed, EntityKind::Rack, EntityKind::Node, EntityKind::Gpu],
        };
        let mut find = |name: &str| {
            site.find(name, scopes).map_err(|why| problems.push(at.key("only").problem(why))).ok()
        };
        let only = self.only.map(|written| {
            let names = written
                .into_iter()
                .flat_map(|name| super::id_ranges::expand(&name.0).unwrap_or(vec![name.0]));
            names.filter_map(|name| find(&name)).collect()
        });
        let step = self.step.map(T::value);
        if step == Some(0.0) {
            problems.push(at.key("step").problem("step: must be above zero"));
        }
        Consent {
            kind,
            mode: self.mode,
            only,
            step,
            every: self.every,
            without_heartbeat: self.heartbeat.is_some(),
        }
    }
}

impl Consent {
    fn covers(&self, site: &Site, target: Entity) -> bool {
        let Some(only) = &self.only else { return true };
        let Entity::Gpu(gpu) = target else { return only.contains(&target) };
        let rack = site.rack_of(gpu);
        only.iter().any(|&scope| match scope {
            Entity::Feed(top) => site[rack].feeds.iter().any(|&feed| site.is_under(feed, top)),
            _ => [target, site[gpu].node.into(), rack.into()].contains(&scope),
        })
    }
}

impl Site {
    /// The consent that covers a kind of action on a GPU or a loop.
    pub fn consent(&self, kind: ActionKind, target: Entity) -> Option<&Consent> {
        self.act.0.iter().find(|consent| consent.kind == kind && consent.covers(self, target))
    }

    /// The site file's bounds for a kind of action on a GPU or a loop.
    pub fn range(&self, kind: ActionKind, target: Entity) -> Range<f64> {
        match (kind, target) {
            (ActionKind::PowerCap, Entity::Gpu(gpu)) => self.node_of(gpu).gpu_cap.plain(),
            (ActionKind::SupplyTemp, Entity::CoolingLoop(id)) => self[id].supply_temp.plain(),
            (ActionKind::Flow, Entity::CoolingLoop(id)) => self[id].flow.plain(),
            _ => Range { min: Some(0.0), max: Some(1.0), safe: None },
        }
    }

    /// What `act` asks for but the rest of the file does not support.
    pub fn act_problems(&self, is_writable: impl Fn(SignalId) -> bool) -> Vec<Problem> {
        let mut problems = Vec::new();
        for consent in self.act.allowing_writes() {
            let kind = consent.kind;
            let at = KeyPath::default().key("act").key(kind.name());
            let mut refuse = |message: String| problems.push(at.problem(message));
            match kind {
                ActionKind::Placement => {}
                ActionKind::PowerCap => {
                    if let Some((&feed, excess)) = self.overloaded_at_safe_caps().first_key_value() {
                        refuse(format!(
                            "at their safe caps, the GPUs could overload {} by {excess}; lower `gpu_cap.safe`",
                            self[feed].id
                        ));
                    }
                    let mut covered = self.gpu_ids().filter(|&gpu| consent.covers(self, gpu.into()));
                    if let Some(gpu) = covered.find(|&gpu| self.node_of(gpu).gpu_cap.safe.is_none()) {
                        refuse(format!(
                            "acting on caps needs `gpu_cap.safe` on node {}; add it",
                            self.node_of(gpu).id
                        ));
                    }
                }
                ActionKind::SupplyTemp | ActionKind::Flow => {
                    for id in self.loop_ids().filter(|&id| consent.covers(self, id.into())) {
                        let name = &self[id].id;
                        if self[id].partial {
                            if consent.only.is_some() {
                                refuse(format!(
                                    "{name} is `partial`, so it is never written to; take it out of `only`"
                                ));
                            }
                            continue;
                        }
                        if self.range(kind, id.into()).safe.is_none() {
                            refuse(format!("acting on {name} needs its `{}.safe`; add it", kind.name()));
                        }
                        if !consent.without_heartbeat && !is_writable(Signal::Heartbeat.of(id)) {
                            refuse(format!(
                                "acting on {name} needs a writable {name}.heartbeat point, or `heartbeat: none`"
                            ));
                        }
                    }
                }
            }
        }
        problems
    }
}
