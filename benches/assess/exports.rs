//! Writes a site file and the exports of a hall: meters, rack PDUs, the building system, GPUs and Slurm's accounting.
//!
//! The hall is drawn from a seed, and shares nothing with the simulator.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use fastrand::Rng;
use unstrand_model::time::{Span, Time};

/// 2026-03-01T00:00:00Z, in seconds.
const START: usize = 1_772_323_200;
const DAY: usize = 86_400;
const NODES_PER_RACK: usize = 4;
const GPUS_PER_NODE: usize = 8;
const RACKS_PER_ROW: usize = 8;
const ROWS_PER_UPS_PAIR: usize = 6;
/// The share of the time in which a node has a job.
const OCCUPANCY: f64 = 0.85;

/// The intervals are in seconds.
#[derive(Clone, Copy)]
pub struct Hall {
    pub racks: usize,
    pub days: usize,
    pub jobs: usize,
    /// `None` for a hall without sensors.
    pub gpus_every: Option<usize>,
    /// Whether the rack PDUs and the inlets are exported, every five minutes.
    pub has_rack_sensors: bool,
    /// The first UPS's meter has a file of its own. The other meters are read each minute.
    pub first_ups_every: usize,
}

struct Job {
    nodes: Vec<usize>,
    gpus: usize,
    submitted: usize,
    start: usize,
    end: usize,
    util: f64,
}

/// One column of a file with a column for each point: its signal, its unit, and the racks whose load it shows.
struct Column {
    point: String,
    unit: &'static str,
    racks: std::ops::Range<usize>,
    /// The reading is `base + per_watt * load`.
    base: f64,
    per_watt: f64,
}

impl Hall {
    pub fn gpus(self) -> usize {
        self.racks * NODES_PER_RACK * GPUS_PER_NODE
    }

    /// Writes `site.yaml`, `sacct.txt` and a `.csv` for each source of readings.
    pub fn write(self, folder: &Path) -> Result<()> {
        let mut rng = Rng::with_seed(1);
        let jobs = self.schedule(&mut rng);
        write_sacct(&jobs, &folder.join("sacct.txt"))?;
        let mut site = self.entities()? + "sources:\n  - { id: slurm, kind: sacct, path: sacct.txt }\n";
        if let Some(every) = self.gpus_every {
            let utils = self.node_utils(&jobs);
            site += self.write_gpus(&utils, every, folder, &mut rng)?.as_str();
            for (name, every, columns) in self.tables() {
                site += self.write_table((name, every), &columns, &utils, folder, &mut rng)?.as_str();
            }
        }
        Ok(std::fs::write(folder.join("site.yaml"), site)?)
    }

    fn entities(self) -> Result<String> {
        let (mut feeds, mut racks, mut nodes) = (String::new(), String::new(), String::new());
        for side in ["a", "b"] {
            for pair in 0..self.racks.div_ceil(RACKS_PER_ROW * ROWS_PER_UPS_PAIR) {
                writeln!(feeds, "  - {{ id: ups-{side}{pair}, limit: 2.4 MW }}")?;
            }
            for row in 0..self.racks.div_ceil(RACKS_PER_ROW) {
                let ups = row / ROWS_PER_UPS_PAIR;
                writeln!(feeds, "  - {{ id: bus-{side}{row}, parent: ups-{side}{ups}, limit: 400 kW }}")?;
            }
            for rack in 0..self.racks {
                let (row, rating) =
                    (rack / RACKS_PER_ROW, "limit: 63 A, voltage: 415 V, phases: 3, power_factor: 0.99");
                writeln!(feeds, "  - {{ id: pdu-{side}{rack}, parent: bus-{side}{row}, {rating} }}")?;
            }
        }
        for rack in 0..self.racks {
            let (first, last) = (rack * NODES_PER_RACK, (rack + 1) * NODES_PER_RACK - 1);
            let feeds = format!("feeds: [pdu-a{rack}, pdu-b{rack}]");
            writeln!(
                racks,
                "  - {{ id: r{rack}, {feeds}, cooling_loop: room, inlet_temp: {{ max: 32 C }} }}"
            )?;
            let gpus = "gpu_clock: 1980 MHz, gpu_cap: { min: 200 W, max: 700 W }, gpu_temp: { max: 87 C }";
            writeln!(
                nodes,
                "  - {{ id: 'n[{first}-{last}]', rack: r{rack}, gpus: 8, overhead: 3 kW, {gpus} }}"
            )?;
        }
        let room = "cooling_loops:\n  - { id: room, medium: air, supply_temp: { min: 16 C, max: 27 C } }\n";
        let contract = self.racks * 45;
        Ok(format!(
            "name: hall\ncontracted_power: {contract} kW\nfeeds:\n{feeds}{room}racks:\n{racks}nodes:\n{nodes}"
        ))
    }

