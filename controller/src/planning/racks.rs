//! How many more racks fit under the feeds, the loops and the contract, and which of those binds.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;

use crate::entity::{Entity, FeedId, LoopId, RackId};
use crate::signal::{Signal, SignalId};
use crate::site::{Medium, Site};
use crate::state::Summary;

#[derive(Clone, Copy, Debug)]
pub struct RackKind {
    pub watts: f64,
    /// Where it is known, the rack goes only where that takes its GPUs' heat.
    pub medium: Option<Medium>,
    /// Of a rack's heat, what its `cooling_loop` takes where it has an `air_loop` too.
    pub to_liquid: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct RackPlan {
    pub rack_watts: f64,
    /// With everything that is installed at its worst, at the safe caps.
    pub guaranteed: Fit,
    /// With everything that is installed at its measured peak.
    pub measured: Option<Fit>,
    /// Limits that the site file does not give, and that may allow fewer.
    pub unchecked: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Fit {
    pub racks: u64,
    /// What stops the place that takes the most.
    pub binds_first: Option<String>,
    pub places: Vec<Place>,
}

/// A set of feeds with its cooling. Places fill in the order of the site file.
#[derive(Clone, Debug, Serialize)]
pub struct Place {
    pub feeds: Vec<String>,
    pub cooling_loop: Option<String>,
    pub racks: u64,
    /// A feed, a loop or `contracted_power`.
    pub bound_by: String,
    /// What that has left, or `None` if its load is not known, and so nothing is added to it.
    pub watts_left: Option<f64>,
}

/// The cords, the cooling loop and the air loop.
type Hookup = (Vec<FeedId>, Option<LoopId>, Option<LoopId>);

impl RackKind {
    /// Fails with what the site file lacks.
    pub fn like(site: &Site, name: &str, to_liquid: f64) -> Result<Self, String> {
        let rack = RackId::new(site.find(name, &[crate::entity::EntityKind::Rack])?.index());
        let watts = worst_draw(site, rack).filter(|&watts| watts > 0.0).ok_or_else(|| {
            format!("the draw of `{name}` is not known; give its nodes `overhead` and `gpu_cap`, or give the rack's power")
        })?;
        Ok(Self { watts, medium: site[rack].gpu_loop().map(|id| site[id].medium), to_liquid })
    }
}

impl RackPlan {
    /// `signals` are those of an assessment of the site.
    pub fn new(site: &Site, kind: RackKind, signals: Option<&IndexMap<String, Summary>>) -> Self {
        let hookups = hookups(site, kind);
        let fit = |load: &dyn Fn(Entity) -> Option<f64>| fill(site, kind, &hookups, load);
        let peak = |signals: &IndexMap<String, Summary>, entity: Entity| {
            let signal = match entity {
                Entity::Feed(_) => Signal::FailoverPower,
                Entity::CoolingLoop(_) => Signal::Heat,
                _ => Signal::ItPower,
            };
            let highest = |id: SignalId| signals.get(&site.signal_name(id)).map(|summary| summary.max);
            // While one meter of a pair is blank the two have no sum, but a peak on the other still counts.
            let pair = if let Entity::Feed(feed) = entity {
                site.partners(feed).chain([feed]).collect()
            } else {
                Vec::new()
            };
            let meters = pair.iter().filter(|&&meter| pair.len() == 2 || entity == meter.into());
            Some(
                meters
                    .filter_map(|&meter| highest(Signal::Power.of(meter)))
                    .fold(highest(signal.of(entity))?, f64::max),
            )
        };
        let mut unchecked = IndexSet::new();
        for hookup in &hookups {
            let unlimited = loaded(site, hookup, kind.to_liquid)
                .into_keys()
                .filter(|&entity| limit(site, entity).is_none());
            unchecked.extend(unlimited.map(|entity| match entity {
                Entity::Site => "the contract, as there is no `contracted_power`".into(),
                _ => format!("{}, which has no `capacity`", site.name_of(entity)),
            }));
            unchecked.extend(hookup.1.is_none().then(|| format!("the cooling on {}", site[hookup.0[0]].id)));
        }
        Self {
            rack_watts: kind.watts,
            guaranteed: fit(&|entity| worst_load(site, entity, kind.to_liquid)),
            measured: signals.map(|signals| {
                fit(&|entity| peak(signals, entity).or_else(|| worst_load(site, entity, kind.to_liquid)))
            }),
            unchecked: unchecked.into_iter().collect(),
        }
    }
}

/// Every way in which a rack is connected today, and every feed that has nothing listed on it.
fn hookups(site: &Site, kind: RackKind) -> IndexSet<Hookup> {
    let suits = |cooling: Option<LoopId>| {
        cooling.zip(kind.medium).is_none_or(|(id, medium)| site[id].medium == medium)
    };
    let of_racks = site
        .rack_ids()
        .map(|rack| hookup(site, rack))
        .filter(|(cords, cooling, _)| !cords.is_empty() && suits(*cooling));
    let bare = site.feed_ids().filter(|&feed| site[feed].is_bare());
    of_racks.chain(bare.map(|feed| (vec![feed], None, None))).collect()
}

fn hookup(site: &Site, rack: RackId) -> Hookup {
    let cords: BTreeSet<_> = site[rack].feeds.iter().copied().collect();
    (
        cords.into_iter().collect(),
        site[rack].gpu_loop(),
        site[rack].air_loop.filter(|_| site[rack].cooling_loop.is_some()),
    )
}

/// What a rack there loads, each with the largest share of its draw that it may have to take.
fn loaded(site: &Site, (cords, cooling, air): &Hookup, to_liquid: f64) -> BTreeMap<Entity, f64> {
    let mut shares = BTreeMap::from([(Entity::Site, 1.0)]);
    let above: BTreeSet<_> = cords.iter().flat_map(|&cord| site.upstream(cord)).collect();
    for &feed in &above {
        let with_lost = |lost| site.share_of_cords(cords, feed, lost);
        shares.insert(
            feed.into(),
            above.iter().map(|&lost| with_lost(Some(lost))).fold(with_lost(None), f64::max),
        );
    }
    for (first, share) in [(*cooling, if air.is_some() { to_liquid } else { 1.0 }), (*air, 1.0 - to_liquid)] {
        successors(first, |&id| site[id].parent)
            .for_each(|id| *shares.entry(id.into()).or_default() += share);
    }
    shares.retain(|_, share| *share > 0.0);
    shares
}

fn limit(site: &Site, entity: Entity) -> Option<f64> {
    match entity {
        Entity::Feed(id) => Some(site[id].limit.0),
        Entity::CoolingLoop(id) => site[id].capacity.map(|capacity| capacity.0),
        _ => site.contracted_power.map(|power| power.0),
    }
}

fn worst_draw(site: &Site, id: RackId) -> Option<f64> {
    let nodes = site[id].nodes.iter().map(|&node| {
        let node = &site[node];
        let gpus = if node.gpus.is_empty() {
            0.0
        } else {
            node.gpu_cap.safe.or(node.gpu_cap.max)?.0 * node.gpus.len() as f64
        };
        Some(gpus + node.overhead?.0)
    });
    let other = site[id].other_load.map(|load| load.0).or((!site[id].nodes.is_empty()).then_some(0.0));
    nodes.chain([other]).sum()
}

/// An undeclared load is unknown, not zero.
fn worst_load(site: &Site, entity: Entity, to_liquid: f64) -> Option<f64> {
    let other_load = |top: Option<FeedId>| -> Option<f64> {
        let feeds = site
            .feed_ids()
            .filter(|&feed| top.is_none_or(|top| site.is_under(feed, top)))
            .map(|feed| &site[feed]);
        feeds.map(|feed| feed.other_load.map(|load| load.0).or((!feed.is_bare()).then_some(0.0))).sum()
    };
    let of_racks = |share: &dyn Fn(RackId) -> f64| -> Option<f64> {
        let shares = site.rack_ids().map(|rack| (rack, share(rack))).filter(|(_, share)| *share > 0.0);
        shares.map(|(rack, share)| Some(worst_draw(site, rack)? * share)).sum()
    };
    match entity {
        Entity::Feed(feed) => {
            let mut losses = site[feed].failures.iter().map(|failure| Some(failure.lost)).chain([None]);
            let worst = losses.try_fold(0.0, |worst: f64, lost| {
                Some(worst.max(of_racks(&|rack| site.share(rack, feed, lost))?))
            });
            Some(worst? + other_load(Some(feed))?)
        }
        Entity::CoolingLoop(id) if site[id].partial => None,
        Entity::CoolingLoop(_) => of_racks(&|rack| {
            let (_, cooling, air) = hookup(site, rack);
            loaded(site, &(Vec::new(), cooling, air), to_liquid).get(&entity).copied().unwrap_or(0.0)
        }),
        _ => Some(of_racks(&|_| 1.0)? + other_load(None)?),
    }
}

fn fill(
    site: &Site,
    kind: RackKind,
    hookups: &IndexSet<Hookup>,
    load: &dyn Fn(Entity) -> Option<f64>,
) -> Fit {
    let (mut rooms, mut fit) = (BTreeMap::new(), Fit::default());
    for hookup in hookups {
        let mut shares = loaded(site, hookup, kind.to_liquid);
        shares.retain(|&entity, _| limit(site, entity).is_some());
        for &entity in shares.keys() {
            rooms.entry(entity).or_insert_with(|| Some(limit(site, entity)? - load(entity)?));
        }
        let counts = shares.iter().map(|(entity, share)| {
            (*entity, rooms[entity].map_or(f64::NEG_INFINITY, |room| room / (share * kind.watts)))
        });
        let Some((bound, count)) = counts.min_by(|a, b| a.1.total_cmp(&b.1)) else { continue };
        let racks = (count + 1e-9).floor() as u64;
        for (entity, share) in shares {
            rooms
                .entry(entity)
                .and_modify(|room| *room = room.map(|room| room - racks as f64 * share * kind.watts));
        }
        fit.racks = fit.racks.saturating_add(racks);
        fit.places.push(Place {
            feeds: hookup.0.iter().map(|&feed| site[feed].id.clone()).collect(),
            cooling_loop: hookup.1.map(|id| site[id].id.clone()),
            racks,
            bound_by: if bound == Entity::Site { "contracted_power" } else { site.name_of(bound) }.into(),
            watts_left: rooms[&bound],
        });
    }
    fit.binds_first =
        fit.places.iter().rev().max_by_key(|place| place.racks).map(|place| place.bound_by.clone());
    fit
}
