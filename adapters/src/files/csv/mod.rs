//! `kind: csv`: sensor readings, with a column for each point (wide) or a row for each reading (long).

mod names;
mod rows;

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::site::Site;
use unstrand_model::time::Span;
use unstrand_model::units::Unit;
use unstrand_model::yaml::{Scalar, Scalars, any_case};

use super::numbers::Decimal;
use super::paths::Paths;
use super::times::{TimeFile, TimeFormat};
use super::{Export, Format};
use crate::point::{self, CommonKeys, Point, Points};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    path: Scalars,
    time: TimeFile,
    long: Option<Long>,
    #[serde(default, deserialize_with = "any_case")]
    decimal: Option<Decimal>,
    stale_after: Option<Span>,
    #[schemars(schema_with = "unstrand_model::schema::points::<PointFile>")]
    points: Points,
}

/// The columns of the long layout.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Long {
    /// Several make one name, with `/` between them.
    point: Scalars,
    value: Option<Scalar>,
    quality: Option<Scalar>,
    /// What `quality` says of a reading that can be trusted.
    good: Option<Scalars>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PointFile {
    column: Option<Scalar>,
    name: Option<Scalar>,
    scale: Option<f64>,
    offset: Option<f64>,
    unit: Option<Unit>,
}

#[derive(Clone, Debug)]
pub(super) struct Config {
    time_column: String,
    clock_column: Option<String>,
    time: TimeFormat,
    long: Option<Long>,
    decimal: Option<Decimal>,
    stale_after: Option<Span>,
    points: Vec<Mapping>,
}

/// Where in the files a point's readings are.
#[derive(Clone, Debug)]
struct Mapping {
    point: Point,
    column: String,
    /// In the long layout, the name that the point's rows carry.
    name: String,
}

impl File {
    pub fn resolve(mut self, site: &Site, site_path: &Path, at: &KeyPath) -> Result<Export, Vec<Problem>> {
        let (time_column, clock_column) = match &self.time.column.take().unwrap_or_default().0[..] {
            [time] => (time.clone(), None),
            [date, clock] => (date.clone(), Some(clock.clone())),
            _ => {
                let message = "time: give its `column`, or two as in `column: [Date, Time]`";
                return Err(at.key("time").problem(message).into());
            }
        };
        let long = self.long;
        if long.as_ref().is_some_and(|long| long.point.0.is_empty()) {
            return Err(at
                .key("long")
                .key("point")
                .problem("point: name the column that tells the points apart")
                .into());
        }
        let points = point::resolve_all(self.points, site, at, |signal, written: PointFile, at| {
            let PointFile { column, name, scale, offset, unit } = written;
            if name.is_some() && long.is_none() {
                let message = "`name` is for a file with a row for each reading; add `long: { point: COLUMN, value: COLUMN }` to the source";
                return Err(at.key("name").problem(message));
            }
            let column = column.or_else(|| long.as_ref()?.value.clone()).ok_or_else(|| {
                at.problem(if long.is_some() {
                    "give this point a `column`, or `long` a `value`"
                } else {
                    "`column` is required here; add it"
                })
            })?;
            Ok(Mapping {
                point: Point::new(signal, CommonKeys { scale, offset, unit, writable: false }, at)?,
                column: column.0,
                name: name.map_or_else(|| site.signal_name(signal), |name| name.0),
            })
        })?;
        let (decimal, stale_after, time) = (self.decimal, self.stale_after, self.time.resolve(at)?);
        Ok(Export::files(
            Paths::new(self.path, site_path, at)?,
            Format::Csv(Config { time_column, clock_column, time, long, decimal, stale_after, points }),
        ))
    }
}

impl Config {
    pub fn points(&self) -> Vec<Point> {
        self.points.iter().map(|mapping| mapping.point).collect()
    }
}
