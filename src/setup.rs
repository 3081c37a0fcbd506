//! A site file and its policies, read and checked against each other.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use unstrand_adapters::{Publisher, Sources};
use unstrand_controller::policy::{PolicyFile, param_problems};
use unstrand_controller::problem::FileErrors;
use unstrand_controller::site::{Site, SiteFile};
use unstrand_controller::yaml::Document;

use crate::daemon::HttpSettings;
use crate::policies;

pub struct Setup {
    pub site: Arc<Site>,
    pub sources: Sources,
    pub http: HttpSettings,
    pub publisher: Option<Publisher>,
    pub policies: Vec<PolicyFile>,
    pub policy_folder: Option<PathBuf>,
}

impl Setup {
    pub fn open(site: &Path, policy_folder: Option<&Path>) -> Result<Self, FileErrors> {
        Self::from_document(&Document::open(site)?, policy_folder)
    }

    pub fn from_document(document: &Document, policy_folder: Option<&Path>) -> Result<Self, FileErrors> {
        let locate = |problems| document.locate(problems);
        let SiteFile { site, sources, http, publish } = SiteFile::from_document(document)?;
        let sources = Sources::from_yaml(sources, &site, document.path()).map_err(locate)?;
        let http = http.map(|raw| HttpSettings::from_yaml(&raw, document.path())).transpose();
        let http = http.map_err(|problem| locate(problem.into()))?.unwrap_or_default();
        let publisher = publish.map(|raw| Publisher::from_yaml(&raw, &site, document.path())).transpose();
        let publisher = publisher.map_err(|problem| locate(problem.into()))?;
        let policies = policies::load(policy_folder)?;

        let mut problems = site.act_problems(&sources.wiring());
        problems.extend(param_problems(&site, &policies, &policies::BUILT_IN.map(|policy| policy.0)));
        if !problems.is_empty() {
            return Err(locate(problems));
        }
        Ok(Self {
            site: Arc::new(site),
            sources,
            http,
            publisher,
            policies,
            policy_folder: policy_folder.map(Into::into),
        })
    }
}