    /// Each job takes the nodes that are free first. A third of the jobs take only part of one node.
    fn schedule(self, rng: &mut Rng) -> Vec<Job> {
        let nodes = self.racks * NODES_PER_RACK;
        let sizes = [1, 1, 1, 1, 1, 1, 2, 2, 4, 8, 16];
        let mean_size = sizes.iter().sum::<usize>() as f64 / sizes.len() as f64;
        let mean_length = OCCUPANCY * (nodes * self.days * DAY) as f64 / (self.jobs as f64 * mean_size);
        let mut free: std::collections::BTreeSet<(usize, usize)> = (0..nodes).map(|node| (0, node)).collect();
        let job = |index: usize| {
            let size = sizes[rng.usize(..sizes.len())];
            let taken: Vec<_> = (0..size).filter_map(|_| free.pop_first()).collect();
            let submitted = index * self.days * DAY / self.jobs;
            let start = (submitted + rng.usize(..600)).max(taken[size - 1].0);
            let end = start + 1 + (mean_length * 2.0 * rng.f64()) as usize;
            free.extend(taken.iter().map(|&(_, node)| (end, node)));
            let gpus = if size == 1 && rng.f64() < 0.6 { 1 << rng.usize(..3) } else { size * GPUS_PER_NODE };
            let nodes = taken.into_iter().map(|(_, node)| node).collect();
            Job { nodes, gpus, submitted, start, end, util: 0.5 + 0.5 * rng.f64() }
        };
        (0..self.jobs).map(job).collect()
    }

    /// By minute and node, how many of its GPUs work, and their utilisation.
    fn node_utils(self, jobs: &[Job]) -> Vec<Vec<(u8, f32)>> {
        let mut minutes = vec![vec![(0, 0.0); self.racks * NODES_PER_RACK]; self.days * DAY / 60];
        for job in jobs {
            for minute in minutes.iter_mut().take(job.end.div_ceil(60)).skip(job.start.div_ceil(60)) {
                job.nodes
                    .iter()
                    .for_each(|&node| minute[node] = (job.gpus.min(GPUS_PER_NODE) as u8, job.util as f32));
            }
        }
        minutes
    }

    fn write_gpus(
        self,
        utils: &[Vec<(u8, f32)>],
        every: usize,
        folder: &Path,
        rng: &mut Rng,
    ) -> Result<String> {
        let mut file = BufWriter::new(File::create(folder.join("gpus.csv"))?);
        writeln!(file, "time,gpu,power,temp,util,clock")?;
        for second in (0..self.days * DAY).step_by(every) {
            for (node, &(working, util)) in utils[second / 60].iter().enumerate() {
                for gpu in 0..GPUS_PER_NODE {
                    let util =
                        if gpu < working.into() { f64::from(util) * (1.0 - 0.04 * rng.f64()) } else { 0.0 };
                    let (watts, clock) = (gpu_watts(util), if util > 0.0 { 1980 } else { 345 });
                    let (time, temp, util) =
                        (START + second, (26.0 + 0.06 * watts) as u32, (util * 100.0) as u32);
                    writeln!(file, "{time},n{node}/gpu{gpu},{},{temp},{util},{clock}", watts as u32)?;
                }
            }
        }
        file.flush()?;
        let last = self.racks * NODES_PER_RACK - 1;
        let points = [("power", "W"), ("temp", "C"), ("util", "'%'"), ("clock", "MHz")].map(|(signal, unit)| {
            format!("      n[0-{last}]/gpu[0-7].{signal}: {{ name: '{{id}}', column: {signal}, unit: {unit} }}\n")
        });
        let layout = "    time: { column: time, unit: s }\n    long: { point: gpu }\n";
        Ok(format!(
            "  - id: gpus\n    kind: csv\n    path: gpus.csv\n{layout}    points:\n{}",
            points.concat()
        ))
    }

