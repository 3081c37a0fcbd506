//! Modbus TCP.

mod blocks;
mod encoding;
mod hints;
mod link;
mod poll;
#[cfg(test)]
mod tests;
mod write;

use indexmap::IndexMap;
use serde::Deserialize;
use unstrand_controller::problem::{KeyPath, Problem};
use unstrand_controller::signal::SignalId;
use unstrand_controller::site::Site;
use unstrand_controller::time::Span;
use unstrand_controller::units::Unit;
use unstrand_controller::yaml::any_case;

use self::encoding::{Encoding, Order, Type};
pub(crate) use self::poll::run;
use crate::address::Address;
use crate::point::{self, CommonKeys, Point};
use crate::source::Polling;

/// The protocol's limit for one read.
const MOST_REGISTERS: u16 = 125;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    address: String,
    unit_id: Option<u8>,
    every: Option<Span>,
    stale_after: Option<Span>,
    timeout: Option<Span>,
    max_registers: Option<u16>,
    max_gap: Option<u16>,
    points: IndexMap<String, PointFile>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PointFile {
    holding: Option<u16>,
    input: Option<u16>,
    #[serde(deserialize_with = "any_case")]
    r#type: Type,
    #[serde(default, deserialize_with = "any_case")]
    order: Order,
    not_available: Option<Vec<f64>>,
    scale: Option<f64>,
    offset: Option<f64>,
    unit: Option<Unit>,
    #[serde(default)]
    writable: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Config {
    address: Address,
    unit_id: u8,
    pub polling: Polling,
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
    pub fn resolve(self, site: &Site, at: &KeyPath) -> Result<Config, Vec<Problem>> {
        let max_registers = self.max_registers.unwrap_or(MOST_REGISTERS);
        if !(1..=MOST_REGISTERS).contains(&max_registers) {
            return Err(vec![
                at.key("max_registers")
                    .problem(format!("max_registers: must lie between 1 and {MOST_REGISTERS}")),
            ]);
        }
        Ok(Config {
            address: Address::parse(&self.address, 502, at)?,
            unit_id: self.unit_id.unwrap_or(1),
            polling: Polling::new(self.every, self.stale_after, at)?,
            timeout: self.timeout.unwrap_or(Span::seconds(2)),
            max_registers,
            max_gap: self.max_gap.unwrap_or(8),
            points: point::resolve_all(self.points, site, at, RegisterPoint::new)?,
        })
    }
}

impl RegisterPoint {
    fn new(signal: SignalId, written: PointFile, at: &KeyPath) -> Result<Self, Problem> {
        let PointFile { holding, input, r#type, order, not_available, scale, offset, unit, writable } =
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
        let point = if matches!(r#type, Type::F32 | Type::F64) { point } else { point.notched() };
        Ok(Self { point, table, address, encoding: Encoding { r#type, order, not_available } })
    }

    /// One past its last register.
    fn end(&self) -> u32 {
        u32::from(self.address) + u32::from(self.encoding.r#type.registers())
    }
}

impl Config {
    pub fn written_places(&self) -> Vec<(SignalId, String)> {
        let Self { address, unit_id, .. } = self;
        let place = |word| format!("register {word} of unit {unit_id} at {address}");
        let writable = self.points.iter().filter(|each| each.point.route.is_some());
        writable
            .flat_map(|each| (each.address.into()..each.end()).map(|word| (each.point.signal, place(word))))
            .collect()
    }

    pub fn points(&self) -> Vec<Point> {
        self.points.iter().map(|register| register.point).collect()
    }
}
