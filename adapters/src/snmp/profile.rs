//! A profile: the variables of one family of devices, as a data file.

use std::path::Path;

use indexmap::IndexMap;
use serde::Deserialize;
use unstrand_model::entity::Entity;
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::signal::Signal;
use unstrand_model::yaml::Raw;

use super::MappedPoint;
use super::variable::{Variable, VariableFile};
use crate::profile_file::{self, BuiltIn, built_in};

/// `discover` prefers the earlier of two profiles that suit a device equally.
pub(super) const BUILT_IN: BuiltIn = built_in!("snmp/":
    "apc-pdu",
    "apc-ups",
    "eaton-epdu",
    "enlogic-pdu",
    "panduit-g5",
    "raritan-pdu",
    "servertech-sentry4",
    "servertech-sentry3",
    "vertiv-geist",
    "rfc1628-ups",
);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    /// This field and the next only document the file.
    #[serde(rename = "device")]
    _device: Option<String>,
    #[serde(rename = "checked_against")]
    _checked_against: Option<String>,
    first_unit: Option<u8>,
    points: IndexMap<String, Raw>,
}

pub(super) struct Profile {
    /// The device's own number for the first of its linked units.
    first_unit: u32,
    points: Vec<(Signal, Vec<(VariableFile, KeyPath)>)>,
}

impl Profile {
    pub fn open(name: &str, own_signals: &[Signal], site_path: &Path) -> Result<Self, String> {
        profile_file::open(name, site_path, BUILT_IN, |raw| Self::read(raw, own_signals))
    }

    fn read(raw: &Raw, own_signals: &[Signal]) -> Result<Self, Problem> {
        let File { first_unit, points, .. } = raw.parse(&KeyPath::default())?;
        let point = |(name, written): (String, Raw)| {
            let at = KeyPath::default().key("points").key(&name);
            let signal = profile_file::signal(&name, own_signals, &at)?;
            let variable = |(raw, at): (Raw, KeyPath)| {
                let written = raw.parse(&at)?;
                Variable::new(signal.of(Entity::Site), &written, Some(1), &at).map(|_| (written, at))
            };
            Ok((signal, written.one_or_many(&at).into_iter().map(variable).collect::<Result<_, _>>()?))
        };
        let points = points.into_iter().map(point).collect::<Result<_, Problem>>()?;
        Ok(Self { first_unit: first_unit.unwrap_or(1).into(), points })
    }

    /// The points of an entity that is the linked unit number `unit`, counting from 1.
    pub fn points_of(&self, entity: Entity, unit: u32) -> Result<Vec<MappedPoint>, String> {
        let mut points = Vec::new();
        for (signal, variables) in self.points.iter().filter(|(signal, _)| entity.kind().has(*signal)) {
            // A variable that does not depend on the unit describes the first, and must not be taken for another's.
            let fitting = variables.iter().filter(|(written, _)| unit == 1 || written.depends_on_unit());
            let variable = |(written, at): &(VariableFile, KeyPath)| {
                Variable::new(signal.of(entity), written, Some(self.first_unit + unit - 1), at)
            };
            let variables: Vec<_> =
                fitting.map(variable).collect::<Result<_, _>>().map_err(|its| its.message)?;
            if !variables.is_empty() {
                points.push(MappedPoint::of_profile(signal.of(entity), variables));
            }
        }
        match unit {
            _ if !points.is_empty() => Ok(points),
            1 => Err(format!("the profile has no signal of a {}", entity.kind().name())),
            _ => Err("the profile has no linked units; put {id} or {n} in the `address`".into()),
        }
    }
}
