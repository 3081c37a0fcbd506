//! A profile: the register map of one device model, as a data file.

use std::path::Path;

use indexmap::IndexMap;
use serde::Deserialize;
use unstrand_model::entity::Entity;
use unstrand_model::problem::{KeyPath, Problem, beside, suggest};
use unstrand_model::signal::Signal;
use unstrand_model::yaml::Document;

use super::{PointFile, RegisterPoint};

macro_rules! built_in {
    ($($name:literal),*) => {
        pub(super) const BUILT_IN: &[(&str, &str)] = &[$(($name, include_str!(concat!("../../../profiles/", $name, ".yaml")))),*];
    };
}

built_in!(
    "abb-b23",
    "carlo-gavazzi-em24",
    "eastron-sdm630",
    "janitza-umg96rm",
    "schneider-iem3000",
    "schneider-pm5000",
    "siemens-pac2200"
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
    /// `name` is a path, the name of a file in `profiles` beside the site file, or else a built-in profile.
    pub fn open(name: &str, site_path: &Path) -> Result<Self, String> {
        let is_path = name.ends_with(".yaml") || name.ends_with(".yml");
        let path = beside(
            site_path,
            Path::new(&if is_path { name.into() } else { format!("profiles/{name}.yaml") }),
        );
        let document = match BUILT_IN.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
            _ if is_path || path.exists() => Document::open(&path),
            Some((_, text)) => Document::parse(Path::new(name), (*text).into()),
            None => {
                let nearest = suggest(name, BUILT_IN.iter().map(|(known, _)| *known));
                return Err(format!(
                    "`{name}` is not built in, and there is no {}; {nearest}",
                    path.display()
                ));
            }
        };
        let document = document.map_err(|error| error.one_line())?;
        Self::read(&document).map_err(|problem| {
            document.locate(problem.into()).0.iter().map(|error| error.one_line()).collect()
        })
    }

    fn read(document: &Document) -> Result<Self, Problem> {
        let File { max_registers, max_gap, points, .. } = document.root().parse(&KeyPath::default())?;
        let point = |(name, written): (String, PointFile)| {
            let at = KeyPath::default().key("points").key(&name);
            let measured = || Signal::ALL.iter().copied().filter(|signal| !signal.is_derived());
            let signal = measured().find(|signal| signal.name() == name).ok_or_else(|| {
                at.problem(format!(
                    "there is no signal `{name}`; {}",
                    suggest(&name, measured().map(Signal::name))
                ))
            })?;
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
        let fitting = self
            .points
            .iter()
            .filter(move |each| entity.kind().signals().contains(&each.point.signal.signal));
        fitting.cloned().map(move |mut each| {
            each.point.signal.entity = entity;
            each
        })
    }
}
