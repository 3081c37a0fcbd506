//! The capacity and energy that could be recovered, their worth, and the actions that would recover them.
//!
//! Stranded capacity and wasted electricity are never added together.

use indexmap::{IndexMap, IndexSet};
use schemars::JsonSchema;
use serde::Serialize;
use unstrand_model::entity::EntityKind;
use unstrand_model::report::{Finding, Held, SavingRange};
use unstrand_model::site::Site;
use unstrand_model::time::Span;

use crate::indices::{Gaps, NotMeasured};

pub const HOURS_PER_YEAR: f64 = 8760.0;

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Recoverable {
    pub currency: Option<String>,
    pub stranded: Option<Stranded>,
    pub wasted: Option<Wasted>,
    /// Every figure for a year is scaled up from this many hours, and takes all that was found to be won back. It is an upper bound.
    pub period_hours: f64,
    /// What keeps the cooling from the savings in `wasted.held_back_watts`.
    pub cooling_held_by: Vec<String>,
    /// One for each pattern, the best first.
    pub actions: Vec<Action>,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Stranded {
    pub watts: f64,
    /// Further watts that were unused, but are left to GPUs that were idle, throttled or below their caps.
    pub held_back_watts: f64,
    /// Of the contracted power.
    pub share: Option<f64>,
    /// At their highest cap.
    pub gpus: Option<f64>,
    /// The same capacity priced in two ways, which do not add up.
    pub as_power_per_year: Option<f64>,
    pub as_gpus_per_year: Option<f64>,
    pub upper_bound: bool,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Wasted {
    pub watts: f64,
    /// What would truly be saved, if any finding says how uncertain its part is.
    pub range: Option<SavingRange>,
    /// Further watts that findings name, but that the limits would not let the cooling save.
    pub held_back_watts: f64,
    pub kwh_per_year: f64,
    pub water_litres_per_year: Option<f64>,
    /// The electricity, and the water if that has a price.
    pub cost_per_year: Option<f64>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Action {
    pub pattern: String,
    /// The largest first. The remedy is that one's.
    pub entities: Vec<String>,
    pub remedy: Option<String>,
    pub stranded: Option<Stranded>,
    pub wasted: Option<Wasted>,
}

/// A finding, with the part of its watts that can be recovered together with those of all other findings.
pub(super) struct Share<'a> {
    pub finding: &'a Finding,
    pub stranded: Option<f64>,
    pub wasted: Option<f64>,
}

/// Whether any policy reached a judgement on capacity, and on cooling.
#[derive(Clone, Copy)]
pub(super) struct Judged {
    pub capacity: bool,
    pub cooling: bool,
}

impl Recoverable {
    /// A total is unknown if no policy could judge it. Otherwise, having no findings means that there is
    /// nothing to recover.
    pub(super) fn of(
        site: &Site,
        period: Span,
        shares: &[Share],
        held: &[Held],
        judged: Judged,
        not_measured: &mut Vec<NotMeasured>,
    ) -> Self {
        let all: Vec<_> = shares.iter().collect();
        let (stranded, wasted) = (Stranded::of(site, &all), Wasted::of(site, &all));
        let mut gaps = Gaps::default();
        if stranded.watts > 0.0 {
            gaps.note(
                "stranded GPUs",
                stranded.gpus.ok_or("nodes with `gpu_cap.max` and `overhead` in the site file"),
            );
            let needs = "`prices.per_kw_month` or `prices.per_gpu_hour` in the site file";
            gaps.note("worth of stranded capacity", stranded.per_year().ok_or(needs));
        }
        if wasted.watts > 0.0 {
            gaps.note(
                "cost of wasted energy",
                wasted.cost_per_year.ok_or("`prices.per_kwh` in the site file"),
            );
            gaps.note(
                "water",
                wasted.water_litres_per_year.ok_or("`prices.water_litres_per_kwh` in the site file"),
            );
        }
        not_measured.append(&mut gaps.0);
        Self {
            currency: site.prices.currency.clone(),
            stranded: (judged.capacity || stranded.watts > 0.0).then_some(stranded),
            wasted: (judged.cooling || wasted.watts > 0.0).then_some(wasted),
            period_hours: period.as_seconds() / 3600.0,
            cooling_held_by: {
                let reasons =
                    held.iter().filter(|held| held.kind.is_cooling() && wasted.held_back_watts > 0.0);
                reasons.map(|held| held.by.clone()).collect::<IndexSet<_>>().into_iter().collect()
            },
            actions: Action::ranked(site, shares),
        }
    }
}

impl Stranded {
    fn of(site: &Site, shares: &[&Share]) -> Self {
        let sum = |on_feed: bool| {
            let chosen = shares.iter().filter(|share| share.finding.is_on(EntityKind::Feed) == on_feed);
            chosen.filter_map(|share| share.stranded).fold(0.0, |sum, watts| sum + watts)
        };
        let (at_feeds, at_gpus) = (sum(true), sum(false));
        let watts = at_feeds + at_gpus;
        let caps: Option<f64> =
            site.nodes.iter().map(|node| Some(node.gpu_cap.max?.0 * node.gpus.len() as f64)).sum();
        let overheads: Option<f64> = site.nodes.iter().map(|node| Some(node.overhead?.0)).sum();
        // Watts at a feed must also cover the servers' overhead. Other findings count only the GPUs' own
        // watts.
        let gpus = caps.filter(|&caps| caps > 0.0).and_then(|caps| {
            let from_feeds = if at_feeds > 0.0 { at_feeds / (caps + overheads?) } else { 0.0 };
            Some((from_feeds + at_gpus / caps) * site.gpus.len() as f64)
        });
        Self {
            watts,
            held_back_watts: shares
                .iter()
                .filter_map(|share| share.finding.held_back_watts)
                .fold(0.0, |sum, watts| sum + watts),
            share: site.contracted_power.map(|contracted| watts / contracted.0),
            gpus,
            as_power_per_year: site.prices.per_kw_month.map(|price| watts / 1000.0 * price * 12.0),
            as_gpus_per_year: gpus
                .zip(site.prices.per_gpu_hour)
                .map(|(gpus, price)| gpus * price * HOURS_PER_YEAR),
            upper_bound: shares.iter().any(|share| share.finding.upper_bound && share.stranded > Some(0.0)),
        }
    }

    /// The yearly worth, priced as GPU-hours if those have a price, and otherwise as power.
    pub fn per_year(&self) -> Option<f64> {
        self.as_gpus_per_year.or(self.as_power_per_year)
    }
}

impl Wasted {
    fn of(site: &Site, shares: &[&Share]) -> Self {
        let watts = shares.iter().filter_map(|share| share.wasted).fold(0.0, |sum, watts| sum + watts);
        let (kwh, prices) = (watts / 1000.0 * HOURS_PER_YEAR, &site.prices);
        let water = prices.water_litres_per_kwh.map(|litres| litres * kwh);
        let water_cost =
            water.zip(prices.per_m3_water).map_or(0.0, |(litres, price)| litres / 1000.0 * price);
        let range_of = |share: &&Share| {
            let (counted, found) =
                share.wasted.zip(share.finding.wasted_watts).filter(|each| each.0 > 0.0)?;
            let exact = SavingRange { low: counted, high: counted, measured: false };
            Some(share.finding.wasted_range.map_or(exact, |range| range.times(counted / found.max(counted))))
        };
        Self {
            watts,
            range: shares
                .iter()
                .filter_map(range_of)
                .reduce(SavingRange::plus)
                .filter(|range| range.low < range.high),
            held_back_watts: shares
                .iter()
                .filter_map(|share| share.finding.wasted_watts)
                .fold(-watts, |sum, found| sum + found)
                .max(0.0),
            kwh_per_year: kwh,
            water_litres_per_year: water,
            cost_per_year: prices.per_kwh.map(|price| kwh * price + water_cost),
        }
    }
}

impl Action {
    /// The ranked actions for the findings that are open now.
    pub fn open<'a>(site: &Site, findings: impl Iterator<Item = &'a Finding>) -> Vec<Self> {
        let share =
            |finding| Share { finding, stranded: finding.counted_watts, wasted: finding.wasted_watts };
        Self::ranked(site, &findings.map(share).collect::<Vec<_>>())
    }

    fn ranked(site: &Site, shares: &[Share]) -> Vec<Self> {
        let mut by_pattern: IndexMap<&str, Vec<&Share>> = IndexMap::new();
        shares.iter().for_each(|share| by_pattern.entry(&share.finding.pattern).or_default().push(share));
        let mut actions: Vec<_> = by_pattern.into_values().map(|shares| Self::of(site, shares)).collect();
        let is_priced = actions.iter().all(|action| action.per_year().is_some() || action.watts() == 0.0);
        let rank = |action: &Self| if is_priced { action.per_year().unwrap_or(0.0) } else { action.watts() };
        actions.sort_by(|a, b| rank(b).total_cmp(&rank(a)));
        actions
    }

    fn of(site: &Site, mut shares: Vec<&Share>) -> Self {
        let size = |share: &Share| share.stranded.or(share.wasted).unwrap_or(0.0);
        shares.sort_by(|a, b| size(b).total_cmp(&size(a)));
        Self {
            pattern: shares[0].finding.pattern.clone(),
            entities: shares.iter().map(|share| share.finding.entity.clone()).collect(),
            remedy: shares[0].finding.remedy.clone(),
            stranded: shares
                .iter()
                .any(|share| share.stranded.is_some())
                .then(|| Stranded::of(site, &shares)),
            wasted: shares.iter().any(|share| share.wasted.is_some()).then(|| Wasted::of(site, &shares)),
        }
    }

    fn watts(&self) -> f64 {
        self.stranded.map(|stranded| stranded.watts).or(self.wasted.map(|wasted| wasted.watts)).unwrap_or(0.0)
    }

    /// The yearly worth of the action's stranded capacity or, if it has none, the yearly cost of its waste.
    pub fn per_year(&self) -> Option<f64> {
        self.stranded
            .map_or(self.wasted.and_then(|wasted| wasted.cost_per_year), |stranded| stranded.per_year())
    }
}
