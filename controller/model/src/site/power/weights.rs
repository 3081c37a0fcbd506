//! What one watt of a rack, or of new load, adds to each constraint.

use super::model::LimitKind;
use super::phases::PerPhase;
use super::places::Connection;
use crate::entity::{FeedId, RackId};
use crate::site::Site;
use crate::units::Watts;

#[derive(Clone, Copy, Debug)]
pub struct Share {
    pub constraint: usize,
    /// The watts added to the constraint per watt of load, with the [`Corrections`] applied.
    pub weight: f64,
    /// The weight according to the site file alone.
    pub(super) declared: f64,
    /// A cord through which the load reaches the constraint's feed.
    pub(super) cord: Option<FeedId>,
}

impl Share {
    pub fn new(constraint: usize, cord: Option<FeedId>, declared: f64) -> Self {
        Self { constraint, weight: declared, declared, cord }
    }
}

/// What the meters show that the site file does not say.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Corrections {
    /// How each rack's load divides among the phases.
    pub phases: Vec<PerPhase>,
    /// For each feed, the factor by which the load at its top feed exceeds what the declared efficiencies
    /// predict.
    pub losses: Vec<f64>,
    /// For each feed, the factor by which its current exceeds what its watts imply at the declared power
    /// factor.
    pub current: Vec<f64>,
    /// For each feed, whether it carries far more than the load listed on it.
    pub has_unlisted_load: Vec<bool>,
}

impl Corrections {
    pub fn none(site: &Site) -> Self {
        let of_rack = |rack: RackId| {
            let wired = site[rack].feeds.iter().filter_map(|&cord| PerPhase::as_wired(site, cord));
            wired.reduce(PerPhase::max).unwrap_or(PerPhase::BALANCED)
        };
        Self {
            phases: site.rack_ids().map(of_rack).collect(),
            losses: vec![1.0; site.feeds.len()],
            current: vec![1.0; site.feeds.len()],
            has_unlisted_load: vec![false; site.feeds.len()],
        }
    }

    fn apply(&self, site: &Site, shares: &mut [Share]) {
        let losses = |cord: FeedId| self.losses[cord.index()];
        let cords = shares.iter().filter_map(|share| share.cord);
        let Some(lossiest) = cords.max_by(|&a, &b| losses(a).total_cmp(&losses(b))) else { return };
        for share in shares {
            let Some(cord) = share.cord else { continue };
            share.weight = share.declared
                * match site.power.constraints[share.constraint].of {
                    LimitKind::Feed(feed) => {
                        // A feed above several cords may come to carry all of the load through any of them.
                        let takes_lossiest = losses(cord) < losses(lossiest) && site.is_under(lossiest, feed);
                        let cord = if takes_lossiest { lossiest } else { cord };
                        losses(cord) / losses(feed) * self.current[feed.index()]
                    }
                    _ => losses(lossiest),
                };
        }
    }
}

#[derive(Clone, Debug)]
pub struct Weights {
    corrections: Corrections,
    racks: Vec<Vec<Share>>,
    places: Vec<Vec<Share>>,
}

impl Weights {
    /// The weights with every feed in service and no corrections.
    pub fn new(site: &Site) -> Self {
        let places =
            site.power.places.all.iter().map(|place| place.connection.shares(site, &site.power)).collect();
        let mut weights = Self { corrections: Corrections::none(site), racks: Vec::new(), places };
        weights.set_dead_feeds(site, &|_| false);
        weights
    }

    /// Recomputes the normal-running weights without the dead feeds. The failure cases remain those of the
    /// intact tree, so the model does not assume a second failure on top of an outage.
    pub fn set_dead_feeds(&mut self, site: &Site, is_dead: &dyn Fn(FeedId) -> bool) {
        self.racks = site.racks.iter().map(|rack| site.power.shares(site, &rack.feeds, is_dead)).collect();
        self.racks.iter_mut().for_each(|shares| self.corrections.apply(site, shares));
    }

    pub fn corrections(&self) -> &Corrections {
        &self.corrections
    }

    pub fn correct(&mut self, site: &Site, corrections: Corrections) {
        if (&corrections.losses, &corrections.current)
            != (&self.corrections.losses, &self.corrections.current)
        {
            self.racks.iter_mut().chain(&mut self.places).for_each(|shares| corrections.apply(site, shares));
        }
        self.corrections = corrections;
    }

    pub fn of_rack(&self, rack: RackId) -> &[Share] {
        &self.racks[rack.index()]
    }

    /// The constraints that a rack loads.
    pub fn constraints_on(&self, rack: RackId) -> impl Iterator<Item = usize> {
        self.of_rack(rack).iter().map(|share| share.constraint)
    }

    /// Returns `None` for a place that needs unlisted load if the meters show none there.
    pub(super) fn of_place(&self, site: &Site, index: usize) -> Option<&[Share]> {
        let place = &site.power.places.all[index];
        let exists = !place.needs_unlisted_load || self.corrections.has_unlisted_load[place.feed.index()];
        exists.then(|| &self.places[index][..])
    }

    /// The shares of new load at a connection. New load is assumed to be balanced over the phases.
    pub fn of_connection(&self, site: &Site, connection: &Connection) -> Vec<Share> {
        let mut shares = connection.shares(site, &site.power);
        self.corrections.apply(site, &mut shares);
        shares
    }

    /// How a rack's load divides among the phases of a constraint.
    #[inline]
    pub fn phase_split(&self, site: &Site, rack: RackId, constraint: usize) -> PerPhase {
        if site.power.constraints[constraint].is_by_phase {
            self.corrections.phases[rack.index()]
        } else {
            PerPhase::BALANCED
        }
    }

    /// The per-phase load that the racks put on each constraint.
    pub fn spread(&self, site: &Site, rack_loads: &[Watts]) -> Vec<PerPhase> {
        let mut loads = vec![PerPhase::ZERO; site.power.constraints.len()];
        let racks = site.rack_ids().zip(rack_loads);
        for (rack, load) in racks.filter(|(_, load)| load.0 != 0.0) {
            for share in self.of_rack(rack) {
                loads[share.constraint] +=
                    self.phase_split(site, rack, share.constraint) * (load.0 * share.weight);
            }
        }
        loads
    }

    /// The worst phase of [`Self::spread`], plus unlisted equipment at its declared maximum.
    pub fn with_other_loads(&self, site: &Site, rack_loads: &[Watts]) -> Vec<f64> {
        let loads = self.spread(site, rack_loads).into_iter().zip(&site.power.constraints);
        loads.map(|(load, constraint)| load.worst() + constraint.other_load.0).collect()
    }
}
