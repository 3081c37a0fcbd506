//! The `act` block: which kinds of action the operator consents to, and where.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

use super::freezes::{Freeze, FreezeFile, MAX_FREEZES};
use super::{Range, Site};
use crate::entity::{Entity, EntityKind};
use crate::problem::{KeyPath, Problem};
use crate::signal::Signal;
use crate::time::Span;
use crate::units::{Kelvin, LitresPerMinute, Measure, Watts};
use crate::yaml::{Raw, Scalar, any_case};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ActionKind {
    PowerCap,
    SupplyTemp,
    Flow,
    Placement,
}

impl ActionKind {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The signal that holds the value that this action sets.
    #[inline]
    pub fn setpoint(self) -> Option<Signal> {
        match self {
            Self::PowerCap => Some(Signal::PowerCap),
            Self::SupplyTemp => Some(Signal::SupplySetpoint),
            Self::Flow => Some(Signal::FlowSetpoint),
            Self::Placement => None,
        }
    }

    /// Formats a value of this kind of action for display.
    pub fn show(self, value: f64) -> String {
        self.setpoint().map_or_else(|| format!("{value:.2}"), |signal| signal.show(value))
    }

    #[inline]
    pub fn is_cooling(self) -> bool {
        self.target_kinds() == [EntityKind::CoolingLoop]
    }