    /// Each file's name, interval and columns.
    fn tables(self) -> Vec<(&'static str, usize, Vec<Column>)> {
        let column = |point: String, unit, racks: std::ops::Range<usize>, base, per_watt| Column {
            point,
            unit,
            racks: racks.start..racks.end.min(self.racks),
            base,
            per_watt,
        };
        let (mut meters, mut pdus, mut building) = (Vec::new(), Vec::new(), Vec::new());
        for side in ["a", "b"] {
            for (kind, size) in [("ups", RACKS_PER_ROW * ROWS_PER_UPS_PAIR), ("bus", RACKS_PER_ROW)] {
                let meter = |at| {
                    column(format!("{kind}-{side}{at}.power"), "kW", at * size..(at + 1) * size, 0.0, 5e-4)
                };
                meters.extend((0..self.racks.div_ceil(size)).map(meter));
            }
            for rack in 0..self.racks {
                pdus.push(column(format!("pdu-{side}{rack}.power"), "W", rack..rack + 1, 0.0, 0.5));
                let phase =
                    |at| column(format!("pdu-{side}{rack}.current_l{at}"), "A", rack..rack + 1, 0.0, 7.03e-4);
                pdus.extend((1..=3).map(phase));
            }
        }
        let first_ups = vec![meters.remove(0)];
        meters.push(column("site.it_power".into(), "kW", 0..self.racks, 0.0, 1e-3));
        meters.push(column("site.power".into(), "kW", 0..self.racks, 100.0, 1.2e-3));
        building.push(column("room.supply_temp".into(), "C", 0..0, 21.0, 0.0));
        building.extend(
            (0..self.racks)
                .map(|rack| column(format!("r{rack}.inlet_temp"), "C", rack..rack + 1, 22.0, 5e-5)),
        );
        let mut tables = vec![("meters", 60, meters), ("ups", self.first_ups_every, first_ups)];
        if self.has_rack_sensors {
            tables.extend([("pdus", 300, pdus), ("building", 300, building)]);
        }
        tables
    }

    fn write_table(
        self,
        (name, every): (&str, usize),
        columns: &[Column],
        utils: &[Vec<(u8, f32)>],
        folder: &Path,
        rng: &mut Rng,
    ) -> Result<String> {
        let mut file = BufWriter::new(File::create(folder.join(format!("{name}.csv")))?);
        writeln!(
            file,
            "time,{}",
            Vec::from_iter(columns.iter().map(|column| column.point.as_str())).join(",")
        )?;
        let mut loads = Vec::new();
        for second in (0..self.days * DAY).step_by(every) {
            if second % 60 == 0 {
                let racks: Vec<f64> = utils[second / 60].chunks(NODES_PER_RACK).map(rack_watts).collect();
                loads =
                    columns.iter().map(|column| racks[column.racks.clone()].iter().sum::<f64>()).collect();
            }
            write!(file, "{}", date(second))?;
            for (column, load) in columns.iter().zip(&loads) {
                write!(file, ",{:.1}", column.base + column.per_watt * load * (0.995 + 0.01 * rng.f64()))?;
            }
            writeln!(file)?;
        }
        file.flush()?;
        let points = columns.iter().map(|Column { point, unit, .. }| {
            format!("      {point}: {{ column: {point}, unit: {unit} }}\n")
        });
        let source =
            format!("  - id: {name}\n    kind: csv\n    path: {name}.csv\n    time: {{ column: time }}\n");
        Ok(format!("{source}    points:\n{}", points.collect::<String>()))
    }
}

fn gpu_watts(util: f64) -> f64 {
    80.0 + 580.0 * util
}

fn rack_watts(nodes: &[(u8, f32)]) -> f64 {
    let node = |&(working, util): &(u8, f32)| {
        2500.0
            + f64::from(working) * gpu_watts(util.into())
            + (GPUS_PER_NODE as f64 - f64::from(working)) * gpu_watts(0.0)
    };
    nodes.iter().map(node).sum()
}

/// A time without its zone, as Slurm and most meters write it.
fn date(second: usize) -> String {
    (Time(0) + Span::seconds((START + second) as i64)).to_string().trim_end_matches('Z').into()
}

fn write_sacct(jobs: &[Job], path: &Path) -> Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    writeln!(file, "JobID|Account|State|Submit|Start|End|ReqTRES|AllocTRES|NodeList")?;
    for (id, job) in jobs.iter().enumerate() {
        let times = [job.submitted, job.start, job.end].map(date).join("|");
        let resources = format!("gres/gpu={},node={}", job.gpus, job.nodes.len());
        let nodes = Vec::from_iter(job.nodes.iter().map(|node| format!("n{node}"))).join(",");
        writeln!(file, "{}|team-{}|COMPLETED|{times}|{resources}|{resources}|{nodes}", id + 1, id * id % 37)?;
    }
    Ok(file.flush()?)
}
