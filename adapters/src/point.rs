//! What every kind of point has in common: its signal, and the conversion from a raw number to a value.

use std::collections::HashSet;

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use unstrand_model::entity::EntityKind;
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::signal::{Signal, SignalId};
use unstrand_model::site::Site;
use unstrand_model::units::{Dimension, Unit};
use unstrand_model::wiring::{RegisterResolution, Route};
use unstrand_model::yaml::Raw;

use crate::template;

#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub signal: SignalId,
    /// How the point can be written, if at all.
    pub route: Option<Route>,
    /// Whether the device may lack this point. An optional point is not reported missing until it has been
    /// seen once.
    pub is_optional: bool,
    /// Whether any other source that offers the point supplies it instead.
    pub(crate) is_last_choice: bool,
    scale: f64,
    offset: f64,
    pub(crate) unit: Unit,
}

/// The keys that any point may have.
pub(crate) struct CommonKeys {
    pub scale: Option<f64>,
    pub offset: Option<f64>,
    pub unit: Option<Unit>,
    pub writable: bool,
}

impl Point {
    /// A point that is read in the signal's own unit.
    pub fn plain(signal: SignalId) -> Self {
        Self {
            signal,
            route: None,
            is_optional: false,
            is_last_choice: false,
            scale: 1.0,
            offset: 0.0,
            unit: Unit::base(signal.signal.dimension()),
        }
    }

    pub(crate) fn new(signal: SignalId, keys: CommonKeys, at: &KeyPath) -> Result<Self, Problem> {
        let (name, wanted) = (signal.signal.name(), signal.signal.dimension());
        let is_plain_number = |dimension| matches!(dimension, Dimension::Count | Dimension::Fraction);
        let declared = if let Signal::Own(own) = signal.signal { Some(own.definition().unit) } else { None };
        let unit = match keys.unit.or(declared) {
            Some(unit)
                if unit.dimension == wanted
                    || (is_plain_number(wanted) && is_plain_number(unit.dimension)) =>
            {
                unit
            }
            Some(unit) => {
                let message = format!(
                    "this unit is a {}, but `{name}` is a {}; use {}",
                    unit.dimension.name(),
                    wanted.name(),
                    wanted.choices()
                );
                return Err(at.key("unit").problem(message));
            }
            None if is_plain_number(wanted) => Unit::base(wanted),
            None => return Err(at.problem(format!("`{name}` needs a `unit`; add {}", wanted.choices()))),
        };
        let (scale, offset) = (keys.scale.unwrap_or(1.0), keys.offset.unwrap_or(0.0));
        if !scale.is_normal() || !offset.is_finite() {
            return Err(at
                .key("scale")
                .problem("`scale` must be a number other than zero, and `offset` a number"));
        }
        if keys.writable && !signal.signal.is_settable() {
            return Err(at.key("writable").problem(format!(
                "`{name}` is a measurement; only setpoints, caps and heartbeats are writable"
            )));
        }
        Ok(Self {
            signal,
            route: keys.writable.then_some(Route::Direct(None)),
            is_optional: false,
            is_last_choice: false,
            scale,
            offset,
            unit,
        })
    }

    pub(crate) fn optional(signal: SignalId) -> Self {
        Self { is_optional: true, ..Self::plain(signal) }
    }

    pub(crate) fn last_choice(signal: SignalId) -> Self {
        Self { is_last_choice: true, ..Self::plain(signal) }
    }

    pub fn written_by(self, route: Option<Route>) -> Self {
        Self { route, ..self }
    }

    /// Sets the write resolution, for a register that holds integers.
    pub(crate) fn with_resolution(self) -> Self {
        let resolution =
            RegisterResolution { origin: self.value(0.0), step: (self.value(1.0) - self.value(0.0)).abs() };
        self.written_by(self.route.map(|_| Route::Direct(Some(resolution))))
    }

    /// The inverse of [`Self::value`], to a millionth.
    pub(crate) fn raw(&self, value: f64) -> f64 {
        ((value - self.value(0.0)) / (self.value(1.0) - self.value(0.0)) * 1e6).round() / 1e6
    }

    /// Whether the point accepts `true` and `false` as values.
    pub(crate) fn is_flag(&self) -> bool {
        match self.signal.signal {
            Signal::Heartbeat => false,
            Signal::ThermalThrottle | Signal::PowerThrottle => true,
            signal => signal.dimension() == Dimension::Count,
        }
    }

    /// `raw x scale + offset`, in the signal's own unit.
    #[inline]
    pub(crate) fn value(&self, raw: f64) -> f64 {
        if self.scale == 1.0 {
            return self.unit.to_base(raw + self.offset);
        }
        // 0.1 is not exact in binary but 10 is, so dividing makes 233 into 23.3 and not 23.300000000000001.
        let divisor = self.scale.recip();
        let scaled = if divisor.fract() == 0.0 && divisor != 0.0 { raw / divisor } else { raw * self.scale };
        self.unit.to_base(scaled + self.offset)
    }
}

/// Resolves a source's `points`, templates included, and gathers the problems of all of them.
pub(crate) fn resolve_all<Written: DeserializeOwned, Resolved>(
    written: Points,
    site: &Site,
    source: &KeyPath,
    resolve: impl Fn(SignalId, Written, &KeyPath) -> Result<Resolved, Problem>,
) -> Result<Vec<Resolved>, Vec<Problem>> {
    if written.is_empty() {
        return Err(vec![source.key("points").problem("points: add at least one, or remove the source")]);
    }
    let (mut points, mut problems, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for (name, raw) in written {
        let at = source.key("points").key(&name);
        let resolved = instances(&name, &raw, site).map_err(|why| at.problem(why)).and_then(|instances| {
            instances.into_iter().try_for_each(|(signal, raw)| {
                if !seen.insert(signal) {
                    return Err(
                        at.problem(format!("`{}` is listed twice; remove one", site.signal_name(signal)))
                    );
                }
                points.push(resolve(signal, raw.parse(&at)?, &at)?);
                Ok(())
            })
        });
        match resolved {
            Ok(()) => {}
            // Each problem costs a search for the nearest name, and only the first few are shown.
            Err(_) if problems.len() > 20 => break,
            Err(problem) => problems.push(problem),
        }
    }
    if problems.is_empty() { Ok(points) } else { Err(problems) }
}

/// Expands one entry of `points` into the points that it covers, each with its own keys.
fn instances(name: &str, raw: &Raw, site: &Site) -> Result<Vec<(SignalId, Raw)>, String> {
    let signals = match name.rsplit_once('.') {
        Some((range, signal)) if range.contains('[') => (template::entities(site, range, &EntityKind::ALL)?
            .iter())
        .map(|&entity| site.find_point(&format!("{}.{signal}", site.name_of(entity))))
        .collect::<Result<_, _>>()?,
        _ => vec![site.find_point(name)?],
    };
    let instance = |(index, signal): (usize, SignalId)| {
        (signal, raw.instance(index, &|text| template::fill(text, site.name_of(signal.entity))))
    };
    let instances: Vec<_> = signals.into_iter().enumerate().map(instance).collect();
    let mut places = HashSet::new();
    if raw.is_map() && !instances.iter().all(|(_, raw)| places.insert(raw)) {
        return Err(format!(
            "several points of `{name}` would be read from one place; use {{id}} or {{n}} in a text, or {{ from: 100, step: 2 }} for a number"
        ));
    }
    Ok(instances)
}

/// A source's `points`, as written.
pub(crate) type Points = IndexMap<String, Raw>;