    /// The kinds of entity that this action can target.
    #[inline]
    pub const fn target_kinds(self) -> &'static [EntityKind] {
        match self {
            Self::PowerCap => &[EntityKind::Gpu],
            Self::SupplyTemp | Self::Flow => &[EntityKind::CoolingLoop],
            Self::Placement => &[EntityKind::Rack, EntityKind::Node],
        }
    }

    #[inline]
    pub fn applies_to(self, target: Entity) -> bool {
        self.target_kinds().contains(&target.kind())
    }

    /// Returns the value that leaves more safety margin: the higher flow, or the lower value of any other
    /// kind.
    #[inline]
    pub fn safer(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Flow => a.max(b),
            Self::PowerCap | Self::SupplyTemp | Self::Placement => a.min(b),
        }
    }

    /// Whether a change from `from` to `to` reduces the safety margin.
    #[inline]
    pub fn relaxes(self, from: f64, to: f64) -> bool {
        self.safer(from, to) != to
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ActMode {
    DryRun,
    Approve,
    Auto,
}

impl ActMode {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// A few bytes of ranges can stand for a great many ids, and every entry is tried for every GPU.
const MAX_LISTED_IDS: usize = 1_000_000;
const MAX_CONSENTS: usize = 200;

/// The supply temperature step in kelvin, if `act` gives none.
pub const DEFAULT_SUPPLY_STEP: f64 = 0.5;

/// The operator's consent to one kind of action.
#[derive(Clone, Debug)]
pub struct Consent {
    pub kind: ActionKind,
    pub mode: ActMode,
    /// The parts of the site that the consent covers. `None` means the whole site.
    pub only: Option<BTreeSet<Entity>>,
    /// The largest single change in the direction that reduces the safety margin.
    pub step: Option<f64>,
    pub every: Option<Span>,
    pub writes_per_day: u32,
    pub approval_lasts: Span,
    /// Whether power is continuously reallocated to the GPUs that gain the most from each watt.
    pub shares_power: bool,
    /// Set in `measured` mode.
    pub leasing: Option<Leasing>,
    pub without_heartbeat: bool,
    pub at: KeyPath,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Leasing {
    pub lease: Span,
    /// The time from setting a cap until it takes effect.
    pub cap_delay: Span,
}

#[derive(Debug, Default)]
pub struct Act {
    consents: Vec<Consent>,
    pub freezes: Vec<Freeze>,
}

impl Act {
    pub fn consents(&self) -> &[Consent] {
        &self.consents
    }

    /// The consents that go beyond a dry run.
    pub fn allowing_writes(&self) -> impl Iterator<Item = &Consent> {
        self.consents.iter().filter(|consent| consent.mode != ActMode::DryRun)
    }
}

/// Each kind holds one consent, or a list of them for different parts of the site.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ActFile {
    #[serde(default)]
    #[schemars(schema_with = "crate::schema::one_or_many::<ConsentFile<Watts>>")]
    power_cap: Option<Raw>,
    #[serde(default)]
    #[schemars(schema_with = "crate::schema::one_or_many::<ConsentFile<Kelvin>>")]
    supply_temp: Option<Raw>,
    #[serde(default)]
    #[schemars(schema_with = "crate::schema::one_or_many::<ConsentFile<LitresPerMinute>>")]
    flow: Option<Raw>,
    #[serde(default)]
    #[schemars(schema_with = "crate::schema::one_or_many::<ConsentFile<Watts>>")]
    placement: Option<Raw>,
    #[serde(default)]
    #[schemars(schema_with = "crate::schema::one_or_many::<FreezeFile>")]
    freeze: Option<Raw>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
struct ConsentFile<T> {
    #[serde(deserialize_with = "any_case")]
    mode: ActMode,
    /// Left blank, it must not mean everywhere.
    #[serde(default, deserialize_with = "stated")]
    only: Option<Vec<Scalar>>,
    step: Option<T>,
    every: Option<Span>,
    writes_per_day: Option<u32>,
    approval_lasts: Option<Span>,
    heartbeat: Option<NoHeartbeat>,
    #[serde(default, deserialize_with = "any_case")]
    power_mode: PowerMode,
    share: Option<bool>,
    lease: Option<Span>,
    cap_delay: Option<Span>,
}

fn stated<'de, D: Deserializer<'de>>(list: D) -> Result<Option<Vec<Scalar>>, D::Error> {
    Ok(Some(Option::deserialize(list)?.unwrap_or_default()))
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum PowerMode {
    #[default]
    Guaranteed,
    Measured,
}

#[derive(Deserialize, JsonSchema)]
enum NoHeartbeat {
    #[serde(rename = "none")]
    OnPurpose,
}

impl ActFile {
    pub(super) fn resolve(self, site: &Site, at: &KeyPath, problems: &mut Vec<Problem>) -> Act {
        let (mut consents, mut ids_left) = (Vec::new(), MAX_LISTED_IDS);
        for &kind in ActionKind::ALL {
            let block = match kind {
                ActionKind::PowerCap => &self.power_cap,
                ActionKind::SupplyTemp => &self.supply_temp,
                ActionKind::Flow => &self.flow,
                ActionKind::Placement => &self.placement,
            };
            for (raw, at) in
                block.clone().into_iter().flat_map(|block| block.one_or_many(&at.key(kind.name())))
            {
                if consents.len() + problems.len() >= MAX_CONSENTS {
                    problems
                        .push(at.problem(format!("`act` has more than the limit of {MAX_CONSENTS} entries")));
                    return Act::default();
                }
                let consent = match kind {
                    ActionKind::SupplyTemp => resolve::<Kelvin>(&raw, kind, site, at, &mut ids_left),
                    ActionKind::Flow => resolve::<LitresPerMinute>(&raw, kind, site, at, &mut ids_left),
                    ActionKind::PowerCap | ActionKind::Placement => {
                        resolve::<Watts>(&raw, kind, site, at, &mut ids_left)
                    }
                };
                consents.extend(consent.map_err(|problem| problems.push(problem)).ok());
            }
        }
        let mut freezes = Vec::new();
        for (raw, at) in self.freeze.into_iter().flat_map(|block| block.one_or_many(&at.key("freeze"))) {
            if freezes.len() + problems.len() >= MAX_FREEZES {
                problems
                    .push(at.problem(format!("`freeze` has more than the limit of {MAX_FREEZES} entries")));
                break;
            }
            let freeze = raw.parse(&at).and_then(|written: FreezeFile| written.resolve(site, &at));
            freezes.extend(freeze.map_err(|problem| problems.push(problem)).ok());
        }
        Act { consents, freezes }
    }
}

fn resolve<T: Measure + DeserializeOwned>(
    raw: &Raw,
    kind: ActionKind,
    site: &Site,
    at: KeyPath,
    ids_left: &mut usize,
) -> Result<Consent, Problem> {
    let file: ConsentFile<T> = raw.parse(&at)?;
    let (is_cap, is_measured) = (kind == ActionKind::PowerCap, file.power_mode == PowerMode::Measured);
    let is_written = kind != ActionKind::Placement;
    let step = file.step.map(T::value);
    let mistakes = [
        ("only", file.only.as_ref().is_some_and(Vec::is_empty), "is empty; list ids, or use `mode: dry-run`"),
        ("step", step == Some(0.0), "must be above zero"),
        ("writes_per_day", file.writes_per_day == Some(0), "must be above zero"),
        ("step", step.is_some() && !is_written, "placement has none; remove it"),
        ("every", file.every.is_some() && !is_written, "placement has none; remove it"),
        ("heartbeat", file.heartbeat.is_some() && !kind.is_cooling(), "is for cooling; remove it"),
        ("share", file.share.is_some() && !is_cap, "is for `power_cap`; remove it"),
        ("power_mode", is_measured && !is_cap, "is for `power_cap`; remove it"),
        ("lease", file.lease.is_some() && !is_measured, "needs `power_mode: measured`"),
        ("cap_delay", file.cap_delay.is_some() && !is_measured, "needs `power_mode: measured`"),
        ("share", is_measured && file.share == Some(false), "`measured` always shares; remove it"),
        (
            "mode",
            is_measured && file.mode == ActMode::Approve,
            "leases change too fast to approve; use `auto`, or `power_mode: guaranteed`",
        ),
    ];
    if let Some((key, _, why)) = mistakes.into_iter().find(|mistake| mistake.1) {
        return Err(at.key(key).problem(format!("{key}: {why}")));
    }
    let scopes: &[EntityKind] = if kind.is_cooling() {
        &[EntityKind::CoolingLoop]
    } else {
        &[EntityKind::Feed, EntityKind::Rack, EntityKind::Node, EntityKind::Gpu]
    };
    let mut only = file.only.as_ref().map(|_| BTreeSet::new());
    for Scalar(pattern) in file.only.into_iter().flatten() {
        let names = super::id_ranges::expand(&pattern).unwrap_or(vec![pattern]);
        let too_many = || {
            at.key("only").problem(format!("only: `act` lists more than the limit of {MAX_LISTED_IDS} ids"))
        };
        *ids_left = ids_left.checked_sub(names.len()).ok_or_else(too_many)?;
        for name in names {
            only.get_or_insert_default()
                .insert(site.find(&name, scopes).map_err(|why| at.key("only").problem(why))?);
        }
    }
    Ok(Consent {
        kind,
        mode: file.mode,
        only,
        step,
        every: file.every,
        writes_per_day: file.writes_per_day.unwrap_or(if is_cap { 10_000 } else { 500 }),
        approval_lasts: file.approval_lasts.unwrap_or(Span::minutes(60)),
        shares_power: is_measured || file.share == Some(true),
        leasing: is_measured.then(|| Leasing {
            lease: file.lease.unwrap_or(Span::seconds(5)),
            cap_delay: file.cap_delay.unwrap_or(Span::seconds(1)),
        }),
        without_heartbeat: file.heartbeat.is_some(),
        at,
    })
}

impl Consent {
    pub fn power_mode(&self) -> PowerMode {
        if self.leasing.is_some() { PowerMode::Measured } else { PowerMode::Guaranteed }
    }

    pub fn covers(&self, site: &Site, target: Entity) -> bool {
        let Some(only) = &self.only else { return true };
        let (node, rack) = match target {
            Entity::Gpu(gpu) => (Some(site[gpu].node), site.rack_of(gpu)),
            Entity::Node(node) => (Some(node), site[node].rack),
            Entity::Rack(rack) => (None, rack),
            _ => return only.contains(&target),
        };
        let feeds = site[rack].feeds.iter().flat_map(|&feed| site.upstream(feed)).map(Entity::from);
        [target, rack.into()]
            .into_iter()
            .chain(node.map(Entity::from))
            .chain(feeds)
            .any(|scope| only.contains(&scope))
    }
}

impl Site {
    /// The first consent that covers a kind of action on a target.
    pub fn consent(&self, kind: ActionKind, target: Entity) -> Option<&Consent> {
        self.act.consents.iter().find(|consent| consent.kind == kind && consent.covers(self, target))
    }

    pub fn is_condenser(&self, entity: Entity) -> bool {
        matches!(entity, Entity::CoolingLoop(id) if self[id].is_condenser)
    }

    /// The site file's bounds for a kind of action on a GPU or a loop.
    #[inline]
    pub fn range(&self, kind: ActionKind, target: Entity) -> Range<f64> {
        match (kind, target) {
            (ActionKind::PowerCap, Entity::Gpu(gpu)) => self.node_of(gpu).gpu_cap.to_f64(),
            (ActionKind::SupplyTemp, Entity::CoolingLoop(id)) => self[id].supply_temp.to_f64(),
            (ActionKind::Flow, Entity::CoolingLoop(id)) => self[id].flow.to_f64(),
            (ActionKind::Placement, _) => Range { min: Some(0.0), max: Some(1.0), safe: None },
            (ActionKind::PowerCap | ActionKind::SupplyTemp | ActionKind::Flow, _) => {
                Range { min: None, max: None, safe: None }
            }
        }
    }
}
