//! Scenario files: a site, how its plant is set today, and the work that it is given.

mod recorded;
mod settings;
mod workload;

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::Deserialize;
use unstrand_model::entity::{Entity, EntityKind, NodeId};
use unstrand_model::problem::{FileError, FileErrors, KeyPath, Problem, beside, suggest};
use unstrand_model::site::{ActMode, ActionKind, Site, SiteFile, id_ranges};
use unstrand_model::time::Span;
use unstrand_model::units::{Celsius, Kelvin, Watts};
use unstrand_model::yaml::{Document, Raw, Scalar};

pub use self::recorded::{Recorded, Trace};
use self::settings::{LoopFile, NodeFile};
pub use self::settings::{LoopSettings, NodeSettings, RackSettings};
pub use self::workload::Workload;

pub const BUILT_IN: [(&str, &str); 13] = [
    ("all", include_str!("../../scenarios/all.yaml")),
    ("bsi", include_str!("../../scenarios/bsi.yaml")),
    ("dense", include_str!("../../scenarios/dense.yaml")),
    ("grid", include_str!("../../scenarios/grid.yaml")),
    ("lcfm", include_str!("../../scenarios/lcfm.yaml")),
    ("nats", include_str!("../../scenarios/nats.yaml")),
    ("opja", include_str!("../../scenarios/opja.yaml")),
    ("pcb", include_str!("../../scenarios/pcb.yaml")),
    ("pds", include_str!("../../scenarios/pds.yaml")),
    ("sth", include_str!("../../scenarios/sth.yaml")),
    ("tuned", include_str!("../../scenarios/tuned.yaml")),
    ("uib", include_str!("../../scenarios/uib.yaml")),
    ("utt", include_str!("../../scenarios/utt.yaml")),
];
/// The `act` section used when the site has none.
const ACT_ON_ALL: &str = "act: { power_cap: { mode: auto }, supply_temp: { mode: auto }, flow: { mode: auto }, placement: { mode: auto } }";
pub const MAX_RUN_DURATION: Span = Span::days(90);

#[derive(Clone, Debug)]
pub struct Scenario {
    pub description: String,
    pub duration: Span,
    pub site: Arc<Site>,
    /// The site for the controlled run: `site`, with `ACT_ON_ALL` added if it has no `act` section.
    pub acting_site: Arc<Site>,
    pub compare: Compare,
    pub grid_event: Option<GridEvent>,
    /// The site as written, so that a served plant can hand out a site file for it.
    pub site_yaml: Raw,
    pub weather: Weather,
    /// Replaces the wet bulb of `weather` and its swing.
    pub recorded_wet_bulb: Option<Trace>,
    /// The settings of each loop, rack and node, in the site's order.
    pub loops: Vec<LoopSettings>,
    pub racks: Vec<RackSettings>,
    pub nodes: Vec<NodeSettings>,
    pub workloads: Vec<(Vec<NodeId>, Workload)>,
}

/// Further runs to compare with.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Compare {
    /// Adds an uncapped run with only as many nodes as the feeds can carry at this power per node.
    /// `measured_peak` works in the same way.
    pub nameplate: Option<Watts>,
    pub measured_peak: Option<Watts>,
    pub oracle: Option<Oracle>,
}

/// `site.power_limit` falls to a share of what the hall has been drawing.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GridEvent {
    pub at: Span,
    pub lasts: Span,
    pub share: f64,
}

