//! Helpers for the tests of every crate.

#![allow(clippy::unwrap_used, reason = "only tests use this")]

use std::path::Path;
use std::sync::Arc;

use proptest::test_runner::{Config, RngSeed};

use crate::problem::KeyPath;
use crate::report::Report;
use crate::site::{ActionKind, Site, SiteFile};
use crate::yaml::Document;

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// The site, or its errors as they would be shown. `name` is added as the last line.
pub fn parse_site(yaml: &str) -> Result<Site, String> {
    let document = Document::parse(Path::new("site.yaml"), format!("{yaml}\nname: test"))
        .map_err(|error| error.to_string())?;
    let file = SiteFile::from_yaml(document.root(), &KeyPath::default());
    file.map(|file| file.site).map_err(|problems| document.locate(problems).to_string())
}

pub fn site(yaml: &str) -> Arc<Site> {
    Arc::new(parse_site(yaml).unwrap())
}

#[track_caller]
pub fn assert_near(found: Option<f64>, expected: f64, tolerance: f64) {
    assert!(
        found.is_some_and(|found| (found - expected).abs() <= tolerance),
        "{found:?} is not within {tolerance} of {expected}"
    );
}

impl Report {
    /// The recommended value, if there is one.
    pub fn to(&self, kind: ActionKind, target: &str) -> Option<f64> {
        self.recommendations
            .iter()
            .find(|each| each.kind == kind && each.target == target)
            .map(|each| each.to)
    }

    pub fn held_by(&self) -> String {
        self.held.iter().map(|held| held.by.as_str()).collect::<Vec<_>>().join("; ")
    }
}
