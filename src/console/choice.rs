//! What a link says: a view, and what is chosen within it.

use indexmap::IndexMap;
use serde::Deserialize;
use unstrand_adapters::web::Url;

use super::{Page, View};

/// A query's keys and values. Those that a view does not know are passed over.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Choice(IndexMap<String, String>);

impl Choice {
    /// A field that was left blank chooses nothing.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|value| value.trim()).filter(|value| !value.is_empty())
    }
}

impl View {
    /// It is relative, so that a proxy may put the console below a path.
    pub(super) fn link(self, pairs: &[(&str, &str)]) -> String {
        let url = Url::parse_with_params("x:/", pairs.iter().filter(|pair| !pair.1.is_empty())).ok();
        match url.as_ref().and_then(Url::query) {
            None | Some("") => format!(".{}", self.path()),
            Some(query) => format!(".{}?{query}", self.path()),
        }
    }
}

impl Page<'_> {
    /// A link to this page with one choice changed, and from the start of its list.
    pub(super) fn with(&self, key: &str, value: &str) -> String {
        let kept = self
            .choice
            .0
            .iter()
            .filter(|(its, _)| *its != key && !["page", "before"].contains(&its.as_str()));
        self.view.link(
            &kept
                .map(|(key, value)| (key.as_str(), value.as_str()))
                .chain([(key, value)])
                .collect::<Vec<_>>(),
        )
    }
}
