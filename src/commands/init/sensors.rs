//! Drafts a `csv` source: its times, its layout, and a point for each series that can be recognised.

use std::collections::{HashMap, HashSet};

use unstrand_adapters::files::survey::{self, Energy, Statistic, readable};
use unstrand_model::entity::EntityKind;
use unstrand_model::problem::FileError;
use unstrand_model::signal::Signal;
use unstrand_model::units::Dimension;

use super::Recognised;
use super::blanks::blank;
use super::draft::Draft;
use super::layout::Layout;
use super::meaning::{Meaning, id_from};
use super::points::{Point, Points};
use super::sample::Sample;
use super::series::{self, Found, Series};
use crate::yaml_lines::{Line, scalar, scalars};

/// A series, and what the draft may make of it.
#[derive(Clone)]
struct Candidate<'a> {
    series: &'a Series,
    /// The YAML keys that select it in the file, and its maximum if it has one.
    keys: String,
    /// Its name in the file.
    label: String,
    statistic: Statistic,
    meaning: Option<Meaning>,
    /// The largest of its first values.
    typical: f64,
}

pub(super) fn add(sample: &Sample, draft: &mut Draft) -> Result<Option<Recognised>, FileError> {
    let Some(layout) = Layout::of(sample) else { return Ok(None) };
    if layout.time.iter().any(|&column| survey::date(sample.name(column)).is_some()) {
        return Err(sample.table.header.error(
            "this file begins with readings; put its header above them, or for an nvidia-smi log write a source with `query`",
        ));
    }
    let found = series::find(sample, &layout)?;
    if found.series.is_empty() {
        return Err(sample
            .table
            .header
            .error("no row below this header has a time and a number; check the export"));
    }
    let names_of = |columns: &[usize]| {
        let names: Vec<_> = columns.iter().map(|&column| sample.table.header.unique_name(column)).collect();
        scalars(names.iter().map(String::as_str))
    };
    let time_key = format!("column: {}", names_of(&layout.time));
    let mut lines = Vec::from_iter(sample.time_line_with_zones(&layout.time[..1], vec![time_key.clone()])?);
    lines.extend(sample.decimal_line(&layout.values));
    let value = layout.value.filter(|_| !found.names.is_empty());
    let long = (!found.names.is_empty()).then(|| {
        let value = value.map_or(String::new(), |column| format!(", value: {}", names_of(&[column])));
        format!("long: {{ point: {}{value} }}", names_of(&found.names))
    });
    lines.extend(long.clone().map(|long| Line::new(long).guess("each row is of one point")));

    let value = value.map(|column| sample.table.header.unique_name(column));
    let mut candidates = candidates(sample, &found, value.as_deref(), layout.gpu);
    read_dp_as_dew_point(&mut candidates);
    share_common_supply(&mut candidates);
    let mut points = choose_points(sample, &layout, candidates, draft);
    let empty = layout
        .values
        .iter()
        .map(|&column| sample.table.header.unique_name(column))
        .filter(|_| value.is_none());
    let with_numbers: HashSet<_> = found.series.iter().map(|series| &series.column.key).collect();
    for name in empty.filter(|name| !with_numbers.contains(name)) {
        points.leave(&format!("column: {}", scalar(&name)), name.clone(), "it holds no number".into());
    }
    let (mapped, left) = draft.add_readings(sample, format!("{time_key} {long:?}"), lines, points);
    Ok(Some(Recognised {
        mapped,
        left,
        ..Recognised::as_format(if long.is_some() { "long" } else { "wide" })
    }))
}

