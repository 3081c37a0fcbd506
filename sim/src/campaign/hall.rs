//! Generates the hall for a campaign run. It is small and liquid-cooled, uses any power scheme, and has more
//! nodes than its feeds could carry uncapped.

use std::fmt::Write;
use std::path::Path;

use unstrand_model::problem::FileErrors;
use unstrand_model::yaml::Document;

use crate::plant::rng::{Rng, Stream};
use crate::scenario::Scenario;
use crate::scheme::{Scheme, letter};

/// Policy windows and setpoint steps are short, so that control reaches its full gain within the first
/// minutes of a run.
const PARAMS: &str =
    "{ sth: { window: 1m }, lcfm: { window: 1m, follow: 1m }, pds: { window: 2m }, pcb: { window: 2m } }";

pub(super) fn draw(seed: u64) -> Result<Scenario, FileErrors> {
    let (mut rng, mut wiring) = (Rng::new(seed, Stream::Design), Rng::new(seed, Stream::Scheme));
    let scheme = [
        Scheme::Single,
        Scheme::Pair,
        Scheme::Pair,
        Scheme::Catcher,
        Scheme::Distributed(4),
        Scheme::Distributed(5),
    ][wiring.below(6)];
    let rows = 1 + rng.below(2);
    let per_row = 2 * if rows == 1 { 4 + rng.below(5) } else { 2 + rng.below(7) };
    let safe = 480 + 10 * rng.below(9);
    let slack = rng.between(1.001, 1.01);
    let caps = if rng.chance(0.6) { "power_mode: measured" } else { "share: true" };
    let dp = if rng.chance(0.3) { ", dp: { min: 100 kPa, max: 250 kPa, safe: 250 kPa }" } else { "" };

    // A block is the racks on one set of UPS. Each row has one or more, and one loop.
    let blocks = scheme.blocks(if scheme == Scheme::Catcher { 2 * rows } else { rows });
    let racks_in_block = if blocks.len() == rows { 2 } else { 1 };
    let per_rack = (per_row * rows).div_ceil(blocks.len() * racks_in_block);
    let flow = racks_in_block * per_rack * blocks.len() / rows * 9;
    // The safe caps fit every feed with at most 1% to spare.
    let block_limit =
        (racks_in_block * per_rack) as f64 * (900.0 + 8.0 * safe as f64 * (1.0 + 600.0 / 5600.0)) * slack;
    let efficiency = if wiring.chance(0.3) { 0.96 } else { 1.0 };

    let [mut feeds, mut loops, mut racks, mut nodes, mut node_caps] = [const { String::new() }; 5];
    for (unit, carried) in scheme.worst_loads(&blocks).into_iter().enumerate() {
        let (limit, role) = (carried * block_limit / efficiency + 1.0, scheme.role(unit, &blocks));
        _ = write!(feeds, "{{ id: ups-{}, limit: {limit:.0} W{role} }}, ", letter(unit));
    }
    for (index, units) in blocks.iter().enumerate() {
        let (block, row) = (index + 1, index * rows / blocks.len() + 1);
        let pdus: Vec<_> = units.iter().map(|&unit| format!("pdu-{block}{}", letter(unit))).collect();
        for (pdu, &unit) in pdus.iter().zip(units) {
            _ = write!(
                feeds,
                "{{ id: {pdu}, parent: ups-{}, limit: {block_limit:.0} W, efficiency: {efficiency} }}, ",
                letter(unit)
            );
        }
        for rack in (0..racks_in_block).map(|place| format!("{block}{}", letter(place))) {
            _ = write!(racks, "{{ id: r{rack}, feeds: [{}], cooling_loop: cdu-{row} }}, ", pdus.join(", "));
            _ = write!(
                nodes,
                "{{ id: 'n{rack}[1-{per_rack}]', rack: r{rack}, gpus: 8, overhead: 1.5 kW, idle_overhead: 900 W, gpu_clock: 1980 MHz, \
                 gpu_cap: {{ min: 200 W, max: 700 W, safe: {safe} W }}, gpu_temp: {{ max: 85 C }}, \
                 gpu_memory_temp: {{ max: 95 C }} }}, "
            );
            _ = write!(node_caps, "'n{rack}[1-{per_rack}]': {{ gpu_cap: {safe} W }}, ");
        }
    }
    for row in 1..=rows {
        _ = write!(
            loops,
            ", {{ id: cdu-{row}, parent: facility, coolant: pg25, supply_temp: {{ min: 12 C, max: 45 C, safe: 22 C }}, \
             return_temp: {{ max: 65 C }}, flow: {{ min: {} L/min, max: {flow} L/min, safe: {flow} L/min }}{dp} }}",
            flow * 4 / 10
        );
    }
    let text = format!(
        "duration: 30m
site:
  name: run-{seed}
  feeds: [{feeds}]
  cooling_loops: [{{ id: facility, supply_temp: {{ min: 7 C, max: 24 C, safe: 9 C }}, flow: {{ max: {} L/min }} }}{loops}]
  racks: [{racks}]
  nodes: [{nodes}]
  params: {PARAMS}
  act:
    power_cap: {{ mode: auto, {caps} }}
    supply_temp: {{ mode: auto, step: 2 K, every: 20s }}
    flow: {{ mode: auto, only: ['cdu-[1-{rows}]'], step: {} L/min, every: 20s }}
weather: {{ dew_point: {:.1} C }}
nodes: {{ {node_caps} }}
workloads: [{{ load: 1.3, inference: 0.6, offered: [0.4, 0.8], job_length: 8h, gpu_hours_per_failure: 1000 }}]",
        flow * rows,
        flow / 10,
        rng.between(12.0, 17.0),
    );
    Scenario::from_document(&Document::parse(Path::new("campaign.yaml"), text)?)
}
