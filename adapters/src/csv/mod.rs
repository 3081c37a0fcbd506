//! History exported as CSV: one row per moment, and one column per point.

mod dates;
mod layout;
mod numbers;
mod rows;
#[cfg(test)]
mod tests;
mod tracks;

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use jiff::tz::{Offset, TimeZone};
use serde::Deserialize;
use unstrand_controller::problem::{FileError, KeyPath, Problem, beside};
use unstrand_controller::site::Site;
use unstrand_controller::text_file::{self, MIB};
use unstrand_controller::units::Unit;
use unstrand_controller::yaml::{Scalar, any_case};

use self::dates::{DateOrder, TimeUnit};
use self::numbers::Decimal;
pub use self::tracks::{Track, in_order};
use crate::point::{self, CommonKeys, Point};

const SIZE_LIMIT: u64 = 1024 * MIB;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    path: PathBuf,
    time: TimeFile,
    #[serde(default, deserialize_with = "any_case")]
    decimal: Option<Decimal>,
    points: IndexMap<String, PointFile>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TimeFile {
    column: Scalar,
    #[serde(default, deserialize_with = "any_case")]
    unit: Option<TimeUnit>,
    zone: Option<String>,
    #[serde(default, deserialize_with = "any_case")]
    order: Option<DateOrder>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PointFile {
    column: Scalar,
    scale: Option<f64>,
    offset: Option<f64>,
    unit: Option<Unit>,
}

#[derive(Clone, Debug)]
pub struct Config {
    pub path: PathBuf,
    time_column: String,
    time_unit: Option<TimeUnit>,
    zone: Option<TimeZone>,
    order: Option<DateOrder>,
    decimal: Option<Decimal>,
    /// Each with its column's name.
    points: Vec<(Point, String)>,
}

/// What a file holds.
#[derive(Debug)]
pub struct Contents {
    pub tracks: Vec<Track>,
    /// What was passed over or is in doubt, for the user to check.
    pub warnings: Vec<FileError>,
}

impl File {
    pub fn resolve(self, site: &Site, site_path: &Path, at: &KeyPath) -> Result<Config, Vec<Problem>> {
        let zone = self.time.zone.map(|name| {
            let offset = jiff::fmt::strtime::parse("%:z", &name).ok().and_then(|parsed| parsed.offset());
            offset.map(Offset::to_time_zone).or_else(|| TimeZone::get(&name).ok()).ok_or_else(|| {
                vec![at.key("time").key("zone").problem(format!(
                    "`{name}` is not a known zone; write one such as Europe/Berlin or \"+01:00\""
                ))]
            })
        });
        let points = point::resolve_all(
            self.points,
            site,
            at,
            |signal, PointFile { column, scale, offset, unit }, at| {
                Ok((Point::new(signal, CommonKeys { scale, offset, unit, writable: false }, at)?, column.0))
            },
        )?;
        Ok(Config {
            path: beside(site_path, &self.path),
            time_column: self.time.column.0,
            time_unit: self.time.unit,
            zone: zone.transpose()?,
            order: self.time.order,
            decimal: self.decimal,
            points,
        })
    }
}

impl Config {
    pub fn points(&self) -> Vec<Point> {
        self.points.iter().map(|(point, _)| *point).collect()
    }

    pub fn read(&self) -> Result<Contents, FileError> {
        rows::read(self, &text_file::read(&self.path, SIZE_LIMIT)?)
    }
}
