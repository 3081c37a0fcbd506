//! Tells what each column of a file of readings is for: the time, the point's name, a value, or none of these.

use std::collections::HashSet;

use unstrand_adapters::files::survey::{self, GpuLog, TIME_NAMES};

use super::sample::Sample;

/// Columns that name a point, or a part of its name.
const POINT_NAMES: &str = "point pointname pointid tag tagname sensor sensorid metric signal name series channel item itemid key entityid topic field measurement source sourcename device deviceid meter meterid host hostname node instance pdu rack id";
/// Columns that may tell points apart although they hold numbers.
const NUMBERED_NAMES: &str = "pointid sensorid itemid deviceid meterid id channel";
const GPU_NAMES: &str = "gpu gpuindex gpuid";
const VALUE_NAMES: &str = "value val reading presentvalue";
/// Columns that describe a row, and neither name a point nor measure anything.
const OTHER_NAMES: &str = "note notes comment description trendflags flags table index num ns";

pub(super) struct Layout {
    /// One column, or a date and a time of day.
    pub time: Vec<usize>,
    /// The columns whose names say that they name the point. A wide file has none.
    pub names: Vec<usize>,
    /// Further columns that are part of the name if rows for one time differ in them.
    pub tags: Vec<usize>,
    /// The column that holds all values of a long file, if there is such a one.
    pub value: Option<usize>,
    pub values: Vec<usize>,
    /// The column that numbers a node's GPUs.
    pub gpu: Option<usize>,
}

impl Layout {
    pub fn of(sample: &Sample) -> Option<Self> {
        let (time, header) = (time_columns(sample)?, &sample.table.header);
        let statuses: HashSet<_> = survey::status_columns(header).into_iter().flatten().collect();
        let unit = survey::unit_column(header)
            .filter(|&column| sample.cells(column).any(|cell| survey::bare_unit(cell).is_some()));
        let zone = survey::zone_column(header);
        let log = GpuLog::of(&header.row);
        let gpu = sample.find(GPU_NAMES).or(log.index.filter(|_| log.signals() > 0));
        let others = sample.columns().filter(|&column| {
            !(time.contains(&column) || statuses.contains(&column) || [unit, zone].contains(&Some(column)))
                && (gpu == Some(column)
                    || !(sample.is_named(column, OTHER_NAMES) || sample.holds_dates(column)))
        });
        let (mut values, mut tags): (Vec<_>, Vec<_>) = others.partition(|&column| {
            let is_measured =
                sample.numbers(column).next().is_some() || sample.cells(column).all(is_missing_value);
            // A name such as `1A` reads as a number with a unit.
            let is_name = sample.is_named(column, POINT_NAMES)
                && !sample.cells(column).all(|cell| cell.parse::<f64>().is_ok());
            is_measured && !is_name && !sample.is_named(column, NUMBERED_NAMES) && gpu != Some(column)
        });
        // Some loggers put numbers and `unavailable` alike under `state`.
        let value =
            sample.find(VALUE_NAMES).or(sample.find("state").filter(|column| values.contains(column)));
        tags.retain(|&column| Some(column) != value);
        // A bare `id` may be the number of the row.
        let is_name = |&column: &usize| {
            let is_of_rows = sample.is_named(column, "id") && sample.numbers(column).next().is_some();
            !is_of_rows && (sample.is_named(column, POINT_NAMES) || gpu == Some(column))
        };
        let mut names: Vec<_> = tags.iter().copied().filter(is_name).collect();
        if names.is_empty() && value.is_some() {
            // A `result` is part of the name only where it tells rows apart.
            let is_text = |&&column: &&usize| {
                sample.numbers(column).next().is_none() && !sample.is_named(column, "result")
            };
            names.extend(tags.iter().filter(is_text));
        }
        values.extend(value.filter(|column| !values.contains(column)));
        Some(Self { time, names, tags, value, values, gpu })
    }
}

fn is_missing_value(cell: &str) -> bool {
    let markers =
        ["n/a", "na", "#n/a", "nan", "null", "-", "no data", "data loss", "unavailable", "undefined"];
    markers.iter().any(|marker| marker.eq_ignore_ascii_case(cell))
}

fn time_columns(sample: &Sample) -> Option<Vec<usize>> {
    // Other columns of dates, such as the bounds of a query, vary less. Of two alike, one with a zone is better.
    let rank = |&column: &usize| {
        let has_zone = survey::states_zone(&sample.table.header, &[column]);
        (sample.cells(column).collect::<HashSet<_>>().len(), has_zone, sample.is_named(column, TIME_NAMES))
    };
    let dated: Vec<_> = sample.columns().filter(|&column| sample.holds_dates(column)).collect();
    let Some(date) = dated.into_iter().rev().max_by_key(rank) else {
        let named = sample.find(TIME_NAMES).filter(|&column| sample.numbers(column).next().is_some());
        let is_unix_time =
            |count: f64| [1.0, 1e3, 1e6, 1e9].iter().any(|unit| (1.4e9..2.2e9).contains(&(count / unit)));
        let holds_times =
            |&column: &usize| sample.mostly(column, |cell| cell.parse().is_ok_and(is_unix_time));
        return named.or_else(|| sample.columns().find(holds_times)).map(|column| vec![column]);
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
