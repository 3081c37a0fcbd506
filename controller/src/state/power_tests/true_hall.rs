//! Random halls whose true loads are known, and a brute-force flow of those loads. Nothing here uses the
//! power model.

use std::fmt::Write;

use microlp::{ComparisonOp, OptimizationDirection, Problem};
use proptest::prelude::*;
use proptest::test_runner::TestRng;

const VOLTS: f64 = 400.0;
const MAX_PDU_PHASE: f64 = 33e3;
const EVENLY: [f64; 3] = [1.0 / 3.0; 3];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scheme {
    Single,
    Pair,
    Catcher,
    Distributed(usize),
}

#[derive(Clone, Default)]
struct Feed {
    parent: Option<usize>,
    efficiency: f64,
    /// The most watts on one phase.
    phase_limit: f64,
    is_catcher: bool,
    is_rack_pdu: bool,
    only_phase: Option<usize>,
    declares_efficiency: bool,
    has_meter: bool,
    has_currents: bool,
    other_load: Option<f64>,
}

#[derive(Clone, Debug)]
pub struct Load {
    cords: Vec<usize>,
    /// Whether the load stays on its first cord until that cord is lost. Otherwise its cords share it.
    is_switched: bool,
    watts: [f64; 3],
}

#[derive(Clone)]
struct Rack {
    load: Load,
    declared_most: Option<f64>,
    has_meter: bool,
}

#[derive(Clone, Default)]
pub struct TrueHall {
    feeds: Vec<Feed>,
    racks: Vec<Rack>,
    unlisted: Vec<Load>,
    /// The busways, or the catcher, that each row of racks hangs on.
    rows: Vec<Vec<usize>>,
    contract: Option<f64>,
    has_it_meter: bool,
}

impl std::fmt::Debug for TrueHall {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        writeln!(out, "\n{}unlisted: {:.0?}", self.site_file(), self.unlisted)?;
        self.readings().iter().try_for_each(|(name, value)| write!(out, "{name}={value:.0} "))
    }
}

struct Rng {
    rng: TestRng,
    /// The chance that a meter is there.
    metered: f64,
}

impl Rng {
    fn chance(&mut self, chance: f64) -> bool {
        self.rng.random_bool(chance)
    }

    fn meter(&mut self) -> bool {
        self.chance(self.metered)
    }

    fn between(&mut self, least: f64, most: f64) -> f64 {
        self.rng.random_range(least..most)
    }

    fn below(&mut self, count: usize) -> usize {
        self.rng.random_range(0..count)
    }
}

/// `metered` is the chance that each meter is there. Only halls that lack some have loads that are not
/// listed.
pub fn halls(metered: impl Strategy<Value = f64>) -> impl Strategy<Value = TrueHall> {
    let schemes = prop_oneof![
        Just(Scheme::Single),
        Just(Scheme::Pair),
        Just(Scheme::Catcher),
        (3..=5_usize).prop_map(Scheme::Distributed)
    ];
    (schemes, metered)
        .prop_perturb(|(scheme, metered), rng| TrueHall::draw(scheme, &mut Rng { rng, metered }))
}

impl TrueHall {
    fn draw(scheme: Scheme, rng: &mut Rng) -> Self {
        let mut hall = Self::default();
        let count = 1 + rng.below(3);
        let (units, rows): (usize, Vec<Vec<usize>>) = match scheme {
            Scheme::Single => (1, vec![vec![0]; count]),
            Scheme::Pair => (2, vec![vec![0, 1]; count]),
            Scheme::Catcher => (count + 1, (0..count).map(|row| vec![row, count]).collect()),
            Scheme::Distributed(units) => {
                (units, (0..units).flat_map(|a| (0..a).map(move |b| vec![a, b])).collect())
            }
        };
        let transformer = rng.chance(0.5).then(|| hall.add_feed(None, rng));
        let ups: Vec<_> = (0..units).map(|_| hall.add_feed(transformer, rng)).collect();
        hall.feeds[ups[units - 1]].is_catcher = scheme == Scheme::Catcher;
        // A conversion loss that the site file does not declare can be inferred only from meters on both
        // sides of it.
        let is_declared = hall.feeds.iter().any(|feed| !feed.has_meter) || rng.chance(0.5);
        let common = rng.between(0.9, 0.98);
        for &unit in ups.iter().filter(|_| transformer.is_some()) {
            hall.feeds[unit].efficiency = if is_declared { rng.between(0.9, 1.0) } else { common };
            hall.feeds[unit].declares_efficiency = is_declared;
        }
        for row in &rows {
            let units: Vec<_> = row.iter().map(|&unit| ups[unit]).collect();
            hall.add_row(&units, rng);
        }
        for row in &rows {
            if rng.metered < 1.0 && rng.chance(0.3) {
                let cords = row.iter().take(1 + rng.below(2)).map(|&unit| ups[unit]).collect();
                let watts = [rng.between(2e3, 20e3); 3];
                hall.unlisted.push(Load { cords, is_switched: scheme == Scheme::Catcher, watts });
            }
        }
        hall.declare_unlisted_loads(rng);
        hall.draw_limits(rng);
        hall
    }

