//! A campaign run's hall: small, liquid-cooled, and with more nodes than its feeds carry uncapped.

use std::fmt::Write;
use std::path::Path;

use unstrand_controller::problem::FileErrors;
use unstrand_controller::yaml::Document;

use crate::plant::dice::{Dice, Stream};
use crate::scenario::Scenario;

/// Windows and steps are short, so that control has won its gain within the first minutes of a run.
const PARAMS: &str =
    "{ sth: { window: 1m }, lcfm: { window: 1m, follow: 1m }, pds: { window: 2m }, pcb: { window: 2m } }";

pub(super) fn draw(seed: u64) -> Result<Scenario, FileErrors> {
    let mut dice = Dice::new(seed, Stream::Design);
    let rows = 1 + dice.below(2);
    let per_rack = if rows == 1 { 4 + dice.below(5) } else { 2 + dice.below(7) };
    let safe = 480 + 10 * dice.below(9);
    // A row's safe caps fit its feeds with at most 1% to spare.
    let limit = (2 * per_rack) as f64
        * (900.0 + 8.0 * safe as f64 * (1.0 + 600.0 / 5600.0))
        * dice.between(1.001, 1.01);
    let (whole, flow) = (limit * rows as f64 + 1.0, 2 * per_rack * 9);
    let caps = if dice.chance(0.6) { "power_mode: measured" } else { "share: true" };
    let dp = if dice.chance(0.3) { ", dp: { min: 100 kPa, max: 250 kPa, safe: 250 kPa }" } else { "" };

    let [mut feeds, mut loops, mut racks, mut nodes] = [const { String::new() }; 4];
    for row in 1..=rows {
        for side in ["a", "b"] {
            _ = write!(feeds, ", {{ id: pdu-{row}{side}, parent: ups-{side}, limit: {limit:.0} W }}");
            _ = write!(
                racks,
                "{{ id: r{row}{side}, feeds: [pdu-{row}a, pdu-{row}b], cooling_loop: cdu-{row} }}, "
            );
            _ = write!(
                nodes,
                "{{ id: 'n{row}{side}[1-{per_rack}]', rack: r{row}{side}, gpus: 8, overhead: 1.5 kW, idle_overhead: 900 W, gpu_clock: 1980 MHz, \
                 gpu_cap: {{ min: 200 W, max: 700 W, safe: {safe} W }}, gpu_temp: {{ max: 85 C }} }}, "
            );
        }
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
  feeds: [{{ id: ups-a, limit: {whole:.0} W }}, {{ id: ups-b, limit: {whole:.0} W }}{feeds}]
  cooling_loops: [{{ id: facility, supply_temp: {{ min: 7 C, max: 24 C, safe: 9 C }}, flow: {{ max: {} L/min }} }}{loops}]
  racks: [{racks}]
  nodes: [{nodes}]
  params: {PARAMS}
  act:
    power_cap: {{ mode: auto, {caps} }}
    supply_temp: {{ mode: auto, step: 2 K, every: 20s }}
    flow: {{ mode: auto, only: ['cdu-[1-{rows}]'], step: {} L/min, every: 20s }}
weather: {{ dew_point: {:.1} C }}
nodes: {{ 'n[1-{rows}]a[1-{per_rack}]': {{ gpu_cap: {safe} W }}, 'n[1-{rows}]b[1-{per_rack}]': {{ gpu_cap: {safe} W }} }}
workloads: [{{ load: 1.3, inference: 0.6, offered: [0.4, 0.8], job_length: 8h, gpu_hours_per_failure: 1000 }}]",
        flow * rows,
        flow / 10,
        dice.between(12.0, 17.0),
    );
    Scenario::from_document(&Document::parse(Path::new("campaign.yaml"), text)?)
}
