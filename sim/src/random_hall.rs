//! Halls drawn at random, with patterns planted at random, for measuring how well they are found. Each cause is drawn from
//! next to harmless up to severe, so that it falls on both sides of the policies' thresholds.

use std::path::Path;

use unstrand_model::problem::FileErrors;
use unstrand_model::yaml::Document;

use crate::plant::rng::{Rng, Stream};
use crate::scenario::Scenario;
use crate::scheme::{Scheme, letter};

/// The probability of planting each cause in each row where it is possible.
const CHANCE: f64 = 0.3;
const MAX_CAP: f64 = 700.0;

#[derive(Default)]
pub struct RandomHall {
    /// Each planted pattern and its entity. For OPJA, the entity is the prefix of the affected jobs' ids.
    pub planted: Vec<(&'static str, String)>,
    /// The entries of the scenario file's lists.
    feeds: String,
    loops: String,
    racks: String,
    nodes: String,
    loop_settings: String,
    rack_settings: String,
    node_settings: String,
    workloads: String,
    contracted_kw: f64,
    wet_bulb: f64,
}

/// Racks on one group of feeds and one cooling loop, with a queue of their own.
struct Row {
    number: usize,
    racks: usize,
    nodes_per_rack: usize,
    is_liquid: bool,
    is_busy: bool,
    cap: f64,
    hot_rack: Option<usize>,
    scheme: Scheme,
}

impl RandomHall {
    pub fn draw(seed: u64) -> Self {
        let rng = &mut Rng::new(seed, Stream::Design);
        let wiring = &mut Rng::new(seed, Stream::Scheme);
        let mut hall = Self { wet_bulb: rng.between(18.0, 27.0), ..Self::default() };
        for number in 1..=integer_between(rng, 2, 4) {
            let (is_capped_low, racks) = (rng.chance(CHANCE), integer_between(rng, 2, 3));
            let row = Row {
                number,
                racks,
                nodes_per_rack: integer_between(rng, 3, 4),
                is_liquid: rng.chance(0.7),
                is_busy: rng.chance(0.6),
                cap: if is_capped_low { rng.between(380.0, 640.0) } else { rng.between(560.0, 660.0) }
                    .round(),
                hot_rack: rng.chance(CHANCE).then(|| integer_between(rng, 1, racks)),
                // Three racks on three feeds are the smallest distributed scheme.
                scheme: [Scheme::Single, Scheme::Catcher, Scheme::Pair, Scheme::Distributed(3)]
                    [wiring.below(racks + 1)],
            };
            hall.add_power(&row, is_capped_low, rng);
            hall.add_cooling(&row, rng);
            hall.add_machines(&row, rng);
            hall.add_work(&row, rng);
        }
        hall
    }

    pub fn scenario(&self) -> Result<Scenario, FileErrors> {
        let Self {
            feeds, loops, racks, nodes, loop_settings, rack_settings, node_settings, workloads, ..
        } = self;
        let text = format!(
            "duration: 4h\nweather: {{ wet_bulb: {} C }}\nsite:\n  name: random\n  contracted_power: {} kW
  feeds: [{feeds}]\n  cooling_loops: [{loops}]\n  racks: [{racks}]\n  nodes: [{nodes}]
cooling_loops: {{{loop_settings}}}\nracks: {{{rack_settings}}}\nnodes: {{{node_settings}}}\nworkloads: [{workloads}]",
            self.wet_bulb, self.contracted_kw
        );
        let mut scenario = Scenario::from_document(&Document::parse(Path::new("random.yaml"), text)?)?;
        scenario.workloads.iter_mut().for_each(|(_, workload)| workload.share_used = [0.25, 0.95]);
        Ok(scenario)
    }

    /// A feed has surplus power if the caps are low, or if it is oversized for GPUs that are already
    /// uncapped.
    fn add_power(&mut self, row: &Row, is_capped_low: bool, rng: &mut Rng) {
        let has_surplus = is_capped_low || row.is_oversized();
        let worst = row.nodes() as f64 * (row.overhead() + 8.0 * row.cap) / 1000.0;
        let limit = worst * if has_surplus { rng.between(1.03, 1.6) } else { rng.between(1.0, 1.03) };
        self.contracted_kw += limit * rng.between(1.0, 1.3);
        let n = row.number;
        let cords = row.scheme.blocks(row.racks);
        for (unit, racks) in row.scheme.worst_loads(&cords).into_iter().enumerate() {
            let (limit, role) = (limit * racks / row.racks as f64, row.scheme.role(unit, &cords));
            self.feeds += &format!("{{ id: pdu{n}{}, limit: {limit} kW{role} }},", letter(unit));
        }
        self.planted.extend(has_surplus.then(|| ("PDS", format!("pdu{n}a"))));
        self.planted.extend(
            (1..=row.racks)
                .filter(|&rack| is_capped_low && row.hot_rack != Some(rack))
                .map(|rack| ("PCB", row.rack(rack))),
        );
    }

