//! Where a device keeps one value: at an OID, or in some rows of a table.

use async_snmp::{Oid, Value};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use unstrand_model::message::Fault;
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::signal::SignalId;
use unstrand_model::units::{Dimension, Unit};
use unstrand_model::yaml::{Scalar, Scalars};

use super::client::{Agent, Values};
use crate::inbox::{Flaw, Reading};
use crate::point::{CommonKeys, Point};
use crate::values::{text_number, unreadable};

/// The limit on a number of decimal digits that a device states.
const MAX_DIGITS: f64 = 12.0;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct VariableFile {
    oid: Scalar,
    #[serde(default)]
    r#where: IndexMap<String, Scalars>,
    #[serde(default)]
    sum: bool,
    count: Option<Scalar>,
    digits: Option<Scalar>,
    #[serde(default)]
    unless: IndexMap<String, Scalars>,
    #[serde(default)]
    not_available: Vec<f64>,
    is: Option<Vec<f64>>,
    scale: Option<f64>,
    offset: Option<f64>,
    unit: Option<Unit>,
}

/// A column, and the values to look for in it.
type Condition = (Oid, Vec<f64>);

/// A row's index is appended to each OID here except `count`. A variable outside a table has one row, with an empty index.
#[derive(Clone)]
pub(super) struct Variable {
    point: Point,
    pub oid: Oid,
    selectors: Vec<Condition>,
    is_sum: bool,
    count: Option<Oid>,
    digits: Option<Oid>,
    unless: Vec<Condition>,
    not_available: Vec<f64>,
    flag_values: Option<Vec<f64>>,
}

