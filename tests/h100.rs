//! `assess` on recordings of a real H100, against what the job itself logged. With `--nocapture`, these print the table
//! of real runs in `docs/benchmarks.md`.

use std::collections::HashMap;

use serde_json::Value;

use crate::support::{Folder, project_file};

const PHASES: [&str; 6] = ["compute", "startup", "data_loading", "checkpoint", "sync", "redone"];
/// Each signal's column and unit.
const SIGNALS: [(&str, &str, &str); 9] = [
    ("power", "power_w", "W"),
    ("power_cap", "cap_w", "W"),
    ("temp", "temp_c", "C"),
    ("memory_temp", "memory_temp_c", "C"),
    ("clock", "clock_mhz", "MHz"),
    ("util", "util", "fraction"),
    ("memory_used", "memory_used_mib", "MiB"),
    ("sm_active", "sm_active", "fraction"),
    ("tensor_active", "tensor_active", "fraction"),
];

type Row = HashMap<String, String>;

fn rows(name: &str) -> Vec<Row> {
    let text = project_file(&format!("../shared/data/h100/{name}.csv"));
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

fn number(row: &Row, column: &str) -> f64 {
    row[column].parse().unwrap()
}

/// Assesses a run as if it had been read `every` so many seconds. The profiled shares are means over that time.
fn assess(run: &str, every: f64, is_profiled: bool) -> Value {
    let signals = || SIGNALS.iter().filter(|(signal, ..)| is_profiled || !signal.ends_with("_active"));
    let (phases, mut export) = (rows(&format!("{run}-phases")), "time".to_owned());
    signals().for_each(|(signal, ..)| export += &format!(",{signal}"));
    let interval = |row: &Row| (number(row, "time") / every).floor();
    for group in rows(&format!("{run}-gpu")).chunk_by(|a, b| interval(a) == interval(b)) {
        export += &format!("\n{}", (interval(&group[0]) + 1.0) * every);
        for (signal, column, _) in signals() {
            let used = if signal.ends_with("_active") { group } else { &group[group.len() - 1..] };
            let values: Vec<_> =
                used.iter().map(|row| number(row, column)).filter(|value| value.is_finite()).collect();
            export += &format!(",{}", values.iter().sum::<f64>() / values.len() as f64);
        }
    }
    let points =
        signals().map(|(signal, _, unit)| format!("n/gpu0.{signal}: {{ column: {signal}, unit: {unit} }}"));
    let site = format!(
        "name: one\nracks: [{{ id: r }}]
nodes: [{{ id: n, rack: r, gpus: 1, gpu_clock: 1980 MHz, gpu_cap: {{ max: 700 W }}, gpu_temp: {{ max: 85 C }}, gpu_memory_temp: {{ max: 95 C }} }}]
sources:
  - {{ id: jobs, kind: jobs, path: jobs.csv, time: {{ unit: s }}, columns: {{ id: id, start: start, end: end, nodes: nodes }} }}
  - {{ id: gpu, kind: csv, path: gpu.csv, time: {{ column: time, unit: s }}, points: {{ {} }} }}",
        Vec::from_iter(points).join(", ")
    );
    let jobs = format!(
        "id,start,end,nodes\n1,{:.0},{:.0},n\n",
        number(&phases[0], "start"),
        number(&phases[phases.len() - 1], "end")
    );
    Folder::with(&[("site.yaml", &site), ("gpu.csv", &export), ("jobs.csv", &jobs)])
        .run("assess site.yaml --json")
        .json(0)
}

/// The shares of [`PHASES`] in the job's own log, and the seconds of a checkpoint.
fn logged(run: &str) -> ([f64; 6], f64) {
    let phases = rows(&format!("{run}-phases"));
    let restart = phases.iter().rposition(|row| row["phase"] == "startup").unwrap();
    let mut seconds = [0.0; 6];
    for (index, row) in phases.iter().enumerate() {
        let was_lost = index < restart && number(row, "step") > number(&phases[restart], "step");
        let phase = if was_lost && row["phase"] == "compute" { "redone" } else { &row["phase"] };
        seconds[PHASES.iter().position(|&each| each == phase).unwrap()] +=
            number(row, "end") - number(row, "start");
    }
    let checkpoints = phases.iter().filter(|row| row["phase"] == "checkpoint").count();
    (seconds.map(|part| part / seconds.iter().sum::<f64>()), seconds[3] / checkpoints as f64)
}

#[test]
#[ignore = "needs the H100 recordings in ../shared/data"]
fn training_time_and_the_thermal_margin_match_two_real_runs() {
    let percent = |shares: [f64; 6]| shares.map(|share| format!("{:.1}", 100.0 * share)).join(" | ");
    let mut failures = Vec::new();
    for run in ["training", "bursty"] {
        let (truth, cost) = logged(run);
        println!("| `{run}` | the job's own log | {} | {cost:.1} s | 24 K |", percent(truth));
        for (every, is_profiled) in [(1.0, true), (5.0, true), (30.0, true), (1.0, false), (10.0, false)] {
            let result = assess(run, every, is_profiled);
            let (fleet, margin) = (&result["ett"]["fleet"], &result["signals"]["r.thermal_margin"]);
            let shares = PHASES.map(|phase| fleet["shares"][phase].as_f64().unwrap());
            let (found_cost, margin) =
                (fleet["checkpoint"]["cost_seconds"].as_f64(), margin["mean"].as_f64().unwrap());
            let [source, shown] = [
                format!("every {every} s{}", if is_profiled { "" } else { ", `util` alone" }),
                found_cost.map_or("none seen".into(), |seconds| format!("{seconds:.1} s")),
            ];
            println!("| | {source} | {} | {shown} | {margin:.0} K |", percent(shares));
            let is_close = shares.iter().zip(truth).all(|(found, truth)| (found - truth).abs() <= 0.05)
                && found_cost.is_some_and(|found| (found / cost - 1.0).abs() <= 0.25)
                && margin >= 17.0;
            let is_right = match is_profiled {
                true => is_close || every > 1.0,
                false => fleet["source"] == "upper_bound" && shares[0] >= truth[0],
            };
            let gives_advice = !fleet["checkpoint"]["advised_interval_seconds"].is_null();
            failures.extend((!is_right || gives_advice || margin > 25.0).then(|| format!("{run}, {source}")));
        }
    }
    assert_eq!(failures, [""; 0]);
}
