//! Finds the columns that the site file names under one header, and those that qualify their readings.

use foldhash::HashMap;
use unstrand_model::problem::FileError;
use unstrand_model::units::Unit;

use super::status::status_columns;
use super::{Config, Mapping};
use crate::files::energy::CellContent;
use crate::files::labels::{self, bare_unit, contradicts};
use crate::files::table::{Header, plain};
use crate::files::zones;

const UNIT_NAMES: [&str; 7] =
    ["unit", "units", "uom", "engunit", "engunits", "unitofmeasure", "unitofmeasurement"];

pub(super) struct Columns {
    pub time: usize,
    pub clock: Option<usize>,
    /// The column that gives each row's time zone.
    pub zone: Option<usize>,
    /// The columns that name a row's point in the long layout.
    pub names: Vec<usize>,
    /// For each mapping, where its readings are, if this header has them.
    pub values: Vec<Option<Value>>,
    /// The columns of `values` and of their maxima, each once.
    pub numeric: Vec<usize>,
}

#[derive(Clone, Copy)]
pub(super) struct Value {
    pub column: usize,
    pub maximum: Option<usize>,
    /// The units of the maximum and of the mean, if their names state different ones.
    pub maximum_units: Option<[Unit; 2]>,
    pub status: Option<usize>,
    /// Whether the column of statuses is called a quality.
    pub is_quality: bool,
    pub unit: Option<usize>,
}

/// The column in which a long file states each row's unit.
pub fn unit_column(header: &Header) -> Option<usize> {
    header.row.cells().position(|name| UNIT_NAMES.contains(&&*plain(name)))
}

impl Columns {
    /// The outer error is a fault of the file. The inner one is the name of a column that this header lacks,
    /// and without which none of its rows can be read.
    pub fn of<'a>(config: &'a Config, header: &Header) -> Result<Result<Self, &'a str>, FileError> {
        let names = config.long.iter().flat_map(|long| &long.point.0);
        let mut keys = Vec::new();
        for name in
            [&config.time_column].into_iter().chain(&config.clock_column).chain(&config.quality).chain(names)
        {
            let Some(column) = header.find(name)? else { return Ok(Err(name)) };
            keys.push(column);
        }
        let time = keys.remove(0);
        let [clock, quality] =
            [&config.clock_column, &config.quality].map(|name| name.as_ref().map(|_| keys.remove(0)));

        let width = header.row.cells().len();
        let maxima = labels::maxima((0..width).map(|column| header.full_name(column)));
        let mut found = HashMap::default();
        for name in config
            .mappings
            .iter()
            .flat_map(|mapping| [&mapping.column].into_iter().chain(&mapping.max_column))
        {
            if !found.contains_key(name) {
                found.insert(name, header.find(name)?);
            }
        }
        let mut numeric: Vec<_> = found.values().flatten().copied().collect();
        numeric.sort_unstable();
        let is_free = |column: &usize| numeric.binary_search(column).is_err() && !keys.contains(column);
        let (statuses, unit) = (status_columns(header), unit_column(header).filter(is_free));
        let names: Vec<_> = (0..width).map(|column| header.name(column)).collect();
        let units: Vec<_> = names.iter().map(|name| unit_in(name)).collect();
        let differing_units = |columns: [usize; 2]| {
            let [a, b] = columns.map(|column| units[column]?.parse::<Unit>().ok());
            Some([a?, b?]).filter(|[a, b]| a != b && a.dimension == b.dimension)
        };
        let value = |mapping: &Mapping| {
            let column = found[&mapping.column]?;
            let maximum = mapping.max_column.as_ref().map_or(maxima[column], |name| found[name]);
            let status = quality.or(statuses[column].filter(is_free));
            Some(Value {
                column,
                maximum: maximum.filter(|_| {
                    mapping.track < config.points.len() && mapping.content == CellContent::Readings
                }),
                maximum_units: maximum.and_then(|maximum| differing_units([maximum, column])),
                status,
                is_quality: status.is_some_and(|status| plain(header.row.cell(status)).contains("quality")),
                unit,
            })
        };
        let values: Vec<_> = config.mappings.iter().map(value).collect();
        if numeric.is_empty() {
            return Ok(Err(&config.mappings[0].column));
        }
        numeric.extend(values.iter().filter_map(|value| value.as_ref()?.maximum));
        numeric.sort_unstable();
        numeric.dedup();

        for (mapping, value) in config.mappings.iter().zip(&values) {
            let Some(value) = value else { continue };
            let maximum = value.maximum.filter(|_| value.maximum_units.is_none());
            let stated =
                [Some(value.column), maximum].into_iter().flatten().filter_map(|column| units[column]);
            let by_name =
                config.long.as_ref().filter(|long| long.value.is_some()).and_then(|_| unit_in(&mapping.name));
            stated
                .chain(by_name)
                .try_for_each(|unit| mapping.check_unit(unit))
                .map_err(|why| header.error(why))?;
        }
        Ok(Ok(Self { time, clock, zone: zones::column(header), names: keys, values, numeric }))
    }
}

fn unit_in(name: &str) -> Option<&str> {
    labels::split_unit(name, |_| false).map(|parts| parts.1)
}

impl Mapping {
    /// Fails if `text` is a unit that contradicts the point's.
    pub fn check_unit(&self, text: &str) -> Result<(), String> {
        match bare_unit(text).filter(|stated| !self.is_scaled && contradicts(stated, self.unit)) {
            Some(stated) => Err(format!(
                "the file gives {} in {stated}, and the site file in another unit; correct the point's `unit`, or give it a `scale`, which may be 1 if the file is wrong",
                self.label
            )),
            None => Ok(()),
        }
    }
}
