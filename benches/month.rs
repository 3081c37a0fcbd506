//! `assess` on a month of one-minute data for 1,000 points, and on a tenth of that. It prints time and peak
//! memory.
//!
//! Arguments select the cases whose names contain one of them. The files take up to 2 GB in the temporary
//! folder.

mod cost;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use unstrand_model::time::{Span, Time};

use self::cost::Cost;

/// 2026-03-01T00:00:00Z.
const START: Time = Time(1_772_323_200_000);
const POINTS: usize = 1000;
const MINUTES_A_DAY: usize = 24 * 60;

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    Wide,
    /// Wide, with numbers at full precision, as a script would write them.
    WideUnrounded,
    Long,
    /// Long and sorted by point, with each point sampled at its own second of the minute, as a historian
    /// would export them.
    LongByPoint,
}

struct Site {
    entities: String,
    /// Each point's name, unit and usual value.
    points: Vec<(String, &'static str, f64)>,
}

fn main() -> Result<()> {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    println!(
        "| case | file | 30 days | CPU | peak memory | CPU for 3 days | ratio |\n|---|---|---|---|---|---|---|"
    );
    for (name, site, layout) in [
        ("hall, wide", hall(), Layout::Wide),
        ("hall, wide, unrounded", hall(), Layout::WideUnrounded),
        ("hall, long", hall(), Layout::Long),
        ("hall, long, by point", hall(), Layout::LongByPoint),
        ("1,000 feeds, wide", feeds(), Layout::Wide),
    ] {
        if !wanted.is_empty() && !wanted.iter().any(|word| name.contains(word)) {
            continue;
        }
        ensure!(site.points.len() == POINTS, "{name} has {} points", site.points.len());
        let folder = tempfile::tempdir()?;
        let (tenth, month) =
            (assess(&site, layout, 3, folder.path())?, assess(&site, layout, 30, folder.path())?);
        println!(
            "| {name} | {:.0} MB | {:.1} s | {:.1} s | {:.0} MB | {:.2} s | {:.1} |",
            folder.path().join("month.csv").metadata()?.len() as f64 / 1e6,
            month.seconds,
            month.cpu_seconds,
            month.megabytes,
            tenth.cpu_seconds,
            month.cpu_seconds / tenth.cpu_seconds,
        );
    }
    Ok(())
}

/// 8 UPSs and 88 PDUs in redundant pairs, 264 racks on 44 loops, and the 80 GPUs of ten nodes.
fn hall() -> Site {
    let (mut feeds, mut loops, mut racks, mut nodes) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let mut points = vec![
        ("site.power".into(), "kW", 9500.0),
        ("site.it_power".into(), "kW", 7920.0),
        ("site.wet_bulb".into(), "C", 14.0),
        ("site.dew_point".into(), "C", 9.0),
    ];
    for ups in (0..4).flat_map(|pair| ["a", "b"].map(|side| format!("ups-{pair}{side}"))) {
        feeds.push(format!("{{ id: {ups}, limit: 3 MW }}"));
        points.push((format!("{ups}.power"), "kW", 990.0));
    }
    for row in 0..44 {
        for side in ["a", "b"] {
            feeds.push(format!("{{ id: pdu-{row}{side}, parent: ups-{}{side}, limit: 260 kW }}", row / 11));
            points.push((format!("pdu-{row}{side}.power"), "kW", 90.0));
        }
        loops.push(format!(
            "{{ id: cdu-{row}, supply_temp: {{ min: 16 C, max: 32 C }}, return_temp: {{ max: 50 C }}, flow: {{ min: 100 L/min, max: 600 L/min }} }}"
        ));
        let signals = [("supply_temp", "C", 20.0), ("return_temp", "C", 26.0), ("flow", "L/min", 430.0)];
        points.extend(signals.map(|(signal, unit, usual)| (format!("cdu-{row}.{signal}"), unit, usual)));
        for rack in row * 6..row * 6 + 6 {
            racks.push(format!(
                "{{ id: r{rack}, feeds: [pdu-{row}a, pdu-{row}b], cooling_loop: cdu-{row}, other_load: 34 kW, inlet_temp: {{ max: 27 C }} }}"
            ));
            points
                .extend([(format!("r{rack}.power"), "kW", 30.0), (format!("r{rack}.inlet_temp"), "C", 22.0)]);
        }
    }
    for node in 0..10 {
        nodes.push(format!(
            "{{ id: n{node}, rack: r{node}, gpus: 8, overhead: 2.4 kW, gpu_cap: {{ min: 200 W, max: 700 W }}, gpu_temp: {{ max: 85 C }} }}"
        ));
        for gpu in 0..8 {
            let signals = [("power", "W", 560.0), ("temp", "C", 62.0), ("util", "%", 85.0)];
            points.extend(
                signals.map(|(signal, unit, usual)| (format!("n{node}/gpu{gpu}.{signal}"), unit, usual)),
            );
        }
    }
    let lists = [("feeds", feeds), ("cooling_loops", loops), ("racks", racks), ("nodes", nodes)];
    Site { entities: lists.map(|(key, items)| format!("{key}: [{}]\n", items.join(", "))).concat(), points }
}

/// 40 UPSs with 24 PDUs each.
fn feeds() -> Site {
    let (mut entities, mut points) = (String::from("feeds:\n"), Vec::new());
    for ups in 0..40 {
        entities += format!("  - {{ id: ups-{ups}, limit: 2.4 MW }}\n").as_str();
        points.push((format!("ups-{ups}.power"), "kW", 24.0 * 70.0));
        for pdu in 0..24 {
            entities += format!("  - {{ id: pdu-{ups}-{pdu}, parent: ups-{ups}, limit: 120 kW }}\n").as_str();
            points.push((format!("pdu-{ups}-{pdu}.power"), "kW", 70.0));
        }
    }
    Site { entities, points }
}

fn assess(site: &Site, layout: Layout, days: usize, folder: &Path) -> Result<Cost> {
    let is_long = matches!(layout, Layout::Long | Layout::LongByPoint);
    let (long, key) =
        if is_long { ("    long: { point: point, value: value }\n", "name") } else { ("", "column") };
    let points = site
        .points
        .iter()
        .map(|(name, unit, _)| format!("      {name}: {{ {key}: {name}, unit: '{unit}' }}\n"));
    let source = format!(
        "  - id: month\n    kind: csv\n    path: month.csv\n    time: {{ column: time }}\n{long}    points:\n"
    );
    let text = format!(
        "name: month\ncontracted_power: 90 MW\n{}sources:\n{source}{}",
        site.entities,
        points.collect::<String>()
    );
    std::fs::write(folder.join("site.yaml"), text)?;
    write_readings(site, layout, days * MINUTES_A_DAY, &folder.join("month.csv"))?;

    let mut command = Command::new(env!("CARGO_BIN_EXE_unstrand"));
    command.args(["assess", "site.yaml", "--json"]).current_dir(folder);
    let cost = Cost::of(command.stdout(File::create(folder.join("result.json"))?))?;

    let result: serde_json::Value = serde_json::from_slice(&std::fs::read(folder.join("result.json"))?)?;
    let is_whole = |name: &str| result["signals"][name]["samples"] == days * MINUTES_A_DAY;
    ensure!(site.points.iter().all(|(name, ..)| is_whole(name)), "not every reading was assessed");
    ensure!(result["findings"][0].is_object(), "nothing was found, though the feeds have room");
    Ok(cost)
}

/// Each value swings by 5% over the day, with 4% of noise.
fn write_readings(site: &Site, layout: Layout, minutes: usize, path: &Path) -> Result<()> {
    let (mut file, mut rng) = (BufWriter::new(File::create(path)?), fastrand::Rng::with_seed(1));
    let mut value = |minute: usize, usual: f64| {
        let daily = (minute as f64 / MINUTES_A_DAY as f64 * std::f64::consts::TAU).sin();
        let value = usual * (1.0 + 0.05 * daily + 0.04 * (rng.f64() - 0.5));
        if layout == Layout::WideUnrounded { value } else { (value * 100.0).round() / 100.0 }
    };
    let time = |minute: usize, second: usize| START + Span::seconds((minute * 60 + second) as i64);
    match layout {
        Layout::Wide | Layout::WideUnrounded => {
            writeln!(
                file,
                "time,{}",
                site.points.iter().map(|point| point.0.as_str()).collect::<Vec<_>>().join(",")
            )?;
            for minute in 0..minutes {
                write!(file, "{}", time(minute, 0))?;
                site.points.iter().try_for_each(|point| write!(file, ",{}", value(minute, point.2)))?;
                writeln!(file)?;
            }
        }
        Layout::Long => {
            writeln!(file, "time,point,value")?;
            for minute in 0..minutes {
                let time = time(minute, 0).to_string();
                site.points.iter().try_for_each(|(name, _, usual)| {
                    writeln!(file, "{time},{name},{}", value(minute, *usual))
                })?;
            }
        }
        Layout::LongByPoint => {
            writeln!(file, "time,point,value")?;
            for (index, (name, _, usual)) in site.points.iter().enumerate() {
                (0..minutes).try_for_each(|minute| {
                    writeln!(file, "{},{name},{}", time(minute, index % 60), value(minute, *usual))
                })?;
            }
        }
    }
    Ok(file.flush()?)
}