    /// Declares the unlisted loads as `other_load`. The site file may omit them if meters can separate them
    /// from the listed loads.
    fn declare_unlisted_loads(&mut self, rng: &mut Rng) {
        let is_metered = |feed: &Feed| feed.has_meter || feed.has_currents;
        let is_seen = |cord: usize| {
            let mut around = self
                .feeds
                .iter()
                .enumerate()
                .filter(|(index, feed)| *index == cord || feed.parent == Some(cord));
            around.all(|(_, feed)| is_metered(feed)) || self.racks.iter().all(|rack| rack.has_meter)
        };
        let is_declared =
            rng.chance(0.3) || !self.unlisted.iter().flat_map(|load| &load.cords).all(|&cord| is_seen(cord));
        for load in &self.unlisted {
            for &cord in &load.cords {
                let most =
                    self.feeds[cord].other_load.unwrap_or(0.0) + 3.0 * load.watts[0] * rng.between(1.0, 1.3);
                self.feeds[cord].other_load = is_declared.then_some(most);
            }
        }
    }

    fn add_feed(&mut self, parent: Option<usize>, rng: &mut Rng) -> usize {
        let (has_meter, has_currents, other_load) =
            (rng.meter(), rng.meter(), rng.chance(0.7).then_some(0.0));
        self.feeds.push(Feed {
            parent,
            efficiency: 1.0,
            has_meter,
            has_currents,
            other_load,
            ..Feed::default()
        });
        self.feeds.len() - 1
    }

    /// Adds a child feed below each parent. A catcher gets none, because racks are corded directly to its
    /// transfer switches.
    fn add_feeds_below(&mut self, parents: &[usize], rng: &mut Rng) -> Vec<usize> {
        let below = |&parent: &usize| match self.feeds[parent].is_catcher {
            true => parent,
            false => self.add_feed(Some(parent), rng),
        };
        parents.iter().map(below).collect()
    }

    fn add_row(&mut self, units: &[usize], rng: &mut Rng) {
        let busways = self.add_feeds_below(units, rng);
        let has_pdus = rng.chance(0.6);
        // Without PDUs, the busway currents show only the whole row, so all its racks get the same phase
        // imbalance.
        let lean = [(); 3].map(|()| rng.between(0.2, 1.0));
        for index in 0..=rng.below(3) {
            // The first rack is always on every busway, so that the site file shows which feeds are partners.
            let count = if rng.chance(0.3) && has_pdus && index > 0 { 1 } else { busways.len() };
            let cords = if has_pdus { self.add_feeds_below(&busways[..count], rng) } else { busways.clone() };
            let own: Vec<_> = cords.iter().copied().filter(|&cord| !self.feeds[cord].is_catcher).collect();
            own.iter().for_each(|&cord| self.feeds[cord].is_rack_pdu = has_pdus);
            let phases = if has_pdus && rng.chance(0.25) {
                let phase = rng.below(3);
                own.iter().for_each(|&pdu| self.feeds[pdu].only_phase = Some(phase));
                [0, 1, 2].map(|each| f64::from(each == phase))
            } else if own.iter().any(|&cord| self.feeds[cord].has_currents) {
                if has_pdus { [(); 3].map(|()| rng.between(0.2, 1.0)) } else { lean }
            } else {
                // A load's phase imbalance cannot be inferred if neither a meter nor the site file shows it,
                // so such a load is balanced.
                EVENLY
            };
            let watts = rng.between(5e3, 40e3);
            let is_switched = own.len() < cords.len();
            let load = Load {
                cords,
                is_switched,
                watts: phases.map(|part| watts * part / phases.iter().sum::<f64>()),
            };
            let declared_most = rng.chance(0.7).then(|| watts * rng.between(1.0, 1.5));
            self.racks.push(Rack { load, declared_most, has_meter: rng.meter() });
        }
        self.rows.push(busways);
    }