/// `value` is the column that the source names for all points. A maximum is no candidate, but part of its mean's.
fn candidates<'a>(
    sample: &Sample,
    Found { names, series }: &'a Found,
    value: Option<&str>,
    gpu: Option<usize>,
) -> Vec<Candidate<'a>> {
    let name_of = |series: &Series| readable(&series.name.join("/")).into_owned();
    let label_of = |series: &Series| {
        let column = Some(series.column.key.clone()).filter(|key| Some(key.as_str()) != value);
        Some(name_of(series))
            .filter(|name| !name.is_empty())
            .into_iter()
            .chain(column)
            .collect::<Vec<_>>()
            .join(" ")
    };
    let maxima = survey::maxima(series.iter().map(|series| {
        let column = &series.column;
        if series.name.is_empty() {
            format!("{} {}", column.groups.join(" "), column.name)
        } else {
            label_of(series)
        }
    }));
    let mut is_maximum = vec![false; series.len()];
    maxima.iter().flatten().for_each(|&index| is_maximum[index] = true);
    // A GPU that idles in the first rows says nothing of the unit, but the others in its column do.
    let largest =
        |series: &Series| series.readings.iter().fold(0.0, |largest, reading| reading.1.max(largest));
    let mut of_column = HashMap::<_, f64>::new();
    for series in series {
        let known = of_column.entry(&series.column.key).or_default();
        *known = known.max(largest(series));
    }
    let gpu = names.iter().position(|&column| Some(column) == gpu);

    let candidate = |(one, maximum): (&'a Series, Option<usize>)| {
        let is_of_all = Some(one.column.key.as_str()) == value;
        let mut keys: Vec<_> =
            (!one.name.is_empty()).then(|| format!("name: {}", scalar(&name_of(one)))).into_iter().collect();
        keys.extend((!is_of_all).then(|| format!("column: {}", scalar(&one.column.key))));
        keys.extend(maximum.map(|index| match &series[index] {
            other if other.name == one.name => format!("max_column: {}", scalar(&other.column.key)),
            other => format!("max_name: {}", scalar(&name_of(other))),
        }));
        let label = label_of(one);
        Candidate {
            series: one,
            keys: keys.join(", "),
            statistic: Statistic::of(&label).0,
            meaning: meaning_of(sample, one, gpu, series.len() == 1),
            typical: if is_of_all { largest(one) } else { of_column[&one.column.key] },
            label,
        }
    };
    series.iter().zip(maxima).zip(is_maximum).filter(|each| !each.1).map(|each| candidate(each.0)).collect()
}

/// Where a series' own name gives only the quantity, its groups or the file's title may give the equipment.
/// `gpu` is the place of the GPU's number in the name.
fn meaning_of(sample: &Sample, series: &Series, gpu: Option<usize>, is_alone: bool) -> Option<Meaning> {
    let part =
        |(place, part): (usize, &String)| match part.trim_start_matches(|c: char| c.is_ascii_alphabetic()) {
            number if Some(place) == gpu && number.trim().parse::<u8>().is_ok() => {
                format!("gpu{}", number.trim())
            }
            _ => readable(part).into(),
        };
    let own: Vec<_> =
        series.name.iter().enumerate().map(part).chain(parts_of_selector(&series.column.name)).collect();
    let after = |first: &[String]| Meaning::of(&[first, &own].concat(), series.unit.as_deref());
    let (groups, title) = (&series.column.groups[..], Vec::from_iter(sample.title()));
    let is_repeated = series.column.key != series.column.name;
    let mut meanings = [if is_repeated { groups } else { &[] }, groups, &title].map(after);
    // Repeated names without groups are told apart only by their numbers.
    if let Some((meaning, (_, number))) =
        meanings[0].as_mut().zip(series.column.key.rsplit_once('#')).filter(|_| is_repeated)
    {
        meaning.entity = id_from(&format!(
            "{} {number}",
            if meaning.entity.is_empty() { &sample.stem } else { &meaning.entity }
        ));
    }
    let names_equipment = |meaning: &&Meaning| !meaning.entity.is_empty() || meaning.kind == EntityKind::Site;
    let best = meanings.iter().flatten().find(names_equipment).or(meanings.iter().flatten().next()).cloned();
    // A file with a single series is often named after that series.
    let by_file = || {
        after(std::slice::from_ref(&sample.stem)).map(|meaning| Meaning { entity: String::new(), ..meaning })
    };
    best.or_else(|| by_file().filter(|_| is_alone))
}