impl GridEvent {
    pub fn is_on(self, elapsed: Span) -> bool {
        elapsed >= self.at && elapsed.0 < self.at.0 + self.lasts.0
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Weather {
    pub wet_bulb: Celsius,
    /// Half the difference between afternoon and night.
    pub swing: Kelvin,
    /// The indoor dew point.
    pub dew_point: Celsius,
    pub economiser: bool,
}

impl Default for Weather {
    fn default() -> Self {
        Self { wet_bulb: Celsius(22.0), swing: Kelvin(2.0), dew_point: Celsius(10.0), economiser: false }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    description: String,
    duration: Span,
    site: Raw,
    #[serde(default)]
    weather: Weather,
    #[serde(default)]
    cooling_loops: IndexMap<Scalar, LoopFile>,
    #[serde(default)]
    racks: IndexMap<Scalar, RackSettings>,
    #[serde(default)]
    nodes: IndexMap<Scalar, NodeFile>,
    workloads: Vec<Workload>,
    #[serde(default)]
    compare: Compare,
    grid_event: Option<GridEvent>,
}

impl Scenario {
    /// A built-in scenario by name, or else a file, whose path is relative to `neighbour`.
    pub fn open(name: &str, neighbour: &Path) -> Result<Self, FileErrors> {
        let path = beside(neighbour, Path::new(name));
        let document = match BUILT_IN.iter().find(|built_in| built_in.0.eq_ignore_ascii_case(name)) {
            Some((name, text)) => Document::parse(Path::new(&format!("{name}.yaml")), (*text).into())?,
            None if path.exists() => Document::open(&path)?,
            None => {
                let fix = suggest(name, BUILT_IN.map(|built_in| built_in.0));
                return Err(FileError::new(
                    &path,
                    None,
                    format!("is neither a file nor a built-in scenario; {fix}"),
                )
                .into());
            }
        };
        Self::from_document(&document)
    }

    pub fn from_document(document: &Document) -> Result<Self, FileErrors> {
        let locate = |problem| document.locate(vec![problem]);
        let root = KeyPath::default();
        let file: File = document.root().parse(&root).map_err(locate)?;
        let (site, site_yaml) = match file.site.as_text() {
            Some(path) => {
                let own = Document::open(&beside(document.path(), Path::new(path)))?;
                (
                    checked_site(own.root(), &root).map_err(|problems| own.locate(problems))?,
                    own.root().clone(),
                )
            }
            None => (
                checked_site(&file.site, &root.key("site")).map_err(|problems| document.locate(problems))?,
                file.site.clone(),
            ),
        };
        let mut scenario = file.resolve(site, site_yaml).map_err(locate)?;
        if scenario.site.act.consents().is_empty() {
            let acting =
                Document::parse(document.path(), scenario.site_yaml.to_text_without(&["act"]) + ACT_ON_ALL)?;
            let site =
                SiteFile::from_yaml(acting.root(), &root).map_err(|problems| acting.locate(problems))?;
            scenario.acting_site = Arc::new(site.site);
        }
        Ok(scenario)
    }

    /// Whether the controlled run may write this setting.
    pub fn may_write(&self, kind: ActionKind, target: Entity) -> bool {
        self.acting_site.consent(kind, target).is_some_and(|consent| consent.mode != ActMode::DryRun)
    }
}

fn checked_site(raw: &Raw, at: &KeyPath) -> Result<Site, Vec<Problem>> {
    let site = SiteFile::from_yaml(raw, at)?.site;
    let problems = site.act_problems(&crate::wiring::plant_wiring(&site));
    if problems.is_empty() { Ok(site) } else { Err(problems) }
}

impl File {
    fn resolve(self, site: Site, site_yaml: Raw) -> Result<Scenario, Problem> {
        let root = KeyPath::default();
        if self.duration > MAX_RUN_DURATION {
            return Err(root
                .key("duration")
                .problem(format!("duration: must be at most {MAX_RUN_DURATION}")));
        } else if site.tick.0 % 1000 != 0 {
            return Err(root
                .key("site")
                .key("tick")
                .problem("tick: the simulator needs a whole number of seconds"));
        }
        if self.grid_event.is_some_and(|event| !(0.0..=1.0).contains(&event.share) || event.at.0 % 1000 != 0)
        {
            return Err(root
                .key("grid_event")
                .problem("grid_event: `share` lies between 0 and 1, and `at` is whole seconds"));
        }
        let site = Arc::new(site);
        let racks = settings::racks(&site, self.racks, &root.key("racks"))?;
        Ok(Scenario {
            description: self.description,
            duration: self.duration,
            weather: self.weather,
            recorded_wet_bulb: None,
            loops: settings::loops(&site, self.cooling_loops, &root.key("cooling_loops"))?,
            racks,
            nodes: settings::nodes(&site, self.nodes, &root.key("nodes"))?,
            workloads: workload::resolve(&site, self.workloads, &root.key("workloads"))?,
            compare: self.compare,
            grid_event: self.grid_event,
            acting_site: site.clone(),
            site,
            site_yaml,
        })
    }
}

fn find_all(site: &Site, kind: EntityKind, pattern: &str, at: &KeyPath) -> Result<Vec<Entity>, Problem> {
    let found = id_ranges::expand(pattern)
        .and_then(|names| names.iter().map(|name| site.find(name, &[kind])).collect());
    found.map_err(|why| at.problem(why))
}

/// What an optimiser that sees the plant's true state may set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Oracle {
    Caps,
    Cooling,
}
