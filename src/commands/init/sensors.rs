//! Drafts a `csv` source: its times, its layout, and a point for each column or name that can be recognised.

use std::collections::HashSet;

use indexmap::IndexMap;
use unstrand_adapters::files::survey::{self, Row};
use unstrand_model::entity::EntityKind;
use unstrand_model::problem::FileError;
use unstrand_model::signal::Signal;
use unstrand_model::units::Dimension;
use unstrand_model::yaml::PLACEHOLDER;

use super::draft::Draft;
use super::meaning::{Meaning, id_from};
use super::sample::Sample;
use crate::yaml_lines::{Line, scalar, scalars};

const MAX_POINTS: usize = 100_000;
const TIME_NAMES: &str = "timestamp time datetime date ts t epoch unixtime times timems";
const POINT_NAMES: &str = "point pointname pointid tag tagname sensor sensorid metric signal name series channel item topic device meter pdu rack id";
const GPU_NAMES: &str = "gpu gpuindex gpuid";
const VALUE_NAMES: &str = "value val reading presentvalue";

/// One series: a column of a wide file, or in a long file, one column of the rows that have the same name.
struct Series {
    /// The YAML keys that select this series in the file.
    keys: String,
    meaning: Option<Meaning>,
    typical: f64,
}

pub(super) fn add(sample: &Sample, draft: &mut Draft) -> Result<Option<&'static str>, FileError> {
    let Some(time) = time_columns(sample) else { return Ok(None) };
    let column_key = format!("column: {}", scalars(time.iter().map(|&column| sample.name(column))));
    let mut lines = vec![sample.time_line(&time[..1], vec![column_key])?];

    let says_good =
        |&column: &usize| sample.mostly(column, |cell| ["good", "ok"].contains(&&*survey::plain(cell)));
    let (unit, quality) = (
        sample.find("unit units uom engunit"),
        sample.find("quality").or(sample.find("status").filter(says_good)),
    );
    let others =
        sample.columns().filter(|column| !time.contains(column) && ![unit, quality].contains(&Some(*column)));
    let (mut values, texts): (Vec<_>, Vec<_>) = others.partition(|&column| {
        sample.numbers(column).next().is_some() || sample.cells(column).all(is_missing_value)
    });
    let is_long = !texts.is_empty() && (has_repeats(sample, &time) || sample.find(VALUE_NAMES).is_some());
    let named = sample.find(POINT_NAMES).filter(|column| texts.contains(column));
    let mut names: Vec<_> = match named {
        Some(named) if !has_repeats(sample, &[&time[..], &[named]].concat()) => vec![named],
        _ if is_long => texts
            .into_iter()
            .filter(|&column| Some(column) != sample.find("status note comment description"))
            .collect(),
        named => named.into_iter().collect(),
    };
    // If a node has several rows for one time, the GPU's index is part of the point's name and not a reading.
    if let Some(gpu) = sample
        .find(GPU_NAMES)
        .filter(|gpu| values.contains(gpu) && has_repeats(sample, &[&time[..], &names].concat()))
    {
        values.retain(|&column| column != gpu);
        names.push(gpu);
    }
    let mut series = if names.is_empty() {
        values.iter().map(|&column| wide_series(sample, column)).collect()
    } else {
        let value = sample.find(VALUE_NAMES);
        let mut keys = vec![format!("point: {}", scalars(names.iter().map(|&column| sample.name(column))))];
        keys.extend(value.map(|column| format!("value: {}", scalar(sample.name(column)))));
        keys.extend(quality.map(|column| format!("quality: {}", scalar(sample.name(column)))));
        lines.push(Line::new(format!("long: {{ {} }}", keys.join(", "))).guess("each row is of one point"));
        long_series(sample, &names, value.map_or(values, |value| vec![value]), unit)?
    };
    share_common_supply(&mut series);
    lines.push(Line::new("points:"));
    lines.extend(point_lines(sample, series, draft).into_iter().map(|line| line.indented(2)));
    draft.add_source(sample, "csv", lines);
    Ok(Some(if names.is_empty() { "wide" } else { "long" }))
}

fn is_missing_value(cell: &str) -> bool {
    ["n/a", "na", "#n/a", "nan", "null", "-"].iter().any(|marker| marker.eq_ignore_ascii_case(cell))
}

/// The columns that hold the time: either one column, or a date column and a time-of-day column.
fn time_columns(sample: &Sample) -> Option<Vec<usize>> {
    let Some(date) =
        sample.columns().find(|&column| sample.mostly(column, |cell| survey::date(cell).is_some()))
    else {
        return sample
            .find(TIME_NAMES)
            .filter(|&column| sample.numbers(column).next().is_some())
            .map(|column| vec![column]);
    };
    let is_clock = |cell: &str| {
        survey::date(&format!("2026-01-01 {cell}")).is_some_and(|date| date.has_clock) && cell.contains(':')
    };
    let lacks_clock =
        |cell: &str| survey::date(cell).is_none_or(|date| !date.has_clock) || cell.ends_with("00:00:00");
    let clock = sample
        .columns()
        .find(|&column| sample.mostly(column, is_clock))
        .filter(|_| sample.cells(date).all(lacks_clock));
    Some([date].into_iter().chain(clock).collect())
}

/// Whether at least a third of the rows repeat an earlier row's values in `columns`.
fn has_repeats(sample: &Sample, columns: &[usize]) -> bool {
    let keys =
        sample.rows.iter().map(|row| columns.iter().map(|&column| row.cell(column)).collect::<Vec<_>>());
    keys.collect::<HashSet<_>>().len() * 3 <= sample.rows.len() * 2
}

