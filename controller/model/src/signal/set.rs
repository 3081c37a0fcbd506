//! All the signals of one site: the built-in ones, and those of the site file's `signals`.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Signal;
use super::own::{Definition, OwnSignal};
use crate::entity::EntityKind;
use crate::problem::{KeyPath, Problem, suggest};
use crate::units::{Dimension, Unit};
use crate::yaml::Scalar;

const MAX_OWN_SIGNALS: usize = 64;
const MAX_NAME_LENGTH: usize = 40;
const MAX_UNIT_LENGTH: usize = 16;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct SignalFile {
    unit: Option<Scalar>,
    /// The lowest value that it can have, in its `unit`.
    min: Option<f64>,
    max: Option<f64>,
}

#[derive(Clone, Debug)]
pub struct Signals {
    /// Each signal is at its [`Signal::index`].
    all: Vec<Signal>,
    by_kind: [Vec<Signal>; EntityKind::ALL.len()],
}

impl Default for Signals {
    fn default() -> Self {
        Self::with_own(Vec::new())
    }
}

impl Signals {
    pub(crate) fn from_file(written: IndexMap<String, SignalFile>, at: &KeyPath) -> Result<Self, Problem> {
        if written.len() > MAX_OWN_SIGNALS {
            return Err(at.problem(format!("signals: a site has at most {MAX_OWN_SIGNALS} of its own")));
        }
        let own = |(place, (name, written)): (u8, (String, SignalFile))| {
            let at = at.key(&name);
            let definition = written.resolve(name).map_err(|why| at.problem(why))?;
            let full = || at.problem("the signals have been changed too often; restart unstrand");
            OwnSignal::new(place, definition).map(Signal::Own).ok_or_else(full)
        };
        (0..).zip(written).map(own).collect::<Result<_, _>>().map(Self::with_own)
    }

    fn with_own(own: Vec<Signal>) -> Self {
        let of_kind = |kind: EntityKind| {
            let own = own.iter().filter(|&&signal| kind.has(signal));
            kind.built_in_signals().iter().chain(own).copied().collect()
        };
        Self { by_kind: EntityKind::ALL.map(of_kind), all: [Signal::BUILT_IN, &own].concat() }
    }

    pub fn all(&self) -> &[Signal] {
        &self.all
    }

    pub fn own(&self) -> &[Signal] {
        &self.all[Signal::BUILT_IN.len()..]
    }

    /// The signals that every entity of this kind has, derived ones included.
    pub fn of(&self, kind: EntityKind) -> &[Signal] {
        &self.by_kind[kind as usize]
    }

    pub fn named(&self, name: &str) -> Option<Signal> {
        Signal::built_in(name).or_else(|| self.own().iter().copied().find(|signal| signal.name() == name))
    }

    /// An entity's signal, or a message with the nearest valid name.
    pub fn find(
        &self,
        kind: EntityKind,
        name: &str,
        is_suggested: fn(Signal) -> bool,
    ) -> Result<Signal, String> {
        self.named(name).filter(|&signal| kind.has(signal)).ok_or_else(|| {
            let names =
                self.of(kind).iter().filter(|&&signal| is_suggested(signal)).map(|signal| signal.name());
            format!("a {} has no signal `{name}`; {}", kind.name(), suggest(name, names))
        })
    }
}

/// Checks that a name of the site's own can be written in a policy and in a Prometheus metric.
pub(crate) fn check_name(name: &str) -> Result<(), String> {
    let is_valid = name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'))
        && name.len() <= MAX_NAME_LENGTH;
    is_valid.then_some(()).ok_or_else(|| {
        format!("a name has up to {MAX_NAME_LENGTH} small letters, digits and underscores, and starts with a letter")
    })
}

impl SignalFile {
    fn resolve(self, name: String) -> Result<Definition, String> {
        check_name(&name)?;
        if Signal::built_in(&name).is_some() {
            return Err(format!("`{name}` is a built-in signal; use that, or choose another name"));
        }
        let text = self.unit.map(|Scalar(text)| text).unwrap_or_default();
        let (unit, other_unit) = match text.parse::<Unit>() {
            Ok(unit) => (unit, String::new()),
            Err(_) if text.len() > MAX_UNIT_LENGTH || text.contains(char::is_control) => {
                return Err("unit: give a short name, such as %, kPa or rpm".into());
            }
            Err(_) => (Unit::base(Dimension::Count), text),
        };
        let bound = |stated: Option<f64>, otherwise| stated.map_or(otherwise, |value| unit.to_base(value));
        let plausible = bound(self.min, f64::MIN)..=bound(self.max, f64::MAX);
        if plausible.is_empty() {
            return Err("`min` must be a number that is not above `max`".into());
        }
        Ok(Definition { name, unit, other_unit, plausible })
    }
}
