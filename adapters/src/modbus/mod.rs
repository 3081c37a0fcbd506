//! Modbus TCP, and Modbus RTU over TCP.

mod blocks;
mod encoding;
mod gateway;
mod hints;
mod link;
mod poll;
mod profile;
#[cfg(test)]
mod tests;
mod write;

use std::cell::Cell;
use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use unstrand_model::entity::{Entity, EntityKind};
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::signal::SignalId;
use unstrand_model::site::Site;
use unstrand_model::time::Span;
use unstrand_model::units;
use unstrand_model::yaml::{Scalar, any_case};

use self::encoding::{Encoding, Order, Type};
use self::profile::Profile;
use crate::address::Address;
use crate::inbox::SampleSender;
use crate::point::{self, CommonKeys, Point, Points};
use crate::polling::Polling;
use crate::source::{SharedConnections, Source, Task};
use crate::template;

const DEFAULT_PORT: u16 = 502;
/// The protocol's limit for one read.
const MAX_REGISTERS: u16 = 125;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    address: String,
    #[serde(default, deserialize_with = "any_case")]
    framing: Framing,
    unit_id: Option<u8>,
    every: Option<Span>,
    stale_after: Option<Span>,
    timeout: Option<Span>,
    max_registers: Option<u16>,
    max_gap: Option<u16>,
    profile: Option<Scalar>,
    entity: Option<Scalar>,
    #[serde(default)]
    #[schemars(schema_with = "unstrand_model::schema::points::<PointFile>")]
    points: Points,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PointFile {
    unit_id: Option<u8>,
    holding: Option<u16>,
    input: Option<u16>,
    #[serde(deserialize_with = "any_case")]
    r#type: Type,
    #[serde(default, deserialize_with = "any_case")]
    order: Order,
    not_available: Option<Vec<f64>>,
    scale: Option<f64>,
    offset: Option<f64>,
    unit: Option<units::Unit>,
    #[serde(default)]
    writable: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Framing {
    #[default]
    Tcp,
    /// Serial frames, which a plain gateway passes through unchanged.
    Rtu,
}

#[derive(Clone, Debug)]
pub(crate) struct Config(Vec<Unit>);

/// One device, which may share its address with others behind a gateway.
#[derive(Clone, Debug)]
struct Unit {
    address: Address,
    framing: Framing,
    unit_id: u8,
    polling: Polling,
    timeout: Span,
    max_registers: u16,
    max_gap: u16,
    points: Vec<RegisterPoint>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Table {
    Holding,
    Input,
}

#[derive(Clone, Debug)]
struct RegisterPoint {
    point: Point,
    table: Table,
    address: u16,
    encoding: Encoding,
}

impl File {
    pub fn resolve(self, site: &Site, site_path: &Path, at: &KeyPath) -> Result<Config, Vec<Problem>> {
        let profile =
            self.profile.as_ref().map(|Scalar(name)| Profile::open(name, site, site_path)).transpose();
        let profile = profile.map_err(|why| at.key("profile").problem(format!("profile: {why}")))?;
        let max_registers = self
            .max_registers
            .or(profile.as_ref().and_then(|its| its.max_registers))
            .unwrap_or(MAX_REGISTERS);
        if !(1..=MAX_REGISTERS).contains(&max_registers) {
            let message = format!("max_registers: must lie between 1 and {MAX_REGISTERS}");
            return Err(at.key("max_registers").problem(message).into());
        }
        let first = Unit {
            address: Address::parse(&template::fill(&self.address, "0"), DEFAULT_PORT, at)?,
            framing: self.framing,
            unit_id: self.unit_id.unwrap_or(1),
            polling: Polling::new(self.every.unwrap_or(Span::seconds(1)), self.stale_after, at)?,
            timeout: self.timeout.unwrap_or(Span::seconds(2)),
            max_registers,
            max_gap: self.max_gap.or(profile.as_ref().and_then(|its| its.max_gap)).unwrap_or(8),
            points: Vec::new(),
        };
        let mut units = match (&profile, &self.entity) {
            (Some(profile), Some(Scalar(name))) => self.profiled(profile, name, &first, site, at)?,
            (None, None) if self.address.contains('{') => {
                return Err(at
                    .key("address")
                    .problem("address: {id} and {n} need a `profile` and its `entity`")
                    .into());
            }
            (None, None) => Vec::new(),
            _ => {
                return Err(at
                    .problem("a `profile` and the `entity` that it measures go together; add the other")
                    .into());
            }
        };
        if profile.is_none() || !self.points.is_empty() {
            for (unit_id, register) in listed(self.points, site, at)? {
                let home = if profile.is_some() { displace(&mut units, register.point.signal) } else { None };
                let (address, default_id) = home.unwrap_or_else(|| (first.address.clone(), first.unit_id));
                let unit_id = unit_id.unwrap_or(default_id);
                match units.iter_mut().find(|unit| (&unit.address, unit.unit_id) == (&address, unit_id)) {
                    Some(unit) => unit.points.push(register),
                    None => units.push(Unit { address, unit_id, points: vec![register], ..first.clone() }),
                }
            }
        }
        units.retain(|unit| !unit.points.is_empty());
        if self.framing == Framing::Rtu && units.iter().any(|unit| unit.unit_id == 0) {
            return Err(at
                .problem("on a serial line, unit 0 means all devices; give the device's `unit_id`")
                .into());
        }
        Ok(Config(units))
    }

    /// Makes one unit for each entity. The units have separate addresses, or else consecutive unit ids.
    fn profiled(
        &self,
        profile: &Profile,
        name: &str,
        first: &Unit,
        site: &Site,
        at: &KeyPath,
    ) -> Result<Vec<Unit>, Problem> {
        let refuse = |why: String| at.key("entity").problem(why);
        let entities = template::entities(site, name, &EntityKind::ALL).map_err(refuse)?;
        let unit = |(index, entity): (usize, Entity)| {
            let address = template::fill(&self.address, site.name_of(entity));
            let unit_id = usize::from(first.unit_id) + if address == self.address { index } else { 0 };
            let points: Vec<_> = profile.points_of(entity).collect();
            if points.is_empty() {
                return Err(refuse(format!("the profile has no signal of a {}", entity.kind().name())));
            }
            Ok(Unit {
                address: Address::parse(&address, DEFAULT_PORT, at)?,
                unit_id: unit_id
                    .try_into()
                    .map_err(|_| refuse("the unit ids would run past 255; shorten the range".into()))?,
                points,
                ..first.clone()
            })
        };
        entities.into_iter().enumerate().map(unit).collect()
    }
}

/// The source's own `points`, each with the unit id that it names.
fn listed(
    points: Points,
    site: &Site,
    at: &KeyPath,
) -> Result<Vec<(Option<u8>, RegisterPoint)>, Vec<Problem>> {
    let previous = Cell::new(None);
    let with_unit = |signal, written: PointFile, at: &KeyPath| {
        let (unit_id, register) = (written.unit_id, RegisterPoint::new(signal, written, at)?);
        let width = register.encoding.r#type.registers();
        // The points of one template come one after another.
        match previous.replace(Some((at.clone(), unit_id, register.address))) {
            Some((line, unit, address))
                if (&line, unit) == (at, unit_id) && address.abs_diff(register.address) < width =>
            {
                Err(at.problem(format!(
                    "these values would overlap; give the address a `step` of at least {width}"
                )))
            }
            _ => Ok((unit_id, register)),
        }
    };
    point::resolve_all(points, site, at, with_unit)
}

/// Removes the profile's point that a listed point replaces. Returns the address and id of the unit that
/// measures the point's entity, or else of the first unit.
fn displace(units: &mut [Unit], signal: SignalId) -> Option<(Address, u8)> {
    let measures = |unit: &&Unit| unit.points.iter().any(|each| each.point.signal.entity == signal.entity);
    let home = units.iter().find(measures).or(units.first()).map(|unit| (unit.address.clone(), unit.unit_id));
    units.iter_mut().for_each(|unit| unit.points.retain(|each| each.point.signal != signal));
    home
}

impl RegisterPoint {
    fn new(signal: SignalId, written: PointFile, at: &KeyPath) -> Result<Self, Problem> {
        let PointFile { holding, input, r#type, order, not_available, scale, offset, unit, writable, .. } =
            written;
        let (table, address) = match (holding, input) {
            (Some(address), None) => (Table::Holding, address),
            (None, Some(_)) if writable => {
                return Err(at.key("writable").problem("an input register cannot be written; use `holding`"));
            }
            (None, Some(address)) => (Table::Input, address),
            _ => {
                return Err(
                    at.problem("give exactly one of `holding` and `input`, with the zero-based address")
                );
            }
        };
        if address.checked_add(r#type.registers() - 1).is_none() {
            return Err(at.problem("this value would run past register 65535; check the address"));
        }
        let point = Point::new(signal, CommonKeys { scale, offset, unit, writable }, at)?;
        let point = if matches!(r#type, Type::F32 | Type::F64) { point } else { point.with_resolution() };
        Ok(Self { point, table, address, encoding: Encoding { r#type, order, not_available } })
    }

    /// The address just after the point's last register.
    fn end(&self) -> u32 {
        u32::from(self.address) + u32::from(self.encoding.r#type.registers())
    }
}

impl Unit {
    fn has(&self, signal: SignalId) -> bool {
        self.points.iter().any(|each| each.point.signal == signal)
    }
}

impl Config {
    /// Each register that the chosen points occupy, in words.
    fn registers(&self, is_chosen: fn(&&RegisterPoint) -> bool) -> Vec<(SignalId, String)> {
        let mut places = Vec::new();
        for Unit { address, unit_id, points, .. } in &self.0 {
            for each in points.iter().filter(is_chosen) {
                let place =
                    |word| (each.point.signal, format!("register {word} of unit {unit_id} at {address}"));
                places.extend((each.address.into()..each.end()).map(place));
            }
        }
        places
    }
}

impl Source for Config {
    fn points(&self, _: &Site) -> Vec<Point> {
        self.0.iter().flat_map(|unit| &unit.points).map(|register| register.point).collect()
    }

    fn write_addresses(&self, _: &Site) -> Vec<(SignalId, String)> {
        self.registers(|each| each.point.route.is_some())
    }

    fn read_addresses(&self) -> Vec<(SignalId, String)> {
        self.registers(|each| each.point.route.is_none() && each.table == Table::Holding)
    }

    fn start(&self, site: Arc<Site>, sender: SampleSender, connections: &mut SharedConnections) -> Task {
        Box::pin(poll::run(self.clone(), connections.get(), site, sender))
    }

    fn stale_after(&self, _: SignalId) -> Option<Span> {
        self.0.first().map(|unit| unit.polling.stale_after)
    }
}