    /// A loop with a hot rack has no thermal margin to spare, so neither STH nor LCFM is planted on it.
    fn add_cooling(&mut self, row: &Row, rng: &mut Rng) {
        let id = format!("loop{}", row.number);
        let is_cold = rng.chance(CHANCE) && row.hot_rack.is_none();
        let is_over_pumped = rng.chance(CHANCE) && row.hot_rack.is_none() && row.is_liquid;
        let max = if row.is_liquid { rng.between(27.0, 32.0) } else { rng.between(24.0, 27.0) };
        let supply = max
            - if is_cold {
                rng.between(2.0, if row.is_liquid { 12.0 } else { 8.0 })
            } else {
                rng.between(0.0, 2.0)
            };
        let (kind, flow, least, design);
        if row.is_liquid {
            // About what a busy row's heat needs, for a rise of 10 K.
            let needed = row.nodes() as f64 * (900.0 + 7.2 * row.cap) * 0.75 / 680.0;
            (kind, design) = ("coolant: pg25", needed * rng.between(1.6, 2.0));
            least = needed * if row.is_busy { 0.7 } else { 0.9 };
            flow = if is_over_pumped {
                rng.between(1.05 * needed, design)
            } else {
                needed * rng.between(0.9, 1.05)
            };
        } else {
            (kind, design) = ("medium: air", row.nodes() as f64 * 42_000.0);
            (least, flow) = (design, design);
        }
        self.loops += &format!(
            "{{ id: {id}, {kind}, supply_temp: {{ min: 14 C, max: {max} C }}, flow: {{ min: {least} L/min, max: {design} L/min }} }},"
        );
        self.loop_settings += &format!("{id}: {{ supply_temp: {supply} C, flow: {flow} L/min }},");
        self.planted.extend(is_cold.then(|| ("STH", id.clone())));
        self.planted.extend(is_over_pumped.then_some(("LCFM", id)));
    }

    fn add_machines(&mut self, row: &Row, rng: &mut Rng) {
        let n = row.number;
        let hot = row.hot_rack;
        let slow_path = rng.chance(CHANCE).then(|| integer_between(rng, 1, row.racks));
        let max_cap = if row.is_oversized() { row.cap } else { MAX_CAP };
        for rack in 1..=row.racks {
            let (id, last) = (row.rack(rack), rack * row.nodes_per_rack);
            let cords: Vec<_> = row.scheme.blocks(row.racks)[rack - 1]
                .iter()
                .map(|&unit| format!("pdu{n}{}", letter(unit)))
                .collect();
            self.racks += &format!(
                "{{ id: {id}, feeds: [{}], cooling_loop: loop{n}, partition: row{n} }},",
                cords.join(", ")
            );
            self.nodes += &format!(
                "{{ id: 'n{n}-[{}-{last}]', rack: {id}, gpus: 8, overhead: {} W, gpu_clock: 1980 MHz,
                   gpu_cap: {{ min: 200 W, max: {max_cap} W }}, gpu_temp: {{ max: 85 C }}, \
                 gpu_memory_temp: {{ max: 95 C }} }},",
                last - row.nodes_per_rack + 1,
                row.overhead()
            );
            let heat = match hot == Some(rack) {
                true if row.is_liquid => {
                    format!("flow_share: {}", rng.between(0.1, 0.35) * (row.cap / MAX_CAP))
                }
                true => format!("recirculation: {} K", rng.between(14.0, 36.0) + (MAX_CAP - row.cap) * 0.04),
                false => format!("recirculation: {} K", rng.between(0.5, 2.0)),
            };
            let uplinks =
                if slow_path == Some(rack) { rng.between(0.2, 0.95) } else { rng.between(0.95, 1.0) };
            self.rack_settings += &format!("{id}: {{ {heat}, uplink_share: {uplinks} }},");
        }
        self.planted.extend(hot.map(|rack| ("UTT", row.rack(rack))));
        self.planted.extend(hot.map(|rack| ("NATS", row.rack(rack))));
        self.planted.extend(slow_path.map(|rack| ("UIB", row.rack(rack))));

        self.node_settings += &format!("'n{n}-[1-{}]': {{ gpu_cap: {} W }},", row.nodes(), row.cap);
        if rng.chance(CHANCE) {
            let id = format!("n{n}-{}", integer_between(rng, 1, row.nodes()));
            self.node_settings +=
                &format!("{id}: {{ gpu_cap: {} W, speed: {} }},", row.cap, rng.between(0.6, 1.0));
            self.planted.push(("BSI", id));
        }
    }

    fn add_work(&mut self, row: &Row, rng: &mut Rng) {
        let over_asks = rng.chance(CHANCE) && row.is_busy;
        self.workloads += &format!(
            "{{ nodes: 'n{}-[1-{}]', load: {}, largest_job: {}, job_length: {}m, inference: {}, data_wait: {},
               gpu_hours_per_failure: {}, reporting: {}, over_asking: {} }},",
            row.number,
            row.nodes(),
            if row.is_busy { rng.between(1.15, 1.5) } else { rng.between(0.35, 0.55) },
            integer_between(rng, 2, 4),
            integer_between(rng, 20, 60),
            rng.between(0.0, 0.4),
            rng.between(0.0, 0.2),
            rng.between(30.0, 200.0),
            integer_between(rng, 0, 2) as f64 / 2.0,
            if over_asks { rng.between(0.1, 0.3) } else { 0.0 },
        );
        self.planted.extend(over_asks.then(|| ("OPJA", format!("job-{}-", row.number))));
    }
}

impl Row {
    fn nodes(&self) -> usize {
        self.racks * self.nodes_per_rack
    }

    fn rack(&self, number: usize) -> String {
        format!("r{}-{number}", self.number)
    }

    fn overhead(&self) -> f64 {
        if self.is_liquid { 900.0 + 0.8 * self.cap } else { 1100.0 + 2.4 * self.cap }
    }

    /// In the top fifth of the normal range of caps, the cap is the GPUs' own maximum and the feed is
    /// oversized.
    fn is_oversized(&self) -> bool {
        self.cap > 640.0
    }
}

/// A uniform integer in `least..=most`.
fn integer_between(rng: &mut Rng, least: usize, most: usize) -> usize {
    rng.between(least as f64, (most + 1) as f64) as usize
}