impl Variable {
    /// `unit` replaces `{unit}` in a profile.
    pub fn new(
        signal: SignalId,
        written: &VariableFile,
        unit: Option<u32>,
        at: &KeyPath,
    ) -> Result<Self, Problem> {
        let fill = |text: &str| unit.map_or(text.into(), |unit| text.replace("{unit}", &unit.to_string()));
        let oid = |key: &str, text: &str| {
            let parsed = Oid::parse(fill(text).trim().trim_start_matches('.')).ok();
            parsed.filter(|oid| oid.len() > 2 && oid.validate_for_wire().is_ok()).ok_or_else(|| {
                at.key(key).problem(format!(
                    "`{text}` is not an OID; write it in numbers, such as 1.3.6.1.2.1.33.1.4.4.1.4.1"
                ))
            })
        };
        let conditions = |key: &str, written: &IndexMap<String, Scalars>| {
            let number = |text: &String| {
                fill(text).parse().map_err(|_| at.key(key).problem(format!("`{text}` is not a number")))
            };
            let condition = |(column, Scalars(values)): (&String, &Scalars)| {
                Ok((oid(key, column)?, values.iter().map(number).collect::<Result<_, Problem>>()?))
            };
            written.iter().map(condition).collect::<Result<Vec<Condition>, Problem>>()
        };
        let optional =
            |key, text: &Option<Scalar>| text.as_ref().map(|Scalar(text)| oid(key, text)).transpose();
        if written.is.is_some() && written.sum {
            return Err(at.key("is").problem("is: a flag cannot be a `sum`; remove one"));
        }
        let keys =
            CommonKeys { scale: written.scale, offset: written.offset, unit: written.unit, writable: false };
        Ok(Self {
            point: Point::new(signal, keys, at)?,
            oid: oid("oid", &written.oid.0)?,
            selectors: conditions("where", &written.r#where)?,
            is_sum: written.sum,
            count: optional("count", &written.count)?,
            digits: optional("digits", &written.digits)?,
            unless: conditions("unless", &written.unless)?,
            not_available: written.not_available.clone(),
            flag_values: written.is.clone(),
        })
    }

    /// The rows that the device has for this variable, which may be none.
    pub async fn find_rows(&self, agent: &impl Agent) -> Result<Vec<Oid>, String> {
        let is_in_table = self.is_sum || !self.selectors.is_empty();
        let mut rows = if is_in_table { agent.rows(&self.oid).await? } else { vec![Oid::empty()] };
        let values = agent.get(&self.oids(&rows)).await?;
        rows.retain(|row| self.has_row(row, &values));
        Ok(rows)
    }

    /// All that must be read for a value. That includes what selects a row, since linked units may be renumbered.
    pub fn oids(&self, rows: &[Oid]) -> Vec<Oid> {
        let conditions = self.selectors.iter().chain(&self.unless).map(|(column, _)| column);
        let columns = [&self.oid].into_iter().chain(&self.digits).chain(conditions);
        let cells = columns.flat_map(|column| rows.iter().map(|row| cell(column, row)));
        cells.chain(self.count.clone().filter(|_| !rows.is_empty())).collect()
    }

    fn has_row(&self, row: &Oid, values: &Values) -> bool {
        values.contains_key(&cell(&self.oid, row))
            && self.selectors.iter().all(|each| is_met(each, row, values))
    }

    /// The value. A sum that lacks one of its rows has none.
    pub fn read(&self, rows: &[Oid], values: &Values) -> Reading {
        let oid = &self.oid;
        if rows.is_empty() {
            return Err((
                Fault::Unsupported,
                format!(
                    "the device has no {oid}; check the `profile`, or the OID: a single value ends in .0, and a column needs `sum` or `where`"
                ),
            ));
        } else if rows.len() > 1 && !self.is_sum {
            return Err(unreadable(format!(
                "{} rows of {oid} match; narrow `where`, or add `sum`",
                rows.len()
            )));
        }
        let stated = self.count.as_ref().and_then(|count| number(count, values).ok());
        if let Some(stated) = stated.filter(|&stated| stated > rows.len() as f64) {
            return Err((
                Fault::Lost,
                format!("the device gives {} of the {stated} rows of {oid}", rows.len()),
            ));
        }
        let raw = rows.iter().map(|row| self.read_row(row, values)).sum::<Reading>()?;
        Ok(match &self.flag_values {
            Some(flag_values) => flag_values.contains(&raw).into(),
            None => self.point.value(raw),
        })
    }

    fn read_row(&self, row: &Oid, values: &Values) -> Reading {
        let oid = cell(&self.oid, row);
        if !self.has_row(row, values) {
            return Err((Fault::Lost, format!("the device no longer has {oid}")));
        }
        let raw = number(&oid, values)?;
        let is_never_negative = matches!(
            self.point.signal.signal.dimension(),
            Dimension::Power | Dimension::Current | Dimension::Voltage
        );
        if self.not_available.contains(&raw)
            || (is_never_negative && raw < 0.0)
            || self.unless.iter().any(|each| is_met(each, row, values))
        {
            return Err((Fault::NotAvailable, format!("the device marks {oid} as not available")));
        }
        let Some(digits) = &self.digits else { return Ok(raw) };
        match number(&cell(digits, row), values)? {
            digits if digits.abs() <= MAX_DIGITS => Ok(raw / 10_f64.powi(digits as i32)),
            digits => Err((Fault::Absurd, format!("the device gives {oid} {digits} decimal digits"))),
        }
    }
}

fn cell(column: &Oid, row: &Oid) -> Oid {
    Oid::new(column.arcs().iter().chain(row.arcs()).copied())
}

fn is_met((column, wanted): &Condition, row: &Oid, values: &Values) -> bool {
    number(&cell(column, row), values).is_ok_and(|value| wanted.contains(&value))
}

/// Some devices give a number as text.
fn number(oid: &Oid, values: &Values) -> Result<f64, Flaw> {
    let value: &Value = values.get(oid).ok_or_else(|| (Fault::Lost, format!("the device has no {oid}")))?;
    let float = || value.as_opaque_float().map(f64::from).or(value.as_opaque_double());
    match (value.as_f64().or_else(float), value.as_str()) {
        (Some(number), _) => Ok(number),
        (None, Some(text)) => text_number(text, false),
        (None, None) => Err(unreadable(format!("{oid} is not a number"))),
    }
}

impl VariableFile {
    pub fn depends_on_unit(&self) -> bool {
        let selectors =
            self.r#where.iter().flat_map(|(column, Scalars(values))| values.iter().chain([column]));
        selectors.chain([&self.oid.0]).any(|text| text.contains("{unit}"))
    }
}
