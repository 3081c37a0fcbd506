//! A profile: the register map of one device model, as a data file.

use std::path::Path;

use indexmap::IndexMap;
use serde::Deserialize;
use unstrand_model::entity::Entity;
use unstrand_model::problem::{KeyPath, Problem};
use unstrand_model::site::Site;
use unstrand_model::yaml::Raw;

use super::{PointFile, RegisterPoint};
use crate::profile_file::{self, BuiltIn, built_in};

pub(super) const BUILT_IN: BuiltIn = built_in!("":
    "abb-b23",
    "carlo-gavazzi-em24",
    "eastron-sdm630",
    "janitza-umg96rm",
    "schneider-iem3000",
    "schneider-pm5000",
    "siemens-pac2200",
);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    /// This field and the next only document the file.
    #[serde(rename = "device")]
    _device: Option<String>,
    #[serde(rename = "checked_against")]
    _checked_against: Option<String>,
    max_registers: Option<u16>,
    max_gap: Option<u16>,
    points: IndexMap<String, PointFile>,
}

pub(super) struct Profile {
    pub max_registers: Option<u16>,
    pub max_gap: Option<u16>,
    points: Vec<RegisterPoint>,
}

impl Profile {
    pub fn open(name: &str, site: &Site, site_path: &Path) -> Result<Self, String> {
        profile_file::open(name, site_path, BUILT_IN, |raw| Self::read(raw, site))
    }

    fn read(raw: &Raw, site: &Site) -> Result<Self, Problem> {
        let File { max_registers, max_gap, points, .. } = raw.parse(&KeyPath::default())?;
        let point = |(name, written): (String, PointFile)| {
            let at = KeyPath::default().key("points").key(&name);
            let signal = profile_file::signal(&name, site.signals.own(), &at)?;
            if written.writable || written.unit_id.is_some() {
                return Err(
                    at.problem("`writable` and `unit_id` belong in the site file's own `points`; move them")
                );
            }
            RegisterPoint::new(signal.of(Entity::Site), written, &at)
        };
        Ok(Self { max_registers, max_gap, points: points.into_iter().map(point).collect::<Result<_, _>>()? })
    }

    /// The profile's points whose signals apply to this entity.
    pub fn points_of(&self, entity: Entity) -> impl Iterator<Item = RegisterPoint> {
        let fitting = self.points.iter().filter(move |each| entity.kind().has(each.point.signal.signal));
        fitting.cloned().map(move |mut each| {
            each.point.signal.entity = entity;
            each
        })
    }
}
