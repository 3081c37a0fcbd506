//! How many more racks fit under the feeds, the loops and the contract, which of those binds, and what to
//! upgrade.

use indexmap::IndexMap;
use serde::Serialize;
use unstrand_model::entity::{EntityKind, RackId};
use unstrand_model::site::power::{Share, Weights, most_whole_units, units_that_fit};
use unstrand_model::site::{Medium, Site};
use unstrand_model::units::Watts;

use super::hookups::Hookups;
use super::what_if::{self, WhatIf};
use crate::assessment::{Assessment, Binding, LoadHistory, NewRackSpec};

/// Trying an upgrade takes one integer programme. The largest limits are tried, since they free the most.
const MAX_UPGRADES_TRIED: usize = 12;
const MAX_RACKS_IN_REPORT: u64 = 2000;

#[derive(Clone, Copy, Debug)]
pub struct RackKind {
    pub watts: f64,
    /// The existing rack that the new racks copy. The history of the racks built like it is used for the new
    /// ones.
    pub like: Option<RackId>,
    /// If the medium is known, the rack goes only where that medium cools the GPUs.
    pub medium: Option<Medium>,
    /// The share of a rack's heat that goes to its `cooling_loop`, if the rack also has an `air_loop`.
    pub to_liquid: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct RackPlan {
    pub rack_watts: f64,
    pub like: Option<String>,
    /// What fits if all installed equipment draws its worst case at the safe caps.
    pub guaranteed: Fit,
    /// What fits if all installed equipment draws its measured peak.
    pub measured: Option<Fit>,
    /// The best upgrade, based on the measured peaks if there are any.
    pub upgrade: Option<Upgrade>,
    /// Limits that the site file does not give, and that may allow fewer.
    pub unchecked: Vec<String>,
    /// One replay for each number of added racks, from zero to the number asked for.
    #[serde(skip)]
    pub what_if: Vec<WhatIf>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Fit {
    pub racks: u64,
    /// The limit that binds at the place that takes the most racks.
    pub binds_first: Option<String>,
    /// If that limit is a feed or the contract: its load before any rack is added, the lost feed that causes
    /// this load, and the time of the peak.
    pub binds: Option<Binding>,
    pub places: Vec<Place>,
}

/// A set of feeds with its cooling.
#[derive(Clone, Debug, Serialize)]
pub struct Place {
    pub feeds: Vec<String>,
    /// Whether each rack brings its own PDUs, which connect to these feeds.
    pub own_pdus: bool,
    pub cooling_loop: Option<String>,
    pub racks: u64,
    /// A feed, a loop or `contracted_power`.
    pub bound_by: String,
    /// The watts left under `bound_by`. `None` if its load is not known, in which case nothing is added to
    /// it.
    pub watts_left: Option<f64>,
}

/// The one limit whose removal would let the most racks in.
#[derive(Clone, Debug, Serialize)]
pub struct Upgrade {
    /// Redundant feeds that must grow together; or a loop, or `contracted_power`.
    pub of: Vec<String>,
    /// `None` if the site file gives no other limit.
    pub more_racks: Option<u64>,
    pub then_binds: Option<String>,
}

impl RackKind {
    /// A rack like the one named. The error says what the site file lacks.
    pub fn like(site: &Site, name: &str, to_liquid: f64) -> Result<Self, String> {
        let rack = RackId::new(site.find(name, &[EntityKind::Rack])?.index());
        let watts = site.guaranteed_rack_draw(rack).filter(|watts| watts.0 >= 1.0).ok_or_else(|| {
            format!("the draw of `{name}` is not known; give its nodes `overhead` and `gpu_cap`, or give the rack's power")
        })?;
        Ok(Self {
            watts: watts.0,
            like: Some(rack),
            medium: site[rack].gpu_loop().map(|id| site[id].medium),
            to_liquid,
        })
    }

    /// A rack like the site's most common one, if that rack's draw is declared.
    pub fn most_common(site: &Site) -> Option<Self> {
        Self::like(site, &site[site.most_common_rack()?].id, NewRackSpec::DEFAULT_TO_LIQUID).ok()
    }

    /// What an assessment must keep to plan for such racks.
    pub fn question(&self, site: &Site) -> NewRackSpec {
        NewRackSpec {
            models: self.like.map_or(Vec::new(), |rack| site.racks_built_like(rack)),
            to_liquid: self.to_liquid,
        }
    }
}

impl RackPlan {
    /// Plans racks for a report. The period is replayed with 50% more racks than fit, and at least four more,
    /// so that the limit shows. `None` if no room is known.
    pub fn for_report(site: &Site, kind: RackKind, assessment: &Assessment) -> Option<Self> {
        let add = |fit: u64| {
            Some(fit.saturating_add((fit / 2).max(4)))
                .filter(|&most| most <= MAX_RACKS_IN_REPORT)
                .unwrap_or(0)
        };
        assessment.room.as_ref().map(|_| Self::new(site, kind, Some(&assessment.loads), add))
    }

    /// `add` receives the number of racks that fit, and returns the largest number of racks to replay the
    /// history with.
    pub fn new(
        site: &Site,
        kind: RackKind,
        history: Option<&LoadHistory>,
        add: impl FnOnce(u64) -> u64,
    ) -> Self {
        let weights = match history {
            Some(history) => &history.weights,
            None => &Weights::new(site),
        };
        let hookups = Hookups::new(site, &kind, weights, history.map_or(&[], |history| &history.closed));
        let mut declared =
            declared_loads(site, weights, kind.to_liquid, |rack| site.guaranteed_rack_draw(rack));
        let measured = history.map(|history| {
            let uncapped = declared_loads(site, weights, kind.to_liquid, |rack| {
                site.rack_draw_at(rack, |node| node.gpu_cap.max.or(node.gpu_cap.safe))
            });
            let peaks = measured_loads(site, history, &declared, &uncapped);
            // Load that the meters showed beyond all declared loads is also present at the safe caps.
            for ((declared, &peak), uncapped) in declared.iter_mut().zip(&peaks).zip(uncapped) {
                *declared = declared.map(|load| load + excess_over(peak, uncapped));
            }
            peaks
        });
        let loads = measured.as_ref().unwrap_or(&declared);
        let guaranteed = count(&hookups, &hookups.slack(&declared));
        let racks = measured
            .as_ref()
            .map_or_else(|| guaranteed.clone(), |loads| count(&hookups, &hookups.slack(loads)));
        let fit = |loads, racks: &[u64], history| Fit::new(site, &hookups, loads, racks, history);
        let steps = history.map(|history| (history, add(racks.iter().sum()))).filter(|&(_, most)| most > 0);
        Self {
            rack_watts: kind.watts,
            like: kind.like.map(|rack| site[rack].id.clone()),
            guaranteed: fit(&declared, &guaranteed, None),
            measured: measured.as_ref().map(|loads| fit(loads, &racks, history)),
            upgrade: Upgrade::best(site, &hookups, loads, &racks),
            unchecked: hookups.unchecked(site, kind.to_liquid),
            what_if: steps.map_or(Vec::new(), |(history, most)| {
                what_if::replay(site, &kind, &hookups, history, (loads, &racks), most)
            }),
        }
    }
}

/// The load on each limit if each rack draws `draw`. An undeclared load is unknown, not zero.
fn declared_loads(
    site: &Site,
    weights: &Weights,
    to_liquid: f64,
    draw: impl Fn(RackId) -> Option<Watts>,
) -> Vec<Option<f64>> {
    let mut heat: Vec<_> = site.cooling_loops.iter().map(|each| (!each.partial).then_some(0.0)).collect();
    for rack in site.rack_ids() {
        for (id, share) in site.heat_shares(site[rack].gpu_loop(), site.second_loop(rack), to_liquid) {
            heat[id.index()] = heat[id.index()].zip(draw(rack)).map(|(sum, draw)| sum + share * draw.0);
        }
    }
    [weights.declared_loads(site, draw), heat].concat()
}

/// Each limit's measured peak, or its declared load if it has no peak.
fn measured_loads(
    site: &Site,
    history: &LoadHistory,
    declared: &[Option<f64>],
    uncapped: &[Option<f64>],
) -> Vec<Option<f64>> {
    let peaks = history
        .peaks
        .iter()
        .map(|peak| peak.map(|peak| peak.watts))
        .chain(history.loop_peaks.iter().copied());
    let mut peaks: Vec<_> = peaks.zip(declared).map(|(peak, &declared)| peak.or(declared)).collect();
    let contract = site.power.contract();
    if let Some(most) = uncapped[contract].filter(|_| !history.has_it_power) {
        let undeclared = |feed| {
            site.power.of_feed(feed).map(|case| excess_over(peaks[case], uncapped[case])).fold(0.0, f64::max)
        };
        let most = most + site.root_feeds().map(undeclared).sum::<f64>();
        peaks[contract] = peaks[contract].map(|peak| peak.min(most));
    }
    peaks
}

fn excess_over(peak: Option<f64>, declared: Option<f64>) -> f64 {
    peak.zip(declared).map_or(0.0, |(peak, declared)| (peak - declared).max(0.0))
}

/// By hookup, the most racks that fit together. A rack goes as low in the tree as it can.
fn count(hookups: &Hookups, slack: &[f64]) -> Vec<u64> {
    let mut racks = most_whole_units(slack, &hookups.columns());
    let depth = |index: usize| hookups.all[index].depth;
    let Some(first_high) = (0..racks.len()).find(|&index| depth(index) < depth(0)) else { return racks };
    let on_lowest = most_whole_units(slack, &hookups.columns()[..first_high]);
    if on_lowest.iter().sum::<u64>() >= racks.iter().sum() {
        racks.fill(0);
        racks[..first_high].copy_from_slice(&on_lowest);
    }
    racks
}

/// By hookup, the limit with the least room for one more rack. A limit whose load is not known has no room at
/// all.
fn tightest(hookups: &Hookups, loads: &[Option<f64>], added: &[f64]) -> Vec<Option<usize>> {
    let racks_left = |limit: usize, weight: f64| {
        loads[limit].map_or(f64::NEG_INFINITY, |load| (hookups.limits[limit] - load - added[limit]) / weight)
    };
    let least = |shares: &Vec<Share>| {
        let all = shares.iter().map(|share| (share.constraint, racks_left(share.constraint, share.weight)));
        all.min_by(|a, b| a.1.total_cmp(&b.1)).map(|each| each.0)
    };
    hookups.shares.iter().map(least).collect()
}

impl Fit {
    fn new(
        site: &Site,
        hookups: &Hookups,
        loads: &[Option<f64>],
        racks: &[u64],
        history: Option<&LoadHistory>,
    ) -> Self {
        let added = hookups.added(racks);
        let bounds = tightest(hookups, loads, &added);
        let place = |index: usize| {
            let (hookup, bound) = (&hookups.all[index], bounds[index]?);
            Some(Place {
                feeds: hookup.connection.feeds().iter().map(|&feed| site[feed].id.clone()).collect(),
                own_pdus: hookup.has_own_pdus,
                cooling_loop: hookup.cooling.map(|id| site[id].id.clone()),
                racks: racks[index],
                bound_by: Hookups::name(site, bound).into(),
                watts_left: loads[bound].map(|load| hookups.limits[bound] - load - added[bound]),
            })
        };
        let first = (0..racks.len()).rev().max_by_key(|&index| racks[index]).and_then(|index| bounds[index]);
        let binding = |limit: usize| {
            let time = history.and_then(|history| history.peaks[limit]).map(|peak| peak.time);
            loads[limit].map(|watts| Binding::new(site, limit, watts, time))
        };
        Self {
            racks: racks.iter().fold(0, |sum, &count| sum.saturating_add(count)),
            binds_first: first.map(|limit| Hookups::name(site, limit).into()),
            binds: first.filter(|&limit| Hookups::cooling_loop(site, limit).is_none()).and_then(binding),
            places: (0..racks.len()).filter_map(place).collect(),
        }
    }
}

impl Upgrade {
    fn best(site: &Site, hookups: &Hookups, loads: &[Option<f64>], racks: &[u64]) -> Option<Self> {
        let (slack, added) = (hookups.slack(loads), hookups.added(racks));
        let mut candidates: IndexMap<Vec<usize>, f64> = IndexMap::new();
        for share in hookups.shares.iter().flatten().filter(|share| loads[share.constraint].is_some()) {
            if slack[share.constraint] - added[share.constraint] < share.weight {
                let feed = site.power.constraints.get(share.constraint).and_then(|each| each.of.feed());
                let of_set = |feed| {
                    site.redundant_set(feed).iter().flat_map(|&member| site.power.of_feed(member)).collect()
                };
                candidates
                    .insert(feed.map_or(vec![share.constraint], of_set), hookups.limits[share.constraint]);
            }
        }
        candidates.sort_by(|_, a, _, b| b.total_cmp(a));
        let upgrade = |limits: &Vec<usize>| {
            let (mut slack, mut loads) = (slack.clone(), loads.to_vec());
            limits
                .iter()
                .for_each(|&limit| (slack[limit], loads[limit]) = (f64::INFINITY, Some(f64::NEG_INFINITY)));
            let is_unbounded =
                hookups.shares.iter().any(|shares| units_that_fit(shares, &slack).is_infinite());
            let then = most_whole_units(&slack, &hookups.columns());
            let most = (0..then.len()).rev().max_by_key(|&index| then[index].saturating_sub(racks[index]))?;
            let mut of: Vec<String> = limits.iter().map(|&limit| Hookups::name(site, limit).into()).collect();
            of.dedup();
            Some(Self {
                of,
                more_racks: (!is_unbounded)
                    .then(|| then.iter().sum::<u64>().saturating_sub(racks.iter().sum())),
                then_binds: tightest(hookups, &loads, &hookups.added(&then))[most]
                    .filter(|_| !is_unbounded)
                    .map(|limit| Hookups::name(site, limit).into()),
            })
        };
        let upgrades: Vec<_> = candidates.keys().take(MAX_UPGRADES_TRIED).filter_map(upgrade).collect();
        upgrades.into_iter().rev().max_by_key(|each| each.more_racks.unwrap_or(u64::MAX))
    }
}
