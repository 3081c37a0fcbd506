//! `kind: csv`: sensor readings, with a column for each point (wide) or a row for each reading (long).

mod columns;
mod names;
mod read;
mod rows;
mod sections;
mod status;

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::signal::SignalId;
use unstrand_model::site::Site;
use unstrand_model::time::Span;
use unstrand_model::units::{Dimension, Unit};
use unstrand_model::yaml::{Scalar, Scalars, any_case};

pub use self::columns::unit_column;
pub use self::status::{split_status, status_columns};
use super::energy::{CellContent, Energy};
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
    /// The column that says whether a row's readings can be trusted.
    quality: Option<Scalar>,
    /// What it says of a reading that can be.
    good: Option<Scalars>,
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
    good: Option<Scalars>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PointFile {
    column: Option<Scalar>,
    name: Option<Scalar>,
    /// The column of each interval's maximum.
    max_column: Option<Scalar>,
    /// The name that the rows of each interval's maximum carry.
    max_name: Option<Scalar>,
    #[serde(default, deserialize_with = "any_case")]
    energy: Option<Energy>,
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
    quality: Option<String>,
    good: Option<Vec<String>>,
    points: Vec<Point>,
    /// One for each of the points, followed by one for each `max_name`.
    mappings: Vec<Mapping>,
}

/// Where in the files a point's readings are.
#[derive(Clone, Debug)]
struct Mapping {
    /// The index of the point. For the rows of its maxima, the number of points is added.
    track: usize,
    /// The point's name, for messages.
    label: String,
    /// The unit of the cells, which for a power may be one of energy.
    unit: Unit,
    /// Whether the site file converts the cells itself, so that their unit may differ from `unit`.
    is_scaled: bool,
    is_flag: bool,
    content: CellContent,
    column: String,
    max_column: Option<String>,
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
        let resolve =
            |signal, written: PointFile, at: &KeyPath| written.resolve(signal, long.as_ref(), site, at);
        let resolved = point::resolve_all(self.points, site, at, resolve)?;
        let (count, mut points, mut mappings, mut of_maxima) =
            (resolved.len(), Vec::new(), Vec::new(), Vec::new());
        for (track, (point, mapping, max_name)) in resolved.into_iter().enumerate() {
            of_maxima.extend(max_name.map(|name| Mapping { track: count + track, name, ..mapping.clone() }));
            points.push(point);
            mappings.push(Mapping { track, ..mapping });
        }
        mappings.append(&mut of_maxima);
        let config = Config {
            time_column,
            clock_column,
            time: self.time.resolve(at)?,
            quality: self.quality.or_else(|| long.as_ref()?.quality.clone()).map(|column| column.0),
            good: self.good.or_else(|| long.as_ref()?.good.clone()).map(|good| good.0),
            long,
            decimal: self.decimal,
            stale_after: self.stale_after,
            points,
            mappings,
        };
        Ok(Export::files(Paths::new(self.path, site_path, at)?, Format::Csv(Box::new(config))))
    }
}

impl PointFile {
    /// Also returns the `max_name`.
    fn resolve(
        self,
        signal: SignalId,
        long: Option<&Long>,
        site: &Site,
        at: &KeyPath,
    ) -> Result<(Point, Mapping, Option<String>), Problem> {
        let Self { column, name, max_column, max_name, energy, scale, offset, unit } = self;
        let refuse = |key: &str, message: &str| Err(at.key(key).problem(format!("`{key}` {message}")));
        let is_energy = signal.signal.dimension() == Dimension::Power
            && unit.is_some_and(|unit| unit.dimension == Dimension::Energy);
        if (name.is_some() || max_name.is_some()) && long.is_none() {
            let message = "is for a file with a row for each reading; add `long: { point: COLUMN, value: COLUMN }` to the source";
            return refuse(if name.is_some() { "name" } else { "max_name" }, message);
        }
        if max_column.is_some() && max_name.is_some() {
            return refuse("max_name", "and `max_column` exclude each other; remove one");
        }
        if energy.is_some() && !is_energy {
            return refuse(
                "energy",
                "is for a power whose `unit` is one of energy, such as kWh; correct the one or the other",
            );
        }
        if is_energy && (offset.is_some() || max_column.is_some() || max_name.is_some()) {
            return refuse("unit", "is one of energy, which takes no offset and no maximum; remove those");
        }
        let column = column.or_else(|| long?.value.clone()).ok_or_else(|| {
            at.problem(if long.is_some() {
                "give this point a `column`, or `long` a `value`"
            } else {
                "`column` is required here; add it"
            })
        })?;
        let as_power = unit.filter(|_| is_energy).map(Unit::per_second);
        let point =
            Point::new(signal, CommonKeys { scale, offset, unit: as_power.or(unit), writable: false }, at)?;
        let label = site.signal_name(signal);
        let mapping = Mapping {
            track: 0,
            unit: unit.unwrap_or(point.unit),
            is_scaled: scale.is_some() || offset.is_some(),
            is_flag: point.is_flag(),
            content: if is_energy { CellContent::Energies(energy) } else { CellContent::Readings },
            column: column.0,
            max_column: max_column.map(|column| column.0),
            name: name.map_or_else(|| label.clone(), |name| name.0),
            label,
        };
        Ok((point, mapping, max_name.map(|name| name.0)))
    }
}

impl Config {
    pub fn points(&self) -> Vec<Point> {
        self.points.clone()
    }
}