/// Of a Prometheus series such as `power_watts{instance="pdu-1:161", job="snmp"}`, the metric and the labels that
/// name the equipment. Any other name stays whole.
fn parts_of_selector(name: &str) -> Vec<String> {
    let Some((metric, labels)) = name.strip_suffix('}').and_then(|open| open.split_once('{')) else {
        return vec![name.into()];
    };
    let labels: Vec<_> = labels.split(',').filter_map(|label| label.split_once('=')).collect();
    let value = |key: &str| {
        Some(labels.iter().find(|label| label.0.trim().eq_ignore_ascii_case(key))?.1.trim_matches('"'))
    };
    let metric = value("__name__").unwrap_or(metric).to_owned();
    let equipment = ["hostname", "node", "pdu", "device", "instance"].into_iter().find_map(value);
    let Some(equipment) = equipment.and_then(|address| address.split(':').next()) else {
        return vec![name.into()];
    };
    [equipment.to_owned()]
        .into_iter()
        .chain(value("gpu").map(|gpu| format!("gpu{gpu}")))
        .chain([metric])
        .collect()
}

/// A bare `DP` is a dew point beside a wet bulb, and otherwise a differential pressure.
fn read_dp_as_dew_point(candidates: &mut [Candidate]) {
    if candidates
        .iter()
        .filter_map(|each| each.meaning.as_ref())
        .any(|meaning| meaning.signal == Signal::WetBulb)
    {
        for meaning in candidates.iter_mut().filter_map(|each| each.meaning.as_mut()) {
            if meaning.signal == Signal::Dp && meaning.entity.is_empty() && meaning.unit.is_none() {
                (meaning.kind, meaning.signal) = (EntityKind::Site, Signal::DewPoint);
            }
        }
    }
}

/// A supply temperature that names no loop, or the loop `common`, is applied to every loop that has a return
/// temperature but no supply temperature.
fn share_common_supply(candidates: &mut Vec<Candidate>) {
    let loops_with = |signal: Signal| -> Vec<String> {
        let meanings = candidates.iter().filter_map(|each| each.meaning.as_ref());
        meanings
            .filter(|is| is.kind == EntityKind::CoolingLoop && is.signal == signal)
            .map(|is| is.entity.clone())
            .collect()
    };
    let (supplied, mut lacking) = (loops_with(Signal::SupplyTemp), loops_with(Signal::ReturnTemp));
    lacking.retain(|entity| !supplied.contains(entity));
    let is_common =
        |is: &Meaning| is.signal == Signal::SupplyTemp && ["", "common"].contains(&is.entity.as_str());
    let place = candidates.iter().position(|each| each.meaning.as_ref().is_some_and(is_common));
    if let Some(place) = place.filter(|_| !lacking.is_empty()) {
        let common = candidates.remove(place);
        candidates.extend(lacking.into_iter().map(|entity| Candidate {
            meaning: common.meaning.clone().map(|meaning| Meaning { entity, ..meaning }),
            ..common.clone()
        }));
    }
}