    fn draw_limits(&mut self, rng: &mut Rng) {
        let mut worst = vec![0.0; self.feeds.len()];
        for lost in self.losses() {
            for (worst, phases) in worst.iter_mut().zip(self.flow(self.loads(), lost)) {
                *worst = phases.into_iter().fold(*worst, f64::max);
            }
        }
        for (feed, worst) in self.feeds.iter_mut().zip(worst) {
            let most =
                if feed.is_rack_pdu && feed.only_phase.is_none() { MAX_PDU_PHASE } else { f64::INFINITY };
            feed.phase_limit = (worst.max(3e3) * rng.between(0.97, 2.5)).min(most);
        }
        self.contract = rng.chance(0.3).then(|| self.total() * rng.between(1.0, 2.0));
        self.has_it_meter = rng.meter();
    }

    pub fn total(&self) -> f64 {
        self.loads().flat_map(|load| load.watts).sum()
    }

    fn loads(&self) -> impl Iterator<Item = &Load> {
        self.racks.iter().map(|rack| &rack.load).chain(&self.unlisted)
    }

    fn losses(&self) -> impl Iterator<Item = Option<usize>> + use<> {
        [None].into_iter().chain((0..self.feeds.len()).map(Some))
    }

    fn path(&self, feed: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(feed), |&feed| self.feeds[feed].parent)
    }

    /// By feed, the watts on each phase.
    fn flow<'a>(&self, loads: impl IntoIterator<Item = &'a Load>, lost: Option<usize>) -> Vec<[f64; 3]> {
        let mut flow = vec![[0.0; 3]; self.feeds.len()];
        for load in loads {
            let is_live = |cord: &&usize| self.path(**cord).all(|feed| Some(feed) != lost);
            let live: Vec<_> =
                load.cords.iter().filter(is_live).take(if load.is_switched { 1 } else { 2 }).collect();
            for &&cord in &live {
                let mut share = 1.0 / live.len() as f64;
                for feed in self.path(cord) {
                    (0..3).for_each(|phase| flow[feed][phase] += share * load.watts[phase]);
                    share /= self.feeds[feed].efficiency;
                }
            }
        }
        flow
    }

    pub fn site_file(&self) -> String {
        let mut text = self.contract.map_or(String::new(), |watts| format!("contracted_power: {watts} W\n"));
        text += "feeds:\n";
        for (index, feed) in self.feeds.iter().enumerate() {
            let volts = VOLTS / 3f64.sqrt();
            let keys = [
                Some(format!("id: f{index}, limit: {} A", feed.phase_limit / volts)),
                Some(feed.only_phase.map_or(format!("phases: 3, voltage: {VOLTS} V"), |phase| {
                    format!("phases: 1, voltage: {volts} V, phase: L{}", phase + 1)
                })),
                feed.parent.map(|parent| format!("parent: f{parent}")),
                feed.declares_efficiency.then(|| format!("efficiency: {}", feed.efficiency)),
                feed.is_catcher.then(|| "catcher: true".into()),
                feed.other_load.map(|watts| format!("other_load: {watts} W")),
            ];
            writeln!(text, "  - {{ {} }}", Vec::from_iter(keys.into_iter().flatten()).join(", ")).unwrap();
        }
        text += "racks:\n";
        for (index, rack) in self.racks.iter().enumerate() {
            let cords = Vec::from_iter(rack.load.cords.iter().map(|cord| format!("f{cord}"))).join(", ");
            let most = rack.declared_most.map_or(String::new(), |watts| format!(", other_load: {watts} W"));
            writeln!(text, "  - {{ id: r{index}, feeds: [{cords}]{most} }}").unwrap();
        }
        text
    }

    /// What the meters show in normal running.
    pub fn readings(&self) -> Vec<(String, f64)> {
        let mut readings = Vec::from_iter(self.has_it_meter.then(|| ("site.it_power".into(), self.total())));
        for (index, (feed, watts)) in self.feeds.iter().zip(self.flow(self.loads(), None)).enumerate() {
            readings.extend(feed.has_meter.then(|| (format!("f{index}.power"), watts.iter().sum())));
            for phase in (0..3).filter(|_| feed.has_currents && feed.only_phase.is_none()) {
                readings
                    .push((format!("f{index}.current_l{}", phase + 1), watts[phase] * 3f64.sqrt() / VOLTS));
            }
        }
        let metered = self.racks.iter().enumerate().filter(|(_, rack)| rack.has_meter);
        readings
            .extend(metered.map(|(index, rack)| (format!("r{index}.power"), rack.load.watts.iter().sum())));
        readings
    }

    /// A new load on these cords. It is balanced across the phases, unless its cords are single-phase.
    pub fn new_load(&self, cords: &[usize], watts: f64) -> Load {
        let only_phase = cords.iter().find_map(|&cord| self.feeds[cord].only_phase);
        let phases = only_phase.map_or(EVENLY, |phase| [0, 1, 2].map(|each| f64::from(each == phase)));
        let mut cords = cords.to_vec();
        cords.sort_by_key(|&cord| self.feeds[cord].is_catcher);
        let is_switched = cords.iter().any(|&cord| self.feeds[cord].is_catcher);
        Load { cords, is_switched, watts: phases.map(|part| part * watts) }
    }

    /// Describes the first limit that these new loads would exceed, or would exceed further.
    pub fn overload(&self, added: &[Load]) -> Option<String> {
        let is_over =
            |before: f64, more: f64, limit: f64| more > 0.01 && before + more > limit * (1.0 + 1e-6);
        for lost in self.losses() {
            let (before, more) = (self.flow(self.loads(), lost), self.flow(added, lost));
            for (index, phase) in
                (0..self.feeds.len()).flat_map(|feed| (0..3).map(move |phase| (feed, phase)))
            {
                let (before, more, limit) =
                    (before[index][phase], more[index][phase], self.feeds[index].phase_limit);
                if is_over(before, more, limit) {
                    return Some(format!(
                        "f{index} L{} with {lost:?} lost: {before} + {more} of {limit} W",
                        phase + 1
                    ));
                }
            }
        }
        let (before, more) = (self.total(), added.iter().flat_map(|load| load.watts).sum());
        self.contract
            .filter(|&limit| is_over(before, more, limit))
            .map(|limit| format!("the contract: {before} + {more} of {limit} W"))
    }

    /// Whether a loss can relieve the transformer of some load while it moves other load to a less efficient
    /// UPS.
    pub fn has_opposite_effects_on_transformer(&self) -> bool {
        let efficiencies = Vec::from_iter(self.feeds.iter().filter(|feed| feed.declares_efficiency));
        efficiencies.len() > 2
            || (efficiencies.len() == 2 && self.racks.iter().any(|rack| rack.load.cords.len() == 1))
    }

    /// The largest total of phase-balanced load that could be added to the rows' busways.
    pub fn room(&self) -> f64 {
        let mut problem = Problem::new(OptimizationDirection::Maximize);
        let kilowatts: Vec<_> =
            self.rows.iter().map(|_| problem.add_var(1.0, (0.0, f64::INFINITY))).collect();
        for lost in self.losses() {
            let before = self.flow(self.loads(), lost);
            let per_watt: Vec<_> =
                self.rows.iter().map(|row| self.flow([&self.new_load(row, 1.0)], lost)).collect();
            for (index, feed) in self.feeds.iter().enumerate() {
                let terms = kilowatts.iter().zip(&per_watt).map(|(&row, flow)| (row, flow[index][0]));
                let left = feed.phase_limit - before[index].into_iter().fold(0.0, f64::max);
                problem.add_constraint(Vec::from_iter(terms), ComparisonOp::Le, left.max(0.0) / 1e3);
            }
        }
        let on_feeds = problem.solve().unwrap().into_solution().unwrap().objective() * 1e3;
        self.contract.map_or(on_feeds, |limit| on_feeds.min(limit - self.total()))
    }
}