fn wide_series(sample: &Sample, column: usize) -> Series {
    let unit =
        sample.cells(column).find_map(survey::number).map(|number| number.1).filter(|unit| !unit.is_empty());
    // A file with a single series is often named after that series.
    let by_file = || {
        Meaning::of(&format!("{} {}", sample.name(column), sample.stem), unit)
            .filter(|_| sample.columns().count() == 2)
            .map(|meaning| Meaning { entity: String::new(), ..meaning })
    };
    Series {
        keys: format!("column: {}", scalar(sample.name(column))),
        meaning: Meaning::of(sample.name(column), unit).or_else(by_file),
        typical: sample.numbers(column).fold(0.0, f64::max),
    }
}

/// Reads the whole file, since its rows may be sorted by point.
fn long_series(
    sample: &Sample,
    names: &[usize],
    values: Vec<usize>,
    unit: Option<usize>,
) -> Result<Vec<Series>, FileError> {
    let (mut first_rows, mut name) = (IndexMap::<String, Row>::new(), String::new());
    sample.table.scan(|row| {
        name.clear();
        name.extend(names.iter().flat_map(|&column| ["/", row.cell(column)]).skip(1));
        if !first_rows.contains_key(&name)
            && !name.is_empty()
            && values.iter().any(|&column| survey::number(row.cell(column)).is_some())
        {
            first_rows.insert(name.clone(), row.clone());
        }
        if first_rows.len() * values.len() > MAX_POINTS {
            return Err(sample
                .table
                .error(row, format!("there are more than the limit of {MAX_POINTS} points; export fewer")));
        }
        Ok(true)
    })?;
    let has_value_column = sample.find(VALUE_NAMES).is_some();
    let is_by_gpu = sample.find(GPU_NAMES).is_some_and(|gpu| names.last() == Some(&gpu));
    let series = first_rows.iter().flat_map(|(name, row)| {
        values.iter().map(move |&column| {
            let (typical, cell_unit) = survey::number(row.cell(column)).unwrap_or_default();
            let unit = [cell_unit, unit.map_or("", |column| row.cell(column))]
                .into_iter()
                .find(|unit| !unit.is_empty());
            let (mut keys, mut label) = (format!("name: {}", scalar(name)), name.clone());
            if is_by_gpu {
                label.insert_str(name.rfind('/').map_or(0, |slash| slash + 1), "gpu");
            }
            if !has_value_column {
                keys += &format!(", column: {}", scalar(sample.name(column)));
                label += &format!(" {}", sample.name(column));
            }
            Series { keys, meaning: Meaning::of(&label, unit), typical }
        })
    });
    Ok(series.collect())
}

/// A supply temperature that names no loop, or the loop `common`, is applied to every loop that has a return
/// temperature but no supply temperature.
fn share_common_supply(series: &mut Vec<Series>) {
    let loops_with = |signal: Signal| -> Vec<String> {
        let meanings = series.iter().filter_map(|series| series.meaning.as_ref());
        meanings
            .filter(|is| is.kind == EntityKind::CoolingLoop && is.signal == signal)
            .map(|is| is.entity.clone())
            .collect()
    };
    let (supplied, mut lacking) = (loops_with(Signal::SupplyTemp), loops_with(Signal::ReturnTemp));
    lacking.retain(|entity| !supplied.contains(entity));
    let is_common =
        |is: &Meaning| is.signal == Signal::SupplyTemp && ["", "common"].contains(&is.entity.as_str());
    let place = series.iter().position(|series| series.meaning.as_ref().is_some_and(is_common));
    if let Some(place) = place.filter(|_| !lacking.is_empty()) {
        let Series { keys, meaning, typical } = series.remove(place);
        series.extend(lacking.into_iter().map(|entity| Series {
            keys: keys.clone(),
            meaning: meaning.clone().map(|meaning| Meaning { entity, ..meaning }),
            typical,
        }));
    }
}

fn point_lines(sample: &Sample, series: Vec<Series>, draft: &mut Draft) -> Vec<Line> {
    let (mut taken, mut lines, mut unmapped) = (HashSet::new(), Vec::new(), Vec::new());
    for Series { keys, meaning, typical } in series {
        let point = meaning.and_then(|meaning| {
            let id = if meaning.entity.is_empty() { id_from(&sample.stem) } else { meaning.entity.clone() };
            let name = format!("{}.{}", draft.entity(meaning.kind, &id, meaning.gpu), meaning.signal.name());
            taken.insert(name.clone()).then_some((name, meaning))
        });
        let Some((name, meaning)) = point else {
            unmapped.push(Line::new(format!("# ENTITY.SIGNAL: {{ {keys} }}")));
            continue;
        };
        let line = Line::default().guess("what it measures, from its name");
        let is_flag = matches!(meaning.signal, Signal::ThermalThrottle | Signal::PowerThrottle);
        let (unit, line) = match (&meaning.unit, meaning.likely_unit(typical)) {
            (Some(unit), _) => (scalar(unit), line),
            _ if is_flag => ("fraction".into(), line),
            (None, Some(unit)) => (scalar(unit), line.guess("its unit, from its size")),
            (None, None) if meaning.is_relative && meaning.signal.dimension() == Dimension::Power => (
                PLACEHOLDER.into(),
                line.need("it is a share of some capacity, so give that as `scale`, and its unit"),
            ),
            (None, None) => (PLACEHOLDER.into(), line.need(meaning.signal.dimension().choices())),
        };
        lines.push(Line { yaml: format!("{}: {{ {keys}, unit: {unit} }}", scalar(&name)), ..line });
    }
    if !unmapped.is_empty() {
        lines.push(Line::new(
            "# These are not read. To read one, name its entity and signal, and add its unit.",
        ));
    }
    lines.extend(unmapped);
    lines
}