/// Of several series for one point, one with many readings is preferred, a power to an energy, and a mean to a maximum.
fn choose_points(
    sample: &Sample,
    layout: &Layout,
    mut candidates: Vec<Candidate>,
    draft: &mut Draft,
) -> Points {
    let most_readings = candidates.iter().map(|each| each.series.readings.len()).max().unwrap_or(0);
    candidates.sort_by_key(|each| {
        let is_sparse = each.series.readings.len() * 4 < most_readings;
        (
            is_sparse,
            each.meaning.as_ref().is_some_and(|meaning| meaning.is_energy),
            each.statistic == Statistic::Maximum,
        )
    });
    let has_power = candidates
        .iter()
        .filter_map(|each| each.meaning.as_ref())
        .any(|is| is.signal == Signal::Power && !is.is_energy);
    let time_names = layout.time.iter().map(|&column| sample.table.header.name(column).to_lowercase());
    let is_time_start =
        time_names.into_iter().any(|name| ["start", "begin", "from"].iter().any(|word| name.contains(word)));
    let mut points = Points::default();
    for candidate in &candidates {
        let Candidate { keys, label, .. } = candidate;
        let mut leave = |why: &str| points.leave(keys, label.clone(), why.into());
        match &candidate.meaning {
            _ if candidate.statistic == Statistic::Minimum => leave("it is a minimum, which nothing needs"),
            None => leave("its name is not that of a known signal"),
            Some(meaning) if meaning.is_energy && meaning.entity.is_empty() && has_power => {
                leave("it names no equipment, and may be the energy of a power that is read")
            }
            Some(meaning) => {
                let id =
                    if meaning.entity.is_empty() { id_from(&sample.stem) } else { meaning.entity.clone() };
                let entity = draft.entity(meaning.kind, &id, meaning.gpu);
                if meaning.is_of_air {
                    draft.air_loops.insert(entity.clone());
                }
                points.add(point(candidate, meaning, entity, is_time_start));
            }
        }
    }
    // A source needs a point, so the user has to name one.
    if points.is_empty()
        && let Some(first) =
            candidates.iter().find(|each| each.statistic != Statistic::Minimum).or(candidates.first())
    {
        points.ask_for(&first.keys, draft.stand_in_feed());
    }
    points
}

fn point(candidate: &Candidate, meaning: &Meaning, entity: String, is_time_start: bool) -> Point {
    let Candidate { series, keys, label, typical, .. } = candidate;
    let dimension = meaning.signal.dimension();
    let line = Line::default().guess("what it measures, from its name");
    let is_flag = matches!(meaning.signal, Signal::ThermalThrottle | Signal::PowerThrottle);
    // The stand-in is so small that no value is impossible, whatever its true unit.
    let unknown = || blank(&format!("{}, scale: 1e-9", scalar(dimension.symbol())));
    let (mut unit, mut line) = match (&meaning.unit, meaning.likely_unit(*typical)) {
        (Some(unit), _) => (scalar(unit), line),
        _ if is_flag => ("fraction".into(), line),
        (None, Some(unit)) => (scalar(unit), line.guess("its unit, from its size")),
        (None, None) if meaning.is_relative && dimension == Dimension::Power => {
            (unknown(), line.need("it is a share of some capacity, so give that as `scale`, and its unit"))
        }
        (None, None) => (unknown(), line.need(dimension.choices())),
    };
    if meaning.is_energy {
        let mut readings = series.readings.clone();
        // The times are on the local clock, which steps back once when summer time ends.
        if readings.windows(2).filter(|pair| pair[1].0 < pair[0].0).count() > 1 {
            readings.sort_by_key(|reading| reading.0);
        }
        let is_of_interval = survey::words(label).iter().any(|word| word == "interval");
        let kind;
        (kind, line) = match Energy::shown_by(&readings) {
            Some(Energy::Counter) if !is_of_interval => {
                ("counter".into(), line.guess("a running total, since it keeps rising"))
            }
            Some(_) if is_time_start => {
                ("interval_start".into(), line.guess("each row's energy is that of the interval after it"))
            }
            Some(_) => {
                ("interval_end".into(), line.guess("each row's energy is that of the interval before it"))
            }
            None => (
                blank("interval_end"),
                line.need("counter for a running total, or interval_start or interval_end"),
            ),
        };
        unit += &format!(", energy: {kind}");
    }
    if keys.contains(", max_") {
        line = line.guess("its peaks come from the maximum");
    }
    Point {
        entity,
        signal: meaning.signal.name(),
        keys: keys.clone(),
        unit,
        is_maximum: candidate.statistic == Statistic::Maximum,
        label: label.clone(),
        remarks: line,
    }
}
