//! A site file and its policies, read and checked against each other.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use unstrand_adapters::kubernetes::Standby;
use unstrand_adapters::{Sink, SourceKind, Sources, sink_kinds, sources_schema};
use unstrand_controller::Engine;
use unstrand_controller::policy::{PolicyFile, param_problems, signal_name_problems};
use unstrand_model::problem::{FileErrors, KeyPath};
use unstrand_model::signal::SignalId;
use unstrand_model::site::{Site, SiteFile};
use unstrand_model::yaml::Document;

use crate::http_settings::HttpSettings;
use crate::policies;

pub struct Setup {
    pub site: Arc<Site>,
    pub site_text: Arc<str>,
    pub sources: Sources,
    pub http: HttpSettings,
    pub sinks: Vec<Arc<dyn Sink>>,
    pub standby: Option<Standby>,
    pub policies: Vec<PolicyFile>,
    pub policy_folder: Option<PathBuf>,
    points: Arc<[SignalId]>,
}

impl Setup {
    pub fn open(site: &Path, policy_folder: Option<&Path>) -> Result<Self, FileErrors> {
        Self::from_document(&Document::open(site)?, policy_folder)
    }

    pub fn from_document(document: &Document, policy_folder: Option<&Path>) -> Result<Self, FileErrors> {
        let locate = |problems| document.locate(problems);
        let SiteFile { site, sources, http, standby } = SiteFile::from_document(document)?;
        let sources = Sources::from_yaml(sources, &source_kinds(), &site, document.path()).map_err(locate)?;
        let http = http.map(|raw| HttpSettings::from_yaml(&raw, document.path())).transpose();
        let http = http.map_err(|problem| locate(problem.into()))?.unwrap_or_default();
        let sinks = sink_kinds()
            .into_iter()
            .filter_map(|kind| Some((kind.parse)(&document.root().get(kind.key)?, &site, document.path())));
        let sinks = sinks.collect::<Result<_, _>>().map_err(|problem| locate(problem.into()))?;
        let standby = standby.map(|raw| Standby::from_yaml(&raw, document.path())).transpose();
        let standby = standby.map_err(|problem| locate(problem.into()))?;
        let policies = policies::load(policy_folder)?;

        let wiring = sources.wiring();
        let mut problems = site.act_problems(&wiring);
        if standby.is_some() && sources.slurm().is_some() && wiring.steered(&site).next().is_some() {
            let why = "a standby would take our node weights for Slurm's own; remove `standby`, or `placement` from `act`";
            problems.push(KeyPath::default().key("standby").problem(why));
        }
        problems.extend(signal_name_problems(&site));
        problems.extend(param_problems(&site, &policies, &policies::BUILT_IN.map(|policy| policy.name)));
        if !problems.is_empty() {
            return Err(locate(problems));
        }
        Ok(Self {
            site: Arc::new(site),
            site_text: document.text().into(),
            points: sources.live_points().map(|point| point.signal).collect(),
            sources,
            http,
            sinks,
            standby,
            policies,
            policy_folder: policy_folder.map(Into::into),
        })
    }

    pub fn check_policies(&self) -> Result<(), FileErrors> {
        let errors = Engine::check_policies(self.site.clone(), &self.policies);
        if errors.is_empty() { Ok(()) } else { Err(FileErrors(errors)) }
    }

    /// The points that a live source always supplies, which excludes optional points.
    pub fn points(&self) -> Arc<[SignalId]> {
        self.points.clone()
    }
}

fn source_kinds() -> Vec<SourceKind> {
    unstrand_adapters::source_kinds().into_iter().chain([unstrand_sim::source::kind()]).collect()
}

/// The JSON Schema of the site file, in draft 7, which editors support best.
pub fn schema() -> serde_json::Value {
    let mut schemas = schemars::generate::SchemaSettings::draft07().into_generator();
    let mut site = unstrand_model::site::schema(&mut schemas).to_value();
    site["properties"]["sources"] = sources_schema(&source_kinds(), &mut schemas).into();
    site["properties"]["http"] = HttpSettings::schema(&mut schemas).into();
    for kind in sink_kinds() {
        site["properties"][kind.key] = (kind.schema)(&mut schemas).into();
    }
    site["properties"]["standby"] = Standby::schema(&mut schemas).into();
    site["definitions"] = schemas.take_definitions(true).into();
    (site["$schema"], site["title"]) =
        ("http://json-schema.org/draft-07/schema#".into(), "unstrand site file".into());
    site
}
